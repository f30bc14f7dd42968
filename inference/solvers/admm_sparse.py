"""ADMM for eq. 15, under a Laplace prior on u and Gaussian noise.

That is a weighted lasso, ½|y − Du|² + Σ|u| / λ, where y and D are x and A in units of the noise.
Rotated so that D's rows are orthogonal, ADMM's linear step is diagonal, and each segment can have
its own penalty at no cost.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from .shrinkage import shrink

# ADMM is fastest near (size of the dual) / (size of u). These three are tuned on speech.
RELAXATION = 1.8
SIZE_FOR_EACH_RMS = 0.5
LEAST_SIZE = 2.0


class Problem(NamedTuple):
    """What all segments share."""

    rotation: Array
    dictionary: Array
    row_power: Array


class Lasso(NamedTuple):
    """What each segment has of its own."""

    y: Any
    scale: Any
    penalty: Any


def prepare(A: Array, standardise: Array) -> Problem:
    """`standardise` is the matrix that makes the noise white, with unit variance."""
    D = standardise @ A
    rotation = jnp.linalg.eigh(D @ D.T)[1].T @ standardise
    dictionary = rotation @ A
    return Problem(rotation.T, dictionary, (dictionary**2).sum(1))


def objective(problem: Problem, x: Array, scale: Array, u: Array) -> Array:
    misfit = x @ problem.rotation - u @ problem.dictionary.T
    return (misfit**2).sum(1) / 2 + (jnp.abs(u) / scale).sum(1)


def pose(problem: Problem, x: ArrayLike, scale: Array) -> Lasso:
    y = jnp.matmul(x, problem.rotation)
    noise = jnp.sqrt(scale.shape[1] / problem.row_power.sum())
    size = noise * (SIZE_FOR_EACH_RMS * jnp.sqrt((y**2).mean(1, keepdims=True)) + LEAST_SIZE)
    return Lasso(y, scale, jnp.exp(-jnp.log(scale).mean(1, keepdims=True)) / size)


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
