"""Estimators of one segment's f0, each with the setting that does best on validation speech."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from typing import Any, TypeAlias

import numpy as np
import scipy.fft
import scipy.signal
from sklearn.neural_network import MLPClassifier

from ...inference import encode
from ...inference.coding.encoding import converged_v
from ...models import FittedModel
from ...sound import Segments, short_time
from ...sound.resynthesis import F0_RANGE
from .readout import Estimator, fit_readout, gross_error
from .speech import Voiced

Features: TypeAlias = Callable[[FittedModel, Segments], np.ndarray]

PENALTIES = (1.0, 10.0, 100.0)
YIN_THRESHOLDS = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6)
YIN_CUTOFFS_HZ = (None, 500, 1000, 2000)
POWER_FLOOR = 1e-4
MFCCS = 20


def sparse_magnitudes(model: FittedModel, segments: Segments) -> np.ndarray:
    return np.abs(encode(model, segments).u.values)


def log_spectrum(model: FittedModel, segments: Segments) -> np.ndarray:
    # Untapered, since a taper on so short a window blurs the harmonics together.
    return np.log(np.abs(scipy.fft.rfft(segments.waveform, 2 * len(model.A))) ** 2 + POWER_FLOOR)


def mfccs(model: FittedModel, segments: Segments) -> np.ndarray:
    bands = model.front_end.mel_filters
    power = np.abs(scipy.fft.rfft(segments.waveform, 2 * (bands.shape[1] - 1))) ** 2
    return scipy.fft.dct(np.log(power @ bands.T + POWER_FLOOR), norm="ortho")[:, :MFCCS]


FEATURES: dict[str, Features] = {
    "v": converged_v,
    "|u|": sparse_magnitudes,
    "log spectrum": log_spectrum,
    "MFCCs": mfccs,
}


def tuned_readout(
    model: FittedModel,
    training: Voiced,
    validation: Voiced,
    features: Features = converged_v,
    penalties: Sequence[float] = PENALTIES,
    **options: Any,
) -> Estimator:
    """The readout of `features` whose penalty makes the fewest gross errors on `validation`."""
    learned, checked = (features(model, speech.segments) for speech in (training, validation))
    readouts = {p: fit_readout(learned, training.f0, penalty=p, **options) for p in penalties}
    best = min(readouts, key=lambda penalty: gross_error(readouts[penalty](checked), validation.f0))
    return Estimator(
        lambda segments: readouts[best](features(model, segments)), f"penalty {best:g}"
    )


def yin(segments: Segments, threshold: float = 0.1, cutoff_hz: float | None = None) -> np.ndarray:
    """YIN (de Cheveigné and Kawahara, 2002) on each segment's own samples, low-passed if asked.

    It searches the readouts' range of f0, as far as a period fits in a segment: NaN if none does.
    """
    waveform, rate, window = segments.waveform, segments.rate, segments.waveform.shape[1]
    lowest = max(F0_RANGE[0], rate / (window - 2))
    if rate / lowest < rate / F0_RANGE[1] + 2:
        return np.full(len(segments), np.nan)
    if cutoff_hz and cutoff_hz < rate / 2:
        low_pass = scipy.signal.butter(2, cutoff_hz, fs=rate)
        waveform = scipy.signal.filtfilt(*low_pass, waveform, padlen=window - 1)
    return short_time.yin(waveform, rate, (lowest, F0_RANGE[1]), threshold)


def tuned_yin(validation: Voiced) -> Estimator:
    """YIN with the threshold and low-pass that make the fewest gross errors on `validation`."""
    threshold, cutoff = min(
        product(YIN_THRESHOLDS, YIN_CUTOFFS_HZ),
        key=lambda setting: gross_error(yin(validation.segments, *setting), validation.f0),
    )
    setting = f"threshold {threshold:g}, " + (f"low-pass {cutoff} Hz" if cutoff else "no low-pass")
    return Estimator(partial(yin, threshold=threshold, cutoff_hz=cutoff), setting)


def remedies(
    model: FittedModel, training: Voiced, resynthesised: Voiced, validation: Voiced, seed: int = 0
) -> dict[str, Estimator]:
    """Attempts to improve on the readout of v, each of which drops one of its restrictions."""

    def with_magnitudes(model: FittedModel, segments: Segments) -> np.ndarray:
        v = converged_v(model, segments)
        return np.hstack([v, np.abs(v)])

    def log_projection(model: FittedModel, segments: Segments) -> np.ndarray:
        return np.log(np.abs(segments.x @ model.A) + 0.1)

    readout = partial(tuned_readout, model, validation=validation)
    network = MLPClassifier((256,), tol=0.002, n_iter_no_change=3, random_state=seed)
    hidden = readout(training, penalties=[1], classifier=network)
    return {
        "v, almost no penalty": readout(training, penalties=[0.01]),
        "v, also trained on resynthesis": readout(Voiced.concatenate([training, resynthesised])),
        "v and |v|": readout(training, features=with_magnitudes),
        "v through a hidden layer": hidden._replace(setting="256 rectified units"),
        "log |Aᵀx|, which v summarises": readout(training, features=log_projection),
    }
