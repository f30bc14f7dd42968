"""The operator that gives the tuned solvers their exact zeros."""

import jax.numpy as jnp
from jaxtyping import Array


def shrink(value: Array, threshold: Array) -> Array:
    return value - jnp.clip(value, -threshold, threshold)
