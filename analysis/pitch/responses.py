"""How each density component responds to f0, and whether it does so whatever carries the f0."""

import numpy as np
import xarray as xr

from ...inference.coding.encoding import converged_v
from ...models import FittedModel
from ...sound import Segments
from ...sound.stimuli import SPEECH_LEVEL, STIMULI, stimulus

TUNING_F0 = 80 * 2 ** (np.arange(25) / 12)
LEVELS_DB = (-30.0, -15.0, 0.0)
REFERENCE = "full complex"
REFERENCE_DB = -15.0
SEGMENTS_PER_F0 = 32
TUNED = 0.5
INVARIANT = 0.7


def stimulus_segments(
    model: FittedModel, name: str, f0s: np.ndarray, level_db: float, count: int, seed: int = 0
) -> Segments:
    """`count` segments at random places in the stimulus at each f0 in turn, at a fixed gain."""
    seconds, parts = max(0.5, 2 * len(model.A) / model.rate), []
    for f0, own_seed in zip(
        f0s, np.random.SeedSequence(seed).generate_state(len(f0s)), strict=True
    ):
        sound = stimulus(name, f0, level_db=level_db, seconds=seconds, seed=own_seed)
        recordings = model.front_end.open(sound, level=SPEECH_LEVEL)
        parts.append(model.front_end.draw(recordings, count, own_seed))
    return Segments.concatenate(parts)


def f0_tuning(model: FittedModel, *, f0s: np.ndarray = TUNING_F0, seed: int = 0) -> xr.Dataset:
    """How each v is tuned to f0, for all stimuli at one level and the reference at the others."""
    conditions = {name: (name, REFERENCE_DB) for name in STIMULI} | {
        f"{REFERENCE}, {level - REFERENCE_DB:+g} dB": (REFERENCE, level)
        for level in LEVELS_DB
        if level != REFERENCE_DB
    }
    names = sorted(conditions, key=lambda name: not name.startswith(REFERENCE))
    parts = [
        stimulus_segments(model, name, f0s, level, SEGMENTS_PER_F0, seed)
        for name, level in map(conditions.__getitem__, names)
    ]
    v = converged_v(model, Segments.concatenate(parts))
    responses = xr.DataArray(
        v.reshape(len(names), len(f0s), SEGMENTS_PER_F0, model.n_density),
        dims=("condition", "f0", "segment", "density_component"),
        coords={"condition": names, "f0": ("f0", f0s, {"units": "Hz"})},
    )
    return summarise_responses(responses)


def summarise_responses(responses: xr.DataArray) -> xr.Dataset:
    """Summarise responses along (condition, f0, segment, density_component).

    Returns:
        `response`: the tuning curve, which is the mean over segments.
        `best_f0`: where the reference's curve is farthest from its mean. The sign of a component
            is arbitrary, so a trough counts as much as a peak.
        `selectivity`: the share of the variance of single responses to the reference that f0
            explains. A component is `tuned` if that is over half.
        `invariance`: the correlation of each condition's curve with the reference's, or 0 if one
            of them is flat.
    """
    response = responses.mean("segment")
    centred = response - response.mean("f0")
    reference = centred.sel(condition=REFERENCE, drop=True)
    variance = responses.sel(condition=REFERENCE, drop=True).var(["f0", "segment"])
    selectivity = reference.var("f0") / variance.where(variance > 0, 1)
    spreads = centred.std("f0") * reference.std("f0")
    return xr.Dataset(
        {
            "response": response,
            "best_f0": abs(reference).idxmax("f0"),
            "selectivity": selectivity,
            "tuned": selectivity > TUNED,
            "invariance": (centred * reference).mean("f0") / spreads.where(spreads > 0, 1),
        }
    )


def count_invariant(tuning: xr.Dataset, *conditions: str) -> tuple[int, int]:
    """How many tuned components keep their curve in all `conditions`, and how many invert it.

    Smooth curves correlate by chance, as often negatively as positively, so the second number
    shows what the first would be without invariance.
    """
    invariance = tuning.invariance.sel(condition=list(conditions))
    kept, inverted = ((sign * invariance > INVARIANT).all("condition") for sign in (1, -1))
    return int((kept & tuning.tuned).sum()), int((inverted & tuning.tuned).sum())
