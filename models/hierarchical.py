"""The hierarchical sparse coding model. Equation numbers are Bumbacher & Ming's.

This is the one statement of the density. Every tool traces these functions.
"""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jaxtyping import Array, ArrayLike, Float

from .distributions import Mixing, moved, vector
from .handlers import with_params
from .priors import Priors

# Speech stays within about ±12. The bound keeps heavy tails on v from overflowing exp.
LOG_SCALE_BOUND = 30.0


def paper_layer(
    n_sparse: int,
    n_density: int = 50,
    prior: dist.Distribution = dist.Laplace(0.0, 1.0),  # noqa: B008 - never changed
    v_location: Float[ArrayLike, "#segment #density"] = 0.0,
) -> Float[Array, "segment sparse"]:
    """The paper's density layer, log λ = b₀ + Bv. A layer of your own can call it."""
    B = numpyro.param("B", lambda key: 0.1 * jax.random.normal(key, (n_sparse, n_density)))
    offset = numpyro.param("offset", jnp.zeros(n_sparse))
    v = numpyro.sample("v", moved(vector(prior, n_density), loc=v_location))  # eq. 7
    return offset + jnp.matmul(v, jnp.transpose(B), precision="highest")


def layered_model(
    density: Callable[[int], ArrayLike],
    A: Float[ArrayLike, "lag sparse"],
    x: Float[ArrayLike, "segment lag"] | None = None,
    *,
    priors: Priors = Priors(),  # noqa: B008 - frozen
    complete: bool = False,
    n_segments: int = 1,
) -> None:
    """Whitened sound x is a sum of sparse components A, whose log scales the `density` layer draws.

    `x` is observed if given, and otherwise drawn, with `n_segments` rows. A `complete` code has a
    square A and no noise.
    """
    n_lags, n_sparse = jnp.shape(A)
    with numpyro.plate("segment", n_segments if x is None else jnp.shape(x)[0]):
        scale = jnp.exp(jnp.clip(density(n_sparse), -LOG_SCALE_BOUND, LOG_SCALE_BOUND))  # eq. 4
        sparse = moved(vector(priors.u, n_sparse), scale=scale)  # eq. 5
        if complete:
            x = numpyro.sample("x", dist.TransformedDistribution(sparse, Mixing(A)), obs=x)  # eq. 8
            numpyro.deterministic("u", Mixing(A).inv(x))
        else:
            mean = Mixing(A)(numpyro.sample("u", sparse))  # eq. 1
            numpyro.sample("x", moved(vector(priors.noise, n_lags), loc=mean), obs=x)  # eq. 2


def hierarchical_model(
    A: Float[ArrayLike, "lag sparse"],
    B: Float[ArrayLike, "sparse density"] | None = None,
    offset: Float[ArrayLike, "#sparse"] = 0.0,
    x: Float[ArrayLike, "segment lag"] | None = None,
    *,
    priors: Priors = Priors(),  # noqa: B008 - frozen
    v_location: Float[ArrayLike, "#segment #density"] = 0.0,
    n_density: int = 50,
    n_segments: int = 1,
) -> None:
    """The paper's model: its density layer over an overcomplete code, with a prior on B.

    `B` and `x` are observed if given, and otherwise drawn, with `n_density` columns and
    `n_segments` rows. The paper's `offset` and `v_location` are zero.
    """
    shape = jnp.shape(A)[1], n_density if B is None else jnp.shape(B)[1]
    B = numpyro.sample("B", priors.B.expand(shape).to_event(2), obs=B)  # eq. 24
    layer = partial(paper_layer, n_density=shape[1], prior=priors.v, v_location=v_location)
    density = with_params(layer, {"B": B, "offset": offset})
    layered_model(density, A, x, priors=priors, n_segments=n_segments)
