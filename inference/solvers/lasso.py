"""The tuned solver of eq. 15: a few steps of ADMM, then an active set, then the proof."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, ArrayLike

from ...models import Priors
from ...models.fitted import Weights
from ..runtime.batches import Solution, in_batches, on_cpu
from ..runtime.compilation import compiled
from . import admm_sparse, interior_point
from .admm_sparse import Lasso, Problem, duality_gap

REFINEMENTS = 3


class Iterate(NamedTuple):
    """Codes, and the residual as it would be had they not been rounded to float32."""

    u: Any
    residual: Any
    correlation: Any
    gap: Any


def solve(
    weights: Weights, priors: Priors, x: np.ndarray, v: np.ndarray, tolerance: float
) -> Solution:
    problem = admm_sparse.prepare(weights, priors)
    rotation = np.asarray(problem.rotation, np.float64)
    D = rotation.T @ np.asarray(weights.A)
    gram = D.T @ D
    first_steps = _admm_steps(noise=np.diag(gram).mean() ** -0.5)
    finish, refine = (
        partial(_active_set_moves, gram.astype(real), min(D.shape), tolerance)
        for real in (np.float32, np.float64)
    )

    def solve_batch(x: np.ndarray, v: np.ndarray) -> Solution:
        lasso, near = _approach(problem, priors, first_steps, x, v)
        scale = np.asarray(lasso.scale)
        move, steps = finish(scale, Iterate(*map(np.asarray, near)))
        u, gap = map(np.array, _arrive(problem, lasso, near, move))

        # Float32 cannot prove the gap in loud segments.
        for _ in range(REFINEMENTS):
            rows = np.flatnonzero(~(gap <= tolerance))
            given = D, x[rows] @ rotation, scale[rows]
            exact = _measure(*given, u[rows])
            move, more = refine(scale[rows], exact)
            u[rows], _, _, gap[rows] = _move(*given, exact, move)
            steps[rows] += more
            if (gap <= tolerance).all():  # Not sooner, or a later call might have to compile this.
                break
        # The active set can stall 100 dB above the noise, if columns are nearly alike.
        for row in np.flatnonzero(~(gap <= tolerance)):
            given = D, x[row] @ rotation, scale[row]
            u[row], gap[row], steps_inside = interior_point.solve_lasso(*given, tolerance)
            steps[row] += steps_inside
        return Solution(u, np.maximum(gap, 0), first_steps + steps)

    return in_batches(solve_batch, x, v)


def _admm_steps(noise: float) -> int:
    """Under less noise more columns are active, and each change of them costs more."""
    if not on_cpu():
        return 500  # A GPU's steps cost next to nothing, and leave the host little to finish.
    return round(np.interp(np.log10(noise), [-3, -1], [120, 30]))


def _active_set_moves(
    gram: np.ndarray, rank: int, tolerance: float, scale: np.ndarray, at: Iterate
) -> tuple[np.ndarray, np.ndarray]:
    from .active_set import find_moves  # Numba is slow to import, and only u needs it.

    rows = np.flatnonzero(~(at.gap <= tolerance))
    move, steps = np.zeros(at.u.shape, gram.dtype), np.zeros(len(at.u), np.int32)
    u, weight, correlation = at.u[rows], 1 / scale[rows].astype(gram.dtype), at.correlation[rows]
    order = np.argsort(-np.abs(u) * weight)
    move[rows], steps[rows] = find_moves(gram, rank, weight, u, order, correlation)
    return move, steps


@compiled("priors")
def _approach(problem: Problem, priors: Priors, steps: ArrayLike, x: Array, v: Array) -> tuple:
    lasso = admm_sparse.pose(problem, priors, x, v)
    u = admm_sparse.iterate(problem, lasso, steps)
    return lasso, _measure(problem.dictionary, lasso.y, lasso.scale, u)


@compiled()
def _arrive(problem: Problem, lasso: Lasso, near: Iterate, move: Array) -> tuple[Array, Array]:
    u, _, _, gap = _move(problem.dictionary, lasso.y, lasso.scale, near, move)
    return u, gap


def _move(D: Any, y: Any, scale: Any, at: Iterate, move: Any) -> Iterate:
    return _measure(D, y, scale, (at.u + move).astype(np.float32), at.residual - move @ D.T)


def _measure(D: Any, y: Any, scale: Any, u: Any, residual: Any = None) -> Iterate:
    """For JAX or NumPy arrays."""
    residual = y - u @ D.T if residual is None else residual
    return Iterate(u, residual, residual @ D, duality_gap(D, y, scale, u, residual))
