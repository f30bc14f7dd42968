"""Finish, in double precision, the rare weighted lassos on which the active set stalls."""

import numpy as np
import scipy.linalg

from .admm_sparse import duality_gap

MOST_STEPS = 60


def solve_lasso(
    D: np.ndarray, y: np.ndarray, scale: np.ndarray, tolerance: float
) -> tuple[np.ndarray, float, int]:
    """Minimise ½|y − Du|² + Σ|u| / scale for one segment. Return u, its gap and the steps taken.

    Mehrotra's predictor-corrector method takes about 15 steps however loud the segment is. It
    writes u / scale as the difference of two positive `parts`, with a `slack` in the dual for each.
    """
    D, y, scale = (np.asarray(array, np.float64) for array in (D, y, scale))
    scaled, sign = D * scale, np.array([[1.0], [-1.0]])
    parts, slack, dual = np.ones((2, len(scale))), np.ones((2, len(scale))), np.zeros(len(y))
    best = np.zeros(len(scale), np.float32), np.inf
    for step in range(1, MOST_STEPS + 1):  # noqa: B007 - returned
        normal = scaled * np.sqrt((parts / slack).sum(0))
        factor = scipy.linalg.lu_factor(normal @ normal.T + np.eye(len(y)), check_finite=False)
        residual = y - scaled @ (parts[0] - parts[1]) - dual
        product = parts * slack
        aim = -product
        for corrector in (False, True):
            right = residual - scaled @ (sign * aim / slack).sum(0)
            dual_move = scipy.linalg.lu_solve(factor, right, check_finite=False)
            slack_move = -sign * (dual_move @ scaled)
            parts_move = (aim - parts * slack_move) / slack
            length = 0.99 / max(0.99, (-parts_move / parts).max(), (-slack_move / slack).max())
            new_parts, new_slack = parts + length * parts_move, slack + length * slack_move
            if not corrector:
                centring = ((new_parts * new_slack).mean() / product.mean()) ** 3
                aim += centring * product.mean() - parts_move * slack_move
        parts, slack, dual = new_parts, new_slack, dual + length * dual_move
        # A coefficient is zero at the optimum when neither of its dual constraints is tight.
        u = np.where((parts > slack).any(0), scale * (parts[0] - parts[1]), 0).astype(np.float32)
        gap = float(duality_gap(D, y, scale, u, dual))
        if gap < best[1]:
            best = u, gap
        if gap <= tolerance or not product.mean() > 1e-18:
            break
    return *best, step
