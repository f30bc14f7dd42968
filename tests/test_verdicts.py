"""Verdicts follow their rules, and do not flatter."""

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from denscomp.analysis.measures.pitch_criteria import KINDS
from denscomp.analysis.paper import claims
from denscomp.analysis.paper.findings import STARTS
from denscomp.analysis.paper.nulls import NOISE, SCRAMBLED, SHUFFLED
from denscomp.analysis.reports.claims import OUTCOMES, across, verdict

USAGE = "raises the components' mean usage"


def arms(**by_budget):
    """Each budget's usage for each start, in the order of `STARTS`, and then for each seed."""
    rows = [
        (start, seed, float(budget.removeprefix("at_")), value)
        for budget, values in by_budget.items()
        for start, own in zip(STARTS, values, strict=False)
        for seed, value in enumerate(np.broadcast_to(own, 2))
    ]
    start, seed, budget, usage = map(list, zip(*rows, strict=True))
    coordinates = {"start": start, "seed": seed, "budget": budget, "variant": [""] * len(rows)}
    measures = {gain.measure: ("arm", usage) for gain in claims.GIST_GAINS.values()}
    return xr.Dataset(measures, {name: ("arm", own) for name, own in coordinates.items()})


def units(*, harmonic=0, first=0, second=0, residue=0):
    kind = np.repeat([*KINDS, "none"], [harmonic, first, second, 50 - harmonic - first - second])
    rates = np.where(np.arange(50) < residue, 70 * 1.3 ** np.arange(50), np.nan)
    columns = {"kind": kind, "rate": np.full(50, 150.0), "residue": np.isfinite(rates)}
    columns |= {"envelope_rate": rates, "tone_rate": rates}
    return xr.Dataset({name: ("density_component", own) for name, own in columns.items()})


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([9, 1, 2, 3, 4, 0, 0], "reproduced"),
        ([4.001, 1, 2, 3, 4, 0, 0], "partly"),
        ([[9, 4], 1, 2, 3, 4, 0, 0], "partly"),
        ([[9, 0], 1, 2, 3, 4, 0, 0], "not reproduced"),
        ([3.5, 1, 2, 3, 4, 0, 0], "not reproduced"),
        ([9, 1, 2, 3, 4, 0, 10], "not reproduced"),
        ([9, 1, 2, 3, 4, 9, 0], "not reproduced"),
        ([9, 1, 2, 3, 4], "not tested"),
    ],
)
def test_a_gist_verdict_needs_every_seed_a_margin_and_its_controls(values, expected):
    assert claims.gist_claim(arms(at_3=values, at_inf=[0]), USAGE).verdict == expected


def test_a_gain_that_a_longer_budget_removes_depends_on_it():
    table = arms(at_3=[9, 1, 2, 3, 4, 0, 0], at_10=[1] * 7)
    assert claims.gist_claim(table, USAGE).verdict == "depends on the step budget"


def test_a_perfect_start_meets_the_rule_in_the_gists_place():
    table = arms(at_3=[0, 1, 2, 3, 4, 0, 0], at_10=[20] * 7, at_inf=[9])
    assert claims.perfect_start(table)[USAGE] == "reproduced"
    assert claims.perfect_start(table)["leads to a more likely code"] == "not reproduced"
    assert not claims.perfect_start(arms(at_3=[0] * 7))


@pytest.mark.parametrize(
    ("in_noise", "other_decay", "expected"),
    [
        (2, 12, "reproduced"),
        (3, 12, "not reproduced"),
        (None, 12, "not tested"),
        (0, 20, "depends on the weight decay"),
    ],
)
def test_the_harmonic_share_needs_its_noise_control(in_noise, other_decay, expected):
    nulls = {SHUFFLED: [units()], SCRAMBLED: [units(harmonic=12)]}
    nulls |= {} if in_noise is None else {NOISE: [units(harmonic=in_noise)]}
    by_decay = {0.5: [dict(zip(KINDS, (other_decay, 3, 1), strict=True))]}
    found = claims.weight_claims([units(harmonic=12, first=3, second=1)], nulls, by_decay)
    assert found[0].verdict == expected


@pytest.mark.parametrize(
    ("counts", "scrambled", "expected"),
    [
        ([5, 4], 3, "reproduced"),
        ([6, 3], 3, "partly"),
        ([4, 4], 4, "not reproduced"),
        ([1, 1], 0, "not reproduced"),  # A lone unit has none to swap with.
        ([5, 4], None, "not tested"),
    ],
)
def test_residue_units_must_outnumber_every_null(counts, scrambled, expected):
    nulls = {SHUFFLED: [units()], NOISE: [units()]}
    nulls |= {} if scrambled is None else {SCRAMBLED: [units(residue=scrambled)]}
    assert claims.residue_claim([units(residue=n) for n in counts], nulls, {}).verdict == expected


def test_residue_units_that_another_weight_decay_loses_depend_on_it():
    nulls = {name: [units(residue=1)] for name in (SHUFFLED, NOISE, SCRAMBLED)}
    claim = claims.residue_claim([units(residue=5)], nulls, {0.5: [{"residue": 1}]})
    assert claim.verdict == "depends on the weight decay"
    assert "1 to 5 over weight decays" in claim.measured


def test_a_harmonic_share_of_exactly_a_third_is_within_the_rule():
    seeds, nulls = (
        [units(harmonic=n) for n in (16, 17, 17)],
        {SHUFFLED: [units()], NOISE: [units()]},
    )
    assert claims.weight_claims(seeds, nulls, {})[0].verdict == "reproduced"


def test_modulation_claims_depend_on_the_filters_and_yield_to_their_control():
    def centres(temporal, scales):
        dims, spectral = (
            ("bandwidth", "density_component"),
            np.outer(scales, np.linspace(0.1, 1, 9)),
        )
        variables = {"spectral": (dims, spectral), "temporal": (dims, [temporal] * 2)}
        return [xr.Dataset(variables, {"bandwidth": [62.5, 125]})]

    falling, rising = np.arange(9.0)[::-1], np.arange(9.0)
    low, star = claims.modulation_claims(centres(falling, [3, 0.5]), centres(rising, [1, 1]))
    assert (low.verdict, star.verdict) == (
        "depends on the spectrogram's filter width",
        "reproduced",
    )
    low, star = claims.modulation_claims(centres(falling, [0.8, 0.5]), centres(falling, [1, 1]))
    assert (low.verdict, star.verdict) == ("reproduced", "not reproduced")


@given(st.booleans(), st.booleans())
def test_nothing_makes_up_for_a_control(fully, partly):
    assert verdict(fully=fully, partly=partly, beats_control=False) == "not reproduced"
    assert verdict(fully=fully, partly=partly, beats_control=None) == "not tested"


@given(st.lists(st.sampled_from(OUTCOMES), min_size=1, max_size=4))
def test_a_verdict_stands_only_if_it_holds_at_every_value_of_a_choice(verdicts):
    alike = verdicts[0] if len(set(verdicts)) == 1 else "depends on it"
    assert across({"it": verdicts}) == ("not tested" if "not tested" in verdicts else alike)
