"""The specification in NumPy and SciPy, with a function for each step. It favours clarity."""

import hashlib
import io
import json
from itertools import groupby
from pathlib import Path

import h5py
import numpy as np
from scipy import optimize, stats

GIST = ("mean", "projection", "explained", "basis", "readout", "intercept", "spread")


def read_model(path):
    """A file's attributes, and its arrays by their paths."""
    content = Path(path).read_bytes()
    body, seal = content[:-82], content[-82:]
    with h5py.File(io.BytesIO(content)) as file:
        model = {name: np.ravel(value)[0] for name, value in file.attrs.items()}
        for group in ("", "gist/", "density/", "probes/"):
            for name, item in file.get(group or "/", {}).items():
                if isinstance(item, h5py.Dataset):
                    model[group + name] = item[()]
        model["layer"] = json.loads(file["density"].attrs["layer"]) if "density" in file else None
    expected = f"\ndenscomp sha256 {hashlib.sha256(body).hexdigest()}\n".encode()
    if model["format_version"] > 1 and seal != expected:
        raise ValueError("the seal is broken")
    return {"complete": 0} | model


def flat_runs(samples, rate):
    runs, start = [], 0
    for _, equal in groupby(samples):
        stop = start + len(list(equal))
        if stop - start >= max(round(0.01 * rate), 2):
            runs.append((start, stop))
        start = stop
    return runs


def extent(samples, rate):
    runs, size = flat_runs(samples, rate), len(samples)
    flat, long = np.zeros((2, size), bool)
    for start, stop in runs:
        flat[start:stop] = True
    for start, stop in np.reshape([0, *np.ravel(runs).astype(int), size], (-1, 2)):
        long[start:stop] = stop - start >= 0.1 * rate
    if long.any():
        first, last = np.flatnonzero(~flat & (samples != 0))[[0, -1]]
        sound = slice(first, last + 1)
        return {"first": first, "stop": last + 1, "mean": samples[sound][long[sound]].mean()}
    inner = max((stop - start for start, stop in runs if start and stop < size), default=0)
    trimmed = [(start, stop) for start, stop in runs if stop - start >= inner + 2]
    first = next((stop for start, stop in trimmed if start == 0), 0)
    stop = next((start for start, stop in trimmed if stop == size), size)
    return {"first": first, "stop": stop, "mean": samples[first:stop].mean()}


