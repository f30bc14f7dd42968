"""From audio to a fitted model, phase by phase."""

import json
import os
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from ...models import FittedModel, Priors
from ...models.netcdf import library_versions
from ...models.outputs import check_apart, check_writable
from ...models.storage import fingerprint, hash_of, priors_json
from ...sound import Audio, InputError, Segments
from ..arguments import check_range
from ..coding.starts import initial_v, parse_start
from ..coding.typicality import reference_quantiles
from ..runtime.threads import one_blas_thread
from .basis import BasisLearning
from .by_map import Numbers, Plan, WeightLearning
from .by_marginal_likelihood import learn_by_marginal_likelihood
from .corpus import Corpus, load_corpus, loud_rows
from .gist_pathway import calibrate_gist, learn_gist, start_objectives
from .settings import Settings
from .trainer import Trainer

FIRST_B_NORM = 1.8
DENSITY_RATE = 0.02
JOINT_RATES = (0.002, 0.0001)


def fit(
    audio: Audio | Segments,
    *,
    priors: Priors | None = None,
    start: FittedModel | None = None,
    held_out: Audio | Segments | None = None,
    level: float | None = None,
    channel: int | None = None,
    output: str | os.PathLike | None = None,
    progress: bool = True,
    **settings: Any,
) -> FittedModel:
    """Learn a model: A by plain sparse coding, the gist, B given A, then A and B together.

    Args:
        audio: Files, folders, (samples, sample rate) pairs, or segments.
        priors: By default the paper's, or those of `start`.
        start: A model to go on from. It fixes the rate, window, whitening and A's size. With
            another `n_density`, B starts afresh.
        held_out: The sound on which progress is measured. By default, a tenth of the speakers.
        level: As for `FittedModel.segments`.
        channel: As for `FittedModel.segments`.
        output: The model file to write. A checkpoint stands beside it until the fit ends, and the
            same call resumes from it.
        progress: Whether to show progress bars.
        **settings: Any field of `Settings`, such as `steps`, `seed`, `n_density` or `freeze`.
    """
    chosen = resolve_settings(settings, start, audio)
    priors = priors or (start.priors if start else Priors())
    priors.check_sizes(chosen.window, chosen.sparse_size, chosen.n_density)
    priors.check_modes()
    if output is not None:
        check_writable(output)
    front_end = start.front_end if start else None
    corpus = load_corpus(
        audio, chosen, held_out=held_out, front_end=front_end, level=level, channel=channel
    )
    if output is not None:
        check_apart(output, (r.path for r in corpus.recordings + corpus.unseen))
    return fit_corpus(corpus, chosen, priors, start=start, output=output, progress=progress)


def resolve_settings(
    given: dict[str, Any], start: FittedModel | None, audio: Audio | Segments | None = None
) -> Settings:
    """The settings, with the sizes that a starting model or ready segments fix."""
    if start is None:
        if given.get("freeze"):
            raise InputError("only the weights of a starting model can be frozen; give one")
        if isinstance(audio, Segments):
            window_ms = 1000 * audio.waveform.shape[1] / audio.rate
            given = {"rate": audio.rate, "window_ms": window_ms} | given
        check_range("without a starting model, steps", given.get("steps", 1), 1)
        return Settings(**given)
    n_lags, n_sparse = start.A.shape
    sizes: dict[str, Any] = {
        "rate": start.rate,
        "window_ms": 1000 * n_lags / start.rate,
        "n_sparse": n_sparse,
    }
    sizes["n_density"] = start.n_density
    settings = Settings(**(sizes | given))
    if (settings.rate, settings.window, settings.sparse_size) != (start.rate, n_lags, n_sparse):
        raise InputError(f"the rate, window and n_sparse must be those of the start, {start!r}")
    if "B" in settings.freeze and settings.n_density != start.n_density:
        raise InputError(f"B cannot be frozen and have {settings.n_density} columns: {start!r}")
    return settings


@one_blas_thread()
def fit_corpus(
    corpus: Corpus,
    settings: Settings,
    priors: Priors,
    *,
    start: FittedModel | None = None,
    output: str | os.PathLike | None = None,
    progress: bool = False,
) -> FittedModel:
    identity = fit_identity(corpus, settings, priors, start)
    # Named by all that it depends on, so another fit neither resumes nor overwrites it.
    checkpoint = None if output is None else Path(f"{output}.{identity}.checkpoint")
    trainer = Trainer(settings.seed, checkpoint, progress)

    model = _first_model(corpus, settings, priors, start, trainer)
    model = _learn_weights(model, corpus, settings, trainer)
    if settings.marginal_steps:
        model = learn_by_marginal_likelihood(model, corpus, settings, trainer)
    provenance = {
        "versions": library_versions(),
        "identity": identity,
        "settings": asdict(settings),
        "start": start and fingerprint(start),
        "data": corpus.summary(),
    }
    if model.n_density:
        model = replace(model, gist=calibrate_gist(model, corpus.train, settings.method))
        provenance["start_objectives"] = start_objectives(model, corpus.held_out, settings.method)
    provenance["reference"] = reference_quantiles(model, corpus.held_out, settings.method)
    model = replace(model, history=trainer.history, provenance=provenance)
    if output is not None and checkpoint is not None:
        model.save(output)
        checkpoint.unlink(missing_ok=True)
    return model


def fit_identity(
    corpus: Corpus, settings: Settings, priors: Priors, start: FittedModel | None
) -> str:
    """A hash of all that a fit's result depends on."""
    described = [asdict(settings), library_versions(), start and fingerprint(start)]
    data = [part.waveform for part in (corpus.train, corpus.held_out)]
    return hash_of(json.dumps(described), priors_json(priors), *data)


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


def _first_model(
    corpus: Corpus, settings: Settings, priors: Priors, start: FittedModel | None, trainer: Trainer
) -> FittedModel:
    if start and start.n_density == settings.n_density:
        return replace(start, priors=priors)
    A = start.A if start else _learn_first_A(corpus, settings, priors, trainer)
    gist = learn_gist(corpus.train, corpus.held_out, settings, trainer)
    B = _random_B(A.shape[1], settings.n_density, trainer.rng("B"))
    return FittedModel(A, B, np.zeros(len(B), np.float32), priors, corpus.front_end, gist)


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


def _learn_weights(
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

    rows = loud_rows(corpus.train, settings.least_rms)
    held_out = corpus.held_out.x[loud_rows(corpus.held_out, settings.least_rms)]
    starts = _starts(model, corpus.train, rows, settings)
    plan = Plan(model.priors, (), settings.method, settings.rule, settings.budget is not None)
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
