"""Refuse work that cannot fit in this machine's memory, before it starts."""

from contextlib import suppress
from pathlib import Path

import joblib
from joblib.parallel import LokyBackend, MultiprocessingBackend, ThreadingBackend

from ...sound import InputError

CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
WORKER_BYTES = 2**23
"""A thread's stack. joblib starts every worker, however few the tasks."""


def memory_limit() -> int:
    """The most that this process could have, whatever else runs now."""
    import psutil  # Encoding one file does not need it.

    limits = [psutil.virtual_memory().total]
    for file in CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(file).read_text()))
    if hasattr(psutil, "RLIMIT_AS"):
        limits.append(psutil.Process().rlimit(psutil.RLIMIT_AS)[0])
    return min(limit for limit in limits if limit > 0)


def check_memory(what: str, needed: float) -> None:
    """`what` names the option and its value, and `needed` is in bytes."""
    if needed > (limit := memory_limit()):
        raise InputError(
            f"{what} would take about {needed / 1e9:,.1f} GB of memory, and there are "
            f"{limit / 1e9:,.1f} GB"
        )


def check_jobs(n_tasks: int, task_bytes: float) -> None:
    """Check joblib's configured number of jobs, unless they run on a cluster."""
    backend, _ = joblib.parallel.get_active_backend()
    if isinstance(backend, ThreadingBackend | LokyBackend | MultiprocessingBackend):
        jobs = joblib.effective_n_jobs(None)
        check_memory(
            f"{jobs:,} jobs at once", min(jobs, n_tasks) * task_bytes + jobs * WORKER_BYTES
        )
