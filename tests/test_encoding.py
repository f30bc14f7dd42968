import logging
from dataclasses import replace

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
import scipy.optimize
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st
from numpyro.infer import init_to_value
from numpyro.infer.util import initialize_model
from sporco.admm.bpdn import BPDN

from denscomp.inference import encode, initial_values
from denscomp.inference.coding import optima
from denscomp.inference.coding.stages import density_energy, sparse_energy
from denscomp.inference.solvers import active_set, interior_point
from denscomp.models import GeneralizedGaussian, load_pretrained
from denscomp.sound import InputError


@pytest.fixture(scope="module")
def speech(pretrained, sentence):
    return pretrained.segments(sentence)


@pytest.fixture(scope="module")
def spread(speech):
    """From the quietest to the loudest, and then a bang 40 dB louder still."""
    chosen = speech[
        np.argsort(speech.rms)[np.r_[np.linspace(0, len(speech) - 1, 7).astype(int), -1]]
    ]
    return replace(chosen, waveform=chosen.waveform * np.float32([1] * 7 + [100])[:, None])


def equation_14(model, x, v):
    log_scale = model.B.astype(float) @ v
    ratio = np.abs(x.astype(float) @ model.A) * np.exp(-log_scale)
    return (log_scale + ratio).sum() + np.abs(v).sum(), (1 - ratio) @ model.B


def equation_15(model, x, v, u):
    u = u.astype(float)
    return ((x - model.A @ u) ** 2).sum() / (2 * 0.1**2) + np.abs(u) @ np.exp(-model.B @ v)


def outside_v(model, x, start):
    """L-BFGS-B in double precision, on v split into its positive and negative parts."""

    def objective(parts):
        v = parts[:50] - parts[50:]
        value, gradient = equation_14(model, x, v)
        return value - np.abs(v).sum() + parts.sum(), np.r_[gradient, -gradient] + 1

    parts = np.maximum(np.r_[start, -start], 0).astype(float)
    options = {"ftol": 1e-15, "gtol": 1e-9}
    return scipy.optimize.minimize(
        objective, parts, jac=True, bounds=[(0, None)] * 100, options=options
    ).fun


def test_v_is_within_a_hundredth_of_a_nat(pretrained, spread):
    codes = encode(pretrained, spread)
    assert codes.converged.all()
    assert (codes.v == 0).any()
    for x, v, gap in zip(spread.x, codes.v.values, codes.gap_v.values, strict=True):
        found = equation_14(pretrained, x, v)[0] - outside_v(pretrained, x, 0.9 * v)
        assert -1e-3 < found <= min(gap + 1e-3, 0.01)


def test_u_is_within_a_hundredth_of_a_nat_of_sporco(pretrained, spread):
    codes = encode(pretrained, spread)
    assert ((codes.u != 0).sum("sparse_component") <= 165).all()
    for x, v, u, rms in zip(spread.x, codes.v.values, codes.u.values, spread.rms, strict=True):
        weights = np.exp(-pretrained.B.astype(float) @ v)[:, None]
        options = {
            "MaxMainIter": 8000,
            "RelStopTol": 1e-8,
            "L1Weight": weights,
            "AutoRho": {"Enabled": False},
        }
        options["rho"] = 0.01 * np.exp(np.log(weights).mean()) / (rms / 2 + 0.2)
        peer = BPDN(
            pretrained.A.astype(float), x[:, None].astype(float), 0.1**2, BPDN.Options(options)
        )
        lead = equation_15(pretrained, x, v, u) - equation_15(pretrained, x, v, peer.solve()[:, 0])
        assert lead < 0.01
        assert lead > -0.01 or rms > 100  # SPORCO does not finish the bang.


@pytest.mark.parametrize("name", ["paper", "calibrated"])
def test_the_active_set_finishes_speech_alone(name, speech, monkeypatch):
    monkeypatch.delattr(interior_point, "solve_lasso")
    assert encode(load_pretrained(name), speech).converged.all()


