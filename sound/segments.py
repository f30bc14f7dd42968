"""Segments of sound, and the way back from segments to sound."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self, TypeVar

import numpy as np
from jaxtyping import Bool, Float, Int64, Shaped

from .errors import InputError

Sliceable = TypeVar("Sliceable", "Segments", np.ndarray, list)
CHECKSUM_BASE = 0x9E3779B97F4A7C15


@dataclass(frozen=True, eq=False, repr=False)
class Segments:
    """Windows of sound, each inside one recording. Index it like an array to select some.

    Attributes:
        waveform: The samples, after the recording's `gain` and before whitening.
        context: The flattened log-frequency spectrogram around each segment, for the gist.
        time: The segment's centre, in seconds in its file.
        gain: The factor that was applied to the segment's recording.
        recording: The name of the segment's recording.
        speaker: The name of the recording's speaker.
        phone: The label at the segment's centre, or "" where there is none.
        rate: The sample rate, in Hz.
        whitening: The symmetric matrix that turns `waveform` into `x`.
    """

    waveform: Float[np.ndarray, "segment lag"]
    context: Float[np.ndarray, "segment feature"]
    time: Float[np.ndarray, " segment"]
    gain: Float[np.ndarray, " segment"]
    recording: Shaped[np.ndarray, " segment"]
    speaker: Shaped[np.ndarray, " segment"]
    phone: Shaped[np.ndarray, " segment"]
    rate: int
    whitening: Float[np.ndarray, "lag lag"]

    @cached_property
    def x(self) -> Float[np.ndarray, "segment lag"]:
        """The whitened segments, which the model describes."""
        # In double precision, so that a row's rounding does not depend on its neighbours.
        x = np.empty_like(self.waveform)
        for start in range(0, len(x), 4096):
            rows = slice(start, start + 4096)
            x[rows] = self.waveform[rows] @ self.whitening.astype(np.float64)
        return x

    @property
    def rms(self) -> Float[np.ndarray, " segment"]:
        """The RMS of each whitened segment."""
        return np.sqrt(np.einsum("nl,nl->n", self.x, self.x) / self.x.shape[1])

    @property
    def silent(self) -> Bool[np.ndarray, " segment"]:
        """Whether each segment is digital silence."""
        return np.count_nonzero(self.waveform, axis=1) == 0

    @property
    def checksum(self) -> Int64[np.ndarray, " segment"]:
        """A hash of each segment's samples and time, by which results line up."""
        words = np.ascontiguousarray(self.waveform, np.float32).view(np.uint32)
        powers = np.cumprod(np.full(words.shape[1], CHECKSUM_BASE, np.uint64))
        time = np.ascontiguousarray(self.time, np.float64).view(np.uint64)
        return (time + np.einsum("nl,l->n", words, powers)).view(np.int64)

    @property
    def shape(self) -> tuple[int]:
        """So that scikit-learn splits segments as it does an array."""
        return (len(self),)

    def __len__(self) -> int:
        return len(self.waveform)

    def __getitem__(self, index: Any) -> Self:
        rows = np.atleast_1d(np.arange(len(self))[index])
        part = replace(self, **{name: getattr(self, name)[rows] for name in _PER_SEGMENT})
        if "x" in vars(self):  # Whitened already.
            vars(part)["x"] = self.x[rows]
        return part

    def __repr__(self) -> str:
        return (
            f"<Segments: {len(self)} of {self.waveform.shape[1]} samples at {self.rate} Hz, "
            f"from {len(set(self.recording))} recordings>"
        )

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        joined: dict[str, Any] = {
            name: np.concatenate([getattr(part, name) for part in parts]) for name in _PER_SEGMENT
        }
        return replace(parts[0], **joined)

    def whitened_by(self, whitening: Float[np.ndarray, "lag lag"]) -> Self:
        return self if whitening is self.whitening else replace(self, whitening=whitening)

    def to_sound(self, x: Float[np.ndarray, "segment lag"] | None = None) -> np.ndarray:
        """Unwhiten `x` (by default the segments' own), and overlap-add it into one recording.

        The result is at `rate` Hz, with the file's own gain and timing, and zero where no segment
        lies.
        """
        if len(set(self.recording)) != 1:
            raise InputError("only the segments of one recording can be joined into sound")
        x = self.x if x is None else np.asarray(x)
        if x.shape != self.waveform.shape:
            raise InputError(f"x has shape {x.shape}, and the segments {self.waveform.shape}")
        window = x.shape[1]
        waveform = x @ np.linalg.inv(self.whitening.astype(np.float64)) / self.gain[:, None]
        # A recording can start between two samples of this rate: round that offset once for all.
        starts = np.rint((self.time - self.time[0]) * self.rate).astype(int)
        starts += round(self.time[0] * self.rate - window / 2)
        taper = np.broadcast_to(np.hanning(window + 2)[1:-1], x.shape)
        weight = overlap_add(taper, starts)
        return overlap_add(waveform * taper, starts) / np.where(weight, weight, 1)


def thinned(items: Sliceable, most: int) -> Sliceable:
    """Every nth item, with the least n that leaves at most so many."""
    return items[:: max(math.ceil(len(items) / most), 1)]


def overlap_add(pieces: Float[np.ndarray, "piece lag"], starts: np.ndarray) -> np.ndarray:
    return np.bincount((starts[:, None] + np.arange(pieces.shape[1])).ravel(), pieces.ravel())


_PER_SEGMENT = [field.name for field in fields(Segments) if field.name not in ("rate", "whitening")]
