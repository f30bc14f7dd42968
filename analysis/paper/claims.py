"""The paper's claims, each with the rule that turns our measurements into a verdict.

A claim that loses to its control is not reproduced, and one whose control was not run is not
tested. A verdict that changes with a choice which the paper leaves open depends on that choice.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import xarray as xr

from ..measures.modulation import PAPER_BOUND, joint_share
from ..measures.pitch_criteria import KINDS, count_kinds
from ..measures.residue import agreement_by_chance
from ..reports.claims import NOT_TESTED, Claim, Verdict, across, spread, verdict
from .findings import DEFAULT_DECAY, GIST, Findings, SeedFindings
from .nulls import NOISE, SCRAMBLED, SHUFFLED
from .study import CONTROL_STARTS, PAPER_STARTS, outcome_table, start_name

MOST_IN_NULLS = 0.04
SIGNIFICANCE = 0.05
RANDOM_STARTS = tuple(start for start in PAPER_STARTS if start.startswith("random"))


class Gain(NamedTuple):
    """A measure, its good direction, the least gain that counts, and the starts to be beaten."""

    measure: str
    direction: int
    margin: float
    rivals: tuple[str, ...] = PAPER_STARTS[1:]


GIST_GAINS = {
    "matches the modulation spectrum of speech better": Gain("power_at_centres_db", +1, 0.05),
    # The paper finds the local variance no more redundant than the gist.
    "makes the components less redundant": Gain("redundancy", -1, 0.01, RANDOM_STARTS),
    "raises the components' mean usage": Gain("usage", +1, 0.005),
    "makes the coefficients sparser": Gain("sparseness", +1, 0.005),
    "speeds convergence": Gain("steps", -1, 0.2),
    "leads to a more likely code": Gain("objective", -1, 0.2),
}


def paper_claims(findings: Findings) -> list[Claim]:
    table, seeds = outcome_table(findings.outcomes), findings.seeds
    units = [seed.units for seed in seeds]
    return [
        _principal_components(findings.explained_by_context),
        *weight_claims(units, findings.null_units, findings.counts_by_decay()),
        residue_claim(units, findings.null_units, findings.counts_by_decay()),
        *modulation_claims([s.centres for s in seeds], [s.control_centres for s in seeds]),
        *(gist_claim(table, gain) for gain in GIST_GAINS),
        *_phones(seeds),
        _smoothness(seeds),
    ]


def gist_claim(table: xr.Dataset, gain: str) -> Claim:
    measure, direction, margin, rivals = GIST_GAINS[gain]
    values = _by_arm(table, measure)
    values = values.isel(budget=np.isfinite(values.budget))
    has_controls = set(CONTROL_STARTS) <= set(values.start.values)
    form, texts, verdicts = ".3f" if margin < 0.05 else ".1f", [], []
    for budget in values.budget.values:
        own = values.sel(budget=budget)
        verdicts.append(_gain_verdict(GIST_GAINS[gain], own.sel(start=GIST), own))
        means = direction * own.sel(start=list(rivals)).mean("seed")
        best = rivals[int(np.argmax(means.fillna(-np.inf).values))]
        shown = [GIST, best, *CONTROL_STARTS * has_controls]
        listed = (f"{start_name(s)} {own.sel(start=s).values.mean():{form}}" for s in shown)
        texts.append(f"{budget:g} steps: {'; '.join(listed)}.")
    return Claim(
        f"The gist start {gain}",
        "stated, with no number",
        " ".join(texts),
        f"In every seed it beats, by {margin:g}, both controls (zero and a shuffled gist) and "
        f"{'the random starts' if rivals == RANDOM_STARTS else 'the four other starts'}, of which "
        "the best is shown. Partly: it beats the controls, and none of those beats it.",
        across({"the step budget": verdicts}),
    )


def perfect_start(table: xr.Dataset) -> dict[str, Verdict]:
    """Each gain's verdict for the converged arm, against the smallest budget's other starts.

    Steps are left out: that arm's are counted from the gist, and from the optimum there are none.
    """
    if np.isfinite(table.budget).all():
        return {}
    by_gain = {
        name: _by_arm(table, gain.measure)
        for name, gain in GIST_GAINS.items()
        if gain.measure != "steps"
    }
    return {
        name: _gain_verdict(GIST_GAINS[name], arms.sel(budget=np.inf, start=GIST), arms[0])
        for name, arms in by_gain.items()
    }


def _by_arm(table: xr.Dataset, measure: str) -> xr.DataArray:
    """Along (budget, start, seed), with the budgets ascending."""
    arms = table[measure].isel(arm=table.variant == "")
    return arms.set_index(arm=["budget", "start", "seed"]).unstack().sortby("budget")


def _gain_verdict(gain: Gain, candidate: xr.DataArray, others: xr.DataArray) -> Verdict:
    lead = gain.direction * (candidate.reset_coords(drop=True) - others)
    beaten, ahead = (lead > gain.margin).all("seed"), lead.mean("seed") < -gain.margin
    has_controls = set(CONTROL_STARTS) <= set(others.start.values)
    return verdict(
        fully=bool(beaten.sel(start=list(gain.rivals)).all()),
        partly=not ahead.sel(start=list(gain.rivals)).any(),
        beats_control=bool(beaten.sel(start=list(CONTROL_STARTS)).all()) if has_controls else None,
    )


def weight_claims(
    units: list[xr.Dataset],
    nulls: dict[str, list[xr.Dataset]],
    by_decay: dict[float, list[dict[str, float]]],
) -> list[Claim]:
    """`by_decay` has each seed's counts of kinds under other weight decays than the default."""
    size = units[0].sizes["density_component"]
    groups = {DEFAULT_DECAY: [count_kinds(u) for u in units]} | by_decay
    counts = {d: np.array([[c[kind] for c in groups[d]] for kind in KINDS]) for d in sorted(groups)}
    # Scrambled speech keeps its harmonics, so it is no null for these.
    false = [
        int(u.kind.isin(KINDS).sum())
        for name, group in nulls.items()
        if not name.startswith(SCRAMBLED)
        for u in group
    ]
    clean = max(false) <= MOST_IN_NULLS * size if _ran(nulls, NOISE, SHUFFLED) else None
    in_nulls = "noise not run" if clean is None else f"at most {max(false)} in the nulls"

    def judged(rule: Callable[..., tuple[bool, bool]]) -> Verdict:
        outcomes = (rule(*kinds) for kinds in counts.values())
        verdicts = [verdict(fully=f, partly=p, beats_control=clean) for f, p in outcomes]
        return across({"the weight decay": verdicts})

    def over_decays(values: Callable[[np.ndarray], float], form: str) -> str:
        found = [values(kinds) for kinds in counts.values()]
        return f"; {min(found):{form}} to {max(found):{form}} over weight decays" * bool(by_decay)

    harmonic, first, second = counts[DEFAULT_DECAY]
    rates = [u.rate.values[u.kind.isin(KINDS)] for u in units]
    in_range = np.array([np.mean((r >= 90) & (r <= 250)) if r.size else 0.0 for r in rates])
    found = np.concatenate(rates)
    return [
        Claim(
            "A share of the density components is harmonic",
            "about a quarter",
            spread(harmonic / size, ".0%")
            + over_decays(lambda kinds: kinds[0].mean() / size, ".0%")
            + f"; {in_nulls}",
            "From a sixth to a third on average. Partly: from a tenth to a half in every seed. "
            "Control: at most 4% pitch units in noise and in a shuffled B.",
            judged(
                lambda h, *_: (
                    3 * h.sum() <= size * len(h) <= 6 * h.sum(),
                    size / 10 <= h.min() and h.max() <= size / 2,
                )
            ),
        ),
        Claim(
            "The weights show both types of AM unit",
            "type I and type II",
            f"type I: {spread(first, '.2g')}; type II: {spread(second, '.2g')}"
            + over_decays(lambda kinds: kinds[2].mean(), ".2g"),
            "Both in every seed. Partly: AM units in every seed, and both types in most. The same "
            "control.",
            judged(
                lambda _, one, two: (
                    np.minimum(one, two).min() > 0,
                    (one + two).min() > 0 and (np.minimum(one, two) > 0).mean() > 0.5,
                )
            ),
        ),
        Claim(
            "The pitch units' fundamentals lie in the range of voices",
            "90 to 250 Hz",
            f"{spread(in_range, '.0%')} do; all lie from {found.min():.0f} to {found.max():.0f} Hz"
            if found.size
            else "no pitch units",
            "90% of them on average, in a search from 60 to 400 Hz, where chance gives 54%. "
            "Partly: 75% in every seed. The same control.",
            verdict(
                fully=in_range.mean() >= 0.9, partly=in_range.min() >= 0.75, beats_control=clean
            ),
        ),
    ]


