"""Models learned on speech-shaped noise, in which no pitch unit should be found."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from ...inference.learning.corpus import load_corpus
from ...inference.learning.phases import with_random_B
from ...models import FittedModel
from ...sound import Segments
from .study import Source, kept_fit

SECONDS = 600
MOST_SEGMENTS = 40_000


def speech_shaped_noise(segments: Segments, seconds: float, seed: int = 0) -> np.ndarray:
    """Steady Gaussian noise with the segments' mean power spectrum."""
    window, length = segments.waveform.shape[1], round(seconds * segments.rate)
    power = (np.abs(np.fft.rfft(segments.waveform * np.hanning(window))) ** 2).mean(axis=0)
    gain = np.sqrt(np.interp(np.fft.rfftfreq(length), np.fft.rfftfreq(window), power))
    white = np.random.default_rng(seed).standard_normal(length)
    return np.fft.irfft(np.fft.rfft(white) * gain, length).astype(np.float32)


def learn_on_noise(
    source: Source, base: FittedModel, seed: int, keep_A: bool, folder: Path
) -> FittedModel:
    """With `keep_A`, only B learns: a harder control, as speech's A may have a pitch of its own."""
    noise = speech_shaped_noise(source.load().held_out, SECONDS, seed)
    count = min(source.settings.n_segments, MOST_SEGMENTS)
    settings = replace(source.settings, seed=seed, n_segments=count, freeze="A" if keep_A else "")
    corpus = load_corpus((noise, base.rate), settings, front_end=base.front_end if keep_A else None)
    start = with_random_B(base, seed) if keep_A else None
    return kept_fit(corpus, settings, base.priors, start, folder)
