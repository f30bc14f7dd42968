"""Run compiled code over any number of segments, in batches of one fixed size."""

import functools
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
        pool = ThreadPoolExecutor(_cores())
        try:
            yield from pool.map(function, items[alone:])
        finally:
            pool.shutdown(cancel_futures=True)


def batch_size() -> int:
    return 64 if jax.default_backend() == "cpu" else 4096


def in_batches(function: Callable[..., Any], *rows: Any, size: int | None = None) -> Any:
    """Apply `function` to pytrees of per-segment arrays. It only ever sees `size` rows."""
    size = size or batch_size()
    rows = jax.tree.map(np.asarray, rows)
    count = len(jax.tree.leaves(rows)[0])

    def run(start: int) -> Any:
        index = slice(start, start + size)
        padded = (
            index if index.stop <= count else np.arange(start, start + size).clip(max=count - 1)
        )
        return jax.device_get(function(*jax.tree.map(lambda array: array[padded], rows)))

    results = side_by_side(run, range(0, count, size))
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *results)


def until_converged(
    advance: Callable[..., Any], data: Any, state: Any, schedule: list[int], tolerance: float
) -> Solution:
    """Call `advance(steps, data, state) -> (state, code, gap)` with each count in `schedule`.

    A segment retires once its gap is within `tolerance`, so its code does not depend on the others.
    """
    data, state = jax.tree.map(np.asarray, (data, state))
    pending = np.arange(len(jax.tree.leaves(data)[0]))
    solution = None
    for steps in schedule:
        state, code, gap = in_batches(functools.partial(advance, steps), data, state)
        solution = solution or Solution(code.copy(), gap.copy(), np.zeros(len(gap), np.int32))
        solution.code[pending], solution.gap[pending] = code, gap
        solution.steps[pending] += steps
        going = ~(gap <= tolerance)
        pending = pending[going]
        if not pending.size:
            break
        data, state = jax.tree.map(lambda array, going=going: array[going], (data, state))
    assert solution is not None
    return solution


@functools.cache
def _thread_pools() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401 - loads the LAPACK that JAX calls, so that it is found

    return ThreadpoolController()


@functools.cache
def _cores() -> int:
    return joblib.cpu_count()
