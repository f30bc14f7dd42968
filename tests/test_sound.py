import logging

import numpy as np
import pytest
import scipy.signal
import soundfile
import soxr
from hypothesis import given
from hypothesis import strategies as st

from denscomp.inference import Settings, encode
from denscomp.inference.learning.corpus import load_corpus
from denscomp.sound import FrontEnd, InputError, sample_folder
from denscomp.sound.whitening import fit_whitening

RATE = 8000


@pytest.fixture(scope="module")
def front_end():
    return FrontEnd.create(RATE, 20)


@pytest.fixture(scope="module")
def speech(sentence):
    return soundfile.read(sentence)[0][: 3 * RATE]


def in_band_noise(length, seed=0):
    """Noise with no mean, that the band limit leaves as it is."""
    rng, hertz = np.random.default_rng(seed), np.fft.rfftfreq(length, 1 / RATE)
    spectrum = np.fft.rfft(rng.normal(size=length)) * (hertz > 100) * (hertz < 2000)
    return (
        np.fft.irfft(spectrum) * scipy.signal.get_window(("tukey", 400 / length), length + 2)[1:-1]
    )


@given(gain=st.floats(1e-4, 1e4), sign=st.sampled_from([-1, 1]))
def test_gain_and_polarity_leave_v_as_it_is(pretrained, speech, gain, sign):
    plain, changed = (
        encode(pretrained, (g * speech, RATE), sparse=False) for g in (1, sign * gain)
    )
    np.testing.assert_allclose(changed.v, plain.v, atol=2e-3)


@given(
    before=st.integers(0, 70_000), after=st.integers(0, 9000), rate=st.sampled_from([8000, 22050])
)
def test_digital_silence_at_the_ends_only_shifts_time(front_end, speech, before, after, rate):
    plain = front_end.segments((speech, rate))
    padded = front_end.segments((np.pad(speech, (before, after)), rate))
    np.testing.assert_allclose(padded.waveform, plain.waveform, atol=1e-5)
    np.testing.assert_allclose(padded.time, plain.time + before / rate)


def test_a_dc_offset_changes_nothing(front_end, rng):
    sound = np.pad(rng.normal(size=RATE), 500)
    plain, shifted = (front_end.segments((sound + dc, 16000)) for dc in (0, 0.7))
    np.testing.assert_allclose(shifted.waveform, plain.waveform, atol=1e-5)


def test_one_bang_and_a_long_pause_hardly_move_the_level(front_end, speech, rng):
    disturbed = np.r_[speech[:RATE], np.zeros(20 * RATE), 50 * rng.normal(size=400), speech[RATE:]]
    gains = [front_end.segments((sound, RATE)).gain[0] for sound in (speech, disturbed)]
    assert gains[1] == pytest.approx(gains[0], rel=0.1)


def test_a_given_level_fixes_the_gain(front_end, speech):
    assert front_end.segments((speech, RATE), level=0.25).gain[0] == 4


def test_the_file_rate_and_array_layout_do_not_matter(front_end, rng):
    sound = soxr.resample(rng.normal(size=3000), 6000, RATE)[20:-20] * np.hanning(3960)
    sound[0] = sound[-1] = 1e-9
    plain = front_end.segments((sound, RATE)).waveform
    high = soxr.resample(sound, RATE, 48000)
    for array in (high, np.stack([high, high]), np.int32(np.stack([high, high], 1) * 2**28)):
        np.testing.assert_allclose(front_end.segments((array, 48000)).waveform, plain, atol=0.02)


def test_no_segment_spans_two_recordings(front_end):
    tones = [(np.sin(np.arange(1, 500) * step), RATE) for step in (0.3, 2.0)]
    segments = front_end.segments(tones, hop_ms=1)
    crossings = (np.diff(np.sign(segments.waveform)) != 0).sum(axis=1)
    assert (crossings[segments.recording == "array 0"] < 17).all()
    assert (crossings[segments.recording == "array 1"] > 99).all()


@given(hop=st.sampled_from([0.125, 1, 7, 20]), seed=st.integers(0, 99))
def test_whitening_and_cutting_invert(pretrained, hop, seed):
    sound = np.r_[np.zeros(seed), in_band_noise(2000, seed)]
    back = pretrained.segments(sound, RATE, hop_ms=hop).to_sound()
    assert len(back) > len(sound) - 160
    np.testing.assert_allclose(back, sound[: len(back)], atol=1e-4)


def test_long_recordings_stream_across_blocks_and_chunks(front_end):
    sound = in_band_noise(200_000)
    segments = front_end.segments((sound - sound.mean(), RATE), hop_ms=5, level=1)
    expected = np.lib.stride_tricks.sliding_window_view(sound - sound.mean(), 160)[::40]
    np.testing.assert_allclose(segments.waveform, expected, atol=1e-5)


def test_the_context_is_centred_on_its_segment(front_end, rng):
    sound = 1e-3 * rng.normal(size=RATE)
    sound[4080] = 5
    segments = front_end.segments((sound, RATE))
    frames = segments.context.reshape(len(segments), 9, -1).mean(axis=2)
    assert frames[24:27].argmax(axis=1).tolist() == [6, 4, 2]


def test_whitening_whitens_but_leaves_an_empty_band_empty(rng):
    narrow = soxr.resample(rng.normal(size=100_000), 8000, 16000)
    x = np.round(narrow * 3000).reshape(-1, 64) / 3000
    white = x @ fit_whitening(x)
    power = (np.abs(np.fft.rfft(white * np.hanning(64))) ** 2).mean(axis=0)
    assert np.ptp(np.log10(power[2:13])) < 0.15
    assert power[24:].max() < 1e-2 * power[2:13].mean()


@pytest.mark.parametrize(
    ("audio", "cause"),
    [
        ((np.zeros(999), RATE), "only silence"),
        ((np.full(999, 0.5), RATE), "only silence"),
        ((np.arange(50.0), RATE), "too short"),
        ((np.r_[np.arange(999.0), np.nan], RATE), "NaN"),
        (np.arange(999.0), "sample_rate"),
    ],
)
def test_unusable_audio_is_refused(front_end, audio, cause):
    with pytest.raises(InputError, match=cause):
        front_end.segments(audio)


def test_a_bad_file_in_a_folder_is_named_and_left_out(front_end, speech, tmp_path, caplog):
    soundfile.write(tmp_path / "good.wav", speech, RATE)
    (tmp_path / "bad.wav").write_text("not sound")
    with caplog.at_level(logging.WARNING):
        assert set(front_end.segments(tmp_path).recording) == {"good.wav"}
    assert "bad.wav" in caplog.text
    with pytest.raises(InputError, match=r"bad\.wav"):
        front_end.segments([tmp_path / "good.wav", tmp_path / "bad.wav"])


@pytest.mark.parametrize(
    ("audio", "apart"), [("", "speaker"), ("m-nsh", "recording")], ids=["speakers", "one speaker"]
)
def test_held_out_sound_is_never_learned_from(audio, apart):
    corpus = load_corpus(sample_folder() / audio, Settings(n_segments=500))
    assert not set(getattr(corpus.train, apart)) & set(getattr(corpus.held_out, apart))


def test_one_recording_is_split_in_time(sentence):
    corpus = load_corpus(sentence, Settings(n_segments=2000))
    assert corpus.train.time.max() + 0.0199 <= corpus.held_out.time.min()


def test_a_named_held_out_folder_inside_the_corpus_is_taken_out_of_it():
    held = sample_folder() / "m-nsh"
    corpus = load_corpus(sample_folder(), Settings(n_segments=500), held_out=held)
    assert "m-nsh" not in set(corpus.train.speaker)
