"""The replication of the paper, as one report."""

import os
from pathlib import Path
from typing import Any, Literal

import numpy as np
import xarray as xr

from ...inference.arguments import check_choice, check_range
from ...inference.coding.encoding import converged_v
from ...inference.learning.settings import resolve_settings
from ...inference.runtime.heap import trim_heap
from ...inference.runtime.threads import one_blas_thread
from ...models import FittedModel
from ...models.outputs import check_writable
from ...sound import Audio, Speakers, sample_folder
from ..listening import denoise_recording, draw_sound, reconstruct
from ..measures.modulation import PAPER_BOUND, centres_of_mass, component_modulation
from ..measures.phones import embed, representations
from ..measures.pitch_criteria import KINDS, count_kinds
from ..plots import code_plots, component_plots
from ..plots.figures import budget_name
from ..reports.claims import REPRODUCED, Claim, hertz, spread, tally
from ..reports.page import Report
from . import study_plots
from .claims import GIST_GAINS, paper_claims, perfect_start
from .findings import EXTENTS, GIST, Findings, find
from .planted import MIMICS, RATE_FOUND
from .study import PAPER_STARTS, Outcome, Source, outcome_table, start_name

COUNTED = {kind: f"{kind[0].upper()}{kind[1:]}" for kind in KINDS} | {"residue": "Residue"}
STUDY_COLUMNS = {
    "power_at_centres_db": "Speech power at centres (dB)",
    "divergence": "Divergence from speech (bits)",
    "redundancy": "Redundancy",
    "usage": "Mean usage",
    "in_use": "Components in use",
    "sparseness": "Sparseness",
    "steps": "Steps from its own start",
    "steps_from_gist": "Steps from the mapped gist",
    "objective": "Eq. 14 (nats)",
    "effective_rank": "Effective rank",
} | COUNTED


@one_blas_thread()
def reproduce(
    audio: Audio | None,
    folder: str | os.PathLike,
    *,
    model: FittedModel | None = None,
    extent: Literal["quick", "default", "full"] = "default",
    labelled: Audio | None = None,
    held_out: Audio | None = None,
    channel: int | None = None,
    speakers: Speakers | None = None,
    tier: str | None = None,
    progress: bool = True,
    **settings: Any,
) -> Path:
    """Write `report.html`, its figures, `results.json` and `model.nc`. Return the report's path.

    Args:
        audio: The speech. With None, the sample that ships with denscomp.
        folder: Where to write. Finished fits are kept in `folder/fits`, so a stopped run resumes.
        model: A model to analyse in place of learning one. The study shares its A.
        extent: How much of the study to run. The report says what was left out.
        labelled: Speech with phone labels beside it. By default, any labels beside `audio`.
        held_out: As for `fit`.
        channel: As for `fit`.
        speakers: As for `fit`.
        tier: The phone tier of TextGrids.
        progress: Whether to show progress bars.
        **settings: Any field of `Settings`.
    """
    check_choice("extent", extent, tuple(EXTENTS))
    chosen = resolve_settings(EXTENTS[extent].settings | settings, model)
    check_range("n_density", chosen.n_density, 1)
    report = Report("Replication of Bumbacher & Ming's pitch-sensitive components", folder)
    check_writable(Path(folder) / "model.nc")
    speech = sample_folder() if audio is None else audio
    source = Source(speech, chosen, held_out, model.front_end if model else None, channel, speakers)
    findings = find(source, Path(folder) / "fits", extent, model, labelled, tier, progress)

    claims = paper_claims(findings)
    report.about(findings.seeds[0].model, learned_here=model is None)
    report.summary(
        _found(findings, claims),
        "Look first at figure 1, whose last two rows are the pitch units, and then at figure 5, "
        "where a residue unit's two tuning curves peak together.",
    )
    report.heading("The claims")
    report.claims(claims)
    _scope(report, findings, given=model is not None)
    for section in (_components, _pitch, _starts, _positives, _phones, _path, _hear, _learning):
        trim_heap()
        section(report, findings)
    report.attach("model.nc", findings.seeds[0].model.save)
    return report.write(
        {
            "claims": claims,
            "extent": extent,
            "left_out": EXTENTS[extent].left_out,
            "settings": chosen,
            "data": findings.data,
            "seeds": [
                {key: value for key, value in seed._asdict().items() if key != "model"}
                | {"phones": seed.phones and seed.phones[["embedded", "full"]]}
                for seed in findings.seeds
            ],
            "study": outcome_table(findings.outcomes),
            "nulls": findings.null_units,
            "planted_positives": [row._asdict() for row in findings.positives],
            "perfect_start": perfect_start(outcome_table(findings.outcomes)),
            "planted": findings.planted,
            "stability": findings.stability,
            "explained_by_context_frames": findings.explained_by_context,
        }
    )


