"""The paper's claims, each with the rule that turns our measurements into a verdict."""

import numpy as np
import xarray as xr

from ..measures.modulation import centres_of_mass, component_modulation
from ..measures.pitch_criteria import KINDS, count_kinds
from ..reports.claims import Claim, spread, verdict
from .findings import GIST, Findings, SeedFindings
from .study import PAPER_STARTS, outcome_table

MOST_IN_NOISE = 0.04

# For each gain that the paper claims: the measure, its good direction, and the least that counts.
GIST_GAINS = {
    "matches the modulation spectrum of speech better": ("power_at_centres_db", +1, 0.05),
    "makes the components less redundant": ("redundancy", -1, 0.01),
    "raises the components' mean usage": ("usage", +1, 0.005),
    "makes the coefficients sparser": ("sparseness", +1, 0.005),
    "speeds convergence": ("steps", -1, 0.2),
    "leads to a more likely code": ("objective", -1, 0.2),
}


def paper_claims(findings: Findings) -> list[Claim]:
    table = outcome_table(findings.outcomes)
    return [
        _principal_components(findings.seeds),
        *_pitch_units(findings),
        *_modulation(findings),
        *(gist_claim(table, gain) for gain in GIST_GAINS),
        *_phones(findings.seeds),
        _smoothness(findings.seeds),
    ]


def gist_claim(table: xr.Dataset, gain: str) -> Claim:
    measure, direction, margin = GIST_GAINS[gain]
    arms = table.isel(arm=(table.variant == "") & np.isfinite(table.budget))
    values = arms[measure].set_index(arm=["budget", "start", "seed"]).unstack()
    beaten = (direction * (values.sel(start=GIST) - values) > margin).all("seed")
    rivals = list(PAPER_STARTS[1:])
    wins = beaten.sel(start=rivals).sum("start")
    form, texts = ".3f" if margin < 0.05 else ".2f", []
    for budget in values.budget.values:
        means = values.sel(budget=budget, start=rivals).mean("seed")
        best = means.start[np.argmax(direction * means.fillna(-direction * np.inf).values)].item()
        gist, rival = (
            spread(values.sel(budget=budget, start=s).values, form) for s in (GIST, best)
        )
        text = f"{budget:g} steps: gist {gist}, best other ({best}) {rival}; "
        text += f"beats {int(wins.sel(budget=budget))} of 4"
        if "shuffled-gist" in values.start:
            wins_control = beaten.sel(budget=budget, start="shuffled-gist")
            text += f" and {'also' if wins_control else 'not'} a shuffled gist"
        texts.append(text + ".")
    return Claim(
        f"The gist start {gain}",
        "stated, with no number",
        " ".join(texts),
        f"At some limited budget and in every seed, its {measure.replace('_', ' ')} beats that of "
        f"all four other starts by {margin:g}. Partly: of two.",
        verdict(fully=bool(wins.max() == len(rivals)), partly=bool(wins.max() >= 2)),
    )


def _principal_components(seeds: list[SeedFindings]) -> Claim:
    shares = np.array([seed.summary["explained"] for seed in seeds])
    miss = np.abs(shares - 0.95).max()
    return Claim(
        "50 principal components hold most of the gist spectrogram's variance",
        "about 95%",
        spread(shares, ".1%"),
        "Within 2 points. Partly: within 5.",
        verdict(fully=miss <= 0.02, partly=miss <= 0.05),
    )


def _pitch_units(findings: Findings) -> list[Claim]:
    units = [seed.units for seed in findings.seeds]
    size = units[0].sizes["density_component"]
    harmonic, first, second = np.array([list(count_kinds(u).values()) for u in units]).T
    false = [sum(count_kinds(u).values()) for us in findings.noise_units.values() for u in us]
    clean = max(false, default=0) <= MOST_IN_NOISE * size
    in_noise = f"pitch units in noise: {spread(false, '.2g')}" if false else "noise not tested"
    rates = [u.rate.values[u.kind.isin(KINDS)] for u in units]
    in_range = [np.mean((r >= 90) & (r <= 250)) if r.size else 0.0 for r in rates]
    found = np.concatenate(rates)
    return [
        Claim(
            "A share of the density components is harmonic",
            "about a quarter",
            f"{spread(harmonic / size, '.0%')}; {in_noise}",
            "From a sixth to a third on average, with at most 4% pitch units in noise. Partly: at "
            "least two in every seed.",
            verdict(
                fully=clean and 1 / 6 <= harmonic.mean() / size <= 1 / 3,
                partly=clean and harmonic.min() >= 2,
            ),
        ),
        Claim(
            "Both types of AM unit occur",
            "type I and type II",
            f"type I: {spread(first, '.2g')}; type II: {spread(second, '.2g')}",
            "Both in every seed, with the same noise control. Partly: one or other in every seed.",
            verdict(
                fully=clean and min(first.min(), second.min()) > 0,
                partly=clean and (first + second).min() > 0,
            ),
        ),
        Claim(
            "The pitch units' fundamentals lie in the range of voices",
            "90 to 250 Hz",
            f"{spread(in_range, '.0%')} do; all lie from {found.min():.0f} to {found.max():.0f} Hz"
            if found.size
            else "no pitch units",
            "90% of them on average, in a search from 60 to 400 Hz. Partly: half.",
            verdict(fully=bool(np.mean(in_range) >= 0.9), partly=bool(np.mean(in_range) >= 0.5)),
        ),
    ]


