"""Say in words why a unit's value is high or low, and take corrections."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from elsewise.core import plots
from elsewise.core.arrays import Array
from elsewise.core.errors import DataError, NotIdentifiedError, SettingError, listing, require_choice
from elsewise.core.reading import read_table
from elsewise.core.results import Measure
from elsewise.core.terminal import Printable
from elsewise.structure.discovery.base import DiscoveryMethod
from elsewise.structure.discovery.knowledge import Knowledge, edge_pairs
from elsewise.structure.graph.causal_graph import CausalGraph, as_graph
from elsewise.structure.scm.mechanisms import Additive, Discrete
from elsewise.structure.scm.model import StructuralModel, World

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Pair = tuple[str, str]
NEGLIGIBLE = 1e-9


@dataclass(frozen=True, repr=False, eq=False)
class Explanation(Printable):
    """Why ``node`` is in its ``state``, a ``gap`` away from its mean. ``str`` gives the words.

    ``contributions`` says how far each parent moved it, the largest first, and ``causes`` explains each parent in turn.
    """

    node: str
    state: str
    gap: float
    contributions: dict[str, float] = field(default_factory=dict)
    causes: dict[str, "Explanation"] = field(default_factory=dict)

    @property
    def unexplained(self) -> float:
        return self.gap - sum(self.contributions.values())

    def summary(self) -> pd.DataFrame:
        """A row per edge: the ``node``, its ``cause``, and the ``contribution`` in the node's units."""
        rows = [(each.node, *part) for each in self._walk() for part in each.contributions.items()]
        return pd.DataFrame(rows, columns=["node", "cause", "contribution"])

    def plot(self) -> "Figure":
        parts = {f"{name} is {self.causes[name].state}": Measure(size) for name, size in self.contributions.items()}
        return plots.interval_plot(
            parts | {"Unexplained": Measure(self.unexplained)}, f"Moves {self.node} from its mean by"
        )

    def __repr__(self) -> str:
        return "\n".join(each._sentence() for each in self._walk() if each.causes or each is self)

    def _walk(self) -> Iterator["Explanation"]:
        queue, seen = [self], {self.node}
        for each in queue:
            yield each
            queue += [cause for name, cause in each.causes.items() if name not in seen]
            seen.update(each.causes)

    def _sentence(self) -> str:
        def clauses(sign: int) -> list[str]:
            names = [name for name, size in self.contributions.items() if sign * size / self.gap > NEGLIGIBLE]
            return [f"{name} is {self.causes[name].state}" for name in names]

        because, although = (clauses(1), clauses(-1)) if self.gap else ([], [])
        text = f"{self.node} is {self.state}"
        if not because:
            text += " for reasons outside the model"
        else:
            text += f"{' mostly' * (len(because + although) > 1)} because {' and also because '.join(because)}"
        text += f", although {' and '.join(although)}" * bool(although)
        return f"{text} ({self.gap:+.3g} from its mean, with {self.unexplained:+.3g} unexplained)."


