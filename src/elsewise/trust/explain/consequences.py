"""What follows from changing a feature, by a structural model and with the row's own noise kept."""

from collections.abc import Hashable
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from elsewise.core.arrays import Array
from elsewise.core.cells import fold
from elsewise.core.errors import NotIdentifiedError, SettingError, listing
from elsewise.structure import variables
from elsewise.trust.explain.space import Space

if TYPE_CHECKING:
    from elsewise.structure.scm.model import StructuralModel


class Consequences:
    """``bound`` marks the features that change only as their causes make them."""

    def __init__(self, model: "StructuralModel", space: Space, actionable: set[Hashable], random_state: int) -> None:
        self.model, self.space, self.random_state = model, space, random_state
        position = {fold(name): j for j, name in enumerate(space.names)}
        self.place = {node: position[fold(node)] for node in model.inputs if fold(node) in position}
        if not self.place:
            raise SettingError(f"The causal model has none of the features {listing(space.names)} as a node.")
        free = [node for node, j in self.place.items() if space.features[j].may_rise or space.features[j].may_fall]
        diagram = model.diagram
        self.followers = [node for node in self.place if diagram.ancestors([node]).intersection(free) - {node}]
        for node in self.followers:
            if diagram.spouses[node] or not model.mechanisms[node].invertible:
                raise NotIdentifiedError(
                    f"A row does not reveal its own noise in {node!r}, which has a hidden common cause or noise that "
                    "is not added. Give it measured causes and additive noise."
                )
            if absent := [cause for cause in model.inputs[node] if cause not in self.place]:
                raise SettingError(f"{listing(absent)} is a cause of {node!r}, but not in the table. Add its column.")
        self.bound = np.zeros(len(space.names), bool)
        self.bound[[self.place[node] for node in self.followers]] = True
        self.bound &= [name not in actionable for name in space.names]
        self.codes = {node: self._codes(node) for node in self.place}

    def noise(self, row: Array) -> dict[str, Array]:
        """The row's own noise in each follower. A level reveals it only in part, and the rest is a seeded draw."""
        rng, found = np.random.default_rng(self.random_state), {}
        for node in self.followers:
            for name in (node, *self.model.inputs[node]):
                if np.isnan(own := row[self.place[name]]) or (self.space.categorical[self.place[name]] and own < 0):
                    raise SettingError(f"{name!r} is missing in a row, and the causal model needs it. Fill it in.")
            inputs, own = self._inputs(node, row[None]), self._theirs(node, row[None])
            found[node] = self.model.mechanisms[node].abduct(inputs, own, rng)
        return found

    def follow(self, rows: Array, noise: dict[str, Array], acts: Array) -> Array:
        """Each line of ``acts`` is its row with some features set. Those that were left alone follow their causes."""
        world = acts.copy()
        for node in self.followers:
            j, causes = self.place[node], [self.place[cause] for cause in self.model.inputs[node]]
            moved = (world[:, causes] != rows[:, causes]).any(axis=1) & (acts[:, j] == rows[:, j])
            if moved.any():
                values = self.model.mechanisms[node].apply(self._inputs(node, world[moved]), noise[node][moved])
                world[moved, j] = self._ours(node, values, rows[moved, j])
        return world

    def _codes(self, node: str) -> tuple[Array, Array] | None:
        """Our values beside the structural model's, where either has levels."""
        feature, column = self.space.features[self.place[node]], self.model.columns[node]
        if not column.levels and feature.levels is None:
            return None
        labels = pd.Series(column.levels or feature.levels, dtype=object, name=node)
        return feature.encode(labels), variables.encode(column, labels)

    def _inputs(self, node: str, world: Array) -> Array:
        return np.column_stack([self._theirs(cause, world) for cause in self.model.inputs[node]])

    def _theirs(self, node: str, world: Array) -> Array:
        values, codes = world[:, self.place[node]], self.codes[node]
        return values if codes is None else _nearest(values, *codes)

    def _ours(self, node: str, values: Array, own: Array) -> Array:
        if (codes := self.codes[node]) is not None:
            return _nearest(values, codes[1], codes[0])
        precision = self.space.precision[self.place[node]]
        return np.where(np.abs(values - own) * precision < 0.5, own, np.round(values * precision) / precision)


def _nearest(values: Array, keys: Array, results: Array) -> Array:
    return results[np.abs(values[:, None] - keys).argmin(axis=1)]
