"""A Gaussian approximation to the posterior of one noisy segment, by expectation propagation.

Each prior is stood in for by a Gaussian site. Given those and λ, u integrates out exactly, and v
follows by Fisher scoring through the layer's Jacobian. It serves any layer and priors, and
underlies the samplers' coordinates, denoising, and learning by marginal likelihood. Call it
under `double_precision`: speech spans too many decades for float32.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array

from ...models.joint import Joint
from ..coding.starts import neighbours
from . import gaussians
from .gaussians import Gaussian
from .sites import DAMPING, Factor, Site, first_site, is_own_site, width

ITERATIONS = 12
# The floors of the sites' precisions, as shares of their priors'.
LEAST_PRECISIONS = {"u": 0.04, "v": 0.25, "noise": 0.005}
# Where the noise hides u, there is no curvature to limit a step in v. This stands in for it.
LEAST_INFORMATION = 0.02
LARGEST_LOG_SCALE_STEP = 1.0
LARGEST_USUAL_SCORE = 12.0
"""A greater pull on log λ means that λ is still far too small."""
HIDDEN_SHARE = 0.2
"""No λ starts under this share of the noise, which hides it."""
LEAST_VARIANCE_SHARE = 1e-10
"""Of u's variance under its site. Rounding would leave an exactly known u less than none."""


class Segment(NamedTuple):
    """One segment's data, with the covariance of any Gaussian noise beyond the model's own."""

    x: Any
    added_noise: Any = 0.0


class State(NamedTuple):
    """One segment's approximation. The site of v has a full precision matrix."""

    v: Any
    v_site: Site
    sites: dict[str, Site]


class Moments(NamedTuple):
    """Given λ, with Cₓ = LLᵀ the covariance of x and Γ the variances of u's sites."""

    scale: Array
    u_mean: Array
    u_variance: Array
    site_deviation: Array  # √Γ
    inverse_root: Array  # L⁻¹
    explained: Array  # L⁻¹ A √Γ
    surprise: Array  # Cₓ⁻¹ (x − its mean)
    noise_covariance: Array
    score: Array  # The gradient of log p(x | λ) in log λ.
    log_likelihood: Array  # log p(x | λ), with the sites as the priors.


class Curvature(NamedTuple):
    """How log p(x, v) curves in v, and where a damped step of Fisher scoring leads."""

    jacobian: Array  # Of log λ in v.
    information: Array  # The Fisher information on log λ, times that Jacobian.
    posterior: Gaussian


def solve(
    joint: Joint, prior: Gaussian, segment: Segment, iterations: int = ITERATIONS
) -> tuple[State, Moments, Curvature]:
    """`prior` is from `gaussians.fit_prior`."""
    least = {name: LEAST_PRECISIONS[name] / width(p) ** 2 for name, p in _priors(joint).items()}

    def step(_: int, carry: tuple) -> tuple:
        state, moments, curvature = carry
        sites = state.sites | {
            name: factor.matched(least[name])
            for name, factor in factors(joint, state, moments).items()
            if not is_own_site(factor.prior)
        }
        v_site = _match_prior(joint, prior, state.v_site, curvature.posterior)
        return describe(State(curvature.posterior.mean, v_site, sites))

    def describe(state: State) -> tuple[State, Moments, Curvature]:
        moments = condition(joint, segment, state.sites, state.v)
        return state, moments, _curvature(joint, state, moments)

    return jax.lax.fori_loop(0, iterations, step, describe(_begin(joint, prior, segment)))


def condition(joint: Joint, segment: Segment, sites: dict[str, Site], v: Array) -> Moments:
    A, scale = joint.A, joint.scale(v[None])[0]
    deviation = scale / jnp.sqrt(sites["u"].precision)
    prior_mean = scale * sites["u"].shift / sites["u"].precision
    noise_mean, noise_covariance = _noise_moments(joint, sites)
    noise_covariance += segment.added_noise

    scaled = A * deviation
    root = jnp.linalg.cholesky(scaled @ scaled.T + noise_covariance, symmetrize_input=False)
    inverse_root = solve_triangular(root, jnp.eye(len(A)), lower=True)
    explained = inverse_root @ scaled
    standard = inverse_root @ (segment.x - A @ prior_mean - noise_mean)
    surprise = standard @ inverse_root
    informed, pull = (explained**2).sum(axis=0), surprise @ A
    mean = prior_mean + deviation**2 * pull
    return Moments(
        scale=scale,
        u_mean=mean,
        u_variance=deviation**2 * jnp.maximum(1 - informed, LEAST_VARIANCE_SHARE),
        site_deviation=deviation,
        inverse_root=inverse_root,
        explained=explained,
        surprise=surprise,
        noise_covariance=noise_covariance,
        score=mean * pull - informed,
        log_likelihood=(dist.Normal().log_prob(standard) - jnp.log(jnp.diag(root))).sum(),
    )


