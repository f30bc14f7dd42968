"""Share this machine's cores."""

import functools
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import Any

import joblib
from threadpoolctl import ThreadpoolController

_blas_lock = threading.Lock()
_blas_limits: list[Any] = []
_this_thread = threading.local()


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


def side_by_side(function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
    """Map over threads: small products run faster side by side than split between cores."""
    with one_blas_thread():
        pool = _pool(getattr(_this_thread, "depth", 0))
        coming = deque(pool.submit(function, item) for item in items)
        try:
            while coming:
                yield coming[0].result()
                coming.popleft()
        finally:
            wait([future for future in coming if not future.cancel()])


def ahead(items: Iterable[Any]) -> Generator[Any, None, None]:
    """The same items, each made in a thread while the caller works on the one before."""
    source, end = iter(items), object()
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, source, end)
        while (item := coming.result()) is not end:
            coming = pool.submit(next, source, end)
            yield item


@functools.cache
def _thread_pools() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401 - loads the LAPACK that JAX calls, so that it is found

    return ThreadpoolController()


@functools.cache
def _pool(depth: int) -> ThreadPoolExecutor:
    """It lasts, since each new thread would leave freed memory with an allocator of its own.

    Each depth of nesting has one, so that no thread waits for work that is queued behind it.
    """
    workers = joblib.cpu_count() + 1  # The extra one works while another waits on XLA.
    return ThreadPoolExecutor(workers, "denscomp", setattr, (_this_thread, "depth", depth + 1))
