"""Every tool against quadrature, on a layer that none of them knows: softplus over a Student-t."""

import subprocess
import sys
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
import scipy.optimize
import scipy.stats
import xarray as xr
from numpyro.infer import Predictive
from scipy.special import expit, logsumexp

from denscomp import analysis
from denscomp.analysis.checks.baselines import GaussianMixture
from denscomp.inference import (
    convergence,
    denoise,
    encode,
    initial_values,
    log_marginal_likelihood,
    sample_posterior,
)
from denscomp.models import load

pytestmark = pytest.mark.filterwarnings("ignore::denscomp.inference.ConvergenceWarning")
ROOT, DF, NOISE = np.array([[1.0, 0], [0.6, 0.8]]), 7, 0.3
PRIOR = scipy.stats.multivariate_t(shape=ROOT @ ROOT.T, df=DF)
BLOCKS = 6  # Of two lags each. An overcomplete code has one u in each, so they integrate apart.


def softplus_of_student(n_sparse):
    code = numpyro.sample("code", dist.MultivariateStudentT(DF, jnp.zeros(2), ROOT))
    W = numpyro.param("W", np.random.default_rng(0).normal(0, 0.7, (n_sparse, 2)))
    return jnp.log(jax.nn.softplus(1 + code @ W.T))


def scales(model, code):
    return np.logaddexp(0, 1 + code @ model.params["W"].T.astype(float))


@pytest.fixture(scope="module", params=["complete", "overcomplete"])
def case(request, made_up, as_segments):
    rng = np.random.default_rng(1)
    if complete := request.param == "complete":
        A = np.eye(2 * BLOCKS) + 0.2 * rng.normal(size=(2 * BLOCKS, 2 * BLOCKS))
    else:
        A = np.kron(np.eye(BLOCKS), [[0.8], [0.6]])
    model = made_up(A, np.zeros((A.shape[1], 1))).with_priors(noise=dist.Normal(0, NOISE))
    model = replace(model, complete=complete).with_density(softplus_of_student)
    x = (scales(model, np.array([1.0, -0.5])) * rng.laplace(size=A.shape[1])) @ A.T
    x = np.float32(x + NOISE * rng.normal(size=len(x)) * (not complete))
    return model, as_segments(x[None]), quadrature(model, x)


def quadrature(model, x, added_noise=0.0):
    """log p(x), the mean and deviation of the code, and the mean of u."""
    axis = np.linspace(-9, 9, 121)
    code = np.stack(np.meshgrid(axis, axis), -1).reshape(-1, 2)
    scale, log_p = scales(model, code), PRIOR.logpdf(code) + 2 * np.log(axis[1] - axis[0])
    if model.complete:
        u = np.linalg.solve(model.A, x) + 0 * scale
        log_p += scipy.stats.laplace.logpdf(u, scale=scale).sum(1) - np.linalg.slogdet(model.A)[1]
    else:
        steps = np.linspace(-9, 9, 601)
        points, u = 0.003 * np.sinh(steps), np.empty_like(scale)
        widths = 0.003 * np.cosh(steps) * (steps[1] - steps[0])
        for i, pair in enumerate(x.reshape(-1, 2)):
            residual = pair - np.outer(points, [0.8, 0.6])
            likelihood = scipy.stats.norm.pdf(residual, scale=np.hypot(NOISE, added_noise)).prod(1)
            mass = (
                np.exp(-np.abs(points) / scale[:, [i]]) / (2 * scale[:, [i]]) * likelihood * widths
            )
            log_p += np.log(mass.sum(1))
            u[:, i] = mass @ points / mass.sum(1)
    weights = np.exp(log_p - logsumexp(log_p))
    mean = weights @ code
    deviation = np.sqrt(weights @ (code - mean) ** 2)
    return {"evidence": logsumexp(log_p), "mean": mean, "deviation": deviation, "u": weights @ u}


def test_encode_finds_both_optima(case):
    model, segments, _ = case
    x, codes = segments.x[0].astype(float), encode(model, segments)
    projection = np.linalg.solve(model.A, x) if model.complete else x @ model.A

    def equation_14(code):
        sparse = scipy.stats.laplace.logpdf(projection, scale=scales(model, code))
        return -sparse.sum() - PRIOR.logpdf(code)

    code = codes["code"].values[0]
    assert codes.converged.all()
    assert equation_14(code) - scipy.optimize.minimize(equation_14, np.zeros(2)).fun < 0.01
    threshold = 0 if model.complete else NOISE**2 / scales(model, code)
    expected = projection - np.clip(projection, -threshold, threshold)
    np.testing.assert_allclose(codes.u[0], expected, atol=0.01)
    assert initial_values(model, segments).keys() == {"code", "u"}