def _found(findings: Findings, claims: list[Claim]) -> list[str]:
    counts = [count_kinds(seed.units) for seed in findings.seeds]
    harmonic, residue = (spread([c[kind] for c in counts], ".2g") for kind in (KINDS[0], "residue"))
    am = spread([c[KINDS[1]] + c[KINDS[2]] for c in counts], ".2g")
    nulls = [int(u.residue.sum()) for group in findings.null_units.values() for u in group]
    gains = [claim for claim in claims if claim.claim.removeprefix("The gist start ") in GIST_GAINS]
    under = xr.concat([(s.centres.spectral < PAPER_BOUND) for s in findings.seeds], "seed")
    under = under.mean(["seed", "density_component"]).values
    return [
        tally(claims),
        f"Of {findings.seeds[0].model.n_density} density components, {harmonic} are harmonic and "
        f"{am} amplitude-modulated (AM).",
        f"Units that answer both a pure tone and a residue of the same f0: {residue}, against at "
        f"most {max(nulls)} in a null model.",
        f"Of the {len(gains)} gains claimed for the gist start, "
        f"{sum(claim.verdict == REPRODUCED for claim in gains)} hold against the other starts and "
        "the controls.",
        f"From {under.min():.0%} to {under.max():.0%} of the components' centres of mass lie under "
        f"{PAPER_BOUND} cycles/kHz, by the width of the spectrogram's filters.",
    ]


def _scope(report: Report, findings: Findings, given: bool) -> None:
    train, held = findings.data["train"], findings.data["held_out"]
    report.text(
        f"The study learned from {train['segments']:,} segments of {train['recordings']} "
        f"recordings by {train['speakers']} speakers, and is scored on {held['recordings']} "
        "held-out recordings. Brackets give the range over seeds."
        + (" The main model was given, and may have learned from those recordings." * given)
    )
    if left_out := EXTENTS[findings.extent].left_out:
        report.text(f"Verdicts from one seed are provisional. This run left out {left_out}.")
    report.text(
        "The paper used TIMIT, which is licensed, and which neither ships with denscomp nor lies "
        "behind its published results. If you have it, this runs the whole study on it:"
    )
    report.command("denscomp reproduce TIMIT/TRAIN --held-out TIMIT/TEST --full -o out")


def _components(report: Report, findings: Findings) -> None:
    model, units = findings.seeds[0].model, findings.seeds[0].units
    report.heading("Figure 1: density components")
    panels = component_plots.figure1_panels(model, units)
    report.figure(
        "figure1",
        component_plots.plot_density_components(model, panels, units=units),
        "Each panel is a column of B, and each ellipse a sparse component. Red ones grow together "
        "as blue ones shrink, and green ones stay; the overall sign is arbitrary. First come units "
        "with no pitch, at even steps from temporal to spectral modulation; then harmonic units, "
        "at even steps in f0; and last the most modulated AM units.",
    )
    report.figure(
        "all_components",
        component_plots.plot_density_components(model, units=units),
        "All of them, from spectral modulation (horizontal stripes: harmonics and formants) to "
        "temporal modulation (vertical stripes).",
    )


