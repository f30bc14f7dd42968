"""Learn A, B and the offset from MAP codes (eqs. 24-26), by minibatch AutoDelta and SVI."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import optax
from jaxtyping import Array, ArrayLike
from numpyro import handlers
from numpyro.infer import SVI, Trace_ELBO, init_to_value
from numpyro.infer.autoguide import AutoDelta

from ...models import Priors, hierarchical_model
from ...models.fitted import Weights
from ...models.joint import Joint
from ..coding.optima import approximate_u, approximate_v, budgeted_v
from ..coding.stages import density_energy, sparse_energy
from ..coding.starts import local_variance, variance_maps
from ..coding.tuned import Tuned
from ..runtime.batches import in_batches
from ..runtime.compilation import compiled
from .trainer import STEPS_PER_ROUND

INNER_V_STEPS = (20, 150)
INNER_U_STEPS = (100, 200)
"""The iterations that infer a minibatch's codes: of the tuned solver, and of AutoDelta."""


class Plan(NamedTuple):
    """What is learned, and from which codes. A change compiles anew."""

    priors: Priors
    free: tuple[str, ...]
    tuned: Tuned = Tuned(False, False)
    rule: str = "projection"
    budgeted: bool = False
    from_local_variance: bool = False
    u_steps: tuple[int, int] = INNER_U_STEPS

    def joint(self, weights: Weights) -> Joint:
        return Joint.of(weights.A, {"B": weights.B, "offset": weights.offset}, self.priors)


class Numbers(NamedTuple):
    """The numbers of a phase. A change does not compile anew."""

    steps: int
    rate: float
    rate_of_A: float
    prior_weight: float = 1.0
    budget: int = 0


class Codes(NamedTuple):
    """A minibatch and its codes."""

    x: Any
    v: Any
    u: Any


def unit_columns(matrix: Any) -> Any:
    """For JAX or NumPy arrays."""
    return matrix / (matrix**2).sum(axis=0) ** 0.5


def learning_model(weights: Weights, plan: Plan, prior_weight: ArrayLike, codes: Codes) -> None:
    """Eq. 24 on one minibatch. B is a latent site, and A and the offset are parameters."""
    A, B, offset = weights
    # Without a fixed norm, A would grow for ever while u shrinks.
    A = unit_columns(numpyro.param("A", A)) if "A" in plan.free else A
    offset = numpyro.param("offset", offset) if "offset" in plan.free else offset
    model = partial(hierarchical_model, x=codes.x, priors=plan.priors, n_density=B.shape[1])

    u = codes.u if plan.rule == "printed" else jax.lax.stop_gradient(codes.x @ A)
    with (  # eq. 25
        _weigh_site("B", prior_weight),
        handlers.block(hide=["x"]),
        handlers.condition(data={"v": codes.v, "u": u}),
    ):
        model(A, None if "B" in plan.free else B, offset)
    with (  # eq. 26
        handlers.block(expose=["x"]),
        handlers.condition(data={"v": codes.v, "u": codes.u}),
    ):
        model(A, B, offset)


class _weigh_site(handlers.scale):
    """`handlers.scale`, for one site alone."""

    def __init__(self, site: str, weight: ArrayLike) -> None:
        super().__init__(scale=weight)
        self.site = site

    def process_message(self, msg: dict[str, Any]) -> None:
        if msg.get("name") == self.site:
            super().process_message(msg)


@dataclass(frozen=True)
class WeightLearning:
    """A phase that alternates between the codes of a minibatch and one SVI step on the weights.

    Minibatches come from the `rows` of `x`, and `starts(rows, rng)` gives their starts of v.
    """

    weights: Weights
    plan: Plan
    numbers: Numbers
    x: np.ndarray
    rows: np.ndarray
    held_out: np.ndarray
    batch_size: int
    starts: Callable[[np.ndarray, np.random.Generator], np.ndarray]

    @property
    def steps(self) -> int:
        return self.numbers.steps

    def begin(self) -> Any:
        return begin(self.weights, self.plan, self.numbers)

    def advance(self, state: Any, first: int, count: int, rng: np.random.Generator) -> Any:
        rows = rng.choice(self.rows, (STEPS_PER_ROUND, self.batch_size))
        batches = self.x[rows], self.starts(rows, rng)
        return advance(self.weights, self.plan, self.numbers, state, count, *batches)[0]

    def score(self, state: Any) -> float:
        weights = self.result(state)
        return float(in_batches(partial(held_out_energy, weights, self.plan), self.held_out).mean())

    def result(self, state: Any) -> Weights:
        return jax.device_get(current(self.weights, self.plan, self.numbers, state))


