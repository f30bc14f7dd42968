"""Reference f0, such as a laryngograph's, from a `STEM.f0.csv` beside each recording."""

import math
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from .errors import InputError
from .layouts import without_suffixes
from .recordings import Recording
from .resynthesis import Utterance
from .text import table_rows

SUFFIX = ".f0.csv"
VOICE_HZ = (20.0, 2000.0)
MOST_OVERRUN_SECONDS = 0.5
MOST_STEP_SECONDS = 0.05
"""Rows further apart than this have a pause between them, as where only voiced rows are listed."""
_UNVOICED = ("", "-", "na", "n/a", "#n/a", "nan", "--undefined--")
_HEADINGS = re.compile(r"time|sec|t\b", re.I), re.compile(r"f0|pitch|freq|hz", re.I)


def with_references(recordings: Sequence[Recording]) -> list[Utterance]:
    """Those of the recordings that have a reference, each with its f0."""
    paths = {r.path.parent for r in recordings if r.path}
    beside = {(folder, f.name.lower()): f for folder in paths for f in sorted(folder.iterdir())}
    utterances = []
    for r in recordings:
        key = r.path and (r.path.parent, (without_suffixes(r.path.name) + SUFFIX).lower())
        if key and key in beside:
            time, f0 = read_f0(beside[key], r.extent.length / r.source.rate)
            samples = r.samples().astype(np.float32)
            utterances.append(Utterance(samples, r.rate, time - r.start, f0, r.name, r.speaker))
    return utterances


def read_f0(path: Path, duration: float = math.inf) -> tuple[np.ndarray, np.ndarray]:
    """Times in seconds, and f0 in Hz: NaN where unvoiced, in pauses and beyond the rows."""
    rows, columns = table_rows(path), [0, 1]
    if rows and not re.fullmatch(r"[-+\d.,eE]+", rows[0][0]):
        header, *rows = rows
        named = [[i for i, cell in enumerate(header) if p.match(cell)] for p in _HEADINGS]
        if not all(named):
            raise InputError(f"{path}: should have columns headed time_s and f0_hz")
        columns = [found[0] for found in named]
    else:
        header = ["time_s", "f0_hz"]
    if len(rows) < 2:
        raise InputError(f"{path}: has fewer than two rows of time and f0")
    for row in rows:
        if len(row) <= max(columns) or any(row[len(header) :]):
            raise InputError(f"{path}: the row {row} does not match the columns {header}")
    time, f0 = (np.array([_number(path, row[i]) for row in rows]) for i in columns)
    if not (np.isfinite(time).all() and (np.diff(time) > 0).all()):
        raise InputError(f"{path}: every row needs a time, later than that of the row before")
    if time[-1] > duration + MOST_OVERRUN_SECONDS:
        raise InputError(
            f"{path}: its times reach {time[-1]:g}, and the sound lasts {duration:.2f} s; "
            "give them in seconds"
        )
    f0[f0 <= 0] = np.nan
    if (odd := f0[(f0 < VOICE_HZ[0]) | (f0 > VOICE_HZ[1])]).size:
        raise InputError(f"{path}: {odd[0]:g} is no f0 of a voice; give it in Hz, or 0 if unvoiced")
    pauses = np.flatnonzero(np.diff(time) > MOST_STEP_SECONDS) + 1
    padded = np.r_[time[0] - 1, time, time[-1] + 1]
    at = np.r_[0, pauses, len(time)]
    return np.insert(time, at, (padded[at] + padded[at + 1]) / 2), np.insert(f0, at, np.nan)


def _number(path: Path, cell: str) -> float:
    try:
        return math.nan if cell.lower() in _UNVOICED else float(cell.replace(",", "."))
    except ValueError:
        raise InputError(f"{path}: {cell!r} is not a number") from None
