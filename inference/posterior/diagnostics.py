"""Whether a posterior's draws can be trusted."""

import threading
import warnings

import numpy as np
import xarray as xr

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
    """The bulk `ess` and `r_hat` of each v, and each segment's share of `divergent` draws."""
    site = "v" if posterior["posterior"]["v"].size else "u"
    draws = posterior["posterior"][site].transpose(..., "chain", "draw")
    ess, r_hat = ess_and_r_hat(draws.values)
    return xr.Dataset(
        {"ess": (draws.dims[:-2], ess), "r_hat": (draws.dims[:-2], r_hat)}
        | {"divergent": posterior["sample_stats"]["diverging"].mean(["chain", "draw"])}
    )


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
