"""The response test for type-II units, its nulls, and the figures that show them."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.stats
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from denscomp import analysis
from denscomp.analysis.measures.phase_responses import split_by_phase
from denscomp.analysis.measures.pitch_criteria import KINDS
from denscomp.analysis.measures.residue import F0S, agreement_by_chance, residue_test
from denscomp.analysis.paper import nulls
from denscomp.analysis.paper.planted import LOCKED, MIMICS, MISMATCHED, planted_outcomes
from denscomp.analysis.paper.study import Source
from denscomp.inference import Settings
from denscomp.models import load_pretrained
from denscomp.sound import InputError, sample_folder, stimulus


@pytest.fixture(scope="module")
def studio():
    return load_pretrained("studio")


@pytest.fixture(scope="module")
def units(studio):
    return analysis.pitch_units(studio)


def curves(**peaks):
    """Bumps of height 1 at these places in `F0S`, one unit for each."""
    bumps = {
        name: (("f0", "density_component"), np.exp(-((np.arange(33)[:, None] - at) ** 2) / 8))
        for name, at in peaks.items()
    }
    return xr.Dataset(bumps, {"f0": F0S})


@given(st.floats(-3, 3), st.floats(0, 2), st.floats(0, 1))
def test_the_swing_is_what_follows_the_phase_and_no_noise(mean, swing, scatter):
    cycle = 2**0.5 * np.cos(2 * np.pi * np.arange(16) / 16)
    noise = np.random.default_rng(0).standard_normal((6, 16, 400))
    single = mean + swing * cycle[:, None] + scatter * noise
    found = split_by_phase(xr.DataArray(single, dims=("repeat", "phase", "unit")))
    assert found["mean"].mean() == pytest.approx(mean, abs=0.02)
    assert (found.swing**2).mean() == pytest.approx(swing**2, abs=0.05)
    assert found.scatter.mean() == pytest.approx(scatter, abs=0.02)


@given(st.integers(0, 32), st.integers(0, 32))
def test_a_residue_unit_has_two_inner_peaks_within_three_semitones(envelope, tone):
    found = residue_test(curves(envelope=np.array([envelope]), tone=np.array([tone])))
    inner = 3 <= envelope <= 29 and 2 <= tone <= 30
    assert found.residue.item() == (inner and abs(envelope - tone) <= 3)


def test_a_faint_or_flat_curve_has_no_rate():
    both = curves(envelope=np.array([12]), tone=np.array([12]))
    assert residue_test(both).residue.item()
    for changed in (0.2 * both, both + 3, 0 * both):
        assert residue_test(changed).drop_vars("residue").isnull().to_dataarray().all()


def test_units_that_all_share_one_rate_agree_by_chance():
    apart, alike = np.array([4, 10, 16, 22, 28]), np.full(5, 16)
    expected, p = agreement_by_chance([residue_test(curves(envelope=apart, tone=apart))])
    assert (expected, p) == pytest.approx((1, 1 / 120), rel=0.3)
    assert agreement_by_chance([residue_test(curves(envelope=alike, tone=alike))]) == (5, 1)


@pytest.mark.slow
def test_planted_type_two_units_pass_and_their_mimics_do_not(studio):
    outcomes = planted_outcomes(studio, 4, seed=1)
    assert outcomes[LOCKED]["residue"] >= 10
    # Type I has the envelope's peak too, and a faint tone peak at times falls beside it.
    assert outcomes[KINDS[1]]["residue"] < outcomes[LOCKED]["residue"] / 2
    others = [outcomes[kind]["residue"] for kind in (KINDS[0], MISMATCHED, *MIMICS)]
    assert sum(others) <= 0.03 * 16 * len(others)


def test_the_studio_model_has_residue_units_and_its_shuffled_B_has_not(studio, units):
    assert units.residue.dtype == bool
    assert units.residue.sum() >= 3
    am = units.residue & units.kind.isin(KINDS[1:])
    np.testing.assert_allclose(units.envelope_rate[am], units.rate[am], rtol=0.1)
    assert not analysis.pitch_units(nulls.shuffled(studio, 0)).residue.any()


def test_the_test_does_not_depend_on_a_components_sign(studio, units):
    flipped = analysis.pitch_units(replace(studio, B=-studio.B))
    np.testing.assert_array_equal(flipped.residue, units.residue)


def test_a_model_with_no_density_components_is_refused(made_up):
    with pytest.raises(InputError, match="no density components"):
        analysis.pitch_units(made_up(np.eye(8), np.zeros((8, 0))))


def test_scrambling_keeps_the_harmonics_and_removes_the_pulses(rng):
    pulses = stimulus("unresolved", 125, seconds=2).samples
    scrambled = nulls.phase_scrambled(pulses, 8000, rng)
    power = np.abs(np.fft.rfft(scrambled)) ** 2
    off_harmonic = np.abs((np.fft.rfftfreq(len(pulses), 1 / 8000) + 62.5) % 125 - 62.5)
    assert power[off_harmonic < 31].sum() > 0.95 * power.sum()
    assert scipy.stats.kurtosis(scrambled) < 0.5 < 5 < scipy.stats.kurtosis(pulses)


@pytest.mark.slow
def test_nulls_learned_over_speechs_A_have_no_more_residue_units_than_chance(studio, tmp_path):
    settings = Settings(steps=600, n_segments=20_000)
    source = Source(sample_folder(), settings, front_end=studio.front_end)
    for sound in (nulls.NOISE, nulls.SCRAMBLED):
        model = nulls.learn_null(source, studio, 0, nulls.Null(sound, keep_A=True), tmp_path)
        np.testing.assert_array_equal(model.A, studio.A)
        assert analysis.pitch_units(model).residue.sum() <= 1


def test_the_panels_follow_their_rules(studio, units):
    panels = analysis.figure1_panels(studio, units)
    kinds = units.kind.values[panels].reshape(4, 6)
    assert len(set(panels)) == 24
    assert [set(row) for row in kinds[:3]] == [{"none"}, {"none"}, {"harmonic"}]
    assert set(kinds[3]) <= set(KINDS[1:])
    assert (np.diff(units.rate.values[panels].reshape(4, 6)[2:]) >= 0).all()
    shown = analysis.figure5_panels(units)
    assert units.residue[shown].all()
    figure = analysis.plot_am_units(studio, units, shown)
    for ax, index in zip(figure.axes[6:9], shown, strict=True):
        f0, envelope = ax.lines[0].get_data()
        assert f0[np.argmax(envelope)] == units.envelope_rate[index]