def residue_claim(
    units: list[xr.Dataset],
    nulls: dict[str, list[xr.Dataset]],
    by_decay: dict[float, list[dict[str, float]]],
) -> Claim:
    groups: list[list] = [list(map(count_kinds, units)), *by_decay.values()]
    counts = np.array([[own["residue"] for own in group] for group in groups])
    most = max((int(u.residue.sum()) for group in nulls.values() for u in group), default=0)
    expected, p = agreement_by_chance(units)
    beats_control = p < SIGNIFICANCE if _ran(nulls, NOISE, SCRAMBLED, SHUFFLED) else None
    verdicts = [
        verdict(fully=own.min() > most, partly=own.mean() > most, beats_control=beats_control)
        for own in counts
    ]
    means = counts.mean(axis=1)
    return Claim(
        "Some units answer both a pure tone and a residue of the same f0",
        "its type II, read from the weights",
        f"{spread(counts[0], '.2g')} units; "
        + f"{means.min():.2g} to {means.max():.2g} over weight decays; " * bool(by_decay)
        + ("nulls not run" if beats_control is None else f"at most {most} in the nulls")
        + f"; {expected:.1f} if units swap their tone curves (p = {p:.2g})",
        "More in every seed than in any null. Partly: on average. Control: more than when the "
        "units that follow an envelope swap their tone curves, at p < 0.05.",
        across({"the weight decay": verdicts}),
    )


