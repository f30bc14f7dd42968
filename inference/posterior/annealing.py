"""Annealed importance sampling, from each segment's Gaussian approximation to its posterior.

Each chain's log weight estimates log p(x), and is a lower bound on it in expectation.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike
from scipy.special import logsumexp

from ...models.joint import Joint
from ..runtime.batches import in_batches
from ..runtime.compilation import compiled
from . import hmc
from .coordinates import Target, Targets, target_finder


class Moves(NamedTuple):
    """The Hamiltonian move at each temperature, and the share of momentum that outlasts it."""

    leapfrogs: int
    first_step: float
    largest_step: float
    acceptance: float
    gain: float  # By which the step size follows the acceptance.
    persistence: float


MOVES = {True: Moves(3, 0.45, 0.5, 0.7, 0.25, 0.0), False: Moves(4, 0.12, 0.25, 0.8, 0.1, 0.8)}
"""By whether the code is complete. Tuned on speech. The cusps of an overcomplete u force short
steps, and momentum that lasts lets them add up to long paths."""
BATCH = {True: 32, False: 1}
PILOT_DRAWS = 64
LAG = 2
"""The variance of the log weights is about this times the pilot's, over the temperatures."""


class Effort(NamedTuple):
    """Each segment takes the temperatures that give its log weights this variance, up to a most."""

    chains: int
    most_temperatures: int
    variance: float = 0.0


def log_weights(
    joint: Joint,
    x: np.ndarray,
    effort: Effort,
    seed: int = 0,
    *,
    truth: dict[str, np.ndarray] | None = None,
    progress: bool = False,
) -> np.ndarray:
    """Log weights by segment and chain.

    Given the `truth` (u and v) from which x was simulated, annealing runs in reverse, and each is
    an upper bound in expectation.
    """
    find = target_finder(joint)
    anneal = partial(_weights, effort.chains, effort.most_temperatures, effort.variance, seed)
    return in_batches(
        lambda x, at, *rows: anneal(find(x, at), *rows),
        x,
        np.zeros((len(x), joint.n_density), "f4"),
        np.arange(1, len(x) + 1),
        truth and {site: truth[site] for site in "uv"},
        size=BATCH[joint.complete],
        progress="annealing" if progress else None,
    ).astype(float)


def log_mean(log_weights: np.ndarray) -> np.ndarray:
    """Each segment's estimate of log p(x)."""
    return logsumexp(log_weights, axis=1) - np.log(log_weights.shape[1])


@compiled("chains")
def _weights(
    chains: int,
    most_temperatures: ArrayLike,
    variance: ArrayLike,
    seed: int,
    targets: Targets,
    numbers: Array,
    truth: dict | None,
) -> Array:
    def one(target: Target, number: Array, truth: dict | None) -> Array:
        keys = jax.random.split(jax.random.fold_in(jax.random.key(seed), number))
        normal = jax.random.normal(keys[0], (PILOT_DRAWS + 2 * (chains + 1), len(target.inverse)))
        # The pilot's draws are not used again, or its choice would bias the weights.
        pilot, first, momentum = jnp.split(normal, [PILOT_DRAWS, PILOT_DRAWS + chains + 1])
        needed = LAG * (target.log_density(pilot) - hmc.log_normal(pilot)).var() / variance
        needed = jnp.clip(jnp.nan_to_num(jnp.ceil(needed), nan=jnp.inf), 1, most_temperatures)
        temperatures = jnp.where(number > 0, needed, 1).astype(int)  # Zero fills the last batch.
        if truth:
            first = target.position(jax.tree.map(lambda a: jnp.tile(a, (chains + 1, 1)), truth))
        return _anneal(target, first, momentum, temperatures, keys[1], reverse=bool(truth))

    return targets.map(one, numbers, truth, in_turn=True)


def _anneal(
    target: Target, first: Array, momentum: Array, temperatures: Array, key: Array, reverse: bool
) -> Array:
    """The log weights of HMC chains along N(0, I)^(1 − β) · p^β. One temperature is plain IS.

    The first chain only tunes the step size. If the others tuned it, their weights would be biased.
    """
    moves = MOVES[target.joint.complete]

    def transition(index: Array, carry: tuple) -> tuple:
        point, momentum, size, total = carry
        move = hmc.move(
            target.log_density,
            point,
            size,
            moves.leapfrogs,
            jax.random.fold_in(key, index),
            beta=1 - index / temperatures if reverse else index / temperatures,
            carried=(moves.persistence, momentum),
        )
        size *= jnp.exp(moves.gain * (move.chance[0] - moves.acceptance))
        total += move.point.excess - middle
        return move.point, move.momentum, jnp.minimum(size, moves.largest_step), total

    point = hmc.evaluate(target.log_density, first)
    middle = point.excess.max()  # Summed about this, the weights keep their precision.
    start = point, momentum, jnp.float32(moves.first_step), point.excess - middle
    return jax.lax.fori_loop(1, temperatures, transition, start)[3][1:] / temperatures + middle
