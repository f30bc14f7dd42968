"""Cut recordings into segments, each with the spectrogram of its wider context."""

import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np
import scipy.fft
from jaxtyping import Float
from numpy.lib.stride_tricks import sliding_window_view

from .bandwidth import narrow_band, training_power
from .blocks import check_rate
from .errors import InputError, warn_once
from .labels import Labels, read_labels
from .memory import check_memory
from .recordings import Audio, Recording, open_recordings
from .segments import Segments
from .speakers import Speakers

logger = logging.getLogger(__name__)

CONTEXT_FRAMES = 9
CONTEXT_BANDS = 32
LEAST_FRAME_SECONDS = 0.02
POWER_FLOOR = 1e-6
SILENT_RANGE = 1e-6
CHUNK = 4096


@dataclass(frozen=True, eq=False)
class FrontEnd:
    """All that turns sound into a model's input.

    Attributes:
        rate: The sample rate, in Hz.
        whitening: The symmetric whitening matrix. Its size is the window's, in samples.
        mel_filters: The bands of the context's spectrogram.
        context_frames: The frames of that spectrogram. They overlap by half.
    """

    rate: int
    whitening: Float[np.ndarray, "lag lag"]
    mel_filters: Float[np.ndarray, "band frequency"]
    context_frames: int = CONTEXT_FRAMES

    @classmethod
    def create(cls, rate: int, window_ms: float, context_frames: int = CONTEXT_FRAMES) -> Self:
        """A front end that does not whiten yet."""
        check_rate("the model", rate)
        if not 0.5 < (samples := window_ms * rate / 1000) < math.inf:
            raise InputError(f"the window must be at least one sample, {1000 / rate:g} ms")
        window = round(samples)
        # Whitening decomposes the covariance, which takes several such matrices in float64.
        check_memory(f"a window of {window} samples", 32 * samples * samples, "shorten it")
        n_fft = 2 ** math.ceil(math.log2(_frame(rate, window)))
        bands = min(CONTEXT_BANDS, max(n_fft // 8, 1))
        filters = _mel_filters(rate, n_fft, bands)
        return cls(rate, np.eye(window, dtype=np.float32), filters, context_frames)

    @property
    def window(self) -> int:
        """The length of a segment, in samples."""
        return len(self.whitening)

    def open(
        self,
        audio: Audio,
        *,
        level: float | None = None,
        channel: int | None = None,
        speakers: Speakers | None = None,
    ) -> list[Recording]:
        """Find and measure recordings. The options are those of `segments`."""
        recordings = open_recordings(
            audio,
            rate=self.rate,
            least_samples=self.window,
            level=level,
            channel=channel,
            speakers=speakers,
        )
        given = {id(item) for item in audio} if isinstance(audio, list | tuple) else set()
        self.warn_of_narrow_bands([r for r in recordings if id(r) not in given])
        return recordings

    def segments(
        self,
        audio: Audio,
        *,
        hop_ms: float | None = None,
        level: float | None = None,
        channel: int | None = None,
        labels: bool = True,
        tier: str | None = None,
        speakers: Speakers | None = None,
    ) -> Segments:
        """Cut audio into segments on a regular grid.

        Args:
            audio: A file, a folder, (samples, sample rate), or a list of these.
            hop_ms: The step between segments, rounded to whole samples. By default, one window.
            level: The RMS that counts as 1, with full scale at 1. By default each recording is
                scaled by its own level. Fix it for calibrated recordings, excerpts and stimuli.
            channel: The channel to read, from 0. By default the channels are mixed.
            labels: Whether to read the phone labels that lie beside each file.
            tier: The phone tier of TextGrids.
            speakers: Who spoke in each file: a regular expression on its path, a CSV table or a
                mapping. By default its folder says, or its name in a well-known corpus.
        """
        recordings = self.open(audio, level=level, channel=channel, speakers=speakers)
        count = sum(len(self._grid(recording, hop_ms)) for recording in recordings)
        self._check_memory(count, "take a longer hop or less audio, or encode into files")
        return Segments.concatenate(
            [
                chunk
                for recording in recordings
                for chunk in self.stream(recording, hop_ms=hop_ms, labels=labels, tier=tier)
            ]
        )

    def stream(
        self,
        recording: Recording,
        *,
        hop_ms: float | None = None,
        labels: bool = True,
        tier: str | None = None,
    ) -> Iterator[Segments]:
        """The segments of one recording, in chunks of bounded size."""
        starts = self._grid(recording, hop_ms)
        return self.cut(recording, starts, labels_of(recording, tier) if labels else None)

    def draw(
        self,
        recordings: Sequence[Recording],
        count: int,
        seed: int = 0,
        weights: Sequence[float] | None = None,
        labels: bool = False,
    ) -> Segments:
        """Up to `count` segments at distinct random places.

        Recordings contribute in proportion to their `weights`, by default their lengths. With
        `labels`, the phones beside them are read.
        """
        rng = np.random.default_rng(seed)
        places = np.array([recording.length - self.window + 1 for recording in recordings])
        shares = places if weights is None else np.asarray(weights)
        self._check_memory(min(count, int(places.sum())), "ask for fewer")
        counts = np.minimum(rng.multinomial(min(count, 2**62), shares / shares.sum()), places)
        chunks: list[Segments] = []
        for recording, available, wanted in zip(recordings, places, counts, strict=True):
            starts = np.sort(rng.choice(available, wanted, replace=False))
            phones = labels_of(recording, None) if labels and wanted else None
            chunks += self.cut(recording, starts, phones)
        return Segments.concatenate(chunks)

    def cut(
        self, recording: Recording, starts: range | np.ndarray, labels: Labels | None = None
    ) -> Iterator[Segments]:
        """The segments that begin at the ascending sample positions `starts`."""
        frame = _frame(self.rate, self.window)
        span = frame + (self.context_frames - 1) * (frame // 2)
        before = (span - self.window) // 2
        # Beyond its ends a recording is silent, as it would be had its silence not been trimmed.
        padded = _padded(recording.blocks(), before, span)
        for first, excerpts in _excerpts(padded, starts, span):
            waveform = excerpts[:, before : before + self.window].copy()
            # The band limit rings on into digital silence, so the source says where that is.
            waveform[recording.is_silent(first, self.window)] = 0
            waveform[np.ptp(waveform, axis=1) < SILENT_RANGE] = 0
            time = recording.start + (first + self.window / 2) / self.rate
            yield Segments(
                waveform=waveform,
                context=self._log_spectrogram(excerpts, frame),
                time=time,
                gain=np.full(len(time), recording.gain),
                recording=_repeated(recording.name, len(time)),
                speaker=_repeated(recording.speaker, len(time)),
                phone=labels.at(time).astype(object) if labels else _repeated("", len(time)),
                rate=self.rate,
                whitening=self.whitening,
            )

    def _grid(self, recording: Recording, hop_ms: float | None) -> range:
        if hop_ms is not None and not 0.5 < hop_ms * self.rate / 1000 < math.inf:
            raise InputError(f"the hop must be at least one sample, {1000 / self.rate:g} ms")
        hop = self.window if hop_ms is None else round(hop_ms * self.rate / 1000)
        return range(0, recording.length - self.window + 1, min(hop, recording.length))

    def _check_memory(self, count: int, remedy: str) -> None:
        row = 4 * (self.window + self.context_frames * len(self.mel_filters)) + 40
        check_memory(f"{count:,} segments", 2 * row * count, remedy)  # As chunks, and joined.

    def warn_of_narrow_bands(self, recordings: list[Recording]) -> None:
        """One warning for a call, and one for a folder that is opened file by file."""
        if (training := _training_power(self)) is None:
            return
        hertz = np.fft.rfftfreq(self.window, 1 / self.rate)
        narrow = [
            (r, words)
            for r in recordings
            if r.power is not None and (words := narrow_band(r.power, training, hertz, self.rate))
        ]
        if not narrow:
            return
        (first, words), others = narrow[0], len(narrow) - 1
        message = f"{first.source.name}: {words}"
        if others:
            logger.warning("%s (as for %d more of the %d)", message, others, len(recordings))
        elif folder := first.file and first.file.searched:
            warn_once(f"{message} (said once for {folder})", topic=("band", folder))
        else:
            logger.warning("%s", message)

    def _log_spectrogram(self, excerpts: np.ndarray, frame: int) -> np.ndarray:
        taper = np.hanning(frame + 2)[1:-1].astype(np.float32)
        frames = sliding_window_view(excerpts, frame, axis=1)[:, :: frame // 2]
        n_fft = 2 * (self.mel_filters.shape[1] - 1)
        taper /= np.linalg.norm(taper)
        bands = [
            np.abs(scipy.fft.rfft(part * taper, n_fft)) ** 2 @ self.mel_filters.T
            for part in np.array_split(frames, len(frames) // 128 + 1)  # Parts fit in the cache.
        ]
        return np.log(np.concatenate(bands) + POWER_FLOOR).reshape(len(excerpts), -1)


@lru_cache(maxsize=2)  # Not on the instance, whose attributes make up a model's fingerprint.
def _training_power(front_end: FrontEnd) -> np.ndarray | None:
    learned = not np.array_equal(front_end.whitening, np.eye(front_end.window))
    return training_power(front_end.whitening) if learned else None


def _frame(rate: int, window: int) -> int:
    return max(window, round(LEAST_FRAME_SECONDS * rate))


def _mel_filters(rate: int, n_fft: int, bands: int) -> np.ndarray:
    """Triangles that each sum to 1, evenly spaced on HTK's mel scale, over the whole band."""
    edges = np.geomspace(700, 700 + rate / 2, bands + 2) - 700
    hertz = np.fft.rfftfreq(n_fft, 1 / rate)
    filters = np.array([np.interp(hertz, edges[i : i + 3], [0, 1, 0]) for i in range(bands)])
    return (filters / filters.sum(axis=1, keepdims=True).clip(1e-30)).astype(np.float32)


def _repeated(text: str, count: int) -> np.ndarray:
    return np.array([text], dtype=object).repeat(count)


def labels_of(recording: Recording, tier: str | None) -> Labels | None:
    """The labels beside a recording. They are optional, so unusable ones cost only a warning."""
    path, rate = recording.labels, recording.source.rate
    if path is None:
        return None
    try:
        return read_labels(path, rate=rate, duration=recording.extent.length / rate, tier=tier)
    except InputError as error:
        logger.warning("phones are left out: %s", error)
        return None


def _padded(blocks: Iterable[np.ndarray], before: int, after: int) -> Iterator[np.ndarray]:
    yield np.zeros(before)
    yield from blocks
    yield np.zeros(after)


def _excerpts(
    blocks: Iterator[np.ndarray], starts: range | np.ndarray, span: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Chunks of `starts` with the `span` samples from each, holding one block at a time."""
    held, offset = np.empty(0, np.float32), 0
    for index in range(0, len(starts), CHUNK):
        wanted = np.asarray(starts[index : index + CHUNK])
        excerpts, done = np.empty((len(wanted), span), np.float32), 0
        while True:
            ready = int(np.searchsorted(wanted, offset + len(held) - span, side="right"))
            if ready > done:
                excerpts[done:ready] = sliding_window_view(held, span)[wanted[done:ready] - offset]
                done = ready
            if done == len(wanted):
                break
            dropped = max(len(held) - span, 0)
            held = np.concatenate([held[dropped:], next(blocks)], dtype=np.float32)
            offset += dropped
        yield wanted, excerpts
