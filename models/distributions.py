"""What NumPyro lacks: the generalised Gaussian, a general linear map, and two shorthands."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax.scipy.special import gammaln
from jaxtyping import Array, ArrayLike
from numpyro.distributions import constraints
from numpyro.distributions.transforms import AffineTransform, Transform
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


class Mixing(Transform):
    """u ↦ Au. NumPyro's own affine maps are diagonal or triangular."""

    domain = codomain = constraints.real_vector

    def __init__(self, A: ArrayLike) -> None:
        self.A = jnp.asarray(A)

    @property
    def unmixing(self) -> Array:
        return jnp.linalg.inv(self.A)

    def __call__(self, u: Any) -> Array:
        return jnp.matmul(u, self.A.T, precision="highest")

    def _inverse(self, x: Any) -> Array:
        return jnp.matmul(x, self.unmixing.T, precision="highest")

    def log_abs_det_jacobian(self, u: Any, x: Any, intermediates: Any = None) -> Array:
        return jnp.broadcast_to(jnp.linalg.slogdet(self.A)[1], jnp.shape(u)[:-1])

    def tree_flatten(self) -> tuple:
        return (self.A,), (("A",), {})


def vector(prior: dist.Distribution, size: int) -> dist.Distribution:
    """So many independent copies of a prior on single numbers, or a multivariate prior itself."""
    return prior if prior.event_shape else prior.expand([size]).to_event(1)


def moved(
    base: dist.Distribution, loc: ArrayLike = 0.0, scale: ArrayLike = 1.0
) -> dist.TransformedDistribution:
    """loc + scale · base, with a row for each of theirs."""
    batch_shape = jnp.broadcast_shapes(jnp.shape(loc), jnp.shape(scale))[:-1]
    return dist.TransformedDistribution(base.expand(batch_shape), AffineTransform(loc, scale))
