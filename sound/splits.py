"""Divide sound between learning and checking.

A tenth of the speakers is held out; of one speaker, a tenth of the recordings; of one recording,
the end of its sound. The two sides share no sample.
"""

import logging
from collections.abc import Hashable, Sequence
from itertools import compress

import numpy as np

from .errors import InputError
from .level import FRAME_SECONDS, level_of
from .recordings import Recording
from .segments import Segments

logger = logging.getLogger(__name__)

HELD_OUT_SHARE = 0.1
# Of a recording's level. Segments under this may be pause.
_SOUNDING_SHARE = 0.5


def held_out_mask(speakers: Sequence[str], names: Sequence[str]) -> np.ndarray | None:
    """Which items to hold out, or None when all come from one recording."""
    for groups in (speakers, names):
        distinct = sorted(set(groups))
        if len(distinct) > 1:
            size = max(round(HELD_OUT_SHARE * len(distinct)), 1)
            held = set(np.random.default_rng(0).choice(distinct, size, replace=False))
            return np.array([group in held for group in groups])
    return None


def split_recordings(
    recordings: Sequence[Recording],
) -> tuple[list[Recording], list[Recording]] | None:
    """Those to learn from and those to hold out, or None when all are one utterance."""
    names: dict[Hashable, str] = {}  # Copies of an utterance go by the name of the first.
    utterances = [names.setdefault(r.origin or id(r), r.name) for r in recordings]
    held = held_out_mask([r.speaker for r in recordings], utterances)
    if held is None:
        return None
    train, held_out = (list(compress(recordings, side)) for side in (~held, held))
    return apart_from(held_out, train), held_out


def as_named_in(corpus: Sequence[Recording], held_out: Sequence[Recording]) -> list[Recording]:
    """`held_out`, where each file that lies in the corpus has its name and speaker from there."""
    by_file = {r.path.resolve(): r for r in corpus if r.path}
    return [by_file.get(r.path.resolve(), r) if r.path else r for r in held_out]


def apart_from(held_out: Sequence[Recording], recordings: Sequence[Recording]) -> list[Recording]:
    """The recordings that share neither an utterance, a speaker nor their samples with `held_out`.

    A mere folder may hold many speakers, so it does not count as one here. Nor do speakers count
    if all are held out in part, for then sentences were meant.
    """
    origins = {r.origin for r in held_out if r.origin}
    kept = [r for r in recordings if r.origin not in origins]
    if not kept:
        raise InputError("every recording is held out, so none is left to learn from")
    voices = {r.voice for r in held_out if isinstance(r.voice, str)}
    kept = [r for r in kept if r.voice not in voices] or kept
    sounds = set(map(_fingerprint, held_out))
    if not (others := [r for r in kept if _fingerprint(r) not in sounds]):
        logger.warning("every recording to learn from is a copy of one that is held out")
    return others or kept


def _fingerprint(recording: Recording) -> Hashable:
    """Alike only for recordings of the same samples."""
    power = recording.power
    return id(recording) if power is None else (recording.length, power.tobytes())


def split_segments(segments: Segments, most_held_out: int) -> tuple[Segments, Segments]:
    held = held_out_mask(list(segments.speaker), list(segments.recording))
    if held is None:
        sounding = _sounding_times(segments)
        border = np.quantile(sounding, 1 - HELD_OUT_SHARE)
        window = (segments.waveform.shape[1] - 0.5) / segments.rate
        held = (segments.time >= border) & (segments.time <= sounding.max())
        train = segments.time < border - window
    else:
        train = ~held
    rows = np.random.default_rng(0).permutation(np.flatnonzero(held))[:most_held_out]
    return segments[train], segments[np.sort(rows)]


def _sounding_times(segments: Segments) -> np.ndarray:
    """Of one recording. A pause at its end would leave nothing to check on."""
    rms = segments.waveform.std(axis=1)
    _, one_a_frame = np.unique(segments.time // FRAME_SECONDS, return_index=True)
    sounding = rms >= _SOUNDING_SHARE * level_of(rms[one_a_frame])
    return segments.time[sounding] if sounding.any() else segments.time
