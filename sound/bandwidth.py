"""Notice sound that fills less of the band than a model's training data did."""

import math

import numpy as np
import scipy.fft
from jaxtyping import Float
from numpy.lib.stride_tricks import sliding_window_view

from .blocks import PASSBAND

LOWEST_HZ = 100.0
TRAINING_RANGE_DB = 30.0
# A filter at the top of the band leaves a cliff: all from some way above a stretch is far weaker.
STRETCH_HZ = 1000.0
SLOPE_HZ = 300.0
CLIFF_DB = 20.0
# A high voice has little at the bottom of the band either, so only a deep lack counts there.
BOTTOM_DB = 35.0
FILLED_RANGE_DB = 15.0


def summed_power(samples: np.ndarray, window: int) -> Float[np.ndarray, " frequency"]:
    """The power spectrum, summed over the whole windows in `samples`."""
    frames = samples[: len(samples) // window * window].reshape(-1, window)
    return (np.abs(scipy.fft.rfft(frames * _taper(window))) ** 2).sum(axis=0)


def training_power(whitening: Float[np.ndarray, "lag lag"]) -> Float[np.ndarray, " frequency"]:
    """The same spectrum of the sound that a matrix whitens, whose covariance is W⁻²."""
    return summed_power(np.linalg.inv(whitening.astype(np.float64)).ravel(), len(whitening))


def narrow_band(power: np.ndarray, training: np.ndarray, hertz: np.ndarray, rate: int) -> str:
    """In words, how the band of `power` falls short of the training band, or "" if it does not."""
    band = (hertz >= LOWEST_HZ) & (hertz <= PASSBAND * rate / 2)
    band &= training >= training.max() * 10 ** (-TRAINING_RANGE_DB / 10)
    if band.sum() < 3 or not power[band].all():
        return ""
    slope = math.ceil(SLOPE_HZ / hertz[1])
    stretch = min(round(STRETCH_HZ / hertz[1]), band.sum() // 2) + 1
    hertz, decibels = hertz[band], 10 * np.log10(power[band] / training[band])
    stretches = np.median(sliding_window_view(decibels, stretch), axis=1)
    above = np.maximum.accumulate(decibels[::-1])[::-1][stretch - 1 + slope :]
    cliff = np.max(stretches[: len(above)] - above, initial=0)
    if cliff < CLIFF_DB and np.median(decibels) - decibels[0] < BOTTOM_DB:
        return ""
    filled = hertz[decibels > stretches.max() - FILLED_RANGE_DB]
    return (
        f"fills only {filled[0]:.0f} to {filled[-1]:.0f} Hz of the {hertz[0]:.0f} to "
        f"{hertz[-1]:.0f} Hz that the model learned from, and its codes will show that"
    )


def _taper(window: int) -> np.ndarray:
    return np.hanning(window + 2)[1:-1]
