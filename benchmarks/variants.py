"""Learn the complete model and variants of it, time each fit, and rank them on other speakers.

Each fit has a process of its own, so its time and memory include the imports, the reading of the
audio and all compilation. Every variant goes on from the pretrained complete model.
"""

import resource
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpyro.distributions as dist
from common import arguments, table, timed
from five_layers import LAYERS

from denscomp.analysis import compare, plot_comparison
from denscomp.inference import fit
from denscomp.models import load, load_pretrained

SCRATCH, CONTROL = "the paper's layer, from scratch", "the paper's layer"
PRIORS = {CONTROL: {}, "Gaussian u": {"u": dist.Normal(0, 2**0.5)}}
DENSITIES = {layer.__name__.replace("_", " "): layer for layer in LAYERS}


def learn(name: str, train: Path, output: Path) -> float:
    """The peak memory, in GB."""
    priors = PRIORS.get(name, {})
    start = None if name == SCRATCH else load_pretrained("complete").with_priors(**priors)
    options = {"density": DENSITIES.get(name), "complete": True}
    fit(train, start=start, output=output, progress=False, **options)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def main() -> None:
    options, models, costs = arguments(__doc__, "train", "test"), {}, {}
    with tempfile.TemporaryDirectory() as folder:
        for name in (SCRATCH, *PRIORS, *DENSITIES):
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                given = learn, name, options.train, Path(folder, "model.nc")
                costs[name] = timed(lambda given=given: pool.submit(*given).result())
            models[name] = load(Path(folder, "model.nc"), density=DENSITIES.get(name))
            print(f"{name}: {costs[name][1]:.0f} s, {costs[name][0]:.2f} GB", flush=True)
    ranking = compare(models, options.test)
    plot_comparison(ranking).savefig(
        Path(__file__).parents[1] / "docs/figures/variants.png", dpi=90
    )

    def row(name: str) -> list[str]:
        pair, (memory, seconds) = ranking.sel(model=name, other=CONTROL), costs[name]
        lead = f"{pair.difference:+.4f} ± {pair.difference_error:.4f}" * (name != CONTROL)
        verdict = ("yes" if pair.resolved else "no") * (name != CONTROL)
        return [name, f"{pair.bits:.3f}", lead, verdict, f"{seconds:.0f} s, {memory:.2f} GB"]

    header = ["Model", "Bits a sample", "Over the paper's layer", "Resolved", "Fit"]
    table(header, (row(name) for name in ranking.model.values if name in models))


if __name__ == "__main__":
    main()
