"""Coordinates in which one segment's posterior is close to a standard normal.

A reparam handler on the one model removes the funnel between u and its scale. An affine map from
the Gaussian approximation then removes the correlations that remain.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, ArrayLike
from numpyro import handlers
from numpyro.distributions.transforms import AffineTransform
from numpyro.infer.reparam import Reparam

from ...models import Priors, hierarchical_model
from ...models.fitted import Weights
from ...models.hierarchical import log_scale
from ..coding.stages import site_log_densities
from ..runtime.compilation import compiled, double_precision
from . import approximation
from .approximation import Segment


class SoftScaleReparam(Reparam):
    """Write u = z · min(λ, resolution), with a soft minimum.

    Under the `resolution` of the data, the prior decides u, and this is the non-centred form. Over
    it, the data decide u, and this is the centred form. Speech has both in one segment.
    """

    def __init__(self, resolution: ArrayLike) -> None:
        self.resolution = resolution

    def __call__(self, name: str, fn: Any, obs: Any) -> tuple[None, Array]:
        fn, _, _ = self._unwrap(fn)
        scale = fn.transforms[-1].scale
        unit = soft_minimum(scale, self.resolution)
        base = dist.TransformedDistribution(fn.base_dist, AffineTransform(0.0, scale / unit))
        return None, unit * numpyro.sample(f"{name}_base", base)


def soft_minimum(scale: ArrayLike, resolution: ArrayLike) -> Array:
    return jnp.asarray(scale) / jnp.hypot(1.0, jnp.asarray(scale) / resolution)


class Frame(NamedTuple):
    """The affine map (z, v) = centre + position @ axes, for one segment."""

    centre: Any
    axes: Any
    log_volume: Any
    resolution: Any


class Target(NamedTuple):
    """One segment's posterior, as a density over `position`."""

    weights: Weights
    segment: Segment
    frame: Frame

    def scale(self, v: ArrayLike) -> Array:
        return jnp.exp(log_scale(v, self.weights.B, self.weights.offset))

    def unit(self, v: ArrayLike) -> Array:
        """u / z."""
        return soft_minimum(self.scale(v), self.frame.resolution)

    def centred_by(self, factor: ArrayLike) -> "Target":
        """With a resolution that is so many times finer, for `unit` and `log_joint`."""
        return self._replace(frame=self.frame._replace(resolution=self.frame.resolution / factor))

    def latents(self, position: Array) -> dict[str, Array]:
        """u and v at any array of positions."""
        z, v = self._split(position)
        return {"v": v, "u": z * self.unit(v)}

    def position(self, u: ArrayLike, v: ArrayLike) -> Array:
        point = jnp.hstack([u / self.unit(v), v])
        return solve_triangular(self.frame.axes.T, (point - self.frame.centre).T).T

    def v_axes_given_z(self) -> Array:
        """The axes along which v is close to a standard normal, while z stays as it is."""
        to_position = jnp.linalg.inv(self.frame.axes)[len(self.weights.B) :]
        return _inverse_root(to_position @ to_position.T)

    def with_v(self, position: Array, v: ArrayLike) -> Array:
        """The positions that have this v, and whose u lies as far from its centre as before."""
        split = len(self.weights.B)
        moved = solve_triangular(
            self.frame.axes[split:, split:].T, (v - self.frame.centre[split:]).T
        )
        return jnp.concatenate([position[:, :split], moved.T], axis=1)

    def log_density(self, priors: Priors, position: Array) -> Array:
        """log p(x, position), with all constants, for each row of `position`."""
        return self.log_joint(priors, *self._split(position)) + self.frame.log_volume

    def log_joint(self, priors: Priors, z: Array, v: Array) -> Array:
        """log p(x, z, v), for each row."""
        model = handlers.reparam(
            self.model(priors, len(z)), {"u": SoftScaleReparam(self.frame.resolution)}
        )
        terms = site_log_densities(handlers.substitute(model, {"u_base": z, "v": v}))
        return jnp.asarray(sum(terms.values()))

    def model(self, priors: Priors, copies: int, observed: bool = True) -> Callable[[], None]:
        """The one model on so many copies of the segment."""
        x = jnp.broadcast_to(self.segment.x, (copies, len(self.segment.x))) if observed else None
        options = {"v_location": self.segment.v_location, "n_segments": copies}
        return partial(hierarchical_model, *self.weights, x, priors=priors, **options)

    def _split(self, position: Array) -> list[Array]:
        return jnp.split(self.frame.centre + position @ self.frame.axes, [len(self.weights.B)], -1)


def find_target(weights: Weights, priors: Priors, x: np.ndarray, v_location: np.ndarray) -> Target:
    segment = Segment(x, v_location)
    return Target(weights, segment, double_precision(_frame, priors)(weights, segment))


@compiled("priors")
def _frame(priors: Priors, weights: Weights, segment: Segment) -> Frame:
    A, B, offset = weights
    state, moments = approximation.solve(weights, priors, segment)

    from_data = A.T @ jnp.linalg.solve(moments.noise_covariance, A)
    resolution = jnp.diag(from_data) ** -0.5 / approximation.width(priors.u)
    scale = jnp.exp(log_scale(state.v, B, offset))
    unit = soft_minimum(scale, resolution)
    precision = from_data + jnp.diag(moments.site_deviation**-2)
    u_axes = _inverse_root(precision)
    v_axes = _inverse_root(jnp.linalg.inv(moments.v_covariance))

    # How the mean of z follows v: through the mean of u, and through the unit of z.
    pull = 2 * moments.u_mean / moments.site_deviation**2 - state.u_site.shift / scale
    follows = (B.T * pull) @ u_axes.T @ u_axes - B.T * moments.u_mean * (unit / scale) ** 2
    axes = jnp.block([[u_axes / unit, jnp.zeros(B.shape)], [v_axes @ follows / unit, v_axes]])
    centre = jnp.concatenate([moments.u_mean / unit, state.v])
    return Frame(centre, axes, jnp.log(jnp.diag(axes)).sum(), resolution)


def _inverse_root(precision: Array) -> Array:
    """The lower triangular R with RᵀR = precision⁻¹."""
    return solve_triangular(jnp.linalg.cholesky(precision), jnp.eye(len(precision)), lower=True)
