"""NumPyro's NUTS on one segment, with its chains side by side."""

import jax
from jaxtyping import Array
from numpyro.infer.hmc import HMCState, hmc

from . import chains
from .chains import Schedule, Start
from .coordinates import Target

TARGET_ACCEPTANCE = 0.8
MOST_TREE_DEPTH = 9


def run_nuts(_: dict, draws: int, schedule: Schedule, target: Target, start: Start) -> tuple:
    """The latents and statistics, by chain and draw. Each chain adapts its own step size.

    The frame stands in for the mass matrix, so warm-up is short.
    """
    begin, advance = hmc(lambda position: -target.log_density(position[None])[0])

    def first(position: Array, key: Array) -> HMCState:
        options = {"adapt_step_size": False, "adapt_mass_matrix": False}
        return begin(position, 0, max_tree_depth=MOST_TREE_DEPTH, rng_key=key, **options)

    def transition(index: Array, state: tuple) -> tuple[tuple, dict[str, Array]]:
        states, size = state
        adaptation = states.adapt_state._replace(step_size=size)
        states = jax.vmap(advance)(states._replace(adapt_state=adaptation))
        tuned = chains.adapted(size, states.accept_prob, schedule.left(index), TARGET_ACCEPTANCE)
        return (states, tuned), {
            "diverging": states.diverging,
            "energy": states.energy,
            "lp": -states.potential_energy,
            "n_steps": states.num_steps,
            "step_size": size,
            "acceptance_rate": states.accept_prob,
        }

    starts = target.position(start.latents)
    states = jax.vmap(first)(starts, jax.random.split(start.key, len(starts))), start.step_size
    positions, statistics = chains.run(transition, states, lambda s: s[0].z, draws, schedule)
    return target.latents(positions), statistics
