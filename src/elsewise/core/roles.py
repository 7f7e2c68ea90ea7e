"""Match the names that a user gives for each role with a table's columns."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from elsewise.core.cells import fold
from elsewise.core.errors import DataError, listing
from elsewise.core.reading import find_column

Names = str | Sequence[str] | None


@dataclass(frozen=True)
class Roles:
    """The table's own labels for each role, and what the user said about them.

    ``declared`` marks columns as "category" or "text". With ``automatic``, the covariates were not named one by one.
    """

    columns: dict[str, list[Hashable]]
    declared: dict[Any, str]
    automatic: bool
    modifiers: set[str] | None
    control: Any
    treatment_type: str | None

    @property
    def used(self) -> list[Hashable]:
        return [label for labels in self.columns.values() for label in labels]


@dataclass(frozen=True)
class Request:
    """The keywords of `CausalData`."""

    treatment: str | Sequence[str]
    outcome: str
    covariates: Sequence[str] | str
    control: Any = None
    treatment_type: str | None = None
    modifiers: Names = None
    instruments: Names = None
    mediators: Names = None
    cluster: str | None = None
    weights: str | None = None
    categorical: Names = None
    text: Names = None
    dose: str | None = None

    def __post_init__(self) -> None:
        if self.covariates is None:
            raise DataError("covariates must be a list of columns, [] for a randomised experiment, or 'all'.")

    @property
    def automatic(self) -> bool:
        return isinstance(self.covariates, str) and self.covariates == "all"

    def names(self) -> list[Any]:
        return [name for names in self._by_role().values() for name in names]

    def resolve(self, frame: pd.DataFrame) -> Roles:
        """Only the frame's column labels are read."""
        columns = assign_roles(frame, self._by_role(), self.automatic)
        declared = {
            find_column(frame, name).name: kind
            for kind, names in [("category", self.categorical), ("text", self.text)]
            for name in as_list(names)
        }
        varying = None
        if self.modifiers is not None:
            varying = _modifier_names(frame, as_list(self.modifiers), columns["covariates"])
        return Roles(columns, declared, self.automatic, varying, self.control, self.treatment_type)

    def _by_role(self) -> dict[str, list[Any]]:
        return {
            "treatment": list(self.treatment) if isinstance(self.treatment, list | tuple) else [self.treatment],
            "outcome": [self.outcome],
            "covariates": ([] if self.automatic else as_list(self.covariates)) + as_list(self.text),
            **{
                role: as_list(getattr(self, role))
                for role in ("dose", "instruments", "mediators", "cluster", "weights")
            },
        }


def as_list(names: Any) -> list[Any]:
    if names is None:
        return []
    return list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]


def assign_roles(frame: pd.DataFrame, asked: dict[str, list[Any]], automatic: bool) -> dict[str, list[Hashable]]:
    """The table's own label for each column of each role, in case-folded order. Treatments keep their own."""
    role_of: dict[Hashable, str] = {}
    for role, names in asked.items():
        for name in names:
            if not isinstance(name, Hashable):
                raise DataError(f"{role} takes the name of a column, not a {type(name).__name__}. Put it in the table.")
            label = find_column(frame, name).name
            if role_of.setdefault(label, role) != role:
                raise DataError(f"Column {label!r} is given both as {role_of[label]} and as {role}. Choose one role.")
    if automatic:
        role_of |= {label: "covariates" for label in frame.columns if label not in role_of}
    roles = {role: [label for label in role_of if role_of[label] == role] for role in asked}
    return {role: labels if role == "treatment" else sorted(labels, key=fold) for role, labels in roles.items()}


def _modifier_names(frame: pd.DataFrame, modifiers: list[Any], covariates: list[Hashable]) -> set[str]:
    labels = [find_column(frame, name).name for name in modifiers]
    if strangers := [label for label in labels if label not in covariates]:
        raise DataError(f"Modifiers must be covariates too. Add {listing(strangers)} to the covariates.")
    return set(map(str, labels))
