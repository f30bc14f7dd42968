"""Gibbs sampling of one segment, for priors on u and the noise that are mixtures of Gaussians.

Given the variances that they mix, u is Gaussian and is drawn exactly. That leaves only v to
Hamiltonian moves, which follow the one model and take any layer. If v's prior is such a mixture
too, its variances set the scale of each move, which carries a chain through cusps and heavy tails.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax.scipy.linalg import cho_solve
from jaxtyping import Array

from ...models.joint import Joint
from . import chains, hmc
from .chains import Schedule, Start
from .coordinates import Target
from .gaussians import inverse_root
from .mixtures import Grid, draw_variance, log_misfit

LEAPFROGS = {True: 5, False: 32}
"""By whether v's prior is taken as a mixture, which leaves its density smooth."""
LARGEST_STEP = {True: 0.5, False: 0.3}
"""By the same. A larger one sticks where a heavy tail on v meets the data."""
LIGHT_TAILED = (dist.Laplace, dist.Normal)
FIRST_CENTRING = 1e6
"""Warm-up begins centred. Otherwise a scale that starts far too small could only creep up."""


class MoveOfV(NamedTuple):
    """What a move of v follows, as functions of each chain's row."""

    step: Callable[[Array], Array]  # From standard coordinates.
    log_prior: Callable[[Array], Array]
    misfit: Callable[[Array], Array]  # Of that prior, for a Metropolis test.


def applies_to(joint: Joint, grids: dict[str, Grid | None]) -> bool:
    return "u" in grids and ("noise" in grids or joint.is_centred("noise", "multivariate-gaussian"))


def run_gibbs(
    grids: dict[str, Grid | None], draws: int, schedule: Schedule, target: Target, start: Start
) -> tuple[dict, dict]:
    """u and v, and statistics, by chain and draw."""
    leapfrogs, whitened = LEAPFROGS["v" in grids], _whitened(target)
    precision = target.v_precision_given_z()
    axes = inverse_root(precision)
    as_it_is = MoveOfV(lambda s: s @ axes, target.joint.log_prior, lambda v: jnp.zeros(len(v)))

    def sweep(index: Array, state: tuple) -> tuple:
        (u, v), size = (state[0][site] for site in "uv"), state[1]
        keys = jax.random.split(jax.random.fold_in(start.key, index), 5)
        form = target.centred_by(FIRST_CENTRING ** schedule.left(4 * index))
        z = _draw_u(target, grids, whitened, u, v, keys[0]) / form.unit(v)
        if "v" in grids:
            v, (step, log_prior, misfit) = _as_mixture(form, grids["v"], precision, z, v, keys[1])
        else:
            step, log_prior, misfit = as_it_is

        def log_density(shift: Array) -> Array:
            moved = v + step(shift)
            return form.log_joint(z, moved, log_prior(moved))

        here = hmc.evaluate(log_density, jnp.zeros_like(v))
        move = hmc.move(
            log_density, here, size[:, None], leapfrogs, keys[2], most_force=chains.MOST_FORCE
        )
        moved = v + step(move.point.position)
        moved = _metropolis(moved, v, misfit(moved) - misfit(v), keys[3])
        # ArviZ reads `energy` as the Hamiltonian of the whole state, so u has a momentum too.
        momentum = jnp.hstack([move.momentum, jax.random.normal(keys[4], u.shape)])
        log_p = form.log_joint(z, moved) + target.frame.log_volume
        statistics = chains.statistics(move._replace(momentum=momentum), log_p, size, leapfrogs)
        size = jnp.minimum(
            chains.adapted(size, move.chance, schedule.left(index)), LARGEST_STEP["v" in grids]
        )
        return ({"u": z * form.unit(moved), "v": moved}, size), statistics

    return chains.run(sweep, start[:2], lambda state: state[0], draws, schedule)


