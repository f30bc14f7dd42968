from dataclasses import replace

import numpy as np
import numpyro.distributions as dist
import pytest
from scipy.stats import ortho_group

from denscomp.analysis import effective_rank, usage
from denscomp.analysis.measures.components import directions, matched_cosines
from denscomp.analysis.paper.findings import model_summary
from denscomp.inference import Settings, encode, fit
from denscomp.inference.learning import trainer
from denscomp.inference.learning.basis import BasisLearning, update_columns
from denscomp.inference.learning.by_map import WeightLearning
from denscomp.inference.learning.phases import with_random_B
from denscomp.models import Priors, load
from denscomp.sound import InputError, sample_folder


@pytest.fixture(scope="module")
def speech(small):
    return small.front_end.draw(small.front_end.open(sample_folder()), 4000)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["auto", "svi"])
def test_a_known_overcomplete_A_is_recovered(as_segments, rng, method):
    A = directions(rng.normal(size=(32, 40)))
    u = rng.laplace(size=(6000, 40)) * (rng.random((6000, 40)) < 0.12)
    segments = as_segments(u @ A.T + 0.02 * rng.normal(size=(6000, 32)))
    options = {"n_sparse": 40, "n_density": 0, "joint_steps": 0, "whiten": False, "progress": False}
    model = fit(segments, steps=400, method=method, batch_size=128, **options)
    assert matched_cosines(model.A, A).min() > 0.97


@pytest.mark.slow
def test_a_known_B_is_recovered_under_an_orthonormal_A(as_segments, small, rng):
    A, B = ortho_group.rvs(32, random_state=0), 2 * directions(rng.normal(size=(32, 3)))
    u = np.exp(rng.laplace(size=(8000, 3)) @ B.T) * rng.laplace(size=(8000, 32))
    front_end = replace(small.front_end, whitening=np.eye(32, dtype="f4"))
    start = replace(
        small, A=A.astype("f4"), B=small.B[:32], offset=small.offset[:32], front_end=front_end
    )
    model = fit(
        as_segments(u @ A.T), start=start, freeze="A", n_density=3, steps=1500, progress=False
    )
    assert matched_cosines(model.B, B).min() > 0.97


def test_block_coordinates_stop_where_the_models_gradient_does(rng):
    u, x, A = (
        rng.laplace(size=(200, 9)),
        rng.normal(size=(200, 6)),
        directions(rng.normal(size=(6, 9))),
    )
    x += u @ directions(rng.normal(size=(6, 9))).T
    for _ in range(15):
        A = np.asarray(update_columns(*map(np.float32, (A, u.T @ u, u.T @ x))))
    gradient = (x - u @ A.T).T @ u  # eq. 26, which test_model holds to the model
    np.testing.assert_allclose(gradient - A * (A * gradient).sum(axis=0), 0, atol=1e-2)


@pytest.mark.slow
def test_B_settles_where_its_prior_and_vs_balance(small, speech):
    """‖b‖² = mean |v| / (decay · μ), whatever the size of the corpus."""
    for segments in (speech, speech[::3]):
        model = fit(
            segments, held_out=speech[:99], start=small, freeze="A", steps=1500, progress=False
        )
        v = encode(model, segments[segments.rms >= 0.1], sparse=False).v.values
        np.testing.assert_allclose(
            (model.B**2).sum(axis=0), np.abs(v).mean(axis=0) / 0.05, rtol=0.1
        )


def test_both_layers_improve_on_held_out_speech(small):
    for name in ("sparse_components", "density_components"):
        assert small.history[name][-1] < small.history[name][0]


@pytest.mark.parametrize(("frozen", "free"), ["AB", "BA"])
def test_frozen_weights_stay_and_the_others_move(small, speech, frozen, free):
    model = fit(speech, start=small, freeze=frozen, steps=20, progress=False)
    np.testing.assert_array_equal(getattr(model, frozen), getattr(small, frozen))
    assert np.abs(getattr(model, free) - getattr(small, free)).max() > 1e-4
    np.testing.assert_allclose(np.linalg.norm(model.A, axis=0), 1, atol=1e-5)


