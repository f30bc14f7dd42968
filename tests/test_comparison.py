"""Learning by marginal likelihood, the baselines, and the ranking of models."""

import logging
import warnings
from dataclasses import replace

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
import scipy.stats
import soundfile
import xarray as xr
from numpyro.infer import Predictive
from sklearn.mixture import GaussianMixture as PeerMixture

from denscomp import analysis
from denscomp.analysis.checks.baselines import fit_mixture, fit_scale_mixture
from denscomp.analysis.checks.comparison import snr_db
from denscomp.analysis.checks.ranking import rank
from denscomp.analysis.measures.uncertainty import clustered_standard_error
from denscomp.inference import (
    ConvergenceWarning,
    Settings,
    denoise,
    encode,
    fit,
    log_marginal_likelihood,
    sample_posterior,
)
from denscomp.inference.learning.corpus import load_corpus
from denscomp.models import load_pretrained
from denscomp.sound import InputError, sample_folder

QUICK = {"n_segments": 24, "temperatures": 30, "progress": False}


@pytest.fixture(scope="module")
def world(made_up, as_segments):
    return make_world(made_up, as_segments)


def make_world(made_up, as_segments, spanned=12):
    """A known model whose A reaches so many of the 12 lags, and segments drawn from it."""
    rng = np.random.default_rng(0)
    A = rng.normal(size=(12, 16))
    A[spanned:] = 0
    B = np.column_stack([np.full(16, 0.6), np.linspace(-0.6, 0.6, 16)])
    model = made_up(A / np.linalg.norm(A, axis=0), B, np.full(16, -0.7))
    x = Predictive(model, num_samples=1)(jax.random.key(0), n_segments=4000)["x"][0]
    return model, as_segments(np.asarray(x))


@pytest.mark.slow
def test_marginal_learning_finds_the_offset_the_noise_and_the_size_of_B(made_up, as_segments):
    # Without a lag of noise alone, the noise's scale is barely determined.
    truth, segments = make_world(made_up, as_segments, spanned=11)
    wrong = replace(truth, B=0.5 * truth.B, offset=0 * truth.offset)
    model = fit(segments, start=wrong, steps=0, marginal_steps=500, freeze="A", progress=False)
    assert model.offset.mean() == pytest.approx(-0.7, abs=0.15)
    assert model.priors.noise.scale == pytest.approx(0.1, rel=0.2)
    np.testing.assert_allclose(
        np.linalg.norm(model.B, axis=0), np.linalg.norm(truth.B, axis=0), rtol=0.25
    )
    assert 0.7 < analysis.prior_energy_ratio(model, segments) < 1.4
    assert analysis.prior_energy_ratio(wrong, segments) > 2


@pytest.mark.slow
def test_a_flat_model_learns_its_scales_from_the_loud_segments_too(made_up, as_segments, rng):
    x = rng.laplace(size=(4000, 4)) * np.where(rng.random((4000, 1)) < 0.15, 20, 1)
    start = made_up(np.eye(4), np.zeros((4, 0)))
    model = fit(
        as_segments(x), start=start, steps=0, marginal_steps=600, freeze="A", progress=False
    )
    np.testing.assert_allclose(np.exp(model.offset), np.abs(x).mean(axis=0), rtol=0.3)


def test_gap_coverage_is_right_only_for_the_true_model(world):
    truth, segments = world
    assert analysis.gap_coverage(truth, segments[:1500]) == pytest.approx(0.9, abs=0.03)
    assert analysis.gap_coverage(truth.with_priors(noise=dist.Normal(0, 2)), segments[:300]) > 0.95


def test_compare_finds_the_true_model_and_sees_through_whitening(world):
    truth, segments = world
    doubled = replace(truth.front_end, whitening=2 * truth.front_end.whitening)
    same = replace(truth, front_end=doubled, offset=truth.offset + np.float32(np.log(2)))
    models = {
        "loud": replace(truth, B=0.1 * truth.B, offset=truth.offset + 1),
        "true": truth,
        "same": same.with_priors(noise=dist.Normal(0, 0.2)),
    }
    table = analysis.compare(models, segments[:60], **QUICK)
    assert set(table.model.values[:2]) == {"true", "same"}
    assert table.verdict.values[:2].tolist() == ["unresolved", "better than the next"]
    assert table.lead[0] < 0.01
    assert table.denoising_db.sel(model="true") > table.denoising_db.sel(model="loud") > 0


def test_models_of_different_windows_are_refused(small, pretrained, sentence):
    with pytest.raises(InputError, match="a takes 32 samples at 8000 Hz; b takes 160"):
        analysis.compare({"a": small, "b": pretrained}, sentence)


def test_errors_are_clustered(rng):
    speakers = rng.normal(size=10)
    error = clustered_standard_error(speakers.repeat(30), np.arange(10).repeat(30))
    assert error == pytest.approx(scipy.stats.sem(speakers))


