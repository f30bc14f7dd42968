"""Choose and run the solver of each MAP stage."""

from functools import partial
from typing import Literal, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from ...models import Priors
from ...models.fitted import Weights
from ...models.hierarchical import log_scale
from ..runtime.batches import TOLERANCE, Solution, batch_size, in_batches, until_converged
from ..runtime.compilation import Function, compiled
from ..runtime.threads import one_blas_thread
from ..solvers import admm_density, admm_sparse, autodelta, conjugate_gradient, lasso
from ..solvers.shrinkage import is_tuned_for_u, is_tuned_for_v
from .stages import density_energy, density_stage, sparse_stage

Method: TypeAlias = Literal["auto", "svi"]

# Steps between checks. They lengthen, since few segments are left by then.
_ADMM_ROUNDS = [14 * 2**doubling for doubling in range(10)]
_ADAM_ROUNDS = [64 * 2**doubling for doubling in range(8)]
_V_RATE = 0.4
# Stop short of the tolerance, to leave room for the rounding of the gap itself.
_CERTIFIED = 0.9 * TOLERANCE
_ESTIMATED = 0.5 * TOLERANCE


@one_blas_thread()
def solve_v(
    weights: Weights,
    priors: Priors,
    x: np.ndarray,
    start: np.ndarray,
    method: Method = "auto",
    budget: int | None = None,
    v_location: np.ndarray | None = None,
) -> Solution:
    """Eq. 14, to convergence or for `budget` iterations of conjugate gradient."""
    if not start.shape[1]:
        return Solution(start, np.zeros(len(x), np.float32), np.zeros(len(x), np.int32))
    weights = jax.device_put(weights)
    location = np.zeros_like(start) if v_location is None else v_location
    if budget is not None:
        v = in_batches(partial(budgeted_v, weights, priors, budget), x, start, location)
        optimum = solve_v(weights, priors, x, v, method, None, location)
        energy = partial(in_batches, partial(density_energy, weights, priors), x)
        gap = np.maximum(energy(v, location) - energy(optimum.code, location), 0) + optimum.gap
        return Solution(v, gap, np.full(len(x), budget, np.int32))
    if method == "auto" and is_tuned_for_v(priors):
        problem = admm_density.prepare(weights, priors)
        improve = partial(admm_density.improve, problem, priors)
        return until_converged(improve, (x, location), start, _ADMM_ROUNDS, _CERTIFIED)
    return _by_adam(partial(_adam_v, weights, priors), (x, location), start, _ADAM_ROUNDS)


@one_blas_thread()
def solve_u(
    weights: Weights, priors: Priors, x: np.ndarray, v: np.ndarray, method: Method = "auto"
) -> Solution:
    """Eq. 15, to convergence."""
    weights = jax.device_put(weights)
    if method == "auto" and is_tuned_for_u(priors):
        return lasso.solve(weights, priors, x, v, _CERTIFIED)
    start = in_batches(partial(first_u, weights), x, v)
    return _by_adam(partial(_adam_u, weights, priors), (x, v), start, _ADAM_ROUNDS[2:])


@compiled("priors", "method", "steps")
def approximate_v(
    weights: Weights, priors: Priors, method: Method, steps: tuple[int, int], x: Array, start: Array
) -> Array:
    """Eq. 14 in a fixed number of `steps` (of ADMM, of Adam), for use inside a learning step."""
    if not start.shape[1]:
        return start
    if method == "auto" and is_tuned_for_v(priors):
        problem = admm_density.prepare(weights, priors)
        return admm_density.improve(problem, priors, steps[0], (x, 0.0), start)[0]
    return autodelta.optimise(density_stage(weights, priors, x), start, steps[1], _V_RATE)


@compiled("priors", "method", "steps")
def approximate_u(
    weights: Weights, priors: Priors, method: Method, steps: tuple[int, int], x: Array, v: Array
) -> Array:
    """Eq. 15 in a fixed number of `steps` (of ADMM, of Adam), for use inside a learning step."""
    if method == "auto" and is_tuned_for_u(priors):
        problem = admm_sparse.prepare(weights, priors)
        return admm_sparse.iterate(problem, admm_sparse.pose(problem, priors, x, v), steps[0])
    stage = sparse_stage(weights, priors, x, v)
    return autodelta.optimise(stage, first_u(weights, x, v), steps[1], _u_rate(weights, v))


@compiled("priors")
def budgeted_v(
    weights: Weights,
    priors: Priors,
    budget: ArrayLike,
    x: Array,
    start: Array,
    v_location: ArrayLike = 0.0,
) -> Array:
    stage = density_stage(weights, priors, x, v_location)
    return conjugate_gradient.iterate(stage, conjugate_gradient.begin(stage, start), budget).code


@compiled("priors", "steps")
def descent(weights: Weights, priors: Priors, steps: int, x: Array, start: Array) -> Array:
    """The objective of eq. 14 at the start, and after each iteration of conjugate gradient."""
    stage = density_stage(weights, priors, x)

    def step(search: conjugate_gradient.Search, _: None) -> tuple:
        return conjugate_gradient.iterate(stage, search, 1), search.energy

    return jax.lax.scan(step, conjugate_gradient.begin(stage, start), length=steps + 1)[1].T


@compiled()
def first_u(weights: Weights, x: Array, v: Array) -> Array:
    """The projection, weighted by the scales, at the size that best fits x."""
    u = jnp.exp(log_scale(v, weights.B, weights.offset)) * (x @ weights.A)
    u /= jnp.abs(u).max(1, keepdims=True) + 1e-30
    fitted = u @ weights.A.T
    return u * ((fitted * x).sum(1) / ((fitted**2).sum(1) + 1e-30))[:, None]


def _by_adam(improve: Function, data: tuple, start: np.ndarray, rounds: list[int]) -> Solution:
    # Small batches, since the last rounds are long and have few segments.
    return until_converged(improve, data, start, rounds, _ESTIMATED, batch_size() // 4)


def _u_rate(weights: Weights, v: Array) -> Array:
    return 0.2 * jnp.exp(log_scale(v, weights.B, weights.offset))


@compiled("priors")
def _adam_v(weights: Weights, priors: Priors, steps: ArrayLike, data: tuple, v: Array) -> tuple:
    return autodelta.improve(density_stage(weights, priors, *data), v, steps, _V_RATE)


@compiled("priors")
def _adam_u(weights: Weights, priors: Priors, steps: ArrayLike, data: tuple, u: Array) -> tuple:
    x, v = data
    return autodelta.improve(sparse_stage(weights, priors, x, v), u, steps, _u_rate(weights, v))
