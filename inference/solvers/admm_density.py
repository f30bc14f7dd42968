"""The tuned solver of eq. 14, for the paper's layer under Laplace priors.

It minimises Σ Bv + exp(target − Bv) + |v| / μ, where `target` is the log of each |ũ| over its scale
at v = 0. ADMM splits off both Bv and v, which leaves one small linear system that all segments
share, and two steps that act on single numbers.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.special import xlogy
from jaxtyping import Array, ArrayLike

from .shrinkage import shrink

PENALTY = 1.0  # The mean curvature in Bv at the optimum.
# These three are tuned on speech, so that 14 steps prove the gap.
CODE_PENALTY_SHARE = 0.35
RELAXATION = 1.6
LEAST_CURVATURE = 1.5  # In units of 1/μ². The prior decides the v of a weak column.
LEAST_CODE_PENALTY = 0.01  # Keeps a dead column solvable under a wide prior.


class Problem(NamedTuple):
    """What all segments share."""

    B: Array
    mu: Array
    penalty: Array
    from_log_scale: Array
    from_code: Array
    pseudo_inverse: Array


def objective(B: Array, mu: Array, target: Array, v: Array) -> Array:
    return (v @ B.T + jnp.exp(target - v @ B.T)).sum(1) + (jnp.abs(v) / mu).sum(1)


def prepare(B: Array, mu: ArrayLike) -> Problem:
    gram = PENALTY * B.T @ B
    curvature = jnp.maximum(jnp.diag(gram), LEAST_CURVATURE / mu**2)
    penalty = CODE_PENALTY_SHARE * curvature + LEAST_CODE_PENALTY
    inverse = jnp.linalg.inv(gram + jnp.diag(penalty))
    pseudo_inverse = jnp.linalg.inv(gram + 1e-5 * jnp.diag(penalty)) @ (PENALTY * B.T)
    maps = PENALTY * B @ inverse, penalty[:, None] * inverse, pseudo_inverse
    return Problem(B, jnp.broadcast_to(mu, penalty.shape), penalty, *maps)


def improve(problem: Problem, steps: ArrayLike, target: Array, start: Array) -> tuple[Array, Array]:
    """v after so many steps, and its gap."""
    B, threshold = problem.B, 1 / (problem.mu * problem.penalty)

    def step(_: int, state: tuple) -> tuple:
        anchor, eta, code_anchor = state
        # One Newton step on the proximal problem, whose answer lies between its two pulls.
        ratio = jnp.exp(jnp.minimum(target - eta, 30))
        eta -= (1 - ratio + PENALTY * (eta - anchor)) / (ratio + PENALTY)
        eta = jnp.clip(eta, jnp.minimum(anchor, target), jnp.maximum(anchor, target))
        sparse = shrink(code_anchor, threshold)
        v = (2 * eta - anchor) @ problem.from_log_scale
        v += (2 * sparse - code_anchor) @ problem.from_code
        return anchor + RELAXATION * (v @ B.T - eta), eta, code_anchor + RELAXATION * (v - sparse)

    Bv = start @ B.T
    state = jax.lax.fori_loop(0, steps, step, (Bv, jnp.maximum(Bv, target - 1), start))
    v = shrink(state[2], threshold)
    return v, _duality_gap(problem, target, v)


def _duality_gap(problem: Problem, target: Array, v: Array) -> Array:
    """A bound on the distance to the optimum, as a sum of terms that cannot cancel."""
    B = problem.B
    Bv = v @ B.T
    ratio = jnp.exp(target - Bv)
    gradient, limit = (1 - ratio) @ B, 1 / problem.mu
    # At the optimum the dual is `ratio`. Move it to meet the optimality conditions, then shrink
    # it until it surely is feasible.
    optimal = jnp.where(v == 0, jnp.clip(gradient, -limit, limit), -jnp.sign(v) * limit)
    dual = jnp.maximum(ratio + (gradient - optimal) @ problem.pseudo_inverse, 0)
    gradient = (1 - dual) @ B
    feasible = 1 / jnp.max(jnp.abs(gradient) / limit, axis=1, keepdims=True, initial=1)
    dual += (1 - feasible) * (1 - dual)
    gap = (ratio - dual + xlogy(dual, dual) - dual * (target - Bv)).sum(1)
    gap += (jnp.abs(v) / problem.mu + feasible * v * gradient).sum(1)
    return jnp.maximum(gap, 0)
