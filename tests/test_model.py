"""The NumPyro model against the paper's equations, written out again in NumPy."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
import scipy.stats
from numpyro.infer import MCMC, NUTS, SVI, Predictive, Trace_ELBO
from numpyro.infer.autoguide import AutoNormal
from numpyro.infer.util import log_density

from denscomp.inference.learning.by_map import Codes, Plan, learning_model
from denscomp.inference.runtime.compilation import compiled
from denscomp.models import GeneralizedGaussian, Priors, hierarchical_model
from denscomp.models.families import parse_prior
from denscomp.models.fitted import Weights
from denscomp.sound import InputError

SIGMA, MU, SIGMA_B = 0.3, 0.7, 0.5
PRIORS = Priors(v=dist.Laplace(0, MU), B=dist.Normal(0, SIGMA_B), noise=dist.Normal(0, SIGMA))


@pytest.fixture
def point(rng):
    shapes = {"A": (4, 6), "B": (6, 2), "offset": 6, "x": (3, 4), "u": (3, 6), "v": (3, 2)}
    values = {name: 0.5 * rng.normal(size=shape).astype("f4") for name, shape in shapes.items()}
    return values | {"A": values["A"] / np.linalg.norm(values["A"], axis=0)}


def log_joint(p, priors=PRIORS):
    latents = {name: p[name] for name in ("B", "u", "v")}
    options = {"priors": priors, "n_density": 2}
    return log_density(hierarchical_model, (p["A"], None, p["offset"], p["x"]), options, latents)[0]


def scales(p):
    return np.exp(p["offset"] + p["v"] @ p["B"].T)


def test_the_log_density_is_the_papers(point):
    residual, scale = point["x"] - point["u"] @ point["A"].T, scales(point)
    expected = (
        (-(residual**2) / (2 * SIGMA**2) - np.log(2 * np.pi * SIGMA**2) / 2).sum()
        + (-np.log(2 * scale) - np.abs(point["u"]) / scale).sum()
        + (-np.log(2 * MU) - np.abs(point["v"]) / MU).sum()
        + (-(point["B"] ** 2) / (2 * SIGMA_B**2) - np.log(2 * np.pi * SIGMA_B**2) / 2).sum()
    )
    assert log_joint(point) == pytest.approx(expected, rel=1e-5)


def test_swapped_priors_give_their_own_density(point):
    covariance = np.eye(4) + 0.3
    noise = dist.MultivariateNormal(np.zeros(4), covariance)
    priors = Priors(u=GeneralizedGaussian(0.7), v=dist.StudentT(3), noise=noise)
    expected = (
        scipy.stats.multivariate_normal(cov=covariance)
        .logpdf(point["x"] - point["u"] @ point["A"].T)
        .sum()
        + scipy.stats.gennorm(0.7, scale=scales(point)).logpdf(point["u"]).sum()
        + scipy.stats.t(3).logpdf(point["v"]).sum()
        + scipy.stats.norm(scale=0.1).logpdf(point["B"]).sum()
    )
    assert log_joint(point, priors) == pytest.approx(expected, rel=1e-5)


def test_autodiff_gives_equations_22_23_25_and_26(point):
    A, B, x, u, v = (point[name] for name in "ABxuv")
    residual, excess = (x - u @ A.T) / SIGMA**2, np.abs(u) / scales(point) - 1
    expected = {
        "u": residual @ A - np.sign(u) / scales(point),
        "v": excess @ B - np.sign(v) / MU,
        "B": excess.T @ v - B / SIGMA_B**2,
        "A": residual.T @ u,
    }
    gradient = jax.grad(log_joint)(point)
    for name, value in expected.items():
        np.testing.assert_allclose(gradient[name], value, atol=1e-4)


@pytest.mark.parametrize("rule", ["projection", "printed"])
def test_learning_climbs_equations_25_and_26(point, rule):
    A, B, x, u, v = (point[name] for name in "ABxuv")
    model = partial(
        learning_model, Weights(A, B, point["offset"]), Plan(PRIORS, ("A", "B"), rule=rule), 0.25
    )
    gradient = jax.grad(lambda p: log_density(model, (Codes(x, v, u),), {}, p)[0])({"A": A, "B": B})
    excess = np.abs(u if rule == "printed" else x @ A) / scales(point) - 1
    free = (x - u @ A.T).T @ u / SIGMA**2
    np.testing.assert_allclose(gradient["B"], excess.T @ v - 0.25 * B / SIGMA_B**2, atol=1e-4)
    np.testing.assert_allclose(gradient["A"], free - A * (A * free).sum(axis=0), atol=1e-4)


def test_the_model_works_unwrapped_with_numpyro(point):
    A, B, x, key = point["A"], point["B"], point["x"], jax.random.key(0)
    draws = Predictive(hierarchical_model, num_samples=5)(key, A, n_density=2, n_segments=3)
    shapes = {"B": (5, 6, 2), "v": (5, 3, 2), "u": (5, 3, 6), "x": (5, 3, 4)}
    assert {name: value.shape for name, value in draws.items()} == shapes

    svi = SVI(
        hierarchical_model, AutoNormal(hierarchical_model), numpyro.optim.Adam(0.05), Trace_ELBO()
    )
    losses = svi.run(key, 200, A, B, x=x, progress_bar=False).losses
    assert losses[-20:].mean() < losses[:20].mean()

    mcmc = MCMC(NUTS(hierarchical_model), num_warmup=50, num_samples=50, progress_bar=False)
    mcmc.run(key, A, B, x=x)
    np.testing.assert_allclose(mcmc.get_samples()["u"].mean(axis=0) @ A.T, x, atol=0.1)

    graph = numpyro.render_model(hierarchical_model, (A,), {"x": x}).source
    assert all(edge in graph for edge in ("B -> u", "v -> u", "u -> x"))


def test_heavy_tails_do_not_overflow(pretrained):
    heavy = pretrained.with_priors(v=dist.Cauchy())
    assert np.isfinite(
        Predictive(heavy, num_samples=1)(jax.random.key(0), n_segments=500)["x"]
    ).all()


@pytest.mark.parametrize("q", [0.5, 1, 3])
def test_generalized_gaussian_draws_follow_its_density(q):
    prior, reference = GeneralizedGaussian(q, 1.0, 2.0), scipy.stats.gennorm(q, 1, 2)
    assert (
        scipy.stats.kstest(prior.sample(jax.random.key(0), (5000,)), reference.cdf).pvalue > 0.001
    )
    assert prior.variance == pytest.approx(reference.var(), rel=1e-4)
    assert np.isfinite(jax.grad(prior.log_prob)(1.0))


@pytest.mark.parametrize(
    ("prior", "cause"),
    [
        ({"v": "laplace"}, "NumPyro distribution"),
        ({"u": dist.HalfNormal()}, "whole real line"),
        ({"u": dist.MultivariateNormal(np.zeros(320), np.eye(320))}, "single numbers"),
        ({"v": dist.Normal(np.zeros(3), 1).to_event(1)}, r"shape \(3,\)"),
        ({"v": dist.Laplace().expand([7])}, r"shape \(7,\)"),
        ({"v": dist.Laplace(0, np.ones(7))}, r"shape \(7,\)"),
        ({"noise": dist.MultivariateNormal(np.zeros(3), np.eye(3))}, r"shape \(3,\)"),
    ],
)
def test_a_prior_that_does_not_fit_is_refused(pretrained, prior, cause):
    with pytest.raises(InputError, match=cause):
        pretrained.with_priors(**prior)


def test_priors_are_read_from_text():
    assert Priors(v=parse_prior("student-t:3")) == Priors(v=dist.StudentT(3))
    assert Priors(u=parse_prior("Generalised-Gaussian:0.5:2")) == Priors(
        u=GeneralizedGaussian(0.5, 0, 2)
    )
    assert Priors(noise=parse_prior("gaussian", 0.1)) == Priors()
    for text in ("student-t", "student-t:-1", "laplace:x", "laplace:1:2", "horseshoe"):
        with pytest.raises(InputError, match="not a prior"):
            parse_prior(text)


def test_importing_leaves_jax_free_to_configure():
    program = (
        "import denscomp.inference, numpyro, jax; numpyro.set_host_device_count(3);"
        "assert jax.local_device_count() == 3 and not jax.config.jax_enable_x64"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_threads_do_not_see_each_others_handlers():
    @compiled("name")
    def sites(name):
        with numpyro.handlers.trace() as trace:
            time.sleep(0.2)
            numpyro.deterministic(name, 0.0)
            time.sleep(0.2)
        return len(trace)

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(sites, "ab")) == [1, 1]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux limits them")
def test_compiled_code_cannot_use_up_the_memory_mappings():
    program = """
import jax, numpy as np
from denscomp.inference.runtime import compilation, mappings
def used(): return len(open("/proc/self/maps").readlines())
jax.config.update("jax_enable_compilation_cache", False)
grow = compilation.compiled()(lambda x: jax.numpy.sort(jax.numpy.exp(x).cumsum()))
grow(np.ones(1))
first, counts = used(), []
for share in (1, 0):
    mappings.MOST_SHARE = share
    for size in range(2, 22):
        grow(np.ones(size + 20 * share))
    counts.append(used() - first)
assert counts[0] > 60 and counts[1] < counts[0] / 3, counts
"""
    subprocess.run([sys.executable, "-c", program], check=True)
