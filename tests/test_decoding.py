import os
import struct

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from denscomp.sound.decoding import BLOCK_FRAMES, open_array, open_file
from denscomp.sound.errors import InputError

RATE = 8000
SOUND = np.random.default_rng(0).uniform(-0.4, 0.4, BLOCK_FRAMES + RATE)
FORMATS = [
    *[("WAV", subtype) for subtype in ("PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT")],
    *[(format, "PCM_16") for format in ("RF64", "W64", "AIFF", "AU", "NIST", "FLAC")],
    ("OGG", "VORBIS"),
    ("OGG", "OPUS"),
    ("MP3", "MPEG_LAYER_III"),
]


def read(source):
    return np.concatenate(list(source.blocks()))


def write(path, samples=SOUND, subtype="DOUBLE", format="WAV"):
    soundfile.write(path, samples, RATE, subtype, format=format)
    return path


def sphere(path, samples, extra_fields=""):
    """A SPHERE file as TIMIT has them, with no `sample_coding` field."""
    header = (
        f"NIST_1A\n   1024\nchannel_count -i 1\nsample_count -i {len(samples)}\n"
        f"sample_rate -i 16000\nsample_n_bytes -i 2\nsample_byte_format -s2 01\n"
        f"{extra_fields}end_head\n"
    )
    path.write_bytes(header.encode().ljust(1024) + samples.astype("<i2").tobytes())
    return path


@pytest.mark.parametrize(("format", "subtype"), FORMATS)
def test_blocks_join_to_the_whole_file(tmp_path, caplog, format, subtype):
    path = write(tmp_path / "речь é", subtype=subtype, format=format)
    source = open_file(path)
    assert source.rate == RATE
    assert [len(block) for block in source.blocks()] == [BLOCK_FRAMES, RATE]
    np.testing.assert_allclose(read(source), soundfile.read(path)[0], atol=1e-6)
    assert not caplog.records


@pytest.mark.parametrize(("format", "subtype"), FORMATS)
def test_a_file_cut_short_gives_its_start_and_one_warning(tmp_path, caplog, format, subtype):
    path = write(tmp_path / "cut", subtype=subtype, format=format)
    whole = read(open_file(path))
    os.truncate(path, path.stat().st_size * 6 // 10)
    source = open_file(path)
    read(source)
    start = read(source)
    assert 0.4 < len(start) / len(whole) < 0.65
    np.testing.assert_allclose(start, whole[: len(start)], atol=1e-6)
    [message] = caplog.messages
    assert message.startswith(f"{path}: cut short")


@pytest.mark.parametrize("placeholder", [0xFFFFFFFF, 0x7FFFFFFF, 0x7FFFF000])
def test_a_streamed_wav_is_whole(tmp_path, caplog, placeholder):
    path = write(tmp_path / "piped.wav", subtype="PCM_16")
    data = bytearray(path.read_bytes())
    data[4:8] = data[40:44] = struct.pack("<I", placeholder)
    path.write_bytes(data)
    assert len(read(open_file(path))) == len(SOUND)
    assert not caplog.records


def test_timit_sphere_is_read(tmp_path):
    samples = np.arange(-50, 50)
    source = open_file(sphere(tmp_path / "SA1.WAV", samples))
    assert source.rate == 16000
    np.testing.assert_array_equal(read(source), samples / 32768)


def test_unreadable_formats_name_their_converter(tmp_path):
    coding = "sample_coding -s26 pcm,embedded-shorten-v2.00\n"
    with pytest.raises(InputError, match=r"a\.sph: .*shorten.*sph2pipe .*a\.sph\.wav"):
        open_file(sphere(tmp_path / "a.sph", np.arange(100), coding))
    (tmp_path / "a b.m4a").write_bytes(b"\0\0\0\x18ftypM4A " + bytes(100))
    with pytest.raises(InputError, match=r"ffmpeg -i '.*a b\.m4a' '.*a b\.m4a\.wav'"):
        open_file(tmp_path / "a b.m4a")


@pytest.mark.parametrize(
    ("name", "make", "cause"),
    [
        ("bad.wav", lambda path: None, "No such file"),
        ("bad.wav", lambda path: path.touch(), "the file is empty"),
        ("bad.wav", lambda path: path.write_text("no sound here"), "cannot be read"),
        ("bad.wav", lambda path: write(path, SOUND[:0]), "holds no samples"),
        ("bad.wav", lambda path: write(path, np.append(SOUND, np.nan)), "holds .* NaN"),
        ("bad.raw", lambda path: path.write_bytes(bytes(100)), "raw samples"),
    ],
)
def test_bad_files_are_refused_by_name(tmp_path, name, make, cause):
    make(tmp_path / name)
    with pytest.raises(InputError, match=f"{name}: {cause}"):
        read(open_file(tmp_path / name))


def test_channels_are_mixed_or_chosen(tmp_path):
    path = write(tmp_path / "stereo.wav", np.column_stack([np.zeros_like(SOUND), SOUND]))
    np.testing.assert_array_equal(read(open_file(path)), SOUND / 2)
    np.testing.assert_array_equal(read(open_file(path, channel=1)), SOUND)
    for channel in (-1, 2):
        with pytest.raises(InputError, match=f"no channel {channel}"):
            open_file(path, channel)


@pytest.mark.parametrize(("gain", "offset"), [(-1, 0), (-0.9, 0), (-1, 0.3)])
def test_channels_that_cancel_are_refused(gain, offset):
    with pytest.raises(InputError, match=r"cancel.*--channel"):
        read(open_array(np.stack([SOUND, gain * SOUND]) + offset, RATE))


def test_one_live_channel_among_many_does_not_cancel():
    channels = np.zeros((32, RATE))
    channels[5] = SOUND[:RATE]
    np.testing.assert_array_equal(read(open_array(channels, RATE)), SOUND[:RATE] / 32)


@settings(derandomize=True, max_examples=25)
@given(arrays(np.int8, st.integers(3, 40)))
def test_every_type_and_layout_of_array_gives_the_same_sound(samples):
    wide = samples.astype(np.int32)
    for array in (
        samples,
        (wide + 128).astype(np.uint8),
        (wide << 8).astype(np.int16),
        wide << 24,
        (samples / 128).astype(np.float32),
        np.stack([samples, samples]),
        np.column_stack([samples, samples]),
    ):
        sound = read(open_array(array, RATE))
        np.testing.assert_array_equal(sound, samples / 128, strict=True)


@pytest.mark.parametrize(
    ("samples", "rate", "cause"),
    [
        ([], RATE, "no samples"),
        (np.zeros((0, 2)), RATE, "no samples"),
        ([0.0, np.inf], RATE, "infinite"),
        ([1j, 2j], RATE, "complex"),
        (np.zeros((2, 2, 9)), RATE, "shape"),
        (np.zeros((100, 160)), RATE, "shape"),
        (SOUND, 0, "sample rate"),
        (SOUND, 44.1, "sample rate"),
    ],
)
def test_bad_arrays_are_refused(samples, rate, cause):
    with pytest.raises(InputError, match=cause):
        read(open_array(samples, rate))