@settings(max_examples=12)
@given(
    seed=st.integers(0, 2**32 - 1),
    likeness=st.sampled_from([0, 0.9, 0.9999, 1]),
    loudness=st.sampled_from([0.01, 1, 100]),
)
def test_u_is_optimal_under_any_dictionary(made_up, seed, likeness, loudness):
    """Also when columns are nearly or wholly alike, or dead."""
    rng = np.random.default_rng(seed)
    A = rng.normal(size=(24, 40))
    A[:, 20:] = likeness * A[:, :20] + (1 - likeness) * A[:, 20:]
    A *= (np.arange(40) != 3) / np.linalg.norm(A, axis=0)
    model = made_up(A, rng.normal(size=(40, 2)))
    x, v = (
        np.float32(loudness * rng.normal(size=(4, 40)) @ A.T),
        np.float32(rng.normal(size=(4, 2))),
    )
    for row, v_row, u in zip(x, v, optima.solve_u(model.joint, x, v).code, strict=True):
        best, gap, _ = interior_point.solve_lasso(
            model.A / np.float64(0.1), row / np.float64(0.1), np.exp(model.B @ v_row), 1e-3
        )
        assert gap < 1e-3
        assert abs(equation_15(model, row, v_row, u) - equation_15(model, row, v_row, best)) < 0.01


def test_the_interior_point_finishes_what_the_active_set_cannot(pretrained, spread, monkeypatch):
    given = pretrained.joint, spread.x[:7]
    usual = encode(pretrained, spread[:7])
    monkeypatch.setattr(active_set, "find_moves", lambda *arguments: (0, 0))
    u = encode(pretrained, spread[:7]).u.values
    np.testing.assert_allclose(
        *(sparse_energy(*given, usual.v.values, code) for code in (u, usual.u.values)), atol=0.01
    )


def test_autodelta_and_the_tuned_path_agree(pretrained, spread):
    tuned, svi = (encode(pretrained, spread[:7], method=method) for method in ("auto", "svi"))
    given = pretrained.joint, spread.x[:7]
    best_u = optima.solve_u(*given, svi.v.values).code
    assert svi.converged.all()
    np.testing.assert_allclose(
        density_energy(*given, svi.v.values), density_energy(*given, tuned.v.values), atol=0.01
    )
    np.testing.assert_allclose(
        sparse_energy(*given, svi.v.values, svi.u.values),
        sparse_energy(*given, svi.v.values, best_u),
        atol=0.01,
    )


def test_the_tuned_path_follows_scales_offsets_and_coloured_noise(small, sentence, rng):
    root = 0.1 * np.eye(32) + np.tril(0.01 * rng.normal(size=(32, 32)))
    model = replace(small, offset=rng.normal(size=40).astype("f4") / 3).with_priors(
        u=dist.Laplace(0, 1.5),
        v=dist.Laplace(0, np.linspace(0.3, 2, 5)),
        noise=dist.MultivariateNormal(np.zeros(32), scale_tril=root),
    )
    segments = model.segments(sentence)[200:900:100]
    for gist_prior in (False, True):
        tuned, svi = (
            encode(model, segments, method=m, gist_prior=gist_prior) for m in ("auto", "svi")
        )
        np.testing.assert_allclose(tuned.v, svi.v, atol=0.03)
        np.testing.assert_allclose(tuned.u.values @ model.A.T, svi.u.values @ model.A.T, atol=0.03)


@pytest.mark.parametrize(
    "priors",
    [
        {"v": dist.StudentT(3)},
        {"v": dist.Normal(), "u": dist.Normal()},
        {"u": dist.StudentT(4), "noise": dist.StudentT(4, 0, 0.1)},
        {"u": GeneralizedGaussian(1.5), "v": GeneralizedGaussian(1.5)},
    ],
    ids=lambda priors: "+".join(type(prior).__name__ for prior in priors.values()),
)
def test_under_smooth_priors_no_outside_optimiser_improves_the_code(small, sentence, priors):
    model = small.with_priors(**priors)
    segments = model.segments(sentence)[[300, 700]]
    codes, given = encode(model, segments), (model.joint, segments.x)
    assert codes.converged.all()
    v = codes.v.values
    for energy, code in (
        (lambda v: density_energy(*given, v), v),
        (lambda u: sparse_energy(*given, v, u), codes.u.values),
    ):
        total = jax.jit(
            jax.value_and_grad(lambda flat, e=energy, c=code: e(flat.reshape(c.shape)).sum())
        )
        better = scipy.optimize.minimize(total, code.ravel(), jac=True)
        assert energy(code).sum() - better.fun < 0.02


def test_a_cusped_prior_gives_finite_codes(small, sentence):
    model = small.with_priors(u=GeneralizedGaussian(0.7), v=GeneralizedGaussian(0.7))
    segments = model.segments(sentence)[[300, 700]]
    codes = encode(model, segments, init="zero")
    np.testing.assert_allclose(codes.u.values @ model.A.T, segments.x, atol=0.35)
    assert (abs(codes.v) > 0.1).any("density_component").all()


