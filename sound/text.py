"""Text files, as people and programs save them."""

from pathlib import Path

import webencodings

from .errors import InputError

UNREADABLE = "\N{REPLACEMENT CHARACTER}"


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error


def decoded(content: bytes) -> str:
    """From UTF-8, or what a byte-order mark declares. Other bytes become `UNREADABLE`.

    They then cost nothing where they stand in a part of the file that is not used.
    """
    return webencodings.decode(content, "utf-8", errors="replace")[0]


def check_readable(path: object, text: str) -> None:
    if UNREADABLE in text or "\0" in text:
        raise InputError(f"{path}: is not UTF-8 or UTF-16 text; save it as UTF-8")
