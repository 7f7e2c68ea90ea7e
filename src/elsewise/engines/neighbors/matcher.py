"""Three ways to assign matches: nearest with reuse, greedy without, and optimal without."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from elsewise.core.arrays import Array
from elsewise.core.errors import DataError
from elsewise.core.ordering import row_ranks
from elsewise.core.storage import Stored
from elsewise.core.threads import progress
from elsewise.engines.neighbors.tree import Tree

MOST_PAIRS_LISTED = 50_000_000
MOST_PAIRS_OPTIMISED = 25_000_000


@dataclass(frozen=True)
class Sites(Stored):
    """Positions of rows, and the ``site`` of each. Rows at one site are interchangeable to the matcher."""

    rows: Array
    site: Array

    @classmethod
    def apart(cls, rows: Array) -> "Sites":
        return cls(rows, np.arange(len(rows)))

    @cached_property
    def counts(self) -> Array:
        return np.bincount(self.site)

    def members(self, sites: Array, turns: Array) -> Array:
        """For each site, the index into ``rows`` of its member number ``turns``."""
        return np.argsort(self.site, kind="stable")[(np.cumsum(self.counts) - self.counts)[sites] + turns]


@dataclass(frozen=True)
class Links(Stored):
    """Each unit at site ``source`` is matched to each donor at site ``target``, and shares its weight equally.

    Linking sites keeps ties cheap: on a few categories, the pairs of rows would grow with the square of the table.
    """

    units: Sites
    donors: Sites
    source: Array
    target: Array
    distance: Array

    @cached_property
    def _sizes(self) -> Array:
        return np.bincount(self.source, self.donors.counts[self.target], len(self.units.counts))

    @property
    def sizes(self) -> Array:
        """How many matches each unit has."""
        return self._sizes[self.units.site]

    def mean(self, values: Array) -> Array:
        """For each unit, the mean over its matches of ``values``, which has an entry per row. 0 if it has none."""
        totals = np.bincount(self.donors.site, values[self.donors.rows])[self.target]
        return (np.bincount(self.source, totals, len(self._sizes)) / np.maximum(self._sizes, 1))[self.units.site]

    def usage(self, n_rows: int, power: int = 1) -> Array:
        """For each row, the sum of the shares (to this power) that it gets as a match."""
        shares = self.units.counts[self.source] / self._sizes[self.source] ** power
        usage = np.zeros(n_rows)
        usage[self.donors.rows] = np.bincount(self.target, shares, len(self.donors.counts))[self.donors.site]
        return usage

    def without_idle_donors(self) -> "Links":
        """The same matches, in far less memory when the donors are many."""
        sites, target = np.unique(self.target, return_inverse=True)
        used = np.isin(self.donors.site, sites)
        donors = Sites(self.donors.rows[used], np.searchsorted(sites, self.donors.site[used]))
        return Links(self.units, donors, self.source, target, self.distance)

    def pairs(self) -> pd.DataFrame:
        """One line per pair of rows: ``unit``, ``match``, ``weight`` and ``distance``."""
        across = self.donors.counts[self.target]
        lines = self.units.counts[self.source] * across
        if lines.sum() > MOST_PAIRS_LISTED:
            raise DataError(
                f"Ties make {lines.sum():,} matched pairs, and at most {MOST_PAIRS_LISTED:,} can be listed. "
                "Use the weights, which say the same per row, or match without replacement."
            )
        link = np.repeat(np.arange(len(lines)), lines)
        unit, match = np.divmod(np.arange(len(link)) - (np.cumsum(lines) - lines)[link], across[link])
        return pd.DataFrame(
            {
                "unit": self.units.rows[self.units.members(self.source[link], unit)],
                "match": self.donors.rows[self.donors.members(self.target[link], match)],
                "weight": 1 / self._sizes[self.source[link]],
                "distance": self.distance[link],
            }
        )


class Matcher:
    """Finds matches among the rows ``donors``.

    ``points`` has a line for every row of the sample: scale-free coordinates, then one column for each of ``widths``,
    the most by which a pair may differ in it.
    """

    def __init__(self, points: Array, donors: Array, widths: Array | None = None) -> None:
        self.points, self.rows, self.widths = points, donors, np.empty(0) if widths is None else widths

    def nearest(self, units: Array, k: int) -> Links:
        """Each unit's ``k`` nearest donors and all that tie with the last. Donors may be reused."""
        sites, queries = self._gather(units)
        donors, tree = self._index
        return Links(sites, donors, *tree.nearest(queries, k))

    def nearest_to(self, points: Array, k: int) -> Links:
        """The same for new ``points``, each a unit."""
        donors, tree = self._index
        return Links(Sites.apart(np.arange(len(points))), donors, *tree.nearest(points, k))

    def greedy(self, units: Array, k: int) -> Links:
        """In ``k`` rounds, each unit in turn takes the nearest free donor. Of equal donors, the first is taken."""
        donors, tree = self._index
        turn, site, distance = tree.claim(np.tile(self.points[units], (k, 1)))
        taken = donors.members(site, pd.Series(site).groupby(site).cumcount().to_numpy())
        return Links(Sites.apart(units), Sites.apart(self.rows), turn % len(units), taken, distance)

    def optimal(self, units: Array, k: int) -> Links:
        """As many pairs as the limits allow, up to ``k`` a unit and one a donor, with the least total distance."""
        free = self.points.shape[1] - len(self.widths)
        cell = row_ranks(self.points[:, free:][:, self.widths == 0].T, np.zeros(len(self.points), int))
        unit_cells, donor_cells = (pd.Series(rows).groupby(cell[rows]).indices for rows in (units, self.rows))
        blocks = [(unit_cells[key], donor_cells[key]) for key in unit_cells if key in donor_cells]
        if (size := max((k * len(own) * len(other) for own, other in blocks), default=0)) > MOST_PAIRS_OPTIMISED:
            raise DataError(
                f"Optimal matching would weigh {size:,} possible pairs at once, and its limit is "
                f"{MOST_PAIRS_OPTIMISED:,}. Split the problem with exact, or use NearestNeighborMatching."
            )
        found = [(units[:0], units[:0], np.empty(0))]
        for own, other in progress(blocks, "Matching"):
            unit, donor, distance = _assign(self.points[units[own]], self.points[self.rows[other]], self.widths, k)
            found.append((own[unit], other[donor], distance))
        return Links(Sites.apart(units), Sites.apart(self.rows), *map(np.concatenate, zip(*found, strict=True)))

    @cached_property
    def _index(self) -> tuple[Sites, Tree]:
        donors, points = self._gather(self.rows)
        return donors, Tree.build(points, donors.counts, self.widths)

    def _gather(self, rows: Array) -> tuple[Sites, Array]:
        if not len(rows):
            return Sites.apart(rows), self.points[rows]
        site = row_ranks((values[rows] for values in self.points.T), np.zeros(len(rows), int))
        example = np.empty(site.max() + 1, int)
        example[site] = rows
        return Sites(rows, site), self.points[example]


