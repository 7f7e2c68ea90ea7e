"""Sensitivity of matched pairs to a hidden confounder."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr

from elsewise.core.errors import SettingError, require_between
from elsewise.core.storage import require_rows
from elsewise.estimators.matching.imputation import MatchedFit

GAMMAS = (1, 1.1, 1.25, 1.5, 2, 3, 5)


def rosenbaum_bounds(fit: Any, gammas: Sequence[float] = GAMMAS) -> pd.DataFrame:
    """The range of Wilcoxon's one-sided p-value, if paired rows' odds of treatment could differ by each ``gamma``.

    The finding survives a hidden confounder of a given strength while ``p_high`` stays small. The test is in the
    direction that the pairs point, and is McNemar's for a binary outcome.

    Assumptions
    -----------
    The pairs are separate and independent: one match each, without replacement, weights or clusters.

    References
    ----------
    Rosenbaum (2002), Observational Studies, chapter 4.

    Examples
    --------
    >>> from elsewise.datasets import wager_athey
    >>> from elsewise.estimators import NearestNeighborMatching
    >>> fit = NearestNeighborMatching(replace=False).fit(wager_athey("both").data())
    >>> bool(rosenbaum_bounds(fit).p_high[2] < 0.05)
    True
    """
    for gamma in gammas:
        require_between("gamma", gamma, 1)
    remedy = "Fit NearestNeighborMatching(replace=False) or OptimalMatching, with one match each."
    if not isinstance(fit, MatchedFit):
        raise SettingError(f"Rosenbaum bounds need matched pairs. {remedy}")
    sample = fit.training_sample("rosenbaum_bounds")
    pairs = pd.concat([links.pairs() for links in require_rows(fit.links, "rosenbaum_bounds").values()])
    rows = pairs[["unit", "match"]].to_numpy()
    if len(np.unique(rows)) < rows.size or sample.clustered or np.ptp(sample.w):
        raise SettingError(f"Rosenbaum bounds need pairs that share no row, without weights or clusters. {remedy}")
    differences = (2 * sample.t[rows[:, 0]] - 1) * (sample.y[rows[:, 0]] - sample.y[rows[:, 1]])
    differences = differences[differences != 0]
    ranks = pd.Series(np.abs(differences)).rank().to_numpy()
    statistic = max(ranks[differences > 0].sum(), ranks[differences < 0].sum())

    def p_value(chance: float) -> float:
        spread = np.sqrt(chance * (1 - chance) * (ranks @ ranks))
        return float(ndtr((chance * ranks.sum() - statistic) / spread)) if spread else 1.0

    lines = [{"p_low": p_value(1 / (1 + gamma)), "p_high": p_value(gamma / (1 + gamma))} for gamma in gammas]
    return pd.DataFrame(lines, pd.Index(gammas, name="gamma"))
