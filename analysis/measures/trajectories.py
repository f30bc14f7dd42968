"""How codes move as the window slides (the paper's figure 4)."""

import numpy as np
from jaxtyping import Float

from ...models import FittedModel
from ...sound import Segments
from ...sound.frontend import labels_of
from ...sound.recordings import Recording
from .phones import representations


def sliding_excerpt(
    model: FittedModel,
    recording: Recording,
    seconds: float,
    hop: int = 1,
    *,
    labels: bool = False,
    tier: str | None = None,
) -> Segments:
    """Windows `hop` samples apart, over the loudest stretch of a recording."""
    front_end = model.front_end
    energy = np.concatenate(
        [(part.waveform**2).sum(axis=1) for part in front_end.stream(recording, labels=False)]
    )
    places = recording.length - front_end.window + 1
    length = min(round(seconds * model.rate), places)
    totals = np.convolve(energy, np.ones(max(length // front_end.window, 1)), "valid")
    first = min(int(totals.argmax()) * front_end.window, places - length)
    phones = labels_of(recording, tier) if labels else None
    starts = range(first, first + length, hop)
    return Segments.concatenate(list(front_end.cut(recording, starts, phones)))


def roughness(path: Float[np.ndarray, "step dimension"]) -> float:
    """The mean squared step over that between unrelated points: 0 is smooth, 1 is white noise."""
    return float((np.diff(path, axis=0) ** 2).sum(axis=1).mean() / (2 * path.var(axis=0).sum()))


def code_roughness(model: FittedModel, excerpts: list[Segments]) -> dict[str, float]:
    """The mean `roughness` of each representation over sliding excerpts."""
    paths = [representations(model, excerpt) for excerpt in excerpts]
    return {name: float(np.mean([roughness(path[name]) for path in paths])) for name in paths[0]}
