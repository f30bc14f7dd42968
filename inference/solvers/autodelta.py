"""MAP under any priors, by AutoDelta and SVI."""

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike
from numpyro.infer import SVI, Trace_ELBO, init_to_value
from numpyro.infer.autoguide import AutoDelta

from ..coding.stages import Stage

FINAL_RATE_SHARE = 1e-4


def optimise(stage: Stage, start: ArrayLike, steps: ArrayLike, rate: ArrayLike) -> Array:
    """Adam, with a `rate` for each coordinate that falls to almost nothing over `steps`.

    Adam treats each coordinate alone, so segments in a batch do not affect each other.
    """

    def schedule(step: ArrayLike) -> Array:
        return FINAL_RATE_SHARE + (1 - jnp.asarray(step) / steps) ** 3

    adam = optax.chain(
        optax.adam(schedule, b1=0.8, b2=0.9),
        optax.stateless_with_tree_map(lambda update, _: rate * update),
    )
    guide = AutoDelta(stage.model, init_loc_fn=init_to_value(values={stage.site: start}))
    svi = SVI(stage.model, guide, adam, Trace_ELBO())
    state = svi.init(jax.random.key(0))
    state = jax.lax.fori_loop(0, steps, lambda _, state: svi.update(state)[0], state)
    return guide.median(svi.get_params(state))[stage.site]


def improve(stage: Stage, code: Array, steps: ArrayLike, rate: ArrayLike) -> tuple[Array, Array]:
    """Run again from `code`. Return the better code, and by how much the two runs differ.

    When each run is twice as long as the last, that difference estimates the remaining gap.
    """
    new = optimise(stage, code, steps, rate)
    gain = stage.energy(code) - stage.energy(new)
    return jnp.where(gain[:, None] > 0, new, code), jnp.abs(gain)
