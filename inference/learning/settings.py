"""The settings of a fit."""

from dataclasses import dataclass
from typing import Literal, get_args, get_type_hints

from ..arguments import check_choice, check_range
from ..coding.optima import Method
from ..coding.starts import parse_start

MOST_LAGS = 1024
MOST_SPARSE = 4096
MOST_DENSITY = 1024
MOST_POOL_NUMBERS = 2**28
MOST_BATCH_NUMBERS = 2**21


@dataclass(frozen=True, kw_only=True)
class Settings:
    """How a model is learned. The sizes default to the paper's.

    Attributes:
        rate: The sample rate, in Hz.
        window_ms: The length of a segment.
        n_sparse: The number of sparse components. By default, two for each sample of a segment.
        n_density: The number of density components. With 0, the model is flat sparse coding.
        seed: Fixes every random choice.
        steps: The minibatches from which A, and then B, are learned.
        joint_steps: The minibatches from which both then go on together. By default a tenth of
            `steps`, or all of them when B is frozen.
        marginal_steps: The minibatches of variational EM that follow. It learns A, B, the offset
            and the noise level by marginal likelihood, which calibrates the model.
        batch_size: The segments in a minibatch.
        n_segments: The most segments that are drawn from the audio. It bounds the memory.
        method: "auto" takes the tuned solvers where the priors allow. "svi" never does.
        init: The start of v during learning. It matters only under a `budget`.
        budget: The iterations of conjugate gradient on v. By default v converges.
        rule: What B's gradient takes as u: the "projection" from which v was inferred, or the
            sparse code, as "printed" in eq. 25.
        freeze: The weights of the starting model that stay as they are: "A", "B" or "AB".
        learn_offset: Whether b₀ is learned. The paper's is zero. A flat model always learns it.
        whiten: Whether the segments are whitened.
        least_rms: Whitened segments quieter than this are left out of learning.
        segments_per_prior: The prior on B counts once for so many segments, whatever the corpus.
    """

    rate: int = 8000
    window_ms: float = 20.0
    n_sparse: int | None = None
    n_density: int = 50
    seed: int = 0
    steps: int = 2000
    joint_steps: int | None = None
    marginal_steps: int = 0
    batch_size: int = 256
    n_segments: int = 150_000
    method: Method = "auto"
    init: str = "gist"
    budget: int | None = None
    rule: Literal["projection", "printed"] = "projection"
    freeze: Literal["", "A", "B", "AB"] = ""
    learn_offset: bool = False
    whiten: bool = True
    least_rms: float = 0.1
    segments_per_prior: int = 2000

    def __post_init__(self) -> None:
        check_range("rate", self.rate, 1000, 384_000)
        check_range("the window, in samples,", self.window_ms * self.rate / 1000, 4, MOST_LAGS)
        check_range("n_sparse", self.sparse_size, 1, MOST_SPARSE)
        check_range("n_density", self.n_density, 0, MOST_DENSITY)
        check_range(
            "n_segments", self.n_segments, 100, MOST_POOL_NUMBERS // (2 * self.window + 288)
        )
        widest = max(self.sparse_size, self.window)
        check_range("batch_size", self.batch_size, 1, MOST_BATCH_NUMBERS // widest)
        check_range("segments_per_prior", self.segments_per_prior, 1)
        for name in ("seed", "steps", "joint_steps", "marginal_steps", "budget", "least_rms"):
            check_range(name, getattr(self, name) or 0, 0)
        for name in ("method", "rule", "freeze"):
            check_choice(name, getattr(self, name), get_args(get_type_hints(Settings)[name]))
        parse_start(self.init)

    @property
    def window(self) -> int:
        return round(self.window_ms * self.rate / 1000)

    @property
    def sparse_size(self) -> int:
        return 2 * self.window if self.n_sparse is None else self.n_sparse
