"""Steps up the marginal likelihood of a complete code.

Its gradient is that of the joint density, averaged over the posterior of v. So every training
segment keeps a Markov chain, which takes one Hamiltonian move whenever a minibatch visits it. That
assumes nothing of the posterior's shape, and so serves any layer.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, ArrayLike
from scipy.special import logsumexp

from ...models.joint import Joint
from ..posterior import annealing, chains, complete, gaussians, hmc
from ..runtime.batches import in_batches
from ..runtime.compilation import compiled
from . import parameters
from .by_map import unit_columns
from .parameters import Free, Learner, Parameters

BATCH = 512
STEPS_PER_CALL = 50
LEAPFROGS = 6
FIRST_STEP = 0.25  # With those leapfrogs, a quarter of an orbit, which forgets its start.
BURN_IN_MOVES = 2
RATE = 0.01
RATE_OF_A = 0.3
MEMORY_STEPS = 10
LEAST_CURVATURE = 0.2
"""A rotation of two Gaussian sources of equal scale has none, and would take a boundless step."""
LARGEST_CHANGE = 0.1
"""Of a source by any other in one step."""
USUAL_SLOPE = 10
"""A chain whose squared slope is so many times the usual one has yet to find its posterior."""
SCORE_EFFORT = annealing.Effort(chains=12, variance=1.0, most_temperatures=32)


class Chains(NamedTuple):
    """Each training segment's v and step size."""

    v: Any
    step_size: Any


@dataclass(frozen=True)
class CompleteSteps:
    """Its memory is the chains, and their mean curvature, which serves as the mass matrix."""

    joint: Joint
    free: Free
    x: np.ndarray

    round_steps = 200
    held_out_segments = 512

    def begin(self) -> tuple[Chains, np.ndarray]:
        prior = gaussians.fit_prior(self.joint)
        first = in_batches(partial(_burn_in, self.joint, prior), self.x, size=BATCH)
        return first, np.asarray(_first_curvature(self.joint, prior))

    def advance(
        self, learner: Learner, memory: Any, rate: float, count: int, rng: np.random.Generator
    ) -> tuple[Learner, Any, Parameters]:
        pool, curvature, sums = jax.tree.map(np.array, memory[0]), memory[1], []
        size = STEPS_PER_CALL * BATCH
        for first in range(0, count, STEPS_PER_CALL):
            rows = np.resize(rng.permutation(len(self.x))[:size], (STEPS_PER_CALL, BATCH))
            batches = self.x[rows], Chains(*(part[rows] for part in pool))
            numbers = rate, min(STEPS_PER_CALL, count - first), rng.integers(2**31)
            learner, curvature, moved, total = _advance(
                self.free, self.joint, learner, curvature, *numbers, *batches
            )
            for part, new in zip(pool, moved, strict=True):
                part[rows] = new
            sums.append(jax.device_get(total))
        return learner, (pool, curvature), jax.tree.map(lambda *parts: sum(parts) / count, *sums)

    def log_evidence(self, joint: Joint, x: np.ndarray) -> np.ndarray:
        log_weights = annealing.complete_weights(joint, x, SCORE_EFFORT)
        return logsumexp(log_weights, axis=1) - np.log(SCORE_EFFORT.chains)


def relative_gradient(A: Array, u: Array, score: Array) -> Array:
    """The gradient in E of the mean log p(x), for u ↦ (I + E)u and unit columns of A.

    `score` is the gradient of the log density in u.
    """
    gradient = score.T @ u / len(u) + jnp.eye(len(A))
    return gradient - A.T @ A * jnp.diag(gradient)


@compiled()
def _first_curvature(joint: Joint, prior: gaussians.Gaussian) -> Array:
    return complete.guess(joint, prior, jnp.ones(len(joint.A))).precision


