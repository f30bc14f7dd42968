"""Priors as mixtures of centred Gaussians, whose variances a sampler can draw.

The Laplace and the Student-t have closed forms. Any other, such as a generalised Gaussian, is
fitted by a grid of variances, and a Metropolis test on the misfit keeps the sampler exact.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Array
from scipy.optimize import nnls

from ...models.joint import Joint
from ..runtime.compilation import compiled
from .sites import width

CLOSED_FORMS = ("gaussian", "laplace", "student-t")
DEVIATIONS = np.exp(np.sinh(np.linspace(-3.1, 2.6, 48)))
"""Of the grid's Gaussians, in widths of the prior. They lie closest about 1."""
POINTS = np.exp(np.sinh(np.linspace(-2.9, 2.4, 160)))
DEEPEST_TAIL = 30.0
"""In nats under the peak. The grid need not fit beyond it."""
MOST_MISFIT = 1.0
"""The deviation of the log misfit of a whole vector. Over it, too few moves would be accepted."""


class Grid(NamedTuple):
    """Each has a row for each Gaussian, and a column for each component or one for all."""

    variances: Any
    log_weights: Any

    def log_terms(self, value: Array) -> Array:
        parts = dist.Normal(0, jnp.sqrt(self.variances), validate_args=False)
        return self.log_weights + parts.log_prob(value[:, None])


def mixing_grids(joint: Joint) -> dict[str, Grid | None]:
    """The sites whose priors are such mixtures. One with a closed form needs no grid."""
    sizes = {"u": joint.A.shape[1], "noise": len(joint.A)}
    sizes |= {"v": joint.n_density} if joint.n_density and not joint.layer else {}
    found: dict[str, Grid | None] = {}
    for site, size in sizes.items():
        if joint.is_centred(site, *CLOSED_FORMS):
            found[site] = None
        elif not getattr(joint.priors, site).event_shape and (grid := _fit(joint, site, size)):
            found[site] = grid
    return found


def draw_variance(prior: Any, grid: Grid | None, value: Array, key: Array) -> Array:
    """The variance of the Gaussian that each `value` came from, given that value."""
    if grid is not None:
        below = jnp.cumsum(jax.nn.softmax(grid.log_terms(value), axis=1), axis=1)[:, :-1]
        chosen = (below < jax.random.uniform(key, value.shape)[:, None]).sum(axis=1)
        return grid.variances[0] * jnp.asarray((DEVIATIONS / DEVIATIONS[0]) ** 2)[chosen]
    size = jnp.abs(value) / prior.scale
    if type(prior) is dist.StudentT:
        variance = (prior.df + size**2) / jax.random.chisquare(key, prior.df + 1, size.shape)
    elif type(prior) is dist.Laplace:
        # Its inverse is inverse Gaussian: one of two roots, by Michael, Schucany and Haas (1976).
        root, choice = jax.random.normal(key, (2, *size.shape))
        half = root**2 / 2
        larger = size + half + jnp.sqrt(half * (half + 2 * size))
        chosen = jax.scipy.special.ndtr(choice) * (larger + size) < larger
        variance = jnp.where(chosen, larger, size**2 / larger)
    else:
        variance = jnp.ones_like(size)
    return prior.scale**2 * variance


def log_misfit(prior: dist.Distribution, grid: Grid | None, value: Array) -> Array:
    """The log of the prior over the mixture that stands for it, for each row."""
    if grid is None:
        return jnp.zeros(len(value))
    return (prior.log_prob(value) - jax.nn.logsumexp(grid.log_terms(value), axis=1)).sum(axis=1)


def _fit(joint: Joint, site: str, size: int) -> Grid | None:
    """Weights of least relative error, or None if the prior is no such mixture."""
    points = np.concatenate([-POINTS, POINTS])
    widths, log_densities = (np.asarray(a, float) for a in _profile(site, joint, points))
    gaussians = np.exp(-((points[:, None] / DEVIATIONS) ** 2) / 2) / DEVIATIONS / (2 * np.pi) ** 0.5
    weights, squared_misfits = [], []
    for log_density in log_densities.T:
        near = log_density > log_density.max() - DEEPEST_TAIL
        mass = (np.exp(log_density) * np.tile(np.gradient(POINTS), 2))[near]
        ratios, emphasis = gaussians[near] / np.exp(log_density[near, None]), mass**0.25
        norms = np.linalg.norm(ratios * emphasis[:, None], axis=0) + 1e-30
        weights.append(nnls(ratios * emphasis[:, None] / norms, emphasis, maxiter=10**4)[0] / norms)
        squared_misfits.append(mass @ np.log(ratios @ weights[-1] + 1e-30) ** 2 / mass.sum())
    if not size * np.mean(squared_misfits) < MOST_MISFIT**2:
        return None
    variances = (DEVIATIONS[:, None] * widths) ** 2
    return Grid(np.float32(variances), np.float32(np.log(np.transpose(weights) + 1e-30)))


@compiled("site")
def _profile(site: str, joint: Joint, points: Array) -> tuple[Array, Array]:
    """The prior's widths, and its log density in those units."""
    prior = getattr(joint.priors, site)
    widths = jnp.atleast_1d(width(prior))
    return widths, prior.log_prob(points[:, None] * widths) + jnp.log(widths)
