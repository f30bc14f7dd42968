import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import xarray as xr

from denscomp.analysis import pitch_units
from denscomp.analysis.measures.phase_responses import split_by_phase
from denscomp.analysis.pitch import hearing, study, training, yin
from denscomp.analysis.pitch.estimators import WHOLE, network_readout, readouts, unit_groups
from denscomp.analysis.pitch.hearing import CLASSIC, stimulus_segments
from denscomp.analysis.pitch.network import SEMITONES, fit_network, most_probable_f0
from denscomp.analysis.pitch.readout import Estimator, fit_readout, gross_error
from denscomp.analysis.pitch.responses import count_invariant, summarise_responses
from denscomp.analysis.pitch.speech import (
    Voiced,
    f0_errors,
    in_noise,
    split_utterances,
    voiced_segments,
)
from denscomp.analysis.pitch.training import varied_speech
from denscomp.cli.pitch import pitch
from denscomp.models import load_pretrained
from denscomp.models.fitted import fingerprint
from denscomp.sound import InputError, sample_folder, stimulus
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


def test_tuning_tells_an_invariant_component_from_others_by_mean_and_by_swing(rng):
    f0 = np.arange(100, 300, 10)
    bump = np.exp(-(((f0 - 150) / 20) ** 2))
    # By the mean: invariant, inverted, tuned to the reference alone, untuned and dead. By the
    # swing: invariant, and tuned to its reference alone.
    means = np.array([[-1, 1, 1, 0, 0, 0, 0], [0] * 7, [-3, -1, 0, 0, 0, 0, 0]])
    swings = np.array([[0] * 7, [0, 0, 0, 0, 0, 2, 2], [0, 0, 0, 0, 0, 1, 0]])
    cycle = np.cos(2 * np.pi * np.arange(8) / 8)[:, None]
    gains = means[:, None, None, None] + swings[:, None, None, None] * cycle
    noise = rng.normal(size=(3, len(f0), 4, 8, 7)) * [0.1, 0.1, 0.1, 0.1, 0, 0.1, 0.1]
    single = xr.DataArray(
        gains * bump[:, None, None, None] + noise,
        dims=("condition", "f0", "repeat", "phase", "density_component"),
        coords={"condition": ["full complex", "unresolved", "other"], "f0": f0},
    )
    tuning = summarise_responses(split_by_phase(single), np.ones(7))
    assert list(tuning.tuned) == [True] * 3 + [False] * 4
    assert list(tuning.swing_tuned) == [False] * 5 + [True] * 2
    assert [*tuning.best_f0[:3], *tuning.swing_best_f0[5:]] == [150] * 5
    assert tuning.selectivity[0] == pytest.approx(bump.var() / (bump.var() + 0.01), abs=0.02)
    assert count_invariant(tuning, "other") == (1, 0.5)
    assert count_invariant(tuning, "other", swing=True) == (1, 1)


def test_yin_hears_the_residue_and_its_shift_but_not_the_octave_of_alternating_phase(pretrained):
    stimuli = ["missing fundamental", "shifted up", "shifted down", "unresolved, alternating phase"]
    heard = hearing.pitch_heard(
        pretrained, {"YIN": Estimator(yin.yin, "")}, stimuli=stimuli, f0s=np.array([125, 160])
    ).sel(estimator="YIN")
    np.testing.assert_allclose(heard.median_ratio, [1, 1.05, 0.95, 1], atol=0.01)
    assert list(heard.agreement.mean("level_db")) == [1, 1, 1, 0]
    assert list(heard.chance) == [0.5, 0.5, 0.5, 0]


def test_yin_over_the_overlap_finds_a_low_f0_that_the_padded_form_misses(pretrained):
    segments = stimulus_segments(pretrained, "full complex", [80], 0, 50)
    for form in ("length", "energy"):
        np.testing.assert_allclose(yin.yin(segments, form=form), 80, rtol=0.01)
    assert np.abs(yin.yin(segments, form="padded") / 80 - 1).mean() > 0.01


def test_pooled_evidence_finds_a_pitch_that_no_single_segment_gives(pretrained, rng):
    def evidence(segments):
        logits = np.zeros((len(segments), len(SEMITONES)))
        logits[:, np.abs(SEMITONES - 12 * np.log2(128)).argmin()] = 8
        logits[np.arange(len(segments)), rng.integers(23, len(SEMITONES), len(segments))] = 12
        return logits

    estimators = {"weak": Estimator(None, "", evidence)}
    heard = hearing.pitch_heard(pretrained, estimators, stimuli=["pure tone"], f0s=np.array([128]))
    assert (heard.agreement.max(), heard.pooled_agreement.min()) == (0, 1)


def test_the_network_reads_a_code_of_random_sign_and_a_linear_readout_cannot(rng):
    f0 = 100 * 2 ** rng.uniform(0, 1.5, 3000)
    place = np.exp(-((12 * np.log2(f0[:, None] / 100) - np.arange(19)) ** 2) / 2)
    swinging = place * rng.choice([-1, 1], place.shape)
    errors = [
        gross_error(most_probable_f0(np.exp(network(swinging[2500:]))), f0[2500:])
        for hidden in ((64,), ())
        for network in [fit_network(swinging[:2500], f0[:2500], steps=500, hidden=hidden)]
    ]
    assert errors[0] < 0.02 < 0.3 < errors[1]


