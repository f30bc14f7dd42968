"""What every model file shares: its version, seal and front end."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from ..sound import FrontEnd, InputError, recordings
from .hdf5_reader import read_groups, read_groups_apart
from .outputs import write_netcdf
from .seals import has_seal, unsealed

FORMAT_VERSION = 2
UNSEALED_FORMAT = 1
HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
DAMAGED = "cut short, damaged, or not a model file"


def library_versions() -> dict[str, str]:
    return {name: version(name) for name in ("denscomp", "jax", "numpyro", "numpy")}


def write_model_file(
    path: str | os.PathLike,
    kind: str,
    groups: dict[str, xr.Dataset],
    front_end: FrontEnd,
    provenance: dict[str, Any],
) -> None:
    root = groups["/"].assign(
        whitening=(("lag", "raw_lag"), front_end.whitening),
        mel_filters=(("band", "frequency"), front_end.mel_filters),
    )
    root = root.assign_attrs(
        format_version=FORMAT_VERSION,
        kind=kind,
        sample_rate=front_end.rate,
        context_frames=front_end.context_frames,
        level_rule=recordings.LEVEL_RULE,
        provenance=json.dumps(provenance),
    )
    tree = xr.DataTree.from_dict({**groups, "/": root})
    for node in tree.subtree:
        for name, variable in node.data_vars.items():
            if not np.isfinite(variable).all():
                raise InputError(f"{path}: not written, because {name} is not finite")
    write_netcdf(path, tree)


@contextmanager
def read_model_file(
    path: str | os.PathLike, *kinds: str
) -> Iterator[tuple[xr.DataTree, FrontEnd, dict[str, Any]]]:
    """Yield a file's groups, front end and provenance. Any fault in the block names the file."""
    if not Path(path).is_file():
        raise InputError(f"{path}: no such model file")
    try:
        tree = _read_tree(Path(path))
        if tree.attrs["kind"] not in kinds:
            raise InputError(f"holds a {tree.attrs['kind']} model, not a {kinds[0]} one")
        for node in tree.subtree:
            if not all(np.isfinite(variable).all() for variable in node.data_vars.values()):
                raise InputError("holds numbers that are not finite")
        front_end = FrontEnd(
            int(tree.attrs["sample_rate"]),
            tree.dataset["whitening"].values,
            tree.dataset["mel_filters"].values,
            int(tree.attrs["context_frames"]),
        )
        yield tree, front_end, json.loads(tree.attrs["provenance"])
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except KeyError as error:
        raise InputError(f"{path}: not a denscomp model file (it lacks {error})") from error
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{path}: {DAMAGED} ({cause})") from error


def _read_tree(path: Path) -> xr.DataTree:
    """HDF5 parses in this process only the very bytes whose seal was checked."""
    with path.open("rb") as file:
        if file.read(len(HDF5_SIGNATURE)) != HDF5_SIGNATURE:
            raise ValueError("it does not begin as netCDF does")
        content = HDF5_SIGNATURE + file.read()
    checked = unsealed(content)
    if checked is None and has_seal(content):
        raise ValueError("its checksum does not match")
    groups = read_groups_apart(content) if checked is None else read_groups(checked)
    tree = xr.DataTree.from_dict(
        {
            name: xr.decode_cf(xr.Dataset(variables, attrs=attrs)).load()
            for name, (variables, attrs) in groups.items()
        }
    )
    found = tree.attrs["format_version"]
    if found > FORMAT_VERSION:
        raise InputError(
            f"has format {found}, and this denscomp reads up to {FORMAT_VERSION}; upgrade it"
        )
    if checked is None:
        if found != UNSEALED_FORMAT:
            raise ValueError("its checksum is missing, as after an edit by another program")
        _check_repeated_scales(tree.attrs)
    return tree


def _check_repeated_scales(attrs: dict) -> None:
    """Format 1 has no checksum on text, but it holds two of the priors' scales twice."""
    if attrs["kind"] != "hierarchical":
        return
    priors = json.loads(attrs["priors"])
    for name, site in (("noise_scale", "noise"), ("density_scale", "v")):
        if priors[site]["family"] == "custom":
            continue
        scale = priors[site].get("scale", np.nan)
        if not np.allclose(scale, attrs[name], rtol=1e-6, atol=0, equal_nan=True):
            raise ValueError(f"its priors and its {name} disagree")
