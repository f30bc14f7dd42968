"""Plots of one fitted model's weights."""

import math
from collections.abc import Sequence

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.collections import EllipseCollection
from matplotlib.figure import Figure
from scipy.signal import peak_widths

from ...models import FittedModel
from ...sound import InputError
from ..measures.components import density_components, power_spectra, time_frequency_extent
from ..measures.modulation import centres_of_mass, component_modulation
from ..measures.pitch_criteria import LOW_FREQUENCY_HZ, peak_frequencies
from .figures import COLOURS, SIGNED_MAP, new_figure

LOWEST_HZ = 70.0
WEIGHT_LABEL = "weight in B (relative)"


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
        # Narrow filters see harmonics, and wide ones see pitch pulses.
        spectral = centres_of_mass(component_modulation(model, 32)).spectral.values
        temporal = centres_of_mass(component_modulation(model)).temporal.values
        order = np.argsort(temporal / np.nanmax(temporal) - spectral / np.nanmax(spectral))
        components = order.tolist()
    columns = min(len(components), 10)
    rows = math.ceil(len(components) / columns)
    size = (1.35 * columns + 1.6, 1.9 * rows + 0.6)
    figure, axes = new_figure(rows, columns, size, figure, sharex=True, sharey=True)
    shapes, B = ellipse_shapes(model), density_components(model)
    for ax, index in zip(axes.flat, components, strict=False):
        ellipses = draw_ellipses(ax, model, B[:, index], shapes)
        ax.set_title(_title(index, units), fontsize=8, pad=2)
    for ax in axes.flat[len(components) :]:
        ax.set_visible(False)
    figure.supxlabel("time (ms)", fontsize=10)
    figure.supylabel("frequency (Hz)", fontsize=10)
    figure.colorbar(ellipses, ax=axes, label=WEIGHT_LABEL, shrink=0.6, pad=0.01)
    return figure


def plot_am_units(
    model: FittedModel,
    units: xr.Dataset,
    components: Sequence[int],
    *,
    figure: Figure | None = None,
) -> Figure:
    """The paper's figure 5: AM units over their two strongest low-frequency sparse components."""
    size = (3.6 * len(components) + 1.2, 5.5)
    figure, axes = new_figure(2, len(components), size, figure, sharex=True, height_ratios=[3, 2])
    shapes, peaks = ellipse_shapes(model), peak_frequencies(model.A, model.rate)
    low = np.flatnonzero(peaks < max(LOW_FREQUENCY_HZ, np.sort(peaks)[:3].max()))
    time, B = np.linspace(0, _window_ms(model), len(model.A)), density_components(model)
    for (top, bottom), index in zip(axes.T, components, strict=True):
        b = B[:, index]
        ellipses = draw_ellipses(top, model, b, shapes)
        top.set(title=_title(index, units), ylabel="frequency (Hz)")
        strongest = low[np.argsort(-np.abs(b[low]))[:2]]
        for atom, colour in zip(strongest, COLOURS, strict=False):
            label = f"{peaks[atom]:.0f} Hz, weight {b[atom]:+.2f}"
            bottom.plot(time, b[atom] * model.A[:, atom], color=colour, lw=1, label=label)
        bottom.plot(time, model.A[:, strongest] @ b[strongest], "k", lw=2, label="weighted sum")
        bottom.set(xlabel="time (ms)", ylabel="weighted waveform")
        bottom.legend(fontsize=7, loc="upper center", bbox_to_anchor=(0.5, -0.3), ncols=2)
    figure.colorbar(ellipses, ax=axes[0], label=WEIGHT_LABEL)
    return figure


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
    weights = b / (np.abs(b).max() + 1e-30)
    order = np.argsort(np.abs(weights))  # The strongest are drawn last, on top.
    ellipses = EllipseCollection(
        shapes[order, 2],
        shapes[order, 3],
        np.zeros(len(order)),
        units="xy",
        offsets=shapes[order, :2],
        offset_transform=ax.transData,
        array=weights[order],
        cmap=SIGNED_MAP,
        clim=(-1, 1),
        linewidths=0,
    )
    ax.add_collection(ellipses)
    ticks = [tick for tick in 125 * 2 ** np.arange(11) if tick <= model.rate / 2]
    ax.set_yticks(np.log2(ticks), map(str, ticks))
    ax.set(xlim=(0, _window_ms(model)), ylim=np.log2([LOWEST_HZ, model.rate / 2]), facecolor="0.93")
    ax.tick_params(labelsize=8)
    return ellipses


def _title(index: int, units: xr.Dataset | None) -> str:
    if units is None or units.kind[index] == "none":
        return str(index)
    kind = units.kind.values[index].removeprefix("type-")
    return f"{index}: {kind}, {units.rate.values[index]:.0f} Hz"


def _window_ms(model: FittedModel) -> float:
    return 1000 * len(model.A) / model.rate
