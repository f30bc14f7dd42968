"""Whether a distribution reaches every real number, which NumPyro's `support` can misstate."""

from typing import Any

import jax
import numpy as np
import numpyro.distributions as dist
from numpyro.distributions import constraints

_POINTS = np.outer([-1, 1], 10.0 ** np.arange(-3, 13)).ravel()


def claims_real_line(prior: dist.Distribution) -> bool:
    support = prior.support
    while isinstance(support, constraints.independent):
        support = support.base_constraint
    return support == constraints.real


def covers_real_line(prior: dist.Distribution) -> bool:
    """An affine transform claims the whole line, even when what it is given is bounded."""
    if not claims_real_line(prior):
        return False
    if isinstance(prior, dist.TransformedDistribution):
        return _reaches_every_point(prior)
    if isinstance(prior, dist.Independent | dist.ExpandedDistribution):
        return covers_real_line(prior.base_dist)
    if isinstance(prior, dist.MixtureSameFamily):
        return covers_real_line(prior.component_distribution)
    if isinstance(prior, dist.MixtureGeneral):
        return any(map(covers_real_line, prior.component_distributions))
    return True


def _reaches_every_point(prior: dist.TransformedDistribution) -> bool:
    """Carry points back to the base. One that rounds onto a bound of its support is inside."""
    support = prior.base_dist.support
    while isinstance(support, constraints.independent):
        support = support.base_constraint
    with jax.ensure_compile_time_eval():
        points: Any = np.multiply.outer(_POINTS, np.ones(prior.shape())).astype("f4")
        for transform in reversed(prior.transforms):
            points = transform.inv(points)
        low, high = (
            getattr(support, "lower_bound", -np.inf),
            getattr(support, "upper_bound", np.inf),
        )
        inside = ((points >= low) & (points <= high)).all()
    # Inside a user's own model, its parameters may have no values yet.
    return isinstance(inside, jax.core.Tracer) or bool(inside)
