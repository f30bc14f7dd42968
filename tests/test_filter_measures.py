"""Tuning, standard bases, coding costs and verdicts, on cases with known answers."""

from dataclasses import replace

import numpy as np
import pytest
import xarray as xr

from denscomp.analysis.filters.claims import ROLES, cost_claim, distance_to_nerve, tuning_claims
from denscomp.analysis.filters.costs import QUANTISER_STEP, coding_costs, standard_bases
from denscomp.analysis.filters.study import study_filters
from denscomp.analysis.filters.tuning import (
    CAT_NERVE,
    PowerLaw,
    fit_power_law,
    measure_tuning,
    waveforms_of,
)
from denscomp.inference.learning.ica_ensembles import draw_corpus
from denscomp.models.linear_fitted import LinearModel
from denscomp.sound import FrontEnd, InputError

RATE = 16_000
CENTRES = np.geomspace(500, 6000, 20)


def gammatones(q10, size):
    """Fourth order: the power falls as (1 + (Δf / b)²)⁻⁴, which gives the 10 dB width."""
    b = CENTRES / q10 / (2 * np.sqrt(10**0.25 - 1))
    t = np.arange(size)[:, None] / RATE
    return t**3 * np.exp(-2 * np.pi * b * t) * np.cos(2 * np.pi * CENTRES * t)


@pytest.mark.parametrize(
    ("law", "size"),
    [
        (CAT_NERVE, 1024),
        (CAT_NERVE, 192),
        (PowerLaw(0, 0.6, 0, 0), 1024),
        (PowerLaw(1, 0.7, 0, 0), 512),
    ],
)
def test_q10_and_its_power_law_are_right_on_gammatones(law, size):
    tuning = measure_tuning(gammatones(law.at(CENTRES), size), RATE)
    np.testing.assert_allclose(tuning["centre_frequency"], CENTRES, rtol=0.005)
    np.testing.assert_allclose(tuning["q10"], law.at(CENTRES), rtol=0.01)
    np.testing.assert_allclose(fit_power_law(tuning)[:2], law[:2], atol=0.005)


def test_the_quartiles_of_a_power_law_hold_the_middle_half():
    waveforms = np.hstack([gammatones(10**level, 1024) for level in (0.5, 0.6, 0.7, 0.8, 0.9)])
    law = fit_power_law(measure_tuning(waveforms, RATE))
    np.testing.assert_allclose(law, (0, 0.7, 0.6, 0.8), atol=0.005)


def test_what_is_not_band_pass_has_no_q10(rng):
    low_pass, click, noise = np.hanning(128), np.eye(128)[64], rng.standard_normal(128)
    tuning = measure_tuning(np.c_[low_pass, low_pass * (-1) ** np.arange(128), click, noise], RATE)
    assert tuning["q10"].isnull().all()
    assert np.isnan(fit_power_law(tuning)).all()
    with pytest.raises(InputError, match="none all zero"):
        measure_tuning(np.zeros((128, 1)), RATE)


def test_filters_lose_only_their_gain_where_there_is_no_sound(rng):
    gains = np.array([1, 2, 3, 1000.0])
    front_end = replace(FrontEnd.create(1000, 4), whitening=np.diag(gains))
    model = LinearModel(rng.standard_normal((4, 4)), np.ones(4), np.ones(4), front_end)
    np.testing.assert_allclose(waveforms_of(model), model.filters * (gains < 1000)[:, None])
    np.testing.assert_array_equal(waveforms_of(model, "basis functions"), model.basis)


@pytest.mark.parametrize("size", [4, 11, 80, 128])
def test_standard_bases_are_complete_and_orthonormal(size, rng):
    for basis in standard_bases(rng.standard_normal((500, size))).values():
        np.testing.assert_allclose(basis.T @ basis, np.eye(size), atol=1e-9)


