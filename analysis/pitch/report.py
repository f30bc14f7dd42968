"""The pitch tests, as one report."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from ...models import FittedModel
from ...sound import Audio
from ...sound.stimuli import RATE, STIMULI, stimulus
from ..measures.phase_responses import MASKER_DB
from ..measures.pitch_criteria import KINDS, count_kinds
from ..reports.claims import hertz
from ..reports.page import Report
from .estimators import LINEAR, SPECTRUM, WHOLE
from .hearing import CLASSIC, LISTENERS
from .plots import plot_f0_errors, plot_f0_invariance, plot_f0_tuning, plot_pitch_heard
from .responses import INVARIANT, REFERENCE, SWING_REFERENCE, count_invariant
from .study import QUIET, YIN, PitchStudy, study_pitch

PLAYED_F0 = 150.0


def pitch_report(
    model: FittedModel,
    audio: Audio,
    held_out: Audio,
    folder: str | os.PathLike,
    *,
    channel: int | None = None,
    seed: int = 0,
) -> Path:
    """Fit f0 readouts to the speech in `audio`, and test them on `held_out` and on stimuli.

    `held_out` is scored against each recording's `STEM.f0.csv` (`time_s,f0_hz`, with 0 where it is
    unvoiced). If none has one, it is scored against a tracker, which is not ground truth.
    """
    report = Report("Pitch phenomena", folder)
    report.about(model)
    study = study_pitch(model, audio, held_out, channel, seed)
    report.summary(
        _found(study),
        "Look first at the tuning curves, where a diagonal is a map of f0, and then at the table "
        "of what is heard, across the readouts that lack a group of units.",
    )
    report.text(
        f"The readouts learned from {study.training_segments:,} voiced segments of speech, "
        "filtered and in noise, with a tracker's labels. None has met a stimulus. Every estimator "
        f"sees {1000 * len(model.A) / model.rate:g} ms at a time."
    )
    if study.tuning is not None:
        _add_tuning(report, study.tuning)
    _add_stimuli(report, study.heard, study.heard_at_high_f0)
    _add_speech(report, study)
    if study.tuning is not None and study.units is not None:
        _add_units(report, study.units, study.tuning)

    results: dict[str, Any] = vars(study) | {"seed": seed}
    for name in ("heard", "heard_at_high_f0"):
        results[name] = results[name].drop_vars(["ratio", "pooled_ratio"])
    if study.has_references:
        percents = {noise: _percents(errors.gross_error) for noise, errors in study.errors.items()}
        results |= {"reference_errors": percents.pop(QUIET), "reference_errors_in_noise": percents}
    return report.write(results)


def _percents(shares: xr.DataArray) -> dict[str, float]:
    return dict(zip(shares.estimator.values.tolist(), 100 * shares.values, strict=True))


def _found(study: PitchStudy) -> list[str]:
    pooled = study.heard.pooled_agreement.mean("level_db")

    def heard_by(estimator: str) -> str:
        own = pooled.sel(estimator=estimator)
        return ", ".join(f"{name} {own.sel(stimulus=name).item():.0%}" for name in CLASSIC)

    def errors_of(estimator: str) -> str:
        shares = {n: e.gross_error.sel(estimator=estimator).item() for n, e in study.errors.items()}
        return ", ".join(f"{share:.1%} {noise}" for noise, share in shares.items())

    units = "The model has no density components, so its readout can only guess."
    if study.units is not None:
        counts = count_kinds(study.units)
        units = (
            f"Of {study.units.kind.size} density components, {counts[KINDS[0]]} are harmonic and "
            f"{counts[KINDS[1]] + counts[KINDS[2]]} amplitude-modulated (AM); {counts['residue']} "
            "answer both a pure tone and a residue of the same f0."
        )
    classic = pooled.sel(stimulus=list(CLASSIC))
    losses = []
    for name in (name for name in pooled.estimator.values if " without " in name):
        lost = classic.sel(estimator=WHOLE) - classic.sel(estimator=name)
        worst = f"{100 * lost.max().item():.0f} points, on {lost.idxmax().item()}"
        losses.append(f"{name.removeprefix('v ')}, {worst if lost.max() > 0 else 'none'}")
    truth = "the reference f0" if study.has_references else "a tracker, which is not ground truth"
    return [
        units,
        f"In 200 ms a readout of v hears the pitch of: {heard_by(WHOLE)}. Noise, which has none, "
        f"scores {pooled.sel(estimator=WHOLE, stimulus='noise').item():.0%}.",
        f"The same readout of the log spectrum: {heard_by(SPECTRUM)}.",
        f"The readout's largest loss: {'; '.join(losses)}."
        if losses
        else "It has no pitch unit to leave out.",
        f"Against {truth}, v's gross errors on speech are {errors_of(WHOLE)}. YIN's, at its best, "
        f"are {errors_of(YIN)}.",
    ]


def _add_tuning(report: Report, tuning: xr.Dataset) -> None:
    report.heading("Tuning of the density components")
    report.figure(
        "pitch_tuning",
        plot_f0_tuning(tuning),
        "Each row is one unit. Above: the mean of v over the stimulus's phase, signed so "
        "that its best f0 is a peak. Below: its swing, the standard deviation that is locked to "
        f"that phase. A masker lies {-MASKER_DB:g} dB under each stimulus. Units that code pitch "
        "itself repeat the first panel in the others.",
    )
    report.figure(
        "pitch_invariance",
        plot_f0_invariance(tuning),
        "One dot for each tuned component. Right of the dotted line, it keeps its tuning.",
    )

    def cell(condition: str, swing: bool) -> str:
        if condition == (SWING_REFERENCE if swing else REFERENCE):
            return "the reference"
        return "{} ({:.1f})".format(*count_invariant(tuning, condition, swing=swing))

    report.table(
        [
            "Condition",
            f"Of {tuning.tuned.sum().item()} tuned by their mean",
            f"Of {tuning.swing_tuned.sum().item()} tuned by their swing",
        ],
        [[name, cell(name, False), cell(name, True)] for name in tuning.condition.values],
        f"The units whose curve correlates above {INVARIANT} with their reference curve. In "
        "brackets is chance: the same count against another tuned unit's reference curve.",
    )


def _add_stimuli(report: Report, heard: xr.Dataset, high: xr.Dataset) -> None:
    def row(own: xr.Dataset) -> list[str]:
        name, whole = own.stimulus.item(), own.sel(estimator=WHOLE)
        percept = LISTENERS[name]
        pooled, single = (own[n].mean("level_db").values for n in ("pooled_agreement", "agreement"))
        return [
            name,
            percept.words + (f" ({percept.source})" if percept.source else ""),
            f"{whole.median_ratio.item():.2f}",
            f"{100 * whole.chance.item():.0f}",
            *(
                f"{100 * a:.0f}\N{NO-BREAK SPACE}({100 * b:.0f})"
                for a, b in zip(pooled, single, strict=True)
            ),
        ]

    levels = ", ".join(f"{level:g}" for level in heard.level_db.values)
    report.heading("What is heard in the stimuli")
    report.text(
        "The tables give the per cent of 200 ms trials heard within a semitone and a half of "
        f"listeners, and in brackets that of single segments, at {levels} dB against speech. The "
        "shifts are under a semitone, so read them from the median. The transposed tone's carrier "
        "is under 3.5 kHz, where listeners were tested at 4 kHz and above. YIN is here in its "
        "plain form, and is not tuned for these sounds."
    )
    header = ["Stimulus", "Listeners hear", "v hears (median, in f0)", "Chance for v"]
    for pitches in (heard, high):
        report.table(
            [*header, *pitches.estimator.values],
            (row(pitches.sel(stimulus=name)) for name in pitches.stimulus),
            f"f0 from {pitches.f0[0].item():.0f} to {pitches.f0[-1].item():.0f} Hz.",
        )
    drawn = [n for n in heard.estimator.values if n not in (LINEAR, YIN) and " other " not in n]
    report.figure(
        "pitch_heard",
        plot_pitch_heard(heard.sel(estimator=drawn)),
        "The first table's trials. A dark cell in the ring is the pitch that listeners hear.",
    )
    ramps = np.interp(np.arange(RATE // 2), [0, 160, RATE // 2 - 160, RATE // 2], [0, 1, 1, 0])
    sounds = {name: stimulus(name, PLAYED_F0)[0] * ramps for name in STIMULI}
    report.sounds(sounds, RATE, f"The stimuli at {PLAYED_F0:g} Hz and one level, with 20 ms ramps.")


def _add_speech(report: Report, study: PitchStudy) -> None:
    quiet = study.errors[QUIET]

    def cell(scores: xr.Dataset, name: str) -> str:
        row = scores.sel(estimator=name)
        share, spread = 100 * row.gross_error.item(), 100 * row.standard_error.item()
        return f"{share:.2f}" + (f" ± {spread:.2f}" if np.isfinite(spread) else "")

    truth = (
        "the reference f0 beside each recording"
        if study.has_references
        else "a tracker's f0, since no recording has a .f0.csv beside it. The tracker is YIN on "
        "longer frames, and labels only clear voicing, so this ranks nothing"
    )
    report.heading("f0 in speech")
    report.table(
        ["Estimator", *(noise.replace("at", "At").replace("in", "In") for noise in study.errors)],
        (
            [name, *(cell(scores, name) for scores in study.errors.values())]
            for name in quiet.estimator.values
        ),
        f"The per cent of estimates that lie over 20% from {truth}. Errors are standard errors "
        f"over speakers ({quiet.sizes['speaker']}; {quiet.segments.sum().item():,} segments). The "
        "noise is white. YIN's settings are the best on this very speech, in each noise.",
    )
    peers = [name for name in quiet.estimator.values if name.startswith(YIN)]
    report.table(
        ["Noise", *peers],
        ([noise, *own.setting.sel(estimator=peers).values] for noise, own in study.errors.items()),
        "The settings that YIN took.",
    )
    report.figure(
        "pitch_errors",
        plot_f0_errors(quiet.sel(estimator=[WHOLE, SPECTRUM, *peers])),
        "Gross errors in quiet. See the ends of the range: low voices fit under two periods in a "
        "segment, and rare f0 give a readout little to learn from.",
    )


def _add_units(report: Report, units: xr.Dataset, tuning: xr.Dataset) -> None:
    best = tuning.best_f0.where(tuning.tuned)
    rates = np.transpose([units.rate, best, units.envelope_rate, units.tone_rate])
    report.heading("The pitch units")
    report.table(
        [
            "Component",
            "Kind, by its weights",
            "Their rate (Hz)",
            "Best f0 of its mean (Hz)",
            "Best envelope rate (Hz)",
            "Best pure tone (Hz)",
            "Residue unit",
        ],
        (
            [j, units.kind.values[j], *map(hertz, own), "yes" * bool(units.residue[j])]
            for j, own in enumerate(rates)
            if np.isfinite(own[:3]).any()
        ),
        "Every component that is periodic in its weights or tuned to f0. A cell is empty where the "
        "curve has no clear peak.",
    )
