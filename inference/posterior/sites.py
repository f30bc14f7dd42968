"""Gaussian stand-ins for priors on single numbers, as expectation propagation has them."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jaxtyping import Array

DAMPING = 0.7
NODES = 32
MOST_NARROWING = 4
"""The factor by which one update may change a marginal's variance."""
RIM = 7
"""In deviations. Beyond it lie only the quadrature's last two nodes."""
_ONE_DEVIATION = 0.683


class Site(NamedTuple):
    """The factor exp(shift · t − precision · t² / 2), in the units of its prior."""

    precision: Any
    shift: Any

    def log_prob(self, value: Array) -> Array:
        mean, deviation = self.shift / self.precision, self.precision**-0.5
        return dist.Normal(mean, deviation, validate_args=False).log_prob(value)


class Factor(NamedTuple):
    """A prior, its site, and the marginal that the approximation gives with that site."""

    prior: dist.Distribution
    site: Site
    mean: Array
    variance: Array

    def tilted(self, nodes: int = NODES) -> tuple[Array, Array]:
        """Points and log weights that integrate the marginal, with the prior for its site."""
        steps, log_weights = _quadrature(nodes)
        points = self.mean + jnp.sqrt(self.variance) * steps
        return points, log_weights + self.prior.log_prob(points) - self.site.log_prob(points)

    def matched(self, least_precision: Array) -> Site:
        """The site moved so that the marginal takes the moments that the true prior would give.

        A heavy tail asks for a negative precision, which no Gaussian has, and gets the least.
        Mass that lies beyond the quadrature piles up on its rim, and would pass for narrow. Such a
        site begins again from the prior's slope.
        """
        points, log_shares = self.tilted()
        shares = jax.nn.softmax(log_shares, axis=0)
        mean = (shares * points).sum(axis=0)
        variance = (shares * (points - mean) ** 2).sum(axis=0)
        variance = jnp.clip(
            variance, self.variance / MOST_NARROWING, self.variance * MOST_NARROWING
        )
        precision = self.site.precision + DAMPING * (1 / variance - 1 / self.variance)
        precision = jnp.maximum(precision, least_precision)
        # The shift follows the precision that was really taken, so that the mean lands rightly.
        target = self.mean + DAMPING * (mean - self.mean)
        total = 1 / self.variance + precision - self.site.precision
        moved = Site(precision, self.site.shift + target * total - self.mean / self.variance)
        beyond = (mean - self.mean) ** 2 > RIM**2 * self.variance
        return jax.tree.map(partial(jnp.where, beyond), self._tangent(least_precision), moved)

    def _tangent(self, least_precision: Array) -> Site:
        """The site with the prior's slope at the mean, centred as near zero as it may be."""
        slope = jax.grad(lambda value: self.prior.log_prob(value).sum())(self.mean)
        size = jnp.sqrt(self.mean**2 + self.variance)
        precision = jnp.maximum(jnp.abs(slope) / size, least_precision)
        return Site(precision, precision * self.mean + slope)


def is_own_site(prior: dist.Distribution) -> bool:
    """A Gaussian is. So is noise over a whole segment, through its mean and covariance."""
    return type(prior) is dist.Normal or bool(prior.event_shape)


def first_site(prior: dist.Distribution, size: int) -> Site:
    if type(prior) is dist.Normal:
        precision = jnp.ones(size) / prior.scale**2
        return Site(precision, precision * prior.loc)
    return Site(jnp.ones(size) / width(prior) ** 2, jnp.zeros(size))


def width(prior: dist.Distribution) -> Array:
    """The standard deviation of a prior's bulk, which heavy tails do not make infinite."""
    if prior.event_shape:
        return jnp.sqrt(jnp.diag(prior.covariance_matrix))
    points = jnp.geomspace(1e-6, 1e4, 400)
    column = points.reshape(-1, *[1] * len(prior.batch_shape))
    mass = jnp.cumsum(
        (jnp.exp(prior.log_prob(column)) + jnp.exp(prior.log_prob(-column))) * column, 0
    )
    return points[(mass < _ONE_DEVIATION * mass[-1]).sum(axis=0)]


def _quadrature(count: int) -> tuple[Array, Array]:
    """In standard deviations: dense near the middle, and out to ±10 for heavy tails."""
    steps = jnp.sinh(jnp.linspace(-3, 3, count))[:, None]
    log_weights = jax.nn.log_softmax(jnp.log(jnp.hypot(1, steps)) - steps**2 / 2, axis=0)
    # The variance must be exact, since a site is the small difference of two precisions.
    return steps / jnp.sqrt((jnp.exp(log_weights) * steps**2).sum()), log_weights
