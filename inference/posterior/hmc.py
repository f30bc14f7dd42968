"""Hamiltonian moves of one length for all chains, so that their products share a matrix.

The density is N(0, I)^(1 − β) · p^β. Annealing raises β, and sampling holds it at 1.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax.scipy.special import ndtr
from jaxtyping import Array, ArrayLike

LogDensity: TypeAlias = Callable[[Array], Array]


class Point(NamedTuple):
    """Each chain's position, with log p − log N(0, I) there and its gradient."""

    position: Array
    excess: Array
    gradient: Array

    @property
    def slope(self) -> Array:
        """The gradient of log p."""
        return self.gradient - self.position

    @property
    def log_density(self) -> Array:
        return self.excess + log_normal(self.position)


class Move(NamedTuple):
    """Where each chain is, its momentum there, and the proposal's error in energy."""

    point: Point
    momentum: Array
    error: Array

    @property
    def chance(self) -> Array:
        return jnp.exp(jnp.minimum(-self.error, 0))


def evaluate(log_density: LogDensity, position: Array) -> Point:
    excess, pull_back = jax.vjp(lambda p: log_density(p) - log_normal(p), position)
    return Point(position, excess, pull_back(jnp.ones_like(excess))[0])


def move(
    log_density: LogDensity,
    point: Point,
    size: ArrayLike,
    leapfrogs: int,
    key: Array,
    *,
    beta: ArrayLike = 1.0,
    most_force: float = jnp.inf,
    carried: tuple[float, ArrayLike] = (0.0, 0.0),
) -> Move:
    """One transition. It stays exact under a limit on the force, which the acceptance ignores.

    `carried` is a share, and the last move's momentum, of which that share lasts (Horowitz 1991).
    """
    # One call for all the random numbers, since each call is slow to compile.
    normal = jax.random.normal(key, (len(point.position), point.position.shape[1] + 2))
    lengthening, threshold = ndtr(normal[:, :2]).T
    # A random size, or a path could be a whole orbit every time.
    step = size * (0.4 + 1.2 * lengthening[:, None])

    def kick(point: Point) -> Array:
        return step / 2 * jnp.clip(beta * point.gradient - point.position, -most_force, most_force)

    def leapfrog(_: int, state: tuple) -> tuple:
        momentum = state[1] + kick(state[0])
        moved = evaluate(log_density, state[0].position + step * momentum)
        return moved, momentum + kick(moved)

    def energy(point: Point, momentum: Array) -> Array:
        return -(beta * point.excess + log_normal(point.position) + log_normal(momentum))

    before = point, carried[0] * carried[1] + (1 - carried[0] ** 2) ** 0.5 * normal[:, 2:]
    after = jax.lax.fori_loop(0, leapfrogs, leapfrog, before)
    error = jnp.nan_to_num(energy(*after) - energy(*before), nan=jnp.inf)
    accept = jnp.log(threshold) < -error
    refused = point, -before[1]
    kept, momentum = jax.tree.map(lambda a, b: jnp.where(accept, a.T, b.T).T, after, refused)
    return Move(kept, momentum, error)


def log_normal(points: ArrayLike) -> Array:
    return dist.Normal(validate_args=False).log_prob(points).sum(axis=-1)
