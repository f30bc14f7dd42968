"""The tuning of any set of waveforms, and the power law that Q10dB follows across them."""

from typing import Literal, NamedTuple, TypeAlias, get_args

import numpy as np
import scipy.stats
import xarray as xr
from jaxtyping import ArrayLike, Float

from ...inference.arguments import check_choice
from ...models.linear_fitted import LinearModel
from ...sound import InputError
from ...sound.blocks import PASSBAND
from ..measures.components import power_spectra, time_frequency_extent

Side: TypeAlias = Literal["filters", "basis functions"]

EMPTY_DB = -20.0
LEAST_SHARE_IN_BAND = 0.5
LEAST_TUNED = 5


class PowerLaw(NamedTuple):
    """log₁₀ Q10dB = slope · log₁₀(f / 1 kHz) + intercept, and the intercepts of its quartiles."""

    slope: float
    intercept: float
    lower: float
    upper: float

    def at(self, hertz: ArrayLike, line: str = "intercept") -> np.ndarray:
        return 10 ** getattr(self, line) * (np.asarray(hertz) / 1000) ** self.slope


CAT_NERVE = PowerLaw(0.4708, 0.4664, 0.3934, 0.5469)
"""The published fit to cat auditory-nerve fibres, in the model of Zilany et al. (2009)."""


def waveforms_of(model: LinearModel, side: Side = "filters") -> Float[np.ndarray, "lag source"]:
    """A model's filters or basis functions, as sound.

    A filter's gain is arbitrary, and often vast, where the sound has no power, as in a resampler's
    stop band. So principal directions that lie `EMPTY_DB` under the median one are projected out.
    """
    check_choice("side", side, get_args(Side))
    if side == "basis functions":
        return model.basis
    gains, directions = np.linalg.eigh(model.front_end.whitening)
    filled = directions[:, gains < np.median(gains) * 10 ** (-EMPTY_DB / 20)]
    return filled @ filled.T @ model.filters


def measure_tuning(waveforms: Float[np.ndarray, "lag component"], rate: float) -> xr.Dataset:
    """Each column's centre and width in time and frequency, its 10 dB bandwidth and its Q10dB.

    The band is the unbroken one around the spectrum's peak. Both are NaN for a column that is not
    band-pass: its band reaches 0 Hz or the front end's band limit, or holds under half of its
    power.
    """
    waveforms = np.asarray(waveforms, float)
    if waveforms.ndim != 2 or not (np.isfinite(waveforms).all() and waveforms.any(axis=0).all()):
        raise InputError("the waveforms must be the columns of a finite matrix, none all zero")
    frequencies, power = power_spectra(waveforms, rate)
    width = np.array([_width_10db(frequencies, spectrum) for spectrum in power.T])
    tuning = time_frequency_extent(waveforms, rate)
    tuning["bandwidth_10db"] = ("component", width, {"units": "Hz"})
    tuning["q10"] = ("component", tuning["centre_frequency"].values / width)
    return tuning


def fit_power_law(tuning: xr.Dataset) -> PowerLaw:
    """A median (Theil-Sen) fit, like the nerve's. It is NaN if too few columns are band-pass."""
    tuned = tuning.dropna("component")
    if tuned.sizes["component"] < LEAST_TUNED:
        return PowerLaw(np.nan, np.nan, np.nan, np.nan)
    log_f, log_q = np.log10(tuned["centre_frequency"].values / 1000), np.log10(tuned["q10"].values)
    slope = scipy.stats.theilslopes(log_q, log_f).slope
    return PowerLaw(float(slope), *np.quantile(log_q - slope * log_f, [0.5, 0.25, 0.75]).tolist())


def _width_10db(frequencies: np.ndarray, power: np.ndarray) -> float:
    peak, edge = power.argmax(), power.max() / 10
    outside = np.flatnonzero(power < edge)
    before, after = outside[outside < peak], outside[outside > peak]
    if not (before.size and after.size) or power[before[-1] : after[0]].sum() < LEAST_SHARE_IN_BAND:
        return np.nan
    low, high = (
        np.interp(edge**0.5, power[pair] ** 0.5, frequencies[pair])
        for pair in ([before[-1], before[-1] + 1], [after[0], after[0] - 1])
    )
    # A band that the sound's own limit cuts short would pass for a sharp one.
    return high - low if high < PASSBAND * frequencies[-1] else np.nan