def test_fourier_and_wavelet_bases_have_their_ideal_exponents(rng):
    bases = standard_bases(rng.standard_normal((500, 128)))
    slopes = [fit_power_law(measure_tuning(bases[n], RATE)).slope for n in ("Fourier", "wavelet")]
    np.testing.assert_allclose(slopes, [1, 0], atol=0.1)


def test_cost_is_the_entropy_in_the_true_basis_and_more_in_others(rng):
    front_end = FrontEnd.create(RATE, 0.5, context_frames=1)
    sounds = [(rng.laplace(size=20_000), RATE) for _ in range(20)]
    corpus = draw_corpus(front_end, [(front_end.open(sounds, level=1), 1)], 20_000)
    others = standard_bases(corpus.train.waveform)
    costs = coding_costs({"true": np.diag(np.arange(1.0, 9))} | others, corpus)
    # A Laplace variable's log density has a standard deviation of 1 nat. Segments overlap by half.
    error = np.sqrt(2 / corpus.held_out.waveform.size) / np.log(2)
    assert float(costs["cost"][0]) == pytest.approx(
        np.log2(2 * np.e / QUANTISER_STEP), abs=3 * error
    )
    assert (costs["excess"] > 3 * costs["error"])[1:].all()
    assert cost_claim({"noise": costs}).verdict == "reproduced"
    reordered = coding_costs(others | {"true": np.eye(8)}, corpus)
    assert cost_claim({"noise": reordered}).verdict == "not reproduced"


def test_distance_to_the_nerve_is_in_octaves_of_q10():
    doubled = CAT_NERVE._replace(intercept=CAT_NERVE.intercept + np.log10(2))
    assert distance_to_nerve(doubled) == pytest.approx(1)


@pytest.mark.parametrize(
    ("laws", "expected"),
    [
        ([(1, 0.7), (0, 0.2), (0.5, 0.5), (0.4, 0.4)], ["reproduced"] * 5),
        ([(0.6, 0.7), (0.4, 0.45), (0.7, 0.47), (0.5, 0.0)], ["partly"] * 4 + ["not reproduced"]),
        (
            [(0.6, 0.7), (0.4, 0.3), (0.47, 0.47), (0.5, 0.0)],
            ["partly"] * 2 + ["reproduced"] + ["partly"] * 2,
        ),
        ([(0, 0.4), (1, 0.7), (0.5, 0.0), (0.4, 1.0)], ["not reproduced"] * 5),
        ([(1, 0.7), (np.nan, np.nan)], ["reproduced"] + ["not tested"] * 4),
    ],
)
def test_verdicts_follow_their_rules(laws, expected):
    by_role = {role: [PowerLaw(*law, 0, 0)] for role, law in zip(ROLES, laws, strict=False)}
    assert [claim.verdict for claim in tuning_claims(by_role)] == expected


def test_a_lead_within_two_standard_errors_is_only_partly_reproduced():
    costs = xr.Dataset({"excess": ("basis", [0, 0.3, 0.05]), "error": ("basis", [0, 0.01, 0.04])})
    assert cost_claim({"rain": costs}).verdict == "partly"


@pytest.mark.slow
def test_planted_bursts_give_the_wavelet_code_that_the_claim_looks_for(rng):
    sound, time = 0.01 * rng.standard_normal(30 * 8000), np.arange(-800, 800) / 8000
    for start in rng.integers(len(sound) - len(time), size=15_000):
        hertz = rng.uniform(100, 4000)
        envelope = rng.laplace() * np.exp(-0.5 * (time * hertz / 0.7) ** 2)
        sound[start : start + len(time)] += envelope * np.cos(
            2 * np.pi * (hertz * time + rng.random())
        )
    options = {"rate": 8000, "steps": 4000, "n_segments": 40_000, "progress": False}
    study = study_filters(
        {"environmental": (sound, 8000)}, seeds=1, other_balances=False, **options
    )
    assert study.overall_claims()[1].verdict == "reproduced"
