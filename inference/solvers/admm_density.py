"""The tuned solver of eq. 14, for Laplace priors.

It minimises Σ η + |ũ| exp(−η) + |v| / μ with η = b₀ + Bv. ADMM splits off both η and v, which
leaves one small linear system that all segments share, and two steps that act on single numbers.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.special import xlogy
from jaxtyping import Array, ArrayLike

from ...models import Priors
from ...models.fitted import Weights
from ...models.hierarchical import LOG_SCALE_BOUND
from ..runtime.compilation import compiled
from .shrinkage import shrink

PENALTY = 1.0  # The mean curvature in η at the optimum.
RELAXATION = 1.6


class Problem(NamedTuple):
    """What all segments share."""

    weights: Weights
    mu: Array
    penalty: Array
    from_log_scale: Array
    from_code: Array
    pseudo_inverse: Array


@compiled("priors")
def prepare(weights: Weights, priors: Priors) -> Problem:
    B = weights.B
    gram = PENALTY * B.T @ B
    penalty = 0.35 * jnp.diag(gram) + 0.01  # The constant keeps a dead column solvable.
    inverse = jnp.linalg.inv(gram + jnp.diag(penalty))
    mu = jnp.broadcast_to(priors.v.scale, penalty.shape)
    pseudo_inverse = jnp.linalg.inv(gram + 1e-5 * jnp.diag(penalty)) @ (PENALTY * B.T)
    return Problem(
        weights, mu, penalty, PENALTY * B @ inverse, penalty[:, None] * inverse, pseudo_inverse
    )


@compiled("priors")
def improve(
    problem: Problem, priors: Priors, steps: ArrayLike, data: tuple, start: Array
) -> tuple[Array, Array]:
    """v after so many steps, and its gap. `data` is x and the location of v's prior."""
    (A, B, offset), (x, location) = problem.weights, data
    threshold = 1 / (problem.mu * problem.penalty)
    # The log size of each projection over its scale at v's location, from which v is counted here.
    target = jnp.log(jnp.abs(x @ A) / priors.u.scale + 1e-30) - offset
    target -= (location + jnp.zeros_like(start)) @ B.T
    start -= location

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
    return v + location, _duality_gap(problem, target, v)


def _duality_gap(problem: Problem, target: Array, v: Array) -> Array:
    """A bound on the distance to the optimum, as a sum of terms that cannot cancel."""
    _, B, offset = problem.weights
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
    inside = (jnp.abs(offset + Bv) < LOG_SCALE_BOUND).all(1)
    return jnp.where(inside, jnp.maximum(gap, 0), jnp.inf)
