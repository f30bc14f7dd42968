"""The segments that a fit learns from and is checked on."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ..sound import Audio, FrontEnd, InputError, Segments
from ..sound.splits import draw_split, split_segments
from ..sound.whitening import fit_whitening
from .batches import one_blas_thread
from .settings import Settings

HELD_OUT_SEGMENTS = 2048
LEAST_SEGMENTS = (100, 10)


@dataclass(frozen=True)
class Corpus:
    """Whitened training and held-out segments, without digital silence."""

    front_end: FrontEnd
    train: Segments
    held_out: Segments

    def summary(self) -> dict[str, Any]:
        return {
            name: {
                "segments": len(segments),
                "recordings": len(set(segments.recording)),
                "speakers": len(set(segments.speaker)),
            }
            for name, segments in (("train", self.train), ("held_out", self.held_out))
        }


@one_blas_thread()
def load_corpus(
    audio: Audio | Segments,
    settings: Settings,
    *,
    held_out: Audio | Segments | None = None,
    front_end: FrontEnd | None = None,
    level: float | None = None,
    channel: int | None = None,
) -> Corpus:
    """Draw segments, and learn their whitening unless a `front_end` brings its own.

    Which segments are drawn does not depend on the seed, so that fits can be compared.
    """
    cutter = front_end or FrontEnd.create(settings.rate, settings.window_ms)
    counts = settings.n_segments, HELD_OUT_SEGMENTS
    opened = partial(cutter.open, level=level, channel=channel)
    if held_out is not None:
        parts = _draw_apart(cutter, opened, (audio, held_out), counts)
    elif isinstance(audio, Segments):
        parts = split_segments(audio, HELD_OUT_SEGMENTS)
    else:
        parts = draw_split(cutter, opened(audio), counts)
    train, held = (part[~part.silent] if part.silent.any() else part for part in parts)
    for part, least in zip((train, held), LEAST_SEGMENTS, strict=True):
        if (part.rate, part.waveform.shape[1]) != (cutter.rate, cutter.window):
            raise InputError(
                f"{part!r} were not cut for {cutter.window} samples at {cutter.rate} Hz"
            )
        if len(part) < least:
            names = ", ".join(sorted({*parts[0].recording, *parts[1].recording})[:3])
            raise InputError(
                f"{names}: too short to learn from: a fit needs {LEAST_SEGMENTS[0]} segments, and "
                f"{LEAST_SEGMENTS[1]} more to hold out"
            )
    if front_end is None and settings.whiten:
        cutter = replace(cutter, whitening=fit_whitening(train.waveform))
    return Corpus(cutter, *(part.whitened_by(cutter.whitening) for part in (train, held)))


def _draw_apart(
    cutter: FrontEnd, opened: Callable, sounds: tuple[Any, Any], counts: tuple[int, int]
) -> tuple[Segments, Segments]:
    """Training and held-out segments. The held-out files may lie inside the training folder."""
    train, held_out = sounds
    held_files = set()
    if not isinstance(held_out, Segments):
        recordings = opened(held_out)
        held_files = {r.path.resolve() for r in recordings if r.path}
        held_out = cutter.draw(recordings, counts[1])
    if not isinstance(train, Segments):
        recordings = [r for r in opened(train) if not (r.path and r.path.resolve() in held_files)]
        if not recordings:
            raise InputError("every recording is held out, so none is left to learn from")
        train = cutter.draw(recordings, counts[0])
    return train, held_out


def loud_rows(segments: Segments, least_rms: float) -> np.ndarray:
    rows = np.flatnonzero(segments.rms >= least_rms)
    if not rows.size:
        raise InputError(
            f"no whitened segment reaches the RMS of {least_rms:g} that learning takes"
        )
    return rows
