"""What Ctrl-C does. Outputs are replaced whole and work resumes, so a command can end at once."""

import shutil
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from types import FrameType


def stopping_at_once() -> AbstractContextManager[None]:
    """An exception would wait for threads, or be lost in one of JAX's callbacks."""
    return _handled_by(_stop_now)


def unwinding() -> AbstractContextManager[None]:
    """For a library that removes its own temporary files."""
    return _handled_by(signal.default_int_handler)


@contextmanager
def _handled_by(handler: Callable) -> Iterator[None]:
    usual = signal.getsignal(signal.SIGINT)
    if usual is not signal.SIG_IGN:  # As it is in a background job.
        signal.signal(signal.SIGINT, handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)


def _stop_now(number: int, _: FrameType | None) -> None:
    locks = sys.modules.get("denscomp.models.locks")  # An import may be under way.
    for folder in list(getattr(locks, "held", ())):
        shutil.rmtree(folder, ignore_errors=True)
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
