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
    return [*_ripples(model, speech, rng), _sparse_codes(rng), _smooth_path(rng), _clusters(rng)]


def independent_ripples(model: FittedModel, seed: int = 0) -> FittedModel:
    """The control for a star: components whose spectral and temporal rates are independent."""
    rng = np.random.default_rng(seed)
    return _rippled(model, rng.uniform(0.2, 2.2, COUNT), rng.uniform(0, 200, COUNT), rng)


def _rippled(
    model: FittedModel, spectral: np.ndarray, temporal: np.ndarray, rng: np.random.Generator
) -> FittedModel:
    """With components that ripple at so many cycles/kHz and Hz."""
    power = spectrograms(model.A.T, model.rate)
    cycles = spectral[:, None, None] * power.frequency.values[:, None] / 1000
    cycles = cycles + temporal[:, None, None] * power.time.values + rng.random((COUNT, 1, 1))
    columns = np.tensordot(np.cos(2 * np.pi * cycles), power.values, ((1, 2), (1, 2)))
    return with_components(model, np.stack([roughened(b, rng) for b in columns], axis=1))


def _ripples(model: FittedModel, speech: xr.DataArray, rng: np.random.Generator) -> list[Positive]:
    def spectra(spectral: np.ndarray, temporal: np.ndarray) -> xr.DataArray:
        return component_modulation(_rippled(model, spectral, temporal, rng))

    slow, fast = rng.uniform(0, 50, COUNT), rng.uniform(80, 200, COUNT)
    broad, fine = rng.uniform(0.2, 0.7, COUNT), rng.uniform(1.2, 2.2, COUNT)
    half = np.arange(COUNT) % 2 == 0
    near, far, high = spectra(broad, slow), spectra(fine, fast), spectra(fine, slow)
    star = spectra(np.where(half, fine, broad), np.where(half, slow, fast))
    cloud = component_modulation(independent_ripples(model))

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


def _clusters(rng: np.random.Generator) -> Positive:
    places = rng.random((2, POINTS, 2))
    phones = (places[..., 0] * PHONES).astype(int)
    apart = rng.normal(size=(PHONES, 50))[phones] + rng.normal(0, 0.5, (2, POINTS, 50))
    strips = places @ rng.normal(size=(2, 50))
    known, unknown = ({"apart": apart[side], "strips": strips[side]} for side in (0, 1))
    moves = np.ptp(separation(known, unknown, phones[0], phones[1]).embedded.values, axis=1)
    return Positive(
        "Range of accuracy over neighbour counts",
        "Six distinct clusters; or six strips of one sheet",
        *moves,
    )
