"""Open files of codes as one dataset, whose values are read when they are used."""

import json
import os
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing

from ...models.seals import SEAL_SIZE, has_seal, is_intact
from ...sound import InputError
from ..alignment import line_up

_RUN = 16384
_PER_RECORDING = ("audio", "files", "sha256", "recording", "speaker", "versions")
"""What may differ among the files of one dataset, in their `made_from`."""


class _File(NamedTuple):
    path: Path
    stamp: tuple[int, int]
    recipe: dict[str, Any]
    labels: dict[str, np.ndarray]


def open_codes(path: str | os.PathLike) -> xr.Dataset:
    """What `encode_files` wrote, a file or a whole folder, as one dataset like that of `encode`.

    Every file is checked against its seal, and the coordinates are read. The codes stay on disk
    until they are used, so select first: `codes.v[codes.speaker == "ann"]` reads only her v.
    Files that were made by different models or settings are refused.
    """
    path = Path(path)
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    root, names = (path, _names_under(path)) if path.is_dir() else (path.parent, [Path(path.name)])
    files = [file for name in names if (file := _inspect(root / name, name))]
    if not files:
        raise InputError(f"{path}: holds no codes")
    first = files[0]
    for file in files:
        keys = sorted(first.recipe.keys() | file.recipe.keys())
        if differing := [key for key in keys if first.recipe.get(key) != file.recipe.get(key)]:
            raise InputError(
                f"{first.path} and {file.path} differ in {', '.join(differing)}; encode the "
                "folder again, or move one of them"
            )
    labels = {name: np.concatenate([f.labels[name] for f in files]) for name in first.labels}
    ends = np.cumsum([len(file.labels["time"]) for file in files])
    stamps = [(file.path, file.stamp) for file in files]
    with xr.open_dataset(first.path, engine="h5netcdf") as layout:
        variables = {}
        for name, stored in layout.data_vars.items():
            if "time" in stored.dims:
                shape = (int(ends[-1]), *stored.shape[1:])
                rows = _Rows(stamps, ends, str(name), shape, stored.dtype)
                dimensions = ("segment", *stored.dims[1:])
                lazy = indexing.LazilyIndexedArray(rows)
                variables[name] = xr.Variable(dimensions, lazy, stored.attrs)
            else:
                variables[name] = stored.variable.load()
        attrs = {key: value for key, value in layout.attrs.items() if key != "made_from"}
    if np.ptp(labels["gain"]):
        del attrs["gain"]
    coordinates = {name: ("segment", values) for name, values in labels.items()}
    codes = xr.Dataset(variables, coordinates, attrs | {"model_digest": first.recipe["model"]})
    codes["time"].attrs["units"] = "s"
    return line_up(codes)


def _names_under(folder: Path) -> list[Path]:
    """In the order of their recordings. Hidden files are other programs' or unfinished."""
    names = (path.relative_to(folder) for path in folder.rglob("*.nc"))
    shown = (name for name in names if not any(part.startswith(".") for part in name.parts))
    return sorted(shown, key=lambda name: name.with_suffix(""))


def _inspect(path: Path, name: Path) -> _File | None:
    """A file's coordinates, or None if it holds something else, such as a model."""
    try:
        stamp = _stamp(path)
        with path.open("rb") as file:
            file.seek(max(stamp[0] - SEAL_SIZE, 0))
            if has_seal(file.read()) and not is_intact(path):
                raise OSError("its checksum does not match")
        with h5py.File(path, "r") as file:
            if "made_from" not in file.attrs:
                return None
            made_from, gain = json.loads(file.attrs["made_from"]), file.attrs["gain"]
            time, phone = file["time"][:], file["phone"].asstr()[:]
            checksum = file["checksum"][:] if "checksum" in file else None
    except (OSError, KeyError, ValueError) as error:
        raise InputError(f"{path}: cut short or damaged ({error}); encode it again") from error
    if checksum is None:  # Before 0.4. These stand-ins match no other recording's.
        checksum = (zlib.crc32(os.fsencode(name)) << 31) + np.arange(len(time))
    about = {
        "recording": made_from.get("recording", name.with_suffix("").as_posix()),
        "speaker": made_from.get("speaker", path.absolute().parent.name),
    }
    labels = {key: np.array([text], object).repeat(len(time)) for key, text in about.items()}
    phones, which = np.unique(phone, return_inverse=True)  # One string for each, not for each row.
    labels |= {"time": time, "phone": phones[which], "checksum": checksum}
    recipe = {key: value for key, value in made_from.items() if key not in _PER_RECORDING}
    return _File(path.absolute(), stamp, recipe, labels | {"gain": np.full(len(time), gain)})


def _stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


@dataclass(eq=False)
class _Rows(BackendArray):
    """One variable of all the files, end to end. No file stays open."""

    files: list[tuple[Path, tuple[int, int]]]
    ends: np.ndarray
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        support = indexing.IndexingSupport.OUTER_1VECTOR
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._read)

    def _read(self, key: tuple) -> np.ndarray:
        first = key[0]
        rows = np.arange(*first.indices(self.shape[0])) if isinstance(first, slice) else first
        wanted, within = np.atleast_1d(rows), (slice(None), *key[1:])
        own_shape = np.empty((0, *self.shape[1:]))[within].shape[1:]
        found = np.empty((len(wanted), *own_shape), self.dtype)
        # xarray asks for rows in ascending order. They are read in runs of bounded size.
        done = 0
        while found.size and done < len(wanted):
            index = int(np.searchsorted(self.ends, wanted[done], side="right"))
            (path, stamp), start = self.files[index], self.ends[index - 1] if index else 0
            if not path.exists() or _stamp(path) != stamp:
                raise InputError(f"{path}: has changed since it was opened; open the codes again")
            stop = int(np.searchsorted(wanted, min(self.ends[index], wanted[done] + _RUN)))
            own = wanted[done:stop] - start
            with h5py.File(path, "r") as file:
                found[done:stop] = file[self.name][own[0] : own[-1] + 1][own - own[0]][within]
            done = stop
        return found if np.ndim(rows) else found[0]
