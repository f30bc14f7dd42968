"""Plots of waveforms, their tiling and their tuning."""

from collections.abc import Mapping
from itertools import cycle
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure
from matplotlib.patches import Ellipse
from matplotlib.ticker import LogLocator, NullFormatter

from ..measures.components import power_spectra, time_frequency_extent
from ..plots.figures import COLOURS, MAGNITUDE_MAP, new_figure, plain
from .tuning import CAT_NERVE, PowerLaw

MARKERS = "+xo^svD"
SHOWN = 16
SPECTRUM_RANGE_DB = 20


def plot_waveforms(sets: Mapping[str, np.ndarray], rate: float, figure: Any = None) -> Figure:
    """For each set, some columns evenly spaced in centre frequency, and the spectra of all."""
    size = (3 * len(sets) + 1, 6.5)
    figure, axes = new_figure(2, len(sets), size, figure, height_ratios=(2, 1), sharey="row")
    for (above, below), (name, waveforms) in zip(axes.T, sets.items(), strict=True):
        centres = time_frequency_extent(waveforms, rate)["centre_frequency"].values
        ordered = waveforms[:, np.argsort(centres)]
        n_lags, count = ordered.shape
        parts = np.array_split(ordered.T, min(SHOWN, count))
        for row, waveform in enumerate(part[len(part) // 2] for part in parts):
            height = row + 0.48 * waveform / np.abs(waveform).max()
            above.plot(1000 * np.arange(n_lags) / rate, height, color=COLOURS[0], linewidth=0.7)
        above.set(title=plain(name), xlabel="Time (ms)", yticks=[])
        power = power_spectra(ordered, rate)[1]
        image = below.imshow(
            10 * np.log10(power / power.max(axis=0) + 1e-12),
            cmap=MAGNITUDE_MAP,
            vmin=-SPECTRUM_RANGE_DB,
            origin="lower",
            aspect="auto",
            extent=(0, count, 0, rate / 2000),
        )
        below.set_xlabel("Rank in centre frequency")
    axes[0, 0].set_ylabel("Amplitude, in order of centre frequency")
    axes[1, 0].set_ylabel("Frequency (kHz)")
    figure.colorbar(image, ax=axes[1], label="Power (dB re peak)")
    return figure


def plot_tilings(
    tunings: Mapping[str, xr.Dataset], window_ms: float, rate: float, figure: Any = None
) -> Figure:
    """Each waveform as an ellipse over the middle half of its power, in time and in frequency."""
    figure, axes = new_figure(1, len(tunings), (2 * len(tunings) + 0.5, 4), figure, sharey=True)
    for panel, (name, tuning) in zip(axes[0], tunings.items(), strict=True):
        areas = (tuning["duration"] * tuning["bandwidth"]).values
        inks = np.minimum(np.median(areas) / areas, 1)  # So that a diffuse tile hides no others.
        for tile, ink in zip(tuning.to_dataframe().itertuples(), inks, strict=True):
            centre = tile.centre_time, tile.centre_frequency / 1000
            style: dict = {
                "facecolor": (COLOURS[0], ink / 4),
                "edgecolor": (COLOURS[0], ink),
                "lw": 0.4,
            }
            panel.add_patch(Ellipse(centre, tile.duration, tile.bandwidth / 1000, **style))
        panel.set(title=plain(name), xlabel="Time (ms)", xlim=(0, window_ms), ylim=(0, rate / 2000))
    axes[0, 0].set_ylabel("Frequency (kHz)")
    return figure


def plot_tuning(
    tunings: Mapping[str, xr.Dataset], laws: Mapping[str, PowerLaw], figure: Any = None
) -> Figure:
    """Q10dB with its power laws and the nerve's, then 10 dB bandwidth and envelope width."""
    figure, axes = new_figure(1, 3, (12, 5), figure, width_ratios=(1.6, 1, 1), sharex=True)
    labels = {
        "q10": "Q10dB",
        "bandwidth_10db": "10 dB bandwidth (Hz)",
        "duration": "Envelope width (ms)",
    }
    for (name, tuning), colour, marker in zip(tunings.items(), cycle(COLOURS), cycle(MARKERS)):
        tuned = tuning.dropna("component")
        hertz = tuned["centre_frequency"].values
        style = {"color": colour, "markersize": 4, "fillstyle": "none", "markeredgewidth": 0.7}
        for panel, measure in zip(axes[0], labels, strict=True):
            label = f"{plain(name)}, exponent {laws[name].slope:.2f}" if measure == "q10" else None
            panel.plot(hertz / 1000, tuned[measure], marker, label=label, **style)
        _draw_law(axes[0, 0], laws[name], np.sort(hertz), color=colour)
    centres = np.concatenate([tuning["centre_frequency"] for tuning in tunings.values()])
    span = np.array([max(centres.min(), centres.max() / 40), centres.max()])
    nerve = f"cat auditory nerve (published fit), exponent {CAT_NERVE.slope:.2f}"
    _draw_law(axes[0, 0], CAT_NERVE, span, color="black", linestyle="--", label=nerve)
    for panel, label in zip(axes[0], labels.values(), strict=True):
        panel.set(xlabel="Centre frequency (kHz)", ylabel=label)
        if any(len(line.get_xdata()) for line in panel.lines):
            panel.set(xscale="log", yscale="log")
            for axis in (panel.xaxis, panel.yaxis):
                axis.set(major_locator=LogLocator(subs=(1, 2, 5)), minor_formatter=NullFormatter())
                axis.set_major_formatter("{x:g}")
    figure.legend(frameon=False, loc="outside lower center", ncols=3)
    return figure


def _draw_law(panel: Any, law: PowerLaw, hertz: np.ndarray, color: str, **style: Any) -> None:
    panel.plot(hertz / 1000, law.at(hertz), color=color, **style)
    band = law.at(hertz, "lower"), law.at(hertz, "upper")
    panel.fill_between(hertz / 1000, *band, color=color, alpha=0.15, linewidth=0)
