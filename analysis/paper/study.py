"""Learn B from each start, step budget, seed and prior, and score every arm at convergence."""

import logging
import os
import threading
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from ...inference import Settings
from ...inference.coding.encoding import converged_v, density_objective
from ...inference.coding.starts import PAPER_STARTS
from ...inference.learning.corpus import Corpus, load_corpus, loud_rows
from ...inference.learning.fit import fit_corpus, fit_identity
from ...inference.learning.phases import with_random_B, with_raw_gist
from ...inference.learning.settings import resolve_settings
from ...inference.runtime.heap import trim_heap
from ...inference.runtime.tasks import check_jobs, run_tasks
from ...models import FittedModel, Priors, load
from ...models.locks import exclusive
from ...models.seals import is_intact
from ...sound import Audio, FrontEnd, InputError, Segments, Speakers
from ...sound.memory import check_memory
from ...sound.segments import thinned
from ..measures.code_measures import descent_gaps, sparseness, steps_to_converge, usage
from ..measures.components import effective_rank, redundancy
from ..measures.modulation import component_modulation, modulation_match, speech_modulation
from ..measures.pitch_criteria import count_kinds, pitch_units

logger = logging.getLogger(__name__)

CONTROL_STARTS = ("zero", "shuffled-gist")
DESCENT_SEGMENTS = 256

_loaded: dict[str, Corpus] = {}
_loading = threading.Lock()


@dataclass(frozen=True)
class Source:
    """How to load the corpus. Tasks carry this, and each process loads the corpus itself, once."""

    audio: Audio
    settings: Settings
    held_out: Audio | None = None
    front_end: FrontEnd | None = None
    channel: int | None = None
    speakers: Speakers | None = None
    token: str = field(default_factory=lambda: uuid.uuid4().hex)

    def load(self) -> Corpus:
        with _loading:
            if self.token not in _loaded:
                _loaded.clear()
                _loaded[self.token] = load_corpus(
                    self.audio,
                    self.settings,
                    held_out=self.held_out,
                    front_end=self.front_end,
                    channel=self.channel,
                    speakers=self.speakers,
                )
            return _loaded[self.token]

    def check_memory(self, n_arms: int) -> None:
        """Every arm's model is kept, and each fit under way has two copies of the segments."""
        sizes = self.settings
        weights = sizes.sparse_size * (sizes.window + sizes.n_density)
        check_memory(f"a study of {n_arms:,} arms", 4 * n_arms * weights)
        check_jobs(n_arms, 2 * self.load().train.waveform.nbytes)

    def drop_training(self) -> None:
        """Free the training segments, once only the held-out ones are needed."""
        corpus = self.load()
        _loaded[self.token] = replace(corpus, train=corpus.train[:0])

    def scored_segments(self) -> Segments:
        held_out = self.load().held_out
        return held_out[loud_rows(held_out, self.settings.least_rms)]


@dataclass(frozen=True)
class Arm:
    """One way to learn B. `variant` names its priors and rule, where those are not the default."""

    seed: int
    start: str
    budget: int | None
    variant: str = ""
    priors: Priors | None = None
    rule: str = "projection"


@dataclass(frozen=True)
class Outcome:
    arm: Arm
    model: FittedModel
    measures: dict[str, float]


def initialisation_study(
    audio: Audio,
    folder: str | os.PathLike,
    *,
    starts: Sequence[str] = PAPER_STARTS + CONTROL_STARTS,
    budgets: Sequence[int | None] = (3, 10, None),
    seeds: Sequence[int] = (0, 1, 2),
    priors: Mapping[str, Priors] | None = None,
    model: FittedModel | None = None,
    held_out: Audio | None = None,
    speakers: Speakers | None = None,
    progress: bool = True,
    **settings: Any,
) -> xr.Dataset:
    """Learn and score B for every start, budget (None is converged), seed and named set of priors.

    The arms of a seed share A, their first B and their minibatches. With `model`, all share its A.
    Finished arms are kept in `folder`, so a stopped study resumes. Arms run through joblib, so a
    `joblib.parallel_config` spreads them over threads, processes or a Dask cluster.

    Returns:
        The measures of `score_model` along `arm`.
    """
    front_end = model.front_end if model else None
    source = Source(audio, resolve_settings(settings, model), held_out, front_end, None, speakers)
    variants: Mapping[str, Priors | None] = priors or {"": None}
    source.check_memory(len(seeds) * len(starts) * len(budgets) * len(variants))
    arms = [
        Arm(seed, start, budget, *variant)
        for seed, start, budget, variant in product(seeds, starts, budgets, variants.items())
    ]
    bases = learn_bases(source, seeds, model, Path(folder), progress)
    return outcome_table(run_arms(source, bases, arms, Path(folder), progress))


