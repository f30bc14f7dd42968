"""Gaussian mixtures that a hierarchical model has to beat."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol, Self

import jax
import numpy as np
from jaxtyping import Array, Float
from scipy.linalg import toeplitz
from scipy.special import logsumexp, softmax
from sklearn.cluster import KMeans
from tqdm import trange

from ...inference.floor import with_floor
from ...inference.learning.corpus import Corpus, load_corpus
from ...inference.learning.fit import fit_corpus
from ...inference.learning.settings import resolve_settings
from ...inference.posterior.denoising import whitened_noise
from ...inference.runtime.batches import in_batches
from ...inference.runtime.compilation import compiled
from ...models import FittedModel, Priors
from ...sound import Audio, Segments, Speakers

MIXTURE_COMPONENTS = 64
MIXTURE_ITERATIONS = 20
LEAST_GAIN = 1e-4
"""In nats a held-out sample. An iteration that gains less is the last."""
SCALES = 256
PSEUDO_SEGMENTS = 20
MARGINAL_STEPS = 300


class Density(Protocol):
    """Anything that `compare` can hold a model against."""

    def log_likelihood(self, segments: Segments) -> np.ndarray:
        """For each segment, in nats, as a density of its waveform."""


@dataclass(frozen=True, eq=False)
class GaussianMixture:
    """Zero-mean Gaussians over whitened segments."""

    whitening: Float[np.ndarray, "lag lag"]
    log_weights: Float[np.ndarray, " component"]
    covariances: Float[np.ndarray, "component lag lag"]

    @classmethod
    def stationary(cls, segments: Segments) -> Self:
        """The Gaussian that has these segments' spectrum, and so depends on no model."""
        size = segments.waveform.shape[1]
        taper = np.hanning(size + 2)[1:-1]  # Or the loud band would leak into the empty one.
        power = np.mean(np.abs(np.fft.rfft(segments.waveform * taper, 2 * size)) ** 2, axis=0)
        covariance = toeplitz(np.fft.irfft(power)[:size] / (taper @ taper))
        variances, directions = np.linalg.eigh(covariance)
        return cls(directions / np.sqrt(variances) @ directions.T, np.zeros(1), np.eye(size)[None])

    def radial(self, distances: np.ndarray) -> tuple[np.ndarray, np.ndarray | float]:
        """The log density at a squared distance, less a normal's constant, and its weight in EM."""
        return -distances / 2, 1.0

    def log_joint(self, x: np.ndarray) -> Float[np.ndarray, "segment component"]:
        return self.expect(x)[0]

    def expect(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray | float]:
        """The log joint density of each segment and component, and their weight in EM."""
        inverse_roots = np.linalg.inv(np.linalg.cholesky(self.covariances))
        constants = np.log(np.einsum("kii->ki", inverse_roots) / np.sqrt(2 * np.pi)).sum(axis=1)
        distances = in_batches(partial(_distances, np.float32(inverse_roots)), x, size=512)
        log_densities, weights = self.radial(distances)
        return self.log_weights + constants + log_densities, weights

    def log_likelihood(self, segments: Segments) -> np.ndarray:
        """In nats, as a density of the waveform before whitening."""
        joint = self.log_joint(segments.whitened_by(self.whitening).x)
        return logsumexp(joint, axis=1) + np.linalg.slogdet(self.whitening.astype(float))[1]

    def denoise(self, segments: Segments, noise_rms: float) -> np.ndarray:
        """The posterior mean of the whitened x, under white noise on the scaled waveform."""
        x, noise = segments.whitened_by(self.whitening).x, whitened_noise(self.whitening, noise_rms)
        noisy = replace(self, covariances=self.covariances + noise)
        estimates = x @ np.linalg.solve(noisy.covariances, self.covariances)
        return np.einsum("nk,knl->nl", softmax(noisy.log_joint(x), axis=1), estimates)


