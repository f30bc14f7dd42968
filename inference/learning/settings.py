"""The settings of a fit."""

from dataclasses import dataclass
from typing import Any, Literal, get_args, get_type_hints

from ...models import FittedModel
from ...sound import Audio, InputError, Segments
from ...sound.frontend import CONTEXT_BANDS, CONTEXT_FRAMES
from ...sound.memory import check_memory
from ..arguments import check_choice, check_range
from ..coding.starts import parse_start
from ..coding.tuned import Method

MARGINAL_STEPS = {True: 6000, False: 1200}
"""By whether the code is complete. An overcomplete step costs thirty times as much."""
MOST_LAGS = 1024
MOST_SPARSE = 4096
MOST_DENSITY = 1024
MOST_POOL_NUMBERS = 2**28
MOST_BATCH_NUMBERS = 2**21
COPIES = 4
"""How many copies of the segments a fit holds at its peak."""


@dataclass(frozen=True, kw_only=True)
class Settings:
    """How a model is learned. The sizes default to the paper's.

    Attributes:
        rate: The sample rate, in Hz.
        window_ms: The length of a segment.
        n_sparse: The number of sparse components. By default, two for each sample of a segment.
        n_density: The number of density components. With 0, the model is flat sparse coding.
        complete: Whether the code is complete: A is square, u = A⁻¹x, and there is no noise.
        seed: Fixes every random choice.
        steps: The minibatches from which A, and then B, are learned by MAP.
        joint_steps: The minibatches from which both then go on together. By default a tenth of
            `steps`, or all of them when B is frozen.
        marginal_steps: The most minibatches of learning by marginal likelihood, which follows MAP
            and stops by itself at its plateau. By default none. For a complete code, a layer of
            your own or `learn`, it takes the place of MAP, and the default is `steps` if that is
            given, and otherwise 6,000 for a complete code and 1,200 for an overcomplete one.
        learn: The parameters of the priors that it learns, such as "v.df" or "u.q".
        batch_size: The segments in a minibatch of learning by MAP.
        n_segments: The most segments that are drawn from the audio. It bounds the memory.
        method: "auto" takes the tuned solvers where the priors allow. "svi" never does.
        init: The start of v during learning. It matters only under a `budget`.
        budget: The iterations of conjugate gradient on v. By default v converges.
        rule: What B's gradient takes as u: the "projection" from which v was inferred, or the
            sparse code, as "printed" in eq. 25.
        freeze: The weights of the starting model that stay as they are: "A", "B" or "AB".
        learn_offset: Whether b₀ is learned. The paper's is zero. A flat model always learns it.
        whiten: Whether the segments are whitened.
        least_rms: Whitened segments quieter than this are left out of learning by MAP.
        segments_per_prior: The prior on B counts once for so many segments, whatever the corpus.
    """

    rate: int = 8000
    window_ms: float = 20.0
    n_sparse: int | None = None
    n_density: int = 50
    complete: bool = False
    seed: int = 0
    steps: int = 2000
    joint_steps: int | None = None
    marginal_steps: int = 0
    learn: tuple[str, ...] = ()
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
        row = self.window + CONTEXT_FRAMES * CONTEXT_BANDS
        check_range("n_segments", self.n_segments, 100, MOST_POOL_NUMBERS // (row + self.window))
        check_memory(f"{self.n_segments:,} segments", COPIES * 4 * row * self.n_segments)
        widest = max(self.sparse_size, self.window)
        check_range("batch_size", self.batch_size, 1, MOST_BATCH_NUMBERS // widest)
        check_range("segments_per_prior", self.segments_per_prior, 1)
        for name in ("seed", "steps", "joint_steps", "marginal_steps", "budget", "least_rms"):
            check_range(name, getattr(self, name) or 0, 0)
        for name in ("method", "rule", "freeze"):
            check_choice(name, getattr(self, name), get_args(get_type_hints(Settings)[name]))
        parse_start(self.init)
        learn = [self.learn] if isinstance(self.learn, str) else self.learn
        object.__setattr__(self, "learn", tuple(learn))
        if self.complete and self.sparse_size != self.window:
            raise InputError(f"a complete code has {self.window} sparse components, one a sample")
        if self.learn and not self.marginal_steps:
            raise InputError("learn needs marginal_steps: MAP cannot learn a prior's parameters")

    @property
    def window(self) -> int:
        return round(self.window_ms * self.rate / 1000)

    @property
    def sparse_size(self) -> int:
        usual = self.window if self.complete else 2 * self.window
        return usual if self.n_sparse is None else self.n_sparse


def resolve_settings(
    given: dict[str, Any],
    start: FittedModel | None,
    audio: Audio | Segments | None = None,
    own_layer: bool = False,
) -> Settings:
    """The settings, with what a starting model or ready segments fix, and the way to learn."""
    fixed: dict[str, Any] = {}
    if start:
        n_lags, n_sparse = start.A.shape
        fixed = {"rate": start.rate, "window_ms": 1000 * n_lags / start.rate, "n_sparse": n_sparse}
        fixed |= {"n_density": start.n_density, "complete": start.complete}
    elif isinstance(audio, Segments):
        fixed = {"rate": audio.rate, "window_ms": 1000 * audio.waveform.shape[1] / audio.rate}
    given = fixed | given
    if given.get("complete") or own_layer or given.get("learn"):
        usual = given.get("steps") or MARGINAL_STEPS[bool(given.get("complete"))]
        given = {"marginal_steps": usual} | given
    settings = Settings(**given)
    if start:
        _check_against(start, settings)
    elif settings.freeze:
        raise InputError("only the weights of a starting model can be frozen; give one")
    else:
        check_range("without a starting model, steps", settings.steps, 1)
        if settings.complete or own_layer:
            check_range("for this model, marginal_steps", settings.marginal_steps, 1)
    return settings


def _check_against(start: FittedModel, settings: Settings) -> None:
    if (settings.rate, settings.window, settings.sparse_size) != (start.rate, *start.A.shape):
        raise InputError(f"the rate, window and n_sparse must be those of the start, {start!r}")
    if "B" in settings.freeze and start.B is None:
        raise InputError(
            f"B cannot be frozen, since the layer has no weight of that name: {start!r}"
        )
    if settings.n_density != start.n_density and (start.layer or "B" in settings.freeze):
        raise InputError(f"n_density cannot change under a frozen B or your own layer: {start!r}")
