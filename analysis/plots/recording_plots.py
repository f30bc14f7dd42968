"""A recording beside its code."""

from collections.abc import Sequence

import numpy as np
import scipy.signal
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ...inference.arguments import check_range
from ...inference.coding.encoding import encode
from ...inference.posterior.diagnostics import joined_latents
from ...models import FittedModel
from ...sound import Audio, InputError, Segments
from ...sound.phones import is_silence
from .figures import COLOURS, SIGNED_MAP, new_figure, plain

TRACES = 3
FRAME_SECONDS = 0.032
MOST_FRAMES = 2000
MOST_PHONES = 150
RANGE_DB = 60


def plot_recording(
    model: FittedModel,
    audio: Audio | Segments,
    *,
    posterior: xr.DataTree | None = None,
    components: Sequence[int] | None = None,
    span: tuple[float, float] | None = None,
    figure: Figure | None = None,
) -> Figure:
    """One recording's spectrogram, phones and MAP v over time.

    Args:
        model: The fitted model.
        audio: One recording, which is cut at half a window, or its segments.
        posterior: From `sample_posterior`, for some or all of those segments. Its median and
            central 90% are drawn with each trace.
        components: Those of v to draw as traces. By default the three that vary most.
        span: The start and the end to draw, in seconds.
        figure: The figure or subfigure to draw on.
    """
    if not model.n_density:
        raise InputError("the model has no density components to draw")
    segments = _of_one_recording(model, audio, span)
    codes = encode(model, segments, sparse=False)
    v = joined_latents(codes[[n for n, _ in model.layer.sizes] if model.layer else ["v"]]).values
    if components is None:
        # Not by variance, which picks those that are zero but for a few spikes.
        components = np.argsort(-np.abs(v - np.median(v, axis=0)).mean(axis=0))[:TRACES].tolist()
    for component in components:
        check_range("a component", component, 0, v.shape[1] - 1)
    bands = None if posterior is None else _bands(posterior, model, segments)

    has_phones = any(segments.phone)
    heights = [2.2, *[0.45] * has_phones, 2.2, *[0.9] * len(components)]
    figure, grid = new_figure(
        len(heights), 1, (12, sum(heights) + 0.9), figure, sharex=True, height_ratios=heights
    )
    axes, edges = list(grid[:, 0]), _edges(segments)
    _draw_spectrogram(axes.pop(0), segments)
    if has_phones:
        _draw_phones(axes.pop(0), segments.phone, edges)
    _draw_code(axes.pop(0), v, edges)
    for ax, component in zip(axes, components, strict=True):
        ax.axhline(0, color="0.8", lw=0.6)
        trace = _apart(edges, v[:, component])
        ax.plot(_apart(edges, segments.time), trace, ".-", c=COLOURS[1], lw=1, ms=2, label="MAP")
        if bands:
            _draw_band(ax, segments[bands[0]], bands[1][..., component])
        ax.set_ylabel(f"v[{component}]")
    if bands and axes:
        axes[0].legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=3, fontsize=8, frameon=False)
    grid[-1, 0].set(xlabel="time (s)", xlim=(edges[0, 0], edges[-1, 1]))
    grid[0, 0].set_title(plain(segments.recording[0]), loc="left")
    return figure


