"""Plots of f0 tuning, of the pitch heard in stimuli, and of errors on speech."""

from itertools import cycle
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from ..plots.figures import COLOURS, SIGNED_MAP, new_figure, plain
from .responses import INVARIANT, REFERENCE

SHOWN_CONDITIONS = (REFERENCE, "pure tone", "missing fundamental", "unresolved")


def plot_f0_tuning(tuning: xr.Dataset, figure: Any = None) -> Figure:
    """Every component's tuning curve under four stimuli, in the order of best f0."""
    curves = (tuning.response - tuning.response.mean("f0")).sortby(tuning.best_f0)
    curves = curves.sel(condition=list(SHOWN_CONDITIONS))
    reference = curves.sel(condition=REFERENCE)
    curves = curves * np.sign(reference.max("f0") + reference.min("f0"))
    limit = float(abs(curves).quantile(0.99))
    figure, axes = new_figure(1, len(curves), (10, 3.6), figure, sharey=True)
    rows = np.arange(curves.sizes["density_component"])
    for ax, curve in zip(axes.flat, curves, strict=True):
        mesh = ax.pcolormesh(curve.f0, rows, curve.T, cmap=SIGNED_MAP, vmin=-limit, vmax=limit)
        ax.set_title(curve.condition.item())
        _f0_axis(ax, [80, 160, 320])
    axes[0, 0].set_ylabel("Density component, by best f0")
    figure.colorbar(mesh, ax=axes, label="v less its mean over f0", extend="both")
    return figure


def plot_f0_invariance(tuning: xr.Dataset, figure: Any = None) -> Figure:
    """How well each tuned component keeps its curve in each condition."""
    invariance = tuning.invariance.drop_sel(condition=REFERENCE)[:, tuning.tuned.values]
    figure, ((ax,),) = new_figure(size=(8, 4.6), figure=figure)
    rows, count = np.arange(len(invariance)), invariance.shape[1]
    ax.scatter(invariance, rows[:, None] + np.linspace(-0.25, 0.25, count), 9, COLOURS[0])
    for border in (-INVARIANT, INVARIANT):
        ax.axvline(border, color="grey", linestyle=":")
    ax.set_yticks(rows, invariance.condition.values)
    ax.set(xlabel=f"Correlation with the tuning to the {REFERENCE}", xlim=(-1.03, 1.03))
    ax.invert_yaxis()
    return figure


def plot_pitch_heard(heard: xr.Dataset, figure: Any = None) -> Figure:
    """The distribution of each estimator's pitch in each stimulus, over levels and f0."""
    count = heard.sizes["estimator"]
    figure, axes = new_figure(1, count, (4 + 2 * count, 4.6), figure, sharey=True)
    rows, edges = np.arange(heard.sizes["stimulus"]), (np.arange(-18, 26) - 0.5) / 12
    pitched = (heard.stimulus != "noise").values
    for ax, ratios in zip(axes.flat, heard.ratio, strict=True):
        shares = [100 * np.histogram(np.log2(r), edges)[0] / r.size for r in ratios.values]
        mesh = ax.pcolormesh(
            edges, np.r_[rows, len(rows)] - 0.5, shares, cmap="Blues", clim=(0, 40)
        )
        octaves = np.log2(heard.listeners[pitched])
        ax.scatter(octaves, rows[pitched], 70, "none", edgecolors=COLOURS[1], label="listeners")
        ax.set_xticks([-1, 0, 1, 2], ["½", "1", "2", "4"])
        ax.set(title=plain(ratios.estimator.item()), xlabel="Pitch heard / f0")
    axes[0, 0].set_yticks(rows, heard.stimulus.values)
    axes[0, 0].invert_yaxis()
    axes[0, 0].legend(loc="upper right", bbox_to_anchor=(0, -0.03), frameon=False)
    figure.colorbar(mesh, ax=axes, label="Segments in each semitone (%)", extend="max")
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
