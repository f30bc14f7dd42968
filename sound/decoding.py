"""Read files and arrays as streams of mono blocks."""

import os
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from operator import itemgetter
from pathlib import Path

import numpy as np
import soundfile
from numpy.typing import ArrayLike

from .blocks import BLOCK_FRAMES, check_rate, full_scale, regrouped, resampled
from .compressed import Decoder
from .errors import InputError, warn_once
from .joins import Part, joined_parts

MAX_ARRAY_CHANNELS = 64
# Unrelated channels keep all their power when summed. Under this share, they cancel.
LEAST_POWER_KEPT = 0.1
# What follows the end of a WAV is taken for a tag, if as sound it would last no longer.
_LONGEST_TAG_SECONDS = 0.25
# A recording is read three times in a row, so the last few short ones stay decoded: 32 MB at most.
_MOST_REMEMBERED_BLOCKS = 16
_recent: deque[tuple[Callable, list[np.ndarray]]] = deque(maxlen=4)


@dataclass(frozen=True)
class Source:
    """A recording that can be read any number of times.

    `blocks()` yields mono float64 blocks of at most `BLOCK_FRAMES` samples at `rate` Hz, with full
    scale at 1. It raises `InputError` for faults in the samples, for some after the last block.
    """

    name: str
    rate: int
    blocks: Callable[[], Iterator[np.ndarray]]


def open_file(path: str | os.PathLike, channel: int | None = None) -> Source:
    """Open an audio file. Its channels are averaged, unless `channel` (from 0) picks one."""
    file, name = Path(path), str(path)
    try:
        size = file.stat().st_size
        if not size:
            raise InputError(f"{name}: the file is empty")
        with file.open("rb") as content:
            parts = joined_parts(content, size)
    except OSError as error:
        raise InputError(f"{name}: {error.strerror}") from error
    if file.suffix.lower() == ".raw":
        raise InputError(f"{name}: raw samples have no header to give their rate; convert to WAV")
    if parts or (shape := _uncompressed_shape(file)) is None:
        parts = parts or [Part(0, size)]
        rate, channels = _compressed_shape(file, parts)
        decode = partial(_compressed_blocks, file, parts, rate, channel)
        source = Source(name, rate, partial(_remembered, decode))
    else:
        rate, channels = shape
        source = Source(name, rate, lambda: _mono(name, _uncompressed_blocks(file), channel))
    _check_shape(name, rate, channels, channel)
    return source


def open_array(samples: ArrayLike, rate: float, channel: int | None = None) -> Source:
    """Open an integer or float array. Of two axes, the shorter holds the channels."""
    name, array = "audio array", np.asarray(samples)
    if array.dtype.kind not in "iuf":
        raise InputError(f"{name}: samples must be integers or floats, not {array.dtype}")
    if array.ndim not in (1, 2) or (array.ndim == 2 and min(array.shape) > MAX_ARRAY_CHANNELS):
        raise InputError(
            f"{name}: shape {array.shape} is not one recording of 1 to {MAX_ARRAY_CHANNELS} "
            "channels"
        )
    if not array.size:
        raise InputError(f"{name}: holds no samples")
    if array.ndim == 1:
        array = array[:, None]
    elif array.shape[0] < array.shape[1]:
        array = array.T
    _check_shape(name, rate, array.shape[1], channel)
    blocks = np.split(array, range(BLOCK_FRAMES, len(array), BLOCK_FRAMES))
    return Source(name, int(rate), lambda: _mono(name, map(full_scale, blocks), channel))


def _check_shape(name: str, rate: float, channels: int, channel: int | None) -> None:
    check_rate(name, rate)
    if channel is not None and not 0 <= channel < channels:
        raise InputError(
            f"{name}: has no channel {channel}; --channel counts from 0, and the last is "
            f"{channels - 1}"
        )


def _mono(name: str, blocks: Iterable[np.ndarray], channel: int | None) -> Iterator[np.ndarray]:
    """Reduce (frame, channel) blocks to one channel, and check their samples."""
    power_apart = power_summed = 0.0
    for block in blocks:
        # Among joined streams, a mono one serves every channel.
        used = block if channel is None else block.take([channel], axis=1, mode="clip")
        if not np.isfinite(used).all():
            raise InputError(f"{name}: holds samples that are NaN or infinite")
        if used.shape[1] == 1:
            yield used[:, 0]
            continue
        # Variances, so that a shared DC offset cannot hide the cancellation.
        power_apart += len(used) * used.var(axis=0).sum()
        power_summed += len(used) * used.sum(axis=1).var()
        yield used.mean(axis=1)
    if power_summed < LEAST_POWER_KEPT * power_apart:
        raise InputError(f"{name}: the channels cancel when mixed; choose one with --channel")


def _report(path: Path, seconds: float, damaged: bool) -> None:
    if not seconds:
        raise InputError(f"{path}: holds no samples that can be decoded")
    if damaged:
        warn_once(f"{path}: cut short or damaged; using the {seconds:.2f} s that can be read")


