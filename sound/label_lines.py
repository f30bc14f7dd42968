"""Read label files with one label a line: TIMIT's, HTK's, and Festival's or Buckeye's."""

import re
from itertools import takewhile
from pathlib import Path

import numpy as np

from .errors import InputError
from .phones import without_context
from .text import check_readable, decoded, read_bytes
from .textgrid import Interval

_HTK_UNITS_PER_SECOND = 10_000_000
_STATE = re.compile(r"s\d+")

_Line = tuple[int, str]
_Row = tuple[float, float, list[str]]


def read_timit(path: Path, rate: int) -> list[Interval]:
    return [(start / rate, end / rate, words[0]) for start, end, words in _rows(path, _lines(path))]


def read_lab(path: Path) -> list[Interval]:
    lines = _lines(path)
    texts = [line for _, line in lines]
    if "#" in texts:  # xlabel: a header that ends in "#", then end time, colour and phone; notes.
        rows = _rows(path, [(n, line.split(";")[0]) for n, line in lines[texts.index("#") + 1 :]])
        starts = [0.0] + [end for end, _, _ in rows]
        rows = [(start, end, words) for start, (end, _, words) in zip(starts, rows, strict=False)]
    else:
        if texts[:1] == ["#!MLF!#"] and texts.count(".") == 1:  # A master file of one recording.
            lines = lines[2 : texts.index(".")]
        rows = _rows(path, list(takewhile(lambda line: line[1] != "///", lines)))
    # A typical phone lasts over a millisecond and under hours, which settles the unit.
    typical = np.median([end - start for start, end, _ in rows]) if rows else 0
    unit = _HTK_UNITS_PER_SECOND if typical >= _HTK_UNITS_PER_SECOND / 1000 else 1
    return [
        (start / unit, end / unit, without_context(name))
        for (start, end, _), name in zip(rows, _names([row[2] for row in rows]), strict=True)
    ]


def _lines(path: Path) -> list[_Line]:
    lines = enumerate(map(str.strip, decoded(read_bytes(path)).splitlines()), start=1)
    return [(number, line) for number, line in lines if line]


def _rows(path: Path, lines: list[_Line]) -> list[_Row]:
    """Two numbers from each line, and the words after them."""
    rows: list[_Row] = []
    for number, line in lines:
        try:
            first, second, *words = line.split()
            rows.append((float(first), float(second), words or [""]))
        except ValueError as error:
            if not any(text[:1].isdigit() for _, text in lines) and "\0" not in line:
                raise InputError(f"{path}: holds a transcript, with no times") from error
            check_readable(path, line)
            raise InputError(
                f"{path}: line {number} should hold two numbers and a phone, not {line[:60]!r}"
            ) from error
    return rows


def _names(rows: list[list[str]]) -> list[str]:
    """The first word of each row. Where HTK aligned states, the phone follows its first state."""
    if not all(_STATE.fullmatch(words[0]) for words in rows):
        return [words[0] for words in rows]
    names = [""]
    for _, *words in rows:
        names.append(next((word for word in words if not _is_score(word)), names[-1]))
    return names[1:]


def _is_score(word: str) -> bool:
    return bool(re.fullmatch(r"[-+]?\d[\d.e+-]*", word))
