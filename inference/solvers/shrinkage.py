"""When the tuned solvers apply, and the operator that gives their exact zeros."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Array

from ...models import Priors


def is_tuned_for_v(priors: Priors) -> bool:
    return is_centred(priors.u, dist.Laplace) and is_centred(priors.v, dist.Laplace)


def is_tuned_for_u(priors: Priors) -> bool:
    gaussian = is_centred(priors.noise, dist.Normal, dist.MultivariateNormal)
    return is_centred(priors.u, dist.Laplace) and gaussian


def shrink(value: Array, threshold: Array) -> Array:
    return value - jnp.clip(value, -threshold, threshold)


def is_centred(prior: dist.Distribution, *families: type) -> bool:
    return type(prior) in families and not np.any(np.asarray(prior.loc))
