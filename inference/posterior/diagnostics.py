"""Whether a posterior's draws can be trusted."""

import threading
import warnings

import numpy as np
import xarray as xr

from ...sound import InputError

DRAWS = ("chain", "draw")
LEAST_ESS = 400
MOST_R_HAT = 1.05
MOST_DIVERGENT = 0.005
MOST_PARETO_K = 0.7
LEAST_PARETO_DRAWS = 25

# ArviZ silences all warnings for a moment. Two threads that do so can leave them silenced for good.
_arviz_lock = threading.Lock()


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
    shared = [dim for dim in (*DRAWS, "segment", "time") if dim in sampled.dims]
    parts = [
        sampled[name].transpose(*shared, ...) for name in sorted(names, key=lambda n: (n != "v", n))
    ]
    flat = [part.values.reshape(*part.shape[: len(shared)], -1) for part in parts]
    return xr.DataArray(np.concatenate(flat, axis=-1), dims=[*shared, "density_component"])


def pareto_k(log_ratios: np.ndarray) -> float:
    """The shape of the importance ratios' upper tail, or NaN if they are too few."""
    from arviz_stats.base import array_stats  # Slow to import, and encoding does not need it.

    if len(log_ratios) < LEAST_PARETO_DRAWS:
        return np.nan
    ratios = np.exp(log_ratios - log_ratios.max())[None]
    with _arviz_lock:
        return float(array_stats.pareto_khat(ratios, r_eff=1, tail="right"))


def ess_and_r_hat(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    from arviz_stats.base import array_stats

    with _arviz_lock:
        ess = array_stats.ess(draws)
        return ess, array_stats.rhat(draws) if draws.shape[-2] > 1 else np.full_like(ess, np.nan)


def warn_of_shortfalls(tree: xr.DataTree) -> None:
    statistics = tree["sample_stats"]
    if "pareto_k" in statistics:
        faults = {
            index: f"Pareto k {k:.2f}"
            for index, k in enumerate(np.asarray(statistics["pareto_k"]))
            if not k <= MOST_PARETO_K
        }
        advice = (
            "the variational posterior is too narrow to trust; check it with the default method"
        )
    else:
        ess, r_hat, divergent = (values.values for values in convergence(tree).values())
        ess, r_hat = (values.reshape(len(divergent), -1) for values in (ess, r_hat))
        rows = enumerate(zip(ess.min(axis=1), r_hat.max(axis=1), divergent, strict=True))
        faults = {
            index: f"ESS {least:.0f}, R-hat {most:.2f}, {share:.1%} divergent"
            for index, (least, most, share) in rows
            if not least >= LEAST_ESS or most > MOST_R_HAT or share >= MOST_DIVERGENT
        }
        advice = "the chains fall short; raise draws, thin or warmup"
    if faults:
        named = "; ".join(f"segment {index} ({fault})" for index, fault in faults.items())
        warnings.warn(f"{advice}: {named}", ConvergenceWarning, stacklevel=3)
