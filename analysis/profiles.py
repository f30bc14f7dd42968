"""What one density component answers to: stimuli, phones, and moments of sound."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from ..inference.coding.encoding import converged_v
from ..models import FittedModel
from ..sound import SPEECH_LEVEL, Segments, stimulus
from ..sound.phones import is_silence

STIMULI = ("full complex", "pure tone", "unresolved")
F0 = 80 * 2 ** (np.arange(49) / 24)
LEVEL_DB = -15.0
PLACES = 16
LEAST_PER_PHONE = 5
EXCERPT_SECONDS = 0.3


class Excerpt(NamedTuple):
    """The sound around one segment. `start` is the time of its first sample."""

    segment: Segments
    value: float
    start: float
    samples: np.ndarray


def tuning_curves(model: FittedModel, component: int) -> xr.DataArray:
    """The coefficient at random places in each stimulus, along (stimulus, f0, place)."""
    seconds, front_end = max(0.2, 4 * len(model.A) / model.rate), model.front_end
    sounds = [stimulus(n, f0, level_db=LEVEL_DB, seconds=seconds) for n in STIMULI for f0 in F0]
    recordings = front_end.open(sounds, level=SPEECH_LEVEL)
    parts = [front_end.draw([one], PLACES, seed) for seed, one in enumerate(recordings)]
    v = converged_v(model, Segments.concatenate(parts))[:, component]
    coordinates = {"stimulus": list(STIMULI), "f0": F0, "place": range(PLACES)}
    return xr.DataArray(v.reshape(len(STIMULI), len(F0), PLACES), coordinates)


def by_phone(segments: Segments, values: np.ndarray) -> pd.DataFrame:
    """The `mean` and `std` in each phone that is common enough. Most medians would be zero."""
    spoken = ~is_silence(segments.phone)
    table = pd.DataFrame({"phone": segments.phone[spoken], "value": values[spoken]})
    phones = table.groupby("phone")["value"].agg(["mean", "std", "size"])
    return phones[phones["size"] >= LEAST_PER_PHONE].sort_values("mean")


def strongest(segments: Segments, values: np.ndarray, sign: int, count: int) -> list[Excerpt]:
    """The excerpts, no two overlapping, where the values go farthest from zero with this sign."""
    left = sign * values.astype(float)
    found: list[Excerpt] = []
    while len(found) < count and left.max() > 0:
        row = int(left.argmax())
        time, same = segments.time[row], segments.recording == segments.recording[row]
        distance = np.where(same, np.abs(segments.time - time), np.inf)
        sound = segments[distance <= EXCERPT_SECONDS].to_sound()
        first = max(round((time - EXCERPT_SECONDS / 2) * segments.rate), 0)
        samples = sound[first : first + round(EXCERPT_SECONDS * segments.rate)].copy()
        found.append(Excerpt(segments[row], float(values[row]), first / segments.rate, samples))
        left[distance < EXCERPT_SECONDS] = 0
    return found
