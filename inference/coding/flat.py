"""Plain sparse coding, which is the one model with no density components.

It gives the first sparse components, and the gist's code (eqs. 10, 11 and 13).
"""

import math

import numpy as np
import numpyro.distributions as dist
from jaxtyping import Array, ArrayLike

from ...models import Priors
from ...models.joint import Joint
from .optima import approximate_u

THRESHOLD = 0.5
"""σ²/λ on data of unit variance: smaller projections get a zero coefficient."""
GIST_STEPS = (40, 100)
"""The iterations that give the gist's code: of the tuned solver, and of AutoDelta."""

PRIORS = Priors(noise=dist.Normal(0.0, math.sqrt(THRESHOLD)))


def flat_joint(basis: ArrayLike, priors: Priors = PRIORS) -> Joint:
    size = np.shape(basis)[1]
    return Joint.of(basis, {"B": np.zeros((size, 0), "f4"), "offset": np.zeros(size, "f4")}, priors)


def flat_code(joint: Joint, by_admm: bool, data: Array) -> Array:
    return approximate_u(joint, by_admm, GIST_STEPS, data, data[:, :0])
