"""Steps up the marginal likelihood of a complete code.

Its gradient is that of the joint density, averaged over the posterior of v. So every training
segment keeps a Markov chain, which takes one Hamiltonian move whenever a minibatch visits it. That
assumes nothing of the posterior's shape, and so serves any layer.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, ArrayLike

from ...models.joint import Joint
from ..posterior import annealing, chains, complete, gaussians, hmc
from ..posterior.gaussians import Gaussian
from ..runtime.batches import in_batches
from ..runtime.compilation import compiled
from . import parameters
from .by_map import unit_columns
from .parameters import Free, Learner, Parameters, Rates

BATCH = 512
STEPS_PER_CALL = 50
LEAPFROGS = 7
# A chain that lags behind the weights only slows them, but one that overshoots drives them away.
# So a path stops short of a quarter of an orbit, and the control variate acts only in part.
LARGEST_STEP = 1.4 / LEAPFROGS
CONTROL_SHARE = 0.9
ACCEPTANCE = 0.75
BURN_IN_MOVES = 3
# The rates are tuned on speech. Faster ones gain more at first, and less in the end.
RATES = Rates(layer=0.015, priors=0.01)
RATE_OF_A = 0.15
MEMORY_STEPS = 10
MEMORY_STEPS_OF_A = 30  # Its information has heavy tails, so this grows as the rate falls.
LEAST_CURVATURE = 0.2
"""A rotation of two Gaussian sources of equal scale has none, and would take a boundless step."""
LARGEST_CHANGE = 0.1
"""Of a source by any other in one step."""
MOST_PULL = 3e5
"""Of one segment on A: about its loudest source over its quietest. Speech stays far under it. A few
segments beyond it would hold all the information, and stall learning from the rest."""
USUAL_SLOPE = 10
"""A chain whose squared slope is so many times the usual one has yet to find its posterior."""
SCORE_EFFORT = annealing.Effort(chains=12, variance=2.0, most_temperatures=64)


class Tuning(NamedTuple):
    """What all chains share. Tuning each by its own history would bias it."""

    curvature: Any  # The mean over segments, which serves as the mass matrix.
    coupling: Any  # The mean product of the gradients in v and in log λ.
    step_size: Any


@dataclass(frozen=True)
class CompleteSteps:
    """Its memory is each training segment's v, and the chains' tuning."""

    joint: Joint
    free: Free
    x: np.ndarray

    round_steps = 300
    held_out_segments = 512

    def begin(self) -> tuple[np.ndarray, Tuning]:
        prior, numbers = gaussians.fit_prior(self.joint), np.arange(len(self.x))
        v = in_batches(partial(_burn_in, self.joint, prior), self.x, numbers, size=BATCH)
        return v, jax.device_get(_first_tuning(self.joint, prior))

    def advance(
        self, learner: Learner, memory: Any, rate: float, count: int, rng: np.random.Generator
    ) -> tuple[Learner, Any, Parameters]:
        v, tuning, sums = np.array(memory[0]), memory[1], []
        shape = math.ceil(count / STEPS_PER_CALL), STEPS_PER_CALL, BATCH
        for call, rows in enumerate(np.resize(rng.permutation(len(v)), shape)):
            steps, seed = min(STEPS_PER_CALL, count - call * STEPS_PER_CALL), rng.integers(2**31)
            given = self.free, self.joint, learner, tuning, rate, steps, seed, self.x[rows], v[rows]
            learner, tuning, moved, total = jax.device_get(_advance(*given))
            v[rows[:steps]] = moved[:steps]
            sums.append(total)
        return learner, (v, tuning), jax.tree.map(lambda *parts: sum(parts) / count, *sums)

    def log_evidence(self, joint: Joint, x: np.ndarray) -> np.ndarray:
        return annealing.log_mean(annealing.log_weights(joint, x, SCORE_EFFORT))


def relative_gradient(A: Array, u: Array, score: Array, share: ArrayLike = 1.0) -> Array:
    """The gradient in E of the mean log p(x), for u ↦ (I + E)u and unit columns of A.

    `score` is the gradient of the log density in u. If its rows are weighted, `share` is their
    mean weight.
    """
    gradient = score.T @ u / len(u) + share * jnp.eye(len(A))
    return gradient - A.T @ A * jnp.diag(gradient)


@compiled()
def _first_tuning(joint: Joint, prior: Gaussian) -> Tuning:
    curvature = complete.guess(joint, prior, jnp.ones(len(joint.A))).precision
    return Tuning(curvature, jnp.zeros((len(curvature), len(joint.A))), jnp.float32(LARGEST_STEP))


@compiled()
def _burn_in(joint: Joint, prior: Gaussian, x: Array, numbers: Array) -> Array:
    u, key = x @ joint.projection(), jax.random.key(numbers[0])
    v, axes = complete.guess(joint, prior, u)

    def move(index: Array, v: Array) -> Array:
        return _move(joint, u, Gaussian(v, axes), LARGEST_STEP, jax.random.fold_in(key, index))[0]

    return jax.lax.fori_loop(0, BURN_IN_MOVES, move, v + jax.random.normal(key, v.shape) @ axes)


def _move(
    joint: Joint, u: Array, frame: Gaussian, step_size: ArrayLike, key: Array
) -> tuple[Array, hmc.Move]:
    """One move from each row of the frame's mean."""

    def log_density(z: Array) -> Array:
        return joint.log_density(frame.mean + z @ frame.axes, u)

    here = hmc.evaluate(log_density, jnp.zeros_like(frame.mean))
    size = step_size * _settledness(here.slope)[:, None]
    move = hmc.move(log_density, here, size, LEAPFROGS, key, most_force=chains.MOST_FORCE)
    return frame.mean + move.point.position @ frame.axes, move


