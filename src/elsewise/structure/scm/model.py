"""`StructuralModel`: a mechanism for each node, which can be run, intervened on and run again on the same noise."""

import copy
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.random import Generator

from elsewise.core.arrays import Array
from elsewise.core.cells import fold
from elsewise.core.encoding import Column
from elsewise.core.errors import DataError, NotIdentifiedError, SettingError, listing, require_choice, require_count
from elsewise.core.reading import find_column, read_table
from elsewise.core.terminal import Printable
from elsewise.core.threads import progress, thread_limit
from elsewise.structure.graph.causal_graph import CausalGraph, Names, as_graph, as_names
from elsewise.structure.scm.fitting import fit_mechanism
from elsewise.structure.scm.mechanisms import Mechanism, named_parents, written_mechanism
from elsewise.structure.variables import decode, encode, read_variables

if TYPE_CHECKING:
    from matplotlib.figure import Figure

World = dict[str, Array]
KINDS = ("auto", "linear", "boosted")
MOST_PARTICLES = 500_000
FEWEST_PARTICLES = 500
FEWEST_EFFECTIVE = 30


class StructuralModel(Printable):
    """A structural causal model, fitted to a table or written by hand.

    Parameters
    ----------
    graph : CausalGraph or its text, optional
        May be left out if ``equations`` are given, whose arguments then name the edges.
    equations : dict of functions, optional
        Each takes its parents by name, as arrays (``**parents`` serves names with spaces). Noise is added,
        unless the function takes an argument called ``noise``. A node without parents needs no equation.
    noise : dict, optional
        For each node a standard deviation (default 1), a SciPy distribution, or a function of ``(rng, n)``.
    mechanisms : "auto", "linear" or "boosted", or a dict of these by node
        What `fit` learns. "auto" takes a table of means if all inputs are discrete, and otherwise boosts only where
        that clearly predicts better than a line.
    signs : dict, optional
        ``{(cause, effect): 1 or -1}``. The effect's mechanism is then linear, and held to that sign.
    discrete : list of str, optional
        Columns whose numbers are codes for levels. Up to ten different whole numbers are taken as levels anyway.

    Assumptions
    -----------
    The graph is right. Counterfactuals assume more, and data cannot check it: fitted noise is added to a number; a row
    keeps its rank among ordered levels; unordered levels are coupled by Gumbel-max.

    Examples
    --------
    >>> from elsewise.structure import StructuralModel
    >>> model = StructuralModel(equations={"H": lambda X: 0.5 * X, "Y": lambda X, H: 0.7 * X + 0.4 * H})
    >>> model.counterfactual({"X": 0.5, "H": 1, "Y": 1.5}, do={"H": 2})
         X    H    Y
    0  0.5  2.0  1.9
    """

    def __init__(
        self,
        graph: Any = None,
        equations: Mapping[str, Callable[..., Any]] | None = None,
        noise: Mapping[str, Any] | None = None,
        *,
        mechanisms: str | Mapping[str, str] = "auto",
        signs: Mapping[tuple[str, str], int] | None = None,
        discrete: Names = None,
        random_state: int = 0,
        n_jobs: int | None = None,
    ) -> None:
        require_count("random_state", random_state, 0)
        equations, noise = equations or {}, noise or {}
        if graph is None:
            edges = [(cause, node) for node, function in equations.items() for cause in named_parents(node, function)]
            graph = CausalGraph(edges, nodes=[*equations, *noise])
        self.graph = graph = as_graph(graph)
        if not graph.nodes:
            raise SettingError("A structural model needs a graph with nodes, or equations.")
        self.kinds = dict.fromkeys(graph.nodes, mechanisms) if isinstance(mechanisms, str) else dict(mechanisms)
        self.signs, self.discrete = dict(signs or {}), as_names(discrete)
        self.random_state, self.n_jobs = random_state, n_jobs
        graph.find([*equations, *noise, *self.kinds])
        for kind in self.kinds.values():
            require_choice("mechanisms", kind, KINDS)
        for (cause, effect), sign in self.signs.items():
            require_choice(f"The sign of {cause} -> {effect}", sign, (1, -1))
            if cause not in graph.parents(effect):
                raise SettingError(f"{cause} -> {effect} is given a sign, but the graph has no such edge.")
        self.written = bool(equations or noise)
        self.diagram = graph.diagram() if self.written else graph.diagram().hiding(graph.latent)
        if self.written and any(self.diagram.spouses.values()):
            raise SettingError("Equations cannot say what a <-> edge stands for. Make the hidden cause a latent node.")
        # Beside its parents, a node listens to those that share hidden causes with it: they stand in for those causes.
        self.inputs = {node: self.diagram.ordered(self.diagram.pillow(node)) for node in self.diagram.parents}
        self.columns = {node: Column(node) for node in self.inputs}
        self._mechanisms: dict[str, Mechanism] = {
            node: written_mechanism(node, parents, equations.get(node), noise.get(node, 1.0))
            for node, parents in self.inputs.items()
            if self.written
        }

    def fit(self, table: Any) -> "StructuralModel":
        """A separate model, with every measured node's mechanism learned from the column of that name."""
        if self.written:
            raise SettingError("This model's equations are written by hand. To learn them, give only the graph.")
        names, fitted = list(self.inputs), copy.copy(self)
        variables = read_variables(table, names, self.discrete)
        fitted.columns, fitted._mechanisms = dict(zip(names, variables.encoder.columns, strict=True)), {}
        with thread_limit(self.n_jobs):
            for node, y in progress(zip(names, variables.x.T, strict=True), "Fitting mechanisms", len(names)):
                inputs = variables.select([self.diagram.rank[name] for name in self.inputs[node]])
                signs = np.array([self.signs.get((cause, node), 0) for cause in self.inputs[node]])
                kind, column = self.kinds.get(node, "auto"), fitted.columns[node]
                fitted._mechanisms[node] = fit_mechanism(inputs, column, y, kind, signs, self.random_state)
        return fitted

    @property
    def fitted(self) -> bool:
        """Whether it has its mechanisms, learned or written, and so can be run."""
        return bool(self._mechanisms)

    @property
    def mechanisms(self) -> dict[str, Mechanism]:
        if not self.fitted:
            raise SettingError("This model has no mechanisms yet. Use the model that fit(table) returns.")
        return self._mechanisms

    def sample(self, n: int, do: Mapping[str, Any] | None = None, *, random_state: int | None = None) -> pd.DataFrame:
        """``n`` new rows. ``do`` sets nodes, each to one value or to a value per row."""
        require_count("n", n, 0)
        rng, setting = self._generator(random_state, stream=1), self._setting(do, pd.RangeIndex(n))
        noise = {node: mechanism.draw(n, rng) for node, mechanism in self.mechanisms.items()}
        return self._frame(self._run(n, setting, lambda node, inputs: self.mechanisms[node].apply(inputs, noise[node])))

    def counterfactual(
        self, rows: Any, do: Mapping[str, Any], *, draws: int | None = None, random_state: int | None = None
    ) -> pd.DataFrame:
        """What each row would have been under ``do``, with its own noise kept. The result is on the caller's index.

        Missing cells and absent columns are inferred from the rest by importance sampling, whose least
        ``effective_sample_size`` is in the result's ``attrs``. Where the evidence leaves the answer open, a number is
        its mean and a level is one draw. With ``draws``, each row is repeated that many times, all of them draws.
        """
        frame, rng = read_table(rows, self.inputs), self._generator(random_state, stream=2)
        seen, setting = self.evidence(frame), self._setting(do, frame.index)
        index = frame.index
        if draws is not None:
            require_count("draws", draws)
            index, seen, setting = index.repeat(draws), _repeat(seen, draws), _repeat(setting, draws)
        open_rows = np.full(len(index), not all(mechanism.invertible for mechanism in self.mechanisms.values()))
        for values in seen.values():
            open_rows |= np.isnan(values)
        if not open_rows.any():
            return self._frame(self._predict(seen, setting, {}, rng), index)
        world, sizes = {node: np.empty(len(index)) for node in seen}, np.zeros(len(index))
        _fill(world, ~open_rows, self._predict(_take(seen, ~open_rows), _take(setting, ~open_rows), {}, rng))
        pending = np.flatnonzero(open_rows)
        count = max(MOST_PARTICLES // len(pending), FEWEST_PARTICLES)
        while len(pending):
            step = MOST_PARTICLES // count
            for chunk in progress(np.split(pending, range(step, len(pending), step)), "Inferring what was not seen"):
                found, sizes[chunk] = self._infer(_take(seen, chunk), _take(setting, chunk), count, draws is None, rng)
                _fill(world, chunk, found)
                if count == MOST_PARTICLES and sizes[chunk[0]] < FEWEST_EFFECTIVE:
                    raise DataError(
                        f"The row at index {listing(index[chunk].tolist())} is impossible under the model, or too "
                        "unlikely to reason from. Check its values, and that continuous nodes have additive noise."
                    )
            pending, count = pending[sizes[pending] < FEWEST_EFFECTIVE], min(10 * count, MOST_PARTICLES)
        result = self._frame(world, index)
        result.attrs["effective_sample_size"] = float(sizes[open_rows].min())
        return result

    def evidence(self, frame: pd.DataFrame) -> World:
        """Each node's encoded values, with NaN where the frame has none."""
        present = set(map(fold, frame.columns))
        known = {node: column for node, column in self.columns.items() if fold(node) in present}
        if not known:
            raise DataError(f"The rows have none of the model's nodes as columns: {listing(self.columns)}.")
        seen = {node: encode(column, find_column(frame, node)) for node, column in known.items()}
        return {node: seen[node] if node in seen else np.full(len(frame), np.nan) for node in self.columns}

    def plot(self) -> "Figure":
        return self.graph.plot()

    def __repr__(self) -> str:
        state = "written" if self.written else "fitted" if self.fitted else "not fitted"
        return f"StructuralModel({state}, {self.graph})"

    def _generator(self, random_state: int | None, stream: int) -> Generator:
        """Its own stream: abduction would be biased by the very numbers that simulated the rows from the same seed."""
        require_count("random_state", seed := self.random_state if random_state is None else random_state, 0)
        return np.random.default_rng([seed, stream])

    def _setting(self, do: Mapping[str, Any] | None, index: pd.Index) -> World:
        if not isinstance(do := {} if do is None else do, Mapping):
            raise SettingError(f"do must be a dict of nodes and values, such as {{'X': 1}}, not {do!r}.")
        setting = {}
        for node, value in ((str(node), value) for node, value in do.items()):
            if self.graph.find(node) - self.diagram.nodes:
                raise SettingError(f"{node!r} is latent, so a fitted model cannot set it.")
            if tied := self.diagram.children[node] & self.diagram.district([node]):
                raise NotIdentifiedError(
                    f"Hidden common causes tie {node!r} to its own effect {listing(sorted(tied))}, so data cannot "
                    "reveal what setting it does to every node. Ask identify() about the one outcome that you need."
                )
            if isinstance(value, pd.Series) and not value.index.equals(index):
                raise DataError(f"The Series given for {node!r} has another index than the rows. Give it theirs.")
            values = encode(self.columns[node], pd.Series(value if np.ndim(value) else [value], name=node))
            if len(values) not in (1, len(index)) or np.isnan(values).any():
                raise SettingError(
                    f"Give {node!r} one value, or one for each of the {len(index):,} rows, none missing."
                )
            setting[node] = np.broadcast_to(values, len(index))
        return setting

    def _run(self, n: int, setting: World, respond: Callable[[str, Array], Array]) -> World:
        """Work out each node in turn. What a node that is set would have been still tells of its hidden causes."""
        natural: World = {}
        with thread_limit(self.n_jobs):
            for node, inputs in self.inputs.items():
                if node not in setting or self.diagram.spouses[node]:
                    overridden = {name: setting[name] for name in setting.keys() - self.diagram.district([node])}
                    natural[node] = respond(node, _matrix(n, [overridden.get(v, natural.get(v)) for v in inputs]))
        return natural | setting

    def _predict(self, facts: World, setting: World, noise: World, rng: Generator) -> World:
        """Abduction, action and prediction on complete rows. A node whose inputs stay the same keeps its value."""
        n, moved = len(next(iter(facts.values()))), self.diagram.descendants(setting)

        def respond(node: str, inputs: Array) -> Array:
            if node not in moved or not n:
                return facts[node]
            mechanism, factual = self.mechanisms[node], _matrix(n, [facts[name] for name in self.inputs[node]])
            own = noise[node] if noise else mechanism.abduct(factual, facts[node], rng)
            return np.where((inputs == factual).all(axis=1), facts[node], mechanism.apply(inputs, own))

        return self._run(n, setting, respond)

    def _infer(self, seen: World, setting: World, count: int, average: bool, rng: Generator) -> tuple[World, Array]:
        """Complete each row in ``count`` ways, weighted by how likely they make what was seen; also their worth."""
        seen, noise = _repeat(seen, count), {}
        log_weights = np.zeros(n := len(next(iter(seen.values()))))

        def complete(node: str, inputs: Array) -> Array:
            mechanism, known = self.mechanisms[node], ~np.isnan(seen[node])
            noise[node] = mechanism.draw(n, rng)
            if known.any():
                noise[node][known] = own = mechanism.abduct(inputs[known], seen[node][known], rng)
                # Where the inputs were seen too, every completion is as likely as any other.
                if not mechanism.invertible or any(np.isnan(seen[name][known]).any() for name in self.inputs[node]):
                    log_weights[known] += mechanism.log_density(inputs[known], seen[node][known], own)
            return seen[node] if known.all() else np.where(known, seen[node], mechanism.apply(inputs, noise[node]))

        world = self._predict(self._run(n, {}, complete), _repeat(setting, count), noise, rng)
        by_row = log_weights.reshape(-1, count)
        weights = np.exp(by_row - np.maximum(by_row.max(axis=1, keepdims=True), -1e300))
        weights /= np.maximum(weights.sum(axis=1, keepdims=True), 1)
        picked = (weights.cumsum(axis=1)[:, :-1] < rng.random((len(weights), 1))).sum(axis=1)
        for node, values in world.items():
            world[node] = drawn = values.reshape(-1, count)[np.arange(len(weights)), picked]
            if average and not self.columns[node].levels:
                world[node] = drawn + np.sum(weights * (values.reshape(-1, count) - drawn[:, None]), axis=1)
        return world, weights.any(axis=1) / np.maximum(np.sum(weights**2, axis=1), 1e-300)

    def _frame(self, world: World, index: pd.Index | None = None) -> pd.DataFrame:
        return pd.DataFrame({node: decode(column, world[node]) for node, column in self.columns.items()}, index)


def _matrix(n: int, columns: list[Any]) -> Array:
    return np.array(columns, float).reshape(len(columns), n).T


def _repeat(world: World, times: int) -> World:
    return {node: values.repeat(times) for node, values in world.items()}


def _take(world: World, rows: Array) -> World:
    return {node: values[rows] for node, values in world.items()}


def _fill(world: World, rows: Array, part: World) -> None:
    for node, values in part.items():
        world[node][rows] = values
