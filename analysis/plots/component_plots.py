"""Plots of one fitted model's weights."""

import math
from collections.abc import Sequence
from itertools import product

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.collections import EllipseCollection
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from scipy.signal import peak_widths

from ...models import FittedModel
from ...sound import InputError
from ..measures.components import (
    density_components,
    power_envelopes,
    power_spectra,
    time_frequency_extent,
)
from ..measures.modulation import centres_of_mass, component_modulation
from ..measures.pitch_criteria import KINDS, peak_frequencies
from ..measures.residue import residue_curves
from .figures import COLOURS, new_figure

LOWEST_HZ = 70.0
PARTNERS_UNDER_HZ = 300.0
PANELS_A_ROW = 6
WEIGHT_LABEL = "weight in B (relative)"
WEIGHT_MAP = LinearSegmentedColormap.from_list(
    "weights", ["#14299c", "#3c9be0", "#d3ebc8", "#f29a33", "#a30d14"]
)
"""The paper's: blue, through green at zero, to red. It is lightest at zero, to suit all eyes."""
SATURATED_SHARE = 0.02


def plot_learning_curves(model: FittedModel, *, figure: Figure | None = None) -> Figure:
    """The held-out objective in each phase of learning, after the first round."""
    count = max(len(model.history), 1)
    figure, axes = new_figure(1, count, (3.2 * count, 2.8), figure)
    for ax, (name, curve) in zip(axes[0], model.history.items(), strict=False):
        shown = curve[1:] if curve.size > 6 else curve  # The random start would flatten the rest.
        ax.plot(shown[f"{name}_step"], shown, ".-", color=COLOURS[0])
        ax.set(xlabel="minibatch", ylabel="nats a segment")
        ax.set_title(f"{str(name).replace('_', ' ')}\n({curve.long_name})", fontsize=10)
        ax.ticklabel_format(useOffset=False)
    return figure


def plot_sparse_components(model: FittedModel, *, figure: Figure | None = None) -> Figure:
    """The columns of A as whitened waveforms, by centre frequency, and where they lie."""
    extent = time_frequency_extent(model.A, model.rate)
    figure, axes = new_figure(1, 2, (13, 7.5), figure, width_ratios=[3, 1])
    grid, scatter = axes[0]
    order = np.argsort(extent.centre_frequency.values)
    columns = math.ceil(math.sqrt(0.8 * len(order)))
    for place, waveform in enumerate(model.A.T[order]):
        row, column = divmod(place, columns)
        trace = 0.45 * waveform / np.abs(waveform).max() - row
        grid.plot(column + np.linspace(0, 0.92, len(waveform)), trace, "k", lw=0.4)
    firsts = extent.centre_frequency.values[order[::columns]]
    grid.set_yticks(-np.arange(len(firsts)), [f"{frequency:.0f}" for frequency in firsts])
    grid.set(
        xticks=[], ylabel="centre frequency of the row's first (Hz)", xmargin=0.01, ymargin=0.01
    )
    grid.set_xlabel(f"time ({_window_ms(model):g} ms each)")
    dots = scatter.scatter(
        extent.duration, extent.bandwidth, 12, extent.centre_frequency, cmap="cividis"
    )
    scatter.set(xlabel="duration (ms)", ylabel="bandwidth (Hz)", yscale="log")
    figure.colorbar(dots, ax=scatter, label="centre frequency (Hz)", location="top")
    return figure


def plot_density_components(
    model: FittedModel,
    components: Sequence[int] | None = None,
    *,
    units: xr.Dataset | None = None,
    figure: Figure | None = None,
) -> Figure:
    """The paper's figure 1: each sparse component as an ellipse, coloured by its weight in B.

    For a layer of your own, B is its Jacobian, from `density_components`.

    Args:
        model: The fitted model.
        components: The columns of B to draw. By default all, from the most spectrally to the most
            temporally modulated.
        units: From `pitch_units`, to name each pitch unit's kind and rate.
        figure: The figure or subfigure to draw on.
    """
    if not model.n_density:
        raise InputError("the model has no density components to draw")
    if components is None:
        components = _by_modulation(model).tolist()
    columns = min(len(components), PANELS_A_ROW if len(components) <= 4 * PANELS_A_ROW else 10)
    rows = math.ceil(len(components) / columns)
    size = ((1.9 if columns <= PANELS_A_ROW else 1.35) * columns + 1.6, 2.0 * rows + 0.6)
    figure, axes = new_figure(rows, columns, size, figure, sharex=True, sharey=True)
    shapes, B = ellipse_shapes(model), density_components(model)
    for ax, index in zip(axes.flat, components, strict=False):
        ellipses = draw_ellipses(ax, model, B[:, index], shapes)
        ax.set_title(_title(index, units), fontsize=9 if columns <= PANELS_A_ROW else 7, pad=2)
    for ax in axes.flat[len(components) :]:
        ax.set_visible(False)
    figure.supxlabel("time (ms)", fontsize=10)
    figure.supylabel("frequency (Hz)", fontsize=10)
    figure.colorbar(ellipses, ax=axes, label=WEIGHT_LABEL, shrink=0.6, pad=0.01)
    return figure