def _assign(units: Array, donors: Array, widths: Array, k: int) -> tuple[Array, Array, Array]:
    free = units.shape[1] - len(widths)
    # Exact columns are constant within a cell. A caliper on the line itself keeps the problem on the line.
    calipers = [j for j, width in enumerate(widths, free) if width]
    if free == 1 and all((points[:, calipers] == points[:, :1]).all() for points in (units, donors)):
        return _assign_on_line(units[:, 0], donors[:, 0], widths[widths > 0].min(initial=np.inf), k)
    distance = cdist(units[:, :free], donors[:, :free])
    allowed = np.ones(distance.shape, bool)
    for j, width in enumerate(widths, free):
        allowed &= np.abs(units[:, j, None] - donors[:, j]) <= width
    # On a line many assignments have the same total. The square picks the most even of them.
    cost = distance + 1e-6 * distance**2
    # A pair earns more than any saving in distance, and a unit's first pair earns more than a later one.
    reward = 1 + cost.max() * min(k * len(units), len(donors))
    unit, donor = linear_sum_assignment(np.vstack([allowed * (cost - reward * (1 + (i == 0))) for i in range(k)]))
    unit %= len(units)
    kept = allowed[unit, donor]
    return unit[kept], donor[kept], distance[unit, donor][kept]


def _assign_on_line(units: Array, donors: Array, width: float, k: int) -> tuple[Array, Array, Array]:
    """On a line some best assignment has no pairs that cross, so one pass over the sorted rows finds it."""
    own, other = np.argsort(units, kind="stable").repeat(k), np.argsort(donors, kind="stable")
    line, reward = donors[other], 1 + np.ptp(np.append(units, donors)) * min(len(own), len(other))
    # best[j] is the most that the units so far can earn with the first j donors.
    best, last = np.zeros(len(other) + 1), np.empty((len(own), len(other)), np.int8)
    for i, unit in enumerate(own):
        gaps = np.abs(line - units[unit])
        paired = np.where(gaps <= width, best[:-1] + reward * (1 + (i % k == 0)) - gaps, -np.inf)
        now = np.maximum.accumulate(np.maximum(paired, best[1:]))
        last[i], best[1:] = np.select([now == best[1:], now == paired], [0, 1], 2), now
    pairs, i, j = [], len(own) - 1, len(other) - 1
    while i >= 0 and j >= 0:
        if (step := last[i, j]) == 1:
            pairs.append((own[i], other[j]))
        i, j = i - int(step < 2), j - int(step > 0)
    unit, donor = np.array(pairs, int).reshape(-1, 2).T
    return unit, donor, np.abs(units[unit] - donors[donor])