def test_the_start_matters_only_under_a_budget(small, speech):
    def B(init, budget):
        options = {"freeze": "A", "steps": 50, "init": init, "budget": budget, "progress": False}
        return fit(speech, start=with_random_B(small, 0), **options).B

    assert np.abs(B("zero", None) - B("random:1", None)).max() < 0.01
    assert np.abs(B("zero", 1) - B("random:1", 1)).max() > 0.05


@pytest.mark.parametrize("phase", [BasisLearning, WeightLearning])
def test_a_stopped_fit_resumes_to_the_same_result(
    small, small_settings, tmp_path, monkeypatch, phase
):
    original, firsts = phase.advance, []

    def stop_once(self, state, first, *rest):
        firsts.append(first)
        if len(firsts) == 2:
            raise KeyboardInterrupt
        return original(self, state, first, *rest)

    monkeypatch.setattr(trainer, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(phase, "advance", stop_once)
    options = {"output": tmp_path / "model.nc", "progress": False} | small_settings
    with pytest.raises(KeyboardInterrupt):
        fit(sample_folder(), **options)
    (checkpoint,) = tmp_path.iterdir()
    fit(sample_folder(), **options)
    assert firsts[:3] == [0, 50, 50]
    assert not checkpoint.exists()
    resumed = load(tmp_path / "model.nc")
    for found, expected in zip(resumed.weights, small.weights, strict=True):
        np.testing.assert_array_equal(found, expected)
    assert resumed.history.identical(small.history)


@pytest.mark.parametrize("change", ["seed", "data"])
def test_a_checkpoint_of_another_fit_is_neither_resumed_nor_lost(
    small, speech, tmp_path, monkeypatch, change
):
    options = {"start": small, "steps": 20, "freeze": "A", "progress": False}
    with monkeypatch.context() as patch:
        patch.setattr(type(small), "save", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            fit(speech, output=tmp_path / "model.nc", **options)
    (checkpoint,) = tmp_path.iterdir()
    segments, seed = (speech, 1) if change == "seed" else (speech[::2], 0)
    beside = fit(segments, seed=seed, output=tmp_path / "model.nc", **options)
    np.testing.assert_array_equal(beside.B, fit(segments, seed=seed, **options).B)
    assert not np.array_equal(beside.B, fit(speech, **options).B)
    assert checkpoint.exists()


def test_divergence_stops_with_its_cause_and_writes_nothing(small, speech, tmp_path):
    priors = Priors(B=dist.Normal(0, 1e-14))
    with pytest.raises(InputError, match=r"diverged in the phase 'density_components'"):
        fit(
            speech,
            start=small,
            priors=priors,
            steps=5,
            output=tmp_path / "model.nc",
            progress=False,
        )
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "bad",
    [
        {"n_sparse": 10**6},
        {"window_ms": 5000},
        {"n_segments": 10**9},
        {"method": "x"},
        {"init": "random:-1"},
        {"steps": -1},
    ],
)
def test_impossible_settings_are_refused_at_once(bad):
    with pytest.raises(InputError, match=r"must be|not a start"):
        Settings(**bad)


def test_too_little_sound_is_refused(rng):
    with pytest.raises(InputError, match="too short to learn from"):
        fit((rng.normal(size=300), 8000))


def test_the_pretrained_model_holds_up_on_other_speech(pretrained):
    segments = pretrained.front_end.draw(pretrained.front_end.open(sample_folder()), 1500)
    segments = segments[segments.rms > 0.1]
    summary = model_summary(pretrained, segments)
    assert pretrained.A.shape + pretrained.B.shape == (160, 320, 320, 50)
    assert effective_rank(pretrained.B) > 30
    assert usage(encode(pretrained, segments, sparse=False).v.values, pretrained.B).min() > 0.01
    assert summary["objective"] < summary["objective_of_random_B"] - 200
