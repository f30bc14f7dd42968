"""The segments that a fit learns from and is checked on."""

from collections.abc import Collection, Hashable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ...sound import Audio, FrontEnd, InputError, Segments, Speakers
from ...sound.recordings import Recording
from ...sound.splits import apart_from, as_named_in, split_recordings, split_segments
from ...sound.whitening import fit_whitening
from ..runtime.heap import trim_heap
from ..runtime.threads import one_blas_thread
from .settings import Settings

HELD_OUT_SEGMENTS = 2048
LEAST_SEGMENTS = (100, 10)
MOST_NAMES_SHOWN = 30


@dataclass(frozen=True)
class Corpus:
    """Whitened training and held-out segments, without digital silence.

    `recordings` are all those of the audio, `seen` those that are learned from, and `unseen` those
    that are held out. A lone recording is in both, being split in time.
    """

    front_end: FrontEnd
    train: Segments
    held_out: Segments
    recordings: list[Recording] = field(default_factory=list)
    unseen: list[Recording] = field(default_factory=list)
    seen: list[Recording] = field(default_factory=list)

    def summary(self) -> dict[str, Any]:
        sides: dict[str, Any] = {
            name: {
                "segments": len(segments),
                "recordings": len(set(segments.recording)),
                "speakers": len(set(segments.speaker)),
            }
            for name, segments in (("train", self.train), ("held_out", self.held_out))
        }
        sides["held_out"]["speaker_names"] = sorted(self._speakers()[1].values())
        return sides

    def describe_split(self) -> str:
        """One sentence: how many speakers were found, and what is held out."""
        learned, held = self._speakers()
        count = len(learned | held)
        found = f"Found {count} speaker{'s' * (count > 1)}"
        if learned.keys().isdisjoint(held):
            return f"{found}; holding out {len(held)}: {_listed(held.values())}."
        names = {r.name for r in self.unseen} or set(self.held_out.recording)
        in_time = self.seen == self.unseen and names == set(self.train.recording)
        if in_time and len(names) == 1:
            span = f"{self.held_out.time.min():.2f} to {self.held_out.time.max():.2f} s"
            return f"{found} in 1 recording; holding out {span} of it."
        recordings = f"{len(names)} recording{'s' * (len(names) > 1)}"
        return f"{found}; holding out {recordings}, not whole speakers: {_listed(names)}."

    def _speakers(self) -> list[dict[Hashable, str]]:
        """The names on each side, by what tells speakers apart. A draw may miss some."""
        return [
            {r.voice: r.speaker for r in recordings} or {name: name for name in segments.speaker}
            for recordings, segments in ((self.seen, self.train), (self.unseen, self.held_out))
        ]


def _listed(names: Collection[str]) -> str:
    more = f" and {len(names) - MOST_NAMES_SHOWN} more" if len(names) > MOST_NAMES_SHOWN else ""
    return ", ".join(sorted(names)[:MOST_NAMES_SHOWN]) + more


@one_blas_thread()
def load_corpus(
    audio: Audio | Segments,
    settings: Settings,
    *,
    held_out: Audio | Segments | None = None,
    front_end: FrontEnd | None = None,
    level: float | None = None,
    channel: int | None = None,
    speakers: Speakers | None = None,
) -> Corpus:
    """Draw segments, and learn their whitening unless a `front_end` brings its own.

    Which segments are drawn does not depend on the seed, so that fits can be compared.
    """
    cutter = front_end or FrontEnd.create(settings.rate, settings.window_ms)

    def opened(sound: Audio | Segments) -> list[Recording] | Segments:
        if isinstance(sound, Segments):
            return sound
        return cutter.open(sound, level=level, channel=channel, speakers=speakers)

    def drawn(sound: list[Recording] | Segments, count: int) -> Segments:
        return sound if isinstance(sound, Segments) else cutter.draw(sound, count)

    unseen = None if held_out is None else opened(held_out)
    seen = whole = opened(audio)
    if isinstance(whole, list) and isinstance(unseen, list):
        unseen = as_named_in(whole, unseen)
        seen = apart_from(unseen, whole)
    elif isinstance(whole, list) and unseen is None:
        seen, unseen = split_recordings(whole) or (whole[:1], None)
    if unseen is None:
        parts = split_segments(drawn(seen, settings.n_segments), HELD_OUT_SEGMENTS)
        unseen = seen
    else:
        parts = drawn(seen, settings.n_segments), drawn(unseen, HELD_OUT_SEGMENTS)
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
    train, held = (part.whitened_by(cutter.whitening) for part in (train, held))
    whole, unseen, seen = (side if isinstance(side, list) else [] for side in (whole, unseen, seen))
    trim_heap()  # The segments were gathered in small pieces.
    return Corpus(cutter, train, held, whole, unseen, seen)


def loud_rows(segments: Segments, least_rms: float) -> np.ndarray:
    rows = np.flatnonzero(segments.rms >= least_rms)
    if not rows.size:
        raise InputError(
            f"no whitened segment reaches the RMS of {least_rms:g} that learning takes"
        )
    return rows
