"""Learn the gist pathway, eqs. 10 to 13, and its map to v."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array

from ...models import FittedModel
from ...models.gist import Gist
from ...models.joint import Joint
from ...sound import InputError, Segments
from ...sound.segments import thinned
from ..coding import flat
from ..coding.encoding import converged_v, density_objective
from ..coding.stages import density_energy
from ..coding.starts import gist_code, initial_v
from ..coding.tuned import Method
from ..runtime.compilation import compiled
from .basis import BasisLearning
from .settings import Settings
from .trainer import Trainer

PRINCIPAL_COMPONENTS = 50
MOST_SEGMENTS = 50_000
MOST_READOUT_SEGMENTS = 10_000
MOST_FITTED_SEGMENTS = 4096
WEAK_GAIN = 0.7


def principal_components(context: np.ndarray) -> Any:
    """The fitted scikit-learn PCA of eq. 12."""
    from sklearn.decomposition import PCA  # Slow to import, and encoding does not need it.

    return PCA(min(PRINCIPAL_COMPONENTS, *context.shape), svd_solver="covariance_eigh").fit(context)


def learn_gist(train: Segments, held_out: Segments, settings: Settings, trainer: Trainer) -> Gist:
    """The paper's pathway, in which the gist code itself is the start."""
    context = thinned(train.context, MOST_SEGMENTS).astype(np.float64)
    pca = principal_components(context)
    # The floor matters only for sound so regular that its spectrogram has fewer dimensions.
    variances = np.maximum(pca.explained_variance_, 1e-6 * pca.explained_variance_[0] + 1e-12)
    projection = pca.components_.T / np.sqrt(variances)
    size = settings.n_density
    basis = trainer.rng("gist").standard_normal((len(variances), size), np.float32)
    if size:
        context -= pca.mean_
        data, held = (
            (part @ projection).astype(np.float32)
            for part in (context, held_out.context - pca.mean_)
        )
        del context
        steps = -(-settings.steps // 2)
        phase = BasisLearning(
            data, held, basis, flat.PRIORS.u, settings.method, steps, settings.batch_size
        )
        basis = trainer.run("gist_basis", "eq. 11", phase)[0]
    parts = (pca.mean_, projection, np.nan_to_num(pca.explained_variance_ratio_), basis)
    identity = np.eye(size), np.zeros(size), np.ones(size)
    return Gist(*(np.asarray(part, np.float32) for part in (*parts, *identity)))


def adapt_gist(model: FittedModel, segments: Segments, v: np.ndarray) -> FittedModel:
    """The model with its gist refitted to predict `v` from the context of `segments`.

    To use the gist as a prior in noise, give noisy segments and the v of their clean twins.
    """
    segments = model.segments(segments)
    if np.shape(v) != (len(segments), model.n_density):
        raise InputError(f"v has shape {np.shape(v)}, not {(len(segments), model.n_density)}")
    code, v = gist_code(model.gist, segments, "auto"), np.asarray(v)
    return replace(model, gist=_with_map(model.gist, code, v, *_regress(code, v)))


def calibrate_gist(model: FittedModel, train: Segments, method: Method) -> Gist:
    """Map the gist code to the converged v.

    B_G is learned apart from B, so the raw code means nothing to a B that was learned from
    converged codes.
    """
    segments = thinned(train, MOST_READOUT_SEGMENTS)
    v = converged_v(model, segments, method)
    code = gist_code(model.gist, segments, method)
    readout, intercept = _regress(code, v)

    # Least squares does not know that eq. 14 punishes too small a scale exponentially. That tells
    # when the gist is weak, and then the map is fitted to eq. 14 itself.
    energy = partial(density_objective, model, segments)
    best, found, zero = (energy(start).mean() for start in (v, code @ readout + intercept, 0 * v))
    if not zero - found > WEAK_GAIN * (zero - best):
        few = (thinned(rows, MOST_FITTED_SEGMENTS) for rows in (segments.x, code))
        readout, intercept = jax.device_get(_fit_readout(model.joint, *few))
    return _with_map(model.gist, code, v, readout, intercept)


def _regress(code: np.ndarray, v: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    from sklearn.linear_model import RidgeCV

    ridge = RidgeCV(alphas=np.logspace(-1, 4, 6)).fit(code.astype(np.float64), v)
    readout = np.reshape(ridge.coef_, (v.shape[1], -1)).T
    return readout.astype("f4", order="C"), np.ravel(ridge.intercept_).astype("f4")


def _with_map(
    gist: Gist, code: np.ndarray, v: np.ndarray, readout: np.ndarray, intercept: np.ndarray
) -> Gist:
    errors = np.abs(v - code @ readout - intercept).mean(axis=0) + 1e-3
    spread = (errors / (np.abs(v).mean(axis=0) + 1e-3)).astype("f4")
    return replace(gist, readout=readout, intercept=intercept, spread=spread)


@compiled()
def _fit_readout(joint: Joint, x: Array, code: Array) -> tuple[Array, Array]:
    adam, size = optax.adam(optax.cosine_decay_schedule(0.05, 300), b2=0.9), code.shape[1]

    def loss(linear: tuple) -> Array:
        fit = density_energy(joint, x, code @ linear[0] + linear[1]).mean()
        return fit + (linear[0] ** 2).sum() * size / len(x)

    def step(_: int, state: tuple) -> tuple:
        update, memory = adam.update(jax.grad(loss)(state[0]), state[1])
        return optax.apply_updates(state[0], update), memory

    zero = jnp.zeros((size, joint.n_density)), jnp.zeros(joint.n_density)
    return jax.lax.fori_loop(0, 300, step, (zero, adam.init(zero)))[0]


def start_objectives(model: FittedModel, segments: Segments, method: Method) -> dict[str, float]:
    """The mean objective of eq. 14 at the gist start, and at its two controls."""
    starts = {
        init: initial_v(model, segments, init, np.random.default_rng(0), method)
        for init in ("gist", "zero", "shuffled-gist")
    }
    return {init: float(density_objective(model, segments, v).mean()) for init, v in starts.items()}
