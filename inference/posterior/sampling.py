"""Posteriors over (u, v), as a DataTree for ArviZ."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias, get_args

import jax
import numpy as np
import xarray as xr
from jaxtyping import Array
from tqdm import tqdm

from ...models import FittedModel
from ...sound import Audio, InputError, Segments
from ..arguments import check_choice, check_range
from ..coding.starts import initial_v, prior_on_v
from ..latents import dimensions
from ..runtime.compilation import compiled, single_precision
from ..runtime.threads import side_by_side
from . import gibbs
from .coordinates import Target, find_target
from .diagnostics import ess_and_r_hat, pareto_k, warn_of_shortfalls
from .gaussians import fit_prior
from .hamiltonian import run_hmc
from .nuts import run_nuts
from .variational import run_vi

PosteriorMethod: TypeAlias = Literal["auto", "gibbs", "hmc", "nuts", "mean-field", "full-rank"]

SAMPLERS: dict[str, tuple[Callable, int]] = {
    "gibbs": (gibbs.run_gibbs, 400),
    "hmc": (run_hmc, 150),
    "nuts": (run_nuts, 150),
}
"""Each sampler, and its default warm-up."""
AIMED_ESS_SHARE = 0.15
MOST_THINNING = 8
MOST_BYTES = 2**31
_OMISSIBLE = ("u", "posterior_predictive", "prior")


def sample_posterior(
    model: FittedModel,
    audio: Audio | Segments,
    *,
    method: PosteriorMethod = "auto",
    chains: int = 4,
    draws: int = 1000,
    warmup: int | None = None,
    thin: int | None = None,
    init: str | Sequence[str] | np.ndarray = "gist",
    gist_prior: bool = False,
    omit: Sequence[str] = (),
    seed: int = 0,
    progress: bool = True,
) -> xr.DataTree:
    """Draw u and the layer's latents for each segment. Segments are separate problems.

    Args:
        model: The fitted model.
        audio: Segments from `model.segments`, or audio to cut with its defaults.
        method: "gibbs" needs Laplace, Gaussian or Student-t priors on u and the noise, and "hmc" a
            complete code. "nuts" takes any model, and is far slower. "auto" takes the first that
            applies. "mean-field" and "full-rank" are variational Gaussians, which have one chain
            and report `pareto_k`.
        chains: The Markov chains.
        draws: The draws that each chain keeps.
        warmup: The transitions in which each chain finds the posterior and its step size. By
            default 400 of Gibbs, or 150 of the others.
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
    omit = [omit] if isinstance(omit, str) else list(omit)
    for name in omit:
        check_choice("omit", name, _OMISSIBLE)
    check_range("draws", draws, 8)
    for name, count in (("chains", chains), ("warmup", warmup), ("thin", thin)):
        check_range(name, 1 if count is None else count, 1)
    if not model.n_density and (model.complete or "u" in omit):
        known = "its code is complete, so u is known" if model.complete else "u is omitted"
        raise InputError(f"there is nothing to draw: the model has no latents but u, and {known}")
    method = _resolve(method, model)
    segments, chains = model.segments(audio), chains if method in SAMPLERS else 1
    _check_size(model, len(segments), chains, draws, omit)
    joint, locations = prior_on_v(model, segments, gist_prior)
    prior = jax.device_get(fit_prior(joint))
    starts = _starts(model, segments, init, chains, seed)

    @single_precision
    def sample(index: int) -> dict[str, dict[str, np.ndarray]]:
        keys = jax.random.split(jax.random.fold_in(jax.random.key(seed), index), 3)
        target = find_target(joint, prior, segments.x[index], locations[index])
        first = target.with_v(
            0.5 * jax.random.normal(keys[0], (chains, len(target.frame.mean))), starts[:, index]
        )
        if method in SAMPLERS:
            latents, statistics = _mcmc(target, first, keys[1], method, draws, warmup, thin)
        else:
            latents, statistics = _vi(target, first, keys[1], method, draws)
        groups = jax.device_get(_describe(tuple(sorted(omit)), target, latents, keys[2]))
        return groups | {"sample_stats": statistics}

    results = side_by_side(sample, range(len(segments)))
    bar = tqdm(results, method, total=len(segments), unit="segment", disable=not progress)
    attrs = {"method": method, "priors": (joint.priors if gist_prior else model.priors).to_json()}
    tree = _data_tree(list(bar), segments, attrs)
    warn_of_shortfalls(tree)
    return tree


def _resolve(method: PosteriorMethod, model: FittedModel) -> PosteriorMethod:
    applies: dict[PosteriorMethod, bool] = {
        "hmc": model.complete,
        "gibbs": gibbs.applies_to(model.joint),
        "nuts": True,
    }
    if method == "auto":
        return next(name for name, does in applies.items() if does)
    if not applies.get(method, True):
        raise InputError(f'method="{method}" does not apply to {model!r}; take method="auto"')
    return method


def _mcmc(
    target: Target,
    first: Array,
    key: Array,
    method: str,
    draws: int,
    warmup: int | None,
    thin: int | None,
) -> tuple[dict, dict]:
    run, usual_warmup = SAMPLERS[method]
    counts = warmup or usual_warmup, draws
    latents, statistics = run(target, target.latents(first), key, *counts, thin or 1)
    if thin is None and target.joint.n_density:
        v = np.moveaxis(np.asarray(latents["v"]), -1, 0)
        shortfall = AIMED_ESS_SHARE * v[0].size / ess_and_r_hat(v)[0].min()
        if not shortfall <= 1:
            thin = math.ceil(min(MOST_THINNING, 1.3 * shortfall))
            last = {site: values[:, -1] for site, values in latents.items()}
            again = jax.random.fold_in(key, 1)
            latents, statistics = run(target, last, again, *counts, thin)
    return latents, jax.device_get(statistics)


def _vi(target: Target, first: Array, key: Array, method: str, draws: int) -> tuple[dict, dict]:
    positions, log_ratios = run_vi(target, first[0], key, method == "full-rank", draws)
    ratios = np.asarray(log_ratios, np.float64)[None]
    statistics = {"log_ratio": ratios, "pareto_k": pareto_k(ratios[0]), "elbo": ratios.mean()}
    return target.latents(positions[None]), statistics


@compiled("omit")
def _describe(omit: tuple[str, ...], target: Target, latents: dict, key: Array) -> dict[str, dict]:
    """All that the one model says of these draws."""
    joint, (chains, draws, _) = target.joint, latents["u"].shape
    u, v = (latents[site].reshape(chains * draws, latents[site].shape[2]) for site in "uv")
    terms, keys = joint.given(v, u, target.x), jax.random.split(key)
    log_prior = dict(terms.log_densities)
    log_likelihood = log_prior.pop("x")
    if joint.complete:  # Then u is x in other coordinates, and its density is the likelihood.
        log_likelihood = log_prior.pop("u") - target.known[1]
    prior = joint.draw(keys[1], draws)
    groups = {
        "posterior": terms.values | {"u": u},
        "posterior_predictive": {"x": joint.draw(keys[0], chains * draws, v)["x"]},
        "log_likelihood": {"x": log_likelihood},
        "log_prior": log_prior,
        "prior": {name: prior[name] for name in [*terms.values, "u"]},
        "prior_predictive": {"x": prior["x"]},
    }
    if "u" in omit:
        del groups["posterior"]["u"], groups["prior"]["u"]
    kept = {name: group for name, group in groups.items() if not name.startswith(omit)}
    return jax.tree.map(lambda a: a.reshape(len(a) // draws, draws, *a.shape[1:]), kept)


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
        own = dimensions(name, values[0].ndim - 2)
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
