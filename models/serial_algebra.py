"""Run a function's batched linear algebra one matrix at a time.

On a CPU, a batched LAPACK call waits for XLA's thread pool from inside it. Once every thread does
so, none is left to work, and the process hangs. A mixture of full-covariance Gaussians is enough.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
from jax.extend.core import ClosedJaxpr, JaxprEqn, jaxpr_as_fun

_BATCHED = {
    "cholesky",
    "eigh",
    "geqrf",
    "householder_product",
    "lu",
    "qr",
    "svd",
    "triangular_solve",
}


def run_serially(function: Callable[..., Any], *arguments: Any) -> Any:
    traced, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
    results = jaxpr_as_fun(_serial(traced))(*jax.tree.leaves(arguments))
    return jax.tree.unflatten(jax.tree.structure(shapes), results)


def _serial(item: Any) -> Any:
    """A traced computation with those calls in loops, at any depth. Anything else as it is."""
    if isinstance(item, tuple) and hasattr(item, "_make"):
        return item._make(map(_serial, item))
    if not isinstance(item, ClosedJaxpr):
        return item
    old = item.jaxpr.eqns
    new = [_serial_equation(equation) for equation in old]
    if all(a is b for a, b in zip(old, new, strict=True)):
        return item
    return ClosedJaxpr(item.jaxpr.replace(eqns=new), item.consts)


def _serial_equation(equation: JaxprEqn) -> JaxprEqn:
    if equation.primitive.name not in _BATCHED:
        params = {name: _serial(value) for name, value in equation.params.items()}
        changed = any(params[name] is not value for name, value in equation.params.items())
        return equation.replace(params=params) if changed else equation
    inputs: list[Any] = [variable.aval for variable in equation.invars]
    batch = inputs[0].shape[:-2]
    if math.prod(batch) < 2:
        return equation

    @jax.jit
    def looped(*arrays: Any) -> Any:
        rows = [array.reshape(-1, *array.shape[len(batch) :]) for array in arrays]
        results = jax.lax.map(lambda row: equation.primitive.bind(*row, **equation.params), rows)
        return jax.tree.map(lambda result: result.reshape(*batch, *result.shape[1:]), results)

    (call,) = jax.make_jaxpr(looped)(*inputs).jaxpr.eqns
    return call.replace(invars=equation.invars, outvars=equation.outvars)
