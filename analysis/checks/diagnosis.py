"""MAP against the posterior, as one report."""

import os
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import numpyro.distributions as dist
import xarray as xr

from ...inference import ConvergenceWarning, convergence, sample_posterior
from ...inference.arguments import check_range
from ...inference.runtime.heap import trim_heap
from ...models import FittedModel
from ...models.families import summarise
from ...models.outputs import write_netcdf
from ...sound import Audio, Segments
from ...sound.segments import thinned
from ..plots import posterior_plots as plots
from ..reports.page import Report
from .calibration import gap_coverage, predictive_checks, prior_energy_ratio
from .map_checks import posterior_difference, start_sensitivity, typicality
from .map_report import report_map

CHAIN_STARTS = ("gist", "gist", "random:1.0", "random:1.0")
POOL = 1024
GAP_SEGMENTS = 128
SEGMENTS = {True: 256, False: 32}
"""By whether the code is complete."""
DETAILED_SEGMENTS = 8
"""Those on which the starts, the variational fits and the replicates are studied."""
MOST_REPLICATED = 32
"""A posterior of more segments leaves out the groups that take most of its memory."""


def diagnose(
    model: FittedModel,
    audio: Audio,
    folder: str | os.PathLike,
    *,
    n_segments: int | None = None,
    draws: int = 1000,
    heavy_tails: bool = True,
    level: float | None = None,
    channel: int | None = None,
    seed: int = 0,
    progress: bool = True,
) -> Path:
    """Write `posterior.nc`, `report.html` and `results.json`. Return the report's path.

    The segments run from the quietest of the audio to the loudest: by default 256, or 32 for an
    overcomplete code. Eight of them are studied further. With `heavy_tails`, that study of starts
    is repeated under a Student-t on v, for which eq. 14 is not convex.
    """
    n_segments = SEGMENTS[model.complete] if n_segments is None else n_segments
    check_range("n_segments", n_segments, 1, POOL)
    check_range("the model's n_density", model.n_density, 1)
    model.priors.check_modes()
    report = Report("MAP against the posterior", folder)
    report.about(model)
    pool = model.front_end.draw(model.front_end.open(audio, level=level, channel=channel), POOL)
    pool = pool[~pool.silent]
    segments = quiet_to_loud(pool, n_segments)
    options: dict[str, Any] = {"draws": draws, "seed": seed, "progress": progress}
    sample: Callable[..., xr.DataTree] = partial(sample_posterior, init=CHAIN_STARTS, **options)
    bulky = ["posterior_predictive", "prior"] + ["u"] * model.complete
    whole = len(segments) <= MOST_REPLICATED
    posterior = sample(model, segments, omit=[] if whole else bulky)
    found, results = report_map(report, model, segments, posterior)

    rows = _spread(len(segments), DETAILED_SEGMENTS)
    few = segments[rows]
    detailed = posterior.isel(segment=rows) if whole else sample(model, few)
    name = model.layer.name if model.layer else summarise(model.priors.v)
    models, posteriors = {name: model}, {name: detailed}
    if heavy_tails and not (model.layer or isinstance(model.priors.v, dist.StudentT)):
        heavy = model.with_priors(v=dist.StudentT(3.0))
        name = summarise(heavy.priors.v)
        models[name], posteriors[name] = heavy, sample(heavy, few)
    results |= {
        "starts": _starts(report, models, few, rows, posteriors),
        "variational": _variational(report, model, few, detailed, options),
        "predictive": _predictive(report, model, pool, detailed),
        "typicality": _typicality(report, model, pool),
    }
    report.summary(found, "Read the first table by its row for well-determined coefficients.")
    report.attach("posterior.nc", lambda path: write_netcdf(path, posterior))
    trim_heap()
    return report.write(results)


def quiet_to_loud(segments: Segments, count: int) -> Segments:
    """Segments evenly spaced in the order of their level, with both ends."""
    return segments[np.argsort(segments.rms)[_spread(len(segments), count)]]


