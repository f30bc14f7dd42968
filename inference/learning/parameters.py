"""The numbers that learning by marginal likelihood moves, apart from A, and the step on them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike
from numpyro.distributions import constraints
from numpyro.distributions.transforms import Transform, biject_to

from ...models import Priors
from ...models.families import FAMILIES, family_of, is_known
from ...models.joint import Joint
from ...models.priors import SITES
from ...sound import InputError
from .by_map import unit_columns

WARM_UP_STEPS = 20
LEAST_NOISE = 1e-3
"""Speech would drive the noise lower still, and MAP and sampling would be ill conditioned."""
ADAM = optax.scale_by_adam(b1=0.8, b2=0.99)


class Free(NamedTuple):
    """What is learned. A change compiles anew."""

    A: bool
    params: tuple[str, ...]
    prior_params: tuple[str, ...]


class Parameters(NamedTuple):
    """A, and the free weights of the layer and parameters of the priors, unconstrained."""

    A: Any
    params: dict[str, Any]
    prior_params: dict[str, Any]


class Rates(NamedTuple):
    """Adam's."""

    layer: float
    priors: float


class Learner(NamedTuple):
    """The parameters, and what their steps remember."""

    parameters: Parameters
    moments: Any
    information: Any  # The diagonal of A's Fisher information, in the code's own coordinates.
    released: Any = 1.0  # While this is 0, A and B stay as they are.


def check_learnable(learn: Sequence[str], priors: Priors, own_layer: bool, complete: bool) -> None:
    sites = ["u"] + ["v"] * (not own_layer) + ["noise"] * (not complete)
    names = [
        f"{site}.{key}"
        for site, prior in priors.items()
        if site in sites and is_known(prior) and not (site == "noise" and prior.event_shape)
        for key in FAMILIES[family_of(prior)][1]
    ]
    if unknown := [name for name in learn if name not in names]:
        raise InputError(
            f"{unknown[0]!r} is not a parameter of this model's priors that can be learned; it has "
            f"{', '.join(names) or 'none'}. A density layer can learn any other as a param site"
        )


def begin(joint: Joint, free: Free) -> Learner:
    parameters = Parameters(
        jnp.asarray(joint.A),
        {name: _layer_map(joint, name).inv(joint.params[name]) for name in free.params},
        {name: _prior_map(joint, name).inv(joint.prior_params[name]) for name in free.prior_params},
    )
    return Learner(parameters, ADAM.init(parameters[1:]), jnp.zeros_like(parameters.A))


def constrained(joint: Joint, parameters: Parameters) -> Joint:
    """The model at these parameters."""
    A, params, prior_params = parameters
    params = {name: _layer_map(joint, name)(value) for name, value in params.items()}
    prior_params = {name: _prior_map(joint, name)(value) for name, value in prior_params.items()}
    return replace(
        joint, A=A, params=joint.params | params, prior_params=joint.prior_params | prior_params
    )


def settled(joint: Joint, free: Free, mean: Parameters) -> Joint:
    """The model at the mean of a round's parameters, which has far less noise than the last."""
    return constrained(joint, mean._replace(A=unit_columns(mean.A) if free.A else joint.A))


def step(learner: Learner, gradient: Parameters, rates: Rates, share: ArrayLike) -> Learner:
    """Adam on the layer and the priors. Each kind of code moves A in its own way."""
    (of_layer, of_priors), moments = ADAM.update(gradient[1:], learner.moments)  # type: ignore[misc]
    A, params, prior_params = learner.parameters
    if "B" in of_layer:
        of_layer["B"] *= learner.released
    params = jax.tree.map(lambda old, move: old + share * rates.layer * move, params, of_layer)
    prior_params = jax.tree.map(
        lambda old, move: old + share * rates.priors * move, prior_params, of_priors
    )
    if "noise.scale" in prior_params:
        prior_params["noise.scale"] = jnp.maximum(prior_params["noise.scale"], jnp.log(LEAST_NOISE))
    return learner._replace(parameters=Parameters(A, params, prior_params), moments=moments)


def absorb(joint: Joint, learner: Learner, v: Array, shift: Array) -> Learner:
    """Move the layer's weights so that at each row of v they give what they gave at v + shift.

    The data fix log λ well, so plain steps cannot trade the offset against the mean of v, though
    that sets how loud the model's draws are. This is exact for the paper's layer, and for any other
    it is the nearest point along the steepest line.
    """
    values = learner.parameters

    def log_scale(params: dict, at: Array = v) -> Array:
        return jnp.log(constrained(joint, values._replace(params=params)).scale(at))

    now, pull_back = jax.vjp(log_scale, values.params)
    wanted = log_scale(values.params, v + shift) - now
    (line,) = pull_back(wanted)
    if "B" in line:
        line["B"] *= learner.released
    change = jax.jvp(log_scale, (values.params,), (line,))[1]
    length = (change * wanted).sum() / ((change**2).sum() + 1e-30)
    params = jax.tree.map(lambda old, move: old + length * move, values.params, line)
    return learner._replace(parameters=values._replace(params=params))


def warmed(learner: Learner) -> Array:
    """The share of the full rate, which grows while the moments and the information settle."""
    return jnp.minimum((learner.moments.count + 1) / WARM_UP_STEPS, 1)


def remember(learner: Learner, information: Array, memory_steps: ArrayLike) -> Learner:
    weight = 1 / jnp.minimum(learner.moments.count + 1, memory_steps)
    return learner._replace(
        information=optax.incremental_update(information, learner.information, weight)
    )


def _layer_map(joint: Joint, name: str) -> Transform:
    return biject_to(joint.layer.constraints[name] if joint.layer else constraints.real)


def _prior_map(joint: Joint, name: str) -> Transform:
    site, key = name.split(".")
    return biject_to(FAMILIES[joint.families[SITES.index(site)]][0].arg_constraints[key])
