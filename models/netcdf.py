"""What every model file shares: its version, checksums and front end."""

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
from .outputs import write_netcdf

FORMAT_VERSION = 1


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
            variable.encoding = {"fletcher32": True} if variable.size and variable.ndim else {}
    write_netcdf(path, tree)


@contextmanager
def read_model_file(
    path: str | os.PathLike, kind: str
) -> Iterator[tuple[xr.DataTree, FrontEnd, dict[str, Any]]]:
    """Yield a file's groups, front end and provenance. Any fault in the block names the file."""
    if not Path(path).is_file():
        raise InputError(f"{path}: no such model file")
    try:
        with xr.open_datatree(path, engine="h5netcdf") as opened:
            tree = opened.load()
        found = tree.attrs["format_version"]
        if found > FORMAT_VERSION:
            raise InputError(
                f"has format {found}, and this denscomp reads up to {FORMAT_VERSION}; upgrade it"
            )
        if tree.attrs["kind"] != kind:
            raise InputError(f"holds a {tree.attrs['kind']} model, not a {kind} one")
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
        cause = str(error).splitlines()[0]
        raise InputError(f"{path}: cut short, damaged, or not a model file ({cause})") from error
