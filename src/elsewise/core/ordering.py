"""A row order that depends on content alone, so that shuffling a table changes no random draw."""

from collections.abc import Iterable

import numpy as np

from elsewise.core.arrays import Array


def row_ranks(keys: Iterable[Array], start: Array) -> Array:
    """Refine the dense ranks ``start`` by each key in turn. Rows share a rank only if they agree on every key."""
    ranks = start
    for key in keys:
        if ranks.max() + 1 == len(ranks):
            break
        levels, within = np.unique(key, return_inverse=True)
        ranks = np.unique(ranks * len(levels) + within, return_inverse=True)[1] if ranks.any() else within
    return ranks


def arms_by_content(codes: Array, outcome: Array) -> Array:
    """Old codes in a new order that owes nothing to labels: the control, then the arms by size and mean outcome."""
    sizes = np.bincount(codes)
    totals = np.bincount(codes, np.nan_to_num(outcome - np.nanmean(outcome)))
    return np.append(0, 1 + np.lexsort((totals[1:], -sizes[1:])))
