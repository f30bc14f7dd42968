"""Run the solver of each MAP stage: to convergence, for a budget, or for a learning step."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from ...models.joint import Joint
from ..runtime.batches import TOLERANCE, Solution, batch_size, in_batches, until_converged
from ..runtime.compilation import Function, compiled, remembered
from ..runtime.threads import one_blas_thread
from ..solvers import admm_sparse, autodelta, conjugate_gradient, lasso
from . import tuned
from .stages import density_energy, density_stage, sparse_stage
from .tuned import Method

# Steps between checks. They lengthen, since few segments are left by then.
_ADMM_ROUNDS = [14 * 2**doubling for doubling in range(10)]
_ADAM_ROUNDS = [64 * 2**doubling for doubling in range(8)]
_ADAM_OF_V = autodelta.Adam(0.4, 0.5, 0.6)  # Tuned on speech. A short memory settles into a cusp.
# Stop short of the tolerance, to leave room for the rounding of the gap itself.
_CERTIFIED = 0.9 * TOLERANCE
_ESTIMATED = 0.5 * TOLERANCE


@one_blas_thread()
def solve_v(
    joint: Joint,
    x: np.ndarray,
    start: np.ndarray,
    method: Method = "auto",
    budget: int | None = None,
    v_location: np.ndarray | None = None,
) -> Solution:
    """Eq. 14, to convergence or for `budget` iterations of conjugate gradient."""
    if not start.shape[1]:
        return _exact(start)
    location = np.zeros_like(start) if v_location is None else v_location
    if budget is not None:
        v = in_batches(partial(budgeted_v, joint, budget), x, start, location)
        optimum = solve_v(joint, x, v, method, None, location)
        energy = partial(in_batches, partial(density_energy, joint), x)
        gap = np.maximum(energy(v, location) - energy(optimum.code, location), 0) + optimum.gap
        return Solution(v, gap, np.full(len(x), budget, np.int32))
    if tuned.choose(joint, method).v:
        improve = partial(tuned.improve_v, joint, _problem_of_v(joint))
        return until_converged(improve, (x, location), start, _ADMM_ROUNDS, _CERTIFIED)
    return _by_adam(partial(_adam_v, joint), (x, location), start, _ADAM_ROUNDS)


@one_blas_thread()
def solve_u(joint: Joint, x: np.ndarray, v: np.ndarray, method: Method = "auto") -> Solution:
    """Eq. 15, to convergence."""
    if joint.complete:
        return _exact(in_batches(partial(first_u, joint), x, v))
    if tuned.choose(joint, method).u:
        solve = _lasso_solver(joint)
        return in_batches(lambda x, v: solve(x, tuned.lasso_scale(joint, v)), x, v)
    start = in_batches(partial(first_u, joint), x, v)
    return _by_adam(partial(_adam_u, joint), (x, v), start, _ADAM_ROUNDS[2:])


@compiled("by_admm", "steps")
def approximate_v(
    joint: Joint, by_admm: bool, steps: tuple[int, int], x: Array, start: Array
) -> Array:
    """Eq. 14 in a fixed number of `steps` (of ADMM, of Adam), for use inside a learning step."""
    if not start.shape[1]:
        return start
    if by_admm:
        return tuned.improve_v(joint, tuned.prepare_v(joint), steps[0], (x, 0.0), start)[0]
    return autodelta.optimise(density_stage(joint, x), start, steps[1], _ADAM_OF_V)


@compiled("by_admm", "steps")
def approximate_u(joint: Joint, by_admm: bool, steps: tuple[int, int], x: Array, v: Array) -> Array:
    """Eq. 15 in a fixed number of `steps` (of ADMM, of Adam), for use inside a learning step."""
    if by_admm:
        problem = tuned.prepare_u(joint)
        posed = admm_sparse.pose(problem, x, tuned.lasso_scale(joint, v))
        return admm_sparse.iterate(problem, posed, steps[0])
    adam = _adam_of_u(joint, v)
    return autodelta.optimise(sparse_stage(joint, x, v), first_u(joint, x, v), steps[1], adam)


@compiled()
def budgeted_v(
    joint: Joint, budget: ArrayLike, x: Array, start: Array, v_location: ArrayLike = 0.0
) -> Array:
    return conjugate_gradient.minimise(density_stage(joint.located(v_location), x), start, budget)


@compiled("steps")
def descent(joint: Joint, steps: int, x: Array, start: Array) -> Array:
    """The objective of eq. 14 at the start, and after each iteration of conjugate gradient."""
    energy = density_stage(joint, x)

    def step(search: conjugate_gradient.Search, _: None) -> tuple:
        return conjugate_gradient.iterate(energy, search, 1), search.energy

    return jax.lax.scan(step, conjugate_gradient.begin(energy, start), length=steps + 1)[1].T


@compiled()
def first_u(joint: Joint, x: Array, v: Array) -> Array:
    """A complete code's u. Otherwise the projection times the scales, sized to best fit x."""
    u = x @ joint.projection()
    if joint.complete:
        return u
    u *= joint.scale(v)
    u /= jnp.abs(u).max(1, keepdims=True) + 1e-30
    fitted = u @ joint.A.T
    return u * ((fitted * x).sum(1) / ((fitted**2).sum(1) + 1e-30))[:, None]


# A folder of short recordings would otherwise pose the same problems for each.
_problem_of_v = remembered(tuned.prepare_v)


@remembered
def _lasso_solver(joint: Joint) -> Function:
    return lasso.solver(tuned.prepare_u(joint), joint.A, _CERTIFIED)


def _exact(code: np.ndarray) -> Solution:
    return Solution(code, np.zeros(len(code), np.float32), np.zeros(len(code), np.int32))


def _by_adam(improve: Function, data: tuple, start: np.ndarray, rounds: list[int]) -> Solution:
    # Small batches, since the last rounds are long and have few segments.
    return until_converged(improve, data, start, rounds, _ESTIMATED, batch_size() // 4)


@compiled()
def _adam_v(joint: Joint, steps: ArrayLike, data: tuple, v: Array) -> tuple:
    x, location = data
    return autodelta.improve(density_stage(joint.located(location), x), v, steps, _ADAM_OF_V)


@compiled()
def _adam_u(joint: Joint, steps: ArrayLike, data: tuple, u: Array) -> tuple:
    x, v = data
    return autodelta.improve(sparse_stage(joint, x, v), u, steps, _adam_of_u(joint, v))


def _adam_of_u(joint: Joint, v: Array) -> autodelta.Adam:
    return autodelta.Adam(0.2 * joint.scale(v), 0.8, 0.9)
