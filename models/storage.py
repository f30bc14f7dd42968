"""The hierarchical model's file: netCDF, with no pickle."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

import numpy as np
import numpyro.distributions as dist
import xarray as xr

from ..sound import InputError
from .families import describe, is_known, rebuild
from .fitted import FittedModel
from .gist import Gist
from .netcdf import read_model_file, write_model_file
from .priors import Priors, log_density_at

PRETRAINED = Path(__file__).parent / "pretrained"
PROBE_POINTS = (-20.0, -3.0, -1.0, -0.1, 0.003, 0.3, 2.0, 7.0)

_GIST_DIMENSIONS = {
    "mean": ("feature",),
    "projection": ("feature", "principal_component"),
    "explained": ("principal_component",),
    "basis": ("principal_component", "gist_component"),
    "readout": ("gist_component", "density_component"),
    "intercept": ("density_component",),
    "spread": ("density_component",),
}


def weights_dataset(model: FittedModel) -> xr.Dataset:
    """A, B and the offset, with the priors as attributes."""
    scales = {"noise_scale": model.priors.noise, "density_scale": model.priors.v}
    return xr.Dataset(
        {
            "A": (("lag", "sparse_component"), model.A),
            "B": (("sparse_component", "density_component"), model.B),
            "offset": ("sparse_component", model.offset),
        },
        attrs={
            **{
                name: np.asarray(getattr(p, "scale", np.nan), float)[()]
                for name, p in scales.items()
            },
            "priors": priors_json(model.priors),
        },
    )


def priors_json(priors: Priors) -> str:
    return json.dumps({site: _record(prior) for site, prior in priors.items()})


def fingerprint(model: FittedModel) -> str:
    """A hash of all that the model's results depend on."""
    parts = [*model.weights, *vars(model.front_end).values(), *vars(model.gist).values()]
    return hash_of(priors_json(model.priors), *map(np.asarray, parts))


def hash_of(*parts: str | np.ndarray) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part.encode() if isinstance(part, str) else np.ravel(part).data)
    return digest.hexdigest()[:16]


def save(model: FittedModel, path: str | os.PathLike) -> None:
    gist = {name: (dims, getattr(model.gist, name)) for name, dims in _GIST_DIMENSIONS.items()}
    groups = {"/": weights_dataset(model), "gist": xr.Dataset(gist), "history": model.history}
    write_model_file(path, "hierarchical", groups, model.front_end, model.provenance)


def load(path: str | os.PathLike, *, priors: Priors | None = None) -> FittedModel:
    """Read a model file. It never runs code from the file.

    A model with a prior of your own class needs the same `priors` again. They are checked against
    log densities that the file holds. To change a prior, use `FittedModel.with_priors`.
    """
    with read_model_file(path, "hierarchical") as (tree, front_end, provenance):
        records = json.loads(tree.attrs["priors"])
        restored = {
            site: _restore(site, record, getattr(priors, site, None))
            for site, record in records.items()
        }
        return FittedModel(
            A=tree.dataset["A"].values,
            B=tree.dataset["B"].values,
            offset=tree.dataset["offset"].values,
            priors=Priors(*(restored[site] for site in ("u", "v", "B", "noise"))),
            front_end=front_end,
            gist=Gist(**{name: np.asarray(tree["gist"][name]) for name in _GIST_DIMENSIONS}),
            history=tree["history"].dataset.copy(),
            provenance=provenance,
        )


def load_pretrained(name: str = "paper") -> FittedModel:
    """A model that ships with denscomp, learned from 251 speakers of LibriSpeech."""
    names = sorted(path.stem for path in PRETRAINED.glob("*.nc"))
    if name not in names:
        raise InputError(f"{name!r} is not a pretrained model; choose from {', '.join(names)}")
    return load(PRETRAINED / f"{name}.nc")


def _probe(prior: dist.Distribution) -> np.ndarray:
    return np.stack([log_density_at(prior, point) for point in PROBE_POINTS])


def _record(prior: dist.Distribution) -> dict[str, Any]:
    if is_known(prior):
        return describe(prior)
    return {"family": "custom", "name": type(prior).__name__, "probe": _probe(prior).tolist()}


def _restore(
    site: str, record: dict[str, Any], given: dist.Distribution | None
) -> dist.Distribution:
    custom = record["family"] == "custom"
    if given is None:
        if custom:
            raise InputError(
                f"its prior on {site} is a user's own class, {record['name']!r}; give it again "
                "with load(path, priors=...)"
            )
        return rebuild(record)
    expected, found = (
        np.array(record["probe"]) if custom else _probe(rebuild(record)),
        _probe(given),
    )
    if expected.shape != found.shape or not np.allclose(found, expected, rtol=1e-4, atol=1e-4):
        raise InputError(f"the prior given for {site} is not the one that the model was saved with")
    return given
