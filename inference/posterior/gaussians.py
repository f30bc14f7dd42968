"""Fit a Gaussian to any log density over v, from its gradients at a fixed cloud of points.

Stein's lemma gives the mean curvature from gradients alone, so a cusp such as the Laplace's counts
too. The fit is the variational one: it is centred on the mass, never on the mode.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float
from scipy.special import ndtri

from ...models.joint import Joint
from ..runtime.compilation import compiled
from ..solvers import conjugate_gradient

LogDensity: TypeAlias = Callable[[Array], Array]

LEAST_PAIRS = 128
LARGEST_CHANGE = 1.5
"""Of the precision in one step, as a share of itself. Beyond 2, a wrong sign would narrow it."""
LARGEST_MOVE = 2.0
"""Of the mean, in deviations. A straight tail, such as the Laplace's, sets no limit of its own."""
PRIOR_STEPS = 40
"""Enough to go from a unit Gaussian to one a million times narrower or wider."""
SEARCH_STEPS = 10


class Gaussian(NamedTuple):
    """mean + z @ axes, for a standard normal z. The axes are a lower triangle."""

    mean: Any
    axes: Any

    @classmethod
    def from_precision(cls, mean: Array, precision: Array) -> "Gaussian":
        return cls(mean, inverse_root(precision))

    @property
    def precision(self) -> Array:
        root = solve_triangular(self.axes, jnp.eye(len(self.axes)), lower=True)
        return root @ root.T

    @property
    def log_volume(self) -> Array:
        return jnp.log(jnp.diag(self.axes)).sum()

    def shifted(self, by: Any) -> "Gaussian":
        return self._replace(mean=self.mean + by)

    def cloud(self) -> Float[Array, "point density"]:
        return self.mean + standard_cloud(len(self.mean)) @ self.axes


def inverse_root(precision: Array) -> Array:
    """The lower triangular R with RᵀR = precision⁻¹."""
    return solve_triangular(jnp.linalg.cholesky(precision), jnp.eye(len(precision)), lower=True)


@functools.cache
def standard_cloud(size: int) -> Float[np.ndarray, "point density"]:
    """Opposite pairs with exactly unit covariance, so that a Gaussian is fitted exactly."""
    pairs, rng = max(LEAST_PAIRS, 2 * size), np.random.default_rng(0)
    strata = ndtri(0.5 + (np.arange(pairs) + 0.5) / (2 * pairs))
    half = rng.permuted(np.tile(strata, (size, 1)), axis=1).T * rng.choice([-1, 1], (pairs, size))
    left, _, right = np.linalg.svd(half, full_matrices=False)
    return (pairs**0.5 * np.vstack([left @ right, -left @ right])).astype("f4")


def slopes(log_density: LogDensity, gaussian: Gaussian) -> tuple[Array, Array]:
    """The mean gradient and the mean negative Hessian, along the Gaussian's own axes."""
    points = jnp.asarray(standard_cloud(len(gaussian.mean)), gaussian.mean.dtype)
    gradients = jax.grad(lambda z: log_density(gaussian.mean + z @ gaussian.axes).sum())(points)
    curvature = -points.T @ gradients / len(points)
    return gradients.mean(axis=0), (curvature + curvature.T) / 2


def fit(log_density: LogDensity, first: Gaussian, steps: int) -> Gaussian:
    """Natural-gradient steps, with a second-order term that keeps the precision positive."""
    identity = jnp.eye(len(first.mean))

    def step(_: int, old: Gaussian) -> Gaussian:
        gradient, curvature = slopes(log_density, old)
        size = jnp.linalg.norm(curvature - identity, axis=0).max(initial=0)
        rate = 1 / jnp.maximum(size / LARGEST_CHANGE, 1)
        change = rate * (curvature - identity)
        narrowing = inverse_root(identity + change + change @ change / 2)
        axes = narrowing @ old.axes
        move = rate * narrowing @ gradient
        move /= jnp.maximum(jnp.abs(move).max(initial=0) / LARGEST_MOVE, 1)
        new = Gaussian(old.mean + move @ axes, axes)
        finite = jnp.isfinite(new.mean).all()  # The cloud's rim may overflow.
        return Gaussian(
            jnp.where(finite, new.mean, old.mean), jnp.where(finite, new.axes, old.axes / 2)
        )

    return jax.lax.fori_loop(0, steps, step, first)


@compiled()
def fit_prior(joint: Joint) -> Gaussian:
    """The bulk of the prior on v, which heavy tails do not make infinitely wide."""
    size = joint.n_density
    return fit(joint.log_prior, Gaussian(jnp.zeros(size), jnp.eye(size)), PRIOR_STEPS)


def regression(joint: Joint, prior: Gaussian, log_scales: Array) -> Gaussian:
    """The v that best gives each row of `log_scales`, were the layer linear."""
    at_mean, jacobian = joint.linearise(prior.mean)
    axes = inverse_root(jacobian.T @ jacobian + prior.precision)
    return Gaussian(prior.mean + (log_scales - at_mean) @ jacobian @ axes.T @ axes, axes)


def climb(log_density: LogDensity, gaussian: Gaussian) -> Array:
    """Towards the mode from each row of the mean. A line search is safe however steep the layer."""

    def energy(z: Array) -> Array:
        return -log_density(gaussian.mean + z @ gaussian.axes)

    z = conjugate_gradient.minimise(energy, jnp.zeros_like(gaussian.mean), SEARCH_STEPS)
    return gaussian.mean + z @ gaussian.axes
