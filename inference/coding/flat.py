"""Plain sparse coding, which is the one model with no density components.

It gives the first sparse components, and the gist's code (eqs. 10, 11 and 13).
"""

import math

import jax.numpy as jnp
import numpyro.distributions as dist
from jaxtyping import Array, ArrayLike

from ...models import Priors
from ...models.fitted import Weights
from .optima import Method, approximate_u

THRESHOLD = 0.5
"""σ²/λ on data of unit variance: smaller projections get a zero coefficient."""

PRIORS = Priors(noise=dist.Normal(0.0, math.sqrt(THRESHOLD)))


def flat_weights(basis: ArrayLike) -> Weights:
    size = jnp.shape(basis)[1]
    return Weights(basis, jnp.zeros((size, 0)), jnp.zeros(size))


def flat_code(basis: Array, method: Method, data: Array) -> Array:
    no_v = jnp.zeros((len(data), 0))
    return approximate_u(flat_weights(basis), PRIORS, method, (40, 100), data, no_v)
