"""The marginal likelihood p(x), by annealed importance sampling from the Gaussian approximation."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import xarray as xr
from jaxtyping import Array, ArrayLike
from scipy.special import logsumexp
from tqdm import tqdm

from ..models import FittedModel, Priors
from ..sound import Audio, Segments
from .checks import check_range
from .compilation import compiled
from .coordinates import Target, find_target
from .threads import side_by_side

CHAINS = 3
LEAPFROGS = 16
TEMPERATURES = 250
TARGET_ACCEPTANCE = 0.7


def log_marginal_likelihood(
    model: FittedModel,
    audio: Audio | Segments,
    *,
    temperatures: int = TEMPERATURES,
    seed: int = 0,
    progress: bool = True,
) -> xr.Dataset:
    """Each segment's `log_likelihood`, in nats, as a density of its waveform before whitening.

    So models with different whitening compare fairly. The estimate is a lower bound in expectation.
    `annealing_error` is half the variance of the chains' log weights, which is how far one chain
    falls short if those are Gaussian. The gist is never a prior here: it has seen the segment.
    """
    segments = model.segments(audio)
    log_weights = anneal_segments(model, segments.x, temperatures, seed, progress=progress)
    jacobian = np.linalg.slogdet(model.front_end.whitening.astype(np.float64))[1]
    estimate = logsumexp(log_weights, axis=1) - np.log(CHAINS) + jacobian
    return xr.Dataset(
        {
            "log_likelihood": ("segment", estimate, {"units": "nat"}),
            "annealing_error": ("segment", log_weights.var(axis=1, ddof=1) / 2, {"units": "nat"}),
        }
    )


def anneal_segments(
    model: FittedModel,
    x: np.ndarray,
    temperatures: int,
    seed: int,
    truth: dict[str, np.ndarray] | None = None,
    progress: bool = False,
) -> np.ndarray:
    """Estimates of log p(x) by segment and chain, each a lower bound in expectation.

    Given the `truth` (u and v) from which x was simulated, annealing runs in reverse, and each is
    an upper bound in expectation.
    """
    check_range("temperatures", temperatures, 2)
    ladder = np.linspace(0, 1, temperatures + 1, dtype=np.float32) ** 2

    def one(index: int) -> np.ndarray:
        start_key, key = jax.random.split(jax.random.fold_in(jax.random.key(seed), index))
        target = find_target(model.weights, model.priors, x[index], np.zeros(model.n_density, "f4"))
        if truth is None:
            first = jax.random.normal(start_key, (CHAINS + 1, len(target.frame.centre)))
            return np.asarray(_anneal(model.priors, target, first, ladder, key))
        first = target.position(*(np.tile(truth[site][index], (CHAINS + 1, 1)) for site in "uv"))
        return -np.asarray(_anneal(model.priors, target, first, ladder[::-1], key))

    results = side_by_side(one, range(len(x)))
    return np.array(
        list(tqdm(results, "annealing", len(x), unit="segment", disable=not progress)), float
    )


class _Point(NamedTuple):
    """Positions, with log p(x, position) − log N(position) and its gradient."""

    position: Array
    excess: Array
    gradient: Array


@compiled("priors")
def _anneal(priors: Priors, target: Target, first: Array, ladder: Array, key: Array) -> Array:
    """The log weights of HMC chains along N(0, I)^(1 − β) · p^β.

    The first chain only tunes the step size. If the others tuned it, their weights would be biased.
    """

    def evaluate(position: Array) -> _Point:
        excess, pull_back = jax.vjp(
            lambda p: target.log_density(priors, p) - _log_normal(p), position
        )
        return _Point(position, excess, pull_back(jnp.ones_like(excess))[0])

    def transition(carry: tuple, item: tuple) -> tuple:
        (point, size), (beta, rise, key) = carry, item
        momentum_key, size_key, accept_key = jax.random.split(key, 3)
        step = size * jax.random.uniform(size_key, (len(first), 1), minval=0.4, maxval=1.6)

        def kick(point: _Point) -> Array:
            return step / 2 * (beta * point.gradient - point.position)

        def leapfrog(_: int, state: tuple) -> tuple:
            momentum = state[1] + kick(state[0])
            moved = evaluate(state[0].position + step * momentum)
            return moved, momentum + kick(moved)

        def log_joint(point: _Point, momentum: Array) -> Array:
            return beta * point.excess + _log_normal(point.position) + _log_normal(momentum)

        before = point, jax.random.normal(momentum_key, first.shape)
        after = jax.lax.fori_loop(0, LEAPFROGS, leapfrog, before)
        chance = jnp.nan_to_num(jnp.exp(jnp.minimum(log_joint(*after) - log_joint(*before), 0)))
        accept = jax.random.uniform(accept_key, chance.shape) < chance
        kept = jax.tree.map(lambda new, old: jnp.where(accept, new.T, old.T).T, after[0], point)
        size = jnp.minimum(size * jnp.exp(0.25 * (chance[0] - TARGET_ACCEPTANCE)), 0.25)
        return (kept, size), rise * point.excess

    items = ladder[1:], jnp.diff(ladder), jax.random.split(key, len(ladder) - 1)
    return jax.lax.scan(transition, (evaluate(first), 0.05), items)[1].sum(axis=0)[1:]


def _log_normal(points: ArrayLike) -> Array:
    return dist.Normal(validate_args=False).log_prob(points).sum(axis=-1)