@pytest.mark.parametrize("method", ["auto", "nuts"])
def test_samplers_match(case, method):
    model, segments, exact = case
    tree = sample_posterior(model, segments, method=method, draws=3000, progress=False)
    assert convergence(tree).r_hat.max() < 1.02
    assert tree["posterior"]["code"].dims == ("chain", "draw", "segment", "code_dim_0")
    draws = tree["posterior"]["code"].values[:, :, 0]
    squares = (draws - exact["mean"]) ** 2
    for values, expected in ((draws, exact["mean"]), (squares, exact["deviation"] ** 2)):
        error = xr.DataArray(values, dims=["chain", "draw", "site"], name="x").azstats.mcse()
        assert (np.abs(values.mean((0, 1)) - expected) < 4 * error).all()
    np.testing.assert_allclose(
        tree["posterior"]["u"].mean(["chain", "draw"])[0], exact["u"], atol=0.02
    )
    np.testing.assert_allclose(tree["log_prior"]["code"][..., 0], PRIOR.logpdf(draws), atol=1e-3)


def test_the_variational_posterior_is_near(case):
    model, segments, exact = case
    tree = sample_posterior(model, segments, method="full-rank", progress=False)
    draws = tree["posterior"]["code"].values[0, :, 0]
    assert (np.abs(draws.mean(0) - exact["mean"]) < 0.25 * exact["deviation"]).all()
    np.testing.assert_allclose(draws.std(0), exact["deviation"], rtol=0.3)


def test_evidence_matches_and_compare_ranks_by_it(case):
    model, segments, exact = case
    copies = segments[np.zeros(16, int)]
    scored = log_marginal_likelihood(model, copies, progress=False).log_likelihood
    assert abs(scored.mean() - exact["evidence"]) < 4 * scored.std() / 4 + 1e-3
    assert scored.std() < 0.15
    white = {"Gaussian": GaussianMixture(np.eye(12), np.zeros(1), np.eye(12)[None])}
    table = analysis.compare({"own": model}, copies, baselines=white, progress=False)
    over_gaussian = exact["evidence"] - scipy.stats.norm.logpdf(segments.x).sum()
    assert 12 * np.log(2) * table.bits.sel(model="own") == pytest.approx(over_gaussian, abs=0.1)


def test_denoise_is_near_the_posterior_mean(case):
    model, segments, exact = case
    found = denoise(model, segments)
    assert (np.abs(found["code"][0] - exact["mean"]) < 0.5 * exact["deviation"]).all()
    # It takes u at one code, not over all. The noise is about the posterior's deviation.
    np.testing.assert_allclose(found.u[0], exact["u"], atol=NOISE / 4)
    if not model.complete:
        noisier = quadrature(model, segments.x[0], added_noise=0.5)["u"]
        assert np.abs(noisier - exact["u"]).max() > 0.15
        np.testing.assert_allclose(denoise(model, segments, 0.5).u[0], noisier, atol=0.07)


def test_draws_and_plots_follow_the_layer(case):
    model = case[0]
    draws = Predictive(model, num_samples=1)(jax.random.key(0), n_segments=2000)
    unit = draws["u"][0] / scales(model, np.asarray(draws["code"][0]))
    assert scipy.stats.kstest(np.ravel(unit), "laplace").pvalue > 1e-3
    jacobian = model.params["W"] * expit(1) / np.logaddexp(0, 1)
    np.testing.assert_allclose(analysis.density_components(model), jacobian, atol=1e-3)
    assert len(analysis.plot_density_components(model, [0, 1]).axes) == 3
    power = [analysis.draw_sound(model, 0, value, seconds=40, level=1).var() for value in (0, 6)]
    tapered = np.hanning(14)[1:-1] @ model.A**2
    expected = [scales(model, np.array([v, 0])) ** 2 @ tapered for v in (0, 6)]
    assert power[1] / power[0] == pytest.approx(expected[1] / expected[0], rel=0.15)


def test_it_is_saved_and_loaded(case, tmp_path):
    model, segments, _ = case
    model.save(tmp_path / "own.nc")
    loaded = load(tmp_path / "own.nc", density=softplus_of_student)
    xr.testing.assert_identical(encode(loaded, segments), encode(model, segments))


EDITED = """
import sys, types
import jax, jax.numpy as jnp, numpy as np, scipy.optimize
from denscomp.inference import encode
from denscomp.models import hierarchical, load

hierarchical.jnp = types.SimpleNamespace(**vars(jnp) | {"exp": jax.nn.softplus})
model = load(sys.argv[1])
segments = model.segments(sys.argv[2])
segments = segments[segments.rms.argmax()]
codes, size = encode(model, segments), np.abs(segments.x[0] @ model.A).astype(float)

def equation_14(v):
    scale = np.logaddexp(0, model.B @ v)
    return (np.log(scale) + size / scale).sum() + np.abs(v).sum()

v = codes.v.values[0].astype(float)
print(int(codes.converged[0]), equation_14(v) - scipy.optimize.minimize(equation_14, v).fun)
"""


def test_an_edit_to_the_models_source_turns_the_tuned_solver_off(model_file, sentence):
    printed = subprocess.check_output([sys.executable, "-c", EDITED, model_file, sentence])
    converged, gap = map(float, printed.split())
    assert converged
    assert gap < 0.01