def _modulation(findings: Findings) -> list[Claim]:
    seeds, budget = findings.seeds, findings.outcomes[0].arm.budget
    limited = [
        (centres_of_mass(component_modulation(outcome.model)).spectral < 0.9).mean()
        for outcome in findings.outcomes
        if (outcome.arm.start, outcome.arm.budget) == (GIST, budget)
    ]
    under = np.array([(seed.centres.spectral < 0.9).mean() for seed in seeds])
    narrow = np.array([(seed.narrow_centres.spectral < 0.9).mean() for seed in seeds])
    top = [seed.centres > seed.centres.quantile(2 / 3) for seed in seeds]
    joint = np.array([(high.spectral & high.temporal).mean() for high in top])
    return [
        Claim(
            "Centres of mass have a low spectral modulation",
            "under 0.9 cycles/kHz",
            f"{spread(under, '.0%')} lie under it; {spread(narrow, '.0%')} with a spectrogram "
            f"whose filters are half as wide; {spread(np.array(limited), '.0%')} when learned from "
            f"the gist in {budget} steps",
            "90% of them on average. Partly: half.",
            verdict(fully=under.mean() >= 0.9, partly=under.mean() >= 0.5),
        ),
        Claim(
            "High spectral and high temporal modulation do not go together",
            "a star-shaped pattern",
            f"{spread(joint, '.0%')} lie in the top third of both; independence gives 11%",
            "At most half of what independence gives, in every seed. Partly: less on average.",
            verdict(fully=joint.max() <= 1 / 18, partly=joint.mean() < 1 / 9),
        ),
    ]


def _phones(seeds: list[SeedFindings]) -> list[Claim]:
    clusters = "v clusters phones better than u and waveforms do", "shown in its figure 3"
    neighbours = "The LLE's neighbour count does not matter", "stated, with no number"
    rules = (
        "Held-out accuracy in the LLE plane (the median over neighbour counts) is higher for v in "
        "every seed. Partly: only before the embedding.",
        "From 5 to 80 neighbours, v's accuracy moves by at most 5 points on average. Partly: 15.",
    )
    scored = [seed.phones for seed in seeds if seed.phones is not None]
    if not scored:
        return [
            Claim(*claim, "too few phone labels", rule, "not tested")
            for claim, rule in zip((clusters, neighbours), rules, strict=True)
        ]
    phones = xr.concat(
        [p[["embedded", "full"]].drop_vars("phone", errors="ignore") for p in scored], "seed"
    )
    embedded, names = phones.embedded.median("neighbours"), ("v", "u", "waveform")

    def v_is_best(accuracy: xr.DataArray) -> bool:
        others = accuracy.sel(representation=list(names[1:]))
        return bool((accuracy.sel(representation="v") > others).all())

    shown = [f"{n} {spread(embedded.sel(representation=n).values, '.0%')}" for n in names]
    moves = np.ptp(phones.embedded.sel(representation="v").values, axis=1)
    return [
        Claim(
            *clusters,
            f"{', '.join(shown)}; chance is {scored[0].chance:.0%}",
            rules[0],
            verdict(fully=v_is_best(embedded), partly=v_is_best(phones.full)),
        ),
        Claim(
            *neighbours,
            f"v's accuracy moves by {spread(100 * moves, '.0f')} points",
            rules[1],
            verdict(fully=moves.mean() <= 0.05, partly=moves.mean() <= 0.15),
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
        "Partly: under half of one of them.",
        verdict(fully=ratios.max() < 0.5, partly=ratios.min(axis=0).max() < 0.5),
    )
