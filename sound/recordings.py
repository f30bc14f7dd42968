"""Recordings at the model's rate, trimmed, centred and brought to a common level."""

import logging
import math
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import soxr

from .decoding import Source, open_array, open_file
from .errors import InputError
from .files import AudioFile, find_audio, original

logger = logging.getLogger(__name__)

Audio: TypeAlias = str | os.PathLike | tuple[np.ndarray, float] | Sequence[Any]
"""A file, a folder, a pair (samples, sample rate), or a list of these or of `Recording`s."""

LEVEL_FRAME_SECONDS = 0.02
LOUD_QUANTILE = 0.9
ACTIVE_RANGE_DB = 20.0
LEVEL_RULE = (
    f"median RMS of the {1000 * LEVEL_FRAME_SECONDS:g} ms frames within {ACTIVE_RANGE_DB:g} dB of "
    f"their {LOUD_QUANTILE:g} quantile, or above"
)
# A run of equal samples this long is digital silence under a DC offset, not sound.
_FLAT_RUN_SECONDS = 0.01


@dataclass(frozen=True)
class Recording:
    """One recording, measured once and read again on demand, so that it takes no memory.

    `blocks()` yields `length` samples at `rate` Hz: the source from sample `first` up to `stop`,
    less its `mean`, times `gain`.
    """

    source: Source
    name: str
    speaker: str
    path: Path | None
    labels: Path | None
    rate: int
    first: int
    stop: int
    source_length: int
    mean: float
    length: int = 0
    gain: float = 1.0

    @property
    def start(self) -> float:
        """The time of the first sample, in seconds in the file."""
        return self.first / self.source.rate

    @property
    def origin(self) -> Path | None:
        """The same for every link to the file, and for its converted copy."""
        return self.path and original(self.path.resolve())

    def blocks(self) -> Iterator[np.ndarray]:
        resampler = soxr.ResampleStream(self.source.rate, self.rate, 1, "float64", "VHQ")
        position = 0
        for block in self.source.blocks():
            kept = block[max(self.first - position, 0) : max(self.stop - position, 0)]
            position += len(block)
            yield resampler.resample_chunk(kept - self.mean) * self.gain
        yield resampler.resample_chunk(np.empty(0), last=True) * self.gain

    def samples(self) -> np.ndarray:
        return np.concatenate(list(self.blocks()))


def open_recordings(
    audio: Audio,
    *,
    rate: int,
    least_samples: int = 1,
    level: float | None = None,
    channel: int | None = None,
) -> list[Recording]:
    """Find and measure recordings.

    Each is scaled so that its level becomes 1. The level is the median RMS of its active frames,
    unless `level` fixes it (as an RMS, with full scale at 1). An unusable file that was named is an
    error. One found in a folder is reported and left out, so long as another remains.
    """
    if level is not None and not 0 < level < math.inf:
        raise InputError(f"the level must be a positive RMS, not {level}")

    def measured(
        source: Source, name: str, speaker: str, path: Path | None, labels: Path | None
    ) -> Recording:
        recording = Recording(source, name, speaker, path, labels, rate, *_sounding_part(source))
        length, frame_rms = _frame_rms(recording)
        if length < least_samples:
            raise InputError(
                f"{source.name}: too short: {1000 * length / rate:.1f} ms of sound, and one "
                f"segment takes {1000 * least_samples / rate:g} ms"
            )
        return replace(recording, length=length, gain=1 / (level or _active_level(frame_rms)))

    def from_file(file: AudioFile) -> Recording:
        source = open_file(file.path, channel)
        return measured(source, file.name, file.speaker, file.path, file.labels)

    items = [audio] if isinstance(audio, str | os.PathLike) or _is_pair(audio) else audio
    if not isinstance(items, list | tuple) or not items:
        raise InputError(
            "audio must be a file, a folder, (samples, sample_rate), or a list of them"
        )
    recordings, paths, faults = [], [], []
    for index, item in enumerate(items):
        if isinstance(item, Recording) and item.rate == rate:
            recordings.append(item)
        elif isinstance(item, AudioFile):
            recordings.append(from_file(item))
        elif _is_pair(item):
            name, source = f"array {index}", open_array(item[0], item[1], channel)
            recordings.append(measured(source, name, name, None, None))
        elif isinstance(item, str | os.PathLike):
            paths.append(Path(item))
        else:
            raise InputError(f"item {index} of the audio is neither a path nor (samples, rate)")
    named = set(paths)
    for file in find_audio(paths) if paths else []:
        try:
            recordings.append(from_file(file))
        except InputError as fault:
            if file.path in named:
                raise
            faults.append(fault)
    if not recordings:
        others = f" (nor can the {len(faults) - 1} other files be used)" if faults[1:] else ""
        raise InputError(f"{faults[0]}{others}")
    for skipped in faults:
        logger.warning("left out %s", skipped)
    return recordings


def _is_pair(item: object) -> bool:
    return (
        isinstance(item, tuple) and len(item) == 2 and isinstance(item[1], int | float | np.number)
    )


def _sounding_part(source: Source) -> tuple[int, int, int, float]:
    """The first sample and the end of what is not digital silence, the length, and the mean."""
    flat_run = max(round(_FLAT_RUN_SECONDS * source.rate), 2)
    first = stop = count = zeros_before = count_at_stop = 0
    total = 0.0
    # The last run of a block may go on in the next, so it is carried over.
    value, run_start, position = math.nan, 0, 0
    for block in _closed(source.blocks()):
        changes = np.flatnonzero(block != np.r_[value, block[:-1]])
        edges, values = np.r_[run_start, position + changes], np.r_[value, block[changes]]
        lengths = np.diff(edges)
        lengths[lengths >= flat_run] = 0
        sums = np.where(lengths > 0, values[:-1], 0.0) * lengths
        sounding = np.flatnonzero(sums)
        if sounding.size:
            if not stop:
                first, zeros_before = int(edges[sounding[0]]), count + lengths[: sounding[0]].sum()
            stop = int(edges[sounding[-1] + 1])
            count_at_stop = count + lengths[: sounding[-1] + 1].sum()
        total, count = total + sums.sum(), count + lengths.sum()
        value, run_start, position = values[-1], edges[-1], position + len(block)
    if not stop:
        raise InputError(f"{source.name}: holds only silence")
    return first, stop, position - 1, float(total / (count_at_stop - zeros_before))


def _closed(blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    yield from blocks
    yield np.array([math.nan])  # Equal to nothing, so it ends the last run.


def _frame_rms(recording: Recording) -> tuple[int, np.ndarray]:
    frame = max(round(LEVEL_FRAME_SECONDS * recording.rate), 2)
    rest, length, rms = np.empty(0), 0, []
    for block in recording.blocks():
        length += len(block)
        rest = np.r_[rest, block]
        whole = len(rest) // frame * frame
        rms.append(rest[:whole].reshape(-1, frame).std(axis=1))
        rest = rest[whole:]
    if length < frame:
        return length, np.array([rest.std() if length else 0])
    return length, np.concatenate(rms)


def _active_level(frame_rms: np.ndarray) -> float:
    """A median over the louder frames: neither pauses nor one bang can move it far."""
    sounding = frame_rms[frame_rms > 1e-6 * frame_rms.max()]
    if not sounding.size:
        return 1.0
    threshold = np.quantile(sounding, LOUD_QUANTILE) * 10 ** (-ACTIVE_RANGE_DB / 20)
    return float(np.median(sounding[sounding >= threshold]))
