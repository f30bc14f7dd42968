"""Learning by marginal likelihood: its gradients, what it recovers, and when it stops."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from jax.scipy.special import logsumexp
from numpyro.infer import Predictive
from numpyro.infer.util import log_density

from denscomp import analysis
from denscomp.analysis.measures.components import directions, matched_cosines
from denscomp.inference import fit, fit_linear, log_marginal_likelihood
from denscomp.inference.learning import parameters
from denscomp.inference.learning.by_marginal_likelihood import MarginalLearning
from denscomp.inference.learning.complete_steps import CompleteSteps, _step_A, relative_gradient
from denscomp.inference.learning.overcomplete_steps import evidence_gradient
from denscomp.inference.learning.parameters import Free
from denscomp.inference.posterior.gaussians import fit_prior
from denscomp.inference.runtime.compilation import double_precision
from denscomp.models import GeneralizedGaussian, Priors, load, paper_layer

NOISES = [dist.Normal(0, 0.1), dist.Laplace(0, 0.1), dist.StudentT(3, 0, 0.1)]


def draw(model, count, seed=0):
    return np.asarray(
        Predictive(model, num_samples=1)(jax.random.key(seed), n_segments=count)["x"][0]
    )


def mean_gradient(model, free, x):
    """Ours, summed over the rows of x, and averaged over its own draws."""
    joint = model.joint
    values, z = parameters.begin(joint, free).parameters, np.random.default_rng(0).normal
    rows = np.repeat(x, 8, axis=0)

    @jax.jit
    def total(joint, values, prior, x, z):
        each = jax.lax.map(lambda item: evidence_gradient(joint, values, prior, *item)[0], (x, z))
        return jax.tree.map(lambda rows: rows.sum(0) / 8, each)

    given = joint, values, fit_prior(joint), rows, z(size=(len(rows), 2, joint.n_density))
    return values, double_precision(total)(*given)


def test_the_gradient_is_exactly_that_of_a_gaussian_marginal(made_up, rng):
    model = made_up(rng.normal(size=(4, 6)), np.zeros((6, 0))).with_priors(u=dist.Normal())
    x = rng.normal(size=(1, 4))
    values, found = mean_gradient(model, Free(True, ("offset",), ("noise.scale",)), x)

    def exact(values):
        scaled = values.A * jnp.exp(values.params["offset"])
        noise = jnp.exp(2 * values.prior_params["noise.scale"]) * np.eye(4)
        return dist.MultivariateNormal(np.zeros(4), scaled @ scaled.T + noise).log_prob(x[0])

    expected = double_precision(jax.grad(exact))(values)
    for ours, theirs in zip(*map(jax.tree.leaves, (found, expected)), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


@pytest.mark.parametrize("noise", NOISES, ids=lambda noise: type(noise).__name__)
def test_the_gradient_is_that_of_quadrature_under_any_noise(made_up, noise):
    """Each u has two lags of its own, so given v the integral is a product of simple ones."""
    column, size = np.array([0.8, 0.6]), 12
    B = np.linspace(0.2, 0.7, size)[:, None]
    truth = made_up(np.kron(np.eye(size), column[:, None]), B).with_priors(noise=noise)
    x = draw(truth, 24)
    # Away from the truth, so that there is a gradient to find.
    wrong = replace(truth, B=0.6 * truth.B, offset=truth.offset + 0.5)
    wrong = wrong.with_priors(noise=type(noise)(**noise.get_args() | {"scale": 0.15}))
    values, found = mean_gradient(wrong, Free(True, ("B", "offset"), ("noise.scale",)), x)

    def exact(values, x):
        now, v = parameters.constrained(wrong.joint, values), jnp.linspace(-10, 10, 101)
        scale = jnp.exp(now.params["offset"] + v[:, None] * now.params["B"][:, 0])
        pairs, steps = x.reshape(size, 2), jnp.linspace(-6, 6, 601)
        u = (pairs @ column)[:, None] + 0.05 * jnp.sinh(steps)
        columns = values.A.reshape(size, 2, size)[np.arange(size), :, np.arange(size)]
        residual = pairs[:, None] - u[..., None] * columns[:, None]
        of_x = now.priors.noise.log_prob(residual).sum(-1) + jnp.log(jnp.cosh(steps))
        of_u = dist.Laplace(0, scale[..., None]).log_prob(u)
        return logsumexp(logsumexp(of_u + of_x, -1).sum(-1) + dist.Laplace().log_prob(v))

    expected = double_precision(
        jax.jit(jax.grad(lambda values, x: jax.lax.map(lambda row: exact(values, row), x).sum()))
    )(values, x)
    found = found._replace(A=found.A * (truth.A != 0))
    for ours, theirs in zip(*map(jax.tree.leaves, (found, expected)), strict=True):
        assert np.linalg.norm(ours - theirs) < 0.15 * np.linalg.norm(theirs)


def test_the_relative_gradient_is_that_of_the_model(made_up, rng):
    A = directions(np.eye(5) + 0.3 * rng.normal(size=(5, 5))).astype("f4")
    model = replace(made_up(A, rng.normal(size=(5, 2))), complete=True)
    x, v = (rng.normal(size=(7, size)).astype("f4") for size in (5, 2))

    def mean_log_density(E):
        moved = A - A @ E
        joint = replace(model.joint, A=moved / jnp.linalg.norm(moved, axis=0))
        return log_density(joint, (x,), {}, {"v": v})[0] / len(x)

    u = x @ np.linalg.inv(A).T
    score = jax.grad(lambda u: model.joint.log_density(v, u).sum())(u)
    expected = jax.grad(mean_log_density)(jnp.zeros((5, 5)))
    np.testing.assert_allclose(relative_gradient(A, u, score), expected, atol=1e-3)


def test_the_pull_of_an_extreme_segment_on_A_is_bounded(made_up, rng):
    joint = replace(made_up(np.eye(3), np.zeros((3, 0))), complete=True).joint
    learner = parameters.begin(joint, Free(True, (), ()))
    u = rng.laplace(size=(512, 3)).astype("f4")
    score = -np.sign(u)

    def step(loudness):
        u[0], score[0] = [1, loudness, 1], [-1, -1 / loudness, -1]
        return _step_A(learner, jnp.array(u), jnp.array(score), 1.0, 1).parameters.A[0, 1]

    assert step(1e12) / step(1e6) == pytest.approx(1, rel=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("noise", NOISES, ids=lambda noise: type(noise).__name__)
def test_the_scale_of_any_noise_is_found(made_up, as_segments, rng, noise):
    A, B = np.linalg.qr(rng.normal(size=(12, 4)))[0], np.array([[0.3], [0.3], [-0.3], [-0.3]])
    truth = made_up(A, B).with_priors(noise=noise)
    start = truth.with_priors(noise=type(noise)(**noise.get_args() | {"scale": 0.3}))
    options = {"freeze": "AB", "steps": 0, "marginal_steps": 300, "progress": False}
    model = fit(as_segments(draw(truth, 4000)), start=start, **options)
    assert model.priors.noise.scale == pytest.approx(0.1, rel=0.05)
    np.testing.assert_equal((model.A, model.B), (truth.A, truth.B))


@pytest.mark.parametrize("link", [None, jnp.arcsinh], ids=["paper", "curved"])
def test_the_weights_absorb_a_shift_of_v(made_up, rng, link):
    model = made_up(np.eye(6), 0.5 * rng.normal(size=(6, 2)))
    joint = (model.with_density(lambda n: link(3 * paper_layer(n, 2))) if link else model).joint
    learner = parameters.begin(joint, Free(False, ("B", "offset"), ()))
    v, shift = fit_prior(joint).cloud(), np.float32([0.02, -0.03])
    absorbed = jax.jit(parameters.absorb)(joint, learner, v, shift)
    moved = parameters.constrained(joint, absorbed.parameters)
    before, after = (np.log(own.scale(v) / joint.scale(v + shift)) for own in (joint, moved))
    assert np.linalg.norm(after) < (0.4 if link else 1e-3) * np.linalg.norm(before)


@pytest.mark.slow
def test_an_offset_that_v_can_make_up_for_is_learned_too(made_up, as_segments, rng):
    """Such an offset costs little likelihood, but makes the model's draws far too loud."""
    A = np.linalg.qr(rng.normal(size=(32, 30)))[0]
    truth = made_up(A, np.full((30, 1), 1.5), np.full(30, 2.0))
    segments, start = as_segments(draw(truth, 4000)), replace(truth, offset=truth.offset + 3)
    model = fit(segments, start=start, freeze="AB", steps=0, marginal_steps=200, progress=False)
    assert analysis.prior_energy_ratio(start, segments) > 100
    assert 0.7 < analysis.prior_energy_ratio(model, segments) < 1.4


