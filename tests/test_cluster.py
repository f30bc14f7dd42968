"""Work on a real Dask cluster, on loopback, gives what a serial run gives."""

import os
import signal
import threading
import time

import joblib
import pytest
import xarray as xr
from distributed import Client, LocalCluster

from denscomp.analysis import initialisation_study
from denscomp.cli.options import workers
from denscomp.inference import encode_files
from denscomp.models import Priors


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **options) as cluster:
        yield cluster


def test_a_study_survives_a_killed_worker(cluster, small, sentence, tmp_path):
    options = {"starts": ["zero", "random:1"], "budgets": [2], "seeds": [0, 1], "steps": 20}
    options |= {
        "priors": {"paper": Priors()},
        "model": small,
        "n_segments": 2000,
        "progress": False,
    }
    with Client(cluster, set_as_default=False) as client:
        victim = next(iter(client.run(os.getpid).values()))

    def kill_once_work_is_under_way():
        while not list(tmp_path.glob("cluster/*.nc")):
            time.sleep(0.02)
        os.kill(victim, signal.SIGKILL)

    killer = threading.Thread(target=kill_once_work_is_under_way, daemon=True)
    killer.start()
    with workers(None, cluster.scheduler_address):
        spread = initialisation_study(sentence, tmp_path / "cluster", **options)
    assert not killer.is_alive()
    xr.testing.assert_identical(
        spread, initialisation_study(sentence, tmp_path / "serial", **options)
    )


def test_a_corpus_is_encoded_the_same(cluster, small, sentence, tmp_path):
    with workers(None, cluster.scheduler_address):
        encode_files(small, sentence.parent, tmp_path / "cluster", hop_ms=200)
    with joblib.parallel_config("sequential"):
        encode_files(small, sentence.parent, tmp_path / "serial", hop_ms=200)
    serial = sorted((tmp_path / "serial").iterdir())
    assert len(serial) > 5
    for path in serial:
        xr.testing.assert_identical(*map(xr.load_dataset, (path, tmp_path / "cluster" / path.name)))
