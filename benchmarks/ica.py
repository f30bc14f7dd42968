"""Held-out likelihood against time, for denscomp, python-picard and FastICA.

    python benchmarks/ica.py data/speech/train [--limit SECONDS]

Every method gets the same whitened segments and all cores. Every basis is scored by the same
density, whose shapes and scales are fitted to that basis on the training segments. A peer is
scored along its way and credited with its best. denscomp's rate falls over a fixed number of
steps, so each of its times is that of a whole fit.
"""

import argparse
import warnings
from collections.abc import Callable
from functools import partial
from time import perf_counter
from typing import NamedTuple

import numpy as np
from picard import picard
from picard.densities import Tanh
from sklearn.decomposition import FastICA
from sklearn.exceptions import ConvergenceWarning

from denscomp.inference.learning.ica import SMOOTHING, fit_sources, learn_basis
from denscomp.inference.learning.ica_fitting import LinearSettings
from denscomp.models.linear_fitted import log_density

SEGMENTS = 20_000
STEPS = (125, 250, 500, 1000, 2000, 4000, 8000)
SLACK = 0.001
"""A peer has reached a score once it is within so many bits a sample. denscomp gets no slack."""


class Point(NamedTuple):
    seconds: float
    learned_q: float
    laplace: float


class Watch:
    """Keeps enough of a peer's sources, at widening intervals, to recover its basis."""

    def __init__(self, x: np.ndarray, limit: float) -> None:
        self.rows = slice(None, None, len(x) // 1000)
        self.x, self.limit, self.start = x[self.rows], limit, perf_counter()
        self.seen: list[tuple[float, np.ndarray]] = []

    def see(self, sources: np.ndarray) -> np.ndarray:
        now = perf_counter() - self.start
        self.last = now, sources[:, self.rows].T.copy()
        if now > self.limit:
            raise TimeoutError
        if not self.seen or now > 1.2 * self.seen[-1][0] + 0.2:
            self.seen.append(self.last)
        return sources

    def bases(self) -> list[tuple[float, np.ndarray]]:
        return [(now, np.linalg.lstsq(s, self.x)[0].T) for now, s in [*self.seen, self.last]]


class Rounded:
    """denscomp's own objective, |s|^q with its cusp rounded, as a density for picard."""

    def __init__(self, x: np.ndarray, q: float) -> None:
        self.q, self.floor = q, SMOOTHING**2 * np.mean(x.astype(float) ** 2, axis=1)
        self.factor = 1 / np.mean(np.abs(x) ** q)  # Puts the optimal scales near those of x.

    def log_lik(self, s: np.ndarray) -> np.ndarray:
        return self.factor / self.q * (s * s + self.floor) ** (self.q / 2)

    def score_and_der(self, s: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        weight = self.factor * (s * s + self.floor) ** (self.q / 2 - 1)
        # The true curvature is mostly negative. picard learns far faster with this positive one.
        return weight * s, weight * self.q


def run_picard(density: Tanh | Rounded, x: np.ndarray, watch: Watch) -> None:
    # A few steps of FastICA start picard far better than its own random rotation does.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        start = FastICA(whiten=False, max_iter=30, random_state=0).fit(x).components_
    score = density.score_and_der
    density.score_and_der = lambda s: score(watch.see(s))  # type: ignore[method-assign]
    options = {"whiten": False, "centering": False, "check_fun": False, "max_iter": 10_000}
    picard(np.ascontiguousarray(x.T), density, ortho=False, w_init=start, **options)


def run_fastica(x: np.ndarray, watch: Watch) -> None:
    def log_cosh(s: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        g = np.tanh(watch.see(s), out=s)
        return g, 1 - np.einsum("sn,sn->s", g, g) / g.shape[1]

    start = np.random.default_rng(0).standard_normal((x.shape[1],) * 2, np.float32)
    FastICA(fun=log_cosh, whiten=False, w_init=start, max_iter=10_000).fit(x)


def timed(function: Callable[[], np.ndarray]) -> tuple[float, np.ndarray]:
    start = perf_counter()
    result = function()
    return perf_counter() - start, result


def main(audio: list[str], limit: float) -> None:
    settings = LinearSettings(n_segments=SEGMENTS)
    corpus = settings.draw([(settings.front_end().open(audio), 1)])
    x, held_out = corpus.train.x, corpus.held_out.x
    gaussian = log_density(np.eye(x.shape[1]), 2.0, 2**0.5, held_out).mean()

    def score(seconds: float, A: np.ndarray) -> Point:
        nats = (log_density(A, *fit_sources(A, x, q), held_out).mean() for q in (None, 1.0))
        return Point(seconds, *(float(n - gaussian) / len(A) / np.log(2) for n in nats))

    compilation, _ = timed(partial(learn_basis, x, None, 1))
    fits = [timed(partial(learn_basis, x, None, steps)) for steps in STEPS]
    q = float(np.median(fit_sources(fits[-1][1], x)[0]))
    ours = {
        "denscomp": [score(*fit) for fit in fits],
        "denscomp (q = 1)": [score(*timed(partial(learn_basis, x, 1.0, n))) for n in STEPS],
    }
    peers, stopped = {}, []
    for name, run in (
        ("FastICA", run_fastica),
        ("picard (tanh)", partial(run_picard, Tanh())),
        (f"picard (q = {q:.2f})", partial(run_picard, Rounded(x, q))),
    ):
        watch = Watch(x, limit)
        try:
            run(x, watch)
        except TimeoutError:
            stopped.append(name)
        peers[name] = [score(*basis) for basis in watch.bases()]

    targets = [max(point.learned_q for point in points) for points in peers.values()]
    header = ["Method", "Run (s)", "Score, learned q", "Score, q = 1"]
    header += [f"Seconds to the score of {name}" for name in peers]
    print("|", " | ".join(header), "|\n" + "|---" * len(header) + "|")
    for name, points in (ours | peers).items():
        seconds, *scores = np.max(points, axis=0)
        slack = SLACK if name in peers else 0
        times = [
            next((f"{p.seconds:.2f}" for p in points if p.learned_q >= target - slack), "–")
            for target in targets
        ]
        print("|", " | ".join([name, f"{seconds:.1f}", *(f"{s:.4f}" for s in scores), *times]), "|")
    print(
        f"\n{len(x):,} segments of {x.shape[1]} samples, and {len(held_out):,} held out. Scores "
        f"are bits a sample over a Gaussian. denscomp also compiles once, in {compilation:.1f} s. "
        f"Stopped at {limit:g} s, short of their own tolerance: {', '.join(stopped) or 'none'}."
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("audio", nargs="+")
    parser.add_argument("--limit", type=float, default=24, help="seconds for each peer")
    main(**vars(parser.parse_args()))
