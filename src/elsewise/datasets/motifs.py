"""Simulated graphs in which it is known why a node or a graph has its class, and what a sensitive value does."""

from dataclasses import dataclass
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd

from elsewise.core.arrays import Array
from elsewise.core.data import CausalData
from elsewise.core.errors import require_between, require_choice
from elsewise.core.network import NetworkData
from elsewise.datasets.simulators import generator

BLOCK = 10
LINKED_ABOVE = 0.4
HOMOPHILY = 0.01


def motif_graph(design: str = "tree_cycles", *, random_state: int = 0) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Nodes with a ``role``, and edges: small shapes hung on a base graph, as by Ying et al. (2019).

    "ba_shapes" has 80 houses on a preferential-attachment graph, "tree_cycles" 60 rings of six on a binary tree, and
    "tree_grid" 80 grids of nine on the same tree. Some random edges are added to each.
    """
    designs = {
        "ba_shapes": (nx.house_graph(), ["floor", "floor", "eaves", "eaves", "roof"], 2, 80, 0.01),
        "tree_cycles": (nx.cycle_graph(6), ["cycle"] * 6, 0, 60, 0.01),
        "tree_grid": (nx.convert_node_labels_to_integers(nx.grid_2d_graph(3, 3)), ["grid"] * 9, 0, 80, 0.1),
    }
    require_choice("design", design, designs)
    (shape, shape_roles, hook, n_shapes, noise), rng = designs[design], generator(2, random_state)
    graph = nx.barabasi_albert_graph(300, 5, random_state) if design == "ba_shapes" else nx.balanced_tree(2, 8)
    n_base = len(graph)
    for number in range(n_shapes):
        first, anchor = len(graph), number * (n_base // n_shapes)
        graph.add_edges_from([*((first + a, first + b) for a, b in shape.edges), (first + hook, anchor)])
        if design == "tree_cycles" and rng.random() < 0.5:
            graph.add_edge(first + int(rng.integers(1, 4)), anchor + int(rng.integers(1, 4)))
    wanted = int(graph.number_of_edges() * (1 + noise))
    while graph.number_of_edges() < wanted:
        graph.add_edge(*rng.choice(len(graph), 2, replace=False).tolist())
    roles = ["base" if design == "ba_shapes" else "tree"] * n_base + shape_roles * n_shapes
    return pd.DataFrame({"role": roles}), nx.to_pandas_edgelist(graph)


def community_graphs(n: int = 10_000, *, random_state: int = 0) -> list[nx.Graph]:
    """Graphs of two random blocks of ten nodes, after Ma et al. (2022). ``label`` says whether the first is dense.

    The second block's density rises with the graph's ``s``, and falls as the first's rises. Nodes have their ``block``
    and a ``score`` of pure noise.
    """
    rng = generator(n, random_state)
    s, first = rng.integers(10, size=n), rng.random(n)
    second = 0.15 + 0.085 * (s + rng.random(n)) - 0.15 * first
    pairs = np.transpose(np.triu_indices(BLOCK, 1))
    linked = rng.random((n, 2, len(pairs))) < np.column_stack([first, second])[:, :, None]
    counts, graphs = linked[:, 0].sum(axis=1), []
    for k, label in enumerate(counts >= counts.mean()):
        graphs.append(graph := nx.Graph(label="dense" if label else "sparse", s=int(s[k])))
        scores = enumerate(rng.normal(size=2 * BLOCK).tolist())
        graph.add_nodes_from((node, {"block": "AB"[node // BLOCK], "score": score}) for node, score in scores)
        graph.add_edges_from([*pairs[linked[k, 0]].tolist(), *(BLOCK + pairs[linked[k, 1]]).tolist()])
    return graphs


@dataclass(frozen=True, eq=False, repr=False)
class BiasedNetwork:
    """A network whose features and edges can be made again, exactly, under any sensitive values."""

    sensitive: Array
    traits: Array
    shift: Array
    merit: Array
    pairs: Array
    likeness: Array
    bias: float

    def tables(self, sensitive: Any = None) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The nodes (``x1`` and on, ``sensitive`` and ``label``) and the edges, as they are or as they would be."""
        s = self.sensitive if sensitive is None else np.broadcast_to(sensitive, self.sensitive.shape).astype(int)
        ends = self.pairs[self.likeness + HOMOPHILY * (s[self.pairs[:, 0]] == s[self.pairs[:, 1]]) >= LINKED_ABOVE]
        around = s + np.bincount(ends.ravel(), s[ends[:, ::-1]].ravel(), len(s))
        score = self.merit + self.bias * around / (1 + np.bincount(ends.ravel(), minlength=len(s)))
        nodes = pd.DataFrame(self.traits + s[:, None] * self.shift).rename(columns=lambda j: f"x{j + 1}")
        nodes = nodes.assign(sensitive=s, label=(score > score.mean()).astype(int))
        return nodes, pd.DataFrame(ends, columns=["source", "target"])

    def data(self, unlabelled: Any = ()) -> NetworkData:
        """With the sensitive value as the treatment, and without the labels of the nodes ``unlabelled``."""
        nodes, edges = self.tables()
        nodes["label"] = nodes.label.mask(nodes.index.isin(unlabelled))
        features = list(nodes.columns[:-2])
        return NetworkData(CausalData(nodes, treatment="sensitive", outcome="label", covariates=features), edges)


def biased_network(n: int = 2000, *, bias: float = 15.0, random_state: int = 0) -> BiasedNetwork:
    """Like people link, and a label leans by ``bias`` on the sensitive values around a node, after Ma et al. (2022).

    Half of a node's 50 traits are seen, shifted by its sensitive value. ``n`` is at most 20,000.
    """
    rng = generator(n, random_state)
    require_between("n", n, 2, 20_000)
    traits, sensitive = rng.normal(size=(n, 50)), (rng.random(n) < 0.4).astype(int)
    unit, parts = traits / np.linalg.norm(traits, axis=1, keepdims=True), []
    for first in range(0, n, 500):
        close = np.triu(unit[first : first + 500] @ unit.T >= LINKED_ABOVE - HOMOPHILY, first + 1)
        parts.append(np.argwhere(close) + np.array([first, 0]))
    pairs, shift, merit = np.vstack(parts), rng.normal(size=25), traits @ rng.normal(size=50)
    likeness = np.sum(unit[pairs[:, 0]] * unit[pairs[:, 1]], axis=1)
    return BiasedNetwork(sensitive, traits[:, :25], shift, merit, pairs, likeness, bias)
