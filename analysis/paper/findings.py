"""Run the replication's fits, and take its measurements."""

from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import numpyro.distributions as dist
import xarray as xr

from ...inference.coding.encoding import converged_v, density_objective
from ...inference.learning.gist_pathway import principal_components
from ...inference.runtime.heap import trim_heap
from ...inference.runtime.tasks import run_tasks
from ...models import FittedModel, Priors
from ...sound import Audio, InputError, Segments
from ...sound.recordings import Recording
from ...sound.segments import thinned
from ..measures.code_measures import stability, usage
from ..measures.components import directions, effective_rank
from ..measures.modulation import (
    BANDWIDTHS_HZ,
    centres_of_mass,
    component_modulation,
    speech_modulation,
)
from ..measures.phones import phone_separation
from ..measures.pitch_criteria import pitch_units
from ..measures.trajectories import code_roughness, sliding_excerpt
from .nulls import NOISE, SCRAMBLED, SHUFFLED, Null, learn_null, opening, shuffled
from .planted import planted_outcomes
from .positives import Positive, independent_ripples, planted_positives
from .study import CONTROL_STARTS, PAPER_STARTS, Arm, Outcome, Source, learn_bases, run_arms

GIST = PAPER_STARTS[0]
STARTS = PAPER_STARTS + CONTROL_STARTS
MOST_LABELLED_FILES = 200
CONTEXT_FRAMES = (5, 9, 15, 21)
# The weight decay of eq. 25 is 1 / (σ_B² · segments_per_prior).
DEFAULT_DECAY = 0.05
DECAYS = (0.0125, 0.2, 0.5)


class Extent(NamedTuple):
    """How much of the study is run."""

    seeds: int
    budgets: tuple[int, ...]
    converged_starts: tuple[str, ...]
    nulls: tuple[Null, ...]
    settings: dict[str, Any]
    excerpts: int
    planted_rounds: int
    left_out: str


_ON_SPEECH_A = Null(NOISE, keep_A=True), Null(SCRAMBLED, keep_A=True)
EXTENTS = {
    "quick": Extent(
        seeds=1,
        budgets=(3,),
        converged_starts=(),
        nulls=(),
        settings={"steps": 600, "n_segments": 50_000},
        excerpts=2,
        planted_rounds=1,
        left_out="two of the three seeds, the budgets of 10 and convergence, the printed eq. 25, "
        "other weight decays and the learned nulls; and its fits are short",
    ),
    "default": Extent(
        seeds=1,
        budgets=(3,),
        converged_starts=(GIST,),
        nulls=_ON_SPEECH_A,
        settings={},
        excerpts=8,
        planted_rounds=5,
        left_out="two of the three seeds, the budget of 10, the printed eq. 25, other weight "
        "decays and the nulls that learn an A of their own",
    ),
    # Eq. 14 is convex, so one more start is enough to show that converged arms meet.
    "full": Extent(
        seeds=3,
        budgets=(3, 10),
        converged_starts=(GIST, "random:1.0"),
        nulls=(*_ON_SPEECH_A, Null(NOISE, keep_A=False), Null(SCRAMBLED, keep_A=False)),
        settings={},
        excerpts=8,
        planted_rounds=10,
        left_out="",
    ),
}


class SeedFindings(NamedTuple):
    """The measurements of one seed's default model."""

    model: FittedModel
    summary: dict[str, float]
    units: xr.Dataset
    centres: xr.Dataset
    control_centres: xr.Dataset
    roughness: dict[str, float]
    phones: xr.Dataset | None


@dataclass(frozen=True)
class Findings:
    extent: str
    data: dict[str, Any]
    seeds: list[SeedFindings]
    outcomes: list[Outcome]
    null_units: dict[str, list[xr.Dataset]]
    planted: dict[str, Any]
    positives: list[Positive]
    speech: xr.DataArray
    stability: np.ndarray | None
    explained_by_context: dict[int, float]
    excerpt: Segments
    long_excerpt: Segments
    sentence: np.ndarray
    label_note: str

    def counts_by_decay(self) -> dict[float, list[dict[str, float]]]:
        """Each seed's measures, under each other weight decay that was run."""
        groups = {
            decay: [o.measures for o in self.outcomes if o.arm.variant == _decay_name(decay)]
            for decay in DECAYS
        }
        return {decay: group for decay, group in groups.items() if group}


