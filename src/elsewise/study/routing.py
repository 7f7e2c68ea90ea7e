"""Let a causal graph give the columns their roles, and choose the kind of estimator."""

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from elsewise.core.arrays import Array
from elsewise.core.cells import fold
from elsewise.core.data import CausalData
from elsewise.core.encoding import Column, Encoder
from elsewise.core.errors import DataError, NotIdentifiedError, listing
from elsewise.core.estimator import sample_of
from elsewise.core.ordering import row_ranks
from elsewise.core.sample import Sample
from elsewise.structure.graph.causal_graph import CausalGraph
from elsewise.structure.identification.effect import Identification, identify

_SET_ASIDE = re.compile(r"Covariate (.+) was set aside: it (?:never varies|repeats (.+))\.")


def follow_graph(data: CausalData, graph: Any) -> tuple[CausalData, str | None, str]:
    """The data as the graph says to use them, the method that they then need (None for any that adjusts), and a note.

    The covariates, instruments and mediators are the pool to choose from. A node that is not in it counts as latent.
    """
    pool = _Pool(sample_of(data), CausalGraph(graph))
    found = identify(pool.graph, pool.treatment, pool.outcome)
    if found.adjustment_set is not None:
        chosen = _with_modifiers(found, found.adjustment_set, pool)
        return pool.narrowed(chosen), None, pool.note(f"The graph says to adjust for {_words(chosen)}.", chosen)
    if door := found.front_door:
        note = f"No adjustment removes the confounding, so the graph's front door is used: {_words(door.mediators)}."
        narrowed = pool.narrowed(door.given, "mediators", door.mediators)
        return narrowed, "FrontDoor", pool.note(note, door.given | door.mediators)
    if instruments := found.instruments:
        named = {pool.node(name) for name in data.sample.schema.roles.get("instruments", ())}
        first = next((each for each in instruments if each.node in named), instruments[0])
        nodes = {first.node} | {each.node for each in instruments if each.node in named and each.given == first.given}
        note = f"No adjustment removes the confounding, so the graph's instrument is used: {_words(nodes)}."
        narrowed = pool.narrowed(first.given, "instruments", nodes)
        method = "DoubleMLIV" if narrowed.covariates else "TwoStageLeastSquares"
        return narrowed, method, pool.note(f"{note} That also assumes {first.assumption}.", first.given | nodes)
    absent = f" Not among the covariates, and so taken as hidden: {listing(pool.absent)}." * bool(pool.absent)
    if found.identified:
        raise NotIdentifiedError(
            f"No adjustment set, front door or instrument gives this effect, but a formula does: {found.formula}. "
            f"On discrete data, use identify(graph, treatment, outcome).evaluate(table, do=...).{absent}"
        )
    raise NotIdentifiedError(
        f"The effect of {data.treatment!r} on {data.outcome!r} is not identified: {found.reason}{absent}"
    )


