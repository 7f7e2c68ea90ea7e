"""The tree of given depth that earns most, found by trying every split, within a budget.

The budget is cut into ``steps`` parts. A *frontier* lists the most that a set of rows can earn with 0, 1, ... parts.
"""

from dataclasses import dataclass

import numpy as np

from elsewise.core.arrays import Array
from elsewise.core.threads import parallel_map

N_BINS = 32
BUDGET_STEPS = 100
MOST_COLUMNS_PAIRED = 25
ROOTS_TRIED_AT_DEPTH_3 = 6

# An arm's code, or (column, last bin on the left, left plan, right plan).
Plan = int | tuple[int, int, "Plan", "Plan"]


@dataclass(frozen=True)
class PolicySearch:
    """``bins`` has a line per column. ``tallies`` has a line for each row's share of the population, and then one for
    its gain under each arm but the control. A split must earn ``price``, and leave ``least_share`` on each side.
    """

    bins: Array
    tallies: Array
    budget: float | None
    price: float
    least_share: float

    def best(self, depth: int) -> Plan:
        rows, columns = np.arange(self.bins.shape[1]), np.arange(len(self.bins))
        if depth > 1 and len(columns) > MOST_COLUMNS_PAIRED:
            columns = np.sort(np.argsort(-self._promise(rows, columns), kind="stable")[:MOST_COLUMNS_PAIRED])
        return self._plan(rows, columns, depth if len(columns) else 0, self._steps)

    @property
    def _steps(self) -> int:
        return 0 if self.budget is None else BUDGET_STEPS

    def _plan(self, rows: Array, columns: Array, depth: int, allowance: int) -> Plan:
        totals = self.tallies[:, rows].sum(axis=1)
        affordable = totals[1:].max() > 0 and self._cost(totals[0]) <= allowance
        leaf, earned = (1 + int(totals[1:].argmax()), totals[1:].max()) if affordable else (0, 0.0)
        if not depth:
            return leaf
        splits, sides = self._side_frontiers(rows, columns, depth)
        values = sides[:, 0, : allowance + 1] + sides[:, 1, allowance::-1] - self.price
        best, spent = np.unravel_index(values.argmax(), values.shape)
        if not values[best, spent] > earned:
            return leaf
        column, last = map(int, splits[best])
        left = self.bins[column, rows] <= last
        parts = ((rows[left], int(spent)), (rows[~left], allowance - int(spent)))
        first, second = (self._plan(part, columns, depth - 1, share) for part, share in parts)
        return first if isinstance(first, int) and first == second else (column, last, first, second)

    def _side_frontiers(self, rows: Array, columns: Array, depth: int) -> tuple[Array, Array]:
        """Candidate splits as (column, bin), and the frontier of each side of each, given ``depth - 1`` more levels."""
        splits = np.array([(column, last) for column in columns for last in range(N_BINS)])
        bins, tallies = self.bins[columns][:, rows], self.tallies[:, rows]
        left = _running_totals(bins, tallies, N_BINS).reshape(len(tallies), -1)
        both = np.stack([left, left[:, -1:] - left], axis=-1)
        allowed = np.where(both[0].min(axis=1) >= self.least_share, 0, -np.inf)[:, None, None]
        if depth == 1:
            return splits, self._frontier(self._options(both[..., None])) + allowed
        if depth == 2:
            sides = parallel_map(
                lambda root: self._second_level(root, bins, tallies),
                list(bins),
                "Searching rules",
                parallel=len(rows) > 20_000,
            )
            return splits, np.concatenate(sides) + allowed
        # Trying every root would cost 30 times the columns more. These are the best for two levels, one per column.
        scores = _joined(self._side_frontiers(rows, columns, 2)[1])[:, -1].reshape(len(columns), N_BINS)
        shortlist = np.argsort(-scores.max(axis=1), kind="stable")[:ROOTS_TRIED_AT_DEPTH_3]
        chosen = shortlist * N_BINS + scores.argmax(axis=1)[shortlist]
        masks = [self.bins[column, rows] <= last for column, last in splits[chosen]]
        deeper = [[self._two_levels(rows[side], columns) for side in (mask, ~mask)] for mask in masks]
        return splits[chosen], np.array(deeper) + allowed[chosen]

    def _two_levels(self, rows: Array, columns: Array) -> Array:
        whole = self._frontier(self._options(self.tallies[:, rows].sum(axis=1)[:, None]))
        return np.maximum(whole, _joined(self._side_frontiers(rows, columns, 2)[1]).max(axis=0) - self.price)

    def _second_level(self, root: Array, bins: Array, tallies: Array) -> Array:
        """For each cut of the root column and each side, the frontier of the best further split or none."""
        cells = _running_totals(bins + root.astype(np.int16) * N_BINS, tallies, N_BINS**2, accumulate=False)
        below = cells.reshape(len(tallies), len(bins), N_BINS, N_BINS).cumsum(axis=2).cumsum(axis=3)
        # Axes: tally, root cut, side of the root, and second column with its cut.
        lower = (
            np.stack([below, below[:, :, -1:] - below], axis=3)
            .transpose(0, 2, 3, 1, 4)
            .reshape(len(tallies), N_BINS, 2, -1)
        )
        whole = lower[..., -1:]
        upper = whole - lower
        (low_gain, low_cost), (up_gain, up_cost) = self._options(lower), self._options(upper)
        toll = np.where(np.minimum(lower[0], upper[0]) >= self.least_share, self.price, np.inf)
        whole_gain, whole_cost = self._options(whole)
        gains = [whole_gain, low_gain - toll, up_gain - toll, low_gain + up_gain - toll]
        costs = [whole_cost, low_cost, up_cost, low_cost + up_cost]
        return self._frontier((np.concatenate(gains, axis=-1), np.concatenate(costs, axis=-1)))

    def _options(self, totals: Array) -> tuple[Array, Array]:
        """What treating a leaf with its best arm would earn, and cost."""
        return totals[1:].max(axis=0), self._cost(totals[0])

    def _cost(self, share: Array) -> Array:
        if self.budget is None:
            return np.zeros(np.shape(share), dtype=int)
        return np.ceil(np.clip(share / max(self.budget, 1e-12), 0, 2) * BUDGET_STEPS - 1e-9).astype(int)

    def _frontier(self, options: tuple[Array, Array]) -> Array:
        """The frontier of the options along the last axis. Treating no one is always among them."""
        gains, costs = options
        if self.budget is None:
            return gains.max(axis=-1, keepdims=True).clip(0)
        table = np.zeros((*gains.shape[:-1], BUDGET_STEPS + 2))
        starts = np.arange(0, table.size, BUDGET_STEPS + 2).reshape(*gains.shape[:-1], 1)
        np.maximum.at(table.reshape(-1), (starts + np.minimum(costs, BUDGET_STEPS + 1)).ravel(), gains.ravel())
        return np.maximum.accumulate(table[..., :-1], axis=-1)

    def _promise(self, rows: Array, columns: Array) -> Array:
        """How far each column's best cut parts high gains from low."""
        left = _running_totals(self.bins[columns][:, rows], self.tallies[:, rows], N_BINS)
        return np.abs(left[1:] - left[0] / left[0, :, -1:] * left[1:, :, -1:]).max(axis=(0, 2))


def _running_totals(bins: Array, tallies: Array, n_bins: int, *, accumulate: bool = True) -> Array:
    """Axes: tally, column, bin."""
    totals = np.array(
        [[np.bincount(line, tally, n_bins) for tally in tallies] for line in map(np.intp, bins)], dtype=float
    )
    return (totals.cumsum(axis=2) if accumulate else totals).transpose(1, 0, 2)


def _joined(sides: Array) -> Array:
    """The frontier of each split, from its two sides sharing the budget as best they can."""
    return np.column_stack([(sides[:, 0, : s + 1] + sides[:, 1, s::-1]).max(axis=1) for s in range(sides.shape[2])])
