"""Order models by their scores, and test every pair."""

from collections.abc import Mapping

import numpy as np
import scipy.stats
import xarray as xr

from ...sound import Segments
from ..measures.uncertainty import clustered_standard_error

FALSE_ALARMS = 0.05
"""The chance that any pair of equally good models is called resolved."""
LEAST_CLUSTERS = 5


def rank(
    bits: Mapping[str, np.ndarray], rows: Mapping[str, dict], groups: np.ndarray
) -> xr.Dataset:
    """The table of `compare`, from each model's bits by fit and segment.

    `rows` has each model's other columns, with its `annealing_error`. Segments of different
    `groups` are independent.
    """
    names = sorted(bits, key=lambda name: (-np.mean(bits[name]), name))
    fits = [np.atleast_2d(bits[name]) for name in names]
    by_segment, counts = np.array([each.mean(0) for each in fits]), np.array([*map(len, fits)])
    spread = np.array([each.mean(1).std(ddof=1) if len(each) > 1 else np.nan for each in fits])
    shortfall = np.array([rows[name]["annealing_error"] for name in names])

    means = by_segment.mean(axis=1)
    difference = means[:, None] - means
    # The first part holds the noise of annealing too, which is independent between segments.
    parts: list[tuple] = [
        (
            clustered_standard_error(by_segment[:, None] - by_segment, groups) ** 2,
            len(set(groups)) - 1,
        )
    ]
    variance, freedom = _between_fits(spread, counts)
    parts += [(variance[:, None], freedom[:, None]), (variance, freedom)]
    error = np.sqrt(sum(part for part, _ in parts)) * (1 - np.eye(len(names)))
    with np.errstate(divide="ignore", invalid="ignore"):
        freedom = np.nan_to_num(error**4 / sum(part**2 / df for part, df in parts), nan=1)  # Welch
        beyond = np.abs(difference) - shortfall[:, None] - shortfall
        p = np.where(beyond > 0, 2 * scipy.stats.t.sf(beyond / error, freedom), 1)
    resolved = _holm(p)

    verdicts = np.where(np.diag(resolved, 1), "better than the next", "unresolved")
    columns = {
        "bits": means,
        "lead": [*np.diag(difference, 1), np.nan],
        "standard_error": [*np.diag(error, 1), np.nan],
        "verdict": [*map(str, verdicts), ""],
        **{key: [rows[name][key] for name in names] for key in rows[names[0]]},
        "fits": counts,
        "spread": spread,
    }
    pairs = {"difference": difference, "difference_error": error, "resolved": resolved}
    return xr.Dataset(
        {key: ("model", column) for key, column in columns.items()}
        | {"segment_bits": (("model", "segment"), by_segment)}
        | {key: (("model", "other"), values) for key, values in pairs.items()},
        {"model": names, "other": names},
    )


def clusters(segments: Segments) -> np.ndarray:
    """Speakers if there are enough, else recordings, else stretches of a recording."""
    for groups in (segments.speaker, segments.recording):
        if len(set(groups)) >= LEAST_CLUSTERS:
            return groups
    return np.arange(len(segments)) * 2 * LEAST_CLUSTERS // len(segments)


def _between_fits(spread: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The variance of each model's mean over its fits, and its degrees of freedom.

    A lone fit is taken to vary as much as those of the models that have several.
    """
    freedom = counts - 1
    pooled = np.nansum(spread**2 * freedom) / max(freedom.sum(), 1)
    variance = np.where(freedom > 0, spread**2 / counts, pooled)
    return variance, np.where(freedom > 0, freedom, max(freedom.sum(), 1))


def _holm(p: np.ndarray) -> np.ndarray:
    """Which pairs pass Holm's rule: the least p of n must be under 1/n of the level, and so on."""
    upper = np.triu_indices(len(p), 1)
    order = np.argsort(p[upper])
    passed = np.minimum.accumulate(p[upper][order] * np.arange(len(order), 0, -1) < FALSE_ALARMS)
    resolved = np.zeros(p.shape, bool)
    resolved[upper[0][order], upper[1][order]] = passed
    return resolved | resolved.T
