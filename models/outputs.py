"""Write files so that a failed or killed run never damages an earlier one."""

import io
import os
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import h5netcdf
import xarray as xr
from xarray.backends import H5NetCDFStore

from ..sound.errors import InputError
from ..sound.files import AUDIO_SUFFIXES
from .locks import exclusive
from .seals import seal_file


def check_writable(path: str | os.PathLike) -> None:
    """Make the file's folder, and refuse now what would fail after the work."""
    path = Path(path)
    if path.is_dir():
        raise InputError(f"{path}: cannot be written, because it is a folder")
    if path.suffix.lower() in AUDIO_SUFFIXES:
        raise InputError(f"{path}: an output with this suffix could overwrite the audio")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise InputError(f"{path}: cannot be written ({error.strerror})") from error


def check_apart(output: str | os.PathLike, audio: Iterable[Path | None]) -> None:
    """A suffix does not give away audio that has an unusual name, or a link to it."""
    if Path(output).exists() and any(path and path.samefile(output) for path in audio):
        raise InputError(f"{output}: the output would overwrite the audio")


def check_room(path: Path, size: int) -> None:
    """Fail now, with a plain OSError, if the file cannot grow by `size` bytes."""
    with path.open("ab") as file:
        end = file.tell()
        file.write(bytes(size))
        file.truncate(end)


@contextmanager
def naming(path: str | os.PathLike) -> Iterator[None]:
    """Let an OSError name the output, and not a scratch file."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error


@contextmanager
def replacing(path: str | os.PathLike) -> Iterator[Path]:
    """Yield a scratch path, which takes the place of `path` if the block succeeds."""
    check_writable(path)
    with exclusive(path) as folder, naming(path):
        yield (scratch := folder / uuid.uuid4().hex)
        with scratch.open("r+b") as file:
            os.fsync(file.fileno())
        scratch.replace(Path(path).resolve())


def write_bytes(path: str | os.PathLike, content: bytes) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(content)


def write_netcdf(path: str | os.PathLike, tree: xr.DataTree) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(netcdf_bytes(tree))
        seal_file(scratch)


def netcdf_bytes(tree: xr.DataTree, unlimited_dims: tuple[str, ...] = ()) -> bytes:
    """Built in memory, because HDF5 does not recover from a disk that fills under it.

    Not `to_netcdf`, which on a Dask worker takes a cluster-wide lock that fails for buffers.
    """
    with h5netcdf.File(content := io.BytesIO(), "w", decode_vlen_strings=True) as file:
        for node in tree.subtree:
            store = H5NetCDFStore(file, group=node.path, mode="w")
            node.to_dataset(inherit=False).dump_to_store(store, unlimited_dims=unlimited_dims)
    return content.getvalue()
