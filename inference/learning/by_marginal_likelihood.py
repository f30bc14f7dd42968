"""Learn any model by marginal likelihood, in rounds, until held-out sound gains no more.

A round's result is the mean of its steps. It is kept only if held-out sound is likelier under it
than under all before, the start included. Nothing depends on how many rounds are allowed, so a
longer fit is never worse.

A start's A and B are held until all else has settled. A few speakers are too few to relearn them
from, and their loss would otherwise hide what the rest gains.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import numpy as np

from ...models import FittedModel
from ...models.families import has_scale
from ...models.fitted import weight_fields
from ...models.joint import Joint
from ...sound.segments import thinned
from ..floor import with_floor
from ..runtime.compilation import compiled
from . import parameters
from .complete_steps import CompleteSteps
from .corpus import Corpus
from .overcomplete_steps import OvercompleteSteps
from .parameters import Free, Learner
from .settings import Settings
from .trainer import Trainer

logger = logging.getLogger(__name__)

LEAST_GAIN = 4e-4
"""In nats a sample. A round that gains less cuts the rate."""
RATE_CUT = 0.4
MOST_CUTS = 3
HOLDING = -1
"""In the place of the count of cuts, while A and B are held."""
DIVERGENT_LOSS = 0.05
"""In nats a sample. After a round that ends so far under the best, learning goes back to that."""
UNBEATEN = np.finfo(float).max
"""As the last loss. The first round from any point is noisier than it, and is no stall."""

_begin = compiled("free")(parameters.begin)
_settled = compiled("free")(parameters.settled)


class Progress(NamedTuple):
    """The state of the phase. Losses are −log p(x) of a held-out segment, on average."""

    learner: Learner
    memory: Any
    best: Joint
    best_loss: Any
    last_loss: Any
    cuts: Any


def learn_by_marginal_likelihood(
    model: FittedModel, corpus: Corpus, settings: Settings, trainer: Trainer, from_start: bool
) -> FittedModel:
    free = _free(model, settings.freeze, settings.learn)
    kind = CompleteSteps if model.complete else OvercompleteSteps
    steps = kind(model.joint, free, with_floor(corpus.train).x)
    held_out = with_floor(thinned(corpus.held_out, steps.held_out_segments)).x
    holds = from_start and (free.A or "B" in free.params)
    phase = MarginalLearning(steps, held_out, settings.marginal_steps, HOLDING if holds else 0)
    end = trainer.run("marginal_likelihood", "−log p(x)", phase, steps.round_steps, phase.is_done)
    first, last = trainer.history["marginal_likelihood"].values[[0, -1]]
    if last == first:
        logger.warning("learning made held-out sound no likelier, so the weights are the start's")
    learned = {name.partition(".")[0] for name in free.prior_params}
    priors = replace(model.priors, **{site: getattr(end.best.priors, site) for site in learned})
    return replace(model, A=end.best.A, priors=priors, **weight_fields(end.best.params))


def _free(model: FittedModel, freeze: str, learn: Sequence[str]) -> Free:
    noise = ["noise.scale"] * (not model.complete and has_scale(model.priors.noise))
    params = [name for name in model.params if not (name == "B" and "B" in freeze)]
    return Free("A" not in freeze, tuple(params), tuple(sorted({*learn, *noise})))


@dataclass(frozen=True)
class MarginalLearning:
    code: CompleteSteps | OvercompleteSteps
    held_out: np.ndarray
    steps: int
    first_cuts: int = 0

    def begin(self) -> Progress:
        return self._from(self.code.joint, self._loss(self.code.joint), self.first_cuts)

    def advance(
        self, state: Progress, first: int, count: int, rng: np.random.Generator
    ) -> Progress:
        holding, size = state.cuts == HOLDING, self.held_out.shape[1]
        learner = state.learner._replace(released=np.float32(not holding))
        rate = RATE_CUT ** max(int(state.cuts), 0)
        learner, memory, mean = self.code.advance(learner, state.memory, rate, count, rng)
        joint = jax.device_get(_settled(self.code.joint, self.code.free, mean))
        finite = all(np.isfinite(leaf).all() for leaf in jax.tree.leaves((learner, memory, joint)))
        loss = self._loss(joint) if finite else np.nan
        if not loss < state.best_loss + DIVERGENT_LOSS * size:
            return self._from(state.best, state.best_loss, state.cuts + 1)
        stalled = state.last_loss - loss < LEAST_GAIN * size
        best = joint if loss < state.best_loss else state.best
        last = UNBEATEN if holding and stalled else loss
        return Progress(
            learner, memory, best, min(loss, state.best_loss), last, state.cuts + stalled
        )

    def score(self, state: Progress) -> float:
        return float(state.best_loss)

    def is_done(self, state: Progress) -> bool:
        return bool(state.cuts >= MOST_CUTS)

    def _from(self, joint: Joint, loss: float, cuts: int) -> Progress:
        memory = replace(self.code, joint=joint).begin()
        return Progress(_begin(joint, self.code.free), memory, joint, loss, UNBEATEN, cuts)

    def _loss(self, joint: Joint) -> float:
        return -float(self.code.log_evidence(joint, self.held_out).mean(dtype=float))
