"""The segments that a fit learns from and is checked on."""

from dataclasses import dataclass, replace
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
    if isinstance(audio, Segments) and held_out is None:
        parts = split_segments(audio, HELD_OUT_SEGMENTS)
    elif held_out is None:
        parts = draw_split(cutter, cutter.open(audio, level=level, channel=channel), counts)
    else:
        kept_out: set = set()
        drawn = []
        for sound, count in ((held_out, counts[1]), (audio, counts[0])):
            if not isinstance(sound, Segments):
                # A held-out folder may lie inside the training folder.
                found = cutter.open(sound, level=level, channel=channel)
                found = [r for r in found if not (r.path and r.path.resolve() in kept_out)]
                if not found:
                    raise InputError("every recording is held out, so none is left to learn from")
                kept_out |= {r.path.resolve() for r in found if r.path}
                sound = cutter.draw(found, count)
            drawn.append(sound)
        parts = drawn[1], drawn[0]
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


def loud_rows(segments: Segments, least_rms: float) -> np.ndarray:
    rows = np.flatnonzero(segments.rms >= least_rms)
    if not rows.size:
        raise InputError(
            f"no whitened segment reaches the RMS of {least_rms:g} that learning takes"
        )
    return rows
