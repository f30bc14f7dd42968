"""Corpora as researchers have them, from the files to the model and its codes."""

import numpy as np
import pytest
import scipy.signal
import soundfile
import soxr
import xarray as xr

from denscomp.inference import Settings, encode, fit
from denscomp.inference.learning.corpus import load_corpus
from denscomp.models import load
from denscomp.sound import read_labels


@pytest.fixture(scope="module")
def timit(tmp_path_factory, sentence):
    """Three speakers' SA1 and SA2 as SPHERE, each with a converted copy and its label files."""
    root = tmp_path_factory.mktemp("TIMIT")
    sources = iter(sorted(sentence.parent.glob("*.flac")))
    for speaker in ("TRAIN/DR1/FCJF0", "TRAIN/DR2/MARC0", "TEST/DR1/FAKS0"):
        (root / speaker).mkdir(parents=True)
        for base, source in zip(("SA1", "SA2"), sources, strict=False):
            stem, sound = root / speaker / base, soxr.resample(soundfile.read(source)[0], 1, 2) / 2
            soundfile.write(f"{stem}.WAV", sound, 16000, "PCM_16", format="NIST")
            soundfile.write(f"{stem}.WAV.wav", soundfile.read(f"{stem}.WAV", dtype="i2")[0], 16000)
            labels = read_labels(source.with_suffix(".lab"), rate=8000, duration=99)
            rows = zip(labels.start * 16000, labels.end * 16000, labels.phones, strict=True)
            stem.with_suffix(".PHN").write_text(
                "".join(f"{a:.0f} {b:.0f} {p}\n" for a, b, p in rows)
            )
            for other in (".WRD", ".TXT"):
                stem.with_suffix(other).write_text("0 100 she\n")
    return root


def test_a_timit_tree_is_learned_and_encoded_with_each_sentence_once(
    run, timit, sentence, tmp_path
):
    model, sizes = tmp_path / "model.nc", ["--window-ms", 2, "--n-density", 2, "--steps", 5]
    assert run("fit", timit, "--held-out", timit / "TEST", "-o", model, *sizes)[0] is None
    data = load(model).provenance["data"]
    assert [(side["speakers"], side["recordings"]) for side in data.values()] == [(2, 4), (1, 2)]

    assert run("encode", timit, "-o", tmp_path / "codes", "--model", model)[0] is None
    assert len(list((tmp_path / "codes").rglob("*.nc"))) == 6
    codes = xr.load_dataset(tmp_path / "codes/TRAIN/DR1/FCJF0/SA1.WAV.wav.nc")
    sphere = encode(load(model), timit / "TRAIN/DR1/FCJF0/SA1.WAV")
    np.testing.assert_array_equal(codes.v, sphere.v)
    labels = read_labels(sentence.with_suffix(".lab"), rate=8000, duration=99)
    assert (codes.phone == labels.at(codes.time.values)).mean() > 0.98


def test_a_held_out_sentence_takes_its_converted_copy_with_it(timit):
    named = sorted((timit / "TEST").rglob("*.WAV"))
    corpus = load_corpus(timit, Settings(n_segments=500), held_out=named)
    assert set(corpus.train.speaker) == {"TRAIN/DR1/FCJF0", "TRAIN/DR2/MARC0"}


@pytest.mark.parametrize(
    ("band", "empty"), [((50, 3800), 4500), ((300, 3400), 4000)], ids=["8 kHz", "telephone"]
)
def test_a_fit_at_16_khz_leaves_an_empty_band_empty(sentence, band, empty):
    passing = scipy.signal.butter(8, band, "bandpass", fs=8000, output="sos")
    narrow = soxr.resample(scipy.signal.sosfilt(passing, soundfile.read(sentence)[0]), 1, 2)
    audio = np.int16(np.round(narrow * 20_000 / np.abs(narrow).max())), 16000
    sizes = {"window_ms": 2, "n_sparse": 40, "n_density": 5, "n_segments": 4000}
    model = fit(audio, rate=16000, steps=100, progress=False, **sizes)
    codes = encode(model, audio, keep_segments=True)
    assert codes.converged.all()
    for signal in (codes.x.values, codes.u.values @ model.A.T):
        hertz, power = scipy.signal.periodogram(signal, 16000, "blackmanharris", 256)
        assert power[:, hertz > empty + 1000].sum() < 0.01 * power.sum()
