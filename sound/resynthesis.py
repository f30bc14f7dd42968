"""Speech with a known f0: track a recording's f0, then speak it again from that contour."""

import math
from dataclasses import dataclass, replace

import numpy as np
import soxr
from jaxtyping import Float

from .errors import InputError
from .recordings import Audio, open_recordings
from .segments import Segments
from .short_time import frames, hann, istft, stft, yin
from .stimuli import Stimulus

F0_RANGE = (60.0, 400.0)
PIECE_SECONDS = 20.0
HOP_SECONDS = 0.01
TRACKER_SECONDS = 0.05
TRACKER_THRESHOLD = 0.2
ENVELOPE_SECONDS = 0.03
DETUNINGS = (0.98, 0.99, 1.0, 1.01, 1.02)
# A voiced run is periodic, loud enough, smooth, long enough, and near the speaker's usual f0.
MOST_APERIODIC_SHARE = 0.5
LEAST_RMS = 0.1
MOST_STEP_OCTAVES = 0.15
LEAST_RUN_FRAMES = 5
MOST_OCTAVES_FROM_MEDIAN = 0.8
# Radians. Harmonics in one phase would make sharper pulses than recorded speech has.
PHASE_SPREAD = 0.8


@dataclass(frozen=True, eq=False, repr=False)
class Utterance:
    """Speech with its f0 in Hz at each of the times `time`, in seconds: NaN where unvoiced."""

    samples: Float[np.ndarray, " sample"]
    rate: int
    time: Float[np.ndarray, " frame"]
    f0: Float[np.ndarray, " frame"]
    name: str
    speaker: str

    @property
    def audio(self) -> Stimulus:
        return Stimulus(self.samples, self.rate)

    def f0_of(self, segments: Segments) -> Float[np.ndarray, " segment"]:
        """The mean f0 of each segment cut from `audio`: NaN unless it is voiced throughout."""
        seconds = segments.waveform.shape[1] / segments.rate
        offsets = np.linspace(-seconds / 2, seconds / 2, math.ceil(seconds / HOP_SECONDS) + 1)
        return np.interp(segments.time[:, None] + offsets, self.time, self.f0).mean(axis=1)


def track_f0(audio: Audio, *, rate: int = 8000, most_minutes: float = 60.0) -> list[Utterance]:
    """Recorded speech at `rate` Hz and level 1, with the f0 that a tracker finds in it.

    Long recordings are cut into pieces, and those with nothing voiced are left out. Of more than
    `most_minutes`, a share of the pieces is taken at even steps.
    """
    if not most_minutes > 0:
        raise InputError(f"the minutes of speech must be positive, not {most_minutes}")
    recordings = open_recordings(audio, rate=rate)
    allowance = most_minutes * 60 * rate / sum(recording.length for recording in recordings)
    utterances, credit = [], 1.0
    for recording in recordings:
        count = math.ceil(recording.length / rate / PIECE_SECONDS)
        for index, piece in enumerate(np.array_split(recording.samples().astype("f4"), count)):
            if credit >= 1 and len(piece) > TRACKER_SECONDS * rate:
                credit -= 1
                time, f0 = _contour(piece, rate)
                name = recording.name if count == 1 else f"{recording.name}, part {index + 1}"
                if np.isfinite(f0).any():
                    utterances.append(Utterance(piece, rate, time, f0, name, recording.speaker))
            credit += allowance
    if not utterances:
        others = f" (nor in the {len(recordings) - 1} other recordings)" if recordings[1:] else ""
        raise InputError(f"{recordings[0].name}: no voiced speech was found{others}")
    return utterances


