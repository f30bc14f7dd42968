"""Steps up the marginal likelihood of an overcomplete code.

Expectation propagation integrates u out, and fits a Gaussian to v. The gradient is then that of the
model's log density, averaged over this posterior.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.fft
from jaxtyping import Array, ArrayLike

from ...models.joint import Joint
from ..posterior import gaussians, propagation
from ..posterior.gaussians import Gaussian
from ..posterior.hmc import log_normal
from ..posterior.propagation import Segment
from ..posterior.sites import is_own_site
from ..runtime.batches import in_batches
from ..runtime.compilation import compiled, double_precision
from ..runtime.threads import side_by_side
from . import parameters
from .by_map import unit_columns
from .parameters import Free, Learner, Parameters, Rates

BATCH = 64
PART = 16
ITERATIONS = 4
NODES = 64
"""Twice as many as the sites take, because a cusp between two nodes would bias a learned scale."""
LARGEST_MISS = 2.0
"""In log λ. A correction to first order means nothing further out."""
RATES = Rates(layer=0.01, priors=0.04)  # The noise may start decades from its optimum.
RATE_OF_A = 0.04
RATE_OF_CENTRING = 0.05
MEMORY_STEPS = 50
LEAST_INFORMATION = 0.3  # Bounds the step of an entry that few segments have used.
SCORE_PAIRS = 2


@dataclass(frozen=True)
class OvercompleteSteps:
    """It needs no memory: each segment's posterior is found afresh."""

    joint: Joint
    free: Free
    x: np.ndarray

    round_steps = 100
    held_out_segments = 256

    def begin(self) -> tuple:
        return ()

    def advance(
        self, learner: Learner, memory: Any, rate: float, count: int, rng: np.random.Generator
    ) -> tuple[Learner, Any, Parameters]:
        total = jax.tree.map(np.zeros_like, learner.parameters)
        for _ in range(count):
            x = self.x[rng.integers(len(self.x), size=BATCH)]
            z = rng.standard_normal((BATCH, 2, self.joint.n_density))
            prior = _fit_prior(self.joint, learner.parameters)
            given = self.joint, learner.parameters, prior
            parts = zip(*(np.split(rows, BATCH // PART) for rows in (x, z)), strict=True)
            sums = side_by_side(partial(double_precision(_sum_gradients), *given), parts)
            means = jax.tree.map(lambda *parts: sum(parts) / BATCH, *sums)
            learner = jax.device_get(_step(self.free, self.joint, prior, learner, *means, rate))
            total = jax.tree.map(np.add, total, learner.parameters)
        return learner, memory, jax.tree.map(lambda values: values / count, total)

    def log_evidence(self, joint: Joint, x: np.ndarray) -> np.ndarray:
        z = np.random.default_rng(0).standard_normal((len(x), SCORE_PAIRS, joint.n_density))
        bound = partial(double_precision(_evidence_bound), joint, gaussians.fit_prior(joint))
        return in_batches(bound, x, z, size=PART)


def evidence_gradient(
    joint: Joint, values: Parameters, prior: Gaussian, x: Array, z: Array
) -> tuple[Parameters, Array]:
    """Estimate the gradient of one segment's log p(x), in the weights and in the location of v's
    prior, from two standard normal rows z.

    The posterior is met at opposite pairs of draws, never at its mode, where every scale would come
    out too small. The first pair finds the mean of v, and the second gives the gradient.
    """
    now, segment = parameters.constrained(joint, values), Segment(x)
    state, _, curvature = propagation.solve(now, prior, segment, _iterations(joint))

    def visit(posterior: Gaussian, z: Array) -> tuple[Gaussian, tuple]:
        apart = jnp.outer(jnp.array([1, -1]), z @ posterior.axes)
        pair = posterior.mean + apart
        of_A, points = jax.lax.map(partial(_given_v, now, segment, state), pair)
        slopes = jax.grad(lambda pair: 2 * _expected(now, pair, points))(pair)
        slopes += _prior_slope(now, posterior)
        slopes -= apart @ state.v_site.precision
        # Were the Gaussian exact, a Newton step would lead from each draw back to its mean.
        misses = apart + slopes @ posterior.axes.T @ posterior.axes
        misses /= jnp.maximum(jnp.abs(misses @ curvature.jacobian.T).max() / LARGEST_MISS, 1)
        return posterior.shifted(misses.mean(axis=0)), (pair, misses, of_A, points)

    posterior, visits = jax.lax.scan(visit, curvature.posterior, z)
    pair, misses, of_A, points = jax.tree.map(lambda rows: rows[-1], visits)

    def log_density(values: Parameters) -> Array:
        model = parameters.constrained(joint, values)
        # To first order, this takes out the error in the Gaussian's mean and covariance.
        error = (jnp.log(model.scale(pair)) * (misses @ curvature.information.T)).sum() / 2
        return _expected(model, pair, points) - error + model.log_prior(posterior.cloud()).mean()

    gradient = jax.grad(log_density)(values)._replace(A=of_A.mean(axis=0))
    return gradient, -_prior_slope(now, posterior)


def _prior_slope(joint: Joint, posterior: Gaussian) -> Array:
    return jax.grad(lambda v: joint.log_prior(v).mean())(posterior.cloud()).sum(axis=0)


def _iterations(joint: Joint) -> int:
    """Sites on the noise settle far more slowly than those on u."""
    return ITERATIONS if is_own_site(joint.priors.noise) else propagation.ITERATIONS


def _given_v(joint: Joint, segment: Segment, state: propagation.State, v: Array) -> tuple:
    """The gradient in A, and weighted points that stand for the posteriors of u and the noise."""
    moments = propagation.condition(joint, segment, state.sites, v)
    spread = moments.inverse_root.astype("f4").T @ moments.explained.astype("f4")
    of_A = jnp.outer(moments.surprise, moments.u_mean) - spread * moments.site_deviation
    points = {}
    for name, factor in propagation.factors(joint, state, moments).items():
        values, log_shares = factor.tilted(NODES)
        points[name] = values * (moments.scale if name == "u" else 1), jax.nn.softmax(log_shares, 0)
    return of_A, points


def _expected(joint: Joint, pair: Array, points: dict[str, tuple]) -> Array:
    """The mean log density of u given each v of the pair, and of the noise."""
    scale, (u, shares) = joint.scale(pair)[:, None], points["u"]
    total = (shares * joint.priors.u.log_prob(u / scale)).sum() - jnp.log(scale).sum()
    if "noise" in points:
        noise, shares = points["noise"]
        total += (shares * joint.priors.noise.log_prob(noise)).sum()
    return total / len(pair)


def _cosines(size: int) -> np.ndarray:
    """In frequency the information on A is nearly diagonal. In time it is far from it."""
    return scipy.fft.dct(np.eye(size, dtype="f4"), axis=0, norm="ortho")


@compiled()
def _fit_prior(joint: Joint, values: Parameters) -> Gaussian:
    return gaussians.fit_prior(parameters.constrained(joint, values))


@compiled()
def _sum_gradients(
    joint: Joint, values: Parameters, prior: Gaussian, part: tuple[Array, Array]
) -> tuple[Parameters, Array, Array]:
    """The sums over segments of both gradients, and of the squares of A's."""

    def add(sums: tuple, item: tuple) -> tuple:
        gradient, pull = jax.tree.map(jnp.float32, evidence_gradient(joint, values, prior, *item))
        gradient = gradient._replace(A=_cosines(len(joint.A)) @ gradient.A)
        terms = gradient, pull, gradient.A**2
        # A segment whose approximation has broken down has no gradient to give.
        finite = jnp.isfinite(sum(leaf.sum() for leaf in jax.tree.leaves(terms)))
        return jax.tree.map(lambda total, new: total + jnp.where(finite, new, 0), sums, terms), None

    zeros = jax.tree.map(lambda array: jnp.zeros(array.shape, "f4"), (values, prior.mean, values.A))
    return jax.lax.scan(add, zeros, part)[0]


@compiled("free")
def _step(
    free: Free,
    joint: Joint,
    prior: Gaussian,
    learner: Learner,
    gradient: Parameters,
    pull: Array,
    square: Array,
    rate: ArrayLike,
) -> Learner:
    share = rate * parameters.warmed(learner)
    if free.A:  # Fisher scoring, with the diagonal of the information.
        learner = parameters.remember(learner, square, MEMORY_STEPS)
        A, cosines = learner.parameters.A, _cosines(len(square))
        spectra, inverse = cosines @ A, 1 / (learner.information + LEAST_INFORMATION)
        along = (spectra * inverse * gradient.A).sum(0) / (spectra**2 * inverse).sum(0)
        move = inverse * (gradient.A - along * spectra)  # It keeps each column's norm.
        A = unit_columns(A + RATE_OF_A * learner.released * share * cosines.T @ move)
        learner = learner._replace(parameters=learner.parameters._replace(A=A))
    shift = RATE_OF_CENTRING * share * pull @ prior.axes.T @ prior.axes
    learner = parameters.absorb(joint, learner, prior.cloud(), shift)
    return parameters.step(learner, gradient, RATES, share)


@compiled()
def _evidence_bound(joint: Joint, prior: Gaussian, x: Array, z: Array) -> Array:
    """The variational bound over v, which is quick enough to follow learning. `compare` anneals."""

    def one(item: tuple) -> Array:
        segment = Segment(item[0])
        state, _, (_, _, posterior) = propagation.solve(
            joint, prior, segment, _iterations(joint) + 2
        )
        z = jnp.vstack([item[1], -item[1]])
        v = posterior.mean + z @ posterior.axes

        def log_likelihood(v: Array) -> Array:
            moments = propagation.condition(joint, segment, state.sites, v)
            return propagation.log_likelihood(joint, state, moments)

        log_joint = jax.lax.map(log_likelihood, v) + joint.log_prior(v)
        return (log_joint - log_normal(z)).mean() + posterior.log_volume

    return jax.lax.map(one, (x, z))
