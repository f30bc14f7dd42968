"""Classify density components as harmonic, type-I AM, type-II AM or none.

The criteria were fixed on planted components before any learned one was classified.
"""

from itertools import product
from typing import NamedTuple

import numpy as np
import scipy.linalg
import scipy.signal
import scipy.stats
import xarray as xr
from jaxtyping import Float

from ...models import FittedModel
from ...sound import InputError
from .components import density_components, directions, power_envelopes, power_spectra
from .residue import residue_curves, residue_test

KINDS = ("harmonic", "type-I AM", "type-II AM")
RATES_HZ = np.geomspace(60, 400, 128)  # Wider than the voice range that the paper claims.
LEAST_SHARE = 0.2
LEAST_LOBES = {"harmonic": 4.5, "AM": 3.0}
FALSE_DISCOVERY_RATE = 0.05
SURROGATES = 999
LOW_FREQUENCY_HZ = 500.0
RATE_TOLERANCE = 0.25
LEAST_LOW_WEIGHT = 0.5
LEAST_LOW_DEVIATIONS = 3.5
_SMOOTHNESS_BLOCK = 32


class _Family(NamedTuple):
    """Periodic profiles along frequency or time, and the sparse components that they weigh."""

    power: Float[np.ndarray, "point sparse"]
    profiles: Float[np.ndarray, "template point"]
    members: Float[np.ndarray, "template sparse"]
    rates: Float[np.ndarray, " template"]

    def templates(self) -> Float[np.ndarray, "sparse template"]:
        return (self.profiles @ self.power * self.members).T

    def lobes(self, index: int, weights: np.ndarray) -> float:
        """Over how many half-cycles the match spreads. One bump has few, however well it fits."""
        profile = self.profiles[index]
        match = profile * (self.power @ (weights * self.members[index]))
        lobes = np.bincount(np.cumsum(np.diff(np.sign(profile), prepend=0) != 0), match)
        return float(lobes.sum() ** 2 / ((lobes**2).sum() + 1e-30))


def pitch_units(model: FittedModel, seed: int = 0) -> xr.Dataset:
    """Each density component's `kind`, its f0 or modulation `rate`, and the evidence for them.

    With its smooth trend taken out, a component is matched with harmonic combs along frequency and
    with sinusoids along time above 1 kHz. The better match counts if it holds a fifth of the
    component's energy (`share`), repeats (`lobes`), and beats surrogates of equal smoothness (`p`)
    at a false discovery rate of 5%. An AM unit is of type II if its strongest weight under 500 Hz
    is at least half its modulation's, stands 3.5 deviations out from the other low weights, and
    lies within 25% of the modulation rate.

    `residue` tests for type II by a unit's responses, whatever its weights. It is true if the
    `envelope_rate` at which unresolved harmonics swing v most, and the `tone_rate` at which a pure
    tone drives it most, lie within three semitones. Each is NaN where its curve has no clear peak.
    """
    if not model.n_density:
        raise InputError("the model has no density components to classify")
    by_weights = classify(model.A, density_components(model), model.rate, seed)
    return by_weights.assign(residue_test(residue_curves(model, seed)))


def classify(A: np.ndarray, B: np.ndarray, rate: float, seed: int = 0) -> xr.Dataset:
    families = {"harmonic": _combs(A, rate), "AM": _modulations(A, rate)}
    trend = _trend_basis(A, rate)
    templates = np.hstack([family.templates() for family in families.values()])
    templates = directions(templates - trend @ (trend.T @ templates)).astype(np.float32)
    owners = [(name, i) for name, family in families.items() for i in range(len(family.rates))]
    modes, rng = smoothness_modes(A), np.random.default_rng(seed)

    rows = []
    for b in directions(B).T:
        detail = b - trend @ (trend.T @ b)
        shares = (detail @ templates) ** 2
        name, index = owners[shares.argmax()]
        family, p = families[name], 1.0
        lobes = family.lobes(index, detail)
        if shares.max() >= LEAST_SHARE and lobes >= LEAST_LOBES[name]:
            null = surrogates(detail, modes, SURROGATES, rng).astype(np.float32) @ templates
            p = (1 + ((null**2).max(axis=1) >= shares.max()).sum()) / (1 + SURROGATES)
        if name == "AM":
            locked = _has_low_partner(A, b, rate, family.rates[index], family.members[index])
            name = KINDS[2] if locked else KINDS[1]
        rows.append((name, family.rates[index], shares.max(), lobes, p))

    kind, rates, share, n_lobes, p_values = map(np.array, zip(*rows, strict=True))
    found = scipy.stats.false_discovery_control(p_values) <= FALSE_DISCOVERY_RATE
    columns = {"kind": np.where(found, kind, "none"), "rate": np.where(found, rates, np.nan)}
    columns |= {"share": share, "lobes": n_lobes, "p": p_values}
    units = xr.Dataset({name: ("density_component", values) for name, values in columns.items()})
    units["rate"].attrs["units"] = "Hz"
    return units


