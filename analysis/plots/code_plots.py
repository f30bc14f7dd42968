"""Plots of codes: their embedding by phone, and their path in time."""

import io

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from ...sound import Segments
from .figures import COLOURS, MAGNITUDE_MAP, new_figure, plain

_MARKERS = "os^Dv"
_ANIMATION_FRAMES = 160


def plot_embeddings(
    positions: dict[str, np.ndarray],
    segments: Segments | xr.Dataset,
    *,
    figure: Figure | None = None,
) -> Figure:
    """The paper's figure 3: points coloured by their segment's phone or, without labels, time."""
    figure, axes = new_figure(1, len(positions), (3.1 * len(positions) + 1, 3.3), figure)
    phones = np.asarray(segments.phone).astype(str)
    for ax, (name, points) in zip(axes[0], positions.items(), strict=True):
        if any(phones):
            for index, phone in enumerate(dict.fromkeys(phones)):
                style = {"color": COLOURS[index % 7], "marker": _MARKERS[index % 5], "lw": 0}
                ax.scatter(*points[phones == phone].T, 10, label=plain(phone or "none"), **style)
        else:
            dots = ax.scatter(*points.T, 10, segments.time, cmap=MAGNITUDE_MAP)
        ax.set(title=name, xlabel="LLE 1 (arbitrary)", ylabel="LLE 2", xticks=[], yticks=[])
    if any(phones):
        axes[0, -1].legend(title="phone", loc="upper left", bbox_to_anchor=(1, 1), fontsize=8)
    else:
        figure.colorbar(dots, ax=axes[0], label="time (s)")
    return figure


def plot_trajectory(segments: Segments, v: np.ndarray, *, figure: Figure | None = None) -> Figure:
    """The paper's figure 4: the three most varying coefficients as the window slides."""
    return _trajectory(segments, v, figure)[0]


def animate_trajectory(segments: Segments, v: np.ndarray) -> bytes:
    """The same as a GIF, with the window and the code moving."""
    figure, space, sound, path = _trajectory(segments, v, None)
    figure.set_dpi(70)
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    for ax in (space, sound):
        ax.set_autoscale_on(False)
    background, half = (
        canvas.copy_from_bbox(figure.bbox),
        segments.waveform.shape[1] / segments.rate / 2,
    )
    (dot,) = space.plot(*path[:1].T, "o", color=COLOURS[1], markersize=10)
    window = sound.axvspan(0, 2 * half, color=COLOURS[1], alpha=0.3)
    frames = []
    for step in range(min(_ANIMATION_FRAMES, len(path))):
        canvas.restore_region(background)
        dot.set_data_3d(*path[step : step + 1].T)  # type: ignore[attr-defined]
        window.set_x(segments.time[step] - half)
        space.draw_artist(dot)
        sound.draw_artist(window)
        frames.append(Image.fromarray(np.array(canvas.buffer_rgba())).convert("RGB"))
    palette = frames[0].quantize(128)
    first, *rest = (frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames)
    first.save(
        content := io.BytesIO(), "GIF", save_all=True, append_images=rest, duration=80, loop=0
    )
    return content.getvalue()


def _trajectory(
    segments: Segments, v: np.ndarray, figure: Figure | None
) -> tuple[Figure, Axes, Axes, np.ndarray]:
    figure, axes = new_figure(1, 2, (11, 4.5), figure)
    axes[0, 0].remove()
    space, sound = figure.add_subplot(1, 2, 1, projection="3d"), axes[0, 1]
    chosen = np.resize(np.argsort(-v.var(axis=0)), 3)
    path = v[:, chosen]
    space.plot(*path.T, color="0.7", lw=0.5)
    dots = space.scatter(*path.T, s=6, c=segments.time, cmap=MAGNITUDE_MAP)
    space.set(**{f"{axis}label": f"component {j}" for axis, j in zip("xyz", chosen, strict=True)})
    space.locator_params(nbins=4)
    space.set_box_aspect(None, zoom=0.85)
    samples = segments.to_sound()
    first = max(round(segments.time[0] * segments.rate - segments.waveform.shape[1] / 2), 0)
    sound.plot(np.arange(first, len(samples)) / segments.rate, samples[first:], "k", lw=0.6)
    sound.set(xlabel="time (s)", ylabel="amplitude (full scale = 1)", xmargin=0)
    figure.colorbar(dots, ax=sound, label="centre of the window (s)")
    return figure, space, sound, path
