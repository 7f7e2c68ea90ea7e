"""`audit`: how decisions differ between groups, and why."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from elsewise.core.arrays import Array, Label
from elsewise.core.cells import fold, label_key, read_labels
from elsewise.core.checks import is_identifier
from elsewise.core.encoding import Column, Encoder
from elsewise.core.errors import (
    DataError,
    NotIdentifiedError,
    OverlapError,
    SettingError,
    listing,
    require_between,
    require_count,
)
from elsewise.core.reading import find_column
from elsewise.core.roles import Names, as_list, assign_roles
from elsewise.core.threads import progress, thread_limit
from elsewise.trust.explain.blackbox import BlackBox, input_names, stated_inputs
from elsewise.trust.fairness import decomposition, proxies, rates
from elsewise.trust.fairness.decisions import Decider, is_binary, read_groups, read_yes
from elsewise.trust.fairness.findings import Audit
from elsewise.trust.inputs import (
    content_order,
    graph_of,
    has_types,
    learn_encoder,
    read_rows,
    structural_model,
    with_types,
)

FEWEST_ROWS_MODELLED = 20
PREDICTION = "the prediction"


def audit(
    table: Any,
    *,
    sensitive: Names,
    decision: str | None = None,
    outcome: str | None = None,
    model: Any = None,
    positive: Any = None,
    threshold: float | None = None,
    reference: Label | None = None,
    features: Names = None,
    confounders: Names = None,
    mediators: Names = None,
    graph: Any = None,
    categorical: Names = None,
    random_state: int = 0,
    n_jobs: int | None = None,
) -> Audit:
    """Compare decisions between groups: rates, error rates, proxies, and with causal knowledge, the routes of a gap.

    Parameters
    ----------
    sensitive : str, or list of str
        The column of groups. Several are crossed.
    decision : str, or model : fitted model or function of a frame
        Give one. Decisions are yes or no, or a score. A score is compared by its mean, unless it has a ``threshold``.
    outcome : str, optional
        What really happened, yes or no. It gives the error rates.
    positive : label, or list of labels, optional
        What means yes, in the decision and in the outcome, if that is not plain.
    reference : label, optional
        The group that the others are compared with. Default: the largest.
    features : list of str, optional
        The columns to search for proxies. Default: the model's inputs, or else all other columns.
    confounders, mediators : list of str, optional
        Columns that go with the group without following from it, and columns that follow from it. They split each
        gap into direct, indirect and spurious parts.
    graph : CausalGraph, its text, or StructuralModel, optional
        Gives counterfactual unfairness, and the confounders and mediators if neither is named.

    Assumptions
    -----------
    Rows are independent. Error rates inherit any bias in the outcome. The split needs every common cause of group,
    mediators and decision to be among the confounders. Counterfactual unfairness holds only under the given model.

    References
    ----------
    Hardt, Price and Srebro (2016). Kusner, Loftus, Russell and Silva (2017). Zhang and Bareinboim (2018).

    Examples
    --------
    >>> from elsewise.datasets import berkeley_admissions
    >>> from elsewise.trust import audit
    >>> found = audit(berkeley_admissions(), sensitive="gender", decision="admitted", mediators=["department"])
    >>> found.decomposition.loc["women"].value.round(3).to_dict()
    {'total': -0.142, 'direct': 0.071, 'indirect': -0.213, 'spurious': 0.0}
    """
    require_count("random_state", random_state, 0)
    if threshold is not None:
        require_between("threshold", threshold, -np.inf)
    if (decision is None) == (model is None) or not as_list(sensitive):
        raise SettingError("Name the sensitive column, and give either decision (a column) or model.")
    given = {"sensitive": sensitive, "decision": decision, "outcome": outcome}
    given |= {"confounders": confounders, "mediators": mediators}
    frame = read_rows(table, [name for names in given.values() for name in as_list(names)])
    roles = assign_roles(frame, {role: as_list(names) for role, names in given.items()}, False)
    codes = [find_column(frame, name).name for name in as_list(categorical)]
    box = None
    if model is not None:
        box = BlackBox(model, input_names(model, frame.columns.drop(roles["outcome"])))
        if not has_types(table):
            frame = with_types(frame, box.names, codes)
        if features is None and stated_inputs(model):
            features = list(map(str, box.names))
    decider = Decider(decision, box, as_list(positive), threshold)
    with thread_limit(n_jobs):
        auditor = _Auditor.read(frame, roles, decider, codes, random_state)
        return auditor.run(reference, features, graph)


@dataclass
class _Auditor:
    """Holds the rows that have a group and a decision."""

    frame: pd.DataFrame
    roles: dict[str, list[Hashable]]
    decider: Decider
    categorical: list[Hashable]
    random_state: int
    group: Array
    labels: pd.Index
    decision: Array
    notes: list[str]
    reference: int = 0

    @classmethod
    def read(
        cls, frame: pd.DataFrame, roles: dict[str, list[Hashable]], decider: Decider, codes: list[Any], seed: int
    ) -> "_Auditor":
        if frame.empty:
            raise DataError("The table has no rows. Give one with a row for each decision.")
        columns = [find_column(frame, name) for name in roles["sensitive"]]
        decision, notes = decider.recorded(frame), []
        ungrouped, undecided = read_groups(columns)[0] < 0, np.isnan(decision)
        for rows, what in [
            (ungrouped, " or ".join(map(str, roles["sensitive"]))),
            (undecided & ~ungrouped, decider.name),
        ]:
            notes += [f"{rows.sum():,} rows have no {what} and were left out."] * bool(rows.any())
        if decider.positive and decider.name:
            judged = [find_column(frame, name) for name in roles["decision"] + roles["outcome"]]
            known = [label for cells in judged for label in read_labels(cells)[1]]
            if unknown := [label for label in decider.positive if label_key(label) not in map(label_key, known)]:
                raise DataError(f"positive names {listing(unknown)}, but the rows hold only {listing(known)}.")
            for cells in judged:
                others = read_labels(cells[read_yes(cells, decider.positive) == 0])[1]
                notes += [f"In {cells.name}, {listing(others)} all count as no."] * (len(others) > 1)
        kept = ~ungrouped & ~undecided
        group, labels = read_groups([column[kept] for column in columns])
        return cls(frame[kept], roles, decider, codes, seed, group, labels, decision[kept], notes)

    def run(self, reference: Label | None, features: Names, graph: Any) -> Audit:
        keys, sizes = list(map(label_key, self.labels)), np.bincount(self.group)
        if reference is not None and label_key(reference) not in keys:
            raise DataError(f"There is no group {reference!r}. Set reference to one of {listing(self.labels)}.")
        self.reference = int(sizes.argmax()) if reference is None else keys.index(label_key(reference))
        binary = is_binary(self.decision)
        means = rates.group_means(self.decision, self._outcome(binary), self.group, len(keys), binary)
        for name, each in means.items():
            if empty := self.labels[each.n == 0].tolist():
                self.notes.append(f"The {name.replace('_', ' ')} is undefined for {listing(empty)}, which gaps omit.")
        if small := self.labels[sizes < FEWEST_ROWS_MODELLED].tolist():
            self.notes.append(f"Under {FEWEST_ROWS_MODELLED} rows, too few for proxies or a split: {listing(small)}.")
        switched = None if graph is None else self._under_graph(graph)
        decision = str(self.roles["decision"][0]) if self.decider.name else PREDICTION
        return Audit(
            sensitive=" and ".join(map(str, self.roles["sensitive"])),
            decision=decision if self.decider.threshold is None else f"{decision} >= {self.decider.threshold:g}",
            outcome=next(map(str, self.roles["outcome"]), None),
            reference=self.labels[self.reference],
            binary=binary,
            groups=rates.group_table(means, self.labels),
            gaps=rates.gap_table(means, self.labels),
            differences=rates.difference_table(means, self.labels, self.reference),
            proxies=self._proxies(features),
            counterfactual=switched,
            decomposition=self._decomposition(),
            confounders=tuple(map(str, self.roles["confounders"])),
            mediators=tuple(map(str, self.roles["mediators"])),
            notes=tuple(self.notes),
            random_state=self.random_state,
        )

    def _outcome(self, binary: bool) -> Array | None:
        if not self.roles["outcome"]:
            return None
        name = self.roles["outcome"][0]
        outcome = read_yes(find_column(self.frame, name), self.decider.positive)
        if not is_binary(outcome):
            raise DataError(f"Outcome {name!r} must be yes or no. Recode it, or name what means yes with positive.")
        if not binary:
            raise DataError(
                "Error rates need decisions of yes or no, and these are numbers. Set threshold or positive."
            )
        if (unknown := np.isnan(outcome)).any():
            self.notes.append(f"{unknown.sum():,} rows have no {name}, and error rates are for the others alone.")
            if len(np.unique(self.decision[~unknown])) < len(np.unique(self.decision)):
                # Loans that were refused are never repaid or lost. Every group would seem to have the same error rates.
                self.notes.append(f"{name} is known after only one of the decisions, so there are no error rates.")
                return None
        return outcome

    def _each_group(self, label: str, level: str, compare: Callable[[int], pd.DataFrame]) -> pd.DataFrame | None:
        """Stack the tables that ``compare`` makes from each large enough group's code."""
        large, tables = np.bincount(self.group) >= FEWEST_ROWS_MODELLED, {}
        codes = [code for code in np.flatnonzero(large).tolist() if code != self.reference and large[self.reference]]
        for code in progress(codes, label, len(codes)):
            try:
                tables[self.labels[code]] = compare(code).set_index(level)
            except OverlapError as error:
                self.notes.append(f"The gap of {self.labels[code]} is not split: {error}.")
        return pd.concat(tables, names=["group"]) if tables else None

    def _encoded(self, names: list[Any]) -> tuple[Encoder, Array, Array, Array]:
        """The named columns' encoder, then their values, the groups and the decisions in an order fixed by content."""
        encoder, x = learn_encoder(self.frame, names, self.categorical)
        order = content_order(*x.T, self.group, self.decision)
        return encoder, x[order], self.group[order], self.decision[order]

    def _proxies(self, features: Names) -> pd.DataFrame | None:
        taken = {label for role in ("sensitive", "decision", "outcome") for label in self.roles[role]}
        asked = self.frame.columns if features is None else [find_column(self.frame, f).name for f in as_list(features)]
        names = [
            name
            for name in dict.fromkeys(asked)
            if name not in taken and (features is not None or self._is_feature(name))
        ]
        if not names:
            return None
        encoder, x, group, _ = self._encoded(names)
        reference = np.flatnonzero(group == self.reference)
        return self._each_group(
            "Searching for proxies",
            "feature",
            lambda code: proxies.proxy_table(encoder, x, np.flatnonzero(group == code), reference, self.random_state),
        )

    def _is_feature(self, name: Hashable) -> bool:
        try:
            column, values = Column.learn(find_column(self.frame, name), name in self.categorical)
        except DataError as error:
            self.notes.append(f"{name} was not searched for proxies. {error}")
            return False
        if is_identifier(column, values):
            self.notes.append(f"{name} was not searched for proxies: it is an identifier.")
            return False
        return column.n_missing < len(values)

    def _decomposition(self) -> pd.DataFrame | None:
        if not (names := self.roles["confounders"] + self.roles["mediators"]):
            return None
        encoder, x, group, y = self._encoded(names)
        before = sorted(encoder.find(str(name)) for name in self.roles["confounders"])

        def split(code: int) -> pd.DataFrame:
            rows = (group == code) | (group == self.reference)
            return decomposition.split(encoder, x[rows], before, group[rows] == code, y[rows], self.random_state)

        return self._each_group("Splitting the gaps", "part", split)

    def _under_graph(self, source: Any) -> pd.DataFrame:
        """The counterfactual table. Also takes the confounders and mediators from the graph, if none were named."""
        from elsewise.structure.graph.causal_graph import CausalGraph
        from elsewise.trust.fairness.counterfactual import switch

        graph, box = graph_of(source), self.decider.box
        nodes = {fold(node): node for node in graph.nodes}
        needed = [*self.roles["sensitive"], *(box.names if box else self.roles["decision"])]
        if absent := [name for name in needed if fold(name) not in nodes]:
            raise DataError(f"The graph has no node for {listing(absent)}. Add it, with the edges from its causes.")
        sensitive, last = [nodes[fold(name)] for name in self.roles["sensitive"]], nodes[fold(needed[-1])]
        # Whatever follows the decision, such as an outcome with gaps, plays no part.
        relevant = graph.ancestors([nodes[fold(name)] for name in needed]) | {nodes[fold(name)] for name in needed}
        hidden = [node for node in graph.nodes if node not in relevant]
        model = structural_model(source, self.frame, hidden, discrete=self.categorical, random_state=self.random_state)
        if not self.roles["confounders"] + self.roles["mediators"]:
            if box:
                last, inputs = PREDICTION, [(nodes[fold(name)], PREDICTION, "->") for name in box.names]
                graph = CausalGraph(
                    [*graph.edges.itertuples(index=False), *inputs], latent=graph.latent, nodes=graph.nodes
                )
            try:
                found = decomposition.graph_roles(graph, set(sensitive), last)
                self.roles |= {role: list(each) for role, each in zip(("confounders", "mediators"), found, strict=True)}
            except NotIdentifiedError as error:
                self.notes.append(f"The gaps are not split: in the graph, {error}.")
        order = content_order(*model.evidence(self.frame).values())
        table, group = self.frame.iloc[order], self.group[order]
        pairs = [
            pair
            for code in range(len(self.labels))
            if code != self.reference
            for pair in [(code, self.reference), (self.reference, code)]
        ]
        lines = {
            (self.labels[old], self.labels[new]): switch(
                model,
                table,
                np.flatnonzero(group == old),
                int((group == new).argmax()),
                sensitive,
                self.decider.modelled,
            )
            for old, new in progress(pairs, "Switching groups", len(pairs))
        }
        return pd.DataFrame(list(lines.values()), pd.MultiIndex.from_tuples(lines, names=["group", "as"]))