@dataclass(frozen=True, eq=False)
class StructuralExplainer:
    """Explains a unit's value by its causes, and theirs in turn. Each correction returns a new, refitted explainer.

    A parent's contribution is the change in the node's expected value when that parent goes from its mean to the
    unit's own value. For a parent with levels, the start is the population's mix of them.

    Parameters
    ----------
    graph : CausalGraph, its text, or a discovery method such as ``BOSS()``
        A method learns the graph again under each correction.
    table : path or table
        The population, which gives the mechanisms and the means.
    mechanisms : {"linear", "auto", "boosted"}, default "linear"

    Assumptions
    -----------
    The graph is right, and has no hidden common causes or undecided edges among the causes being explained.

    References
    ----------
    Our reading of Zecevic, Dhami, Rothkopf and Kersting, arXiv:2110.02395.

    Examples
    --------
    >>> import numpy as np, pandas as pd
    >>> from elsewise.structure import StructuralExplainer
    >>> age, diet, luck = np.random.default_rng(0).normal(size=(3, 2000))
    >>> table = pd.DataFrame({"age": age, "diet": diet, "health": diet - 2 * age + luck})
    >>> explainer = StructuralExplainer("diet -> health", table).require("age", "health")
    >>> explainer.explain({"age": 2, "diet": 1, "health": -3}, "health")  # doctest: +ELLIPSIS
    health is low mostly because age is high, although diet is high (...).
    """

    graph: Any
    table: Any = field(repr=False)
    mechanisms: str = "linear"
    required: frozenset[Pair] = frozenset()
    forbidden: frozenset[Pair] = frozenset()
    signs: dict[Pair, int] = field(default_factory=dict)
    _models: dict[str, tuple[StructuralModel, World]] = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "table", read_table(self.table).copy(deep=False))
        # Working out the graph now rejects a contradiction where it is made.
        Knowledge.about(self.corrected_graph.nodes, self.required, self.forbidden)

    def require(self, cause: str, effect: str) -> "StructuralExplainer":
        return replace(self, required=self.required | {(cause, effect)})

    def forbid(self, cause: str, effect: str) -> "StructuralExplainer":
        return replace(self, forbidden=self.forbidden | {(cause, effect)})

    def set_sign(self, cause: str, effect: str, sign: int) -> "StructuralExplainer":
        """Require the edge, and hold its effect to a sign, 1 or -1. Data that disagree make the effect 0."""
        require_choice("sign", sign, (1, -1))
        if self.signs.get((cause, effect), sign) != sign:
            raise SettingError(f"{cause} -> {effect} was already given the other sign.")
        return replace(self, required=self.required | {(cause, effect)}, signs=self.signs | {(cause, effect): sign})

    @cached_property
    def corrected_graph(self) -> CausalGraph:
        if isinstance(method := self.graph, DiscoveryMethod):
            required, forbidden = (
                [*edge_pairs(method.required), *self.required],
                [*edge_pairs(method.forbidden), *self.forbidden],
            )
            return replace(method, required=required, forbidden=forbidden).fit(self.table).graph
        graph, edges = as_graph(self.graph), [(*pair, "->") for pair in self.required]
        for a, b, kind in graph.edge_list:
            ways = [(a, b), (b, a)][: 1 + (kind == "--")]
            left = [
                way for way in ways if way not in self.forbidden and (kind != "--" or way[::-1] not in self.required)
            ]
            edges += [(a, b, kind)] if left == ways or kind == "<->" else [(*way, "->") for way in left]
        return CausalGraph(edges, nodes=graph.nodes, latent=graph.latent)

    def explain(self, row: Any, node: str, expect: str | None = None) -> Explanation:
        """Why ``node`` is high or low in one row. If it is not as you ``expect``, the question is rejected."""
        require_choice("expect", expect, ("high", "low", None))
        model, population = self._model(node)
        unit = model.evidence(read_table(row, model.columns))
        if len(unit[node]) != 1 or any(np.isnan(values[0]) for values in unit.values()):
            raise DataError(f"Give one row, with a value for each of {listing(unit)}.")
        found: dict[str, Explanation] = {}
        for name in model.inputs:
            found[name] = _explain_node(model, name, unit, population, found)
        if found[node].state not in ("high", "low"):
            raise DataError(f"{node} is {found[node].state} in this row, which is neither high nor low.")
        if expect not in (None, found[node].state):
            raise DataError(f"{node} is not {expect} in this row: it is {found[node].gap:+.3g} from its mean.")
        return found[node]

    def _model(self, node: str) -> tuple[StructuralModel, World]:
        """A model of the node and its ancestors, and the population as that model encodes it."""
        if node not in self._models:
            graph = self.corrected_graph
            diagram = graph.diagram(graph.find(node)).hiding(graph.latent - {node})
            diagram = diagram.subgraph(diagram.ancestors([node]))
            if tied := [name for name in diagram.parents if diagram.spouses[name]]:
                raise NotIdentifiedError(f"{listing(tied)} share hidden causes, so their parts cannot be told apart.")
            edges = [(parent, name) for name, parents in diagram.parents.items() for parent in parents]
            signs = {pair: sign for pair, sign in self.signs.items() if pair in edges}
            model = StructuralModel(CausalGraph(edges, nodes=node), mechanisms=self.mechanisms, signs=signs).fit(
                self.table
            )
            self._models[node] = model, model.evidence(self.table.dropna(how="all"))
        return self._models[node]


def _explain_node(
    model: StructuralModel, node: str, unit: World, population: World, found: dict[str, Explanation]
) -> Explanation:
    levels, mechanism, parents = model.columns[node].levels, model.mechanisms[node], model.inputs[node]
    if any(isinstance(level, str) for level in levels):
        return Explanation(node, str(levels[int(unit[node][0])]), 0.0)

    def amounts(values: Array) -> Array:
        return np.array(levels, float)[values.astype(int)] if levels else values

    def expected(inputs: Array) -> Array:
        assert isinstance(mechanism, Additive | Discrete)
        return mechanism.mean(inputs) if isinstance(mechanism, Additive) else mechanism.chances(inputs) @ levels

    own, sizes = np.array([[unit[parent][0] for parent in parents]]), {}
    for j, parent in enumerate(parents):
        starts, counts = population[parent].mean(keepdims=True), None
        if model.columns[parent].levels:
            starts, counts = np.unique(population[parent], return_counts=True)
        moved = own.repeat(len(starts), axis=0)
        moved[:, j] = starts
        sizes[parent] = float(expected(own)[0] - np.average(expected(moved), weights=counts))
    gap = float(amounts(unit[node])[0] - amounts(population[node]).mean())
    ranked = dict(sorted(sizes.items(), key=lambda part: -abs(part[1])))
    state = "high" if gap > 0 else "low" if gap < 0 else "average"
    return Explanation(node, state, gap, ranked, {parent: found[parent] for parent in ranked})
