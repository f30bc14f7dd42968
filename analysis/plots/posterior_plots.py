"""Plots of MAP codes against posteriors."""

import numpy as np
import xarray as xr
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from ..checks.map_checks import DRAWS, layer_codes, layer_draws
from .figures import COLOURS, budget_name, new_figure, plain


def plot_marginals(
    codes: xr.Dataset, posterior: xr.DataTree, *, figure: Figure | None = None
) -> Figure:
    """The MAP v over the posterior's 90% intervals, for the first, middle and last segments."""
    draws, found = layer_draws(posterior), layer_codes(codes, posterior).values
    shown = np.unique(np.linspace(0, draws.sizes["segment"] - 1, 3).astype(int))
    figure, axes = new_figure(len(shown), 1, (11, 2.2 * len(shown)), figure, sharex=True)
    for ax, index in zip(axes[:, 0], shown, strict=True):
        low, middle, high = draws.isel(segment=index).quantile([0.05, 0.5, 0.95], DRAWS).values
        places = np.arange(len(middle))
        ax.errorbar(
            places,
            middle,
            [middle - low, high - middle],
            fmt="_",
            color=COLOURS[0],
            label="posterior, 90%",
        )
        ax.plot(places, found[index], "o", color=COLOURS[1], markersize=4, label="MAP")
        rms = posterior["constant_data"].dataset["rms"].values[index]
        ax.set(ylabel="v", title=f"segment {index}, whitened RMS {rms:.2g}", xmargin=0.01)
    axes[0, 0].legend(ncols=2, loc="lower center")
    axes[-1, 0].set_xlabel("density component")
    return figure


def plot_shrinkage(check: xr.Dataset, *, figure: Figure | None = None) -> Figure:
    """The result of `map_against_posterior`, by the width of each coefficient's posterior."""
    figure, axes = new_figure(1, 2, (11, 3.8), figure)
    (scatter, spread), inside = axes[0], check.inside.values
    for chosen, label, colour in ((inside, "inside", 0), (~inside, "outside", 1)):
        style = {"s": 4, "lw": 0, "color": COLOURS[colour], "alpha": 0.6, "rasterized": True}
        label = f"{label} the 90% interval"
        scatter.scatter(check["mean"].values[chosen], check["map"].values[chosen], **style)
        points = check.width.values[chosen], check.distance.values[chosen]
        spread.scatter(*points, label=label, **style)
    scatter.axline((0, 0), slope=1, color="k", lw=0.8)
    scatter.set(xlabel="posterior mean", ylabel="MAP")
    spread.set(xscale="log", xlabel="width of the posterior", ylabel="MAP − mean, in deviations")
    spread.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    spread.xaxis.set(major_formatter="{x:g}", minor_formatter=NullFormatter())
    spread.legend(markerscale=3)
    return figure


def plot_start_sensitivity(
    spreads: dict[str, xr.DataArray], *, figure: Figure | None = None
) -> Figure:
    """The spread of MAP codes over starts against the budget: each segment, and their median."""
    figure, axes = new_figure(figure=figure)
    ax = axes[0, 0]
    for (name, spread), colour in zip(spreads.items(), COLOURS, strict=False):
        ax.plot(spread.values, color=colour, lw=0.6, alpha=0.4)
        ax.plot(spread.median("segment"), "o-", color=colour, lw=2, label=plain(name))
        ax.set_xticks(range(spread.sizes["budget"]), [budget_name(b) for b in spread.budget.values])
    ax.axhline(1, color="k", lw=0.8, ls=":")
    ax.set(
        xlabel="iterations of conjugate gradient", ylabel="spread (posterior standard deviations)"
    )
    ax.set_yscale("log")
    ax.legend()
    return figure


def plot_histograms(
    panels: dict[str, dict[str, xr.DataArray]],
    limits: tuple[float, float],
    *,
    figure: Figure | None = None,
) -> Figure:
    """One panel for each axis label, with a histogram for each named set of values."""
    figure, axes = new_figure(1, len(panels), (4.6 * len(panels), 3), figure)
    for ax, (label, sets) in zip(axes[0], panels.items(), strict=True):
        for (name, values), colour in zip(sets.items(), COLOURS, strict=False):
            clipped = np.clip(values.values.ravel(), *limits)
            shares = np.full(clipped.size, 1 / clipped.size)
            ax.hist(
                clipped,
                20,
                range=limits,
                weights=shares,
                histtype="step",
                lw=2,
                color=colour,
                label=name,
            )
        ax.set(xlabel=label, ylabel="share")
        ax.legend()
    return figure


def plot_predictive_checks(checks: xr.Dataset, *, figure: Figure | None = None) -> Figure:
    """The median replicate against the observation, for each statistic and segment."""
    figure, axes = new_figure(1, checks.sizes["statistic"], (11, 3.5), figure)
    for ax, name in zip(axes[0], checks.statistic.values, strict=True):
        check = checks.sel(statistic=name)
        failed = np.abs(check.p.values - 0.5) > 0.475
        for rows, label, colour, marker in (
            (~failed, "within 95%", 0, "o"),
            (failed, "outside", 1, "x"),
        ):
            ax.plot(
                check.observed[rows],
                check["median"][rows],
                marker,
                color=COLOURS[colour],
                label=label,
            )
        ax.axline([float(check.observed.mean())] * 2, slope=1, color="k", lw=0.8)
        ax.set(title=name, xlabel="observed", ylabel="median replicate")
    axes[0, 0].legend()
    return figure
