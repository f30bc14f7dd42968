"""The model's four priors, and the checks that they pass."""

import copy
import json
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import jax
import numpy as np
import numpyro.distributions as dist

from ..sound.errors import InputError
from .families import FAMILIES, describe, family_of, is_known, plain, rebuild, summarise
from .support import covers_real_line

SITES = ("u", "v", "B", "noise")
PROBE_POINTS = (-20.0, -3.0, -1.0, -0.1, 0.003, 0.3, 2.0, 7.0)
"""Where a file records the log density of a prior that it cannot name."""


@dataclass(frozen=True, eq=False, repr=False)
class Priors:
    """The priors, as NumPyro distributions over the real line. The defaults are the paper's.

    Attributes:
        u: A sparse coefficient, at unit scale. The model multiplies it by λ.
        v: A density coefficient, whose scale is the paper's μ, or a multivariate distribution of
            all of them. A density layer of your own states its own prior.
        B: A weight of a density component. Learning by MAP counts it once for each
            `Settings.segments_per_prior` segments.
        noise: The noise on a whitened sample, whose scale is the paper's σ, or a multivariate
            distribution of the noise on a whole whitened segment. A complete code has none.
    """

    u: dist.Distribution = field(default_factory=lambda: dist.Laplace(0.0, 1.0))
    v: dist.Distribution = field(default_factory=lambda: dist.Laplace(0.0, 1.0))
    B: dist.Distribution = field(default_factory=lambda: dist.Normal(0.0, 0.1))
    noise: dist.Distribution = field(default_factory=lambda: dist.Normal(0.0, 0.1))

    def __post_init__(self) -> None:
        for site, prior in self.items():
            if not isinstance(prior, dist.Distribution):
                raise InputError(f"the prior on {site} must be a NumPyro distribution: {prior!r}")
            object.__setattr__(self, site, prior := plain(prior))
            named = f"the prior on {site}, {type(prior).__name__},"
            if not covers_real_line(prior):
                raise InputError(f"{named} must cover the whole real line")
            if len(prior.event_shape) > (site in ("v", "noise")):
                raise InputError(
                    f"{named} must describe single numbers, not arrays of shape {prior.event_shape}"
                )
            if prior.event_shape and prior.batch_shape:
                raise InputError(f"{named} must be one distribution, not {prior.batch_shape}")
            if site == "noise" and prior.event_shape and not _has_moments(prior):
                raise InputError(f"{named} must have a mean and a covariance_matrix")

    def items(self) -> list[tuple[str, dist.Distribution]]:
        return [(site, getattr(self, site)) for site in SITES]

    def check_sizes(self, n_lags: int, n_sparse: int, n_density: int) -> None:
        """Refuse priors that do not fit a model of these sizes, or that are not densities."""
        shapes = [(n_sparse,), (n_density,), (n_sparse, n_density), (n_lags,)]
        for (site, prior), shape in zip(self.items(), shapes, strict=True):
            own = prior.shape()
            trailing = zip(own[::-1], shape[::-1], strict=False)
            broadcasts = all(size in (1, needed) for size, needed in trailing)
            if not (own == shape if prior.event_shape else len(own) <= len(shape) and broadcasts):
                raise InputError(
                    f"the prior on {site} has shape {own}, and the model needs {shape}"
                )
            if not np.isfinite(log_density_at(prior, 0.3)).all():
                raise InputError(f"the prior on {site} has no finite density; check its parameters")

    @cached_property
    def modeless(self) -> list[str]:
        """The sites whose prior is unbounded at zero."""
        # A bounded density has all but stopped rising by 1e-15. The horseshoe has not.
        rises = {s: log_density_at(p, 1e-30) - log_density_at(p, 1e-15) for s, p in self.items()}
        return [site for site, rise in rises.items() if not (rise < 0.25).all()]

    def check_modes(self) -> None:
        if sites := self.modeless:
            raise InputError(
                f"the prior on {sites[0]} has no mode: its density is unbounded at zero, so MAP "
                "has no answer. sample_posterior works with it"
            )

    def split(self) -> tuple[dict[str, np.ndarray], tuple]:
        # The parameters, as "v.df", and each site's family. A user's own prior stays whole.
        params = {
            f"{site}.{key}": np.asarray(getattr(prior, key), np.float32)
            for site, prior in self.items()
            if is_known(prior)
            for key in FAMILIES[family_of(prior)][1]
        }
        return params, self._families

    @cached_property
    def _families(self) -> tuple:
        return tuple(family_of(p) if is_known(p) else _in_float32(p) for _, p in self.items())

    @classmethod
    def join(cls, params: dict[str, Any], families: tuple) -> Self:
        def prior(site: str, family: Any) -> dist.Distribution:
            if not isinstance(family, str):
                return family
            build, keys = FAMILIES[family]
            return build(**{key: params[f"{site}.{key}"] for key in keys}, validate_args=False)

        return cls(*map(prior, SITES, families))

    def to_json(self) -> str:
        return json.dumps({site: _record(prior) for site, prior in self.items()})

    @classmethod
    def from_json(cls, text: str, given: "Priors | None" = None) -> Self:
        records = json.loads(text).items()
        restored = {site: _restore(site, one, getattr(given, site, None)) for site, one in records}
        return cls(*(restored[site] for site in SITES))

    # A user's own class is known only by its identity.
    @cached_property
    def keys(self) -> dict[str, str | int]:
        return {site: json.dumps(describe(p)) if is_known(p) else id(p) for site, p in self.items()}

    def __hash__(self) -> int:
        return hash(tuple(self.keys.values()))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Priors) and self.keys == other.keys

    def __repr__(self) -> str:
        return f"Priors({', '.join(f'{site}={summarise(p)}' for site, p in self.items())})"


def log_density_at(prior: dist.Distribution, value: float) -> np.ndarray:
    with jax.ensure_compile_time_eval():
        return np.asarray(prior.log_prob(np.full(prior.event_shape, value, np.float32)))


def _in_float32(item: Any) -> Any:
    """A copy that may be traced in both precisions, which JAX confuses for a float64 constant."""
    if isinstance(item, dist.Distribution | dist.transforms.Transform):
        twin = copy.copy(item)
        vars(twin).update({name: _in_float32(value) for name, value in vars(item).items()})
        return twin
    if type(item) in (list, tuple):
        return type(item)(map(_in_float32, item))
    is_double = isinstance(item, np.ndarray | jax.Array) and item.dtype == np.float64
    return np.asarray(item, np.float32) if is_double else item


def _has_moments(prior: dist.Distribution) -> bool:
    try:
        return prior.mean is not None and prior.covariance_matrix is not None
    except (AttributeError, NotImplementedError):
        return False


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
    expected = np.array(record["probe"]) if custom else _probe(rebuild(record))
    found = _probe(given)
    if expected.shape != found.shape:  # A prior with `to_event` was recorded as one sum.
        found = found.reshape(len(found), -1).sum(axis=1)
    if expected.shape != found.shape or not np.allclose(found, expected, rtol=1e-4, atol=1e-4):
        raise InputError(f"the prior given for {site} is not the one that the model was saved with")
    return given
