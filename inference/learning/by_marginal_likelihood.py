"""Learn any model by marginal likelihood, in rounds, until held-out sound gains no more.

A round's result is the mean of its steps. It is kept only if held-out sound is likelier under it
than under all before, the start included. Nothing depends on how many rounds are allowed, so a
longer fit is never worse.

A few speakers are too few to relearn a start's A and B from, and that loss hides what the rest
gains. So if the last round is worse than the best, learning begins again with those two held.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import numpy as np
import xarray as xr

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

PHASE = "marginal_likelihood"
LEAST_GAIN = 4e-4
"""In nats a sample. A round that gains less cuts the rate."""
RATE_CUT = 0.4
MOST_CUTS = 3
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
    may_hold = from_start and (free.A or "B" in free.params)
    phase = MarginalLearning(steps, held_out, settings.marginal_steps, may_hold)
    end = trainer.run(PHASE, "−log p(x)", phase, steps.round_steps, phase.is_done)
    if _is_level(trainer.history):
        logger.warning(
            "learning made held-out sound no likelier, so the weights are the start's. Either they "
            "are the best already, or there are too few speakers to learn from"
        )
    learned = {name.partition(".")[0] for name in free.prior_params}
    priors = replace(model.priors, **{site: getattr(end.best.priors, site) for site in learned})
    return replace(model, A=end.best.A, priors=priors, **weight_fields(end.best.params))


def kept_start(model: FittedModel) -> bool:
    """Whether the model was learned by marginal likelihood, to no gain."""
    return PHASE in model.history and _is_level(model.history)


def _is_level(history: xr.Dataset) -> bool:
    return bool(history[PHASE][-1] == history[PHASE][0])


def _free(model: FittedModel, freeze: str, learn: Sequence[str]) -> Free:
    noise = ["noise.scale"] * (not model.complete and has_scale(model.priors.noise))
    params = [name for name in model.params if not (name == "B" and "B" in freeze)]
    return Free("A" not in freeze, tuple(params), tuple(sorted({*learn, *noise})))


@dataclass(frozen=True)
class MarginalLearning:
    code: CompleteSteps | OvercompleteSteps
    held_out: np.ndarray
    steps: int
    may_hold: bool = False

    def begin(self) -> Progress:
        return self._from(self.code.joint, self._loss(self.code.joint), 0, released=1)

    def advance(
        self, state: Progress, first: int, count: int, rng: np.random.Generator
    ) -> Progress:
        rate, size = RATE_CUT ** int(state.cuts), self.held_out.shape[1]
        learner, memory, mean = self.code.advance(state.learner, state.memory, rate, count, rng)
        joint = jax.device_get(_settled(self.code.joint, self.code.free, mean))
        finite = all(np.isfinite(leaf).all() for leaf in jax.tree.leaves((learner, memory, joint)))
        loss = self._loss(joint) if finite else np.inf
        diverged = not loss < state.best_loss + DIVERGENT_LOSS * size
        cuts = state.cuts + (diverged or state.last_loss - loss < LEAST_GAIN * size)
        best, best_loss = (joint, loss) if loss < state.best_loss else (state.best, state.best_loss)
        released, overfit = state.learner.released, not loss < best_loss + LEAST_GAIN * size
        if cuts >= MOST_CUTS and overfit and released and self.may_hold:
            return self._from(self.code.joint, best_loss, 0, released=0)._replace(best=best)
        if diverged:
            return self._from(best, best_loss, cuts, released)
        return Progress(learner, memory, best, best_loss, loss, cuts)

    def score(self, state: Progress) -> float:
        return float(state.best_loss)

    def is_done(self, state: Progress) -> bool:
        return bool(state.cuts >= MOST_CUTS)

    def _from(self, joint: Joint, loss: float, cuts: int, released: float) -> Progress:
        learner = _begin(joint, self.code.free)._replace(released=np.float32(released))
        memory = replace(self.code, joint=joint).begin()
        return Progress(learner, memory, joint, loss, UNBEATEN, cuts)

    def _loss(self, joint: Joint) -> float:
        return -float(self.code.log_evidence(joint, self.held_out).mean(dtype=float))
