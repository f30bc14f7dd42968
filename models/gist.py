"""The parameters of the gist pathway, eqs. 10 to 13."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float


@dataclass(frozen=True, eq=False)
class Gist:
    """From the spectrogram around a segment to a first guess at its v.

    Attributes:
        mean: The mean log spectrogram.
        projection: Its whitened principal components (eq. 12).
        explained: The share of its variance that each of them holds.
        basis: The gist basis functions B_G (eq. 10).
        readout: The linear map from the gist code to v. The paper's is the identity.
        intercept: The constant of that map. The paper's is zero.
        spread: The mean absolute error of that map, over that of guessing zero. When the gist is
            v's prior, the prior's scale shrinks by this factor.
    """

    mean: Float[np.ndarray, " feature"]
    projection: Float[np.ndarray, "feature principal"]
    explained: Float[np.ndarray, " principal"]
    basis: Float[np.ndarray, "principal gist"]
    readout: Float[np.ndarray, "gist density"]
    intercept: Float[np.ndarray, " density"]
    spread: Float[np.ndarray, " density"]