def fit_baselines(
    audio: Audio,
    like: FittedModel,
    *,
    channel: int | None = None,
    speakers: Speakers | None = None,
    seed: int = 0,
    progress: bool = True,
    **settings: Any,
) -> dict[str, FittedModel | GaussianMixture]:
    """Learn the baselines of `compare` from training audio, at the rate and window of `like`.

    Flat sparse coding gets its own A, and its scales and noise by marginal likelihood. `settings`
    apply to it.
    """
    defaults = {"n_density": 0, "seed": seed, "joint_steps": 0, "marginal_steps": MARGINAL_STEPS}
    sizes = {"rate": like.rate, "window_ms": 1000 * len(like.A) / like.rate}
    sizes |= {} if like.complete else {"n_sparse": like.A.shape[1]}
    chosen = resolve_settings(sizes | defaults | settings, None)
    corpus = load_corpus(audio, chosen, channel=channel, speakers=speakers)
    flat = fit_corpus(corpus, chosen, Priors(), progress=progress)
    corpus = replace(corpus, train=with_floor(corpus.train), held_out=with_floor(corpus.held_out))
    single = _covariance(corpus.train.x, np.ones(len(corpus.train)))
    mixture = fit_mixture(corpus, MIXTURE_COMPONENTS, seed, progress)
    return {
        "Gaussian": GaussianMixture(corpus.front_end.whitening, np.zeros(1), single[None]),
        "Gaussian scale mixture": fit_scale_mixture(corpus),
        f"mixture of {len(mixture.log_weights)} Gaussians": mixture,
        "flat sparse coding": flat,
    }


def fit_scale_mixture(corpus: Corpus) -> GaussianMixture:
    """One covariance at many scales. Tyler's estimator gives its shape, whatever the scales."""
    x = corpus.train.x
    shape = np.eye(x.shape[1])
    for _ in range(10):
        power = np.einsum("nl,nl->n", x @ np.linalg.inv(shape).astype("f4"), x) / x.shape[1]
        shape = _covariance(x, 1 / power) * np.mean(1 / power)
    power = np.einsum("nl,nl->n", x @ np.linalg.inv(shape).astype("f4"), x) / x.shape[1]
    # A segment fixes its variance to about 10%, so the grid of scales must be as fine.
    counts, edges = np.histogram(np.log(power), SCALES)
    scales = np.exp((edges[1:] + edges[:-1]) / 2)
    weights = (counts + 1) / (counts + 1).sum()
    return GaussianMixture(
        corpus.front_end.whitening, np.log(weights), scales[:, None, None] * shape
    )


def fit_mixture(
    corpus: Corpus,
    size: int,
    seed: int = 0,
    progress: bool = False,
    family: type[GaussianMixture] = GaussianMixture,
) -> GaussianMixture:
    """EM from clusters of the log spectrum, stopped when held-out sound gains no more.

    scikit-learn's mixture adds one constant to every covariance, which cannot suit levels that span
    60 dB. Here each is shrunk towards its own mean variance.
    """
    x, whitening = corpus.train.x, corpus.front_end.whitening
    size = max(min(size, len(x) // (2 * x.shape[1])), 1)
    frames = corpus.train.context.reshape(len(x), corpus.front_end.context_frames, -1)
    labels = KMeans(size, random_state=seed).fit_predict(frames[:, frames.shape[1] // 2])
    shares = np.eye(size, dtype="f4")[labels]
    weights: np.ndarray | float = 1.0
    best: tuple[float, Any] = -np.inf, None
    for _ in trange(MIXTURE_ITERATIONS, desc="mixture", disable=not progress):
        counts, covariances, weighted = shares.sum(axis=0), [], shares * weights
        for index in np.flatnonzero(counts >= 1):
            rows = np.flatnonzero(shares[:, index] > 1e-3)  # In so many dimensions, few are not 0.
            own = _covariance(x[rows], weighted[rows, index])
            pull = PSEUDO_SEGMENTS / (PSEUDO_SEGMENTS + counts[index]) ** 1.5
            covariances.append(own + pull * np.diag(own).mean() * np.eye(len(own)))
        mixture = family(whitening, np.log(counts[counts >= 1] / len(x)), np.array(covariances))
        score = mixture.log_likelihood(corpus.held_out).mean()
        gain, best = score - best[0], max(best, (score, mixture), key=lambda pair: pair[0])
        if gain < LEAST_GAIN * x.shape[1]:
            break
        log_joint, weights = mixture.expect(x)
        shares = softmax(log_joint.astype("f4"), axis=1)
    return best[1]


def _covariance(x: np.ndarray, weights: np.ndarray) -> np.ndarray:
    weighted = x * np.sqrt(weights / weights.sum(), dtype="f4")[:, None]
    covariance = (weighted.T @ weighted).astype(float)
    return covariance + 1e-6 * np.diag(covariance).mean() * np.eye(len(covariance))


@compiled()
def _distances(inverse_roots: Array, x: Array) -> Array:
    return jax.lax.map(lambda root: ((x @ root.T) ** 2).sum(axis=1), inverse_roots).T
