"""Random models whose truth is known exactly."""

from itertools import combinations, product

import numpy as np
import pandas as pd

from elsewise.structure import CausalGraph


def random_graph(rng, size, density=0.45, hidden=0.2):
    """Binary-model skeletons: each hidden cause is a latent node with two children."""
    names = [f"v{k}" for k in range(size)]
    edges = [pair for pair in combinations(names, 2) if rng.random() < density]
    tied = [pair for pair in combinations(names, 2) if rng.random() < hidden][:6]
    edges += [(f"u{k}", name) for k, pair in enumerate(tied) for name in pair]
    return CausalGraph(edges, nodes=names, latent=[f"u{k}" for k in range(len(tied))])


def measured(graph):
    return sorted(set(graph.nodes) - graph.latent)


class BinaryWorld:
    """Strictly positive tables for every node of a graph, and any distribution by enumeration."""

    def __init__(self, graph, rng):
        self.graph, self.states = graph, np.array(list(product([0, 1], repeat=len(graph.nodes))))
        self.chances = {node: self.draw(node, rng) for node in graph.nodes}

    def draw(self, node, rng):
        parents = [self.graph.nodes.index(parent) for parent in sorted(self.graph.parents(node))]
        yes = rng.uniform(0.05, 0.95, 2 ** len(parents))[self.states[:, parents] @ 2 ** np.arange(len(parents))]
        return np.where(self.states[:, self.graph.nodes.index(node)], yes, 1 - yes)

    def table(self, randomised=()):
        """Each measured state with its probability ``p``, when some nodes are set by coin tosses."""
        p = np.prod([chance for node, chance in self.chances.items() if node not in randomised], axis=0)
        frame = pd.DataFrame(self.states, columns=self.graph.nodes).assign(p=p)
        return frame.groupby(measured(self.graph), as_index=False).p.sum()

    def truth(self, outcome, do, given=None):
        table, fixed = self.table(do), do | (given or {})
        mass = table[(table[list(fixed)] == pd.Series(fixed)).all(axis=1)].groupby(sorted(outcome)).p.sum()
        return mass / mass.sum()


def random_question(rng, graph):
    """Treatments, outcomes and conditions, the first mostly before the second."""
    names = measured(graph)
    counts = np.cumsum([1 + (rng.random() < 0.25), 1 + (rng.random() < 0.15), rng.random() < 0.25])
    picked = [names[k] for k in rng.permutation(len(names))]
    asked = sorted(picked[: counts[1]]) if rng.random() < 0.9 else picked[: counts[1]]
    return asked[: counts[0]], asked[counts[0] :], picked[counts[1] : counts[2]]


def linear_table(rng, size, n, degree=3, uniform=False):
    """A standardised table from a random linear DAG, and that DAG. Names and variances say nothing of the order."""
    weights = np.triu(rng.random((size, size)) < degree / (size - 1), 1) * rng.uniform(0.5, 1.5, (size, size))
    weights *= rng.choice([-1, 1], (size, size))
    noise = rng.uniform(-1, 1, (n, size)) if uniform else rng.normal(size=(n, size))
    values = noise @ np.linalg.inv(np.eye(size) - weights)
    names = [f"x{k:03}" for k in rng.permutation(size)]
    frame = pd.DataFrame((values - values.mean(axis=0)) / values.std(axis=0), columns=names)
    return frame[sorted(names)], CausalGraph([(names[i], names[j]) for i, j in np.argwhere(weights)], nodes=names)