def _as_mixture(
    target: Target, grid: Grid | None, precision: Array, z: Array, v: Array, key: Array
) -> tuple[Array, MoveOfV]:
    """Draw the variances of v's prior, under which it is Gaussian."""
    prior, centre = target.joint.priors.v, target.joint.v_location
    keys = jax.random.split(key, 3)
    variance = draw_variance(prior, grid, v - centre, keys[2])
    given = dist.Normal(centre, jnp.sqrt(variance), validate_args=False)
    of_data = precision - target.prior_precision
    axes = jax.lax.map(lambda row: inverse_root(of_data + jnp.diag(1 / row)), variance)
    move = MoveOfV(
        lambda shift: (shift[:, :, None] * axes).sum(axis=1),
        lambda v: given.log_prob(v).sum(axis=1),
        lambda v: log_misfit(prior, grid, v - centre),
    )
    if type(prior) not in LIGHT_TAILED:
        v = _resize_widest(lambda v: target.log_joint(z, v, move.misfit(v)), given, v, keys)
    return v, move


def _resize_widest(log_likelihood: Callable, prior: dist.Normal, v: Array, keys: Array) -> Array:
    """Offer each chain's widest latent a fresh size, from its prior.

    Under the noise the data set no limit to a heavy tail, which short steps would only creep along.
    """
    fresh = prior.loc + jnp.sign(v - prior.loc) * jnp.abs(prior.sample(keys[0]) - prior.loc)
    fresh = jnp.where(prior.scale == jnp.max(prior.scale, axis=1, keepdims=True), fresh, v)
    return _metropolis(fresh, v, log_likelihood(fresh) - log_likelihood(v), keys[1])


def _whitened(target: Target) -> tuple[Array, Array]:
    """A, and the square root of the noise's covariance if that is fixed, after `target.whitening`.

    There the covariance of x is near the identity, and float32 can factor it.
    """
    noise, size = target.joint.priors.noise, len(target.x)
    root = jnp.asarray(noise.scale_tril) if noise.event_shape else jnp.zeros((size, size))
    if type(noise) is dist.Normal:
        root = jnp.eye(size) * noise.scale
    return target.whitening @ target.joint.A, target.whitening @ root


def _draw_u(
    target: Target, grids: dict, whitened: tuple[Array, Array], u: Array, v: Array, key: Array
) -> Array:
    """Draw the variances given u, and then u given them, as Bhattacharya et al. (2016) do."""
    joint, scale, keys = target.joint, target.joint.scale(v), jax.random.split(key, 4)
    priors, (columns, noise_root) = joint.priors, whitened
    variance = scale**2 * draw_variance(priors.u, grids["u"], u / scale, keys[0])
    mixed_noise = "noise" in grids and type(priors.noise) is not dist.Normal

    def misfit(u: Array) -> Array:
        of_noise = log_misfit(priors.noise, grids.get("noise"), target.x - u @ joint.A.T)
        return log_misfit(priors.u, grids["u"], u / scale) + of_noise

    if mixed_noise:  # Then each sample's noise is one more source.
        own = draw_variance(priors.noise, grids["noise"], target.x - u @ joint.A.T, keys[1])
        columns, variance = jnp.hstack([columns, target.whitening]), jnp.hstack([variance, own])
    normal = jax.random.normal(keys[2], (len(u), columns.shape[1] + len(columns)))
    sources = jnp.sqrt(variance) * normal[:, len(columns) :]
    surprise = target.whitening @ target.x - sources @ columns.T
    surprise -= normal[:, : len(columns)] @ noise_root.T

    def solve(chain: tuple) -> Array:
        covariance = (columns * chain[0]) @ rows + common
        factor: Any = jnp.linalg.cholesky(covariance, symmetrize_input=False), True
        return cho_solve(factor, chain[1])

    rows, common = columns.T, noise_root @ noise_root.T
    # Chain by chain: batched LAPACK calls from several threads can deadlock XLA on a CPU.
    pull = jax.lax.map(solve, (variance, surprise))
    new = (sources + variance * (pull @ columns))[:, : u.shape[1]]
    return _metropolis(new, u, misfit(new) - misfit(u), keys[3])


def _metropolis(new: Array, old: Array, log_ratio: Array, key: Array) -> Array:
    accept = -jax.random.exponential(key, log_ratio.shape) <= log_ratio
    return jnp.where((accept & jnp.isfinite(new).all(axis=1))[:, None], new, old)
