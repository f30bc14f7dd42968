"""The report of a study of efficient codes."""

import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, get_args

import numpy as np

from ...models.fitted import fingerprint
from ...sound import Audio
from ..reports.claims import Claim, spread, tally
from ..reports.page import Report
from .claims import MIDDLE_HZ, cost_claim, distance_to_nerve
from .costs import fourier_basis, wavelet_basis
from .plots import plot_tilings, plot_tuning, plot_waveforms
from .study import FilterStudy, study_filters
from .tuning import CAT_NERVE, PowerLaw, Side, measure_tuning, waveforms_of


def report_filters(
    ensembles: Mapping[str, Audio], folder: str | os.PathLike, **options: Any
) -> Path:
    """Learn a code for each named ensemble, and write the report and the models. Return the page.

    `options` are `mixtures` (weights by ensemble), `seeds`, `other_balances`, `progress`, and those
    of `fit_linear`.
    """
    report = Report("Efficient codes of natural sounds", folder)
    return write_study(study_filters(ensembles, **options), report)


def write_study(study: FilterStudy, report: Report) -> Path:
    models = study.models[study.main_runs[0]]
    files = {
        name: f"model_{number}_{re.sub(r'[^A-Za-z0-9]+', '_', name)[:50]}.nc"
        for number, name in enumerate(models, 1)
    }
    claims = [*study.overall_claims(), cost_claim(study.costs)]
    report.about(*(model.as_model() for model in models.values()), learned_here=True)
    report.summary(
        _found(study, claims),
        "Look first at the filters' tuning, where a Fourier code rises along the diagonal and a "
        "wavelet code is level, and then at their waveforms.",
    )
    report.heading("Claims")
    report.text(
        "The claims are those of the lecture Auditory Coding I (Computational Perception "
        "15-485/785, 2008). The exponent is that of the filters' Q10dB against frequency. "
        f"The balance is by {study.main_runs[0].balance}, and ranges are over seeds."
    )
    report.claims(claims)
    _add_ensembles(report, study, files)
    for side in get_args(Side):
        _add_side(report, study, side)
    _add_costs(report, study)
    _add_sensitivity(report, study)

    for name, model in models.items():
        report.attach(files[name], model.save)
    runs = [
        {
            **run._asdict(),
            "side": side,
            "laws": {name: laws[0]._asdict() for name, laws in study.laws([run], side).items()},
            "claims": study.claims([run], side),
        }
        for side in get_args(Side)
        for run in study.models
    ]
    results = {
        "claims": claims,
        "ensembles": {
            name: {"weights": study.recipes[name], "file": files[name], **model.provenance}
            for name, model in models.items()
        },
        "tuning": {side: study.tunings[study.main_runs[0], side] for side in get_args(Side)},
        "costs": study.costs,
        "runs": runs,
    }
    return report.write(results)


def _found(study: FilterStudy, claims: list[Claim]) -> list[str]:
    laws = study.laws(study.main_runs)

    def listed(measure: Callable[[PowerLaw], Any], form: str) -> str:
        means = {name: np.mean(list(map(measure, runs))) for name, runs in laws.items()}
        found = [f"{name} {mean:{form}}" for name, mean in means.items() if np.isfinite(mean)]
        return ", ".join(found) or "no code has enough band-pass filters"

    saved = (f"{name} {float(own['excess'][1:].min()):.2f}" for name, own in study.costs.items())
    return [
        tally(claims),
        "The exponent of sharpness against frequency, which is 1 in a Fourier code and 0 in a "
        f"wavelet code: {listed(lambda law: law.slope, '.2f')}.",
        f"Sharpness (Q10dB) at 2 kHz: {listed(lambda law: law.at(MIDDLE_HZ), '.1f')}. The cat's "
        f"auditory nerve has {CAT_NERVE.at(MIDDLE_HZ):.1f}.",
        f"Distance to the nerve's tuning, in octaves of Q10dB: {listed(distance_to_nerve, '.2f')}.",
        f"Bits a sample saved over the best standard basis: {', '.join(saved)}.",
    ]


def _add_ensembles(report: Report, study: FilterStudy, files: dict[str, str]) -> None:
    report.heading("Ensembles")
    rows = [
        [
            name,
            ", ".join(f"{part}:{weight:g}" for part, weight in study.recipes[name].items()),
            *(
                "{segments:,} from {recordings} recordings".format(**part)
                for part in model.provenance["data"].values()
            ),
            spread(model.q),
            f"{files[name]} (digest {fingerprint(model.as_model())})",
        ]
        for name, model in study.models[study.main_runs[0]].items()
    ]
    header = [
        "Code",
        "Weights",
        "Segments learned from",
        "Held out",
        "Sources' shape",
        "Model file",
    ]
    report.table(header, rows, "Figures, costs and model files are those of the first seed.")


