"""Learn A, B, the offset and the noise level by marginal likelihood, with variational EM.

The E step is the Gaussian approximation of `approximation.py`, and the M step climbs its log
evidence. The prior on B plays no part.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import scipy.fft
from jaxtyping import Array
from numpyro.infer import Predictive

from ...models import FittedModel, Priors
from ...models.families import has_scale, scaled
from ...models.fitted import Weights
from ...sound import Segments
from ...sound.segments import thinned
from ..posterior import approximation
from ..posterior.approximation import Segment, State
from ..runtime.batches import in_batches
from ..runtime.compilation import HANDLER_LOCK, compiled, double_precision
from ..runtime.threads import side_by_side
from .corpus import Corpus
from .settings import Settings
from .trainer import Trainer

BATCH = 64
PART = 16
ITERATIONS = 7
ROUND_STEPS = 100
HELD_OUT_SEGMENTS = 96
RATE = 0.04
EMPTY_GAIN = 0.3
FULL_BAND_SHARE = 0.03
LEAST_INFORMATION = 0.3
LEAST_NOISE = 1e-3


class Parameters(NamedTuple):
    A: Any
    B: Any
    offset: Any
    log_noise_gain: Any

    @property
    def weights(self) -> Weights:
        return Weights(self.A, self.B, self.offset)


def learn_by_marginal_likelihood(
    model: FittedModel, corpus: Corpus, settings: Settings, trainer: Trainer
) -> FittedModel:
    if not settings.freeze:
        model = _cover_empty_band(model)
    held_out = thinned(corpus.held_out.x, HELD_OUT_SEGMENTS)
    phase = MarginalLearning(
        model, corpus.train.x, held_out, settings.marginal_steps, settings.freeze
    )
    learned = trainer.run("marginal_likelihood", "−log p(x)", phase, ROUND_STEPS)[0]
    model, noise = replace(model, **learned.weights._asdict()), model.priors.noise
    if has_scale(noise):
        gain = np.exp(learned.log_noise_gain)
        model = model.with_priors(noise=scaled(noise, gain))
    return _match_level(model, corpus.train)


def _cover_empty_band(model: FittedModel) -> FittedModel:
    """Give the directions that A all but misses sparse components, and a density component.

    Resampled speech is empty near the Nyquist frequency. A model with little noise and nothing to
    put there would find any sound that fills that band impossible.
    """
    directions, gains, _ = np.linalg.svd(model.A, full_matrices=False)
    empty = directions[:, gains < EMPTY_GAIN]
    if not (empty.size and model.n_density > 1 and model.A.shape[1] > len(model.A)):
        return model
    A, B = model.A.copy(), model.B.copy()
    overlaps = np.abs(np.triu(A.T @ A, 1)).max(axis=0)
    spare, weakest = np.argsort(-overlaps)[: empty.shape[1]], np.linalg.norm(B, axis=0).argmin()
    A[:, spare], B[spare], B[:, weakest] = empty, B.mean(axis=0), 0
    B[spare, weakest] = 2
    return replace(model, A=A, B=B)


def prior_energy_ratio(model: FittedModel, segments: Segments, seed: int = 0) -> float:
    """The median whitened energy of draws from the prior, over that of the segments."""
    with HANDLER_LOCK:
        draws = Predictive(model, num_samples=1)(jax.random.key(seed), n_segments=4096)["x"]
    energy = (np.asarray(draws, float) ** 2).mean(axis=-1)
    return float(np.median(energy) / np.median(model.segments(segments).rms ** 2))


def _match_level(model: FittedModel, train: Segments) -> FittedModel:
    """Move the offset until prior draws have the data's median energy.

    Loud speech has the sharper spectra, which independent v cannot express, so the likelihood's own
    optimum draws too quietly. The move lies in the span of B, where it costs almost no likelihood.
    """
    level = model.B @ np.linalg.lstsq(model.B, np.ones(len(model.B), "f4"))[0]
    if level.mean() > 0.8:  # Otherwise no density component stands for the level.
        shift = np.log(prior_energy_ratio(model, train)) / 2
        model = replace(model, offset=model.offset - np.float32(shift) * level)
    return model


@dataclass(frozen=True)
class MarginalLearning:
    """A phase whose state is the parameters and the diagonal of their Fisher information."""

    model: FittedModel
    x: np.ndarray
    held_out: np.ndarray
    steps: int
    freeze: str

    def begin(self) -> tuple[Parameters, Parameters]:
        gain = 1.0
        if has_scale(noise := self.model.priors.noise):
            # Noise that drowns the quiet segments would take long to unlearn.
            quiet = max(np.quantile(self.x.std(axis=1), 0.02), LEAST_NOISE)
            gain = min(quiet / np.mean(noise.scale), 1)
        parameters = Parameters(*self.model.weights, np.log(gain, dtype=np.float32))
        return parameters, jax.tree.map(np.zeros_like, parameters)

    def advance(self, state: Any, first: int, count: int, rng: np.random.Generator) -> Any:
        parameters, information = state
        for step in range(first, first + count):
            parts = np.split(self._minibatch(rng), BATCH // PART)
            expect = partial(double_precision(_expect, self.model.priors), parameters)
            results = side_by_side(expect, parts)
            gradient, square = jax.tree.map(lambda *sums: sum(sums) / BATCH, *results)
            information = optax.incremental_update(square, information, max(1 / (step + 1), 0.02))
            rate = RATE * min((step + 1) / 20, 1.02 - step / self.steps)
            parameters = self._climb(parameters, gradient, information, rate)
        return parameters, information

    def score(self, state: Any) -> float:
        evidence = partial(double_precision(_log_evidence, self.model.priors), state[0])
        return -float(in_batches(evidence, self.held_out, size=PART).mean())

    def _minibatch(self, rng: np.random.Generator) -> np.ndarray:
        """A few segments get white noise 20 to 60 dB under them, so that no band stays empty."""
        x, whitening = self.x[rng.integers(len(self.x), size=BATCH)], self.model.front_end.whitening
        noise = rng.standard_normal(x.shape) @ whitening
        noise *= x.std(axis=1, keepdims=True) * 10 ** rng.uniform(-3, -1, (BATCH, 1))
        return x + noise * (rng.random((BATCH, 1)) < FULL_BAND_SHARE)

    def _climb(
        self, old: Parameters, gradient: Parameters, information: Parameters, rate: float
    ) -> Parameters:
        """Fisher scoring, with the diagonal of the information."""
        move = jax.tree.map(lambda g, i: rate * g / (i + LEAST_INFORMATION), gradient, information)
        A, B, offset, gain = old
        if not B.size:  # A flat model's scores have tails so heavy that they swamp the information.
            move = move._replace(offset=rate * gradient.offset / np.sqrt(information.offset + 1))
        # v absorbs any change within the span of B, so only its prior pulls on those directions.
        # The natural gradient of ICA gives them a step of their own.
        offset = offset + move.offset + rate * B @ np.clip(B.T @ gradient.offset, -1, 1)
        if "B" not in self.freeze:
            B = B + move.B + rate / 2 * B @ np.clip(B.T @ gradient.B, -1, 1)
        if "A" not in self.freeze:
            A = A + scipy.fft.idct(move.A, axis=0, norm="ortho")
            norms = np.linalg.norm(A, axis=0)
            A, offset = A / norms, offset + np.log(norms)
        if has_scale(noise := self.model.priors.noise):
            # Its gradient hardly changes with it, so its information is no guide to the step.
            gain = gain + rate * gradient.log_noise_gain / np.sqrt(information.log_noise_gain + 1)
            gain = np.maximum(gain, np.log(LEAST_NOISE / np.mean(noise.scale)))
        return Parameters(*(np.asarray(array, np.float32) for array in (A, B, offset, gain)))


def evidence_gradient(
    parameters: Parameters, state: State, moments: approximation.Moments
) -> Parameters:
    """The gradient of one segment's log evidence, with v carried to its optimum to first order."""
    move = moments.v_covariance @ moments.v_gradient
    v, score = state.v + move, moments.score - moments.information_B @ move
    root, surprise = moments.inverse_root.astype("f4"), moments.surprise
    spread = root.T @ moments.explained.astype("f4") * moments.site_deviation
    noise_variance = jnp.diag(moments.noise_covariance)
    return Parameters(
        A=jnp.outer(surprise, moments.u_mean) - spread,
        B=jnp.outer(score, v) - moments.information_B @ moments.v_covariance,
        offset=score,
        log_noise_gain=noise_variance @ (surprise**2 - (root**2).sum(axis=0)),
    )


