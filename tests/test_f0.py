import json
from dataclasses import replace

import numpy as np
import pytest
import xarray as xr

from denscomp.analysis.pitch import hearing
from denscomp.analysis.pitch import responses as response_module
from denscomp.analysis.pitch.estimators import tuned_readout, tuned_yin, yin
from denscomp.analysis.pitch.readout import Estimator, fit_readout, gross_error
from denscomp.analysis.pitch.responses import (
    count_invariant,
    stimulus_segments,
    summarise_responses,
)
from denscomp.analysis.pitch.speech import Voiced, f0_errors, split_utterances, voiced_segments
from denscomp.cli.pitch import pitch
from denscomp.sound import InputError, sample_folder
from denscomp.sound.resynthesis import resynthesise, track_f0


def test_gross_errors_count_missing_estimates_and_skip_unvoiced_segments():
    estimate = np.array([119, 81, 121, 79, np.nan, 300])
    assert gross_error(estimate, np.r_[np.full(5, 100), np.nan]) == 3 / 5


def test_a_readout_recovers_f0_from_a_place_code_and_not_from_nothing(rng):
    f0 = 100 * 2 ** rng.uniform(0, 1.5, 1200)
    place = np.exp(-((12 * np.log2(f0[:, None] / 100) - np.arange(19)) ** 2) / 2)
    labels = np.where(np.arange(1000) % 10, f0[:1000], np.nan)
    np.testing.assert_allclose(fit_readout(place[:1000], labels)(place[1000:]), f0[1000:], 0.03)
    nothing = place[:, :0]  # A flat model's v.
    assert gross_error(fit_readout(nothing, f0)(nothing), f0) > 0.5


@pytest.mark.filterwarnings("error::FutureWarning")
@pytest.mark.parametrize("penalty", [0.1, 30.0])
def test_the_penalty_is_the_precision_of_the_prior_on_the_weights(rng, penalty):
    features = rng.standard_normal((200, 1))
    high = features[:, 0] + rng.standard_normal(200) > 0
    pipeline = fit_readout(features, np.where(high, 200.0, 100.0), penalty=penalty).classifier
    errors = high - pipeline.predict_proba(features)[:, 1]
    pull_of_data = errors @ pipeline[:-1].transform(features)
    np.testing.assert_allclose(pull_of_data, penalty * pipeline[-1].coef_[0], atol=0.03)


@pytest.mark.parametrize(
    ("features", "f0", "cause"),
    [
        (np.ones((3, 2)), [100, 200], "one row for each f0"),
        (np.full((2, 2), np.nan), [100, 200], "finite"),
        (np.ones((2, 2)), [100, np.nan], "more than one pitch"),
    ],
)
def test_a_readout_refuses_what_it_cannot_learn_from(features, f0, cause):
    with pytest.raises(InputError, match=cause):
        fit_readout(features, np.array(f0))


def test_the_standard_error_is_over_speakers(pretrained):
    segments = stimulus_segments(pretrained, "pure tone", [100], 0, 30)
    segments = replace(segments, speaker=np.repeat(["a", "b", "c"], 10))
    fails_on_a = Estimator(lambda segments: np.where(segments.speaker == "a", 200, 100), "")
    errors = f0_errors({"test": fails_on_a}, Voiced(segments, np.full(30, 100.0)))
    assert errors.gross_error.item() == pytest.approx(1 / 3)
    assert errors.standard_error.item() == pytest.approx(np.std([1, 0, 0], ddof=1) / np.sqrt(3))


def test_stimuli_reach_the_model_at_their_own_level(pretrained):
    segments = stimulus_segments(pretrained, "pure tone", [100, 200], -20, 5)
    np.testing.assert_allclose(segments.waveform.std(axis=1), np.full(10, 0.1), rtol=1e-3)