def _add_side(report: Report, study: FilterStudy, side: Side) -> None:
    models, tunings = study.models[study.main_runs[0]], study.tunings[study.main_runs[0], side]
    front_end = next(iter(models.values())).front_end
    size, rate, stem = front_end.window, front_end.rate, side.split()[0]
    laws = study.laws(study.main_runs, side)
    report.heading(f"The {side}")
    report.figure(
        f"{stem}_tuning",
        plot_tuning(tunings, {name: runs[0] for name, runs in laws.items()}),
        f"The band-pass {side}. Lines are median fits, and bands hold the middle half. A Fourier "
        "code rises with exponent 1, and a wavelet code is level. The dashed line is the published "
        "fit to cat auditory-nerve fibres (Zilany et al. 2009), not the lecture's data points.",
    )
    rows = [
        [name, f"{int(tunings[name]['q10'].count())} of {size}", *_law_cells(runs)]
        for name, runs in laws.items()
    ]
    report.table(
        ["Code", "Band-pass", "Exponent", "Q10dB at 2 kHz", "Its quartiles", "Distance to nerve"],
        [*rows, ["cat auditory nerve", "", *_law_cells([CAT_NERVE])]],
        f"Power laws of the {side}: means and ranges over seeds. The distance is the RMS of "
        "log₂(Q10dB / the nerve's) from 0.5 to 7 kHz.",
    )
    report.figure(
        f"{stem}_waveforms",
        plot_waveforms({name: waveforms_of(model, side) for name, model in models.items()}, rate),
        f"Some of the {side}, and the spectra of all. In a Fourier-like code they fill the window "
        "and their bands stay narrow. In a wavelet-like code they shorten as their bands widen.",
    )
    standard = {"Fourier basis": fourier_basis(size), "wavelet basis": wavelet_basis(size)}
    tiles = tunings | {name: measure_tuning(basis, rate) for name, basis in standard.items()}
    report.figure(
        f"{stem}_tiling",
        plot_tilings(tiles, 1000 * size / rate, rate),
        f"How the {side} tile time and frequency, beside two standard bases. Each ellipse spans "
        "the middle half of a waveform's power in each direction. Diffuse ones are drawn fainter.",
    )


def _law_cells(laws: list[PowerLaw]) -> list[str]:
    lower, upper = (
        np.mean([law.at(MIDDLE_HZ, line) for law in laws]) for line in ("lower", "upper")
    )
    return [
        spread([law.slope for law in laws]),
        spread([float(law.at(MIDDLE_HZ)) for law in laws], ".1f"),
        f"{lower:.1f} to {upper:.1f}",
        spread([distance_to_nerve(law) for law in laws]),
    ]


def _add_costs(report: Report, study: FilterStudy) -> None:
    report.heading("Coding cost")
    rows = []
    for name, costs in study.costs.items():
        learned, *others = costs.to_dataframe().itertuples()
        errors = [f" ± {row.error:.3f}" if np.isfinite(row.error) else "" for row in others]
        cells = [f"{row.excess:+.3f}{error}" for row, error in zip(others, errors, strict=True)]
        rows.append([name, f"{learned.cost:.3f}", *cells])
    report.table(
        ["Sound", *costs["basis"].values],
        rows,
        "Bits a sample of held-out sound in the learned basis, and how many more each standard "
        "basis takes, with standard errors clustered by recording.",
    )


def _add_sensitivity(report: Report, study: FilterStudy) -> None:
    report.heading("How far the verdicts depend on the balance and the seed")
    for side in get_args(Side):
        laws, runs = study.laws(list(study.models), side), list(study.models)
        verdicts = zip(*(study.claims([run], side) for run in runs), strict=True)
        rows = [
            [name, *(f"{law.slope:.2f}; {law.at(MIDDLE_HZ):.1f}" for law in row)]
            for name, row in laws.items()
        ]
        report.table(
            [side.capitalize(), *(f"by {run.balance}, seed {run.seed}" for run in runs)],
            rows + [[row[0].claim, *(claim.verdict for claim in row)] for row in verdicts],
            f"The exponent and Q10dB at 2 kHz of the {side} in each run, and its own verdicts.",
        )
