"""The floor of noise under which no likelihood is learned or compared.

Band-limited sound has nothing near the Nyquist frequency, so a model could win any number of bits
there, which would say nothing about speech.
"""

from dataclasses import replace

import numpy as np

from ..sound import Segments

FLOOR_DB = -60.0
"""White noise on the waveform, against the recording's level. So it is the same for every model."""


def with_floor(segments: Segments) -> Segments:
    noisy = np.random.default_rng(0).standard_normal(segments.waveform.shape, np.float32)
    noisy *= 10 ** (FLOOR_DB / 20)
    noisy += segments.waveform
    return replace(segments, waveform=noisy)
