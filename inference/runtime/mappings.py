"""Keep compiled code from using up the memory mappings that Linux allows a process.

Each compiled function takes hundreds, and JAX keeps them all. So a session that tried some tens of
layers would be aborted.
"""

import gc
from contextlib import suppress
from pathlib import Path

import jax

MOST_SHARE = 0.4


def release_if_crowded() -> None:
    """Drop JAX's compiled code if it nears the limit. What is needed again is compiled again."""
    with suppress(OSError):  # Other systems have neither the files nor the limit.
        used = Path("/proc/self/maps").read_bytes().count(b"\n")
        if used > MOST_SHARE * int(Path("/proc/sys/vm/max_map_count").read_text()):
            jax.clear_caches()
            gc.collect()