def resynthesise(utterance: Utterance, *, seed: int = 0) -> Utterance:
    """The utterance made anew from harmonics of its contour and from noise.

    The contour is then the true f0, even where the tracker was wrong. Each band keeps the power
    and the aperiodic share that it has in the recording. Unvoiced parts are noise alone.
    """
    rng, rate, length = np.random.default_rng(seed), utterance.rate, len(utterance.samples)
    voiced = np.isfinite(utterance.f0)
    if not voiced.any():
        raise InputError(f"{utterance.name}: has no f0 to resynthesise")
    frame_f0 = np.interp(utterance.time, utterance.time[voiced], utterance.f0[voiced])
    f0 = np.interp(np.arange(length) / rate, utterance.time, frame_f0)
    hop, size = round(HOP_SECONDS * rate), 2 * round(ENVELOPE_SECONDS * rate / 2)
    taper = hann(size)

    def spectra(samples: np.ndarray) -> np.ndarray:
        return stft(samples, size, hop)

    def envelope(samples: np.ndarray) -> np.ndarray:
        """Power, blurred by a Gaussian of f0 / 2 so that the recording's harmonics vanish."""
        lags = np.abs(np.fft.fftfreq(size))[:, None] * size / rate
        blur = np.exp(-((np.pi * lags * frame_f0) ** 2) / 2)
        correlation = np.fft.irfft(np.abs(spectra(samples)) ** 2, axis=0)
        return np.fft.rfft(correlation * blur, axis=0).real.clip(0) / (taper @ taper)

    power = envelope(utterance.samples)
    # The least over nearby f0, so that a small error of the tracker does not count as noise.
    parts = _aperiodic_part(utterance.samples, rate, np.outer(DETUNINGS, f0))
    aperiodic = np.min([envelope(part) for part in parts], axis=0)
    noise_power = np.where(voiced, np.minimum(aperiodic, power), power)
    mixed = np.sqrt(power - noise_power) * spectra(_harmonics(f0, rate, rng))
    mixed += np.sqrt(noise_power) * spectra(rng.standard_normal(length))
    samples = istft(mixed, size, hop, length)
    return replace(utterance, samples=samples.astype(np.float32))


def _contour(samples: np.ndarray, rate: int) -> tuple[np.ndarray, np.ndarray]:
    """Times and f0, from YIN on long frames, where it is to be trusted."""
    hop, frame = round(HOP_SECONDS * rate), 2 * round(TRACKER_SECONDS * rate / 2)
    f0 = yin(frames(samples, frame, hop), rate, F0_RANGE, TRACKER_THRESHOLD)
    time = np.arange(len(f0)) * hop / rate
    aperiodic = _aperiodic_part(samples, rate, np.interp(np.arange(len(samples)) / rate, time, f0))
    rms, aperiodic_rms = (
        np.sqrt(np.mean(frames(part, 2 * hop, hop) ** 2, axis=1)) for part in (samples, aperiodic)
    )
    voiced = (aperiodic_rms**2 < MOST_APERIODIC_SHARE * rms**2) & (rms > LEAST_RMS)
    voiced &= (F0_RANGE[0] < f0) & (f0 < F0_RANGE[1])
    octaves = np.log2(f0)
    if voiced.any():
        voiced &= np.abs(octaves - np.median(octaves[voiced])) < MOST_OCTAVES_FROM_MEDIAN
    voiced[1:] &= np.abs(np.diff(octaves)) < MOST_STEP_OCTAVES
    run = np.cumsum(~voiced)
    voiced &= np.bincount(run, voiced)[run] >= LEAST_RUN_FRAMES
    return time, np.where(voiced, f0, np.nan)


def _aperiodic_part(samples: np.ndarray, rate: int, f0: np.ndarray) -> np.ndarray:
    """What changes over one period. The harmonics cancel, and noise keeps its power."""
    oversampling = 16
    fine = soxr.resample(samples, rate, oversampling * rate)
    later, earlier = (
        fine.take(np.rint(oversampling * (np.arange(len(samples)) + half)).astype(int), mode="clip")
        for half in (rate / f0 / 2, -rate / f0 / 2)
    )
    return (later - earlier) / math.sqrt(2)


def _harmonics(f0: np.ndarray, rate: int, rng: np.random.Generator) -> np.ndarray:
    """All harmonics under the Nyquist frequency, with the power density of unit white noise."""
    angle, source = 2 * np.pi * (np.cumsum(f0) / rate % 1).astype("f4"), np.zeros(len(f0), "f4")
    for n in range(1, int(rate / 2 / f0.min()) + 1):
        source += np.cos(n * angle + rng.normal(0, PHASE_SPREAD)) * (f0 < rate / 2 / n)
    return source * np.sqrt(4 * f0 / rate)
