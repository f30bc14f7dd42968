"""Balanced and mixed draws."""

import numpy as np
import pytest
import soundfile

from denscomp.inference.learning.ica_ensembles import DITHER, draw_corpus, shares
from denscomp.sound import FrontEnd, InputError

RATE = 8000


@pytest.fixture(scope="module")
def front_end():
    return FrontEnd.create(RATE, 2, context_frames=1)


def recordings(front_end, folder, seconds):
    rng = np.random.default_rng(0)
    for name, length in seconds.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(folder / name, 0.1 * rng.standard_normal(length * RATE), RATE)
    return front_end.open(folder)


@pytest.mark.parametrize(
    ("balance", "expected"),
    [("duration", [1, 3, 2, 1, 1]), ("recording", [1] * 5), ("kind", [1, 3, 4, 2, 2])],
)
def test_shares(front_end, tmp_path, balance, expected):
    seconds = {"a/dog_1.wav": 1, "a/dog_2.wav": 3, "a/owl_1.wav": 2, "b/x.wav": 1, "b/y.wav": 1}
    found = shares(recordings(front_end, tmp_path, seconds), balance)
    np.testing.assert_allclose(found, np.divide(expected, sum(expected)))


def test_a_mixture_keeps_its_weights_when_one_part_is_half_silent(front_end, rng):
    loud = rng.standard_normal(4 * RATE)
    pausing = loud * np.tile(np.repeat([1, 1e-4], RATE // 4), 8)
    first, second = front_end.open([(loud, RATE), (pausing, RATE)])
    train = draw_corpus(front_end, [([first], 1), ([second], 3)], 4000).train
    assert np.mean(train.recording == second.name) == pytest.approx(0.75, abs=0.001)
    assert train.waveform.std(axis=1).min() > 0.005


def test_recordings_are_held_out_whatever_the_seed_and_no_class_is(front_end, tmp_path):
    seconds = {f"{group}/{index}.wav": 1 for group in ("bird", "mammal") for index in range(3)}
    mixture = [(recordings(front_end, tmp_path, seconds), 1)]
    first, second = (draw_corpus(front_end, mixture, 1000, seed=seed) for seed in (0, 1))
    assert set(first.train.speaker) == {"bird", "mammal"}
    assert set(first.held_out.recording) == set(second.held_out.recording)
    assert not set(first.held_out.recording) & set(first.train.recording)


def test_an_empty_band_is_reported_and_filled_with_dither(front_end, caplog):
    tone = front_end.open((np.sin(np.arange(RATE)), RATE))
    whitening = draw_corpus(front_end, [(tone, 1)], 4000).front_end.whitening
    assert "of the band is empty" in caplog.text
    assert np.median(np.linalg.eigvalsh(whitening)) == pytest.approx(1 / DITHER, rel=0.05)


@pytest.mark.parametrize("weight", [0, -1, np.nan, np.inf])
def test_bad_weights_are_refused(front_end, weight):
    with pytest.raises(InputError, match="positive weights"):
        draw_corpus(front_end, [([], weight)], 1000)
