"""The pitch that estimators hear in each stimulus, beside the pitch that listeners hear."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr

from ...models import FittedModel
from ...sound import Segments
from ...sound.stimuli import MIDDLE_HARMONICS, SHIFT
from .readout import Estimator
from .responses import LEVELS_DB, stimulus_segments

# Low enough that harmonics above 2 kHz are unresolved, and that twice f0 is in the readouts' range.
HEARING_F0 = 100 * 2 ** (np.arange(11) / 12)
HIGH_F0 = HEARING_F0[-1] * 2 ** (np.arange(1, 11) / 12)
SEGMENTS_PER_F0 = 16


class Percept(NamedTuple):
    """The pitch that listeners report, as a multiple of f0 and in words, and who found it."""

    ratio: float
    words: str
    source: str = ""


_SHIFT = SHIFT / np.mean(MIDDLE_HARMONICS)
_ALTERNATING = "Shackleton and Carlyon 1994"
_RESIDUE = "Schouten, Ritsma and Cardozo 1962"
LISTENERS = {
    "full complex": Percept(1, "f0"),
    "full complex, random phase": Percept(1, "f0"),
    "pure tone": Percept(1, "f0"),
    "resolved complex": Percept(1, "f0"),
    "missing fundamental": Percept(1, "f0", _RESIDUE),
    "missing fundamental, alternating phase": Percept(1, "f0", _ALTERNATING),
    "shifted up": Percept(1 + _SHIFT, f"about {1 + _SHIFT:g} f0", _RESIDUE),
    "shifted down": Percept(1 - _SHIFT, f"about {1 - _SHIFT:g} f0", _RESIDUE),
    "unresolved": Percept(1, "f0, weak", "Houtsma and Smurzynski 1990"),
    "unresolved, random phase": Percept(1, "f0, weaker"),
    "unresolved, alternating phase": Percept(2, "2 f0", _ALTERNATING),
    "modulated noise": Percept(1, "f0, weak", "Burns and Viemeister 1976"),
    "iterated rippled noise": Percept(1, "f0", "Yost 1996"),
    "transposed tone": Percept(1, "f0, weak", "Oxenham, Bernstein and Penagos 2004"),
    "noise": Percept(1, "none"),  # Scored against an f0 that it does not have, to show chance.
}
# At a high f0 the partials of the others begin to be resolved, and so are heard differently.
HIGH_STIMULI = [name for name in LISTENERS if not name.startswith(("unresolved", "transposed"))]


def pitch_heard(
    model: FittedModel,
    estimators: Mapping[str, Estimator],
    *,
    stimuli: Sequence[str] = tuple(LISTENERS),
    f0s: np.ndarray = HEARING_F0,
    seed: int = 0,
) -> xr.Dataset:
    """Play stimuli at several levels and f0 to each estimator, one segment at a time.

    Returns:
        `ratio` and `median_ratio`: the estimate over f0. `listeners`: the same for listeners.
        `agreement`: the share of segments, at each level, in which the two lie within a semitone.
    """
    segments = Segments.concatenate(
        [
            stimulus_segments(model, name, f0s, level, SEGMENTS_PER_F0, seed)
            for name in stimuli
            for level in LEVELS_DB
        ]
    )
    coords = {"estimator": list(estimators), "stimulus": list(stimuli)}
    estimates = np.array([estimator.estimate(segments) for estimator in estimators.values()])
    heard = xr.DataArray(
        estimates.reshape(len(estimators), len(stimuli), len(LEVELS_DB), len(f0s), -1),
        dims=("estimator", "stimulus", "level_db", "f0", "segment"),
        coords=coords | {"level_db": list(LEVELS_DB), "f0": ("f0", f0s, {"units": "Hz"})},
    )
    ratio = heard / heard.f0
    listeners = xr.DataArray([LISTENERS[name].ratio for name in stimuli], dims="stimulus")
    agreement = (abs(np.log2(ratio / listeners)) <= 1 / 12).mean(["f0", "segment"])
    median = ratio.median(["level_db", "f0", "segment"], skipna=False)
    return xr.Dataset(
        {"ratio": ratio, "median_ratio": median, "listeners": listeners, "agreement": agreement}
    )
