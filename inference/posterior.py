"""Posteriors over (u, v), as a DataTree for ArviZ."""

import math
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias, get_args

import jax
import numpy as np
import xarray as xr
from jaxtyping import Array
from numpyro import handlers
from tqdm import tqdm

from ..models import FittedModel, Priors
from ..models.storage import priors_json
from ..sound import Audio, InputError, Segments
from .checks import check_choice, check_range
from .compilation import compiled
from .coordinates import Target, find_target
from .mixing import ess_and_r_hat, pareto_k, warn_of_shortfalls
from .nuts import run_nuts
from .stages import site_log_densities
from .starts import initial_v, prior_on_v
from .threads import side_by_side
from .variational import run_vi

PosteriorMethod: TypeAlias = Literal["nuts", "mean-field", "full-rank"]

AIMED_ESS_SHARE = 0.15
MOST_THINNING = 8
MOST_BYTES = 2**31
_OMISSIBLE = ("u", "posterior_predictive", "prior")
_DIMENSIONS = {"v": "density_component", "u": "sparse_component", "x": "lag"}


def sample_posterior(
    model: FittedModel,
    audio: Audio | Segments,
    *,
    method: PosteriorMethod = "nuts",
    chains: int = 4,
    draws: int = 1000,
    warmup: int = 150,
    thin: int | None = None,
    init: str | Sequence[str] | np.ndarray = "gist",
    gist_prior: bool = False,
    omit: Sequence[str] = (),
    seed: int = 0,
    progress: bool = True,
) -> xr.DataTree:
    """Draw u and v for each segment, under any priors. Segments are separate problems.

    Args:
        model: The fitted model.
        audio: Segments from `model.segments`, or audio to cut with its defaults.
        method: NUTS, or a variational Gaussian. That has one chain, and reports `pareto_k`.
        chains: The chains of NUTS.
        draws: The draws that each chain keeps.
        warmup: The transitions in which each chain finds the posterior and its step size.
        thin: The transitions for each kept draw. By default 1, and up to 8 for a segment whose
            least ESS of v is under 15% of its draws.
        init: The start of v, as for `initial_values`; a start for each chain; or values, of shape
            (segment, density) or (chain, segment, density).
        gist_prior: Centre the prior on v at the gist's prediction.
        omit: What to leave out, of "u", "posterior_predictive" and "prior".
        seed: Fixes the draws.
        progress: Whether to show a progress bar.

    Returns:
        The groups posterior, sample_stats, prior, prior_predictive, posterior_predictive,
        log_likelihood, log_prior and observed_data. The posterior predictive redraws u given v, as
        replicates that keep u only echo x. `.sel(segment=i)` selects one segment.
    """
    check_choice("method", method, get_args(PosteriorMethod))
    for name in omit:
        check_choice("omit", name, _OMISSIBLE)
    for name, value, least in (("chains", chains, 1), ("draws", draws, 8), ("warmup", warmup, 1)):
        check_range(name, value, least)
    check_range("thin", 1 if thin is None else thin, 1)
    segments, chains = model.segments(audio), chains if method == "nuts" else 1
    _check_size(model, len(segments), chains, draws, omit)
    priors, locations = prior_on_v(model, segments, gist_prior)
    starts = _starts(model, segments, init, chains, seed)

    def sample(index: int) -> dict[str, dict[str, np.ndarray]]:
        keys = jax.random.split(jax.random.fold_in(jax.random.key(seed), index), 3)
        target = find_target(model.weights, priors, segments.x[index], locations[index])
        first = target.with_v(
            0.5 * jax.random.normal(keys[0], (chains, len(target.frame.centre))), starts[:, index]
        )
        if method == "nuts":
            positions, statistics = _nuts(priors, target, first, keys[1], warmup, draws, thin)
        else:
            positions, statistics = _vi(priors, target, first, keys[1], method, draws)
        groups = jax.device_get(_describe(priors, target, positions, keys[2]))
        if "u" in omit:
            del groups["posterior"]["u"], groups["prior"]["u"]
        kept = {name: group for name, group in groups.items() if not name.startswith(tuple(omit))}
        return kept | {"sample_stats": statistics}

    results = side_by_side(sample, range(len(segments)))
    bar = tqdm(results, method, total=len(segments), unit="segment", disable=not progress)
    tree = _data_tree(list(bar), segments, {"method": method, "priors": priors_json(priors)})
    warn_of_shortfalls(tree)
    return tree