def find(
    source: Source,
    folder: Path,
    extent: str,
    model: FittedModel | None,
    labelled: Audio | None,
    tier: str | None,
    progress: bool,
) -> Findings:
    plan, data = EXTENTS[extent], source.load().summary()
    source.check_memory(plan.seeds * len(STARTS) * len(plan.budgets))
    cutter, held_out = source.load().front_end, source.scored_segments()
    unseen = source.load().unseen
    # Labels are read before the long work, so that a fault in them is found early.
    with_labels, label_note = _labelled_recordings(source, labelled)
    phones = cutter.segments(with_labels, tier=tier) if with_labels else None
    trim_heap()

    seeds = [source.settings.seed + index for index in range(plan.seeds)]
    bases = learn_bases(source, seeds, model, folder, progress)
    outcomes = run_arms(source, bases, _arms(extent, bases, source), folder, progress)
    source.drop_training()
    null_units = _null_units(source, bases, plan, folder, progress)
    jax.clear_caches()  # The code that learns is large, and is done with.
    trim_heap()

    first = bases[seeds[0]]
    excerpts = [sliding_excerpt(first, r, 0.06) for r in thinned(unseen, plan.excerpts)]
    try:
        separations = [phones and phone_separation(base, phones) for base in bases.values()]
    except InputError as fault:
        separations, label_note = [None] * len(seeds), f"Phones are not scored: {fault}."
    distinct, speech = len(seeds) > 1 and model is None, speech_modulation(held_out)
    return Findings(
        extent=extent,
        data=data,
        seeds=[
            _measure(base, held_out, excerpts, separation)  # type: ignore[arg-type]
            for base, separation in zip(bases.values(), separations, strict=True)
        ],
        outcomes=outcomes,
        null_units=null_units,
        planted=planted_outcomes(first, plan.planted_rounds),
        positives=planted_positives(first, speech),
        speech=speech,
        stability=stability(list(bases.values()), held_out) if distinct else None,
        explained_by_context=_explained_by_context(first, unseen),
        excerpt=excerpts[0],
        long_excerpt=sliding_excerpt(
            first, (with_labels or unseen)[0], 0.3, hop=4, labels=bool(with_labels), tier=tier
        ),
        sentence=opening(unseen[0], 2.5),
        label_note=label_note,
    )


def model_summary(model: FittedModel, segments: Segments) -> dict[str, float]:
    """Whether learning worked: B's rank and use, and its objective beside that of a random B."""
    random = directions(np.random.default_rng(0).standard_normal(model.B.shape, np.float32))
    control = replace(model, B=random * np.linalg.norm(model.B, axis=0))
    v = converged_v(model, segments)
    return {
        "effective_rank": effective_rank(model.B),
        "in_use": int((usage(v, model.B) > 0.01).sum()),
        "objective": density_objective(model, segments, v).mean(),
        "objective_of_random_B": density_objective(
            control, segments, converged_v(control, segments)
        ).mean(),
    }


def _null_units(
    source: Source, bases: dict[int, FittedModel], plan: Extent, folder: Path, progress: bool
) -> dict[str, list[xr.Dataset]]:
    tasks = [(source, bases[seed], seed, null, folder) for null in plan.nulls for seed in bases]
    models = {SHUFFLED: [shuffled(base, seed) for seed, base in bases.items()]}
    fits = run_tasks(learn_null, tasks, "nulls", progress and bool(tasks))
    for task, fitted in zip(tasks, fits, strict=True):
        models.setdefault(task[3].name, []).append(fitted)
    return {name: list(map(pitch_units, group)) for name, group in models.items()}


def _measure(
    model: FittedModel, held_out: Segments, excerpts: list[Segments], phones: xr.Dataset | None
) -> SeedFindings:
    return SeedFindings(
        model,
        model_summary(model, held_out),
        pitch_units(model),
        _centres(model),
        _centres(independent_ripples(model)),
        code_roughness(model, excerpts),
        phones,
    )


def _centres(model: FittedModel) -> xr.Dataset:
    centres = [centres_of_mass(component_modulation(model, width)) for width in BANDWIDTHS_HZ]
    return xr.concat(centres, "bandwidth").assign_coords(bandwidth=list(BANDWIDTHS_HZ))


def _arms(extent: str, bases: dict[int, FittedModel], source: Source) -> list[Arm]:
    plan = EXTENTS[extent]
    arms = [Arm(*arm) for arm in product(bases, STARTS, plan.budgets)]
    arms += [Arm(seed, start, None) for seed, start in product(bases, plan.converged_starts)]
    if extent == "full":
        arms += [Arm(seed, GIST, None, "printed eq. 25", rule="printed") for seed in bases]
        for decay, (seed, base) in product(DECAYS, bases.items()):
            prior = dist.Normal(0.0, (decay * source.settings.segments_per_prior) ** -0.5)
            priors: Priors = replace(base.priors, B=prior)
            arms.append(Arm(seed, GIST, None, _decay_name(decay), priors))
    return arms


def _decay_name(decay: float) -> str:
    return f"weight decay {decay:g}"


def _labelled_recordings(source: Source, labelled: Audio | None) -> tuple[list[Recording], str]:
    """Labelled speech, from outside the training set where there is any, and a note on it."""
    corpus = source.load()

    def with_labels(recordings: list[Recording]) -> list[Recording]:
        return thinned([r for r in recordings if r.labels], MOST_LABELLED_FILES)

    if labelled is not None:
        if not (found := with_labels(corpus.front_end.open(labelled, channel=source.channel))):
            raise InputError("the labelled speech has no .PHN, .lab or .TextGrid file beside it")
        return found, f"The phones are those of {len(found)} recordings given apart."
    if found := with_labels(corpus.unseen):
        return found, f"The phones are those of {len(found)} held-out recordings."
    if found := with_labels(corpus.recordings):
        return found, (
            f"The phones are those of {len(found)} recordings that the model learned from, without "
            "their labels: no held-out recording has any."
        )
    return [], "No phone labels were found, so the points are coloured by time."


def _explained_by_context(model: FittedModel, recordings: list[Recording]) -> dict[int, float]:
    """The paper gives no context length, and the variance in 50 components depends on it."""
    cutters = {frames: replace(model.front_end, context_frames=frames) for frames in CONTEXT_FRAMES}
    return {
        frames: principal_components(
            cutter.draw(recordings, 5000).context
        ).explained_variance_ratio_.sum()
        for frames, cutter in cutters.items()
    }