@compiled()
def _burn_in(joint: Joint, prior: gaussians.Gaussian, x: Array) -> Chains:
    u = x @ joint.projection()
    v, axes = complete.guess(joint, prior, u)

    def move(index: Array, state: Chains) -> Chains:
        return _move(joint, u, state, axes, jax.random.key(index))[0]

    return jax.lax.fori_loop(0, BURN_IN_MOVES, move, Chains(v, jnp.full(len(x), FIRST_STEP, "f4")))


def _move(joint: Joint, u: Array, state: Chains, axes: Array, key: Array) -> tuple[Chains, Array]:
    """The chains after one move, and the slope of the log density there, along the axes."""

    def log_density(z: Array) -> Array:
        return joint.log_density(state.v + z @ axes, u)

    here, size = hmc.evaluate(log_density, jnp.zeros_like(state.v)), state.step_size
    move = hmc.move(log_density, here, size[:, None], LEAPFROGS, key, most_force=chains.MOST_FORCE)
    size = jnp.minimum(size * jnp.exp(move.chance - chains.TARGET_ACCEPTANCE), FIRST_STEP)
    z = move.point.position
    return Chains(state.v + z @ axes, size), move.point.gradient - z


@compiled("free")
def _advance(
    free: Free,
    joint: Joint,
    learner: Learner,
    curvature: Array,
    rate: ArrayLike,
    count: ArrayLike,
    seed: ArrayLike,
    x: Array,
    pool: Chains,
) -> tuple[Learner, Array, Chains, Parameters]:
    """Take `count` steps. The last result is the sum of the parameters over them."""

    def step(index: Array, carry: tuple) -> tuple:
        learner, curvature, pool, total = carry
        now = parameters.constrained(joint, learner.parameters)
        u, root = x[index] @ now.projection(), jnp.linalg.cholesky(curvature)
        axes = jax.scipy.linalg.solve_triangular(root, jnp.eye(len(root)), lower=True)
        key = jax.random.fold_in(jax.random.key(seed), index)
        moved, slope = _move(now, u, jax.tree.map(lambda rows: rows[index], pool), axes, key)
        # Chains that are still far from their posterior count for less, in all that is learned.
        excess = (slope**2).sum(axis=1) / (USUAL_SLOPE * (len(root) + 2))
        weight = 1 / jnp.sqrt(jnp.maximum(excess, 1))
        slope = weight[:, None] * slope @ root.T
        curvature = optax.incremental_update(slope.T @ slope / BATCH, curvature, 1 / MEMORY_STEPS)

        def log_density(values: Parameters, u: Array) -> Array:
            return weight @ parameters.constrained(joint, values).log_density(moved.v, u)

        gradient, score = jax.grad(log_density, (0, 1))(learner.parameters, u)
        share = rate * parameters.warmed(learner)
        if free.A:
            learner = _step_A(learner, u, score, RATE_OF_A * share)
        learner = parameters.step(learner, gradient, RATE * share)
        pool = jax.tree.map(lambda rows, new: rows.at[index].set(new), pool, moved)
        return learner, curvature, pool, jax.tree.map(jnp.add, total, learner.parameters)

    zero = jax.tree.map(jnp.zeros_like, learner.parameters)
    return jax.lax.fori_loop(0, count, step, (learner, curvature, pool, zero))


def _step_A(learner: Learner, u: Array, score: Array, rate: Array) -> Learner:
    """Fisher scoring on each pair of sources, whose information is [[Iᵢⱼ, 1], [1, Iⱼᵢ]]."""
    A = learner.parameters.A
    learner = parameters.remember(learner, (score**2).T @ u**2 / len(u), MEMORY_STEPS)
    gradient, own = relative_gradient(A, u, score), learner.information
    own *= jnp.maximum((1 + LEAST_CURVATURE) / jnp.sqrt(own * own.T), 1)
    change = rate * (own.T * gradient - gradient.T) / (own * own.T - 1)
    A = unit_columns(A - A @ jnp.clip(change, -LARGEST_CHANGE, LARGEST_CHANGE))
    return learner._replace(parameters=learner.parameters._replace(A=A))
