"""Play stimuli to a model at every phase, and record v as a physiologist would a neuron."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np
import xarray as xr

from ...inference.coding.encoding import converged_v
from ...models import FittedModel
from ...sound import FrontEnd, Segments
from ...sound.stimuli import SPEECH_LEVEL, stimulus

PHASES = 16
REPEATS = 6
MASKER_DB = -7.0
"""In quiet, a tone's leak into every sparse component drives v more than the tone itself does."""
LEAST_SECONDS = 0.04


def phase_responses(
    model: FittedModel,
    stimuli: Sequence[str],
    f0s: np.ndarray,
    *,
    level_db: float = 0.0,
    seed: int = 0,
) -> xr.Dataset:
    """The `mean` of v over the window's phase in a stimulus's period, and its `swing`.

    Once whitened, every stimulus has the RMS `level_db` above that of speech, and lies in a masker
    of speech-shaped noise. The swing is the standard deviation that is locked to the phase, and
    `scatter` is the rest. All lie along (stimulus, f0, density_component).
    """
    rng = np.random.default_rng(seed)
    # One masker for all, so that it adds no roughness to the curves.
    masker = 10 ** (MASKER_DB / 20) * rng.standard_normal((REPEATS * PHASES, len(model.A)))
    whitening = model.front_end.whitening
    unwhiten = np.linalg.inv(whitening.astype(np.float64))
    cutting = model.rate, len(model.A), model.front_end.context_frames

    def played(name: str, f0: float) -> Segments:
        segments = _at_every_phase(*cutting, name, float(f0), seed).whitened_by(whitening)
        x = segments.x / (np.sqrt(np.mean(segments.x**2)) + 1e-30) + masker
        return replace(segments, waveform=(10 ** (level_db / 20) * x @ unwhiten).astype("f4"))

    sounds = (Segments.concatenate([played(name, f0) for f0 in f0s]) for name in stimuli)
    v = np.array([converged_v(model, segments) for segments in sounds])
    responses = xr.DataArray(
        v.reshape(len(stimuli), len(f0s), REPEATS, PHASES, model.n_density),
        {"stimulus": list(stimuli), "f0": ("f0", f0s, {"units": "Hz"})},
        ("stimulus", "f0", "repeat", "phase", "density_component"),
    )
    return split_by_phase(responses)


def split_by_phase(responses: xr.DataArray) -> xr.Dataset:
    """An analysis of variance along `phase` and `repeat`."""
    locked, scatter = responses.mean("repeat"), responses.var("repeat", ddof=1).mean("phase")
    swing = (locked.var("phase") - scatter / responses.sizes["repeat"]).clip(min=0) ** 0.5
    return xr.Dataset({"mean": locked.mean("phase"), "swing": swing, "scatter": scatter**0.5})


@lru_cache(maxsize=80)  # A study plays the same 66 to each of its models.
def _at_every_phase(
    rate: int, window: int, context_frames: int, name: str, f0: float, seed: int
) -> Segments:
    """Each repeat takes its windows from a stretch of its own, so noise is new in each."""
    front_end = FrontEnd.create(rate, 1000 * window / rate, context_frames)
    stretch = round(max(LEAST_SECONDS, 2 * window / rate) * rate)
    sound = stimulus(name, f0, seconds=(REPEATS + 2) * stretch / rate, seed=seed)
    (recording,) = front_end.open(sound, level=SPEECH_LEVEL)
    places = stretch // 2 + np.arange(REPEATS * stretch).reshape(REPEATS, 1, stretch)
    lead = places * f0 / rate - np.arange(PHASES)[:, None] / PHASES
    starts = places[..., 0] + np.abs(lead - np.rint(lead)).argmin(axis=-1)
    ascending, order = np.unique(starts, return_inverse=True)
    return Segments.concatenate(list(front_end.cut(recording, ascending)))[order.ravel()]
