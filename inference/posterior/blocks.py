"""Draw from the posteriors of a block of segments, each for as long as it needs.

Segments are numbered from 1, and 0 fills a block. A segment's draws depend on its number and the
seed, and not on the rest of its block.
"""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from ..runtime.compilation import compiled
from .chains import FIRST_STEP, Schedule, Start
from .coordinates import Target, Targets
from .diagnostics import MOST_DIVERGENT, ess_and_r_hat, pareto_k
from .gibbs import run_gibbs
from .hamiltonian import run_hmc
from .nuts import run_nuts
from .variational import run_vi

SAMPLERS: dict[str, tuple[Callable, int]] = {
    "gibbs": (run_gibbs, 400),
    "hmc": (run_hmc, 200),
    "nuts": (run_nuts, 150),
}
"""Each sampler, and its default warm-up."""
AIMED_ESS_SHARE = 0.15
MOST_THINNING = 32
MOST_HALVINGS = 2
MOST_SEGMENTS = 8
MOST_DRAWS = 2**16


def block_size(method: str, draws: int) -> int:
    """Only chains that take equal steps gain by running at once."""
    return int(np.clip(MOST_DRAWS // draws, 1, MOST_SEGMENTS)) if method == "hmc" else 1


def stream(seed: ArrayLike, number: ArrayLike, stage: ArrayLike) -> Array:
    """The key of one stage of one segment's work."""
    return jax.random.fold_in(jax.random.fold_in(jax.random.key(seed), number), stage + 1)


def by_chains(
    targets: Targets,
    v: np.ndarray,
    seed: int,
    numbers: np.ndarray,
    method: str,
    grids: dict,
    draws: int,
    warmup: int | None,
    thin: int | None,
) -> tuple[dict, dict, dict]:
    """The latents and statistics by segment, chain and draw, and each segment's checks.

    With no `thin`, chains that fall short drop every other draw, and go on at twice the spacing.
    Those that diverge drop them all, and halve their step too.
    """
    run = partial(_run, method, draws, grids, targets, seed, numbers)
    schedule = Schedule(warmup or SAMPLERS[method][1], thin or 1, draws)
    found = jax.device_get(run(schedule, *_first(targets, v, seed, numbers)))
    ess, r_hat, halvings = np.zeros((3, len(v)))
    pending = numbers > 0
    while True:
        judged = found[0]["v" if targets.joint.n_density else "u"][pending]
        each = ess_and_r_hat(np.moveaxis(judged, -1, 1))
        ess[pending], r_hat[pending] = each[0].min(axis=1), each[1].max(axis=1)
        divergent = found[1]["diverging"].mean(axis=(1, 2))
        afresh = pending & (divergent >= MOST_DIVERGENT) & (halvings < MOST_HALVINGS)
        pending &= afresh | ~(ess >= AIMED_ESS_SHARE * v.shape[1] * draws)
        if thin or schedule.thin >= MOST_THINNING or not pending.any():
            return found[0], found[1], {"ess": ess, "r_hat": r_hat, "divergent": divergent}
        halvings += afresh
        schedule = Schedule(0, 2 * schedule.thin, draws if afresh.any() else draws - draws // 2)
        last, sizes = jax.tree.map(
            lambda values: values[:, :, -1], (found[0], found[1]["step_size"])
        )
        more = run(schedule, last, np.where(afresh[:, None], sizes / 2, sizes))
        found = _doubled(found, jax.device_get(more), pending, afresh)


def by_variation(
    targets: Targets, v: np.ndarray, seed: int, numbers: np.ndarray, method: str, draws: int
) -> tuple[dict, dict, dict]:
    """As `by_chains`, from a variational Gaussian."""
    latents, log_ratios = _vary(method == "full-rank", draws, targets, v, seed, numbers)
    ratios = np.asarray(log_ratios, np.float64)
    checks = {"pareto_k": np.array([pareto_k(row[0]) for row in ratios])}
    return latents, checks | {"log_ratio": ratios, "elbo": ratios.mean(axis=(1, 2))}, checks


def _doubled(old: tuple, more: tuple, rows: np.ndarray, afresh: np.ndarray) -> tuple:
    """In these rows, every other old draw unless `afresh`, and then the further ones."""

    def join(before: np.ndarray, after: np.ndarray) -> np.ndarray:
        odd, draws = before.shape[2] % 2, before.shape[2]
        kept = before[rows, :, odd + 1 :: 2]
        if before.dtype == bool:  # A divergence still counts, though its draw is dropped.
            kept |= before[rows, :, odd::2]
        joined = before.copy()
        joined[rows] = np.concatenate([kept, after[rows]], axis=2)[:, :, :draws]
        joined[afresh] = after[afresh]
        return joined

    return jax.tree.map(join, old, more)


def _positions(target: Target, v: Array, key: Array) -> Array:
    return target.with_v(0.5 * jax.random.normal(key, (len(v), len(target.inverse))), v)


@compiled()
def _first(targets: Targets, v: Array, seed: int, numbers: Array) -> tuple[dict, Array]:
    def one(target: Target, v: Array, number: Array) -> dict:
        return target.latents(_positions(target, v, stream(seed, number, 0)))

    return targets.map(one, v, numbers), jnp.full(v.shape[:2], FIRST_STEP, v.dtype)


@compiled("method", "draws")
def _run(
    method: str,
    draws: int,
    grids: dict,
    targets: Targets,
    seed: int,
    numbers: Array,
    schedule: Schedule,
    latents: dict,
    step_sizes: Array,
) -> tuple[dict, dict]:
    def one(target: Target, number: Array, latents: dict, step_size: Array) -> tuple[dict, dict]:
        start = Start(latents, step_size, stream(seed, number, schedule.thin))
        return SAMPLERS[method][0](grids, draws, schedule, target, start)

    return targets.map(one, numbers, latents, step_sizes, in_turn=method != "hmc")


@compiled("full_rank", "draws")
def _vary(
    full_rank: bool, draws: int, targets: Targets, v: Array, seed: int, numbers: Array
) -> tuple[dict, Array]:
    def one(target: Target, v: Array, number: Array) -> tuple[dict, Array]:
        first = _positions(target, v, stream(seed, number, 0))[0]
        positions, log_ratios = run_vi(target, first, stream(seed, number, 1), full_rank, draws)
        return target.latents(positions[None]), log_ratios[None]

    return targets.map(one, v, numbers, in_turn=True)
