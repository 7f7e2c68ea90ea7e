"""Posterior draws of sums of trees, stored in the forests' layout and evaluated by their traversal."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numba import uint64
from scipy.special import ndtr

from elsewise.core.arrays import Array
from elsewise.core.encoding import Column, Encoder
from elsewise.core.errors import StorageError
from elsewise.core.sample import Sample
from elsewise.core.storage import Stored
from elsewise.engines.compiled import kernel
from elsewise.engines.learners.nuisances import Fitted, PropensityModel
from elsewise.engines.trees.binning import Binner
from elsewise.engines.trees.traversal import locate, valid_trees

MOST_LEVELS = 100


@dataclass(frozen=True)
class Splits(Stored):
    """The columns that trees may split on: the covariates, any propensities, and last the treatment.

    Column j is binned column ``binned[j]`` passed through ``tables[j]``, which numbers an ordered column's bins without
    gaps, or picks out one of a category's commonest levels.
    """

    propensity: PropensityModel | None
    binner: Binner
    binned: Array
    tables: Array

    @classmethod
    def learn(cls, sample: Sample, propensity: Fitted[PropensityModel] | None) -> tuple["Splits", Array]:
        """The columns, and the sample's own codes. Those use out-of-fold propensities, which hide the arm."""
        chances = propensity.values[:, 1:] if propensity else np.empty((len(sample), 0))
        added = [*Encoder.of_numbers(chances).columns, Column("treatment", tuple(range(sample.n_arms)))]
        x = np.column_stack([sample.x, chances, sample.t])
        binner = Binner.learn(x, Encoder((*sample.schema.encoder.columns, *added)))
        codes, every, binned, tables = binner.encode(x), np.arange(256), [], []
        for j, column in enumerate(binner.columns):
            seen = np.flatnonzero(np.bincount(codes[:, j]))
            ranks = np.searchsorted(seen[:-1], every)
            for table in [every == level for level in seen[:MOST_LEVELS]] if column.unordered else [ranks]:
                binned.append(j)
                tables.append(table)
        splits = cls(propensity.model if propensity else None, binner, np.array(binned), np.array(tables, np.uint8))
        return splits, splits._recode(codes)

    @cached_property
    def sources(self) -> Array:
        return self.binner.sources[self.binned]

    @property
    def of_treatment(self) -> Array:
        return self.sources == self.sources[-1]

    def encode(self, x: Array, treatments: Sequence[Array | int]) -> list[Array]:
        """The codes of the rows under each treatment."""
        x = np.column_stack([x, self.propensity.predict(x)[:, 1:]]) if self.propensity else x
        shared, every_code = self._recode(self.binner.encode(np.column_stack([x, np.zeros(len(x))]))), []
        for t in treatments:
            every_code.append(codes := shared.copy())
            codes[:, self.of_treatment] = self.tables[self.of_treatment][
                :, self.binner.columns[-1].encode(np.ravel(t))
            ].T
        return every_code

    def _recode(self, codes: Array) -> Array:
        return np.column_stack([table[codes[:, j]] for j, table in zip(self.binned, self.tables, strict=True)])


@dataclass(frozen=True)
class TreeDraws(Stored):
    """Trees end to end, draw by draw. Those from ``starts[k]`` in a draw make term k.

    ``loadings`` is indexed by draw, term and arm (one only, for a dose). ``scale`` is the outcome's (centre, spread).
    """

    splits: Splits
    nodes: Array
    node_starts: Array
    values: Array
    starts: Array
    loadings: Array
    probit: bool
    scale: tuple[float, float]

    def __post_init__(self) -> None:
        if not (
            valid_trees(self.nodes, self.node_starts, np.diff(self._leaf_starts), len(self.splits.binned))
            and self.values.shape == (self._leaf_starts[-1],)
            and len(self.node_starts) == len(self.loadings) * self.starts[-1] + 1
            and self.loadings.shape[1:2] == (len(self.starts) - 1,)
        ):
            raise StorageError("The trees' arrays are damaged. Fit and save them again.")

    def draw(self, x: Array, treatments: Sequence[Array | int], levels: bool = True) -> Array:
        """Expected outcomes by treatment, draw and row. Without ``levels``, only their differences are right."""
        every_code = self.splits.encode(x, treatments)
        arms = [t if self.loadings.shape[2] > 1 else 0 for t in treatments]
        margins = np.zeros((len(treatments), len(self.loadings), len(x)), np.float32)
        for loadings, (fixed, varying) in zip(
            self.loadings.astype(np.float32).swapaxes(0, 1), self._trees, strict=True
        ):
            # Most trees are the same under every treatment. They are evaluated once, or for differences not at all.
            cancels = not (levels or self.probit) and (loadings == loadings[:, :1]).all()
            shared = self._total(fixed[:0] if cancels else fixed, every_code[0])
            for arm, codes, margin in zip(arms, every_code, margins, strict=True):
                margin += loadings[:, [arm]] * (shared + self._total(varying, codes) if len(varying) else shared)
        outcomes = self.scale[0] + self.scale[1] * margins.astype(float)
        return ndtr(outcomes) if self.probit else outcomes

    def usage(self) -> Array:
        """How many splits each source column has, over all draws."""
        sources = self.splits.sources
        return np.bincount(sources[self.nodes[self.nodes[:, 1] >= 0, 0] >> 8], minlength=sources[-1] + 1)

    @cached_property
    def _leaf_starts(self) -> Array:
        return (self.node_starts + np.arange(len(self.node_starts))) // 2

    @cached_property
    def _trees(self) -> list[tuple[Array, Array]]:
        """For each term, the trees that never split on the treatment and those that do, one tree's draws in a run."""
        found = (self.nodes[:, 1] >= 0) & self.splits.of_treatment[self.nodes[:, 0] >> 8]
        varies = np.logical_or.reduceat(found, self.node_starts[:-1])
        by_term = np.split(np.arange(len(varies)).reshape(len(self.loadings), -1).T, self.starts[1:-1])
        return [(trees[~varies[trees]], trees[varies[trees]]) for trees in by_term]

    def _total(self, trees: Array, codes: Array) -> Array:
        """The sum of these trees, by draw and row."""
        out = np.zeros((len(self.loadings), len(codes)), np.float32)
        add_trees(self.nodes, self.node_starts, self.values, self._leaf_starts, trees, codes, out)
        return out


@kernel(fastmath=True)
def add_trees(
    nodes: Array, node_starts: Array, values: Array, leaf_starts: Array, trees: Array, codes: Array, out: Array
) -> None:
    """Add each of ``trees`` to its draw's line of ``out``."""
    n, per_draw = len(codes), (len(node_starts) - 1) // len(out)
    rows, leaves, located, size = np.empty(n, np.uint32), np.empty(n, np.int32), 0, 0
    for tree in trees:
        start, stop = node_starts[tree], node_starts[tree + 1]
        # A tree often keeps its shape from one draw to the next, and then the rows keep their leaves.
        same = stop - start == size
        for k in range(size if same else 0):
            same &= nodes[start + k, 0] == nodes[located + k, 0] and nodes[start + k, 1] == nodes[located + k, 1]
        if not same:
            for row in range(n):
                rows[row] = row
            locate(nodes[start:stop], codes, rows, leaves)
            located, size = start, stop - start
        first, draw = uint64(leaf_starts[tree]), tree // per_draw
        for row in range(n):
            out[draw, row] += values[first + uint64(leaves[row])]
