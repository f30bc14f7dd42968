import os
import subprocess
import sys
from dataclasses import replace

import librosa
import numpy as np
import pytest
import soundfile

from denscomp.analysis.pitch.speech import voiced_segments
from denscomp.sound import FrontEnd, InputError, short_time
from denscomp.sound.resynthesis import Utterance, resynthesise, track_f0
from denscomp.sound.stimuli import stimulus


def periodicity(samples, lag):
    return np.corrcoef(samples[lag:], samples[:-lag])[0, 1]


def test_the_tracker_follows_a_glide_and_finds_nothing_in_noise(rng):
    time = np.arange(8000) / 8000
    glide = sum(np.sin(2 * np.pi * n * (100 * time + 50 * time**2)) / n for n in range(1, 9))
    (utterance,) = track_f0((np.r_[glide, rng.normal(size=4000)], 8000))
    inside = (utterance.time > 0.05) & (utterance.time < 0.95)
    np.testing.assert_allclose(utterance.f0[inside], 100 + 100 * utterance.time[inside], rtol=0.02)
    assert np.isnan(utterance.f0[utterance.time > 1.05]).all()


def test_the_contour_is_the_true_f0_even_where_the_tracker_was_an_octave_low():
    (tracked,) = track_f0(stimulus("resolved complex", 200))
    right, low = (resynthesise(replace(tracked, f0=tracked.f0 / k)).samples for k in (1, 2))
    assert periodicity(right[400:-400], 40) > 0.95
    assert periodicity(low[400:-400], 80) > 0.95
    assert periodicity(low[400:-400], 40) < 0.5


def test_resynthesis_keeps_the_power_and_the_noise():
    tone, noise = stimulus("full complex", 125, seconds=2)[0], stimulus("noise", 125, seconds=2)[0]
    (tracked,) = track_f0((tone + 0.5 * noise, 8000))
    samples = resynthesise(tracked).samples
    assert samples.std() == pytest.approx(tracked.samples.std(), rel=0.1)
    assert periodicity(samples, 64) == pytest.approx(1 / (1 + 0.5**2), abs=0.1)


def test_resynthesised_speech_is_a_new_waveform_with_the_same_f0(sentence):
    (tracked,) = track_f0(sentence)
    remade = resynthesise(tracked)
    assert abs(np.corrcoef(remade.samples, tracked.samples)[0, 1]) < 0.3
    ratio = track_f0(remade.audio)[0].f0 / remade.f0
    assert np.nanquantile(np.abs(ratio - 1), 0.9) < 0.03
    assert np.array_equal(remade.samples, resynthesise(tracked).samples)


def test_a_segment_has_an_f0_only_if_voiced_throughout(pretrained, rng):
    time = np.arange(101) / 100
    f0 = np.where(time < 0.495, 100 + 100 * time, np.nan)
    samples = np.r_[np.zeros(1000), rng.normal(size=7000)]  # The silence moves the segments' grid.
    segments, f0 = voiced_segments(pretrained, [Utterance(samples, 8000, time, f0, "a.wav", "ann")])
    np.testing.assert_allclose(segments.time[[0, -1]], [0.135, 0.475])
    np.testing.assert_allclose(f0, 100 + 100 * segments.time)
    assert set(segments.speaker) == {"ann"}


def test_long_speech_is_cut_into_pieces_and_thinned():
    tone = stimulus("pure tone", 100, seconds=70)
    names = [utterance.name for utterance in track_f0(tone, rate=1000, most_minutes=35 / 60)]
    assert names == ["array 0, part 1", "array 0, part 3"]


def test_sound_without_a_voice_is_refused(rng):
    with pytest.raises(InputError, match="no voiced speech"):
        track_f0((rng.normal(size=8000), 8000))


def test_the_tracker_works_where_numba_is_disabled_and_has_no_place_for_its_cache():
    # Only NUMBA_CACHE_DIR may serve, and it is not set.
    env = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    env |= {"NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator", "NUMBA_DISABLE_JIT": "1"}
    code = (
        "from denscomp.sound import *; FrontEnd.create(8000, 20);"
        "print(resynthesise(track_f0(stimulus('pure tone', 100))[0]).f0[20])"
    )
    done = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert float(done.stdout) == pytest.approx(100, abs=1)


def test_frame_analysis_agrees_with_librosa(sentence):
    speech = soundfile.read(sentence)[0]
    f0 = short_time.yin(short_time.frames(speech, 400, 80), 8000, (60, 400), 0.2)
    options = {"frame_length": 400, "hop_length": 80, "trough_threshold": 0.2}
    expected = librosa.yin(speech, fmin=60, fmax=400, sr=8000, **options)
    assert np.isclose(f0, expected, rtol=1e-4).mean() > 0.99
    spectra = short_time.stft(speech, 240, 80)
    np.testing.assert_allclose(spectra, librosa.stft(speech, n_fft=240, hop_length=80), atol=1e-9)
    np.testing.assert_allclose(short_time.istft(spectra, 240, 80, len(speech)), speech, atol=1e-9)
    mel = librosa.filters.mel(sr=8000, n_fft=256, n_mels=32, htk=True, norm=1)
    np.testing.assert_allclose(FrontEnd.create(8000, 20).mel_filters, mel, atol=1e-6)
