"""From a file of nodes and a file of edges to `NetworkData`."""

from collections.abc import Hashable
from contextlib import suppress
from typing import Any

import pandas as pd

from elsewise.core.cells import fold, read_labels
from elsewise.core.checks import is_identifier
from elsewise.core.data import CausalData
from elsewise.core.encoding import Column
from elsewise.core.errors import DataError, listing
from elsewise.core.network import NetworkData
from elsewise.core.reading import find_column, read_table
from elsewise.core.roles import as_list
from elsewise.core.storage import FilePath
from elsewise.core.times import refuse_gaps

NODE_NAMES = ("node", "id")
COLUMN_ROLES = ("treatment", "outcome", "covariates", "cluster", "weights", "text", "instruments", "mediators")


def read_network(table: FilePath, edges: FilePath, node: str | None, roles: dict[str, Any]) -> NetworkData:
    """``node`` is the column that the edges name. ``edges`` may be a table of hyperedges instead."""
    used = [name for role in COLUMN_ROLES for name in as_list(roles.get(role))]
    frame = read_table(table, [*used, *as_list(node)])
    label = _naming_column(frame, used) if node is None else find_column(frame, node).name
    if label is None:
        note = "The edges name nodes by the table's index" + ", its row numbers from 0" * _numbered(frame) + "."
    else:
        frame = frame[frame.notna().any(axis=1)]
        codes, labels = read_labels(cells := find_column(frame, label), exact=True)
        refuse_gaps(cells, codes, "Name every node.")
        frame = frame.drop(columns=label).set_axis(pd.Index(labels, name=label)[codes])
        note = f"The edges name nodes by the column {label}."
    data = CausalData.from_sample(CausalData(frame, **roles).sample.with_note(note))
    links = read_table(edges, ["source", "target", "from", "to", "hyperedge", "node"])
    return NetworkData(data, hyperedges=links) if "hyperedge" in map(fold, links.columns) else NetworkData(data, links)


def _naming_column(frame: pd.DataFrame, used: list[str]) -> Hashable | None:
    """The column that names rows, if any. Beside one, row numbers could match the edges by accident."""
    spare = [label for label in frame.columns if fold(label) not in map(fold, used)]
    if not _numbered(frame):
        return None
    found = [label for label in spare if fold(label) in NODE_NAMES] or [
        each for each in spare if _names_rows(frame, each)
    ]
    if len(found) > 1:
        raise DataError(f"The columns {listing(found)} could each name the nodes. Choose one with --node.")
    return found[0] if found else None


def _names_rows(frame: pd.DataFrame, label: Hashable) -> bool:
    with suppress(DataError):
        return is_identifier(*Column.learn(find_column(frame, label)))
    return False


def _numbered(frame: pd.DataFrame) -> bool:
    return frame.index.equals(pd.RangeIndex(len(frame)))
