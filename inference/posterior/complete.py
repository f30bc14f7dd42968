"""Approximate the posterior under a complete code, where u is known and only v is in doubt."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ...models.joint import Joint
from . import gaussians
from .gaussians import Gaussian
from .sites import width

STEPS = 5
"""Annealing and sampling make up for what more would gain."""
LOG_SIZE_SHORTFALL = 0.65
"""How far the mean of log |u| lies under the log of its width, for Gaussian and Laplace alike."""


def guess(joint: Joint, prior: Gaussian, u: Float[Array, "segment sparse"]) -> Gaussian:
    """A rough v for each row, with axes that all share."""
    log_size = jnp.log(jnp.abs(u) / width(joint.priors.u) + 1e-12)
    return gaussians.regression(joint, prior, log_size + LOG_SIZE_SHORTFALL)


def approximate(joint: Joint, prior: Gaussian, u: Float[Array, "segment sparse"]) -> Gaussian:
    """Each row's own Gaussian. `prior` is from `gaussians.fit_prior`."""
    starts = gaussians.climb(lambda v: joint.log_density(v, u), guess(joint, prior, u))
    precision = prior.precision

    def one(item: tuple) -> Gaussian:
        v, u = item
        jacobian = joint.linearise(v)[1]
        first = Gaussian.from_precision(v, jacobian.T @ jacobian + precision)
        return gaussians.fit(lambda v: joint.log_density(v, u), first, STEPS)

    # Row by row: batched LAPACK calls from several threads can deadlock XLA on a CPU.
    return jax.lax.map(one, (starts, u))