def _control(joint: Joint, frame: Gaussian, slope: Array, coupling: Array, key: Array) -> Array:
    """For each row, a term whose mean over its posterior is zero by Stein's identity.

    Its gradient in the weights follows the part of theirs that moving v would undo. Left in, that
    part would multiply the slightest lag of the chains by how well the data determine v.
    """
    weights, probe = frame.axes @ coupling, jax.random.rademacher(key, slope.shape, slope.dtype)
    value, change = jax.jvp(lambda v: jnp.log(joint.scale(v)), (frame.mean,), (probe @ frame.axes,))
    return (slope @ weights * value + probe @ weights * change).sum(axis=1)


def _settledness(slope: Array) -> Array:
    """1, but for a chain on a slope so steep that it has yet to find its posterior."""
    excess = (slope**2).sum(axis=1) / (USUAL_SLOPE * (slope.shape[1] + 2))
    return jnp.maximum(excess, 1) ** -0.5


@compiled("free")
def _advance(
    free: Free,
    joint: Joint,
    learner: Learner,
    tuning: Tuning,
    rate: Array,
    count: ArrayLike,
    seed: ArrayLike,
    x: Array,
    v: Array,
) -> tuple[Learner, Tuning, Array, Parameters]:
    """Take `count` steps. The last result is the sum of the parameters over them."""

    def step(index: Array, carry: tuple) -> tuple:
        learner, tuning, v, total = carry
        now = parameters.constrained(joint, learner.parameters)
        u, axes = x[index] @ now.projection(), gaussians.inverse_root(tuning.curvature)
        keys = jax.random.split(jax.random.fold_in(jax.random.key(seed), index))
        moved, move = _move(now, u, Gaussian(v[index], axes), tuning.step_size, keys[0])
        weight, slope = _settledness(move.point.slope), move.point.slope

        def log_density(values: Parameters, u: Array) -> Array:
            model = parameters.constrained(joint, values)
            control = _control(model, Gaussian(moved, axes), slope, tuning.coupling, keys[1])
            return weight @ (model.log_density(moved, u) - CONTROL_SHARE * control)

        gradient, score = jax.grad(log_density, (0, 1))(learner.parameters, u)
        in_v = weight[:, None] * solve_triangular(axes, slope.T, lower=True).T
        products = in_v.T @ in_v / BATCH, in_v.T @ (-u * score - weight[:, None]) / BATCH
        step_size = tuning.step_size * jnp.exp((move.chance.mean() - ACCEPTANCE) / 2)
        means = optax.incremental_update(products, tuning[:2], 1 / MEMORY_STEPS)
        tuning = Tuning(means[0], means[1], jnp.minimum(step_size, LARGEST_STEP))
        # Noise in A leaks loud sources into quiet ones, which shrinks B. So its rate falls the
        # faster, and the layer's stays high enough to make up for that.
        share = parameters.warmed(learner)
        if free.A:
            of_A = RATE_OF_A * learner.released * share * rate**1.5, MEMORY_STEPS_OF_A / rate**2
            learner = _step_A(learner, u, score, *of_A)
        learner = parameters.step(learner, gradient, RATES, share * rate**0.5)
        total = jax.tree.map(jnp.add, total, learner.parameters)
        return learner, tuning, v.at[index].set(moved), total

    zero = jax.tree.map(jnp.zeros_like, learner.parameters)
    return jax.lax.fori_loop(0, count, step, (learner, tuning, v, zero))


def _step_A(learner: Learner, u: Array, score: Array, rate: Array, memory: Array) -> Learner:
    """Fisher scoring on each pair of sources, whose information is [[Iᵢⱼ, 1], [1, Iⱼᵢ]]."""
    A = learner.parameters.A
    weight = 1 / jnp.maximum(jnp.abs(score).max(axis=1) * jnp.abs(u).max(axis=1) / MOST_PULL, 1)
    score *= weight[:, None]
    learner = parameters.remember(learner, (score**2).T @ u**2 / len(u), memory)
    gradient, own = relative_gradient(A, u, score, weight.mean()), learner.information
    own *= jnp.maximum((1 + LEAST_CURVATURE) / jnp.sqrt(own * own.T), 1)
    change = rate * (own.T * gradient - gradient.T) / (own * own.T - 1)
    A = unit_columns(A - A @ jnp.clip(change, -LARGEST_CHANGE, LARGEST_CHANGE))
    return learner._replace(parameters=learner.parameters._replace(A=A))
