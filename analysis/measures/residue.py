"""The response test for the paper's type II: one rate for a residue and for a pure tone.

Its masker and thresholds were fixed on planted components and a shuffled B (`paper/planted.py`),
before it met any learned unit.
"""

from collections.abc import Sequence

import numpy as np
import scipy.ndimage
import xarray as xr

from ...models import FittedModel
from ...sound.stimuli import HIGH_BAND_HZ
from .components import density_components
from .phase_responses import phase_responses

F0S = 60 * 2 ** (np.arange(33) / 12)
SMOOTHING_STEPS = 1.5
MOST_SEMITONES = 3
# The least height of a peak, and the least share of it that the curve falls on both sides.
ENVELOPE_PEAK = (0.5, 1 / 2)
TONE_PEAK = (0.25, 1 / 3)
PAIRINGS = 9999


def residue_curves(model: FittedModel, seed: int = 0) -> xr.Dataset:
    """Each density component's tuning to f0, in units of 1/‖b‖, about v's standard error.

    `envelope` is its swing over phase under unresolved harmonics. `tone` is its response to a pure
    tone: the swing, and the mean's distance from its median over f0, added in quadrature.
    """
    responses = phase_responses(model, ["unresolved", "pure tone"], F0S, seed=seed)
    responses *= xr.DataArray(
        np.linalg.norm(density_components(model), axis=0), dims="density_component"
    )
    residue, tone = (responses.isel(stimulus=index, drop=True) for index in range(2))
    in_band = model.rate / 2 > HIGH_BAND_HZ + 2 * F0S[-1]  # Or no two harmonics beat.
    drive = (tone.swing**2 + (tone["mean"] - tone["mean"].median("f0")) ** 2) ** 0.5
    return xr.Dataset({"envelope": in_band * residue.swing, "tone": drive}).map(smoothed)


def residue_test(curves: xr.Dataset) -> xr.Dataset:
    """`envelope_rate` and `tone_rate`, NaN where a curve has no peak, and whether they agree."""
    envelope, tone = peak_rate(curves.envelope, *ENVELOPE_PEAK), peak_rate(curves.tone, *TONE_PEAK)
    return xr.Dataset(
        {"residue": _agree(envelope, tone), "envelope_rate": envelope, "tone_rate": tone}
    )


def smoothed(curves: xr.DataArray) -> xr.DataArray:
    axis = curves.get_axis_num("f0")
    values = scipy.ndimage.gaussian_filter1d(curves.values, SMOOTHING_STEPS, axis, mode="nearest")
    return curves.copy(data=values)


def peak_rate(curves: xr.DataArray, least_height: float, least_fall: float) -> xr.DataArray:
    """The f0 of each curve's maximum, or NaN if that is low or the curve stays high beside it."""
    best, height = curves.idxmax("f0"), curves.max("f0")
    below, above = (curves.where(side).min("f0") for side in (curves.f0 <= best, curves.f0 >= best))
    stands_out = np.maximum(below, above) <= (1 - least_fall) * height
    return best.where(stands_out & (height >= least_height)).assign_attrs(units="Hz")


def agreement_by_chance(units: Sequence[xr.Dataset], seed: int = 0) -> tuple[float, float]:
    """The residue units that a model would have if its envelope-tuned units swapped tone rates.

    Returns:
        Their mean number in a model, and the chance of as many as the models have in all.
    """
    rng, counts = np.random.default_rng(seed), np.zeros(PAIRINGS)
    for own in units:
        tuned = own.envelope_rate.notnull().values
        swapped = rng.permuted(np.tile(own.tone_rate.values[tuned], (PAIRINGS, 1)), axis=1)
        counts += _agree(own.envelope_rate.values[tuned], swapped).sum(axis=1)
    found = sum(int(own.residue.sum()) for own in units)
    return counts.mean() / len(units), (1 + (counts >= found).sum()) / (1 + PAIRINGS)


def _agree(first: xr.DataArray | np.ndarray, second: xr.DataArray | np.ndarray) -> np.ndarray:
    return np.abs(12 * np.log2(first / second)) <= MOST_SEMITONES + 1e-6
