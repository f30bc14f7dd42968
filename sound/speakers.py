"""Let the user say who spoke, by a pattern or a table."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

from .errors import InputError
from .layouts import without_suffixes
from .text import check_readable, table_rows

Speakers: TypeAlias = str | os.PathLike | re.Pattern[str] | Mapping[Any, Any]
"""A regular expression on each file's path, a CSV table of files and speakers, or a mapping."""

_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xls", ".xlsx", ".ods")
_SPEAKER_HEADING = re.compile(
    r"(speaker|spkr?|talker|client|subject|participant|reader)s?[\W_]*(id|name|code)?",
    re.IGNORECASE,
)

_Parts: TypeAlias = tuple[str, ...]


def named_speakers(speakers: Speakers, paths: list[Path], names: list[str]) -> list[str]:
    """The speaker of each file, from its absolute path and its name in the folder searched."""
    if isinstance(speakers, Mapping):
        return _from_pairs("the mapping of speakers", speakers.items(), paths, names)
    if isinstance(speakers, os.PathLike) or (
        isinstance(speakers, str)
        and (speakers.lower().endswith(_TABLE_SUFFIXES) or os.path.isfile(speakers))  # noqa: PTH113 - Path.is_file raises for a long pattern
    ):
        table = Path(speakers)
        return _from_pairs(str(table), _table_pairs(table, paths, names), paths, names)
    return _from_pattern(speakers, paths, names)


def _from_pattern(given: str | re.Pattern[str], paths: list[Path], names: list[str]) -> list[str]:
    try:
        pattern = re.compile(given)
    except (re.error, TypeError) as error:
        raise InputError(
            f"speakers: {given!r} is neither a table nor a regular expression ({error})"
        ) from error
    group = pattern.groupindex.get("speaker")
    # The folder given may be the speaker's own, so leading folders are added until one matches.
    for extra in range(max(len(path.parts) for path in paths)):
        matches = [
            pattern.search(Path(*path.parts[-name.count("/") - 1 - extra :]).as_posix())
            for path, name in zip(paths, names, strict=True)
        ]
        if any(matches):
            break
    found = [
        match and (match[group] if group else next(filter(None, match.groups() or [match[0]]), ""))
        for match in matches
    ]
    return _complete(f"the pattern {pattern.pattern}", found, names)


def _complete(source: str, found: list[str | None], names: list[str]) -> list[str]:
    """A file without a speaker might be any speaker's, so it is an error."""
    if missing := [name for name, speaker in zip(names, found, strict=True) if not speaker]:
        others = f" (nor for {len(missing) - 1} other files)" if missing[1:] else ""
        raise InputError(f"{source}: gives no speaker for {missing[0]}{others}")
    return list(map(str, found))


def _parts(path: object) -> _Parts:
    """Whatever its slashes, letter case and audio suffix."""
    text = without_suffixes(unicodedata.normalize("NFC", str(path)).strip().casefold())
    return tuple(part for part in re.split(r"[/\\]", text) if part not in ("", ".", ".."))


def _tails(parts: _Parts) -> list[_Parts]:
    return [parts[start:] for start in range(len(parts))]


class _Index:
    """Values by the end of a file's path, or of a folder's."""

    def __init__(self, pairs: Iterable[tuple[object, str]]) -> None:
        self.whole: dict[_Parts, set[str]] = defaultdict(set)
        self.ends: dict[_Parts, set[str]] = defaultdict(set)
        for key, value in pairs:
            self.whole[parts := _parts(key)].add(value)
            for tail in _tails(parts):
                self.ends[tail].add(value)

    def of_file(self, path: Path, name: str) -> set[str]:
        for tail in _tails(_parts(path)):
            # A key may begin otherwise, as on another machine, if it ends in the file's whole name.
            covers = len(tail) > name.count("/")
            if values := self.whole.get(tail) or (covers and self.ends.get(tail)):
                return values
        return set()

    def of_folder(self, path: Path) -> set[str]:
        tails = (tail for folder in path.parents for tail in _tails(_parts(folder)))
        return next(filter(None, map(self.whole.get, tails)), set())


def _plain(speaker: str) -> str:
    """Alike for `Ann` and `ann.`, or `7` and `7.0`, which would otherwise pass for two speakers."""
    return re.sub(r"\.0?$", "", unicodedata.normalize("NFKC", speaker).casefold())


def _from_pairs(
    source: str, pairs: Iterable[tuple[Any, Any]], paths: list[Path], names: list[str]
) -> list[str]:
    spellings: dict[str, str] = {}
    named = ((key, " ".join(str(speaker).split())) for key, speaker in pairs if speaker is not None)
    index = _Index((key, spellings.setdefault(_plain(name), name)) for key, name in named if name)
    found: list[str | None] = []
    for path, name in zip(paths, names, strict=True):
        speakers = sorted(index.of_file(path, name) or index.of_folder(path))
        if len(speakers) > 1:
            raise InputError(f"{source}: gives {name} both {speakers[0]!r} and {speakers[1]!r}")
        check_readable(source, "".join(speakers))
        found.append(speakers[0] if speakers else None)
    return _complete(source, found, names)


def _table_pairs(table: Path, paths: list[Path], names: list[str]) -> list[tuple[str, str]]:
    """The column that names the most files, beside the speakers' column."""
    rows = table_rows(table)
    width = max(map(len, rows), default=0)
    columns = [[row[i] if i < len(row) else "" for row in rows] for i in range(width)]
    # A title fills one cell of its row, and a column of notes may be nearly empty.
    headings = [
        (number, i)
        for number, row in enumerate(rows)
        for i, cell in enumerate(row)
        if _SPEAKER_HEADING.fullmatch(cell) and sum(map(bool, row)) > 1
    ]
    used = [i for i, column in enumerate(columns) if 2 * sum(map(bool, column)) >= len(rows)]
    speaker = headings[0][1] if headings else None
    if len(used) < 2 or (speaker is None and len(used) > 2):
        raise InputError(
            f"{table}: should have a column of files and one of speakers; among more columns, head "
            "that one 'speaker'"
        )

    def files_named(i: int) -> tuple[int, int]:
        index = _Index((cell, "") for cell in columns[i])
        files = sum(bool(index.of_file(*each)) for each in zip(paths, names, strict=True))
        return files, 0 if files else sum(bool(index.of_folder(path)) for path in paths)

    file = max((i for i in used if i != speaker), key=files_named)
    if files_named(file)[0] < len(paths):
        check_readable(table, "".join(columns[file]))
    if speaker is None:
        speaker = next(i for i in used if i != file)
    return list(zip(columns[file], columns[speaker], strict=True))[
        headings[0][0] + 1 if headings else 0 :
    ]
