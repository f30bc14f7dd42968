"""All about one density component, with its sounds."""

import base64
import io
from html import escape

import numpy as np
import pandas as pd
import soundfile
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ...inference.arguments import check_range
from ...inference.coding.encoding import converged_v
from ...models import FittedModel
from ...models.summary import AS_TEXT
from ...sound import Audio, InputError, Segments, sample_folder
from ..listening import draw_sound
from ..measures.pitch_criteria import pitch_units
from ..profiles import Excerpt, by_phone, strongest, tuning_curves
from .component_plots import plot_density_components
from .figures import COLOURS, plain

EXCERPTS = 3
PHONES = 14
DRAWN_VALUE = 4.0
FADE_SECONDS = 0.01
MOST_NAME_LETTERS = 34


class SoundingFigure(Figure):
    """A figure that a notebook shows with a player for each of its `sounds`, at `rate` Hz."""

    sounds: dict[str, np.ndarray]
    rate: int

    def _repr_html_(self) -> str:
        self.savefig(image := io.BytesIO(), format="png", dpi=80)
        players = "".join(
            f'<div>{escape(name)}<br><audio controls src="{self._wav(samples)}"></audio></div>'
            for name, samples in self.sounds.items()
        )
        return (
            f'<img alt="One density component" src="{_address("image/png", image)}">'
            f'<div class="{AS_TEXT}" style="display:flex;flex-wrap:wrap;gap:1em">{players}</div>'
        )

    def _wav(self, samples: np.ndarray) -> str:
        """Faded at the ends, so that it does not click, and at half of full scale."""
        places = np.arange(len(samples))
        faded = samples * np.minimum(np.minimum(places, places[::-1]) / FADE_SECONDS / self.rate, 1)
        content = io.BytesIO()
        soundfile.write(content, faded / (2 * np.abs(faded).max() or 1), self.rate, format="WAV")
        return _address("audio/wav", content)


def plot_component(
    model: FittedModel, component: int, audio: Audio | Segments | None = None
) -> Figure:
    """One density component: its pattern, its tuning to f0, its phones and its strongest segments.

    In a notebook, players follow the figure: for sound that the model draws with the coefficient
    at ±4, and for each excerpt shown. The figure's `sounds` maps their names to their samples.

    Args:
        model: The fitted model.
        component: Which one, from 0. Under a layer of your own, a column of `density_components`.
        audio: Where to look for phones and segments. By default the speech that ships.
    """
    if not model.n_density:
        raise InputError("the model has no density components to draw")
    check_range("the component", component, 0, model.n_density - 1)
    segments = model.segments(sample_folder() if audio is None else audio)
    values = converged_v(model, segments)[:, component]

    figure = SoundingFigure(figsize=(12, 7.5), layout="constrained")
    top, bottom = figure.subfigures(2, 1, height_ratios=[4, 3])
    pattern, answers = top.subfigures(1, 2, width_ratios=[3, 7])
    plot_density_components(model, [component], units=pitch_units(model), figure=pattern)
    pattern.axes[0].set_title(f"Component {pattern.axes[0].get_title()}", fontsize=12)
    tuning, phones = answers.subplots(1, 2, width_ratios=[3, 2])
    _draw_tuning(tuning, tuning_curves(model, component))
    _draw_phones(phones, by_phone(segments, values))

    figure.rate, figure.sounds = model.rate, {}
    bottom.suptitle("Its strongest segments, shaded: the highest above, the lowest below")
    bottom.supxlabel("time from the segment's centre (ms)", fontsize=10)
    for axes, sign in zip(bottom.subplots(2, EXCERPTS, sharex=True), (1, -1), strict=True):
        drawn = draw_sound(model, component, sign * DRAWN_VALUE, seconds=0.6, level=1)
        figure.sounds[f"drawn at v = {sign * DRAWN_VALUE:+g}"] = drawn
        excerpts = strongest(segments, values, sign, EXCERPTS)
        for ax, excerpt in zip(axes, excerpts, strict=False):
            figure.sounds[_caption(excerpt, ", ")] = excerpt.samples
            _draw_excerpt(ax, excerpt)
        for ax in axes[len(excerpts) :]:
            ax.set_visible(False)
        axes[0].set_ylabel("amplitude")
    return figure


def _draw_tuning(ax: Axes, responses: xr.DataArray) -> None:
    """With the spread, since a unit that follows the envelope's phase has no mean."""
    for curves, colour in zip(responses, COLOURS, strict=False):
        mean, spread = curves.mean("place"), curves.std("place")
        ax.plot(curves.f0, mean, color=colour, label=curves.stimulus.item())
        ax.fill_between(curves.f0, mean - spread, mean + spread, color=colour, alpha=0.2, lw=0)
    ax.set(title="Tuning", xscale="log", xlabel="f0 (Hz)", xmargin=0)
    ax.set_ylabel("v, ± its deviation over phase")
    ax.set_xticks(ticks := [80, 100, 150, 200, 300], map(str, ticks))
    ax.minorticks_off()
    ax.legend(fontsize=8)


def _draw_phones(ax: Axes, table: pd.DataFrame) -> None:
    ax.set_title("Phones" if len(table) <= PHONES else "Phones, at both extremes")
    if table.empty:
        ax.text(0.5, 0.5, "too few phone labels", ha="center", transform=ax.transAxes)
        ax.set(xticks=[], yticks=[])
        return
    if len(table) > PHONES:
        table = table.iloc[np.r_[: PHONES // 2, -PHONES // 2 : 0]]
        ax.axhline(PHONES / 2 - 0.5, color="0.6", lw=0.8, ls=":")
    places = np.arange(len(table))
    ax.axvline(0, color="0.8", lw=0.6)
    ax.errorbar(table["mean"], places, xerr=table["std"], fmt="o", color=COLOURS[0], lw=1)
    ax.set_yticks(places, map(plain, table.index))
    ax.set_xlabel("v, ± its deviation")


def _draw_excerpt(ax: Axes, excerpt: Excerpt) -> None:
    segment = excerpt.segment
    half = 500 * segment.waveform.shape[1] / segment.rate
    time = 1000 * (excerpt.start + np.arange(len(excerpt.samples)) / segment.rate - segment.time[0])
    shown = np.abs(time) <= 3 * half
    ax.plot(time[shown], excerpt.samples[shown], "k", lw=0.7)
    ax.axvspan(-half, half, color=COLOURS[4], alpha=0.25, lw=0)
    ax.set_title(plain(_caption(excerpt, "\n")), fontsize=9)
    ax.set_xmargin(0)
    ax.tick_params(labelsize=8)


def _caption(excerpt: Excerpt, separator: str) -> str:
    segment = excerpt.segment
    name, phone = segment.recording[0].encode(errors="replace").decode(), segment.phone[0]
    name = name if len(name) <= MOST_NAME_LETTERS else f"…{name[1 - MOST_NAME_LETTERS :]}"
    value = f"v = {excerpt.value:+.1f}" + (f" in “{phone}”" if phone else "")
    return f"{value}{separator}{name}, {segment.time[0]:.2f} s"


def _address(media_type: str, content: io.BytesIO) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content.getvalue()).decode()}"
