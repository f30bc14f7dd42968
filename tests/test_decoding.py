import io
import os
import struct
from pathlib import Path

import av
import numpy as np
import pytest
import soundfile
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from denscomp.sound.blocks import BLOCK_FRAMES
from denscomp.sound.decoding import open_array, open_file
from denscomp.sound.errors import InputError

RATE = 8000
SOUND = np.random.default_rng(0).uniform(-0.4, 0.4, BLOCK_FRAMES + RATE)
FORMATS = [
    *[("WAV", subtype) for subtype in ("PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT")],
    *[(format, "PCM_16") for format in ("RF64", "W64", "AIFF", "AU", "NIST", "FLAC")],
    ("OGG", "VORBIS"),
    ("MP3", "MPEG_LAYER_III"),
]
COMPRESSED = {
    "flac": ("FLAC", "PCM_16"),
    "vorbis": ("OGG", "VORBIS"),
    "opus": ("OGG", "OPUS"),
    "mp3": ("MP3", "MPEG_LAYER_III"),
}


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
    np.testing.assert_allclose(read(source), soundfile.read(path)[0], atol=2**-16)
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


def chirp(seconds=3.01, rate=16000, start=300):
    time = np.arange(round(seconds * rate)) / rate
    return 0.3 * np.sin(2 * np.pi * (start + 100 * time) * time)


def encoded(kind, seconds=3.01, rate=16000, channels=1, start=300):
    format, subtype = COMPRESSED[kind]
    content, sound = io.BytesIO(), np.tile(chirp(seconds, rate, start)[:, None], channels)
    soundfile.write(content, sound, rate, subtype, format=format)
    return content.getvalue()


def muxed(path, codec, sound, rate=16000, video=False, tracks=1, **options):
    with av.open(path, "w", options=options) as file:
        picture = video and file.add_stream("mpeg4", 5, width=16, height=16)
        for stream in [file.add_stream(codec, rate, layout="mono") for _ in range(tracks)]:
            frame = av.AudioFrame.from_ndarray(np.float32([sound]), "flt", "mono")
            frame.sample_rate, frame.pts = rate, 0
            file.mux([*stream.encode(frame), *stream.encode(None)])
        if picture:
            for _ in range(30):  # It outlasts the sound.
                file.mux(picture.encode(av.VideoFrame(16, 16, "yuv420p")))
            file.mux(picture.encode(None))
    return path


def id3(size=60_000):
    """A tag as large as one with a picture."""
    length = bytes(size >> shift & 127 for shift in (21, 14, 7, 0))
    return b"ID3\3\0\0" + length + np.random.default_rng(0).bytes(size)


def ape(size=20_000):
    fields = b"APETAGEX" + struct.pack("<III", 2000, size + 32, 1)
    header, footer = (fields + struct.pack("<IQ", flags << 24, 0) for flags in (0xA0, 0x80))
    return header + np.random.default_rng(0).bytes(size) + footer


def decoded(path, content):
    path.write_bytes(content)
    return read(open_file(path))


def assert_same_sound(found, expected):
    """To the sample in length and place, and as closely as a lossy codec keeps it."""
    assert len(found) == len(expected)
    assert np.std(found - expected) < 0.15 * np.std(expected)


@pytest.mark.parametrize("seconds", [0.301, 3.01])
@pytest.mark.parametrize("kind", COMPRESSED)
def test_encoder_delay_and_padding_are_removed(tmp_path, caplog, kind, seconds):
    assert_same_sound(decoded(tmp_path / "a", encoded(kind, seconds)), chirp(seconds))
    assert not caplog.records


@pytest.mark.parametrize("kind", COMPRESSED)
@settings(max_examples=6, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(
        st.tuples(
            st.sampled_from([0.1, 0.7, 2]), st.sampled_from([8000, 16000, 48000]), st.integers(1, 2)
        ),
        min_size=2,
        max_size=3,
    )
)
def test_joined_streams_are_all_read(tmp_path, caplog, kind, streams):
    sound = decoded(tmp_path / "joined", b"".join(encoded(kind, *stream) for stream in streams))
    rate = max(rate for _, rate, _ in streams)
    assert_same_sound(sound, np.concatenate([chirp(seconds, rate) for seconds, _, _ in streams]))
    assert not caplog.records


def test_tags_around_and_between_mp3s_are_no_sound(tmp_path, caplog, capfd):
    tagged = id3() + encoded("mp3") + ape() + b"TAG" + bytes(125)
    assert_same_sound(decoded(tmp_path / "a.mp3", tagged * 2), np.tile(chirp(), 2))
    assert not caplog.records
    assert not capfd.readouterr().err


@pytest.mark.parametrize("before", [b"", id3(), bytes(500)], ids=["bare", "picture", "padding"])
def test_an_mp3_that_does_not_state_its_length_is_read_to_its_end(tmp_path, caplog, before):
    content = io.BytesIO()  # The bit rate falls, so that the first frames mislead.
    sound = np.r_[SOUND[:8000], chirp() / 100]
    soundfile.write(
        content, sound, 16000, format="MP3", bitrate_mode="VARIABLE", compression_level=0.2
    )
    with av.open(io.BytesIO(content.getvalue())) as file:
        frames = b"".join(map(bytes, file.demux()))
    assert b"Xing" not in frames
    assert 0 <= len(decoded(tmp_path / "a.mp3", before + frames)) - len(sound) < 2 * 1152
    assert not caplog.records


