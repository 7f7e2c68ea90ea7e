"""Read the treatment and the outcome: which level is the control, and which is the event."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from elsewise.core.arrays import Array, Label
from elsewise.core.cells import label_key, read_labels, read_numbers, require_numbers
from elsewise.core.errors import DataError, SettingError, listing, require_choice
from elsewise.core.storage import Stored

MOST_NUMBERS_AS_ARMS = 10
MOST_ARMS = 100
JOINT_KINDS = ("factorial", "sequence", "vector")
_CONTROL_WORD = re.compile(
    r"0|no|none|nothing|off|ctrl|placebo|sham|untreated|unexposed|hold[ _-]?out|comparison|wait[ _-]?list"
    r"|(usual|standard)[ _-](of[ _-])?care|controls?([ _-].*)?|(no|not|non|without)[ _-].+"
)
_ABSENT_OF_PAIR = {
    frozenset(pair): pair[0] for pair in [("0", "1"), ("no", "yes"), ("n", "y"), ("f", "t"), ("off", "on")]
}


@dataclass(frozen=True)
class Treatment(Stored):
    """The treatment column. ``arms[code]`` is the label of a code, and code 0 is the control.

    For a "factorial" or "sequence", ``parts`` are its columns, and the arms are the combinations that occur and that
    of all controls; ``combinations[code]`` has each part's code. A "vector" has dose ``parts`` and no arms. The codes
    of a "structured" treatment stand for its ``keys``.
    """

    name: str
    kind: str
    arms: tuple[Label, ...] = ()
    parts: tuple["Treatment", ...] = ()
    combinations: tuple[tuple[int, ...], ...] = ()
    keys: tuple[Label, ...] = ()

    @property
    def compared(self) -> list[int]:
        """The codes of the arms other than the control, in the order shown to users."""
        return sorted(range(1, len(self.arms)), key=lambda code: (isinstance(self.arms[code], str), self.arms[code]))

    def code(self, arm: Label | None) -> int:
        """The code of the arm that a user asked about. A dose has the one contrast, 1."""
        if arm is None and len(self.arms) <= 2:
            return 1
        for code in self.compared:
            if arm is not None and label_key(arm) == label_key(self.arms[code]):
                return code
        if not self.arms:
            raise SettingError(f"{self.name!r} is a dose, so it has no arm {arm!r}. Leave arm out.")
        raise SettingError(
            f"Say which arm of {self.name!r} to compare with {self.arms[0]!r}: arm must be one of "
            f"{listing(self.arms[code] for code in self.compared)}, not {arm!r}."
        )


def read_treatments(columns: list[pd.Series], control: Any, kind: str | None) -> tuple[Treatment, Array]:
    """`read_treatment`, or several columns as one treatment. Their ``control`` is one label, or a dict by column."""
    if kind is not None:
        require_choice("treatment_type", kind, ["binary", "arms", "dose", "structured", *JOINT_KINDS])
    if kind == "structured" and len(columns) == 1:
        codes, keys = read_labels(columns[0], exact=True)
        _check_arms(str(columns[0].name), keys[:2], np.bincount(codes[codes >= 0]), kind)
        return Treatment(str(columns[0].name), kind, keys=tuple(keys)), np.where(codes < 0, np.nan, codes)
    if kind not in JOINT_KINDS:
        if len(columns) != 1:
            raise DataError(
                f"treatment is {len(columns)} columns. Set treatment_type to one of {listing(JOINT_KINDS)}."
            )
        return read_treatment(columns[0], control, kind)
    controls = [control.get(column.name) if isinstance(control, Mapping) else control for column in columns]
    read = [
        read_treatment(*each, "dose" if kind == "vector" else "arms") for each in zip(columns, controls, strict=True)
    ]
    parts, codes = tuple(part for part, _ in read), np.column_stack([values for _, values in read])
    name = ", ".join(part.name for part in parts)
    if kind == "vector":
        return Treatment(name, kind, parts=parts), codes
    known = ~np.isnan(codes).any(axis=1)
    found, joint = np.unique(np.vstack([np.zeros(len(parts)), codes[known]]).astype(int), axis=0, return_inverse=True)
    arms = [
        ", ".join(f"{part.name}={part.arms[code]}" for part, code in zip(parts, line, strict=True)) for line in found
    ]
    _check_arms(name, [*arms], np.bincount(joint.ravel()), kind)
    t = np.full(len(codes), np.nan)
    t[known] = joint.ravel()[1:]
    return Treatment(name, kind, tuple(arms), parts, tuple(map(tuple, found.tolist()))), t


def read_treatment(column: pd.Series, control: Label | None, kind: str | None) -> tuple[Treatment, Array]:
    """The treatment, and its doses or codes as floats that are NaN where it is missing."""
    name = str(column.name)
    doses = require_numbers(column, "a dose") if kind == "dose" else _numbers_or_none(column)
    count = 0 if doses is None else len(np.unique(doses[~np.isnan(doses)]))
    if doses is not None and count > 1 and (kind == "dose" or (kind is None and count > MOST_NUMBERS_AS_ARMS)):
        if control is not None:
            raise DataError(
                f"Treatment {name!r} is read as a dose ({count:,} values), which has no control. "
                "Leave control out, or set treatment_type to 'arms'."
            )
        return Treatment(name, "dose"), doses
    codes, labels = read_labels(column)
    _check_arms(name, labels, np.bincount(codes[codes >= 0]), kind)
    if kind is None and control is None and count > 2:
        raise DataError(
            f"Treatment {name!r} takes the {count} values {listing(labels)}, which could be arms or amounts. "
            "Set treatment_type to 'arms' or 'dose', or name the control arm with control."
        )
    first = _control(column, labels, control)
    order = [first, *(code for code in range(len(labels)) if code != first)]
    treatment = Treatment(name, "binary" if len(labels) == 2 else "arms", tuple(labels[code] for code in order))
    return treatment, np.append(np.argsort(order), np.nan)[codes]


def read_outcome(column: pd.Series, role: str = "the outcome") -> tuple[Array, Label | None]:
    """The outcome as floats, and the label of the event if it was given in words."""
    if (values := _numbers_or_none(column)) is not None:
        return values, None
    codes, labels = read_labels(column)
    if len(labels) == 2 and (absent := _absent(column, labels)) is not None:
        return np.where(codes < 0, np.nan, codes != absent), labels[1 - absent]
    return require_numbers(column, f"{role} (yes/no also does)"), None


def _numbers_or_none(column: pd.Series) -> Array | None:
    try:
        return read_numbers(column)
    except DataError:
        # "none" beside "10" and "20" makes a set of arms. Among many numbers it is a stray word.
        labels = read_labels(column)[1]
        if len(labels) > MOST_NUMBERS_AS_ARMS or np.inf in labels or -np.inf in labels:
            raise
        return None


def _check_arms(name: str, labels: list[Label], counts: Array, kind: str | None) -> None:
    if len(labels) < 2:
        found = f"only the arm {labels[0]!r} ({counts[0]:,} rows)" if labels else "no values"
        raise DataError(f"Treatment {name!r} has {found}. An effect needs rows from at least two arms.")
    limit = 2 if kind == "binary" else MOST_ARMS
    if len(labels) > limit:
        raise DataError(
            f"Treatment {name!r} has {len(labels):,} arms ({listing(labels, 5)}), and the limit is {limit}. "
            "Check that it is the right column, or merge arms."
        )


def _absent(column: pd.Series, labels: list[Label]) -> int | None:
    """Which label of a yes-or-no pair means no."""
    keys = [label_key(label) for label in labels]
    zero = _ABSENT_OF_PAIR.get(frozenset(keys)) or label_key(column.attrs.get("zero_labels", {}).get(column.name, ""))
    return keys.index(zero) if zero in keys else None


def _control(column: pd.Series, labels: list[Label], control: Label | None) -> int:
    keys = [label_key(label) for label in labels]
    if control is not None:
        if label_key(control) not in keys:
            raise DataError(
                f"Treatment {column.name!r} has no level {control!r}. Set control to one of {listing(labels)}."
            )
        return keys.index(label_key(control))
    likely = [code for code, key in enumerate(keys) if _CONTROL_WORD.fullmatch(key)]
    found = likely[0] if len(likely) == 1 else _absent(column, labels)
    if found is None:
        raise DataError(
            f"Treatment {column.name!r} has the levels {listing(labels)}, and it is not clear which is the control. "
            "Name it with control."
        )
    return found
