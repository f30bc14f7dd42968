"""Plots of f0 tuning, of the pitch heard in stimuli, and of errors on speech."""

from itertools import cycle
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from ..plots.figures import COLOURS, SIGNED_MAP, new_figure, plain
from .responses import INVARIANT, REFERENCE, SWING_REFERENCE

SHOWN_BY_MEAN = (REFERENCE, "pure tone", "missing fundamental", "iterated rippled noise")
SHOWN_BY_SWING = (SWING_REFERENCE, "pure tone", "modulated noise", "transposed tone")


def plot_f0_tuning(tuning: xr.Dataset, figure: Any = None) -> Figure:
    """The tuned components' curves, in the order of best f0: their means, and then their swings."""
    figure, axes = new_figure(2, 4, (10.5, 5.8), figure, sharex=True, sharey="row")
    means = (tuning.response - tuning.response.mean("f0")).sel(condition=list(SHOWN_BY_MEAN))
    means = means * np.sign(means[0].max("f0") + means[0].min("f0")).drop_vars("condition")
    swings = tuning.swing.sel(condition=list(SHOWN_BY_SWING))
    for row, curves, best, tuned, measure in (
        (axes[0], means, tuning.best_f0, tuning.tuned, "mean"),
        (axes[1], swings, tuning.swing_best_f0, tuning.swing_tuned, "swing"),
    ):
        order = [j for j in np.argsort(best.values) if tuned.values[j]]
        shown = curves.isel(density_component=order)
        style = (
            {"cmap": SIGNED_MAP, "vmin": -1} if measure == "mean" else {"cmap": "Blues", "vmin": 0}
        )
        for ax, curve in zip(row, shown, strict=True):
            ax.set_title(curve.condition.item(), fontsize=10)
            _f0_axis(ax, [80, 160, 320])
            ax.label_outer()
            if order:
                scaled = (curve / (abs(curve).max("f0") + 1e-9)).T
                mesh = ax.pcolormesh(curve.f0, np.arange(len(order)), scaled, vmax=1, **style)
        row[0].set(ylabel=f"{len(order)} units tuned by their {measure}", yticks=[])
        if order:
            figure.colorbar(mesh, ax=row, label=f"{measure} of v, over the curve's largest")
    return figure


def plot_f0_invariance(tuning: xr.Dataset, figure: Any = None) -> Figure:
    """How well each tuned component keeps its curve in each condition."""
    figure, axes = new_figure(1, 2, (10.5, 4.8), figure, sharex=True, sharey=True)
    rows = np.arange(tuning.sizes["condition"])
    for ax, invariance, tuned, title in (
        (axes[0, 0], tuning.invariance, tuning.tuned, f"Mean, against the {REFERENCE}"),
        (axes[0, 1], tuning.swing_invariance, tuning.swing_tuned, "Swing, against unresolved"),
    ):
        own = invariance[:, tuned.values]
        ax.scatter(own, rows[:, None] + np.linspace(-0.25, 0.25, own.shape[1]), 9, COLOURS[0])
        ax.axvline(INVARIANT, color="grey", linestyle=":")
        ax.set(title=title, xlabel="Correlation of the tuning curves", xlim=(-1.03, 1.03))
    axes[0, 0].set_yticks(rows, tuning.condition.values)
    axes[0, 0].invert_yaxis()
    return figure


def plot_pitch_heard(heard: xr.Dataset, figure: Any = None) -> Figure:
    """The distribution of each estimator's pooled pitch in each stimulus, over levels and f0."""
    count = heard.sizes["estimator"]
    figure, axes = new_figure(1, count, (4 + 2.2 * count, 4.6), figure, sharey=True)
    rows, edges = np.arange(heard.sizes["stimulus"]), (np.arange(-18, 26) - 0.5) / 12
    pitched = (heard.stimulus != "noise").values
    for ax, ratios in zip(axes.flat, heard.pooled_ratio, strict=True):
        shares = [100 * np.histogram(np.log2(r), edges)[0] / r.size for r in ratios.values]
        mesh = ax.pcolormesh(
            edges, np.r_[rows, len(rows)] - 0.5, shares, cmap="Blues", clim=(0, 60)
        )
        octaves = np.log2(heard.listeners[pitched])
        ax.scatter(octaves, rows[pitched], 70, "none", edgecolors=COLOURS[1], label="listeners")
        ax.set_xticks([-1, 0, 1, 2], ["½", "1", "2", "4"])
        ax.set_title(plain(ratios.estimator.item()), fontsize=9)
        ax.set_xlabel("Pitch heard / f0")
    axes[0, 0].set_yticks(rows, heard.stimulus.values)
    axes[0, 0].invert_yaxis()
    axes[0, 0].legend(loc="upper right", bbox_to_anchor=(0, -0.03), frameon=False)
    figure.colorbar(mesh, ax=axes, label="Trials in each semitone (%)", extend="max")
    return figure


def plot_f0_errors(errors: xr.Dataset, figure: Any = None) -> Figure:
    """Each estimator's gross errors against the true f0."""
    figure, ((ax,),) = new_figure(size=(7, 3.6), figure=figure)
    for curve, colour, marker in zip(errors.gross_error_by_f0, cycle(COLOURS), cycle("osD^v")):
        label = plain(curve.estimator.item())
        ax.plot(curve.f0, 100 * curve, color=colour, marker=marker, label=label, clip_on=False)
    ax.set_yscale("symlog", linthresh=1)
    ax.set_yticks([0, 1, 10, 100], ["0", "1", "10", "100"])
    ax.set(ylabel="Gross errors (%; linear under 1)", ylim=(0, 100))
    _f0_axis(ax, [60, 100, 200, 400])
    ax.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    return figure


def _f0_axis(ax: Any, ticks: list[int]) -> None:
    ax.set(xscale="log", xlabel="f0 (Hz)")
    ax.set_xticks(ticks, map(str, ticks))
    ax.set_xticks([], minor=True)
