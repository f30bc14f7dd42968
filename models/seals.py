"""A seal is a line at the end of a file that holds the SHA-256 of all the bytes before it.

It is checked before any parser sees them, since damage can hang or crash HDF5 and compiled code.
HDF5 records where its own data end, so netCDF tools pass over it.
"""

import hashlib
import os
from pathlib import Path

_MARK = b"\ndenscomp sha256 "
_BLOCK = 2**20


def _seal(digest: "hashlib._Hash") -> bytes:
    return _MARK + digest.hexdigest().encode() + b"\n"


SEAL_SIZE = len(_seal(hashlib.sha256()))


def sealed(content: bytes) -> bytes:
    return content + _seal(hashlib.sha256(content))


def unsealed(content: bytes) -> bytes | None:
    """What was sealed, or None if any byte has changed since."""
    inside = content[:-SEAL_SIZE]
    return inside if content[-SEAL_SIZE:] == _seal(hashlib.sha256(inside)) else None


def has_seal(content: bytes) -> bool:
    """Whether there is a seal at all, whole or broken."""
    return content[-SEAL_SIZE:].startswith(_MARK)


def seal_file(path: Path) -> None:
    """As `sealed`, for a file that may not fit in memory."""
    with path.open("r+b") as file:
        file.write(_seal(hashlib.file_digest(file, "sha256")))


def is_intact(path: Path) -> bool:
    """As `unsealed`, for a file that may not fit in memory. A missing file is not intact."""
    digest = hashlib.sha256()
    try:
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size - SEAL_SIZE
            for start in range(0, size, _BLOCK):
                digest.update(file.read(min(_BLOCK, size - start)))
            return file.read() == _seal(digest)
    except OSError:
        return False


def content_hash(path: Path) -> str | None:
    """The SHA-256 of a whole file, or None if it is not a plain file that can be read."""
    try:
        if path.is_file():
            with path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        pass
    return None
