"""The speech from which readouts learn: filtered, in noise, and at other speeds and levels.

A readout that has met only clean speech has never had to do without the lowest harmonics.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np
import scipy.fft
import scipy.signal
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import distance_transform_edt

from ...models import FittedModel
from ...sound import InputError, Segments
from ...sound.blocks import band_limited
from ...sound.resynthesis import F0_RANGE, Utterance
from .speech import Voiced

MOST_SEGMENTS = 400_000
SEGMENTS_PER_FRAME = 16
EDGE_FRAMES = 2
"""The tracker stops short of the edges of voicing, so its f0 is carried on for so long."""
EXCERPT_SECONDS = 0.256
SEGMENTS_PER_EXCERPT = 12
SPEED_OCTAVES = 0.25
REVERBERANT_SHARE = 0.2
DECAY_SECONDS = (0.003, 0.02)
FILTERED_SHARE = 0.5
MOST_LOW_EDGE_HZ = 2400.0
LEAST_BAND_HZ = 500.0
NOISY_SHARE = 0.7
SNR_DB = (-8.0, 30.0)
TILT_DB = (2.0, 5.0)
"""The mean and standard deviation of the tilt that is added to the spectrum, for each octave."""


def varied_speech(
    model: FittedModel, utterances: Sequence[Utterance], count: int | None = None, seed: int = 0
) -> Voiced:
    """Voiced segments, from short excerpts that are each changed in their own way.

    By default their `count` grows with the speech, up to 400,000. They have no context for the
    gist, which a converged v does not need.
    """
    rng, window = np.random.default_rng(seed), len(model.A)
    size = scipy.fft.next_fast_len(max(round(EXCERPT_SECONDS * model.rate), 4 * window))
    places = [(u, time) for u in map(_with_edges, utterances) for time in u.time[~np.isnan(u.f0)]]
    count = count or min(SEGMENTS_PER_FRAME * len(places), MOST_SEGMENTS)
    waveforms, f0 = np.empty((count, window), np.float32), np.empty(count)
    offsets, done = np.linspace(0, window, 3), 0
    for index in rng.integers(len(places), size=count):
        utterance, centre = places[index]
        length = scipy.fft.next_fast_len(round(size * 2 ** (SPEED_OCTAVES * rng.uniform(-1, 1))))
        first, speed = round(centre * model.rate - length / 2), length / size
        excerpt = utterance.samples.take(np.arange(first, first + length), mode="clip")
        starts = rng.integers(size // 8, size - size // 8 - window, 2 * SEGMENTS_PER_EXCERPT)
        times = (first + speed * (starts[:, None] + offsets)) / model.rate
        labels = speed * np.interp(times, utterance.time, utterance.f0).mean(axis=1)
        kept = np.flatnonzero((labels >= F0_RANGE[0]) & (labels <= F0_RANGE[1]))
        kept = kept[: min(SEGMENTS_PER_EXCERPT, count - done)]
        rows, done = slice(done, done + len(kept)), done + len(kept)
        changed = _changed(excerpt, size, model.rate, rng)
        waveforms[rows], f0[rows] = sliding_window_view(changed, window)[starts[kept]], labels[kept]
        if done == count:
            break
    if not done:
        raise InputError("no segment of the speech is voiced throughout")
    blank = model.segments(utterances[0].audio)[:1]
    return Voiced(_as_segments(waveforms[:done], blank), f0[:done])


def _with_edges(utterance: Utterance) -> Utterance:
    distance, (nearest,) = distance_transform_edt(np.isnan(utterance.f0), return_indices=True)
    return replace(utterance, f0=np.where(distance <= EDGE_FRAMES, utterance.f0[nearest], np.nan))


def _changed(excerpt: np.ndarray, size: int, rate: int, rng: np.random.Generator) -> np.ndarray:
    """Resampled to `size` samples, tilted, at times reverberant, band-passed or in noise."""
    hertz = np.fft.rfftfreq(size, 1 / rate) + 1
    spectrum = scipy.fft.rfft(excerpt)[: len(hertz)] * size / len(excerpt)
    spectrum = np.pad(spectrum, (0, len(hertz) - len(spectrum)))
    power = np.vdot(spectrum, spectrum).real
    spectrum = spectrum * (1 + hertz / 300) ** (rng.normal(*TILT_DB) / 6)
    if rng.random() < REVERBERANT_SHARE:
        decay = np.exp(-np.arange(size) / rate / rng.uniform(*DECAY_SECONDS))
        spectrum *= scipy.fft.rfft(decay * rng.standard_normal(size))
    level_db = rng.normal(0, 5)
    if rng.random() < FILTERED_SHARE:
        low = rng.uniform(0, min(MOST_LOW_EDGE_HZ, 0.3 * rate)) * rng.choice([0.3, 1])
        high = low + LEAST_BAND_HZ * 2 ** rng.uniform(0, 3)
        order = 2 ** rng.uniform(2, 6)
        spectrum *= np.exp(-np.logaddexp(0, order * np.log(np.maximum(low / hertz, hertz / high))))
        level_db = rng.uniform(-35, 3)
    spectrum *= np.sqrt(power / (np.vdot(spectrum, spectrum).real + 1e-30))
    if rng.random() < NOISY_SHARE:
        noise = rng.standard_normal(2 * len(hertz)).view(complex)
        noise *= (1 + hertz / 300) ** -max(rng.normal(0, 0.7), 0)
        gain = 10 ** (-rng.uniform(*SNR_DB) / 20) * np.sqrt(power / np.vdot(noise, noise).real)
        spectrum += gain * noise
    spectrum *= _band_limit(size, rate)
    return 10 ** (level_db / 20) * scipy.fft.irfft(spectrum, size)


@cache
def _band_limit(size: int, rate: int) -> np.ndarray:
    """The gain of the front end's low-pass at each frequency."""
    click = scipy.signal.unit_impulse(size, "mid")
    return np.abs(
        scipy.fft.rfft(np.concatenate(list(band_limited(iter([click]), rate, rate))), size)
    )


def _as_segments(waveform: np.ndarray, blank: Segments) -> Segments:
    shared = ("context", "time", "gain", "recording", "speaker", "phone")
    rows = {name: getattr(blank, name) for name in shared}
    repeated: dict = {
        n: np.broadcast_to(row, (len(waveform), *row.shape[1:])) for n, row in rows.items()
    }
    return replace(blank, waveform=waveform, **repeated)
