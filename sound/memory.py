"""Refuse work that cannot fit in memory, before it starts."""

from pathlib import Path

import psutil

from .errors import InputError

# A container's own limit, under each version of Linux's control groups.
_LIMIT_FILES = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def memory_bytes() -> int:
    limits = [path.read_text().strip() for path in map(Path, _LIMIT_FILES) if path.is_file()]
    return min([psutil.virtual_memory().total, *map(int, filter(str.isdigit, limits))])


def check_memory(needed: float, what: str, remedy: str) -> None:
    if needed > (available := memory_bytes()):
        raise InputError(
            f"{what} would take {needed / 1e9:.3g} GB of memory, and there are "
            f"{available / 1e9:.3g} GB; {remedy}"
        )
