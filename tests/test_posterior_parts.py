"""The samplers' parts, and the checks of a MAP code, each against a known answer."""

import time
from dataclasses import replace

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
import scipy.signal
import scipy.stats
from arviz_stats.base import array_stats
from hypothesis import given
from hypothesis import strategies as st

from denscomp import analysis
from denscomp.analysis.checks.map_report import verdict
from denscomp.inference import convergence, encode, sample_posterior
from denscomp.inference.posterior.diagnostics import ess_and_r_hat
from denscomp.inference.posterior.gaussians import fit_prior
from denscomp.inference.posterior.mixtures import draw_variance, log_misfit, mixing_grids
from denscomp.inference.posterior.sites import Factor, first_site
from denscomp.inference.posterior.warps import fit_warp
from denscomp.inference.runtime.compilation import remembered
from denscomp.inference.runtime.threads import ahead, side_by_side
from denscomp.models import GeneralizedGaussian
from denscomp.sound import InputError


@given(
    st.integers(2, 4), st.integers(100, 600), st.floats(-0.6, 0.9), st.floats(0, 1), st.booleans()
)
def test_ess_and_r_hat_are_arvizs(chains, length, memory, apart, tied):
    rng = np.random.default_rng(length)
    draws = scipy.signal.lfilter([1], [1, -memory], rng.standard_t(4, (2, 3, chains, length)))
    draws[:, :, 0] += apart
    draws = draws.round(1) if tied else draws
    ess, r_hat = ess_and_r_hat(draws)
    np.testing.assert_allclose(ess, array_stats.ess(draws), rtol=0.02)
    np.testing.assert_allclose(r_hat, array_stats.rhat(draws), atol=0.002)


def test_chains_that_never_move_or_hold_nan_do_not_pass(rng):
    stuck, broken = np.arange(4.0).repeat(100).reshape(4, 100), rng.normal(size=(4, 100))
    broken[1, 5] = np.nan
    ess, r_hat = ess_and_r_hat(np.array([stuck, 0 * stuck, broken]))
    assert not ((ess > 50) & (r_hat < 1.05)).any()


@pytest.fixture(scope="module")
def plain(made_up):
    return made_up(np.eye(8), np.full((8, 2), 0.1))


@given(st.floats(-3, 3), st.floats(0.05, 20))
def test_a_warp_makes_a_laplace_normal_and_can_be_undone(plain, location, scale):
    joint = plain.with_priors(v=dist.Laplace(location, scale)).joint
    warp, w = fit_warp(joint, fit_prior(joint)), np.linspace(-6, 6, 122, dtype="f4").reshape(-1, 2)
    (v, slope), (change, _) = jax.jvp(warp, (w,), (np.ones_like(w),))
    np.testing.assert_allclose(change, slope, rtol=1e-3)
    np.testing.assert_allclose(warp.inverse(v), w, atol=1e-3)
    near = np.abs(w) < 2
    found = scipy.stats.laplace(location, scale).cdf(np.asarray(v)[near])
    np.testing.assert_allclose(found, scipy.stats.norm.cdf(w[near]), atol=0.01)


@pytest.mark.parametrize("q", [0.5, 0.7, 1.5])
def test_a_generalised_gaussian_is_a_mixture_of_gaussians(plain, rng, q):
    prior = GeneralizedGaussian(q, 0.0, 2.0)
    grid, peer = mixing_grids(plain.with_priors(u=prior).joint)["u"], scipy.stats.gennorm(q, 0, 2)
    values = peer.rvs((5000, 1), rng).astype("f4")
    assert log_misfit(prior, grid, values).std() < 0.02
    variances = draw_variance(prior, grid, values, jax.random.key(0))
    assert scipy.stats.kstest(np.ravel(values / variances**0.5), "norm").pvalue > 1e-3


@pytest.mark.parametrize("prior", [GeneralizedGaussian(4.0), dist.Laplace(0.5, 1.0)])
def test_what_is_no_such_mixture_is_told_apart(plain, prior):
    assert "u" not in mixing_grids(plain.with_priors(u=prior).joint)


@pytest.mark.slow
def test_a_planted_bias_of_the_map_shows_where_the_data_determine_it(made_up, as_segments, rng):
    """One latent that the data fix, and nine that they hardly touch, which flatter any MAP."""
    B = np.column_stack([np.ones(32), 0.02 * rng.normal(size=(32, 9))])
    model = replace(made_up(np.eye(32), B), complete=True)
    segments = as_segments(rng.laplace(size=(48, 32)) * np.exp(rng.laplace(0, 2, (48, 1))))
    posterior = sample_posterior(model, segments, progress=False)
    codes = encode(model, segments[::-1])
    honest, shrunk = (
        analysis.map_by_determination(model, own, posterior)
        for own in (codes, codes.assign(v=0.5 * codes.v))
    )
    well = {"determined": "well", "loudness": "all"}
    assert honest["count"].sel(determined="well").values.tolist() == [16, 16, 16, 48]
    assert honest["size"].sel(well) == pytest.approx(1, abs=0.03)
    assert shrunk["size"].sel(well) == pytest.approx(0.5, abs=0.03)
    assert shrunk.inside.sel(determined="all", loudness="all") > 0.9
    assert "lies within" in verdict(honest, convergence(posterior))[0]
    assert "cannot stand in" in verdict(shrunk, convergence(posterior))[0]
    with pytest.raises(InputError, match="lack 47"):
        analysis.map_against_posterior(codes.isel(segment=[0]), posterior)


def test_a_remembered_result_follows_a_change_in_place():
    calls, tree = [], {"a": np.zeros(3)}
    total = remembered(lambda tree: calls.append(1) or tree["a"].sum())
    assert [total(tree), total({"a": np.zeros(3)}), len(calls)] == [0, 0, 1]
    tree["a"][1] = 2
    assert total(tree) == 2


def test_reading_ahead_keeps_the_order_and_the_error():
    items = ahead(6 // number for number in (3, 2, 0))
    assert [next(items), next(items)] == [2, 3]
    with pytest.raises(ZeroDivisionError):
        next(items)


def test_nested_work_ends_and_a_failure_leaves_none_running():
    def inner(first):
        return sum(side_by_side(lambda second: first * second, range(20)))

    assert list(side_by_side(inner, range(20))) == [190 * first for first in range(20)]
    begun, ended = [], []

    def work(index):
        begun.append(index)
        time.sleep(0.02 * (1 + bool(index)))
        ended.append(index)
        return 1 / index

    with pytest.raises(ZeroDivisionError):
        list(side_by_side(work, range(10_000)))
    assert len(begun) == len(ended) < 10_000


@pytest.mark.parametrize("prior", [dist.Laplace(), dist.StudentT(3.0), dist.Logistic()])
def test_a_site_widens_however_far_out_in_a_heavy_tail(prior):
    mean = np.float32([-300, -20, -5, 5, 20, 300])
    site = first_site(prior, len(mean))
    moved = Factor(prior, site, mean, 0.5 / site.precision).matched(0.01)
    assert (moved.precision < site.precision).all()
    assert (moved.precision >= 0.01).all()
