"""NumPyro's NUTS on one segment, with its chains side by side."""

import jax
from jaxtyping import Array, ArrayLike
from numpyro.infer.hmc import HMCState, hmc

from ..runtime.compilation import compiled
from . import chains
from .coordinates import Target

TARGET_ACCEPTANCE = 0.8
MOST_TREE_DEPTH = 9


@compiled("warmup", "draws")
def run_nuts(
    target: Target, first: dict, key: Array, warmup: int, draws: int, thin: ArrayLike
) -> tuple[dict, dict]:
    """u and v, and statistics, by chain and draw. Each chain adapts its own step size.

    The frame stands in for the mass matrix, so warm-up is short.
    """
    begin, advance = hmc(lambda position: -target.log_density(position[None])[0])

    def start(position: Array, key: Array) -> HMCState:
        return begin(
            position,
            warmup,
            step_size=chains.FIRST_STEP,
            adapt_mass_matrix=False,
            target_accept_prob=TARGET_ACCEPTANCE,
            max_tree_depth=MOST_TREE_DEPTH,
            rng_key=key,
        )

    def transition(_: Array, states: HMCState) -> tuple[HMCState, dict[str, Array]]:
        states = jax.vmap(advance)(states)
        return states, {
            "diverging": states.diverging,
            "energy": states.energy,
            "lp": -states.potential_energy,
            "n_steps": states.num_steps,
            "step_size": states.adapt_state.step_size,
            "acceptance_rate": states.accept_prob,
        }

    starts = target.position(**first)
    states = jax.vmap(start)(starts, jax.random.split(key, len(starts)))
    positions, statistics = chains.run(transition, states, lambda s: s.z, warmup, draws, thin)
    return target.latents(positions), statistics