def factors(joint: Joint, state: State, moments: Moments) -> dict[str, Factor]:
    """Those of u, in units of λ, and of noise that is on single samples."""
    priors, sites, scale = _priors(joint), state.sites, moments.scale
    found = {
        "u": Factor(priors["u"], sites["u"], moments.u_mean / scale, moments.u_variance / scale**2)
    }
    if "noise" in sites and not priors["noise"].event_shape:
        variance, informed = 1 / sites["noise"].precision, (moments.inverse_root**2).sum(axis=0)
        mean = variance * (sites["noise"].shift + moments.surprise)
        left = jnp.maximum(1 - variance * informed, LEAST_VARIANCE_SHARE)
        found["noise"] = Factor(priors["noise"], sites["noise"], mean, variance * left)
    return found


def log_likelihood(joint: Joint, state: State, moments: Moments) -> Array:
    """The approximation's own log p(x | λ)."""
    corrections = (factor.tilted()[1] for factor in factors(joint, state, moments).values())
    return moments.log_likelihood + sum(jax.nn.logsumexp(c, axis=0).sum() for c in corrections)


def _priors(joint: Joint) -> dict[str, dist.Distribution]:
    return {"u": joint.priors.u} | ({} if joint.complete else {"noise": joint.priors.noise})


def _begin(joint: Joint, prior: Gaussian, segment: Segment) -> State:
    """Start v where eq. 14 would, from the size of the projection around each sparse component."""
    sizes = {"u": joint.A.shape[1], "noise": len(joint.A)}
    sites = {name: first_site(p, sizes[name]) for name, p in _priors(joint).items()}
    hidden = HIDDEN_SHARE**2 * jnp.diag(_noise_moments(joint, sites)[1]).mean()
    size = jnp.sqrt((segment.x @ joint.projection()) ** 2 @ neighbours(joint.A) + hidden + 1e-20)
    guess = gaussians.regression(joint, prior, jnp.log(size / width(joint.priors.u))[None])
    v = gaussians.climb(lambda v: joint.log_density(v, size), guess)[0]
    return State(v, Site(prior.precision, prior.precision @ prior.mean), sites)


def _curvature(joint: Joint, state: State, moments: Moments) -> Curvature:
    J, score = joint.linearise(state.v)[1], moments.score
    # These products are bounded by 1, so single precision serves, at twice the speed.
    single = moments.explained.astype(jnp.float32)
    coupling = (single.T @ single) ** 2
    # Where x is quieter than the noise, the likelihood curves far more than its Fisher information.
    local_score = coupling @ score.astype("f4") / (coupling.sum(axis=1) + 1e-30)
    hidden = 1 - coupling.sum(axis=1) / ((moments.explained**2).sum(axis=0) + 1e-30)
    extra = 2 * hidden * jnp.maximum(-local_score, 0)
    extra += jnp.maximum(score - LARGEST_USUAL_SCORE, 0)  # So it does where λ is far too small.
    information = _scale_information(joint) * coupling @ J.astype("f4") + extra[:, None] * J
    precision = J.T @ information + state.v_site.precision
    gradient = score @ J + state.v_site.shift - state.v_site.precision @ state.v
    move = jnp.linalg.solve(precision + LEAST_INFORMATION * J.T @ J, gradient)
    move /= jnp.maximum(jnp.abs(J @ move).max() / LARGEST_LOG_SCALE_STEP, 1)
    return Curvature(J, information, Gaussian.from_precision(state.v + move, precision))


def _match_prior(joint: Joint, prior: Gaussian, site: Site, posterior: Gaussian) -> Site:
    """Move v's site towards the prior's mean slope and curvature under the posterior."""
    gradient, curvature = gaussians.slopes(joint.log_prior, posterior)
    to_v = solve_triangular(posterior.axes, jnp.eye(len(gradient)), lower=True)
    to_prior = prior.axes @ to_v
    shares, directions = jnp.linalg.eigh(to_prior @ curvature @ to_prior.T)
    root = solve_triangular(prior.axes, directions, lower=True)
    precision = root * jnp.maximum(shares, LEAST_PRECISIONS["v"]) @ root.T
    new = Site(precision, to_v @ gradient + precision @ posterior.mean)
    return jax.tree.map(lambda old, new: old + DAMPING * (new - old), site, new)


def _noise_moments(joint: Joint, sites: dict[str, Site]) -> tuple[Array, Array]:
    if joint.complete:
        return jnp.zeros(len(joint.A)), jnp.zeros(joint.A.shape)
    if (noise := joint.priors.noise).event_shape:
        return jnp.asarray(noise.mean), jnp.asarray(noise.covariance_matrix)
    return sites["noise"].shift / sites["noise"].precision, jnp.diag(1 / sites["noise"].precision)


def _scale_information(joint: Joint) -> float:
    """The information on log λ in a fully determined u, between the prior's own and a Gaussian's.

    An overcomplete u is seen only through sums, which are nearer to Gaussian than it is.
    """
    return 2.0 if type(joint.priors.u) is dist.Normal else 1.5
