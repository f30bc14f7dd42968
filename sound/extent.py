"""Where a recording sounds, where it is digital silence, and its mean."""

import math
from dataclasses import dataclass
from itertools import chain

import numpy as np

from .decoding import Source
from .errors import OnlySilence

# A run of equal samples this long is flat: digital silence, under a DC offset if it is not zero.
FLAT_SECONDS = 0.01
# Where nothing varies for this long at a stretch, flat runs belong to the wave, as in slow clicks.
VARYING_SECONDS = 0.1


@dataclass(frozen=True, eq=False)
class Extent:
    """In samples of the source: the sound runs from `first` up to `stop`, of `length` in all.

    `flat` holds the start and the stop of each flat run.
    """

    first: int
    stop: int
    length: int
    mean: float
    flat: np.ndarray

    def is_flat(self, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
        """Whether each span lies within one flat run."""
        run = np.searchsorted(self.flat[:, 0], starts, side="right")
        return stops <= np.r_[-1, self.flat[:, 1]][run]


def measure_extent(source: Source) -> Extent:
    """Leave out the digital silence at the ends, and take the mean of what sounds."""
    borders, sums, first, stop = _scan(source)
    # Between the borders lie a varying stretch, perhaps empty, then a flat run, and so on.
    length, flat = int(borders[-1]), borders[1:-1].reshape(-1, 2)
    lengths, totals = np.diff(borders), np.diff(sums)
    if (lasting := lengths[::2] >= VARYING_SECONDS * source.rate).any():
        counted = np.diff(np.clip(borders, first, stop))[::2][lasting].sum()
        return Extent(first, stop, length, float(totals[::2][lasting].sum() / counted), flat)

    # A flat run at an end is part of the wave too, unless it outlasts all those inside.
    at_start, at_end = flat[:, 0] == 0, flat[:, 1] == length
    silent = lengths[1::2] > lengths[1::2][~at_start & ~at_end].max(initial=0) + 1
    low = 2 if (silent & at_start).any() else 0
    high = len(borders) - (3 if (silent & at_end).any() else 1)
    if low > high or not (sounds := borders[high] - borders[low]) or not (stop or len(flat) > 2):
        raise OnlySilence(f"{source.name}: holds only silence")
    mean = float((sums[high] - sums[low]) / sounds)
    return Extent(int(borders[low]), int(borders[high]), length, mean, flat)


def _scan(source: Source) -> tuple[np.ndarray, np.ndarray, int, int]:
    """The borders of the flat runs and of the whole, and the sum of the samples before each.

    Also the first sample that is neither zero nor flat, and the end of the last.
    """
    least = max(round(FLAT_SECONDS * source.rate), 2)
    borders, sums, first, stop = [np.zeros(1, int)], [np.zeros(1)], 0, 0
    # The last run of a block may go on in the next, so it is carried over. NaN ends the last.
    value, run_start, position, total = math.nan, 0, 0, 0.0
    for block in chain(source.blocks(), [np.array([math.nan])]):
        changes = np.flatnonzero(block != np.r_[value, block[:-1]])
        edges, values = np.r_[run_start, position + changes], np.r_[value, block[changes]]
        lengths = np.diff(edges)
        run_sums = np.where(lengths > 0, values[:-1], 0.0) * lengths
        before = np.cumsum(np.r_[total, run_sums])
        flat = np.add.outer(np.flatnonzero(lengths >= least), [0, 1]).ravel()
        borders.append(edges[flat])
        sums.append(before[flat])
        if (sounding := np.flatnonzero((run_sums != 0) & (lengths < least))).size:
            first, stop = first if stop else int(edges[sounding[0]]), int(edges[sounding[-1] + 1])
        value, run_start, position, total = values[-1], edges[-1], position + len(block), before[-1]
    return np.r_[*borders, position - 1], np.r_[*sums, total], first, stop
