"""Put a report's files in the place of the last report's, and leave the user's own files alone."""

import base64
import json
import logging
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import TypeAlias

from ...models.locks import exclusive_folder
from ...models.outputs import check_writable, naming, write_bytes
from ...models.seals import content_hash

logger = logging.getLogger(__name__)

Save: TypeAlias = Callable[[Path], object]
"""Writes a file at the path that it is given."""

PAGE, RESULTS = "report.html", "results.json"
MANIFEST = ".denscomp-report.json"
"""The SHA-256 of each file that the report wrote. A file that has changed since is the user's."""


def replace_report(folder: Path, files: Mapping[str, Save], stays: Callable[[Path], bool]) -> None:
    """Write `files`, and remove the rest of the earlier report, but for what `stays`."""
    with exclusive_folder(folder) as scratch:
        new, old = scratch / "new", scratch / "old"
        for name, save in files.items():
            check_writable(folder / name)
            with naming(folder / name):
                save(new / name)
        earlier = _earlier_files(folder)
        kept = {name: earlier[name] for name in earlier.keys() - files if stays(folder / name)}
        hashes = kept | {name: content_hash(new / name) for name in files}
        with naming(folder / MANIFEST):
            write_bytes(new / MANIFEST, json.dumps(hashes, indent=1, sort_keys=True).encode())
            old.mkdir()

        present = [name for name in files if os.path.lexists(folder / name)]
        foreign = [
            n for n in present if content_hash(folder / n) not in (earlier.get(n, ""), hashes[n])
        ]
        leaving = {*earlier, *present} - {*kept, *foreign}
        backups = [(folder / name, _unused_name(folder / name)) for name in foreign]
        # Even a kill between two moves leaves no mix of two runs, no page without its files, and no
        # file that the manifest does not list.
        out = (
            sorted(leaving, key=lambda name: name != PAGE)
            + [MANIFEST] * (folder / MANIFEST).exists()
        )
        into = [MANIFEST, *sorted(files, key=lambda name: name == PAGE)]
        _move_all(
            backups
            + [(folder / name, old / name) for name in out]
            + [(new / name, folder / name) for name in into]
        )
    for path, backup in backups:
        logger.warning("%s: is not from the last report, so it is kept as %s", path, backup.name)


def _move_all(moves: list[tuple[Path, Path]]) -> None:
    """Make every move, or none."""
    made = []
    try:
        for source, target in moves:
            source.replace(target)
            made.append((source, target))
    except BaseException:
        for source, target in reversed(made):
            target.replace(source)
        raise


def _unused_name(path: Path) -> Path:
    names = (path.with_name(f"{path.name}.{number}.bak") for number in count(1))
    return next(name for name in names if not os.path.lexists(name))


def _earlier_files(folder: Path) -> dict[str, str | None]:
    """The files in the folder that are still as the last report wrote them, with their hashes."""
    found = {path.name: path for path in folder.iterdir() if path.is_file()}
    try:
        listed = dict(json.loads((folder / MANIFEST).read_bytes()))
    except (OSError, ValueError, TypeError):
        listed = {name: content_hash(found[name]) for name in _named_by_page(found)}
    return {
        name: digest
        for name, digest in listed.items()
        if name in found and digest and digest == content_hash(found[name])
    }


def _named_by_page(found: dict[str, Path]) -> list[str]:
    """The files of a report with no manifest, as 0.2 wrote them: the page came last."""
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
        page, results = found[PAGE].read_bytes(), json.loads(found[RESULTS].read_bytes())
        if "denscomp" in results["versions"]:
            images = [
                path
                for path in found.values()
                if path.suffix in (".png", ".gif")
                and path.stat().st_size < len(page)
                and b',%b"' % base64.b64encode(path.read_bytes()) in page
            ]
            names = [PAGE, RESULTS, *(path.name for path in images)]
            names += [f"{path.stem}.pdf" for path in images if path.suffix == ".png"]
            names += [ensemble["file"] for ensemble in results.get("ensembles", {}).values()]
            names += ["model.nc"] * ("study" in results) + ["posterior.nc"] * ("map" in results)
            written = found[PAGE].stat().st_mtime
            return [n for n in names if n in found and found[n].stat().st_mtime <= written]
    return []
