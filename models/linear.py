"""The complete, noiseless linear model of efficient coding: independent component analysis."""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jaxtyping import ArrayLike, Float

from .distributions import GeneralizedGaussian, Mixing, vector


def linear_model(
    A: Float[ArrayLike, "lag source"],
    q: Float[ArrayLike, "#source"] = 1.0,
    scale: Float[ArrayLike, "#source"] = 1.0,
    x: Float[ArrayLike, "segment lag"] | None = None,
    *,
    n_segments: int = 1,
) -> None:
    """x = As with A square, and p(sᵢ) ∝ exp(−|sᵢ / scaleᵢ|^qᵢ). So p(x | A) = p(s) / |det A|.

    `x` is observed if given, and otherwise drawn, with `n_segments` rows.
    """
    sources = vector(GeneralizedGaussian(q, 0.0, scale), jnp.shape(A)[1])
    with numpyro.plate("segment", n_segments if x is None else jnp.shape(x)[0]):
        numpyro.sample("x", dist.TransformedDistribution(sources, Mixing(A)), obs=x)
