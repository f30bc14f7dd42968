"""Seal the entries of JAX's persistent cache.

JAX warns of a damaged entry on every run and never replaces it. Where it compresses by Zstandard,
it does not notice a flipped bit at all.
"""

import functools
from typing import Any

from jax._src import compilation_cache  # There is no public hook for a cache's storage.

from ...models.seals import sealed
from .compiled_entries import CacheGuard


@functools.cache
def seal_jax_cache() -> None:
    """For the whole process. It must come before the first compilation."""
    open_plain = compilation_cache.get_file_cache

    def open_sealed(path: str) -> Any:
        guard = CacheGuard(path)
        with guard.tolerating_faults():
            opened = open_plain(path)
            return opened and (SealedCache(opened[0], guard), path)
        return None

    compilation_cache.get_file_cache = open_sealed


class SealedCache:
    """Its keys are its own, since other programs may keep plain entries in the same folder."""

    def __init__(self, plain: Any, guard: CacheGuard) -> None:
        self._plain, self._guard, self._path = plain, guard, plain._path

    def get(self, key: str) -> bytes | None:
        with self._guard.tolerating_faults():
            entry = self._plain.get(f"{key}-sealed")
            return self._guard.check(entry, self._path / f"{key}-sealed-cache")
        return None

    def put(self, key: str, value: bytes) -> None:
        with self._guard.tolerating_faults():
            self._plain.put(f"{key}-sealed", sealed(value))
