"""Pose a model's stages to the tuned solvers, and check that those solve this very model."""

import functools
from typing import Any, Literal, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, ArrayLike

from ...models import Priors
from ...models.hierarchical import LOG_SCALE_BOUND
from ...models.joint import Joint
from ..runtime.compilation import compiled
from ..solvers import admm_density, admm_sparse
from .stages import density_stage, sparse_stage

Method: TypeAlias = Literal["auto", "svi"]


class Tuned(NamedTuple):
    """Whether each stage takes its tuned solver."""

    v: bool
    u: bool


def choose(joint: Joint, method: Method) -> Tuned:
    if method == "svi":
        return Tuned(False, False)
    sparse, agreed = joint.is_centred("u", "laplace"), _agree_with_the_model()
    return Tuned(
        v=agreed.v and sparse and not joint.layer and joint.is_centred("v", "laplace"),
        u=agreed.u and sparse and joint.is_centred("noise", "gaussian", "multivariate-gaussian"),
    )


@compiled()
def prepare_v(joint: Joint) -> tuple[admm_density.Problem, Array]:
    return admm_density.prepare(joint.params["B"], joint.priors.v.scale), joint.projection()


@compiled()
def improve_v(
    joint: Joint, prepared: tuple, steps: ArrayLike, data: tuple, start: Array
) -> tuple[Array, Array]:
    """v after so many steps, and its gap. `data` is x and the location of v's prior."""
    (problem, projection), (x, location) = prepared, data
    # The solver counts v from that location.
    base = joint.params["offset"] + (location + jnp.zeros_like(start)) @ problem.B.T
    target = _log_size(joint, x @ projection) - base
    v, gap = admm_density.improve(problem, steps, target, start - location)
    unclipped = (jnp.abs(base + v @ problem.B.T) < LOG_SCALE_BOUND).all(1)
    return v + location, jnp.where(unclipped, gap, jnp.inf)


@compiled()
def prepare_u(joint: Joint) -> admm_sparse.Problem:
    identity, noise = jnp.eye(len(joint.A)), joint.priors.noise
    if noise.event_shape:
        return admm_sparse.prepare(
            joint.A, solve_triangular(noise.scale_tril, identity, lower=True)
        )
    return admm_sparse.prepare(joint.A, identity / noise.scale)


@compiled()
def lasso_scale(joint: Joint, v: Array) -> Array:
    return joint.scale(v) * joint.priors.u.scale


def _log_size(joint: Joint, u: Array) -> Array:
    return jnp.log(jnp.abs(u) / joint.priors.u.scale + 1e-30)


@functools.cache
def _agree_with_the_model() -> Tuned:
    """Whether each solver's objective is the model's, which a change to its source would end."""
    rng = np.random.default_rng(0)

    def normal(*shape: int) -> np.ndarray:
        return rng.standard_normal(shape, np.float32)

    priors = Priors(u=dist.Laplace(0, 1.3), v=dist.Laplace(0, 0.7), noise=dist.Normal(0, 0.4))
    joint = Joint.of(normal(5, 7), {"B": normal(7, 3), "offset": normal(7)}, priors)
    v = normal(32, 3) * np.geomspace(0.01, 3, 32, dtype="f4")[:, None]
    stages = jax.device_get(_both_objectives(joint, normal(5), v, normal(32, 7)))
    # They differ by a constant, which the first row gives.
    return Tuned(*(np.allclose(own - own[0], its - its[0], 1e-3, 1e-3) for own, its in stages))


@compiled()
def _both_objectives(joint: Joint, x: Array, v: Array, u: Array) -> list[tuple[Any, Any]]:
    target = _log_size(joint, x @ joint.A) - joint.params["offset"]
    of_v = admm_density.objective(joint.params["B"], joint.priors.v.scale, target, v)
    problem, one_v = prepare_u(joint), jnp.broadcast_to(v[len(v) // 2], v.shape)
    of_u = admm_sparse.objective(problem, x, lasso_scale(joint, one_v), u)
    return [(of_v, density_stage(joint, x)(v)), (of_u, sparse_stage(joint, x, one_v)(u))]
