"""Posterior estimates of sound under known extra noise: denoising, and filling in gaps."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jaxtyping import Array, Float

from ...models import FittedModel
from ...models.joint import Joint
from ...sound import InputError, Segments
from ..alignment import labelled
from ..coding.starts import prior_on_v
from ..latents import dimensions, named_latents
from ..runtime.batches import in_batches
from ..runtime.compilation import compiled, double_precision
from . import propagation
from .gaussians import Gaussian, fit_prior
from .propagation import Segment

BATCH = 4
GAP_DRAWS = 12
_GAP_VARIANCE = 1e4


def denoise(
    model: FittedModel,
    segments: Segments,
    noise: float | Float[np.ndarray, "lag lag"] = 0.0,
    *,
    gist_prior: bool = False,
) -> xr.Dataset:
    """Approximate posterior means of the layer's latents, u and the clean, whitened x.

    `segments.to_sound(result.x)` overlap-adds the last into a recording. With no noise, this is a
    quick posterior mean of the codes, at about a hundredth of the cost of sampling.

    Args:
        model: The fitted model. One learned by marginal likelihood denoises best.
        segments: The noisy segments.
        noise: The noise in the audio as it was given, with full scale at 1, at the model's rate:
            the RMS of white noise, or the covariance of one window.
        gist_prior: Centre the prior on v at the gist's prediction.
    """
    segments = model.segments(segments)
    joint, locations = prior_on_v(model, segments, gist_prior)
    covariance = whitened_noise(model.front_end.whitening, noise)
    run = partial(double_precision(_denoise), joint, fit_prior(joint), covariance)
    x, u, v = in_batches(run, segments.x, locations, segments.gain, size=BATCH)
    found = {"x": x, "u": u} | named_latents(joint, v)
    means = {name: (("segment", *dimensions(name, a.ndim - 1)), a) for name, a in found.items()}
    return labelled(xr.Dataset(means), segments, model)


def whitened_noise(whitening: np.ndarray, noise: float | np.ndarray) -> np.ndarray:
    """Whitening colours noise: white noise of RMS σ gets the covariance σ²WWᵀ."""
    covariance = np.asarray(noise, float) if np.ndim(noise) else noise**2 * np.eye(len(whitening))
    fits = covariance.shape == whitening.shape and np.isfinite(covariance).all()
    if not (fits and np.linalg.eigvalsh(covariance)[0] >= -1e-9 * np.trace(covariance)):
        raise InputError(f"the noise must be an RMS, or a covariance of shape {whitening.shape}")
    return whitening @ covariance @ whitening


def predict_gap(
    model: FittedModel, segments: Segments, gap: slice, seed: int = 0
) -> tuple[Float[np.ndarray, "segment draw gap"], Float[np.ndarray, "segment draw gap"]]:
    """Predict the waveform in a gap from the rest of each segment, as a mixture of Gaussians.

    Returns the means and standard deviations, one pair for each draw of v.
    """
    segments, whitening = model.segments(segments), model.front_end.whitening
    masked = segments.waveform.copy()
    masked[:, gap] = 0
    draws = np.random.default_rng(seed).standard_normal((GAP_DRAWS, model.n_density))
    given = model.joint, fit_prior(model.joint), whitening[gap], draws
    return in_batches(
        partial(double_precision(_predict_gap), *given), masked @ whitening, size=BATCH
    )


@compiled()
def _denoise(
    joint: Joint, prior: Gaussian, covariance: Array, x: Array, locations: Array, gains: Array
) -> tuple[Array, Array, Array]:
    def one(item: tuple) -> tuple:
        segment = Segment(item[0], item[2] ** 2 * covariance)
        state, moments, _ = propagation.solve(
            joint.located(item[1]), prior.shifted(item[1]), segment
        )
        return segment.x - segment.added_noise @ moments.surprise, moments.u_mean, state.v

    return jax.lax.map(one, (x, locations, gains))


@compiled()
def _predict_gap(joint: Joint, prior: Gaussian, rows: Array, draws: Array, x: Array) -> tuple:
    """A gap is noise of vast variance, which here has happened to cancel the samples."""

    def one(x: Array) -> tuple:
        segment = Segment(x, _GAP_VARIANCE * rows.T @ rows)
        state, _, curvature = propagation.solve(joint, prior, segment)

        def given(v: Array) -> tuple:
            moments = propagation.condition(joint, segment, state.sites, v)
            known = ((moments.inverse_root @ rows.T) ** 2).sum(axis=0)
            variance = _GAP_VARIANCE * (1 - _GAP_VARIANCE * known)
            return -_GAP_VARIANCE * rows @ moments.surprise, jnp.sqrt(variance)

        return jax.lax.map(given, state.v + draws @ curvature.posterior.axes)

    return jax.lax.map(one, x)
