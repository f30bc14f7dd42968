"""Models that should have no pitch units, or none that need the glottal pulses."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...inference.learning.corpus import load_corpus
from ...inference.learning.phases import with_random_B
from ...models import FittedModel
from ...sound import Segments
from ...sound.recordings import Recording
from ...sound.short_time import istft, stft
from ...sound.stimuli import Stimulus
from .study import Source, kept_fit

SECONDS = 600
MOST_SEGMENTS = 40_000
SCRAMBLED_SECONDS = 0.064
"""Long enough to keep the harmonics of a low voice apart."""


class Null(NamedTuple):
    """What B is learned from. Speech's own A is the harder control: it may have a pitch itself."""

    sound: str
    keep_A: bool

    @property
    def name(self) -> str:
        return self.sound + ", on speech's A" * self.keep_A


NOISE, SCRAMBLED, SHUFFLED = "speech-shaped noise", "phase-scrambled speech", "shuffled B"


def shuffled(model: FittedModel, seed: int) -> FittedModel:
    """B's weights, given to the wrong sparse components. Norms and angles stay as they are."""
    return replace(model, B=np.random.default_rng(seed).permutation(model.B))


def speech_shaped_noise(segments: Segments, seconds: float, seed: int = 0) -> np.ndarray:
    """Steady Gaussian noise with the segments' mean power spectrum."""
    window, length = segments.waveform.shape[1], round(seconds * segments.rate)
    power = (np.abs(np.fft.rfft(segments.waveform * np.hanning(window))) ** 2).mean(axis=0)
    gain = np.sqrt(np.interp(np.fft.rfftfreq(length), np.fft.rfftfreq(window), power))
    white = np.random.default_rng(seed).standard_normal(length)
    return np.fft.irfft(np.fft.rfft(white) * gain, length).astype(np.float32)


def phase_scrambled(samples: np.ndarray, rate: int, rng: np.random.Generator) -> np.ndarray:
    """The same harmonics and formants, no longer in step with each other, and so with no pulses."""
    hop = round(SCRAMBLED_SECONDS * rate / 4)
    spectra = np.abs(stft(samples, 4 * hop, hop))
    phases = np.exp(2j * np.pi * rng.random(spectra.shape))
    return istft(spectra * phases, 4 * hop, hop, len(samples)).astype(np.float32)


def learn_null(
    source: Source, base: FittedModel, seed: int, null: Null, folder: Path
) -> FittedModel:
    if null.sound == NOISE:
        sounds = [speech_shaped_noise(source.load().held_out, SECONDS, seed)]
    else:
        sounds = _scrambled_share(source.load().seen, np.random.default_rng(seed))
    count, freeze = min(source.settings.n_segments, MOST_SEGMENTS), "A" if null.keep_A else ""
    changes: dict = {"seed": seed, "n_segments": count, "freeze": freeze}
    settings = replace(source.settings, **changes)
    audio = [Stimulus(samples, base.rate) for samples in sounds]
    corpus = load_corpus(audio, settings, front_end=base.front_end if null.keep_A else None)
    start = with_random_B(base, seed) if null.keep_A else None
    return kept_fit(corpus, settings, base.priors, start, folder)


def _scrambled_share(recordings: list[Recording], rng: np.random.Generator) -> list[np.ndarray]:
    """Recordings in a random order, until there is enough. A long one gives only its opening."""
    sounds, left = [], float(SECONDS)
    longest = max(SECONDS / len(recordings), 20)
    for index in rng.permutation(len(recordings)):
        if left <= 0:
            break
        recording = recordings[index]
        sounds.append(phase_scrambled(opening(recording, longest), recording.rate, rng))
        left -= len(sounds[-1]) / recording.rate
    return sounds


def opening(recording: Recording, seconds: float) -> np.ndarray:
    """The first samples, without reading the rest."""
    blocks, count = [], round(seconds * recording.rate)
    for block in recording.blocks():
        blocks.append(block)
        if sum(map(len, blocks)) >= count:
            break
    return np.concatenate(blocks)[:count]
