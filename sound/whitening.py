"""Remove the second-order correlations of segments."""

import numpy as np
from jaxtyping import Float

FLOOR_DB = -40.0


def fit_whitening(
    waveform: Float[np.ndarray, "segment lag"], floor_db: float = FLOOR_DB
) -> Float[np.ndarray, "lag lag"]:
    """The symmetric (ZCA) whitening matrix, which keeps events in place in time.

    Variances more than `floor_db` under the largest count as that floor, so that an empty band is
    not blown up into signal, and the matrix can always be inverted.
    """
    parts = np.array_split(waveform, len(waveform) // 4096 + 1)
    covariance = sum(part.T @ part.astype(np.float64) for part in parts) / len(waveform)
    variances, directions = np.linalg.eigh(covariance)
    variances = np.maximum(variances, variances.max() * 10 ** (floor_db / 10))
    return (directions / np.sqrt(variances) @ directions.T).astype(np.float32)
