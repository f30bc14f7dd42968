"""How far the projection Aᵀx misleads B, on sound drawn from a known model."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from common import table
from scipy.stats import ortho_group

from denscomp.analysis.measures.components import matched_cosines
from denscomp.inference import fit
from denscomp.inference.learning.phases import with_random_B
from denscomp.sound import FrontEnd

LAGS, DENSITY, COUNT = 32, 4, 20_000


def rows() -> Iterator[list]:
    rng = np.random.default_rng(0)
    blank = FrontEnd.create(8000, LAGS / 8).segments((rng.normal(size=COUNT * LAGS), 8000))
    for copies in (1, 2):
        A = np.hstack([ortho_group.rvs(LAGS, random_state=seed) for seed in range(copies)])
        B = 0.35 * rng.normal(size=(copies * LAGS, DENSITY))
        scales = np.exp(rng.laplace(size=(COUNT, DENSITY)) @ B.T)
        x = scales * rng.laplace(size=scales.shape) @ A.T
        segments = replace(blank, waveform=x.astype("f4"))
        sizes = {"n_sparse": copies * LAGS, "n_density": DENSITY, "whiten": False}
        start = replace(fit(segments, steps=1, progress=False, **sizes), A=A.astype("f4"))
        options = {"freeze": "A", "learn_offset": True, "progress": False}
        by_map = fit(segments, start=with_random_B(start, 0), **options)
        marginal = fit(segments, start=by_map, steps=0, marginal_steps=600, **options)
        for name, model in (
            ("MAP, from the projection", by_map),
            ("marginal likelihood", marginal),
        ):
            matched = matched_cosines(model.B, B)
            size = np.linalg.norm(model.B) / np.linalg.norm(B)
            yield [
                f"{copies}×",
                name,
                f"{matched.mean():.2f}",
                f"{size:.2f}",
                f"{model.offset.mean():+.2f}",
            ]


if __name__ == "__main__":
    table(
        ["A", "Learning", "Cosine with the true B", "Size, over the true", "Offset (true: 0)"],
        rows(),
    )
