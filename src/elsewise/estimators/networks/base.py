"""What the methods on networks share: the checks on their data, and the bases of their fits."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from elsewise.core import plots
from elsewise.core.arrays import Array, Label
from elsewise.core.cells import label_key
from elsewise.core.data import CausalData
from elsewise.core.errors import DataError, SettingError, listing, require_choice
from elsewise.core.estimator import Method
from elsewise.core.fit import Fit
from elsewise.core.links import locate
from elsewise.core.network import Graph, NetworkData
from elsewise.core.results import Contrast, Estimate, Measure
from elsewise.core.sample import Sample, Schema
from elsewise.core.storage import per_row, require_rows
from elsewise.engines.learners.terms import require_few_terms
from elsewise.estimators.networks.nodes import Neighbours

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, kw_only=True)
class NetworkMethod(Method):
    """A method whose ``fit`` takes `NetworkData`."""

    def _graph(self, data: Any, kind: type = CausalData) -> Graph:
        if not (isinstance(data, NetworkData) and isinstance(data.data, kind)):
            given = f"one around {type(data.data).__name__}" if isinstance(data, NetworkData) else type(data).__name__
            raise DataError(f"{self.card.name} takes ew.NetworkData({kind.__name__}, edges), not {given}.")
        if not any(links and len(links.values) for links in (data.graph.edges, data.graph.hyperedges)):
            raise DataError(f"{self.card.name} needs links, and no edge joins two nodes. Check the edges.")
        require_few_terms(data.graph.encoder, instead="NetworkData's sparse features")
        return data.graph

    def _sample(self, data: NetworkData) -> Sample:
        """The graph's first nodes: those with a treatment. Its notes take in the links'."""
        self._graph(data)
        sample = self._checked(data.data)
        if len(sample.schema.modifiers) < len(sample.schema.encoder.columns):
            raise DataError(f"{self.card.name} lets effects vary with every covariate. Leave modifiers out.")
        dropouts = sample.dropouts()
        lost = [f"{sample.schema.dropout_words(dropouts)}. They stay in the network."] if dropouts.any() else []
        return replace(sample, schema=replace(sample.schema, notes=(*sample.schema.notes, *data.notes, *lost)))

    def _exposure_known(self, graph: Graph, sample: Sample, neighbours: Neighbours) -> tuple[Array, Sample]:
        """Which of the sample's nodes have no neighbour whose treatment is missing, and the sample with a note."""
        known = ~neighbours.any(np.isnan(graph.t))[: len(sample)]
        if known.all():
            return known, sample
        lost = f"{np.sum(~known):,} nodes have a neighbour without a value of {sample.schema.treatment.name}"
        if np.bincount(sample.t[known & sample.observed], minlength=2).min() < self.card.fewest_per_arm:
            raise DataError(f"{lost}, which leaves too few whose exposure is known. Fill the treatment in.")
        return known, sample.with_note(f"{lost}. Their exposure is unknown, so they were left out.")

    def _contrast(self, found: Measure, schema: Schema, n: int, *notes: str, **labels: Any) -> Contrast:
        control, treated = schema.treatment.arms
        labels = {"estimand": "ate", "uncertainty": self.card.uncertainty or "none"} | labels
        return Contrast(Estimate(**vars(found), treated=treated, control=control, n=int(n), notes=notes, **labels))


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class NodeFit(Fit):
    """A fit with results for each node. ``per_node`` has the columns of each such frame, in the graph's order."""

    graph: Graph | None = per_row()
    per_node: dict[str, dict[str, Array]] | None = per_row()

    def effects(self, rows: Any = None, arm: Label | None = None) -> pd.DataFrame:
        """The ``effect`` of each node's own treatment, and whether it is ``supported`` by overlap."""
        self.schema.treatment.code(arm)
        if rows is not None:
            raise SettingError(
                f"{self.origin.method} gives effects for the network that it was fitted to. Give no rows."
            )
        return self._frame("effects")

    def _frame(self, name: str) -> pd.DataFrame:
        return require_rows(self.graph, f"{name}()").frame(require_rows(self.per_node, f"{name}()")[name])


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class InterferenceFit(NodeFit):
    """``parts`` has the "direct", "spillover" and "total" effects, and ``meanings`` says what each compares."""

    parts: dict[str, Contrast]
    meanings: dict[str, str]

    def estimate(self, arm: Label | None = None, *, effect: str = "direct") -> Estimate:
        """One average effect: "direct", "spillover", "total", or another that `summary` lists."""
        self.schema.treatment.code(arm)
        require_choice("effect", effect, self.parts)
        return self._estimate_of(self.parts[effect])

    def summary(self) -> pd.DataFrame:
        """A row for each effect that the data support."""
        found = {name: part.estimate for name, part in self.parts.items() if part.estimate}
        rows = [
            {
                "effect": name,
                **each.to_dict(),
                "n_left_out": self.schema.n_given - each.n,
                "meaning": self.meanings[name],
            }
            for name, each in found.items()
        ]
        return pd.DataFrame(rows or self.estimate().to_dict())

    def spillover(self) -> pd.DataFrame:
        """The ``effect`` on each node of the others' treatments, and whether it is ``supported`` by overlap."""
        return self._frame("spillover")

    def plot(self) -> "Figure":
        """Each average effect with its interval."""
        found = {name: part.estimate for name, part in self.parts.items() if part.estimate}
        return plots.interval_plot(found, f"Effect on {self.schema.outcome}")

    def __repr__(self) -> str:
        lines = [f"{self.origin.method} fit: effect of {self.schema.treatment.name} on {self.schema.outcome}"]
        for name, part in self.parts.items():
            found = f"{part.estimate.in_words()}, n = {part.estimate.n:,}" if part.estimate else part.refusal
            lines.append(f"{name}: {found}")
        notes = [note for part in self.parts.values() if part.estimate for note in part.estimate.notes]
        return "\n".join([*lines, *(f"  {note}" for note in dict.fromkeys([*notes, *self.schema.notes]))])


def read_assignment(assignment: Any, graph: Graph, arms: tuple[Label, ...]) -> Array:
    """Each node's code, from one arm for all, a Series or dict by node, or a list in the table's order."""
    if isinstance(assignment, pd.Series | Mapping):
        assignment = pd.Series(assignment)
        (places,) = locate([assignment.index.to_series()], graph.index, "assignment's labels")
    else:
        assignment = pd.Series([assignment] * len(graph) if np.ndim(assignment) == 0 else list(assignment))
        places = np.arange(len(assignment))
    if not np.array_equal(np.sort(places), np.arange(len(graph))):
        raise DataError(
            f"An assignment gives one arm to each of the {len(graph):,} nodes. It has {len(places):,} entries."
        )
    code_of = {"0": 0, "1": 1} | {label_key(arm): code for code, arm in enumerate(arms)}
    codes, labels = pd.factorize(assignment, use_na_sentinel=False)
    if strangers := [label for label in labels.tolist() if label_key(label) not in code_of]:
        raise DataError(f"The assignment holds {listing(strangers, 5)}. Use the arms {listing(arms)}.")
    return np.array([code_of[label_key(label)] for label in labels], float)[codes][np.argsort(places)][graph.position]


def on_nodes(values: Array, n_nodes: int, fill: Any = np.nan) -> Array:
    """Values for a graph's first nodes, filled up for the rest."""
    return np.concatenate([values, np.full((n_nodes - len(values), *values.shape[1:]), fill)])
