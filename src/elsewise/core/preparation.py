"""From a frame and its roles to a `Sample`."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from elsewise.core.arrays import Array, Label
from elsewise.core.cells import read_labels, require_numbers
from elsewise.core.checks import copy_counts, is_identifier, refuse_copied_rows, refuse_leaks
from elsewise.core.encoding import Column, Encoder
from elsewise.core.errors import DataError, listing
from elsewise.core.ordering import arms_by_content, row_ranks
from elsewise.core.reading import find_column
from elsewise.core.roles import Roles
from elsewise.core.sample import LeftOut, Sample, Schema
from elsewise.core.text import TextModel
from elsewise.core.treatment import Treatment, read_outcome, read_treatments

EXTRA_ROLES = ("instruments", "mediators", "dose")


class Preparation:
    """Chooses the usable rows and columns of a frame, noting each thing that it sets aside.

    The frame may be a random ``share`` of a larger table. ``left_out`` counts rows by the reason they cannot be used.
    """

    def __init__(self, frame: pd.DataFrame, asked: Roles, share: float = 1.0):
        self.frame, self.asked, self.roles, self.share = frame, asked, asked.columns, share
        self.notes: list[str] = []
        self.left_out: dict[str, int] = {}
        self.kept = self.given = np.ones(len(frame), dtype=bool)

    def choose_rows(self, treatment: Treatment, t: Array, y: Array) -> Array:
        """Leave out the rows that cannot be used, and return every row's weight."""
        untreated = np.isnan(t.sum(axis=1) if t.ndim > 1 else t)
        self.given = ~self._empty_rows(untreated & np.isnan(y))
        self.kept = self.given.copy()
        self._leave_out(untreated, f"have no {treatment.name}")
        return self._weights()

    def sample(self) -> Sample:
        asked, modifiers = self.asked, self.asked.modifiers
        treatment, t = read_treatments(
            [find_column(self.frame, label) for label in self.roles["treatment"]], asked.control, asked.treatment_type
        )
        y, event = read_outcome(self._only("outcome"))
        w = self.choose_rows(treatment, t, y)
        extras = {role: self._numbers(role) for role in EXTRA_ROLES if self.roles[role]}
        rows = np.flatnonzero(self.kept)
        t, y, w = t[rows], y[rows], w[rows]
        values = pd.unique(y[~np.isnan(y)])
        if len(values) < 2:
            found = f"is {values[0]:g} in every row used" if len(values) else "has no values in the rows used"
            raise DataError(f"Outcome {self._only('outcome').name!r} {found}. Choose an outcome that varies.")
        t = t.astype(int) if treatment.arms or treatment.keys else t
        if treatment.kind == "arms":
            order = arms_by_content(t, y)
            treatment, t = replace(treatment, arms=tuple(treatment.arms[code] for code in order)), np.argsort(order)[t]
        encoder, columns = self._covariates(rows)
        extras = {role: matrix[rows] for role, matrix in extras.items()}
        cluster = self.clusters()[0][rows] if self.roles["cluster"] else None
        content = row_ranks(
            [*columns, *np.atleast_2d(t.T), y, w, *(v for m in extras.values() for v in m.T)], np.zeros(len(rows), int)
        )
        order = np.argsort(row_ranks(self._tie_breakers(cluster, rows), content), kind="stable")
        x = np.empty((len(rows), len(columns)))
        # A cache line of columns at a time: quick, and a wide table is never held twice over.
        for start in range(0, len(columns), 8):
            x[:, start : start + 8] = np.array([values[order] for values in columns[start : start + 8]]).T
        others = np.flatnonzero(self.given & ~self.kept)
        scorable = encoder.encode(self.frame.iloc[others], unseen="flag")
        source = {topic: text.name for text in encoder.texts for topic in text.topic_names}
        schema = Schema(
            treatment=treatment,
            outcome=str(self.roles["outcome"][0]),
            binary=len(values) == 2 and set(values) == {0, 1},
            event=event,
            encoder=encoder,
            modifiers=tuple(
                j for j, name in enumerate(encoder.names) if modifiers is None or source.get(name, name) in modifiers
            ),
            roles={
                role: tuple(map(str, self.roles[role]))
                for role in ("cluster", "weights", *EXTRA_ROLES)
                if self.roles[role]
            },
            n_given=int(self.given.sum()),
            notes=self.all_notes(self.left_out, encoder),
        )
        sample = Sample(
            schema=schema,
            x=x,
            t=t[order],
            y=y[order],
            w=w[order] / w[order].mean(),
            cluster=np.arange(len(rows)) if cluster is None else pd.factorize(cluster[order])[0],
            extras={role: matrix[order] for role, matrix in extras.items()},
            position=rows[order],
            index=self.frame.index.copy(),
            left_out=LeftOut(others, scorable.x, scorable.novel),
        )
        if cluster is None:
            refuse_copied_rows(sample, copy_counts(np.bincount(content)))
        refuse_leaks(sample)
        return sample

    def all_notes(self, left_out: dict[str, int], encoder: Encoder) -> tuple[str, ...]:
        notes = [*(f"{count:,} rows {reason} and were left out." for reason, count in left_out.items()), *self.notes]
        if gaps := [f"{column.name} ({column.n_missing:,})" for column in encoder.columns if column.n_missing]:
            notes.append(f"Rows with missing covariates were kept, with 'missing' as a value: {', '.join(gaps)}.")
        return tuple(notes)

    def clusters(self) -> tuple[Array, list[Label]]:
        column = self._only("cluster")
        codes, labels = read_labels(column, exact=True)
        self._refuse(column, self.kept & (codes < 0), "is missing", "its cluster")
        return codes, labels

    def _only(self, role: str) -> pd.Series:
        if len(self.roles[role]) > 1:
            raise DataError(f"{role} takes one column, not {listing(self.roles[role])}. Combine them into one.")
        return find_column(self.frame, self.roles[role][0])

    def _empty_rows(self, candidates: Array) -> Array:
        empty = candidates.copy()
        for label in self.roles["covariates"]:
            if empty.any():
                empty[empty] = read_labels(find_column(self.frame, label)[empty])[0] < 0
        return empty

    def _leave_out(self, rows: Array, reason: str) -> None:
        if count := int((rows & self.kept).sum()):
            self.left_out[reason] = count
            self.kept &= ~rows

    def _weights(self) -> Array:
        if not self.roles["weights"]:
            return np.ones(len(self.frame))
        column = self._only("weights")
        weights = require_numbers(column, "the weights")
        self._refuse(column, self.kept & ~(weights >= 0), "is missing or negative", "a weight of 0 or more")
        self._leave_out(weights == 0, "have a weight of 0")
        return weights

    def _numbers(self, role: str) -> Array:
        columns = [read_outcome(find_column(self.frame, label), f"one of the {role}")[0] for label in self.roles[role]]
        for label, values in zip(self.roles[role], columns, strict=True):
            self._leave_out(np.isnan(values), f"have no {label}")
        return np.column_stack(columns)

    def _refuse(self, column: pd.Series, bad: Array, fault: str, remedy: str) -> None:
        if bad.any():
            raise DataError(
                f"Column {column.name!r} {fault} in {bad.sum():,} rows (first at index "
                f"{listing(column.index[bad][:3].tolist())}). Give every row {remedy}."
            )

    def _tie_breakers(self, cluster: Array | None, rows: Array) -> Iterator[Array]:
        if cluster is not None:
            yield cluster
        yield pd.util.hash_pandas_object(self.frame.index[rows], index=False).to_numpy()

    def _covariates(self, rows: Array) -> tuple[Encoder, list[Array]]:
        kept: list[Column] = []
        columns: list[Array] = []
        texts = {
            label: TextModel.learn(self._cells(label, rows))
            for label in self.roles["covariates"]
            if self.asked.declared.get(label) == "text"
        }
        for cells in self._covariate_cells(rows, texts):
            column, values = Column.learn(cells, cells.name in self.asked.declared)
            if reason := self._reason_to_set_aside(column, values, zip(kept, columns, strict=True)):
                self.notes.append(f"Covariate {column.name} was set aside: {reason}.")
            else:
                columns.append(values)
                kept.append(column)
        return Encoder(tuple(kept), tuple(texts.values())), columns

    def _cells(self, label: Hashable, rows: Array) -> pd.Series:
        cells = find_column(self.frame, label)
        return cells if self.kept.all() else cells.iloc[rows]

    def _covariate_cells(self, rows: Array, texts: dict[Hashable, TextModel]) -> Iterator[pd.Series]:
        for label in self.roles["covariates"]:
            if label in texts:
                yield from (cells for _, cells in texts[label].topics(self._cells(label, rows)).items())
            else:
                yield self._cells(label, rows)

    def _reason_to_set_aside(self, column: Column, values: Array, kept: Iterable[tuple[Column, Array]]) -> str | None:
        if column.n_missing == len(values) or (values == values[0]).all():
            return "it never varies"
        if is_identifier(column, values, self.share):
            if self.asked.automatic:
                return "it is an identifier"
            raise DataError(
                f"Covariate {column.name!r} looks like an identifier or a row number: nearly every row has its own "
                "label or serial number. It says nothing about a row, and in a sorted file it gives the treatment "
                "away. Remove it from the covariates, or list it under text if it is free text."
            )
        for other, other_values in kept:
            alike = (other.mean, other.sd, other.levels) == (column.mean, column.sd, column.levels)
            if alike and np.array_equal(values, other_values, equal_nan=True):
                return f"it repeats {other.name}"
        return None
