"""Whether a posterior's draws can be trusted."""

import functools
import warnings

import numpy as np
import scipy.fft
import xarray as xr
from scipy.special import ndtri

from ...sound import InputError

DRAWS = ("chain", "draw")
LEAST_ESS = 400
MOST_R_HAT = 1.05
MOST_DIVERGENT = 0.005
MOST_PARETO_K = 0.7
LEAST_PARETO_DRAWS = 25
MOST_NAMED = 20
CHUNK_NUMBERS = 2**18


class ConvergenceWarning(UserWarning):
    """Some segments' draws cannot be trusted. The message names them."""


def convergence(posterior: xr.DataTree) -> xr.Dataset:
    """Whether a result of `sample_posterior` or `sample_components` can be trusted.

    Returns:
        For Markov chains, the bulk `ess` and `r_hat` of each latent of the density layer, along
        `density_component`, and each segment's share of `divergent` draws. A flat model gives those
        of u. For a variational posterior, its `pareto_k`, which should be under 0.7.
    """
    groups = getattr(posterior, "children", {})
    statistics = groups["sample_stats"].dataset if "sample_stats" in groups else xr.Dataset()
    if "pareto_k" in statistics:
        return xr.Dataset({"pareto_k": statistics["pareto_k"]})
    if "diverging" not in statistics or "posterior" not in groups:
        raise InputError("convergence needs a result with its posterior and sample_stats groups")
    sampled = groups["posterior"].to_dataset()
    draws = joined_latents(sampled.expand_dims([dim for dim in DRAWS if dim not in sampled.dims]))
    ess, r_hat = ess_and_r_hat(draws.transpose(..., *DRAWS).values)
    dims = [dim for dim in draws.dims if dim not in DRAWS]
    diverging = statistics["diverging"]
    return xr.Dataset(
        {"ess": (dims, ess), "r_hat": (dims, r_hat)}
        | {"divergent": diverging.mean([dim for dim in DRAWS if dim in diverging.dims])}
    )


def joined_latents(sampled: xr.Dataset) -> xr.DataArray:
    """The layer's sites along one axis, with v first. If it has none, u."""
    names = [name for name, values in sampled.items() if name != "u" and values.size] or ["u"]
    if names[0] not in sampled:
        raise InputError("the posterior holds no draws of any latent")
    if names in (["u"], ["v"]):
        return sampled[names[0]]
    shared = [dim for dim in (*DRAWS, "segment") if dim in sampled.dims]
    parts = [
        sampled[name].transpose(*shared, ...) for name in sorted(names, key=lambda n: (n != "v", n))
    ]
    flat = [part.values.reshape(*part.shape[: len(shared)], -1) for part in parts]
    labels = sampled.drop_dims(set(sampled.dims) - set(shared)).coords
    return xr.DataArray(np.concatenate(flat, axis=-1), labels, [*shared, "density_component"])


def pareto_k(log_ratios: np.ndarray) -> float:
    """The shape of the importance ratios' upper tail, or NaN if they are too few or all alike."""
    if len(log_ratios) < LEAST_PARETO_DRAWS or not np.ptp(log_ratios) > 1e-3:
        return np.nan
    from arviz_stats.base import array_stats  # Slow to import, and encoding does not need it.

    ratios = np.exp(np.maximum(log_ratios - log_ratios.max(), -700))[None]
    with np.errstate(all="ignore"):
        return float(array_stats.pareto_khat(ratios, r_eff=1, tail="right"))


