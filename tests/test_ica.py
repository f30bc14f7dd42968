"""The linear model and its solver, against SciPy, autodiff, known answers and other libraries."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats
from numpyro import handlers
from picard import picard
from sklearn.decomposition import FastICA

from denscomp.inference import fit
from denscomp.inference.learning.ica import fit_sources, gradients, learn_basis
from denscomp.inference.learning.ica_fitting import LinearSettings, fit_linear, fit_linear_corpus
from denscomp.models import load
from denscomp.models.linear import linear_model
from denscomp.models.linear_fitted import load_linear, log_density
from denscomp.sound import InputError, sample_folder

Q = np.array([0.4, 0.6, 0.8, 1.0, 1.4, 4.0])
COUNT = 20_000
SMALL = {"rate": 8000, "window_ms": 2, "steps": 1500, "n_segments": 8000}


@pytest.fixture(scope="module")
def known():
    """A mixing matrix, and data that SciPy drew from it."""
    rng = np.random.default_rng(0)
    s = scipy.stats.gennorm.rvs(Q, size=(COUNT, len(Q)), random_state=rng)
    A = np.eye(len(Q)) + 0.4 * rng.standard_normal((len(Q), len(Q)))
    A /= scipy.stats.gennorm.std(Q)
    return A, (s @ A.T).astype(np.float32)


@pytest.fixture(scope="module")
def corpus():
    settings = LinearSettings(**SMALL)
    return settings.draw([(settings.front_end().open(sample_folder()), 1)])


@pytest.fixture(scope="module")
def speech(corpus):
    return fit_linear_corpus(corpus, LinearSettings(**SMALL))


def test_density_is_that_of_the_sources_over_the_determinant(known):
    A, x = known
    s = np.linalg.solve(A, x.T).T
    expected = scipy.stats.gennorm.logpdf(s, Q, scale=2).sum(1) - np.linalg.slogdet(A)[1]
    np.testing.assert_allclose(log_density(A, Q, np.full(6, 2.0), x), expected, atol=0.01)


def test_draws_unmix_into_the_sources(known):
    A, _ = known
    trace = handlers.trace(handlers.seed(linear_model, 0)).get_trace(A, Q, 2.0, n_segments=2000)
    for s, q in zip(np.linalg.solve(A, trace["x"]["value"].T), Q, strict=True):
        assert scipy.stats.kstest(s, scipy.stats.gennorm(q, scale=2).cdf).pvalue > 0.001


def test_gradients_are_those_of_the_numpyro_model(known):
    x, A, q = known[1], known[0] + 0.1, Q[::-1].clip(1, 2)
    scale = fit_sources(A, x, q)[1]
    mean = jax.jit(jax.grad(lambda *p: log_density(*p, x).mean(), argnums=(0, 1, 2)))
    of_A, of_q, of_scale = mean(A, q, scale)
    R, of_log_q = jax.jit(gradients)(x @ np.linalg.inv(A).T, jnp.asarray(q))
    np.testing.assert_allclose(scale * of_scale, 0, atol=1e-3)
    np.testing.assert_allclose(A @ R, A @ A.T @ of_A, rtol=1e-3, atol=1e-3)
    np.testing.assert_allclose(of_log_q, q * of_q, atol=1e-3)
    assert np.abs(R).max() > 0.1


def test_shapes_and_scales_are_scipys_maximum_likelihood(known):
    A, x = known
    found = np.transpose(fit_sources(A, x))
    expected = [scipy.stats.gennorm.fit(s, 1, floc=0)[::2] for s in np.linalg.solve(A, x.T)]
    np.testing.assert_allclose(found, expected, rtol=0.02)


def matches(learned, A):
    """For each learned source, its true source and the share of its amplitude from others."""
    gains = np.abs(np.linalg.solve(learned, A)) * scipy.stats.gennorm.std(Q)
    return gains.argmax(1), np.sort(gains, 1)[:, -2] / gains.max(1)


def test_a_known_mixture_and_its_shapes_are_recovered(known):
    A, x = known
    learned = learn_basis(x, None, 3000)
    order, leak = matches(learned, A)
    assert sorted(order) == list(range(len(Q)))
    # The most Gaussian pair of these sources leaks under 2 / √COUNT at the Cramér-Rao bound.
    assert leak.max() < 3 * 2 / COUNT**0.5
    np.testing.assert_allclose(fit_sources(learned, x)[0], Q[order], rtol=0.06)


def test_a_fixed_shape_is_used_in_learning(known):
    A, x = known
    order, leak = matches(learn_basis(x, np.array([4.0, *[1.0] * 5]), 3000, seed=1), A)
    assert order[0] == Q.argmax()
    assert leak.max() < 0.1


def test_held_out_speech_is_as_likely_as_under_picard_and_fastica(corpus, speech):
    x = corpus.train.x

    def score(A):
        return log_density(A, *fit_sources(A, x), corpus.held_out.x).mean()

    W = picard(x.T, ortho=False, whiten=False, centering=False, tol=1e-4, random_state=0)[1]
    fast = FastICA(whiten=False, max_iter=2000, random_state=0).fit(x)
    assert score(speech.A) >= max(score(np.linalg.inv(W)), score(fast.mixing_))


def test_likelihood_is_that_of_the_sound_before_whitening(corpus, speech):
    s = corpus.held_out.waveform @ speech.filters
    expected = scipy.stats.gennorm.logpdf(s, speech.q, scale=speech.scale).sum(1)
    expected -= np.linalg.slogdet(speech.basis)[1]
    assert np.abs(speech.log_likelihood(corpus.held_out) - expected).mean() < 0.01


def test_the_file_restores_the_model(corpus, speech, tmp_path):
    speech.save(tmp_path / "linear.nc")
    again = load_linear(tmp_path / "linear.nc")
    assert again.provenance == speech.provenance
    np.testing.assert_array_equal(*(m.log_likelihood(corpus.held_out) for m in (speech, again)))
    with pytest.raises(InputError, match="holds a linear model"):
        load(tmp_path / "linear.nc")


def test_density_components_are_learned_over_the_ica_sources(speech):
    audio = sample_folder() / "m-cards"
    options = {"n_density": 2, "steps": 50, "n_segments": 2000, "progress": False}
    model = fit(audio, start=speech.as_start(), freeze="A", **options)
    segments = model.segments(audio)
    np.testing.assert_allclose(segments.x @ model.A, segments.waveform @ speech.filters, atol=1e-3)
    np.testing.assert_allclose(np.linalg.norm(model.A, axis=0), 1, rtol=1e-5)
    assert model.history["density_components"][-1] < model.history["density_components"][0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"q": 0}, "q must be from"),
        ({"q": [1, 2]}, "one number or 128"),
        ({"n_segments": 200}, "n_segments must be from 1,280"),
        ({"balance": "even"}, "balance must be one of"),
        ({"weights": [1, 2]}, "a list of 2 ensembles"),
        ({}, "too little sound"),
    ],
)
def test_bad_input_is_refused(options, message, rng):
    with pytest.raises(InputError, match=message):
        fit_linear((rng.standard_normal(800), 16_000), **options)
