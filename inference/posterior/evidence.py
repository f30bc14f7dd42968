"""The marginal likelihood p(x), by annealed importance sampling from the Gaussian approximation."""

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jaxtyping import Array
from scipy.special import logsumexp
from tqdm import tqdm

from ...models import FittedModel
from ...sound import Audio, Segments
from ..arguments import check_range
from ..runtime.compilation import compiled
from ..runtime.threads import side_by_side
from . import hmc
from .coordinates import Target, find_target
from .gaussians import fit_prior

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
    joint = model.joint
    prior = fit_prior(joint)

    def one(index: int) -> np.ndarray:
        start_key, key = jax.random.split(jax.random.fold_in(jax.random.key(seed), index))
        target = find_target(joint, prior, x[index], np.zeros(model.n_density, "f4"))
        if truth is None:
            first = jax.random.normal(start_key, (CHAINS + 1, len(target.frame.mean)))
            return np.asarray(_anneal(target, first, ladder, key))
        first = target.position(*(np.tile(truth[site][index], (CHAINS + 1, 1)) for site in "uv"))
        return -np.asarray(_anneal(target, first, ladder[::-1], key))

    results = side_by_side(one, range(len(x)))
    return np.array(
        list(tqdm(results, "annealing", len(x), unit="segment", disable=not progress)), float
    )


@compiled()
def _anneal(target: Target, first: Array, ladder: Array, key: Array) -> Array:
    """The log weights of HMC chains along N(0, I)^(1 − β) · p^β.

    The first chain only tunes the step size. If the others tuned it, their weights would be biased.
    """

    def transition(carry: tuple, item: tuple) -> tuple:
        (point, size), (beta, rise, key) = carry, item
        move = hmc.move(target.log_density, point, size, LEAPFROGS, key, beta=beta)
        size = jnp.minimum(size * jnp.exp(0.25 * (move.chance[0] - TARGET_ACCEPTANCE)), 0.25)
        return (move.point, size), rise * point.excess

    items = ladder[1:], jnp.diff(ladder), jax.random.split(key, len(ladder) - 1)
    start = hmc.evaluate(target.log_density, first), 0.05
    return jax.lax.scan(transition, start, items)[1].sum(axis=0)[1:]