def _spread(total: int, count: int) -> np.ndarray:
    places = np.linspace(0, total - 1, count) if count > 1 else [total // 2]
    return np.unique(np.rint(places).astype(int))


def _starts(
    report: Report,
    models: dict[str, FittedModel],
    segments: Segments,
    numbers: np.ndarray,
    posteriors: dict[str, xr.DataTree],
) -> dict:
    spreads = {name: start_sensitivity(models[name], segments, p) for name, p in posteriors.items()}
    words = dict(zip(posteriors, ("the model's prior", "a Student-t prior"), strict=False))
    report.heading("Does the start matter?")
    report.figure(
        "start_sensitivity",
        plots.plot_start_sensitivity({words[name]: own for name, own in spreads.items()}),
        "The spread of the MAP v over six starts. Under the dotted line, the start matters less "
        "than the uncertainty that the data leave anyway. Thin lines are single segments.",
    )
    rows, results = [], {}
    for name, posterior in posteriors.items():
        mixing = convergence(posterior)
        gist, random = (
            posterior.match("/posterior").isel(chain=chains) for chains in ([0, 1], [2, 3])
        )
        shifts = abs(posterior_difference(random, gist)["shift"]).max("density_component").values
        results[name] = {"spread": spreads[name].values, "chain_shift": shifts, "mixing": mixing}
        for index, shift in enumerate(shifts):
            own = mixing.isel(segment=index)
            rows.append(
                [
                    words[name],
                    numbers[index],
                    f"{segments.rms[index]:.2g}",
                    f"{own.ess.min():.0f}",
                    f"{own.r_hat.max():.3f}",
                    f"{own.divergent:.1%}",
                    f"{shift:.2f}",
                ]
            )
    report.table(
        [
            "v under",
            "Segment",
            "Level (RMS)",
            "Least ESS",
            "Largest R-hat",
            "Divergent",
            "Largest shift",
        ],
        rows,
        "Two chains start from the gist, and two at random. They agree if R-hat is near 1. "
        "The shift between their means of v is in posterior standard deviations.",
    )
    return results


def _variational(
    report: Report, model: FittedModel, segments: Segments, posterior: xr.DataTree, options: dict
) -> dict:
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # The table has k.
        fits = {
            m: sample_posterior(model, segments, method=m, **options)
            for m in ("mean-field", "full-rank")
        }  # type: ignore[arg-type]
    differences = {method: posterior_difference(fit, posterior) for method, fit in fits.items()}
    panels = {
        "shift of the mean (sampled standard deviations)": {
            m: abs(d["shift"]) for m, d in differences.items()
        },
        "standard deviation, over the sampled one": {m: d.width for m, d in differences.items()},
    }
    report.heading("Variational posteriors against sampling")
    report.figure(
        "variational",
        plots.plot_histograms(panels, (0, 1.5)),
        "Over all v. An exact posterior would have its shifts near 0 and its widths near 1.",
    )
    results = {
        method: {
            "median shift": float(abs(differences[method]["shift"]).median()),
            "median width": float(differences[method].width.median()),
            "least Pareto k": float(fit["sample_stats"]["pareto_k"].min()),
            "largest Pareto k": float(fit["sample_stats"]["pareto_k"].max()),
        }
        for method, fit in fits.items()
    }
    report.table(
        ["", *results["mean-field"]],
        [[method, *(f"{value:.2f}" for value in row.values())] for method, row in results.items()],
        "Over a Pareto k of 0.7, reweighting cannot repair the joint posterior.",
    )
    return results


def _predictive(report: Report, model: FittedModel, pool: Segments, posterior: xr.DataTree) -> dict:
    checks = predictive_checks(posterior)
    energy = checks.sel(statistic="energy (dB)")
    results = {
        "prior_energy_ratio": prior_energy_ratio(model, pool),
        "replicate_energy_ratio": float(10 ** ((energy["median"] - energy.observed).median() / 10)),
        "gap_coverage": gap_coverage(model, thinned(pool, GAP_SEGMENTS)),
    }
    report.heading("Predictive checks")
    report.figure(
        "predictive",
        plots.plot_predictive_checks(checks),
        "Replicates keep the posterior's v, and redraw u and the noise. A model that fits has its "
        "segments on the line. One whose noise exceeds a quiet segment cannot.",
    )
    report.table(
        ["Check", "Found", "If calibrated"],
        [
            [
                "Median energy of prior draws, over the audio's",
                f"{results['prior_energy_ratio']:.3g}",
                1,
            ],
            [
                "Energy of replicates, over their segment's",
                f"{results['replicate_energy_ratio']:.3g}",
                1,
            ],
            ["Masked samples inside their 90% interval", f"{results['gap_coverage']:.0%}", "90%"],
        ],
    )
    return results | {"checks": checks}


def _typicality(report: Report, model: FittedModel, pool: Segments) -> dict:
    percentiles = typicality(model, pool)
    results = {
        str(name): {"median": float(p.median()), "beyond": float((abs(p - 50) > 49).mean())}
        for name, p in percentiles.items()
    }
    report.heading("Is this audio like the training data?")
    sets = {"level": percentiles.level_db, "misfit (eq. 14, less the level)": percentiles.misfit}
    report.figure(
        "typicality",
        plots.plot_histograms({"percentile among the training speakers' segments": sets}, (0, 100)),
        "Typical audio gives flat histograms, with 2% of its segments beyond the 1st and 99th "
        f"percentiles. Here that share is {results['level_db']['beyond']:.0%} in level, and "
        f"{results['misfit']['beyond']:.0%} in misfit.",
    )
    return results
