"""The level of a recording, from the RMS of its frames."""

import numpy as np
from scipy.ndimage import maximum_filter1d, percentile_filter

FRAME_SECONDS = 0.02
BACKGROUND_FRAMES = 101
BACKGROUND_PERCENTILE = 20
ABOVE_BACKGROUND_DB = 15.0
ACTIVE_RANGE_DB = 20.0
MARGIN_FRAMES = 10
BANG_FRAMES = 15
LOUD_QUANTILES = (0.75, 0.9)
LEVEL_RULE = (
    f"median RMS of the active {1000 * FRAME_SECONDS:g} ms frames (within {ACTIVE_RANGE_DB:g} dB "
    f"of the loud ones, or above) that lie within {MARGIN_FRAMES} frames of an active one that is "
    f"{ABOVE_BACKGROUND_DB:g} dB above its background; of all active frames for a steady sound"
)


def level_of(frame_rms: np.ndarray) -> float:
    """A median over the frames of the sound itself: neither pauses nor a bang can move it far."""
    rms = frame_rms[frame_rms > 1e-6 * frame_rms.max()]
    if not rms.size:
        return 1.0
    background = percentile_filter(rms, BACKGROUND_PERCENTILE, BACKGROUND_FRAMES)
    stands_out = rms > background * 10 ** (ABOVE_BACKGROUND_DB / 20)
    # If nothing but a bang stands out, the background is the sound.
    if stands_out.any() and np.ptp(np.flatnonzero(stands_out)) > BANG_FRAMES:
        events = stands_out & (rms >= _least_active(rms[stands_out]))
        rms = rms[maximum_filter1d(events, 2 * MARGIN_FRAMES + 1)]
    return float(np.median(rms[rms >= _least_active(rms)]))


def _least_active(rms: np.ndarray) -> float:
    """Among few frames, the quantile that counts as loud is lowered to stay under a bang."""
    loud = np.quantile(rms, np.clip(1 - BANG_FRAMES / len(rms), *LOUD_QUANTILES))
    return loud * 10 ** (-ACTIVE_RANGE_DB / 20)
