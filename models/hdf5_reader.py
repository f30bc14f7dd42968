"""Read netCDF bytes into plain arrays, here or in a child process.

The child runs this file as a script, so it imports nothing from denscomp.
"""

import io
import os
import pickle
import signal
import subprocess
import sys
from typing import Any, TypeAlias

import h5netcdf

Groups: TypeAlias = dict[str, tuple[dict[str, tuple], dict[str, Any]]]
"""By the path of each group: its variables, as (dimensions, values, attributes), and attributes."""

# A whole model takes a twentieth of this. It is processor time, which a busy machine does not use.
PROCESSOR_SECONDS = 1.0
BYTES_A_SECOND = 20e6
# For a system with no processor timer.
WALL_SECONDS = 30.0


def read_groups(content: bytes) -> Groups:
    with h5netcdf.File(io.BytesIO(content), "r", decode_vlen_strings=True) as file:
        return _groups_under(file)


def read_groups_apart(content: bytes) -> Groups:
    """For bytes that nothing vouches for. Damage can make HDF5 loop for ever, or crash."""
    try:
        child = subprocess.run(
            [sys.executable, "-P", __file__],
            input=content,
            capture_output=True,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
            timeout=None if hasattr(signal, "setitimer") else WALL_SECONDS,
        )
    except subprocess.TimeoutExpired as error:
        raise ValueError("HDF5 cannot get through it") from error
    if child.returncode:
        said = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise ValueError(said if child.returncode == 1 else "HDF5 cannot get through it")
    return pickle.loads(child.stdout)


def _groups_under(group: h5netcdf.Group) -> Groups:
    variables = {
        name: (variable.dimensions, variable[...], dict(variable.attrs))
        for name, variable in group.variables.items()
    }
    groups = {group.name: (variables, dict(group.attrs))}
    for child in group.groups.values():
        groups |= _groups_under(child)
    return groups


def _serve_parent() -> None:
    content = sys.stdin.buffer.read()
    if hasattr(signal, "setitimer"):
        signal.signal(signal.SIGPROF, signal.SIG_DFL)  # Which ends the process, even inside C.
        signal.setitimer(signal.ITIMER_PROF, PROCESSOR_SECONDS + len(content) / BYTES_A_SECOND)
    try:
        pickle.dump(read_groups(content), sys.stdout.buffer)
    except Exception as error:  # Damage shows as any kind of exception.
        print(error, file=sys.stderr, flush=True)
        os._exit(1)  # Closing a damaged file can fail again.


if __name__ == "__main__":
    _serve_parent()
