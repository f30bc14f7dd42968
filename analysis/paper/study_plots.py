"""Plots that compare the arms of a study."""

import math

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from ..measures.modulation import PAPER_BOUND
from ..plots.figures import COLOURS, budget_name, new_figure, plain
from .study import start_name

MEASURE_LABELS = {
    "power_at_centres_db": "speech power at centres (dB) ↑",
    "divergence": "divergence from speech (bits) ↓",
    "redundancy": "redundancy ↓",
    "usage": "mean usage ↑",
    "sparseness": "sparseness ↑",
    "steps": "steps to within 1 nat ↓",
    "objective": "held-out eq. 14 (nats) ↓",
    "harmonic": "harmonic units",
}


def plot_modulation_centres(
    speech: xr.DataArray,
    centres: dict[str, xr.Dataset],
    *,
    reference: str | None = None,
    figure: Figure | None = None,
) -> Figure:
    """The paper's figure 2: each model's centres of mass over the modulation spectrum of speech.

    The model named `reference` is drawn in every panel, beside each of the others.
    """
    panels = [name for name in centres if name != reference] or list(centres)
    columns = min(len(panels), 4)
    rows = math.ceil(len(panels) / columns)
    size = (3 * columns + 1, 3.1 * rows)
    figure, axes = new_figure(rows, columns, size, figure, sharex=True, sharey=True)
    decibels = 10 * np.log10(speech / speech.max())
    limits = [
        1.15 * max(c[axis].max() for c in centres.values()) for axis in ("temporal", "spectral")
    ]
    for ax, name in zip(axes.flat, panels, strict=False):
        levels = np.arange(-24, 1, 3)
        filled = ax.contourf(
            speech.temporal,
            speech.spectral,
            decibels,
            levels,
            cmap="Greys",
            extend="min",
            alpha=0.7,
        )
        for label, colour, marker in ((reference, COLOURS[1], "s"), (name, COLOURS[5], "o")):
            if label is not None:
                points = centres[label].temporal, centres[label].spectral
                ax.scatter(*points, 16, colour, marker=marker, ec="k", lw=0.3, label=plain(label))
        ax.axhline(PAPER_BOUND, color="k", lw=0.8, ls=":")
        ax.set(xlim=(0, limits[0]), ylim=(0, max(limits[1], 1)))
        ax.legend(fontsize=8, loc="upper right")
    for ax in axes.flat[len(panels) :]:
        ax.set_visible(False)
    figure.supxlabel("temporal modulation (Hz)", fontsize=10)
    figure.supylabel("spectral modulation (cycles/kHz)", fontsize=10)
    figure.colorbar(filled, ax=axes, label="power in speech (dB)", pad=0.01)
    return figure


def plot_study(table: xr.Dataset, *, figure: Figure | None = None) -> Figure:
    """Each measure against the step budget, with one dot for each arm."""
    figure, axes = new_figure(2, 4, (13, 6.2), figure, sharex=True)
    budgets, starts = np.unique(table.budget), list(dict.fromkeys(table.start.values))
    for ax, (measure, label) in zip(axes.flat, MEASURE_LABELS.items(), strict=True):
        for index, start in enumerate(starts):
            arms = table.isel(arm=table.start == start)
            place = np.searchsorted(budgets, arms.budget) + 0.7 * (
                (index + 0.5) / len(starts) - 0.5
            )
            style = {"color": COLOURS[index % 7], "marker": "sooo^vD"[index % 7]}
            ax.scatter(place, arms[measure], 18, label=plain(start_name(start)), **style)
        ax.set_xticks(range(len(budgets)), [budget_name(budget) for budget in budgets])
        ax.set_title(label, fontsize=10)
        ax.ticklabel_format(axis="y", useOffset=False)
    figure.supxlabel("iterations of conjugate gradient during learning", fontsize=10)
    figure.legend(
        *axes[0, 0].get_legend_handles_labels(), loc="outside right center", title="start"
    )
    return figure
