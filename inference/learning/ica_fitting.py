"""From audio to a fitted linear model."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, get_args

import numpy as np

from ...models.linear_fitted import LinearModel
from ...models.netcdf import library_versions
from ...sound import Audio, FrontEnd, InputError, Speakers
from ...sound.memory import check_memory
from ..arguments import check_choice, check_range
from .corpus import Corpus
from .ica import Q_RANGE, fit_sources, learn_basis
from .ica_ensembles import LEAST_SEGMENTS_PER_LAG, Balance, Mixture, draw_corpus
from .settings import MOST_LAGS, MOST_POOL_NUMBERS

COPIES = 6
"""How many copies of the segments a fit holds at its peak."""


@dataclass(frozen=True, kw_only=True)
class LinearSettings:
    """How a linear model is learned.

    Attributes:
        rate: The sample rate, in Hz.
        window_ms: The length of a segment. There is one source for each of its samples.
        q: The sources' shape: one for all, or one for each. By default each is learned.
        steps: The minibatches from which A is learned.
        n_segments: The most segments that are drawn from the audio.
        balance: What counts alike in the draw: each "kind" of sound, each "recording", or each
            second ("duration"). A kind is a folder's files whose names agree up to an underscore.
        seed: Fixes the draw and the start. It does not change which recordings are held out.
    """

    rate: int = 16_000
    window_ms: float = 8.0
    q: float | Sequence[float] | None = None
    steps: int = 8000
    n_segments: int = 100_000
    balance: Balance = "kind"
    seed: int = 0

    def __post_init__(self) -> None:
        check_range("rate", self.rate, 1000, 384_000)
        check_range("the window, in samples,", self.window_ms * self.rate / 1000, 4, MOST_LAGS)
        window = round(self.window_ms * self.rate / 1000)
        most = MOST_POOL_NUMBERS // (2 * window)
        check_range("n_segments", self.n_segments, LEAST_SEGMENTS_PER_LAG * window, most)
        check_memory(f"{self.n_segments:,} segments", COPIES * 4 * window * self.n_segments)
        check_range("steps", self.steps, 1)
        check_range("seed", self.seed, 0)
        check_choice("balance", self.balance, get_args(Balance))
        if self.q is not None:
            if np.shape(self.q) not in ((), (window,)):
                raise InputError(f"q must be one number or {window}, not {np.size(self.q)}")
            for shape in np.ravel(self.q):
                check_range("q", shape, *Q_RANGE)

    def front_end(self) -> FrontEnd:
        # The linear model has no gist, so it asks for the least context.
        return FrontEnd.create(self.rate, self.window_ms, context_frames=1)

    def draw(self, mixture: Mixture) -> Corpus:
        return draw_corpus(self.front_end(), mixture, self.n_segments, self.balance, self.seed)


def fit_linear(
    audio: Audio,
    *,
    weights: Sequence[float] | None = None,
    level: float | None = None,
    channel: int | None = None,
    speakers: Speakers | None = None,
    **settings: Any,
) -> LinearModel:
    """Learn the complete linear code under which the sound is most likely.

    Args:
        audio: Files, folders or (samples, sample rate) pairs.
        weights: Makes each item of the list `audio` an ensemble, with this share of the segments.
        level: As for `FrontEnd.segments`.
        channel: As for `FrontEnd.segments`.
        speakers: As for `FrontEnd.segments`.
        **settings: Any field of `LinearSettings`, such as `q`, `window_ms` or `seed`.
    """
    chosen = LinearSettings(**settings)
    if weights is None:
        audio, weights = [audio], [1.0]
    if not isinstance(audio, list) or len(audio) != len(weights):
        raise InputError(f"{len(weights)} weights need a list of {len(weights)} ensembles")
    ensembles = [
        chosen.front_end().open(item, level=level, channel=channel, speakers=speakers)
        for item in audio
    ]
    return fit_linear_corpus(chosen.draw(list(zip(ensembles, weights, strict=True))), chosen)


def fit_linear_corpus(corpus: Corpus, settings: LinearSettings) -> LinearModel:
    fixed = None if settings.q is None else np.asarray(settings.q, float)
    A = learn_basis(corpus.train.x, fixed, settings.steps, settings.seed)
    if not np.isfinite(A).all():
        raise InputError("learning diverged: A is not finite. A fixed q may be far from the data's")
    q, scale = map(np.asarray, fit_sources(A, corpus.train.x, fixed))
    provenance = {
        "versions": library_versions(),
        "settings": {name: np.asarray(value).tolist() for name, value in asdict(settings).items()},
        "data": corpus.summary(),
    }
    return LinearModel(A, q, scale, corpus.front_end, provenance)