def _pitch(report: Report, findings: Findings) -> None:
    model, units = findings.seeds[0].model, findings.seeds[0].units
    report.heading("Figure 5: units that answer a tone and a residue")
    if shown := component_plots.figure5_panels(units):
        report.figure(
            "figure5",
            component_plots.plot_am_units(model, units, shown),
            "The first seed's most modulated AM units, residue units first. Dotted lines mark the "
            "crests of the stripes, and their rate. In the middle are the two lasting sparse "
            "components under 300 Hz with the largest weights, signed to add up at the crests. "
            "Below, a residue unit's two tuning curves peak within three semitones of each other.",
        )
    else:
        report.text("This model has no AM unit, so there is no figure 5.")
    groups = {"speech": [seed.units for seed in findings.seeds]} | findings.null_units
    report.table(
        ["Model", *COUNTED.values()],
        [
            [name, *(spread([count_kinds(u)[kind] for u in group], ".2g") for kind in COUNTED)]
            for name, group in groups.items()
        ],
        "Pitch units by their weights, and residue units by their responses. Noise and a shuffled "
        "B should give next to none. Scrambled speech keeps its harmonics, and loses its pulses.",
    )
    outcomes = {"planted": "Number"} | COUNTED | {RATE_FOUND: "Rate within 10%"}
    report.table(
        ["Planted", *outcomes.values()],
        [[kind, *(counts[o] for o in outcomes)] for kind, counts in findings.planted.items()],
        "The same tests on components planted over this model's A, with 30% of their energy in "
        f"noise. The last {len(MIMICS)} kinds have no pitch, and only type II is a residue unit.",
    )
    scores, units = findings.stability, findings.seeds[0].units
    report.table(
        [
            "Component",
            "Kind, by its weights",
            "Their rate (Hz)",
            "Share of energy",
            "Best envelope rate (Hz)",
            "Best pure tone (Hz)",
            "Residue unit",
            "Stability",
        ],
        [
            [
                unit.Index,
                unit.kind,
                hertz(unit.rate),
                f"{unit.share:.2f}",
                hertz(unit.envelope_rate),
                hertz(unit.tone_rate),
                "yes" * unit.residue,
                "needs several seeds" if scores is None else f"{scores[unit.Index]:.2f}",
            ]
            for unit in units.to_dataframe().sort_values(["kind", "rate"]).itertuples()
            if unit.kind != "none" or unit.residue
        ],
        "The first seed's pitch units. Stability is the correlation of a component's coefficient "
        "with its partner's in the other seeds"
        + ("." if scores is None else f": {spread(scores)} over all components."),
    )


def _starts(report: Report, findings: Findings) -> None:
    report.heading("Figure 2 and the initialisation study")
    first = findings.outcomes[0].arm
    centres = {
        start_name(outcome.arm.start): centres_of_mass(component_modulation(outcome.model))
        for outcome in findings.outcomes
        if (outcome.arm.seed, outcome.arm.budget) == (first.seed, first.budget)
        and outcome.arm.start in PAPER_STARTS
    }
    report.figure(
        "figure2",
        study_plots.plot_modulation_centres(findings.speech, centres, reference=start_name(GIST)),
        "Centres of mass of the components' modulation spectra, over that of held-out speech, for "
        f"models learned with {first.budget} steps from each start. If the gist matters, the "
        "squares lie on darker ground than the dots. The dotted line is the paper's bound.",
    )
    table = outcome_table(findings.outcomes)
    report.figure(
        "study",
        study_plots.plot_study(table.isel(arm=table.variant == "")),
        "Every arm, scored at convergence. Arrows point to better. Eq. 14 is convex, so the starts "
        "should meet as the budget grows.",
    )
    groups: dict[tuple[str, str], list[Outcome]] = {}
    for outcome in sorted(findings.outcomes, key=lambda o: o.arm.budget or np.inf):
        key = budget_name(outcome.arm.budget), outcome.arm.variant or start_name(outcome.arm.start)
        groups.setdefault(key, []).append(outcome)
    report.table(
        ["Budget", "Start, or change", *STUDY_COLUMNS.values()],
        [
            [*key, *(f"{np.mean([o.measures[m] for o in group]):.3g}" for m in STUDY_COLUMNS)]
            for key, group in groups.items()
        ],
        "Means over seeds. Steps count conjugate gradient to within one nat, from the arm's own "
        "start and from the gist after it is mapped to v.",
    )


def _positives(report: Report, findings: Findings) -> None:
    report.heading("Could each measure have seen the effect?")
    report.table(
        ["Measure", "Planted with the effect; or without", "With", "Without"],
        [[*row[:2], f"{row.present:.2f}", f"{row.absent:.2f}"] for row in findings.positives],
        "Ripples are planted as components over this model's A, with 30% of their energy in noise. "
        "Where the two values are alike, the measure tells little.",
    )
    if gains := perfect_start(outcome_table(findings.outcomes)):
        report.table(
            ["A start at the optimum itself", "Verdict"],
            gains.items(),
            "The converged arm stands for a perfect gist, and meets each rule against the arms of "
            "the smallest budget. Where it fails too, a better start does not show in it.",
        )


