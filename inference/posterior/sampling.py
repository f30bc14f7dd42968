"""Posteriors over (u, v), as a DataTree for ArviZ."""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias, get_args

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jaxtyping import Array

from ...models import FittedModel
from ...sound import Audio, InputError, Segments
from ..alignment import labelled
from ..arguments import check_choice, check_range
from ..coding.starts import initial_v, prior_on_v
from ..latents import dimensions
from ..runtime.batches import in_batches
from ..runtime.compilation import compiled
from ..runtime.heap import trim_heap
from . import gibbs
from .blocks import SAMPLERS, block_size, by_chains, by_variation, stream
from .coordinates import Target, Targets, target_finder
from .diagnostics import warn_of_shortfalls
from .mixtures import mixing_grids

PosteriorMethod: TypeAlias = Literal["auto", "gibbs", "hmc", "nuts", "mean-field", "full-rank"]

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
        method: "hmc" needs a complete code, and "gibbs" priors on u and the noise that are scale
            mixtures of Gaussians, as all the usual ones are. "nuts" takes any model, and is far
            slower. "auto" takes the first that applies. "mean-field" and "full-rank" are
            variational Gaussians, which have one chain and report `pareto_k`.
        chains: The Markov chains.
        draws: The draws that each chain keeps.
        warmup: The transitions in which each chain finds the posterior and its step size. By
            default 400 of Gibbs, 200 of HMC, or 150 of NUTS.
        thin: The transitions for each kept draw. By default it doubles, up to 32, until a
            segment's least ESS is 15% of its draws. Then chains that diverge also
            begin again with half the step, up to twice.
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
    segments = model.segments(audio)
    chains = chains if method == "auto" or method in SAMPLERS else 1
    _check_size(model, len(segments), chains, draws, omit)
    joint, locations = prior_on_v(model, segments, gist_prior)
    grids = mixing_grids(joint) if method in ("auto", "gibbs") and not model.complete else {}
    method = _resolve(method, model, grids)
    find = target_finder(joint)
    starts = _starts(model, segments, init, chains, seed)

    def sample(x: np.ndarray, location: np.ndarray, v: np.ndarray, numbers: np.ndarray) -> tuple:
        targets = find(x, location)
        if method in SAMPLERS:
            options = method, grids, draws, warmup, thin
            latents, statistics, checks = by_chains(targets, v, seed, numbers, *options)
        else:
            latents, statistics, checks = by_variation(targets, v, seed, numbers, method, draws)
        groups = _describe(tuple(sorted(omit)), targets, latents, seed, numbers)
        return groups | {"sample_stats": statistics}, checks

    rows = segments.x, locations, starts.swapaxes(0, 1), np.arange(1, len(segments) + 1)
    size = block_size(method, chains * draws)
    groups, checks = in_batches(sample, *rows, size=size, progress=method if progress else None)
    trim_heap()
    warn_of_shortfalls(checks)
    attrs = {"method": method, "priors": (joint.priors if gist_prior else model.priors).to_json()}
    return _data_tree(groups, segments, attrs | {"model_digest": model.digest})


def _resolve(method: PosteriorMethod, model: FittedModel, grids: dict) -> PosteriorMethod:
    applies: dict[PosteriorMethod, bool] = {
        "hmc": model.complete,
        "gibbs": gibbs.applies_to(model.joint, grids),
        "nuts": True,
    }
    if method == "auto":
        return next(name for name, does in applies.items() if does)
    if not applies.get(method, True):
        raise InputError(f'method="{method}" does not apply to {model!r}; take method="auto"')
    return method


@compiled("omit")
def _describe(
    omit: tuple[str, ...], targets: Targets, latents: dict, seed: int, numbers: Array
) -> dict[str, dict]:
    def one(target: Target, latents: dict, number: Array) -> dict[str, dict]:
        groups = _groups(target, latents, stream(seed, number, -1))
        if "u" in omit:
            del groups["posterior"]["u"], groups["prior"]["u"]
        return {name: group for name, group in groups.items() if not name.startswith(omit)}

    return targets.map(one, latents, numbers, in_turn=True)


def _groups(target: Target, latents: dict, key: Array) -> dict[str, dict]:
    """All that the one model says of one segment's draws."""
    joint, (chains, draws, size) = target.joint, latents["v"].shape
    u = target.known[0] if joint.complete else latents["u"].reshape(chains * draws, -1)
    u = jnp.broadcast_to(u, (chains * draws, joint.A.shape[1]))
    v = latents["v"].reshape(chains * draws, size)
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


def _data_tree(found: dict[str, dict], segments: Segments, attrs: dict[str, str]) -> xr.DataTree:
    def variable(name: str, values: np.ndarray) -> tuple[tuple[str, ...], np.ndarray]:
        if values.ndim == 1:
            return ("segment",), values
        own = dimensions(name, values.ndim - 3)
        return ("chain", "draw", "segment", *own), np.moveaxis(values, 0, 2)

    groups = {
        group: xr.Dataset({name: variable(name, own) for name, own in arrays.items()}, attrs=attrs)
        for group, arrays in found.items()
    }
    groups["observed_data"] = xr.Dataset({"x": (("segment", "lag"), segments.x)})
    groups["constant_data"] = xr.Dataset({"rms": ("segment", segments.rms)})
    for name, group in groups.items():
        axes = {dim: np.arange(size) for dim, size in group.sizes.items() if dim != "segment"}
        groups[name] = labelled(group.assign_coords(axes), segments)
    return xr.DataTree.from_dict(groups)