@pytest.mark.parametrize(
    ("error", "verdict"), [(0.01, "better than the next"), (0.06, "unresolved")]
)
def test_a_lead_within_the_annealing_error_is_unresolved(error, verdict):
    rows = {name: {"annealing_error": error} for name in "ab"}
    assert rank({"b": np.zeros(9), "a": np.full(9, 0.1)}, rows, np.arange(9)).verdict[0] == verdict


def trial(rng, leads, fits=1, seed_spread=0.0, speakers=8):
    """Scores as they come: speakers of unequal share, who favour models differently."""
    groups = np.repeat(np.arange(speakers), rng.integers(20, 60, speakers))
    bits = {
        f"m{index}": lead
        + seed_spread * rng.normal(size=(fits, 1))
        + 0.01 * rng.normal(size=speakers)[groups]
        + 0.03 * rng.standard_t(4, (fits, len(groups)))
        for index, lead in enumerate(leads)
    }
    return rank(bits, {name: {"annealing_error": 0.0} for name in bits}, groups)


@pytest.mark.parametrize(
    ("models", "fits", "seed_spread"), [(2, 1, 0), (6, 1, 0), (2, 3, 0.03), (4, 3, 0.03)]
)
def test_equal_models_are_called_different_in_a_twentieth_of_trials(rng, models, fits, seed_spread):
    alarms = [trial(rng, [0] * models, fits, seed_spread).resolved.any() for _ in range(400)]
    assert scipy.stats.binomtest(int(np.sum(alarms)), 400, 0.05, "greater").pvalue > 0.01


def test_a_real_lead_is_found_between_any_pair(rng):
    tables = [trial(rng, [0.04, 0.02, 0]) for _ in range(100)]
    assert np.mean([table.resolved.sel(model="m0", other="m2") for table in tables]) > 0.95
    table = tables[0]
    np.testing.assert_allclose(table.difference, -table.difference.values.T)
    np.testing.assert_allclose(table.lead[:-1], np.diag(table.difference, 1))


@pytest.mark.slow
def test_the_true_prior_is_found_whatever_the_order(made_up, as_segments, rng):
    base = replace(made_up(np.eye(12), 0.3 * rng.normal(size=(12, 2))), complete=True)
    x = Predictive(base, num_samples=1)(jax.random.key(0), n_segments=1000)["x"][0]
    models = {"Gaussian u": base.with_priors(u=dist.Normal(0, 2**0.5)), "true": [base, base]}
    segments = as_segments(np.asarray(x))
    table = analysis.compare(models, segments, progress=False)
    assert table.model.values.tolist() == ["true", "Gaussian u", "Gaussian"]
    assert table.resolved.sum() == 6
    assert table.fits.values.tolist() == [2, 1, 1]
    xr.testing.assert_allclose(table.segment_bits.mean("segment"), table.bits)
    np.testing.assert_array_equal(table.time, segments.time)
    backwards = analysis.compare(dict(reversed(models.items())), segments, progress=False)
    xr.testing.assert_identical(backwards, table)
    labels = analysis.plot_comparison(table).axes[0].get_yticklabels()
    assert [label.get_text() for label in labels] == ["true", "Gaussian u", "Gaussian"]


def test_a_comparison_sums_itself_up_and_keeps_names_as_text(small_complete, small_corpus):
    models = {"<b>$a$": small_complete, "b": replace(small_complete, B=0.5 * small_complete.B)}
    table = analysis.compare(models, small_corpus[1], progress=False)
    summary = table._repr_html_().partition("<details>")[0]
    assert "against &lt;b&gt;$a$: resolved" in summary
    assert "against" not in table.drop_dims("other")._repr_html_()
    assert table.digest.values[0] == small_complete.digest
    assert 0 < table.monte_carlo_error[0] < table.standard_error[0]
    v = encode(small_complete, small_corpus[1][:5]).v
    assert (table.segment_bits * v).sizes["segment"] == 5


def test_a_comparison_names_the_fits_that_kept_their_start(small_complete, small_corpus):
    level = small_complete.history.assign(marginal_likelihood=("round", [3.0, 3.0]))
    models = {"learned": small_complete, "<kept>": replace(small_complete, history=level)}
    table = analysis.compare(models, small_corpus[1][:32], progress=False)
    *rows, note = str(table).splitlines()
    assert [row.split()[0] for row in rows] == ["Model", *table.model.values]
    assert "starting weights: <kept>." in note
    assert "starting weights: &lt;kept&gt;." in table._repr_html_().partition("<details>")[0]
    assert "Dimensions" in str(table.sel(model="learned"))


def test_no_bits_are_won_in_an_empty_band(made_up, as_segments, rng):
    segments = as_segments(rng.normal(size=(500, 4)) * [1, 1, 1, 1e-9])
    flat = replace(made_up(np.eye(4), np.zeros((4, 0))), complete=True).with_priors(u=dist.Normal())
    models = {str(s): replace(flat, offset=np.log([1, 1, 1, s])) for s in (1e-3, 1e-4, 1e-9)}
    scores = [log_marginal_likelihood(m, segments).log_likelihood.mean() for m in models.values()]
    assert scores[2] > scores[1] > scores[0]
    assert analysis.compare(models, segments, progress=False).model[0] == "0.001"


