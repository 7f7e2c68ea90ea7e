"""`SeriesData`: one outcome over time, and the moment that something changed."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from elsewise.core.cells import require_numbers
from elsewise.core.errors import DataError
from elsewise.core.reading import find_column, read_table
from elsewise.core.roles import as_list, assign_roles
from elsewise.core.terminal import Printable
from elsewise.core.times import read_moment, read_times, refuse_gaps, show_time

FEWEST_BEFORE = 10


class SeriesData(Printable):
    """A series with a row per period, in any order. ``start`` is the first period that the change could affect.

    ``controls`` are series that move with the outcome and that the change left alone, or "all" for every other column.
    The outcome may have gaps; the controls may not.

    Examples
    --------
    >>> import pandas as pd, elsewise as ew
    >>> frame = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=30), "sales": range(30)})
    >>> ew.SeriesData(frame, time="day", outcome="sales", start="21 January 2024")
    SeriesData(sales: 20 periods before 2024-01-21 and 10 from it; 0 controls)
    """

    def __init__(self, table: Any, *, time: str, outcome: str, start: Any, controls: Sequence[str] | str = ()) -> None:
        automatic = isinstance(controls, str) and controls == "all"
        asked = {"time": [time], "outcome": [outcome], "covariates": [] if automatic else as_list(controls)}
        frame = read_table(table, [name for names in asked.values() for name in names])
        roles = assign_roles(frame, asked, automatic)
        names = [*roles["outcome"], *roles["covariates"]]
        values = np.column_stack([require_numbers(find_column(frame, name), "a series") for name in names])
        codes, self.times = read_times(clock := find_column(frame, time))
        filled = ~np.isnan(values).all(axis=1) | (codes >= 0)
        refuse_gaps(clock, codes[filled], "Give each a time, or remove it.")
        if (counts := np.bincount(codes[filled], minlength=1)).max() > 1:
            raise DataError(
                f"{time!r} has {counts.max()} rows for {show_time(self.times[counts.argmax()])}. A series has one row "
                "per period: add them up, or use PanelData."
            )
        values = values[filled][np.argsort(codes[filled])]
        self.outcome, self.y = str(names[0]), values[:, 0]
        self.n_before = int(np.sum(self.times < read_moment(start, self.times)))
        self._check_start(start)
        for name, series in zip(names[1:], values.T[1:], strict=True):
            if (gaps := np.isnan(series)).any():
                raise DataError(
                    f"Control {name!r} has no value at {show_time(self.times[gaps.argmax()])}. Fill it in, or drop it."
                )
            if np.array_equal(series[~np.isnan(self.y)], self.y[~np.isnan(self.y)]):
                raise DataError(f"Control {name!r} is a copy of the outcome, and would hide any effect. Leave it out.")
        varying = np.ptp(values[: self.n_before, 1:], axis=0) > 0
        self.controls, self.x = tuple(str(name) for name in np.array(names[1:])[varying]), values[:, 1:][:, varying]
        self.notes = tuple(
            f"Control {name} was set aside: it never varies before the start." for name in np.array(names[1:])[~varying]
        )
        self.x.flags.writeable = self.y.flags.writeable = False

    def _check_start(self, start: Any) -> None:
        seen = ~np.isnan(self.y)
        before, after = seen[: self.n_before].sum(), seen[self.n_before :].sum()
        if before < FEWEST_BEFORE or not after:
            span = f"{show_time(self.times[0])} to {show_time(self.times[-1])}" if len(self.times) else "nowhere"
            raise DataError(
                f"start ({show_time(start)}) leaves {before:,} values of {self.outcome!r} before it and {after:,} from "
                f"it, and there must be {FEWEST_BEFORE} and 1. The data run from {span}: choose a start within them."
            )
        if not np.ptp(self.y[: self.n_before][seen[: self.n_before]]):
            raise DataError(
                f"{self.outcome!r} never varies before the start, so its noise cannot be learned. Give more history."
            )

    def __repr__(self) -> str:
        return (
            f"SeriesData({self.outcome}: {self.n_before:,} periods before {show_time(self.times[self.n_before])} and "
            f"{len(self.y) - self.n_before:,} from it; {len(self.controls)} controls)"
        )
