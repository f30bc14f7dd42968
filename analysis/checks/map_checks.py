"""How far a MAP code can be trusted, measured against the posterior."""

from collections.abc import Sequence

import jax
import numpy as np
import xarray as xr
from jaxtyping import Array

from ...inference import encode
from ...inference.alignment import labelled
from ...inference.coding.starts import PAPER_STARTS
from ...inference.coding.typicality import QUANTILES, segment_statistics
from ...inference.latents import dimensions, named_latents
from ...inference.posterior.diagnostics import joined_latents
from ...inference.runtime.compilation import compiled
from ...models import FittedModel
from ...models.joint import Joint
from ...sound import InputError, Segments
from ..measures.uncertainty import clustered_standard_error
from .calibration import PRIOR_DRAWS

DRAWS = ["chain", "draw"]
DEGREES = ("well", "partly", "hardly")
LEVELS = ("quiet", "middling", "loud")
CELL = ("count", "inside", "inside_error", "median_distance", "largest_distance", "size")
BUDGETS = (0, 1, 3, 10, 30, None)


def layer_draws(posterior: xr.DataTree) -> xr.DataArray:
    """v, or all the latents of a user's layer along `density_component`."""
    return joined_latents(posterior["posterior"].to_dataset())


def layer_codes(codes: xr.Dataset, posterior: xr.DataTree) -> xr.DataArray:
    """The MAP of the same, for the posterior's segments."""
    sites = [name for name in posterior["posterior"].data_vars if name != "u"]
    return _matched(joined_latents(codes[sites]), posterior)


def _matched(values: xr.DataArray, posterior: xr.DataTree) -> xr.DataArray:
    wanted = posterior["posterior"].dataset["segment"]
    found = xr.align(wanted, values, join="inner", copy=False)[1]
    if len(found) < len(wanted):
        raise InputError(f"the codes lack {len(wanted) - len(found)} of the posterior's segments")
    return found


def map_against_posterior(codes: xr.Dataset, posterior: xr.DataTree, site: str = "v") -> xr.Dataset:
    """Each coefficient of the MAP code, against its marginal posterior.

    Under a layer of your own, the site "v" stands for all its latents.

    Returns:
        The `map`, and the posterior's `mean` and `width`, which is half its central 68% interval.
        The MAP's `quantile`, its `distance` from the mean in standard deviations, and whether it is
        `inside` the central 90% interval. Whether it is `zero`, and whether zero is `supported` by
        that interval.
    """
    if site == "v":
        draws, found = layer_draws(posterior), layer_codes(codes, posterior)
    else:
        draws, found = posterior["posterior"].dataset[site], _matched(codes[site], posterior)
    by_segment = zip(np.moveaxis(draws.values, 2, 0), found.values, strict=True)
    rows = np.array([_marginals(own.reshape(-1, len(value)), value) for own, value in by_segment])
    like = draws.isel(chain=0, draw=0, drop=True)
    mean, deviation, width, quantile, below_zero, value = (
        like.copy(data=values) for values in (*rows.swapaxes(0, 1), found.values)
    )
    return xr.Dataset(
        {
            "map": value,
            "mean": mean,
            "width": width,
            "quantile": quantile,
            "distance": (value - mean) / deviation,
            "inside": abs(quantile - 0.5) <= 0.45,
            "zero": value == 0,
            "supported": abs(below_zero - 0.5) < 0.45,
        }
    )


def _marginals(draws: np.ndarray, value: np.ndarray) -> list[np.ndarray]:
    shares = (draws < value).mean(axis=0), (draws < 0).mean(axis=0)
    return [draws.mean(axis=0), draws.std(axis=0), _width(draws), *shares]


def _width(draws: np.ndarray) -> np.ndarray:
    low, high = np.sort(draws.T).T[[round(share * (len(draws) - 1)) for share in (0.159, 0.841)]]
    return (high - low) / 2


def map_by_determination(
    model: FittedModel, codes: xr.Dataset, posterior: xr.DataTree
) -> xr.Dataset:
    """How near the MAP v lies to its posterior, by how well the data determine it and by loudness.

    Most coefficients keep nearly their prior, and any value near its middle passes for them. So a
    share over all of them says little.

    Returns:
        Along `determined` (the posterior has under a third of the prior's width, under two thirds,
        or more) and `loudness` (thirds of the segments), each with "all" too: the `count` of
        coefficients; the share `inside` the 90% interval, with its `inside_error` over segments;
        the `median_distance` and `largest_distance`, in standard deviations; and the `size` of the
        MAP as a share of the posterior mean, by regression. Under 1, that is shrinkage.
    """
    return split_by_determination(model, map_against_posterior(codes, posterior), posterior)


def split_by_determination(
    model: FittedModel, check: xr.Dataset, posterior: xr.DataTree
) -> xr.Dataset:
    """The table of `map_by_determination`, from the result of `map_against_posterior`."""
    drawn = named_latents(model.joint, np.asarray(_draw_v(model.joint)))
    sites = {name: (("segment", *dimensions(name, a.ndim - 1)), a) for name, a in drawn.items()}
    prior = joined_latents(xr.Dataset(sites)).values
    centre = np.median(prior, axis=0)
    degree = np.digitize(check.width.values / (_width(prior) + 1e-30), [1 / 3, 2 / 3])
    order = posterior["constant_data"].dataset["rms"].values.argsort().argsort()
    third = np.broadcast_to((3 * order // len(order))[:, None], degree.shape)
    cells = [
        [_cell(check, centre, by_degree & by_level) for by_level in _groups(third)]
        for by_degree in _groups(degree)
    ]
    axes = {"determined": [*DEGREES, "all"], "loudness": [*LEVELS, "all"]}
    columns = zip(CELL, np.moveaxis(np.array(cells), -1, 0), strict=True)
    return xr.Dataset({name: (list(axes), values) for name, values in columns}, axes)


def _groups(index: np.ndarray) -> list[np.ndarray]:
    return [*(index == value for value in range(3)), index >= 0]


def _cell(check: xr.Dataset, centre: np.ndarray, chosen: np.ndarray) -> list[float]:
    if not chosen.any():
        return [0] + [np.nan] * (len(CELL) - 1)
    inside, distance = check.inside.values[chosen], np.abs(check.distance.values[chosen])
    found, mean = ((check[name].values - centre)[chosen] for name in ("map", "mean"))
    error = float(clustered_standard_error(inside, np.nonzero(chosen)[0]))
    size = found @ mean / (mean @ mean)
    return [len(inside), inside.mean(), error, np.median(distance), distance.max(), size]


@compiled()
def _draw_v(joint: Joint) -> Array:
    return joint.draw(jax.random.key(0), PRIOR_DRAWS)["joined"]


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
            ).values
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
    segments = segments[~segments.silent]
    percentiles = {
        name: ("segment", np.interp(values, reference[name], 100 * QUANTILES))
        for name, values in segment_statistics(model, segments).items()
    }
    return labelled(xr.Dataset(percentiles), segments, model)
