"""A fitted model: a density layer over a sparse code, with all else that encoding needs."""

import hashlib
import json
import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np
import xarray as xr
from jaxtyping import ArrayLike, Float

from ..sound import Audio, FrontEnd, InputError, Segments
from . import layers
from .families import summarise
from .gist import Gist
from .hierarchical import hierarchical_model, paper_layer
from .joint import Joint, Layer
from .netcdf import write_model_file
from .priors import Priors
from .summary import html_summary

KIND = "hierarchical"


class Weights(NamedTuple):
    """The first three arguments of `hierarchical_model`."""

    A: Any
    B: Any
    offset: Any


@dataclass(frozen=True, eq=False, repr=False)
class FittedModel:
    """A model with learned weights. Its density layer is flat, the paper's, or your own.

    Attributes:
        A: The sparse components, as unit-norm columns in whitened space.
        B: The density components, as columns. Flat sparse coding has none. For a layer of your own,
            its weight of that name, or None.
        offset: b₀, the log scale of each sparse coefficient at v = 0. For a layer of your own, its
            weight of that name, or None.
        priors: The priors.
        front_end: The sample rate, window, whitening and gist spectrogram.
        gist: The gist pathway.
        history: The held-out objective during learning, one variable for each phase.
        provenance: Versions, settings, and a summary of the training data.
        complete: Whether A is square and there is no noise, so that u = A⁻¹x (eq. 8).
        layer: Your own density layer, as `with_density` found it, or None for the paper's.
        other_params: That layer's other weights. `params` maps every weight's name to its array.
    """

    A: Float[np.ndarray, "lag sparse"]
    B: Any
    offset: Any
    priors: Priors
    front_end: FrontEnd
    gist: Gist
    history: xr.Dataset = field(default_factory=xr.Dataset)
    provenance: dict[str, Any] = field(default_factory=dict)
    complete: bool = False
    layer: Layer | None = None
    other_params: dict[str, np.ndarray] = field(default_factory=dict)

    def __post_init__(self) -> None:
        n_lags, n_sparse = self.A.shape
        fits = (n_lags, self.gist.readout.shape[1]) == (self.front_end.window, self.n_density)
        if not (fits and (self.layer or (len(self.B), *self.offset.shape) == (n_sparse, n_sparse))):
            shapes = ", ".join(f"{name} {value.shape}" for name, value in self.params.items())
            raise InputError(
                f"A {self.A.shape}, {shapes}, the window of {self.front_end.window} samples and "
                "the gist do not fit together"
            )
        if self.complete and n_lags != n_sparse:
            raise InputError(f"a complete code needs a square A, not {self.A.shape}")
        self.priors.check_sizes(n_lags, n_sparse, self.n_density)

    @property
    def rate(self) -> int:
        return self.front_end.rate

    @property
    def n_density(self) -> int:
        return sum(dict(self.layer.sizes).values()) if self.layer else self.B.shape[1]

    @property
    def weights(self) -> Weights:
        return Weights(self.A, self.B, self.offset)

    @property
    def params(self) -> dict[str, np.ndarray]:
        named = {"B": self.B, "offset": self.offset} | self.other_params
        return {name: value for name, value in named.items() if value is not None}

    @property
    def digest(self) -> str:
        """Sixteen hex digits that name these very weights and priors. Results carry them."""
        return fingerprint(self)

    @property
    def joint(self) -> Joint:
        A, params = jax.tree.map(lambda a: np.asarray(a, np.float32), (self.A, self.params))
        return Joint.of(A, params, self.priors, layer=self.layer, complete=self.complete)

    def __call__(self, x: ArrayLike | None = None, n_segments: int = 1) -> None:
        """Run the NumPyro model with these weights, so that this record is itself one."""
        if self.layer or self.complete:
            self.joint(x, n_segments)
        else:
            hierarchical_model(*self.weights, x, priors=self.priors, n_segments=n_segments)

    def with_priors(self, **priors: Any) -> "FittedModel":
        """The same weights under other priors, as in `model.with_priors(v=dist.StudentT(3))`."""
        changed = replace(self.priors, **priors)
        check_priors_apply(changed, self.priors, own_layer=bool(self.layer), complete=self.complete)
        return replace(self, priors=changed)

    def with_density(self, density: Callable[[int], ArrayLike], *, seed: int = 0) -> "FittedModel":
        """The model under another density layer: a NumPyro function from n_sparse to log λ.

        Weights of the same name and shape carry over. The rest start where the layer says, with
        `seed` fixing any that are random.
        """
        layer, params = layers.adopt(density, self.A.shape[1], self.params, seed)
        sizes, before = dict(layer.sizes), self.joint.columns.get("v", slice(0, 0)).stop
        gist = self.gist.resized(sum(sizes.values()), before if sizes.get("v") == before else 0)
        # The paper's layer takes its prior from `priors`, and has the tuned solver.
        own = None if density is paper_layer else layer
        priors = replace(self.priors, v=Priors().v) if own else self.priors
        return replace(self, layer=own, gist=gist, priors=priors, **weight_fields(params))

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
        cut_as = (audio.rate, audio.waveform.shape[1])
        context_fits = audio.context.shape[1] == len(self.gist.mean) or not self.n_density
        if cut_as != (self.rate, len(self.A)) or not context_fits:
            raise InputError(
                f"the segments have {cut_as[1]} samples at {audio.rate} Hz, and were not cut for "
                f"this model, which takes {len(self.A)} samples at {self.rate} Hz"
            )
        if not len(audio):
            raise InputError("no segments were given")
        return audio.whitened_by(self.front_end.whitening)

    def save(self, path: str | os.PathLike) -> None:
        """Write the model as netCDF. An earlier file is replaced only once the new one is whole."""
        groups = {"/": self.weights_dataset(), "gist": self.gist.to_dataset()}
        groups |= {"history": self.history} | self._layer_groups
        write_model_file(path, KIND, groups, self.front_end, self.provenance)

    def weights_dataset(self) -> xr.Dataset:
        # A, and the paper's B and offset. The attributes say what kind of model they belong to.
        variables: dict[str, Any] = {"A": (("lag", "sparse_component"), self.A)}
        if not self.layer:
            variables["B"] = ("sparse_component", "density_component"), self.B
            variables["offset"] = "sparse_component", self.offset
        scales = {"noise_scale": self.priors.noise, "density_scale": self.priors.v}
        attrs = {
            key: np.asarray(getattr(p, "scale", np.nan), float)[()] for key, p in scales.items()
        }
        form = {"priors": self.priors.to_json(), "complete": int(self.complete)}
        return xr.Dataset(variables, attrs=attrs | form)

    def take_probes(self, saved: xr.Dataset) -> None:
        # A file's probes check the layer, and then stand for it, so no rounding moves the digest.
        found = layers.probe(self.joint, saved["v"].values)
        if not all(np.allclose(found[name], saved[name], 1e-3, 1e-3) for name in found):
            raise InputError("the density layer given is not the one that it was saved with")
        self._layer_groups["probes"] = saved[list(found)]

    @cached_property
    def _layer_groups(self) -> dict[str, xr.Dataset]:
        """A user's layer, without its code. Its names may be any text, so they are attributes."""
        if not self.layer:
            return {}

        def arrays(named: dict[str, np.ndarray]) -> dict:
            return {
                name: ([f"{name}_dim_{axis}" for axis in range(np.ndim(value))], value)
                for name, value in named.items()
            }

        weights = {f"weight_{index}": value for index, value in enumerate(self.params.values())}
        about = {"name": self.layer.name, "weights": [*self.params], "latents": self.layer.sizes}
        return {
            "density": xr.Dataset(arrays(weights), attrs={"layer": json.dumps(about)}),
            "probes": xr.Dataset(arrays(layers.probe(self.joint))),
        }

    def __repr__(self) -> str:
        layer = f" of the layer {self.layer.name!r}" if self.layer else ""
        return (
            f"<FittedModel: {'complete, ' * self.complete}{self.A.shape[1]} sparse and "
            f"{self.n_density} density components{layer}, {len(self.A)} samples at {self.rate} Hz, "
            f"{self.priors!r}>"
        )

    def _repr_html_(self) -> str:
        n_lags, n_sparse = self.A.shape
        layer = f"the paper's, log λ = b₀ + Bv, with {self.n_density} density components"
        if self.layer:
            latents = ", ".join(f"{name} ({size})" for name, size in self.layer.sizes)
            layer = f"{self.layer.name}, with the latents {latents or 'none'}"
        code = "complete, u = A⁻¹x" if self.complete else "x = Au + noise"
        sites = [
            "u",
            *["v"] * bool(self.n_density and not self.layer),
            *["noise"] * (not self.complete),
        ]
        facts = {
            "Segment": f"{1000 * n_lags / self.rate:g} ms: {n_lags} samples at {self.rate:,} Hz",
            "Density layer": layer if self.layer or self.n_density else "flat, log λ = b₀",
            "Sparse layer": f"{code}, with {n_sparse} sparse components",
            **{f"Prior on {site}": summarise(getattr(self.priors, site)) for site in sites},
        }
        if train := self.provenance.get("data", {}).get("train"):
            counts = (f"{train[name]:,} {name}" for name in ("segments", "recordings", "speakers"))
            facts["Learned from"] = ", ".join(counts)
        if self.history:
            facts["Learned by"] = (
                "marginal likelihood" if "marginal_likelihood" in self.history else "MAP"
            )
        return html_summary(f"Fitted model {self.digest}", facts)