@compiled("plan")
def begin(weights: Weights, plan: Plan, numbers: Numbers) -> Any:
    return _svi(weights, plan, numbers)[1].optim_state


@compiled("plan")
def current(weights: Weights, plan: Plan, numbers: Numbers, optimiser: Any) -> Weights:
    svi, state = _svi(weights, plan, numbers)
    return _weights_in(svi, state._replace(optim_state=optimiser), weights)


@compiled("plan")
def advance(
    weights: Weights,
    plan: Plan,
    numbers: Numbers,
    optimiser: Any,
    count: ArrayLike,
    x: Array,
    starts: Array,
) -> tuple[Any, Array]:
    """Take `count` steps. Return the optimiser's state, and the power in each sparse component."""
    svi, state = _svi(weights, plan, numbers)

    def step(index: int, carry: tuple) -> tuple:
        state, power = carry
        now = _weights_in(svi, state, weights)
        codes = _infer(now, plan, numbers.budget, x[index], starts[index])
        return svi.update(state, codes)[0], power + (codes.u**2).sum(0)

    carry = state._replace(optim_state=optimiser), jnp.zeros(weights.A.shape[1])
    state, power = jax.lax.fori_loop(0, count, step, carry)
    return state.optim_state, power


@compiled("plan")
def held_out_energy(weights: Weights, plan: Plan, x: Array) -> Array:
    """Eq. 15's objective where A is learned, and otherwise eq. 14's, with no step budget."""
    plan = plan._replace(budgeted=False, from_local_variance=True)
    _, v, u = _infer(weights, plan, 0, x, jnp.zeros(0))
    if "A" in plan.free:
        return sparse_energy(plan.joint(weights), x, v, u)
    return density_energy(plan.joint(weights), x, v)


def _infer(weights: Weights, plan: Plan, budget: ArrayLike, x: Array, start: Array) -> Codes:
    joint = plan.joint(weights)
    if plan.from_local_variance:
        start = local_variance(variance_maps(joint), x)
    if plan.budgeted and start.size:
        v = budgeted_v(joint, budget, x, start)
    else:
        v = approximate_v(joint, plan.tuned.v, INNER_V_STEPS, x, start)
    if "A" not in plan.free and plan.rule == "projection":
        return Codes(x, v, x @ weights.A)  # Nothing that is learned depends on the sparse code.
    return Codes(x, v, approximate_u(joint, plan.tuned.u, plan.u_steps, x, v))


def _svi(weights: Weights, plan: Plan, numbers: Numbers) -> tuple[SVI, Any]:
    def adam(rate: float) -> optax.GradientTransformation:
        def schedule(step: ArrayLike) -> Array:
            return rate * (0.51 + 0.49 * jnp.cos(jnp.pi * jnp.asarray(step) / numbers.steps))

        return optax.adam(schedule, b2=0.99)

    optimiser = optax.multi_transform(
        {"A": adam(numbers.rate_of_A), "scales": adam(numbers.rate)},
        lambda params: {name: "A" if name == "A" else "scales" for name in params},
    )
    model = partial(learning_model, weights, plan, numbers.prior_weight)
    guide = AutoDelta(model, init_loc_fn=init_to_value(values={"B": weights.B}))
    svi = SVI(model, guide, optimiser, Trace_ELBO())
    (n_lags, n_sparse), n_density = weights.A.shape, weights.B.shape[1]
    example = Codes(*(jnp.ones((1, size)) for size in (n_lags, n_density, n_sparse)))
    return svi, svi.init(jax.random.key(0), example)


def _weights_in(svi: SVI, state: Any, weights: Weights) -> Weights:
    params = svi.get_params(state)
    return Weights(
        unit_columns(params["A"]) if "A" in params else weights.A,
        svi.guide.median(params).get("B", weights.B),
        params.get("offset", weights.offset),
    )
