"""Compile functions at a stated precision, whatever JAX's own settings are."""

import functools
import hashlib
import threading
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeAlias

import jax
import numpy as np

from ...models.handlers import HANDLER_LOCK
from .mappings import release_if_crowded

Function: TypeAlias = Callable[..., Any]

_double = ContextVar("double", default=False)
_this_thread = threading.local()


def compiled(*static: str) -> Callable[[Function], Function]:
    """`jax.jit` in float32, even under `jax_enable_x64`.

    Matrix products are in full float32 too, which GPUs do not give by default.
    """

    def decorate(function: Function) -> Function:
        @functools.wraps(function)
        def precise(*args: Any, **kwargs: Any) -> Any:
            _this_thread.has_traced = True
            with HANDLER_LOCK, jax.default_matmul_precision("highest"):
                return function(*args, **kwargs)

        jitted = single_precision(jax.jit(precise, static_argnames=static))

        @functools.wraps(function)
        def run(*args: Any, **kwargs: Any) -> Any:
            result = jitted(*args, **kwargs)
            traced = getattr(_this_thread, "has_traced", False)
            if traced and not any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves(result)):
                _this_thread.has_traced = False
                with HANDLER_LOCK:  # Not while another thread traces.
                    release_if_crowded()
            return result

        return run

    return decorate


def remembered(function: Function) -> Function:
    """Keep the last result of a function of one pytree, for as long as its numbers are the same."""
    last: list[tuple] = [(None, None)]

    @functools.wraps(function)
    def run(tree: Any) -> Any:
        leaves, structure = jax.tree.flatten(tree)
        arrays = [np.asarray(leaf) for leaf in leaves]
        key = structure, [(a.shape, a.dtype, hashlib.sha256(a.tobytes()).digest()) for a in arrays]
        if (known := last[0])[0] != key:
            last[0] = known = key, function(tree)
        return known[1]

    return run


def single_precision(function: Function) -> Function:
    """Keep JAX to float32 inside the function, unless `double_precision` has called it."""

    @functools.wraps(function)
    def run(*args: Any, **kwargs: Any) -> Any:
        with jax.enable_x64(_double.get()):
            return function(*args, **kwargs)

    return run


def double_precision(function: Function, *static: Any) -> Function:
    """Run `function(*static, *arrays)` in float64, and return float32. JAX's default stays."""

    def run(*arrays: Any) -> Any:
        token = _double.set(True)
        try:
            with jax.enable_x64(True):
                doubles = jax.tree.map(lambda array: np.asarray(array, np.float64), arrays)
                result = function(*static, *doubles)
                return jax.tree.map(lambda array: np.asarray(array, np.float32), result)
        finally:
            _double.reset(token)

    return run
