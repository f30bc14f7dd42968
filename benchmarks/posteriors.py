"""How well the default sampler mixes under each prior, and how tight annealing is at paper size."""

import warnings
from collections.abc import Iterator

import jax
import numpy as np
import numpyro.distributions as dist
from common import arguments, draw, table, timed
from numpyro import handlers
from numpyro.infer import Predictive

from denscomp.analysis.checks.diagnosis import quiet_to_loud
from denscomp.inference import ConvergenceWarning, convergence, denoise, sample_posterior
from denscomp.inference.posterior.annealing import Effort, log_weights
from denscomp.inference.posterior.evidence import TEMPERATURES
from denscomp.models import FittedModel, GeneralizedGaussian, load_pretrained
from denscomp.sound import Segments

PRIORS = {
    "Laplace": {},
    "Student-t(3) v": {"v": dist.StudentT(3)},
    "q = 0.7 on v": {"v": GeneralizedGaussian(0.7)},
    "Student-t(3) u": {"u": dist.StudentT(3)},
    "q = 0.7 on u": {"u": GeneralizedGaussian(0.7)},
    "Student-t(4) noise": {"noise": dist.StudentT(4, 0, 0.1)},
}


def mixing(name: str, model: FittedModel, segments: Segments) -> list:
    options = {"omit": ["u", "posterior_predictive", "prior"], "progress": False}
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        posterior, seconds = timed(lambda: sample_posterior(model, segments, **options))
    found = convergence(posterior)
    return [
        name,
        "complete" if model.complete else "paper",
        len(segments),
        f"{found.ess.min():.0f}",
        f"{found.r_hat.max():.3f}",
        f"{found.divergent.max():.2%}",
        f"{seconds:.0f}",
    ]


def annealing(pool: Segments) -> Iterator[list]:
    """Simulated at the level of speech: v is that of real segments, and u and x are drawn.

    Strictly, the reverse bound needs a v drawn from its prior, so that is run too.
    """
    for name in ("paper", "calibrated"):
        model = load_pretrained(name)
        speech = {"v": denoise(model, pool[:: len(pool) // 24][:24]).v.values}
        for source, given in (("speech", speech), ("its prior", {})):
            draws = Predictive(handlers.condition(model, given), num_samples=1)
            truth = {
                k: np.asarray(a[0]) for k, a in draws(jax.random.key(0), n_segments=24).items()
            }
            forward, reverse = (
                log_weights(model.joint, truth["x"], Effort(3, TEMPERATURES), truth=known)
                / (160 * np.log(2))
                for known in (None, truth)
            )
            gaps = (reverse - forward).mean(axis=1)
            yield [name, source, f"{gaps.mean():.3f}", f"{np.median(gaps):.3f}"]


def main() -> None:
    options = arguments(__doc__, "test", parts=["mixing", "annealing"])
    paper, complete = load_pretrained(), load_pretrained("complete")
    pool = draw(paper, options.test, 1024)
    if "mixing" in options.only:
        many = quiet_to_loud(pool, 16)
        rows = [
            (name, model.with_priors(**priors), many if model.complete else many[[1, 5, 10, 14]])
            for model in (paper, complete)
            for name, priors in PRIORS.items()
            if not (model.complete and "noise" in priors)
        ]
        header = ["Priors", "Model", "Segments", "Least ESS", "Largest R-hat", "Most divergent"]
        table([*header, "Seconds"], (mixing(*row) for row in rows))
    if "annealing" in options.only:
        table(["Model", "v from", "Mean gap, bits a sample", "Median"], annealing(pool))


if __name__ == "__main__":
    main()
