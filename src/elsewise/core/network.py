"""`NetworkData`: a table whose rows are linked to one another."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from elsewise.core.arrays import Array
from elsewise.core.data import CausalData
from elsewise.core.encoding import Encoder
from elsewise.core.errors import DataError, listing
from elsewise.core.links import (
    EdgeReader,
    Matrix,
    distinct_groups,
    edge_table,
    locate,
    pairs_as_groups,
    projection,
    tidy,
)
from elsewise.core.panel import PanelData
from elsewise.core.sample import Sample
from elsewise.core.storage import Stored
from elsewise.core.terminal import Printable


@dataclass(frozen=True)
class SparseParts(Stored):
    """A CSR matrix as it is saved."""

    values: Array
    columns: Array
    starts: Array
    width: int

    def __post_init__(self) -> None:
        self.matrix.check_format()
        # SciPy does not look at the starts of a matrix that has no entries.
        if (self.starts[:-1] > self.starts[1:]).any():
            raise ValueError("the rows of a matrix are out of order")

    @classmethod
    def of(cls, matrix: Matrix) -> "SparseParts":
        return cls(matrix.data, matrix.indices, matrix.indptr, matrix.shape[1])

    @property
    def matrix(self) -> Matrix:
        return sparse.csr_array((self.values, self.columns, self.starts), shape=(len(self.starts) - 1, self.width))


@dataclass(frozen=True, eq=False)
class Graph(Stored):
    """The encoded nodes, in an order that depends only on their content, and their links.

    A table's `Sample` comes first, in its own order, and then the rows that it left out, where ``t`` and ``y`` are NaN.
    For a panel, ``x``, ``t`` and ``y`` have a second axis of ``times``. ``position`` says where each node stands in
    ``index``, the caller's.
    """

    x: Array
    t: Array
    y: Array
    encoder: Encoder
    position: Array
    index: pd.Index
    times: pd.Index | None
    edges: SparseParts | None
    dated_edges: tuple[SparseParts, ...]
    hyperedges: SparseParts | None
    sparse_features: SparseParts | None
    directed: bool

    def loaded(self) -> "Graph":
        between_nodes = [each for each in (self.edges, *self.dated_edges) if each]
        by_node = [each for each in (*between_nodes, self.hyperedges, self.sparse_features) if each]
        if ({len(each.starts) - 1 for each in by_node} | {each.width for each in between_nodes}) - {len(self)}:
            raise ValueError("the links do not match the nodes")
        return self

    def __len__(self) -> int:
        return len(self.position)

    @property
    def nodes(self) -> pd.Index:
        return self.index[self.position]

    @cached_property
    def adjacency(self) -> Matrix:
        """Entry (i, j) is the weight with which j reaches i. Members of a hyperedge count as linked. No self-loops."""
        parts = [self.edges.matrix] if self.edges else []
        parts += [projection(self.hyperedges.matrix)] if self.hyperedges else []
        return parts[0] if len(parts) == 1 else tidy(parts[0] + parts[1] - parts[1] * parts[0].sign())

    @cached_property
    def incidence(self) -> Matrix:
        """A line per node and a column per hyperedge. An edge counts as a hyperedge of two."""
        if not self.edges:
            return self.hyperedges and self.hyperedges.matrix
        parts = [pairs_as_groups(self.edges.matrix), *([self.hyperedges.matrix] if self.hyperedges else [])]
        return distinct_groups(sparse.hstack(parts))

    @property
    def snapshots(self) -> list[Matrix]:
        """`adjacency` in each period."""
        return [each.matrix for each in self.dated_edges] or [self.adjacency] * (
            1 if self.times is None else len(self.times)
        )

    @property
    def features(self) -> Matrix | None:
        return self.sparse_features and self.sparse_features.matrix

    def frame(self, columns: dict[Any, Array]) -> pd.DataFrame:
        """Values per node in the caller's order; for a panel, per node and period."""
        order = np.argsort(self.position)
        index = self.index if self.times is None else pd.MultiIndex.from_product([self.index, self.times])
        return pd.DataFrame({name: values[order].ravel() for name, values in columns.items()}, index)


