"""What the samplers share: the loop of warm-up, thinning and kept draws, and its statistics."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from .hmc import Move

TARGET_ACCEPTANCE = 0.7
FIRST_STEP = 0.1
MOST_FORCE = 10.0  # Far from the posterior, a free fall would never be accepted.
DIVERGENT_ERROR = 1000  # As in NumPyro and Stan.


class Schedule(NamedTuple):
    """The transitions of warm-up and between draws, and how many draws are needed."""

    warmup: Any
    thin: Any
    needed: Any

    def left(self, index: ArrayLike) -> Array:
        """The share of warm-up that is still to come."""
        return jnp.maximum(self.warmup - index, 0) / jnp.maximum(self.warmup, 1)


class Start(NamedTuple):
    """Where one segment's chains stand."""

    latents: dict[str, Any]
    step_size: Any
    key: Any


def run(
    transition: Callable[[Array, Any], tuple[Any, dict[str, Array]]],
    first: Any,
    kept: Callable[[Any], Any],
    draws: int,
    schedule: Schedule,
) -> tuple[Any, dict[str, Array]]:
    """Call `transition(index, state) -> (state, statistics)`, on states with a row for each chain.

    Returns what is `kept` of the states, and the statistics, by chain and draw. A draw is
    `diverging` if any transition since the one before was. Draws past those needed are filler.
    """
    warmup, thin, needed = schedule
    shapes = jax.eval_shape(transition, jnp.int32(0), first)[1]
    blank = jax.tree.map(lambda shape: jnp.zeros(shape.shape, shape.dtype), shapes)

    def advance(index: Array, carry: tuple) -> tuple:
        state, statistics = transition(index, carry[0])
        return state, statistics | {"diverging": statistics["diverging"] | carry[1]["diverging"]}

    def draw(state: Any, index: Array) -> tuple:
        # One loop serves warm-up too, so that the transition is compiled once.
        stop = jnp.int32(warmup + (index + 1) * thin)
        start = jnp.int32(jnp.where(index < 0, 0, stop - thin))
        stop = jnp.where(index < needed, stop, start)
        state, statistics = jax.lax.fori_loop(start, stop, advance, (state, blank))
        return state, (kept(state), statistics)

    results: tuple = jax.lax.scan(draw, first, jnp.arange(-1, draws))[1]
    return jax.tree.map(lambda values: values[1:].swapaxes(0, 1), results)


def adapted(
    step_size: Array, chance: Array, warmup_left: Array, aim: float = TARGET_ACCEPTANCE
) -> Array:
    """Each chain's step size, under a gain that falls to zero as warm-up ends."""
    gain = 0.5 * warmup_left**2
    return step_size * jnp.exp(gain * (chance - aim)).astype(step_size.dtype)


def statistics(
    move: Move, log_density: Array, step_size: Array, leapfrogs: int
) -> dict[str, Array]:
    """Under ArviZ's names, for the state that the move has left."""
    return {
        "diverging": move.error > DIVERGENT_ERROR,
        "energy": (move.momentum**2).sum(axis=1) / 2 - log_density,
        "lp": log_density,
        "n_steps": jnp.full_like(step_size, leapfrogs),
        "step_size": step_size,
        "acceptance_rate": move.chance,
    }
