"""The part of a diagnosis that says where the MAP code lies in the posterior."""

from typing import Any

import numpy as np
import xarray as xr

from ...inference import convergence, encode
from ...inference.posterior.diagnostics import LEAST_ESS, MOST_R_HAT
from ...models import FittedModel
from ...sound import Segments
from ..plots import posterior_plots as plots
from ..reports.page import Report
from .map_checks import DEGREES, LEVELS, map_against_posterior, split_by_determination

VERDICTS = (
    (0.9, "Where the data determine v, the MAP code lies within the posterior"),
    (0.7, "Where the data determine v, the MAP code is only a rough guide to the posterior"),
    (0.0, "Where the data determine v, the MAP code cannot stand in for the posterior"),
)
"""By the least share of well-determined coefficients inside their 90% interval."""


def report_map(
    report: Report, model: FittedModel, segments: Segments, posterior: xr.DataTree
) -> tuple[list[str], dict[str, Any]]:
    """Add to the page. Return the five lines of its verdict, and its numbers."""
    codes, mixing = encode(model, segments), convergence(posterior)
    sites = "v" if model.complete else "vu"
    checks = {site: map_against_posterior(codes, posterior, site) for site in sites}
    table = split_by_determination(model, checks["v"], posterior)
    source = "u, which is known" if model.complete else "Aᵀx, which ignores the noise"
    report.heading("Where the MAP lies")
    report.text(f"{len(segments)} segments, from quiet to loud. The MAP v comes from {source}.")
    header = ["Determined", "Segments", "Coefficients", "Inside the 90% interval"]
    report.table(
        [*header, "Median distance", "Largest distance", "Size of the MAP"],
        [
            _row(table.sel(determined=degree, loudness=level))
            for degree in (*DEGREES, "all")
            for level in ("all", *(LEVELS if degree != "all" else ()))
            if table["count"].sel(determined=degree, loudness=level)
        ],
        "A coefficient is well determined if its posterior has under a third of its prior's width, "
        "and hardly if over two thirds. Distances are from the posterior mean, in its standard "
        "deviations, and the size is a share of that mean.",
    )
    report.figure(
        "shrinkage",
        plots.plot_shrinkage(checks["v"]),
        "Each point is one coefficient of v. At the left, points between the line and the axis "
        "are shrunk. At the right, the well-determined ones have the least widths.",
    )
    report.figure(
        "marginals", plots.plot_marginals(codes, posterior), "Three segments, from quiet to loud."
    )
    quantiles = {site: check["quantile"] for site, check in checks.items()}
    report.figure(
        "quantiles",
        plots.plot_histograms({"quantile of the MAP in its marginal": quantiles}, (0, 1)),
        "A MAP at the centre of every marginal would give one peak at 0.5. Peaks at the ends are "
        "coefficients that the posterior rules out.",
    )
    overall = {
        site: {
            "inside the 90% interval": float(check.inside.mean()),
            "zero in the MAP": float(check.zero.mean()),
            "of those zeros, supported": float(check.supported.where(check.zero).mean()),
            "of the rest, zero also supported": float(check.supported.where(~check.zero).mean()),
        }
        for site, check in checks.items()
    }
    report.table(
        ["All coefficients of", *overall["v"]],
        [[site, *map(_percent, row.values())] for site, row in overall.items()],
        "The posterior supports a zero if its central 90% interval holds it.",
    )
    found = verdict(table, mixing)
    return found, {"verdict": found, "map": overall, "by_determination": table}


def verdict(table: xr.Dataset, mixing: xr.Dataset) -> list[str]:
    """Five plain lines, from `map_by_determination` and `convergence`."""
    well, partly, hardly, every = (
        table.sel(determined=degree, loudness="all") for degree in (*DEGREES, "all")
    )
    if well["count"]:
        words = next(words for least, words in VERDICTS if well.inside >= least)
        by_level = table.inside.sel(determined="well", loudness=list(LEVELS)).values
        levels = (f"{s:.0%} in {n} ones" for n, s in zip(LEVELS, by_level, strict=True) if s == s)
        lines = [
            f"{words}: {well.inside:.0%} of {well['count']:,.0f} well-determined coefficients are "
            f"inside their 90% interval, and the worst is {well.largest_distance:.1f} standard "
            "deviations away.",
            f"By the loudness of their segments, that is {', '.join(levels)}.",
        ]
    else:
        lines = [
            "The data determine no coefficient of v well, so the MAP mostly repeats the prior.",
            "That holds in quiet and in loud segments alike.",
        ]
    sizes = [
        f"{cell['size']:.0%} where they are {degree} determined"
        for degree, cell in zip(DEGREES, (well, partly, hardly), strict=True)
        if cell["count"]
    ]
    short = (mixing.ess < LEAST_ESS) | (mixing.r_hat > MOST_R_HAT) | mixing.ess.isnull()
    short = short.any("density_component")
    return [
        *lines,
        f"The MAP's coefficients have this share of the posterior mean's size: {', '.join(sizes)}.",
        f"Over all coefficients {every.inside:.0%} are inside, but the data say little about "
        f"{hardly['count'] / every['count']:.0%} of them.",
        f"The chains converged in {(~short).sum():d} of {len(short)} segments (least effective "
        f"sample size {mixing.ess.min():.0f}, largest R-hat {mixing.r_hat.max():.2f}).",
    ]


def _row(cell: xr.Dataset) -> list[str]:
    error = f" ± {cell.inside_error:.0%}" if np.isfinite(cell.inside_error) else ""
    return [
        cell.determined.item(),
        cell.loudness.item(),
        f"{cell['count']:,.0f}",
        f"{cell.inside:.0%}{error}",
        f"{cell.median_distance:.2f}",
        f"{cell.largest_distance:.1f}",
        f"{cell['size']:.0%}",
    ]


def _percent(share: float) -> str:
    return f"{share:.0%}" if np.isfinite(share) else "none"
