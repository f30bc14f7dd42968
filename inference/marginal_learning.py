"""Learn A, B, the offset and the noise level by marginal likelihood, with variational EM.

The E step is the Gaussian approximation of `approximation.py`, kept for each segment between visits.
The M step climbs its log evidence. The prior on B plays no part.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.fft
from jaxtyping import Array, ArrayLike

from ..models import FittedModel, Priors
from ..models.families import has_scale, with_scale
from ..models.fitted import Weights
from . import approximation
from .approximation import Segment, State
from .batches import compiled, double_precision, in_batches, side_by_side
from .corpus import Corpus
from .settings import Settings
from .training import Trainer

BATCH = 64
PART = 16
VISITS = 3
ITERATIONS = (6, 2)
"""Of the E step, on a segment's first visit and on later ones."""
ROUND_STEPS = 100
HELD_OUT_SEGMENTS = 96
RATE = 0.04
SETTLED_LOG_SCALE = 1.5
SETTLED_SCORE = 12.0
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
    size = min(len(corpus.train), -(-settings.marginal_steps // VISITS) * BATCH) // BATCH * BATCH
    x = corpus.train.x[trainer.rng("marginal").permutation(len(corpus.train))[:size]]
    held_out = corpus.held_out.x[:: -(-len(corpus.held_out) // HELD_OUT_SEGMENTS)]
    phase = MarginalLearning(model, x, held_out, settings.marginal_steps, settings.freeze)
    learned = trainer.run("marginal_likelihood", "−log p(x)", phase, ROUND_STEPS)[0]
    model, noise = replace(model, **learned.weights._asdict()), model.priors.noise
    if not has_scale(noise):
        return model
    return model.with_priors(noise=with_scale(noise, noise.scale * np.exp(learned.log_noise_gain)))


@dataclass(frozen=True)
class MarginalLearning:
    """A phase whose state is the parameters, their Fisher information, and each segment's E step."""

    model: FittedModel
    x: np.ndarray
    held_out: np.ndarray
    steps: int
    freeze: str

    def begin(self) -> tuple[Parameters, Parameters, State]:
        gain = 1.0
        if has_scale(noise := self.model.priors.noise):
            # Noise that drowns the quiet segments would take long to unlearn.
            quiet = max(np.quantile(self.x.std(axis=1), 0.02), LEAST_NOISE)
            gain = min(quiet / np.mean(noise.scale), 1)
        parameters = Parameters(*self.model.weights, np.log(gain, dtype=np.float32))
        states = in_batches(partial(self._run(_begin), parameters), self.x, size=PART)
        return parameters, jax.tree.map(np.zeros_like, parameters), states

    def advance(self, state: Any, first: int, count: int, rng: np.random.Generator) -> Any:
        parameters, information, states = state
        states = jax.tree.map(np.array, states)
        for step in range(first, first + count):
            visit, batch = divmod(step, len(self.x) // BATCH)
            parts = np.arange(batch * BATCH, (batch + 1) * BATCH).reshape(-1, PART)
            expect = partial(self._expect, parameters, ITERATIONS[visit > 0], states)
            results = list(side_by_side(expect, list(parts), compiled_before=step > first))
            gradient, square = jax.tree.map(lambda *sums: sum(sums) / BATCH, *results)
            share = max(1 / (step + 1), 0.02)
            information = jax.tree.map(
                lambda old, new, share=share: old + share * (new - old), information, square
            )
            rate = RATE * min((step + 1) / 20, 1.02 - step / self.steps)
            parameters = self._climb(parameters, gradient, information, rate)
        return parameters, information, states

    def score(self, state: Any) -> float:
        evidence = partial(self._run(_log_evidence), state[0])
        return -float(in_batches(evidence, self.held_out, size=PART).mean())

    def _run(self, function: Any) -> Any:
        return double_precision(function, self.model.priors)

    def _expect(
        self, parameters: Parameters, iterations: int, states: State, rows: np.ndarray
    ) -> Any:
        before = jax.tree.map(lambda array: array[rows], states)
        after, sums = self._run(_expect)(parameters, iterations, self.x[rows], before)
        for array, values in zip(jax.tree.leaves(states), jax.tree.leaves(after), strict=True):
            array[rows] = values
        return sums

    def _climb(
        self, old: Parameters, gradient: Parameters, information: Parameters, rate: float
    ) -> Parameters:
        """Fisher scoring, with the diagonal of the information."""
        move = jax.tree.map(lambda g, i: rate * g / (i + LEAST_INFORMATION), gradient, information)
        A, B, offset, gain = old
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
            gain = np.maximum(
                gain + move.log_noise_gain, np.log(LEAST_NOISE / np.mean(noise.scale))
            )
        return Parameters(*(np.asarray(array, np.float32) for array in (A, B, offset, gain)))


def evidence_gradient(
    parameters: Parameters, state: State, moments: approximation.Moments
) -> Parameters:
    """The gradient of one segment's log evidence, with v carried to its optimum to first order."""
    v = state.v + moments.v_move
    score = moments.score - moments.information_B @ moments.v_move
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
def _begin(priors: Priors, parameters: Parameters, x: Array) -> State:
    return jax.vmap(
        lambda x: approximation.begin(parameters.weights, priors, _segment(parameters, x))
    )(x)


@compiled("priors")
def _expect(
    priors: Priors, parameters: Parameters, iterations: ArrayLike, x: Array, states: State
) -> tuple[State, tuple[Parameters, Parameters]]:
    """The refined states, and the sums of the gradients and of their squares."""
    # In frequency the information on A is nearly diagonal. In time it is far from it.
    cosines = scipy.fft.dct(np.eye(x.shape[1], dtype="f4"), axis=0, norm="ortho")

    def one(sums: tuple, item: tuple) -> tuple:
        given = parameters.weights, priors, _segment(parameters, item[0])
        state = approximation.approximate(*given, item[1], jnp.int32(iterations))
        moments = approximation.condition(*given, state)
        gradient = jax.tree.map(jnp.float32, evidence_gradient(parameters, state, moments))
        gradient = gradient._replace(A=cosines @ gradient.A)
        # A segment whose E step has not settled has no gradient to give yet.
        settled = jnp.abs(parameters.B @ moments.v_move).max() < SETTLED_LOG_SCALE
        settled &= jnp.abs(moments.score).max() < SETTLED_SCORE
        gradient = jax.tree.map(lambda g: jnp.where(settled, g, 0), gradient)
        sums = jax.tree.map(jnp.add, sums, (gradient, jax.tree.map(jnp.square, gradient)))
        return sums, approximation.refine(*given, state, moments)

    zero = jax.tree.map(lambda array: jnp.zeros(array.shape, "f4"), parameters)
    sums, states = jax.lax.scan(one, (zero, zero), (x, states))
    return states, sums


@compiled("priors")
def _log_evidence(priors: Priors, parameters: Parameters, x: Array) -> Array:
    def one(x: Array) -> Array:
        given = parameters.weights, priors, _segment(parameters, x)
        return approximation.log_evidence(*given, *approximation.solve(*given))

    return jax.lax.map(one, x)