def _of_one_recording(
    model: FittedModel, audio: Audio | Segments, span: tuple[float, float] | None
) -> Segments:
    hop_ms = 1000 * max(len(model.A) // 2, 1) / model.rate
    segments = model.segments(audio, hop_ms=None if isinstance(audio, Segments) else hop_ms)
    if (count := len(set(segments.recording))) > 1:
        raise InputError(f"one recording can be drawn, and these are {count}")
    times, firsts = np.unique(segments.time, return_index=True)
    start, end = span or (-np.inf, np.inf)
    if not (inside := (times >= start) & (times <= end)).any():
        raise InputError(f"the span holds no segment of {times[0]:g} to {times[-1]:g} s")
    return segments[firsts[inside]]


def _bands(
    posterior: xr.DataTree, model: FittedModel, segments: Segments
) -> tuple[np.ndarray, np.ndarray]:
    """The segments that the posterior has, and its three quantiles for each."""
    group = posterior["posterior"].to_dataset()
    if group.attrs.get("model_digest", model.digest) != model.digest:
        raise InputError(f"the posterior is another model's, {group.attrs['model_digest']}")
    group = group if "segment" in group.dims else group.expand_dims("segment", axis=2)
    sampled = np.atleast_1d(group.coords.get("checksum", []))
    _, ours, theirs = np.intersect1d(segments.checksum, sampled, return_indices=True)
    if not len(ours):
        raise InputError(
            "the posterior has none of the segments drawn; give as the audio those that it was "
            "sampled from, or more of the same cut"
        )
    order = np.argsort(ours)
    draws = joined_latents(group).transpose("chain", "draw", "segment", ...).values
    return ours[order], np.quantile(draws[:, :, theirs[order]], [0.05, 0.5, 0.95], axis=(0, 1))


def _edges(segments: Segments) -> np.ndarray:
    """Where each segment's column begins and ends: at its window's ends, or halfway to the next."""
    time, half = segments.time, (segments.waveform.shape[1] + 1) / segments.rate / 2
    between = (time[1:] + time[:-1]) / 2
    starts = np.maximum(time - half, np.r_[-np.inf, between])
    return np.column_stack([starts, np.minimum(time + half, np.r_[between, np.inf])])


def _gaps(edges: np.ndarray) -> np.ndarray:
    return np.flatnonzero(edges[1:, 0] > edges[:-1, 1]) + 1


def _apart(edges: np.ndarray, values: np.ndarray) -> np.ndarray:
    """With NaN wherever sound was left out, so that nothing is drawn across it."""
    return np.insert(values.astype(float), _gaps(edges), np.nan, axis=0)


def _draw_spectrogram(ax: Axes, segments: Segments) -> None:
    rate, first = segments.rate, max(int(_edges(segments)[0, 0] * segments.rate), 0)
    sound, frame = segments.to_sound()[first:], max(round(FRAME_SECONDS * rate), 4)
    sound = np.pad(sound, (0, max(frame - len(sound), 0)))
    hop = max(frame // 8, len(sound) // MOST_FRAMES, 1)
    transform = scipy.signal.ShortTimeFFT(np.hanning(frame), hop, rate, mfft=2 * frame)
    decibels = 10 * np.log10(transform.spectrogram(sound) + 1e-30)
    times = first / rate + transform.t(len(sound))
    image = ax.imshow(
        decibels - decibels.max(),
        "Greys",
        aspect="auto",
        origin="lower",
        vmin=-RANGE_DB,
        extent=(times[0] - hop / rate / 2, times[-1] + hop / rate / 2, 0, rate / 2),
    )
    ax.set_ylabel("frequency (Hz)")
    ax.figure.colorbar(image, ax=ax, label="power (dB)", pad=0.01, aspect=12)


def _draw_phones(ax: Axes, phones: np.ndarray, edges: np.ndarray) -> None:
    firsts = np.union1d(np.flatnonzero(phones[1:] != phones[:-1]) + 1, [0, *_gaps(edges)])
    starts, ends = edges[firsts, 0], edges[np.r_[firsts[1:], len(phones)] - 1, 1]
    spoken = ~is_silence(phones[firsts])
    runs = np.column_stack([starts, ends - starts])[spoken]
    ax.broken_barh(runs.tolist(), (0, 1), facecolor="0.9", edgecolor="w")
    # Short phones are narrower than their names, so neighbours take turns at two heights.
    for place, (start, width) in enumerate(runs if len(runs) <= MOST_PHONES else []):
        name, height = plain(phones[firsts][spoken][place]), (0.7, 0.27)[place % 2]
        ax.text(start + width / 2, height, name, ha="center", va="center", size=8, clip_on=True)
    ax.set(yticks=[], ylim=(0, 1), ylabel="phone")


def _draw_code(ax: Axes, v: np.ndarray, edges: np.ndarray) -> None:
    borders = np.unique(edges)
    limit = np.quantile(np.abs(v), 0.99) or 1
    rows = np.arange(v.shape[1] + 1) - 0.5
    mesh = ax.pcolormesh(borders, rows, _apart(edges, v).T, cmap=SIGNED_MAP, clim=(-limit, limit))
    ax.set_ylabel("density component")
    ax.yaxis.set_major_locator(MaxNLocator(integer=True))
    ax.figure.colorbar(mesh, ax=ax, label="v", pad=0.01, aspect=12, extend="both")


def _draw_band(ax: Axes, segments: Segments, quantiles: np.ndarray) -> None:
    """As steps, so that a single segment has a width."""
    edges = _edges(segments)
    low, middle, high = _apart(edges, quantiles.T).T
    borders, colour = np.unique(edges), COLOURS[0]
    ax.stairs(high, borders, baseline=low, fill=True, color=colour, alpha=0.3, label="central 90%")
    ax.stairs(middle, borders, baseline=None, color=colour, lw=1, label="posterior median")
    ax.use_sticky_edges = False
