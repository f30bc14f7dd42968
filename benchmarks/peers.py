"""denscomp beside its peers, at paper size on real speech, at equal accuracy, in one run.

Every peer is tuned on training speakers. Compilation is timed apart, as the excess of a first call.
"""

import os
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import chdir
from dataclasses import replace
from functools import partial
from itertools import count, product
from pathlib import Path
from typing import Any

import jax
import joblib
import numpy as np
import numpyro.distributions as dist
import optax
import spams
from common import arguments, draw, row, table, timed
from five_layers import neural
from interfaces import recording
from numpyro import handlers
from numpyro.infer import SVI, Trace_ELBO, init_to_value
from numpyro.infer.autoguide import AutoDelta
from sklearn.decomposition import MiniBatchDictionaryLearning

from denscomp.inference import encode, encode_files, initial_values
from denscomp.inference.coding.flat import PRIORS, THRESHOLD, flat_joint
from denscomp.inference.coding.optima import first_u, solve_u
from denscomp.inference.coding.stages import (
    density_energy,
    sparse_energy,
)
from denscomp.inference.learning.basis import BasisLearning
from denscomp.inference.runtime.threads import one_blas_thread
from denscomp.models import FittedModel, load_pretrained
from denscomp.models.fitted import weight_fields
from denscomp.sound import Segments

CORES = os.cpu_count()
SPAMS, ADAM, RATE = "SPAMS `lassoWeighted`, u alone", "AutoDelta, tuned Adam", "segments/s"


def warm(*functions: Callable[[], Any], calls: int = 5) -> list[tuple[Any, float, float]]:
    """For each: the result, the best of the warm calls, and the compilation. They take turns."""
    firsts = [timed(function) for function in functions]
    best = np.min([[timed(function)[1] for function in functions] for _ in range(calls)], axis=0)
    return [(result, b, max(first - b, 0)) for (result, first), b in zip(firsts, best, strict=True)]


def spams_for(model: FittedModel, segments: Segments) -> Callable[[], Any]:
    """It is handed v, and the whitened segments."""
    scales = np.exp(model.offset + encode(model, segments, sparse=False).v.values @ model.B.T)
    x, A, weights = (np.asfortranarray(a, float) for a in (segments.x.T, model.A, 1 / scales.T))
    options = {"lambda1": float(model.priors.noise.scale) ** 2, "mode": 2, "numThreads": CORES}
    return lambda: spams.lassoWeighted(x, A, weights, **options)


def encoding(name: str, test: Segments) -> list[str]:
    model = load_pretrained(name)
    test = model.segments(test)
    (codes, ours, compiling), (u, theirs, _) = warm(
        lambda: encode(model, test), spams_for(model, test), calls=3
    )
    energy = partial(sparse_energy, model.joint, test.x, codes.v.values)
    lead = energy(codes.u.values) - energy(u.toarray().T)
    notes = f"worst u {lead.max():.4f} nat above the peer's; compiling {compiling:.1f} s"
    return row(f"`encode`, {name}", SPAMS, RATE, len(test) / ours, len(test) / theirs, notes)


