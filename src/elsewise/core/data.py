"""`CausalData`: a table with roles, checked and encoded once."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from elsewise.core.arrays import Array, Label
from elsewise.core.cells import fold, read_labels, require_numbers
from elsewise.core.checks import is_identifier, refuse_copied_rows, refuse_leaks
from elsewise.core.encoding import Column, Encoder
from elsewise.core.errors import DataError, listing
from elsewise.core.ordering import arms_by_content, row_ranks
from elsewise.core.reading import find_column, read_table
from elsewise.core.sample import LeftOut, Sample, Schema
from elsewise.core.treatment import read_outcome, read_treatment

Names = str | Sequence[str] | None


class CausalData:
    """A table and the role of each column. It is immutable, and never alters ``table``.

    Parameters
    ----------
    table : path, or a pandas, Polars or Arrow table
        CSV, TSV, Parquet, Excel, Stata, SPSS and SAS files are read.
    treatment, outcome : str
        Column names. Rows without a treatment are left out and counted.
    covariates : list of str, or "all"
        What was known before treatment and may affect both it and the outcome. ``[]`` says that treatment was
        randomised. ``"all"`` takes every column without another role, except identifiers.
    control : label, optional
        The arm that the others are compared with. Needed unless it has a usual name, such as 0, "no" or "placebo".
    treatment_type : {"binary", "arms", "dose"}, optional
        Needed only for a treatment with 3 to 10 distinct numbers and no ``control``.
    modifiers : list of str, optional
        The covariates that effects may vary with. Default: all of them.
    instruments, mediators : list of str, optional
        For the methods that use them.
    cluster : str, optional
        Rows that share this value are treated as one piece of evidence, in folds, resampling and intervals.
    weights : str, optional
        Sampling weights.
    categorical : list of str, optional
        Covariates whose numbers are codes for unordered levels.

    Examples
    --------
    >>> import pandas as pd, elsewise as ew
    >>> frame = pd.DataFrame({"sent": ["email", "none", "none", "email"], "spend": [9, 4, 0, 7], "age": [3, 5, 4, 6]})
    >>> ew.CausalData(frame, treatment="sent", outcome="spend", covariates=["age"])
    CausalData(4 rows; sent: email vs none; outcome spend; covariates age)
    """

    __slots__ = ("_sample",)

    def __init__(
        self,
        table: Any,
        *,
        treatment: str,
        outcome: str,
        covariates: Sequence[str] | Literal["all"],
        control: Label | None = None,
        treatment_type: str | None = None,
        modifiers: Names = None,
        instruments: Names = None,
        mediators: Names = None,
        cluster: str | None = None,
        weights: str | None = None,
        categorical: Names = None,
    ) -> None:
        if covariates is None:
            raise DataError("covariates must be a list of columns, [] for a randomised experiment, or 'all'.")
        automatic = isinstance(covariates, str) and covariates == "all"
        asked = {
            "treatment": [treatment],
            "outcome": [outcome],
            "covariates": [] if automatic else _as_list(covariates),
            "instruments": _as_list(instruments),
            "mediators": _as_list(mediators),
            "cluster": _as_list(cluster),
            "weights": _as_list(weights),
        }
        frame = read_table(table, [name for names in asked.values() for name in names])
        roles = _assign_roles(frame, asked, automatic)
        declared = {find_column(frame, name).name for name in _as_list(categorical)}
        varying = None if modifiers is None else _modifier_names(frame, _as_list(modifiers), roles["covariates"])
        self._sample = _Preparation(frame, roles, declared, automatic).sample(control, treatment_type, varying)

    @classmethod
    def from_sample(cls, sample: Sample) -> "CausalData":
        """Wrap rows that are already encoded, such as a subset or a placebo version of other data."""
        data = object.__new__(cls)
        data._sample = sample
        return data

    @property
    def sample(self) -> Sample:
        """The encoded rows that estimators work on."""
        return self._sample

    @property
    def treatment(self) -> str:
        return self._sample.schema.treatment.name

    @property
    def treatment_type(self) -> str:
        return self._sample.schema.treatment.kind

    @property
    def arms(self) -> list[Label]:
        """The control, then the other arms."""
        treatment = self._sample.schema.treatment
        return [*treatment.arms[:1], *(treatment.arms[code] for code in treatment.compared)]

    @property
    def outcome(self) -> str:
        return self._sample.schema.outcome

    @property
    def covariates(self) -> list[str]:
        return self._sample.schema.encoder.names

    @property
    def notes(self) -> tuple[str, ...]:
        """What was left out or set aside, and why."""
        return self._sample.schema.notes

    def __len__(self) -> int:
        return len(self._sample)

    def __repr__(self) -> str:
        arms = self.arms
        contrast = f"{', '.join(map(str, arms[1:]))} vs {arms[0]}" if arms else "a dose"
        return (
            f"CausalData({len(self):,} rows; {self.treatment}: {contrast}; outcome {self.outcome}; "
            f"covariates {', '.join(self.covariates) or 'none'})"
        )


def _as_list(names: Any) -> list[Any]:
    if names is None:
        return []
    return list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]


def _assign_roles(frame: pd.DataFrame, asked: dict[str, list[Any]], automatic: bool) -> dict[str, list[Hashable]]:
    """The table's own label for each column of each role, in case-folded order."""
    role_of: dict[Hashable, str] = {}
    for role, names in asked.items():
        for name in names:
            if not isinstance(name, Hashable):
                raise DataError(f"{role} takes the name of a column, not a {type(name).__name__}. Put it in the table.")
            label = find_column(frame, name).name
            if role_of.setdefault(label, role) != role:
                raise DataError(f"Column {label!r} is given both as {role_of[label]} and as {role}. Choose one role.")
    if automatic:
        role_of = dict.fromkeys(frame.columns, "covariates") | role_of
    return {role: sorted((label for label in role_of if role_of[label] == role), key=fold) for role in asked}


