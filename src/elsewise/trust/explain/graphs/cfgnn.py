"""Explain a node's class by the fewest edges whose deletion changes it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import networkx as nx
import numpy as np
import pandas as pd

from elsewise.core.arrays import Array
from elsewise.core.cells import require_numbers
from elsewise.core.errors import DataError, SettingError, require_between, require_count
from elsewise.core.links import Matrix, locate
from elsewise.core.reading import find_column
from elsewise.core.terminal import Printable
from elsewise.core.threads import parallel_map
from elsewise.engines.nn.graphs import Edges
from elsewise.trust.explain.graphs.deletions import Surroundings
from elsewise.trust.explain.graphs.drawing import MOST_NODES_NAMED, changes_plot
from elsewise.trust.explain.graphs.nodes import NodeModel, NodeTable, call

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False, eq=False)
class EdgeExplanations(Printable):
    """``deletions`` has the ``source`` and ``target`` of each edge to delete, indexed by the node that it explains.

    ``nodes`` has a row per node: whether a way was ``found``, the class ``before`` and ``after``, its ``size``, and the
    number of edges that were ``candidates``.
    """

    nodes: pd.DataFrame
    deletions: pd.DataFrame
    _labels: pd.Index
    _adjacency: Matrix

    def metrics(self) -> pd.Series:
        """``fidelity`` is the share of nodes whose class stayed, so lower is better. The rest are over the others."""
        found = self.nodes[self.nodes.found]
        sparsity = (1 - found["size"] / found.candidates).mean()
        return pd.Series({"fidelity": 1 - self.nodes.found.mean(), "size": found["size"].mean(), "sparsity": sparsity})

    def plot(self, node: Any = None) -> "Figure":
        """The surroundings of ``node``, with the edges to delete. Default: the first node that has some."""
        node = self.nodes.found.idxmax() if node is None else node
        if node not in self.nodes.index:
            raise SettingError(f"Node {node!r} was not among those explained. Pass it to explain first.")
        line, deleted = self.nodes.loc[node], self.deletions[self.deletions.index == node].to_numpy().tolist()
        shown = np.unique(self._labels.get_indexer([node, *(end for edge in deleted for end in edge)]))
        for _ in range(3):
            fresh = np.setdiff1d(self._adjacency[shown].indices, shown)
            shown = np.append(shown, fresh[: max(MOST_NODES_NAMED * 2 // 3 - len(shown), 0)])
        graph = nx.from_numpy_array(self._adjacency[shown][:, shown].toarray(), nodelist=self._labels[shown].tolist())
        verdict = f"{line.before} becomes {line.after}" if line.found else f"no deletion found to change {line.before}"
        return changes_plot(graph, deleted, [], {}, f"Node {node}: {verdict}", node)

    def __repr__(self) -> str:
        count = self.nodes.found.sum()
        mean = f", {self.metrics()['size']:.2f} edges on average" if count else ""
        return f"Found deletions for {count:,} of {len(self.nodes):,} nodes{mean}.\n{self.nodes}"


class CFGNNExplainer:
    """The fewest edge deletions that change a graph network's class for a node.

    A mask over the nearby edges is learned by gradient, and the smallest thresholded mask that changes the class is
    kept. Edges that are not needed are then restored, and small sets of the likeliest edges are tried outright. Every
    answer is checked on the whole graph, and no edge of it can be spared.

    Parameters
    ----------
    model : fitted NodeClassifier, or function
        A JAX function takes the nodes' ``features`` as a matrix, and edges with the arrays ``senders``, ``receivers``
        and ``weights``. It returns a logit per node and class. Each edge comes in both directions, and a weight of 0
        must mean no edge.
    nodes, edges
        The graph, as for `NodeClassifier.fit`.
    hops, features, node
        For a function: its number of layers, its columns in order, and the column that names the nodes.
    n_steps : int, default 60
        Steps of the mask.
    beta : float, default 0.5
        The price of a deletion, as a share of what the most telling edge would gain.
    n_trials : int, default 64
        Sets that are tried outright, of each size up to 4.

    Assumptions
    -----------
    It explains the model, and says nothing of what losing those links would do in the world.

    References
    ----------
    Lucic, ter Hoeve, Tolomei, de Rijke and Silvestri (2022), AISTATS.

    Examples
    --------
    >>> from elsewise.datasets import motif_graph
    >>> from elsewise.trust import NodeClassifier
    >>> nodes, edges = motif_graph("tree_cycles")
    >>> model = NodeClassifier().fit(nodes, edges, label="role")
    >>> found = CFGNNExplainer(model, nodes, edges).explain([600])
    >>> found.nodes.loc[600, ["before", "after"]].tolist(), len(found.deletions)
    (['cycle', 'tree'], 1)
    """

    def __init__(
        self,
        model: Any,
        nodes: Any,
        edges: Any,
        *,
        hops: int | None = None,
        features: Sequence[str] = (),
        node: str | None = None,
        n_steps: int = 60,
        beta: float = 0.5,
        n_trials: int = 64,
    ) -> None:
        require_count("n_steps", n_steps, 0)
        require_count("n_trials", n_trials, 0)
        require_between("beta", beta, 0, 1)
        self._settings = n_steps, beta, n_trials
        if isinstance(model, NodeModel):
            self._table = NodeTable.read(nodes, edges, node or model.node, model.encoder.names)
            self._model, self._hops, self._x = model.network, model.depth, model.design(self._table.frame)
        elif callable(model) and hops is not None:
            require_count("hops", hops)
            self._table = NodeTable.read(nodes, edges, node, features)
            columns = [require_numbers(find_column(self._table.frame, name), "a feature") for name in features]
            self._model, self._hops = model, hops
            self._x = np.array(columns, np.float32).reshape(len(columns), len(self._table.frame)).T
        else:
            raise SettingError(
                "model must be what NodeClassifier().fit returns, or a JAX function given with its hops."
            )
        self._edges = Edges.of(self._table.adjacency)
        self._logits = np.asarray(call(self._model, self._x, self._edges))
        if self._logits.shape[:-1] != (len(self._x),) or self._logits.shape[1] < 2 or np.isnan(self._logits).any():
            raise DataError(
                f"The model must give each of the {len(self._x):,} nodes a logit for each of two or more classes, and "
                f"no NaN. It gave the shape {self._logits.shape}, with {np.isnan(self._logits).sum():,} NaN."
            )
        self._classes = model.classes if isinstance(model, NodeModel) else tuple(range(self._logits.shape[1]))

    def explain(self, nodes: Any, *, max_deletions: int | None = None) -> EdgeExplanations:
        """Explain one node, or a list of them. One that needs more than ``max_deletions`` counts as not found."""
        if max_deletions is not None:
            require_count("max_deletions", max_deletions)
        labels = self._table.frame.index
        asked = pd.Series(list(nodes) if pd.api.types.is_list_like(nodes) else [nodes], dtype=object)
        positions = pd.unique(locate([asked], labels, "nodes to explain")[0])
        if not len(positions) or positions.min() < 0:
            raise SettingError("Name at least one node to explain, and leave none blank.")
        answers = parallel_map(lambda node: self._explain(node, max_deletions), positions, "Explaining nodes")
        lines, ends = zip(*answers, strict=True)
        source, target = np.vstack(ends).T
        explained = labels[np.repeat(positions, list(map(len, ends)))]
        deletions = pd.DataFrame({"source": labels[source], "target": labels[target]}, explained)
        return EdgeExplanations(pd.DataFrame(lines, labels[positions]), deletions, labels, self._table.adjacency)

    def _explain(self, node: int, most: int | None) -> tuple[dict[str, Any], Array]:
        adjacency, before = self._table.adjacency, int(self._logits[node].argmax())
        near = Surroundings.of(self._model, self._x, adjacency, node, self._hops, before)
        lead = self._logits[node, before] - np.delete(self._logits[node], before).max()
        if not np.isclose(near.margins([()])[0], lead, rtol=1e-3, atol=1e-3):
            raise SettingError(
                f"The model's output for a node depends on more than its {self._hops} nearest hops. Raise hops, and "
                "have the model read nodes only from its arguments, whose order and number change."
            )
        ends = near.ends[near.search(*self._settings)]
        after = self._class_without(ends, node) if 0 < len(ends) <= (most or len(ends)) else before
        ends = ends if after != before else ends[:0]
        line = {"found": after != before, "before": self._classes[before], "after": self._classes[after]}
        return line | {"size": len(ends), "candidates": len(near.ends)}, ends

    def _class_without(self, ends: Array, node: int) -> int:
        adjacency, weights = self._table.adjacency, self._edges.weights.copy()
        for receiver, sender in np.vstack([ends, ends[:, ::-1]]):
            first, last = adjacency.indptr[receiver : receiver + 2]
            weights[first + np.searchsorted(adjacency.indices[first:last], sender)] = 0
        return int(np.asarray(call(self._model, self._x, self._edges._replace(weights=weights)))[node].argmax())