def modulation_claims(centres: list[xr.Dataset], controls: list[xr.Dataset]) -> list[Claim]:
    """From each seed's centres of mass, and its control's, along the filters' `bandwidth`."""
    widths, choice = centres[0].bandwidth.values, "the spectrogram's filter width"

    def by_width(measure: Callable[[xr.Dataset], float], seeds: list[xr.Dataset]) -> np.ndarray:
        return np.array([[measure(own.sel(bandwidth=w)) for own in seeds] for w in widths])

    def listed(shares: np.ndarray) -> str:
        return ", ".join(spread(row, ".0%") for row in shares)

    under = by_width(lambda own: float((own.spectral < PAPER_BOUND).mean()), centres)
    joint, control = by_width(joint_share, centres), by_width(joint_share, controls)
    low = [verdict(fully=row.mean() >= 0.9, partly=row.min() >= 0.75) for row in under]
    star = [
        verdict(
            fully=row.max() <= 1 / 18, partly=row.max() < 1 / 9, beats_control=(row < own).all()
        )
        for row, own in zip(joint, control, strict=True)
    ]
    filters = f"with filters of {', '.join(f'{width:g}' for width in widths)} Hz"
    return [
        Claim(
            "Centres of mass have a low spectral modulation",
            f"under {PAPER_BOUND} cycles/kHz",
            f"{listed(under)} lie under it, {filters}",
            "90% of them on average. Partly: 75% in every seed.",
            across({choice: low}),
        ),
        Claim(
            "High spectral and high temporal modulation do not go together",
            "a star-shaped pattern",
            f"{listed(joint)} lie in the top third of both, {filters}; of the control, "
            + ", ".join(f"{share:.0%}" for share in control.mean(axis=1)),
            "In every seed, at most half of the 11% that independence gives. Partly: under 11%. "
            "Control: fewer than of ripples with independent rates, planted over the same A.",
            across({choice: star}),
        ),
    ]


def _ran(nulls: dict[str, list[xr.Dataset]], *sounds: str) -> bool:
    return all(any(name.startswith(sound) for name in nulls) for sound in sounds)


def _principal_components(by_context: dict[int, float]) -> Claim:
    misses = [abs(share - 0.95) for share in by_context.values()]
    return Claim(
        "50 principal components hold most of the gist spectrogram's variance",
        "about 95%",
        "; ".join(f"{share:.1%} of {frames} frames" for frames, share in by_context.items()),
        "Within 2 points. Partly: within 5.",
        across(
            {"the context's length": [verdict(fully=m <= 0.02, partly=m <= 0.05) for m in misses]}
        ),
    )


def _phones(seeds: list[SeedFindings]) -> list[Claim]:
    clusters = "v clusters phones better than u and waveforms do", "shown in its figure 3"
    neighbours = "The LLE's neighbour count does not matter", "stated, with no number"
    rules = (
        "Held-out accuracy in the LLE plane is higher for v in every seed. Partly: on average.",
        "From 5 to 80 neighbours, v's accuracy moves by at most 5 points on average. Partly: 10.",
    )
    scored = [seed.phones for seed in seeds if seed.phones is not None]
    if not scored:
        return [
            Claim(*claim, "too few phone labels", rule, NOT_TESTED)
            for claim, rule in zip((clusters, neighbours), rules, strict=True)
        ]
    embedded, names = xr.concat([p.embedded for p in scored], "seed"), ["v", "u", "waveform"]
    v = embedded.sel(representation="v")
    leads = (v - embedded.sel(representation=names[1:]).max("representation")).values.T
    verdicts = [verdict(fully=lead.min() > 0, partly=lead.mean() > 0) for lead in leads]
    shown = [
        f"{n} {spread(embedded.sel(representation=n).mean('seed').values, '.0%')}" for n in names
    ]
    moves = np.ptp(v.values, axis=1)
    return [
        Claim(
            *clusters,
            f"over neighbour counts, {', '.join(shown)}; chance is {scored[0].chance:.0%}",
            rules[0],
            across({"the LLE's neighbour count": verdicts}),
        ),
        Claim(
            *neighbours,
            f"v's accuracy moves by {spread(100 * moves, '.0f')} points",
            rules[1],
            verdict(fully=moves.mean() <= 0.05, partly=moves.mean() <= 0.1),
        ),
    ]


def _smoothness(seeds: list[SeedFindings]) -> Claim:
    rough = {n: np.array([seed.roughness[n] for seed in seeds]) for n in ("v", "u", "waveform")}
    ratios = rough["v"] / np.array([rough["u"], rough["waveform"]])
    return Claim(
        "v moves smoothly as the window slides",
        "shown in its figure 4",
        "roughness: " + ", ".join(f"{name} {spread(values)}" for name, values in rough.items()),
        "In every seed, v's roughness over one sample is under half of u's and of the waveform's. "
        "Partly: under both.",
        verdict(fully=ratios.max() < 0.5, partly=ratios.max() < 1),
    )
