"""The features as a space to search: their codes, their distances, and the changes that are allowed."""

import math
import numbers
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

from elsewise.core.arrays import Array
from elsewise.core.cells import label_key, require_numbers
from elsewise.core.errors import DataError, SettingError, listing
from elsewise.core.reading import find_column

MOST_LEVELS_TRIED = 50
N_LANDMARKS = 10


@dataclass(frozen=True)
class Feature:
    """A number, with NaN for missing; or the code of one of the ``levels``, with -1 for missing.

    ``landmarks`` are the values worth trying first. ``limits`` are the user's (low, high), and ``span`` the table's.
    """

    name: Hashable
    dtype: Any
    landmarks: Array
    levels: pd.Index | None = None
    ordered: bool = True
    scale: float = 1.0
    decimals: int = 0
    span: tuple[float, float] = (-np.inf, np.inf)
    limits: tuple[float, float] | None = None
    allowed: Array | None = None
    may_rise: bool = True
    may_fall: bool = True

    @classmethod
    def learn(cls, column: pd.Series, categorical: bool, order: Sequence[Any] | None) -> "Feature":
        if column.dtype.kind in "iuf" and not categorical and order is None:
            values = require_numbers(column, "a feature")
            return cls._of_numbers(column, values[~np.isnan(values)])
        ranked = column.dtype.kind in "biufMm" or getattr(column.dtype, "ordered", False)
        counts = column.value_counts()
        counts = counts.sort_index(key=None if ranked else lambda labels: labels.astype(str))
        feature = cls(column.name, column.dtype, np.zeros(0), counts.index, ranked or order is not None)
        if order is not None:
            codes = feature.encode(pd.Series(list(order), dtype=object)).astype(int)
            if sorted(codes) != list(range(len(counts))):
                raise SettingError(f"The order of {column.name!r} must name each of {listing(counts.index)} once.")
            counts = counts.iloc[codes]
        commonest = np.argsort(-counts.to_numpy(), kind="stable")[: min(MOST_LEVELS_TRIED, (counts > 0).sum())]
        return replace(feature, levels=counts.index, landmarks=np.sort(commonest).astype(float))

    @classmethod
    def _of_numbers(cls, column: pd.Series, values: Array) -> "Feature":
        if not len(values):
            return cls(column.name, column.dtype, values, may_rise=False, may_fall=False)
        scale = float(np.median(np.abs(values - np.median(values))) or values.std() or 1)
        distinct, finest = np.unique(values), max(3 - math.floor(math.log10(scale)), 0)
        # Answers are as precise as the table: whole numbers stay whole, and grades keep one decimal.
        exact = (d for d in range(finest) if np.allclose(distinct.round(d), distinct, rtol=2e-7, atol=0))
        landmarks = np.quantile(distinct, np.linspace(0, 1, N_LANDMARKS), method="nearest")
        span = (distinct[0], distinct[-1])
        return cls(column.name, column.dtype, landmarks, scale=scale, decimals=next(exact, finest), span=span)

    def within(self, allowed: Any) -> "Feature":
        listed = isinstance(allowed, list | tuple | set | np.ndarray | pd.Index)
        if self.levels is not None:
            codes = np.unique(self.encode(pd.Series(list(allowed) if listed else [allowed], dtype=object)))
            return replace(self, allowed=codes, landmarks=codes)
        pair = listed and len(allowed) == 2
        ends = (
            [far if end is None else end for far, end in zip((-np.inf, np.inf), allowed, strict=True)] if pair else []
        )
        if not (ends and all(isinstance(end, numbers.Real) for end in ends) and ends[0] <= ends[1]):
            raise SettingError(f"{self.name!r} is a number, so its range must be (low, high), not {allowed!r}.")
        return replace(self, limits=(float(ends[0]), float(ends[1])))

    def encode(self, cells: pd.Series) -> Array:
        if self.levels is None:
            return require_numbers(cells, "a number in the table")
        known = {label_key(level): code for code, level in enumerate(self.levels)}
        exact = {level: code for code, level in enumerate(self.levels)}
        codes, labels = pd.factorize(cells)
        found = [exact.get(label, known.get(label_key(label))) for label in labels]
        if new := [label for label, code in zip(labels, found, strict=True) if code is None]:
            raise DataError(
                f"Column {self.name!r} has no level {listing(new, 5)} in the table, only {listing(self.levels, 8)}. "
                "Correct it, or add such a row to the table."
            )
        return np.array([*found, -1], float)[codes]

    def decode(self, values: Array) -> Any:
        """The values in the type of the table's column, which is what the model expects."""
        if self.levels is not None:
            cells = pd.Series(self.levels.array.take(values.astype(int), allow_fill=True))
            return cells if self.dtype.kind in "biu" and cells.hasnans else cells.astype(self.dtype)
        plain = isinstance(self.dtype, np.dtype)
        if self.dtype.kind != "f":
            sizes, seen = np.iinfo(getattr(self.dtype, "numpy_dtype", self.dtype)), values[plain | ~np.isnan(values)]
            if not ((seen == seen.round()) & (sizes.min <= seen) & (seen <= sizes.max)).all():
                return values
        return values.astype(self.dtype) if plain else pd.array(values, self.dtype)


