"""Write files so that a failed or killed run never damages an earlier one."""

import glob
import os
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import xarray as xr

from ..sound.errors import InputError


def check_writable(path: str | os.PathLike) -> None:
    """Make the file's folder, and refuse now what would fail after the work."""
    path = Path(path)
    if path.is_dir():
        raise InputError(f"{path}: cannot be written, because it is a folder")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise InputError(f"{path}: cannot be written ({error.strerror})") from error


@contextmanager
def replacing(path: str | os.PathLike) -> Iterator[Path]:
    """Yield a scratch path, which takes the place of `path` if the block succeeds."""
    check_writable(path)
    target = Path(path).resolve()
    for stale in target.parent.glob(f".{glob.escape(target.name)}.*.partial"):
        stale.unlink(missing_ok=True)  # Left by a run that was killed.
    scratch = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        yield scratch
        with scratch.open("r+b") as file:
            os.fsync(file.fileno())
        scratch.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error
    finally:
        scratch.unlink(missing_ok=True)


def write_bytes(path: str | os.PathLike, content: bytes | memoryview) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(content)


def write_netcdf(path: str | os.PathLike, data: xr.Dataset | xr.DataTree) -> None:
    # Built in memory, because HDF5 does not recover from a disk that fills under it.
    write_bytes(path, data.to_netcdf(engine="h5netcdf"))
