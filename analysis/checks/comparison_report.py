"""A comparison of models, as a table in words and as a report."""

from pathlib import Path

import xarray as xr

from ...models.outputs import write_netcdf
from ..plots.comparison_plots import plot_comparison
from ..reports.page import Report

COLUMNS = {
    "bits": ("Bits a sample", ".3f"),
    "lead": ("Lead", ".4f"),
    "standard_error": ("Standard error", ".4f"),
    "verdict": ("Verdict", ""),
    "annealing_error": ("Annealing error", ".4f"),
    "spread": ("Spread of fits", ".4f"),
    "sparseness": ("Sparseness", ".2f"),
    "usage": ("Usage", ".2f"),
    "denoising_db": ("Denoising (dB)", ".1f"),
}


def ranking_rows(table: xr.Dataset) -> list[list[str]]:
    """A header and a row for each model, without the columns that no model fills."""
    columns = [["Model", *map(str, table.model.values)]]
    for key, (title, form) in COLUMNS.items():
        if table[key].notnull().any():
            columns.append([title, *(f"{v:{form}}" if v == v else "" for v in table[key].values)])
    return [list(row) for row in zip(*columns, strict=True)]


def write_comparison(report: Report, table: xr.Dataset) -> Path:
    """Write the page, its plot, and all of the table as `comparison.nc`."""
    best, *others = map(str, table.model.values)
    level = [name for name in others if not table.resolved.sel(model=best, other=name)]
    doubt = f"It cannot be told from {', '.join(level)}." if level else "Its lead is resolved."
    report.text(f"{best} is the most likely, on {table.segments:,} held-out segments. {doubt}")
    if table.note:
        report.text(table.note)
    report.figure(
        "comparison",
        plot_comparison(table),
        "Longer bars are better. At the right is each model's distance from the best, with one "
        "standard error over speakers and fits.",
    )
    header, *rows = ranking_rows(table)
    report.table(header, rows, "The lead, its error and the verdict are against the next row.")
    report.table(
        ["Row less column", best, *others],
        [
            [name, *(_cell(table.sel(model=name, other=o)) for o in (best, *others))]
            for name in (best, *others)
        ],
        "Every pair, in bits a sample. A star marks those resolved, at 5% for all pairs together.",
    )
    report.attach("comparison.nc", lambda path: write_netcdf(path, xr.DataTree(table)))
    return report.write({"comparison": table.drop_dims("segment")})


def _cell(pair: xr.Dataset) -> str:
    if pair.model == pair.other:
        return ""
    return f"{pair.difference:+.4f} ± {pair.difference_error:.4f}{' *' * bool(pair.resolved)}"
