"""The pitch tests, from speech to a report."""

import os
from pathlib import Path

import numpy as np
import xarray as xr

from ...models import FittedModel
from ...sound import Audio, InputError
from ...sound.resynthesis import Utterance, resynthesise, track_f0
from ...sound.stimuli import RATE, STIMULI, stimulus
from ..reports.page import Report
from .estimators import FEATURES, remedies, tuned_readout, tuned_yin
from .hearing import HIGH_F0, HIGH_STIMULI, LISTENERS, pitch_heard
from .plots import plot_f0_errors, plot_f0_invariance, plot_f0_tuning, plot_pitch_heard
from .responses import INVARIANT, REFERENCE, REFERENCE_DB, count_invariant, f0_tuning
from .speech import Voiced, f0_errors, split_utterances, voiced_segments

PLAYED_F0 = 150.0
PLAYED_SECONDS = 4
PAPER_CONDITIONS = ("pure tone", "missing fundamental", "unresolved")


def pitch_report(
    model: FittedModel,
    audio: Audio,
    held_out: Audio,
    folder: str | os.PathLike,
    *,
    with_remedies: bool = False,
    channel: int | None = None,
    seed: int = 0,
) -> Path:
    """Fit f0 readouts to the speech in `audio`, and test them on `held_out` and on stimuli.

    Readouts learn from recordings, so they cannot learn any artefact of the resynthesis on which
    they are scored. `with_remedies` adds the attempts to improve the readout of v.
    """
    report = Report("Pitch phenomena", folder)
    report.about(model)
    known, unknown = (model.front_end.open(sound, channel=channel) for sound in (audio, held_out))
    files = [{r.origin for r in recordings if r.origin} for recordings in (known, unknown)]
    if both := files[0] & files[1]:
        raise InputError(f"{min(both)}: is both in the training speech and in the held-out speech")
    training, validation = split_utterances(track_f0(known, rate=model.rate))
    test = track_f0(unknown, rate=model.rate)

    def remade(utterances: list[Utterance]) -> Voiced:
        anew = [resynthesise(u, seed=seed + index) for index, u in enumerate(utterances)]
        return voiced_segments(model, anew)

    learned, checked = voiced_segments(model, training), remade(validation)
    estimators = {name: tuned_readout(model, learned, checked, f) for name, f in FEATURES.items()}
    estimators["YIN"] = tuned_yin(checked)
    tried = remedies(model, learned, remade(training), checked, seed) if with_remedies else {}
    speech = {"validation": checked, "test": remade(test), "recorded": voiced_segments(model, test)}
    errors = {name: f0_errors(estimators | tried, voiced) for name, voiced in speech.items()}
    heard = pitch_heard(model, estimators, seed=seed)
    high = pitch_heard(model, estimators, stimuli=HIGH_STIMULI, f0s=HIGH_F0, seed=seed)

    report.text(
        f"The readouts learned from {len(learned.f0):,} voiced segments of recorded speech, "
        f"labelled by a tracker. Every estimator sees {1000 * len(model.A) / model.rate:g} ms."
    )
    _add_speech(report, errors, list(estimators))
    example, played = test[0], slice(PLAYED_SECONDS * model.rate)
    pair = {"recorded": example, "resynthesised": resynthesise(example, seed=seed)}
    report.sounds({name: u.samples[played] for name, u in pair.items()}, model.rate, example.name)
    _add_stimuli(report, heard, high)
    results = {"training_segments": len(learned.f0), "errors": errors}
    for name, pitches in (("heard", heard), ("heard_at_high_f0", high)):
        results[name] = pitches.drop_vars("ratio")
    if model.n_density:
        results["tuning"] = tuning = f0_tuning(model, seed=seed)
        _add_tuning(report, tuning)
    return report.write(results | {"seed": seed})


