"""From edge lists, matrices, NetworkX graphs and hyperedge tables to sparse matrices over known nodes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from elsewise.core.arrays import Array
from elsewise.core.cells import fold, label_key, plain_label, read_labels, require_numbers
from elsewise.core.errors import DataError, listing
from elsewise.core.reading import find_column, read_table
from elsewise.core.times import read_times

Matrix = Any
ENDS = [("source", "target"), ("from", "to")]
MOST_PROJECTED_PAIRS = 200_000_000
ALWAYS = -1


def edge_table(edges: Any, labels: pd.Index, time: str = "time") -> pd.DataFrame:
    """Any form of edges as a frame of ``source``, ``target`` and, if given, ``weight`` and ``time``.

    ``labels`` name the lines and columns of a matrix.
    """
    if sparse.issparse(edges) or (isinstance(edges, np.ndarray) and edges.shape == (len(labels), len(labels))):
        if edges.shape != (len(labels), len(labels)):
            raise DataError(
                f"The matrix of edges is {edges.shape}. Give it a line and a column per node: {len(labels):,}."
            )
        entries = sparse.coo_array(edges)
        return pd.DataFrame({"source": labels[entries.row], "target": labels[entries.col], "weight": entries.data})
    if hasattr(edges, "is_directed"):
        lines = [
            (a, b, known.get("weight", 1), known.get(time, known.get("time"))) for a, b, known in edges.edges(data=True)
        ]
        return pd.DataFrame(lines, columns=["source", "target", "weight", "time"])
    if isinstance(edges, list | tuple | np.ndarray):
        frame = pd.DataFrame(edges) if len(edges) else pd.DataFrame(columns=[0, 1])
        if frame.shape[1] not in (2, 3):
            raise DataError("A list of edges holds (source, target) or (source, target, weight). Check its shape.")
        return frame.set_axis(["source", "target", "weight"][: frame.shape[1]], axis=1)
    frame = read_table(edges, [name for pair in ENDS for name in pair])
    present = set(map(fold, frame.columns))
    ends = next((pair for pair in ENDS if present.issuperset(pair)), None)
    if ends is None:
        raise DataError(
            f"The edges have the columns {listing(frame.columns)}. Name the two that hold nodes 'source' and 'target'."
        )
    optional = [("weight", "weight"), ("time", "time"), ("time", time)]
    names = dict(zip(ENDS[0], ends, strict=True)) | {role: name for role, name in optional if fold(name) in present}
    return pd.DataFrame({role: find_column(frame, name).array for role, name in names.items()})


def match_labels(cells: pd.Series, nodes: pd.Index) -> tuple[Array, list[Any]]:
    """Each cell's position among ``nodes`` (-1 if it is empty or unknown), and the unknown labels."""
    codes, distinct = pd.factorize(cells)
    found = nodes.get_indexer(distinct)
    if len(lost := np.flatnonzero(found < 0)):
        # Files hold every label as text, and people vary its case. A spelling that fits two nodes fits neither.
        spelled, labels = read_labels(pd.Series(distinct[lost], name=cells.name), exact=True)
        places = np.full(len(labels), -1)
        for key in (lambda label: str(plain_label(label)), label_key):
            if (places < 0).any():
                known = pd.Series(np.arange(len(nodes)), list(map(key, nodes.tolist())))
                known = known[~known.index.duplicated(keep=False)].reindex(list(map(key, labels)), fill_value=-1)
                places = np.where(places < 0, known, places)
        found[lost] = np.append(places, -1)[spelled]
        return np.append(found, -1)[codes], [labels[code] for code in np.flatnonzero(places < 0)]
    return np.append(found, -1)[codes], []


def locate(columns: Sequence[pd.Series], nodes: pd.Index, what: str) -> list[Array]:
    """`match_labels` for each column, where an unknown label is an error."""
    matches = [match_labels(cells, nodes) for cells in columns]
    if unknown := list(dict.fromkeys(label for _, labels in matches for label in labels)):
        raise DataError(
            f"The {what} name {len(unknown):,} nodes that the table lacks: {listing(unknown, 8)}. Its nodes are "
            f"{listing(nodes[:3].tolist())} and so on. Index the table by the column that names them (--node on the "
            f"command line), add the absent rows, or remove those {what}."
        )
    return [positions for positions, _ in matches]


