"""The time and the error of `log_marginal_likelihood`, beside those of another version.

    python benchmarks/evidence.py data/speech/test OLD

OLD is a folder that holds that version's source as `denscomp/`. The error is the RMS distance from
a run with sixteen times the temperatures, over segments and seeds.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from common import draw, table, timed

from denscomp.inference import log_marginal_likelihood
from denscomp.inference.floor import with_floor
from denscomp.inference.posterior.evidence import TEMPERATURES
from denscomp.models import load_pretrained

MODELS, SEGMENTS, SEEDS = ("paper", "calibrated"), 16, 3


def scores(test: Path, seeds: range, **options: int) -> dict[str, np.ndarray]:
    """By model, seed and segment, and the seconds that each run took."""
    runs = []
    for model in map(load_pretrained, MODELS):
        segments = with_floor(draw(model, test, SEGMENTS))

        def score(seed: int, model=model, segments=segments) -> np.ndarray:
            found = log_marginal_likelihood(model, segments, seed=seed, progress=False, **options)
            return found.log_likelihood.values

        log_marginal_likelihood(model, segments[:1], temperatures=2, progress=False)
        runs += [timed(lambda seed=seed, score=score: score(seed)) for seed in seeds]
    nats, seconds = zip(*runs, strict=True)
    return {"nats": np.reshape(nats, (len(MODELS), len(seeds), -1)), "seconds": np.array(seconds)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("test", type=Path)
    parser.add_argument("old", type=Path)
    parser.add_argument("--save", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.save:
        return np.savez(options.save, **scores(options.test, range(SEEDS)))
    with tempfile.TemporaryDirectory() as folder:
        call = [sys.executable, *sys.argv, "--save", saved := f"{folder}/old.npz"]
        subprocess.run(call, env=os.environ | {"PYTHONPATH": str(options.old)}, check=True)
        runs = {"the other": dict(np.load(saved)), "this": scores(options.test, range(SEEDS))}
    exact = scores(options.test, range(SEEDS, SEEDS + 1), temperatures=16 * TEMPERATURES)["nats"]
    return table(
        ["Version", "ms a segment", "RMS error, nats", "Mean error"],
        (
            [
                name,
                f"{1000 * np.median(run['seconds']) / exact.shape[-1]:.0f}",
                f"{np.sqrt(((run['nats'] - exact) ** 2).mean()):.2f}",
                f"{(run['nats'] - exact).mean():+.2f}",
            ]
            for name, run in runs.items()
        ),
    )


if __name__ == "__main__":
    main()