def _compressed_shape(path: Path, parts: list[Part]) -> tuple[int, int]:
    """The highest rate and the most channels among the streams that open."""
    shapes, faults = [], []
    for part in parts:
        try:
            shapes.append(Decoder(path, part).shape())
        except InputError as fault:
            faults.append(fault)
    if not shapes:
        raise faults[0]
    return max(rate for rate, _ in shapes), max(channels for _, channels in shapes)


def _compressed_blocks(
    path: Path, parts: list[Part], rate: int, channel: int | None
) -> Iterator[np.ndarray]:
    decoders, count = [Decoder(path, part) for part in parts], 0

    def pieces() -> Iterator[np.ndarray]:
        frames = (frame for decoder in decoders for frame in decoder.frames())
        for (own_rate, _), run in groupby(frames, lambda frame: (frame[0], frame[1].shape[1])):
            blocks = regrouped(map(itemgetter(1), run), BLOCK_FRAMES)
            yield from resampled(_mono(str(path), blocks, channel), own_rate, rate)

    for block in regrouped(pieces(), BLOCK_FRAMES):
        count += len(block)
        yield block
    _report(path, count / rate, any(decoder.damaged for decoder in decoders))


def _remembered(decode: Callable[[], Iterator[np.ndarray]]) -> Iterator[np.ndarray]:
    if known := next((blocks for each, blocks in _recent.copy() if each is decode), None):
        yield from known
        return
    kept: list[np.ndarray] | None = []
    for block in decode():
        block.flags.writeable = False
        kept = None if kept is None or len(kept) == _MOST_REMEMBERED_BLOCKS else [*kept, block]
        yield block
    if kept:
        _recent.append((decode, kept))


def _sound_file(path: Path) -> soundfile.SoundFile:
    try:
        # soundfile cannot encode a str that holds bytes foreign to the file system's encoding.
        return soundfile.SoundFile(path if os.name == "nt" else os.fsencode(path))
    except soundfile.LibsndfileError as error:
        raise InputError(f"{path}: cannot be read ({error.error_string.rstrip('.')})") from error


def _uncompressed_shape(path: Path) -> tuple[int, int] | None:
    """The rate and the number of channels, or None for a file that is left to FFmpeg."""
    if path.suffix.lower() == ".mp3" and _header(path)[:4] != b"RIFF":
        return None  # libsndfile would go by the suffix, and print its decoder's complaints.
    try:
        with _sound_file(path) as stream:
            # A recorder that stopped early leaves a count of zero, which FFmpeg reads past.
            usable = stream.frames and not stream.subtype.startswith(("MPEG", "ALAC"))
            return (stream.samplerate, stream.channels) if usable else None
    except InputError:
        return None


def _header(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(1024)


def _uncompressed_blocks(path: Path) -> Iterator[np.ndarray]:
    frames, broken = 0, False
    with _sound_file(path) as stream:
        try:
            while len(block := stream.read(BLOCK_FRAMES, always_2d=True)):
                frames += len(block)
                yield block
        except soundfile.LibsndfileError:
            broken = True
        if (unread := _unread_seconds(path, stream)) > _LONGEST_TAG_SECONDS:
            warn_once(f"{path}: {unread:.2f} s past the end that its header gives are left out")
        _report(path, frames / stream.samplerate, broken or _sound_is_missing(path, stream, frames))


def _unread_seconds(path: Path, stream: soundfile.SoundFile) -> float:
    """Of a WAV whose recorder stopped before it wrote the final size."""
    per_second = re.search(r"Bytes/sec *: ([1-9]\d*)", stream.extra_info)
    if not (per_second and (header := _header(path)).startswith(b"RIFF")):
        return 0
    read = max(
        int.from_bytes(header[4:8], "little"),
        stream.frames / stream.samplerate * int(per_second[1]),
    )
    return (path.stat().st_size - read) / int(per_second[1])


def _sound_is_missing(path: Path, stream: soundfile.SoundFile, frames_read: int) -> bool:
    """Whether the file promises more than it holds."""
    if stream.format == "NIST":
        declared = re.search(rb"sample_count -i (\d+)", _header(path))
        return declared is not None and frames_read < int(declared[1])
    # For WAV, RF64, Wave64, AIFF and AU, libsndfile corrects the count and says so only in its log.
    sizes = re.findall(
        r"(?:data|Riff size|riff|SSND|Data Size) *: (\d+) \(should be (\d+)\)", stream.extra_info
    )
    return frames_read < stream.frames or any(
        int(declared) > int(actual) and not _is_placeholder(int(declared))
        for declared, actual in sizes
    )


def _is_placeholder(size: int) -> bool:
    """Programs that write to a pipe give a size at or near the largest that the field holds."""
    return any(abs(size - 2**bits) <= 2**24 for bits in (31, 32, 63))
