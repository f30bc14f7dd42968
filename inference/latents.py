"""Name a model's latents in results, as its density layer does."""

from functools import partial

import numpy as np
from jaxtyping import Array

from ..models.joint import Joint
from .runtime.batches import in_batches
from .runtime.compilation import compiled

_DIMENSIONS = {"v": "density_component", "u": "sparse_component", "x": "lag"}


def named_latents(joint: Joint, v: np.ndarray) -> dict[str, np.ndarray]:
    """Each of the layer's sites, with a row for each row of v."""
    return in_batches(partial(_values, joint), v) if joint.layer else {"v": v}


def dimensions(name: str, count: int) -> tuple[str, ...]:
    """The names of so many axes of a site's own. Those of a user's site follow ArviZ's rule."""
    if count == 1 and name in _DIMENSIONS:
        return (_DIMENSIONS[name],)
    return tuple(f"{name}_dim_{axis}" for axis in range(count))


@compiled()
def _values(joint: Joint, v: Array) -> dict[str, Array]:
    return joint.given(v).values
