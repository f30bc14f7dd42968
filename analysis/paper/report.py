"""The replication of the paper, as one report."""

import os
from pathlib import Path
from typing import Any, Literal

import numpy as np

from ...inference.arguments import check_choice, check_range
from ...inference.coding.encoding import converged_v
from ...inference.learning.settings import resolve_settings
from ...inference.runtime.threads import one_blas_thread
from ...models import FittedModel
from ...models.outputs import check_writable
from ...sound import Audio, Speakers, sample_folder
from ..listening import denoise_recording, draw_sound, reconstruct
from ..measures.modulation import centres_of_mass, component_modulation
from ..measures.phones import embed, representations
from ..measures.pitch_criteria import KINDS, count_kinds
from ..plots import code_plots, component_plots
from ..plots.figures import budget_name
from ..reports.claims import spread
from ..reports.page import Report
from . import study_plots
from .claims import paper_claims
from .findings import EXTENTS, GIST, Findings, find
from .study import PAPER_STARTS, Outcome, Source, outcome_table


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
    report.claims(claims)
    _scope(report, findings, given=model is not None)
    for section in (_components, _pitch, _starts, _phones, _path, _hear, _learning):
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
            "noise_controls": findings.noise_units,
            "planted": findings.planted,
            "stability": findings.stability,
            "explained_by_context_frames": findings.explained_by_context,
        }
    )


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
    first = findings.seeds[0]
    report.heading("Figure 1: density components")
    report.figure(
        "figure1",
        component_plots.plot_density_components(first.model, units=first.units),
        "Each panel is a column of B, and each ellipse a sparse component. Red ones grow together "
        "as blue ones shrink; the overall sign is arbitrary. Panels run from spectral modulation "
        "(horizontal stripes: harmonics and formants) to temporal modulation (vertical stripes).",
    )


def _pitch(report: Report, findings: Findings) -> None:
    richest = max(findings.seeds, key=lambda seed: count_kinds(seed.units)[KINDS[2]])
    model, units = richest.model, richest.units
    report.heading("Pitch units, and figure 5")
    second, first = (np.flatnonzero(units.kind == kind) for kind in KINDS[:0:-1])
    shown = [j for kind in (second, first) for j in kind[np.argsort(-units.share.values[kind])]]
    if shown:
        report.figure(
            "figure5",
            component_plots.plot_am_units(model, units, shown[:3]),
            f"From the seed with most type-II units: {len(second)}. Type I fills spare panels. "
            "Below each are its two strongest sparse components under 500 Hz, and their weighted "
            "sum. In a type-II unit these stand out, and share the rate of the stripes above.",
        )
    else:
        report.text("This model has no AM unit, so there is no figure 5.")
    groups = {"speech": [seed.units for seed in findings.seeds]} | findings.noise_units
    report.table(
        ["Learned on", *KINDS],
        [
            [name, *(spread([count_kinds(u)[kind] for u in group], ".2g") for kind in KINDS)]
            for name, group in groups.items()
        ],
        "Pitch units among the density components. Speech-shaped noise should give next to none.",
    )
    outcomes = [*KINDS, "none", "rate within 10%"]
    report.table(
        ["Planted", *outcomes],
        [[kind, *(counts[o] for o in outcomes)] for kind, counts in findings.planted.items()],
        "The same criteria on components planted over this model's A, with 30% of their energy "
        "in noise. Only the first three kinds have a pitch.",
    )
    scores, units = findings.stability, findings.seeds[0].units
    report.table(
        ["Component", "Kind", "Rate (Hz)", "Share of energy", "p", "Stability"],
        [
            [
                j,
                unit.kind.item(),
                f"{unit.rate:.0f}",
                f"{unit.share:.2f}",
                f"{unit.p:.3f}",
                "needs several seeds" if scores is None else f"{scores[j]:.2f}",
            ]
            for j in np.argsort(units.rate.values)[: int(units.rate.count())]
            for unit in [units.isel(density_component=j)]
        ],
        "The first seed's pitch units. Stability is the correlation of a component's coefficient "
        "with its partner's in the other seeds"
        + ("." if scores is None else f": {spread(scores)} over all components."),
    )


def _starts(report: Report, findings: Findings) -> None:
    report.heading("Figure 2 and the initialisation study")
    first = findings.outcomes[0].arm
    centres = {
        outcome.arm.start: centres_of_mass(component_modulation(outcome.model))
        for outcome in findings.outcomes
        if (outcome.arm.seed, outcome.arm.budget) == (first.seed, first.budget)
        and outcome.arm.start in PAPER_STARTS
    }
    report.figure(
        "figure2",
        study_plots.plot_modulation_centres(findings.speech, centres, reference=GIST),
        "Centres of mass of the components' modulation spectra, over that of held-out speech, for "
        f"models learned with {first.budget} steps from each start. If the gist matters, the "
        "squares lie on darker ground than the dots. The dotted line is the paper's bound.",
    )
    table = outcome_table(findings.outcomes)
    report.figure(
        "study",
        study_plots.plot_study(table.isel(arm=table.variant == "")),
        "Every arm, scored at convergence. Arrows point to better. Eq. 14 is convex, so the starts "
        "should meet as the budget grows. raw-gist is the paper's gist start.",
    )
    groups: dict[tuple[str, str], list[Outcome]] = {}
    for outcome in sorted(findings.outcomes, key=lambda o: o.arm.budget or np.inf):
        key = budget_name(outcome.arm.budget), outcome.arm.variant or outcome.arm.start
        groups.setdefault(key, []).append(outcome)
    measures = list(table.data_vars)
    report.table(
        ["Budget", "Arm", *(str(name).replace("_", " ") for name in measures)],
        [
            [*key, *(f"{np.mean([o.measures[str(m)] for o in group]):.3g}" for m in measures)]
            for key, group in groups.items()
        ],
        "Means over seeds. Steps count conjugate gradient to within one nat, from the arm's own "
        "start and from the gist after it is mapped to v.",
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
    sounds = {"v = 0": draw_sound(model, level=1)}
    for j in harmonic[np.argsort(-units.share.values[harmonic])[:3]]:
        for value in (4, -4):
            sounds[f"v[{j}] = {value} ({units.rate.values[j]:.0f} Hz)"] = draw_sound(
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
    rows += [
        [f"Variance in 50 principal components of {frames} frames", f"{share:.1%}"]
        for frames, share in findings.explained_by_context.items()
    ]
    report.table(["On held-out speech", ""], rows)
