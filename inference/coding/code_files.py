"""Encode recordings of any length into files."""

import json
import logging
import os
from collections.abc import Hashable, Iterator
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
import xarray as xr

from ...models import FittedModel
from ...models.fitted import fingerprint
from ...models.locks import exclusive, exclusive_folder
from ...models.netcdf import library_versions
from ...models.outputs import check_apart, check_room, check_writable, netcdf_bytes, replacing
from ...models.seals import content_hash, is_intact, seal_file
from ...sound import InputError, Speakers
from ...sound.files import AudioFile, find_audio
from ...sound.frontend import CHUNK
from .. import alignment
from ..runtime.tasks import check_jobs, run_tasks
from ..runtime.threads import ahead
from .encoding import EncodeOptions, chunk_encoder

logger = logging.getLogger(__name__)

STORED_ROWS = 256
"""The rows in each of a file's HDF5 chunks."""
WORKING_COPIES = 4
"""About how many copies of a chunk's segments and codes a task holds at its peak."""
_TEXTS = ("recording", "speaker", "phone")
_templates: dict[str, bytes] = {}


class Recipe(NamedTuple):
    """What all the codes of a run depend on, apart from their recordings."""

    model: str
    versions: dict[str, str]
    reading: dict[str, Any]
    cutting: dict[str, Any]
    solving: EncodeOptions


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
    speakers: Speakers | None = None,
    progress: bool = True,
    **options: Any,
) -> dict[Path, str]:
    """Encode a file into the file `output`, or a folder into a file for each recording under it.

    Memory does not grow with a recording's length. A recording is skipped if its codes are whole,
    and come from the same content, model, settings and versions. A second run into the same output
    waits for the first. The recordings of a folder run through joblib, so a
    `joblib.parallel_config` spreads them over processes or machines, and an unusable one does not
    stop the rest. The options are those of `FittedModel.segments` and `EncodeOptions`.
    `open_codes` reads the output.

    Returns:
        For each recording: "encoded", "skipped", or the reason why it failed.
    """
    recipe = Recipe(
        fingerprint(model),
        library_versions(),
        {"level": level, "channel": channel},
        {"hop_ms": hop_ms, "labels": labels, "tier": tier},
        EncodeOptions(**options),
    )
    audio, output = Path(audio), Path(output)
    files = find_audio([audio], speakers=speakers)
    if not audio.is_dir():
        check_apart(output, [audio])
        check_writable(output)
        return {audio: _encode_file(model, files[0], output, recipe)}
    # The audio's own suffix stays, or `a.wav` and `a.flac` would share one output.
    targets = [output / f"{file.name}.nc" for file in files]
    check_jobs(len(files), 4 * CHUNK * WORKING_COPIES * sum(model.A.shape))
    check_writable(targets[0])
    tasks = [
        (model, file.absolute(), target.absolute(), recipe)
        for file, target in zip(files, targets, strict=True)
    ]
    # File by file, two runs with different settings would leave some codes of each.
    with exclusive_folder(output):
        outcomes = run_tasks(_try_encode_file, tasks, "recordings", progress)
    return {file.path: outcome for file, outcome in zip(files, outcomes, strict=True)}


def _try_encode_file(*arguments: Any) -> str:
    try:
        return _encode_file(*arguments)
    except InputError as error:
        return str(error)


def _encode_file(model: FittedModel, audio: AudioFile, output: Path, recipe: Recipe) -> str:
    with exclusive(output):
        made_from = _describe(audio, recipe)
        if _made_from(output) == made_from:
            return "skipped"
        (recording,) = model.front_end.open([audio], **recipe.reading)
        encode = chunk_encoder(model, recipe.solving, "time")
        with closing(ahead(model.front_end.stream(recording, **recipe.cutting))) as segments:
            chunks = (encode(s).assign_coords(alignment.labels(s, "time")) for s in segments)
            unconverged, count = _write(output, chunks, recipe, made_from)
    if unconverged and recipe.solving.budget is None:
        logger.warning("%s: %d of %d segments did not converge", audio.path, unconverged, count)
    return "encoded"


