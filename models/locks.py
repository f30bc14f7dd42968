"""Let one run at a time write an output."""

import logging
import os
import shutil
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

import filelock

from ..sound.errors import InputError

logger = logging.getLogger(__name__)

LOCK_NAME = "lock"
QUIET_WAIT_SECONDS = 1.0
MOST_MISHAPS = 100

held: dict[Path, int] = {}
"""The scratch folders of this process, each with its thread. Ctrl-C has to remove them."""


def exclusive(path: str | os.PathLike) -> AbstractContextManager[Path]:
    """Wait until no other process or thread holds `path`, and yield a scratch folder beside it.

    The lock lies in that folder, and both go at the end. The system frees a killed run's lock,
    and the next holder clears what it left. A thread may take again what it holds.
    """
    target = Path(path).resolve()
    return _holding(target.with_name(f".{target.name}.partial"), path)


def exclusive_folder(path: str | os.PathLike) -> AbstractContextManager[Path]:
    """As `exclusive`, with the scratch folder inside `path`, whose parent may be another's."""
    return _holding(Path(path).resolve() / ".denscomp-folder.partial", path)


@contextmanager
def _holding(folder: Path, output: str | os.PathLike) -> Iterator[Path]:
    if held.get(folder) == threading.get_ident():
        yield folder
        return
    lock = _acquire(folder / LOCK_NAME, output)
    try:
        held[folder] = threading.get_ident()
        _clear(folder)
        yield folder
    finally:
        _clear(folder)
        held.pop(folder, None)
        # Before the release: filelock lets go of a lock that it finds to have been unlinked.
        with suppress(OSError):  # Windows forbids this, and there filelock removes it.
            (folder / LOCK_NAME).unlink()
        lock.release()
        with suppress(OSError):  # The next run may be in it already.
            folder.rmdir()


def _acquire(lock_file: Path, output: str | os.PathLike) -> filelock.BaseFileLock:
    lock = filelock.FileLock(lock_file, poll_interval=0.02)
    patience, mishaps = QUIET_WAIT_SECONDS, 0
    while not lock.is_locked:
        try:
            lock.acquire(timeout=patience)
        except filelock.Timeout:
            logger.warning("%s: waiting for another run that is writing there", output)
            patience = -1
        except OSError as error:
            # The last holder may remove the folder while this makes it or opens the lock.
            mishaps += 1
            if mishaps > MOST_MISHAPS or not isinstance(error, FileExistsError | FileNotFoundError):
                raise InputError(f"{output}: cannot be written ({error.strerror})") from error
    return lock


def _clear(folder: Path) -> None:
    with suppress(OSError):
        for entry in list(folder.iterdir()):
            if entry.is_dir():
                shutil.rmtree(entry)
            elif entry.name != LOCK_NAME:
                entry.unlink()