@pytest.fixture(scope="module")
def known(made_up):
    rng = np.random.default_rng(0)
    A = directions(np.eye(32) + 0.1 * rng.normal(size=(32, 32)))
    B = np.linalg.qr(rng.normal(size=(32, 5)))[0] * np.linspace(3, 2, 5)
    return replace(made_up(A, B, 0.3 * rng.normal(size=32)), complete=True)


FROM_SCRATCH = {"complete": True, "whiten": False, "n_density": 5, "progress": False}


@pytest.mark.slow
def test_known_weights_are_recovered_from_scratch(known, as_segments):
    model = fit(as_segments(draw(known, 20_000)), **FROM_SCRATCH)
    assert matched_cosines(model.A, known.A).min() > 0.99
    order = np.abs(known.A.T @ model.A).argmax(axis=1)
    assert matched_cosines(model.B[order], known.B).min() > 0.97
    norms = [np.sort(np.linalg.norm(B, axis=0)) for B in (model.B, known.B)]
    np.testing.assert_allclose(*norms, rtol=0.07)
    # The error in A leaks into the source that is most often quiet, whose offset is 0.1 high.
    assert np.sqrt(np.mean((model.offset[order] - known.offset) ** 2)) < 0.04
    assert model.history["marginal_likelihood_step"][-1] < 6000  # It stopped by itself.


