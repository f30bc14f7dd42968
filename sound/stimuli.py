"""The classic stimuli of pitch research, at explicit levels.

Everything lies under 3.5 kHz, so that a model of 8 kHz speech receives all of it.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from .errors import InputError
from .memory import check_memory

RATE = 8000
SPEECH_LEVEL = 0.05
"""The RMS that stands for speech, and so 0 dB. Pass it as `level=` when cutting a stimulus."""

F0_RANGE = (30.0, 400.0)
TOP_HZ = 3500.0
HIGH_BAND_HZ = 2000.0
CARRIER_HZ = 2800.0
RIPPLE_ITERATIONS = 8
MIDDLE_HARMONICS = range(3, 8)
SHIFT = 0.25
_BYTES_PER_SAMPLE = 64


class Stimulus(NamedTuple):
    """Sound made here: a pair like any array of audio, but never warned of for its band."""

    samples: np.ndarray
    rate: int


def stimulus(
    name: str,
    f0: float,
    *,
    level_db: float = 0.0,
    seconds: float = 0.5,
    seed: int = 0,
) -> Stimulus:
    """One of `STIMULI`, as (samples, sample rate). It is steady, with no ramps.

    Args:
        name: The kind of stimulus.
        f0: Its fundamental frequency, modulation rate or inverse delay, in Hz.
        level_db: Its RMS, in dB above `SPEECH_LEVEL`.
        seconds: Its duration.
        seed: Fixes noise and random phases.
    """
    if name not in STIMULI:
        raise InputError(f"no stimulus is named {name!r}; there are: {'; '.join(STIMULI)}")
    if not F0_RANGE[0] <= f0 <= F0_RANGE[1]:
        raise InputError(f"f0 must be from {F0_RANGE[0]:g} to {F0_RANGE[1]:g} Hz, not {f0}")
    if not 1 / f0 <= seconds < math.inf:
        raise InputError(f"a stimulus must last at least one period, not {seconds} s")
    if not math.isfinite(level_db):
        raise InputError(f"the level must be a finite number of dB, not {level_db}")
    check_memory(f"{seconds:g} s of sound", seconds * RATE * _BYTES_PER_SAMPLE, "ask for less")
    time = np.arange(round(seconds * RATE)) / RATE
    samples = STIMULI[name](time, f0, np.random.default_rng(seed))
    rms = np.sqrt(np.mean(samples**2))
    return Stimulus(samples * SPEECH_LEVEL * 10 ** (level_db / 20) / rms, RATE)


def _complex_tone(
    time: np.ndarray,
    f0: float,
    rng: np.random.Generator,
    *,
    harmonics: range = range(1, int(TOP_HZ / F0_RANGE[0]) + 1),
    above_hz: float = 0.0,
    phase: str = "sine",
    shift: float = 0.0,
    falling: bool = False,
) -> np.ndarray:
    """Harmonics of equal or `falling` (1/n) amplitude, each moved by `shift` times f0."""
    n = np.array([n for n in harmonics if above_hz <= (n + shift) * f0 <= TOP_HZ])
    phases = {
        "sine": np.zeros(len(n)),
        "alternating": np.where(n % 2, 0, np.pi / 2),
        "random": rng.uniform(0, 2 * np.pi, len(n)),
    }[phase]
    samples = np.zeros(len(time))
    for number, start in zip(n, phases, strict=True):
        samples += np.sin(2 * np.pi * time * ((number + shift) * f0) + start) / (
            number if falling else 1
        )
    return samples


def _noise(time: np.ndarray, f0: float, rng: np.random.Generator) -> np.ndarray:
    return _filtered(rng.standard_normal(len(time)), lambda hz: hz <= TOP_HZ)


def _modulated_noise(time: np.ndarray, f0: float, rng: np.random.Generator) -> np.ndarray:
    """Full sinusoidal modulation, which leaves the long-term spectrum flat."""
    modulated = (1 + np.sin(2 * np.pi * f0 * time)) * rng.standard_normal(len(time))
    return _filtered(modulated, lambda hz: hz <= TOP_HZ)


def _rippled_noise(time: np.ndarray, f0: float, rng: np.random.Generator) -> np.ndarray:
    """Noise delayed by 1/f0 and added to itself, again and again ("add-same", with gain 1)."""
    noise = _noise(time, f0, rng)
    return _filtered(noise, lambda hz: (1 + np.exp(-2j * np.pi * hz / f0)) ** RIPPLE_ITERATIONS)


def _transposed_tone(time: np.ndarray, f0: float, rng: np.random.Generator) -> np.ndarray:
    """A carrier times a half-wave rectified sine, low-passed at a fifth of the carrier."""
    # The rectified sine's Fourier series, since rectifying samples would alias.
    angle, even = 2 * np.pi * f0 * time, np.arange(2, CARRIER_HZ / 5 / f0, 2)
    envelope = 1 + np.pi / 2 * np.sin(angle) - sum(np.cos(n * angle) * 2 / (n**2 - 1) for n in even)
    return envelope * np.sin(2 * np.pi * CARRIER_HZ * time)


def _filtered(samples: np.ndarray, gain: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    hz = np.fft.rfftfreq(len(samples), 1 / RATE)
    return np.fft.irfft(np.fft.rfft(samples) * gain(hz), len(samples))


_missing_fundamental = partial(_complex_tone, harmonics=MIDDLE_HARMONICS)
_unresolved = partial(_complex_tone, above_hz=HIGH_BAND_HZ)

STIMULI: dict[str, Callable[[np.ndarray, float, np.random.Generator], np.ndarray]] = {
    "full complex": partial(_complex_tone, falling=True),
    "full complex, random phase": partial(_complex_tone, falling=True, phase="random"),
    "pure tone": partial(_complex_tone, harmonics=range(1, 2)),
    "resolved complex": partial(_complex_tone, harmonics=range(1, 8)),
    "missing fundamental": _missing_fundamental,
    "missing fundamental, alternating phase": partial(_missing_fundamental, phase="alternating"),
    "shifted up": partial(_missing_fundamental, shift=SHIFT),
    "shifted down": partial(_missing_fundamental, shift=-SHIFT),
    "unresolved": _unresolved,
    "unresolved, random phase": partial(_unresolved, phase="random"),
    "unresolved, alternating phase": partial(_unresolved, phase="alternating"),
    "modulated noise": _modulated_noise,
    "iterated rippled noise": _rippled_noise,
    "transposed tone": _transposed_tone,
    "noise": _noise,
}
