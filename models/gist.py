"""The parameters of the gist pathway, eqs. 10 to 13."""

from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np
import xarray as xr
from jaxtyping import Float

_DIMENSIONS = {
    "mean": ("feature",),
    "projection": ("feature", "principal_component"),
    "explained": ("principal_component",),
    "basis": ("principal_component", "gist_component"),
    "readout": ("gist_component", "density_component"),
    "intercept": ("density_component",),
    "spread": ("density_component",),
}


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

    @classmethod
    def empty(cls, n_features: int) -> Self:
        """The gist of a model with no latents."""
        shapes = {
            name: [n_features * (dimension == "feature") for dimension in dimensions]
            for name, dimensions in _DIMENSIONS.items()
        }
        return cls(**{name: np.zeros(shape, np.float32) for name, shape in shapes.items()})

    def resized(self, n_density: int, kept: int) -> Self:
        """For another v, which shares its first `kept` entries. The guess at the rest is zero."""

        def padded(values: np.ndarray, fill: float) -> np.ndarray:
            rest = np.full((*values.shape[:-1], n_density - kept), fill, np.float32)
            return np.concatenate([values[..., :kept], rest], axis=-1)

        return replace(
            self,
            readout=padded(self.readout, 0),
            intercept=padded(self.intercept, 0),
            spread=padded(self.spread, 1),
        )

    def to_dataset(self) -> xr.Dataset:
        return xr.Dataset({name: (dims, getattr(self, name)) for name, dims in _DIMENSIONS.items()})

    @classmethod
    def from_dataset(cls, dataset: xr.Dataset) -> Self:
        return cls(**{part.name: np.asarray(dataset[part.name]) for part in fields(cls)})
