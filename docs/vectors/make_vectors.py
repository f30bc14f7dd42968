"""Write the specification's test vectors afresh. New vectors need a new version of the page."""

import json
import re
from dataclasses import replace
from pathlib import Path

import by_denscomp
import numpy as np

from denscomp.models import FittedModel, Priors
from denscomp.models.gist import Gist
from denscomp.sound import FrontEnd
from denscomp.sound.whitening import fit_whitening

HERE = Path(__file__).parent
RATE, WINDOW, LATENTS, PRINCIPAL = 1600, 12, 3, 5
rng = np.random.default_rng(0)


def normal(*shape, scale=1.0):
    return np.round(scale * rng.normal(size=shape), 4)


def tiny_model(n_sparse):
    front_end = FrontEnd.create(RATE, 1000 * WINDOW / RATE)
    whitening = fit_whitening(np.cumsum(normal(200, WINDOW, scale=0.4), axis=1))
    features = front_end.context_frames * len(front_end.mel_filters)
    gist = normal(features), normal(features, PRINCIPAL, scale=0.3), np.full(PRINCIPAL, 0.2)
    gist += normal(PRINCIPAL, LATENTS), normal(LATENTS, LATENTS), normal(LATENTS), np.ones(LATENTS)
    A = normal(WINDOW, n_sparse) + 3 * np.eye(WINDOW, n_sparse)
    B, offset = normal(n_sparse, LATENTS, scale=0.5), normal(n_sparse, scale=0.3)
    return FittedModel(
        *map(np.float32, (A / np.linalg.norm(A, axis=0), B, offset)),
        Priors(),
        replace(front_end, whitening=whitening),
        Gist(*map(np.float32, gist)),
        complete=n_sparse == WINDOW,
    )


def bursts(*parts):
    """Noise in pieces, each given as (samples, size)."""
    return np.concatenate([normal(count, scale=size) for count, size in parts])


def cases():
    """Each case's step and inputs. They take every branch of the page."""
    square = np.tile(np.repeat([0.5, -0.25], [12, 15]), 4)
    for samples in (
        np.r_[np.zeros(14), bursts((120, 0.1)) + 0.2, np.full(15, 0.3), bursts((30, 0.1), (4, 0))],
        np.r_[np.full(11, 0.1), bursts((3, 0), (100, 0.1)), np.zeros(20)],
        np.r_[np.zeros(17), square, np.zeros(16)],
        bursts((2, 0), (50, 0.1), (10, 0)),
    ):
        yield "extent", {"samples": samples, "rate": 1000}
    for rate in (44100, 16000, 8000, 6000):
        yield "band_limit", {"samples": normal(rate // 80 + 1), "rate": rate, "new_rate": 8000}
    for parts in (
        [(200, 0.01), (60, 1), (20, 0), (30, 0.01), (40, 0.3), (300, 0.05)],
        [(160, 0.1), (12, 9), (161, 0.1)],
        [(60, 1), (60, 0.02)],
        [(3, 1)],
    ):
        yield "level", {"samples": bursts(*parts), "rate": 200}
    yield "whitening", {"waveform": normal(20, 4) @ normal(4, 5)}
    for rate, window in ((1600, 12), (3000, 70), (200, 2)):
        yield "mel_filters", {"rate": rate, "window": window}
    yield "checksum", {"waveform": normal(3, 5), "time": np.array([0.01, 0.03, 1234.5])}

    model = {"model": "overcomplete.nc"}
    yield "grid", model | {"samples": bursts((40, 1), (30, 0), (25, 0.1)), "hop": 21}
    yield "gist", model | {"context": normal(3, 36, scale=2)}
    for rate in (4410, 1600, 1000):
        parts = (0.02, 0), (0.12, 0.1), (0.04, 0), (0.05, 0.02)
        samples = bursts(*((round(rate * seconds), size) for seconds, size in parts)) + 0.01
        yield "sound", model | {"samples": samples.round(4), "rate": rate, "hop": 30}

    def single(family, **shape):
        return {"family": family, **shape, "loc": 0.1, "scale": 0.7}

    def joint(family, size, **shape):
        factor = np.tril(normal(size, size, scale=0.1), -1) + np.eye(size)
        return {"family": family, **shape, "loc": normal(size), "scale_tril": factor}

    for priors in (
        {},
        {"u": single("generalized-gaussian", q=0.8), "v": single("student-t", df=[3, 5, 9])},
        {"u": single("logistic"), "v": single("gaussian"), "noise": single("cauchy")},
        {
            "v": joint("multivariate-student-t", LATENTS, df=4),
            "noise": joint("multivariate-gaussian", WINDOW),
        },
    ):
        point = {"v": normal(2, LATENTS), "u": normal(2, 18, scale=0.1)}
        yield "density", model | {"priors": priors, "x": normal(2, WINDOW, scale=0.2), **point}
    # Some scales reach their bound here.
    far = {"v": 20 * np.ones((1, LATENTS)), "u": np.zeros((1, 18)), "x": np.zeros((1, WINDOW))}
    yield "density", model | {"priors": {}} | far
    x = np.round(normal(3, WINDOW) * [[0.05], [1], [5]], 4)
    yield "map_u", model | {"x": x, "v": normal(3, LATENTS)}
    yield "density", {"model": "complete.nc", "priors": {}, "v": normal(3, LATENTS), "x": x}
    for name in ("overcomplete.nc", "complete.nc"):
        yield "map_v", {"model": name, "x": x}
        yield "digest", {"model": name}


def as_text(value):
    return json.dumps(value, default=lambda array: np.asarray(array).tolist())


def shortened(value):
    """Eight digits, which is more than any tolerance asks for."""
    array = np.asarray(value)
    return np.char.mod("%.8g", array).astype(float) if array.dtype.kind == "f" else array


if __name__ == "__main__":
    tiny_model(18).save(HERE / "overcomplete.nc")
    tiny_model(WINDOW).save(HERE / "complete.nc")
    lines = []
    for step, inputs in cases():
        given = dict(inputs)
        if "model" in given:
            given["model"] = by_denscomp.read_model(HERE / given["model"])
        if "priors" in given:
            given["priors"] = json.loads(as_text(given["priors"]))
        outputs = {name: shortened(v) for name, v in getattr(by_denscomp, step)(**given).items()}
        lines.append(as_text({"step": step, "inputs": inputs, "outputs": outputs}))
    version = re.search(r"^Version (\S+)$", (HERE.parent / "specification.md").read_text(), re.M)[1]
    listed = ",\n".join(lines)
    (HERE / "vectors.json").write_text(f'{{"version": "{version}", "cases": [\n{listed}\n]}}\n')
