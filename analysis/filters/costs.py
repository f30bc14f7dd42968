"""The standard bases, and what held-out sound costs to code in any basis."""

import math

import numpy as np
import pywt
import scipy.fft
import xarray as xr
from jaxtyping import Float

from ...inference.learning.corpus import Corpus
from ...inference.learning.ica import fit_sources
from ...inference.learning.ica_ensembles import DITHER
from ...models.linear_fitted import LinearModel
from ..measures.components import directions
from ..measures.uncertainty import clustered_standard_error

WAVELET = "db4"
QUANTISER_STEP = math.sqrt(12) * DITHER
"""Rounding to this step adds as much noise as the dither. It shifts every cost alike."""


def fourier_basis(size: int) -> Float[np.ndarray, "lag source"]:
    """The cosines and sines of the discrete Fourier transform."""
    waves = np.fft.rfft(np.eye(size))
    return directions(np.c_[waves.real, waves.imag[:, 1 : (size + 1) // 2]])


def wavelet_basis(size: int) -> Float[np.ndarray, "lag source"]:
    """Daubechies' orthonormal, periodic wavelets with four vanishing moments."""
    coarse, details = np.eye(size), []
    while (count := coarse.shape[1]) >= 4:
        # An odd coefficient is set aside, so that the basis is complete at any size.
        paired, odd = np.split(coarse, [count - count % 2], axis=1)
        coarse, detail = pywt.dwt(paired, WAVELET, mode="periodization")
        details += [odd, detail]
    return np.hstack([coarse, *details[::-1]])


def standard_bases(waveform: Float[np.ndarray, "segment lag"]) -> dict[str, np.ndarray]:
    size = waveform.shape[1]
    return {
        "Fourier": fourier_basis(size),
        "cosine": scipy.fft.dct(np.eye(size), norm="ortho"),
        "wavelet": wavelet_basis(size),
        "PCA": np.linalg.eigh(waveform.T @ waveform.astype(float))[1],
    }


def coding_costs(bases: dict[str, np.ndarray], corpus: Corpus) -> xr.Dataset:
    """The bits a sample that the held-out sound takes in each set of basis functions.

    Every basis gets generalised Gaussian sources, fitted to the training sound. `excess` is the
    cost over that of the first basis, and `error` its standard error, clustered by recording.
    """
    bits = np.array([_bits(basis, corpus) for basis in bases.values()])
    excess = bits - bits[0]
    measures = {
        "cost": bits.mean(axis=1),
        "excess": excess.mean(axis=1),
        "error": clustered_standard_error(excess, corpus.held_out.recording),
    }
    return xr.Dataset(
        {name: ("basis", values, {"units": "bits a sample"}) for name, values in measures.items()},
        {"basis": list(bases)},
    )


def _bits(basis: np.ndarray, corpus: Corpus) -> Float[np.ndarray, " segment"]:
    A = directions(corpus.front_end.whitening @ basis).astype(np.float32)
    q, scale = map(np.asarray, fit_sources(A, corpus.train.x))
    nats = LinearModel(A, q, scale, corpus.front_end).log_likelihood(corpus.held_out)
    return -nats / (len(A) * math.log(2)) - math.log2(QUANTISER_STEP)