def _segment(parameters: Parameters, x: Array) -> Segment:
    return Segment(x, 0.0, jnp.exp(parameters.log_noise_gain))


@compiled("priors")
def _expect(priors: Priors, parameters: Parameters, x: Array) -> tuple[Parameters, Parameters]:
    """The sums over segments of the gradients, and of their squares."""
    # In frequency the information on A is nearly diagonal. In time it is far from it.
    cosines = scipy.fft.dct(np.eye(x.shape[1], dtype="f4"), axis=0, norm="ortho")

    def one(sums: tuple, x: Array) -> tuple:
        segment = _segment(parameters, x)
        state, moments = approximation.solve(parameters.weights, priors, segment, ITERATIONS)
        gradient = jax.tree.map(jnp.float32, evidence_gradient(parameters, state, moments))
        gradient = gradient._replace(A=cosines @ gradient.A)
        # A segment whose E step has not settled has no gradient to give yet.
        settled = jnp.abs(moments.score).max() < approximation.LARGEST_USUAL_SCORE
        settled |= not parameters.B.size  # With no v to take it up, a large score is real.
        gradient = jax.tree.map(lambda g: jnp.where(settled, g, 0), gradient)
        sums = jax.tree.map(jnp.add, sums, (gradient, jax.tree.map(jnp.square, gradient)))
        return sums, None

    zero = jax.tree.map(lambda array: jnp.zeros(array.shape, "f4"), parameters)
    return jax.lax.scan(one, (zero, zero), x)[0]


@compiled("priors")
def _log_evidence(priors: Priors, parameters: Parameters, x: Array) -> Array:
    def one(x: Array) -> Array:
        given = parameters.weights, priors, _segment(parameters, x)
        return approximation.log_evidence(*given, *approximation.solve(*given))

    return jax.lax.map(one, x)
