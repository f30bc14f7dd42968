"""How each density component responds to f0, and whether it does so whatever carries the f0."""

import numpy as np
import xarray as xr

from ...models import FittedModel
from ...sound.stimuli import STIMULI
from ..measures.components import density_components
from ..measures.phase_responses import phase_responses
from ..measures.residue import ENVELOPE_PEAK, peak_rate, smoothed

TUNING_F0 = 80 * 2 ** (np.arange(25) / 12)
OTHER_LEVELS_DB = (-15.0, 15.0)
REFERENCE = "full complex"
SWING_REFERENCE = "unresolved"
TUNED = 0.5
INVARIANT = 0.7


def f0_tuning(model: FittedModel, *, f0s: np.ndarray = TUNING_F0, seed: int = 0) -> xr.Dataset:
    """How each v is tuned to f0, by its mean over phase and by its swing.

    Every stimulus is played at the level of speech, and the full complex at two others as well.
    The variables are those of `summarise_responses`.
    """
    parts = [
        phase_responses(model, [REFERENCE], f0s, level_db=level, seed=seed).assign_coords(
            stimulus=[f"{REFERENCE}, {level:+g} dB"]
        )
        for level in OTHER_LEVELS_DB
    ]
    parts.append(phase_responses(model, list(STIMULI), f0s, seed=seed))
    responses = xr.concat(parts, "stimulus").rename(stimulus="condition")
    return summarise_responses(responses, np.linalg.norm(density_components(model), axis=0))


def summarise_responses(responses: xr.Dataset, norms: np.ndarray) -> xr.Dataset:
    """Summarise `phase_responses` along (condition, f0, density_component), given each ‖b‖.

    Returns:
        `response`: the tuning curve of the mean over phase.
        `best_f0`: where the reference's curve is farthest from its mean. The sign of a component
            is arbitrary, so a trough counts as much as a peak.
        `selectivity`: the share of the variance of single responses to the reference that f0
            explains. A component is `tuned` if that is over half.
        `invariance`: the correlation of each condition's curve with the reference's, or 0 if one
            of them is flat.
        `swing`, `swing_best_f0`, `swing_tuned` and `swing_invariance`: the same for the swing. Its
            reference is the unresolved harmonics, and it is tuned if it has a clear peak there.
    """
    reference = responses.sel(condition=REFERENCE, drop=True)
    explained = reference["mean"].var("f0")
    variance = explained + (reference.swing**2 + reference.scatter**2).mean("f0")
    selectivity = explained / variance.where(variance > 0, 1)
    envelope = responses.swing.sel(condition=SWING_REFERENCE, drop=True)
    envelope = envelope * xr.DataArray(norms, dims="density_component")
    swing_best = peak_rate(smoothed(envelope), *ENVELOPE_PEAK)
    return xr.Dataset(
        {
            "response": responses["mean"],
            "best_f0": abs(reference["mean"] - reference["mean"].mean("f0")).idxmax("f0"),
            "selectivity": selectivity,
            "tuned": selectivity > TUNED,
            "invariance": _correlation(responses["mean"], reference["mean"]),
            "swing": responses.swing,
            "swing_best_f0": swing_best,
            "swing_tuned": swing_best.notnull(),
            "swing_invariance": _correlation(responses.swing, envelope),
        }
    )


def count_invariant(tuning: xr.Dataset, *conditions: str, swing: bool = False) -> tuple[int, float]:
    """How many tuned components keep their curve in all `conditions`, and how many would by chance.

    Chance is the mean count when each is held to another tuned component's reference curve.
    """
    tuned = tuning.swing_tuned if swing else tuning.tuned
    curves = (tuning.swing if swing else tuning.response).isel(density_component=tuned.values)
    reference = curves.sel(condition=SWING_REFERENCE if swing else REFERENCE, drop=True)
    pairs = _correlation(
        curves.sel(condition=list(conditions)), reference.rename(density_component="other")
    )
    kept = (pairs > INVARIANT).all("condition").values
    return int(kept.trace()), float((kept.sum() - kept.trace()) / max(len(kept) - 1, 1))


def _correlation(curves: xr.DataArray, reference: xr.DataArray) -> xr.DataArray:
    first, second = (curve - curve.mean("f0") for curve in (curves, reference))
    spreads = ((first**2).sum("f0") * (second**2).sum("f0")) ** 0.5
    return (first * second).sum("f0") / spreads.where(spreads > 0, 1)
