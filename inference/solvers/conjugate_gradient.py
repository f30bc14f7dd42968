"""The paper's optimiser, in whose iterations a step budget is counted."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from .autodelta import Energy

LINE_EVALUATIONS = 6


class Search(NamedTuple):
    """The state of conjugate gradient for each segment."""

    code: Array
    energy: Array
    gradient: Array
    direction: Array
    length: Array


def minimise(objective: Energy, start: ArrayLike, steps: ArrayLike) -> Array:
    return iterate(objective, begin(objective, start), steps).code


def begin(objective: Energy, start: ArrayLike) -> Search:
    code = jnp.asarray(start)
    energy, gradient = _energy_and_gradient(objective, code)
    return Search(code, energy, gradient, -gradient, jnp.full(len(code), 0.5))


def iterate(objective: Energy, search: Search, steps: ArrayLike) -> Search:
    """Polak-Ribière conjugate gradient, with a line search for each segment."""

    def step(_: int, search: Search) -> Search:
        # Divided by its largest entry first: the squares of a far start's gradient overflow.
        unit = search.direction / (jnp.abs(search.direction).max(1, keepdims=True, initial=1e-30))
        unit /= jnp.linalg.norm(unit, axis=1, keepdims=True) + 1e-30
        length = _line_search(objective, search, unit)
        code = search.code + length[:, None] * unit
        energy, gradient = _energy_and_gradient(objective, code)
        beta = (gradient * (gradient - search.gradient)).sum(1) / (search.gradient**2).sum(1)
        beta = jnp.where(jnp.isfinite(beta) & (beta > 0), beta, 0)
        direction = beta[:, None] * search.direction - gradient
        downhill = (direction * gradient).sum(1, keepdims=True) < 0
        guess = jnp.where(length > 0, length, search.length / 16)
        return Search(code, energy, gradient, jnp.where(downhill, direction, -gradient), guess)

    return jax.lax.fori_loop(0, steps, step, search)


def _energy_and_gradient(objective: Energy, code: Array) -> tuple[Array, Array]:
    energy, pull_back = jax.vjp(objective, code)
    return energy, pull_back(jnp.ones_like(energy))[0]


def _line_search(objective: Energy, search: Search, unit: Array) -> Array:
    """Bracket the zero of the slope, close in by guarded secants, and keep the lowest point."""

    def evaluate(_: int, carry: tuple[Array, ...]) -> tuple[Array, ...]:
        length, low, low_slope, high, high_slope, best, best_energy = carry
        energy, slope = jax.jvp(objective, (search.code + length[:, None] * unit,), (unit,))
        better = energy < best_energy
        best, best_energy = jnp.where(better, length, best), jnp.where(better, energy, best_energy)
        falling = better & (slope < 0) | (slope < 0) & (energy <= search.energy)
        low, low_slope = jnp.where(falling, length, low), jnp.where(falling, slope, low_slope)
        high, high_slope = jnp.where(falling, high, length), jnp.where(falling, high_slope, slope)
        share = jnp.clip(jnp.nan_to_num(low_slope / (low_slope - high_slope)), 0.2, 0.8)
        length = jnp.where(jnp.isinf(high), 4 * length, low + share * (high - low))
        return length, low, low_slope, high, high_slope, best, best_energy

    zero = jnp.zeros_like(search.length)
    slope = (search.gradient * unit).sum(1)
    carry = (search.length, zero, slope, zero + jnp.inf, zero, zero, search.energy)
    return jax.lax.fori_loop(0, LINE_EVALUATIONS, evaluate, carry)[5]
