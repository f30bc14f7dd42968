"""The API as NumPyro's users call it: in double precision, and with wrapped distributions."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
import xarray as xr
from numpyro.distributions.transforms import AffineTransform, ExpTransform, SigmoidTransform

from denscomp import analysis, inference
from denscomp.inference import convergence, denoise, encode, sample_components, sample_posterior
from denscomp.models import Priors, load, paper_layer
from denscomp.sound import InputError

pytestmark = pytest.mark.filterwarnings("ignore::denscomp.inference.ConvergenceWarning")
SHORT = {"draws": 50, "thin": 1, "progress": False}
Transformed = dist.TransformedDistribution


@pytest.fixture(scope="module")
def speech(small, sentence):
    return small.segments(sentence)[[300, 700]]


@pytest.fixture
def x64():
    """Globally, as users set it, so that worker threads have it too."""

    def run(function):
        jax.config.update("jax_enable_x64", True)
        try:
            return function()
        finally:
            jax.config.update("jax_enable_x64", False)

    return run


def test_double_precision_changes_no_result(
    x64, small, small_complete, small_corpus, speech, sentence
):
    train = small_corpus[0]
    few = {"steps": 5, "progress": False, "n_sparse": 40, "n_density": 5}
    calls = [
        lambda: inference.fit(train, marginal_steps=2, **few).B,
        lambda: inference.fit(train, method="svi", **few).B,
        lambda: inference.fit(train, start=small_complete, steps=5, progress=False).B,
        lambda: inference.fit_linear(sentence, rate=8000, window_ms=1, steps=20, n_segments=2000).A,
        lambda: encode(small, speech, method="svi", budget=3).u,
        lambda: encode(small.with_priors(v=dist.Laplace(0, jnp.ones(5))), speech).u,
        lambda: inference.initial_values(small, speech)["u"],
        lambda: inference.adapt_gist(small, train[:99], train.x[:99, :5]).gist.readout,
        lambda: denoise(small, speech, 0.01).x,
        lambda: sample_components(small, train[:50], steps=5, progress=False)["posterior"]["B"],
        lambda: analysis.compare({"a": small, "b": small_complete}, speech, temperatures=3).bits,
        lambda: analysis.gap_coverage(small, speech),
        lambda: analysis.prior_energy_ratio(small, speech),
        lambda: analysis.draw_sound(small, 1, seconds=0.1),
        lambda: sample_posterior(small_complete, speech, **SHORT)["posterior"]["v"],
    ] + [
        lambda m=method: sample_posterior(small, speech, method=m, **SHORT)["posterior"]["v"]
        for method in ("gibbs", "nuts", "mean-field")
    ]
    for index, call in enumerate(calls):
        np.testing.assert_allclose(x64(call), call(), rtol=1e-4, atol=1e-5, err_msg=str(index))


def test_a_users_own_constants_may_be_double(x64, small, speech):
    def run():
        tilt, shares = jnp.linspace(0, 1, 40), dist.Categorical(probs=jnp.array([0.8, 0.2]))
        mixture = dist.MixtureSameFamily(shares, dist.Normal(0, np.array([0.3, 2])))
        own = small.with_density(lambda n: paper_layer(n, 5) + numpyro.param("a", 0.1) * tilt)
        models = own, small.with_priors(v=mixture), small.with_priors(u=mixture)
        return [tool(model, speech).v for model in models for tool in (encode, denoise)]

    np.testing.assert_allclose(x64(run), run(), atol=0.02)


@pytest.mark.parametrize(
    ("site", "wrapped", "plain"),
    [
        ("v", dist.Laplace().expand([5]), dist.Laplace()),
        ("v", dist.StudentT(4).expand([5]).to_event(1), dist.StudentT(4)),
        ("u", dist.Laplace(0, 2).expand([40]).to_event(1), dist.Laplace(0, 2)),
        ("noise", dist.Normal(np.zeros(32), 0.1).to_event(1), dist.Normal(0, 0.1)),
    ],
)
def test_expand_and_to_event_are_the_prior_itself(small, speech, tmp_path, site, wrapped, plain):
    small.with_priors(**{site: wrapped}).save(tmp_path / "model.nc")
    model, same = load(tmp_path / "model.nc"), small.with_priors(**{site: plain})
    assert type(getattr(model.priors, site)) is type(plain)
    for tool in (encode, denoise):
        np.testing.assert_allclose(tool(model, speech).u, tool(same, speech).u, atol=1e-3)


def test_a_transformed_prior_works_as_its_density_says(small, speech):
    model = small.with_priors(v=Transformed(dist.Normal(), AffineTransform(0.5, 2.0)))
    same = small.with_priors(v=dist.Normal(0.5, 2.0))
    for tool in (encode, denoise):
        np.testing.assert_allclose(tool(model, speech).v, tool(same, speech).v, atol=0.02)
    Priors(v=Transformed(dist.Gamma(2.0), ExpTransform().inv))
    Priors(v=Transformed(dist.Beta(2.0, 2.0), SigmoidTransform().inv))


def test_a_multivariate_prior_on_v_is_a_prior_like_any_other(small, speech, tmp_path):
    small.with_priors(v=dist.MultivariateNormal(np.zeros(5), np.eye(5))).save(tmp_path / "model.nc")
    model, same = load(tmp_path / "model.nc"), small.with_priors(v=dist.Normal())
    for tool in (encode, denoise):
        np.testing.assert_allclose(tool(model, speech).v, tool(same, speech).v, atol=0.02)


BOUNDED = [
    Transformed(dist.Beta(2, 2), AffineTransform(-1, 2)),
    Transformed(dist.Uniform(), AffineTransform(-1e4, 2e4)),
    Transformed(dist.Exponential(), AffineTransform(-30, 1)),
    Transformed(dist.Normal(), [SigmoidTransform(), AffineTransform(-5, 10)]),
    Transformed(dist.Beta(2, 2), AffineTransform(-1, 2)).expand([5]).to_event(1),
    dist.TruncatedNormal(low=-3.0),
]


@pytest.mark.parametrize("prior", BOUNDED)
def test_a_bounded_prior_is_refused_when_given(prior):
    with pytest.raises(InputError, match="must cover the whole real line"):
        Priors(v=prior)


def test_noise_without_a_covariance_is_refused_when_given():
    whole = Transformed(dist.Normal(np.zeros(32)).to_event(1), AffineTransform(0, 0.1))
    with pytest.raises(InputError, match="covariance_matrix"):
        Priors(noise=whole)


def test_convergence_serves_every_result(small, small_corpus, speech):
    quick = sample_posterior(small, speech, method="mean-field", **SHORT)
    np.testing.assert_array_equal(convergence(quick).pareto_k, quick["sample_stats"]["pareto_k"])
    of_B = sample_components(small, small_corpus[0][:50], steps=5, progress=False)
    assert convergence(of_B).pareto_k > 0.7
    tree = sample_posterior(small, speech, omit="posterior_predictive", **SHORT)
    assert "posterior_predictive" not in tree.children
    xr.testing.assert_allclose(
        convergence(tree.sel(segment=1)).ess, convergence(tree).ess.sel(segment=1)
    )
    assert convergence(tree.sel(chain=0)).r_hat.isnull().all()
    with pytest.raises(InputError, match="needs a result"):
        convergence(encode(small, speech))


def test_a_flat_model_without_u_is_refused_before_the_work(made_up, as_segments, rng):
    flat, segments = made_up(np.eye(4), np.zeros((4, 0))), as_segments(rng.normal(size=(2, 4)))
    with pytest.raises(InputError, match="nothing to draw"):
        sample_posterior(flat, segments, omit=["u"])
    assert convergence(sample_posterior(flat, segments, **SHORT)).ess.shape == (2, 4)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "size"), [("small", 45), ("small_complete", 5)])
def test_energy_is_the_hamiltonian_of_the_whole_state(request, speech, name, size):
    """As ArviZ's energy plot assumes: minus lp, plus a kinetic energy for every latent."""
    tree = sample_posterior(request.getfixturevalue(name), speech, thin=1, progress=False)
    kinetic = tree["sample_stats"]["energy"] + tree["sample_stats"]["lp"]
    assert kinetic.mean() == pytest.approx(size / 2, rel=0.03)
    assert kinetic.var() == pytest.approx(size / 2, rel=0.1)
