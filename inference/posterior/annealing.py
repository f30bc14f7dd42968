"""Annealed importance sampling, from each segment's Gaussian approximation to its posterior.

Each chain's log weight estimates log p(x), and is a lower bound on it in expectation.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike
from tqdm import tqdm

from ...models.joint import Joint
from ..runtime.batches import in_batches
from ..runtime.compilation import compiled, single_precision
from ..runtime.threads import side_by_side
from . import hmc
from .chains import TARGET_ACCEPTANCE
from .coordinates import Target, complete_frames, find_target
from .gaussians import Gaussian, fit_prior


class Moves(NamedTuple):
    """The Hamiltonian move at each temperature, and how closely the first temperatures lie."""

    leapfrogs: int
    first_step: float
    largest_step: float
    ladder_power: float


# Tuned on speech. A complete code's frame fits so well that short paths and even steps serve.
OVERCOMPLETE_MOVES = Moves(leapfrogs=16, first_step=0.05, largest_step=0.25, ladder_power=2)
OVERCOMPLETE_CHAINS = 3
COMPLETE_MOVES = Moves(leapfrogs=3, first_step=0.45, largest_step=0.5, ladder_power=1)
COMPLETE_BATCH = 32
PILOT_DRAWS = 64
LAG = 4
"""The variance of the log weights is about this times the pilot's, over the temperatures."""


class Effort(NamedTuple):
    """A complete code's chains, and the variance of their log weights that annealing aims for."""

    chains: int
    variance: float
    most_temperatures: int


def overcomplete_weights(
    joint: Joint,
    x: np.ndarray,
    temperatures: int,
    seed: int = 0,
    truth: dict[str, np.ndarray] | None = None,
    progress: bool = False,
) -> np.ndarray:
    """Log weights by segment and chain.

    Given the `truth` (u and v) from which x was simulated, annealing runs in reverse, and each is
    an upper bound in expectation.
    """
    prior, count = jax.device_get(fit_prior(joint)), OVERCOMPLETE_CHAINS + 1

    @single_precision
    def one(index: int) -> np.ndarray:
        start_key, key = jax.random.split(jax.random.fold_in(jax.random.key(seed), index))
        target = find_target(joint, prior, x[index], np.zeros(joint.n_density, "f4"))
        if truth is None:
            first = jax.random.normal(start_key, (count, len(target.frame.mean)))
            return np.asarray(_anneal(OVERCOMPLETE_MOVES, target, first, temperatures, key))
        first = _positions(target, *(np.tile(truth[site][index], (count, 1)) for site in "uv"))
        return -np.asarray(_anneal(OVERCOMPLETE_MOVES, target, first, temperatures, key, True))

    results = side_by_side(one, range(len(x)))
    bar = tqdm(results, "annealing", len(x), unit="segment", disable=not progress)
    return np.array(list(bar), float)


def complete_weights(joint: Joint, x: np.ndarray, effort: Effort, seed: int = 0) -> np.ndarray:
    """Log weights by segment and chain. Each segment gets as many temperatures as it needs."""
    given = effort.chains, joint, fit_prior(joint), float(effort.variance), effort[2], seed
    weigh = partial(_complete_weights, *given)
    return in_batches(weigh, x, np.arange(1, len(x) + 1), size=COMPLETE_BATCH).astype(float)


@compiled("chains")
def _complete_weights(
    chains: int,
    joint: Joint,
    prior: Gaussian,
    variance: ArrayLike,
    most_temperatures: ArrayLike,
    seed: int,
    x: Array,
    numbers: Array,
) -> Array:
    def one(item: tuple) -> Array:
        x, number, frame, known = item
        target = Target(joint, x, frame, known=known)
        keys = jax.random.split(jax.random.fold_in(jax.random.key(seed), number), 3)
        # The pilot's draws are not used again, or its choice would bias the weights.
        pilot = jax.random.normal(keys[0], (PILOT_DRAWS, joint.n_density))
        needed = LAG * (target.log_density(pilot) - hmc.log_normal(pilot)).var() / variance
        needed = jnp.clip(jnp.nan_to_num(jnp.ceil(needed), nan=jnp.inf), 1, most_temperatures)
        first = jax.random.normal(keys[1], (chains + 1, joint.n_density))
        temperatures = jnp.where(number > 0, needed, 1).astype(int)  # Zero fills the last batch.
        return _anneal(COMPLETE_MOVES, target, first, temperatures, keys[2])

    return jax.lax.map(one, (x, numbers, *complete_frames(joint, prior, x)))


@compiled()
def _positions(target: Target, u: Array, v: Array) -> Array:
    return target.position(u, v)


@compiled("moves")
def _anneal(
    moves: Moves,
    target: Target,
    first: Array,
    temperatures: ArrayLike,
    key: Array,
    reverse: ArrayLike = False,
) -> Array:
    """The log weights of HMC chains along N(0, I)^(1 − β) · p^β. One temperature is plain IS.

    The first chain only tunes the step size. If the others tuned it, their weights would be biased.
    """

    def beta(index: ArrayLike) -> Array:
        return (
            jnp.where(reverse, 1 - index / temperatures, index / temperatures) ** moves.ladder_power
        )

    def transition(index: Array, carry: tuple) -> tuple:
        point, size, log_weights = carry
        own_key = jax.random.fold_in(key, index)
        move = hmc.move(target.log_density, point, size, moves.leapfrogs, own_key, beta=beta(index))
        size *= jnp.exp(0.25 * (move.chance[0] - TARGET_ACCEPTANCE))
        log_weights += (beta(index + 1) - beta(index)) * (move.point.excess - middle)
        return move.point, jnp.minimum(size, moves.largest_step), log_weights

    point = hmc.evaluate(target.log_density, first)
    middle = jnp.median(point.excess)  # Summed about this, the weights keep their precision.
    start = point, jnp.float32(moves.first_step), (beta(1) - beta(0)) * (point.excess - middle)
    log_weights = jax.lax.fori_loop(1, temperatures, transition, start)[2]
    return log_weights[1:] + (beta(temperatures) - beta(0)) * middle