@pytest.mark.slow
def test_a_known_df_and_q_are_recovered_and_saved(known, as_segments, tmp_path):
    truth = replace(known, B=known.B / 2).with_priors(
        u=GeneralizedGaussian(1.5), v=dist.StudentT(4)
    )
    start = truth.with_priors(u=GeneralizedGaussian(1.0), v=dist.StudentT(12))
    options = {"learn": ["v.df", "u.q"], "output": tmp_path / "model.nc", "progress": False}
    model = fit(as_segments(draw(truth, 20_000)), start=start, **options)
    assert model.priors.v.df == pytest.approx(4, rel=0.15)
    assert model.priors.u.q == pytest.approx(1.5, rel=0.05)  # That leak puts it 1 to 3% low.
    assert load(tmp_path / "model.nc").priors == model.priors


@pytest.mark.slow
def test_q_is_recovered_under_noise_too(made_up, as_segments, rng):
    A = np.linalg.qr(rng.normal(size=(12, 10)))[0]
    truth = made_up(A, np.full((10, 1), 0.4)).with_priors(u=GeneralizedGaussian(1.6))
    start = truth.with_priors(u=GeneralizedGaussian(1.0))
    options = {"learn": "u.q", "freeze": "A", "marginal_steps": 400, "progress": False}
    model = fit(as_segments(draw(truth, 8000)), start=start, **options)
    assert model.priors.u.q == pytest.approx(1.6, rel=0.1)


@pytest.mark.slow
def test_with_no_layer_a_complete_model_is_ica(known, as_segments):
    flat = replace(known, B=known.B[:, :0], gist=known.gist.resized(0, 0))
    x = draw(flat.with_priors(u=GeneralizedGaussian(0.8)), 20_000)
    priors = Priors(u=GeneralizedGaussian(1.0))
    model = fit(as_segments(x), priors=priors, learn=["u.q"], **FROM_SCRATCH | {"n_density": 0})
    assert matched_cosines(model.A, known.A).min() > 0.99
    assert model.priors.u.q == pytest.approx(0.8, rel=0.03)


