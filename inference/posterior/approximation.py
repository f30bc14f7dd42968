"""A Gaussian approximation to one segment's posterior, by expectation propagation.

Each prior factor, on u, on v and on the noise, is stood in for by a Gaussian `Site` that gives the
same marginal mean and variance. Given those, u integrates out exactly, and v follows by Fisher
scoring. It serves any priors, and underlies the samplers' coordinates, denoising, and learning by
marginal likelihood. Call it under `double_precision`: speech spans too many decades for float32.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array

from ...models import Priors
from ...models.fitted import Weights
from ...models.hierarchical import log_scale
from ..coding.starts import local_variance, local_variance_maps

ITERATIONS = 12
DAMPING = 0.7
# A heavy tail asks for a site of negative precision, which no Gaussian has. These are the floors
# for u, v and the noise, as shares of the prior's precision.
LEAST_PRECISIONS = (0.04, 0.25, 0.005)
# Where the noise hides u, there is no curvature to limit a step in v. This stands in for it.
LEAST_INFORMATION = 0.02
LARGEST_LOG_SCALE_STEP = 1.0
LARGEST_USUAL_SCORE = 12.0

# Quadrature in standard deviations: dense near the middle, and out to ±10 for heavy tails.
_NODES = np.sinh(np.linspace(-3, 3, 32))[:, None]
_LOG_WEIGHTS = np.log(np.hypot(1, _NODES) * (6 / 31) / np.sqrt(2 * np.pi)) - _NODES**2 / 2


class Site(NamedTuple):
    """The factor exp(shift · t − precision · t² / 2), in the units of its prior."""

    precision: Any
    shift: Any


class State(NamedTuple):
    """One segment's approximation, from which `condition` gives all its moments."""

    v: Any
    u_site: Site
    v_site: Site
    noise_site: Site


class Segment(NamedTuple):
    """One segment's data.

    The noise is its prior's times `noise_gain`, plus Gaussian noise of covariance `added_noise`.
    """

    x: Any
    v_location: Any
    noise_gain: Any = 1.0
    added_noise: Any = 0.0


class Moments(NamedTuple):
    """Given the state's v, with Cₓ = LLᵀ the covariance of x and Γ the variances of u's sites."""

    u_mean: Array
    u_variance: Array
    site_deviation: Array  # √Γ
    inverse_root: Array  # L⁻¹
    explained: Array  # L⁻¹ A √Γ
    surprise: Array  # Cₓ⁻¹ (x − its mean)
    noise_covariance: Array
    score: Array  # The gradient of log p(x | v) in log λ.
    information_B: Array  # Its Fisher information, times B.
    v_covariance: Array
    v_gradient: Array  # Of log p(x, v), with the sites as the priors.
    v_move: Array  # A damped step of Fisher scoring.
    log_likelihood: Array  # log p(x | v), with the sites as the priors.


def solve(
    weights: Weights, priors: Priors, segment: Segment, iterations: int = ITERATIONS
) -> tuple[State, Moments]:
    def step(_: int, state: State) -> State:
        return _refine(weights, priors, segment, state, condition(weights, priors, segment, state))

    state = jax.lax.fori_loop(0, iterations, step, _begin(weights, priors, segment))
    return state, condition(weights, priors, segment, state)


def _begin(weights: Weights, priors: Priors, segment: Segment) -> State:
    (n_lags, n_sparse), n_density = weights.A.shape, weights.B.shape[1]
    hidden = (0.2 * segment.noise_gain * width(priors.noise).mean()) ** 2
    v = local_variance(*local_variance_maps(weights), segment.x, hidden)
    # That start counts a unit precision from the prior. A narrower prior pulls it further in.
    pull, gram = (
        jnp.full(n_density, np.maximum(width(priors.v) ** -2 - 1, 0)),
        weights.B.T @ weights.B,
    )
    v += jnp.linalg.solve(gram + jnp.diag(pull + 1), pull * (segment.v_location - v))
    sites = ((priors.u, n_sparse), (priors.v, n_density), (priors.noise, n_lags))
    return State(v, *(_first_site(prior, size, v.dtype) for prior, size in sites))


