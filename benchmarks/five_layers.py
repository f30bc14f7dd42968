"""Five density layers, as a researcher would write them. Each starts near the paper's."""

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jaxtyping import Array
from numpyro.distributions import constraints

from denscomp.models import paper_layer

SIZE = 50


def linear(v: Array, n_sparse: int) -> Array:
    """b₀ + Bv. Weights of these names carry over from the model that a fit starts from."""
    B = numpyro.param("B", lambda key: 0.1 * jax.random.normal(key, (n_sparse, SIZE)))
    return numpyro.param("offset", jnp.zeros(n_sparse)) + v @ B.T


def student(n_sparse: int) -> Array:
    """A multivariate Student-t, with a learned covariance."""
    root = numpyro.param("root", jnp.eye(SIZE), constraint=constraints.lower_cholesky)
    df = numpyro.param("df", 8.0, constraint=constraints.positive)
    v = numpyro.sample("v", dist.MultivariateStudentT(df, jnp.zeros(SIZE), root))
    return linear(v, n_sparse)


def mixture(n_sparse: int) -> Array:
    """Eight Gaussians. Which one a segment came from is summed out."""
    weights = dist.Categorical(logits=numpyro.param("logits", jnp.zeros(8)))
    means = numpyro.param("means", lambda key: 0.3 * jax.random.normal(key, (8, SIZE)))
    scales = numpyro.param("scales", jnp.ones((8, SIZE)), constraint=constraints.positive)
    v = numpyro.sample("v", dist.MixtureSameFamily(weights, dist.Normal(means, scales).to_event(1)))
    return linear(v, n_sparse)


def softplus(n_sparse: int) -> Array:
    """λ = softplus(b₀ + Bv), in place of the exponential."""
    return jnp.log(jax.nn.softplus(paper_layer(n_sparse, SIZE)))


def third_layer(n_sparse: int) -> Array:
    """Five more latents set the scales of v, as v sets those of u."""
    w = numpyro.sample("w", dist.Normal().expand([5]).to_event(1))
    C = numpyro.param("C", lambda key: 0.05 * jax.random.normal(key, (5, SIZE)))
    return linear(numpyro.sample("v", dist.Laplace(0, jnp.exp(w @ C)).to_event(1)), n_sparse)


def neural(n_sparse: int) -> Array:
    """A hidden layer beside the linear map. Its output starts at zero."""
    v = numpyro.sample("v", dist.Laplace().expand([SIZE]).to_event(1))
    inner = numpyro.param("inner", lambda key: 0.1 * jax.random.normal(key, (SIZE, 64)))
    hidden = jax.nn.gelu(v @ inner + numpyro.param("bias", jnp.zeros(64)))
    return linear(v, n_sparse) + hidden @ numpyro.param("outer", jnp.zeros((64, n_sparse)))


LAYERS = (student, mixture, softplus, third_layer, neural)
