"""Encode recordings of any length into files."""

import json
import logging
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5netcdf
import xarray as xr

from ..models import FittedModel
from ..models.outputs import check_room, check_writable, netcdf_bytes, replacing
from ..models.storage import fingerprint
from ..sound import InputError
from ..sound.files import AudioFile, find_audio
from .encoding import encode_chunks
from .solvers import Method
from .tasks import run_tasks

logger = logging.getLogger(__name__)


def encode_files(
    model: FittedModel,
    audio: str | os.PathLike,
    output: str | os.PathLike,
    *,
    hop_ms: float | None = None,
    level: float | None = None,
    channel: int | None = None,
    labels: bool = True,
    tier: str | None = None,
    init: str = "gist",
    budget: int | None = None,
    method: Method = "auto",
    seed: int = 0,
    gist_prior: bool = False,
    keep_segments: bool = False,
    progress: bool = True,
) -> dict[Path, str]:
    """Encode a file into the file `output`, or a folder into a file for each recording under it.

    Memory does not grow with a recording's length. Files that the same model and settings have
    finished are skipped. The recordings of a folder run through joblib, so a
    `joblib.parallel_config` spreads them over processes or machines, and an unusable one does not
    stop the rest. The options are those of `FittedModel.segments` and `encode`.

    Returns:
        For each recording: "encoded", "skipped", or the reason why it failed.
    """
    reading = {"level": level, "channel": channel}
    cutting = {"hop_ms": hop_ms, "labels": labels, "tier": tier}
    solving = {"init": init, "budget": budget, "method": method, "seed": seed}
    options = (
        reading,
        cutting,
        solving | {"gist_prior": gist_prior, "keep_segments": keep_segments},
    )
    audio, output = Path(audio), Path(output)
    files = find_audio([audio])
    if not audio.is_dir():
        return {audio: _encode_file(model, files[0], output, *options)}
    # The audio's own suffix stays, or `a.wav` and `a.flac` would share one output.
    targets = [output / f"{file.name}.nc" for file in files]
    check_writable(targets[0])
    tasks = [
        (model, file.absolute(), target.absolute(), *options)
        for file, target in zip(files, targets, strict=True)
    ]
    outcomes = run_tasks(_try_encode_file, tasks, "recordings", progress)
    return {file.path: outcome for file, outcome in zip(files, outcomes, strict=True)}


def _try_encode_file(*arguments: Any) -> str:
    try:
        return _encode_file(*arguments)
    except InputError as error:
        return str(error)


def _encode_file(
    model: FittedModel, audio: AudioFile, output: Path, reading: dict, cutting: dict, solving: dict
) -> str:
    check_writable(output)
    sources = [path.stat() for path in (audio.path, audio.labels) if path and path.exists()]
    made_from = json.dumps(
        {"model": fingerprint(model), "files": [(s.st_size, s.st_mtime_ns) for s in sources]}
        | {"audio": audio.path.name, **reading, **cutting, **solving}
    )
    if _made_from(output) == made_from:
        return "skipped"
    (recording,) = model.front_end.open([audio], **reading)
    chunks = encode_chunks(model, model.front_end.stream(recording, **cutting), **solving)
    unconverged, count = _write(output, chunks, made_from)
    if unconverged and solving["budget"] is None:
        logger.warning("%s: %d of %d segments did not converge", audio.path, unconverged, count)
    return "encoded"


def _made_from(output: Path) -> str | None:
    try:
        with h5netcdf.File(output, "r") as file:
            return file.attrs.get("made_from")
    except OSError:
        return None


def _write(output: Path, chunks: Iterator[xr.Dataset], made_from: str) -> tuple[int, int]:
    """Append chunk after chunk. Return the numbers of unconverged segments and of all."""
    first = next(chunks).assign_attrs(made_from=made_from)
    unconverged, count = int((~first.converged).sum()), first.sizes["time"]
    growing = [name for name, item in first.variables.items() if "time" in item.dims and item.size]
    for name in growing:
        first.variables[name].encoding = {"chunksizes": (256, *first[name].shape[1:])}
    with replacing(output) as scratch:
        scratch.write_bytes(netcdf_bytes(xr.DataTree(first), unlimited_dims=("time",)))
        for chunk in chunks:
            check_room(scratch, int(1.5 * chunk.nbytes))
            with h5netcdf.File(scratch, "r+") as file:
                file.resize_dimension("time", count + len(chunk.time))
                for name in growing:
                    file[name][count:] = chunk[name].values
            unconverged += int((~chunk.converged).sum())
            count += len(chunk.time)
    return unconverged, count