def learn_bases(
    source: Source, seeds: Sequence[int], model: FittedModel | None, folder: Path, progress: bool
) -> dict[int, FittedModel]:
    """The default fit for each seed."""
    if model is not None:
        if model.layer or model.complete or not model.n_density:
            raise InputError(f"the study is of the paper's overcomplete model, not {model!r}")
        return dict.fromkeys(seeds, model)
    tasks = [(source, seed, folder, progress and len(seeds) == 1) for seed in seeds]
    models = run_tasks(_learn_base, tasks, "models", progress and len(seeds) > 1)
    return dict(zip(seeds, models, strict=True))


def run_arms(
    source: Source, bases: dict[int, FittedModel], arms: list[Arm], folder: Path, progress: bool
) -> list[Outcome]:
    speech = speech_modulation(source.scored_segments())
    tasks = [(source, bases[arm.seed], arm, speech, folder) for arm in arms]
    return run_tasks(_run_arm, tasks, "study", progress)


def kept_fit(
    corpus: Corpus,
    settings: Settings,
    priors: Priors,
    start: FittedModel | None,
    folder: Path,
    progress: bool = False,
) -> FittedModel:
    """Fit, unless the very same fit is already in `folder`."""
    path = folder / f"{fit_identity(corpus, settings, priors, start)}.nc"
    with exclusive(path):  # Another run may be at the same fit.
        if path.exists() and not is_intact(path):
            logger.warning("%s: the kept fit is damaged, so it is learned afresh", path)
            path.unlink()
        if not path.exists():
            fit_corpus(corpus, settings, priors, start=start, output=path, progress=progress)
            trim_heap()
        return load(path, priors=priors)


def score_model(
    model: FittedModel, segments: Segments, speech: xr.DataArray, init: str = "gist"
) -> dict[str, float]:
    """What the paper claims that the gist improves, from converged codes of held-out segments.

    `steps` counts conjugate gradient from `init` as learning met it, with the gist not yet mapped
    to v, and `steps_from_gist` from the mapped gist.
    """
    v, few = converged_v(model, segments), thinned(segments, DESCENT_SEGMENTS)
    return {
        **modulation_match(component_modulation(model), speech),
        "redundancy": redundancy(model.B),
        "usage": float(usage(v, model.B).mean()),
        "in_use": int((usage(v, model.B) > 0.01).sum()),
        "sparseness": sparseness(v),
        "steps": steps_to_converge(descent_gaps(with_raw_gist(model), few, init)),
        "steps_from_gist": steps_to_converge(descent_gaps(model, few, "gist")),
        "objective": float(density_objective(model, segments, v).mean()),
        "effective_rank": effective_rank(model.B),
        **count_kinds(pitch_units(model)),
    }


def start_name(start: str) -> str:
    """A start of v in words. The paper's gist start is the raw one."""
    words = {"raw-gist": "gist", "gist": "mapped gist"}.get(start, start)
    return words.replace("random:", "noise of ").replace("-", " ")


def outcome_table(outcomes: list[Outcome]) -> xr.Dataset:
    arms = [outcome.arm for outcome in outcomes]
    coordinates = {
        "seed": [arm.seed for arm in arms],
        "start": [arm.start for arm in arms],
        "budget": [np.inf if arm.budget is None else arm.budget for arm in arms],
        "variant": [arm.variant for arm in arms],
    }
    return xr.Dataset(
        {name: ("arm", [o.measures[name] for o in outcomes]) for name in outcomes[0].measures},
        {name: ("arm", values) for name, values in coordinates.items()},
    )


def _learn_base(source: Source, seed: int, folder: Path, progress: bool) -> FittedModel:
    settings = replace(source.settings, seed=seed)
    return kept_fit(source.load(), settings, Priors(), None, folder, progress)


def _run_arm(
    source: Source, base: FittedModel, arm: Arm, speech: xr.DataArray, folder: Path
) -> Outcome:
    changes: dict[str, Any] = {"init": arm.start, "budget": arm.budget, "rule": arm.rule}
    settings = replace(source.settings, seed=arm.seed, freeze="A", **changes)
    start = with_random_B(base, arm.seed)
    model = kept_fit(source.load(), settings, arm.priors or base.priors, start, folder)
    return Outcome(arm, model, score_model(model, source.scored_segments(), speech, arm.start))
