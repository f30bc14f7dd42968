"""Approximate the posterior under a complete code, where u is known and only v is in doubt."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ...models.joint import Joint
from . import gaussians
from .gaussians import Gaussian
from .sites import width
from .warps import Warp

STEPS = 3
"""Annealing and sampling make up for what more would gain."""
LOG_SIZE_SHORTFALL = 0.65
"""How far the mean of log |u| lies under the log of its width, for Gaussian and Laplace alike."""


def guess(joint: Joint, prior: Gaussian, u: Float[Array, "segment sparse"]) -> Gaussian:
    """A rough v for each row, with axes that all share."""
    log_size = jnp.log(jnp.abs(u) / width(joint.priors.u) + 1e-12)
    return gaussians.regression(joint, prior, log_size + LOG_SIZE_SHORTFALL)


def log_density(joint: Joint, warp: Warp, w: Array, u: Array) -> Array:
    """log p(w, u), for each row of w."""
    v, slope = warp(w)
    return joint.log_density(v, u) + jnp.log(slope).sum(axis=1)


def approximate(
    joint: Joint, prior: Gaussian, warp: Warp, u: Float[Array, "segment sparse"], locations: Array
) -> Gaussian:
    """Each row's own Gaussian over w. `prior` is from `gaussians.fit_prior`."""
    located, precision = joint.located(locations), prior.precision
    starts = gaussians.climb(lambda v: located.log_density(v, u), guess(joint, prior, u))

    def one(item: tuple) -> Gaussian:
        v, u, location = item
        jacobian, own = joint.linearise(v)[1], warp.shifted(location)
        axes = gaussians.inverse_root(jacobian.T @ jacobian + precision)
        deviation = jnp.linalg.norm(axes, axis=0)
        low, high = own.inverse(jnp.stack([v - deviation, v + deviation]))
        first = Gaussian((low + high) / 2, axes * (high - low) / (2 * deviation))
        return gaussians.fit(
            lambda w: log_density(joint.located(location), own, w, u), first, STEPS
        )

    # Row by row: batched LAPACK calls from several threads can deadlock XLA on a CPU.
    return jax.lax.map(one, (starts, u, locations))
