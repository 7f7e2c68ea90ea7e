"""Interventional sum-product networks: one tractable density for many experiments."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from elsewise.core import plots
from elsewise.core.arrays import Array
from elsewise.core.cells import fold
from elsewise.core.encoding import Column
from elsewise.core.errors import DataError, NotIdentifiedError, SettingError, listing, require_count
from elsewise.core.reading import find_column, read_table
from elsewise.core.terminal import Printable
from elsewise.core.threads import progress, thread_limit
from elsewise.structure.graph.causal_graph import CausalGraph, as_graph
from elsewise.structure.graph.diagram import Nodes
from elsewise.structure.scm.circuit import Circuit
from elsewise.structure.variables import decode, encode, read_variables, without_empty_rows

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# The nodes that were set, and the values of those that were held constant.
Regime = tuple[Nodes, dict[str, float]]
HIDDEN_UNITS = 16
BATCH = 96
LEARNING_RATE = 0.02


@dataclass(frozen=True, repr=False, eq=False)
class FittedSPN(Printable):
    """Answers questions about the regimes it was trained on.

    ``do`` is None for observation, node names for an experiment that varied them, or a dict of values. A value is
    known if an experiment held the node at it or varied the node around it.
    """

    graph: CausalGraph
    columns: dict[str, Column]
    circuit: Circuit
    regimes: list[Regime]
    ranges: list[Array]
    gate: tuple[Array, ...] = ()

    def log_density(self, rows: Any, do: Any = None, given: Mapping[str, Any] | None = None) -> pd.Series:
        """Each row's log density (log probability, for levels). Absent columns and missing cells are summed out."""
        frame = read_table(rows, self.columns)
        parameters, evidence = self._condition(do, given)
        x, fixed = self.encode(frame), ~np.isnan(evidence)
        if np.isnan(x).all() and len(x):
            raise DataError(f"The rows have none of the nodes as columns: {listing(self.columns)}.")
        features = self.circuit.features(np.vstack([evidence, np.where(fixed, evidence, x)]))
        blocks = np.array_split(features, len(features) // 5000 + 1)
        logs = np.concatenate([self.circuit.log_density(parameters, block.T[None])[0] for block in blocks])
        units = (~np.isnan(x) & ~fixed) @ np.log([column.sd for column in self.columns.values()])
        clashes = (np.abs(x - evidence) > 1e-9).any(axis=1)
        return pd.Series(np.where(clashes, -np.inf, logs[1:] - logs[0] - units), frame.index, name="log_density")

    def probability(self, event: Mapping[str, Any], do: Any = None, given: Mapping[str, Any] | None = None) -> float:
        """The chance that discrete nodes have the values in ``event``."""
        if continuous := [node for node in self.graph.find(event) if not self.columns[node].levels]:
            raise SettingError(f"{listing(continuous)} is continuous, so no value has a chance. Use log_density.")
        return float(np.exp(self.log_density(event, do, given).iloc[0]))

    def sample(
        self, n: int, do: Any = None, given: Mapping[str, Any] | None = None, *, random_state: int = 0
    ) -> pd.DataFrame:
        require_count("n", n, 0)
        x = self.circuit.sample(*self._condition(do, given), n, np.random.default_rng(random_state))
        pairs = zip(self.columns.values(), x.T, strict=True)
        return pd.DataFrame({column.name: decode(column, column.mean + column.sd * z) for column, z in pairs})

    def plot(self, node: str) -> "Figure":
        """A node's distribution in each regime."""
        figure, axes = plots.new_axes()
        self.graph.find(node)
        for targets, values in self.regimes:
            drawn = self.circuit.sample(
                self._parameters((targets, values)), self.encode({}), 20_000, np.random.default_rng(0)
            )
            column = self.columns[node]
            cells = column.mean + column.sd * drawn[:, list(self.columns).index(node)]
            bins = np.arange(len(column.levels) + 1) - 0.5 if column.levels else 60
            axes.hist(cells, bins, density=True, histtype="step", label=plots.plain(self._describe((targets, values))))
        if column.levels:
            axes.set_xticks(range(len(column.levels)), list(map(plots.plain, column.levels)))
        axes.set(xlabel=plots.plain(node), ylabel="Density")
        figure.legend(loc="outside right upper", frameon=False)
        return figure

    def encode(self, rows: Any) -> Array:
        """Codes and z-scores, with NaN for what the rows lack."""
        frame = pd.DataFrame(index=[0]) if isinstance(rows, Mapping) and not rows else read_table(rows)
        present, x = set(map(fold, frame.columns)), np.full((len(frame), len(self.columns)), np.nan)
        for j, (node, column) in enumerate(self.columns.items()):
            if fold(node) in present:
                x[:, j] = (encode(column, find_column(frame, node)) - column.mean) / column.sd
        return x

    def gate_inputs(self, regime: Regime) -> Array:
        """The edges that survive the intervention, which nodes were set, and to what. A root has no edge to lose."""
        targets, values = regime
        edges = [effect not in targets for _, effect, _ in self.graph.edge_list]
        held = self.circuit.features(np.array([[values.get(node, np.nan) for node in self.columns]]))[0]
        return np.array([*edges, *(node in targets for node in self.columns), *held, 1], float)

    def __repr__(self) -> str:
        return f"FittedSPN({'; '.join(map(self._describe, self.regimes))})"

    def _describe(self, regime: Regime) -> str:
        shown = {v: self.columns[v].mean + self.columns[v].sd * np.array([z]) for v, z in regime[1].items()}
        parts = [f"{v} = {decode(self.columns[v], shown[v])[0]}" if v in shown else v for v in sorted(regime[0])]
        return f"do({', '.join(parts)})" if parts else "observation"

    def _parameters(self, regime: Regime) -> Array:
        return _run_gate(self.gate, self.gate_inputs(regime)[None])[1]

    def _condition(self, do: Any, given: Mapping[str, Any] | None) -> tuple[Array, Array]:
        """The circuit's parameters for a regime, and the evidence. To see a randomised node is to set it."""
        targets, setting = self.graph.find(do), do if isinstance(do, Mapping) else {}
        self.graph.find(given)
        asked = self.encode(setting)[0]
        for (nodes, held), (low, high) in zip(self.regimes, self.ranges, strict=True):
            if nodes == targets and held.keys() <= setting.keys() and not ((asked < low) | (asked > high)).any():
                return self._parameters((nodes, held)), self.encode({**(given or {}), **setting})
        raise NotIdentifiedError(
            f"No table came from do={do!r}, and this model only learns the experiments that it is shown: "
            f"{listing(map(self._describe, self.regimes))}. Add such a table, or use StructuralModel."
        )


@dataclass(frozen=True)
class InterventionalSPN:
    """Learn the joint distribution under each of several interventions, with exact marginals and conditionals.

    A small network maps the intervened graph to all the weights of one random sum-product circuit. Unlike the original,
    it is also told which nodes were set and to what, and levels have categorical leaves.

    Parameters
    ----------
    graph : CausalGraph or its text
    repetitions, width : int, default 4 and 8
        How many random splits of the variables there are, and how many components each part has.
    steps : int, default 800
        Steps of Adam, each on a batch from every regime.

    Assumptions
    -----------
    It is trained on samples from each regime, and identifies nothing from observation alone. A node that varies within
    its experiment was randomised.

    References
    ----------
    Zecevic, Dhami, Karanam, Natarajan and Kersting (2021), NeurIPS.

    Examples
    --------
    >>> from elsewise.structure import InterventionalSPN, StructuralModel
    >>> world = StructuralModel(equations={"Y": lambda X: 2 * X})
    >>> tables = {None: world.sample(2000), "X": world.sample(2000, do={"X": 1})}
    >>> fitted = InterventionalSPN("X -> Y", steps=150).fit(tables)
    >>> round(fitted.sample(2000, do={"X": 1}).Y.mean())
    2
    """

    graph: Any
    repetitions: int = 4
    width: int = 8
    steps: int = 800
    random_state: int = 0

    def __post_init__(self) -> None:
        for name in ("repetitions", "width", "steps"):
            require_count(name, getattr(self, name))
        require_count("random_state", self.random_state, 0)

    def fit(self, tables: Mapping[Any, Any] | Iterable[tuple[Any, Any]]) -> FittedSPN:
        """``tables`` pairs the nodes that were set (None, a name or several) with the rows of that experiment."""
        graph, rng = as_graph(self.graph), np.random.default_rng(self.random_state)
        names = [node for node in graph.nodes if node not in graph.latent]
        pairs = list(tables.items() if isinstance(tables, Mapping) else tables)
        if not pairs or not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
            raise SettingError("Give a table for each experiment, as in {None: observed, 'X': table_with_X_set}.")
        frames = [without_empty_rows(read_table(table, names)) for _, table in pairs]
        frames = [pd.DataFrame({name: find_column(frame, name) for name in names}) for frame in frames]
        variables = read_variables(pd.concat(frames), names)
        regions = np.array([rng.permutation(max(len(names), 4))[: len(names)] % 4 for _ in range(self.repetitions)])
        columns = dict(zip(names, variables.encoder.columns, strict=True))
        model = FittedSPN(graph, columns, Circuit(tuple(variables.sizes), regions, self.width), [], [])
        samples = [x[np.lexsort(x.T)] for x in map(model.encode, frames)]
        for (do, _), x in zip(pairs, samples, strict=True):
            targets = graph.find(do)
            held = {node: x[0, j] for j, node in enumerate(names) if node in targets and not np.ptp(x[:, j])}
            if (targets, held) in model.regimes:
                raise SettingError(f"Two tables come from do={do!r}. Join them into one.")
            model.regimes.append((targets, held))
            model.ranges.append(np.array([x.min(axis=0) - 1e-9, x.max(axis=0) + 1e-9]))
        with thread_limit(1):
            return replace(model, gate=self._train(model, list(map(model.circuit.features, samples)), rng))

    def _train(self, model: FittedSPN, features: list[Array], rng: np.random.Generator) -> tuple[Array, ...]:
        inputs, size = np.array([model.gate_inputs(regime) for regime in model.regimes]), model.circuit.n_parameters
        first = rng.normal(size=(inputs.shape[1], HIDDEN_UNITS)) / np.sqrt(inputs.shape[1])
        gate = (first, np.zeros((HIDDEN_UNITS, size)), rng.normal(size=size))
        means, squares = ([np.zeros_like(part) for part in gate] for _ in range(2))
        for step in progress(range(1, self.steps + 1), "Training"):
            hidden, parameters = _run_gate(gate, inputs)
            batch = np.array([rows[rng.integers(len(rows), size=BATCH)].T for rows in features])
            slope = model.circuit.gradient(parameters, batch)
            slopes = (inputs.T @ (slope @ gate[1].T * (1 - hidden**2)), hidden.T @ slope, slope.sum(axis=0))
            rate = LEARNING_RATE * (1 - (step - 1) / self.steps) * np.sqrt(1 - 0.99**step) / (1 - 0.9**step)
            for part, change, mean, square in zip(gate, slopes, means, squares, strict=True):
                mean += 0.1 * (change - mean)
                square += 0.01 * (change**2 - square)
                part += rate * mean / (np.sqrt(square) + 1e-8)
        return gate


def _run_gate(gate: tuple[Array, ...], inputs: Array) -> tuple[Array, Array]:
    hidden = np.tanh(inputs @ gate[0])
    return hidden, hidden @ gate[1] + gate[2]
