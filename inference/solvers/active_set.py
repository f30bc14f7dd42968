"""Finish weighted lassos exactly, from codes that already have nearly the right zeros.

ADMM finds all but a few of the non-zero coefficients in some 30 steps, and takes hundreds to settle
the rest. Lawson and Hanson's active-set method does that in a few moves. Each segment goes its own
way, so this is compiled by Numba and not by JAX. It proves nothing: the caller checks the gap.
"""

from typing import Any, NamedTuple

import numba
import numpy as np

from ..runtime.numba_cache import keep_compiled

ZERO, ONE = np.float32(0), np.float32(1)
# A column's novelty is the share of its power outside the span of the active ones. Under so many
# roundings it means nothing. One that must enter is given that, and the long move drops another.
NOVELTY_ROUNDINGS = 170
# A column may enter when its correlation with the residual exceeds its weight by more than rounding
# could. It does so at once if that excess is at least this share of the largest.
COMPANY = np.float32(0.5)

# Sums may be reordered, which vectorises them. Infinities and NaN keep their meaning.
# Inlining leaves one copy of each sum. Fresh and cached code would call different copies, whose
# orders differ, so a first run would round otherwise than later ones.
_compile = numba.njit(
    nogil=True, error_model="numpy", fastmath={"reassoc", "contract"}, forceinline=True
)


class Support(NamedTuple):
    """The active columns, and a lower triangle such that rootᵀ root inverts their Gram matrix.

    `root` is padded with zeros, so that loops can take whole blocks of 4 rows and 16 columns.
    """

    gram: np.ndarray
    columns: np.ndarray
    root: np.ndarray
    gathered: np.ndarray
    solved: np.ndarray
    least_novelty: Any


