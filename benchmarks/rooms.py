"""What a room and a codec do to the pitch units, by the paper's method of learning.

    python benchmarks/rooms.py data/dry/train data/dry/test data/speech/train out/rooms

The dry speech is learned as it is, in simulated rooms, and after MP3. The last corpus is the
contrast, recorded at home and compressed. Fits are kept in the folder.
"""

import argparse
import io
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import scipy.signal
import soundfile
from common import table

from denscomp.analysis import pitch_units
from denscomp.analysis.measures.components import time_frequency_extent
from denscomp.analysis.measures.pitch_criteria import KINDS, count_kinds
from denscomp.analysis.paper.study import Source, learn_bases
from denscomp.analysis.reports.claims import spread
from denscomp.inference import Settings
from denscomp.models import FittedModel
from denscomp.sound.files import find_audio

REVERBERATION_SECONDS = 0.4
DIRECT_DB = 3.0
"""The direct sound's energy over the reverberation's, as at half a metre in a living room."""
BRIEF_MS = 4.0


def in_a_room(samples: np.ndarray, rate: int, rng: np.random.Generator) -> np.ndarray:
    """The direct sound, and from 3 ms on a tail of decaying noise, new for each recording."""
    time = np.arange(round(REVERBERATION_SECONDS * rate)) / rate
    tail = rng.standard_normal(len(time)) * 1e-3 ** (time / REVERBERATION_SECONDS) * (time > 0.003)
    tail *= 10 ** (-DIRECT_DB / 20) / np.linalg.norm(tail)
    return samples + scipy.signal.fftconvolve(samples, tail)[: len(samples)]


def through_mp3(samples: np.ndarray, rate: int, _: np.random.Generator) -> np.ndarray:
    """At 48 kbit/s for 16 kHz sound: as many bits a sample as 128 kbit/s at 44.1 kHz."""
    options = {"format": "MP3", "bitrate_mode": "CONSTANT", "compression_level": 0.735}
    soundfile.write(content := io.BytesIO(), samples, rate, **options)
    return soundfile.read(io.BytesIO(content.getvalue()))[0]


def changed(folder: Path, change: Callable) -> list[tuple[np.ndarray, int]]:
    rng = np.random.default_rng(0)
    sounds = (soundfile.read(file.path) for file in find_audio([folder]))
    return [(change(samples, rate, rng).astype("f4"), rate) for samples, rate in sounds]


def measures(model: FittedModel) -> list[float]:
    units, extent = pitch_units(model), time_frequency_extent(model.A, model.rate)
    counts, am = count_kinds(units), units.kind.isin(KINDS[1:])
    return [
        float((extent.duration < BRIEF_MS).sum()),
        counts[KINDS[0]],
        int(am.sum()),
        int(units.envelope_rate.count()),
        counts["residue"],
    ]


def rows(train: Path, test: Path, contrast: Path, folder: Path, seeds: int) -> Iterator[list]:
    def source(change: Callable) -> Source:
        return Source(changed(train, change), Settings(), changed(test, change))

    conditions = {
        "Dry speech": lambda: Source(train, Settings(), test),
        "The same, in rooms": lambda: source(in_a_room),
        "The same, through MP3": lambda: source(through_mp3),
        "The contrast": lambda: Source(contrast, Settings()),
    }
    for name, make in conditions.items():
        models = learn_bases(make(), range(seeds), None, folder, progress=False).values()
        yield [name, *(spread(own, ".3g") for own in np.transpose(list(map(measures, models))))]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("train", "test", "contrast", "folder"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    table(
        [
            "Learned on",
            "Brief sparse components",
            "Harmonic",
            "AM",
            "Follow an envelope",
            "Residue",
        ],
        rows(**vars(parser.parse_args())),
    )
