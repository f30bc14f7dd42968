"""Learn every variant of the complete model afresh, and its rivals, and rank them on other speakers.

    python benchmarks/findings.py out data/speech data/dry

Each corpus is a folder with `train` and `test` in it. What is already in `out` is not learned
again, so a stopped run goes on, and several runs can share the work by `--only`.
"""

import argparse
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import numpyro.distributions as dist
import xarray as xr
from five_layers import LAYERS

from denscomp.inference.learning.by_marginal_likelihood import learn_by_marginal_likelihood
from denscomp.inference.learning.corpus import Corpus, load_corpus
from denscomp.inference.learning.phases import first_model
from denscomp.inference.learning.settings import resolve_settings
from denscomp.inference.learning.trainer import Trainer
from denscomp.inference.runtime.threads import one_blas_thread
from denscomp.models import FittedModel, GeneralizedGaussian, Priors

SEEDS = (0, 1, 2)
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
}


@one_blas_thread()
def learn(corpus: Corpus, seed: int, priors=Priors(), density=None, **given) -> FittedModel:  # noqa: B008
    """As `fit(..., complete=True)`, but without learning the gist, which no likelihood uses."""
    began = time.process_time()
    settings = resolve_settings({"complete": True, "seed": seed, **given}, None)
    trainer = Trainer(seed, None, progress=False)
    model = first_model(corpus, replace(settings, steps=1), priors, None, trainer)
    model = model.with_density(density, seed=seed) if density else model
    model = learn_by_marginal_likelihood(model, corpus, settings, trainer, from_start=False)
    seconds = {"seconds": time.process_time() - began}
    return replace(model, history=trainer.history, provenance=seconds)
