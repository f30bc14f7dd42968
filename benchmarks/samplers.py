"""`sample_posterior` beside NumPyro's NUTS, in effective samples a second for the median segment.

A segment's ESS is the least over its v. Both sides get all cores, and are timed after compilation.
Ours includes its Gaussian fits, its log densities and its checks of convergence.
"""

import os
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from arviz_stats.base import array_stats
from common import arguments, draw, row, table, timed
from numpyro import handlers
from numpyro.infer import MCMC, NUTS
from numpyro.infer.reparam import TransformReparam

from denscomp.analysis.checks.diagnosis import quiet_to_loud
from denscomp.inference import encode, sample_posterior
from denscomp.models import FittedModel, load_pretrained
from denscomp.sound import Segments

CHAINS = 4


def compiled_once(mcmc: MCMC, problems: list[tuple]) -> Callable[[], list[np.ndarray]]:
    """Each problem's draws of v, by chain. A problem is a key, the data and a start."""

    @jax.jit
    def one(key: Any, data: Any, start: dict) -> Any:
        mcmc.run(key, data, init_params=start)
        return mcmc.get_samples(group_by_chain=True)["v"]

    run = one.lower(*problems[0]).compile()

    def every() -> list[np.ndarray]:
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            return list(pool.map(lambda problem: np.asarray(run(*problem)), problems))

    return every


def nuts_for_complete(model: FittedModel, segments: Segments, draws: int) -> Callable:
    """Vectorised chains from the MAP code, on a density written out by hand and given u.

    A dense mass matrix makes it three times slower.
    """

    def density(u: Any) -> None:
        v = numpyro.sample("v", dist.Laplace().expand([model.n_density]).to_event(1))
        scale = jnp.exp(model.offset + v @ model.B.T)
        numpyro.sample("u", dist.Laplace(0, scale).to_event(1), obs=u)

    options = {"num_chains": CHAINS, "chain_method": "vectorized", "progress_bar": False}
    mcmc = MCMC(NUTS(density), num_warmup=200, num_samples=draws, **options)
    codes = encode(model, segments)
    problems = [
        (jax.random.key(index), u, {"v": np.tile(v, (CHAINS, 1))})
        for index, (u, v) in enumerate(zip(codes.u.values, codes.v.values, strict=True))
    ]
    return compiled_once(mcmc, problems)


def nuts_for_overcomplete(model: FittedModel, segments: Segments, draws: int) -> Callable:
    """Non-centred, from the MAP code. Its trees differ too much in depth to be vectorised."""
    kernel = NUTS(handlers.reparam(model, {"u": TransformReparam()}))
    mcmc = MCMC(kernel, num_warmup=draws, num_samples=draws, progress_bar=False)
    codes = encode(model, segments)
    v = codes.v.values
    starts = {"v": v, "u_base": codes.u.values * np.exp(-v @ model.B.T)}
    problems = [
        (key, *jax.tree.map(itemgetter([index]), (segments.x, starts)))
        for index in range(len(segments))
        for key in jax.random.split(jax.random.key(0), CHAINS)
    ]
    run = compiled_once(mcmc, problems)
    return lambda: np.reshape(run(), (len(segments), CHAINS, draws, -1))


def side_by_side(name: str, peer: Callable, pool: Segments, count: int, draws: int) -> list[str]:
    model = load_pretrained(name)
    segments = model.segments(quiet_to_loud(pool, count))
    omit = ["u", "posterior_predictive", "prior"]  # The peer draws none of these.
    sample = partial(sample_posterior, model, chains=CHAINS, draws=draws, omit=omit, progress=False)
    compiling = np.subtract(*(timed(lambda: sample(segments[0], thin=1))[1] for _ in range(2)))
    tree, ours = timed(lambda: sample(segments))
    their_v, theirs = timed(peer(model, segments, draws))
    our_v = tree["posterior"]["v"].transpose("segment", ...).values

    def rates(summary: Callable, **kind: Any) -> list[float]:
        return [
            count * summary(array_stats.ess(np.moveaxis(v, -1, 1), **kind).min(axis=1)) / seconds
            for v, seconds in ((our_v, ours), (np.array(their_v), theirs))
        ]

    notes = (
        f"{np.divide(*rates(np.min)):.1f}× for the worst segment; "
        f"{np.divide(*rates(np.median, method='tail', prob=(0.05, 0.95))):.1f}× in tail ESS; "
        f"{count} segments in {ours:.1f} s, against {theirs:.0f} s; compiling {compiling:.0f} s"
    )
    return row(f"Posterior, {name}", "NumPyro NUTS", "ESS/s", *rates(np.median), notes)


def main() -> None:
    options = arguments(__doc__, "test", parts=["complete", "paper"])
    warnings.simplefilter("ignore")
    pool = draw(load_pretrained(), options.test, 1024)
    runs = {
        "complete": (nuts_for_complete, pool, 32, 1000),
        "paper": (nuts_for_overcomplete, pool, 8, 400),
    }
    rows = (side_by_side(name, *runs[name]) for name in options.only)
    table(["Work", "Peer", "denscomp", "Peer's", "Ratio", "Notes"], rows)


if __name__ == "__main__":
    main()
