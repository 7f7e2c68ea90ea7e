"""A random key for every row that depends on its content and the seed, and not on where the row is stored.

Identical rows are common in logs, and must not all draw the same lot. So the copies of a row are numbered across the
whole table, and a key hashes the content with that number. Which copy gets which number cannot matter.
"""

from collections import Counter
from collections.abc import Iterable
from operator import getitem
from typing import Any

import numpy as np
import pandas as pd
from distributed import Client

from elsewise.core.arrays import Array
from elsewise.core.cells import read_numbers
from elsewise.core.checks import copy_counts

HASHES_PER_BUCKET = 4_000_000
_STRIDE = 0x9E3779B97F4A7C15
# Sorted hashes, and a number for each.
Hashed = tuple[Array, Array]


def mixed(hashes: Array, salt: int | Array) -> Array:
    """New hashes, unrelated to the old."""
    return pd.util.hash_array(hashes + (np.atleast_1d(salt).astype(np.uint64) + np.uint64(1)) * np.uint64(_STRIDE))


def hash_cells(column: pd.Series) -> Array:
    """0 for a missing cell, and alike for one value in any of the types that can store it."""
    if column.dtype.kind in "biufMm":
        values = read_numbers(column)
        assert values is not None
        return np.where(np.isnan(values), np.uint64(0), mixed((values + 0.0).view(np.uint64), 0))
    codes, distinct = pd.factorize(column.astype("string") if column.dtype == object else column)
    return np.append(hash_labels(distinct), np.uint64(0))[codes]


def hash_labels(labels: Iterable[Any]) -> Array:
    return pd.util.hash_array(np.array(list(map(str, labels)), object), categorize=False)


def hash_rows(cell_hashes: Iterable[Array]) -> Array:
    hashes: Any = np.uint64(0)
    for cells in cell_hashes:
        hashes = hashes * np.uint64(_STRIDE) + cells if np.ndim(hashes) else cells
    return mixed(hashes, 0)


def copy_numbers(hashes: Array, earlier: Hashed | None) -> Array:
    """Each row's place among the table's copies of it. ``earlier`` counts the copies in the parts before this one."""
    ordered = np.sort(hashes)
    repeats = (ordered[1:] == ordered[:-1]).any()
    numbers = pd.Series(hashes).groupby(hashes).cumcount().to_numpy() if repeats else np.zeros(len(hashes), int)
    if earlier is None or not len(earlier[0]):
        return numbers
    found = np.searchsorted(earlier[0], hashes).clip(max=len(earlier[0]) - 1)
    return numbers + earlier[1][found] * (earlier[0][found] == hashes)


def count_copies(client: Client, parts: list[Any], n_rows: int) -> tuple[Counter[int], list[Any]]:
    """From each part's distinct hashes and their counts: the table's `copy_counts`, and each part's ``earlier``.

    The hashes go from worker to worker in buckets. The rows do not move.
    """
    n_buckets = -(-n_rows // HASHES_PER_BUCKET)
    buckets = [
        client.submit(_merge, [client.submit(_bucket, part, number, n_buckets) for part in parts])
        for number in range(n_buckets)
    ]
    counts = sum(client.gather([client.submit(getitem, bucket, 0) for bucket in buckets]), Counter[int]())
    if counts.keys() == {1}:
        return counts, [None] * len(parts)
    return counts, [
        client.submit(_join, [client.submit(getitem, bucket, 1 + number) for bucket in buckets])
        for number in range(len(parts))
    ]


def _bucket(part: Hashed, number: int, n_buckets: int) -> Hashed:
    wanted = (part[0] >> np.uint64(32)) * np.uint64(n_buckets) >> np.uint64(32) == number
    return part[0][wanted], part[1][wanted]


def _join(pieces: list[Hashed]) -> Hashed:
    hashes, numbers = map(np.concatenate, zip(*pieces, strict=True))
    return hashes, numbers


def _merge(pieces: list[Hashed]) -> list[Any]:
    hashes, counts = _join(pieces)
    by_row = pd.Series(counts, dtype=int).groupby(hashes, sort=False)
    earlier = np.split(by_row.cumsum().to_numpy() - counts, np.cumsum([len(piece[0]) for piece in pieces])[:-1])
    seen = [(piece[0][before > 0], before[before > 0]) for piece, before in zip(pieces, earlier, strict=True)]
    return [copy_counts(by_row.sum().to_numpy()), *seen]
