"""denscomp beside its peers, at paper size on real speech, at equal accuracy, in one run.

Every peer is tuned on training speakers. Compilation is timed apart, as the excess of a first call.
"""

import os
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product
from operator import itemgetter
from typing import Any

import jax
import numpy as np
import numpyro.distributions as dist
import optax
import spams
from common import arguments, draw, table, timed
from numpyro import handlers
from numpyro.infer import MCMC, NUTS, SVI, Trace_ELBO, init_to_value
from numpyro.infer.autoguide import AutoDelta
from numpyro.infer.reparam import TransformReparam
from sklearn.decomposition import MiniBatchDictionaryLearning

from denscomp.analysis.checks.diagnosis import quiet_to_loud
from denscomp.inference import encode, initial_values, sample_posterior
from denscomp.inference.coding.flat import PRIORS, THRESHOLD, flat_joint
from denscomp.inference.coding.optima import first_u, solve_u, solve_v
from denscomp.inference.coding.stages import (
    density_energy,
    sparse_energy,
)
from denscomp.inference.learning.basis import BasisLearning
from denscomp.inference.posterior.diagnostics import ess_and_r_hat
from denscomp.inference.runtime.threads import one_blas_thread
from denscomp.models import FittedModel, load_pretrained
from denscomp.sound import Segments

CORES = os.cpu_count()


def warm(*functions: Callable[[], Any], calls: int = 5) -> list[tuple[Any, float, float]]:
    """For each: the result, the best of the warm calls, and the compilation. They take turns."""
    firsts = [timed(function) for function in functions]
    best = np.min([[timed(function)[1] for function in functions] for _ in range(calls)], axis=0)
    return [(result, b, max(first - b, 0)) for (result, first), b in zip(firsts, best, strict=True)]


def row(work: str, peer: str, unit: str, ours: float, theirs: float, notes: str) -> list[str]:
    own, other = (f"{float(format(rate, '.3g')):,g}" for rate in (ours, theirs))
    return [work, peer, f"{own} {unit}", other, f"{ours / theirs:.1f}×", notes]


def encoding(model: FittedModel, train: Segments, test: Segments) -> list[str]:
    codes, first = timed(lambda: encode(model, test))
    v, given = codes.v.values, (model.joint, test.x)
    scales = np.exp(model.offset + v @ model.B.T)
    x, A, weights = (np.asfortranarray(a, float) for a in (test.x.T, model.A, 1 / scales.T))
    options = {"lambda1": float(model.priors.noise.scale) ** 2, "mode": 2, "numThreads": CORES}
    (_, ours, _), (u, theirs, _) = warm(
        lambda: encode(model, test), lambda: spams.lassoWeighted(x, A, weights, **options)
    )
    lead = sparse_energy(*given, v, codes.u.values) - sparse_energy(*given, v, u.toarray().T)
    notes = f"worst u {lead.max():.4f} nat above the peer's; compiling {first - ours:.1f} s"
    return row(
        "Encode v and u",
        "SPAMS `lassoWeighted`, u alone",
        "segments/s",
        len(test) / ours,
        len(test) / theirs,
        notes,
    )


def calibrated(model: FittedModel, train: Segments, test: Segments) -> list[str]:
    """A hundredth of the noise, so that nearly every segment takes as many columns as it can."""
    model = load_pretrained("calibrated")
    return ["The same, calibrated model", *encoding(model, train, model.segments(test[::2]))[1:]]


@partial(jax.jit, static_argnames=["model", "site"])
def autodelta(
    model: FittedModel, site: str, steps: int, rate: float, beta: float, data: tuple, start: Any
) -> Any:
    x, *v = data
    given = {"u": x @ model.A} if site == "v" else {"v": v[0]}
    hidden = ["B", "x"] if site == "v" else ["B", "v"]
    stage = handlers.block(handlers.condition(partial(model, x), given), hide=hidden)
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
        found, *tuning = min((gap(run(steps, *t)), steps, *t) for t in product(rates, (0.7, 0.9)))
        if found <= 0.01:
            break
    run, gap = prepare(test)
    ((code, seconds, _),) = warm(lambda: run(*tuning), calls=3)
    return seconds / len(test), f"{site}: {steps} steps, 99% within {gap(code):.3f} nat"


