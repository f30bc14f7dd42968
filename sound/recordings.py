"""Recordings at the model's rate, trimmed, centred and brought to a common level."""

import logging
import math
import os
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from .bandwidth import summed_power
from .blocks import band_limited, check_rate, regrouped
from .decoding import Source, open_array, open_file
from .errors import InputError
from .extent import Extent, measure_extent
from .files import AudioFile, find_audio
from .level import FRAME_SECONDS, level_of
from .level import LEVEL_RULE as LEVEL_RULE
from .speakers import Speakers, named_speakers
from .stimuli import Stimulus

logger = logging.getLogger(__name__)

Audio: TypeAlias = str | os.PathLike | tuple[np.ndarray, float] | Sequence[Any]
"""A file, a folder, a pair (samples, sample rate), or a list of these or of `Recording`s."""
_FRAMES_AT_ONCE = 500


@dataclass(frozen=True)
class Recording:
    """One recording, measured once and read again on demand, so that it takes no memory.

    `blocks()` yields `length` samples at `rate` Hz: the `extent` of the source, less its `mean`,
    band-limited, times `gain`. `power` is the long-term spectrum, or None for a stimulus, whose
    band is as it was meant to be.
    """

    source: Source
    name: str
    speaker: str
    file: AudioFile | None
    rate: int
    extent: Extent
    length: int = 0
    gain: float = 1.0
    power: np.ndarray | None = field(default=None, compare=False, repr=False)

    @property
    def path(self) -> Path | None:
        return self.file.path if self.file else None

    @property
    def labels(self) -> Path | None:
        return self.file.labels if self.file else None

    @property
    def mean(self) -> float:
        return self.extent.mean

    @property
    def start(self) -> float:
        """The time of the first sample, in seconds in the file."""
        return self.extent.first / self.source.rate

    @property
    def origin(self) -> Path | None:
        """The same for every link to the file, and for each copy that its name shows to be one."""
        return self.file.origin if self.file else None

    @property
    def voice(self) -> Hashable:
        """The same for every recording of a speaker, from whichever folder it was searched."""
        if self.file:
            return self.file.voice
        return id(self.source) if self.speaker == self.name else self.speaker

    def blocks(self) -> Iterator[np.ndarray]:
        for block in band_limited(self._centred(), self.source.rate, self.rate):
            yield block * self.gain

    def samples(self) -> np.ndarray:
        return np.concatenate(list(self.blocks()))

    def is_silent(self, starts: np.ndarray, count: int) -> np.ndarray:
        """Whether the source is digital silence for `count` samples from each of `starts`."""
        first, last = (
            self.extent.first + np.rint(at * (self.source.rate / self.rate))
            for at in (starts, starts + count - 1)
        )
        return self.extent.is_flat(first, last + 1)

    def _centred(self) -> Iterator[np.ndarray]:
        first, stop = self.extent.first, self.extent.stop
        for block in self.source.blocks():
            yield block[max(first, 0) : max(stop, 0)] - self.mean
            first, stop = first - len(block), stop - len(block)


def open_recordings(
    audio: Audio,
    *,
    rate: int,
    least_samples: int = 1,
    level: float | None = None,
    channel: int | None = None,
    speakers: Speakers | None = None,
) -> list[Recording]:
    """Find and measure recordings.

    Each is scaled so that its level becomes 1. The level follows `LEVEL_RULE`, unless `level` fixes
    it (as an RMS, with full scale at 1). An unusable file that was named is an error. One found in
    a folder is reported and left out, so long as another remains.
    """
    check_rate("the model", rate)
    if level is not None and not 0 < level < math.inf:
        raise InputError(f"the level must be a positive RMS, not {level}")

    def measured(source: Source, name: str, speaker: str, file: AudioFile | None) -> Recording:
        recording = Recording(source, name, speaker, file, rate, measure_extent(source))
        length, frame_rms, power = _measure(recording, least_samples)
        if length < least_samples:
            raise InputError(
                f"{source.name}: too short: {1000 * length / rate:.1f} ms of sound, and one "
                f"segment takes {1000 * least_samples / rate:g} ms"
            )
        return replace(
            recording, length=length, gain=1 / (level or level_of(frame_rms)), power=power
        )

    def from_file(file: AudioFile) -> Recording:
        return measured(open_file(file.path, channel), file.name, file.speaker, file)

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
            (speaker,) = named_speakers(speakers, [Path(name)], [name]) if speakers else [name]
            recording = measured(source, name, speaker, None)
            recordings.append(
                replace(recording, power=None) if isinstance(item, Stimulus) else recording
            )
        elif isinstance(item, str | os.PathLike):
            paths.append(Path(item))
        else:
            raise InputError(f"item {index} of the audio is neither a path nor (samples, rate)")
    named = set(paths)
    for file in find_audio(paths, speakers=speakers) if paths else []:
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


def _measure(recording: Recording, window: int) -> tuple[int, np.ndarray, np.ndarray]:
    """The length, the RMS of each frame, and the spectrum of windows, in one pass."""
    frame = round(FRAME_SECONDS * recording.rate)
    length, rms, power = 0, [], np.zeros(window // 2 + 1)
    for block in regrouped(recording.blocks(), frame * _FRAMES_AT_ONCE):
        size = frame if length else min(frame, len(block))  # All may be less than a frame.
        rms.append(block[: len(block) // size * size].reshape(-1, size).std(axis=1))
        power += summed_power(block, window)
        length += len(block)
    return length, np.concatenate(rms or [np.zeros(1)]), power