def _add_speech(report: Report, errors: dict[str, xr.Dataset], plotted: list[str]) -> None:
    test, recorded = errors["test"], errors["recorded"]

    def cell(scores: xr.Dataset, name: str) -> str:
        row = scores.sel(estimator=name)
        share, spread = 100 * row.gross_error.item(), 100 * row.standard_error.item()
        return f"{share:.2f}" + (f" ± {spread:.2f}" if np.isfinite(spread) else "")

    report.heading("f0 in speech")
    report.table(
        ["Estimator", "Setting", "Validation", "Held out", "Held out, as recorded"],
        (
            [name, setting, *(cell(scores, name) for scores in errors.values())]
            for name, setting in zip(test.estimator.values, test.setting.values, strict=True)
        ),
        "Estimates over 20% from the true f0 of resynthesised speech, in per cent, with standard "
        f"errors over speakers (held out: {test.segments.sum().item():,} segments, speakers: "
        f"{test.speakers.item()}). The last column is disagreement with a tracker, which is YIN "
        "on longer frames and is not ground truth. No setting was tuned for it, so it shows "
        "that readouts carry over, and ranks nothing. The median excess kurtosis of whitened "
        f"segments, which sharp pulses raise, is {test.kurtosis.item():.2f} in the resynthesis "
        f"and {recorded.kurtosis.item():.2f} in the recordings.",
    )
    report.figure(
        "pitch_errors",
        plot_f0_errors(test.sel(estimator=plotted)),
        "Gross errors on held-out resynthesised speech. See the ends of the range: low voices "
        "fit under two periods in a segment, and rare f0 give a readout little to learn from.",
    )


def _add_stimuli(report: Report, heard: xr.Dataset, high: xr.Dataset) -> None:
    def row(own: xr.Dataset) -> list[str]:
        name = own.stimulus.item()
        percept = LISTENERS[name]
        return [
            name,
            percept.words + (f" ({percept.source})" if percept.source else ""),
            f"{own.median_ratio.sel(estimator='v').item():.2f}",
            ", ".join(f"{100 * share:.0f}" for share in own.agreement.sel(estimator="v").values),
            *(f"{100 * share:.0f}" for share in own.agreement.mean("level_db").values),
        ]

    levels = ", ".join(f"{level:g}" for level in heard.level_db.values)
    report.heading("What is heard in the stimuli")
    report.text(
        "The tables give the median pitch that the readout of v hears, then the per cent of "
        "segments heard within a semitone of listeners. Levels are relative to speech. Noise shows "
        "chance. The shifts are under a semitone, so read them from the median. The transposed "
        "tone's carrier is under 3.5 kHz, where listeners were tested at 4 kHz and above."
    )
    header = ["Stimulus", "Listeners", "v hears, in f0", f"v at {levels} dB"]
    for pitches in (heard, high):
        report.table(
            [*header, *pitches.estimator.values],
            (row(pitches.sel(stimulus=name)) for name in pitches.stimulus),
            f"f0 from {pitches.f0[0].item():.0f} to {pitches.f0[-1].item():.0f} Hz.",
        )
    report.figure(
        "pitch_heard",
        plot_pitch_heard(heard),
        "The first table in full. A dark cell in the ring is the pitch that listeners hear.",
    )
    ramps = np.interp(np.arange(RATE // 2), [0, 160, RATE // 2 - 160, RATE // 2], [0, 1, 1, 0])
    sounds = {name: stimulus(name, PLAYED_F0)[0] * ramps for name in STIMULI}
    report.sounds(sounds, RATE, f"The stimuli at {PLAYED_F0:g} Hz and one level, with 20 ms ramps.")


def _add_tuning(report: Report, tuning: xr.Dataset) -> None:
    changes = tuning.condition.drop_sel(condition=REFERENCE).values
    report.heading("Tuning of the density components")
    report.figure(
        "pitch_tuning",
        plot_f0_tuning(tuning),
        f"Mean v at {REFERENCE_DB:g} dB, each component signed so that its best f0 is a peak. "
        "Components that coded pitch itself would repeat the first panel in the others.",
    )
    report.figure(
        "pitch_invariance",
        plot_f0_invariance(tuning),
        "One dot for each tuned component. Right of the dotted lines, it keeps its tuning.",
    )
    report.table(
        ["Condition", "Keep their tuning", "Invert it"],
        [
            [" + ".join(conditions), *count_invariant(tuning, *conditions)]
            for conditions in [*zip(changes), PAPER_CONDITIONS[:2], PAPER_CONDITIONS]
        ],
        f"Of {tuning.tuned.sum().item()} tuned components, those whose curve correlates with that "
        f"for the {REFERENCE} above {INVARIANT}, and below −{INVARIANT}, which shows chance.",
    )
    kept = tuning.invariance.sel(condition=changes) > INVARIANT
    report.table(
        ["Component", "Best f0 (Hz)", "Variance explained by f0", "Keeps its tuning in"],
        (
            [j, f"{best:.0f}", f"{selectivity:.2f}", "; ".join(changes[kept.values[:, j]])]
            for j, (best, selectivity) in enumerate(
                zip(tuning.best_f0.values, tuning.selectivity.values, strict=True)
            )
        ),
        "A component is tuned if f0 explains over half of the variance of its single responses.",
    )
