"""The same sound gives the same segments, whatever its rate, its pauses and its offset."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.signal
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from denscomp.inference import encode
from denscomp.models import load_pretrained
from denscomp.models.fitted import fingerprint
from denscomp.sound import FrontEnd, InputError, sample_folder, stimulus
from denscomp.sound.files import find_audio
from denscomp.sound.stimuli import STIMULI

RATE = 8000


@pytest.fixture(scope="module")
def front_end(pretrained):
    return pretrained.front_end


@pytest.fixture(scope="module")
def speech(sentence):
    return soundfile.read(sentence)[0][: 3 * RATE]


def level(front_end, sound):
    return 1 / front_end.open((sound, RATE))[0].gain


def decibels(ratio):
    return abs(20 * np.log10(ratio))


def telephone(speech, band=(300, 3400)):
    return scipy.signal.sosfilt(scipy.signal.butter(8, band, "band", fs=RATE, output="sos"), speech)


@pytest.mark.parametrize("rate", [8000, 11025, 44100])
def test_sound_up_to_the_nyquist_frequency_has_the_same_codes_at_any_rate(pretrained, speech, rate):
    full = speech + 0.1 * speech.std() * np.random.default_rng(0).normal(size=len(speech))
    wide, other = (
        encode(pretrained, (scipy.signal.resample(full, 3 * r), r), sparse=False).v.values
        for r in (16000, rate)
    )
    assert np.linalg.norm(other - wide) < 0.02 * np.linalg.norm(wide)


@given(rate=st.sampled_from([7000, 7990, 8000, 8010, 16000, 48000]), seed=st.integers(0, 9))
def test_every_rate_leaves_the_top_of_the_band_empty(front_end, rate, seed):
    noise = np.random.default_rng(seed).normal(size=rate)
    samples = front_end.open((noise, rate))[0].samples()
    hertz, power = scipy.signal.periodogram(samples, RATE, "blackmanharris")
    assert len(samples) == RATE
    assert power[hertz > 3960].mean() < 1e-6 * power[hertz < 3000].mean()


@given(pause=st.floats(0.5, 0.99), noise_db=st.floats(-70, -25), rumble=st.sampled_from([0, 0.98]))
def test_the_level_is_the_sound_s_however_long_the_pauses(
    front_end, speech, pause, noise_db, rumble
):
    alone, speech = level(front_end, speech[: 2 * RATE]), speech[: 2 * RATE]
    noise = np.random.default_rng(0).normal(size=round(len(speech) / (1 - pause)))
    sound = scipy.signal.lfilter([1], [1, -rumble], noise)
    sound *= alone * 10 ** (noise_db / 20) / sound.std()
    start = len(sound) // 3 // 160 * 160
    sound[start : start + len(speech)] += speech
    assert decibels(level(front_end, sound) / alone) < 1


def test_a_bang_does_not_set_the_level_of_speech_in_pauses_or_of_a_steady_sound(
    front_end, speech, rng
):
    tone = stimulus("full complex", 100, seconds=3).samples
    for sound, pause in ((speech, 200), (tone, 0), (tone, 200)):
        quiet, bang = 1e-4 * rng.normal(size=pause * RATE), 20 * rng.normal(size=800)
        disturbed = np.r_[sound, bang, quiet] if not pause else np.r_[quiet, sound, quiet, bang]
        assert decibels(level(front_end, disturbed) / level(front_end, sound)) < 1


@pytest.mark.parametrize("name", ["pure tone", "noise", "unresolved"])
def test_the_level_of_a_steady_sound_is_its_rms(front_end, name):
    sound = stimulus(name, 100).samples
    assert level(front_end, sound) == pytest.approx(sound.std(), rel=0.03)


@given(
    period=st.integers(100, 4000),
    duty=st.sampled_from([0, 0.25, 0.5]),
    low=st.sampled_from([0, -0.5]),
)
def test_slow_clicks_and_square_waves_keep_their_mean_and_length(front_end, period, duty, low):
    wave = np.where(np.arange(8 * period) % period <= duty * period, 0.5, low)
    (recording,) = front_end.open((wave, RATE))
    assert recording.mean == pytest.approx(wave.mean())
    assert (recording.start, recording.length) == (0, len(wave))


def test_silence_around_slow_clicks_is_trimmed(front_end):
    clicks = np.where(np.arange(RATE + 1) % 200, 0, 0.5)
    (recording,) = front_end.open((np.pad(clicks, RATE), RATE))
    assert (recording.start, recording.length) == (1, len(clicks))
    assert recording.mean == pytest.approx(clicks.mean())


@pytest.mark.parametrize("rate", [8000, 16000, 44100])
def test_digital_silence_inside_is_silent_and_leaves_the_offset_alone(front_end, rng, rate):
    sound = 0.3 + rng.normal(size=rate) / 10
    audio = np.r_[sound, np.zeros(2 * rate), sound], rate
    assert np.flatnonzero(front_end.segments(audio).silent).tolist() == list(range(50, 150))
    assert front_end.open(audio)[0].mean == pytest.approx(sound.mean())


@pytest.mark.parametrize("band", [(300, 3400), (20, 2000), (20, 500), (1000, 3990)])
def test_a_narrow_band_is_told_of(front_end, speech, caplog, band):
    front_end.segments((telephone(speech, band), RATE))
    [message] = caplog.messages
    assert "fills only" in message
    assert "of the 100 to 3700 Hz that the model learned from" in message


def test_full_band_speech_and_stimuli_are_not(front_end, caplog):
    front_end.open([sample_folder(), *(stimulus(name, 150) for name in STIMULI)])
    assert not caplog.records


@pytest.mark.parametrize("file_by_file", [False, True])
def test_a_folder_of_telephone_speech_costs_one_warning(
    front_end, speech, tmp_path, caplog, file_by_file
):
    for speaker in "abc":
        (tmp_path / speaker).mkdir()
        soundfile.write(tmp_path / speaker / "1.wav", telephone(speech), RATE)
    for audio in [[file] for file in find_audio([tmp_path])] if file_by_file else [tmp_path]:
        front_end.open(audio)
    assert len(caplog.messages) == 1


def test_reading_sound_leaves_a_model_s_fingerprint_alone(speech):
    model = load_pretrained()
    model = replace(model, front_end=replace(model.front_end))
    before = fingerprint(model)
    model.segments(speech, RATE)
    assert fingerprint(model) == before


def test_requests_too_large_for_memory_are_refused_before_the_work(front_end, speech, monkeypatch):
    monkeypatch.setattr("denscomp.sound.memory.memory_limit", lambda: 10**7)
    recordings = front_end.open((speech, RATE))
    assert len(front_end.segments(recordings)) == 150
    for request in (
        lambda: front_end.segments(recordings, hop_ms=0.125),
        lambda: front_end.draw(recordings, 10**30),
        lambda: stimulus("noise", 100, seconds=1e9),
        lambda: FrontEnd.create(RATE, 1e6),
    ):
        with pytest.raises(InputError, match="GB of memory"):
            request()
