"""A fitted hierarchical model: its weights, and all else that encoding needs."""

import os
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from jaxtyping import ArrayLike, Float

from ..sound import Audio, FrontEnd, InputError, Segments
from .gist import Gist
from .hierarchical import hierarchical_model
from .priors import Priors


class Weights(NamedTuple):
    """The first three arguments of `hierarchical_model`, as one JAX pytree."""

    A: Any
    B: Any
    offset: Any


@dataclass(frozen=True, eq=False, repr=False)
class FittedModel:
    """A hierarchical model with learned weights.

    Attributes:
        A: The sparse components, as unit-norm columns in whitened space.
        B: The density components, as columns. Flat sparse coding has none.
        offset: b₀, the log scale of each sparse coefficient at v = 0.
        priors: The priors.
        front_end: The sample rate, window, whitening and gist spectrogram.
        gist: The gist pathway.
        history: The held-out objective during learning, one variable for each phase.
        provenance: Versions, settings, and a summary of the training data.
    """

    A: Float[np.ndarray, "lag sparse"]
    B: Float[np.ndarray, "sparse density"]
    offset: Float[np.ndarray, " sparse"]
    priors: Priors
    front_end: FrontEnd
    gist: Gist
    history: xr.Dataset = field(default_factory=xr.Dataset)
    provenance: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        n_lags, n_sparse = self.A.shape
        shapes = (n_lags, len(self.B), self.offset.shape, self.gist.readout.shape[1])
        if shapes != (self.front_end.window, n_sparse, (n_sparse,), self.n_density):
            raise InputError(
                f"A {self.A.shape}, B {self.B.shape}, the offset {self.offset.shape}, the window "
                f"of {self.front_end.window} samples and the gist do not fit together"
            )
        self.priors.check_sizes(n_lags, n_sparse, self.n_density)

    @property
    def rate(self) -> int:
        return self.front_end.rate

    @property
    def n_density(self) -> int:
        return self.B.shape[1]

    @property
    def weights(self) -> Weights:
        return Weights(self.A, self.B, self.offset)

    def __call__(self, x: ArrayLike | None = None, n_segments: int = 1) -> None:
        """Run `hierarchical_model` with these weights, so that this record is a NumPyro model."""
        hierarchical_model(*self.weights, x, priors=self.priors, n_segments=n_segments)

    def with_priors(self, **priors: Any) -> "FittedModel":
        """The same weights under other priors, as in `model.with_priors(v=dist.StudentT(3))`."""
        return replace(self, priors=replace(self.priors, **priors))

    def segments(
        self, audio: Audio | Segments | np.ndarray, *rate: float, **options: Any
    ) -> Segments:
        """Cut audio into this model's segments. `options` are those of `FrontEnd.segments`.

        Samples come as `(samples, sample_rate)`, in one argument or two. Segments that another
        model cut are whitened afresh.
        """
        if not isinstance(audio, Segments):
            return self.front_end.segments((audio, *rate) if rate else audio, **options)  # type: ignore[arg-type]
        if any(value is not None for value in options.values()):
            raise InputError(f"{', '.join(options)} cannot apply to segments that are already cut")
        cut_as = (audio.rate, audio.waveform.shape[1], audio.context.shape[1])
        if cut_as != (self.rate, len(self.A), len(self.gist.mean)):
            raise InputError(
                f"the segments have {cut_as[1]} samples at {audio.rate} Hz, and were not cut for "
                f"this model, which takes {len(self.A)} samples at {self.rate} Hz"
            )
        if not len(audio):
            raise InputError("no segments were given")
        return audio.whitened_by(self.front_end.whitening)

    def save(self, path: str | os.PathLike) -> None:
        """Write the model as netCDF. An earlier file is replaced only once the new one is whole."""
        from .storage import save  # Storage builds this record, so it is imported late.

        save(self, path)

    def __repr__(self) -> str:
        return (
            f"<FittedModel: {self.A.shape[1]} sparse and {self.n_density} density components, "
            f"{len(self.A)} samples at {self.rate} Hz, {self.priors!r}>"
        )