class Space:
    """Rows are arrays with a column per feature, in the order of the features' names."""

    def __init__(self, features: Sequence[Feature]) -> None:
        self.features = list(features)
        self.names = [feature.name for feature in features]
        self.categorical = np.array([feature.levels is not None for feature in features], bool)
        self.scale = np.array([feature.scale for feature in features])
        self.precision = 10.0 ** np.array([feature.decimals for feature in features])

    @classmethod
    def learn(
        cls, frame: pd.DataFrame, ranges: Mapping[Any, Any], order: Mapping[Any, Any], **roles: list[Any]
    ) -> "Space":
        def own(name: Any) -> Hashable:
            return find_column(frame, name).name

        named = {role: set(map(own, names)) for role, names in roles.items()}
        ranges, order = ({own(name): value for name, value in each.items()} for each in (ranges, order))
        features = []
        for name in sorted(frame.columns, key=str):
            feature = Feature.learn(frame[name], name in named["categorical"], order.get(name))
            if name in named["increasing"] | named["decreasing"] and not feature.ordered:
                raise SettingError(f"The levels of {name!r} have no order, so it cannot move one way. Give its order.")
            feature = feature.within(ranges[name]) if name in ranges else feature
            may_rise, may_fall = (name not in named["immutable"] | named[way] for way in ("decreasing", "increasing"))
            features.append(replace(feature, may_rise=may_rise and feature.may_rise, may_fall=may_fall))
        return cls(features)

    def select(self, positions: Array) -> "Space":
        return Space([self.features[j] for j in positions])

    def encode(self, frame: pd.DataFrame) -> Array:
        return np.column_stack([feature.encode(find_column(frame, feature.name)) for feature in self.features])

    def decode(self, x: Array) -> pd.DataFrame:
        return pd.DataFrame({f.name: f.decode(values) for f, values in zip(self.features, x.T, strict=True)})

    def gaps(self, first: Array, second: Array) -> Array:
        """Per feature: 1 for another level, and for a number its change in median absolute deviations."""
        sizes = np.abs(first - second) / self.scale
        return np.where(self.categorical, sizes > 0, np.fmax(sizes, 0))

    def distances(self, first: Array, second: Array) -> Array:
        """`gaps`, summed, between every pair of complete rows."""
        levels, scale = self.categorical, self.scale[~self.categorical]
        total = cdist(first[:, ~levels] / scale, second[:, ~levels] / scale, "cityblock")
        return total + cdist(first[:, levels], second[:, levels], "hamming") * levels.sum() if levels.any() else total

    def round(self, x: Array) -> Array:
        return np.round(x * self.precision) / self.precision + 0.0

    def bounds(self, row: Array) -> tuple[Array, Array]:
        """The least and greatest value of each feature for this row."""
        low, high = np.empty((2, len(row)))
        for j, (feature, own) in enumerate(zip(self.features, row, strict=True)):
            least, most = feature.limits or (-np.inf, np.inf)
            low[j] = least if least > -np.inf else min(feature.span[0], own, most)
            high[j] = most if most < np.inf else max(feature.span[1], own, least)
            low[j] = low[j] if feature.may_fall else max(low[j], own)
            high[j] = high[j] if feature.may_rise else min(high[j], own)
        return low, high

    def permits(self, row: Array, lines: Array, bounds: tuple[Array, Array]) -> Array:
        """Which lines break no constraint. A missing number stays missing."""
        fine = np.where(np.isnan(row), np.isnan(lines), (bounds[0] <= lines) & (lines <= bounds[1])).all(axis=1)
        for j, feature in enumerate(self.features):
            if feature.allowed is not None:
                fine &= np.isin(lines[:, j], feature.allowed)
        return np.asarray(fine)
