"""Keep Numba's compiled code in sealed files. It loads its own unchecked, and damage crashes it."""

import hashlib
import pickle
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from numba.core.serialize import dumps

from ...models.outputs import write_bytes
from ...models.seals import sealed
from .compiled_entries import CacheGuard


def keep_compiled(function: Any) -> None:
    """As `cache=True`. Numba has no public hook for how entries are stored."""
    if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
        return
    with suppress(RuntimeError):  # No folder can be written, as in some containers.
        function.enable_caching()
        cache = function._cache
        cache._cache_file = SealedEntries(
            Path(cache.cache_path),
            cache._impl.filename_base,
            cache._impl.locator.get_source_stamp(),
        )


class SealedEntries:
    """Stands in for Numba's `IndexDataCacheFile`, with one file for each signature and no index."""

    def __init__(self, folder: Path, stem: str, source_stamp: Any) -> None:
        self._folder, self._stem, self._guard = folder, stem, CacheGuard(folder)
        self._made_from = f"{numba.__version__} {source_stamp}\n".encode()

    def load(self, key: Any) -> Any:
        file = self._file(key)
        with self._guard.tolerating_faults(), suppress(FileNotFoundError):
            content = self._guard.check(file.read_bytes(), file)
            if content and content.startswith(self._made_from):
                return pickle.loads(content.removeprefix(self._made_from))
        return None

    def save(self, key: Any, compiled: Any) -> None:
        with self._guard.tolerating_faults():
            write_bytes(self._file(key), sealed(self._made_from + dumps(compiled)))

    def _file(self, key: Any) -> Path:
        name = hashlib.sha256(repr(key).encode()).hexdigest()[:16]
        return self._folder / f"{self._stem}.{name}.nbc"
