"""Hamiltonian moves of one length for all chains, so that their products share a matrix.

The density is N(0, I)^(1 − β) · p^β. Annealing raises β, and sampling holds it at 1.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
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
    """Where each chain is, its kinetic energy there, and the proposal's error in energy."""

    point: Point
    kinetic: Array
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
) -> Move:
    """One transition. It stays exact under a limit on the force, which the acceptance ignores."""
    momentum_key, size_key, accept_key = jax.random.split(key, 3)
    shape = point.position.shape
    # A random size, or a path could be a whole orbit every time.
    step = size * jax.random.uniform(size_key, (shape[0], 1), minval=0.4, maxval=1.6)

    def kick(point: Point) -> Array:
        return step / 2 * jnp.clip(beta * point.gradient - point.position, -most_force, most_force)

    def leapfrog(_: int, state: tuple) -> tuple:
        momentum = state[1] + kick(state[0])
        moved = evaluate(log_density, state[0].position + step * momentum)
        return moved, momentum + kick(moved)

    def energy(point: Point, momentum: Array) -> Array:
        return -(beta * point.excess + log_normal(point.position) + log_normal(momentum))

    before = point, jax.random.normal(momentum_key, shape)
    after = jax.lax.fori_loop(0, leapfrogs, leapfrog, before)
    error = jnp.nan_to_num(energy(*after) - energy(*before), nan=jnp.inf)
    accept = jnp.log(jax.random.uniform(accept_key, error.shape)) < -error
    kept, momentum = jax.tree.map(lambda new, old: jnp.where(accept, new.T, old.T).T, after, before)
    return Move(kept, (momentum**2).sum(axis=1) / 2, error)


def log_normal(points: ArrayLike) -> Array:
    return dist.Normal(validate_args=False).log_prob(points).sum(axis=-1)