def count_kinds(units: xr.Dataset) -> dict[str, int]:
    """How many units are of each kind by their weights, and how many pass the response test."""
    counts = {kind: int((units.kind == kind).sum()) for kind in KINDS}
    return counts | {"residue": int(units.residue.sum())}


def smoothness_modes(A: np.ndarray) -> Float[np.ndarray, "sparse mode"]:
    """Patterns over the sparse components, from smooth to rough in time and frequency."""
    analytic = directions(scipy.signal.hilbert(A, 2 * len(A), axis=0))
    overlap = np.abs(analytic.conj().T @ analytic) ** 2  # Blind to phase.
    return np.linalg.eigh(np.diag(overlap.sum(axis=0)) - overlap)[1]


def surrogates(
    weights: np.ndarray, modes: np.ndarray, count: int, rng: np.random.Generator
) -> Float[np.ndarray, "surrogate sparse"]:
    """Random patterns with the energy of `weights` at each level of smoothness."""
    blocks = np.array_split(modes, max(len(modes) // _SMOOTHNESS_BLOCK, 1), axis=1)
    total = np.zeros((len(modes), count))
    for block in blocks:
        random = directions(rng.standard_normal((block.shape[1], count)))
        total += np.linalg.norm(weights @ block) * block @ random
    return total.T


def peak_frequencies(A: np.ndarray, rate: float) -> np.ndarray:
    frequencies, spectra = power_spectra(A, rate)
    return frequencies[spectra.argmax(axis=0)]


def _combs(A: np.ndarray, rate: float) -> _Family:
    frequencies, spectra = power_spectra(A, rate)
    f0, first, count = np.array(list(product(RATES_HZ, (1, 2, 3, 5, 8), (3, 4, 6, 9, 14)))).T
    number = frequencies / f0[:, None]
    inside = (number >= first[:, None] - 0.25) & (number < (first + count)[:, None] - 0.25)
    members = np.broadcast_to(1.0, (len(f0), A.shape[1]))
    return _Family(spectra, inside * np.cos(2 * np.pi * number), members, f0)


def _modulations(A: np.ndarray, rate: float) -> _Family:
    times, envelopes = power_envelopes(A, rate)
    bands = _band_shares(A, rate, [(1000, np.inf), (1000, 2500), (2000, np.inf)])
    phases = np.arange(6) * np.pi / 6
    am, phase, band = np.array(list(product(RATES_HZ, phases, range(len(bands))))).T
    profiles = np.cos(2 * np.pi * am[:, None] * times + phase[:, None])
    return _Family(envelopes, profiles, bands[band.astype(int)], am)


def _band_shares(A: np.ndarray, rate: float, bands: list[tuple[float, float]]) -> np.ndarray:
    frequencies, spectra = power_spectra(A, rate)
    return np.array([(low <= frequencies) & (frequencies < high) for low, high in bands]) @ spectra


def _trend_basis(A: np.ndarray, rate: float) -> Float[np.ndarray, "sparse trend"]:
    """Level, spectral shape up to 1 cycle/kHz, and a rise or fall over the window."""
    frequencies, spectra = power_spectra(A, rate)
    times, envelopes = power_envelopes(A, rate)
    ripples = np.cos(2 * np.pi * np.outer(np.arange(0, 1.001e-3, 1 / rate), frequencies))
    ramp = (times - times.mean()) @ envelopes
    return scipy.linalg.orth(np.vstack([ripples @ spectra, ramp / np.abs(ramp).max()]).T)


def _has_low_partner(
    A: np.ndarray, b: np.ndarray, rate: float, modulation: float, members: np.ndarray
) -> bool:
    peaks = peak_frequencies(A, rate)
    low = np.flatnonzero(peaks < LOW_FREQUENCY_HZ)
    if not low.size:
        return False
    strongest = low[np.abs(b[low]).argmax()]
    strong = abs(b[strongest]) >= max(
        LEAST_LOW_WEIGHT * np.quantile(np.abs(b * members), 0.95),
        LEAST_LOW_DEVIATIONS * scipy.stats.median_abs_deviation(b[low], scale="normal"),
    )
    return bool(strong and abs(peaks[strongest] / modulation - 1) <= RATE_TOLERANCE)
