"""Where waveforms lie in time and frequency, and how varied a set of components is."""

import numpy as np
import scipy.signal
import xarray as xr
from jaxtyping import Array, Float
from scipy.optimize import linear_sum_assignment

from ...inference.posterior.gaussians import fit_prior
from ...inference.runtime.compilation import compiled
from ...models import FittedModel
from ...models.joint import Joint
from ...sound import InputError

SPECTRUM_OVERSAMPLING = 8
DEAD_NORM = 1e-6


def power_spectra(
    waveforms: Float[np.ndarray, "lag component"], rate: float
) -> tuple[Float[np.ndarray, " frequency"], Float[np.ndarray, "frequency component"]]:
    """Frequencies in Hz, and each column's power spectrum, which sums to 1."""
    size = SPECTRUM_OVERSAMPLING * len(waveforms)
    power = np.abs(np.fft.rfft(waveforms, size, axis=0)) ** 2
    return np.fft.rfftfreq(size, 1 / rate), power / power.sum(axis=0)


def power_envelopes(
    waveforms: Float[np.ndarray, "lag component"], rate: float
) -> tuple[Float[np.ndarray, " lag"], Float[np.ndarray, "lag component"]]:
    """Times in seconds, and each column's squared Hilbert envelope, which sums to 1."""
    size = len(waveforms)
    # Padded, so that one end of the window does not wrap round to the other.
    power = np.abs(scipy.signal.hilbert(waveforms, 4 * size, axis=0)[:size]) ** 2
    return (np.arange(size) + 0.5) / rate, power / power.sum(axis=0)


def time_frequency_extent(waveforms: Float[np.ndarray, "lag component"], rate: float) -> xr.Dataset:
    """Each column's centre and width, in frequency (Hz) and in time (ms).

    A centre is the median of the power, and a width holds its middle half. Unlike moments, these
    are not pulled by a faint floor.
    """
    measures = {}
    for names, (axis, power), factor, units in (
        (("centre_frequency", "bandwidth"), power_spectra(waveforms, rate), 1, "Hz"),
        (("centre_time", "duration"), power_envelopes(waveforms, rate), 1000, "ms"),
    ):
        below = np.cumsum(power, axis=0) - power / 2
        low, middle, high = np.array([np.interp([0.25, 0.5, 0.75], c, axis) for c in below.T]).T
        for name, values in zip(names, (middle, high - low), strict=True):
            measures[name] = ("component", factor * values, {"units": units})
    return xr.Dataset(measures)


def density_components(model: FittedModel) -> Float[np.ndarray, "sparse density"]:
    """B. For a layer of your own, the Jacobian of log λ at the middle of its latents' prior.

    The columns follow the latents, with v first. One that acts only through others is zero.
    """
    if not model.layer:
        return model.B
    jacobian = np.asarray(_jacobian(model.joint))
    if jacobian.size and not np.linalg.norm(jacobian, axis=0).max() > DEAD_NORM:
        raise InputError(
            f"the layer {model.layer.name!r} has no B to show: its log λ has no slope at the "
            "middle of its prior"
        )
    return jacobian


@compiled()
def _jacobian(joint: Joint) -> Array:
    return joint.linearise(fit_prior(joint).mean)[1]


def effective_rank(B: Float[np.ndarray, "sparse density"]) -> float:
    """(Σs)² / Σs² over the singular values of B with unit columns."""
    singular = np.linalg.svd(directions(B), compute_uv=False)
    return float(singular.sum() ** 2 / (singular**2).sum())


def redundancy(B: Float[np.ndarray, "sparse density"]) -> float:
    """The mean absolute cosine between each column and the one most like it."""
    unit = directions(B)
    return float(np.abs(unit.T @ unit * (1 - np.eye(unit.shape[1]))).max(axis=0).mean())


def matched_cosines(matrix: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Each column's absolute cosine with its partner, when they pair off for the largest sum."""
    cosines = np.abs(directions(matrix).T @ directions(other))
    rows, columns = linear_sum_assignment(cosines, maximize=True)
    return np.bincount(rows, cosines[rows, columns], minlength=len(cosines))


def directions(matrix: np.ndarray) -> np.ndarray:
    """Unit columns. One that has decayed to nothing has no direction, and becomes zero."""
    norms = np.linalg.norm(matrix, axis=0)
    return matrix / np.where(norms > DEAD_NORM, norms, np.inf).astype(norms.dtype)
