"""Rank priors on held-out speakers, learned by MAP and by marginal likelihood, beside baselines.

Each variant goes on from a pretrained model, with the same A and the same further learning.
"""

import numpyro.distributions as dist
from common import arguments, table

from denscomp.analysis import compare, fit_baselines
from denscomp.inference import fit
from denscomp.models import load_pretrained

VARIANTS = {
    "Laplace": {},
    "Student-t(3) v": {"v": dist.StudentT(3)},
    "Gaussian u": {"u": dist.Normal()},
}
LEARNING = {
    "MAP": ("paper", {"steps": 200}),
    "marginal": ("calibrated", {"steps": 0, "marginal_steps": 80}),
}


def main() -> None:
    options = arguments(__doc__, "train", "test")
    models = {}
    for learning, (name, settings) in LEARNING.items():
        for variant, priors in VARIANTS.items():
            start = load_pretrained(name).with_priors(**priors)
            models[f"{variant}, {learning}"] = fit(
                options.train, start=start, freeze="A", n_segments=50_000, **settings
            )
    baselines = fit_baselines(options.train, load_pretrained())
    ranking = compare(models, options.test, baselines=baselines).to_dataframe()
    rows = ranking.round(3).round({"denoising_db": 1}).fillna("").itertuples()
    table(["Model", *(column.replace("_", " ") for column in ranking)], rows)


if __name__ == "__main__":
    main()
