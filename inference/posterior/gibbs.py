"""Gibbs sampling of one segment, for priors on u and the noise that are mixtures of Gaussians.

Given the variances that they mix, u is Gaussian and is drawn exactly. That leaves only v to
Hamiltonian moves, which follow the one model and take any prior on v.
"""

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax.scipy.linalg import cho_solve
from jaxtyping import Array, ArrayLike

from ...models.joint import Joint
from ..runtime.compilation import compiled, double_precision
from . import chains, hmc
from .coordinates import Target

LEAPFROGS = 32
LARGEST_STEP = 0.3  # A larger one sticks where a heavy tail on v meets the data.
FIRST_CENTRING = 1e6
"""Warm-up begins centred. Otherwise a scale that starts far too small could only creep up."""
_MIXTURES = ("gaussian", "laplace", "student-t")


def applies_to(joint: Joint) -> bool:
    noise_fits = joint.is_centred("noise", *_MIXTURES, "multivariate-gaussian")
    return not joint.complete and joint.is_centred("u", *_MIXTURES) and noise_fits


def run_gibbs(
    target: Target, first: dict, key: Array, warmup: int, draws: int, thin: int
) -> tuple[dict, dict]:
    """u and v, and statistics, by chain and draw."""
    latents, statistics = double_precision(_run, draws, warmup, thin, key)(target, first)
    return latents, statistics | {"diverging": statistics["diverging"] > 0}


@compiled("draws")
def _run(
    draws: int, warmup: ArrayLike, thin: ArrayLike, key: Array, target: Target, first: dict
) -> tuple[dict, dict]:
    axes = target.v_axes_given_z()

    def sweep(index: Array, state: tuple) -> tuple:
        (u, v), size = (state[0][site] for site in "uv"), state[1]
        u_key, v_key, energy_key = jax.random.split(jax.random.fold_in(key, index), 3)
        form = target.centred_by(FIRST_CENTRING ** jnp.maximum(1 - 4 * index / warmup, 0))
        z = _draw_u(target, u, v, u_key) / form.unit(v)

        def log_density(shift: Array) -> Array:
            return form.log_joint(z, v + shift @ axes) + target.frame.log_volume

        here = hmc.evaluate(log_density, jnp.zeros_like(v))
        move = hmc.move(
            log_density, here, size[:, None], LEAPFROGS, v_key, most_force=chains.MOST_FORCE
        )
        moved = v + move.point.position @ axes
        # ArviZ reads `energy` as the Hamiltonian of the whole state, so u has a momentum too.
        of_u = (jax.random.normal(energy_key, u.shape) ** 2).sum(axis=1) / 2
        statistics = chains.statistics(move._replace(kinetic=move.kinetic + of_u), size, LEAPFROGS)
        size = jnp.minimum(chains.adapted(size, move, index, warmup), LARGEST_STEP)
        return ({"u": z * form.unit(moved), "v": moved}, size), statistics

    start = first, jnp.full(len(first["v"]), chains.FIRST_STEP, first["v"].dtype)
    return chains.run(sweep, start, lambda state: state[0], warmup, draws, thin)


def _draw_u(target: Target, u: Array, v: Array, key: Array) -> Array:
    """Draw the variances given u, and then u given them, as Bhattacharya et al. (2016) do."""
    A, priors, x, scale = target.joint.A, target.joint.priors, target.x, target.joint.scale(v)
    keys = jax.random.split(key, 4)
    variance = scale**2 * _draw_variance(priors.u, u / scale, keys[0])
    prior_draw = jnp.sqrt(variance) * jax.random.normal(keys[1], u.shape)
    standard = jax.random.normal(keys[2], (len(u), len(x)))
    if priors.noise.event_shape:
        own, shared = jnp.zeros_like(standard), jnp.asarray(priors.noise.scale_tril, x.dtype)
        noise, common = standard @ shared.T, shared @ shared.T
    else:
        own, common = _draw_variance(priors.noise, x - u @ A.T, keys[3]), jnp.zeros(())
        noise = jnp.sqrt(own) * standard

    def solve(chain: tuple) -> Array:
        variance, own, surprise = chain
        covariance = (A * variance) @ A.T + jnp.diag(own) + common
        return cho_solve((jnp.linalg.cholesky(covariance, symmetrize_input=False), True), surprise)

    # Chain by chain: batched LAPACK calls from several threads can deadlock XLA on a CPU.
    pull = jax.lax.map(solve, (variance, own, x - prior_draw @ A.T - noise))
    return prior_draw + variance * (pull @ A)


def _draw_variance(prior: dist.Distribution, value: Array, key: Array) -> Array:
    """The variance of the Gaussian that `value` came from, given that value."""
    size = jnp.abs(value) / prior.scale
    if type(prior) is dist.StudentT:
        variance = (prior.df + size**2) / jax.random.chisquare(key, prior.df + 1, size.shape)
    elif type(prior) is dist.Laplace:
        # Its inverse is inverse Gaussian: one of two roots, by Michael, Schucany and Haas (1976).
        root_key, choice_key = jax.random.split(key)
        half = jax.random.normal(root_key, size.shape) ** 2 / 2
        larger = size + half + jnp.sqrt(half * (half + 2 * size))
        chosen = jax.random.uniform(choice_key, size.shape) * (larger + size) < larger
        variance = jnp.where(chosen, larger, size**2 / larger)
    else:
        variance = jnp.ones_like(size)
    return prior.scale**2 * variance
