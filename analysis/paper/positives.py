"""Could a measure have seen what the paper claims? Each meets an effect that was planted."""

from typing import NamedTuple

import numpy as np
import xarray as xr

from ...models import FittedModel
from ..measures.code_measures import sparseness
from ..measures.modulation import (
    PAPER_BOUND,
    centres_of_mass,
    component_modulation,
    joint_share,
    modulation_match,
    spectrograms,
)
from ..measures.phones import PHONES, separation
from ..measures.trajectories import roughness
from .planted import roughened, with_components

COUNT = 240
POINTS = 600


class Positive(NamedTuple):
    """A measure's value where the effect was planted, and where it was not."""

    measure: str
    planted: str
    present: float
    absent: float


def planted_positives(model: FittedModel, speech: xr.DataArray, seed: int = 0) -> list[Positive]:
    rng = np.random.default_rng(seed)
    return [*_ripples(model, speech, rng), _sparse_codes(rng), _smooth_path(rng), _sheet(rng)]


def _ripples(model: FittedModel, speech: xr.DataArray, rng: np.random.Generator) -> list[Positive]:
    power = spectrograms(model.A.T, model.rate)

    def spectra(spectral: np.ndarray, temporal: np.ndarray) -> xr.DataArray:
        """Of components that ripple at so many cycles/kHz and Hz."""
        cycles = spectral[:, None, None] * power.frequency.values[:, None] / 1000
        cycles = cycles + temporal[:, None, None] * power.time.values + rng.random((COUNT, 1, 1))
        columns = np.einsum("dft,sft->ds", np.cos(2 * np.pi * cycles), power.values)
        B = np.stack([roughened(b, rng) for b in columns], axis=1)
        return component_modulation(with_components(model, B))

    slow, fast = rng.uniform(0, 50, COUNT), rng.uniform(80, 200, COUNT)
    broad, fine = rng.uniform(0.2, 0.7, COUNT), rng.uniform(1.2, 2.2, COUNT)
    half = np.arange(COUNT) % 2 == 0
    near, far, high = spectra(broad, slow), spectra(fine, fast), spectra(fine, slow)
    star = spectra(np.where(half, fine, broad), np.where(half, slow, fast))
    cloud = spectra(rng.uniform(0.2, 2.2, COUNT), rng.uniform(0, 200, COUNT))

    def under(population: xr.DataArray) -> float:
        return float((centres_of_mass(population).spectral < PAPER_BOUND).mean())

    def power_at(population: xr.DataArray) -> float:
        return modulation_match(population, speech)["power_at_centres_db"]

    return [
        Positive(
            f"Share of centres under {PAPER_BOUND} cycles/kHz",
            "Ripples of 0.2 to 0.7 cycles/kHz; or of 1.2 to 2.2",
            under(near),
            under(high),
        ),
        Positive(
            "Share in the top third of both modulations",
            "Ripples that are fine or fast, never both; or of independent rates",
            joint_share(centres_of_mass(star)),
            joint_share(centres_of_mass(cloud)),
        ),
        Positive(
            "Speech power at the centres (dB)",
            "Broad and slow ripples, as in speech; or fine and fast ones",
            power_at(near),
            power_at(far),
        ),
    ]


def _sparse_codes(rng: np.random.Generator) -> Positive:
    codes = rng.laplace(size=(POINTS, 50))
    fewer, more = (sparseness(codes * (rng.random(codes.shape) < share)) for share in (0.45, 0.5))
    return Positive("Sparseness", "Codes with 45% of their entries active; or 50%", fewer, more)


def _smooth_path(rng: np.random.Generator) -> Positive:
    path = np.sin(2 * np.pi * np.arange(480)[:, None] / 80 + rng.uniform(0, 7, 50))
    return Positive(
        "Roughness",
        "A loop once in 80 samples; or its points in a random order",
        roughness(path),
        roughness(rng.permutation(path)),
    )


def _sheet(rng: np.random.Generator) -> Positive:
    """On a flat sheet, the LLE's neighbour count should hardly matter."""
    places = rng.random((2, POINTS, 2))
    phones = (places[..., 0] * PHONES).astype(int)
    flat = places @ rng.normal(size=(2, 50))
    curved = np.sin(flat + rng.uniform(0, 7, 50))
    known, unknown = ({"flat": flat[side], "curved": curved[side]} for side in (0, 1))
    moves = np.ptp(separation(known, unknown, phones[0], phones[1]).embedded.values, axis=1)
    return Positive(
        "Range of accuracy over neighbour counts",
        "Six classes on a flat sheet; or on a curved one",
        *moves,
    )