@pytest.mark.parametrize("complete", [True, False])
def test_other_numbers_compile_nothing(
    small, small_complete, small_corpus, complete, caplog, monkeypatch
):
    monkeypatch.setattr("denscomp.inference.runtime.mappings.MOST_SHARE", 1)

    def use(model, segments):
        log_marginal_likelihood(model, segments, temperatures=len(segments), progress=False)
        encode(model, segments)
        sample_posterior(model, segments[::8], draws=20, progress=False)

    held_out, base = small_corpus[1], small_complete if complete else small
    other = replace(base, B=0.9 * base.B).with_priors(v=dist.StudentT(7, 0, 2))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        use(base.with_priors(v=dist.StudentT(3.0)), held_out[:5])
        with jax.log_compiles(), caplog.at_level(logging.WARNING):
            use(other, held_out[:70])
            assert "Compiling" not in caplog.text
            jax.jit(lambda value: value - 1)(1)
            assert "Compiling" in caplog.text


def test_the_mixtures_are_well_trained():
    corpus = load_corpus(sample_folder(), Settings(window_ms=2, n_segments=6000))
    jacobian = np.linalg.slogdet(corpus.front_end.whitening)[1]
    peer = PeerMixture(8, reg_covar=1e-7, random_state=0).fit(corpus.train.x.astype(float))
    ours = fit_mixture(corpus, 8).log_likelihood(corpus.held_out).mean() - jacobian
    assert ours > peer.score(corpus.held_out.x.astype(float)) - 0.05 * 16
    gaussian = scipy.stats.norm.logpdf(corpus.train.x).sum(axis=1).mean()
    assert fit_scale_mixture(corpus).log_likelihood(corpus.train).mean() - jacobian > gaussian + 8


@pytest.mark.slow
def test_baselines_join_the_ranking(small, sentence):
    options = {"steps": 50, "marginal_steps": 30, "n_segments": 1500, "progress": False}
    baselines = analysis.fit_baselines(sample_folder(), small, **options)
    table = analysis.compare({"small": small}, sentence, baselines=baselines, **QUICK)
    assert len(table.model) == 5
    assert table.bits.sel(model="Gaussian") == 0
    assert (table.bits.sel(model=["Gaussian scale mixture", "flat sparse coding"]) > 0).all()
    assert "--marginal-steps" in table.note
    flat = baselines["flat sparse coding"]
    assert encode(flat, flat.segments(sentence)[300:305]).converged.all()


def test_the_calibrated_model_denoises_and_the_paper_model_rebuilds(pretrained, sentence, rng):
    clean = soundfile.read(sentence)[0][8000:11000]
    noise = clean.std() * 10 ** (-5 / 20)
    noisy = clean + noise * rng.normal(size=len(clean))
    cleaned = analysis.denoise_recording(load_pretrained("calibrated"), (noisy, 8000), noise)
    rebuilt = analysis.reconstruct(pretrained, (clean, 8000))
    assert snr_db(clean[: len(cleaned)], cleaned) > 10
    assert snr_db(clean[: len(rebuilt)], rebuilt) > 15


def test_the_calibrated_model_takes_sound_that_fills_the_band(rng):
    """It learned from resampled speech, which is empty near the Nyquist frequency."""
    model = load_pretrained("calibrated")
    segments = model.segments((rng.normal(size=640), 8000))
    found = denoise(model, segments)
    assert abs(found.v).mean() < 1.5
    assert abs(found.u).max() < 3 * np.linalg.norm(segments.x, axis=1).max()


def test_a_gist_prior_pulls_v_towards_the_gist(small, sentence):
    segments = small.segments(sentence)[300:320]
    tight = replace(small, gist=replace(small.gist, spread=np.full(5, 1e-3, "f4")))
    gist = encode(small, segments, budget=0, sparse=False).v
    for infer in (encode, denoise):
        np.testing.assert_allclose(infer(tight, segments, gist_prior=True).v, gist, atol=0.02)
        assert abs(infer(tight, segments).v - gist).max() > 0.3


def test_a_harmonic_unit_turned_up_sounds_its_harmonics(pretrained):
    units = analysis.pitch_units(pretrained)
    best = int(units.share.where(units.kind == "harmonic").argmax("density_component"))
    lag = round(8000 / units.rate.values[best])
    sounds = [analysis.draw_sound(pretrained, best, value, seconds=2) for value in (-4, 0, 4)]
    low, middle, high = (np.corrcoef(s[lag:], s[:-lag])[0, 1] for s in sounds)
    assert abs(high - low) > 0.5
    assert min(low, high) < middle < max(low, high)
