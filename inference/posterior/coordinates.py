"""Coordinates in which one segment's posterior is close to a standard normal.

For an overcomplete code, writing u = z · min(λ, resolution) removes the funnel between u and its
scale. An affine map from the Gaussian approximation then removes the correlations that remain.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, ArrayLike

from ...models.joint import Joint
from ..runtime.compilation import compiled, double_precision
from . import complete, propagation
from .gaussians import Gaussian, inverse_root
from .sites import width


class Target(NamedTuple):
    """One segment's posterior, as a density over `position`.

    (z, v) = frame.mean + position @ frame.axes. A complete code has no z, and `known` holds its
    u and log |det A|.
    """

    joint: Joint
    x: Any
    frame: Gaussian
    resolution: Any = None
    known: Any = None

    @property
    def n_free(self) -> int:
        """The length of z."""
        return 0 if self.joint.complete else self.joint.A.shape[1]

    def unit(self, v: ArrayLike) -> Array:
        """u / z: a soft minimum of λ and the resolution of the data.

        Under that resolution the prior decides u, and this is the non-centred form. Over it the
        data decide u, and this is the centred form. Speech has both in one segment.
        """
        return _soft_minimum(self.joint.scale(v), self.resolution)

    def centred_by(self, factor: ArrayLike) -> "Target":
        """With a resolution that is so many times finer, for `unit` and `log_joint`."""
        return self._replace(resolution=self.resolution / factor)

    def latents(self, position: Array) -> dict[str, Array]:
        """u and v at any array of positions."""
        z, v = self._split(position)
        if self.joint.complete:
            return {"v": v, "u": jnp.broadcast_to(self.known[0], (*v.shape[:-1], len(self.x)))}
        rows = v.reshape(math.prod(v.shape[:-1]), v.shape[-1])
        return {"v": v, "u": z * self.unit(rows).reshape(z.shape)}

    def position(self, u: ArrayLike, v: ArrayLike) -> Array:
        point = v if self.joint.complete else jnp.hstack([u / self.unit(v), v])
        return solve_triangular(self.frame.axes.T, (point - self.frame.mean).T).T

    def v_axes_given_z(self) -> Array:
        """The axes along which v is close to a standard normal, while z stays as it is."""
        to_position = jnp.linalg.inv(self.frame.axes)[self.n_free :]
        return inverse_root(to_position @ to_position.T)

    def with_v(self, position: Array, v: ArrayLike) -> Array:
        """The positions that have this v, and whose u lies as far from its centre as before."""
        split = self.n_free
        moved = solve_triangular(self.frame.axes[split:, split:].T, (v - self.frame.mean[split:]).T)
        return jnp.concatenate([position[:, :split], moved.T], axis=1)

    def log_density(self, position: Array) -> Array:
        """log p(x, position), with all constants, for each row of `position`."""
        return self.log_joint(*self._split(position)) + self.frame.log_volume

    def log_joint(self, z: Array, v: Array) -> Array:
        """log p(x, z, v), for each row."""
        if self.joint.complete:
            u, log_volume = self.known
            return self.joint.log_density(v, u) - log_volume
        unit = self.unit(v)
        terms = self.joint.given(v, z * unit, self.x)
        return terms.total() + terms.log_jacobian + jnp.log(unit).sum(axis=1)

    def _split(self, position: Array) -> list[Array]:
        return jnp.split(self.frame.mean + position @ self.frame.axes, [self.n_free], -1)


def find_target(joint: Joint, prior: Gaussian, x: np.ndarray, v_location: np.ndarray) -> Target:
    """`prior` is from `gaussians.fit_prior`."""
    joint, prior = joint.located(v_location), prior.shifted(v_location)
    if joint.complete:
        frames, known = complete_frames(joint, prior, x[None])
        frame, known = jax.tree.map(lambda rows: np.asarray(rows)[0], (frames, known))
        return Target(joint, x, frame, known=known)
    return Target(joint, x, *double_precision(_overcomplete_frame)(joint, prior, x))


def _soft_minimum(scale: Array, resolution: Array) -> Array:
    return scale / jnp.hypot(1.0, scale / resolution)


@compiled()
def complete_frames(joint: Joint, prior: Gaussian, x: Array) -> tuple[Gaussian, tuple]:
    """The `frame` and `known` of a target for each row of x."""
    u, log_volume = x @ joint.projection(), jnp.linalg.slogdet(joint.A)[1]
    return complete.approximate(joint, prior, u), (u, jnp.full(len(u), log_volume))


@compiled()
def _overcomplete_frame(joint: Joint, prior: Gaussian, x: Array) -> tuple[Gaussian, Array]:
    state, moments, curvature = propagation.solve(joint, prior, propagation.Segment(x))
    A, J, v_axes, scale = joint.A, curvature.jacobian, curvature.posterior.axes, moments.scale

    from_data = A.T @ jnp.linalg.solve(moments.noise_covariance, A)
    resolution = (jnp.diag(from_data) + 1e-30) ** -0.5 / width(joint.priors.u)
    unit = _soft_minimum(scale, resolution)
    u_axes = inverse_root(from_data + jnp.diag(moments.site_deviation**-2))

    # How the mean of z follows v: through the mean of u, and through the unit of z.
    pull = 2 * moments.u_mean / moments.site_deviation**2 - state.sites["u"].shift / scale
    follows = (J.T * pull) @ u_axes.T @ u_axes - J.T * moments.u_mean * (unit / scale) ** 2
    axes = jnp.block([[u_axes / unit, jnp.zeros(J.shape)], [v_axes @ follows / unit, v_axes]])
    return Gaussian(jnp.concatenate([moments.u_mean / unit, state.v]), axes), resolution
