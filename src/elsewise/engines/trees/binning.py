"""Covariates as bytes, so that every split is ``code > threshold``."""

from dataclasses import dataclass

import numpy as np
from numba import uint64

from elsewise.core.arrays import Array
from elsewise.core.encoding import Encoder
from elsewise.core.errors import StorageError
from elsewise.core.storage import Stored
from elsewise.core.threads import parallel_map
from elsewise.engines.compiled import kernel

ROWS_FOR_EDGES = 100_000
ROWS_PER_BLOCK = 4096
# The widest histogram bin spans this many codes, so a gap of this size always keeps missing values apart.
MISSING_GAP = 32


@dataclass(frozen=True)
class BinnedColumn(Stored):
    """Values of covariate ``source`` between neighbouring ``edges`` share one of ``codes``."""

    source: int
    edges: Array
    codes: Array
    missing_code: int = 0
    unordered: bool = False

    def __post_init__(self) -> None:
        if self.edges.ndim != 1 or self.codes.shape != (len(self.edges) + 1,):
            raise StorageError("The bins of a column are damaged. Fit and save the model again.")

    def encode(self, values: Array) -> Array:
        return _look_up(np.array(values, float), self.edges, self.codes, self.missing_code)


@dataclass(frozen=True)
class Binner(Stored):
    """Ordered values are spread evenly over 0..255, so that merging neighbouring codes coarsens any column alike.

    A column with missing values appears twice, with them highest and then lowest: a split can send them either way.
    A category's levels are numbered by frequency, and those beyond the 255 commonest share a code.
    """

    columns: tuple[BinnedColumn, ...]

    @classmethod
    def learn(cls, x: Array, encoder: Encoder) -> "Binner":
        columns = []
        for j, column in enumerate(encoder.columns):
            if (count := len(column.levels)) > 2:
                by_frequency = np.argsort(-np.bincount(x[:, j].astype(int), minlength=count), kind="stable")
                codes = np.minimum(np.argsort(by_frequency), 255).astype(np.uint8)
                columns.append(BinnedColumn(j, np.arange(count - 1) + 0.5, codes, unordered=True))
                continue
            gap = MISSING_GAP if column.n_missing and not column.levels else 0
            edges = _edges(x[:: -(-len(x) // ROWS_FOR_EDGES), j], 256 - gap)
            codes = np.linspace(0, 255 - gap, len(edges) + 1).round().astype(np.uint8)
            columns.append(BinnedColumn(j, edges, codes, 255))
            if gap:
                columns.append(BinnedColumn(j, edges, codes + np.uint8(gap), 0))
        return cls(tuple(columns))

    @property
    def sources(self) -> Array:
        return np.array([column.source for column in self.columns])

    @property
    def unordered(self) -> Array:
        return np.flatnonzero([column.unordered for column in self.columns])

    def encode(self, x: Array) -> Array:
        codes = np.empty((len(x), len(self.columns)), dtype=np.uint8)

        def fill(start: int) -> None:
            block = slice(start, start + ROWS_PER_BLOCK)
            for j, column in enumerate(self.columns):
                codes[block, j] = column.encode(x[block, column.source])

        parallel_map(fill, range(0, len(x), ROWS_PER_BLOCK))
        return codes


@kernel()
def _look_up(values: Array, edges: Array, codes: Array, missing_code: int) -> Array:
    """``codes[np.searchsorted(edges, values)]``. All values take each step together, and no step is a branch."""
    places, left = np.zeros(len(values), np.uint64), uint64(len(edges))
    while left:
        half = (left + uint64(1)) >> uint64(1)
        for i in range(len(values)):
            places[i] += half * uint64(edges[places[i] + half - uint64(1)] < values[i])
        left -= half
    found = np.empty(len(values), np.uint8)
    for i in range(len(values)):
        found[i] = missing_code if np.isnan(values[i]) else codes[places[i]]
    return found


def _edges(values: Array, most_bins: int) -> Array:
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    cuts = np.arange(max(len(distinct) - 1, 0))
    if len(distinct) > most_bins:
        quantiles = np.arange(1, most_bins) * counts.sum() / most_bins
        cuts = np.unique(np.searchsorted(np.cumsum(counts), quantiles).clip(max=len(distinct) - 2))
    return (distinct[cuts] + distinct[cuts + 1]) / 2
