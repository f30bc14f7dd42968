"""Where inference begins: the gist, and the starts that the paper compares with it."""

import math
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ...models import FittedModel
from ...models.families import scaled
from ...models.gist import Gist
from ...models.joint import Joint
from ...sound import InputError, Segments
from ..latents import named_latents
from ..runtime.batches import in_batches
from ..runtime.compilation import compiled
from .flat import flat_code, flat_joint
from .optima import first_u
from .tuned import Method, choose

STARTS = ("gist", "raw-gist", "shuffled-gist", "random", "local-variance", "zero")
PAPER_STARTS = ("raw-gist", "random:0.1", "random:0.5", "random:1.0", "local-variance")
MOST_OVERLAP = 0.1  # Or each sparse component would be its own main neighbour.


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
    """Starting values of the layer's latents and of `u`, for NumPyro's `init_to_value(values=...)`.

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
    u = in_batches(partial(first_u, model.joint), segments.x, v)
    return named_latents(model.joint, v) | {"u": u}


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
        return in_batches(partial(local_variance, variance_maps(model.joint)), segments.x)
    code = gist_code(model.gist, segments, method)
    if name == "raw-gist":
        if code.shape != shape:
            raise InputError(f"the raw gist has {code.shape[1]} components, and v has {shape[1]}")
        return code
    # Not a BLAS product, whose rounding would depend on the number of rows.
    v = np.einsum("ng,gd->nd", code, model.gist.readout) + model.gist.intercept
    return rng.permutation(v) if name == "shuffled-gist" else v


def prior_on_v(
    model: FittedModel, segments: Segments, from_gist: bool
) -> tuple[Joint, Float[np.ndarray, "segment density"]]:
    """The model, and the location of v's prior for each segment: zero, or the gist's prediction."""
    if not (from_gist and model.n_density):
        return model.joint, np.zeros((len(segments), model.n_density), np.float32)
    if model.layer:
        raise InputError("gist_prior moves the prior of the paper's layer, and this is another")
    narrowed = model.with_priors(v=scaled(model.priors.v, model.gist.spread))
    return narrowed.joint, initial_v(model, segments, "gist", np.random.default_rng(0))


def gist_code(gist: Gist, segments: Segments, method: Method) -> Float[np.ndarray, "segment gist"]:
    """v_G of eq. 13."""
    if not gist.basis.size:
        return np.zeros((len(segments), 0), np.float32)
    joint = flat_joint(gist.basis)
    code = partial(_gist_code, gist.mean, gist.projection, joint, choose(joint, method).u)
    return in_batches(code, segments.context)


@compiled("by_admm")
def _gist_code(
    mean: Array, projection: Array, joint: Joint, by_admm: bool, context: Array
) -> Array:
    return flat_code(joint, by_admm, (context - mean) @ projection)  # eqs. 12 and 13


class VarianceMaps(NamedTuple):
    """From x to the variance around each sparse component, and from log λ to v."""

    projection: Array
    neighbours: Array
    offset: Array
    to_v: Array


@compiled()
def variance_maps(joint: Joint) -> VarianceMaps:
    offset, B = joint.linearise(jnp.zeros(joint.n_density))
    to_v = B @ jnp.linalg.inv(B.T @ B + jnp.eye(B.shape[1]))
    return VarianceMaps(joint.projection(), neighbours(joint.A), offset, to_v)


def neighbours(A: Array) -> Array:
    """The weights with which each sparse component averages over those that it overlaps."""
    overlap = jnp.minimum((A.T @ A) ** 2, MOST_OVERLAP)
    return overlap / (overlap.sum(0) + 1e-30)


@compiled()
def local_variance(maps: VarianceMaps, x: Array) -> Array:
    variance = (x @ maps.projection) ** 2 @ maps.neighbours
    # A Laplace of scale λ has the variance 2λ².
    return (jnp.log(variance / 2 + 1e-12) / 2 - maps.offset) @ maps.to_v
