"""Voiced segments of speech with their f0, and the errors that estimators make on them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np
import scipy.stats
import xarray as xr

from ...models import FittedModel
from ...sound import InputError, Segments
from ...sound.resynthesis import F0_RANGE, Utterance
from ...sound.splits import held_out_mask
from ..measures.uncertainty import clustered_standard_error
from .readout import Estimator, is_gross

F0_BANDS = 8


class Voiced(NamedTuple):
    """Segments that are voiced throughout, and the f0 of each in Hz."""

    segments: Segments
    f0: np.ndarray

    @classmethod
    def concatenate(cls, parts: Sequence["Voiced"]) -> "Voiced":
        segments, f0 = zip(*parts, strict=True)
        return cls(Segments.concatenate(segments), np.concatenate(f0))


def voiced_segments(
    model: FittedModel, utterances: Sequence[Utterance], *, hop_ms: float | None = None
) -> Voiced:
    """Cut utterances for a model, and keep the voiced segments, named by recording and speaker."""
    parts = []
    for utterance in utterances:
        segments = model.segments(utterance.audio, hop_ms=hop_ms)
        recording, speaker = (
            np.full(len(segments), name, object) for name in (utterance.name, utterance.speaker)
        )
        segments = replace(segments, recording=recording, speaker=speaker)
        f0 = utterance.f0_of(segments)
        parts.append(Voiced(segments[~np.isnan(f0)], f0[~np.isnan(f0)]))
    if not any(len(part.f0) for part in parts):
        raise InputError("no segment of the speech is voiced throughout")
    return Voiced.concatenate(parts)


def split_utterances(utterances: Sequence[Utterance]) -> tuple[list[Utterance], list[Utterance]]:
    """Utterances for training and for validation, divided as `fit` divides recordings."""
    held = held_out_mask([u.speaker for u in utterances], [u.name for u in utterances])
    if held is None:
        raise InputError(f"{utterances[0].name}: too little speech to keep some for validation")
    return list(compress(utterances, ~held)), list(compress(utterances, held))


def f0_errors(estimators: Mapping[str, Estimator], speech: Voiced) -> xr.Dataset:
    """Each estimator's share of gross errors: in all, and in each band of the true f0.

    The standard error treats speakers as the independent units, and is NaN for a single speaker.
    """
    estimates = np.array([e.estimate(speech.segments) for e in estimators.values()])
    wrong = is_gross(estimates, speech.f0)
    speakers = speech.segments.speaker
    names = sorted(set(speakers))
    edges = np.geomspace(*F0_RANGE, F0_BANDS + 1)
    return xr.Dataset(
        {
            "gross_error": ("estimator", wrong.mean(axis=1)),
            "standard_error": ("estimator", clustered_standard_error(wrong, speakers)),
            "gross_error_by_f0": (
                ("estimator", "f0"),
                scipy.stats.binned_statistic(speech.f0, wrong, bins=edges).statistic,
            ),
            "gross_error_by_speaker": (
                ("estimator", "speaker"),
                np.transpose([wrong[:, speakers == name].mean(axis=1) for name in names]),
            ),
            "segments": ("f0", np.histogram(speech.f0, edges)[0]),
        },
        coords={
            "estimator": list(estimators),
            "speaker": names,
            "setting": ("estimator", [e.setting for e in estimators.values()]),
            "f0": ("f0", np.sqrt(edges[1:] * edges[:-1]), {"units": "Hz"}),
        },
    )


def in_noise(utterances: Sequence[Utterance], snr_db: float, seed: int = 0) -> list[Utterance]:
    """With white noise so many dB under each utterance's RMS."""
    rng, gain = np.random.default_rng(seed), 10 ** (-snr_db / 20)
    return [
        replace(u, samples=rng.normal(u.samples, gain * u.samples.std()).astype(np.float32))
        for u in utterances
    ]
