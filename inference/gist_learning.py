"""Learn the gist pathway, eqs. 10 to 13, and its map to v."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ..models import FittedModel
from ..models.gist import Gist
from ..sound import Segments
from . import flat
from .batches import in_batches
from .dictionary import BasisLearning
from .settings import Settings
from .solvers import Method, solve_v
from .stages import density_energy
from .starts import gist_code, initial_v
from .training import Trainer

PRINCIPAL_COMPONENTS = 50
MOST_SEGMENTS = 50_000
MOST_READOUT_SEGMENTS = 10_000


def principal_components(context: np.ndarray) -> Any:
    """The fitted scikit-learn PCA of eq. 12."""
    from sklearn.decomposition import PCA  # Slow to import, and encoding does not need it.

    return PCA(min(PRINCIPAL_COMPONENTS, *context.shape), svd_solver="covariance_eigh").fit(context)


def learn_gist(train: Segments, held_out: Segments, settings: Settings, trainer: Trainer) -> Gist:
    """The paper's pathway, in which the gist code itself is the start."""
    context = _thinned(train, MOST_SEGMENTS).context.astype(np.float64)
    pca = principal_components(context)
    # The floor matters only for sound so regular that its spectrogram has fewer dimensions.
    variances = np.maximum(pca.explained_variance_, 1e-6 * pca.explained_variance_[0] + 1e-12)
    projection = pca.components_.T / np.sqrt(variances)
    size = settings.n_density
    basis = trainer.rng("gist").standard_normal((len(variances), size), np.float32)
    if size:
        data, held = (
            ((part - pca.mean_) @ projection).astype(np.float32)
            for part in (context, held_out.context)
        )
        steps = -(-settings.steps // 2)
        phase = BasisLearning(
            data, held, basis, flat.PRIORS.u, settings.method, steps, settings.batch_size
        )
        basis = trainer.run("gist_basis", "eq. 11", phase)[0]
    parts = (pca.mean_, projection, np.nan_to_num(pca.explained_variance_ratio_), basis)
    identity = np.eye(size), np.zeros(size), np.ones(size)
    return Gist(*(np.asarray(part, np.float32) for part in (*parts, *identity)))


def calibrate_gist(model: FittedModel, train: Segments, method: Method) -> Gist:
    """Regress the converged v on the gist code.

    B_G is learned apart from B, so the raw code means nothing to a B that was learned from
    converged codes.
    """
    from sklearn.linear_model import RidgeCV

    segments = _thinned(train, MOST_READOUT_SEGMENTS)
    start = initial_v(model, segments, "local-variance", np.random.default_rng(0))
    v = solve_v(model.weights, model.priors, segments.x, start, method).code
    code = gist_code(model.gist, segments, method)
    ridge = RidgeCV(alphas=np.logspace(-1, 4, 6)).fit(code.astype(np.float64), v)
    readout = np.reshape(ridge.coef_, (model.n_density, -1)).T.astype(np.float32, order="C")
    intercept = np.ravel(ridge.intercept_).astype(np.float32)
    spread = np.maximum(np.abs(v - code @ readout - intercept).mean(axis=0), 1e-3)
    return replace(model.gist, readout=readout, intercept=intercept, spread=spread)


def start_objectives(model: FittedModel, segments: Segments, method: Method) -> dict[str, float]:
    """The mean objective of eq. 14 at the gist start, and at its two controls."""
    energy = partial(density_energy, model.weights, model.priors)
    starts = {
        init: initial_v(model, segments, init, np.random.default_rng(0), method)
        for init in ("gist", "zero", "shuffled-gist")
    }
    return {init: float(in_batches(energy, segments.x, v).mean()) for init, v in starts.items()}


def _thinned(segments: Segments, most: int) -> Segments:
    return segments[:: -(-len(segments) // most)]
