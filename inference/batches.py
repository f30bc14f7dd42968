"""Run compiled code over any number of segments, in batches of one fixed size."""

import functools
import operator
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeAlias

import jax
import joblib
import numpy as np
from threadpoolctl import ThreadpoolController

Function: TypeAlias = Callable[..., Any]

TOLERANCE = 0.01
"""How far above its optimum, in nats, a converged segment may lie."""

HANDLER_LOCK = threading.RLock()
"""NumPyro keeps one stack of handlers for all threads, so only one may trace a model at a time."""

_blas_lock = threading.Lock()
_blas_limits: list[Any] = []


class Solution(NamedTuple):
    """For each segment: the code, its distance from the optimum in nats, and the steps taken."""

    code: np.ndarray
    gap: np.ndarray
    steps: np.ndarray


def compiled(*static: str) -> Callable[[Function], Function]:
    """`jax.jit` with full float32 matrix products, which GPUs do not give by default."""

    def decorate(function: Function) -> Function:
        @functools.wraps(function)
        def precise(*args: Any, **kwargs: Any) -> Any:
            with HANDLER_LOCK, jax.default_matmul_precision("highest"):
                return function(*args, **kwargs)

        return jax.jit(precise, static_argnames=static)

    return decorate


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Hold BLAS to one thread. After each small solve, its others spin on the cores that XLA needs.

    The limit is process-wide, so it is lifted only when the last thread leaves.
    """
    with _blas_lock:
        _blas_limits.append(
            None if _blas_limits else _thread_pools().limit(limits=1, user_api="blas")
        )
    try:
        yield
    finally:
        with _blas_lock:
            if limit := _blas_limits.pop():
                limit.restore_original_limits()


def double_precision(function: Callable[..., Any], *static: Any) -> Callable[..., Any]:
    """Run `function(*static, *arrays)` in float64, and return float32. JAX's default stays."""

    def run(*arrays: Any) -> Any:
        with jax.enable_x64(True):
            result = function(*static, *jax.tree.map(lambda a: np.asarray(a, np.float64), arrays))
            return jax.tree.map(lambda array: np.asarray(array, np.float32), result)

    return run


def side_by_side(
    function: Callable[[Any], Any], items: Sequence[Any], *, compiled_before: bool = False
) -> Iterator[Any]:
    """Map over threads: small products run faster side by side than split between cores."""
    with one_blas_thread():
        alone = 0 if compiled_before else 1
        yield from map(function, items[:alone])
        pool = ThreadPoolExecutor(_cores() + 1)  # One more, for the moments that each waits on XLA.
        try:
            yield from pool.map(function, items[alone:])
        finally:
            pool.shutdown(cancel_futures=True)


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def batch_size() -> int:
    return 256 if on_cpu() else 4096


def in_batches(function: Callable[..., Any], *rows: Any, size: int | None = None) -> Any:
    """Apply `function` to pytrees of per-segment arrays. It always sees `size` rows.

    Zeros fill the last batch, and what it makes of them is dropped.
    """
    size = size or batch_size()
    rows = jax.tree.map(np.asarray, rows)
    count = len(jax.tree.leaves(rows)[0])

    def run(start: int) -> Any:
        def cut(array: np.ndarray) -> np.ndarray:
            part = array[start : start + size]
            if len(part) == size:
                return part
            return np.concatenate([part, np.zeros((size - len(part), *part.shape[1:]), part.dtype)])

        return jax.device_get(function(*jax.tree.map(cut, rows)))

    results = side_by_side(run, range(0, count, size), compiled_before=True)
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *results)


def until_converged(
    improve: Callable[..., Any],
    data: Any,
    code: np.ndarray,
    schedule: list[int],
    tolerance: float,
    size: int | None = None,
) -> Solution:
    """Call `improve(steps, data, code) -> (code, gap)` with each count in `schedule`.

    A segment retires once its gap is within `tolerance`, so its code does not depend on the others.
    """
    code, gap = in_batches(functools.partial(improve, schedule[0]), data, code, size=size)
    taken = np.full(len(gap), schedule[0], np.int32)
    for steps in schedule[1:]:
        if not (rows := np.flatnonzero(~(gap <= tolerance))).size:
            break
        pending = jax.tree.map(operator.itemgetter(rows), (data, code))
        code[rows], gap[rows] = in_batches(functools.partial(improve, steps), *pending, size=size)
        taken[rows] += steps
    return Solution(code, gap, taken)


@functools.cache
def _thread_pools() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401 - loads the LAPACK that JAX calls, so that it is found

    return ThreadpoolController()


@functools.cache
def _cores() -> int:
    return joblib.cpu_count()
