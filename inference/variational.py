"""Gaussian variational posteriors of one segment, from NumPyro's autoguides."""

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
import optax
from jaxtyping import Array
from numpyro.infer import SVI, Trace_ELBO, init_to_value
from numpyro.infer.autoguide import AutoDiagonalNormal, AutoMultivariateNormal

from ..models import Priors
from .batches import compiled
from .coordinates import Target

STEPS = 1500
PARTICLES = 8


def factorised(target: Target) -> Target:
    """The frame without its correlations, in which a diagonal Gaussian is the true mean field."""
    widths = jnp.linalg.norm(jnp.linalg.inv(target.frame.axes), axis=1) ** -1
    frame = target.frame._replace(axes=jnp.diag(widths), log_volume=jnp.log(widths).sum())
    return target._replace(frame=frame)


@compiled("priors", "full_rank", "draws")
def run_vi(
    priors: Priors, target: Target, start: Array, key: Array, full_rank: bool, draws: int
) -> tuple[Array, Array]:
    """Draws from the fitted guide, and their log importance ratios."""

    def model() -> None:
        flat = dist.ImproperUniform(dist.constraints.real, (), start.shape)
        numpyro.factor(
            "segment", target.log_density(priors, numpyro.sample("position", flat)[None])
        )

    def adam(rate: float) -> optax.GradientTransformation:
        return optax.adam(optax.cosine_decay_schedule(rate, STEPS, 0.01), b2=0.99)

    # The noise of a triangular factor's many entries adds up, so they move slowly.
    optimiser = optax.multi_transform(
        {"auto_loc": adam(0.1), "auto_scale": adam(0.02), "auto_scale_tril": adam(0.002)},
        lambda params: {name: name for name in params},
    )
    family = AutoMultivariateNormal if full_rank else AutoDiagonalNormal
    guide = family(model, init_loc_fn=init_to_value(values={"position": start}), init_scale=0.7)
    svi = SVI(model, guide, optimiser, Trace_ELBO(PARTICLES))
    fit_key, draw_key = jax.random.split(key)
    state = jax.lax.fori_loop(
        0, STEPS, lambda _, state: svi.stable_update(state)[0], svi.init(fit_key)
    )
    fitted = guide.get_posterior(svi.get_params(state))
    positions = fitted.sample(draw_key, (draws,))
    return positions, target.log_density(priors, positions) - fitted.log_prob(positions)
