"""Statistics by which new audio can be placed among the speech that a model was learned on."""

import numpy as np

from ...models import FittedModel
from ...sound import Segments
from .encoding import converged_v, density_objective
from .tuned import Method

QUANTILES = np.linspace(0, 1, 101)


def segment_statistics(
    model: FittedModel, segments: Segments, method: Method = "auto"
) -> dict[str, np.ndarray]:
    """Each segment's whitened level in dB, and its eq. 14 objective with that level taken out."""
    energy = density_objective(model, segments, converged_v(model, segments, method))
    return {
        "level_db": 20 * np.log10(segments.rms),
        "misfit": energy / model.A.shape[1] - np.log(segments.rms),
    }


def reference_quantiles(
    model: FittedModel, segments: Segments, method: Method
) -> dict[str, list[float]]:
    statistics = segment_statistics(model, segments, method)
    return {name: np.quantile(values, QUANTILES).tolist() for name, values in statistics.items()}
