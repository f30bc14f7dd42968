"""Give freed memory back to the system."""

import ctypes
import sys


def trim_heap() -> None:
    """glibc keeps what each thread frees, so one stage's scratch would add to the next one's."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