@dataclass
class EdgeReader:
    """Reads links among ``nodes``, noting each thing that it sets aside. ``times`` are a panel's periods."""

    nodes: pd.Index
    directed: bool
    times: pd.Index | None = None
    notes: list[str] = field(default_factory=list)

    def links(self, table: pd.DataFrame) -> tuple[Matrix, list[Matrix]]:
        """The links of all times pooled; and those of each period, if there are periods and the edges have times."""
        source, target = locate([table.source, table.target], self.nodes, "edges")
        filled = _whole_lines("edges", {"source": source, "target": target})
        weights = self._weights(table, filled)
        if loops := np.sum(filled & (source == target)):
            self.notes.append(f"{loops:,} edges from a node to itself were left out.")
        kept = np.flatnonzero(filled & (source != target) & (weights > 0))
        stamps, moments = read_times(table.time) if "time" in table else (np.full(len(table), ALWAYS), pd.Index([]))
        source, target, stamps, weights = self._once(source[kept], target[kept], stamps[kept], weights[kept])
        plain = bool((weights == 1).all())

        def matrix(rows: Any) -> Matrix:
            links = sparse.csr_array((weights[rows], (target[rows], source[rows])), shape=(len(self.nodes),) * 2)
            links = links if self.directed else links + links.T
            return tidy(links.sign() if plain else links)

        if self.times is None or not len(moments):
            return matrix(slice(None)), []
        periods = self._periods(stamps, moments)
        each = [matrix((periods == period) | (periods == ALWAYS)) for period in range(len(self.times))]
        return matrix(periods < len(self.times)), each

    def groups(self, hyperedges: Any) -> Matrix:
        """A line per node and a column per distinct group of two or more, in an order that owes nothing to labels."""
        if isinstance(hyperedges, list | tuple):
            hyperedges = pd.Series(list(map(list, hyperedges)), name="node").explode().dropna()
            hyperedges = hyperedges.rename_axis("hyperedge").reset_index()
        table = read_table(hyperedges, ["hyperedge", "node"])
        group = read_labels(find_column(table, "hyperedge"), exact=True)[0]
        (node,) = locate([find_column(table, "node")], self.nodes, "hyperedges")
        filled = _whole_lines("hyperedges", {"hyperedge": group, "node": node})
        shape = (len(self.nodes), group.max(initial=-1) + 1)
        return distinct_groups(sparse.csc_array((np.ones(filled.sum()), (node[filled], group[filled])), shape=shape))

    def _weights(self, table: pd.DataFrame, filled: Array) -> Array:
        weights = require_numbers(table.weight, "the edges' weight") if "weight" in table else np.ones(len(table))
        if (bad := filled & ~(weights >= 0)).any():
            first = table.iloc[bad.argmax()]
            raise DataError(
                f"Column 'weight' is missing or negative in {bad.sum():,} edges (first: {first.source} to "
                f"{first.target}). Give every edge a weight of 0 or more."
            )
        return weights

    def _once(self, source: Array, target: Array, stamps: Array, weights: Array) -> list[Array]:
        """Each edge once per time, however often and whichever way round it is listed."""
        if not self.directed:
            source, target = np.minimum(source, target), np.maximum(source, target)
        pairs = source.astype(np.int64) * len(self.nodes) + target
        order = np.lexsort((stamps, pairs)) if stamps.max(initial=ALWAYS) > ALWAYS else np.argsort(pairs)
        source, target, stamps, weights, pairs = (values[order] for values in (source, target, stamps, weights, pairs))
        again = (np.diff(pairs, prepend=-1) == 0) & (np.diff(stamps, prepend=0) == 0)
        repeats = np.flatnonzero(again)
        if len(clashes := repeats[~np.isclose(weights[repeats], weights[repeats - 1], rtol=1e-9, atol=0)]):
            at = clashes[0]
            raise DataError(
                f"The edge between {listing(self.nodes[[source[at], target[at]]].tolist())} is listed with the weights "
                f"{weights[at - 1]:g} and {weights[at]:g}. Combine them into one"
                + ("." if self.directed else ", or set directed if each direction has its own.")
            )
        return [values[~again] for values in (source, target, stamps, weights)]

    def _periods(self, stamps: Array, moments: pd.Index) -> Array:
        """The first period at or after each stamp, so that no period sees a link from its future."""
        assert self.times is not None
        if isinstance(moments, pd.DatetimeIndex) != isinstance(self.times, pd.DatetimeIndex):
            raise DataError(f"Only one of the edges' times and {self.times.name!r} holds dates. Write both alike.")
        periods = np.append(np.searchsorted(self.times.to_numpy(), moments.to_numpy()), ALWAYS)[stamps]
        if late := np.sum(periods == len(self.times)):
            self.notes.append(f"{late:,} edges are dated after the last period and were left out.")
        return periods


def tidy(matrix: Matrix) -> Matrix:
    """CSR with sorted entries and no stored zeros, so that equal matrices are summed in the same order."""
    matrix = sparse.csr_array(matrix, dtype=float)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return matrix


def distinct_groups(incidence: Matrix) -> Matrix:
    members = tidy(incidence.T).sign()
    members = members[np.diff(members.indptr) > 1]
    marks = pd.util.hash_array(members.indices.astype(np.int64) + 1)
    return tidy(members[np.unique(np.add.reduceat(marks, members.indptr[:-1]), return_index=True)[1]].T)


def pairs_as_groups(links: Matrix) -> Matrix:
    pairs = sparse.triu(links + links.T).tocoo()
    members = np.append(pairs.row, pairs.col), np.tile(np.arange(pairs.nnz), 2)
    return sparse.csr_array((np.ones(2 * pairs.nnz), members), shape=(links.shape[0], pairs.nnz))


def projection(incidence: Matrix) -> Matrix:
    """A link of weight 1 between any two nodes that share a group."""
    sizes = incidence.sum(axis=0)
    if sizes @ sizes > MOST_PROJECTED_PAIRS:
        raise DataError(
            f"The hyperedges (the largest has {sizes.max():,.0f} nodes) hold more than {MOST_PROJECTED_PAIRS:,} pairs, "
            "too many to turn into edges. Remove the largest, or use HyperSCI."
        )
    shared = incidence @ incidence.T
    return tidy(shared - sparse.diags_array(shared.diagonal())).sign()


def _whole_lines(what: str, columns: dict[str, Array]) -> Array:
    """The lines that are not blank. One that is half filled is an error."""
    first, second = (codes >= 0 for codes in columns.values())
    if (half := first != second).any():
        raise DataError(
            f"{half.sum():,} lines of the {what} lack one of {listing(columns)} (first: line {half.argmax() + 1}). "
            "Fill them in or remove them. A node without links needs no line."
        )
    return first