def resample(samples, a, b):
    centre, width = 0.9557 * min(a, b) / 2, 0.0101 * min(a, b) / 2
    reach = int(a / width)  # Beyond 1 / width seconds, h is under 3e-9 of its peak.
    result = np.empty(int(len(samples) * b / a + 0.5))
    for m in range(len(result)):
        i = np.arange(max(m * a // b - reach, 0), min(m * a // b + reach, len(samples)))
        t = m / b - i / a
        h = 2 * centre * np.sinc(2 * centre * t) * np.exp(-2 * (np.pi * width * t) ** 2)
        result[m] = samples[i] @ h / a
    return result


def band_limit(samples, rate, new_rate):
    samples = resample(samples, rate, new_rate)
    return {"samples": resample(samples, new_rate, new_rate) if rate < new_rate else samples}


def level(samples, rate):
    def threshold(values):
        return np.quantile(values, np.clip(1 - 15 / len(values), 0.75, 0.9)) / 10

    size = min(round(0.02 * rate), len(samples))
    frames = samples[: len(samples) // size * size].reshape(-1, size).std(axis=1)
    frames = frames[frames > 1e-6 * frames.max()]
    if not len(frames):
        return {"level": 1.0}
    mirrored = np.pad(frames, 50, "symmetric")
    background = np.array([np.sort(mirrored[i : i + 101])[20] for i in range(len(frames))])
    out = np.flatnonzero(frames > 10**0.75 * background)
    if len(out) and out[-1] - out[0] > 15:
        active = out[frames[out] >= threshold(frames[out])]
        frames = frames[[np.abs(active - i).min() <= 10 for i in range(len(frames))]]
    return {"level": np.median(frames[frames >= threshold(frames)])}


def frame_sizes(rate, window):
    frame = max(window, round(0.02 * rate))
    return frame, 1 << (frame - 1).bit_length()


def grid(model, samples, hop):
    rate, window, count = model["sample_rate"], len(model["whitening"]), model["context_frames"]
    starts = np.arange(0, len(samples) - window + 1, hop)
    waveform = np.array([samples[m : m + window] for m in starts])
    waveform[np.ptp(waveform, axis=1) < 1e-6] = 0
    frame, padded_size = frame_sizes(int(rate), window)
    span = frame + (count - 1) * (frame // 2)
    places = (starts - (span - window) // 2)[:, None] + np.arange(count) * (frame // 2)
    frames = np.pad(samples, span)[span + places[..., None] + np.arange(frame)]
    taper = np.sin(np.pi * (np.arange(frame) + 1) / (frame + 1)) ** 2
    power = np.abs(np.fft.rfft(frames * taper / np.linalg.norm(taper), padded_size)) ** 2
    return {
        "time": (starts + window / 2) / rate,
        "waveform": waveform,
        "x": waveform @ model["whitening"].T,
        "context": np.log(power @ model["mel_filters"].T + 1e-6).reshape(len(starts), -1),
    }


def sound(model, samples, rate, hop):
    """All the steps from a recording to x."""
    first, stop, mean = extent(samples, rate).values()
    new_rate, window = model["sample_rate"], len(model["whitening"])
    limited = band_limit(samples[first:stop] - mean, rate, new_rate)["samples"]
    gain = 1 / level(limited, new_rate)["level"]
    cut = grid(model, gain * limited, hop)
    starts, silent = hop * np.arange(len(cut["x"])), ~cut["waveform"].any(axis=1)
    low, high = (first + np.rint(m * rate / new_rate) for m in (starts, starts + window - 1))
    for start, end in flat_runs(samples, rate):
        silent |= (start <= low) & (high < end)
    x = cut["x"] * ~silent[:, None]
    return cut | {"time": first / rate + cut["time"], "gain": gain, "silent": silent, "x": x}


def whitening(waveform):
    d, E = np.linalg.eigh(waveform.T @ waveform / len(waveform))
    return {"whitening": E @ np.diag(np.maximum(d, 1e-4 * d.max()) ** -0.5) @ E.T}


def mel_filters(rate, window):
    size = frame_sizes(rate, window)[1]
    count, hertz = min(max(size // 8, 1), 32), np.arange(size // 2 + 1) * rate / size
    e = 700 * ((1 + rate / 1400) ** (np.arange(count + 2)[:, None] / (count + 1)) - 1)
    rising, falling = (hertz - e[:-2]) / (e[1:-1] - e[:-2]), (e[2:] - hertz) / (e[2:] - e[1:-1])
    triangles = np.maximum(np.minimum(rising, falling), 0)
    sums = triangles.sum(axis=1, keepdims=True)
    return {"mel_filters": triangles / np.where(sums > 0, sums, 1)}


def gist(model, context):
    def T(a, tau):
        return np.sign(a) * np.maximum(np.abs(a) - tau, 0)

    D, codes = np.sqrt(2) * model["gist/basis"], []
    for y in np.sqrt(2) * (context - model["gist/mean"]) @ model["gist/projection"]:
        tau = (np.sqrt(np.mean(y**2)) / 2 + 2) * np.sqrt(D.shape[1]) / np.linalg.norm(D)
        a, back = np.zeros(D.shape[1]), D.T @ np.linalg.inv(D @ D.T + np.eye(len(D)) / tau)
        for _ in range(40):
            a = a + 1.8 * (T(a, tau) - a + back @ (y - D @ (2 * T(a, tau) - a)))
        codes.append(T(a, tau))
    return {"code": np.array(codes), "v": codes @ model["gist/readout"] + model["gist/intercept"]}


def log_prior(prior, values):
    """The log density of each row."""
    family, shape = prior["family"], [prior[key] for key in ("df", "q") if key in prior]
    if family.startswith("multivariate"):
        factor = np.array(prior["scale_tril"])
        joint = stats.multivariate_t if shape else stats.multivariate_normal
        return joint(np.zeros(len(factor)) + prior["loc"], factor @ factor.T, *shape).logpdf(values)
    names = {"gaussian": "norm", "generalized-gaussian": "gennorm", "student-t": "t"}
    single = getattr(stats, names.get(family, family))
    return single.logpdf(values, *shape, loc=prior["loc"], scale=prior["scale"]).sum(axis=-1)


def log_scale(model, v):
    return np.clip(model["offset"] + v @ model["B"].T, -30, 30)


def projection(model, x):
    A = model["A"].astype(float)
    return np.linalg.solve(A, x.T).T if model["complete"] else x @ A


def log_p_u(model, priors, u, v):
    logs = log_scale(model, v)
    return log_prior(priors["u"], u / np.exp(logs)) - logs.sum(axis=-1)


def density(model, priors, v, x, u=None):
    priors = json.loads(model["priors"]) | priors
    found = {"log_p_v": log_prior(priors["v"], v)}
    if model["complete"]:
        volume = np.linalg.slogdet(model["A"].astype(float))[1]
        return found | {"log_p_x": log_p_u(model, priors, projection(model, x), v) - volume}
    log_p_x = log_prior(priors["noise"], x - u @ model["A"].T)
    return found | {"log_p_u": log_p_u(model, priors, u, v), "log_p_x": log_p_x}


def minimise(smooth, weights):
    """Minimise smooth(z) + Σ weights · |z|, with z split into its positive and negative parts."""

    def split(parts):
        value, slope = smooth(np.subtract(*parts.reshape(2, -1)))
        return value + parts @ np.tile(weights, 2), np.r_[weights + slope, weights - slope]

    options = {"ftol": 1e-15, "gtol": 1e-9, "maxiter": 10**5, "maxfun": 10**5, "maxls": 100}
    start, bounds = np.zeros(2 * len(weights)), optimize.Bounds(0, np.inf)
    found = optimize.minimize(split, start, (), "L-BFGS-B", True, bounds=bounds, options=options)
    return np.subtract(*found.x.reshape(2, -1))


def objective_v(model, x, v):
    priors = json.loads(model["priors"])
    return -log_p_u(model, priors, projection(model, x), v) - log_prior(priors["v"], v)


def map_v(model, x):
    """Eq. 14, under the paper's priors."""

    def solve(size):
        def smooth(v):
            logs = log_scale(model, v)
            return np.sum(logs + size / np.exp(logs)), (1 - size / np.exp(logs)) @ model["B"]

        return minimise(smooth, np.full(model["B"].shape[1], 1 / model["density_scale"]))

    v = np.array([solve(size) for size in np.abs(projection(model, x))])
    return {"v": v, "objective": objective_v(model, x, v)}


def map_u(model, x, v):
    """Eq. 15, under the paper's priors."""
    A, variance = model["A"], model["noise_scale"] ** 2

    def solve(target, scale):
        def smooth(u):
            misfit = A @ u - target
            return misfit @ misfit / (2 * variance), misfit @ A / variance

        return minimise(smooth, 1 / scale)

    u = np.array(list(map(solve, x, np.exp(log_scale(model, v)))))
    terms = density(model, {}, v, x, u)
    return {"u": u, "objective": -terms["log_p_x"] - terms["log_p_u"]}


def checksum(waveform, time):
    found = []
    for samples, t in zip(waveform.astype("f4").view("u4"), time.view("u8"), strict=True):
        total = int(t) + sum(int(w) * 0x9E3779B97F4A7C15 ** (i + 1) for i, w in enumerate(samples))
        found.append(str((total + 2**63) % 2**64 - 2**63))
    return {"checksum": found}


def digest(model):
    layer, escaped = model["layer"], model["priors"].replace("\\", "\\\\").replace('"', '\\"')
    own = [f"density/weight_{i}" for i in range(len(layer["weights"]))] if layer else []
    probes = ["probes/v", "probes/log_scale", "probes/log_prior"] if layer else []
    names = ["A", *(own if layer else ["B", "offset"]), "sample_rate", "whitening", "mel_filters"]
    names += ["context_frames", *(f"gist/{name}" for name in GIST), "complete", *own, *probes]
    types = {"sample_rate": "<i8", "context_frames": "<i8", "complete": "u1"}
    text = f'["{escaped}", {json.dumps(layer and layer["latents"])}]'
    parts = [np.asarray(model[name], types.get(name)).tobytes() for name in names]
    return {"digest": hashlib.sha256(b"".join([text.encode(), *parts])).hexdigest()[:16]}
