"""Entries of a cache of compiled code, which JAX and Numba would otherwise run unchecked."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ...models.seals import unsealed
from ...sound import InputError

logger = logging.getLogger(__name__)


class CacheGuard:
    """A cache only saves time, so each kind of fault in it costs one warning and nothing more."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = folder
        self._told: set[str] = set()
        self._telling = threading.Lock()

    def check(self, entry: bytes | None, file: Path) -> bytes | None:
        """What the entry holds. If it is damaged, its file is dropped."""
        content = None if entry is None else unsealed(entry)
        if entry is not None and content is None:
            self._tell("some compiled code is damaged, so it is compiled afresh")
            file.unlink(missing_ok=True)
        return content

    @contextmanager
    def tolerating_faults(self) -> Iterator[None]:
        try:
            yield
        except (OSError, InputError):
            self._tell("compiled code cannot be kept here, so each run compiles it afresh")

    def _tell(self, message: str) -> None:
        with self._telling:
            if message not in self._told:
                self._told.add(message)
                logger.warning("%s: %s", self.folder, message)
