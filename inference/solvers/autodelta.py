"""Minimise any energy, by AutoDelta and SVI."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
import optax
from jaxtyping import Array, ArrayLike
from numpyro.infer import SVI, Trace_ELBO, init_to_value
from numpyro.infer.autoguide import AutoDelta

Energy: TypeAlias = Callable[[Array], Array]
"""From a code for each segment, to each one's negative log density."""

FINAL_RATE_SHARE = 1e-4


class Adam(NamedTuple):
    """Its first rate, which may differ by coordinate, and the decay of its two moments."""

    rate: ArrayLike
    b1: float
    b2: float


def optimise(energy: Energy, start: ArrayLike, steps: ArrayLike, adam: Adam) -> Array:
    """Adam, at a rate that falls to almost nothing over `steps`.

    Adam treats each coordinate alone, so segments in a batch do not affect each other.
    """

    def model() -> None:
        anywhere = dist.ImproperUniform(dist.constraints.real, (), jnp.shape(start))
        numpyro.factor("density", -energy(jnp.asarray(numpyro.sample("code", anywhere))).sum())

    def schedule(step: ArrayLike) -> Array:
        return FINAL_RATE_SHARE + (1 - jnp.asarray(step) / steps) ** 3

    optimiser = optax.chain(
        optax.adam(schedule, adam.b1, adam.b2),
        optax.stateless_with_tree_map(lambda update, _: adam.rate * update),
    )
    guide = AutoDelta(model, init_loc_fn=init_to_value(values={"code": start}))
    svi = SVI(model, guide, optimiser, Trace_ELBO())
    state = svi.init(jax.random.key(0))
    state = jax.lax.fori_loop(0, steps, lambda _, state: svi.update(state)[0], state)
    return guide.median(svi.get_params(state))["code"]


def improve(energy: Energy, code: Array, steps: ArrayLike, adam: Adam) -> tuple[Array, Array]:
    """Run again from `code`. Return the better code, and by how much the two runs differ.

    When each run is twice as long as the last, that difference estimates the remaining gap.
    """
    new = optimise(energy, code, steps, adam)
    gain = energy(code) - energy(new)
    return jnp.where(gain[:, None] > 0, new, code), jnp.abs(gain)
