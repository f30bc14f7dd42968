"""Approximate the posterior under a complete code, where u is known and only v is in doubt."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ...models.joint import Joint
from ..runtime.compilation import compiled
from . import gaussians
from .gaussians import Gaussian
from .hmc import log_normal
from .sites import width

BATCH = 32
STEPS = 6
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


@compiled("draws")
def importance_ratios(
    joint: Joint, prior: Gaussian, draws: int, x: Float[Array, "segment lag"], seeds: Array
) -> Float[Array, "segment draw"]:
    """log p(x, v) − log q(v), at draws from each segment's own Gaussian q."""
    u = x @ joint.projection()

    def one(item: tuple) -> Array:
        gaussian, u, seed = item
        z = jax.random.normal(jax.random.key(seed), (draws, joint.n_density))
        log_q = log_normal(z) - gaussian.log_volume
        return joint.log_density(gaussian.mean + z @ gaussian.axes, u) - log_q

    ratios = jax.lax.map(one, (approximate(joint, prior, u), u, seeds))
    return ratios - jnp.linalg.slogdet(joint.A)[1]
