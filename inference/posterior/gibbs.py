"""Gibbs sampling of one segment, for priors on u and the noise that are mixtures of Gaussians.

Given the variances that they mix, u is Gaussian and is drawn exactly. That leaves only v to
Hamiltonian moves, which follow the one model and take any prior on v.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax.scipy.linalg import cho_solve
from jaxtyping import Array, ArrayLike

from ...models import Priors
from ..runtime.compilation import compiled, double_precision
from ..solvers.shrinkage import is_centred
from . import hmc
from .coordinates import Target

LEAPFROGS = 32
TARGET_ACCEPTANCE = 0.7
LARGEST_STEP = 0.3  # A larger one sticks where a heavy tail on v meets the data.
MOST_FORCE = 10.0  # Far from the posterior, a free fall would never be accepted.
FIRST_CENTRING = 1e6
DIVERGENT_ERROR = 1000  # As in NumPyro and Stan.
_MIXTURES = (dist.Normal, dist.Laplace, dist.StudentT)


class Chains(NamedTuple):
    """The state of each chain."""

    u: Array
    v: Array
    step_size: Array


def applies_to(priors: Priors) -> bool:
    noise_fits = is_centred(priors.noise, *_MIXTURES, dist.MultivariateNormal)
    return is_centred(priors.u, *_MIXTURES) and noise_fits


def run_gibbs(
    priors: Priors, target: Target, first: dict, key: Array, warmup: int, draws: int, thin: int
) -> tuple[dict, dict]:
    """u and v, and statistics, by chain and draw."""
    latents, statistics = double_precision(_run, priors, draws, warmup, thin, key)(target, first)
    return latents, statistics | {"diverging": statistics["diverging"] > 0}


@compiled("priors", "draws")
def _run(
    priors: Priors,
    draws: int,
    warmup: ArrayLike,
    thin: ArrayLike,
    key: Array,
    target: Target,
    first: dict,
) -> tuple[dict, dict]:
    axes = target.v_axes_given_z()

    def sweep(index: Array, carry: tuple) -> tuple:
        (u, v, size), last = carry
        u_key, v_key = jax.random.split(jax.random.fold_in(key, index))
        # Warm-up begins centred. Otherwise a scale that starts far too small could only creep up.
        form = target.centred_by(FIRST_CENTRING ** jnp.maximum(1 - 4 * index / warmup, 0))
        z = _draw_u(priors, target, u, v, u_key) / form.unit(v)

        def log_density(shift: Array) -> Array:
            return form.log_joint(priors, z, v + shift @ axes)

        here = hmc.evaluate(log_density, jnp.zeros_like(v))
        move = hmc.move(log_density, here, size[:, None], LEAPFROGS, v_key, most_force=MOST_FORCE)
        moved = v + move.point.position @ axes
        statistics = {
            "diverging": last["diverging"] | (move.error > DIVERGENT_ERROR),
            "energy": move.energy,
            "lp": move.point.excess + hmc.log_normal(move.point.position),
            "n_steps": jnp.full(len(v), LEAPFROGS, size.dtype),
            "step_size": size,
            "acceptance_rate": move.chance,
        }
        gain = 0.5 * jnp.maximum(1 - index / warmup, 0) ** 2
        size = jnp.minimum(size * jnp.exp(gain * (move.chance - TARGET_ACCEPTANCE)), LARGEST_STEP)
        return Chains(z * form.unit(moved), moved, size), statistics

    def draw(chains: Chains, index: Array) -> tuple:
        # One loop serves warm-up too, so that the sweep is compiled once.
        stop = warmup + (index + 1) * thin
        start = jnp.where(index < 0, 0, stop - thin)
        chains, statistics = jax.lax.fori_loop(start, stop, sweep, (chains, blank))
        return chains, ({"v": chains.v, "u": chains.u}, statistics)

    zero = jnp.zeros(len(first["v"]))
    names = "energy", "lp", "n_steps", "step_size", "acceptance_rate"
    blank = dict.fromkeys(names, zero) | {"diverging": zero > 0}
    begun = Chains(first["u"], first["v"], zero + 0.1)
    kept: tuple = jax.lax.scan(draw, begun, jnp.arange(-1, draws))[1]
    return jax.tree.map(lambda values: values[1:].swapaxes(0, 1), kept)


def _draw_u(priors: Priors, target: Target, u: Array, v: Array, key: Array) -> Array:
    """Draw the variances given u, and then u given them, as Bhattacharya et al. (2016) do."""
    A, x, scale = target.weights.A, target.segment.x, target.scale(v)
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
