"""The model's four priors, and the checks that they pass."""

import json
from dataclasses import dataclass, field
from functools import cached_property

import jax
import numpy as np
import numpyro.distributions as dist
from numpyro.distributions import constraints

from ..sound.errors import InputError
from .families import describe, is_known, summarise

SITES = ("u", "v", "B", "noise")


@dataclass(frozen=True, eq=False, repr=False)
class Priors:
    """The priors, as NumPyro distributions over the real line. The defaults are the paper's.

    Attributes:
        u: A sparse coefficient, at unit scale. The model multiplies it by λ.
        v: A density coefficient. Its scale is the paper's μ.
        B: A weight of a density component. Learning counts it once for each
            `Settings.segments_per_prior` segments.
        noise: The noise on a whitened sample, whose scale is the paper's σ, or a multivariate
            distribution of the noise on a whole whitened segment.
    """

    u: dist.Distribution = field(default_factory=lambda: dist.Laplace(0.0, 1.0))
    v: dist.Distribution = field(default_factory=lambda: dist.Laplace(0.0, 1.0))
    B: dist.Distribution = field(default_factory=lambda: dist.Normal(0.0, 0.1))
    noise: dist.Distribution = field(default_factory=lambda: dist.Normal(0.0, 0.1))

    def __post_init__(self) -> None:
        for site, prior in self.items():
            if not isinstance(prior, dist.Distribution):
                raise InputError(f"the prior on {site} must be a NumPyro distribution: {prior!r}")
            support = prior.support
            if getattr(support, "base_constraint", support) != constraints.real:
                raise InputError(
                    f"the prior on {site}, {type(prior).__name__}, must cover the whole real line"
                )
            if len(prior.event_shape) > (site == "noise"):
                raise InputError(
                    f"the prior on {site} must describe single numbers, not arrays of shape "
                    f"{prior.event_shape}"
                )
            if is_known(prior) and prior.event_shape:
                # JAX confuses the two precisions of a float64 constant that it has met in both.
                object.__setattr__(self, site, jax.tree.map(np.float32, prior))

    def items(self) -> list[tuple[str, dist.Distribution]]:
        return [(site, getattr(self, site)) for site in SITES]

    def check_sizes(self, n_lags: int, n_sparse: int, n_density: int) -> None:
        """Refuse priors that do not fit a model of these sizes, or that are not densities."""
        shapes = [(n_sparse,), (n_density,), (n_sparse, n_density), (n_lags,)]
        for (site, prior), shape in zip(self.items(), shapes, strict=True):
            own = prior.shape()
            trailing = zip(own[::-1], shape[::-1], strict=False)
            if len(own) > len(shape) or any(size not in (1, needed) for size, needed in trailing):
                raise InputError(
                    f"the prior on {site} has shape {own}, and the model needs {shape}"
                )
            if not np.isfinite(log_density_at(prior, 0.3)).all():
                raise InputError(f"the prior on {site} has no finite density; check its parameters")

    @property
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

    # Equal priors share compiled code. A user's own class is known only by its identity.
    @cached_property
    def _key(self) -> tuple[str | int, ...]:
        return tuple(json.dumps(describe(p)) if is_known(p) else id(p) for _, p in self.items())

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Priors) and self._key == other._key

    def __repr__(self) -> str:
        return f"Priors({', '.join(f'{site}={summarise(p)}' for site, p in self.items())})"


def log_density_at(prior: dist.Distribution, value: float) -> np.ndarray:
    with jax.ensure_compile_time_eval():
        return np.asarray(prior.log_prob(np.full(prior.event_shape, value, np.float32)))
