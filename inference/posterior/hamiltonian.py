"""Hamiltonian Monte Carlo with short paths of one length, for the v of a complete code.

In the frame of its own Gaussian that posterior is so round that NUTS's trees would be wasted.
"""

import jax
from jaxtyping import Array

from . import chains, hmc
from .chains import Schedule, Start
from .coordinates import Target

LEAPFROGS = 4


def run_hmc(_: dict, draws: int, schedule: Schedule, target: Target, start: Start) -> tuple:
    """v, and statistics, by chain and draw. Each chain adapts its own step size."""

    def transition(index: Array, state: tuple) -> tuple:
        (point, size), key = state, jax.random.fold_in(start.key, index)
        move = hmc.move(
            target.log_density, point, size[:, None], LEAPFROGS, key, most_force=chains.MOST_FORCE
        )
        state = move.point, chains.adapted(size, move.chance, schedule.left(index))
        return state, chains.statistics(move, move.point.log_density, size, LEAPFROGS)

    first = hmc.evaluate(target.log_density, target.position(start.latents)), start.step_size
    positions, statistics = chains.run(transition, first, lambda s: s[0].position, draws, schedule)
    return target.latents(positions), statistics
