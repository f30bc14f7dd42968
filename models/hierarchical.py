"""The hierarchical sparse coding model. Equation numbers are Bumbacher & Ming's."""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jaxtyping import Array, ArrayLike, Float
from numpyro.distributions.transforms import AffineTransform

from .priors import Priors

# Speech stays within about ±12. The bound keeps heavy tails on v from overflowing exp.
LOG_SCALE_BOUND = 30.0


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
    """Whitened sound x is a sum of sparse components A, whose scales the density components B set.

    `B` and `x` are observed if given, and otherwise drawn, with `n_density` columns and
    `n_segments` rows. The paper's `offset` and `v_location` are zero.
    """
    n_lags, n_sparse = jnp.shape(A)
    n_density = n_density if B is None else jnp.shape(B)[1]
    n_segments = n_segments if x is None else jnp.shape(x)[0]

    B = numpyro.sample("B", priors.B.expand([n_sparse, n_density]).to_event(2), obs=B)  # eq. 24
    with numpyro.plate("segment", n_segments):
        v = numpyro.sample("v", _affine(_vector(priors.v, n_density), loc=v_location))  # eq. 7
        scale = jnp.exp(log_scale(v, B, offset))  # eq. 4
        u = numpyro.sample("u", _affine(_vector(priors.u, n_sparse), scale=scale))  # eq. 5
        mean = jnp.matmul(u, jnp.transpose(A), precision="highest")  # eq. 1
        numpyro.sample("x", _affine(_vector(priors.noise, n_lags), loc=mean), obs=x)  # eq. 2


def log_scale(v: ArrayLike, B: ArrayLike, offset: ArrayLike) -> Float[Array, "segment sparse"]:
    """log λ = b₀ + Bv."""
    unbounded = offset + jnp.matmul(v, jnp.transpose(B), precision="highest")
    return jnp.clip(unbounded, -LOG_SCALE_BOUND, LOG_SCALE_BOUND)


def _vector(prior: dist.Distribution, size: int) -> dist.Distribution:
    return prior if prior.event_shape else prior.expand([size]).to_event(1)


def _affine(
    base: dist.Distribution, loc: ArrayLike = 0.0, scale: ArrayLike = 1.0
) -> dist.Distribution:
    batch_shape = jnp.broadcast_shapes(jnp.shape(loc), jnp.shape(scale))[:-1]
    return dist.TransformedDistribution(base.expand(batch_shape), AffineTransform(loc, scale))
