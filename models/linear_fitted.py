"""A fitted linear model, its file, and its use as the hierarchical model's first layer."""

import os
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import numpy as np
import scipy.linalg
import xarray as xr
from jaxtyping import Array, ArrayLike, Float
from numpyro.infer import log_likelihood

from ..sound import Audio, FrontEnd, InputError, Segments
from ..sound.frontend import CONTEXT_FRAMES
from .distributions import GeneralizedGaussian
from .fitted import FittedModel
from .gist import Gist
from .linear import linear_model
from .netcdf import read_model_file, write_model_file
from .priors import Priors


@dataclass(frozen=True, eq=False, repr=False)
class LinearModel:
    """A complete linear code.

    Attributes:
        A: The basis, as columns in whitened space.
        q: The shape of each source's generalised Gaussian.
        scale: Its scale.
        front_end: The sample rate, window and whitening.
        provenance: Versions, settings, and a summary of the training data.
    """

    A: Float[np.ndarray, "lag source"]
    q: Float[np.ndarray, " source"]
    scale: Float[np.ndarray, " source"]
    front_end: FrontEnd
    provenance: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        size = self.front_end.window
        if (self.A.shape, self.q.shape, self.scale.shape) != ((size, size), (size,), (size,)):
            raise InputError(
                f"A {self.A.shape}, q {self.q.shape}, the scales {self.scale.shape} and the window "
                f"of {size} samples do not fit together"
            )

    @property
    def rate(self) -> int:
        return self.front_end.rate

    @property
    def basis(self) -> Float[np.ndarray, "lag source"]:
        """The basis functions as sound: waveform = basis @ s."""
        return np.linalg.solve(self.front_end.whitening.astype(float), self.A)

    @property
    def filters(self) -> Float[np.ndarray, "lag source"]:
        """The filters that act on sound: s = waveform @ filters."""
        return np.linalg.inv(self.basis).T

    def __call__(self, x: ArrayLike | None = None, n_segments: int = 1) -> None:
        """Run `linear_model` with these weights, so that this record is a NumPyro model."""
        linear_model(self.A, self.q, self.scale, x, n_segments=n_segments)

    def segments(self, audio: Audio | Segments, **options: Any) -> Segments:
        """Cut audio into this model's segments. `options` are those of `FrontEnd.segments`."""
        if not isinstance(audio, Segments):
            return self.front_end.segments(audio, **options)
        if (audio.rate, audio.waveform.shape[1]) != (self.rate, len(self.A)):
            raise InputError(f"{audio!r} were not cut for {self!r}")
        return audio.whitened_by(self.front_end.whitening)

    def log_likelihood(self, audio: Audio | Segments) -> Float[np.ndarray, " segment"]:
        """Each segment's log density in nats, before whitening, so that models can be compared."""
        whitened = log_density(self.A, self.q, self.scale, self.segments(audio).x)
        return np.asarray(whitened) + np.linalg.slogdet(self.front_end.whitening.astype(float))[1]

    def as_model(self) -> FittedModel:
        """The same density as a flat, complete `FittedModel`, which every tool takes."""
        norms = np.linalg.norm(self.A, axis=0)
        priors = Priors(u=GeneralizedGaussian(np.asarray(self.q, float)))
        flat = self._flat(self.A / norms, self.front_end.whitening)
        return replace(flat, offset=np.log(norms * self.scale), priors=priors, complete=True)

    def as_start(self) -> FittedModel:
        """This basis as a first layer, for `fit(audio, start=..., freeze="A", n_density=...)`.

        That is Karklin & Lewicki's model, which infers v from the sources A⁻¹x, where learning by
        MAP takes the projection Aᵀx. So the filters are factored into a symmetric matrix, which
        stands as the whitening, and an orthogonal A, for which the two are the same.
        """
        rotation, whitening = (m.astype(np.float32) for m in scipy.linalg.polar(self.filters.T))
        return self._flat(rotation.T, whitening)

    def _flat(self, A: np.ndarray, whitening: np.ndarray) -> FittedModel:
        front_end = replace(self.front_end, whitening=whitening, context_frames=CONTEXT_FRAMES)
        gist = Gist.empty(CONTEXT_FRAMES * len(front_end.mel_filters))
        B, offset = np.zeros((len(A), 0), np.float32), np.zeros(len(A), np.float32)
        return FittedModel(A, B, offset, Priors(), front_end, gist)

    def save(self, path: str | os.PathLike) -> None:
        """Write the model as netCDF. An earlier file is replaced only once the new one is whole."""
        weights = xr.Dataset(
            {
                "A": (("lag", "source"), self.A),
                "q": ("source", self.q),
                "scale": ("source", self.scale),
            }
        )
        write_model_file(path, "linear", {"/": weights}, self.front_end, self.provenance)

    def __repr__(self) -> str:
        return (
            f"<LinearModel: {len(self.A)} samples at {self.rate} Hz, "
            f"median q {np.median(self.q):.2f}>"
        )


def load_linear(path: str | os.PathLike) -> LinearModel:
    """Read a linear model's file."""
    with read_model_file(path, "linear") as content:
        return linear_from_file(*content)


def linear_from_file(
    tree: xr.DataTree, front_end: FrontEnd, provenance: dict[str, Any]
) -> LinearModel:
    A, q, scale = (tree.dataset[name].values for name in ("A", "q", "scale"))
    return LinearModel(A, q, scale, front_end, provenance)


@jax.jit
def log_density(A: ArrayLike, q: ArrayLike, scale: ArrayLike, x: ArrayLike) -> Array:
    """log p(x | A) of each row of x, from `linear_model`."""
    return log_likelihood(linear_model, {}, A, q, scale, x, batch_ndims=0)["x"]
