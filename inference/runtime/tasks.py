"""Run separate tasks through joblib, on whichever backend the caller has configured."""

import threading
import uuid
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import joblib
from joblib.parallel import LokyBackend, MultiprocessingBackend, ThreadingBackend
from tqdm import tqdm

from ...sound.memory import check_memory
from .threads import one_blas_thread

WORKER_BYTES = 2**23
"""A thread's stack. joblib starts every worker, however few the tasks."""

# How many tasks of each run are under way in this process.
_running: Counter[uuid.UUID] = Counter()
_changed = threading.Condition()


def check_jobs(n_tasks: int, task_bytes: float) -> None:
    """Check joblib's configured number of jobs, unless they run on a cluster."""
    backend, _ = joblib.parallel.get_active_backend()
    if isinstance(backend, ThreadingBackend | LokyBackend | MultiprocessingBackend):
        jobs = joblib.effective_n_jobs(None)
        check_memory(
            f"{jobs:,} jobs at once", min(jobs, n_tasks) * task_bytes + jobs * WORKER_BYTES
        )


@one_blas_thread()
def run_tasks(function: Callable, tasks: Sequence[tuple], name: str, progress: bool) -> list:
    """`function(*task)` for each task, in order."""
    run = uuid.uuid4()
    # A task travels as one tuple. joblib would park large arguments on a Dask worker, where they
    # would die with it.
    calls = (joblib.delayed(_apply)((run, function, task)) for task in tasks)
    try:
        results = joblib.Parallel(return_as="generator", batch_size=1)(calls)
        return list(tqdm(results, name, total=len(tasks), disable=not progress))
    finally:
        # After a failure joblib abandons its threads, which would crash or hang Python's exit.
        with _changed:
            _changed.wait_for(lambda: not _running[run])
            del _running[run]


def _apply(call: tuple[uuid.UUID, Callable, tuple]) -> Any:
    run, function, task = call
    with _changed:
        _running[run] += 1
    try:
        return function(*task)
    finally:
        with _changed:
            _running[run] -= 1
            _changed.notify_all()