def condition(weights: Weights, priors: Priors, segment: Segment, state: State) -> Moments:
    A, B, offset = weights
    scale = jnp.exp(log_scale(state.v, B, offset))
    deviation = scale / jnp.sqrt(state.u_site.precision)
    prior_mean = scale * state.u_site.shift / state.u_site.precision
    noise_mean, noise_covariance = _noise_moments(
        priors.noise, state.noise_site, segment.noise_gain
    )
    noise_covariance += segment.added_noise

    scaled = A * deviation
    root = jnp.linalg.cholesky(scaled @ scaled.T + noise_covariance, symmetrize_input=False)
    inverse_root = solve_triangular(root, jnp.eye(len(A)), lower=True)
    explained = inverse_root @ scaled
    standard = inverse_root @ (segment.x - A @ prior_mean - noise_mean)
    surprise = standard @ inverse_root
    informed = (explained**2).sum(axis=0)
    pull = surprise @ A
    mean = prior_mean + deviation**2 * pull

    # These products are bounded by 1, so single precision serves, at twice the speed.
    single = explained.astype(jnp.float32)
    coupling, score = (single.T @ single) ** 2, mean * pull - informed
    # Where x is quieter than the noise, the likelihood curves far more than its Fisher information.
    local_score = coupling @ score.astype("f4") / (coupling.sum(axis=1) + 1e-30)
    hidden = 1 - coupling.sum(axis=1) / (informed + 1e-30)
    extra = 2 * hidden * jnp.maximum(-local_score, 0)
    extra += jnp.maximum(score - LARGEST_USUAL_SCORE, 0)  # So it does where λ is far too small.
    information_B = _scale_information(priors.u) * coupling @ B.astype("f4") + extra[:, None] * B
    v_precision = B.T @ information_B + jnp.diag(state.v_site.precision)
    from_prior = state.v_site.shift - state.v_site.precision * (state.v - segment.v_location)
    v_gradient = score @ B + from_prior
    move = jnp.linalg.solve(v_precision + LEAST_INFORMATION * B.T @ B, v_gradient)
    move /= jnp.maximum(jnp.abs(B @ move).max() / LARGEST_LOG_SCALE_STEP, 1)
    return Moments(
        u_mean=mean,
        u_variance=deviation**2 * (1 - informed),
        site_deviation=deviation,
        inverse_root=inverse_root,
        explained=explained,
        surprise=surprise,
        noise_covariance=noise_covariance,
        score=score,
        information_B=information_B,
        v_covariance=jnp.linalg.inv(v_precision),
        v_gradient=v_gradient,
        v_move=move,
        log_likelihood=(dist.Normal().log_prob(standard) - jnp.log(jnp.diag(root))).sum(),
    )


def _refine(
    weights: Weights, priors: Priors, segment: Segment, state: State, moments: Moments
) -> State:
    factors = _factors(weights, priors, segment, state, moments)
    sites = (
        _match(*factor, least) for factor, least in zip(factors, LEAST_PRECISIONS, strict=True)
    )
    return State(state.v + moments.v_move, *sites)


def log_evidence(
    weights: Weights, priors: Priors, segment: Segment, state: State, moments: Moments
) -> Array:
    """The approximation's own log p(x): quick enough to follow learning. `compare` anneals."""
    total = moments.log_likelihood + jnp.linalg.slogdet(2 * jnp.pi * moments.v_covariance)[1] / 2
    total += _gaussian(state.v_site).log_prob(state.v - segment.v_location).sum()
    for factor in _factors(weights, priors, segment, state, moments):
        if not _is_gaussian(factor[0]):
            total += jax.nn.logsumexp(_tilted(*factor)[1], axis=0).sum()
    return total


