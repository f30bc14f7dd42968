"""Whole recordings that the model has rebuilt, cleaned or drawn. All are at the model's rate."""

import logging
import math

import jax
import numpy as np
from jaxtyping import Array

from ..inference import denoise, encode
from ..inference.arguments import check_range
from ..inference.runtime.compilation import compiled
from ..models import FittedModel
from ..models.joint import Joint
from ..sound import Audio, InputError, Segments
from ..sound.memory import check_memory
from ..sound.segments import overlap_add

logger = logging.getLogger(__name__)

OVERLAP = 4
DRAWN_LEVEL = 0.02
"""Leaves room for the peaks of nearly every component of the pretrained models, at ±4."""
HIGHEST_PEAK = 0.99
BYTES_A_DRAWN_NUMBER = 15


def overlapping_segments(model: FittedModel, audio: Audio, level: float | None = None) -> Segments:
    hop_ms = 1000 * max(len(model.A) // OVERLAP, 1) / model.rate
    return model.segments(audio, hop_ms=hop_ms, level=level, labels=False)


def reconstruct(model: FittedModel, audio: Audio, *, level: float | None = None) -> np.ndarray:
    """One recording, rebuilt from its MAP codes as Au."""
    segments = overlapping_segments(model, audio, level)
    return segments.to_sound(encode(model, segments).u.values @ model.A.T)


def denoise_recording(
    model: FittedModel,
    audio: Audio,
    noise: float | np.ndarray,
    *,
    gist_prior: bool = False,
    level: float | None = None,
) -> np.ndarray:
    """One recording without its known `noise`, which is given as for `denoise`."""
    segments = overlapping_segments(model, audio, level)
    return segments.to_sound(denoise(model, segments, noise, gist_prior=gist_prior).x.values)


def draw_sound(
    model: FittedModel,
    component: int | None = None,
    value: float = 4.0,
    *,
    seconds: float = 1.0,
    level: float | None = None,
    seed: int = 0,
) -> np.ndarray:
    """Sound from the model with one coefficient of v at `value`, and the others at zero.

    Under a layer of your own, the coefficients are the columns of `density_components`.

    Each window is drawn on its own, so the sound has the component's spectrum but no phase that
    carries over. `level` is the RMS that speech would have, with full scale at 1. By default it is
    0.02 in every call, so that sounds can be compared, but one that would clip is turned down with
    a warning. A level that you give is kept: 1 gives the model's own units.
    """
    for name, number in (("seconds", seconds), ("the level", 1 if level is None else level)):
        if not 0 < number < math.inf:
            raise InputError(f"{name} must be a positive number, not {number}")
    v = np.zeros(model.n_density, np.float32)
    if component is not None:
        check_range("the component", component, 0, model.n_density - 1)
        v[component] = value
    hop = len(model.A) // 2
    windows = seconds * model.rate / hop
    check_memory(
        f"{seconds:g} seconds of sound", BYTES_A_DRAWN_NUMBER * windows * sum(model.A.shape)
    )
    count = max(round(windows) - 1, 1)
    u = _draw_u(model.joint, np.tile(v, (count, 1)), seed)
    waveform = np.asarray(u) @ model.A.T @ np.linalg.inv(model.front_end.whitening)
    # The square root of a Hann window keeps the power of independent windows steady.
    sound = overlap_add(
        waveform * np.sqrt(np.hanning(len(model.A) + 2)[1:-1]), hop * np.arange(count)
    )
    if not np.isfinite(peak := np.abs(sound).max()):
        raise InputError(f"the value {value:g} gives no finite sound")
    if level is None and (excess := DRAWN_LEVEL * peak / HIGHEST_PEAK) > 1:
        logger.warning("the sound is turned down by %.1f dB, not to clip", 20 * np.log10(excess))
        return sound * (DRAWN_LEVEL / excess)
    return sound * (level or DRAWN_LEVEL)


@compiled()
def _draw_u(joint: Joint, v: Array, seed: int) -> Array:
    return joint.draw(jax.random.key(seed), len(v), v)["u"]