def test_a_prior_without_a_mode_is_refused(small, sentence):
    class Pole(dist.Normal):
        def log_prob(self, value):
            return jax.numpy.log(
                jax.numpy.log1p(2 / jax.numpy.square(value))
            )  # A bound on the horseshoe.

    with pytest.raises(InputError, match="unbounded at zero"):
        encode(small.with_priors(v=Pole()), sentence)


def test_a_budget_stops_early_and_says_so(pretrained, speech):
    gaps = []
    for budget in (0, 3, 10):
        codes = encode(pretrained, speech[100:130], init="random:1", budget=budget, sparse=False)
        assert not codes.converged.any()
        assert (codes.steps_v == budget).all()
        gaps.append(codes.gap_v.values)
    assert (np.diff(gaps, axis=0) < 0).all()


def test_conjugate_gradient_keeps_pace_with_scipys(pretrained, speech):
    model, x = pretrained, speech.x[100:130]

    def objective(v, x):
        value, gradient = equation_14(model, x, v)
        return value, gradient + np.sign(v)

    start = initial_values(model, speech[100:130])["v"]
    best = [
        equation_14(model, *row)[0]
        for row in zip(x, encode(model, speech[100:130]).v.values, strict=True)
    ]
    ours = encode(model, speech[100:130], budget=10, sparse=False).gap_v.median()
    theirs = [
        scipy.optimize.minimize(objective, v, (row,), "CG", jac=True, options={"maxiter": 10}).fun
        for row, v in zip(x, start.astype(float), strict=True)
    ]
    assert 0.5 < ours / np.median(np.subtract(theirs, best)) < 2


def test_too_few_steps_are_reported(small, sentence, monkeypatch):
    monkeypatch.setattr(optima, "_ADAM_ROUNDS", [1, 2, 3])
    assert not encode(small, small.segments(sentence)[300:310], method="svi").converged.any()


@pytest.mark.parametrize("init", ["zero", "random:1.0", "local-variance", "raw-gist"])
def test_every_start_reaches_the_same_v(pretrained, speech, init):
    first, second = (
        encode(pretrained, speech, init=start, sparse=False) for start in ("gist", init)
    )
    given = pretrained.joint, speech.x
    np.testing.assert_allclose(
        density_energy(*given, first.v.values), density_energy(*given, second.v.values), atol=0.01
    )


@pytest.mark.parametrize("name", ["pretrained", "small"])
def test_the_gist_start_beats_zero_and_a_shuffled_gist(request, name, sentence):
    model = request.getfixturevalue(name)
    segments = model.segments(sentence)
    gist, *controls = (
        density_energy(model.joint, segments.x, initial_values(model, segments, init)["v"]).mean()
        for init in ("gist", "zero", "shuffled-gist")
    )
    assert gist < min(controls)


def test_starts_are_numpyro_init_values(pretrained, speech):
    values = initial_values(pretrained, speech[50:53])
    info = initialize_model(
        jax.random.key(0),
        pretrained,
        init_strategy=init_to_value(values=values),
        model_args=(speech.x[50:53],),
    )
    for site in "uv":
        np.testing.assert_array_equal(info.param_info.z[site], values[site])


@settings(max_examples=5)
@given(rows=st.lists(st.integers(0, 149), min_size=1, max_size=90))
def test_batch_size_and_order_leave_the_codes_as_they_are(pretrained, speech, rows):
    whole, part = encode(pretrained, speech[:150]), encode(pretrained, speech[rows])
    for site in "uv":
        np.testing.assert_array_equal(part[site], whole[site].values[rows])


def test_digital_silence_is_marked_and_has_zero_codes(pretrained, sentence):
    sound = soundfile.read(sentence)[0]
    codes = encode(pretrained, (np.r_[sound[:8000], np.zeros(8000), sound[8000:12000]], 8000))
    silent = codes.sel(time=slice(1.02, 1.98))
    assert silent.silent.all()
    assert not silent.v.any()
    assert not silent.u.any()
    assert codes.converged.all()
    assert not codes.sel(time=slice(0, 0.98)).silent.any()


def test_a_dead_density_component_stays_at_zero(pretrained, speech):
    B = pretrained.B * (np.arange(50) != 7)
    codes = encode(replace(pretrained, B=B), speech[100:110], sparse=False)
    assert codes.converged.all()
    assert not codes.v[:, 7].any()


def test_another_length_compiles_nothing(pretrained, speech, caplog, monkeypatch):
    monkeypatch.setattr("denscomp.inference.runtime.mappings.MOST_SHARE", 1)
    encode(pretrained, speech[:20])
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        encode(pretrained, speech[20:150])
        assert "Compiling" not in caplog.text
        jax.jit(lambda value: value + 1)(1)
        assert "Compiling" in caplog.text
