"""The marginal likelihood p(x), with its Monte Carlo error."""

import numpy as np
import xarray as xr
from scipy.special import logsumexp

from ...models import FittedModel
from ...sound import Audio, Segments
from ..arguments import check_range
from . import annealing

TEMPERATURES = 250
MOST_TEMPERATURES = 10**6
COMPLETE_CHAINS = 32
COMPLETE_VARIANCE = 1.0


def log_marginal_likelihood(
    model: FittedModel,
    audio: Audio | Segments,
    *,
    temperatures: int = TEMPERATURES,
    seed: int = 0,
    progress: bool = True,
) -> xr.Dataset:
    """Each segment's `log_likelihood`, in nats, as a density of its waveform before whitening.

    So models with different whitening compare fairly. The estimate is a lower bound in expectation.
    `annealing_error` is half the variance of the chains' log weights, which is how far one chain
    falls short if those are Gaussian. The gist is never a prior here: it has seen the segment.
    """
    check_range("temperatures", temperatures, 2, MOST_TEMPERATURES)
    joint, x = model.joint, model.segments(audio).x
    if model.complete:
        effort = annealing.Effort(COMPLETE_CHAINS, COMPLETE_VARIANCE, temperatures)
        log_weights = annealing.complete_weights(joint, x, effort, seed)
    else:
        log_weights = annealing.overcomplete_weights(joint, x, temperatures, seed, None, progress)
    jacobian = np.linalg.slogdet(model.front_end.whitening.astype(np.float64))[1]
    estimate = logsumexp(log_weights, axis=1) - np.log(log_weights.shape[1]) + jacobian
    return xr.Dataset(
        {
            "log_likelihood": ("segment", estimate, {"units": "nat"}),
            "annealing_error": ("segment", log_weights.var(axis=1, ddof=1) / 2, {"units": "nat"}),
        }
    )
