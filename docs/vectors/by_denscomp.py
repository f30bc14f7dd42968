"""Each step of the specification, as denscomp takes it."""

import json
from types import SimpleNamespace

import numpy as np
from numpyro import handlers

from denscomp.inference import encode
from denscomp.inference.coding.encoding import density_objective
from denscomp.inference.coding.optima import solve_u
from denscomp.inference.coding.stages import sparse_energy
from denscomp.inference.coding.starts import initial_v
from denscomp.inference.runtime.compilation import double_precision
from denscomp.models import Priors, load
from denscomp.sound import FrontEnd, Segments
from denscomp.sound.blocks import band_limited
from denscomp.sound.decoding import open_array
from denscomp.sound.extent import measure_extent
from denscomp.sound.level import level_of
from denscomp.sound.recordings import _measure
from denscomp.sound.whitening import fit_whitening

read_model = load


def extent(samples, rate):
    found = measure_extent(open_array(samples, rate))
    return {"first": found.first, "stop": found.stop, "mean": found.mean}


def band_limit(samples, rate, new_rate):
    return {"samples": np.concatenate([*band_limited([samples], rate, new_rate)])}


def level(samples, rate):
    return {"level": level_of(_measure(_as_they_are(samples, rate), 2)[1])}


def grid(model, samples, hop):
    recording = _as_they_are(samples, model.rate)
    (cut,) = model.front_end.stream(recording, hop_ms=1000 * hop / model.rate, labels=False)
    return {name: getattr(cut, name) for name in ("time", "waveform", "x", "context")}


def sound(model, samples, rate, hop):
    cut = model.segments(samples, rate, hop_ms=1000 * hop / model.rate)
    return {"time": cut.time, "gain": cut.gain[0], "silent": cut.silent, "x": cut.x}


def whitening(waveform):
    return {"whitening": fit_whitening(waveform)}


def mel_filters(rate, window):
    return {"mel_filters": FrontEnd.create(rate, 1000 * window / rate).mel_filters}


def gist(model, context):
    segments = _segments(model.rate, np.ones((len(context), len(model.A))), context)
    starts = {"code": "raw-gist", "v": "gist"}
    return {name: initial_v(model, segments, init, None) for name, init in starts.items()}


def density(model, priors, v, x, u=None):
    merged = Priors.from_json(json.dumps(json.loads(model.priors.to_json()) | priors))
    changed = model.with_priors(**{site: getattr(merged, site) for site in priors})
    given = {"v": v} | ({} if u is None else {"u": u})
    return double_precision(_log_densities)(changed.joint, given, x)


def map_v(model, x):
    waveform = x @ np.linalg.inv(model.front_end.whitening.astype(float))
    segments = _segments(model.rate, waveform, np.zeros((len(x), len(model.gist.mean))))
    segments = model.segments(segments)
    v = encode(model, segments, init="zero", sparse=False).v.values
    return {"objective": density_objective(model, segments, v)}


def map_u(model, x, v):
    x, v = np.float32(x), np.float32(v)
    return {"objective": sparse_energy(model.joint, x, v, solve_u(model.joint, x, v).code)}


def checksum(waveform, time):
    return {"checksum": _segments(8000, waveform, waveform, time).checksum.astype(str)}


def digest(model):
    return {"digest": model.digest}


def _log_densities(joint, given, x):
    trace = handlers.trace(handlers.condition(joint, given)).get_trace(x)
    return {
        f"log_p_{name}": trace[name]["fn"].log_prob(trace[name]["value"]) for name in (*given, "x")
    }


def _as_they_are(samples, rate):
    """A recording that skips the steps before the one under test."""
    return SimpleNamespace(
        blocks=lambda: iter([samples]),
        is_silent=lambda starts, _: np.zeros(len(starts), bool),
        **{"rate": rate, "length": len(samples), "start": 0, "gain": 1, "name": "", "speaker": ""},
    )


def _segments(rate, waveform, context, time=None):
    ones, names = np.ones(len(waveform)), np.full(len(waveform), "")
    arrays = np.float32(waveform), np.float32(context), ones if time is None else time
    return Segments(*arrays, ones, names, names, names, rate, np.eye(waveform.shape[1]))
