"""How well waveforms, u and v keep phones apart (the paper's figure 3)."""

from collections import Counter

import numpy as np
import xarray as xr
from sklearn.manifold import LocallyLinearEmbedding
from sklearn.neighbors import KNeighborsClassifier

from ...inference import encode
from ...models import FittedModel
from ...sound import InputError, Segments
from ...sound.labels import is_silence

NEIGHBOURS = (5, 10, 20, 40, 80)
PHONES = 6
MOST_PER_PHONE = 200
LEAST_PER_PHONE = 15


def representations(model: FittedModel, segments: Segments) -> dict[str, np.ndarray]:
    """The paper's three, and |u|, which shows how much of v's gain is only losing the sign."""
    codes = encode(model, segments)
    u = codes.u.values
    return {"waveform": segments.waveform, "u": u, "|u|": np.abs(u), "v": codes.v.values}


def embedding(neighbours: int) -> LocallyLinearEmbedding:
    # The dense solver is exact and repeatable. ARPACK fails on the ties among all-zero codes.
    return LocallyLinearEmbedding(n_neighbors=neighbours, n_components=2, eigen_solver="dense")


def embed(points: np.ndarray, neighbours: int = 20) -> np.ndarray:
    """Locally linear embedding in two dimensions."""
    return embedding(min(neighbours, len(points) - 1)).fit_transform(points.astype(np.float64))


def phone_separation(model: FittedModel, segments: Segments, seed: int = 0) -> xr.Dataset:
    """The accuracy with which ten nearest neighbours name the commonest phones, in equal numbers.

    The embedding and the classifier learn from half of the recordings, and are scored on the rest.

    Returns:
        `embedded` accuracy for each representation and neighbour count of the LLE, accuracy in
        the `full` representation, and the first half's `position` in the plane, with its `phone`.
    """
    known, unknown = _balanced_halves(segments, np.random.default_rng(seed))
    sides = representations(model, known), representations(model, unknown)
    return separation(*sides, known.phone, unknown.phone)


def separation(
    known: dict[str, np.ndarray],
    unknown: dict[str, np.ndarray],
    known_phones: np.ndarray,
    unknown_phones: np.ndarray,
) -> xr.Dataset:
    """`phone_separation` of any named representations."""
    counts = [count for count in NEIGHBOURS if count < len(known_phones)]

    def accuracy(learned_on: np.ndarray, scored_on: np.ndarray) -> float:
        classifier = KNeighborsClassifier(10).fit(learned_on, known_phones.astype(str))
        return classifier.score(scored_on, unknown_phones.astype(str))

    embedded, full, positions = [], [], []
    for name in known:
        first, second = (side[name].astype(np.float64) for side in (known, unknown))
        maps = [embedding(count).fit(first) for count in counts]
        embedded.append([accuracy(lle.embedding_, lle.transform(second)) for lle in maps])
        full.append(accuracy(first, second))
        positions.append(maps[len(maps) // 2].embedding_)
    return xr.Dataset(
        {
            "embedded": (("representation", "neighbours"), embedded),
            "full": ("representation", full),
            "position": (("representation", "segment", "axis"), positions),
        },
        {"representation": list(known), "neighbours": counts, "phone": ("segment", known_phones)},
        {"chance": 1 / len(set(known_phones))},
    )


def _balanced_halves(segments: Segments, rng: np.random.Generator) -> list[Segments]:
    spoken = segments[~is_silence(segments.phone) & ~segments.silent]
    names = sorted(set(spoken.recording))
    if len(names) > 1:
        first = np.isin(spoken.recording, rng.permutation(names)[::2])
    else:
        first = spoken.time < np.median(spoken.time) if names else np.zeros(0, bool)
    in_both = Counter(spoken.phone[first]) & Counter(spoken.phone[~first])
    common = {phone: n for phone, n in in_both.most_common(PHONES) if n >= LEAST_PER_PHONE}
    if len(common) < 2:
        raise InputError(f"fewer than two phones are labelled in {2 * LEAST_PER_PHONE} segments")
    size = min(MOST_PER_PHONE, *common.values())
    return [
        spoken[
            np.ravel(
                [rng.permutation(np.flatnonzero(half & (spoken.phone == p)))[:size] for p in common]
            )
        ]
        for half in (first, ~first)
    ]
