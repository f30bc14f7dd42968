import numpy as np
import pytest
import scipy.signal

from denscomp.sound import InputError
from denscomp.sound.stimuli import CARRIER_HZ, RATE, SPEECH_LEVEL, STIMULI, stimulus


def sound(name, f0=120, **options):
    """One second, so that bin k of its spectrum is k Hz."""
    return stimulus(name, f0, seconds=1, **options)[0]


def power(samples):
    return np.abs(np.fft.rfft(samples)) ** 2


def partials(samples):
    return list(np.flatnonzero(power(samples) > 1e-6 * power(samples).max()))


def envelope_rate(samples):
    return power(np.abs(scipy.signal.hilbert(samples)))[1:].argmax() + 1


@pytest.mark.parametrize("name", STIMULI)
@pytest.mark.parametrize("f0", [30, 400])
def test_a_stimulus_has_the_level_asked_for_and_stays_under_3500_hz(name, f0):
    samples = sound(name, f0, level_db=-20)
    assert np.sqrt(np.mean(samples**2)) == pytest.approx(SPEECH_LEVEL / 10)
    assert max(partials(samples)) <= 3500


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("pure tone", [120]),
        ("full complex", range(120, 3500, 120)),
        ("resolved complex", range(120, 841, 120)),
        ("missing fundamental", [360, 480, 600, 720, 840]),
        ("shifted up", [390, 510, 630, 750, 870]),
        ("shifted down", [330, 450, 570, 690, 810]),
        ("unresolved", range(2040, 3500, 120)),
    ],
)
def test_complexes_hold_their_partials_and_no_others(name, expected):
    assert partials(sound(name)) == list(expected)


@pytest.mark.parametrize("name", [name for name in STIMULI if name.endswith("phase")])
def test_phase_changes_the_waveform_but_not_the_spectrum(name):
    changed, sine = sound(name), sound(name.split(",")[0])
    np.testing.assert_allclose(power(changed), power(sine), atol=1e-6)
    assert np.corrcoef(changed, sine)[0, 1] < 0.8


def test_alternating_phase_doubles_the_envelope_rate():
    assert envelope_rate(sound("unresolved")) == 120
    assert envelope_rate(sound("unresolved, alternating phase")) == 240


def test_modulated_noise_has_its_f0_in_the_envelope_and_rippled_noise_in_the_waveform():
    def correlation_at_one_period(name):
        samples = sound(name, 125)
        return np.corrcoef(samples, np.roll(samples, RATE // 125))[0, 1]

    assert envelope_rate(sound("modulated noise", 125)) == 125
    assert correlation_at_one_period("modulated noise") == pytest.approx(0, abs=0.05)
    # n iterations give n / (n + 1).
    assert correlation_at_one_period("iterated rippled noise") == pytest.approx(8 / 9, abs=0.02)


def test_a_transposed_tone_is_a_rectified_sine_on_a_carrier():
    time = np.arange(RATE) / RATE
    ideal = np.maximum(np.sin(2 * np.pi * 120 * time), 0) * np.sin(2 * np.pi * CARRIER_HZ * time)
    assert np.corrcoef(sound("transposed tone"), ideal)[0, 1] > 0.999


def test_the_seed_fixes_noise():
    assert np.array_equal(sound("noise", seed=1), sound("noise", seed=1))
    assert not np.array_equal(sound("noise", seed=1), sound("noise", seed=2))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"name": "bell"}, "no stimulus is named 'bell'"),
        ({"f0": np.nan}, "f0 must be"),
        ({"seconds": 0}, "one period"),
        ({"level_db": np.inf}, "finite"),
    ],
)
def test_bad_requests_name_their_cause(change, cause):
    with pytest.raises(InputError, match=cause):
        stimulus(**{"name": "pure tone", "f0": 100} | change)