class _Pool:
    """The columns that may be given a role, and the graph with every other node hidden."""

    def __init__(self, sample: Sample, graph: CausalGraph) -> None:
        self.sample, schema = sample, sample.schema
        self._nodes = {fold(node): node for node in graph.nodes} | {node: node for node in graph.nodes}
        self.treatment, self.outcome = self.node(schema.treatment.name), self.node(schema.outcome)
        graph.find([self.treatment, self.outcome])
        self.columns = dict(
            zip(schema.encoder.names, zip(schema.encoder.columns, sample.x.T, strict=True), strict=True)
        )
        for role, matrix in sample.extras.items():
            self.columns |= {
                name: (Column.of_numbers(name, v), v) for name, v in zip(schema.roles[role], matrix.T, strict=True)
            }
        # A constant or a copy is not kept as a column, but it was measured all the same.
        stand_ins = {found[1]: found[2] for note in schema.notes if (found := _SET_ASIDE.fullmatch(note))}
        self.source = {
            self.node(name): kept for name, kept in (stand_ins | {name: name for name in self.columns}).items()
        }
        measured = {self.treatment, self.outcome, *self.source}
        self.absent = [node for node in graph.nodes if node not in measured and node not in graph.latent]
        self.graph = CausalGraph(graph, latent=self.absent)

    def node(self, name: str) -> str:
        return self._nodes.get(name, self._nodes.get(fold(name), name))

    def note(self, start: str, used: Iterable[str]) -> str:
        diagram, unused = self.graph.diagram(()), self.source.keys() - used
        groups = {
            "as the treatment affects them": unused & diagram.descendants([self.treatment]),
            "as they are not needed or would add bias": (unused & diagram.nodes)
            - diagram.descendants([self.treatment]),
            "as the graph does not have them": unused - diagram.nodes,
        }
        return " ".join([start, *(f"Left out, {why}: {_words(nodes)}." for why, nodes in groups.items() if nodes)])

    def narrowed(self, covariates: Iterable[str], role: str = "", holders: Iterable[str] = ()) -> CausalData:
        sample, schema, names = self.sample, self.sample.schema, self._names(covariates)
        encoder = Encoder(tuple(self.columns[name][0] for name in names))
        x = np.column_stack([np.empty((len(sample), 0)), *(self.columns[name][1] for name in names)])
        terms = {term: values for name in self._names(holders) for term, values in _terms(*self.columns[name]).items()}
        if role and not terms:
            raise DataError(f"The graph's {role}, {_words(holders)}, never vary in these rows.")
        extras = {role: np.column_stack(list(terms.values()))} if role else {}
        roles = {key: value for key, value in schema.roles.items() if key not in sample.extras}
        roles |= dict.fromkeys(extras, tuple(terms))
        known = schema.encoder.names
        fixed = set(known) - set(schema.modifier_encoder.names)
        modifiers = tuple(j for j, name in enumerate(names) if name not in fixed)
        left_out = sample.with_covariates(x, encoder).left_out
        if set(names) <= set(known):
            left_out = replace(sample.left_out, x=sample.left_out.x[:, [known.index(name) for name in names]])
        schema = replace(schema, encoder=encoder, modifiers=modifiers, roles=roles)
        return _complete_in_order(replace(sample, schema=schema, x=x, extras=extras, left_out=left_out), role)

    def _names(self, nodes: Iterable[str]) -> list[str]:
        return sorted(filter(None, {self.source[node] for node in nodes}), key=fold)


def _with_modifiers(found: Identification, chosen: frozenset[str], pool: _Pool) -> frozenset[str]:
    """Modifiers that the user picked out stay in, wherever the graph allows it."""
    schema = pool.sample.schema
    for name in schema.modifier_encoder.names if len(schema.modifiers) < len(schema.encoder.columns) else []:
        node = pool.node(name)
        if node in set(pool.graph.nodes) - pool.graph.descendants(pool.treatment) and found.is_adjustment_set(
            chosen | {node}
        ):
            chosen |= {node}
    return chosen


def _terms(column: Column, values: Array) -> dict[str, Array]:
    """A column as numbers: itself, or an indicator for each level after the first. NaN marks what is missing."""
    if not column.levels:
        return {column.name: values}
    levels = column.levels[: len(column.levels) - bool(column.n_missing)]
    return {
        column.name + f" = {level}" * (len(levels) > 2): np.where(values < len(levels), values == code, np.nan)
        for code, level in enumerate(levels)
        if code
    }


def _complete_in_order(sample: Sample, role: str) -> CausalData:
    """Order the rows by the columns that remain, so that those left out change no random draw."""
    extra = sample.extras.get(role, np.empty((len(sample), 0)))
    keys = [*sample.x.T, sample.t, sample.y, sample.w, *extra.T]
    order = np.argsort(row_ranks(keys, np.zeros(len(sample), int)), kind="stable")
    if (gaps := np.isnan(extra.sum(axis=1))).any():
        sample = sample.with_note(f"{gaps.sum():,} rows lack a value of the {role} and were left out.")
    return CausalData.from_sample(sample.take(order[~gaps[order]]))


def _words(nodes: Iterable[str]) -> str:
    return ", ".join(sorted(nodes, key=fold)) or "nothing"