@pytest.mark.parametrize(
    ("features", "f0", "cause"),
    [
        (np.ones((3, 2)), [100, 200], "one row for each"),
        (np.ones((2, 2)), [100, np.nan], "positive"),
    ],
)
def test_the_network_refuses_what_it_cannot_learn_from(features, f0, cause):
    with pytest.raises(InputError, match=cause):
        fit_network(features, np.array(f0), steps=1)


def test_varied_speech_is_labelled_with_the_f0_that_it_has_after_its_change(
    pretrained, monkeypatch
):
    for change in ("NOISY", "FILTERED", "REVERBERANT"):
        monkeypatch.setattr(training, f"{change}_SHARE", 0)
    segments, f0 = varied_speech(
        pretrained, track_f0(stimulus("resolved complex", 150, seconds=4)), 600
    )
    assert f0.min() < 135 < 170 < f0.max()
    assert np.quantile(np.abs(yin.yin(segments) / f0 - 1), 0.9) < 0.01


def test_noise_is_added_at_the_ratio_asked_for(sentence):
    (clean,) = track_f0(sentence)
    for snr, expected in ((10, 0.1), (0, 1), (np.inf, 0)):
        added = in_noise([clean], snr)[0].samples - clean.samples
        assert added.var() / clean.samples.var() == pytest.approx(expected, rel=0.03)


def test_the_pretrained_code_carries_the_f0_of_an_unheard_speaker(pretrained):
    known, validation = split_utterances(track_f0(sample_folder(), most_minutes=1.5))
    assert not {u.speaker for u in known} & {u.speaker for u in validation}
    checked = voiced_segments(pretrained, [resynthesise(u) for u in validation])
    learned = varied_speech(pretrained, known, 15_000)
    estimators = {
        "v": network_readout(pretrained, learned),
        "guess": network_readout(pretrained, learned, lambda _, s: s.x[:, :0], hidden=()),
        "YIN": yin.tuned_yin(checked),
    }
    v, guess, tuned = f0_errors(estimators, checked).gross_error.values
    assert v < guess / 3
    assert tuned <= gross_error(yin.yin(checked.segments), checked.f0) < guess / 3


@pytest.mark.slow
def test_one_readout_of_speech_hears_the_classic_stimuli_and_am_units_carry_the_envelope():
    model = load_pretrained("studio")
    groups = unit_groups(pitch_units(model))
    learned = varied_speech(model, track_f0(sample_folder()), 150_000)
    whole, without_am, *_ = (estimators := readouts(model, learned, {"AM": groups["AM"]}))
    chosen = {name: estimators[name] for name in (whole, without_am)}
    heard = hearing.pitch_heard(model, chosen, stimuli=[*CLASSIC, "noise"])
    pooled = heard.pooled_agreement.mean("level_db")
    # Rippled noise needs more voices than the sample has to be heard reliably.
    assert (pooled.sel(estimator=WHOLE)[:-1] >= [0.7, 0.7, 0.7, 0.5, 0.7]).all()
    assert pooled.sel(stimulus="noise").max() < 0.4
    envelope = pooled.sel(stimulus=["modulated noise", "transposed tone"]).mean("stimulus")
    assert envelope[1] < envelope[0] - 0.2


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


@pytest.mark.parametrize("referenced", [True, False])
def test_the_command_reports_on_a_model_of_another_size(
    pretrained, tmp_path, monkeypatch, caplog, referenced
):
    few = np.array([100.0, 150.0, 200.0])
    for name in ("pitch_heard", "f0_tuning"):
        function = getattr(study, name)
        monkeypatch.setattr(study, name, lambda *a, f=function, **o: f(*a, **o | {"f0s": few}))
    monkeypatch.setattr(training, "MOST_SEGMENTS", 500)
    monkeypatch.setattr(yin, "THRESHOLDS", (0.1,))
    (model := shrunk(pretrained, 5)).save(tmp_path / "small.nc")
    files, on = sorted((sample_folder() / "m-cards").glob("*.flac")), tmp_path / "<b>"
    on.mkdir()
    for file in files[2:4]:
        shutil.copy(file, on)
    if referenced:  # So far above this voice that a readout which learned from it is always wrong.
        rows = "".join(f"{time / 100},1500\n" for time in range(50))
        (on / f"{files[2].stem}.f0.csv").write_text(f"time_s,f0_hz\n{rows}")
    pitch(files[:2], [on], tmp_path, tmp_path / "small.nc")
    results = json.loads((tmp_path / "results.json").read_text())
    page = (tmp_path / "report.html").read_text()
    assert len(results["tuning"]["best_f0"]) == 5
    assert list(results["errors"]) == ["in quiet", "at 10 dB", "at 0 dB"]
    assert (page.count("<audio"), page.count("<li>")) == (len(hearing.LISTENERS), 5)
    assert results["model_digests"] == [fingerprint(model)]
    assert fingerprint(model) in page
    assert "<b>" not in page
    assert ("not ground truth" in page) == ("reference_errors" not in results) == (not referenced)
    if referenced:
        assert results["reference_errors"].items() >= {"v": 100, "YIN": 100}.items()
        assert "1 held-out recordings have no .f0.csv" in caplog.text


def test_the_command_refuses_speech_that_cannot_be_kept_apart(sentence, tmp_path):
    with pytest.raises(InputError, match="both in the training speech and in the held-out"):
        pitch([sentence.parent], [sentence], tmp_path)
    with pytest.raises(InputError, match="too little speech"):
        pitch([sentence], [sample_folder() / "m-cards"], tmp_path)
