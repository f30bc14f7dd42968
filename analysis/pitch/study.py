"""Train the readouts on speech, and score them on other speakers and on the stimuli."""

import logging
from dataclasses import dataclass

import numpy as np
import xarray as xr

from ...models import FittedModel
from ...sound import Audio, InputError
from ...sound.f0_files import SUFFIX, with_references
from ...sound.resynthesis import Utterance, track_f0
from ...sound.segments import thinned
from ...sound.splits import apart_from
from ..measures.pitch_criteria import pitch_units
from .estimators import readouts, unit_groups
from .hearing import HIGH_F0, HIGH_STIMULI, pitch_heard
from .readout import Estimator
from .responses import f0_tuning
from .speech import Voiced, f0_errors, in_noise, split_utterances, voiced_segments
from .training import varied_speech
from .yin import tuned_yin, yin

logger = logging.getLogger(__name__)

QUIET = "in quiet"
SNRS_DB = {QUIET: np.inf, "at 10 dB": 10.0, "at 0 dB": 0.0}
HOP_MS = 10
MOST_MINUTES = 15
MOST_VALIDATION_SEGMENTS = 5000
YIN, BLIND_YIN = "YIN", "YIN, set on training speakers"


@dataclass(frozen=True)
class PitchStudy:
    """`errors` has each noise's `f0_errors`: against references, or else against the tracker."""

    training_segments: int
    has_references: bool
    errors: dict[str, xr.Dataset]
    heard: xr.Dataset
    heard_at_high_f0: xr.Dataset
    units: xr.Dataset | None
    left_out: dict[str, np.ndarray]
    tuning: xr.Dataset | None


def study_pitch(
    model: FittedModel, audio: Audio, held_out: Audio, channel: int | None, seed: int
) -> PitchStudy:
    known, unknown = (model.front_end.open(sound, channel=channel) for sound in (audio, held_out))
    files = [{r.origin for r in recordings if r.origin} for recordings in (known, unknown)]
    if both := files[0] & files[1]:
        raise InputError(f"{min(both)}: is both in the training speech and in the held-out speech")
    referenced = with_references(unknown)
    if 0 < len(referenced) < len(unknown):
        missing = len(unknown) - len(referenced)
        logger.warning("%d held-out recordings have no %s, and are not scored", missing, SUFFIX)
    test = referenced or track_f0(unknown, rate=model.rate, most_minutes=MOST_MINUTES)
    if not any(np.isfinite(utterance.f0).any() for utterance in test):
        raise InputError(f"{test[0].name}: neither its {SUFFIX} nor any other has a voiced row")
    training, validation = split_utterances(track_f0(apart_from(unknown, known), rate=model.rate))

    units = pitch_units(model, seed) if model.n_density else None
    left_out = {} if units is None else unit_groups(units, seed)
    learned = varied_speech(model, training, seed=seed)
    estimators, count = readouts(model, learned, left_out, seed), len(learned.f0)
    del learned
    errors = {
        name: _errors(model, estimators, in_noise(test, snr, seed), in_noise(validation, snr, seed))
        for name, snr in SNRS_DB.items()
    }
    # A low-pass that suits speech would leave YIN deaf to high harmonics.
    listening = estimators | {YIN: Estimator(yin, "no low-pass")}
    return PitchStudy(
        training_segments=count,
        has_references=bool(referenced),
        errors=errors,
        heard=pitch_heard(model, listening, seed=seed),
        heard_at_high_f0=pitch_heard(
            model, listening, stimuli=HIGH_STIMULI, f0s=HIGH_F0, seed=seed
        ),
        units=units,
        left_out=left_out,
        tuning=f0_tuning(model, seed=seed) if model.n_density else None,
    )


def _errors(
    model: FittedModel,
    estimators: dict[str, Estimator],
    test: list[Utterance],
    validation: list[Utterance],
) -> xr.Dataset:
    """The peer is given its best: settings chosen on the very speech and noise that are scored."""
    scored = voiced_segments(model, test, hop_ms=HOP_MS)
    segments, f0 = voiced_segments(model, validation)
    few = Voiced(thinned(segments, MOST_VALIDATION_SEGMENTS), thinned(f0, MOST_VALIDATION_SEGMENTS))
    return f0_errors(estimators | {YIN: tuned_yin(scored), BLIND_YIN: tuned_yin(few)}, scored)
