"""What models see of a node: its own numbers, and summaries of its neighbours'."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from elsewise.core.arrays import Array
from elsewise.core.encoding import Column, Encoder
from elsewise.core.errors import DataError
from elsewise.core.links import Matrix
from elsewise.core.network import Graph
from elsewise.core.storage import Stored

# Models of the treatment and of exposure see no more of the features' components than this.
CONTEXT_COMPONENTS = 16


@dataclass(frozen=True)
class Neighbours:
    """Averages over each node's neighbours, by the edges' weights. A node without any gets 0."""

    links: Matrix

    @property
    def count(self) -> Array:
        return np.diff(self.links.indptr)

    def total(self, values: Array) -> Array:
        return self.links @ values

    def mean(self, values: Array) -> Array:
        strength = self.total(np.ones(self.links.shape[0]))
        return (self.total(values).T / np.where(strength > 0, strength, 1)).T

    def any(self, mask: Array) -> Array:
        return self.total(mask.astype(float)) > 0


class GroupNeighbours(Neighbours):
    """The same for an incidence matrix, without listing pairs: each group counts once, by its other members' mean."""

    def total(self, values: Array) -> Array:
        shares = self.links @ sparse.diags_array(1 / (self.links.sum(axis=0) - 1))
        return shares @ (self.links.T @ values) - (shares.sum(axis=1) * values.T).T

    def any(self, mask: Array) -> Array:
        return self.links @ (self.links.T @ mask.astype(float)) > self.count * mask


@dataclass(frozen=True)
class Components(Stored):
    """The leading directions of the sparse features, found without a look at treatment or outcome.

    Counts are first divided by their line's length, whose logarithm is kept as a further number. Other features are
    divided by ``column_scale``.
    """

    column_scale: Array | None
    directions: Array
    centre: Array
    spread: Array

    @classmethod
    def learn(cls, features: Matrix, most: int) -> "Components":
        from sklearn.utils.extmath import randomized_svd

        counts = features.data.min(initial=0) >= 0
        scale = None if counts else np.sqrt(features.power(2).mean(axis=0)).clip(1e-300)
        directions = randomized_svd(_rescaled(features, scale)[0], min(most, *features.shape), random_state=0)[2]
        scores = cls(scale, directions.astype(np.float32), np.zeros(1), np.ones(1)).scores(features)
        # One spread for all components keeps the faint ones, which are mostly noise, small.
        spread = np.append(scores[:, 0].std(), np.full(len(directions), np.sqrt(scores[:, 1:].var(axis=0).mean())))
        return cls(scale, directions.astype(np.float32), scores.mean(axis=0), np.where(spread > 1e-9, spread, 1))

    def scores(self, features: Matrix | None) -> Array:
        if features is None or features.shape[1] != self.directions.shape[1]:
            raise DataError(f"The model was fitted with {self.directions.shape[1]:,} features. Give the same ones.")
        rescaled, lengths = _rescaled(features, self.column_scale)
        return (np.column_stack([np.log1p(lengths), rescaled @ self.directions.T]) - self.centre) / self.spread


@dataclass(frozen=True)
class NodeInputs(Stored):
    """The scales of the training network, so that any other is read alike. ``strength`` is its mean weighted degree."""

    encoder: Encoder
    components: Components | None
    strength: float

    @classmethod
    def learn(cls, graph: Graph, neighbours: list[Neighbours], n_components: int) -> "NodeInputs":
        components = None if graph.features is None else Components.learn(graph.features, n_components)
        strength = np.mean([each.total(np.ones(len(graph))).mean() for each in neighbours])
        return cls(graph.encoder, components, float(strength) or 1.0)

    def covariates(self, graph: Graph) -> Array:
        """The graph's ``x`` in the training network's codes. Where a node is absent from a period, typical values."""
        same = graph.encoder.columns == self.encoder.columns
        if same and graph.times is None:
            return graph.x
        present = np.ones(len(graph), bool) if graph.times is None else ~np.isnan(graph.t)
        x = np.tile(np.array([column.typical for column in self.encoder.columns]), (*graph.t.shape, 1))
        seen = graph.x[present]
        x[present] = seen if same else self.encoder.encode(graph.encoder.decode(seen)).x
        return x

    def scores(self, graph: Graph) -> Array:
        return self.components.scores(graph.features) if self.components else np.empty((len(graph), 0))

    def own(self, x: Array, scores: Array) -> Array:
        """Scale-free numbers for one period's `covariates` and the `scores`."""
        return np.hstack([self.encoder.design(x), scores])

    def context(self, x: Array, scores: Array, neighbours: Neighbours) -> dict[str, Array]:
        """Named summaries that, with the covariates, may confound a node's treatment or its neighbours'."""
        scores = scores[:, :CONTEXT_COMPONENTS]
        names = [f"feature component {k}" for k in range(scores.shape[1])]
        around = [f"neighbours' {name}" for name in [*self.encoder.term_names(), *names]]
        found = dict(zip(names + around, [*scores.T, *neighbours.mean(self.own(x, scores)).T], strict=True))
        found["number of neighbours"] = np.log1p(neighbours.count)
        strength = neighbours.total(np.ones(len(x))) / self.strength
        return found | {"weight of links": strength}


def describe(encoder: Encoder, x: Array, summaries: dict[str, Array]) -> tuple[Array, Encoder]:
    """The covariates, followed by those summaries that vary."""
    varying = {
        name: values for name, values in summaries.items() if np.fmax.reduce(values) - np.fmin.reduce(values) > 1e-9
    }
    columns = [Column.of_numbers(name, values) for name, values in varying.items()]
    return np.column_stack([x, *varying.values()]), Encoder((*encoder.columns, *columns))


def _rescaled(features: Matrix, column_scale: Array | None) -> tuple[Any, Array]:
    if column_scale is not None:
        return features @ sparse.diags_array(1 / column_scale), np.zeros(features.shape[0])
    lengths = np.sqrt(features.power(2).sum(axis=1))
    return sparse.diags_array(1 / np.where(lengths > 0, lengths, 1)) @ features, lengths