def ess_and_r_hat(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The bulk ESS and rank R-hat of Vehtari et al. (2021), over the last axes (chain, draw).

    They are ArviZ's, as a test shows. Its loop over variables would take longer than the sampling.
    """
    *shape, chains, length = draws.shape
    found, half = np.empty((2, *shape)), length // 2
    step = max(CHUNK_NUMBERS // (chains * length), 1)
    for outer in np.ndindex(*shape[:-1]):
        rows, into = draws[outer].reshape(-1, chains, length), found[:, *outer].reshape(2, -1)
        for start in range(0, len(rows), step):
            part = rows[start : start + step]
            split = np.concatenate([part[..., :half], part[..., -half:]], axis=1)
            bulk, median = _normal_scores(split)
            r_hat = np.maximum(_r_hat(bulk), _r_hat(_normal_scores(np.abs(split - median))[0]))
            extent = np.ptp(split, axis=(1, 2))
            sound = np.where((extent > 0) & np.isfinite(extent), 1, np.nan)
            into[:, start : start + step] = sound * [_ess(bulk), r_hat]
    return found[0], found[1] if chains > 1 else np.full(shape, np.nan)


@functools.lru_cache(4)
def _scores_of_ranks(count: int) -> np.ndarray:
    return ndtri((np.arange(count) + 5 / 8) / (count + 1 / 4)).astype("f4")


def _normal_scores(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row with its ranks mapped to a normal, and its median. Ties share one rank."""
    flat = draws.reshape(len(draws), -1)
    size = flat.shape[1]
    order = (flat.argsort(axis=1) + size * np.arange(len(flat))[:, None]).ravel()
    ordered, scores = flat.ravel()[order].reshape(flat.shape), np.empty(flat.size, "f4")
    is_new = np.ones(flat.shape, bool)
    is_new[:, 1:] = ordered[:, 1:] != ordered[:, :-1]
    firsts = np.flatnonzero(is_new)
    ties = np.diff(firsts, append=flat.size)
    scores[order] = np.tile(_scores_of_ranks(size), len(flat))[firsts + ties // 2].repeat(ties)
    median = ordered[:, size // 2 - 1 : size // 2 + 1].mean(axis=1)
    return scores.reshape(draws.shape), median[:, None, None]


def _variances(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The variance within chains, and the estimate of the posterior's."""
    within = np.maximum(draws.var(axis=2, ddof=1).mean(axis=1), 1e-30)
    return within, within * (1 - 1 / draws.shape[2]) + draws.mean(axis=2).var(axis=1, ddof=1)


def _r_hat(draws: np.ndarray) -> np.ndarray:
    within, whole = _variances(draws)
    return np.sqrt(whole / within)


def _ess(draws: np.ndarray) -> np.ndarray:
    """By Geyer's initial monotone sequence."""
    _, chains, length = draws.shape
    within, whole = (variance[:, None] for variance in _variances(draws))
    size = scipy.fft.next_fast_len(2 * length, real=True)
    spectra = scipy.fft.rfft(draws - draws.mean(axis=2, keepdims=True), size)
    covariance = scipy.fft.irfft((spectra.real**2 + spectra.imag**2).mean(axis=1), size) / length
    correlation = 1 - (within - covariance[:, : max(length - 1, 2) // 2 * 2]) / whole
    correlation[:, 0] = 1
    even, pairs = correlation[:, ::2], correlation[:, ::2] + correlation[:, 1::2]
    pairs[:, -1] = 0
    next_even = np.take_along_axis(even, (pairs <= 0).argmax(axis=1)[:, None], axis=1)[:, 0]
    time = 2 * np.minimum.accumulate(pairs.clip(0), axis=1).sum(axis=1) - 1 + next_even.clip(0)
    return chains * length / np.maximum(time, 1 / np.log10(chains * length))


def warn_of_shortfalls(checks: dict[str, np.ndarray]) -> None:
    """`checks` has each segment's `pareto_k`, or else its `ess`, `r_hat` and `divergent`."""
    if "pareto_k" in checks:
        faults = {
            index: f"Pareto k {k:.2f}"
            for index, k in enumerate(checks["pareto_k"])
            if not k <= MOST_PARETO_K
        }
        advice = (
            "the variational posterior is too narrow to trust; check it with the default method"
        )
    else:
        rows = enumerate(zip(checks["ess"], checks["r_hat"], checks["divergent"], strict=True))
        faults = {
            index: f"ESS {least:.0f}, R-hat {most:.2f}, {share:.1%} divergent"
            for index, (least, most, share) in rows
            if not least >= LEAST_ESS or most > MOST_R_HAT or share >= MOST_DIVERGENT
        }
        advice = "the chains fall short; raise draws or warmup, and leave thin to adapt"
    if faults:
        named = [f"segment {index} ({fault})" for index, fault in faults.items()]
        more = [f"and {len(named) - MOST_NAMED} more"] * (len(named) > MOST_NAMED)
        message = f"{advice}: {'; '.join(named[:MOST_NAMED] + more)}"
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
