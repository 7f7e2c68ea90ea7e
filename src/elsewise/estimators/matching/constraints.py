"""Calipers and exact columns, as the limited coordinates of the matcher."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from elsewise.core.arrays import Array
from elsewise.core.errors import SettingError, require_between
from elsewise.core.ordering import row_ranks
from elsewise.core.roles import as_list
from elsewise.core.sample import Sample

# A gap of exactly the width is allowed, whatever rounding does to it.
SLACK = 1 + 1e-9


def check_constraints(caliper: Any, exact: Any) -> None:
    if caliper is not None:
        for width in caliper.values() if isinstance(caliper, Mapping) else [caliper]:
            require_between("caliper", width, 0)
    if not isinstance(exact, str | list | tuple | None):
        raise SettingError(f"exact must be a covariate's name or a list of them, not {exact!r}.")


def exact_cells(sample: Sample, exact: Any) -> Array:
    """A number for each row, shared by those that agree on the ``exact`` covariates."""
    keys = [sample.x[:, sample.schema.encoder.find(name)] for name in as_list(exact)]
    return row_ranks(keys, np.zeros(len(sample), int))


def limits(sample: Sample, caliper: Any, exact: Any, score: Callable[[], Array]) -> tuple[Array, Array]:
    """A column for each limit, and the most by which a pair may differ in it."""
    encoder, columns, widths = sample.schema.encoder, [], []
    if exact:
        columns.append(exact_cells(sample, exact))
        widths.append(0.0)
    for name, width in (caliper if isinstance(caliper, Mapping) else {None: caliper}).items():
        if width is None or width == np.inf:
            continue
        if name is None:
            values = score()
            width = width * values.std(ddof=1)
        else:
            column = encoder.columns[position := encoder.find(name)]
            if column.levels:
                raise SettingError(f"{column.name!r} is a category, so a caliper means nothing. Put it in exact.")
            values, width = (sample.x[:, position] - column.mean) / column.sd, width / column.sd
        # A missing value matches only another.
        columns.append(np.nan_to_num(values, nan=np.nanmax(values) + 2 * width + 1))
        widths.append(width * SLACK)
    return np.column_stack([np.empty((len(sample), 0)), *columns]), np.array(widths, float)