def test_tuning_tells_an_invariant_component_from_others(rng):
    f0 = np.arange(100, 300, 10)
    bump = np.exp(-(((f0 - 150) / 20) ** 2))
    # Invariant, inverted, tuned to the reference alone, untuned and dead.
    gains = np.array([[-1, 1, 1, 0, 0], [-3, -1, 0, 0, 0]])
    noise = rng.normal(size=(2, len(f0), 30, 5)) * [0.1, 0.1, 0.1, 0.1, 0]
    responses = xr.DataArray(
        gains[:, None, None] * bump[:, None, None] + noise,
        dims=("condition", "f0", "segment", "density_component"),
        coords={"condition": ["full complex", "other"], "f0": f0},
    )
    tuning = summarise_responses(responses)
    assert list(tuning.tuned) == [True, True, True, False, False]
    assert list(tuning.best_f0[:3]) == [150] * 3
    assert tuning.selectivity[0] == pytest.approx(bump.var() / (bump.var() + 0.01), abs=0.02)
    assert count_invariant(tuning, "other") == (1, 1)


def test_yin_hears_the_residue_and_its_shift_but_not_the_octave_of_alternating_phase(pretrained):
    stimuli = ["missing fundamental", "shifted up", "shifted down", "unresolved, alternating phase"]
    heard = hearing.pitch_heard(
        pretrained, {"YIN": Estimator(yin, "")}, stimuli=stimuli, f0s=np.array([125, 160])
    ).sel(estimator="YIN")
    np.testing.assert_allclose(heard.median_ratio, [1, 1.05, 0.95, 1], atol=0.01)
    assert list(heard.agreement.mean("level_db")) == [1, 1, 1, 0]


def test_the_pretrained_code_carries_the_f0_of_an_unheard_speaker(pretrained):
    training, validation = split_utterances(track_f0(sample_folder(), most_minutes=1.5))
    assert not {u.speaker for u in training} & {u.speaker for u in validation}
    checked = voiced_segments(pretrained, [resynthesise(u) for u in validation])
    learned = voiced_segments(pretrained, training)
    estimators = {
        "v": tuned_readout(pretrained, learned, checked, penalties=[1]),
        "guess": tuned_readout(pretrained, learned, checked, lambda _, s: s.x[:, :0], [1]),
        "YIN": tuned_yin(checked),
    }
    v, guess, tuned = f0_errors(estimators, checked).gross_error.values
    assert v < guess / 3
    assert tuned <= gross_error(yin(checked.segments), checked.f0) < guess / 3


def shrunk(model, n_density):
    """A model of 32 samples cut out of a larger one, which is quicker than a fit."""
    gist, kept = model.gist, slice(n_density)
    return replace(
        model,
        A=np.eye(32, dtype="f4"),
        B=model.B[:32, kept],
        offset=model.offset[:32],
        front_end=replace(model.front_end, whitening=np.eye(32, dtype="f4")),
        gist=replace(
            gist,
            readout=gist.readout[:, kept],
            intercept=gist.intercept[kept],
            spread=gist.spread[kept],
        ),
    )


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")  # So little speech.
def test_the_command_reports_on_a_model_of_another_size(pretrained, tmp_path, monkeypatch):
    for module in (hearing, response_module):
        monkeypatch.setattr(module, "SEGMENTS_PER_F0", 2)
    shrunk(pretrained, 5).save(tmp_path / "small.nc")
    *files, other = sorted((sample_folder() / "m-cards").glob("*.flac"))[:3]
    pitch(files, [other], tmp_path, tmp_path / "small.nc", remedies=True)
    results = json.loads((tmp_path / "results.json").read_text())
    assert len(results["tuning"]["best_f0"]) == 5
    assert len(results["errors"]["test"]["gross_error"]) == 10
    assert (tmp_path / "report.html").read_text().count("<audio") == 2 + len(hearing.LISTENERS)


def test_the_command_refuses_speech_that_cannot_be_kept_apart(sentence, tmp_path):
    with pytest.raises(InputError, match="both in the training speech and in the held-out"):
        pitch([sentence.parent], [sentence], tmp_path)
    with pytest.raises(InputError, match="too little speech"):
        pitch([sentence], [sample_folder() / "m-cards"], tmp_path)
