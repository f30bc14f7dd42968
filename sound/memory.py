"""Refuse work that cannot fit in memory, before it starts."""

from contextlib import suppress
from pathlib import Path

from .errors import InputError

CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
# Any machine that runs JAX has this much, so smaller needs are not worth a look.
_SURELY_AVAILABLE = 2**23


def memory_limit() -> int:
    """The most that this process could have, whatever else runs now."""
    import psutil  # Encoding into files does not need it.

    limits = [psutil.virtual_memory().total]
    for file in CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(file).read_text()))
    if hasattr(psutil, "RLIMIT_AS"):
        limits.append(psutil.Process().rlimit(psutil.RLIMIT_AS)[0])
    return min(limit for limit in limits if limit > 0)


def check_memory(what: str, needed: float, remedy: str = "") -> None:
    """`what` names the option and its value, and `needed` is in bytes."""
    if needed > _SURELY_AVAILABLE and needed > (limit := memory_limit()):
        raise InputError(
            f"{what} would take about {needed / 1e9:,.1f} GB of memory, and there are "
            f"{limit / 1e9:,.1f} GB{remedy and '; '}{remedy}"
        )