class NetworkData(Printable):
    """Rows that are linked to one another. It is immutable.

    Parameters
    ----------
    data : CausalData or PanelData
        Nodes are the labels of the table's index, or the panel's units.
    edges : table, path, list of pairs, SciPy matrix or NetworkX graph, optional
        A table has ``source`` and ``target``, and may have ``weight`` and ``time``. A matrix follows the table's rows
        (a panel's units, sorted). An edge that is listed twice or both ways round counts once, and self-loops are left
        out. In a panel, an edge belongs to the first period at or after its time, or to all if it has none.
    hyperedges : table, path or list of groups, optional
        A table has a line for each member of each group: ``hyperedge`` and ``node``.
    features : SciPy matrix, array or frame, optional
        Many further numbers per node, such as word counts. A frame is matched by label, and a matrix as for ``edges``.
    directed : bool, optional
        Whether a source reaches its target and not the other way round. Default: only for a directed NetworkX graph.

    Examples
    --------
    >>> import pandas as pd, elsewise as ew
    >>> frame = pd.DataFrame({"sent": [1, 0, 0, 1], "spend": [9, 4, 0, 7]}, index=["ann", "bo", "cy", "di"])
    >>> data = ew.CausalData(frame, treatment="sent", outcome="spend", covariates=[])
    >>> ew.NetworkData(data, [("ann", "bo"), ("bo", "ann"), ("bo", "cy")])
    NetworkData(4 nodes; 2 edges)
    """

    __slots__ = ("_data", "_graph", "_notes")

    def __init__(
        self,
        data: CausalData | PanelData,
        edges: Any = None,
        hyperedges: Any = None,
        *,
        features: Any = None,
        directed: bool | None = None,
    ) -> None:
        if not isinstance(data, CausalData | PanelData):
            raise DataError(
                f"NetworkData wraps CausalData or PanelData, not a {type(data).__name__}. Give roles first."
            )
        if edges is None and hyperedges is None:
            raise DataError("NetworkData needs edges or hyperedges.")
        fields = _table_nodes(data.sample) if isinstance(data, CausalData) else _panel_nodes(data)
        index, times = fields["index"], fields["times"]
        nodes, is_networkx = index[fields["position"]], hasattr(edges, "is_directed")
        directed = bool(is_networkx and edges.is_directed() if directed is None else directed)
        reader, links, dated = EdgeReader(nodes, directed, times), None, list[Matrix]()
        if is_networkx:
            locate([pd.Series(list(edges))], nodes, "edges")
        if edges is not None:
            links, dated = reader.links(edge_table(edges, index, "time" if times is None else str(times.name)))
        if dated and hyperedges is not None:
            raise DataError("Hyperedges have no times, so they cannot go with dated edges. Give one or the other.")
        self._graph = Graph(
            **fields,
            edges=None if links is None else SparseParts.of(links),
            dated_edges=tuple(map(SparseParts.of, dated)),
            hyperedges=None if hyperedges is None else SparseParts.of(reader.groups(hyperedges)),
            sparse_features=None
            if features is None
            else SparseParts.of(_features(features, index)[fields["position"]]),
            directed=directed,
        )
        self._data, self._notes = data, tuple(reader.notes)

    @property
    def data(self) -> Any:
        """The `CausalData` or `PanelData`."""
        return self._data

    @property
    def graph(self) -> Graph:
        """The encoded nodes and links that estimators work on."""
        return self._graph

    @property
    def notes(self) -> tuple[str, ...]:
        """Which edges were left out, and why."""
        return self._notes

    def __len__(self) -> int:
        return len(self._graph)

    def __repr__(self) -> str:
        graph = self._graph
        parts = [f"{len(graph):,} nodes"]
        parts += [f"{len(graph.edges.values) // (2 - graph.directed):,} edges"] if graph.edges else []
        parts += [f"{graph.hyperedges.width:,} hyperedges"] if graph.hyperedges else []
        parts += [f"{graph.sparse_features.width:,} features"] if graph.sparse_features else []
        parts += [f"{len(graph.times):,} periods"] if graph.times is not None else []
        return f"NetworkData({'; '.join(parts)})"


def _table_nodes(sample: Sample) -> dict[str, Any]:
    index, encoder, left_out = sample.index, sample.schema.encoder, sample.left_out
    if not index.is_unique:
        repeated = index[index.duplicated()].unique().tolist()
        raise DataError(
            f"The table's index names the nodes, and it repeats {listing(repeated, 5)}. "
            "Give each node one row. Rows over time go in a PanelData."
        )
    others = np.setdiff1d(np.arange(len(index)), sample.position)
    x = np.tile(np.array([column.typical for column in encoder.columns]), (len(others), 1))
    x[np.searchsorted(others, left_out.position)] = left_out.x
    order = np.argsort(pd.util.hash_pandas_object(index[others], index=False).to_numpy())
    t, y = (
        np.concatenate([values, np.full((len(others), *values.shape[1:]), np.nan)]) for values in (sample.t, sample.y)
    )
    x, position = (
        np.vstack([sample.x, x[order]]) if len(others) else sample.x,
        np.append(sample.position, others[order]),
    )
    return {"x": x, "t": t, "y": y, "encoder": encoder, "position": position, "index": index, "times": None}


def _panel_nodes(panel: PanelData) -> dict[str, Any]:
    order = sorted(range(len(panel.units)), key=lambda at: (isinstance(panel.units[at], str), panel.units[at]))
    return {
        "x": panel.x,
        "t": panel.t[:, :, 0],
        "y": panel.y,
        "encoder": panel.encoder,
        "position": np.argsort(order),
        "index": panel.units[order],
        "times": panel.times,
    }


def _features(features: Any, index: pd.Index) -> Matrix:
    """In the order of ``index``."""
    lines: Any = slice(None)
    if isinstance(features, pd.DataFrame):
        if not features.index.is_unique or (lines := features.index.get_indexer(index)).min() < 0:
            raise DataError("The features need one line for each node. Give them the table's own index.")
        features = features.sparse.to_coo() if hasattr(features, "sparse") else features.to_numpy()
    try:
        matrix = tidy(sparse.csr_array(features, dtype=float, copy=True)[lines])
    except (TypeError, ValueError) as error:
        raise DataError(
            f"The features must be a matrix of numbers ({error}). Make other columns covariates."
        ) from error
    if matrix.ndim != 2 or matrix.shape[0] != len(index):
        raise DataError(f"The features have the shape {matrix.shape}. Give them a line per node: {len(index):,}.")
    if not np.isfinite(matrix.data).all():
        entries = matrix.tocoo()
        at = (~np.isfinite(entries.data)).argmax()
        raise DataError(
            f"Feature {entries.col[at]} of node {index[entries.row[at]]} is missing or infinite. Fill it in."
        )
    return matrix
