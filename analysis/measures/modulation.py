"""Modulation spectra (Singh & Theunissen, 2003) of speech and of density components."""

import numpy as np
import scipy.fft
import xarray as xr
from jaxtyping import Float
from scipy.spatial.distance import jensenshannon

from ...models import FittedModel
from ...sound import Segments
from .components import density_components

BANDWIDTH_HZ = 125.0
"""The standard deviation of the spectrogram's Gaussian filters. In time it is 1.3 ms."""
BANDWIDTHS_HZ = (BANDWIDTH_HZ / 2, BANDWIDTH_HZ, 2 * BANDWIDTH_HZ)
"""The paper does not give its own, so claims are scored at each of these."""
PAPER_BOUND = 0.9
"""The spectral modulation, in cycles/kHz, under which the paper's centres of mass lie."""
RANGE_DB = 50.0
_OVERSAMPLING = 4


def spectrograms(
    waveforms: Float[np.ndarray, "item lag"], rate: float, bandwidth: float = BANDWIDTH_HZ
) -> xr.DataArray:
    """Power in Gaussian windows, sampled finely enough for every modulation that they pass."""
    width = 1 / (2 * np.pi * bandwidth)
    lags = np.arange(waveforms.shape[1]) / rate
    times = np.arange(0, lags[-1] + 1e-9, 0.75 * width)
    times += (lags[-1] - times[-1]) / 2
    frequencies = np.arange(0.25 * bandwidth, rate / 2, 0.5 * bandwidth)
    windows = np.exp(-((lags[:, None] - times) ** 2) / (2 * width**2))
    # Equal energy, so that a steady sound does not fade where a window overhangs the segment.
    windows /= np.linalg.norm(windows, axis=0)
    filters = np.exp(-2j * np.pi * lags[:, None] * frequencies)[:, :, None] * windows[:, None]
    power = np.abs(np.tensordot(waveforms, filters.astype(np.complex64), 1)) ** 2
    coordinates = {
        "frequency": ("frequency", frequencies, {"units": "Hz"}),
        "time": ("time", times, {"units": "s"}),
    }
    return xr.DataArray(power, coordinates, ("item", "frequency", "time"))


def modulation_spectrum(patterns: xr.DataArray, *, average: bool = False) -> xr.DataArray:
    """The power of each time-frequency pattern over |spectral| and |temporal| modulation.

    Speech and components both pass through this one estimator. Each spectrum sums to 1.
    """
    n_frequencies, n_times = patterns.shape[-2:]
    taper = np.outer(np.hanning(n_frequencies + 2)[1:-1], np.hanning(n_times + 2)[1:-1])
    values = patterns.values.astype(np.float32)
    values -= (values * taper).sum((-2, -1), keepdims=True) / taper.sum()
    shape = _OVERSAMPLING * n_frequencies, _OVERSAMPLING * n_times
    values *= taper.astype(np.float32)
    if average:  # In parts, since all the spectra at once would take hundreds of megabytes.
        parts = np.array_split(values, len(values) // 64 + 1)
        power = np.sum(
            [(np.abs(scipy.fft.rfft2(p, shape)) ** 2).sum(axis=0) for p in parts], axis=0
        )
    else:
        power = np.abs(scipy.fft.rfft2(values, shape)) ** 2
    # Upward and downward sweeps are folded together, as in the paper.
    rows = np.arange(shape[0] // 2 + 1)
    power = power[..., rows, :] + power[..., -rows, :]
    steps = [float(np.diff(patterns[name])[0]) for name in ("frequency", "time")]
    coordinates = {
        "spectral": ("spectral", 1000 * np.fft.rfftfreq(shape[0], steps[0]), {"units": "1/kHz"}),
        "temporal": ("temporal", np.fft.rfftfreq(shape[1], steps[1]), {"units": "Hz"}),
    }
    dimensions = (*patterns.dims[: power.ndim - 2], "spectral", "temporal")
    power = power / (power.sum((-2, -1), keepdims=True) + 1e-30)
    return xr.DataArray(power, coordinates, dimensions)


def speech_modulation(segments: Segments, bandwidth: float = BANDWIDTH_HZ) -> xr.DataArray:
    """The mean modulation spectrum of the segments' log spectrograms, about their average."""
    power = spectrograms(segments[~segments.silent].x, segments.rate, bandwidth)
    floor = power.max(["frequency", "time"]) * 10 ** (-RANGE_DB / 10)
    log_power = xr.ufuncs.log(power.clip(min=floor))
    return modulation_spectrum(log_power - log_power.mean("item"), average=True)


def component_modulation(model: FittedModel, bandwidth: float = BANDWIDTH_HZ) -> xr.DataArray:
    """The modulation spectrum of each density component.

    As in the paper, its spectrogram is the sum of the sparse components', weighted by B.
    """
    weights = xr.DataArray(density_components(model), dims=("item", "density_component"))
    patterns = xr.dot(weights, spectrograms(model.A.T, model.rate, bandwidth), dim="item")
    return modulation_spectrum(patterns.transpose("density_component", ...))


def centres_of_mass(spectra: xr.DataArray) -> xr.Dataset:
    """The mean spectral (cycles/kHz) and temporal (Hz) modulation of each spectrum."""
    axes = ["spectral", "temporal"]
    weights = spectra.copy()
    for axis in axes:
        weights[{axis: 0}] /= 2  # Every other modulation stands for both of its signs.
    total = weights.sum(axes) + 1e-30
    return xr.Dataset({axis: (weights * weights[axis]).sum(axes) / total for axis in axes})


def joint_share(centres: xr.Dataset) -> float:
    """The share of centres in the top third of both modulations. Independence gives a ninth."""
    high = centres > centres.quantile(2 / 3)
    return float((high.spectral & high.temporal).mean())


def modulation_match(components: xr.DataArray, speech: xr.DataArray) -> dict[str, float]:
    """How well a population of components matches speech.

    `power_at_centres_db` is the paper's view: the mean power of speech at the components' centres
    of mass, under its peak. `divergence` compares whole spectra (Jensen-Shannon, in bits).
    """
    centres = centres_of_mass(components)
    decibels = 10 * xr.ufuncs.log10(speech / speech.max())
    at_centres = decibels.interp(spectral=centres.spectral, temporal=centres.temporal)
    population = components.mean("density_component")
    return {
        "power_at_centres_db": float(at_centres.mean()),
        "divergence": float(
            jensenshannon(population.values.ravel(), speech.values.ravel(), 2) ** 2
        ),
    }
