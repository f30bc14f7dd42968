"""Balanced draws of segments from an ensemble of sounds, or from a weighted mixture of them."""

import logging
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from pathlib import PurePosixPath
from typing import Literal, TypeAlias

import numpy as np

from ...sound import FrontEnd, InputError, Segments
from ...sound.recordings import Recording
from ...sound.splits import held_out_mask, split_segments
from ...sound.whitening import fit_whitening
from .corpus import Corpus

logger = logging.getLogger(__name__)

Balance: TypeAlias = Literal["kind", "recording", "duration"]
Mixture: TypeAlias = Sequence[tuple[Sequence[Recording], float]]
"""Ensembles, each with its weight."""

SILENCE = 10 ** (-40 / 20)
"""Segments with a smaller RMS are left out. A recording's level is 1."""
DITHER = 10 ** (-70 / 20)
"""The RMS of the white noise that is added. An empty band would make the likelihood unbounded."""
HELD_OUT_SEGMENTS = 10_000
LEAST_SEGMENTS_PER_LAG = 10
LEAST_SPEAKERS = 10


def kind_of(recording: Recording) -> str:
    """The recording's folder, and the part of its name before an underscore: `bird/owl_2.wav`."""
    prefix, underscore, _ = PurePosixPath(recording.name).stem.partition("_")
    return f"{recording.speaker}/{prefix}" if underscore else recording.speaker


def shares(recordings: Sequence[Recording], balance: Balance) -> np.ndarray:
    """Each recording's share of a draw, in which every kind, recording or second counts alike."""
    weights = np.array([1.0 if balance == "recording" else r.length for r in recordings], float)
    if balance == "kind":
        totals: Counter[str] = Counter()
        for recording in recordings:
            totals[kind_of(recording)] += recording.length
        weights /= [totals[kind_of(recording)] for recording in recordings]
    return weights / weights.sum()


def check_weights(weights: Sequence[float]) -> None:
    if not (weights and all(0 < weight < math.inf for weight in weights)):
        raise InputError(f"a mixture needs positive weights, not {weights}")


def draw_corpus(
    front_end: FrontEnd, mixture: Mixture, count: int, balance: Balance = "kind", seed: int = 0
) -> Corpus:
    """Draw up to `count` segments to learn from, and others to check on. Dither and whiten them.

    The weights are the ensembles' shares of the segments, once silence is left out.
    """
    weights = np.array([weight for _, weight in mixture], float)
    check_weights(weights.tolist())
    weights /= weights.sum()
    rng = np.random.default_rng(seed)
    drawn = [
        _draw_ensemble(
            front_end, recordings, weight * np.r_[count, HELD_OUT_SEGMENTS], balance, seed
        )
        for (recordings, _), weight in zip(mixture, weights, strict=True)
    ]
    train, held_out = (_mix(side, weights, rng) for side in zip(*drawn, strict=True))
    names = ", ".join([r.name for recordings, _ in mixture for r in recordings][:3])
    least = LEAST_SEGMENTS_PER_LAG * front_end.window
    if len(train) < least or not len(held_out):
        raise InputError(
            f"{names}: too little sound to learn from: {len(train)} segments and {len(held_out)} "
            f"to hold out, where a fit needs {least} and 1"
        )
    whitening = fit_whitening(train.waveform, floor_db=-math.inf)
    empty = np.mean(np.linalg.eigvalsh(whitening) ** -2 < 2 * DITHER**2)
    if empty > 0.1:
        logger.warning(
            "%s: %.0f%% of the band is empty, and its filters will be noise; lower the rate",
            names,
            100 * empty,
        )
    train, held_out = (part.whitened_by(whitening) for part in (train, held_out))
    return Corpus(replace(front_end, whitening=whitening), train, held_out)


def _draw_ensemble(
    front_end: FrontEnd,
    recordings: Sequence[Recording],
    counts: np.ndarray,
    balance: Balance,
    seed: int,
) -> tuple[Segments, Segments]:
    def draw(chosen: Sequence[Recording], count: float) -> Segments:
        segments = front_end.draw(chosen, math.ceil(count), seed, list(shares(chosen, balance)))
        return segments[segments.waveform.std(axis=1) >= SILENCE]

    names, speakers = [r.name for r in recordings], [r.speaker for r in recordings]
    # A few folders are classes, such as birds and mammals, and none of those can be spared.
    held = held_out_mask(speakers if len(set(speakers)) >= LEAST_SPEAKERS else names, names)
    if held is None:
        segments = draw(recordings, counts[0])
        return split_segments(segments, int(counts[1])) if len(segments) else (segments, segments)
    train, held_out = (list(compress(recordings, side)) for side in (~held, held))
    return draw(train, counts[0]), draw(held_out, counts[1])


def _mix(parts: Sequence[Segments], weights: np.ndarray, rng: np.random.Generator) -> Segments:
    """As many segments as keep the weights exact, with dither."""
    total = min(len(part) / weight for part, weight in zip(parts, weights, strict=True))
    mixed = Segments.concatenate(
        [
            part[np.sort(rng.permutation(len(part))[: round(total * weight)])]
            for part, weight in zip(parts, weights, strict=True)
        ]
    )
    dither = DITHER * rng.standard_normal(mixed.waveform.shape, np.float32)
    return replace(mixed, waveform=mixed.waveform + dither)
