"""Read files and arrays as streams of mono blocks."""

import logging
import os
import re
import shlex
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import soundfile
from numpy.typing import ArrayLike

from .errors import InputError

logger = logging.getLogger(__name__)

BLOCK_FRAMES = 1 << 16
MAX_ARRAY_CHANNELS = 64
# Unrelated channels keep all their power when summed. Under this share, they cancel.
LEAST_POWER_KEPT = 0.1
_UNKNOWN_FRAMES = 2**63 - 1  # libsndfile's SF_COUNT_MAX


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
    with _open(file) as stream:
        _check_shape(name, stream.frames, stream.channels, channel)
        rate = stream.samplerate
    return Source(name, rate, lambda: _mono(name, _file_blocks(file), channel))


def open_array(samples: ArrayLike, rate: float, channel: int | None = None) -> Source:
    """Open an integer or float array. Of two axes, the shorter holds the channels."""
    name, array = "audio array", np.asarray(samples)
    if not (rate > 0 and float(rate).is_integer()):
        raise InputError(f"{name}: the sample rate must be a positive whole number, not {rate}")
    if array.dtype.kind not in "iuf":
        raise InputError(f"{name}: samples must be integers or floats, not {array.dtype}")
    if array.ndim not in (1, 2) or (array.ndim == 2 and min(array.shape) > MAX_ARRAY_CHANNELS):
        raise InputError(
            f"{name}: shape {array.shape} is not one recording of 1 to {MAX_ARRAY_CHANNELS} "
            "channels"
        )
    if array.ndim == 1:
        array = array[:, None]
    elif array.shape[0] < array.shape[1]:
        array = array.T
    _check_shape(name, array.size, array.shape[1], channel)
    return Source(name, int(rate), lambda: _mono(name, _array_blocks(array), channel))


def _check_shape(name: str, frames: int, channels: int, channel: int | None) -> None:
    if frames == 0:
        raise InputError(f"{name}: holds no samples")
    if channel is not None and not 0 <= channel < channels:
        raise InputError(
            f"{name}: has no channel {channel}; --channel counts from 0, and the last is "
            f"{channels - 1}"
        )


def _mono(name: str, blocks: Iterable[np.ndarray], channel: int | None) -> Iterator[np.ndarray]:
    """Reduce (frame, channel) blocks to one channel, and check their samples."""
    power_apart = power_summed = 0.0
    for block in blocks:
        used = block if channel is None else block[:, [channel]]
        if not np.isfinite(used).all():
            raise InputError(f"{name}: holds samples that are NaN or infinite")
        if used.shape[1] > 1:
            # Variances, so that a shared DC offset cannot hide the cancellation.
            power_apart += len(used) * used.var(axis=0).sum()
            power_summed += len(used) * used.sum(axis=1).var()
        yield used.mean(axis=1)
    if power_summed < LEAST_POWER_KEPT * power_apart:
        raise InputError(f"{name}: the channels cancel when mixed; choose one with --channel")


def _array_blocks(array: np.ndarray) -> Iterator[np.ndarray]:
    zero, full_scale = 0.0, 1.0
    if array.dtype.kind in "iu":
        full_scale = 2.0 ** (8 * array.itemsize - 1)
        zero = full_scale if array.dtype.kind == "u" else 0.0
    for start in range(0, len(array), BLOCK_FRAMES):
        yield (array[start : start + BLOCK_FRAMES].astype(np.float64) - zero) / full_scale


class _Stream(soundfile.SoundFile):
    """A file read straight through.

    soundfile seeks after every read of a seekable file. That resets an MP3 decoder, which then
    garbles the start of the next block.
    """

    def seekable(self) -> bool:
        return False


def _open(path: Path) -> _Stream:
    try:
        header = _header(path)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    if not header:
        raise InputError(f"{path}: the file is empty")
    if path.suffix.lower() == ".raw":
        raise InputError(f"{path}: raw samples have no header to give their rate; convert to WAV")
    try:
        # soundfile cannot encode a str that holds bytes foreign to the file system's encoding.
        return _Stream(path if os.name == "nt" else os.fsencode(path))
    except soundfile.LibsndfileError as error:
        source, target = shlex.quote(str(path)), shlex.quote(f"{path}.wav")
        if b"embedded-shorten" in header:
            cause, command = "shorten-compressed SPHERE", f"sph2pipe -p -f wav {source} {target}"
        else:
            cause, command = error.error_string.rstrip("."), f"ffmpeg -i {source} {target}"
        raise InputError(f"{path}: cannot be read ({cause}); convert it with: {command}") from error


def _header(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(1024)


def _file_blocks(path: Path) -> Iterator[np.ndarray]:
    """Yield the frames that really decode, whatever count the header gives."""
    frames, broken = 0, False
    with _open(path) as stream:
        while not broken:
            block = np.empty((BLOCK_FRAMES, stream.channels))
            try:
                count = len(stream.read(out=block))
            except soundfile.LibsndfileError:
                count, broken = stream.tell() - frames, True
            if count == 0:
                break
            frames += count
            yield block[:count]
        if frames == 0:
            raise InputError(f"{path}: holds no samples that can be decoded")
        if broken or _sound_is_missing(path, stream, frames):
            seconds = frames / stream.samplerate
            _warn_once(f"{path}: cut short or damaged; using the {seconds:.2f} s that can be read")


def _sound_is_missing(path: Path, stream: _Stream, frames_read: int) -> bool:
    """Whether the file promises more than it holds."""
    if stream.format == "NIST":
        declared = re.search(rb"sample_count -i (\d+)", _header(path))
        return declared is not None and frames_read < int(declared[1])
    if stream.format == "OGG":
        return "Last page lacks an end-of-stream bit" in stream.extra_info
    if stream.format == "MP3":
        # A whole MP3's length is an estimate, which also counts its tags and padding.
        return frames_read < 0.95 * stream.frames - 2 * 1152
    # For WAV, RF64, Wave64, AIFF and AU, libsndfile corrects the count and says so only in its log.
    sizes = re.findall(
        r"(?:data|Riff size|riff|SSND|Data Size) *: (\d+) \(should be (\d+)\)", stream.extra_info
    )
    return frames_read < stream.frames < _UNKNOWN_FRAMES or any(
        int(declared) > int(actual) and not _is_placeholder(int(declared))
        for declared, actual in sizes
    )


def _is_placeholder(size: int) -> bool:
    """Programs that write to a pipe give a size at or near the largest that the field holds."""
    return any(abs(size - 2**bits) <= 2**24 for bits in (31, 32, 63))


@cache
def _warn_once(message: str) -> None:
    logger.warning(message)
