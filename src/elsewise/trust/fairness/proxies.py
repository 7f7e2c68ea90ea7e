"""How well other columns give a group away, which is why leaving the attribute out does not make a model fair."""

import numpy as np
import pandas as pd

from elsewise.core.arrays import Array
from elsewise.core.encoding import Column, Encoder
from elsewise.engines.learners.crossfit import cross_fit
from elsewise.engines.learners.folds import thin
from elsewise.engines.scores.solver import Solution, measure
from elsewise.trust.inputs import even_folds

TOGETHER = "(all together)"
MOST_ROWS_PER_GROUP = 10_000
N_FOLDS = 3
MOST_BINS = 32


def proxy_table(encoder: Encoder, x: Array, members: Array, reference: Array, random_state: int) -> pd.DataFrame:
    """Held-out AUCs for telling the rows at ``members`` from those at ``reference``: of all columns, and of each."""
    rows = np.concatenate([thin(members, MOST_ROWS_PER_GROUP), thin(reference, MOST_ROWS_PER_GROUP)])
    x, y = x[rows], np.isin(rows, members) * 1.0
    folds = even_folds(y, N_FOLDS, random_state)
    together = cross_fit(x, encoder, y, np.ones(len(y)), folds, binary=True, random_state=random_state)[1]
    alone = {
        c.name: _auc(_bin_shares(c, values, y, folds), y, folds) for c, values in zip(encoder.columns, x.T, strict=True)
    }
    ranked = [(TOGETHER, _auc(together, y, folds)), *sorted(alone.items(), key=lambda item: -item[1][0])]
    return pd.DataFrame([(name, *found) for name, found in ranked], columns=["feature", "auc", "low", "high"])


def _bin_shares(column: Column, values: Array, y: Array, folds: Array) -> Array:
    """The group's share of each row's level or bin, in the other folds."""
    if not column.levels:
        ranks = pd.Series(values).rank(pct=True).fillna(-1).to_numpy()
        values = np.ceil(ranks * np.clip(np.sqrt(min(y.sum(), len(y) - y.sum())) / 2, 2, MOST_BINS).round())
    bins, shares = pd.factorize(values)[0], np.empty(len(y))
    for k in range(N_FOLDS):
        others = folds != k
        shrunk = (np.bincount(bins, y * others) + 2 * y.mean()) / (np.bincount(bins, others) + 2)
        shares[~others] = shrunk[bins[~others]]
    return shares


def _auc(scores: Array, y: Array, folds: Array) -> tuple[float, float, float]:
    """With DeLong's interval, widened. Rows are compared within their fold, whose scores come from one model."""
    frame = pd.DataFrame({"score": scores, "y": y, "fold": folds})
    fold, side = frame.groupby("fold").score, frame.groupby(["fold", "y"]).score
    beaten = ((fold.rank() - side.rank()) / (fold.transform("size") - side.transform("size"))).to_numpy()
    wins, sizes = np.where(y == 1, beaten, 1 - beaten), np.where(y == 1, y.sum(), len(y) - y.sum())
    auc = float(wins[y == 1].mean())
    # Each fold's rows also teach the other folds' scores, which doubles the variance where there is nothing to learn.
    low, high = np.clip(measure(Solution(auc, np.sqrt(2) * (wins - auc) / sizes)).interval or (0, 1), 0, 1)
    return auc, float(low), float(high)
