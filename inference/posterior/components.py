"""A variational posterior over the density components B."""

from functools import partial
from typing import Any

import jax
import numpy as np
import optax
import xarray as xr
from numpyro import handlers
from numpyro.infer import SVI, Trace_ELBO, init_to_value
from numpyro.infer.autoguide import AutoNormal

from ...models import FittedModel, hierarchical_model
from ...sound import Audio, InputError, Segments
from ..arguments import check_range
from ..coding.encoding import converged_v
from ..runtime.compilation import single_precision
from .diagnostics import pareto_k

MOST_NUMBERS = 2**28
RATIO_DRAWS = 100
MOST_SEGMENTS = 20_000


@single_precision
def sample_components(
    model: FittedModel,
    audio: Audio | Segments,
    *,
    draws: int = 200,
    steps: int = 1000,
    seed: int = 0,
    progress: bool = True,
) -> xr.DataTree:
    """Draw B from a mean-field posterior over B and every segment's v, given the segments.

    As in learning, A is fixed and u is the projection of x. The prior on B counts once. The guide
    starts at the model's B, which fixes the order and signs of the columns. A mean field leaves out
    how columns can trade off, so read its spread as a lower bound. `sample_stats` holds the loss,
    and the guide's `pareto_k`.
    """
    if model.layer:
        raise InputError("only the paper's layer has a prior on its weights, and this is another")
    segments = model.segments(audio)
    segments = segments[~segments.silent]
    check_range("the number of segments", len(segments), 1, MOST_SEGMENTS)
    check_range("the model's n_density", model.n_density, 1)
    check_range("draws", draws, 1, MOST_NUMBERS // model.B.size)
    check_range("steps", steps, 1, MOST_NUMBERS)
    start = {"B": model.B, "v": converged_v(model, segments)}
    options: dict[str, Any] = {"priors": model.priors, "n_density": model.n_density}
    free_B = partial(hierarchical_model, model.A, None, model.offset, segments.x, **options)
    stage = handlers.block(
        handlers.condition(free_B, {"u": segments.x @ model.joint.projection()}), hide=["x"]
    )

    guide = AutoNormal(stage, init_loc_fn=init_to_value(values=start), init_scale=0.02)
    optimiser = optax.multi_transform(
        {
            name: optax.adam(optax.cosine_decay_schedule(rate, steps, 0.01))
            for name, rate in (("B_auto_loc", 0.003), ("others", 0.03))
        },
        lambda params: {name: name if name == "B_auto_loc" else "others" for name in params},
    )
    fit_key, draw_key = jax.random.split(jax.random.key(seed))
    with jax.default_matmul_precision("highest"):
        result = SVI(stage, guide, optimiser, Trace_ELBO()).run(
            fit_key, steps, progress_bar=progress
        )
        negative_log_ratio = partial(
            Trace_ELBO().loss, param_map=result.params, model=stage, guide=guide
        )
        log_ratios = -jax.lax.map(negative_log_ratio, jax.random.split(draw_key, RATIO_DRAWS))
    statistics: dict[str, tuple] = {"loss": ("step", np.asarray(result.losses))}
    statistics["pareto_k"] = (), pareto_k(np.asarray(log_ratios, float))
    noise = jax.random.normal(draw_key, (1, draws, *model.B.shape))
    B = np.asarray(result.params["B_auto_loc"] + result.params["B_auto_scale"] * noise)
    dimensions = ("chain", "draw", "sparse_component", "density_component")
    coordinates = dict(zip(dimensions, map(np.arange, B.shape), strict=True))
    return xr.DataTree.from_dict(
        {
            "posterior": xr.Dataset({"B": (dimensions, B)}, coordinates),
            "sample_stats": xr.Dataset(statistics),
        }
    )
