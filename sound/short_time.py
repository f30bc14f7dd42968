"""Analysis of overlapping frames: their spectra, the way back, and their f0.

librosa has these too, but does not import where Numba is disabled or cannot write its cache.
"""

import math
from typing import Literal, TypeAlias

import numpy as np
import scipy.fft
from jaxtyping import Float
from numpy.lib.stride_tricks import sliding_window_view

from .segments import overlap_add

YinForm: TypeAlias = Literal["padded", "length", "energy"]


def frames(samples: np.ndarray, size: int, hop: int) -> Float[np.ndarray, "frame lag"]:
    """Centred on every `hop`th sample, with silence beyond the ends. `size` is even."""
    return sliding_window_view(np.pad(samples, size // 2), size)[::hop]


def hann(size: int) -> np.ndarray:
    return np.hanning(size + 1)[:-1]


def stft(samples: np.ndarray, size: int, hop: int) -> np.ndarray:
    """Frequencies by frames."""
    return scipy.fft.rfft(frames(samples, size, hop) * hann(size)).T


def istft(spectra: np.ndarray, size: int, hop: int, length: int) -> np.ndarray:
    """The samples whose `stft` is nearest to `spectra`."""
    pieces, starts = scipy.fft.irfft(spectra.T, size), hop * np.arange(spectra.shape[1])
    taper, kept = np.broadcast_to(hann(size), pieces.shape), slice(size // 2, size // 2 + length)
    return overlap_add(pieces * taper, starts)[kept] / overlap_add(taper**2, starts)[kept]


def yin(
    rows: Float[np.ndarray, "frame lag"], rate: int, f0_range: tuple[float, float], threshold: float
) -> Float[np.ndarray, " frame"]:
    """Each row's f0 by YIN (de Cheveigné and Kawahara, 2002), with silence beyond the row."""
    return first_dip(yin_dips(rows, math.ceil(rate / f0_range[0])), rate, f0_range, threshold)


def yin_dips(
    rows: Float[np.ndarray, "frame lag"], longest: int, form: YinForm = "padded"
) -> Float[np.ndarray, "frame period"]:
    """The squared difference at periods from 1 on, over its mean up to each (their eq. 8).

    The "padded" form is librosa's. It compares a row's end with silence, which counts against long
    periods, and in a row of two periods or so that is a strong bias. The others compare only what
    overlaps, and divide by its "length" or its "energy".
    """
    size = rows.shape[1]
    periods = np.arange(1, min(longest, size - 1) + 1)
    n_fft = scipy.fft.next_fast_len(size + len(periods))
    correlation = scipy.fft.irfft(np.abs(scipy.fft.rfft(rows, n_fft)) ** 2, n_fft)
    heads = np.cumsum(rows**2, axis=1)
    early = heads[:, -1:] if form == "padded" else heads[:, size - 1 - periods]
    energy = early + heads[:, -1:] - heads[:, periods - 1]
    difference = energy - 2 * correlation[:, periods]
    if form != "padded":
        difference /= size - periods if form == "length" else np.maximum(energy, 1e-30)
    return difference / np.maximum(np.cumsum(difference, axis=1) / periods, 1e-30)


def first_dip(
    dips: Float[np.ndarray, "frame period"],
    rate: int,
    f0_range: tuple[float, float],
    threshold: float,
) -> Float[np.ndarray, " frame"]:
    """The f0 of the first dip under the threshold, or else of the deepest."""
    shortest = max(math.floor(rate / f0_range[1]), 1)
    dips = dips[:, shortest - 1 : math.ceil(rate / f0_range[0])]
    walled = np.pad(dips, ((0, 0), (1, 1)), constant_values=np.inf)
    deep = (dips < walled[:, :-2]) & (dips <= walled[:, 2:]) & (dips < threshold)
    best = np.where(deep.any(axis=1), deep.argmax(axis=1), dips.argmin(axis=1))
    # The vertex of a parabola through the dip. At either end of the range there is none.
    before, at, after = np.take_along_axis(walled, best[:, None] + np.arange(3), axis=1).T
    curve = before + after - 2 * at
    inside = np.isfinite(curve) & (curve > 0)
    shift = np.divide(before - after, 2 * curve, out=np.zeros(len(dips)), where=inside)
    return rate / (shortest + best + shift)
