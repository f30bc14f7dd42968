"""v as features for scikit-learn."""

import pickle

import numpy as np
import pandas as pd
import pytest
import soundfile
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

from denscomp.analysis import DensityFeatures, features
from denscomp.inference import encode
from denscomp.sound import InputError, sample_folder


@pytest.fixture(scope="module")
def tiny(made_up):
    """The estimator checks give rows of only two to ten numbers."""
    return made_up(np.array([[0.8, 0.0, 0.6], [0.6, 1.0, -0.8]]), np.array([[1.0], [0.5], [0.8]]))


def test_the_estimator_checks(tiny):
    results = estimator_checks.check_estimator(DensityFeatures(tiny), on_fail=None, on_skip=None)
    failed = {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}
    assert not failed
    assert sum(result["status"] == "passed" for result in results) > 40


@pytest.mark.parametrize(
    "check",
    [
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
        "check_dataframe_column_names_consistency",
        "check_set_output_transform",
    ],
)
def test_the_checks_of_feature_names(tiny, check):
    getattr(estimator_checks, check)("DensityFeatures", DensityFeatures(tiny))


def test_a_row_pools_the_codes_of_its_item_in_any_form(pretrained, sentence, monkeypatch):
    monkeypatch.setattr(features, "CHUNK", 100)
    samples, rate = soundfile.read(sentence)
    gapped = np.r_[samples[:9000], np.zeros(4000), samples[9000:20_000]]
    items = [sentence, str(sentence), (samples, rate), gapped, pretrained.segments(sentence)[50:90]]
    transformer = DensityFeatures(pool=["mean", "std", "magnitude"]).set_output(transform="pandas")
    table = pickle.loads(pickle.dumps(transformer.fit(items))).transform(items)
    for item, (_, row) in zip(items, table.iterrows(), strict=True):
        codes = encode(pretrained, (item, rate) if item is gapped else item, sparse=False)
        v = codes.v.values[~codes.silent.values]
        np.testing.assert_allclose(row, np.r_[v.mean(0), v.std(0), np.abs(v).mean(0)], atol=0.01)
    assert list(table.columns[[0, 51, 149]]) == ["v0_mean", "v1_std", "v49_magnitude"]
    for column in (pd.Series([sentence]), pd.DataFrame({"file": [str(sentence)]})):
        np.testing.assert_allclose(transformer.transform(column), table[:1], atol=1e-3)


def test_a_matrix_of_waveforms_takes_its_rate(pretrained, rng):
    waveforms = rng.normal(size=(2, 2000))
    found = DensityFeatures(pretrained, rate=16000, level=3).fit_transform(waveforms)
    for row, waveform in zip(found, waveforms, strict=True):
        codes = encode(pretrained, pretrained.segments(waveform, 16000, level=3), sparse=False)
        np.testing.assert_allclose(row, codes.v.mean("segment"), atol=0.03)


def classifier():
    return make_pipeline(DensityFeatures(), StandardScaler(), LogisticRegression(max_iter=500))


def test_a_pipeline_hears_noise_behind_speakers_that_it_has_not_met(rng):
    files = [path for one in sample_folder().glob("?-*") for path in sorted(one.glob("*.flac"))[:2]]
    clean = [soundfile.read(path, 16_000)[0] for path in files]
    noisy = [sound + sound.std() / 3 * rng.normal(size=len(sound)) for sound in clean]
    speakers, is_noisy = 2 * [path.parent.name for path in files], np.repeat([0, 1], len(files))
    options = {"groups": speakers, "cv": GroupKFold(3)}
    assert cross_val_score(classifier(), clean + noisy, is_noisy, **options).mean() > 0.8


def test_a_pipeline_splits_segments_and_names_their_phones(pretrained, sentence):
    segments = pretrained.segments(sentence.parent)
    segments = segments[np.isin(segments.phone, ["s", "aa", "n"])]
    options = {"groups": segments.recording, "cv": GroupKFold(2)}
    assert cross_val_score(classifier(), segments, segments.phone, **options).min() > 0.8


def test_silence_has_zero_features_and_a_warning(sentence, caplog):
    found = DensityFeatures(pool=["mean", "std"]).fit_transform([np.zeros(900), sentence])
    assert found.any(axis=1).tolist() == [False, True]
    assert "item 0 of X holds only silence" in caplog.text


def test_bad_input_is_named(made_up, sentence):
    with pytest.raises(InputError, match=r"item 1 of X: .*too short"):
        DensityFeatures().fit_transform([sentence, np.arange(90.0)])
    with pytest.raises(InputError, match="put the file in a list"):
        DensityFeatures().fit(sentence)
    for pool in ("max", []):
        with pytest.raises(InputError, match="pool must be one of"):
            DensityFeatures(pool=pool).fit([sentence])
    with pytest.raises(InputError, match="no density components"):
        DensityFeatures(made_up(np.eye(2), np.zeros((2, 0)))).fit([sentence])
