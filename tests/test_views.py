"""The drawings of a recording and of a component, and a model's summary."""

import base64
import io
import re
from dataclasses import replace

import numpy as np
import pytest
import soundfile
import xarray as xr
from matplotlib.patches import StepPatch
from matplotlib.text import Text

from denscomp.analysis import pitch_units, plot_component, plot_recording
from denscomp.analysis.profiles import by_phone, strongest, tuning_curves
from denscomp.inference import encode
from denscomp.inference.alignment import labelled
from denscomp.models import paper_layer
from denscomp.sound import InputError

ODD = r"<img src=x> $\frac$ & _"


@pytest.fixture(scope="module")
def speech(pretrained, sentence):
    return pretrained.segments(sentence)[40:140]


@pytest.fixture(scope="module")
def oddly_named(speech):
    names = np.full(len(speech), ODD, object)
    return replace(speech, recording=names, phone=np.where(speech.time < 1.5, names, "$a$"))


def posterior_around(model, segments, centres):
    """Draws that lie evenly within 1 of each centre."""
    draws = centres + np.linspace(-1, 1, 202).reshape(2, -1, 1, 1)
    group = xr.Dataset({"v": (("chain", "draw", "segment", "density_component"), draws)})
    return xr.DataTree.from_dict({"posterior": labelled(group, segments, model)})


def drawn_texts(figure):
    figure.savefig(io.BytesIO(), dpi=30)  # It raises on text that is taken for mathematics.
    return [text.get_text().replace(r"\$", "$") for text in figure.findobj(Text)]


def axes_named(figure, label):
    return next(ax for ax in figure.axes if ax.get_ylabel() == label)


def test_traces_and_bands_lie_at_their_segments(pretrained, speech):
    rows, v = [70, 11, 10], encode(pretrained, speech, sparse=False).v.values
    posterior = posterior_around(pretrained, speech[rows], v[rows])
    for given, shown in ((posterior, [10, 11, 70]), (posterior.sel(segment=0), [70])):
        ax = axes_named(plot_recording(pretrained, speech, posterior=given, components=[7]), "v[7]")
        np.testing.assert_allclose(ax.lines[1].get_xydata(), np.c_[speech.time, v[:, 7]])
        high, borders, low = ax.findobj(StepPatch)[0].get_data()
        at = np.searchsorted(borders, speech.time[shown]) - 1
        assert np.isfinite(high).sum() == len(shown)
        np.testing.assert_allclose([low[at], high[at]], v[shown, 7] + [[-0.9], [0.9]], atol=1e-5)


def test_the_spectrogram_shows_a_tone_where_it_is(pretrained, rng):
    time = np.arange(8000) / 8000
    tone = np.sin(2 * np.pi * 1500 * time) * np.exp(-(((time - 0.4) / 0.03) ** 2))
    sound = np.r_[np.zeros(4000), tone + 1e-3 * rng.normal(size=8000)], 8000
    figure = plot_recording(pretrained, sound, span=(0.7, 1.3))
    image = figure.axes[0].images[0]
    (left, right, _, top), power = image.get_extent(), image.get_array()
    row, column = (np.array(np.unravel_index(power.argmax(), power.shape)) + 0.5) / power.shape
    assert left + column * (right - left) == pytest.approx(0.9, abs=0.004)
    assert row * top == pytest.approx(1500, abs=16)
    assert "phone" not in drawn_texts(figure)


def test_a_single_segment_gaps_and_a_user_s_layer_are_drawn(made_up, sentence, rng):
    model = made_up(rng.normal(size=(8, 12)) / 3, rng.normal(size=(12, 2)) / 3)
    own = model.with_density(lambda n_sparse: paper_layer(n_sparse, 2))
    segments = model.segments(sentence)
    assert "v[1]" in drawn_texts(plot_recording(own, segments[900]))
    trace = axes_named(plot_recording(model, segments[[990, 900, 901]]), "v[0]").lines[1]
    np.testing.assert_array_equal(
        trace.get_xdata(), np.insert(segments.time[[900, 901, 990]], 2, np.nan)
    )


