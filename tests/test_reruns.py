"""Codes and models, when a run meets what another has written or is writing."""

import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
import soundfile
import xarray as xr

from denscomp.inference import encode, encode_files, fit
from denscomp.inference.coding import code_files
from denscomp.models import load, locks
from denscomp.models.locks import exclusive
from denscomp.models.outputs import write_bytes
from denscomp.sound import InputError

ARCHIVE_TIME = (1e9, 1e9)


def record(path, seed):
    soundfile.write(path, 0.1 * np.random.default_rng(seed).standard_normal(2000), 8000)
    os.utime(path, ARCHIVE_TIME)


def label(path, phone):
    path.write_text(f"0 2000 {phone}\n", encoding="utf-8")
    os.utime(path, ARCHIVE_TIME)


@pytest.fixture
def corpus(tmp_path):
    (tmp_path / "in").mkdir()
    for seed, name in enumerate("abcd"):
        record(tmp_path / f"in/{name}.wav", seed)
    return tmp_path / "in"


@pytest.fixture
def outcome(small, corpus, tmp_path):
    def run(model=small, **options):
        (found,) = encode_files(model, corpus / "a.wav", tmp_path / "a.nc", **options).values()
        return found

    return run


def test_the_content_decides_a_skip_and_not_the_size_or_time(outcome, small, corpus, tmp_path):
    assert outcome() == "encoded"
    os.utime(corpus / "a.wav")
    assert outcome() == "skipped"
    record(corpus / "a.wav", 0)
    assert outcome() == "skipped"
    record(corpus / "a.wav", 9)
    assert outcome() == "encoded"
    expected = encode(small, corpus / "a.wav").v
    np.testing.assert_array_equal(xr.load_dataset(tmp_path / "a.nc").v, expected)


def test_labels_count_while_they_are_read(outcome, corpus, tmp_path):
    outcome()
    for phone in ("ɑː", "iː"):
        label(corpus / "a.phn", phone)
        assert outcome() == "encoded"
        assert phone in xr.load_dataset(tmp_path / "a.nc").phone
    outcome(labels=False)
    (corpus / "a.phn").unlink()
    assert outcome(labels=False) == "skipped"


def test_another_model_setting_or_version_encodes_afresh(outcome, small, monkeypatch):
    outcome()
    assert outcome(seed=np.int64(1)) == "encoded"
    other = small.with_priors(v=type(small.priors.v)(0.0, 2.0))
    assert [outcome(other, seed=1), outcome(other, seed=1)] == ["encoded", "skipped"]
    upgraded = code_files.library_versions() | {"denscomp": "99"}
    monkeypatch.setattr(code_files, "library_versions", lambda: upgraded)
    assert outcome(other, seed=1) == "encoded"


def test_damaged_codes_are_encoded_afresh(outcome, tmp_path, rng):
    outcome()
    path = tmp_path / "a.nc"
    whole, codes = path.read_bytes(), xr.load_dataset(path)
    heap = whole.index(b"GCOL") + 16
    damaged = [b"", whole[:-1], whole[:heap] + bytes(512) + whole[heap + 512 :]]
    for at in rng.integers(len(whole), size=10):
        damaged.append(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
    for content in damaged:
        path.write_bytes(content)
        assert outcome() == "encoded"
    xr.testing.assert_identical(xr.load_dataset(path), codes)


def test_the_model_is_hashed_once_for_a_folder(small, corpus, tmp_path, monkeypatch):
    hashed = []
    monkeypatch.setattr(code_files, "fingerprint", lambda model: hashed.append(model) or "model")
    assert len(encode_files(small, corpus, tmp_path / "out", progress=False)) == 4
    assert len(hashed) == 1


def test_the_second_of_two_runs_finds_the_work_done(outcome, tmp_path):
    with ThreadPoolExecutor(2) as pool:
        outcomes = list(pool.map(lambda _: outcome(), range(2)))
    assert sorted(outcomes) == ["encoded", "skipped"]
    assert {path.name for path in tmp_path.iterdir()} == {"in", "a.nc"}


def test_two_runs_into_a_folder_leave_the_codes_of_one(small, corpus, tmp_path, monkeypatch):
    """The first run pauses halfway, and the second is given every chance to overtake it."""
    out, overtaken, original = tmp_path / "out", threading.Event(), code_files._encode_file

    def run(hop_ms):
        encode_files(small, corpus, out, hop_ms=hop_ms, progress=False)
        overtaken.set()

    def pausing(model, audio, output, recipe):
        if (audio.name, recipe.cutting["hop_ms"]) == ("c.wav", 10):
            second.start()
            overtaken.wait()
        return original(model, audio, output, recipe)

    second = threading.Thread(target=run, args=[20])
    monkeypatch.setattr(code_files, "_encode_file", pausing)
    monkeypatch.setattr(locks, "QUIET_WAIT_SECONDS", 0)
    monkeypatch.setattr(locks.logger, "warning", lambda *_: overtaken.set())
    run(10)
    second.join()
    hops = [np.diff(xr.load_dataset(path).time)[0] for path in out.iterdir()]
    np.testing.assert_allclose(hops, [0.02] * 4)


@pytest.mark.parametrize("seeds", [(0, 0), (0, 1)])
def test_two_fits_into_one_file_leave_one_whole_model(small, sentence, tmp_path, seeds):
    options = {"start": small, "steps": 5, "freeze": "A", "n_segments": 500, "progress": False}
    path = tmp_path / "model.nc"
    with ThreadPoolExecutor(2) as pool:
        models = list(pool.map(lambda s: fit(sentence, output=path, seed=s, **options), seeds))
    assert any(np.array_equal(load(path).B, model.B) for model in models)
    assert list(tmp_path.iterdir()) == [path]


def test_a_lock_excludes_though_its_file_comes_and_goes(tmp_path):
    (counter := tmp_path / "counter").write_text("0")

    def add_one(_):
        with exclusive(counter):
            count = int(counter.read_text())
            time.sleep(0)
            write_bytes(counter, b"%d" % (count + 1))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(add_one, range(300)))
    assert [path.read_text() for path in tmp_path.iterdir()] == ["300"]


def test_a_killed_run_neither_blocks_the_next_nor_leaves_anything(tmp_path):
    program = (
        "import sys; from denscomp.models.outputs import replacing\n"
        "with replacing(sys.argv[1]) as scratch:\n"
        "    scratch.write_text('half'); print(flush=True); input()"
    )
    command, pipe = [sys.executable, "-c", program, tmp_path / "out"], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe) as holder:
        holder.stdout.readline()
        with ThreadPoolExecutor(1) as pool:
            waiting = pool.submit(write_bytes, tmp_path / "out", b"whole")
            time.sleep(0.1)
            was_done = waiting.done()
            holder.kill()
            waiting.result()
    assert not was_done
    assert [path.read_text() for path in tmp_path.iterdir()] == ["whole"]


def test_more_jobs_than_memory_holds_are_refused(small, corpus, tmp_path):
    with (
        joblib.parallel_config("threading", n_jobs=10**9),
        pytest.raises(InputError, match="1,000,000,000 jobs at once would take"),
    ):
        encode_files(small, corpus, tmp_path / "out")
    assert not (tmp_path / "out").exists()