@pytest.mark.parametrize("kind", COMPRESSED)
@pytest.mark.parametrize("fault", ["cut", "cut and joined", "hole"])
def test_damage_costs_one_warning_and_only_the_sound_in_it(tmp_path, caplog, kind, fault):
    whole = encoded(kind, 30)
    middle = len(whole) // 2
    rest = {"cut": b"", "cut and joined": whole, "hole": bytes(600) + whole[middle + 600 :]}[fault]
    sound = decoded(tmp_path / "a", whole[:middle] + rest)
    assert_same_sound(sound[:32000], chirp(30)[:32000])
    if fault == "hole":  # Only an MP3 does not know how much it lost.
        lost = 30 * 600 / len(whole) + 0.1 if kind == "mp3" else 0.02
        assert len(sound) / 16000 == pytest.approx(30, abs=lost)
    elif rest:
        assert_same_sound(sound[-30 * 16000 :], chirp(30))
    [message] = caplog.messages
    assert "cut short or damaged" in message


@pytest.mark.parametrize(
    ("name", "codec", "video"),
    [
        ("a b.m4a", "aac", False),
        ("100%d.m4a", "alac", False),
        ("a.mp4", "aac", True),
        ("a.mkv", "flac", True),
        ("a.webm", "libopus", False),
        ("a.wv", "wavpack", False),
        ("a.caf", "alac", False),
    ],
)
def test_other_containers_are_read(tmp_path, caplog, name, codec, video):
    sound = read(open_file(muxed(tmp_path / name, codec, chirp(), video=video)))
    assert len(sound) - len(chirp()) < 1024
    assert_same_sound(sound[: len(chirp())], chirp())
    assert not caplog.records


@pytest.mark.parametrize(("name", "options"), [("a.m4a", {"movflags": "faststart"}), ("a.mka", {})])
def test_a_container_cut_short_is_noticed(tmp_path, caplog, name, options):
    path = muxed(tmp_path / name, "aac", chirp(9), **options)
    os.truncate(path, path.stat().st_size // 2)
    assert 0.3 < len(read(open_file(path))) / len(chirp(9)) < 0.6
    assert "cut short" in caplog.text


def test_sound_that_is_not_read_is_told_of(tmp_path, caplog):
    read(open_file(muxed(tmp_path / "a.mka", "flac", chirp(), tracks=2)))
    assert "has 2 audio tracks" in caplog.text
    once = write(tmp_path / "a.wav", SOUND[:RATE], "PCM_16").read_bytes()
    assert len(decoded(tmp_path / "a.wav", once + once[44:] * 2)) == RATE
    assert "2.00 s past the end" in caplog.text


def test_joined_and_unclosed_wavs_are_read_whole(tmp_path, caplog):
    path = write(tmp_path / "a.wav", subtype="PCM_16")
    once, sound = path.read_bytes(), read(open_file(path))
    np.testing.assert_array_equal(decoded(path, once * 3), np.tile(sound, 3))
    unclosed = once[:4] + struct.pack("<I", 36) + once[8:40] + bytes(4) + once[44:]
    np.testing.assert_array_equal(decoded(path, unclosed), sound)
    assert not caplog.records


@pytest.mark.parametrize(
    "playlist",
    [
        "ffconcat version 1.0\nfile other.mp3\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:4\n#EXTINF:3,\nother.mp3\n#EXT-X-ENDLIST\n",
    ],
)
@pytest.mark.parametrize("name", ["list.m3u8", "list.mp3"])
def test_a_playlist_opens_no_other_file(tmp_path, playlist, name):
    (tmp_path / "other.mp3").write_bytes(encoded("mp3"))
    with pytest.raises(InputError, match=f"{name}: (cannot be read|holds no samples)"):
        decoded(tmp_path / name, playlist.encode())


def test_a_tag_in_another_encoding_is_no_fault(tmp_path):
    content = io.BytesIO()
    with soundfile.SoundFile(content, "w", 16000, 1, format="FLAC") as file:
        file.title = "cafe"
        file.write(chirp())
    latin = content.getvalue().replace(b"cafe", b"caf\xe9")
    assert_same_sound(decoded(tmp_path / "a.flac", latin), chirp())


def test_a_name_is_only_a_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("concat:a,,:b.flac", os.fsdecode(b"caf\xe9.flac")):
        assert_same_sound(decoded(Path(name), encoded("flac")), chirp())


def test_shorten_compressed_sphere_is_read(tmp_path, caplog):
    def rice(value, bits):
        return "0" * (value >> bits) + "1" + f"{value:032b}"[32 - bits :]

    samples = np.arange(512) % 100 - 50
    # Signed little-endian 16 bits, one channel, blocks of 256, no prediction, means or skip.
    bits = "".join(rice(n.bit_length(), 2) + rice(n, n.bit_length()) for n in (5, 1, 256, 0, 0, 0))
    for block in samples.reshape(2, -1).tolist():
        bits += rice(0, 2) + rice(6, 3)
        bits += "".join(rice(2 * n if n >= 0 else ~(2 * n), 7) for n in block)
    bits += rice(4, 2)
    coded = b"ajkg\2" + np.packbits(list(map(int, bits))).tobytes() + bytes(8)
    path = sphere(tmp_path / "a.sph", samples, "sample_coding -s26 pcm,embedded-shorten-v2.00\n")
    np.testing.assert_array_equal(decoded(path, path.read_bytes()[:1024] + coded), samples / 32768)
    assert not caplog.records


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
        (SOUND, 1, "sample rate"),
        (SOUND, 1e12, "sample rate"),
        (SOUND, 44.1, "sample rate"),
    ],
)
def test_bad_arrays_are_refused(samples, rate, cause):
    with pytest.raises(InputError, match=cause):
        read(open_array(samples, rate))
