"""Commands that are killed, interrupted or left without disk space."""

import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import joblib
import numpy as np
import pytest
import xarray as xr

from denscomp.inference.runtime.tasks import run_tasks
from denscomp.models import load
from denscomp.models.locks import LOCK_NAME

pytestmark = pytest.mark.skipif(os.name != "posix", reason="signals and file size limits")
COMMAND = str(Path(sys.executable).with_name("denscomp"))


def test_a_stopped_fit_resumes_to_the_same_model(run, stop_at_random_moments, sentence, tmp_path):
    arguments = ["fit", sentence, "--window-ms", 2, "--n-density", 2, "--steps", 300, "-o"]
    assert run(*arguments, tmp_path / "whole.nc")[0] is None
    model, whole = tmp_path / "out/model.nc", load(tmp_path / "whole.nc")
    model.parent.mkdir()
    model.write_text("earlier")
    for _ in stop_at_random_moments([*arguments, model], model.parent, 0.2):
        assert model.read_bytes() == b"earlier" or np.array_equal(load(model).B, whole.B)
    assert run(*arguments, model)[0] is None
    np.testing.assert_array_equal(load(model).B, whole.B)
    assert list(model.parent.iterdir()) == [model]


def test_a_stopped_encode_keeps_earlier_codes_and_resumes(
    run, stop_at_random_moments, model_file, sentence, tmp_path
):
    arguments = ["encode", sentence.parent, "--model", model_file, "--hop-ms"]
    for name, hop_ms in (("earlier", 50), ("whole", 1)):
        assert run(*arguments, hop_ms, "-o", tmp_path / name)[0] is None
    out = shutil.copytree(tmp_path / "earlier", tmp_path / "out")
    names = {path.name for path in out.iterdir()}

    def matches(name, folder):
        return xr.load_dataset(out / name).identical(xr.load_dataset(tmp_path / folder / name))

    for _ in stop_at_random_moments([*arguments, 1, "-o", out], out, 0.3):
        assert all(matches(name, "earlier") or matches(name, "whole") for name in names)
    assert run(*arguments, 1, "-o", out)[0] is None
    assert {path.name for path in out.iterdir()} == names
    assert all(matches(name, "whole") for name in names)


def test_ctrl_c_leaves_no_scratch_file(model_file, sentence, tmp_path):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    out = tmp_path / "out"
    arguments = ["encode", sentence, "--model", model_file, "--hop-ms", "0.125", "-o", out / "c.nc"]
    with subprocess.Popen([COMMAND, *arguments]) as process:
        while not [path for path in out.glob(".c.nc.partial/*") if path.name != LOCK_NAME]:
            assert process.poll() is None
            time.sleep(0.001)
        process.send_signal(signal.SIGINT)
    assert process.returncode == -signal.SIGINT
    assert not list(out.iterdir())


def test_a_failed_task_leaves_no_other_running():
    both_begun, finished = threading.Barrier(2), []

    def work(fails):
        both_begun.wait()
        if fails:
            raise OSError("no room")
        time.sleep(0.3)
        finished.append(True)

    with joblib.parallel_config("threading", n_jobs=2), pytest.raises(OSError, match="no room"):
        run_tasks(work, [(True,), (False,)], "work", progress=False)
    assert finished


@pytest.mark.parametrize("room", [10_000, 2_000_000], ids=["at once", "while appending"])
def test_a_full_disk_gets_one_line(run, model_file, sentence, tmp_path, room):
    output = tmp_path / "out/codes.nc"
    arguments = ["encode", sentence, "--model", model_file, "-o", output, "--hop-ms"]
    assert run(*arguments, 50)[0] is None
    earlier = output.read_bytes()
    limited = (
        f"import os, resource, sys; resource.setrlimit(resource.RLIMIT_FSIZE, ({room},) * 2);"
        "os.execv(sys.argv[1], sys.argv[1:])"
    )
    result = subprocess.run(
        [sys.executable, "-c", limited, COMMAND, *arguments, "0.25"],
        capture_output=True,
        text=True,
        env=os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "0"},
    )
    assert (result.returncode, result.stderr) == (1, f"denscomp: {output}: File too large\n")
    assert [path.read_bytes() for path in output.parent.iterdir()] == [earlier]
