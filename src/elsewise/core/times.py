"""A column of times: numbers, or dates as people write them."""

from typing import Any

import numpy as np
import pandas as pd

from elsewise.core.arrays import Array, Label
from elsewise.core.cells import parse_dates, read_labels
from elsewise.core.encoding import Encoder
from elsewise.core.errors import DataError
from elsewise.core.sample import Schema
from elsewise.core.treatment import Treatment


def read_times(column: pd.Series) -> tuple[Array, pd.Index]:
    """Each row's position among the sorted, distinct times (-1 if it has none), and those times."""
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    if column.dtype.kind == "M":
        codes, times = pd.factorize(pd.to_datetime(column, utc=True).dt.tz_localize(None), sort=True)
        return codes, times.rename(column.name)
    if column.dtype.kind in "iu":
        codes, times = pd.factorize(column, sort=True)
        return codes, pd.Index(times.to_numpy(np.int64), name=column.name)
    codes, labels = read_labels(column, exact=True)
    numeric = not any(isinstance(label, str) for label in labels)
    ranks, times = pd.factorize(
        pd.Index(labels) if numeric else parse_dates(column.name, list(map(str, labels))), sort=True
    )
    return np.append(ranks, -1)[codes], times.rename(column.name)


def read_moment(value: Any, times: pd.Index) -> Any:
    """One time, such as a start, of the same kind as ``times``."""
    if isinstance(times, pd.DatetimeIndex):
        return parse_dates("start", [str(value)])[0]
    try:
        return float(value)
    except (TypeError, ValueError) as error:
        raise DataError(f"{times.name!r} holds numbers, so start must be one, not {value!r}.") from error


def show_time(time: Any) -> str:
    return str(time).removesuffix(" 00:00:00")


def require_regular(times: pd.Index, method: str) -> None:
    """Raise unless the times are evenly spaced: in number, in days, in months or in working days."""
    clocks = [times.to_numpy().astype(float)]
    if isinstance(times, pd.DatetimeIndex):
        days = times.to_numpy().astype("datetime64[D]")
        clocks += [days.astype("datetime64[M]").astype(float)]
        clocks += [np.busday_count(days[0], days).astype(float)] if np.is_busday(days).all() else []
    steps = [np.diff(clock) for clock in clocks]
    odd = min((~np.isclose(step, np.median(step), rtol=1e-6, atol=0) | (step == 0) for step in steps), key=np.sum)
    if odd.any():
        raise DataError(
            f"{method} needs evenly spaced times, but {times.name!r} goes from {show_time(times[odd.argmax()])} to "
            f"{show_time(times[odd.argmax() + 1])}. Add the absent periods, with an empty outcome."
        )


def refuse_gaps(column: pd.Series, codes: Array, remedy: str) -> None:
    if (codes < 0).any():
        raise DataError(f"Column {column.name!r} is empty in {np.sum(codes < 0):,} rows that hold data. {remedy}")


def time_schema(treatment: str, arms: tuple[Label, ...], outcome: str, n: int, notes: tuple[str, ...] = ()) -> Schema:
    """What a fit on data over time says of its columns."""
    kind = "binary" if len(arms) == 2 else "arms"
    return Schema(Treatment(treatment, kind, arms), outcome, False, None, Encoder(()), (), {}, n, notes)