def _nuts(
    priors: Priors,
    target: Target,
    first: Array,
    key: Array,
    warmup: int,
    draws: int,
    thin: int | None,
) -> tuple[Array, dict]:
    positions, statistics = run_nuts(priors, target, first, key, warmup, draws, thin or 1)
    if thin is None and target.weights.B.size:
        v = np.moveaxis(np.asarray(target.latents(positions)["v"]), -1, 0)
        shortfall = AIMED_ESS_SHARE * v[0].size / ess_and_r_hat(v)[0].min()
        if not shortfall <= 1:
            thin = math.ceil(min(MOST_THINNING, 1.3 * shortfall))
            again = jax.random.fold_in(key, 1)
            positions, statistics = run_nuts(
                priors, target, positions[:, -1], again, warmup, draws, thin
            )
    return positions, jax.device_get(statistics)


def _vi(
    priors: Priors, target: Target, first: Array, key: Array, method: str, draws: int
) -> tuple[Array, dict]:
    positions, log_ratios = run_vi(priors, target, first[0], key, method == "full-rank", draws)
    ratios = np.asarray(log_ratios, np.float64)[None]
    statistics = {"log_ratio": ratios, "pareto_k": pareto_k(ratios[0]), "elbo": ratios.mean()}
    return positions[None], statistics


@compiled("priors")
def _describe(priors: Priors, target: Target, positions: Array, key: Array) -> dict[str, dict]:
    """All that the one model says of these draws."""
    chains, draws, _ = positions.shape
    latents = target.latents(positions.reshape(chains * draws, -1))
    densities = site_log_densities(
        handlers.substitute(target.model(priors, chains * draws), latents)
    )

    def simulate(key: Array, count: int, given: dict) -> dict[str, Array]:
        model = handlers.condition(target.model(priors, count, observed=False), given)
        return {
            name: site["value"]
            for name, site in handlers.trace(handlers.seed(model, key)).get_trace().items()
        }

    keys = jax.random.split(key)
    replicates, prior = (
        simulate(keys[0], chains * draws, {"v": latents["v"]}),
        simulate(keys[1], draws, {}),
    )
    groups = {
        "posterior": latents,
        "posterior_predictive": {"x": replicates["x"]},
        "log_likelihood": {"x": densities["x"]},
        "log_prior": {"v": densities["v"], "u": densities["u"]},
        "prior": {"v": prior["v"], "u": prior["u"]},
        "prior_predictive": {"x": prior["x"]},
    }
    return jax.tree.map(lambda a: a.reshape(len(a) // draws, draws, *a.shape[1:]), groups)


def _starts(
    model: FittedModel, segments: Segments, init: Any, chains: int, seed: int
) -> np.ndarray:
    shape, rng = (chains, len(segments), model.n_density), np.random.default_rng(seed)
    if isinstance(init, str):
        init = [init] * chains
    if all(isinstance(name, str) for name in init):
        init = [initial_v(model, segments, name, rng) for name in init]
    values = np.asarray(init, np.float32)
    if values.shape not in (shape, shape[1:]) or not np.isfinite(values).all():
        raise InputError(
            f"init must give finite starts of shape {shape[1:]} for each of {chains} chains, not "
            f"{values.shape}"
        )
    return np.broadcast_to(values, shape)


def _check_size(
    model: FittedModel, count: int, chains: int, draws: int, omit: Sequence[str]
) -> None:
    n_lags, n_sparse = model.A.shape
    latent = model.n_density + n_sparse * ("u" not in omit)
    numbers = chains * (latent + n_lags * ("posterior_predictive" not in omit) + 10)
    size = 4 * count * draws * (numbers + (latent + n_lags) * ("prior" not in omit))
    if size > MOST_BYTES:
        raise InputError(
            f"the posterior of {count} segments would take {size / 2**30:.1f} GiB, and the limit "
            f"is {MOST_BYTES / 2**30:g}: take fewer segments or draws, or omit {_OMISSIBLE}"
        )


def _data_tree(results: list[dict], segments: Segments, attrs: dict[str, str]) -> xr.DataTree:
    def stacked(group: str, name: str) -> tuple[tuple[str, ...], np.ndarray]:
        values = [result[group].pop(name) for result in results]
        if not np.ndim(values[0]):
            return ("segment",), np.array(values)
        own = (_DIMENSIONS[name],) if values[0].ndim == 3 else ()
        return ("chain", "draw", "segment", *own), np.stack(values, axis=2)

    groups = {
        group: xr.Dataset({name: stacked(group, name) for name in list(names)}, attrs=attrs)
        for group, names in results[0].items()
    }
    groups["observed_data"] = xr.Dataset({"x": (("segment", "lag"), segments.x)})
    about = {"time": segments.time, "recording": segments.recording, "rms": segments.rms}
    groups["constant_data"] = xr.Dataset(
        {name: ("segment", values) for name, values in about.items()}
    )
    return xr.DataTree.from_dict(
        {
            name: group.assign_coords({dim: np.arange(size) for dim, size in group.sizes.items()})
            for name, group in groups.items()
        }
    )
