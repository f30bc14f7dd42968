"""Users' own density layers: what is refused, what is kept, and five of them through every tool."""

import importlib.util
import re
from dataclasses import replace
from pathlib import Path

import arviz_stats as azs
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
import xarray as xr
from numpyro.distributions import constraints

from denscomp import analysis
from denscomp.inference import denoise, encode, encode_files, fit, sample_posterior
from denscomp.inference.learning import fit as fit_module
from denscomp.models import Priors, load, paper_layer
from denscomp.sound import InputError, sample_folder

pytestmark = pytest.mark.filterwarnings("ignore::denscomp.inference.ConvergenceWarning")
_spec = importlib.util.spec_from_file_location(
    "five_layers", Path(__file__).parents[1] / "benchmarks/five_layers.py"
)
five_layers = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(five_layers)
five_layers.SIZE = 5


def usual(n_sparse):
    return paper_layer(n_sparse, 5)


def gain(name="g", prior=None):
    return numpyro.sample(name, prior or dist.Normal())[:, None]


BOUNDED = dist.TransformedDistribution(dist.Beta(2, 2), dist.transforms.AffineTransform(-1, 2))
FAULTS = {
    "must return log λ of shape": lambda n: usual(n)[:, 1:],
    r"must return log λ of shape .*not \(61, 1\)": lambda n: gain(),
    "has a discrete latent, 'g'": lambda n: usual(n) + gain(prior=dist.Bernoulli(0.5)),
    "never uses its latent 'g'": lambda n: (gain(), usual(n))[1],
    "gives NaN": lambda n: jnp.log(usual(n)),
    "has a gradient that is NaN": lambda n: usual(n) + jnp.sqrt(numpyro.param("s", 0.0)),
    "mixes segments": lambda n: (lambda scales: scales - scales.mean(0))(usual(n)),
    "observes 'f'": lambda n: (numpyro.factor("f", 1.0), usual(n))[1],
    "has a site named 'u'": lambda n: usual(n) + gain("u"),
    "gives 'g' a bounded transform": lambda n: usual(n) + gain(prior=BOUNDED),
    "starts 's' at NaN, or outside": lambda n: (
        usual(n) + numpyro.param("s", 0.0, constraint=constraints.positive)
    ),
    "must give each array of 'net'": lambda n: usual(n) + numpyro.param("net", {"b": 0.0})["b"],
    r"cannot run as .*TypeError": lambda: None,
    r"cannot run as .*ZeroDivisionError": lambda n: 1 / 0,
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_layer_that_cannot_work_is_refused_in_one_line_before_any_work(small, cause):
    for attempt in (small.with_density, lambda layer: fit("no such folder", density=layer)):
        with pytest.raises(InputError, match=f"^the density layer '<lambda>' {cause}") as refusal:
            attempt(FAULTS[cause])
        assert "\n" not in str(refusal.value)


def rich(n_sparse):
    """A positive latent, a simplex, a plate of its own, a deterministic site and odd weights."""
    level = numpyro.sample("level", dist.LogNormal(0, 0.5))
    shares = numpyro.sample("shares", dist.Dirichlet(3 * jnp.ones(3)))
    with numpyro.plate("band", 2):
        tilt = numpyro.sample("tilt", dist.Normal())
    patterns = numpyro.param("net/A", lambda key: jax.random.normal(key, (5, n_sparse)))
    power = numpyro.param("power", 0.5, constraint=constraints.unit_interval)
    both = numpyro.deterministic("both", jnp.hstack([shares, tilt.T]))
    return power * jnp.log(level)[:, None] + 0.3 * both @ patterns


@pytest.fixture(scope="module")
def speech(small, sentence):
    return small.segments(sentence)[[300, 700]]


def test_weights_of_the_same_name_and_shape_carry_over(small, speech):
    same = small.with_density(usual)
    assert same.params.keys() == {"B", "offset"}
    np.testing.assert_array_equal(same.params["B"], small.B)
    np.testing.assert_allclose(encode(same, speech).v, encode(small, speech).v, atol=0.03)
    wider = small.with_density(lambda n: paper_layer(n, 6))
    assert wider.params["B"].shape == (40, 6)
    assert wider.params["offset"] is small.offset


def test_results_name_the_latents_as_the_layer_does(small, speech, sentence, tmp_path):
    model = small.with_density(rich)
    shapes = {"level": (), "shares": (3,), "tilt": (2,), "both": (5,), "u": (40,)}
    posterior = sample_posterior(model, speech, draws=200, thin=1, progress=False)
    assert len(azs.summary(posterior, var_names=["level", "tilt"])) == 6
    encode_files(model, sentence, tmp_path / "codes.nc", hop_ms=500)
    results = [
        encode(model, speech),
        denoise(model, speech),
        xr.load_dataset(tmp_path / "codes.nc"),
    ]
    for result in (*results, posterior["posterior"].to_dataset().isel(chain=0, draw=0)):
        assert {name: result[name].shape[1:] for name in shapes} == shapes
        assert (result["level"] > 0).all()
        np.testing.assert_allclose(result["shares"].sum(axis=1), 1, atol=1e-5)


def test_a_file_holds_no_code_and_checks_the_layer_that_it_is_given(small, tmp_path):
    model, path = small.with_density(rich, seed=3), tmp_path / "own.nc"
    model.save(path)
    np.testing.assert_equal(load(path, density=rich).params, model.params)
    assert b"LogNormal" not in path.read_bytes()
    for density, cause in [
        (None, "own function, 'rich'"),
        (usual, "other sites"),
        (lambda n: 1.01 * rich(n), "not the one"),
    ]:
        with pytest.raises(InputError, match=f"own.nc: .*{cause}"):
            load(path, density=density)
    small.save(path)
    with pytest.raises(InputError, match="use with_density"):
        load(path, density=rich)


def test_a_saved_layer_keeps_its_digest_under_other_rounding(small, tmp_path):
    model, rounded = small.with_density(usual), lambda n: usual(n) * (1 + 1e-6)
    model.save(tmp_path / "own.nc")
    assert small.with_density(rounded).digest != model.digest
    assert load(tmp_path / "own.nc", density=rounded).digest == model.digest


def test_a_global_that_a_layer_reads_is_not_compiled_in_for_good(small, speech):
    shift = [0.0]

    def shifted(n_sparse):
        return usual(n_sparse) + shift[0]

    before = encode(small.with_density(shifted), speech, sparse=False).v
    shift[0] = 2.0
    assert abs(encode(small.with_density(shifted), speech, sparse=False).v - before).max() > 0.5


def test_what_would_have_no_effect_is_refused(small, small_complete, speech):
    own = small.with_density(usual)
    for cause, attempt in {
        "states its own prior": lambda: own.with_priors(v=dist.StudentT(3)),
        "own prior, so": lambda: fit("absent", density=usual, priors=Priors(v=dist.Normal())),
        "has no noise": lambda: small_complete.with_priors(noise=dist.Normal(0, 1)),
        "'v.scale' is not a parameter": lambda: fit("absent", start=own, learn=["v.scale"]),
        "'v.df' is not .* it has u.loc": lambda: fit("absent", learn=["v.df"]),
        "gist_prior moves": lambda: encode(own, speech, gist_prior=True),
        "one a sample": lambda: fit("absent", start=small, complete=True),
    }.items():
        with pytest.raises(InputError, match=cause):
            attempt()


def test_a_layers_batched_algebra_runs_in_loops_and_gives_the_same(small, rng):
    """Batched LAPACK calls hang XLA on a CPU, once they are large enough to be shared out."""
    means, factors = rng.normal(size=(3, 5)), rng.normal(size=(3, 5, 5))

    def prior(factors):
        parts = dist.MultivariateNormal(means, factors @ factors.mT + jnp.eye(5))
        return dist.MixtureSameFamily(dist.Categorical(logits=jnp.zeros(3)), parts)

    def full_mixture(n_sparse):
        v = numpyro.sample("v", prior(numpyro.param("factors", factors)))
        return five_layers.linear(v, n_sparse)

    joint, v = small.with_density(full_mixture).joint, np.float32(rng.normal(size=(7, 5)))

    def ours(factors, v):
        return replace(joint, params=joint.params | {"factors": factors}).log_prior(v).sum()

    def plain(factors, v):
        return prior(factors).log_prob(v).sum()

    both = [jax.jit(jax.value_and_grad(function, (0, 1))) for function in (ours, plain)]
    given = joint.params["factors"], v
    for found, expected in zip(*(jax.tree.leaves(f(*given)) for f in both), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-3)
    batched = [re.search(r"lapack_.*3x5x5xf32", f.lower(*given).as_text()) for f in both]
    assert [bool(call) for call in batched] == [False, True]


def test_a_layer_with_no_slope_says_why_it_has_no_plot(small):
    even = small.with_density(lambda n: jnp.ones(n) * gain() ** 2)
    with pytest.raises(InputError, match="has no B to show"):
        analysis.plot_density_components(even)


def test_a_checkpoint_knows_its_layer(small_settings):
    settings = fit_module.resolve_settings(small_settings, None)
    corpus = fit_module.load_corpus(sample_folder() / "m-cards", settings)
    layers = [usual, usual, lambda n: usual(n) * (1 + numpyro.param("a", 0.0))]
    layers.append(lambda n: usual(n) * (1 - numpyro.param("a", 0.0)))
    first, *others = (fit_module.fit_identity(corpus, settings, Priors(), None, f) for f in layers)
    assert first == others[0]
    assert len(set(others)) == 3


@pytest.mark.slow
@pytest.mark.parametrize("layer", five_layers.LAYERS, ids=lambda layer: layer.__name__)
def test_a_layer_is_fitted_encoded_sampled_compared_saved_and_loaded(
    layer, small_complete, small_corpus, tmp_path
):
    train, held_out = small_corpus
    options = {"held_out": held_out, "output": tmp_path / "own.nc", "progress": False}
    fitted = fit(train, start=small_complete, density=layer, **options)
    model = load(tmp_path / "own.nc", density=layer)
    np.testing.assert_equal(model.params, fitted.params)
    assert all(model.layer.constraints[name](value).all() for name, value in model.params.items())
    assert encode(model, held_out[:64]).converged.mean() > 0.95
    posterior = sample_posterior(model, held_out[:2], progress=False)
    assert azs.summary(posterior, var_names=["v"])["r_hat"].astype(float).max() < 1.05
    table = analysis.compare({"own": model, "paper": small_complete}, held_out, progress=False)
    lead = float(table.bits.sel(model="own") - table.bits.sel(model="paper"))
    # All but softplus contain the paper's layer, or come near it.
    assert lead > (-0.1 if layer is five_layers.softplus else -0.002)


@pytest.mark.slow
def test_a_layer_is_learned_from_scratch_over_an_overcomplete_code(small_corpus, small_settings):
    train, held_out = small_corpus
    settings = small_settings | {"held_out": held_out, "progress": False}
    model = fit(train, density=five_layers.third_layer, **settings)
    curve = model.history["marginal_likelihood"]
    assert curve[-1] < curve[0] - 1
    assert not np.allclose(
        model.params["C"],
        model.with_density(usual).with_density(five_layers.third_layer).params["C"],
    )
    assert replace(model).n_density == 10
