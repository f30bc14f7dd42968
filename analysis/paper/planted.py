"""Density components of known kind, on which the criteria for pitch units are set and checked."""

from collections import Counter

import numpy as np
import scipy.ndimage

from ..measures.components import directions, power_envelopes, power_spectra
from ..measures.pitch_criteria import classify, peak_frequencies

PLANTED = ("harmonic", "type-I AM", "type-II AM", "formant", "hat", "click", "onset", "smooth")
NOISE_SHARE = 0.3


def plant(A: np.ndarray, rate: float, kind: str, f0: float, rng: np.random.Generator) -> np.ndarray:
    """A column of B. Only the first three kinds have a pitch; the rest are what could mimic one."""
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
    elif kind.endswith("AM"):
        b = pulses(f0 * times + rng.uniform()) @ envelopes * high
        if kind == "type-II AM":
            b[np.abs(peak_frequencies(A, rate) - f0).argmin()] = np.abs(b).max()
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
    noise = directions(rng.standard_normal(len(b)))
    return rng.choice([-1, 1]) * (1 - NOISE_SHARE) ** 0.5 * directions(b) + NOISE_SHARE**0.5 * noise


def planted_outcomes(A: np.ndarray, rate: float, count: int, seed: int = 0) -> dict[str, Counter]:
    """How `count` components of each planted kind are classified, with f0 from 90 to 250 Hz.

    "rate within 10%" counts those whose f0 is found, too.
    """
    rng = np.random.default_rng(seed)
    kinds, f0s = np.repeat(PLANTED, count), rng.uniform(90, 250, len(PLANTED) * count)
    B = np.stack([plant(A, rate, kind, f0, rng) for kind, f0 in zip(kinds, f0s, strict=True)], 1)
    units = classify(A, B, rate, seed)
    outcomes = {kind: Counter(units.kind.values[kinds == kind].tolist()) for kind in PLANTED}
    for kind in PLANTED[:3]:
        close = np.abs(units.rate.values / f0s - 1) < 0.1
        outcomes[kind]["rate within 10%"] = int(close[kinds == kind].sum())
    return outcomes
