"""Read model files. They are netCDF, and hold no code."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from ..sound import FrontEnd, InputError
from . import layers
from .fitted import KIND, FittedModel, weight_fields
from .gist import Gist
from .hierarchical import paper_layer
from .linear_fitted import LinearModel, linear_from_file
from .netcdf import read_model_file
from .priors import Priors

PRETRAINED = Path(__file__).parent / "pretrained"


def load(
    path: str | os.PathLike, *, priors: Priors | None = None, density: Callable | None = None
) -> FittedModel:
    """Read a model file. It never runs code from the file.

    A model with a prior of your own class needs the same `priors` again, and one with a layer of
    your own the same `density`. Both are checked against values that the file holds. To change
    either, use `FittedModel.with_priors` or `FittedModel.with_density`.
    """
    with read_model_file(path, KIND) as content:
        return _from_file(*content, priors, density)


def load_pretrained(name: str = "paper") -> FittedModel:
    """A model that ships with denscomp.

    "paper" is learned as the paper says, from 251 speakers of LibriSpeech. "calibrated" goes on
    from it by marginal likelihood. "complete" has a complete code under the paper's layer and
    priors, and is the one to vary. "studio" is learned as "paper" is, but from 47 speakers of VCTK
    and CMU ARCTIC: dry speech, like the paper's own, which shows its AM units best.
    """
    if name not in (names := pretrained_names()):
        raise InputError(f"{name!r} is not a pretrained model; choose from {', '.join(names)}")
    return load(PRETRAINED / f"{name}.nc")


def load_named(name: str | os.PathLike) -> FittedModel:
    """The pretrained model of that name, or else the file."""
    return load_pretrained(str(name)) if name in pretrained_names() else load(name)


def load_any(name: str | os.PathLike) -> FittedModel | LinearModel:
    """As `load_named`, but the file may hold a linear model."""
    if name in pretrained_names():
        return load_pretrained(str(name))
    with read_model_file(name, KIND, "linear") as content:
        return (_from_file if content[0].attrs["kind"] == KIND else linear_from_file)(*content)


def pretrained_names() -> list[str]:
    return sorted(path.stem for path in PRETRAINED.glob("*.nc"))


def _from_file(
    tree: xr.DataTree,
    front_end: FrontEnd,
    provenance: dict[str, Any],
    priors: Priors | None = None,
    density: Callable | None = None,
) -> FittedModel:
    model = FittedModel(
        A=tree.dataset["A"].values,
        priors=Priors.from_json(tree.attrs["priors"], priors),
        front_end=front_end,
        gist=Gist.from_dataset(tree.children["gist"].dataset),
        history=tree["history"].dataset.copy(),
        provenance=provenance,
        complete=bool(tree.attrs.get("complete", False)),
        **_layer_fields(tree, density),
    )
    if model.layer:
        model.take_probes(tree["probes"].to_dataset())
    return model


def _layer_fields(tree: xr.DataTree, density: Callable | None) -> dict[str, Any]:
    if "density" not in tree.children:
        if density not in (None, paper_layer):
            raise InputError("has the paper's density layer; to change it, use with_density")
        return {name: tree.dataset[name].values for name in ("B", "offset")}
    about = json.loads(tree["density"].attrs["layer"])
    if density is None:
        raise InputError(
            f"its density layer is a user's own function, {about['name']!r}; give it again in "
            "Python, with load(path, density=...)"
        )
    saved = {
        name: np.asarray(tree["density"][f"weight_{index}"])
        for index, name in enumerate(about["weights"])
    }
    layer, params = layers.adopt(density, tree.sizes["sparse_component"], saved)
    all_kept = params.keys() == saved.keys() and all(params[name] is saved[name] for name in saved)
    if not (all_kept and list(map(list, layer.sizes)) == about["latents"]):
        raise InputError("the density layer given has other sites than the one it was saved with")
    return {"layer": layer} | weight_fields(params)
