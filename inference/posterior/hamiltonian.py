"""Hamiltonian Monte Carlo with short paths of one length, for the v of a complete code.

In the frame of its own Gaussian that posterior is so round that NUTS's trees would be wasted.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from ..runtime.compilation import compiled
from . import chains, hmc
from .coordinates import Target

LEAPFROGS = 8


@compiled("draws")
def run_hmc(
    target: Target, first: dict, key: Array, warmup: ArrayLike, draws: int, thin: ArrayLike
) -> tuple[dict, dict]:
    """u and v, and statistics, by chain and draw. Each chain adapts its own step size."""

    def transition(index: Array, state: tuple) -> tuple:
        (point, size), own_key = state, jax.random.fold_in(key, index)
        move = hmc.move(
            target.log_density,
            point,
            size[:, None],
            LEAPFROGS,
            own_key,
            most_force=chains.MOST_FORCE,
        )
        state = move.point, chains.adapted(size, move, index, warmup)
        return state, chains.statistics(move, size, LEAPFROGS)

    point = hmc.evaluate(target.log_density, target.position(**first))
    start = point, jnp.full_like(point.excess, chains.FIRST_STEP)
    positions, statistics = chains.run(
        transition, start, lambda state: state[0].position, warmup, draws, thin
    )
    return target.latents(positions), statistics
