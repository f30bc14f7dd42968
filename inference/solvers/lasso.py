"""The tuned solver of eq. 15: a few steps of ADMM, then an active set, then the proof."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, ArrayLike

from ..runtime.batches import Solution, on_cpu
from ..runtime.compilation import compiled
from . import admm_sparse, interior_point
from .admm_sparse import Lasso, Problem, duality_gap

REFINEMENTS = 3
"""The passes in double precision that a loud segment may take."""
GPU_STEPS = 500  # They cost next to nothing there, and leave the host little to finish.
CPU_STEPS = {1e-3: 120, 1e-1: 30}
"""By the noise's scale. Under less noise more columns are active, and each change costs more."""


class Iterate(NamedTuple):
    """Codes, and the residual as it would be had they not been rounded to float32."""

    u: Any
    residual: Any
    correlation: Any
    gap: Any


def solver(problem: Problem, A: ArrayLike, tolerance: float) -> Callable[..., Solution]:
    """A function from a batch of x, and the scale of each of its u, to their solution."""
    rotation = np.asarray(problem.rotation, np.float64)
    D = rotation.T @ np.asarray(A)
    gram = D.T @ D
    first_steps = _admm_steps(noise=np.diag(gram).mean() ** -0.5)
    finish, refine = (
        partial(_active_set_moves, gram.astype(real), min(D.shape), tolerance)
        for real in (np.float32, np.float64)
    )

    def solve(x: np.ndarray, scale: Any) -> Solution:
        lasso, near = _approach(problem, first_steps, x, scale)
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

    return solve


def _admm_steps(noise: float) -> int:
    if not on_cpu():
        return GPU_STEPS
    return round(np.interp(np.log(noise), np.log(list(CPU_STEPS)), list(CPU_STEPS.values())))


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


@compiled()
def _approach(problem: Problem, steps: ArrayLike, x: Array, scale: Array) -> tuple:
    lasso = admm_sparse.pose(problem, x, scale)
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
