"""How far a MAP code can be trusted, measured against the posterior."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from ...inference import encode
from ...inference.coding.starts import PAPER_STARTS
from ...inference.coding.typicality import QUANTILES, segment_statistics
from ...models import FittedModel
from ...sound import Segments

DRAWS = ["chain", "draw"]
BUDGETS = (0, 1, 3, 10, 30, None)


def map_against_posterior(codes: xr.Dataset, posterior: xr.DataTree, site: str = "v") -> xr.Dataset:
    """For each coefficient: the MAP's `quantile` in its marginal, and its `distance` in standard
    deviations; whether it is `zero`; and whether zero is `supported` by the central 90% interval.
    """
    draws = posterior["posterior"].dataset[site]
    value = xr.DataArray(codes[site].values, dims=draws.dims[2:])
    above_zero = (draws > 0).mean(DRAWS)
    return xr.Dataset(
        {
            "quantile": (draws < value).mean(DRAWS),
            "distance": (value - draws.mean(DRAWS)) / draws.std(DRAWS),
            "zero": value == 0,
            "supported": (above_zero > 0.05) & (above_zero < 0.95),
        }
    )


def posterior_difference(approximate: xr.DataTree, exact: xr.DataTree) -> xr.Dataset:
    """For each v: the `shift` of the mean in exact standard deviations, and the `width` ratio."""
    first, second = approximate["posterior"]["v"], exact["posterior"]["v"]
    deviation = second.std(DRAWS)
    return xr.Dataset(
        {
            "shift": (first.mean(DRAWS) - second.mean(DRAWS)) / deviation,
            "width": first.std(DRAWS) / deviation,
        }
    )


def start_sensitivity(
    model: FittedModel,
    segments: Segments,
    posterior: xr.DataTree,
    starts: Sequence[str] = ("gist", *PAPER_STARTS),
    budgets: Sequence[int | None] = BUDGETS,
) -> xr.DataArray:
    """The spread of the MAP v over starts, as an RMS in posterior standard deviations.

    The dimensions are (budget, segment), and an infinite budget is convergence.
    """
    v = [
        [
            encode(model, segments, init=s, budget=budget, seed=i, sparse=False).v
            for i, s in enumerate(starts)
        ]
        for budget in budgets
    ]
    variance = np.var(v, axis=1, ddof=1) / posterior["posterior"]["v"].var(DRAWS).values
    steps = [np.inf if budget is None else budget for budget in budgets]
    return xr.DataArray(np.sqrt(variance.mean(axis=-1)), {"budget": steps}, ("budget", "segment"))


def typicality(model: FittedModel, segments: Segments) -> xr.Dataset:
    """Each segment's percentile among held-out training speech, in `level_db` and in `misfit`.

    Audio like the training data spreads evenly from 0 to 100.
    """
    segments, reference = model.segments(segments), model.provenance["reference"]
    statistics = segment_statistics(model, segments[~segments.silent])
    return xr.Dataset(
        {
            name: ("segment", np.interp(values, reference[name], 100 * QUANTILES))
            for name, values in statistics.items()
        }
    )
