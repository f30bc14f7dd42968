"""The peer: YIN on one segment's samples, in whichever form does best."""

from functools import partial
from itertools import product
from typing import get_args

import numpy as np
import scipy.signal

from ...sound import Segments
from ...sound.resynthesis import F0_RANGE
from ...sound.short_time import YinForm, first_dip, yin_dips
from .readout import Estimator, gross_error
from .speech import Voiced

THRESHOLDS = (0.025, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6)
CUTOFFS_HZ = (None, 300, 500, 700, 1000, 2000)
LOWEST_HZ = (F0_RANGE[0], 70.0, 80.0, 90.0)
FORMS = {
    "padded": "librosa's difference",
    "length": "difference over the overlap's length",
    "energy": "difference over the overlap's energy",
}


def yin(
    segments: Segments,
    threshold: float = 0.1,
    cutoff_hz: float | None = None,
    form: YinForm = "energy",
    lowest_hz: float = F0_RANGE[0],
) -> np.ndarray:
    """YIN (de Cheveigné and Kawahara, 2002) on each segment's own samples, low-passed if asked.

    It searches as far down as a period fits in a segment, and gives NaN if none does.
    """
    return _picked(_dips(segments, cutoff_hz, form), segments.rate, threshold, lowest_hz)


def tuned_yin(speech: Voiced) -> Estimator:
    """YIN with the form, low-pass, threshold and range that make the fewest errors on `speech`."""
    errors = {}
    for cutoff, form in product(CUTOFFS_HZ, get_args(YinForm)):
        dips = _dips(speech.segments, cutoff, form)
        for threshold, lowest in product(THRESHOLDS, LOWEST_HZ):
            estimate = _picked(dips, speech.segments.rate, threshold, lowest)
            errors[threshold, cutoff, form, lowest] = gross_error(estimate, speech.f0)
    threshold, cutoff, form, lowest = min(errors, key=errors.__getitem__)
    low_pass = f"low-pass {cutoff} Hz" if cutoff else "no low-pass"
    return Estimator(
        partial(yin, threshold=threshold, cutoff_hz=cutoff, form=form, lowest_hz=lowest),
        f"{FORMS[form]}, threshold {threshold:g}, {low_pass}, from {lowest:g} Hz",
    )


def _dips(segments: Segments, cutoff_hz: float | None, form: YinForm) -> np.ndarray:
    waveform, rate, window = segments.waveform, segments.rate, segments.waveform.shape[1]
    if cutoff_hz and cutoff_hz < rate / 2:
        low_pass = scipy.signal.butter(2, cutoff_hz, fs=rate)
        waveform = scipy.signal.filtfilt(*low_pass, waveform, padlen=window - 1)
    longest = min(int(np.ceil(rate / F0_RANGE[0])), window - 2)
    return yin_dips(waveform.astype(np.float64), longest, form).astype(np.float32)


def _picked(dips: np.ndarray, rate: int, threshold: float, lowest_hz: float) -> np.ndarray:
    if dips.shape[1] < rate / F0_RANGE[1] + 2:
        return np.full(len(dips), np.nan)
    return first_dip(dips, rate, (lowest_hz, F0_RANGE[1]), threshold)
