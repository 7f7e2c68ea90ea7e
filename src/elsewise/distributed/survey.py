"""The first pass: how many rows each arm has, which rows are copies, and which rows show each level."""

from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import reduce
from operator import add, getitem
from typing import Any

import numpy as np
import pandas as pd

from elsewise.core.arrays import Array
from elsewise.core.cells import label_key, read_labels
from elsewise.core.errors import DataError
from elsewise.core.preparation import Preparation
from elsewise.core.roles import Roles
from elsewise.core.sums import Sums
from elsewise.core.threads import progress
from elsewise.core.treatment import MOST_ARMS, Treatment
from elsewise.distributed import keys
from elsewise.distributed.cluster import Piece, Table

MOST_LEVELS = 100_000
# A column with few numbers may be all but constant, or all but binary. The rare values must then be seen.
MOST_NUMBERS_WITNESSED = 16
ARMS_ONLY = "On a cluster the treatment must be two or more arms. Cut a dose into arms, or use elsewise.analyze."


class Rows:
    """One piece of the table, as every pass sees it. ``rows`` are the usable ones, and ``arms`` their labels' keys."""

    def __init__(self, piece: Piece, roles: Roles) -> None:
        self.roles, self.frame = roles, piece.frame(roles.used)
        self.preparation, column = Preparation(self.frame, roles), self.frame[roles.columns["treatment"][0]]
        if column.nunique() > MOST_ARMS:
            raise DataError(f"Treatment {column.name!r} has more than {MOST_ARMS} values. {ARMS_ONLY}")
        codes, labels = read_labels(column)
        no_outcome = self.frame[roles.columns["outcome"][0]].isna().to_numpy()
        t, y = np.where(codes < 0, np.nan, codes), np.where(no_outcome, np.nan, 0)
        w = self.preparation.choose_rows(Treatment(str(column.name), "arms"), t, y)
        self.rows = np.flatnonzero(self.preparation.kept)
        self.w, self.codes, self.arms = w[self.rows], codes[self.rows], [label_key(label) for label in labels]

    def cell_hashes(self) -> Iterator[Array]:
        return (keys.hash_cells(self.frame[label])[self.rows] for label in self.roles.used)


@dataclass(frozen=True)
class Witnesses:
    """For each value of a column, the least hash of a row that holds it. Past ``most`` values, for missing alone."""

    by_value: pd.Series
    most: int
    complete: bool

    @classmethod
    def of(cls, cells: Array, rows: Array, most: int) -> "Witnesses":
        complete = len(pd.unique(cells[: 4 * most])) <= most
        shown = slice(None) if complete else cells == 0
        return cls._bounded(pd.Series(rows[shown], cells[shown]), most, complete)

    def __add__(self, other: "Witnesses") -> "Witnesses":
        both = pd.concat([self.by_value, other.by_value])
        return self._bounded(both, min(self.most, other.most), self.complete and other.complete)

    @classmethod
    def _bounded(cls, rows: pd.Series, most: int, complete: bool) -> "Witnesses":
        least = rows.groupby(level=0).min()
        complete = complete and len(least) <= most
        return cls(least if complete else least[least.index == 0], most, complete)


@dataclass(frozen=True)
class Survey(Sums):
    arm_sizes: dict[str, int]
    witnesses: dict[Hashable, Witnesses]

    @property
    def n_rows(self) -> int:
        return sum(self.arm_sizes.values())


@dataclass(frozen=True)
class SurveyedTable:
    """``calls`` holds, for each piece, the first arguments of a later pass: the piece and its ``earlier`` copies."""

    table: Table
    roles: Roles
    survey: Survey
    copies: Counter[int]
    calls: list[tuple[Any, Any]]

    @classmethod
    def of(cls, table: Table, roles: Roles) -> "SurveyedTable":
        pieces, client, shared = table.pieces(roles.used), table.client, table.share(roles)
        results = [table.submit(_survey, piece, shared) for piece in pieces]
        surveys = (client.submit(getitem, result, 0).result() for result in progress(results, "Reading the table"))
        survey = reduce(add, surveys)
        if not survey.n_rows:
            raise DataError(f"No row has a value of {roles.columns['treatment'][0]!r}. Check the column and the files.")
        hashes = [client.submit(getitem, result, 1) for result in results]
        copies, earlier = keys.count_copies(client, hashes, survey.n_rows)
        return cls(table, roles, survey, copies, list(zip(pieces, earlier, strict=True)))

    def map(self, work: Any, argument: Any, label: str) -> Any:
        """The results of ``work(piece, earlier, roles, argument)``."""
        shared = self.table.share(self.roles), self.table.share(argument)
        return self.table.map(work, [(*call, *shared) for call in self.calls], label)


def _survey(piece: Piece, roles: Roles) -> tuple[Survey, keys.Hashed]:
    found = Rows(piece, roles)
    if roles.columns["cluster"]:
        found.preparation.clusters()
    cells = dict(zip(roles.used, found.cell_hashes(), strict=True))
    hashes, witnesses = keys.hash_rows(cells.values()), {}
    for label in [*roles.columns["treatment"], *roles.columns["outcome"], *roles.columns["covariates"]]:
        if roles.declared.get(label) != "text" and len(hashes):
            is_number = found.frame[label].dtype.kind in "biufMm" and label not in roles.declared
            witnesses[label] = Witnesses.of(cells[label], hashes, MOST_NUMBERS_WITNESSED if is_number else MOST_LEVELS)
    sizes = dict(zip(found.arms, np.bincount(found.codes, minlength=len(found.arms)).tolist(), strict=True))
    distinct, counts = np.unique(hashes, return_counts=True)
    return Survey(sizes, witnesses), (distinct, counts.astype(np.uint32))