@_compile
def find_moves(
    gram: np.ndarray,
    rank: int,
    weight: np.ndarray,
    u: np.ndarray,
    order: np.ndarray,
    correlation: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's move from u to the optimum, and the steps that it took.

    `order` lists a row's coefficients from the largest, and `correlation` is that of each column
    with the residual. The move is kept apart from u, whose rounding would lose much of it. All
    work is in the precision of `gram`.
    """
    room, real = (rank | 15) + 17, gram.dtype
    root, vectors = np.zeros((room, room), real), np.zeros((2, room), real)
    least_novelty = real.type(NOVELTY_ROUNDINGS * np.finfo(real).eps)
    support = Support(gram, np.zeros(room, np.uint32), root, vectors[0], vectors[1], least_novelty)
    move, steps = np.zeros(u.shape, real), np.zeros(len(u), np.int32)
    for row in range(len(u)):
        steps[row] = _descend(
            support, rank, weight[row], u[row], order[row], correlation[row].copy(), move[row]
        )
    return move, steps


keep_compiled(find_moves)


@_compile
def _descend(
    support: Support,
    rank: int,
    weight: np.ndarray,
    u: np.ndarray,
    order: np.ndarray,
    correlation: np.ndarray,
    move: np.ndarray,
) -> int:
    columns, direction, n = support.columns, support.solved, len(u)
    sign, excess = np.zeros_like(move), np.zeros_like(move)
    counted = np.zeros_like(move)  # The part of the move that `correlation` allows for.
    entry, size = move.dtype.type(1 + np.finfo(move.dtype).eps ** 0.7), 0
    for j in order:
        if u[j] != 0 and size < rank and _enter(support, size, j, False):
            sign[j], size = np.sign(u[j]), size + 1
        else:
            move[j] = -u[j]
    _account(support.gram, move, counted, correlation)

    for step in range(1, 2 * n):  # noqa: B007 - returned
        # Go to the optimum with these signs. A coefficient that reaches zero on the way leaves.
        for j in range(n):
            excess[j] = correlation[j] - sign[j] * weight[j]
        while True:
            _solve(support, size, excess)
            length, blocked = ONE, -1
            for i in range(size):
                now = u[columns[i]] + move[columns[i]]
                if (now + length * direction[i]) * sign[columns[i]] < 0:
                    length, blocked = -now / direction[i], i
            for i in range(size):
                move[columns[i]] += length * direction[i]
                excess[columns[i]] *= ONE - length
            if blocked < 0:
                break
            move[columns[blocked]], sign[columns[blocked]] = -u[columns[blocked]], 0
            _leave(support, size, blocked)
            size -= 1
        _account(support.gram, move, counted, correlation)

        for j in range(n):
            excess[j] = abs(correlation[j]) * (ONE - abs(sign[j])) - entry * weight[j]
        worst, most = 0, ZERO
        for j in range(n):
            if excess[j] > most:
                worst, most = j, excess[j]
        if most == 0 or size > rank:
            break
        _enter(support, size, worst, True)
        sign[worst], size = np.sign(correlation[worst]), size + 1
        for j in range(n):
            near = excess[j] > COMPANY * most and j != worst
            if near and size < rank and _enter(support, size, j, False):
                sign[j], size = np.sign(correlation[j]), size + 1
    support.root[:size], support.gathered[:] = 0, 0
    return step


@_compile
def _solve(support: Support, size: int, values: np.ndarray) -> Any:
    """Set `solved` to G⁻¹b and return bᵀG⁻¹b, where b is the active part of `values`."""
    _, columns, root, b, solved, _ = support
    for i in range(size):
        b[i] = values[columns[i]]
    solved[:] = 0
    power = ZERO
    for row in range(0, size, 4):
        r0, r1, r2, r3 = root[row], root[row + 1], root[row + 2], root[row + 3]
        t0 = t1 = t2 = t3 = ZERO
        for i in range((row | 15) + 1):
            t0, t1 = t0 + r0[i] * b[i], t1 + r1[i] * b[i]
            t2, t3 = t2 + r2[i] * b[i], t3 + r3[i] * b[i]
        for i in range((row | 15) + 1):
            solved[i] += t0 * r0[i] + t1 * r1[i] + t2 * r2[i] + t3 * r3[i]
        power += t0 * t0 + t1 * t1 + t2 * t2 + t3 * t3
    return power


@_compile
def _enter(support: Support, size: int, column: int, forced: bool) -> bool:
    """Give `root` a row for the column, if it is novel enough or `forced`."""
    power = support.gram[column, column]
    novel = power - _solve(support, size, support.gram[column])
    least = support.least_novelty * power
    if not (forced or novel > least):
        return False
    row, diagonal = support.root[size], ONE / np.sqrt(max(novel, least))
    for i in range(size):
        row[i] = -diagonal * support.solved[i]
    row[size], support.columns[size] = diagonal, column
    return True


@_compile
def _leave(support: Support, size: int, place: int) -> None:
    """Rotate all of `root`'s column `place` into one row, and drop both."""
    _, columns, root, _, dropped, _ = support
    for i in range(len(dropped)):
        dropped[i] = root[place, i]
    for row in range(place + 1, size):
        old, new = root[row], root[row - 1]
        length = np.sqrt(old[place] * old[place] + dropped[place] * dropped[place])
        cos, sin = dropped[place] / length, old[place] / length
        for i in range((row | 15) + 1):
            new[i], dropped[i] = cos * old[i] - sin * dropped[i], sin * old[i] + cos * dropped[i]
        after = new[place:]
        for i in range(row + 1 - place):
            after[i] = after[i + 1]
        columns[row - 1] = columns[row]
    root[size - 1] = 0


@_compile
def _account(
    gram: np.ndarray, move: np.ndarray, counted: np.ndarray, correlation: np.ndarray
) -> None:
    """Bring the correlations up to date with the move."""
    moved, by = np.zeros(len(move) + 4, np.uint32), np.zeros(len(move) + 4, move.dtype)
    count = 0
    for j in range(len(move)):
        moved[count], by[count], counted[j] = j, move[j] - counted[j], move[j]
        count += by[count] != 0
    for k in range(0, count, 4):
        g0, g1, g2, g3 = gram[moved[k]], gram[moved[k + 1]], gram[moved[k + 2]], gram[moved[k + 3]]
        t0, t1, t2, t3 = by[k], by[k + 1], by[k + 2], by[k + 3]
        for j in range(len(move)):
            correlation[j] -= t0 * g0[j] + t1 * g1[j] + t2 * g2[j] + t3 * g3[j]