def test_a_linear_model_is_one_of_the_family(small_complete, sentence):
    linear = fit_linear(sentence, rate=8000, window_ms=4, steps=300, n_segments=4000)
    segments = linear.segments(sentence)[200:900:10]
    found = log_marginal_likelihood(linear.as_model(), segments).log_likelihood
    np.testing.assert_allclose(found, linear.log_likelihood(segments), rtol=1e-4, atol=1e-2)
    for models in ({"ica": linear, "layered": small_complete}, {"ica": linear}):
        table = analysis.compare(models, sentence, n_segments=64, progress=False)
        assert table.model.values.tolist() == [*reversed(models), "Gaussian"]


@pytest.mark.slow
def test_what_is_new_is_learned_even_if_A_and_B_would_overfit(small_complete, small_corpus):
    train, held_out = small_corpus
    start = replace(small_complete, offset=small_complete.offset + np.float32([0.2, -0.2] * 16))
    model = fit(train[::100], held_out=held_out, start=start, progress=False)
    assert np.diff(model.history.marginal_likelihood[[0, -1]]) < -0.3
    np.testing.assert_allclose(model.A, start.A, atol=1e-4)


@pytest.mark.slow
def test_a_longer_fit_is_never_worse(small_complete, small_corpus):
    train, held_out = small_corpus
    start = replace(small_complete, B=small_complete.B * np.float32([1, 0, 0, 0.1, 0.1]))
    fits = [
        fit(train, start=start, held_out=held_out, marginal_steps=steps, progress=False)
        for steps in (300, 900, 100_000)
    ]
    curves = [model.history["marginal_likelihood"].values for model in fits]
    np.testing.assert_array_equal(curves[2][: len(curves[1])], curves[1])
    assert (np.diff(curves[2]) <= 0).all()
    assert len(curves[2]) < 40
    scores = [log_marginal_likelihood(m, held_out).log_likelihood.mean() for m in (start, *fits)]
    assert scores[1] > scores[0] + 0.5
    assert (np.diff(scores) > -0.03).all()  # Monte Carlo error


@pytest.mark.parametrize("fault", [np.nan, 30.0], ids=["NaN", "far off"])
def test_a_round_that_diverges_is_never_kept(small_complete, small_corpus, monkeypatch, fault):
    advance, rates = CompleteSteps.advance, []

    def spoil_the_first(self, learner, memory, rate, *rest):
        rates.append(rate)
        learner, memory, mean = advance(self, learner, memory, rate, *rest)
        if len(rates) == 1:
            mean = mean._replace(params=mean.params | {"offset": mean.params["offset"] + fault})
            learner = learner._replace(parameters=mean)
        return learner, memory, mean

    monkeypatch.setattr(CompleteSteps, "advance", spoil_the_first)
    start = replace(small_complete, B=small_complete.B * np.float32([1, 0, 0, 0.1, 0.1]))
    model = fit(small_corpus[0], start=start, marginal_steps=600, progress=False)
    first, spoiled, last = model.history["marginal_likelihood"].values
    assert spoiled == first > last + 0.5
    assert rates[1] < rates[0]


def test_a_stopped_fit_resumes_to_the_same_result(
    small_complete, small_corpus, tmp_path, monkeypatch
):
    monkeypatch.setattr(CompleteSteps, "round_steps", 60)
    options = {"start": small_complete.with_priors(v=dist.Normal()), "marginal_steps": 180}
    whole, advance = fit(small_corpus[0], progress=False, **options), MarginalLearning.advance
    with monkeypatch.context() as patch:
        patch.setattr("denscomp.inference.learning.trainer.CHECKPOINT_SECONDS", 0)
        patch.setattr(MarginalLearning, "advance", lambda *a: 1 / 0 if a[2] else advance(*a))
        with pytest.raises(ZeroDivisionError):
            fit(small_corpus[0], output=tmp_path / "model.nc", progress=False, **options)
    assert list(tmp_path.glob("*.checkpoint"))
    resumed = fit(small_corpus[0], output=tmp_path / "model.nc", progress=False, **options)
    np.testing.assert_equal((resumed.A, resumed.params), (whole.A, whole.params))