def test_what_cannot_be_drawn_is_refused(pretrained, made_up, speech, sentence):
    posterior = posterior_around(pretrained, speech[:2], np.zeros((2, 50)))
    other = replace(pretrained, B=2 * pretrained.B)
    for message, call in {
        "none of the segments": lambda: plot_recording(pretrained, speech[2:], posterior=posterior),
        "another model's": lambda: plot_recording(other, speech, posterior=posterior),
        "one recording": lambda: plot_recording(pretrained, sentence.parent),
        "holds no segment": lambda: plot_recording(pretrained, speech, span=(50, 60)),
        "a component must": lambda: plot_recording(pretrained, speech, components=[50]),
        "the component must": lambda: plot_component(pretrained, -1),
        "no density": lambda: plot_component(made_up(np.eye(2), np.zeros((2, 0))), 0),
    }.items():
        with pytest.raises(InputError, match=message):
            call()


def test_names_stay_text_in_a_recording(pretrained, oddly_named):
    assert drawn_texts(plot_recording(pretrained, oddly_named)).count(ODD) == 2


def test_a_component_is_shown_with_its_sounds_and_names_stay_text(pretrained, oddly_named):
    figure = plot_component(pretrained, 37, oddly_named)
    assert ODD in drawn_texts(figure)
    page = figure._repr_html_()
    assert page.count("<img") == 1
    assert "&lt;img src=x&gt;" in page
    players = re.findall(r'src="data:audio/wav;base64,([^"]+)"', page)
    assert len(players) > 4
    for player, samples in zip(players, figure.sounds.values(), strict=True):
        heard, rate = soundfile.read(io.BytesIO(base64.b64decode(player)))
        assert rate == pretrained.rate
        assert np.corrcoef(heard[80:-80], samples[80:-80])[0, 1] > 0.999


def test_a_harmonic_unit_is_tuned_to_the_f0_of_its_pattern(pretrained):
    curve = tuning_curves(pretrained, 37).sel(stimulus="full complex").mean("place")
    assert abs(curve).idxmax() == pytest.approx(pitch_units(pretrained).rate[37].item(), rel=0.03)


def test_the_strongest_excerpts_are_apart_and_hold_their_segments(speech):
    values = np.zeros(len(speech))
    values[[0, 30, 31, 80, 50]] = 1, 4, 5, 3, -9
    excerpts = strongest(speech, values, 1, 4)
    assert [excerpt.value for excerpt in excerpts] == [5, 3, 1]
    for segment, _, start, samples in excerpts:
        first = round((segment.time[0] - start) * speech.rate) - 80
        found = segment.gain * samples[first : first + 160]
        np.testing.assert_allclose(found, segment.waveform[0], atol=1e-4)


def test_phones_are_ranked_without_pauses_or_rare_ones(speech):
    phones = np.repeat(["a", "pau", "b", "c"], [40, 30, 26, 4]).astype(object)
    table = by_phone(replace(speech, phone=phones), -np.arange(100.0))
    assert list(table["mean"].items()) == [("b", -82.5), ("a", -19.5)]


def test_a_model_s_summary_gives_its_facts_as_text(pretrained, made_up):
    summary = pretrained._repr_html_()
    for fact in (pretrained.digest, "320 sparse", "Laplace(loc=0, scale=1)", "226 speakers", "MAP"):
        assert fact in summary

    def layer(n_sparse):
        return paper_layer(n_sparse, 1)

    layer.__name__ = ODD
    summary = made_up(np.eye(2), np.ones((2, 1))).with_density(layer)._repr_html_()
    assert "&lt;img src=x&gt;" in summary
    assert "<img" not in summary
    assert "Prior on v" not in summary