def _describe(audio: AudioFile, recipe: Recipe) -> str:
    """All that the codes depend on. Names count, since a suffix says how a file is read."""
    sources = [audio.path, audio.labels if recipe.cutting["labels"] else None]
    return json.dumps(
        {"model": recipe.model, "versions": recipe.versions, "audio": audio.path.name}
        | {"recording": audio.name, "speaker": audio.speaker}
        | {"sha256": {path.name: content_hash(path) for path in sources if path}}
        | {**recipe.reading, **recipe.cutting, **asdict(recipe.solving)},
        default=lambda number: number.item(),
    )


def _made_from(output: Path) -> str | None:
    if not is_intact(output):
        return None
    try:
        with h5py.File(output, "r") as file:
            return file.attrs.get("made_from")
    except OSError:
        return None


def _write(
    output: Path, chunks: Iterator[xr.Dataset], recipe: Recipe, made_from: str
) -> tuple[int, int]:
    """Append chunk after chunk. Return the numbers of unconverged segments and of all."""
    unconverged = count = 0
    with replacing(output) as scratch:
        for chunk in chunks:
            if not count:
                scratch.write_bytes(_template(recipe, chunk))
            check_room(scratch, _most_bytes(chunk))
            with h5py.File(scratch, "r+") as file:
                file.attrs.update(made_from=made_from, gain=chunk.attrs["gain"])
                for name in _along_time(chunk):
                    _append(file[name], count, chunk.variables[name].values)
            unconverged += int(np.sum(~chunk.variables["converged"].values))
            count += chunk.sizes["time"]
        seal_file(scratch)
    return unconverged, count


def _append(stored: h5py.Dataset, start: int, values: np.ndarray) -> None:
    """By h5py's low-level calls, since slicing costs more than a short recording's writing."""
    stored.id.set_extent((start + len(values), *values.shape[1:]))
    place = stored.id.get_space()
    place.select_hyperslab((start,) + (0,) * (values.ndim - 1), values.shape)
    if stored.dtype == object:  # A file's name need not be valid UTF-8.
        texts = {text: text.encode(errors="replace") for text in set(values)}
        values = np.array([texts[text] for text in values], object)
    values = np.ascontiguousarray(values, stored.dtype)
    stored.id.write(h5py.h5s.create_simple(values.shape), place, values)


def _template(recipe: Recipe, chunk: xr.Dataset) -> bytes:
    """A file to write over, kept for the next recording: making it is slower than a sentence."""
    layout = f"{recipe.model} {recipe.solving}"
    if (content := _templates.get(layout)) is None:
        rows = chunk.isel(time=[0] * STORED_ROWS)  # xarray ignores chunks longer than the data.
        rows.attrs = rows.attrs | {"model_digest": recipe.model}
        for text in _TEXTS:  # Text would linger.
            rows[text] = rows[text].copy(data=np.full(STORED_ROWS, "", object))
        for name in _along_time(rows):
            rows.variables[name].encoding = {"chunksizes": rows[name].shape}
        content = netcdf_bytes(xr.DataTree(rows), unlimited_dims=("time",))
        _templates.clear()
        _templates[layout] = content
    return content


def _most_bytes(chunk: xr.Dataset) -> int:
    """A bound on how far the chunk grows the file. HDF5 crashes if the disk fills under it."""
    rows, texts = chunk.sizes["time"], ("".join(chunk.variables[name].values) for name in _TEXTS)
    labels = "".join(texts).encode(errors="replace")
    return (chunk.nbytes // rows + 256) * (rows + STORED_ROWS) + len(labels) + 2**16


def _along_time(codes: xr.Dataset) -> list[Hashable]:
    return [name for name, item in codes.variables.items() if "time" in item.dims and item.size]
