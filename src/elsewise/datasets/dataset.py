"""A table with its roles, and whatever truth is known of it kept apart."""

from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from elsewise.core.data import CausalData


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """``table`` is what an analyst would see, and ``roles`` are its keywords for `CausalData`.

    ``truth`` is for scoring only. It shares the table's index and never its columns, so it cannot become a covariate.
    """

    table: pd.DataFrame
    roles: dict[str, Any]
    truth: pd.DataFrame = field(default_factory=pd.DataFrame)

    def data(self, **changes: Any) -> CausalData:
        """The table in its usual roles, with any ``changes`` to them."""
        return CausalData(self.table, **self.roles | changes)

    def take(self, rows: Any) -> "Dataset":
        """The rows picked by a mask or by labels."""
        table = self.table.loc[rows]
        return Dataset(table, self.roles, self.truth.reindex(table.index))

    def __repr__(self) -> str:
        return f"Dataset({len(self.table):,} rows; {self.roles}; truth: {list(self.truth.columns)})"
