"""Learn a basis by plain sparse coding: the first A, and the gist's B_G."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Array, ArrayLike

from ...models.fitted import Weights
from ...models.joint import Joint
from ..coding import flat
from ..coding.optima import approximate_u
from ..coding.tuned import Method, choose
from ..runtime.batches import in_batches
from ..runtime.compilation import compiled
from . import by_map
from .trainer import STEPS_PER_ROUND

INNER_STEPS = (12, 60)
"""The iterations that infer a minibatch's codes: of the tuned solver, and of AutoDelta."""
RATE = 0.01
RESEEDING_SHARE = 0.7
DEAD_POWER = 1e-3
TWIN_COSINE = 0.98


@dataclass(frozen=True)
class BasisLearning:
    """A phase whose state is the basis, and what its update remembers.

    The tuned path updates by block coordinates, and the other by SVI.
    """

    data: np.ndarray
    held_out: np.ndarray
    first_basis: np.ndarray
    prior: dist.Distribution
    method: Method
    steps: int
    batch_size: int

    @cached_property
    def _plan(self) -> by_map.Plan:
        priors = replace(flat.PRIORS, u=self.prior)
        tuned = choose(flat.flat_joint(self.first_basis, priors), self.method)
        return by_map.Plan(priors, ("A",), tuned, u_steps=INNER_STEPS)

    @property
    def _tuned(self) -> bool:
        return self._plan.tuned.u

    def _svi_arguments(self, basis: np.ndarray) -> tuple:
        return _flat_weights(basis), self._plan, by_map.Numbers(self.steps, RATE, RATE)

    def begin(self) -> Any:
        basis = np.asarray(by_map.unit_columns(self.first_basis))
        if self._tuned:
            size = basis.shape[1]
            return basis, (np.zeros((size, size), np.float32), np.zeros_like(basis.T))
        return basis, by_map.begin(*self._svi_arguments(basis))

    def advance(self, state: Any, first: int, count: int, rng: np.random.Generator) -> Any:
        basis, memory = state
        batches = self.data[rng.integers(len(self.data), size=(STEPS_PER_ROUND, self.batch_size))]
        if self._tuned:
            # Forget fast while the basis moves, and then average over ever more minibatches.
            late = np.maximum(first + np.arange(STEPS_PER_ROUND) - 0.6 * self.steps, 0)
            kept = (1 - 1 / (3 + late / 6)).astype(np.float32)
            joint = flat.flat_joint(basis, self._plan.priors)
            basis, memory = _advance(joint, memory, count, batches, kept)
            power = np.diag(memory[0])
        else:
            arguments, no_v = self._svi_arguments(basis), batches[..., :0]
            memory, power = by_map.advance(*arguments, memory, count, batches, no_v)
            basis = by_map.current(*arguments, memory).A
        basis = np.array(basis)
        wasted = _wasted(basis, np.asarray(power))
        if first + count > RESEEDING_SHARE * self.steps or not wasted.any():
            return basis, memory
        seeds = self.data[rng.integers(len(self.data), size=wasted.sum())].T
        basis[:, wasted] = by_map.unit_columns(seeds)
        fresh = replace(self, first_basis=basis).begin()[1]
        if not self._tuned:  # The counters carry on, so that the learning rate keeps falling.
            fresh = jax.tree.map(lambda new, old: new if jnp.ndim(new) else old, fresh, memory)
        return basis, fresh

    def score(self, state: Any) -> float:
        plan = self._plan._replace(u_steps=(3 * INNER_STEPS[0], 2 * INNER_STEPS[1]))
        energy = partial(by_map.held_out_energy, _flat_weights(state[0]), plan)
        return float(in_batches(energy, self.held_out).mean())


@compiled()
def update_columns(A: Array, code_products: Array, data_products: Array) -> Array:
    """One sweep that sets each unit column to its best, given Σuuᵀ and Σuxᵀ.

    Its fixed points are those at which eq. 26 has no part along the unit sphere.
    """

    def update(column: int, rows: Array) -> Array:
        # The small constant keeps an unused column as it is.
        own = (code_products[column, column] + 1e-6) * rows[column]
        best = data_products[column] - code_products[column] @ rows + own
        return rows.at[column].set(best / jnp.linalg.norm(best))

    return jax.lax.fori_loop(0, A.shape[1], update, A.T).T


def _flat_weights(basis: np.ndarray) -> Weights:
    return Weights(basis, **flat.flat_joint(basis).params)


@compiled()
def _advance(joint: Joint, products: tuple, count: ArrayLike, batches: Array, kept: Array) -> tuple:
    def step(index: int, state: tuple) -> tuple:
        basis, (code_products, data_products) = state
        x = batches[index]
        u = approximate_u(replace(joint, A=basis), True, INNER_STEPS, x, x[:, :0])
        products = kept[index] * code_products + u.T @ u, kept[index] * data_products + u.T @ x
        return update_columns(basis, *products), products

    return jax.lax.fori_loop(0, count, step, (joint.A, products))


def _wasted(basis: np.ndarray, power: np.ndarray) -> np.ndarray:
    """The columns that are unused, or that repeat an earlier one."""
    cosines = np.triu(np.abs(np.einsum("li,lj->ij", basis, basis)), 1)
    return (power < DEAD_POWER * power.mean()) | (cosines > TWIN_COSINE).any(axis=0)