def _phones(report: Report, findings: Findings) -> None:
    model, phones = findings.seeds[0].model, findings.seeds[0].phones
    report.heading("Figure 3: phones")
    report.text(findings.label_note)
    excerpt = findings.long_excerpt
    positions = {name: embed(points) for name, points in representations(model, excerpt).items()}
    report.figure(
        "figure3",
        code_plots.plot_embeddings(positions, excerpt),
        "Locally linear embeddings of windows that slide over 0.3 s of speech, as in the paper. A "
        "code that ignores phase lays the phones out along a path, and one that follows it loops.",
    )
    if phones is None:
        return
    names = phones.representation.values
    report.figure(
        "figure3_pooled",
        code_plots.plot_embeddings(dict(zip(names, phones.position.values, strict=True)), phones),
        "The harder test: separate segments of the commonest phones, from many recordings. Look "
        "for patches of one colour.",
    )
    report.table(
        ["", *(f"LLE, {count} neighbours" for count in phones.neighbours.values), "No embedding"],
        [
            [name, *(f"{accuracy:.0%}" for accuracy in (*embedded, full))]
            for name, embedded, full in zip(
                names, phones.embedded.values, phones.full.values, strict=True
            )
        ],
        f"Accuracy on other recordings than the classifier's. Chance is {phones.chance:.0%}.",
    )


def _path(report: Report, findings: Findings) -> None:
    first, excerpt = findings.seeds[0], findings.excerpt
    v = converged_v(first.model, excerpt)
    report.heading("Figure 4: the code in time")
    report.figure(
        "figure4",
        code_plots.plot_trajectory(excerpt, v),
        "The three most varying coefficients, as the window slides one sample at a time over the "
        "sound at the right. A smooth code moves in small steps, so the colours stay in order.",
    )
    report.image(
        "figure4.gif",
        code_plots.animate_trajectory(excerpt, v),
        "The same, one sample a frame. Roughness, from 0 for smooth to 1 for white noise: "
        + ", ".join(f"{name} {value:.2f}" for name, value in first.roughness.items())
        + ".",
    )


def _hear(report: Report, findings: Findings) -> None:
    model, units = findings.seeds[0].model, findings.seeds[0].units
    clean = findings.sentence
    noise = float(clean.std() * 10 ** (-5 / 20))
    noisy = clean + noise * np.random.default_rng(0).standard_normal(len(clean))
    report.heading("Hear it")
    report.sounds(
        {
            "original": clean,
            "rebuilt from u": reconstruct(model, (clean, model.rate)),
            "in white noise at 5 dB": noisy,
            "denoised": denoise_recording(model, (noisy, model.rate), noise),
        },
        model.rate,
        "Held-out speech, put back together by overlap-add.",
    )
    harmonic = np.flatnonzero(units.kind == KINDS[0])
    sounds = {"no unit turned up": draw_sound(model, level=1)}
    for j in harmonic[np.argsort(-units.share.values[harmonic])[:3]]:
        for value in (4, -4):
            sounds[f"component {j} ({units.rate.values[j]:.0f} Hz) at {value:+}"] = draw_sound(
                model, j, value, level=1
            )
    report.sounds(
        {label: sound / sound.std() for label, sound in sounds.items()},
        model.rate,
        "Sound drawn with one harmonic unit turned up, at equal RMS. One sign puts the energy on "
        "its harmonics, and the other between them.",
    )


def _learning(report: Report, findings: Findings) -> None:
    model = findings.seeds[0].model
    report.heading("Learning")
    report.figure(
        "sparse_components",
        component_plots.plot_sparse_components(model),
        "The columns of A. Each should be narrow in frequency or short in time, so that the dots "
        "follow the axes. Those that are both long and wide are stacks of harmonics.",
    )
    report.figure(
        "learning_curves",
        component_plots.plot_learning_curves(model),
        "The objective on held-out speech, in each phase. Each curve should fall and level off.",
    )
    summaries = [
        seed.summary | seed.model.provenance.get("start_objectives", {}) for seed in findings.seeds
    ]
    labels = {
        "effective_rank": "Effective rank of B",
        "in_use": "Density components in use",
        "objective": "Eq. 14 at convergence, nats a segment",
        "objective_of_random_B": "The same for a random B of the same norms",
        "gist": "Eq. 14 at the gist start, quiet segments included",
        "zero": "The same at zero",
        "shuffled-gist": "The same at a shuffled gist",
    }
    rows = [
        [label, spread([s[key] for s in summaries], ".1f")]
        for key, label in labels.items()
        if key in summaries[0]
    ]
    report.table(["On held-out speech", ""], rows)
