"""Gaussian variational posteriors of one segment, by NumPyro's SVI."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
import optax
from jaxtyping import Array
from numpyro import handlers
from numpyro.distributions import constraints
from numpyro.distributions.transforms import LowerCholeskyAffine, PermuteTransform
from numpyro.infer import SVI, Trace_ELBO

from .coordinates import Target

STEPS = 1500
PARTICLES = 8
# The noise of a triangular factor's many entries adds up, so they move slowly.
RATES = {"mean": 0.1, "widths": 0.02, "factor": 0.002}


def run_vi(
    target: Target, start: Array, key: Array, full_rank: bool, draws: int
) -> tuple[Array, Array]:
    """Positions drawn from the fitted guide, and their log importance ratios."""
    family = _full_rank(start) if full_rank else _mean_field(start, target.frame.axes)

    def model() -> None:
        position = numpyro.sample(
            "position", dist.ImproperUniform(constraints.real, (), start.shape)
        )
        numpyro.factor("log_density", target.log_density(position[None])[0])

    optimiser = optax.multi_transform(
        {
            name: optax.adam(optax.cosine_decay_schedule(rate, STEPS, 0.01), b2=0.99)
            for name, rate in RATES.items()
        },
        lambda params: {name: name for name in params},
    )
    svi = SVI(model, lambda: numpyro.sample("position", family()), optimiser, Trace_ELBO(PARTICLES))
    fit_key, draw_key = jax.random.split(key)
    state = jax.lax.fori_loop(0, STEPS, lambda _, s: svi.stable_update(s)[0], svi.init(fit_key))
    fitted = handlers.substitute(family, svi.get_params(state))()
    positions = fitted.sample(draw_key, (draws,))
    return positions, target.log_density(positions) - fitted.log_prob(positions)


def _full_rank(start: Array) -> Callable[[], dist.Distribution]:
    def family() -> dist.Distribution:
        lower = constraints.scaled_unit_lower_cholesky
        factor = numpyro.param("factor", 0.7 * jnp.eye(len(start)), constraint=lower)
        return dist.MultivariateNormal(numpyro.param("mean", start), scale_tril=factor)

    return family


def _mean_field(start: Array, axes: Array) -> Callable[[], dist.Distribution]:
    """Independent in (z, v). Its mean is learned in the frame, where that is well conditioned."""
    to_frame = jnp.triu(jnp.linalg.inv(axes).T)
    to_frame /= jnp.linalg.norm(to_frame, axis=0)
    # NumPyro's affine transform wants a lower triangle, which reversing the order gives.
    reverse = PermuteTransform(jnp.arange(len(start))[::-1])

    def family() -> dist.Distribution:
        widths = numpyro.param("widths", jnp.ones(len(start)), constraint=constraints.positive)
        affine = LowerCholeskyAffine(numpyro.param("mean", start)[::-1], to_frame[::-1, ::-1])
        return dist.TransformedDistribution(dist.Normal(0, widths).to_event(1), [affine, reverse])

    return family
