"""The families of prior that can be written as text and read back without running any code."""

from typing import Any

import numpy as np
import numpyro.distributions as dist

from ..sound.errors import InputError
from .distributions import GeneralizedGaussian

# The allow-list: each family's class and its parameters.
FAMILIES: dict[str, tuple[type[dist.Distribution], tuple[str, ...]]] = {
    "laplace": (dist.Laplace, ("loc", "scale")),
    "gaussian": (dist.Normal, ("loc", "scale")),
    "student-t": (dist.StudentT, ("df", "loc", "scale")),
    "cauchy": (dist.Cauchy, ("loc", "scale")),
    "logistic": (dist.Logistic, ("loc", "scale")),
    "generalized-gaussian": (GeneralizedGaussian, ("q", "loc", "scale")),
    "multivariate-gaussian": (dist.MultivariateNormal, ("loc", "scale_tril")),
    "multivariate-student-t": (dist.MultivariateStudentT, ("df", "loc", "scale_tril")),
}
_NAMES = {cls: name for name, (cls, _) in FAMILIES.items()}
_SPELLINGS = {"normal": "gaussian", "generalised-gaussian": "generalized-gaussian"}


def is_known(prior: dist.Distribution) -> bool:
    return type(prior) in _NAMES  # Not `isinstance`: a subclass may have another density.


def family_of(prior: dist.Distribution) -> str:
    return _NAMES[type(prior)]


def plain(prior: dist.Distribution) -> dist.Distribution:
    """The prior without `to_event`, and with `expand` written into a known family's parameters."""
    if isinstance(prior, dist.Independent):
        return plain(prior.base_dist)
    if not isinstance(prior, dist.ExpandedDistribution):
        return prior
    base = plain(prior.base_dist)
    if not has_scale(base):
        batch_shape = prior.shape()[: len(prior.shape()) - base.event_dim]
        return prior if base is prior.base_dist else base.expand(batch_shape)
    cls, keys = FAMILIES[family_of(base)]
    return cls(**{key: getattr(base, key) + np.zeros(prior.shape()) for key in keys})


def describe(prior: dist.Distribution) -> dict[str, Any]:
    """The family and parameters of a known prior, ready for JSON."""
    name = family_of(prior)
    parameters = {key: np.asarray(getattr(prior, key), float).tolist() for key in FAMILIES[name][1]}
    return {"family": name, **parameters}


def rebuild(description: dict[str, Any]) -> dist.Distribution:
    """The inverse of `describe`."""
    name = description["family"]
    if name not in FAMILIES:
        raise InputError(f"{name!r} is not a known family of prior")
    cls, keys = FAMILIES[name]
    values = {key: description[key] for key in keys}
    arrays: dict[str, Any] = {
        key: np.asarray(value, float) if isinstance(value, list) else float(value)
        for key, value in values.items()
    }
    return cls(**arrays)


def has_scale(prior: dist.Distribution) -> bool:
    return is_known(prior) and not prior.event_shape


def scaled(prior: dist.Distribution, factor: float | np.ndarray) -> dist.Distribution:
    if not has_scale(prior):
        raise InputError(f"the scale of {type(prior).__name__} cannot be set: it is not known here")
    return rebuild(describe(prior) | {"scale": np.asarray(prior.scale * factor, float).tolist()})


def summarise(prior: dist.Distribution) -> str:
    """A short name, such as `StudentT(df=3, loc=0, scale=1)`."""
    if not is_known(prior):
        return type(prior).__name__
    values = [(key, value) for key, value in describe(prior).items() if key != "family"]
    shown = [
        f"{key}={value:.4g}" if isinstance(value, float) else f"{key}=…" for key, value in values
    ]
    return f"{type(prior).__name__}({', '.join(shown)})"


def parse_prior(text: str, default_scale: float = 1.0) -> dist.Distribution:
    """Read `FAMILY[:SHAPE][:SCALE]`, such as `laplace`, `gaussian:0.5` or `student-t:3`."""
    name, *numbers = text.lower().split(":")
    name = _SPELLINGS.get(name, name)
    shapes = {key: names[:-2] for key, (_, names) in FAMILIES.items() if "scale" in names}
    forms = ", ".join(":".join([key, *map(str.upper, names)]) for key, names in shapes.items())
    try:
        values = [float(number) for number in numbers]
    except ValueError:
        values = [np.nan]
    fits = name in shapes and len(values) - len(shapes[name]) in (0, 1)
    if not (fits and all(0 < value < np.inf for value in values)):
        raise InputError(
            f"{text!r} is not a prior. Give one of {forms}, with positive numbers, and add :SCALE "
            "to set the scale"
        )
    given = dict(zip([*shapes[name], "scale"], values, strict=False))
    return rebuild({"family": name, "loc": 0.0, "scale": default_scale, **given})