def figure1_panels(model: FittedModel, units: xr.Dataset) -> list[int]:
    """Up to 24 components for `plot_density_components`, in rows of six as in the paper.

    Two rows are units with no pitch, at even steps from temporal to spectral modulation. One is
    harmonic units, at even steps in f0. The last is the six most modulated AM units, by rate.
    """

    def evenly(indices: Sequence[int], count: int) -> list[int]:
        places = np.linspace(0, len(indices) - 1, min(count, len(indices)))
        return [int(indices[round(place)]) for place in places]

    def by_rate(indices: np.ndarray) -> list[int]:
        return sorted(indices.tolist(), key=lambda index: units.rate.values[index])

    am = np.flatnonzero(units.kind.isin(KINDS[1:]))
    am = am[np.argsort(-units.share.values[am])[:PANELS_A_ROW]]
    pitched = evenly(by_rate(np.flatnonzero(units.kind == KINDS[0])), PANELS_A_ROW) + by_rate(am)
    unpitched = ((units.kind == "none") & ~units.residue).values
    rest = [index for index in _by_modulation(model)[::-1] if unpitched[index]]
    return evenly(rest, 4 * PANELS_A_ROW - len(pitched)) + pitched


def figure5_panels(units: xr.Dataset) -> list[int]:
    """Up to three components for `plot_am_units`: residue units first, by depth of modulation."""
    am = np.flatnonzero(units.kind.isin(KINDS[1:]))
    chosen = am[np.lexsort((-units.share.values[am], ~units.residue.values[am]))[:3]]
    return sorted(chosen.tolist(), key=lambda index: units.rate.values[index])


def plot_am_units(
    model: FittedModel,
    units: xr.Dataset,
    components: Sequence[int],
    *,
    figure: Figure | None = None,
) -> Figure:
    """The paper's figure 5, with each unit's tuning curves from `residue_curves` beneath.

    The waveforms are the two lasting sparse components under 300 Hz with the largest weights. Their
    signs are arbitrary, and are set so that they add up at the modulation's crests, shown dotted.
    """
    size = (3.6 * len(components) + 1.2, 7.6)
    figure, axes = new_figure(3, len(components), size, figure, height_ratios=[3.2, 1.5, 1.7])
    shapes, peaks = ellipse_shapes(model), peak_frequencies(model.A, model.rate)
    lasting = shapes[:, 2] >= min(_window_ms(model) / 4, np.median(shapes[:, 2]))
    low = np.flatnonzero(lasting & (peaks <= max(PARTNERS_UNDER_HZ, peaks[lasting].min())))
    time, B = np.linspace(0, _window_ms(model), len(model.A)), density_components(model)
    curves = residue_curves(model)
    for (top, middle, bottom), index in zip(axes.T, components, strict=True):
        b, rate = B[:, index], _rate(units, index)
        ellipses = draw_ellipses(top, model, b, shapes)
        top.set(title=_title(index, units), xticklabels=[])
        strongest = low[np.argsort(-np.abs(b[low]))[:2]]
        waves = (model.A[:, strongest] * b[strongest]).T
        crests = _crests(model, b, rate) if np.isfinite(rate) else np.zeros(0)
        waves *= np.array([[-1 if np.interp(crests, time, w).sum() < 0 else 1] for w in waves])
        for atom, wave, style in zip(strongest, waves, ("-", "--"), strict=False):
            label = f"{peaks[atom]:.0f} Hz, weight {b[atom]:+.2f}"
            middle.plot(
                time, wave, style, color=WEIGHT_MAP(0.9 if b[atom] > 0 else 0.1), lw=1, label=label
            )
        middle.plot(time, waves.sum(axis=0), "k", lw=2, label="sum")
        middle.set(xlabel="time (ms)", xlim=(0, time[-1]), yticks=[])
        middle.legend(
            fontsize=7,
            loc="lower center",
            bbox_to_anchor=(0.5, 1),
            ncols=3,
            frameon=False,
            columnspacing=0.8,
            handlelength=1.4,
            borderaxespad=0,
        )
        _draw_curves(bottom, curves.isel(density_component=index))
        if np.isfinite(rate):
            bottom.axvline(rate, color="k", lw=0.8, ls=":")
        for ax, crest in product((top, middle), crests):
            ax.axvline(crest, color="k", lw=0.8, ls=":")
    for ax, label in zip(axes[:, 0], ("frequency (Hz)", "waveform", "response × ‖b‖"), strict=True):
        ax.set_ylabel(label)
    figure.legend(
        *axes[2, 0].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False
    )
    figure.colorbar(ellipses, ax=axes[0], label=WEIGHT_LABEL)
    return figure


