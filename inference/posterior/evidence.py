"""The marginal likelihood p(x), with its Monte Carlo error."""

import numpy as np
import xarray as xr

from ...models import FittedModel
from ...sound import Audio, Segments
from ..alignment import labelled
from ..arguments import check_range
from . import annealing
from .diagnostics import pareto_k

TEMPERATURES = 300
MOST_TEMPERATURES = 10**6
CHAINS = {True: 32, False: 3}
"""By whether the code is complete."""
AIMED_VARIANCE = {True: 1.0, False: 0.0}
"""Of the log weights. An overcomplete code never gets it low enough to stop early."""
NEGLIGIBLE = 3.0
"""In nats, beyond the mirror image of the largest log weight."""


def log_marginal_likelihood(
    model: FittedModel,
    audio: Audio | Segments,
    *,
    temperatures: int = TEMPERATURES,
    seed: int = 0,
    progress: bool = True,
) -> xr.Dataset:
    """Each segment's `log_likelihood`, in nats, as a density of its waveform before whitening.

    So models with different whitening compare fairly. It comes from annealed importance sampling,
    and is a lower bound in expectation. The gist is never a prior here: it has seen the segment.

    Args:
        model: The fitted model.
        audio: Segments, or audio to cut with the model's defaults. No noise is added to them.
        temperatures: The length of annealing. Under a complete code each segment takes only as many
            as it needs, up to this.
        seed: Fixes the draws.
        progress: Whether to show a progress bar for an overcomplete code.

    Returns:
        Along `segment`, in nats: `log_likelihood`, its Monte Carlo `error`, and the `shortfall` to
        expect in it. `annealing_error` is half the variance of the chains' log weights, which is
        how far a single chain would fall short. `pareto_k` is the shape of the weights' tail: where
        it is mostly over 0.7, `error` is too small. An overcomplete code has too few chains for it.
    """
    check_range("temperatures", temperatures, 2, MOST_TEMPERATURES)
    effort = annealing.Effort(CHAINS[model.complete], temperatures, AIMED_VARIANCE[model.complete])
    segments, progress = model.segments(audio), progress and not model.complete
    log_weights = annealing.log_weights(model.joint, segments.x, effort, seed, progress=progress)
    jacobian = np.linalg.slogdet(model.front_end.whitening.astype(np.float64))[1]
    chains, variance = log_weights.shape[1], _variance(log_weights)
    # As for log-normal weights. Their mean is never worse than one of them.
    squared_error = np.minimum(np.expm1(np.minimum(variance, 50)) / chains, variance)
    found = {
        "log_likelihood": annealing.log_mean(log_weights) + jacobian,
        "error": np.sqrt(squared_error),
        "shortfall": squared_error / 2,
        "annealing_error": variance / 2,
    }
    scores = {name: ("segment", nats, {"units": "nat"}) for name, nats in found.items()}
    tails = {"pareto_k": ("segment", [*map(pareto_k, log_weights)])}
    return labelled(xr.Dataset(scores | tails), segments, model)


def _variance(log_weights: np.ndarray) -> np.ndarray:
    """A chain far under the rest only counts as no weight, so how far under is beside the point."""
    mirrored = 2 * np.median(log_weights, axis=1) - log_weights.max(axis=1)
    return np.maximum(log_weights, mirrored[:, None] - NEGLIGIBLE).var(axis=1, ddof=1)
