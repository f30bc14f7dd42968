"""Analysis of overlapping frames: their spectra, the way back, and their f0.

librosa has these too, but does not import where Numba is disabled or cannot write its cache.
"""

import math

import numpy as np
import scipy.fft
from jaxtyping import Float
from numpy.lib.stride_tricks import sliding_window_view

from .segments import overlap_add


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
    size = rows.shape[1]
    shortest = max(math.floor(rate / f0_range[1]), 1)
    longest = min(math.ceil(rate / f0_range[0]), size - 1)
    n_fft = scipy.fft.next_fast_len(size + longest)
    correlation = scipy.fft.irfft(np.abs(scipy.fft.rfft(rows, n_fft)) ** 2, n_fft)
    # The squared difference at lags from 1 on, over its mean up to each lag (their eq. 8).
    difference = 2 * (correlation[:, :1] - correlation[:, 1 : longest + 1])
    difference -= np.cumsum(rows[:, :longest] ** 2, axis=1)
    mean = np.cumsum(difference, axis=1) / np.arange(1, longest + 1)
    dips = (difference / np.maximum(mean, 1e-300))[:, shortest - 1 :]

    walled = np.pad(dips, ((0, 0), (1, 1)), constant_values=np.inf)
    deep = (dips < walled[:, :-2]) & (dips <= walled[:, 2:]) & (dips < threshold)
    best = np.where(deep.any(axis=1), deep.argmax(axis=1), dips.argmin(axis=1))
    # The vertex of a parabola through the dip. At either end of the range there is none.
    before, at, after = np.take_along_axis(walled, best[:, None] + np.arange(3), axis=1).T
    curve = before + after - 2 * at
    inside = np.isfinite(curve) & (curve > 0)
    shift = np.divide(before - after, 2 * curve, out=np.zeros(len(rows)), where=inside)
    return rate / (shortest + best + shift)
