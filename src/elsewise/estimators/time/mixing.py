"""The shares that bring a mix of paths nearest to a target."""

import numpy as np

from elsewise.core.arrays import Array
from elsewise.engines.learners.simplex import simplex_weights

FEWEST_PATHS_FOR_DUAL = 80
MOST_STEPS = 100


def mixing_weights(gaps: Array, ridge: float) -> Array:
    """The shares that minimise ``|shares @ gaps|^2 + ridge |shares|^2``. ``gaps`` has a line per path."""
    many = len(gaps) >= max(FEWEST_PATHS_FOR_DUAL, gaps.shape[1])
    # Without a real ridge the dual is not smooth enough for Newton's method.
    if many and ridge > 1e-9 * np.sum(gaps**2) and (shares := _by_dual(gaps / np.sqrt(ridge))) is not None:
        return shares
    return simplex_weights(gaps @ gaps.T + ridge * np.eye(len(gaps)))


def _by_dual(gaps: Array) -> Array | None:
    """Newton steps on the mix's own gap, which has one unknown per period instead of one per path. The ridge is 1."""

    def given(miss: Array) -> tuple[Array, float]:
        free = -gaps @ miss
        shares = (free - np.max((np.cumsum(np.sort(free)[::-1]) - 1) / np.arange(1, len(free) + 1))).clip(0)
        return shares, float(shares @ (shares - 2 * free) - miss @ miss)

    miss = np.zeros(gaps.shape[1])
    shares, merit = given(miss)
    for _ in range(MOST_STEPS):
        used = gaps[shares > 0] - gaps[shares > 0].mean(axis=0)
        step = np.linalg.solve(np.eye(len(miss)) + used.T @ used, shares @ gaps - miss)
        trial = given(miss + step)
        # The dual is quadratic for as long as the same paths are in use, so this step was exact.
        if np.array_equal(trial[0] > 0, shares > 0):
            return trial[0] / trial[0].sum()
        while trial[1] < merit and np.any(miss + step != miss):
            trial = given(miss + (step := step / 2))
        miss, (shares, merit) = miss + step, trial
    return None
