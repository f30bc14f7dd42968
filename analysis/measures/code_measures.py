"""Measures of a model's codes."""

from functools import partial

import numpy as np
from jaxtyping import Float

from ...inference.coding.encoding import converged_v, density_objective
from ...inference.coding.optima import descent
from ...inference.coding.starts import initial_v
from ...inference.runtime.batches import in_batches
from ...models import FittedModel
from ...sound import Segments
from .components import directions, matched_cosines

NEAR_OPTIMUM_NATS = 1.0
MOST_DESCENT_STEPS = 50


def usage(
    v: Float[np.ndarray, "segment density"], B: Float[np.ndarray, "sparse density"]
) -> Float[np.ndarray, " density"]:
    """The share of segments in which each component is active.

    Active means |v| > 1/‖b‖, which is about v's standard error. So it does not depend on how the
    scale is divided between v and B, or on whether the prior gives exact zeros.
    """
    return (np.abs(v) * np.linalg.norm(B, axis=0) > 1).mean(axis=0)


def sparseness(codes: Float[np.ndarray, "segment component"]) -> float:
    """Hoyer's measure, averaged over segments: 0 for equal entries, and 1 for a single one."""
    codes, root = codes[codes.any(axis=1)], np.sqrt(codes.shape[1])
    if not codes.size or root == 1:
        return np.nan
    return float(np.mean(root - np.abs(directions(codes.T)).sum(axis=0)) / (root - 1))


def descent_gaps(
    model: FittedModel, segments: Segments, init: str, seed: int = 0
) -> Float[np.ndarray, "segment step"]:
    """Nats above the optimum of eq. 14 after 0, 1, ... iterations of conjugate gradient."""
    segments = model.segments(segments)
    start = initial_v(model, segments, init, np.random.default_rng(seed))
    run = partial(descent, model.joint, MOST_DESCENT_STEPS)
    optimum = density_objective(model, segments, converged_v(model, segments))
    return in_batches(run, segments.x, start) - optimum[:, None]


def steps_to_converge(gaps: Float[np.ndarray, "segment step"]) -> float:
    """The mean number of iterations that bring a segment within one nat."""
    return float((gaps > NEAR_OPTIMUM_NATS).sum(axis=1).mean())


def stability(models: list[FittedModel], segments: Segments) -> Float[np.ndarray, " density"]:
    """How well each component of the first model comes back in the others, from 0 to 1.

    Components are paired one to one by the absolute correlation of their coefficients on the same
    sound, so the models need not share A. The score is the mean over a component's partners.
    """
    codes = [converged_v(model, segments) for model in models]
    first, *others = (v - v.mean(axis=0) for v in codes)
    return np.mean([matched_cosines(first, other) for other in others], axis=0)
