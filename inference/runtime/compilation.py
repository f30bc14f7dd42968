"""Compile functions of the NumPyro model, at a stated precision."""

import functools
import threading
from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import numpy as np

Function: TypeAlias = Callable[..., Any]

HANDLER_LOCK = threading.RLock()
"""NumPyro keeps one stack of handlers for all threads, so only one may trace a model at a time."""


def compiled(*static: str) -> Callable[[Function], Function]:
    """`jax.jit` with full float32 matrix products, which GPUs do not give by default."""

    def decorate(function: Function) -> Function:
        @functools.wraps(function)
        def precise(*args: Any, **kwargs: Any) -> Any:
            with HANDLER_LOCK, jax.default_matmul_precision("highest"):
                return function(*args, **kwargs)

        return jax.jit(precise, static_argnames=static)

    return decorate


def double_precision(function: Callable[..., Any], *static: Any) -> Callable[..., Any]:
    """Run `function(*static, *arrays)` in float64, and return float32. JAX's default stays."""

    def run(*arrays: Any) -> Any:
        with jax.enable_x64(True):
            result = function(*static, *jax.tree.map(lambda a: np.asarray(a, np.float64), arrays))
            return jax.tree.map(lambda array: np.asarray(array, np.float32), result)

    return run
