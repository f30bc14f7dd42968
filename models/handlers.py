"""NumPyro handlers that fix a density layer's weights, and its latents."""

import threading
from collections.abc import Callable, Mapping
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float
from numpyro import handlers
from numpyro.distributions.transforms import biject_to
from numpyro.primitives import Messenger

HANDLER_LOCK = threading.RLock()
"""NumPyro keeps one stack of handlers for all threads, so only one may trace a model at a time."""


def with_params(function: Callable, params: Mapping[str, ArrayLike]) -> Callable:
    """The function with its `param` sites fixed, and hidden from whatever would learn them."""

    def is_param(site: dict) -> bool:
        return site["type"] == "param"

    fixed = handlers.substitute(
        function, substitute_fn=lambda site: params[site["name"]] if is_param(site) else None
    )
    return handlers.block(fixed, hide_fn=is_param)


class place_latents(Messenger):
    """Give each latent its `columns` of v, carried from the real line to its support.

    `log_jacobian` sums the volume change of those maps, for each segment.
    """

    def __init__(self, v: Float[Array, "segment density"], columns: Mapping[str, slice]) -> None:
        super().__init__()
        self.v, self.columns, self.log_jacobian = v, columns, jnp.zeros(len(v), v.dtype)

    def process_message(self, msg: dict[str, Any]) -> None:
        if msg["type"] == "sample" and msg["name"] in self.columns:
            transform, axis = biject_to(msg["fn"].support), segment_axis(msg)
            shape = list(transform.inverse_shape(msg["fn"].shape()))
            free = self.v[:, self.columns[msg["name"]]].reshape(shape.pop(axis), *shape)
            free = jnp.moveaxis(free, 0, axis)
            msg["value"] = transform(free)
            change = jnp.moveaxis(transform.log_abs_det_jacobian(free, msg["value"]), axis, 0)
            self.log_jacobian += change.sum(tuple(range(1, change.ndim)))


def unconstrained(site: dict[str, Any]) -> Float[Array, "segment size"]:
    """A traced latent's columns of v."""
    free = biject_to(site["fn"].support).inv(site["value"])
    return jnp.moveaxis(free, segment_axis(site), 0).reshape(site["fn"].batch_shape[-1], -1)


def segment_axis(site: dict[str, Any]) -> int:
    """The segment plate is the last batch axis. A layer's own plates come before it."""
    return len(site["fn"].batch_shape) - 1 if site["type"] == "sample" else 0


def segment_log_density(site: dict[str, Any]) -> Float[Array, " segment"]:
    log_density = site["fn"].log_prob(site["value"])
    return log_density.sum(tuple(range(log_density.ndim - 1)))
