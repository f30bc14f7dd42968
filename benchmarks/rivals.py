"""The strongest densities of a segment that we could learn without a density layer.

Each is tuned and stopped on held-out training speakers.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import paramax
import scipy.fft
from flowjax.distributions import StandardNormal, Transformed
from flowjax.flows import masked_autoregressive_flow
from scipy.special import gammaln

from denscomp.analysis.checks.baselines import GaussianMixture, fit_mixture
from denscomp.inference.learning.corpus import Corpus
from denscomp.sound import Segments

FIRST_SIZE = 64
DF = 1.0
FLOW = {"flow_layers": 3, "nn_width": 320, "nn_activation": jax.nn.gelu}
BATCH, STEPS_PER_ROUND, RATE, DECAY = 256, 200, 1e-3, 0.05
COMPRESSION = 0.1


class StudentMixture(GaussianMixture):
    """Each Gaussian at every level, so that none is spent on speech's 60 dB of loudness."""

    def radial(self, distances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        size = len(self.whitening)
        constant = gammaln((DF + size) / 2) - gammaln(DF / 2) - size / 2 * np.log(DF / 2)
        return constant - (DF + size) / 2 * np.log1p(distances / DF), 1 / (DF + distances)


def tuned_mixture(corpus: Corpus) -> GaussianMixture:
    """Double the size while held-out sound gains, or else halve it. EM runs to its plateau."""
    found: dict[int, tuple[float, GaussianMixture]] = {}
    sizes = {FIRST_SIZE // 2, FIRST_SIZE}
    while sizes:
        for size in sizes:
            mixture = fit_mixture(corpus, size, family=StudentMixture)
            found[size] = mixture.log_likelihood(corpus.held_out).mean(), mixture
            print(f"mixture of {size}: {found[size][0]:.2f} nats", flush=True)
        best = max(found, key=lambda size: found[size][0])
        sizes = {max(best // 2, 1), 2 * best} - set(found)
    return found[best][1]


@dataclass(frozen=True)
class Flow:
    """A masked autoregressive flow, after a cosine transform and a compression of the level."""

    whitening: np.ndarray
    flow: Transformed

    def log_likelihood(self, segments: Segments) -> np.ndarray:
        y, log_jacobian = _compressed(segments.whitened_by(self.whitening).x)
        log_jacobian += np.linalg.slogdet(self.whitening.astype(float))[1]
        return np.asarray(_log_prob(self.flow, y), float) + log_jacobian


def learn_flow(corpus: Corpus, seconds: float) -> Flow:
    """AdamW, with a rate that falls to zero over so much processor time."""
    began, rng, (y, _) = time.process_time(), np.random.default_rng(0), _compressed(corpus.train.x)
    flow = masked_autoregressive_flow(
        jax.random.key(0), base_dist=StandardNormal(y.shape[1:]), **FLOW
    )
    weights, form = eqx.partition(
        flow, eqx.is_inexact_array, is_leaf=lambda leaf: isinstance(leaf, paramax.NonTrainable)
    )
    advance, state = _trainer(form), (weights, _ADAM.init(weights))
    best = -np.inf, Flow(corpus.front_end.whitening, flow)
    while (spent := (time.process_time() - began) / seconds) < 1:
        batches = y[rng.integers(len(y), size=(STEPS_PER_ROUND, BATCH))]
        batches *= rng.choice(np.float32([-1, 1]), (STEPS_PER_ROUND, BATCH, 1))  # As ours assume.
        state = advance(state, batches, RATE * (1 + np.cos(np.pi * spent)) / 2)
        now = Flow(corpus.front_end.whitening, eqx.combine(state[0], form))
        best = max(best, (now.log_likelihood(corpus.held_out).mean(), now), key=lambda b: b[0])
        print(f"flow, {spent:.0%} of its time: {best[0]:.2f} nats", flush=True)
    return best[1]


_ADAM = optax.chain(
    optax.clip_by_global_norm(50.0), optax.scale_by_adam(), optax.add_decayed_weights(DECAY)
)


def _trainer(form: Transformed) -> Callable:
    def loss(weights: Transformed, y: jax.Array) -> jax.Array:
        return -paramax.unwrap(eqx.combine(weights, form)).log_prob(y).mean()

    @jax.jit
    def advance(state: tuple, batches: jax.Array, rate: float) -> tuple:
        def step(state: tuple, y: jax.Array) -> tuple:
            gradient = jax.tree.map(jnp.nan_to_num, jax.grad(loss)(state[0], y))
            move, moments = _ADAM.update(gradient, state[1], state[0])
            return (jax.tree.map(lambda old, by: old - rate * by, state[0], move), moments), None

        return jax.lax.scan(step, state, batches)[0]

    return advance


@eqx.filter_jit
def _log_prob(flow: Transformed, y: np.ndarray) -> jax.Array:
    return flow.log_prob(y)


def _compressed(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The cosine transform at the level RMS^COMPRESSION, and the log of that map's Jacobian."""
    gain = (x**2).mean(axis=1) ** ((COMPRESSION - 1) / 2)
    log_jacobian = x.shape[1] * np.log(gain, dtype=float) + np.log(COMPRESSION)
    return scipy.fft.dct(x, norm="ortho") * gain[:, None], log_jacobian
