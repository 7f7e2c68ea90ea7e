"""Evaluate a formula on the frequencies of discrete tables, by variable elimination."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, reduce
from typing import Any

import numpy as np
import pandas as pd

from elsewise.core.arrays import Array, Label
from elsewise.core.cells import require_numbers
from elsewise.core.errors import DataError, OverlapError, SettingError, listing
from elsewise.core.reading import find_column, read_table
from elsewise.structure.graph.diagram import Nodes
from elsewise.structure.identification.formula import Formula, Probability, Ratio, Sum, factors_of, probabilities
from elsewise.structure.variables import encode, learn_column, without_empty_rows

MOST_CELLS = 30_000_000


@dataclass(frozen=True)
class _Factor:
    """A table with an axis per variable, in name order. NaN marks a conditional on something that never occurred."""

    names: tuple[str, ...]
    values: Array

    def spread(self, names: Sequence[str]) -> Array:
        return np.expand_dims(self.values, [axis for axis, name in enumerate(names) if name not in self.names])

    def summed(self, over: Sequence[str]) -> "_Factor":
        axes = tuple(self.names.index(name) for name in over)
        return _Factor(tuple(name for name in self.names if name not in over), self.values.sum(axis=axes))


class _Evaluator:
    def __init__(self, formula: Formula, tables: Mapping[Nodes, Any], weights: str | None) -> None:
        needs: dict[Nodes, set[str]] = {}
        for term in probabilities(formula):
            needs.setdefault(frozenset(term.do), set()).update(term.free)
        for experiment in needs.keys() - tables.keys():
            raise SettingError(f"The formula needs a table of an experiment on {listing(sorted(experiment))}. Give it.")
        frames = {key: without_empty_rows(read_table(tables[key], names)) for key, names in needs.items()}
        self.columns, self.gaps = {}, list[str]()
        for name in set().union(*needs.values()):
            cells = pd.concat([find_column(frames[key], name) for key in needs if name in needs[key]])
            self.columns[name] = learn_column(cells.rename(name), discrete=True)[0]
        self.codes = {
            key: {name: encode(self.columns[name], find_column(frames[key], name)).astype(int) for name in names}
            for key, names in needs.items()
        }
        self.weights = {key: None if weights is None else _weights(frame, weights) for key, frame in frames.items()}
        self.factor = cache(self._factor)

    def _factor(self, formula: Formula) -> _Factor:
        if isinstance(formula, Probability):
            return self._frequencies(formula)
        if isinstance(formula, Ratio):
            bottom = self.factor(formula.bottom)
            return self._times(self.factor(formula.top), _Factor(bottom.names, _inverse(bottom.values)), strict=True)
        factors = [self.factor(part) for part in factors_of(formula.body if isinstance(formula, Sum) else formula)]
        pending = list(formula.over) if isinstance(formula, Sum) else []
        while pending:
            name = min(pending, key=lambda v: len({other for f in factors if v in f.names for other in f.names}))
            pending.remove(name)
            merged = reduce(self._times, (f for f in factors if name in f.names)).summed([name])
            factors = [*(f for f in factors if name not in f.names), merged]
        return reduce(self._times, factors)

    def _shape(self, names: Sequence[str]) -> list[int]:
        shape = [len(self.columns[name].levels) for name in names]
        if math.prod(shape) > MOST_CELLS:
            raise DataError(
                f"The formula needs a table over {listing(names)}, with more than {MOST_CELLS:,} cells. "
                "Merge levels, or use an estimator: ew.analyze(data, graph=...)."
            )
        return shape

    def _times(self, first: _Factor, second: _Factor, strict: bool = False) -> _Factor:
        """Unless ``strict``, what has probability 0 does not need its conditionals to be known."""
        names = tuple(sorted({*first.names, *second.names}))
        self._shape(names)
        a, b = first.spread(names), second.spread(names)
        return _Factor(names, a * b if strict else np.where((a == 0) | (b == 0), 0, a * b))

    def _frequencies(self, term: Probability) -> _Factor:
        names, key = tuple(sorted(term.free)), frozenset(term.do)
        shape = self._shape(names)
        cells = np.ravel_multi_index([self.codes[key][name] for name in names], shape)
        counts = _Factor(names, np.bincount(cells, self.weights[key], math.prod(shape)).reshape(shape))
        margin = counts.summed(term.of)
        for empty in np.argwhere(margin.values == 0)[:1]:
            pairs = zip(margin.names, empty, strict=True)
            self.gaps.append(" and ".join(f"{name} = {self.columns[name].levels[code]!r}" for name, code in pairs))
        return _Factor(names, counts.values * _inverse(margin.spread(names)))


def evaluate(
    formula: Formula,
    tables: Mapping[Nodes, Any],
    outcomes: Nodes,
    settings: Mapping[str, Label],
    weights: str | None = None,
) -> pd.Series:
    """The distribution of the outcomes at ``settings``. ``tables`` are keyed by the variables that were randomised."""
    evaluator = _Evaluator(formula, tables, weights)
    factor, columns = evaluator.factor(formula), evaluator.columns
    codes = {name: encode(columns[name], pd.Series([settings[name]]))[0] for name in set(factor.names) - outcomes}
    if np.isnan(list(codes.values())).any():
        raise SettingError(f"Give a value for each of {listing(settings)}.")
    values = factor.values[tuple(int(codes[name]) if name in codes else slice(None) for name in factor.names)]
    if np.isnan(values).any():
        raise OverlapError(
            f"{formula} conditions on values that never occur together, so the data cannot give it. No row has "
            f"{'; none has '.join(evaluator.gaps[:3]) or 'the values asked for'}. Merge levels, or collect such rows."
        )
    index = pd.MultiIndex.from_product([columns[name].levels for name in sorted(outcomes)], names=sorted(outcomes))
    return pd.Series(values.ravel(), index if len(outcomes) > 1 else index.get_level_values(0), name="probability")


def check_settings(argument: str, settings: Any, names: Nodes) -> dict[str, Label]:
    found = {str(name): value for name, value in settings.items()} if isinstance(settings, Mapping) else {}
    if found.keys() != names:
        wanted = f"a value for exactly {listing(sorted(names))}" if names else "nothing, as identify was given nothing"
        raise SettingError(f"{argument} must be a dict that holds {wanted}, not {settings!r}.")
    return found


def _weights(frame: pd.DataFrame, name: str) -> Array:
    weights = require_numbers(find_column(frame, name), "the weights")
    if not (weights >= 0).all():
        raise DataError(f"Column {name!r} is missing or negative in some rows. Give every row a weight of 0 or more.")
    return weights


def _inverse(values: Array) -> Array:
    return 1 / np.where(values == 0, np.nan, values)
