"""Readouts of one segment's f0, from v, from parts of v, and from the spectrum."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
import scipy.fft
import xarray as xr

from ...inference.coding.encoding import converged_v
from ...inference.runtime.heap import trim_heap
from ...models import FittedModel
from ...sound import Segments
from ..measures.pitch_criteria import KINDS
from .network import BATCH_SIZE, fit_network, most_probable_f0
from .readout import Estimator
from .speech import Voiced

Features: TypeAlias = Callable[[FittedModel, Segments], np.ndarray]

POWER_FLOOR = 1e-4
PASSES = 8
WHOLE, LINEAR, SPECTRUM = "v", "v, read linearly", "log spectrum"


def v_and_magnitudes(model: FittedModel, segments: Segments) -> np.ndarray:
    """An AM unit's sign follows the envelope's phase, so its size is what tells the rate."""
    return _with_magnitudes(converged_v(model, segments))


def log_spectrum(model: FittedModel, segments: Segments) -> np.ndarray:
    # Untapered, since a taper on so short a window blurs the harmonics together.
    return np.log(np.abs(scipy.fft.rfft(segments.waveform, 2 * len(model.A))) ** 2 + POWER_FLOOR)


def network_readout(
    model: FittedModel, training: Voiced, features: Features = v_and_magnitudes, **options: Any
) -> Estimator:
    """A network that learns f0 from `features` of `training`. `options` go to `fit_network`."""
    trim_heap()
    steps = -(-PASSES * len(training.f0) // BATCH_SIZE)
    learned = features(model, training.segments)
    network = fit_network(learned, training.f0, steps=steps, **options)

    def evidence(segments: Segments) -> np.ndarray:
        return network(features(model, segments))

    return Estimator(
        lambda segments: most_probable_f0(np.exp(evidence(segments))),
        f"{learned.shape[1]} inputs",
        evidence,
    )


def unit_groups(units: xr.Dataset, seed: int = 0) -> dict[str, np.ndarray]:
    """The units to leave out: harmonic ones, AM ones, and as a control as many of the others.

    AM units are those so by their weights, and any others whose swing is tuned to an envelope.
    """
    harmonic = (units.kind == KINDS[0]).values
    am = (units.kind.isin(KINDS[1:]) | units.envelope_rate.notnull()).values & ~harmonic
    others = np.random.default_rng(seed).permutation(np.flatnonzero(~harmonic & ~am))
    groups = {
        "harmonic": np.flatnonzero(harmonic),
        "AM": np.flatnonzero(am),
        "other": others[: max(harmonic.sum(), am.sum())],
    }
    return {name: group for name, group in groups.items() if group.size}


def readouts(
    model: FittedModel, training: Voiced, left_out: dict[str, np.ndarray], seed: int = 0
) -> dict[str, Estimator]:
    """All learn from the same segments in the same way. Each group `left_out` gets one afresh."""
    code = lru_cache(maxsize=1)(converged_v)

    def without(group: Any) -> Features:
        return lambda *sound: _with_magnitudes(np.delete(code(*sound), group, axis=1))

    found = {WHOLE: network_readout(model, training, without([]), seed=seed)}
    for name, group in left_out.items():
        label = f"v without {len(group)} {name} units"
        found[label] = network_readout(model, training, without(group), seed=seed)
    found[LINEAR] = network_readout(model, training, code, hidden=(), seed=seed)
    return found | {SPECTRUM: network_readout(model, training, log_spectrum, seed=seed)}


def _with_magnitudes(v: np.ndarray) -> np.ndarray:
    return np.hstack([v, np.abs(v)])
