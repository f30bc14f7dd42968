"""The generalised Gaussian, which NumPyro lacks."""

from typing import ClassVar

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax.scipy.special import gammaln
from jaxtyping import Array, ArrayLike
from numpyro.distributions import constraints
from numpyro.distributions.util import promote_shapes, validate_sample


class GeneralizedGaussian(dist.Distribution):
    """The density of eq. 3: q / (2 scale Γ(1/q)) · exp(−|(x − loc) / scale|^q).

    q = 1 is the Laplace and q = 2 a Gaussian. A smaller q is sparser.
    """

    arg_constraints: ClassVar = {  # type: ignore[misc]
        "q": constraints.positive,
        "loc": constraints.real,
        "scale": constraints.positive,
    }
    support = constraints.real

    def __init__(
        self,
        q: ArrayLike,
        loc: ArrayLike = 0.0,
        scale: ArrayLike = 1.0,
        *,
        validate_args: bool | None = None,
    ) -> None:
        self.q, self.loc, self.scale = promote_shapes(q, loc, scale)
        batch_shape = jnp.broadcast_shapes(jnp.shape(q), jnp.shape(loc), jnp.shape(scale))
        super().__init__(batch_shape=batch_shape, validate_args=validate_args)

    def sample(self, key: Array | None, sample_shape: tuple[int, ...] = ()) -> Array:
        assert key is not None
        shape = sample_shape + self.batch_shape
        size_key, sign_key = jax.random.split(key)
        size = jnp.exp(jax.random.loggamma(size_key, 1 / self.q, shape) / self.q)
        return self.loc + self.scale * size * jax.random.rademacher(sign_key, shape)

    @validate_sample
    def log_prob(self, value: ArrayLike) -> Array:
        size = jnp.abs((value - self.loc) / self.scale)
        # The inner `where` keeps the gradient finite at the cusp that q < 1 has at zero.
        power = jnp.where(size > 0, jnp.exp(self.q * jnp.log(jnp.where(size > 0, size, 1.0))), 0.0)
        return jnp.log(self.q / (2 * self.scale)) - gammaln(1 / self.q) - power

    @property
    def mean(self) -> Array:
        return jnp.broadcast_to(self.loc, self.batch_shape)

    @property
    def variance(self) -> Array:
        ratio = jnp.exp(gammaln(3 / self.q) - gammaln(1 / self.q))
        return jnp.broadcast_to(self.scale**2 * ratio, self.batch_shape)
