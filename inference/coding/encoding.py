"""The MAP code of sound."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, get_args

import numpy as np
import xarray as xr

from ...models import FittedModel
from ...sound import Audio, Segments
from ...sound.frontend import CHUNK
from ..alignment import labelled
from ..arguments import check_choice, check_range
from ..latents import dimensions, named_latents
from ..runtime.batches import TOLERANCE, Solution, in_batches
from ..runtime.threads import one_blas_thread
from .optima import solve_u, solve_v
from .stages import density_energy
from .starts import initial_v, parse_start, prior_on_v
from .tuned import Method

_STAND_IN = np.float32(0.1)
"""Silence keeps its row with this for each sample, so that no chunk is ever empty."""


@dataclass(frozen=True, kw_only=True)
class EncodeOptions:
    """The options of `encode` and `encode_files`.

    Attributes:
        init: The start of v, as for `initial_values`. Under the paper's layer a converged v does
            not depend on it, unless the prior on v has heavy tails.
        budget: Stop v after so many iterations of the paper's conjugate gradient.
        method: "auto" takes the tuned solvers where they apply. "svi" always takes AutoDelta.
        seed: Fixes the random starts.
        gist_prior: Centre the prior on v at the gist's prediction, and narrow it to match.
        keep_segments: Add the whitened `x` and the weights, from which to check the optimum.
        sparse: Whether to infer u as well, which takes most of the time.
    """

    init: str = "gist"
    budget: int | None = None
    method: Method = "auto"
    seed: int = 0
    gist_prior: bool = False
    keep_segments: bool = False
    sparse: bool = True

    def __post_init__(self) -> None:
        parse_start(self.init)
        check_choice("method", self.method, get_args(Method))
        check_range("budget", self.budget or 0, 0)
        check_range("seed", self.seed, 0)


def encode(model: FittedModel, audio: Audio | Segments, **options: Any) -> xr.Dataset:
    """The staged MAP code: v from the projection Aᵀx (eq. 14), then u given v (eq. 15).

    A complete code has u = A⁻¹x, and infers v from that.

    Args:
        model: The fitted model.
        audio: Segments from `model.segments`, or audio to cut with its defaults.
        **options: Any field of `EncodeOptions`, such as `init`, `budget` or `sparse`.

    Returns:
        `v`, `u` and `converged` along `segment`, with each one's `time`, `recording`, `speaker`
        and `phone`, and the attribute `model_digest`. A layer of your own gives its latents in
        place of `v`, under their own names.
        `gap_v` and `gap_u` give the distance to each stage's optimum in nats: a bound from the
        tuned solvers, and an estimate from AutoDelta. `steps_v` and `steps_u` count iterations.
        Digital silence has no optimum in v, so it is marked `silent`, and its codes are zero.
    """
    chosen, segments = EncodeOptions(**options), model.segments(audio)
    parts = map(chunk_encoder(model, chosen, "segment"), _chunks(segments))
    codes = xr.concat(parts, "segment", data_vars="minimal", coords="minimal", compat="override")
    if np.ptp(segments.gain):
        del codes.attrs["gain"]
    return labelled(codes.assign_coords(gain=("segment", segments.gain)), segments, model)


def converged_v(model: FittedModel, segments: Segments, method: Method = "auto") -> np.ndarray:
    """The MAP of all the layer's latents, from a start that does not need the gist."""
    options, rng = EncodeOptions(init="local-variance", method=method), np.random.default_rng(0)
    model.priors.check_modes()
    chunks = _chunks(model.segments(segments))
    return np.concatenate([_solve_v(model, chunk, options, rng).code for chunk in chunks])


def density_objective(model: FittedModel, segments: Segments, v: np.ndarray) -> np.ndarray:
    """Eq. 14's objective for each segment, in nats. Lower is better."""
    return in_batches(partial(density_energy, model.joint), segments.x, v)


def chunk_encoder(
    model: FittedModel, options: EncodeOptions, along: str
) -> Callable[[Segments], xr.Dataset]:
    """A function from each chunk of segments in turn to its codes, with no coordinates yet."""
    model.priors.check_modes()
    rng, weights, joint = np.random.default_rng(options.seed), model.weights_dataset(), model.joint
    attrs = {"init": options.init, "budget": -1 if options.budget is None else options.budget}
    attrs |= {"sample_rate": model.rate, "gist_prior": int(options.gist_prior)}

    def encode_chunk(segments: Segments) -> xr.Dataset:
        stages = {"v": _solve_v(model, segments, options, rng)}
        values = named_latents(joint, stages["v"].code)
        if options.sparse:
            u = solve_u(joint, _sound(segments), stages["v"].code, options.method)
            stages["u"] = _silenced(u, segments)
            values["u"] = stages["u"].code
        variables: dict[str, tuple] = {
            name: ((along, *dimensions(name, value.ndim - 1)), value)
            for name, value in values.items()
        }
        for name, solution in stages.items():
            variables[f"gap_{name}"] = along, solution.gap, {"units": "nat"}
            variables[f"steps_{name}"] = along, solution.steps
        converged = np.all([solution.gap <= TOLERANCE for solution in stages.values()], axis=0)
        codes = xr.Dataset(
            variables | {"converged": (along, converged), "silent": (along, segments.silent)},
            attrs=weights.attrs | attrs | {"gain": segments.gain[0]},
        )
        if options.keep_segments:
            codes = codes.assign(weights).assign(x=((along, "lag"), segments.x))
        return codes

    return encode_chunk


def _chunks(segments: Segments) -> Iterator[Segments]:
    return (segments[start : start + CHUNK] for start in range(0, len(segments), CHUNK))


def _solve_v(
    model: FittedModel, segments: Segments, options: EncodeOptions, rng: np.random.Generator
) -> Solution:
    x, start = _sound(segments), initial_v(model, segments, options.init, rng, options.method)
    joint, location = prior_on_v(model, segments, options.gist_prior)
    return _silenced(solve_v(joint, x, start, options.method, options.budget, location), segments)


@one_blas_thread()
def _sound(segments: Segments) -> np.ndarray:
    silent = segments.silent
    return np.where(silent[:, None], _STAND_IN, segments.x) if silent.any() else segments.x


def _silenced(solution: Solution, segments: Segments) -> Solution:
    for part in solution:
        part[segments.silent] = 0
    return solution
