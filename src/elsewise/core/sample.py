"""The encoded rows that estimators work on, and the description of them that a fit keeps."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from elsewise.core.arrays import Array, Label
from elsewise.core.cells import require_numbers
from elsewise.core.encoding import Encoder
from elsewise.core.errors import DataError
from elsewise.core.storage import Stored
from elsewise.core.treatment import Treatment

Result = TypeVar("Result")


@dataclass(frozen=True)
class Schema(Stored):
    """The roles of the columns, with no row in it.

    ``modifiers`` are positions in the encoder. ``roles`` maps each optional role in use to its columns.
    ``binary`` says that the outcome is 0 or 1, and ``event`` is the word that 1 stands for, if any.
    """

    treatment: Treatment
    outcome: str
    binary: bool
    event: Label | None
    encoder: Encoder
    modifiers: tuple[int, ...]
    roles: dict[str, tuple[str, ...]]
    n_given: int
    notes: tuple[str, ...]

    @property
    def modifier_encoder(self) -> Encoder:
        return self.encoder.select(self.modifiers)

    @property
    def largest_effect(self) -> float:
        """A difference of two risks is at most 1."""
        return 1.0 if self.binary and self.treatment.arms else np.inf

    def modifier_columns(self, x: Array) -> Array:
        return x if len(self.modifiers) == x.shape[1] else x[:, list(self.modifiers)]

    def dropout_words(self, counts: Array) -> str:
        per_arm = ", ".join(f"{count:,} in arm {arm}" for count, arm in zip(counts, self.treatment.arms, strict=False))
        return f"{counts.sum():,} rows have no {self.outcome}" + (f" ({per_arm})" if per_arm else "")


@dataclass(frozen=True)
class LeftOut(Stored):
    """Rows that cannot be trained on but can still be given an effect."""

    position: Array
    x: Array
    novel: Array


@dataclass(frozen=True, eq=False)
class Sample(Stored):
    """Rows in an order that depends only on their content.

    ``t`` holds arm codes (0 is the control) or doses. ``y`` is NaN where the outcome is missing. ``w`` has mean 1.
    ``cluster`` counts from 0; without clusters each row is its own. ``extras`` holds a matrix for each further role,
    such as the instruments. ``position`` says where each row stands in ``index``, the caller's.
    """

    schema: Schema
    x: Array
    t: Array
    y: Array
    w: Array
    cluster: Array
    extras: dict[str, Array]
    position: Array
    index: pd.Index
    left_out: LeftOut
    _memo: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        for values in (self.x, self.t, self.y, self.w, self.cluster):
            values.flags.writeable = False

    def __len__(self) -> int:
        return len(self.t)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_memo": {}}

    @property
    def n_arms(self) -> int:
        return len(self.schema.treatment.arms)

    @property
    def clustered(self) -> bool:
        return bool(self.cluster.max() + 1 < len(self))

    @property
    def observed(self) -> Array:
        return ~np.isnan(self.y)

    @property
    def arm_shares(self) -> Array:
        return np.bincount(self.t, self.w) / self.w.sum()

    def cluster_totals(self, values: Array) -> Array:
        """Each line of ``values``, which has a column per row, added up within clusters."""
        return np.array([np.bincount(self.cluster, line) for line in values]) if self.clustered else values

    def modifiers(self) -> Array:
        return self.schema.modifier_columns(self.x)

    def design(self) -> Array:
        return self.schema.encoder.design(self.x)

    def remember(self, key: Hashable, compute: Callable[[], Result]) -> Result:
        """Compute once per sample. Any changed copy (`take`, `dataclasses.replace`) starts with nothing remembered."""
        if key not in self._memo:
            self._memo[key] = compute()
        return self._memo[key]

    def take(self, rows: Array) -> "Sample":
        """The sample cut down to a mask or to positions."""
        return replace(
            self,
            x=self.x[rows],
            t=self.t[rows],
            y=self.y[rows],
            w=self.w[rows] / self.w[rows].mean(),
            cluster=pd.factorize(self.cluster[rows])[0],
            extras={role: values[rows] for role, values in self.extras.items()},
            position=self.position[rows],
        )

    def with_covariates(self, x: Array, encoder: Encoder) -> "Sample":
        """The same rows under other covariates, all of them modifiers."""
        schema = replace(self.schema, encoder=encoder, modifiers=tuple(range(x.shape[1])))
        return replace(self, x=x, schema=schema, left_out=LeftOut(self.position[:0], x[:0], np.zeros(0, bool)))

    def without_extras(self) -> "Sample":
        if not self.extras:
            return self
        roles = {role: names for role, names in self.schema.roles.items() if role not in self.extras}
        return replace(self, extras={}, schema=replace(self.schema, roles=roles))

    def with_note(self, note: str) -> "Sample":
        return replace(self, schema=replace(self.schema, notes=(*self.schema.notes, note)))

    def complete(self) -> "Sample":
        """The rows that have an outcome."""
        return self if self.observed.all() else self.remember("complete", self._without_dropouts)

    def dropouts(self) -> Array:
        """How many outcomes are missing in each arm, or in all if there are no arms."""
        lost = ~self.observed
        return np.bincount(self.t[lost], minlength=self.n_arms) if self.n_arms else lost.sum(keepdims=True)

    def on_index(self, values: Array, fill: Any = np.nan) -> Array:
        """Per-row values in the caller's order, with ``fill`` for the rows that were not used."""
        placed = np.full((len(self.index), *values.shape[1:]), fill, dtype=np.result_type(values, fill))
        placed[self.position] = values
        return placed

    def align(self, values: Any, what: str) -> Array:
        """A caller's number per row, in this sample's order. A Series is matched by label; absent labels give NaN."""
        if not isinstance(values, pd.Series):
            if np.ndim(values) != 1 or len(values) != len(self.index):
                raise DataError(f"{what} needs one number for each of the table's {len(self.index):,} rows.")
            values = pd.Series(np.asarray(values), self.index, name=what)
        elif not values.index.equals(self.index):
            if not (values.index.is_unique and self.index.is_unique and values.index.isin(self.index).all()):
                raise DataError(
                    f"The index of {what} has labels that the table lacks, or repeats some, so its rows cannot be "
                    "matched. Give it the table's own index."
                )
            values = values.reindex(self.index)
        return require_numbers(values, what)[self.position]

    def _without_dropouts(self) -> "Sample":
        lost, before = ~self.observed, self.left_out
        left_out = LeftOut(
            np.concatenate([before.position, self.position[lost]]),
            np.concatenate([before.x, self.x[lost]]),
            np.concatenate([before.novel, np.zeros(lost.sum(), bool)]),
        )
        counts = self.schema.dropout_words(self.dropouts())
        note = f"{counts} and were left out: the answer is for the rows with an outcome."
        return replace(self.take(~lost), left_out=left_out).with_note(note)
