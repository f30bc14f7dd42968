"""The MAP code of sound."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, get_args

import numpy as np
import xarray as xr

from ...models import FittedModel
from ...models.storage import weights_dataset
from ...sound import Audio, Segments
from ...sound.frontend import CHUNK
from ..arguments import check_choice, check_range
from ..runtime.batches import TOLERANCE, Solution, in_batches
from ..runtime.threads import one_blas_thread
from .optima import Method, solve_u, solve_v
from .stages import density_energy
from .starts import initial_v, prior_on_v


def encode(
    model: FittedModel,
    audio: Audio | Segments,
    *,
    init: str = "gist",
    budget: int | None = None,
    method: Method = "auto",
    seed: int = 0,
    gist_prior: bool = False,
    keep_segments: bool = False,
    sparse: bool = True,
) -> xr.Dataset:
    """The staged MAP code: v from the projection Aᵀx (eq. 14), then u given v (eq. 15).

    Args:
        model: The fitted model.
        audio: Segments from `model.segments`, or audio to cut with its defaults.
        init: The start of v, as for `initial_values`. A converged v does not depend on it, unless
            the prior on v has heavy tails.
        budget: Stop v after so many iterations of the paper's conjugate gradient.
        method: "auto" takes the tuned solvers where the priors allow. "svi" always takes AutoDelta.
        seed: Fixes the random starts.
        gist_prior: Centre the prior on v at the gist's prediction, and narrow it to match.
        keep_segments: Add the whitened `x` and the weights, from which to check the optimum.
        sparse: Whether to infer u as well, which takes most of the time.

    Returns:
        `v`, `u` and `converged` along `time`. `gap_v` and `gap_u` give the distance to each optimum
        in nats: a bound from the tuned solvers, and an estimate from AutoDelta. `steps_v` and
        `steps_u` count iterations. Digital silence has no optimum in v, so it is marked `silent`,
        and its codes are zero.
    """
    segments = model.segments(audio)
    chunks = (segments[start : start + CHUNK] for start in range(0, len(segments), CHUNK))
    options: dict[str, Any] = {"init": init, "budget": budget, "method": method, "seed": seed}
    parts = encode_chunks(
        model, chunks, gist_prior=gist_prior, keep_segments=keep_segments, sparse=sparse, **options
    )
    codes = xr.concat(parts, "time", data_vars="minimal", coords="minimal", compat="override")
    if np.ptp(segments.gain):
        del codes.attrs["gain"]
    return codes.assign_coords(recording=("time", segments.recording), gain=("time", segments.gain))


def converged_v(model: FittedModel, segments: Segments, method: Method = "auto") -> np.ndarray:
    """The MAP v, from a start that does not need the gist to be learned."""
    return encode(model, segments, init="local-variance", method=method, sparse=False).v.values


def density_objective(model: FittedModel, segments: Segments, v: np.ndarray) -> np.ndarray:
    """Eq. 14's objective for each segment, in nats. Lower is better."""
    return in_batches(partial(density_energy, model.weights, model.priors), segments.x, v)


def encode_chunks(
    model: FittedModel,
    chunks: Iterable[Segments],
    *,
    init: str,
    budget: int | None,
    method: Method,
    seed: int,
    gist_prior: bool,
    keep_segments: bool,
    sparse: bool = True,
) -> Iterator[xr.Dataset]:
    model.priors.check_modes()
    check_choice("method", method, get_args(Method))
    check_range("budget", budget or 0, 0)
    check_range("seed", seed, 0)
    rng, weights = np.random.default_rng(seed), weights_dataset(model)
    attrs = {"init": init, "budget": -1 if budget is None else budget, "sample_rate": model.rate}
    attrs |= {"gist_prior": int(gist_prior)}
    for segments in chunks:
        sounding = ~segments.silent
        # Silence stays in its row as a stand-in, so that no chunk is ever empty.
        with one_blas_thread():
            x = np.where(sounding[:, None], segments.x, np.float32(0.1))
        start = initial_v(model, segments, init, rng, method)
        priors, location = prior_on_v(model, segments, gist_prior)
        v = solve_v(model.weights, priors, x, start, method, budget, location)
        variables = _variables("v", "density_component", v, sounding)
        gaps = v.gap
        if sparse:
            u = solve_u(model.weights, model.priors, x, v.code, method)
            variables |= _variables("u", "sparse_component", u, sounding)
            gaps = np.maximum(gaps, u.gap)
        variables |= {"converged": ("time", (gaps <= TOLERANCE) | ~sounding)}
        codes = xr.Dataset(
            variables | {"silent": ("time", ~sounding)},
            coords={
                "time": ("time", segments.time, {"units": "s"}),
                "phone": ("time", segments.phone),
            },
            attrs=weights.attrs | attrs | {"gain": segments.gain[0]},
        )
        yield (
            codes.assign(weights).assign(x=(("time", "lag"), segments.x))
            if keep_segments
            else codes
        )


def _variables(site: str, dimension: str, solution: Solution, sounding: np.ndarray) -> dict:
    return {
        site: (("time", dimension), np.where(sounding[:, None], solution.code, 0)),
        f"gap_{site}": ("time", np.where(sounding, solution.gap, 0), {"units": "nat"}),
        f"steps_{site}": ("time", np.where(sounding, solution.steps, 0)),
    }
