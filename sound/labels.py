"""Read phone labels: TIMIT .PHN, Festival and HTK .lab, Buckeye .phones, and Praat TextGrid."""

import logging
import math
import os
import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from .errors import InputError
from .files import LABEL_SUFFIXES
from .label_lines import read_lab, read_timit
from .phones import are_words
from .phones import is_silence as is_silence
from .text import check_readable
from .textgrid import Interval, Tier, read_textgrid

logger = logging.getLogger(__name__)

MAX_OVERLAP_SECONDS = 0.005
MAX_OVERRUN_SECONDS = 0.25
# Tiers that are labelled together for more than this share of the time are not different speakers.
MOST_SHARED_TIME = 0.9
# The words that name a phone tier, in order of preference.
_PHONE_TIERS = ("phones?", "phonemes?", "phn|phon|phonalign", "mau", "segments?")
_WORD_TIER = r"words?|syll?(able)?s?|ort(ho)?|utt(erance)?s?|sentences?|phrases?|text|transcript\w*"


@dataclass(frozen=True, eq=False)
class Labels:
    """Phones in order of time, without overlap. `start` and `end` are in seconds."""

    start: np.ndarray
    end: np.ndarray
    phones: np.ndarray

    def at(self, times: ArrayLike) -> np.ndarray:
        """The phone with start <= time < end at each time, or "" where there is none."""
        return np.append(self.phones, "")[self.index_at(times)]

    def index_at(self, times: ArrayLike) -> np.ndarray:
        """That phone's index, or -1."""
        index = np.searchsorted(self.start, times, side="right") - 1
        return np.where(times < self.end[index], index, -1)


def read_labels(
    path: str | os.PathLike, *, rate: int, duration: float, tier: str | None = None
) -> Labels:
    """Read the labels of a recording that has `rate` Hz in its file and lasts `duration` seconds.

    `tier` names the phone tier of a TextGrid. Without it, labels that are words are refused.
    Names keep the case that they have in the file.
    """
    path = Path(path)
    suffix = path.suffix.lower()
    if suffix not in LABEL_SUFFIXES:
        raise InputError(f"{path}: labels must be a .PHN, .lab, .phones or .TextGrid file")
    if suffix == ".textgrid":
        labels = _textgrid_labels(path, tier, duration)
    else:
        labels = _checked(path, read_timit(path, rate) if suffix == ".phn" else read_lab(path))
        if suffix == ".lab" and tier is None and _holds_words(labels):
            raise InputError(f"{path}: holds words, not phones; any --tier takes them as they are")

    lengths = f"{path}: the labels end at {labels.end[-1]:.2f} s and the audio at {duration:.2f} s"
    if labels.end[-1] > duration + MAX_OVERRUN_SECONDS:
        raise InputError(f"{lengths}; they are in other units, or for another recording or rate")
    # TIMIT labels run to the end of their sentence.
    if suffix == ".phn" and labels.end[-1] < 0.75 * duration:
        logger.warning("%s; check that they count samples at %d Hz", lengths, rate)
    return labels


def _holds_words(labels: Labels) -> bool:
    return are_words(labels.phones, labels.end - labels.start)


def _is_named(tier: Tier, words: str) -> bool:
    return bool(re.search(f"(?<![a-z])({words})(?![a-z])", tier.name, re.IGNORECASE))


def _textgrid_labels(path: Path, wanted: str | None, duration: float) -> Labels:
    grid = read_textgrid(path)
    tiers = [tier for tier in grid.tiers if not tier.is_points]
    if not tiers:
        raise InputError(f"{path}: has no interval tier; point tiers give no durations")
    remedy = f"give --tier one of {', '.join(repr(tier.name) for tier in tiers)}"
    if wanted is not None:
        chosen = [tier for tier in tiers if tier.name.lower() == wanted.lower()]
    else:
        named = ([tier for tier in tiers if _is_named(tier, words)] for words in _PHONE_TIERS)
        chosen = next(filter(None, named), tiers if len(tiers) == 1 else [])
    if not chosen:
        what = "is named for phones" if wanted is None else f"is named {wanted!r}"
        raise InputError(f"{path}: no interval tier {what}; {remedy}")

    # A part that Praat extracted with its times kept does not start at 0, though its audio does.
    extracted = (
        abs(grid.end - grid.start - duration) < MAX_OVERLAP_SECONDS < abs(grid.end - duration)
    )
    origin = grid.start if extracted else 0
    filled = [
        [(start - origin, end - origin, name) for start, end, name in tier.intervals if name]
        for tier in chosen
    ]
    speakers = [_checked(path, intervals) for intervals in list(filter(None, filled)) or [[]]]
    if wanted is None and not _is_named(chosen[0], r"ph\w+|mau"):
        alone = sum(np.count_nonzero(~is_silence(labels.phones)) for labels in speakers) < 2
        if alone or _is_named(chosen[0], _WORD_TIER) or any(map(_holds_words, speakers)):
            raise InputError(
                f"{path}: tier {chosen[0].name!r} holds a transcript, not phones; --tier takes it "
                "as it is"
            )
    if (labels := speakers[0] if len(speakers) == 1 else _merged(speakers)) is None:
        raise InputError(f"{path}: several phone tiers label the same speech; {remedy}")
    return labels


def _merged(speakers: list[Labels]) -> Labels | None:
    """Each speaker's phones where no other speaks, or None if they nearly always do."""
    edges = np.unique(np.concatenate([np.r_[labels.start, labels.end] for labels in speakers]))
    index = np.array([labels.index_at(edges[:-1]) for labels in speakers])
    names = np.array([labels.at(edges[:-1]) for labels in speakers])
    speaks, seconds = ~is_silence(names), np.diff(edges)
    voices = speaks.sum(axis=0)
    if seconds @ (voices > 1) > MOST_SHARED_TIME * (seconds @ (voices > 0)):
        return None
    chosen = (2 * speaks + (index >= 0)).argmax(axis=0), np.arange(len(seconds))
    # Another speaker's border does not cut a phone in two.
    source = np.where(
        (voices > 1) | (index[chosen] < 0), -1, index[chosen] * len(speakers) + chosen[0]
    )
    borders = np.flatnonzero(np.diff(source, prepend=-2, append=-2))
    kept = source[borders[:-1]] >= 0
    first, stop = borders[:-1][kept], borders[1:][kept]
    return Labels(edges[first], edges[stop], names[chosen][first])


def _checked(path: Path, intervals: list[Interval]) -> Labels:
    """Order the intervals, mend rounding errors, and refuse what is worse."""
    for start, end, name in intervals:
        check_readable(path, name)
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
    return Labels(starts, ends, np.array([unicodedata.normalize("NFC", name) for name in phones]))
