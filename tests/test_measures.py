"""The measures behind the paper's claims, on inputs whose answer is known."""

from dataclasses import replace

import numpy as np
import pytest
import soundsig.sound
import xarray as xr

from denscomp import analysis
from denscomp.analysis.measures.code_measures import descent_gaps, stability, steps_to_converge
from denscomp.analysis.measures.components import directions, redundancy, time_frequency_extent
from denscomp.analysis.measures.modulation import modulation_spectrum, spectrograms
from denscomp.analysis.measures.pitch_criteria import KINDS, classify, smoothness_modes, surrogates
from denscomp.analysis.paper.planted import MIMICS, planted_outcomes
from denscomp.analysis.paper.positives import planted_positives
from denscomp.inference.coding.encoding import converged_v
from denscomp.inference.learning.gist_pathway import adapt_gist
from denscomp.sound import InputError, sample_folder

RATE = 8000


def ripples(rng, spectral, temporal, count, length=160):
    """Noise whose level is a sinusoid in frequency (cycles/kHz) and time (Hz)."""
    time, carriers = np.arange(length) / RATE, np.arange(20, 4000, 20)[:, None]
    shift, phases = rng.uniform(0, 7, (count, 1, 1)), rng.uniform(0, 7, (count, len(carriers), 1))
    level = np.exp(1.5 * np.cos(2 * np.pi * (spectral * carriers / 1000 + temporal * time) + shift))
    return (level * np.cos(2 * np.pi * carriers * time + phases)).sum(axis=1)


def peak(spectrum):
    place = spectrum.isel(spectrum.argmax(...))
    return float(place.spectral), float(place.temporal)


@pytest.mark.parametrize(("spectral", "temporal"), [(0.5, 0), (1.5, 0), (0, 120), (0.8, -90)])
def test_ripples_peak_at_their_rates(as_segments, rng, spectral, temporal):
    found = peak(analysis.speech_modulation(as_segments(ripples(rng, spectral, temporal, 60))))
    assert found[0] == pytest.approx(spectral, abs=0.07)
    assert found[1] == pytest.approx(abs(temporal), abs=13)


def test_the_modulation_spectrum_agrees_with_soundsig(rng):
    sound = ripples(rng, 0.8, 60, 1, 1600)
    times, frequencies, stft, _ = soundsig.sound.spectrogram(sound[0], RATE, 1000, 125)
    theirs = xr.DataArray(np.abs(stft) ** 2, {"frequency": frequencies, "time": times})
    ours = spectrograms(sound, RATE)[0]
    inner = theirs.sel(time=slice(0.005, 0.195), frequency=slice(100, 3900))
    assert xr.corr(ours.interp_like(inner, method="cubic"), inner) > 0.97

    log_power = np.log(theirs.values + 1e-3 * theirs.values.max())
    spectral, temporal, power, _ = soundsig.sound.mtfft(
        log_power - log_power.mean(), frequencies, times
    )
    row, column = np.unravel_index(power.argmax(), power.shape)
    found = peak(modulation_spectrum(np.log(ours + 1e-3 * ours.max())))
    assert found[0] == pytest.approx(1000 * abs(spectral[row]), abs=0.13)
    assert found[1] == pytest.approx(abs(temporal[column]), abs=3)


def test_a_components_centre_of_mass_is_its_ripple(pretrained):
    spectrogram = spectrograms(pretrained.A.T, RATE)
    ripple = np.cos(2 * np.pi * 0.75e-3 * spectrogram.frequency) + 0 * spectrogram.time
    b = (spectrogram * ripple).sum(["frequency", "time"]).values
    model = replace(pretrained, B=np.tile(b[:, None], 50).astype("f4"))
    assert analysis.centres_of_mass(analysis.component_modulation(model)).spectral[
        0
    ] == pytest.approx(0.75, abs=0.1)


def test_a_gabor_is_placed_where_it_lies():
    time = np.arange(160) / RATE
    gabor = np.exp(-(((time - 0.007) / 0.002) ** 2) / 2) * np.cos(2 * np.pi * 1500 * time)
    extent = time_frequency_extent(gabor[:, None], RATE).isel(component=0)
    quartiles = 1.349 / np.sqrt(2)  # of a Gaussian's square
    expected = [1500, quartiles / (2 * np.pi * 0.002), 7, 2 * quartiles]
    np.testing.assert_allclose(extent.to_dataarray(), expected, rtol=0.02)


