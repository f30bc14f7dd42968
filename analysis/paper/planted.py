"""Density components of known kind, on which the tests for pitch units are set and checked."""

from collections import Counter
from dataclasses import replace

import numpy as np
import scipy.ndimage

from ...models import FittedModel
from ..measures.components import directions, power_envelopes, power_spectra
from ..measures.pitch_criteria import KINDS, LOW_FREQUENCY_HZ, peak_frequencies, pitch_units

LOCKED = "type-II AM, several low weights in phase"
MISMATCHED = "AM, low weights at another rate"
PITCHED = (*KINDS, LOCKED, MISMATCHED)
MIMICS = ("formant", "hat", "click", "onset", "smooth")
RATE_FOUND = "rate within 10%"
NOISE_SHARE = 0.3
NORM = 2.2
SMOOTH_NORMS = (8, 5, 3, 3, 3, 3, 3, 3, 3)
"""Of level, tilt and broad spectral shapes. These and `NORM` are as in a model of speech."""


def plant(A: np.ndarray, rate: float, kind: str, f0: float, rng: np.random.Generator) -> np.ndarray:
    """A column of B. It has the pitch `f0`, unless it is one of the `MIMICS`."""
    frequencies, spectra = power_spectra(A, rate)
    times, envelopes = power_envelopes(A, rate)
    high = (frequencies > rng.uniform(800, 1800)) @ spectra
    along_frequency = (frequencies - rng.uniform(200, 3000)) / rng.uniform(40, 250)
    along_time = (times - rng.uniform(0.003, 0.017)) / rng.uniform(0.0005, 0.002)

    def pulses(cycles: np.ndarray) -> np.ndarray:
        peaks = np.exp(rng.uniform(0.5, 3) * np.cos(2 * np.pi * cycles))
        return peaks / peaks.mean() - 1

    if kind == "harmonic":
        inside = (frequencies > f0 / 2) & (frequencies < f0 * (rng.integers(4, 11) + 0.5))
        b = (pulses(frequencies / f0) * inside) @ spectra
    elif kind in PITCHED:
        phase, peaks = rng.uniform(), peak_frequencies(A, rate)
        b = pulses(f0 * times + phase) @ envelopes * high
        if kind == "type-II AM":
            b[np.abs(peaks - f0).argmin()] = np.abs(b).max()
        elif kind in (LOCKED, MISMATCHED):
            hertz = f0 if kind == LOCKED else f0 * 1.6 ** (1 if f0 < 150 else -1)
            in_phase = (np.cos(2 * np.pi * (hertz * times + phase)) @ A) ** 2
            neighbours = np.exp(-(((frequencies - hertz) / 60) ** 2) / 2) @ spectra
            low = (in_phase / in_phase.max() - 0.3 * neighbours) * (peaks < LOW_FREQUENCY_HZ)
            b += low * np.abs(b).max() / (np.abs(low).max() + 1e-30)
    elif kind in ("formant", "hat"):
        surround = 1 - along_frequency**2 if kind == "hat" else 1
        b = (surround * np.exp(-(along_frequency**2) / 2)) @ spectra
    elif kind in ("click", "onset"):
        shape = np.exp(-(along_time**2) / 2) if kind == "click" else np.tanh(along_time)
        b = shape @ envelopes * high
    else:
        field = rng.standard_normal((len(frequencies), len(times)))
        widths = rng.uniform(40, 400) / frequencies[1], rng.uniform(0.001, 0.003) * rate
        b = ((scipy.ndimage.gaussian_filter(field, widths) @ envelopes) * spectra).sum(axis=0)
    return roughened(b, rng)


def roughened(b: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A unit column of either sign, with a share of its energy in noise, as a learned one has."""
    noise = directions(rng.standard_normal(len(b)))
    return rng.choice([-1, 1]) * (1 - NOISE_SHARE) ** 0.5 * directions(b) + NOISE_SHARE**0.5 * noise


def with_components(model: FittedModel, B: np.ndarray) -> FittedModel:
    return replace(model, B=B.astype("f4"), gist=model.gist.resized(B.shape[1], 0))


def planted_outcomes(model: FittedModel, rounds: int, seed: int = 0) -> dict[str, Counter]:
    """What `pitch_units` makes of each kind, planted over the model's A with f0 from 90 to 250 Hz.

    Each round plants a population of about the model's size, since a unit's response depends on
    the others. A counter has the kinds found, "residue", `RATE_FOUND` and the number "planted".
    """
    rng, names = np.random.default_rng(seed), PITCHED + MIMICS
    kinds = np.repeat(names, max(model.n_density // 12, 1))
    frequencies, spectra = power_spectra(model.A, model.rate)
    orders = np.arange(len(SMOOTH_NORMS))[:, None]
    shapes = np.cos(np.pi * orders * np.sqrt(frequencies / frequencies[-1])) @ spectra
    outcomes: dict[str, Counter] = {name: Counter() for name in names}
    for _ in range(rounds):
        f0s = rng.uniform(90, 250, len(kinds))
        columns = [plant(model.A, model.rate, k, f, rng) for k, f in zip(kinds, f0s, strict=True)]
        B = np.hstack([NORM * np.stack(columns, 1), directions(shapes.T) * SMOOTH_NORMS])
        units = pitch_units(with_components(model, B), seed)
        for j, (kind, f0) in enumerate(zip(kinds, f0s, strict=True)):
            outcomes[kind].update([str(units.kind.values[j]), "planted"])
            outcomes[kind]["residue"] += int(units.residue.values[j])
            outcomes[kind][RATE_FOUND] += int(abs(units.rate.values[j] / f0 - 1) < 0.1)
    return outcomes
