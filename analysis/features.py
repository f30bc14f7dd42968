"""v as features for scikit-learn."""

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import numpy as np
import scipy.sparse
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from ..inference.arguments import check_choice
from ..inference.coding.encoding import converged_v
from ..models import FittedModel
from ..models.loading import load_named
from ..sound import InputError, Segments
from ..sound.errors import OnlySilence
from ..sound.frontend import CHUNK
from ..sound.recordings import open_recordings

logger = logging.getLogger(__name__)

POOLS: dict[str, Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]] = {
    "mean": lambda mean, square, size: mean,
    "std": lambda mean, square, size: np.sqrt(np.maximum(square - mean**2, 0)),
    "magnitude": lambda mean, square, size: size,
}
"""From the means of v, v² and |v|."""


class DensityFeatures(TransformerMixin, BaseEstimator):
    """A scikit-learn transformer from sound to its MAP v, with a row for each item.

    X is a list of files, of (samples, sample rate) pairs or of waveforms, or a matrix with a
    waveform in each row. Each item is cut as by `FittedModel.segments`, and its segments' v are
    pooled, without those of digital silence. If X is `Segments`, each row is one segment's v.
    `fit` learns nothing, so no fold leaks into another.

    Args:
        model: A fitted model, the name of a pretrained one, or a model file.
        pool: "mean", "std" or "magnitude" (the mean of the absolute value), or several. A unit
            that follows the envelope's phase has no mean, and shows only in the other two.
        rate: The sample rate of bare waveforms, in Hz. By default the model's.
        hop_ms: As for `FittedModel.segments`.
        level: As for `FittedModel.segments`. Fix it if loudness should count.
        channel: As for `FittedModel.segments`.

    Attributes:
        model_: The fitted model.
    """

    def __init__(
        self,
        model: FittedModel | str | os.PathLike = "paper",
        *,
        pool: str | Sequence[str] = "mean",
        rate: float | None = None,
        hop_ms: float | None = None,
        level: float | None = None,
        channel: int | None = None,
    ) -> None:
        self.model = model
        self.pool = pool
        self.rate = rate
        self.hop_ms = hop_ms
        self.level = level
        self.channel = channel

    def fit(self, X: Any, y: Any = None) -> Self:
        """Load the model, and check the options and the form of X."""
        self._pools()
        model = self.model if isinstance(self.model, FittedModel) else load_named(self.model)
        if not model.n_density:
            raise InputError("the model has no density components, so it has no v")
        for name in ("n_features_in_", "feature_names_in_"):
            self.__dict__.pop(name, None)
        self._items(X, model, reset=True)
        self.model_ = model
        return self

    def transform(self, X: Any) -> np.ndarray:
        """For each item, the pooled v: all components under the first pool, then the next."""
        check_is_fitted(self)
        items = self._items(X, self.model_, reset=False)
        counts, sums = np.zeros((len(items), 1)), np.zeros((3, len(items), self.model_.n_density))
        for rows, segments in _in_chunks(self._cut(items)):
            v = converged_v(self.model_, segments).astype(float)  # Zero in silence.
            np.add.at(counts[:, 0], rows, ~segments.silent)
            for total, values in zip(sums, (v, v**2, np.abs(v)), strict=True):
                np.add.at(total, rows, values)
        means = sums / np.maximum(counts, 1)
        return np.hstack([POOLS[name](*means) for name in self._pools()])

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The columns' names, such as `v7_mean`."""
        check_is_fitted(self)
        if hasattr(self, "n_features_in_"):  # Only to check the names given.
            OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        components = range(self.model_.n_density)
        return np.array([f"v{j}_{name}" for name in self._pools() for j in components], object)

    def _pools(self) -> list[str]:
        names = [self.pool] if isinstance(self.pool, str) else list(self.pool)
        for name in names or [""]:
            check_choice("pool", name, tuple(POOLS))
        return names

    def _items(self, X: Any, model: FittedModel, reset: bool) -> Any:
        if isinstance(X, Segments):
            return model.segments(X)
        if isinstance(X, str | os.PathLike):
            raise InputError("X must have an item for each row, so put the file in a list")
        if isinstance(X, list | tuple):
            listed = list(X)
        else:  # Perhaps a table's column of files.
            column = np.empty(0) if scipy.sparse.issparse(X) else np.asarray(X)
            is_column = column.dtype.kind in "OU" and column.shape[1:] in ((), (1,))
            listed = list(column.ravel()) if is_column else []
        # Waveforms in a list may differ in length, and so need not be as long as those fitted on.
        if not listed or any(isinstance(item, int | float | np.number) for item in listed):
            listed = list(validate_data(self, X, reset=reset, dtype="numeric"))
        rate = model.rate if self.rate is None else self.rate
        return [(item, rate) if isinstance(item, np.ndarray | list) else item for item in listed]

    def _cut(self, items: Any) -> Iterator[tuple[np.ndarray, Segments]]:
        """Segments, with the row that each belongs to."""
        if isinstance(items, Segments):
            yield np.arange(len(items)), items
            return
        front_end, opened = self.model_.front_end, []
        options: dict[str, Any] = {"rate": front_end.rate, "least_samples": front_end.window}
        for row, item in enumerate(items):
            if isinstance(item, Segments):
                yield np.full(len(item), row), self.model_.segments(item)
                continue
            try:
                found = open_recordings(item, level=self.level, channel=self.channel, **options)
            except OnlySilence:
                logger.warning("item %d of X holds only silence, so its features are zero", row)
                continue
            except InputError as error:
                raise InputError(f"item {row} of X: {error}") from error
            opened += found
            for recording in found:
                for segments in front_end.stream(recording, hop_ms=self.hop_ms, labels=False):
                    yield np.full(len(segments), row), segments
        front_end.warn_of_narrow_bands(opened)


def _in_chunks(
    parts: Iterator[tuple[np.ndarray, Segments]],
) -> Iterator[tuple[np.ndarray, Segments]]:
    """Short recordings are solved together, and memory does not grow with their number."""
    rows, held, count = [], [], 0
    for own, segments in parts:
        rows.append(own)
        held.append(segments)
        if (count := count + len(own)) >= CHUNK:
            yield np.concatenate(rows), Segments.concatenate(held)
            rows, held, count = [], [], 0
    if count:
        yield np.concatenate(rows), Segments.concatenate(held)