def files(name: str, audio: Path, label: str) -> list[str]:
    """From audio files to files of codes. The peer only solves, on a sample of those segments."""
    model, numbers = load_pretrained(name), count()
    segments = model.segments(audio)
    few = segments[:: -(-len(segments) // 4096)]
    with tempfile.TemporaryDirectory() as folder, joblib.parallel_config("threading", n_jobs=CORES):
        (_, ours, _), (_, theirs, _) = warm(
            lambda: encode_files(model, audio, Path(folder, str(next(numbers))), progress=False),
            spams_for(model, few),
            calls=1,
        )
    rates = len(segments) / ours, len(few) / theirs
    return row(f"`encode_files`, {name}, {label}", SPAMS, RATE, *rates, f"{len(segments)} segments")


@partial(jax.jit, static_argnames=["model", "site"])
def autodelta(
    model: FittedModel, site: str, steps: int, rate: float, beta: float, data: tuple, start: Any
) -> Any:
    x, *v = data
    given = {"u": x @ model.joint.projection()} if site == "v" else {"v": v[0]}
    whole = partial(replace(model.joint, complete=False), x)  # So that A is inverted only once.
    stage = handlers.block(handlers.condition(whole, given), hide=["x" if site == "v" else "v"])
    adam = optax.adam(lambda step: rate * (1 - step / steps) ** 2 + 1e-5, b1=beta, b2=beta + 0.09)
    guide = AutoDelta(stage, init_loc_fn=init_to_value(values={site: start}))
    svi = SVI(stage, guide, adam, Trace_ELBO())
    state = jax.lax.fori_loop(0, steps, lambda _, s: svi.update(s)[0], svi.init(jax.random.key(0)))
    return guide.median(svi.get_params(state))[site]


def stock(model: FittedModel, site: str, train: Segments, test: Segments) -> tuple[float, str]:
    """The seconds a segment of the shortest Adam run that brings 99% within 0.01 nat."""

    def prepare(segments: Segments) -> tuple[Callable, Callable]:
        codes, x = encode(model, segments), segments.x
        data = (x,) if site == "v" else (x, codes.v.values)
        start = initial_values(model, segments)["v"] if site == "v" else first_u(model.joint, *data)
        energy = partial(density_energy if site == "v" else sparse_energy, model.joint, *data)
        best = energy(codes[site].values)
        return (
            lambda *tuning: autodelta(model, site, *tuning, data, start).block_until_ready(),
            lambda code: float(np.quantile(energy(code) - best, 0.99)),
        )

    run, gap = prepare(train[:: len(train) // 128])
    for steps in (50, 75, 100, 150, 200, 300, 500, 1000, 2000):
        rates = (0.1, 0.2, 0.4, 0.8) if site == "v" else (0.03, 0.1, 0.3)
        found, *tuning = min(
            (gap(run(steps, *t)), steps, *t) for t in product(rates, (0.5, 0.7, 0.9))
        )
        if found <= 0.01:
            break
    run, gap = prepare(test)
    ((code, seconds, _),) = warm(lambda: run(*tuning), calls=3)
    return seconds / len(test), f"{site}: {steps} steps, 99% within {gap(code):.3f} nat"


def against_adam(work: str, model: FittedModel, train: Segments, test: Segments) -> list[str]:
    train, test = model.segments(train), model.segments(test)
    ((_, ours, compiling),) = warm(lambda: encode(model, test), calls=3)
    sites = "v" if model.complete else "vu"
    seconds, notes = zip(*(stock(model, site, train, test) for site in sites), strict=True)
    text = f"peer's {'; '.join(notes)}; compiling {compiling:.1f} s"
    return row(f"`encode`, {work}", ADAM, RATE, len(test) / ours, 1 / sum(seconds), text)


def own_layer(model: FittedModel) -> FittedModel:
    """The neural layer, with its hidden units switched on."""
    own = model.with_density(neural)
    outer = 0.02 * np.random.default_rng(0).standard_normal(own.params["outer"].shape, "f4")
    return replace(own, **weight_fields(own.params | {"outer": outer}))


def learning(train: Segments, test: Segments) -> list[str]:
    """The time to match the held-out objective that the better peer reaches in ten seconds."""
    data, held = ((s.x / s.rms[:, None])[s.rms > 0.1] for s in (train, test[::2]))
    data = np.random.default_rng(0).permutation(data)
    first = data[:320].T / np.sqrt(160, dtype="f4")

    def objective(A: np.ndarray) -> float:
        A = (A / np.linalg.norm(A, axis=0)).astype("f4")
        u = solve_u(flat_joint(A), held, held[:, :0]).code
        return float((((held - u @ A.T) ** 2).sum(1) / 2 + THRESHOLD * np.abs(u).sum(1)).mean())

    peers = {}
    for batch in (128, 512):
        options = {"D": np.asfortranarray(first), "lambda1": THRESHOLD, "verbose": False}
        A, seconds = timed(
            partial(
                spams.trainDL,
                np.asfortranarray(data.T),
                iter=-10,
                batchsize=batch,
                numThreads=CORES,
                **options,
            )
        )
        peers[f"SPAMS `trainDL`, batch {batch}"] = objective(A), seconds
    learner = MiniBatchDictionaryLearning(
        320, alpha=THRESHOLD, dict_init=first.T.copy(), fit_algorithm="cd", n_jobs=CORES
    )
    seconds, rng = 0.0, np.random.default_rng(0)
    while seconds < 10:
        seconds += timed(partial(learner.partial_fit, rng.choice(data, 256)))[1]
    peers["scikit-learn"] = objective(learner.components_.T), seconds
    peer = min(peers, key=lambda name: peers[name])

    def ours(steps: int) -> np.ndarray:
        phase = BasisLearning(data, held, first, PRIORS.u, "auto", steps, 512)
        state, rng = phase.begin(), np.random.default_rng(0)
        with one_blas_thread():
            for step in range(0, steps, 50):
                state = phase.advance(state, step, min(50, steps - step), rng)
        return state[0]

    compiling = timed(lambda: ours(1))[1]
    for steps in (25, 50, 75, 100, 150, 200, 300, 400, 600, 1000):
        A, seconds = timed(partial(ours, steps))
        if (reached := objective(A)) <= peers[peer][0]:
            break
    notes = f"objective {reached:.2f}, against " + ", ".join(
        f"{o:.2f} ({n})" for n, (o, _) in peers.items()
    )
    return [
        "Learn A",
        peer,
        f"{seconds:.2f} s",
        f"{peers[peer][1]:.1f}",
        f"{peers[peer][1] / seconds:.1f}×",
        f"{notes}; compiling {compiling:.1f} s",
    ]


def main() -> None:
    options = arguments(__doc__, "train", "test", parts=["encode", "files", "adam", "learn"])
    warnings.simplefilter("ignore")
    model, complete = load_pretrained(), load_pretrained("complete")
    train, test = draw(model, options.train, 100_000), draw(model, options.test, 4096)

    def rows() -> Iterator[list[str]]:
        if "encode" in options.only:
            yield encoding("paper", test)
            yield encoding("calibrated", test[::2])
        if "files" in options.only:
            speech = options.test.resolve()
            with tempfile.TemporaryDirectory() as folder, chdir(folder):
                for name, seconds in (("paper", 1200), ("calibrated", 300)):
                    yield files(name, recording(speech, seconds), "one long file")
            yield files("paper", speech, "a folder of sentences")
        if "adam" in options.only:
            yield against_adam("complete", complete, train, test)
            yield against_adam("a user's layer", own_layer(complete), train, test)
            yield against_adam(
                "Student-t v", model.with_priors(v=dist.StudentT(3)), train, test[::4]
            )
        if "learn" in options.only:
            yield learning(train, test)

    table(["Work", "Peer", "denscomp", "Peer's", "Ratio", "Notes"], rows())


if __name__ == "__main__":
    main()
