"""The coordinates that all results share, so that they line up by segment or refuse to."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import numpy as np
import pandas as pd
import xarray as xr
from xarray.core.indexing import IndexSelResult
from xarray.indexes import PandasIndex

from ..models import FittedModel
from ..sound import InputError, Segments

LABELS = ("time", "recording", "speaker", "phone", "checksum")
INDEXED = ("segment", "time", "checksum")
Result = TypeVar("Result", xr.Dataset, xr.DataTree)


def labelled(
    result: xr.Dataset, segments: Segments, model: FittedModel | None = None
) -> xr.Dataset:
    """A result along `segment`, with those segments' coordinates and its model's digest."""
    result = line_up(result.assign_coords(labels(segments, "segment")))
    return result.assign_attrs(model_digest=model.digest) if model else result


def labels(segments: Segments, dimension: str) -> dict[str, tuple]:
    units = {"time": {"units": "s"}}
    return {name: (dimension, getattr(segments, name), units.get(name)) for name in LABELS}


def line_up(result: Result) -> Result:
    """Let codes, a posterior or a comparison that xarray read from a file line up again.

    Results match by the sound of their segments, and a file cannot hold that rule.
    """
    if isinstance(result, xr.DataTree):
        return result.map_over_datasets(lambda g: line_up(g) if "segment" in g.dims else g)
    if "checksum" not in result.coords or result["checksum"].ndim != 1:
        raise InputError("only a result with a `checksum` for each segment can be lined up")
    (dimension,) = result["checksum"].dims
    plain = result.drop_indexes([name for name in INDEXED if name in result.xindexes])
    if dimension != "segment":
        plain = plain.rename_dims({dimension: "segment"})
    plain = plain.assign_coords(xr.Coordinates({"segment": plain["segment"].variable}, indexes={}))
    # xarray can neither assign nor stack if one index spans all three, or if `time` has its own.
    checksums = plain["checksum"].values
    plain = plain.set_xindex("segment", SegmentIndex, checksums=checksums)
    return plain.set_xindex(["time", "checksum"], SegmentIndex, checksums=checksums)


@dataclass(frozen=True, eq=False, repr=False)
class SegmentIndex(xr.Index):
    """Selects by its coordinates, and aligns by checksum alone.

    Numbers and times recur in every recording, and names in every folder.
    """

    columns: dict[Hashable, np.ndarray]
    checksums: pd.Index
    dimension: Hashable = "segment"

    @classmethod
    def from_variables(cls, variables: Mapping[Any, xr.Variable], *, options: Mapping) -> Self:
        columns = {name: variable.values for name, variable in variables.items()}
        return cls(columns, pd.Index(options["checksums"]))

    def create_variables(self, variables: Mapping[Any, xr.Variable] | None = None) -> dict:
        attrs = {name: variable.attrs for name, variable in (variables or {}).items()}
        return {
            name: xr.Variable((self.dimension,), values, attrs.get(name))
            for name, values in self.columns.items()
        }

    def to_pandas_index(self) -> pd.Index:
        name, numbers = next(iter(self.columns.items()))
        return pd.Index(numbers, name=name)

    def isel(self, indexers: Mapping[Any, Any]) -> Self | None:
        rows = indexers.get(self.dimension)
        if isinstance(rows, xr.Variable):
            rows = rows.values if rows.dims == (self.dimension,) else None
        if rows is None or not (isinstance(rows, slice) or np.ndim(rows) == 1):
            return None
        columns = {name: values[rows] for name, values in self.columns.items()}
        return type(self)(columns, self.checksums[rows], self.dimension)

    def sel(self, labels: dict[Any, Any], **options: Any) -> Any:
        if len(labels) > 1:
            raise InputError(f"select by one of {', '.join(labels)} at a time")
        ((name, label),) = labels.items()
        index = pd.Index(self.columns[name])
        if isinstance(label, slice) and not index.is_monotonic_increasing:
            # Times start again with each recording, so a span is no single run of rows.
            low, high = label.start, label.stop
            inside = (index >= (-np.inf if low is None else low)) & (
                index <= (np.inf if high is None else high)
            )
            rows = np.flatnonzero(inside)[:: label.step]
            return IndexSelResult({self.dimension: rows})
        return PandasIndex(index, self.dimension).sel(labels, **options)

    def equals(self, other: xr.Index, *, exclude: frozenset[Hashable] | None = None) -> bool:
        return isinstance(other, SegmentIndex) and self.checksums.equals(other.checksums)

    def join(self, other: Self, how: str = "inner") -> Self:
        if how == "outer":
            added = other.isel({other.dimension: ~other.checksums.isin(self.checksums)})
            return self.concat([self, added], self.dimension)  # type: ignore[list-item]
        shared = self.checksums.isin(other.checksums)
        if not shared.any():
            raise InputError(
                "these results have no segment in common: they differ in sound, level or time. "
                "To pair them row by row all the same, take .values of one"
            )
        return self.isel({self.dimension: shared})  # type: ignore[return-value]

    def reindex_like(self, other: Self, **options: Any) -> dict[Hashable, Any]:
        if self.equals(other):
            return {self.dimension: np.arange(len(self.checksums))}
        if not self.checksums.is_unique:
            raise InputError("results that hold a segment twice line up only with the same rows")
        return {self.dimension: self.checksums.get_indexer(other.checksums)}

    @classmethod
    def concat(
        cls,
        indexes: Sequence[Self],
        dim: Hashable,
        positions: Iterable[Iterable[int]] | None = None,
    ) -> Self:
        order = slice(None) if positions is None else np.argsort(np.concatenate([*positions]))  # type: ignore[arg-type]
        columns = {
            name: np.concatenate([index.columns[name] for index in indexes])[order]
            for name in indexes[0].columns
        }
        checksums = np.concatenate([index.checksums for index in indexes])[order]
        return cls(columns, pd.Index(checksums), dim)

    def roll(self, shifts: Mapping[Any, int]) -> Self | None:
        rows = np.roll(np.arange(len(self.checksums)), shifts[self.dimension])
        return self.isel({self.dimension: rows})

    def rename(self, name_dict: Mapping[Any, Hashable], dims_dict: Mapping[Any, Hashable]) -> Self:
        columns = {name_dict.get(name, name): values for name, values in self.columns.items()}
        return type(self)(columns, self.checksums, dims_dict.get(self.dimension, self.dimension))

    def _copy(self, deep: bool = True, memo: dict | None = None) -> Self:
        return self  # It never changes.
