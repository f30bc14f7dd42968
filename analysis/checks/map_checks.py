"""How far a MAP code can be trusted, measured against the posterior."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from ...inference import encode
from ...inference.coding.starts import PAPER_STARTS
from ...inference.coding.typicality import QUANTILES, segment_statistics
from ...inference.posterior.diagnostics import joined_latents
from ...models import FittedModel
from ...sound import Segments

DRAWS = ["chain", "draw"]
BUDGETS = (0, 1, 3, 10, 30, None)


def layer_draws(posterior: xr.DataTree) -> xr.DataArray:
    """v, or all the latents of a user's layer along `density_component`."""
    return joined_latents(posterior["posterior"].to_dataset())


def layer_codes(codes: xr.Dataset, posterior: xr.DataTree) -> np.ndarray:
    """The MAP of the same."""
    return joined_latents(codes[[n for n in posterior["posterior"].data_vars if n != "u"]]).values


def map_against_posterior(codes: xr.Dataset, posterior: xr.DataTree, site: str = "v") -> xr.Dataset:
    """For each coefficient: the MAP's `quantile` in its marginal, and its `distance` in standard
    deviations; whether it is `zero`; and whether zero is `supported` by the central 90% interval.

    Under a layer of your own, the site "v" stands for all its latents.
    """
    draws = layer_draws(posterior) if site == "v" else posterior["posterior"].dataset[site]
    found = layer_codes(codes, posterior) if site == "v" else codes[site].values
    value = xr.DataArray(found, dims=draws.dims[2:])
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
    first, second = layer_draws(approximate), layer_draws(exact)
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
            layer_codes(
                encode(model, segments, init=s, budget=budget, seed=i, sparse=False), posterior
            )
            for i, s in enumerate(starts)
            if s != "raw-gist" or model.gist.basis.shape[1] == model.n_density
        ]
        for budget in budgets
    ]
    variance = np.var(v, axis=1, ddof=1) / layer_draws(posterior).var(DRAWS).values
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
