"""NumPyro's NUTS on one segment, with its chains side by side."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike
from numpyro.infer.hmc import HMCState, hmc

from ...models import Priors
from ..runtime.compilation import compiled
from .coordinates import Target

TARGET_ACCEPTANCE = 0.8
MOST_TREE_DEPTH = 9


@compiled("priors", "warmup", "draws")
def run_nuts(
    priors: Priors,
    target: Target,
    first: dict,
    key: Array,
    warmup: int,
    draws: int,
    thin: ArrayLike,
) -> tuple[dict, dict]:
    """u and v, and statistics, by chain and draw. Each chain adapts its own step size.

    The frame stands in for the mass matrix, so warm-up is short.
    """
    begin, advance = hmc(lambda position: -target.log_density(priors, position[None])[0])

    def chain(start: Array, key: Array) -> tuple[Array, dict[str, Array]]:
        state = begin(
            start,
            warmup,
            step_size=0.1,
            adapt_mass_matrix=False,
            target_accept_prob=TARGET_ACCEPTANCE,
            max_tree_depth=MOST_TREE_DEPTH,
            rng_key=key,
        )

        def draw(state: HMCState, index: Array) -> tuple:
            def transition(_: int, carry: tuple) -> tuple:
                state = advance(carry[0])
                return state, carry[1] | state.diverging

            # One loop serves warm-up too, so that the sampler is compiled once.
            count = jnp.where(index < 0, warmup, thin)
            state, diverged = jax.lax.fori_loop(0, count, transition, (state, False))
            return state, (
                state.z,
                {
                    "diverging": diverged,
                    "energy": state.energy,
                    "lp": -state.potential_energy,
                    "n_steps": state.num_steps,
                    "step_size": state.adapt_state.step_size,
                    "acceptance_rate": state.accept_prob,
                },
            )

        kept: tuple = jax.lax.scan(draw, state, jnp.arange(-1, draws))[1]
        return jax.tree.map(lambda values: values[1:], kept)

    starts = target.position(**first)
    positions, statistics = jax.vmap(chain)(starts, jax.random.split(key, len(starts)))
    return target.latents(positions), statistics
