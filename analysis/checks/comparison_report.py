"""A comparison of models, as a table in words and as a report."""

from pathlib import Path

import xarray as xr

from ...models.outputs import write_netcdf
from ...models.summary import html_summary
from ..plots.comparison_plots import plot_comparison
from ..reports.page import Report

COLUMNS = {
    "bits": ("Bits a sample", ".3f"),
    "lead": ("Lead", ".4f"),
    "standard_error": ("Standard error", ".4f"),
    "verdict": ("Verdict", ""),
    "annealing_error": ("Annealing error", ".4f"),
    "doubtful": ("Pareto k over 0.7", ".0%"),
    "spread": ("Spread of fits", ".4f"),
    "sparseness": ("Sparseness", ".2f"),
    "usage": ("Usage", ".2f"),
    "denoising_db": ("Denoising (dB)", ".1f"),
}


class Comparison(xr.Dataset):
    """The table of `compare`: a dataset that sums itself up in Jupyter, and when printed."""

    __slots__ = ()

    def __str__(self) -> str:
        if not self._is_whole():
            return super().__str__()
        rows = ranking_rows(self)
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        return "\n".join([*lines, self.attrs.get("note", "")]).rstrip()

    def _repr_html_(self) -> str:
        if not self._is_whole():
            return super()._repr_html_()
        best = self.model.values[0]
        facts = {str(name): _standing(self.sel(model=name), best) for name in self.model.values}
        heading = f"Bits a sample over a Gaussian, on {self.segment_bits[0].size:,} segments"
        summary = html_summary(heading, facts, self.attrs.get("note", ""))
        return f"{summary}<details>{super()._repr_html_()}</details>"

    def _is_whole(self) -> bool:
        """Selections keep the class, and may have lost what a summary needs."""
        names = {*COLUMNS, "difference", "resolved", "segment_bits"}
        has_pairs = names <= set(self.data_vars) and self.resolved.ndim == 2
        return has_pairs and self.resolved.size > 0 and self.model.values[0] in self.other.values


def _standing(row: xr.Dataset, best: str) -> str:
    if row.model == best:
        return f"{row.bits:.3f}"
    pair = row.sel(other=best)
    behind = f"{pair.difference:+.4f} ± {pair.difference_error:.4f} against {best}"
    return f"{row.bits:.3f}, {behind}: {'resolved' if pair.resolved else 'unresolved'}"


def findings(table: xr.Dataset) -> list[str]:
    """Five lines on what the table shows."""
    best, *others = map(str, table.model.values)
    first, pairs = table.sel(model=best), len(others) * (len(others) + 1) // 2
    level = [name for name in others if not first.resolved.sel(other=name)]
    lead = first.segment_bits - table.segment_bits.sel(model=others[0])
    by_speaker = lead.groupby("speaker").mean()
    fits = "Each model is one fit, so the errors leave out the spread between seeds."
    return [
        f"{best} is the most likely, at {first.bits:.3f} bits a sample over a Gaussian, on "
        f"{table.segments:,} held-out segments.",
        f"It leads {others[0]} by {first.lead:.4f} ± {first.standard_error:.4f}, and wins on "
        f"{(lead > 0).mean():.0%} of the segments and {(by_speaker > 0).sum():d} of "
        f"{len(by_speaker)} speakers.",
        f"It cannot be told from {', '.join(level)}." if level else "Its lead is resolved.",
        f"{table.resolved.sum() // 2:d} of {pairs} pairs are resolved. Annealing leaves no score "
        f"more than {table.annealing_error.max():.4f} short.",
        table.note or (fits if table.fits.max() == 1 else "The errors count the spread of fits."),
    ]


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
    report.summary(findings(table), "The plot's right panel shows the close contests.")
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
