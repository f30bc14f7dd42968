"""ADMM for eq. 15, under a Laplace prior on u and Gaussian noise.

That is a weighted lasso, ½|y − Du|² + Σ|u| / λ, where y and D are x and A in units of the noise.
Rotated so that D's rows are orthogonal, ADMM's linear step is diagonal, and each segment can have
its own penalty at no cost.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jaxtyping import Array, ArrayLike

from ...models import Priors
from ...models.fitted import Weights
from ...models.hierarchical import log_scale
from ..runtime.compilation import compiled
from .shrinkage import shrink

RELAXATION = 1.8


class Problem(NamedTuple):
    """What all segments share."""

    weights: Weights
    rotation: Array
    dictionary: Array
    row_power: Array


class Lasso(NamedTuple):
    """What each segment has of its own."""

    y: Any
    scale: Any
    penalty: Any


@compiled("priors")
def prepare(weights: Weights, priors: Priors) -> Problem:
    identity, noise = jnp.eye(len(weights.A)), priors.noise
    if isinstance(noise, dist.MultivariateNormal):
        standardise = jax.scipy.linalg.solve_triangular(noise.scale_tril, identity, lower=True)
    else:
        standardise = identity / noise.scale
    D = standardise @ weights.A
    rotation = jnp.linalg.eigh(D @ D.T)[1].T @ standardise
    dictionary = rotation @ weights.A
    return Problem(weights, rotation.T, dictionary, (dictionary**2).sum(1))


def pose(problem: Problem, priors: Priors, x: ArrayLike, v: ArrayLike) -> Lasso:
    y = jnp.matmul(x, problem.rotation)
    log_scales = log_scale(v, problem.weights.B, problem.weights.offset) + jnp.log(priors.u.scale)
    # ADMM is fastest near (size of the dual) / (size of u). The constants are tuned on speech.
    noise = jnp.sqrt(log_scales.shape[1] / problem.row_power.sum())
    size = noise * (0.5 * jnp.sqrt((y**2).mean(1, keepdims=True)) + 2)
    penalty = jnp.exp(-log_scales.mean(1, keepdims=True)) / size
    return Lasso(y, jnp.exp(log_scales), penalty)


def iterate(problem: Problem, lasso: Lasso, steps: ArrayLike) -> Array:
    """u after so many steps from zero."""
    D, threshold = problem.dictionary, 1 / (lasso.scale * lasso.penalty)
    gain = 1 / (problem.row_power + lasso.penalty)

    def step(_: int, anchor: Array) -> Array:
        u = shrink(anchor, threshold)
        correction = gain * (lasso.y - (2 * u - anchor) @ D.T)
        return anchor + RELAXATION * (u - anchor + correction @ D)

    return shrink(jax.lax.fori_loop(0, steps, step, jnp.zeros_like(threshold)), threshold)


def duality_gap(D: Any, y: Any, scale: Any, u: Any, dual: Any) -> Any:
    """A bound on the distance to the optimum, for JAX or NumPy arrays.

    `dual` estimates the residual at the optimum. The solver's own estimate is far better than the
    residual of u, which float32 cannot resolve in a loud segment.
    """
    correlation = dual @ D
    feasible = 1 / (abs(correlation) * scale).max(axis=-1, keepdims=True, initial=1)
    misfit = ((y - u @ D.T - feasible * dual) ** 2).sum(-1) / 2
    return misfit + (abs(u) / scale - feasible * correlation * u).sum(-1)
