"""A small neural network from any features to the probability of each f0."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, ArrayLike, Float

from ...inference.runtime.batches import in_batches
from ...inference.runtime.compilation import compiled
from ...sound import InputError
from ...sound.resynthesis import F0_RANGE

SEMITONES = np.arange(round(12 * np.log2(F0_RANGE[0])), round(12 * np.log2(F0_RANGE[1])) + 1.0)
HIDDEN = (256, 256)
BATCH_SIZE = 512
STEPS_PER_ROUND = 50
RATE = 0.004
WEIGHT_DECAY = 0.05
LABEL_SEMITONES = 0.6
POOLED_SEMITONES = 2.5


@dataclass(frozen=True, eq=False)
class Network:
    """Call it on features for the log probability of each of `SEMITONES`."""

    mean: np.ndarray
    scale: np.ndarray
    layers: list[tuple[np.ndarray, np.ndarray]]

    def __call__(self, features: Float[np.ndarray, "segment feature"]) -> np.ndarray:
        standard = ((features - self.mean) / self.scale).astype(np.float32)
        return in_batches(partial(_log_probability, self.layers), standard, size=4 * BATCH_SIZE)


def most_probable_f0(probability: np.ndarray, semitones: np.ndarray = SEMITONES) -> np.ndarray:
    """In Hz: the mean of the most probable five semitones in a row, weighted by probability."""
    near = np.abs(semitones[:, None] - semitones) < POOLED_SEMITONES
    weight = probability * near[(probability @ near).argmax(axis=-1)]
    return 2 ** (weight @ semitones / weight.sum(axis=-1) / 12)


def fit_network(
    features: Float[np.ndarray, "segment feature"],
    f0: Float[np.ndarray, " segment"],
    *,
    steps: int,
    hidden: Sequence[int] = HIDDEN,
    seed: int = 0,
) -> Network:
    """Minimise the cross-entropy in so many minibatches. With no `hidden` layer it is linear."""
    if np.ndim(features) != 2 or np.shape(f0) != (len(features),) or not len(f0):
        raise InputError(f"features {np.shape(features)} need one row for each f0 {np.shape(f0)}")
    if not (np.isfinite(features).all() and (f0 > 0).all()):
        raise InputError("the features must be finite, and f0 positive")
    rng = np.random.default_rng(seed)
    some = features[rng.integers(len(f0), size=20_000)]
    mean, scale = some.mean(axis=0), some.std(axis=0)
    scale[scale < 1e-6] = 1
    layers = [
        (rng.standard_normal((m, n), np.float32) / max(m, 1) ** 0.5, np.zeros(n, np.float32))
        for m, n in pairwise([features.shape[1], *hidden, len(SEMITONES)])
    ]
    rounds, semitones = -(-steps // STEPS_PER_ROUND), 12 * np.log2(f0, dtype=np.float32)
    state = layers, _optimiser(1).init(layers)
    for _ in range(rounds):
        rows = rng.integers(len(f0), size=(STEPS_PER_ROUND, BATCH_SIZE))
        standard = ((features[rows] - mean) / scale).astype(np.float32)
        state = jax.device_get(_advance(state, rounds * STEPS_PER_ROUND, standard, semitones[rows]))
    return Network(mean, scale, state[0])


def _optimiser(steps: ArrayLike) -> optax.GradientTransformation:
    def schedule(step: ArrayLike) -> Array:
        return RATE * (1 + jnp.cos(jnp.pi * jnp.asarray(step) / steps)) / 2

    return optax.adamw(schedule, b2=0.99, weight_decay=WEIGHT_DECAY)


@compiled()
def _log_probability(layers: list, values: Array) -> Array:
    for weights, bias in layers[:-1]:
        values = jax.nn.relu(values @ weights + bias)
    return jax.nn.log_softmax(values @ layers[-1][0] + layers[-1][1])


@compiled()
def _advance(state: Any, steps: ArrayLike, features: Array, semitones: Array) -> Any:
    def loss(layers: list, values: Array, truth: Array) -> Array:
        label = jax.nn.softmax(-(((truth[:, None] - SEMITONES) / LABEL_SEMITONES) ** 2) / 2)
        return -(label * _log_probability(layers, values)).sum(1).mean()

    def step(state: Any, batch: tuple) -> tuple:
        layers, memory = state
        update, memory = _optimiser(steps).update(jax.grad(loss)(layers, *batch), memory, layers)
        return (optax.apply_updates(layers, update), memory), None

    return jax.lax.scan(step, state, (features, semitones))[0]
