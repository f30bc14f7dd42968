"""The complete, noiseless linear model of efficient coding: independent component analysis."""

from typing import Any

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jaxtyping import Array, ArrayLike, Float
from numpyro.distributions import constraints
from numpyro.distributions.transforms import Transform

from .distributions import GeneralizedGaussian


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
    sources = GeneralizedGaussian(q, 0.0, scale).expand([jnp.shape(A)[1]]).to_event(1)
    with numpyro.plate("segment", n_segments if x is None else jnp.shape(x)[0]):
        numpyro.sample("x", dist.TransformedDistribution(sources, _Mixing(A)), obs=x)


class _Mixing(Transform):
    """s ↦ As. NumPyro's own affine maps are diagonal or triangular."""

    domain = codomain = constraints.real_vector

    def __init__(self, A: ArrayLike) -> None:
        self.A = jnp.asarray(A)

    def __call__(self, s: Any) -> Array:
        return jnp.matmul(s, self.A.T, precision="highest")

    def _inverse(self, x: Any) -> Array:
        return jnp.matmul(x, jnp.linalg.inv(self.A).T, precision="highest")

    def log_abs_det_jacobian(self, s: Any, x: Any, intermediates: Any = None) -> Array:
        return jnp.broadcast_to(jnp.linalg.slogdet(self.A)[1], jnp.shape(s)[:-1])

    def tree_flatten(self) -> tuple:
        return (self.A,), (("A",), {})
