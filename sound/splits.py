"""Divide sound between learning and checking.

A tenth of the speakers is held out; of one speaker, a tenth of the recordings; of one recording,
its end. The two sides share no sample.
"""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from .errors import InputError
from .frontend import FrontEnd
from .recordings import Recording
from .segments import Segments

HELD_OUT_SHARE = 0.1


def held_out_mask(speakers: Sequence[str], names: Sequence[str]) -> np.ndarray | None:
    """Which items to hold out, or None when all come from one recording."""
    for groups in (speakers, names):
        distinct = sorted(set(groups))
        if len(distinct) > 1:
            size = max(round(HELD_OUT_SHARE * len(distinct)), 1)
            held = set(np.random.default_rng(0).choice(distinct, size, replace=False))
            return np.array([group in held for group in groups])
    return None


def draw_split(
    front_end: FrontEnd, recordings: Sequence[Recording], counts: tuple[int, int]
) -> tuple[Segments, Segments]:
    """Random segments for learning and for checking, up to `counts` of each."""
    held = held_out_mask([r.speaker for r in recordings], [r.name for r in recordings])
    if held is None:
        return split_segments(front_end.draw(recordings, counts[0]), counts[1])
    train, held_out = (list(compress(recordings, side)) for side in (~held, held))
    return front_end.draw(train, counts[0]), front_end.draw(held_out, counts[1])


def draw_apart(
    front_end: FrontEnd,
    train: list[Recording] | Segments,
    held_out: list[Recording] | Segments,
    counts: tuple[int, int],
) -> tuple[Segments, Segments]:
    """The same, for a held-out set that the user names. Its files may lie among the others."""
    held_files = set()
    if not isinstance(held_out, Segments):
        held_files = {r.origin for r in held_out if r.origin}
        held_out = front_end.draw(held_out, counts[1])
    if not isinstance(train, Segments):
        kept = [r for r in train if r.origin not in held_files]
        if not kept:
            raise InputError("every recording is held out, so none is left to learn from")
        train = front_end.draw(kept, counts[0])
    return train, held_out


def split_segments(segments: Segments, most_held_out: int) -> tuple[Segments, Segments]:
    held = held_out_mask(list(segments.speaker), list(segments.recording))
    if held is None:
        border = np.quantile(segments.time, 1 - HELD_OUT_SHARE)
        window = (segments.waveform.shape[1] - 0.5) / segments.rate
        held, train = segments.time >= border, segments.time < border - window
    else:
        train = ~held
    rows = np.random.default_rng(0).permutation(np.flatnonzero(held))[:most_held_out]
    return segments[train], segments[np.sort(rows)]
