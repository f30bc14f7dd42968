"""The segments that a fit learns from and is checked on."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ...sound import Audio, FrontEnd, InputError, Segments
from ...sound.recordings import Recording
from ...sound.splits import draw_apart, draw_split, split_segments
from ...sound.whitening import fit_whitening
from ..runtime.threads import one_blas_thread
from .settings import Settings

HELD_OUT_SEGMENTS = 2048
LEAST_SEGMENTS = (100, 10)


@dataclass(frozen=True)
class Corpus:
    """Whitened training and held-out segments, without digital silence.

    `recordings` are all those of the audio, and `unseen` those that gave the held-out segments.
    """

    front_end: FrontEnd
    train: Segments
    held_out: Segments
    recordings: list[Recording] = field(default_factory=list)
    unseen: list[Recording] = field(default_factory=list)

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

    def opened(sound: Audio | Segments) -> list[Recording] | Segments:
        if isinstance(sound, Segments):
            return sound
        return cutter.open(sound, level=level, channel=channel)

    apart = None if held_out is None else opened(held_out)
    whole = opened(audio)
    if apart is not None:
        parts = draw_apart(cutter, whole, apart, counts)
    elif isinstance(whole, Segments):
        parts = split_segments(whole, HELD_OUT_SEGMENTS)
    else:
        parts = draw_split(cutter, whole, counts)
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
    recordings, others = (s if isinstance(s, list) else [] for s in (whole, apart or whole))
    held_names = set(held.recording)
    train, held = (part.whitened_by(cutter.whitening) for part in (train, held))
    return Corpus(cutter, train, held, recordings, [r for r in others if r.name in held_names])


def loud_rows(segments: Segments, least_rms: float) -> np.ndarray:
    rows = np.flatnonzero(segments.rms >= least_rms)
    if not rows.size:
        raise InputError(
            f"no whitened segment reaches the RMS of {least_rms:g} that learning takes"
        )
    return rows
