"""`PanelData`: the same units followed over time."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from elsewise.core.arrays import Array
from elsewise.core.cells import read_labels
from elsewise.core.encoding import Column, Encoder
from elsewise.core.errors import DataError
from elsewise.core.ordering import row_ranks
from elsewise.core.reading import find_column, read_table
from elsewise.core.roles import as_list, assign_roles
from elsewise.core.terminal import Printable
from elsewise.core.times import read_times, refuse_gaps, show_time
from elsewise.core.treatment import read_outcome, read_treatment

MOST_CELLS = 100_000_000


class PanelData(Printable):
    """A table with a row per unit and period, in any order.

    Within a row, the covariates come before the treatment, and the treatment before the outcome. ``treatment`` is a
    yes-or-no column that says whether the unit is treated in that period, or a list of such columns.

    ``y`` has a line per unit and a column per period, and ``t`` and ``x`` a further axis for their columns. All are NaN
    where the table has no row.

    Examples
    --------
    >>> import pandas as pd, elsewise as ew
    >>> frame = pd.DataFrame({"shop": [*"aabb"], "year": [1, 2, 1, 2], "ads": [0, 1, 0, 0], "sales": [3, 6, 2, 3]})
    >>> ew.PanelData(frame, unit="shop", time="year", treatment="ads", outcome="sales")
    PanelData(2 units over 2 periods; treatment ads; outcome sales)
    """

    def __init__(
        self,
        table: Any,
        *,
        unit: str,
        time: str,
        treatment: str | Sequence[str],
        outcome: str,
        covariates: Sequence[str] = (),
    ) -> None:
        asked = {
            "unit": [unit],
            "time": [time],
            "treatment": as_list(treatment),
            "outcome": [outcome],
            "covariates": as_list(covariates),
        }
        frame = read_table(table, [name for names in asked.values() for name in names])
        roles = assign_roles(frame, asked, False)
        treatments = [read_treatment(find_column(frame, name), None, "binary") for name in roles["treatment"]]
        t, y = np.column_stack([codes for _, codes in treatments]), read_outcome(find_column(frame, outcome))[0]
        (units, labels), (periods, self.times) = (
            read_labels(find_column(frame, unit)),
            read_times(find_column(frame, time)),
        )
        rows = np.flatnonzero(~np.isnan(y) | ~np.isnan(t).all(axis=1))
        for name, codes in [(unit, units), (time, periods)]:
            refuse_gaps(find_column(frame, name), codes[rows], "Fill it in, or remove those rows.")
        if len(labels) * len(self.times) * (1 + len(roles["covariates"])) > MOST_CELLS:
            raise DataError(
                f"{len(labels):,} units over {len(self.times):,} times, with their covariates, are past the limit of "
                f"{MOST_CELLS:,} cells. Round {time!r} to longer periods."
            )
        cells = units[rows] * len(self.times) + periods[rows]
        if (counts := np.bincount(cells)).max() > 1:
            who, when = divmod(counts.argmax(), len(self.times))
            raise DataError(
                f"{unit} {labels[who]!r} has {counts.max()} rows for {time} {show_time(self.times[when])}. A panel "
                "has one row per unit and period: remove the duplicates, or add them up."
            )

        def grid(values: Array) -> Array:
            placed = np.full((len(labels) * len(self.times), values.shape[1]), np.nan)
            placed[cells] = values
            return placed.reshape(len(labels), len(self.times), values.shape[1])

        learned = [Column.learn(find_column(frame, name).iloc[rows]) for name in roles["covariates"]]
        x = grid(np.column_stack([np.empty((len(rows), 0)), *(values for _, values in learned)]))
        y, t = grid(y[rows, None])[:, :, 0], grid(t[rows])
        # Units are ordered by their data, so that renaming them changes no random draw.
        order = np.argsort(row_ranks([*y.T, *t.reshape(len(t), -1).T], np.zeros(len(y), int)), kind="stable")
        self.y, self.t, self.x, self.units = y[order], t[order], x[order], pd.Index(labels, name=unit)[order]
        self.treatments, self.outcome = tuple(each for each, _ in treatments), str(roles["outcome"][0])
        self.encoder = Encoder(tuple(column for column, _ in learned))
        self.y.flags.writeable = self.t.flags.writeable = self.x.flags.writeable = False

    def require_complete(self, values: Array, what: str, method: str) -> None:
        """Raise if ``values`` has a gap for some unit and period."""
        gaps = np.isnan(values.reshape(*self.y.shape, -1).sum(axis=2))
        if gaps.any():
            who, when = np.argwhere(gaps)[0]
            raise DataError(
                f"{method} needs {what} for every unit in every period, and {gaps.sum():,} are absent (first: "
                f"{self.units[who]} at {show_time(self.times[when])}). Fill them in, or leave those units out."
            )

    def __repr__(self) -> str:
        names = ", ".join(each.name for each in self.treatments)
        size = f"{len(self.units):,} units over {len(self.times):,} periods"
        return f"PanelData({size}; treatment {names}; outcome {self.outcome})"
