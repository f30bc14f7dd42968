"""Take in a user's density layer: find its sites, and refuse one that cannot work."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jaxtyping import Array, ArrayLike
from numpyro import handlers
from numpyro.distributions import constraints
from numpyro.distributions.transforms import biject_to
from numpyro.primitives import Messenger

from ..sound import InputError
from .handlers import HANDLER_LOCK, unconstrained, with_params
from .joint import Joint, Layer
from .priors import Priors
from .support import claims_real_line, covers_real_line

RESERVED = {"u", "x", "segment", "time", "phone", "recording", "gain", "converged", "silent"}
RESERVED |= {"A", "chain", "draw", "joined", "gap_u", "gap_v", "steps_u", "steps_v"}
RESERVED |= {"speaker", "checksum"}
"""Names that the model, its codes or its posteriors use, and that a latent cannot have."""
TRIAL_SEGMENTS = 61  # A prime, so that it passes for no other axis of the layer.
PROBES = 12


def adopt(
    function: Callable[[int], ArrayLike],
    n_sparse: int,
    weights: Mapping[str, np.ndarray],
    seed: int = 0,
) -> tuple[Layer, dict[str, np.ndarray]]:
    """The layer and its weights. Those given stand where the name, shape and constraint allow."""
    name = Layer(function, ()).name
    try:
        with HANDLER_LOCK, handlers.block(), jax.enable_x64(False):
            layer, first = _find_sites(function, n_sparse, seed)
            params = {
                key: weights[key]
                if _fits(weights.get(key), value, layer.constraints[key])
                else value
                for key, value in first.items()
            }
            # The digest comes first, or the checks would reuse the code of an earlier version.
            layer = replace(layer, digest=_digest(_alone(layer, params, n_sparse)))
            _check_values(_alone(layer, params, n_sparse))
            _check_use(layer, _shaken(layer, params), n_sparse)
            return layer, params
    except InputError as fault:
        raise InputError(f"the density layer {name!r} {fault}") from None
    except Exception as error:  # It is the user's code, and may raise anything.
        cause = f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"
        raise InputError(
            f"the density layer {name!r} cannot run as {name}({n_sparse}) inside the segment plate "
            f"({cause})"
        ) from error


def probe(joint: Joint, v: np.ndarray | None = None) -> dict[str, np.ndarray]:
    """What the layer gives at some v, near and far. A file holds this in place of the function."""
    if v is None:
        sizes = np.geomspace(0.1, 4, PROBES)[:, None]
        v = (sizes * np.random.default_rng(0).normal(size=(PROBES, joint.n_density))).astype("f4")
    with jax.enable_x64(False), jax.default_matmul_precision("highest"):
        found = jax.device_get(_evaluate(joint, v))
    # A layer may overflow far from its prior, and a file holds only finite numbers.
    log_scale, log_prior = (np.nan_to_num(values) for values in found)
    return {"v": v, "log_scale": log_scale, "log_prior": log_prior}


def first_values(function: Callable, n_sparse: int, seed: int) -> list[np.ndarray]:
    """Its first weights, and its probes away from them, which tell this layer from another."""
    layer, params = adopt(function, n_sparse, {}, seed)
    joint = _alone(layer, _shaken(layer, params), n_sparse)
    return [*params.values(), *probe(joint).values()]


def _alone(layer: Layer, params: dict, n_sparse: int) -> Joint:
    return Joint.of(np.zeros((1, n_sparse), "f4"), params, Priors(), layer=layer)


def _shaken(layer: Layer, params: dict) -> dict:
    """Weights that start at zero would hide all that they multiply."""
    rng, shaken = np.random.default_rng(0), {}
    for name, value in params.items():
        transform = biject_to(layer.constraints[name])
        free = transform.inv(value)
        shaken[name] = transform(free + 0.1 * rng.standard_normal(np.shape(free), np.float32))
    return shaken


def _outputs(joint: Joint, v: Array) -> tuple[Array, Array]:
    return jnp.log(joint.scale(v)), joint.log_prior(v)


_evaluate = jax.jit(_outputs)


def _find_sites(function: Callable, n_sparse: int, seed: int) -> tuple[Layer, dict]:
    sizes, bounds = {}, {}

    def run(count: int) -> dict[str, Array]:
        with handlers.trace() as sites, handlers.seed(rng_seed=seed):  # noqa: SIM117 - in order
            with numpyro.plate("segment", count):
                shape = jnp.shape(function(n_sparse))
        del sites["segment"]
        for name, site in sites.items():
            _check_site(name, site)
            if site["type"] == "sample":
                sizes[name] = unconstrained(site).shape[1]
            elif site["type"] == "param":
                bounds[name] = site["kwargs"].get("constraint", constraints.real)
        if shape != (count, n_sparse) and (sizes or shape != (n_sparse,)):
            raise InputError(f"must return log λ of shape {(count, n_sparse)}, not {shape}")
        return {name: jnp.asarray(sites[name]["value"], jnp.float32) for name in bounds}

    # Not compiled: the constraints must keep their values, and so must a distribution's bounds.
    first = jax.device_get(run(TRIAL_SEGMENTS))
    ordered = sorted(sizes.items(), key=lambda item: item[0] != "v")
    layer = Layer(function, tuple(ordered), constraints=dict(bounds))
    for name, value in first.items():
        if not _fits(value, value, bounds[name]):
            raise InputError(f"starts {name!r} at NaN, or outside or on the edge of its constraint")
    jax.eval_shape(lambda: run(1))
    return layer, first


def _check_site(name: str, site: dict[str, Any]) -> None:
    if site["type"] in ("sample", "deterministic") and name in RESERVED:
        raise InputError(f"has a site named {name!r}, which denscomp uses; rename it")
    if site["type"] == "param" and isinstance(site["value"], Mapping):
        raise InputError(f"must give each array of {name!r} a param site of its own")
    if site["type"] != "sample":
        return
    if site["is_observed"]:
        raise InputError(f"observes {name!r}, or adds it as a factor, so its density is not whole")
    if site["fn"].support.is_discrete:
        raise InputError(f"has a discrete latent, {name!r}; sum it out, as MixtureSameFamily does")
    if claims_real_line(site["fn"]) and not covers_real_line(site["fn"]):
        raise InputError(f"gives {name!r} a bounded transform that does not state its domain")


def _fits(value: np.ndarray | None, first: np.ndarray, constraint: constraints.Constraint) -> bool:
    if value is None or np.shape(value) != first.shape:
        return False
    return bool(np.all(constraint(value)) and np.isfinite(biject_to(constraint).inv(value)).all())


@jax.jit
def _try_draws(joint: Joint) -> tuple:
    """Its values on draws from its prior, the same with the first beside copies of itself, and
    the gradients."""
    v = joint.draw(jax.random.key(0), TRIAL_SEGMENTS)["joined"]
    v = jnp.clip(v, *jnp.quantile(v, jnp.array([0.1, 0.9]), axis=0))  # Tails may overflow.

    def total(params: dict, v: Array) -> Array:
        return replace(joint, params=params).log_density(v, 1.0).sum()

    gradients = jax.grad(total, (0, 1))(joint.params, v)
    return _evaluate(joint, v), _evaluate(joint, v.at[1:].set(v[0])), gradients


def _check_values(joint: Joint) -> None:
    found, alone, gradients = jax.device_get(_try_draws(joint))
    if not all(np.isfinite(values).all() for values in found):
        raise InputError("gives NaN, or a log density that is not finite, on draws from its prior")
    if not all(np.isfinite(values).all() for values in jax.tree.leaves(gradients)):
        raise InputError("has a gradient that is NaN or infinite on draws from its prior")
    if not all(np.allclose(a[0], b[0], 1e-3, 1e-3) for a, b in zip(found, alone, strict=True)):
        raise InputError("mixes segments: one segment's log λ must not depend on the others")


@partial(jax.jit, static_argnames=["layer", "n_sparse"])
def _draw_log_scale(layer: Layer, params: dict, n_sparse: int, seeds: dict[str, Array]) -> Array:
    with _seed_each(seeds), numpyro.plate("segment", TRIAL_SEGMENTS):
        return jnp.asarray(with_params(layer.function, params)(n_sparse))


def _check_use(layer: Layer, params: dict, n_sparse: int) -> None:
    """Drawing any one latent afresh must change log λ, directly or through other latents."""
    seeds = {name: index for index, (name, _) in enumerate(layer.sizes)}
    usual = _draw_log_scale(layer, params, n_sparse, seeds)
    for name in seeds:
        other = _draw_log_scale(layer, params, n_sparse, seeds | {name: len(seeds)})
        if np.array_equal(usual, other, equal_nan=True):
            raise InputError(f"never uses its latent {name!r}")


class _seed_each(Messenger):
    def __init__(self, seeds: Mapping[str, Array]) -> None:
        super().__init__()
        self.seeds = seeds

    def process_message(self, msg: dict[str, Any]) -> None:
        if msg["type"] == "sample":
            msg["kwargs"]["rng_key"] = jax.random.key(self.seeds[msg["name"]])


def _digest(joint: Joint) -> str:
    # Through a new function, since JAX would remember its trace of the old one.
    traced = jax.make_jaxpr(lambda *given: _outputs(*given))(
        joint, np.zeros((2, joint.n_density), "f4")
    )
    digest = hashlib.sha256(f"{traced} {joint.layer}".encode())
    for constant in traced.consts:
        digest.update(np.asarray(constant).tobytes())
    return digest.hexdigest()
