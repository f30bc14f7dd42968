"""Maximum likelihood for the linear model, by the natural gradient on minibatches.

The formulas are derivatives of `linear_model`'s log density, with each source's scale at its
optimum, scaleᵢ^qᵢ = qᵢ · mean |sᵢ|^qᵢ. Tests hold them to that model.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.scipy.special import digamma
from jaxtyping import Array, ArrayLike, Float

from ...sound.whitening import fit_whitening
from ..runtime.compilation import compiled

BATCH_SIZE = 512
RATE_OF_A = 0.006
RATE_OF_Q = 0.02
SMOOTHING = 0.03
"""While learning, the cusp of |s|^q is rounded over this share of the segment's RMS."""
Q_RANGE = (1 / 16, 16)


def learn_basis(
    x: Float[np.ndarray, "segment lag"], q: ArrayLike | None, steps: int, seed: int = 0
) -> Float[np.ndarray, "lag source"]:
    """A, from a random start. With `q` None, the shapes are learned along with it.

    The rows of A⁻¹ have unit norm, so that the sources of whitened x have unit variance.
    """
    # Whitened again at unit level, so that a few loud segments do not set the size of a step.
    balancing = fit_whitening(x / np.linalg.norm(x, axis=1, keepdims=True), floor_db=-math.inf)
    size = x.shape[1]
    start = np.linalg.qr(np.random.default_rng(seed).standard_normal((size, size)))[0]
    log_q = np.log(np.broadcast_to(1.0 if q is None else q, size))
    rate_of_q = RATE_OF_Q if q is None else 0.0
    W = _ascend(x @ balancing, start, log_q, rate_of_q, steps, jax.random.key(seed))
    W = np.asarray(W, float) @ balancing
    return (np.linalg.inv(W) * np.linalg.norm(W, axis=1)).astype(np.float32)


def gradients(
    s: Float[Array, "segment source"], q: Float[Array, " source"], smoothing: ArrayLike = 0.0
) -> tuple[Float[Array, "source source"], Float[Array, " source"]]:
    """R of the natural gradient AAᵀ ∂log p/∂A = AR, and ∂log p/∂log q, as means over segments.

    R = −(zsᵀ + I), with z = (log p(s))′. The optimal scales make its diagonal zero.
    """
    square = s**2 + smoothing**2
    log_size = jnp.log(square) / 2
    power = jnp.exp(q * log_size)
    R = (s * power / square).T @ s / power.sum(axis=0)[:, None]
    return jnp.fill_diagonal(R, 0, inplace=False), _shape_gradient(q, log_size)


@compiled()
def fit_sources(
    A: Float[ArrayLike, "lag source"],
    x: Float[ArrayLike, "segment lag"],
    q: ArrayLike | None = None,
) -> tuple[Float[Array, " source"], Float[Array, " source"]]:
    """The most likely shapes (unless `q` fixes them) and scales of the sources in any basis."""
    size = jnp.abs(x @ jnp.linalg.inv(A).T)
    unit = size.mean(axis=0)  # Keeps the powers within float32.
    log_size = jnp.log(size / unit + 1e-30)
    if q is None:
        low, high = np.log(Q_RANGE)

        def bisect(index: int, log_q: Array) -> Array:
            uphill = jnp.sign(_shape_gradient(jnp.exp(log_q), log_size))
            return log_q + uphill * (high - low) / 2.0 ** (index + 2)

        q = jnp.exp(jax.lax.fori_loop(0, 10, bisect, jnp.full_like(unit, (low + high) / 2)))
    q = jnp.broadcast_to(q, unit.shape)
    return q, unit * (q * jnp.exp(q * log_size).mean(axis=0)) ** (1 / q)


def _shape_gradient(q: Array, log_size: Array) -> Array:
    power = jnp.exp(q * log_size)
    mean = power.mean(axis=0)
    return 1 + (digamma(1 / q) + jnp.log(q * mean)) / q - (power * log_size).mean(axis=0) / mean


@compiled()
def _ascend(
    x: Array, W: Array, log_q: Array, rate_of_q: ArrayLike, steps: ArrayLike, key: Array
) -> Array:
    """Adam on R, with a rate that falls to zero. ΔA = AR is ΔW = −RW, for W = A⁻¹."""
    adam = optax.scale_by_adam(b1=0.7, b2=0.99)

    def step(index: int, carry: tuple) -> tuple:
        W, log_q, moments = carry
        batch = x[jax.random.randint(jax.random.fold_in(key, index), (BATCH_SIZE,), 0, len(x))]
        smoothing = SMOOTHING * jnp.sqrt((batch**2).mean(axis=1, keepdims=True))
        uphill = gradients(batch @ W.T, jnp.exp(log_q), smoothing)
        (R, of_q), moments = adam.update(uphill, moments)  # type: ignore[misc]
        left = 1 - index / jnp.asarray(steps)
        W -= left * RATE_OF_A * R @ W
        log_q = jnp.clip(log_q + left * rate_of_q * of_q, *np.log(Q_RANGE))
        return W / jnp.linalg.norm(W, axis=1, keepdims=True), log_q, moments

    x /= jnp.sqrt((x**2).mean())
    return jax.lax.fori_loop(0, steps, step, (W, log_q, adam.init((W, log_q))))[0]
