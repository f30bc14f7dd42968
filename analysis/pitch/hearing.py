"""The pitch that estimators hear in each stimulus, beside the pitch that listeners hear."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import scipy.special
import xarray as xr

from ...models import FittedModel
from ...sound import Segments
from ...sound.stimuli import MIDDLE_HARMONICS, SHIFT, SPEECH_LEVEL, stimulus
from .network import most_probable_f0
from .readout import Estimator

# Low enough that harmonics above 2 kHz are unresolved, and that twice f0 is in the readouts' range.
HEARING_F0 = 100 * 2 ** (np.arange(11) / 12)
HIGH_F0 = HEARING_F0[-1] * 2 ** (np.arange(1, 11) / 12)
LEVELS_DB = (-30.0, -15.0, 0.0)
SECONDS = 0.2
TRIALS = 2
SEGMENTS_PER_TRIAL = 32
AGREEING_SEMITONES = 1.5
CLASSIC = (
    "missing fundamental",
    "unresolved",
    "modulated noise",
    "iterated rippled noise",
    "transposed tone",
)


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
    """Play stimuli of 200 ms to each estimator, at several levels and f0.

    An estimator judges each segment alone, and all of a trial's together: by their mean evidence,
    or, if it has none, by the median of its estimates.

    Returns:
        `ratio`, `pooled_ratio` and `median_ratio`: the estimate over f0. `listeners`: the same for
        listeners. `agreement` and `pooled_agreement`: the share, at each level, in which the two
        lie within a semitone and a half. `chance`: the latter, had the estimates been made for any
        of the f0 at random.
    """
    single, pooled = [], []
    for name in stimuli:
        segments = Segments.concatenate(
            [
                stimulus_segments(
                    model, name, np.repeat(f0s, TRIALS), level, SEGMENTS_PER_TRIAL, own
                )
                for own, level in enumerate(LEVELS_DB, len(LEVELS_DB) * seed)
            ]
        )
        shape = len(LEVELS_DB), len(f0s), TRIALS, -1
        judged = [_judge(estimator, segments, shape) for estimator in estimators.values()]
        single.append([each.reshape(*shape[:2], -1) for each, _ in judged])
        pooled.append([together for _, together in judged])
    coords: dict = {"estimator": list(estimators), "stimulus": list(stimuli)}
    coords |= {"level_db": list(LEVELS_DB), "f0": ("f0", f0s, {"units": "Hz"})}
    alone, heard = (
        xr.DataArray(np.swapaxes(estimates, 0, 1), coords, (*coords, last))
        for estimates, last in ((single, "segment"), (pooled, "trial"))
    )
    listeners = xr.DataArray([LISTENERS[name].ratio for name in stimuli], dims="stimulus")

    def agrees(ratio: xr.DataArray) -> xr.DataArray:
        return abs(12 * xr.ufuncs.log2(ratio / listeners)) <= AGREEING_SEMITONES

    ratio, pooled_ratio = alone / alone.f0, heard / heard.f0
    any_f0 = xr.DataArray(f0s, dims="other")
    return xr.Dataset(
        {
            "ratio": ratio,
            "pooled_ratio": pooled_ratio,
            "median_ratio": pooled_ratio.median(["level_db", "f0", "trial"], skipna=False),
            "listeners": listeners,
            "agreement": agrees(ratio).mean(["f0", "segment"]),
            "pooled_agreement": agrees(pooled_ratio).mean(["f0", "trial"]),
            "chance": agrees(heard / any_f0).mean(["level_db", "f0", "trial", "other"]),
        }
    )


def stimulus_segments(
    model: FittedModel, name: str, f0s: np.ndarray, level_db: float, count: int, seed: int = 0
) -> Segments:
    """`count` segments at random places in the stimulus at each f0 in turn, at a fixed gain."""
    seconds, parts = max(SECONDS, 2 * len(model.A) / model.rate), []
    for f0, own_seed in zip(
        f0s, np.random.SeedSequence(seed).generate_state(len(f0s)), strict=True
    ):
        sound = stimulus(name, f0, level_db=level_db, seconds=seconds, seed=own_seed)
        recordings = model.front_end.open(sound, level=SPEECH_LEVEL)
        parts.append(model.front_end.draw(recordings, count, own_seed))
    return Segments.concatenate(parts)


def _judge(estimator: Estimator, segments: Segments, shape: tuple) -> tuple[np.ndarray, np.ndarray]:
    """Each segment's f0, in this shape, and that of all along its last axis together."""
    if estimator.evidence is None:
        estimates = estimator.estimate(segments).reshape(shape)
        return estimates, np.median(estimates, axis=-1)
    evidence = estimator.evidence(segments)
    evidence = evidence.reshape(*shape, evidence.shape[1])
    together = scipy.special.softmax(evidence.mean(axis=-2), axis=-1)
    return most_probable_f0(np.exp(evidence)), most_probable_f0(together)
