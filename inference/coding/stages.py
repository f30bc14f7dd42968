"""The two stages of MAP, each the one model with its other sites conditioned or left out.

Joint MAP over (u, v) has no maximum: the density grows without bound as u and λ go to zero.
"""

from jaxtyping import Array, ArrayLike

from ...models.joint import Joint
from ..runtime.compilation import compiled
from ..solvers.autodelta import Energy


def density_stage(joint: Joint, x: ArrayLike) -> Energy:
    """Eq. 14: v, given that u is the projection of x."""
    u = x @ joint.projection()
    return lambda v: -joint.given(v, u).total(without=("x",))


def sparse_stage(joint: Joint, x: ArrayLike, v: ArrayLike) -> Energy:
    """Eq. 15: u, given v."""
    return lambda u: -joint.given(v, u, x).total(without=tuple(joint.columns))


@compiled()
def density_energy(joint: Joint, x: ArrayLike, v: Array, v_location: ArrayLike = 0.0) -> Array:
    """The objective of eq. 14, in nats, with its constants."""
    return density_stage(joint.located(v_location), x)(v)


@compiled()
def sparse_energy(joint: Joint, x: ArrayLike, v: ArrayLike, u: Array) -> Array:
    """The objective of eq. 15, in nats, with its constants."""
    return sparse_stage(joint, x, v)(u)