@pytest.mark.slow
def test_planted_pitch_units_are_found_and_their_mimics_are_not(pretrained):
    outcomes = planted_outcomes(pretrained, 3, seed=1)
    for kind in KINDS:
        assert outcomes[kind]["planted"] == 12
        assert outcomes[kind][kind] >= 10
        assert outcomes[kind]["rate within 10%"] >= 11
    assert sum(12 - outcomes[kind]["none"] for kind in MIMICS) <= 2


def test_surrogates_keep_smoothness_and_are_not_pitch_units(pretrained, rng):
    modes = smoothness_modes(pretrained.A)
    null = np.stack([surrogates(b, modes, 1, rng)[0] for b in pretrained.B.T], axis=1)
    smooth = [np.linalg.norm(modes[:, :64].T @ B, axis=0) for B in (null, pretrained.B)]
    np.testing.assert_allclose(*smooth, rtol=1e-3)
    assert (classify(pretrained.A, null, RATE).kind != "none").sum() <= 2


def test_rank_redundancy_sparseness_and_roughness_at_their_extremes(rng):
    assert analysis.effective_rank(np.diag([1.0, 5, 9])) == pytest.approx(3)
    assert analysis.effective_rank(np.ones((5, 3))) == pytest.approx(1)
    assert (redundancy(np.eye(3)), redundancy(np.ones((5, 3)))) == pytest.approx((0, 1))
    assert (analysis.sparseness(np.ones((2, 9))), analysis.sparseness(np.eye(9))) == pytest.approx(
        (0, 1)
    )
    assert analysis.roughness(rng.normal(size=(5000, 3))) == pytest.approx(1, abs=0.05)
    assert analysis.roughness(np.linspace([0, 0], [1, 2], 500)) < 1e-4


def test_stability_pairs_components_whatever_their_order_and_sign(pretrained, sentence, rng):
    segments = pretrained.segments(sentence, hop_ms=5)
    shuffled = replace(pretrained, B=-pretrained.B[:, rng.permutation(50)])
    random = replace(pretrained, B=2 * directions(rng.normal(size=(320, 50))).astype("f4"))
    assert stability([pretrained, shuffled], segments).min() > 0.999
    assert stability([pretrained, random], segments).mean() < 0.6


def test_phones_separate_only_with_their_true_labels(pretrained, rng):
    segments = pretrained.segments(sample_folder() / "m-nsh")
    true = analysis.phone_separation(pretrained, segments)
    false = analysis.phone_separation(
        pretrained, replace(segments, phone=rng.permutation(segments.phone))
    )
    assert true.full.sel(representation="v") > 3 * true.chance
    assert false.full.max() < 1.6 * false.chance
    with pytest.raises(InputError, match="fewer than two phones"):
        analysis.phone_separation(pretrained, segments[:30])


def test_each_measure_sees_the_effect_that_was_planted(pretrained, sentence):
    speech = analysis.speech_modulation(pretrained.segments(sentence))
    under, star, power, sparse, rough, neighbours = planted_positives(pretrained, speech)
    assert under.present >= 0.9 > 0.1 > under.absent
    assert star.present <= 1 / 18
    assert power.present > power.absent + 3
    assert sparse.present > sparse.absent + 0.005
    assert rough.present < 0.1 < 0.9 < rough.absent
    assert neighbours.present <= 0.05 < 0.1 < neighbours.absent


def test_steps_are_few_from_a_planted_good_gist_and_many_from_anothers(pretrained, sentence):
    segments = pretrained.segments(sentence, hop_ms=5)
    segments = segments[segments.rms > 0.1][:256]
    good = adapt_gist(pretrained, segments, converged_v(pretrained, segments))
    own, others = (
        steps_to_converge(descent_gaps(good, segments, init)) for init in ("gist", "shuffled-gist")
    )
    assert own < others - 1
