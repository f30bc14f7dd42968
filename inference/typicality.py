"""Statistics by which new audio can be placed among the speech that a model was learned on."""

from functools import partial

import numpy as np

from ..models import FittedModel
from ..sound import Segments
from .batches import in_batches
from .solvers import Method, solve_v
from .stages import density_energy
from .starts import initial_v

QUANTILES = np.linspace(0, 1, 101)


def segment_statistics(
    model: FittedModel, segments: Segments, method: Method = "auto"
) -> dict[str, np.ndarray]:
    """Each segment's whitened level in dB, and its eq. 14 objective with that level taken out."""
    start = initial_v(model, segments, "local-variance", np.random.default_rng(0))
    v = solve_v(model.weights, model.priors, segments.x, start, method).code
    energy = in_batches(partial(density_energy, model.weights, model.priors), segments.x, v)
    return {
        "level_db": 20 * np.log10(segments.rms),
        "misfit": energy / len(model.B) - np.log(segments.rms),
    }


def reference_quantiles(
    model: FittedModel, segments: Segments, method: Method
) -> dict[str, list[float]]:
    statistics = segment_statistics(model, segments, method)
    return {name: np.quantile(values, QUANTILES).tolist() for name, values in statistics.items()}
