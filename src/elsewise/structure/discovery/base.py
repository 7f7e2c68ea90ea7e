"""What every discovery method shares: reading the table, background knowledge, the bootstrap and the result."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from elsewise.core.checks import is_identifier
from elsewise.core.encoding import Column
from elsewise.core.errors import DataError, SettingError, listing, require_count
from elsewise.core.reading import find_column, read_table
from elsewise.core.terminal import Printable
from elsewise.core.threads import progress, thread_limit
from elsewise.structure.discovery.knowledge import Knowledge
from elsewise.structure.discovery.pattern import Link
from elsewise.structure.graph.causal_graph import CausalGraph, Names, as_names
from elsewise.structure.graph.text import Edge
from elsewise.structure.variables import Variables, read_variables, without_empty_rows

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FEWEST_ROWS = 20
MOST_VARIABLES = 2_000


@dataclass(frozen=True, repr=False, eq=False)
class Discovery(Printable):
    """A learned ``graph``, and ``notes`` on how to read it. ``resampled`` holds the bootstrap's graphs."""

    method: str
    graph: CausalGraph
    n: int
    notes: tuple[str, ...] = ()
    resampled: tuple[CausalGraph, ...] = ()

    @property
    def stability(self) -> pd.DataFrame:
        """Each edge found: whether it is ``in_graph``, and the share of resamples with it and with any ``link``."""
        if not self.resampled:
            raise SettingError("Stability needs resamples. Set n_bootstrap, for example to 100.")
        exact = Counter(edge for graph in self.resampled for edge in graph.edge_list)
        linked = Counter(frozenset(edge[:2]) for graph in self.resampled for edge in graph.edge_list)
        own, count = set(self.graph.edge_list), len(self.resampled)
        rows = [(*e, e in own, exact[e] / count, linked[frozenset(e[:2])] / count) for e in sorted(own | exact.keys())]
        return pd.DataFrame(rows, columns=["source", "target", "kind", "in_graph", "stability", "link"])

    def summary(self) -> pd.DataFrame:
        """The graph's edges, with their stability if there was a bootstrap."""
        if not self.resampled:
            return self.graph.edges
        return self.stability.query("in_graph").drop(columns="in_graph").reset_index(drop=True)

    def plot(self) -> "Figure":
        return self.graph.plot()

    def __repr__(self) -> str:
        lines = [f"{self.method}: {len(self.graph.edge_list):,} edges, {len(self.graph.nodes):,} nodes, n = {self.n:,}"]
        for source, target, kind, *shares in self.summary().itertuples(index=False):
            steady = f"  (in {shares[0]:.0%} of resamples; linked in {shares[1]:.0%})" if shares else ""
            lines.append(f"  {source} {kind} {target}{steady}")
        return "\n".join([*lines, *self.notes])


@dataclass(frozen=True, kw_only=True)
class DiscoveryMethod(ABC):
    """Holds the settings that all methods take.

    Parameters
    ----------
    required, forbidden : str or list of pairs
        Directed edges, as ``"A -> B; C -> D"`` or ``[("A", "B")]``.
    tiers : list of lists of str
        Variables in order of time: none causes one in an earlier tier.
    discrete : list of str
        Columns whose numbers are codes for levels. Up to ten different whole numbers are taken as levels anyway.
    n_bootstrap : int, default 0
        How many resamples to measure each edge's stability on.
    """

    required: Any = ()
    forbidden: Any = ()
    tiers: Sequence[Names] = ()
    discrete: Names = None
    n_bootstrap: int = 0
    random_state: int = 0
    n_jobs: int | None = None

    undecided_note = "An edge shown as -- could point either way: these data cannot tell."

    def __post_init__(self) -> None:
        require_count("n_bootstrap", self.n_bootstrap, 0)
        require_count("random_state", self.random_state, 0)

    def fit(self, table: Any, columns: Names = None) -> Discovery:
        """Learn a graph over ``columns``: by default all, except identifiers and those that never vary."""
        frame = without_empty_rows(read_table(table, as_names(columns)))
        if len(frame) < FEWEST_ROWS:
            raise DataError(f"The table has {len(frame)} rows, and discovery needs at least {FEWEST_ROWS}.")
        names, notes = _choose_columns(frame, columns)
        variables = read_variables(frame, names, as_names(self.discrete))
        knowledge = Knowledge.about(names, self.required, self.forbidden, self.tiers or ())
        rng = np.random.default_rng(self.random_state)

        def graph_of(rows: Variables) -> CausalGraph:
            edges: list[Edge] = [(names[i], names[j], kind) for i, j, kind in self._search(rows, knowledge)]
            return CausalGraph(edges, nodes=names)

        def resample() -> CausalGraph:
            # Half the rows vary as much as a draw with replacement, whose repeats would fake dependence.
            rows = np.sort(rng.permutation(len(frame))[: len(frame) // 2])
            try:
                return graph_of(replace(variables, x=np.asfortranarray(variables.x[rows])))
            except DataError as error:
                raise DataError(f"A resample of half the rows could not be used. {error}") from error

        with thread_limit(self.n_jobs):
            graph = graph_of(variables)
            resampled = tuple(resample() for _ in progress(range(self.n_bootstrap), "Resampling"))
        notes += [self.undecided_note] * any(kind not in ("->", "<->") for *_, kind in graph.edge_list)
        return Discovery(type(self).__name__, graph, len(frame), tuple(notes), resampled)

    @abstractmethod
    def _search(self, variables: Variables, knowledge: Knowledge) -> list[Link]: ...


def _choose_columns(frame: pd.DataFrame, columns: Names) -> tuple[list[str], list[str]]:
    """The names in order, so that the table's own order changes nothing, and a note for each one left out."""
    asked = list(frame.columns) if columns is None else as_names(columns)
    if len(asked) > MOST_VARIABLES:
        raise DataError(
            f"Discovery takes at most {MOST_VARIABLES:,} columns, not {len(asked):,}. Name some in columns."
        )
    names, notes = set(), []
    for cells in (find_column(frame, name) for name in asked):
        column, values = Column.learn(cells)
        if columns is None and (len(pd.unique(values)) < 2 or is_identifier(column, values)):
            notes.append(f"Column {column.name} was left out: it is an identifier or never varies.")
        else:
            names.add(column.name)
    if len(names) < 2:
        raise DataError(f"Discovery needs two columns that vary, and the table has {listing(names) or 'none'}.")
    return sorted(names), notes