def weight_fields(params: dict[str, np.ndarray]) -> dict[str, Any]:
    """A layer's weights as the fields of `FittedModel`."""
    others = dict(params)
    return {
        "B": others.pop("B", None),
        "offset": others.pop("offset", None),
        "other_params": others,
    }


def check_priors_apply(priors: Priors, before: Priors, *, own_layer: bool, complete: bool) -> None:
    """Refuse a change of prior that would change nothing, and so pass for a finding."""
    changed = {s for s, key in priors.keys.items() if key not in (before.keys[s], Priors().keys[s])}
    if own_layer and "v" in changed:
        raise InputError("a density layer of your own states its own prior, so change it there")
    if complete and "noise" in changed:
        raise InputError("a complete code has no noise, so it takes no prior on it")


def fingerprint(model: FittedModel) -> str:
    """A hash of all that the model's results depend on. The specification fixes its bytes."""
    layer = [v.values for group in model._layer_groups.values() for v in group.values()]
    parts = [*vars(model.front_end).values(), *vars(model.gist).values(), model.complete, *layer]
    described = json.dumps([model.priors.to_json(), model.layer and model.layer.sizes])
    return hash_of(described, *map(np.asarray, [model.A, *model.params.values(), *parts]))


def hash_of(*parts: str | np.ndarray) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part.encode() if isinstance(part, str) else np.ravel(part).data)
    return digest.hexdigest()[:16]
