"""The two stages of MAP, each the one model with its other sites conditioned or hidden.

Joint MAP over (u, v) has no maximum: the density grows without bound as u and λ go to zero.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float
from numpyro import handlers

from ...models import Priors, hierarchical_model
from ...models.fitted import Weights
from ..runtime.compilation import compiled


class Stage(NamedTuple):
    """A NumPyro model without arguments, and the one site in it that is free."""

    model: Callable[[], None]
    site: str

    def energy(self, value: ArrayLike) -> Float[Array, " segment"]:
        """Each segment's negative log density with `value` at the free site."""
        terms = site_log_densities(handlers.substitute(self.model, {self.site: value}))
        return -jnp.asarray(sum(terms.values()))


def site_log_densities(model: Callable[[], None]) -> dict[str, Array]:
    """The log density of each sample site, for each segment."""
    sites = handlers.trace(model).get_trace()
    return {
        name: site["fn"].log_prob(site["value"])
        for name, site in sites.items()
        if site["type"] == "sample" and name != "B"
    }


def density_stage(
    weights: Weights, priors: Priors, x: ArrayLike, v_location: ArrayLike = 0.0
) -> Stage:
    """Eq. 14: v, given that u is the projection Aᵀx."""
    model = partial(hierarchical_model, *weights, x, priors=priors, v_location=v_location)
    given_u = handlers.condition(model, {"u": jnp.matmul(x, weights.A)})
    return Stage(handlers.block(given_u, hide=["B", "x"]), "v")


def sparse_stage(weights: Weights, priors: Priors, x: ArrayLike, v: ArrayLike) -> Stage:
    """Eq. 15: u, given v."""
    model = partial(hierarchical_model, *weights, x, priors=priors)
    return Stage(handlers.block(handlers.condition(model, {"v": v}), hide=["B", "v"]), "u")


@compiled("priors")
def density_energy(
    weights: Weights, priors: Priors, x: ArrayLike, v: ArrayLike, v_location: ArrayLike = 0.0
) -> Array:
    """The objective of eq. 14, in nats, with its constants."""
    return density_stage(weights, priors, x, v_location).energy(v)


@compiled("priors")
def sparse_energy(
    weights: Weights, priors: Priors, x: ArrayLike, v: ArrayLike, u: ArrayLike
) -> Array:
    """The objective of eq. 15, in nats, with its constants."""
    return sparse_stage(weights, priors, x, v).energy(u)
