"""Choose and run the solver of each MAP stage."""

from functools import partial
from typing import Literal, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from ..models import Priors
from ..models.fitted import Weights
from ..models.hierarchical import log_scale
from . import admm_density, admm_sparse, autodelta, conjugate_gradient, interior_point
from .batches import TOLERANCE, Solution, compiled, in_batches, one_blas_thread, until_converged
from .laplace import is_tuned_for_u, is_tuned_for_v
from .stages import density_energy, density_stage, sparse_stage

Method: TypeAlias = Literal["auto", "svi"]

# Steps between checks. They lengthen, since few segments are left by then.
_ADMM_V_ROUNDS = [20] + [10] * 4 + [50] * 4 + [500] * 20
_ADMM_U_ROUNDS = [20, 40] + [60] * 4 + [100] * 5 + [200] * 6
_ADAM_ROUNDS = [250 * 2**doubling for doubling in range(6)]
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
        target, state = in_batches(partial(admm_density.begin, problem, priors), x, start, location)
        advance = partial(admm_density.advance, problem)
        solution = until_converged(advance, target, state, _ADMM_V_ROUNDS, _CERTIFIED)
        return solution._replace(code=solution.code + location)
    advance = partial(_adam_v, weights, priors)
    return until_converged(advance, (x, location), start, _ADAM_ROUNDS, _ESTIMATED)


@one_blas_thread()
def solve_u(
    weights: Weights, priors: Priors, x: np.ndarray, v: np.ndarray, method: Method = "auto"
) -> Solution:
    """Eq. 15, to convergence."""
    weights = jax.device_put(weights)
    if not (method == "auto" and is_tuned_for_u(priors)):
        start = in_batches(partial(first_u, weights), x, v)
        advance = partial(_adam_u, weights, priors)
        return until_converged(advance, (x, v), start, _ADAM_ROUNDS, _ESTIMATED)
    problem = admm_sparse.prepare(weights, priors)
    lasso, state = in_batches(partial(admm_sparse.begin, problem, priors), x, v)
    advance = partial(admm_sparse.advance, problem)
    u, gap, steps = until_converged(advance, lasso, state, _ADMM_U_ROUNDS, _CERTIFIED)
    if (unfinished := np.flatnonzero(~(gap <= _CERTIFIED))).size:
        rotation = np.asarray(problem.rotation, np.float64)
        finish = partial(interior_point.solve_lasso, rotation.T @ np.asarray(weights.A))
        for row in unfinished:
            u[row], gap[row], extra = finish(x[row] @ rotation, lasso.scale[row], _CERTIFIED)
            steps[row] += extra
    return Solution(u, np.maximum(gap, 0), steps)


@compiled("priors", "method", "steps")
def approximate_v(
    weights: Weights, priors: Priors, method: Method, steps: tuple[int, int], x: Array, start: Array
) -> Array:
    """Eq. 14 in a fixed number of `steps` (of ADMM, of Adam), for use inside a learning step."""
    if not start.shape[1]:
        return start
    if method == "auto" and is_tuned_for_v(priors):
        problem = admm_density.prepare(weights, priors)
        target, state = admm_density.begin(problem, priors, x, start)
        return admm_density.advance(problem, steps[0], target, state)[1]
    return autodelta.optimise(density_stage(weights, priors, x), start, steps[1], _V_RATE)


@compiled("priors", "method", "steps")
def approximate_u(
    weights: Weights, priors: Priors, method: Method, steps: tuple[int, int], x: Array, v: Array
) -> Array:
    """Eq. 15 in a fixed number of `steps` (of ADMM, of Adam), for use inside a learning step."""
    if method == "auto" and is_tuned_for_u(priors):
        problem = admm_sparse.prepare(weights, priors)
        lasso, state = admm_sparse.begin(problem, priors, x, v)
        return admm_sparse.advance(problem, steps[0], lasso, state)[1]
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


def _u_rate(weights: Weights, v: Array) -> Array:
    return 0.2 * jnp.exp(log_scale(v, weights.B, weights.offset))


@compiled("priors")
def _adam_v(weights: Weights, priors: Priors, steps: ArrayLike, data: tuple, v: Array) -> tuple:
    v, gap = autodelta.improve(density_stage(weights, priors, *data), v, steps, _V_RATE)
    return v, v, gap


@compiled("priors")
def _adam_u(weights: Weights, priors: Priors, steps: ArrayLike, data: tuple, u: Array) -> tuple:
    x, v = data
    u, gap = autodelta.improve(sparse_stage(weights, priors, x, v), u, steps, _u_rate(weights, v))
    return u, u, gap