def _draw_curves(ax: Axes, curves: xr.Dataset) -> None:
    ax.plot(curves.f0, curves.envelope, color=COLOURS[3], label="swing under unresolved harmonics")
    ax.plot(curves.f0, curves.tone, "--", color=COLOURS[2], label="response to a pure tone")
    ax.set(xscale="log", xlabel="f0 (Hz)", ylim=(0, None))
    ax.set_xticks([60, 100, 150, 250, 380], ["60", "100", "150", "250", "380"])
    ax.set_xticks([], minor=True)


def ellipse_shapes(model: FittedModel) -> np.ndarray:
    """Rows of (time, log₂ frequency, width, height), one for each sparse component.

    An ellipse spans the middle half of the power in time, and the main peak of the spectrum at half
    its power. Heights are bounded, so that the low components do not hide each other.
    """
    extent = time_frequency_extent(model.A, model.rate)
    frequencies, spectra = power_spectra(model.A, model.rate)
    padded = np.pad(spectra, ((1, 1), (0, 0))).T
    widths = (
        np.ravel([peak_widths(power, [power.argmax()])[0] for power in padded]) * frequencies[1]
    )
    peaks = np.maximum(peak_frequencies(model.A, model.rate), 1.05 * LOWEST_HZ)
    heights = np.clip(np.log2(1 + widths / peaks), 0.05, np.where(extent.duration < 4, 0.6, 0.2))
    return np.column_stack(
        [extent.centre_time, np.log2(peaks), np.maximum(extent.duration, 1), heights]
    )


def draw_ellipses(
    ax: Axes, model: FittedModel, b: np.ndarray, shapes: np.ndarray
) -> EllipseCollection:
    weights = b / (np.quantile(np.abs(b), 1 - SATURATED_SHARE) + 1e-30)
    order = np.argsort(np.abs(weights))  # The strongest are drawn last, on top.
    ellipses = EllipseCollection(
        shapes[order, 2],
        shapes[order, 3],
        np.zeros(len(order)),
        units="xy",
        offsets=shapes[order, :2],
        offset_transform=ax.transData,
        array=weights[order],
        cmap=WEIGHT_MAP,
        clim=(-1, 1),
        linewidths=0,
    )
    ax.add_collection(ellipses)
    ticks = [tick for tick in 125 * 2 ** np.arange(11) if tick <= model.rate / 2]
    ax.set_yticks(np.log2(ticks), map(str, ticks))
    ax.set(xlim=(0, _window_ms(model)), ylim=np.log2([LOWEST_HZ, model.rate / 2]))
    ax.tick_params(labelsize=8)
    return ellipses


def _title(index: int, units: xr.Dataset | None) -> str:
    """A residue unit is named so, whatever its weights."""
    if units is None or not (units.residue[index] or units.kind[index] != "none"):
        return str(index)
    kind = "residue" if units.residue[index] else units.kind.values[index].replace("type-", "")
    return f"{index}: {kind}, {_rate(units, index):.0f} Hz"


def _rate(units: xr.Dataset, index: int) -> float:
    return float(units.rate.fillna(units.envelope_rate)[index])


def _by_modulation(model: FittedModel) -> np.ndarray:
    # Narrow filters see harmonics, and wide ones see pitch pulses.
    spectral = centres_of_mass(component_modulation(model, 32)).spectral.values
    temporal = centres_of_mass(component_modulation(model)).temporal.values
    return np.argsort(temporal / np.nanmax(temporal) - spectral / np.nanmax(spectral))


def _crests(model: FittedModel, b: np.ndarray, rate: float) -> np.ndarray:
    """In ms, the crests of the sinusoid at `rate` that best fits the weights above 1 kHz."""
    times, envelopes = power_envelopes(model.A, model.rate)
    profile = envelopes @ (b * (peak_frequencies(model.A, model.rate) > 1000))
    phase = np.angle((profile - profile.mean()) @ np.exp(2j * np.pi * rate * times))
    return 1000 * np.arange(phase / (2 * np.pi) % 1 / rate, times[-1], 1 / rate)


def _window_ms(model: FittedModel) -> float:
    return 1000 * len(model.A) / model.rate