def _modifier_names(frame: pd.DataFrame, modifiers: list[Any], covariates: list[Hashable]) -> set[str]:
    labels = [find_column(frame, name).name for name in modifiers]
    if strangers := [label for label in labels if label not in covariates]:
        raise DataError(f"Modifiers must be covariates too. Add {listing(strangers)} to the covariates.")
    return set(map(str, labels))


class _Preparation:
    """Chooses the usable rows and columns of a frame, noting each thing that it sets aside."""

    def __init__(self, frame: pd.DataFrame, roles: dict[str, list[Hashable]], declared: set[Any], automatic: bool):
        self.frame, self.roles, self.declared, self.automatic = frame, roles, declared, automatic
        self.notes: list[str] = []
        self.kept = np.ones(len(frame), dtype=bool)

    def sample(self, control: Label | None, treatment_type: str | None, modifiers: set[str] | None) -> Sample:
        treatment, t = read_treatment(self._only("treatment"), control, treatment_type)
        y, event = read_outcome(self._only("outcome"))
        self.kept = ~self._empty_rows(np.isnan(t) & np.isnan(y))
        given = self.kept.copy()
        self._leave_out(np.isnan(t), f"have no {treatment.name}")
        w = self._weights()
        extras = {role: self._numbers(role) for role in ("instruments", "mediators") if self.roles[role]}
        rows = np.flatnonzero(self.kept)
        t, y, w = t[rows], y[rows], w[rows]
        values = pd.unique(y[~np.isnan(y)])
        if len(values) < 2:
            found = f"is {values[0]:g} in every row used" if len(values) else "has no values in the rows used"
            raise DataError(f"Outcome {self._only('outcome').name!r} {found}. Choose an outcome that varies.")
        if treatment.arms:
            order = arms_by_content(t.astype(int), y) if len(treatment.arms) > 2 else np.arange(2)
            treatment = replace(treatment, arms=tuple(treatment.arms[code] for code in order))
            t = np.argsort(order)[t.astype(int)]
        encoder, x = self._covariates(rows)
        extras = {role: matrix[rows] for role, matrix in extras.items()}
        cluster = self._clusters(rows)
        content = row_ranks([*x.T, t, y, w, *(v for m in extras.values() for v in m.T)], np.zeros(len(rows), int))
        order = np.argsort(row_ranks(self._tie_breakers(cluster, rows), content), kind="stable")
        # A few columns at a time, so that a wide table is never held twice over.
        for start in range(0, x.shape[1], 16):
            x[:, start : start + 16] = x[order, start : start + 16]
        others = np.flatnonzero(given & ~self.kept)
        scorable = encoder.encode(self.frame.iloc[others], unseen="flag")
        schema = Schema(
            treatment=treatment,
            outcome=str(self.roles["outcome"][0]),
            binary=len(values) == 2 and set(values) == {0, 1},
            event=event,
            encoder=encoder,
            modifiers=tuple(j for j, name in enumerate(encoder.names) if modifiers is None or name in modifiers),
            roles={
                role: tuple(map(str, self.roles[role]))
                for role in ("cluster", "weights", "instruments", "mediators")
                if self.roles[role]
            },
            n_given=int(given.sum()),
            notes=tuple(self.notes),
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
            refuse_copied_rows(sample, content[order])
        refuse_leaks(sample)
        return sample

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
            self.notes.append(f"{count:,} rows {reason} and were left out.")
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

    def _clusters(self, rows: Array) -> Array | None:
        if not self.roles["cluster"]:
            return None
        column = self._only("cluster")
        codes = read_labels(column, exact=True)[0]
        self._refuse(column, self.kept & (codes < 0), "is missing", "its cluster")
        return codes[rows]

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

    def _covariates(self, rows: Array) -> tuple[Encoder, Array]:
        kept: list[Column] = []
        x = np.empty((len(rows), len(self.roles["covariates"])))
        for label in self.roles["covariates"]:
            cells = find_column(self.frame, label)
            column, values = Column.learn(cells if self.kept.all() else cells.iloc[rows], label in self.declared)
            if reason := self._reason_to_set_aside(column, values, zip(kept, x.T, strict=False)):
                self.notes.append(f"Covariate {column.name} was set aside: {reason}.")
            else:
                x[:, len(kept)] = values
                kept.append(column)
        if gaps := [f"{column.name} ({column.n_missing:,})" for column in kept if column.n_missing]:
            self.notes.append(f"Rows with missing covariates were kept, with 'missing' as a value: {', '.join(gaps)}.")
        return Encoder(tuple(kept)), np.ascontiguousarray(x[:, : len(kept)])

    def _reason_to_set_aside(self, column: Column, values: Array, kept: Iterable[tuple[Column, Array]]) -> str | None:
        if column.n_missing == len(values) or (values == values[0]).all():
            return "it never varies"
        if is_identifier(column, values):
            if self.automatic:
                return "it is an identifier"
            raise DataError(
                f"Covariate {column.name!r} looks like an identifier or a row number: nearly every row has its own "
                "label or serial number. It says nothing about a row, and in a sorted file it gives the treatment "
                "away. Remove it from the covariates."
            )
        for other, other_values in kept:
            alike = (other.mean, other.sd, other.levels) == (column.mean, column.sd, column.levels)
            if alike and np.array_equal(values, other_values, equal_nan=True):
                return f"it repeats {other.name}"
        return None
