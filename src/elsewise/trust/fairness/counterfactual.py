"""How far each person's decision would move had they belonged to another group, with all else about them kept."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from elsewise.core.arrays import Array
from elsewise.core.cells import fold
from elsewise.core.encoding import Column
from elsewise.core.reading import find_column
from elsewise.engines.learners.folds import thin
from elsewise.structure.variables import encode

if TYPE_CHECKING:
    from elsewise.structure.scm.model import StructuralModel

MOST_ROWS_SWITCHED = 20_000


def switch(
    model: "StructuralModel",
    table: pd.DataFrame,
    members: Array,
    example: int,
    sensitive: list[str],
    decide: Callable[[pd.DataFrame], tuple[Array, Array | None]],
) -> dict[str, float]:
    """Give the rows at ``members`` the ``sensitive`` values of the row at ``example``, and compare their decisions.

    ``decide`` gives each row's score, and its yes or no if there is one.
    """
    rows = table.iloc[thin(members, MOST_ROWS_SWITCHED)]
    world = model.counterfactual(rows, {node: find_column(table, node).iloc[example] for node in sensitive})
    other = rows.copy()
    present = set(map(fold, table.columns))
    for node in (node for node in model.diagram.descendants(sensitive) if fold(node) in present):
        column = find_column(table, node)
        other[column.name] = _as_written(world[node], column, model.columns[node])
    (before, said), (after, would_say) = decide(rows), decide(other)
    return {
        "n": len(rows),
        "mean_change": float(np.mean(after - before)),
        "unfairness": float(np.mean(np.abs(after - before))),
        "flipped": np.nan if said is None else float(np.mean(said != would_say)),
    }


def _as_written(values: pd.Series, cells: pd.Series, column: Column) -> Any:
    """Levels in the table's own spelling and type, which are what a user's model knows."""
    if not column.levels:
        return values.array
    distinct = cells.drop_duplicates()
    spelling = {code: place for place, code in enumerate(encode(column, distinct))}
    return distinct.array.take([spelling[code] for code in encode(column, values)])
