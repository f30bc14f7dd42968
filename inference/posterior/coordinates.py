"""Coordinates in which one segment's posterior is close to a standard normal.

For an overcomplete code, writing u = z · min(λ, resolution) removes the funnel between u and its
scale. An affine map from the Gaussian approximation then removes the correlations that remain.
For a complete code, a warp of v first takes the cusps and tails out of its prior.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, ArrayLike

from ...models.joint import Joint
from ..runtime.compilation import compiled, double_precision
from . import complete, propagation
from .gaussians import Gaussian, fit_prior, inverse_root
from .sites import width
from .warps import Warp, fit_warp


class Target(NamedTuple):
    """One segment's posterior, as a density over `position`.

    Attributes:
        frame: frame.mean + position @ frame.axes is (z, v), or for a complete code w.
        transposed: The frame's axes again. XLA takes thrice as long if it must transpose them.
        inverse: Their inverse.
        known: A complete code's u, and log |det A|.
        warp: Its map from w to v.
        resolution: How finely the data fix each u of an overcomplete code.
        whitening: The map under which its x has about unit covariance, given the likely λ.
        prior_precision: The part of its frame's precision on v that stands for the prior.
    """

    joint: Joint
    x: Any
    frame: Gaussian
    transposed: Any
    inverse: Any
    known: Any = None
    warp: Any = None
    resolution: Any = None
    whitening: Any = None
    prior_precision: Any = None

    @classmethod
    def of(cls, x: Array, frame: Gaussian, **rest: Any) -> "Target":
        """Without its model, which the `Targets` around it holds."""
        inverse = solve_triangular(frame.axes, jnp.eye(len(frame.axes)), lower=True)
        return cls(None, x, frame, frame.axes.T, inverse, **rest)  # type: ignore[arg-type]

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
        """v, and u unless it is known, at any array of positions."""
        z, v = self._split(position)
        if self.joint.complete:
            return {"v": self.warp(v)[0]}
        rows = v.reshape(math.prod(v.shape[:-1]), v.shape[-1])
        return {"v": v, "u": z * self.unit(rows).reshape(z.shape)}

    def position(self, latents: dict[str, Array]) -> Array:
        v = latents["v"]
        if self.joint.complete:
            point = self.warp.inverse(v)
        else:
            point = jnp.hstack([latents["u"] / self.unit(v), v])
        return (point - self.frame.mean) @ self.inverse

    def v_precision_given_z(self) -> Array:
        return self.inverse[self.n_free :] @ self.inverse[self.n_free :].T

    def with_v(self, position: Array, v: ArrayLike) -> Array:
        """The positions that have this v, and whose u lies as far from its centre as before."""
        split, v = self.n_free, self.warp.inverse(v) if self.joint.complete else v
        moved = (v - self.frame.mean[split:]) @ self.inverse[split:, split:]
        return jnp.concatenate([position[:, :split], moved], axis=1)

    def log_density(self, position: Array) -> Array:
        """log p(x, position), with all constants, for each row of `position`."""
        z, v = self._split(position)
        if not self.joint.complete:
            return self.log_joint(z, v) + self.frame.log_volume
        u, log_volume = self.known
        return (
            complete.log_density(self.joint, self.warp, v, u) - log_volume + self.frame.log_volume
        )

    def log_joint(self, z: Array, v: Array, log_prior: Array | None = None) -> Array:
        """log p(x, z, v) of an overcomplete code. A `log_prior` takes the place of v's own."""
        unit = self.unit(v)
        terms = self.joint.given(v, z * unit, self.x)
        given_v = terms.total(without=tuple(self.joint.columns)) + jnp.log(unit).sum(axis=1)
        return given_v + (self.joint.log_prior(v) if log_prior is None else log_prior)

    def _split(self, position: Array) -> list[Array]:
        point = self.frame.mean + _product(position, self.frame.axes, self.transposed)
        return jnp.split(point, [self.n_free], -1)


class Targets(NamedTuple):
    """The posteriors of a block of segments. All but the model and the warp has a row for each."""

    joint: Joint
    warp: Warp | None
    v_locations: Any
    rows: Target

    def map(self, function: Callable[..., Any], *rows: Any, in_turn: bool = False) -> Any:
        """`function(target, *row)` for each, all at once unless `in_turn`."""

        def one(item: tuple) -> Any:
            location, target, *row = item
            joint, warp = self.joint.located(location), self.warp and self.warp.shifted(location)
            return function(target._replace(joint=joint, warp=warp), *row)

        items = self.v_locations, self.rows, *rows
        # Batched LAPACK calls, which an overcomplete code would make, can deadlock XLA on a CPU.
        at_once = self.joint.complete and not in_turn
        return jax.vmap(one)(items) if at_once else jax.lax.map(one, items)


def target_finder(joint: Joint) -> Callable[[np.ndarray, np.ndarray], Targets]:
    """A function from a block's x, and the locations of its priors on v, to its targets."""
    prior = fit_prior(joint)
    if not joint.complete:
        find = double_precision(_overcomplete_targets)
        return lambda x, at: Targets(joint, None, at, find(joint, prior, x, at))
    warp = fit_warp(joint, prior)
    return lambda x, at: Targets(joint, warp, at, _complete_targets(joint, prior, warp, x, at))


@jax.custom_vjp
def _product(rows: Array, matrix: Array, transposed: Array) -> Array:
    return rows @ matrix


_product.defvjp(
    lambda rows, matrix, transposed: (rows @ matrix, transposed),
    lambda transposed, change: (change @ transposed, None, None),
)


def _soft_minimum(scale: Array, resolution: Array) -> Array:
    return scale * resolution * jax.lax.rsqrt(scale**2 + resolution**2)


@compiled()
def _complete_targets(
    joint: Joint, prior: Gaussian, warp: Warp, x: Array, v_locations: Array
) -> Target:
    u, log_volume = x @ joint.projection(), jnp.linalg.slogdet(joint.A)[1]
    frames = complete.approximate(joint, prior, warp, u, v_locations)
    return jax.lax.map(
        lambda row: Target.of(row[0], row[1], known=(row[2], log_volume)), (x, frames, u)
    )


@compiled()
def _overcomplete_targets(joint: Joint, prior: Gaussian, x: Array, v_locations: Array) -> Target:
    return jax.lax.map(
        lambda row: _overcomplete_target(joint.located(row[1]), prior.shifted(row[1]), row[0]),
        (x, v_locations),
    )


def _overcomplete_target(joint: Joint, prior: Gaussian, x: Array) -> Target:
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
    return Target.of(
        x,
        Gaussian(jnp.concatenate([moments.u_mean / unit, state.v]), axes),
        resolution=resolution,
        whitening=moments.inverse_root,
        prior_precision=state.v_site.precision,
    )
