"""Where inference begins: the gist, and the starts that the paper compares with it."""

import math
from dataclasses import replace
from functools import partial

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from ...models import FittedModel, Priors
from ...models.families import scaled
from ...models.fitted import Weights
from ...models.gist import Gist
from ...sound import InputError, Segments
from ..runtime.batches import in_batches
from ..runtime.compilation import compiled
from .flat import flat_code
from .optima import Method, first_u

STARTS = ("gist", "raw-gist", "shuffled-gist", "random", "local-variance", "zero")
PAPER_STARTS = ("raw-gist", "random:0.1", "random:0.5", "random:1.0", "local-variance")


def parse_start(init: str) -> tuple[str, float]:
    """The name of a start and, for `random:SCALE`, its standard deviation."""
    name, colon, number = init.partition(":")
    try:
        scale = float(number) if colon else 1.0
    except ValueError:
        scale = math.nan
    if name not in STARTS or (colon and name != "random") or not 0 < scale < math.inf:
        known = ", ".join(STARTS).replace("random", "random[:SCALE]")
        raise InputError(f"{init!r} is not a start; choose from {known}")
    return name, scale


def initial_values(
    model: FittedModel, segments: Segments, init: str = "gist", *, seed: int = 0
) -> dict[str, np.ndarray]:
    """Starting values of the sites `v` and `u`, for NumPyro's `init_to_value(values=...)`.

    Args:
        model: The fitted model.
        segments: The segments, one for each row of the values.
        init: "gist" is the gist code mapped to v, and "raw-gist" the code itself, as in the paper.
            "shuffled-gist" gives each segment another's. "random:SCALE" is Gaussian noise with that
            standard deviation. "local-variance" fits the local size of Aᵀx. "zero" is zero.
        seed: Fixes the random starts.
    """
    segments = model.segments(segments)
    v = initial_v(model, segments, init, np.random.default_rng(seed))
    return {"v": v, "u": in_batches(partial(first_u, model.weights), segments.x, v)}


def initial_v(
    model: FittedModel,
    segments: Segments,
    init: str,
    rng: np.random.Generator,
    method: Method = "auto",
) -> Float[np.ndarray, "segment density"]:
    name, scale = parse_start(init)
    shape = (len(segments), model.n_density)
    if name == "zero" or not model.n_density:
        return np.zeros(shape, np.float32)
    if name == "random":
        return scale * rng.standard_normal(shape, np.float32)
    if name == "local-variance":
        return in_batches(partial(local_variance, *local_variance_maps(model.weights)), segments.x)
    code = gist_code(model.gist, segments, method)
    if name == "raw-gist":
        return code
    # Not a BLAS product, whose rounding would depend on the number of rows.
    v = np.einsum("ng,gd->nd", code, model.gist.readout) + model.gist.intercept
    return rng.permutation(v) if name == "shuffled-gist" else v


def prior_on_v(
    model: FittedModel, segments: Segments, from_gist: bool
) -> tuple[Priors, Float[np.ndarray, "segment density"]]:
    """The priors, and the location of v's for each segment: zero, or the gist's prediction."""
    if not (from_gist and model.n_density):
        return model.priors, np.zeros((len(segments), model.n_density), np.float32)
    priors = replace(model.priors, v=scaled(model.priors.v, model.gist.spread))
    return priors, initial_v(model, segments, "gist", np.random.default_rng(0))


def gist_code(gist: Gist, segments: Segments, method: Method) -> Float[np.ndarray, "segment gist"]:
    """v_G of eq. 13."""
    code = partial(_gist_code, gist.mean, gist.projection, gist.basis, method)
    return in_batches(code, segments.context)


@compiled("method")
def _gist_code(
    mean: Array, projection: Array, basis: Array, method: Method, context: Array
) -> Array:
    return flat_code(basis, method, (context - mean) @ projection)  # eqs. 12 and 13


@compiled()
def local_variance_maps(weights: Weights) -> tuple[Weights, Array, Array]:
    """The average over each sparse component's neighbours, and the least-squares map to v."""
    A, B, _ = weights
    overlap = (A.T @ A) ** 2
    overlap = jnp.minimum(overlap, 0.1)  # Or each component would be its own main neighbour.
    return weights, overlap / overlap.sum(0), B @ jnp.linalg.inv(B.T @ B + jnp.eye(B.shape[1]))


@compiled()
def local_variance(
    weights: Weights, neighbours: Array, to_v: Array, x: Array, floor: ArrayLike = 1e-12
) -> Array:
    variance = (x @ weights.A) ** 2 @ neighbours
    # A Laplace of scale λ has the variance 2λ².
    return (jnp.log(variance / 2 + floor) / 2 - weights.offset) @ to_v
