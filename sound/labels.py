"""Read phone labels: TIMIT .PHN, Festival and HTK .lab, and Praat TextGrid."""

import logging
import math
import os
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import webencodings
from numpy.typing import ArrayLike
from praatio.utilities.errors import PraatioException
from praatio.utilities.textgrid_io import parseTextgridStr

from .errors import InputError
from .files import LABEL_SUFFIXES

logger = logging.getLogger(__name__)

SILENCES = ("", "#", "_", "<p:>", "<sil>", "epi", "h#", "pau", "sil", "silb", "sile", "sp", "ssil")
MAX_OVERLAP_SECONDS = 0.005
MAX_OVERRUN_SECONDS = 0.25
_HTK_UNITS_PER_SECOND = 10_000_000
_PHONE_TIER = re.compile(r"(.*[\W_])?(phones?|phonemes?|phn|segments?|mau)", re.IGNORECASE)
_PHONE_IN_CONTEXT = re.compile(r"^[^+]+-([^-+]+)\+.+")  # sil^hh-iy+t=er... or hh-iy+t

_Interval = tuple[float, float, str]


@dataclass(frozen=True, eq=False)
class Labels:
    """Phones in order of time, without overlap. `start` and `end` are in seconds."""

    start: np.ndarray
    end: np.ndarray
    phones: np.ndarray

    def at(self, times: ArrayLike) -> np.ndarray:
        """The phone with start <= time < end at each time, or "" where there is none."""
        index = np.searchsorted(self.start, times, side="right") - 1
        return np.where((index >= 0) & (times < self.end[index]), self.phones[index], "")


def is_silence(phones: ArrayLike) -> np.ndarray:
    """Whether each name stands for a pause or for no label."""
    return np.isin(np.strings.lower(np.asarray(phones, dtype=str)), SILENCES)


def read_labels(
    path: str | os.PathLike, *, rate: int, duration: float, tier: str | None = None
) -> Labels:
    """Read the labels of a recording that has `rate` Hz in its file and lasts `duration` seconds.

    `tier` names the phone tier of a TextGrid. The other formats have only one, and ignore it.
    """
    path = Path(path)
    suffix = path.suffix.lower()
    if suffix not in LABEL_SUFFIXES:
        raise InputError(f"{path}: labels must be a .PHN, .lab or .TextGrid file")
    lines = _numbered_lines(path)
    if suffix == ".textgrid":
        intervals = _textgrid_intervals(path, lines, tier)
    elif suffix == ".lab":
        intervals = _lab_intervals(path, lines)
    else:
        intervals = [(start / rate, end / rate, name) for start, end, name in _rows(path, lines)]
    labels = _checked(path, intervals)

    lengths = f"{path}: the labels end at {labels.end[-1]:.2f} s and the audio at {duration:.2f} s"
    if labels.end[-1] > duration + MAX_OVERRUN_SECONDS:
        raise InputError(f"{lengths}; they are in other units, or for another recording or rate")
    # TIMIT labels run to the end of their sentence.
    if suffix == ".phn" and labels.end[-1] < 0.75 * duration:
        logger.warning("%s; check that they count samples at %d Hz", lengths, rate)
    return labels


def _numbered_lines(path: Path) -> list[tuple[int, str]]:
    """The lines that are not blank, from UTF-8 or from what a byte-order mark declares."""
    try:
        text, _ = webencodings.decode(path.read_bytes(), "utf-8", errors="strict")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except UnicodeError as error:
        raise InputError(f"{path}: is not UTF-8 or UTF-16 text; save it as UTF-8") from error
    lines = enumerate(map(str.strip, text.splitlines()), start=1)
    return [(number, line) for number, line in lines if line]


def _rows(path: Path, lines: list[tuple[int, str]]) -> list[tuple[float, float, str]]:
    """Two numbers and a name from each line. Later columns, such as HTK's scores, are unused."""
    rows = []
    for number, line in lines:
        try:
            first, second, name, *_ = [*line.split(), ""]
            rows.append((float(first), float(second), name))
        except ValueError as error:
            raise InputError(
                f"{path}: line {number} should hold two numbers and a phone, not {line[:60]!r}"
            ) from error
    return rows


def _lab_intervals(path: Path, lines: list[tuple[int, str]]) -> list[_Interval]:
    texts = [line for _, line in lines]
    if "#" in texts:  # Festival: a header that ends in "#", then end time, colour and phone.
        rows = _rows(path, lines[texts.index("#") + 1 :])
        starts = [0.0] + [end for end, _, _ in rows]
        rows = [(start, end, name) for start, (end, _, name) in zip(starts, rows, strict=False)]
    else:
        rows = _rows(path, lines)
    # A typical phone lasts over a millisecond and under hours, which settles the unit.
    typical = np.median([end - start for start, end, _ in rows]) if rows else 0
    unit = _HTK_UNITS_PER_SECOND if typical >= _HTK_UNITS_PER_SECOND / 1000 else 1
    return [
        (start / unit, end / unit, _PHONE_IN_CONTEXT.sub(r"\1", name)) for start, end, name in rows
    ]


def _textgrid_intervals(
    path: Path, lines: list[tuple[int, str]], tier: str | None
) -> list[_Interval]:
    # praatio finds the header's fields by line number, and expects the third line to be blank.
    texts = [line for _, line in lines]
    text = "\n".join([*texts[:2], "", *texts[2:], ""])
    try:
        # Not `openTextgrid`, which refuses a whole file for one rounding error in any tier.
        tiers = [
            (
                each["name"],
                [(float(start), float(end), name) for start, end, name in each["entries"]],
            )
            for each in parseTextgridStr(text)["tiers"]
            if each["class"] == "IntervalTier"
        ]
    except (PraatioException, ValueError, LookupError) as error:
        raise InputError(f"{path}: is not a whole TextGrid in Praat's text format") from error
    if not tiers:
        raise InputError(f"{path}: has no interval tier; point tiers give no durations")

    if tier is not None:
        chosen = [intervals for name, intervals in tiers if name.lower() == tier.lower()]
    else:
        chosen = [
            intervals for name, intervals in tiers if len(tiers) == 1 or _PHONE_TIER.fullmatch(name)
        ]
    if len(chosen) != 1:
        wanted = "holds the phones" if tier is None else f"is named {tier!r}"
        names = ", ".join(repr(name) for name, _ in tiers)
        raise InputError(f"{path}: no single interval tier {wanted}; give --tier one of {names}")
    return chosen[0]


def _checked(path: Path, intervals: list[_Interval]) -> Labels:
    """Order the intervals, mend rounding errors, and refuse what is worse."""
    for start, end, name in intervals:
        if not -math.inf < start <= end < math.inf:
            raise InputError(f"{path}: {name!r} cannot run from {start:g} s to {end:g} s")
    lasting = sorted((start, end, name) for start, end, name in intervals if start < end)
    if not lasting:
        raise InputError(f"{path}: holds no labels")
    starts, ends, phones = map(np.array, zip(*lasting, strict=True))

    overlapping = np.flatnonzero(ends[:-1] - starts[1:] > MAX_OVERLAP_SECONDS)
    if overlapping.size:
        start, _, name = lasting[overlapping[0] + 1]
        raise InputError(f"{path}: {name!r} at {start:g} s overlaps the phone before it")
    ends[:-1] = np.minimum(ends[:-1], starts[1:])

    # ARPAbet comes in either case. Alphabets that mix cases, such as SAMPA, mean something by it.
    spoken = "".join(phones[~is_silence(phones)])
    return Labels(starts, ends, np.strings.lower(phones) if spoken == spoken.upper() else phones)