def v_alone(model: FittedModel, train: Segments, test: Segments) -> list[str]:
    """The peer is handed the gist start, which `encode` has to work out."""
    given = model.joint, test.x, initial_values(model, test)["v"]
    (_, ours, _), (_, solving, _) = warm(
        lambda: encode(model, test, sparse=False), lambda: solve_v(*given)
    )
    theirs, notes = stock(model, "v", train, test)
    notes += f"; {theirs * len(test) / solving:.1f}× if both are handed the start"
    return row(
        "v alone",
        "AutoDelta, tuned Adam",
        "segments/s",
        len(test) / ours,
        1 / theirs,
        f"peer's {notes}",
    )


def student(model: FittedModel, train: Segments, test: Segments) -> list[str]:
    heavy, test = model.with_priors(v=dist.StudentT(3)), test[::4]
    ((_, ours, compiling),) = warm(lambda: encode(heavy, test))
    seconds, notes = zip(*(stock(heavy, site, train, test) for site in "vu"), strict=True)
    notes_text = f"peer's {'; '.join(notes)}; compiling {compiling:.1f} s"
    return row(
        "Encode, Student-t on v",
        "AutoDelta, tuned Adam",
        "segments/s",
        len(test) / ours,
        1 / sum(seconds),
        notes_text,
    )


def learning(model: FittedModel, train: Segments, test: Segments) -> list[str]:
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


def posterior(model: FittedModel, train: Segments, test: Segments) -> list[str]:
    """Four chains of 400 draws on each side. The peer's start from the MAP code."""
    segments, chains, draws = quiet_to_loud(test, 16), 4, 400
    sample = partial(sample_posterior, model, chains=chains, draws=draws, progress=False)
    compiling = np.subtract(*(timed(lambda: sample(segments[0], thin=1))[1] for _ in range(2)))
    tree, ours = timed(lambda: sample(segments))

    kernel = NUTS(handlers.reparam(model, {"u": TransformReparam()}))
    mcmc = MCMC(kernel, num_warmup=draws, num_samples=draws, progress_bar=False)

    @jax.jit
    def chain(key: Any, x: Any, start: dict) -> Any:
        mcmc.run(key, x, init_params=start)
        return mcmc.get_samples()["v"]

    codes, keys = encode(model, segments), jax.random.split(jax.random.key(0), chains)
    v = codes.v.values
    starts = {"v": v, "u_base": codes.u.values * np.exp(-v @ model.B.T)}
    problems = [jax.tree.map(itemgetter([i]), (segments.x, starts)) for i in range(len(segments))]
    run = chain.lower(keys[0], *problems[0]).compile()

    def all_chains(problem: tuple) -> np.ndarray:
        with ThreadPoolExecutor(CORES) as pool:
            return np.stack(list(pool.map(lambda key: np.asarray(run(key, *problem)), keys)))

    their_v, theirs = timed(lambda: np.concatenate(list(map(all_chains, problems)), axis=2))
    our_ess, their_ess = (
        ess_and_r_hat(np.moveaxis(v, (0, 1), (2, 3)))[0].min(axis=1)
        for v in (tree["posterior"]["v"].values, their_v)
    )
    typical = np.median(our_ess) / ours / (np.median(their_ess) / theirs)
    notes = f"ESS {our_ess.min():.0f} in {ours:.0f} s, against {their_ess.min():.1f} in "
    notes += f"{theirs:.0f} s; {typical:.1f}× for the median segment; compiling {compiling:.0f} s"
    return row(
        "Posterior of 16 segments",
        "NumPyro NUTS, non-centred",
        "least ESS/s",
        our_ess.min() / ours,
        their_ess.min() / theirs,
        notes,
    )


def main() -> None:
    rows = {
        work.__name__: work
        for work in (encoding, calibrated, v_alone, learning, posterior, student)
    }
    options = arguments(__doc__, "train", "test", parts=list(rows))
    warnings.simplefilter("ignore")
    model = load_pretrained()
    train, test = draw(model, options.train, 100_000), draw(model, options.test, 4096)
    results: Iterator = (rows[name](model, train, test) for name in options.only)
    table(["Work", "Peer", "denscomp", "Peer's", "Ratio", "Notes"], results)


if __name__ == "__main__":
    main()
