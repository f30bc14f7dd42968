"""The most likely density layer that we have found. It goes with `Priors(u=dist.Normal())`."""

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from five_layers import SIZE, linear
from jaxtyping import Array

WAVES = 128


def sines(n_sparse: int) -> Array:
    """Patterns of log λ that come and go as v moves, where the paper's can only grow.

    The divisions by 5 slow the learning of those weights, which act through many terms at once.
    """
    v = numpyro.sample("v", dist.Normal(0, 2**0.5).expand([SIZE]).to_event(1))
    rates = numpyro.param("rates", lambda key: 0.4 * jax.random.normal(key, (SIZE, WAVES)))
    phases = numpyro.param("phases", lambda key: 2.0 * jax.random.normal(key, (WAVES,)))
    patterns = numpyro.param("patterns", jnp.zeros((WAVES, n_sparse)))
    return linear(v, n_sparse) + jnp.sin(v @ rates / 5 + phases) @ patterns / 5
