"""A map of each latent, v = warp(w), under which its prior is nearly a standard normal.

A cusp in the prior forces short Hamiltonian steps, and a heavy tail needs long paths. In w there is
neither. The Jacobian is exact, so a warp that fits badly costs only speed.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from scipy.stats import norm

from ...models.joint import Joint
from ..runtime.compilation import compiled
from .gaussians import Gaussian

SPACING = 0.125
KNOTS = np.arange(33) * SPACING
DISTANCES = np.sinh(np.linspace(0, 8, 128)) / 10
"""At which the prior is read along each axis, in its own widths."""
ZOOM, ZOOMS = 8.0, 4
SEARCH = np.array(sorted(np.arange(-ZOOM, ZOOM + 1) / ZOOM, key=abs))
SLOPE_RANGE = (0.3, 3.0)
"""As shares of the slope at the centre. A steeper warp would bend what the data determine."""


class Warp(NamedTuple):
    """Odd about `centre`. Its slope is linear between knots, and constant after the last.

    The `table` has the value, the slope and the slope's rate, by latent and knot.
    """

    centre: Any
    table: Any

    def __call__(self, w: Array) -> tuple[Array, Array]:
        """v, and its slope in w."""
        knot = jnp.minimum(jnp.abs(w) / SPACING, len(KNOTS) - 1).astype(int)
        (value, slope, rate), beyond = self._at(knot), jnp.abs(w) - knot * SPACING
        size = value + beyond * (slope + beyond * rate / 2)
        return self.centre + jnp.where(w < 0, -size, size), slope + beyond * rate

    def inverse(self, v: Array) -> Array:
        size = jnp.abs(v - self.centre)
        knot = (self.table[0, :, 1:] <= size[..., None]).sum(axis=-1)
        value, slope, rate = self._at(knot)
        beyond = 2 * (size - value) / (slope + jnp.sqrt(slope**2 + 2 * rate * (size - value)))
        return jnp.sign(v - self.centre) * (knot * SPACING + beyond)

    def shifted(self, by: Any) -> "Warp":
        return self._replace(centre=self.centre + by)

    def _at(self, knot: Array) -> list[Array]:
        places = knot + len(KNOTS) * jnp.arange(knot.shape[-1])
        return [jnp.take(part.ravel(), places, mode="clip") for part in self.table]


@compiled()
def fit_warp(joint: Joint, prior: Gaussian) -> Warp:
    """From the prior's profile along each axis through its peak. `prior` is from `fit_prior`."""
    size, widths = joint.n_density, jnp.diag(prior.precision)[:, None] ** -0.5
    if not size:
        return Warp(prior.mean, jnp.zeros((3, 0, len(KNOTS))))

    def profile(centre: Array, offsets: Array) -> Array:
        moves = (jnp.eye(size)[:, None] * offsets[..., None]).reshape(offsets.size, size)
        return jnp.nan_to_num(joint.log_prior(centre + moves), nan=-jnp.inf).reshape(offsets.shape)

    def close_in(index: Array, centre: Array) -> Array:
        # The nearest offset comes first, so that a tie in rounding moves nothing.
        offsets = widths * SEARCH.astype("f4") / ZOOM**index
        return centre + offsets[jnp.arange(size), profile(centre, offsets).argmax(axis=1)]

    centre = jax.lax.fori_loop(0, ZOOMS, close_in, prior.mean)
    distances = widths * DISTANCES.astype("f4")
    both = profile(centre, jnp.hstack([distances, -distances]))
    profiles = both.reshape(size, 2, len(DISTANCES)).mean(axis=1)
    slopes = jax.vmap(_slopes)(distances, profiles)
    rises = SPACING * (slopes[:, 1:] + slopes[:, :-1]) / 2
    values = jnp.pad(rises.cumsum(axis=1), ((0, 0), (1, 0)))
    rates = jnp.diff(slopes, append=slopes[:, -1:]) / SPACING
    return Warp(centre, jnp.stack([values, slopes, rates]))


def _slopes(distances: Array, log_density: Array) -> Array:
    """At each knot, those of the map that gives a normal this density."""
    # A prior that is infinite at its centre, as the horseshoe is, counts as flat there.
    log_density = log_density.at[0].min(log_density[1] + 1)
    log_density = jnp.maximum(log_density - log_density.max(), -60)
    density = jnp.exp(log_density)
    tail = jnp.cumsum((jnp.diff(distances) * (density[1:] + density[:-1]) / 2)[::-1])[::-1]
    depths = jnp.log(tail[0] / tail)
    at_knots = jnp.interp(-np.log(2 * norm.sf(KNOTS)).astype("f4"), depths, log_density[:-1])
    slopes = 2 * tail[0] * norm.pdf(KNOTS).astype("f4") / jnp.exp(at_knots)
    return jnp.clip(slopes, SLOPE_RANGE[0] * slopes[0], SLOPE_RANGE[1] * slopes[0])
