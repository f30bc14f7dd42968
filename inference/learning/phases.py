"""The first model of a fit, and the phases in which the paper learns it by MAP."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ...models import FittedModel, Priors
from ...sound import InputError, Segments
from ...sound.segments import thinned
from ..coding.starts import initial_v, parse_start
from ..coding.tuned import choose
from ..floor import with_floor
from ..runtime.heap import trim_heap
from .basis import BasisLearning
from .by_map import Numbers, Plan, WeightLearning, unit_columns
from .corpus import Corpus, loud_rows
from .gist_pathway import learn_gist
from .ica import learn_basis
from .settings import Settings
from .trainer import Trainer

FIRST_B_NORM = 1.8
"""About the norm at which a column of B settles on speech."""
DENSITY_RATE = 0.02
JOINT_RATES = (0.002, 0.0001)
"""Adam's, for B and for A. They are small, since both have all but converged by then."""
MOST_FIRST_SEGMENTS = 50_000
ICA_STEPS = 1000


def with_raw_gist(model: FittedModel) -> FittedModel:
    """The model with the paper's gist pathway, whose code is the start as it stands."""
    size = model.n_density
    gist = replace(model.gist, readout=np.eye(size, dtype="f4"), intercept=np.zeros(size, "f4"))
    return replace(model, gist=gist)


def with_random_B(model: FittedModel, seed: int) -> FittedModel:
    """A start that keeps A and the gist's code, and has forgotten B."""
    B = _random_B(len(model.B), model.n_density, np.random.default_rng(seed))
    return replace(with_raw_gist(model), B=B)


def _random_B(n_sparse: int, n_density: int, rng: np.random.Generator) -> np.ndarray:
    return rng.standard_normal((n_sparse, n_density), np.float32) * (FIRST_B_NORM / n_sparse**0.5)


def first_model(
    corpus: Corpus, settings: Settings, priors: Priors, start: FittedModel | None, trainer: Trainer
) -> FittedModel:
    if start and start.n_density == settings.n_density:
        return replace(start, priors=priors, complete=settings.complete)
    if start:
        A = start.A
    elif settings.complete:
        A = _independent_components(corpus.train, settings.seed)
    else:
        A = _learn_first_A(corpus, settings, priors, trainer)
    trim_heap()
    gist = learn_gist(corpus.train, corpus.held_out, settings, trainer)
    B, offset = (
        _random_B(A.shape[1], settings.n_density, trainer.rng("B")),
        np.zeros(A.shape[1], "f4"),
    )
    if settings.complete:
        x = with_floor(thinned(corpus.train, MOST_FIRST_SEGMENTS)).x
        B, offset = _principal_scales(np.linalg.solve(A, x.T).T, B)
    return FittedModel(A, B, offset, priors, corpus.front_end, gist, complete=settings.complete)


def _independent_components(train: Segments, seed: int) -> np.ndarray:
    """ICA at unit level. From a cosine basis, a prior on u near the Gaussian would never leave."""
    x = with_floor(thinned(train, MOST_FIRST_SEGMENTS)).x
    if len(x) < 2 * x.shape[1]:
        raise InputError(f"a complete code needs {2 * x.shape[1]} segments, and got {len(x)}")
    x = x / np.sqrt((x**2).mean(axis=1, keepdims=True))
    return np.asarray(unit_columns(learn_basis(x, 1.0, ICA_STEPS, seed)))


def _principal_scales(u: np.ndarray, random_B: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """B and the offset from the principal components of log |u|, for a v of variance 2."""
    log_size = np.log(np.abs(u) + 1e-12)
    centred = log_size - log_size.mean(axis=0)
    variances, directions = np.linalg.eigh(centred.T @ centred / len(u))
    count = min(random_B.shape[1], len(variances) - 1)
    top, own = directions[:, ::-1][:, :count], variances[0]
    B = 0.1 * random_B
    B[:, :count] += top * np.sqrt((variances[::-1][:count] - own) / 2)
    left = log_size - centred @ top @ top.T
    return B, np.log(np.exp(left).mean(axis=0))


def _learn_first_A(
    corpus: Corpus, settings: Settings, priors: Priors, trainer: Trainer
) -> np.ndarray:
    def at_unit_level(segments: Segments) -> np.ndarray:
        rows = loud_rows(segments, settings.least_rms)
        x = segments.x[rows]
        x /= segments.rms[rows, None]
        return x

    data, held_out = at_unit_level(corpus.train), at_unit_level(corpus.held_out)
    size = settings.sparse_size
    first = data[trainer.rng("A").choice(len(data), size, replace=len(data) < size)].T
    phase = BasisLearning(
        data, held_out, first, priors.u, settings.method, settings.steps, 2 * settings.batch_size
    )
    return trainer.run("sparse_components", "eq. 15 with λ = 1, at unit level", phase)[0]


def learn_by_map(
    model: FittedModel, corpus: Corpus, settings: Settings, trainer: Trainer
) -> FittedModel:
    scales: tuple[str, ...] = ("B",) if model.n_density and "B" not in settings.freeze else ()
    if settings.learn_offset or not model.n_density:
        scales += ("offset",)
    joint_steps = settings.joint_steps
    if joint_steps is None:
        joint_steps = settings.steps // 10 if scales else settings.steps
    phases = []
    if scales and settings.steps:
        phases.append(("density_components", "eq. 14", scales, settings.steps, (DENSITY_RATE, 0.0)))
    if "A" not in settings.freeze and joint_steps:
        phases.append(("joint", "eq. 15", ("A", *scales), joint_steps, JOINT_RATES))

    if not phases:
        return model

    trim_heap()
    rows = loud_rows(corpus.train, settings.least_rms)
    held_out = corpus.held_out.x[loud_rows(corpus.held_out, settings.least_rms)]
    starts = _starts(model, corpus.train, rows, settings)
    tuned = choose(model.joint, settings.method)
    plan = Plan(model.priors, (), tuned, settings.rule, settings.budget is not None)
    plan = plan._replace(from_local_variance=settings.init == "local-variance")
    prior_weight = settings.batch_size / settings.segments_per_prior
    for name, objective, free, steps, rates in phases:
        numbers = Numbers(steps, *rates, prior_weight, settings.budget or 0)
        phase = WeightLearning(
            model.weights,
            plan._replace(free=free),
            numbers,
            corpus.train.x,
            rows,
            held_out,
            settings.batch_size,
            starts,
        )
        model = replace(model, **phase.result(trainer.run(name, objective, phase))._asdict())
    return model


def _starts(
    model: FittedModel, train: Segments, used: np.ndarray, settings: Settings
) -> Callable[[np.ndarray, np.random.Generator], np.ndarray]:
    """Random starts are drawn afresh at each visit. The local variance follows B, inside a step."""
    name, _ = parse_start(settings.init)
    fixed = "zero" if name == "local-variance" else settings.init
    pool = initial_v(model, train, fixed, np.random.default_rng(settings.seed), settings.method)
    if name in ("random", "shuffled-gist"):
        return lambda rows, rng: pool[rng.choice(used, rows.shape)]
    return lambda rows, _: pool[rows]
