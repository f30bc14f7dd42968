"""Learn each variant of the complete model afresh, and its rivals, and rank them on new speakers.

    python benchmarks/findings.py data/speech out

The corpus is a folder with `train` and `test` in it. What is already in `out` is not learned
again, so a stopped run goes on. It takes about an hour of one core.
"""

import argparse
import time
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import numpyro.distributions as dist
from best_layer import sines
from common import table
from five_layers import LAYERS
from rivals import learn_flow, tuned_mixture

from denscomp.analysis import compare, plot_comparison
from denscomp.inference.floor import with_floor
from denscomp.inference.learning.by_marginal_likelihood import learn_by_marginal_likelihood
from denscomp.inference.learning.corpus import Corpus, load_corpus
from denscomp.inference.learning.phases import first_model
from denscomp.inference.learning.settings import resolve_settings
from denscomp.inference.learning.trainer import Trainer
from denscomp.inference.runtime.threads import one_blas_thread
from denscomp.models import FittedModel, GeneralizedGaussian, Priors, load
from denscomp.sound import Segments

RIVALS_TIME = 10
"""The flow's processor time, over that of our median fit."""
RIVALS = {
    "mixture of Student-t's": lambda corpus, _: tuned_mixture(corpus),
    "normalising flow": learn_flow,
}
TEST_SEGMENTS = 2000
CONTROL = "the paper's layer"
VARIANTS: dict[str, dict] = {
    CONTROL: {},
    "Gaussian u": {"priors": Priors(u=dist.Normal())},
    "Student-t u": {"priors": Priors(u=dist.StudentT(8.0)), "learn": ["u.df"]},
    "learned q on u": {"priors": Priors(u=GeneralizedGaussian(1.5)), "learn": ["u.q"]},
    "Gaussian v": {"priors": Priors(v=dist.Normal(0, 2**0.5))},
    "Student-t v": {"priors": Priors(v=dist.StudentT(5.0)), "learn": ["v.df"]},
    "learned q on v": {"priors": Priors(v=GeneralizedGaussian(1.5, 0, 1.6)), "learn": ["v.q"]},
    **{f"{layer.__name__} layer".replace("_layer", ""): {"density": layer} for layer in LAYERS},
    "sines, Gaussian u": {"priors": Priors(u=dist.Normal()), "density": sines},
}


_starts: dict[tuple[int, int], tuple[Corpus, FittedModel, float]] = {}


@one_blas_thread()
def learn(corpus: Corpus, seed: int, priors=Priors(), density=None, **given) -> FittedModel:  # noqa: B008
    """As `fit(..., complete=True)`, but without learning the gist, which no likelihood uses.

    The first weights depend on no prior or layer. They are found once, and count in every time.
    """
    settings = resolve_settings({"complete": True, "seed": seed, **given}, None)
    trainer, began = Trainer(seed, None, progress=False), time.process_time()
    if (key := (id(corpus), seed)) not in _starts:
        start = first_model(corpus, replace(settings, steps=1), priors, None, trainer)
        _starts[key] = corpus, start, time.process_time() - began
    _, start, spent = _starts[key]
    model, began = replace(start, priors=priors), time.process_time()
    model = model.with_density(density, seed=seed) if density else model
    model = learn_by_marginal_likelihood(model, corpus, settings, trainer, from_start=False)
    seconds = {"seconds": spent + time.process_time() - began}
    return replace(model, history=trainer.history, provenance=seconds)


def variants(corpus: Corpus, folder: Path, seeds: int) -> dict[str, list[FittedModel]]:
    def kept(name: str, seed: int) -> FittedModel:
        if not (path := folder / f"{name} {seed}.nc").exists():
            learn(corpus, seed, **VARIANTS[name]).save(path)
        return load(path, density=VARIANTS[name].get("density"))

    return {name: [kept(name, seed) for seed in range(seeds)] for name in VARIANTS}


@dataclass(frozen=True)
class Scores:
    """What is kept of a rival: its time, its size, and its scores of the test segments."""

    seconds: np.ndarray
    size: np.ndarray
    waveform: np.ndarray
    nats: np.ndarray

    def log_likelihood(self, segments: Segments) -> np.ndarray:
        np.testing.assert_array_equal(segments.waveform, self.waveform)
        return self.nats


@one_blas_thread()
def rival(name: str, corpus: Corpus, test: Segments, folder: Path, seconds: float) -> Scores:
    if not (path := folder / f"{name}.npz").exists():
        train, held_out, test = map(with_floor, (corpus.train, corpus.held_out, test))
        began = time.process_time()
        learned = RIVALS[name](replace(corpus, train=train, held_out=held_out), seconds)
        spent, size = time.process_time() - began, len(getattr(learned, "log_weights", []))
        nats = learned.log_likelihood(test)
        np.savez(path, seconds=spent, size=size, waveform=test.waveform, nats=nats)
    return Scores(**np.load(path))


def read(folder: Path) -> tuple[Corpus, Segments]:
    corpus = load_corpus(folder / "train", resolve_settings({"complete": True}, None))
    test = corpus.front_end.draw(corpus.front_end.open(folder / "test"), TEST_SEGMENTS)
    return corpus, test[~test.silent]


def study(source: Path, folder: Path, seeds: int, with_rivals: bool) -> dict[str, list[str]]:
    """Each model's cells in the table."""
    folder.mkdir(parents=True, exist_ok=True)
    corpus, test = read(source)
    fits = variants(corpus, folder, seeds)
    seconds = {name: np.mean([m.provenance["seconds"] for m in own]) for name, own in fits.items()}
    budget = RIVALS_TIME * np.median(list(seconds.values()))
    others = {name: rival(name, corpus, test, folder, budget) for name in RIVALS if with_rivals}
    ranking = compare(fits, test, baselines=others)
    ranking.to_netcdf(folder / "comparison.nc", engine="h5netcdf")
    plot_comparison(ranking).savefig(folder / "comparison.png", dpi=90)

    def cells(name: str) -> list[str]:
        pair, note = ranking.sel(model=name, other=CONTROL), ""
        lead = f"{pair.difference:+.3f} ± {pair.difference_error:.3f}{'*' * bool(pair.resolved)}"
        for site, key in (
            learned.split(".") for learned in VARIANTS.get(name, {}).get("learn", [])
        ):
            values = [float(getattr(getattr(m.priors, site), key)) for m in fits[name]]
            note = f" ({key} {min(values):.3g} to {max(values):.3g})"
        if name in others and others[name].size:
            note = f" ({others[name].size} of them)"
        spent = seconds[name] if name in fits else others[name].seconds
        return [f"{pair.bits:.3f}{note}", lead * (name != CONTROL), f"{spent:.0f}"]

    return {name: cells(name) for name in ranking.model.values if name != "Gaussian"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--rivals", action=argparse.BooleanOptionalAction, default=True)
    options = parser.parse_args()
    found = study(options.corpus, options.out, options.seeds, options.rivals)
    header = ["Model", "Bits a sample", "Over the paper's layer", "Processor seconds"]
    table(header, ([name, *cells] for name, cells in found.items()))


if __name__ == "__main__":
    main()