def _factors(
    weights: Weights, priors: Priors, segment: Segment, state: State, moments: Moments
) -> list[tuple[dist.Distribution, Site, Array, Array]]:
    """For u, v and the noise: the prior, its site, and the marginal mean and variance."""
    scale = jnp.exp(log_scale(state.v, weights.B, weights.offset))
    v_mean = state.v + moments.v_move - segment.v_location
    gain, variance = segment.noise_gain, 1 / state.noise_site.precision
    noise_mean = variance * (state.noise_site.shift + gain * moments.surprise)
    noise_variance = variance * (1 - variance * gain**2 * (moments.inverse_root**2).sum(axis=0))
    return [
        (priors.u, state.u_site, moments.u_mean / scale, moments.u_variance / scale**2),
        (priors.v, state.v_site, v_mean, jnp.diag(moments.v_covariance)),
        (priors.noise, state.noise_site, noise_mean, noise_variance),
    ]


def width(prior: dist.Distribution) -> np.ndarray:
    """The standard deviation of a prior's bulk, which heavy tails do not make infinite."""
    if prior.event_shape:
        with jax.ensure_compile_time_eval():
            return np.sqrt(np.asarray(prior.variance))
    points = np.geomspace(1e-6, 1e4, 400).reshape(-1, *[1] * len(prior.batch_shape))
    with jax.ensure_compile_time_eval():
        mass = np.cumsum(np.exp(prior.log_prob(points)) * points, axis=0)
    return points.ravel()[(mass < 0.683 * mass[-1]).sum(axis=0)]


def _first_site(prior: dist.Distribution, size: int, dtype: Any) -> Site:
    if type(prior) is dist.Normal:
        precision = jnp.full(size, jnp.asarray(prior.scale, dtype) ** -2)
        return Site(precision, precision * prior.loc)
    return Site(jnp.full(size, width(prior) ** -2, dtype), jnp.zeros(size, dtype))


def _is_gaussian(prior: dist.Distribution) -> bool:
    """Noise over a whole segment is stood in for by its own mean and covariance."""
    return type(prior) is dist.Normal or bool(prior.event_shape)


def _gaussian(site: Site) -> dist.Normal:
    return dist.Normal(site.shift / site.precision, site.precision**-0.5, validate_args=False)


def _tilted(prior: dist.Distribution, site: Site, mean: Array, variance: Array) -> tuple:
    """Points and log weights that integrate the marginal, with the prior in its site's place."""
    points = mean + jnp.sqrt(variance) * _NODES
    return points, _LOG_WEIGHTS + prior.log_prob(points) - _gaussian(site).log_prob(points)


def _match(
    prior: dist.Distribution, site: Site, mean: Array, variance: Array, least: float
) -> Site:
    """Move the site so that the marginal takes the moments that the true prior would give it."""
    if _is_gaussian(prior):
        return site
    points, log_shares = _tilted(prior, site, mean, variance)
    shares = jax.nn.softmax(log_shares, axis=0)
    new_mean = (shares * points).sum(axis=0)
    new_variance = jnp.clip(
        (shares * (points - new_mean) ** 2).sum(axis=0), variance / 4, 4 * variance
    )
    precision = jnp.maximum(
        site.precision + DAMPING * (1 / new_variance - 1 / variance), least / width(prior) ** 2
    )
    # The shift follows the precision that was really taken, so that the mean lands where it should.
    target = mean + DAMPING * (new_mean - mean)
    total = 1 / variance + precision - site.precision
    return Site(precision, site.shift + target * total - mean / variance)


def _noise_moments(noise: dist.Distribution, site: Site, gain: Array) -> tuple[Array, Array]:
    if noise.event_shape:
        return gain * jnp.asarray(noise.mean), gain**2 * jnp.asarray(noise.covariance_matrix)
    return gain * site.shift / site.precision, jnp.diag(gain**2 / site.precision)


def _scale_information(prior: dist.Distribution) -> float:
    """The information on log λ in a fully determined u, between the prior's own and a Gaussian's.

    An overcomplete u is seen only through sums, which are nearer to Gaussian than it is.
    """
    return 2.0 if type(prior) is dist.Normal else 1.5
