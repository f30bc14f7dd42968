"""Posteriors and evidence against quadrature, closed forms and simulation-based calibration."""

import warnings
from dataclasses import replace

import arviz_plots as azp
import arviz_stats as azs
import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
import scipy.stats
import xarray as xr
from numpyro.infer import Predictive
from scipy.special import logsumexp

from denscomp.inference import (
    ConvergenceWarning,
    convergence,
    denoise,
    encode,
    log_marginal_likelihood,
    sample_components,
    sample_posterior,
)
from denscomp.inference.posterior.annealing import Effort, log_weights
from denscomp.inference.posterior.diagnostics import pareto_k
from denscomp.models import GeneralizedGaussian
from denscomp.sound import InputError

pytestmark = pytest.mark.filterwarnings("ignore::denscomp.inference.ConvergenceWarning")
DRAWS = ["chain", "draw"]
SAMPLERS = ["gibbs", "nuts"]


@pytest.fixture(scope="module")
def speech(small, sentence):
    segments = small.segments(sentence)
    return segments[np.argsort(segments.rms)[[20, len(segments) // 2, -20]]]


@pytest.fixture(scope="module")
def posterior(small, speech):
    return sample_posterior(small, speech, progress=False)


def simulate(model, count, seed=0):
    draws = Predictive(model, num_samples=1)(jax.random.key(seed), n_segments=count)
    return {name: np.asarray(value[0]) for name, value in draws.items()}


def quadrature(model, x):
    """log p(x) and the mean and deviation of (v, u₁, u₂), on a grid."""
    v = np.linspace(-12, 12, 241)[:, None, None]
    steps = np.linspace(-4, 4, 301)
    u, widths = 0.1 * np.sinh(steps), 0.1 * np.cosh(steps) * (steps[1] - steps[0])
    first, second = u[:, None], u[None, :]
    log_p = np.asarray(model.priors.v.log_prob(v)) + np.log(0.1 * np.outer(widths, widths))
    for value, b in zip((first, second), model.B[:, 0], strict=True):
        log_p = log_p + np.asarray(model.priors.u.log_prob(value * np.exp(-b * v))) - b * v
    for sample, row in zip(x, model.A, strict=True):
        log_p = log_p + np.asarray(
            model.priors.noise.log_prob(sample - row[0] * first - row[1] * second)
        )
    weights = np.exp(log_p - logsumexp(log_p))
    mean = np.array([(weights * value).sum() for value in (v, first, second)])
    square = np.array([(weights * value**2).sum() for value in (v, first, second)])
    return logsumexp(log_p), mean, np.sqrt(square - mean**2)


@pytest.mark.parametrize(
    "priors",
    [
        {},
        {"u": dist.StudentT(5), "v": dist.Normal(), "noise": dist.StudentT(6, 0, 0.3)},
        {"u": dist.Laplace(0, 0.5), "v": dist.StudentT(8), "noise": dist.Laplace(0, 0.2)},
        {
            "u": GeneralizedGaussian(0.7, 0, 0.5),
            "v": GeneralizedGaussian(0.7, 0, 0.3),
            "noise": dist.Logistic(0, 0.15),
        },
    ],
    ids=["Laplace", "Student-t", "Laplace noise", "fitted mixtures"],
)
@pytest.mark.slow
def test_moments_and_evidence_match_quadrature(made_up, as_segments, priors):
    A = np.array([[0.8, 0.5], [0.6, 0.5], [0, 0.5], [0, 0.5]])
    model = made_up(A, np.array([[0.3], [0.15]])).with_priors(
        **{"noise": dist.Normal(0, 0.3)} | priors
    )
    x = np.array([[0.9, 0.5, -0.1, 0.2]])
    log_evidence, mean, deviation = quadrature(model, x[0])

    for method in SAMPLERS:
        tree = sample_posterior(model, as_segments(x), method=method, draws=3000, progress=False)
        draws = np.concatenate([tree["posterior"][site].values for site in "vu"], axis=-1)[:, :, 0]
        for values, expected in ((draws, mean), ((draws - mean) ** 2, deviation**2)):
            error = xr.DataArray(values, dims=[*DRAWS, "site"], name="x").azstats.mcse()
            assert (np.abs(values.mean((0, 1)) - expected) < 4 * error).all(), method

    scored = log_marginal_likelihood(
        model, as_segments(x.repeat(16, 0)), progress=False
    ).log_likelihood
    assert abs(scored.mean() - log_evidence) < 4 * scored.std() / 4 + 1e-3
    assert scored.std() < 0.1


@pytest.mark.slow
def test_the_gaussian_case_matches_its_closed_form(made_up, as_segments, rng):
    A, offset, root = (
        rng.normal(size=(6, 9)),
        rng.normal(size=9) / 2,
        np.tril(0.1 + 0.2 * np.eye(6)),
    )
    model = made_up(A, np.zeros((9, 0)), offset).with_priors(
        u=dist.Normal(), noise=dist.MultivariateNormal(np.zeros(6), scale_tril=root)
    )
    whitening = np.diag(rng.uniform(1, 3, 6)).astype("f4")
    model = replace(model, front_end=replace(model.front_end, whitening=whitening))
    segments = model.segments(as_segments(rng.normal(size=(2, 6))))
    prior = np.diag(np.exp(2 * offset))
    marginal = A @ prior @ A.T + root @ root.T
    gain = prior @ A.T @ np.linalg.inv(marginal)
    mean, deviation = segments.x @ gain.T, np.sqrt(np.diag(prior - gain @ A @ prior))

    unwhiten = np.linalg.inv(whitening)
    exact = scipy.stats.multivariate_normal(cov=unwhiten @ marginal @ unwhiten).logpdf(
        segments.waveform
    )
    found = log_marginal_likelihood(model, segments, temperatures=10, progress=False)
    np.testing.assert_allclose(found.log_likelihood, exact, atol=1e-3)
    np.testing.assert_allclose(denoise(model, segments).u, mean, atol=1e-4)
    for method in (*SAMPLERS, "full-rank", "mean-field"):
        tree = sample_posterior(model, segments, method=method, draws=2000, progress=False)
        u = tree["posterior"]["u"]
        assert (abs(u.mean(DRAWS) - mean) < 0.12 * deviation).all()
        widths = u.std(DRAWS) / deviation
        assert (widths < 0.8).all() if method == "mean-field" else (abs(widths - 1) < 0.1).all()
        if method not in SAMPLERS:
            assert ((tree["sample_stats"]["pareto_k"] < 0.7) == (method == "full-rank")).all()


@pytest.fixture(scope="module")
def toy(made_up):
    rng = np.random.default_rng(1)
    A = rng.normal(size=(8, 12))
    return made_up(A / np.linalg.norm(A, axis=0), 0.4 * rng.normal(size=(12, 2)))


def calibration_p(truth_model, model, as_segments, method):
    """The least p-value for uniform ranks of v, u and |v|, corrected for their number."""
    truth = simulate(truth_model, 800)
    options = {
        "method": method,
        "chains": 1,
        "draws": 19,
        "thin": 10,
        "warmup": 100,
        "init": "zero",
        "progress": False,
    }
    draws = sample_posterior(model, as_segments(truth["x"]), **options)["posterior"]

    def statistics(values):
        v, u = np.asarray(values["v"]), np.asarray(values["u"])
        of_u = [] if model.complete else [u[..., :2], np.abs(u).sum(-1, keepdims=True)]  # If free.
        return np.concatenate([v, np.abs(v), *of_u], -1)

    ranks = (statistics(draws)[0] < statistics(truth)).sum(axis=0)
    p = [scipy.stats.chisquare(np.bincount(column // 4, minlength=5)).pvalue for column in ranks.T]
    return min(p) * len(p)


@pytest.mark.parametrize("method", SAMPLERS)
@pytest.mark.slow
def test_simulation_based_calibration_passes(toy, as_segments, method):
    assert calibration_p(toy, toy, as_segments, method) > 0.01


@pytest.mark.slow
def test_chains_find_the_truth_of_the_loudest_draws(toy, as_segments):
    truth = simulate(toy, 2000)
    loudest = np.argsort((truth["x"] ** 2).sum(axis=1))[-40:]
    tree = sample_posterior(toy, as_segments(truth["x"][loudest]), draws=300, progress=False)
    v = tree["posterior"]["v"]
    found = (abs(v.mean(DRAWS) - truth["v"][loudest]) < 3.5 * v.std(DRAWS)).all("density_component")
    assert found.mean() >= 0.9  # A few of these posteriors have a second mode.


def scaled_by_a_gamma(n_sparse):
    width = numpyro.sample("width", dist.Gamma(8.0, 8.0))
    v = numpyro.sample("v", dist.Normal(0, width[:, None]).expand([len(width), 2]).to_event(1))
    B = numpyro.param("B", np.zeros((n_sparse, 2)))
    return numpyro.param("offset", np.zeros(n_sparse)) + 2 * jax.numpy.tanh(v @ B.T)


@pytest.mark.parametrize("complete", [False, True])
@pytest.mark.slow
def test_calibration_holds_for_a_users_layer_and_sees_an_error(toy, as_segments, complete):
    if complete:
        toy = replace(toy, A=toy.A[:, :8], B=toy.B[:8], offset=toy.offset[:8], complete=True)
    own = toy.with_density(scaled_by_a_gamma)
    assert calibration_p(own, own, as_segments, "auto") > 0.01
    assert calibration_p(own, replace(own, B=2 * own.B), as_segments, "auto") < 1e-3


@pytest.mark.parametrize("method", SAMPLERS)
@pytest.mark.slow
def test_calibration_fails_on_a_planted_error(toy, as_segments, method):
    with_c = replace(toy, offset=toy.offset + np.float32(np.log(0.5**0.5)))  # eq. 4's constant c
    assert calibration_p(toy, with_c, as_segments, method) < 1e-3


@pytest.mark.slow
def test_forward_and_reverse_annealing_agree(toy):
    truth = simulate(toy, 48)
    forward, reverse = (
        log_weights(toy.joint, truth["x"], Effort(3, 300), truth=known) for known in (None, truth)
    )
    assert abs((reverse - forward).mean()) / (8 * np.log(2)) < 0.02


def test_the_defaults_converge_on_speech(posterior):
    mixing = convergence(posterior)
    assert mixing.ess.min() >= 400
    assert mixing.r_hat.max() <= 1.02
    assert mixing.divergent.max() < 0.005


@pytest.mark.slow
def test_gibbs_and_nuts_agree_on_speech(small, speech, posterior):
    nuts = sample_posterior(small, speech, method="nuts", progress=False)
    assert [tree["posterior"].attrs["method"] for tree in (posterior, nuts)] == SAMPLERS
    assert posterior["sample_stats"].data_vars.keys() == nuts["sample_stats"].data_vars.keys()
    assert convergence(nuts).ess.min() >= 400
    first, second = (tree["posterior"]["v"] for tree in (posterior, nuts))
    error = np.hypot(first.azstats.mcse(), second.azstats.mcse())
    assert (abs(first.mean(DRAWS) - second.mean(DRAWS)) < 4 * error).all()


def test_priors_that_gibbs_cannot_take_go_to_nuts(small, speech):
    model, short = (
        small.with_priors(u=GeneralizedGaussian(4.0)),
        {"warmup": 1, "draws": 8, "thin": 1},
    )
    assert sample_posterior(model, speech[0], **short)["posterior"].attrs["method"] == "nuts"
    with pytest.raises(InputError, match="q=4"):
        sample_posterior(model, speech[0], method="gibbs")


def test_the_groups_hold_what_they_say(small, speech, posterior):
    draws = posterior["posterior"]
    assert draws["v"].dims == ("chain", "draw", "segment", "density_component")
    residual = speech.x - draws["u"].values @ small.A.T
    likelihood = scipy.stats.norm(0, 0.1).logpdf(residual).sum(-1)
    np.testing.assert_allclose(posterior["log_likelihood"]["x"], likelihood, atol=0.01)
    prior = scipy.stats.laplace.logpdf(draws["v"]).sum(-1)
    np.testing.assert_allclose(posterior["log_prior"]["v"], prior, atol=1e-3)
    np.testing.assert_array_equal(posterior["observed_data"]["x"], speech.x)
    assert scipy.stats.kstest(posterior["prior"]["v"].values.ravel(), "laplace").pvalue > 1e-3
    # Replicates redraw u, so they do not echo the loud segment.
    assert (
        abs(posterior["posterior_predictive"]["x"][:, :, 2].mean(DRAWS)).max()
        < 0.1 * abs(speech.x[2]).max()
    )


def test_arviz_reads_it(posterior, tmp_path):
    posterior.to_netcdf(tmp_path / "p.nc", engine="h5netcdf")
    tree = xr.load_datatree(tmp_path / "p.nc", engine="h5netcdf")
    one, few = tree.sel(segment=1), {"density_component": [0, 1]}
    assert len(azs.summary(tree, var_names=["v"])) == 15
    assert len(azs.psense_summary(one, var_names=["v"], prior_var_names=["v"])) == 5
    plots = [
        azp.plot_trace(tree, var_names=["v"], coords=few),
        azp.plot_trace_dist(one, var_names=["v"], coords=few),
        azp.plot_rank(one, var_names=["v"], coords=few),
        azp.plot_ppc_dist(one, num_samples=5),
        azp.plot_energy(one),
        azp.plot_psense_dist(one, var_names=["v"], prior_var_names=["v"], coords=few),
    ]
    assert all(plot.viz["figure"].item().axes for plot in plots)
    plt.close("all")


def test_chains_from_their_own_starts_agree(small, speech, posterior):
    starts = ["gist", "zero", "random:3", "local-variance"]
    tree = sample_posterior(small, speech, init=starts, omit=["u", "prior"], progress=False)
    assert convergence(tree).r_hat.max() < 1.02
    assert "u" not in tree["posterior"]
    assert "prior" not in tree.children
    far = np.full((4, 3, 5), 6.0) * np.array([1, 1, -1, -1])[:, None, None]
    begun = sample_posterior(small, speech, init=far, warmup=1, draws=8, thin=1, progress=False)
    first = begun["posterior"]["v"].isel(draw=0).mean(["segment", "density_component"])
    assert first[:2].min() > first[2:].max()


def test_a_segment_that_falls_short_is_named(small, speech):
    with pytest.warns(ConvergenceWarning, match=r"segment 0 \(ESS \d+.*segment 2"):
        sample_posterior(small, speech, warmup=1, draws=8, thin=1, progress=False)
    with warnings.catch_warnings(action="error", category=ConvergenceWarning):
        sample_posterior(small, speech[1], progress=False)


def test_checks_in_threads_do_not_silence_the_warning(small_complete, small_corpus):
    sample_posterior(small_complete, small_corpus[1][:1], progress=False)
    filters = list(warnings.filters)
    sample_posterior(small_complete, small_corpus[1][:64], progress=False)
    assert warnings.filters == filters


@pytest.mark.slow
@pytest.mark.parametrize("complete", [True, False])
@pytest.mark.parametrize("prior", [dist.StudentT(3.0), GeneralizedGaussian(0.7)], ids=["t", "q"])
def test_heavy_tails_and_cusps_converge_by_default(small, small_complete, speech, complete, prior):
    model = (small_complete if complete else small).with_priors(u=prior, v=prior)
    mixing = convergence(sample_posterior(model, speech, omit=["prior"], progress=False))
    assert mixing.ess.min() >= 400
    assert mixing.r_hat.max() <= 1.05


def test_a_segments_draws_do_not_depend_on_its_block(small_complete, small_corpus):
    first, second = (
        sample_posterior(small_complete, small_corpus[1][rows], progress=False)["posterior"]["v"]
        for rows in (np.arange(11), np.array([0, 40]))
    )
    np.testing.assert_array_equal(first.values[:, :, 0], second.values[:, :, 0])


def test_chains_that_fall_short_are_thinned_until_they_do_not(small_complete, speech, monkeypatch):
    def run(**options):
        return sample_posterior(small_complete, speech, draws=333, progress=False, **options)

    monkeypatch.setattr("denscomp.inference.posterior.blocks.AIMED_ESS_SHARE", np.inf)
    monkeypatch.setattr("denscomp.inference.posterior.blocks.MOST_THINNING", 2)
    plain, doubled = (tree["posterior"]["v"].values for tree in (run(thin=1), run()))
    np.testing.assert_array_equal(doubled[:, :166], plain[:, 2::2])
    assert np.diff(doubled[:, 166:], axis=1).any(axis=-1).mean() > 0.8
    assert np.diff(doubled[:, -4:], axis=1).any()


def test_chains_that_diverge_begin_again_with_a_shorter_step(made_up, as_segments, rng):
    def walled(n_sparse):
        """log λ hardly moves until v reaches 1, and then collapses."""
        v = numpyro.sample("v", dist.Normal())[:, None]
        return jnp.ones(n_sparse) * -0.3 * jax.nn.softplus(v - 1) ** 4

    model = replace(made_up(np.eye(8), np.zeros((8, 0))), complete=True).with_density(walled)
    segments = as_segments(rng.laplace(size=(4, 8)))
    with pytest.warns(ConvergenceWarning, match="divergent"):
        plain = sample_posterior(model, segments, thin=1, progress=False)
    mended = sample_posterior(model, segments, progress=False)
    assert convergence(plain).divergent.max() > 0.005 > convergence(mended).divergent.max()
    v = np.linspace(-6, 4, 2001, dtype="f4")
    weights = [jax.nn.softmax(model.joint.log_density(v[:, None], u)) for u in segments.x]
    np.testing.assert_allclose(mended["posterior"]["v"].mean(DRAWS), np.dot(weights, v), atol=0.08)


@pytest.mark.slow
def test_a_model_that_is_both_has_one_evidence(made_up, as_segments, rng):
    """A square A under next to no noise is a complete code."""
    noisy = made_up(np.linalg.qr(rng.normal(size=(8, 8)))[0], 0.3 * rng.normal(size=(8, 2)))
    complete = replace(noisy, complete=True)
    segments = as_segments(simulate(complete, 32)["x"])
    first, second = (
        log_marginal_likelihood(model, segments, progress=False)
        for model in (complete, noisy.with_priors(noise=dist.Normal(0, 1e-3)))
    )
    difference = first.log_likelihood - second.log_likelihood
    assert abs(difference.mean()) < 4 * difference.std() / 32**0.5 < 0.1


def test_the_stated_error_of_the_evidence_is_its_spread(small_complete, small_corpus):
    runs = [log_marginal_likelihood(small_complete, small_corpus[1], seed=s) for s in (0, 1)]
    spread = (runs[0].log_likelihood - runs[1].log_likelihood).std() / 2**0.5
    assert spread == pytest.approx(float((runs[0].error ** 2).mean() ** 0.5), rel=0.3)
    assert np.isfinite(runs[0].pareto_k).all()
    assert (runs[0].pareto_k > 0.7).mean() < 0.1


def test_codes_and_posteriors_line_up_or_fail(small, speech, posterior, sentence):
    mean = posterior["posterior"]["v"].mean(DRAWS)
    backwards = encode(small, speech[::-1]).v
    np.testing.assert_allclose(mean - backwards, mean.values - backwards.values[::-1])
    np.testing.assert_array_equal(mean.phone, speech.phone)
    assert posterior["posterior"].attrs["model_digest"] == small.digest
    with pytest.raises(InputError, match="no segment in common"):
        mean - encode(small, small.segments(sentence)[300:303]).v


def test_a_posterior_too_large_for_memory_is_refused(pretrained, sentence):
    with pytest.raises(InputError, match="GiB"):
        sample_posterior(pretrained, pretrained.segments(sentence, hop_ms=1))


@pytest.mark.parametrize("k", [0.2, 0.9])
def test_pareto_k_finds_a_known_tail(rng, k):
    assert pareto_k(-k * np.log(rng.random(40_000))) == pytest.approx(k, abs=0.2)


def test_too_few_draws_give_no_pareto_k_and_no_error(rng):
    found = [pareto_k(rng.normal(size=count)) for count in range(8, 101)]
    assert np.isnan(found[0])
    assert np.isfinite(found[-1])


@pytest.mark.slow
def test_the_posterior_of_B_narrows_with_more_sound(small, sentence):
    segments = small.segments(sentence)
    few, many = (
        sample_components(small, segments[::step], steps=400, progress=False)["posterior"]["B"]
        for step in (16, 1)
    )
    assert many.shape == (1, 200, 40, 5)
    assert many.std(DRAWS).mean() < 0.6 * few.std(DRAWS).mean()
