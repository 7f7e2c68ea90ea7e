"""From matches to an effect: imputation, bias correction, and the Abadie-Imbens variance."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from elsewise.core.arrays import Array
from elsewise.core.errors import OverlapError
from elsewise.core.fit import WeightedFit
from elsewise.core.sample import Sample
from elsewise.core.storage import per_row, require_rows
from elsewise.engines.learners.terms import term_blocks
from elsewise.engines.neighbors.matcher import Links, Matcher
from elsewise.engines.scores.design import Means, Score, population, with_variance
from elsewise.engines.scores.solver import Solution, weighted_mean

# The arms whose outcomes each population lacks.
DONOR_ARMS = {"att": (0,), "atc": (1,), "ate": (0, 1)}
NEIGHBOURS_FOR_NOISE = 2
FEWEST_MATCHED = 5


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class MatchedFit(WeightedFit):
    """A fit that matches rows. ``links`` maps the code of each arm that gave matches to them."""

    links: dict[int, Links] | None = per_row()

    @property
    def matches(self) -> pd.DataFrame:
        """One line per pair: the index labels of ``unit`` and ``match``, the match's ``weight``, and the ``distance``.

        Each unit's weights sum to 1.
        """
        sample = self.training_sample("matches")
        pairs = pd.concat([links.pairs() for links in require_rows(self.links, "matches").values()])
        pairs = pairs.assign(unit=sample.position[pairs.unit], match=sample.position[pairs.match])
        pairs, labels = (
            pairs.sort_values(["unit", "distance", "match"], ignore_index=True),
            sample.index.to_flat_index(),
        )
        return pairs.assign(unit=labels[pairs.unit], match=labels[pairs.match])


def require_matched(n_matched: int, n_members: int) -> None:
    if n_matched < FEWEST_MATCHED:
        raise OverlapError(
            f"Only {n_matched} of {n_members:,} rows found a match, and at least {FEWEST_MATCHED} are needed. Widen "
            "the caliper or the bandwidth, or match exactly on fewer columns."
        )


class Imputation:
    """The population's outcomes under both arms, with each missing one taken from the row's matches.

    With ``correct``, a match's outcome is first moved by what a linear model of ``terms``, fitted to the matches,
    predicts of the gap between the pair (Abadie and Imbens 2011).
    """

    def __init__(self, sample: Sample, estimand: str, links: dict[int, Links], correct: bool, terms: str | None):
        self.sample, self.estimand, self.links, self.terms = sample, estimand, links, terms
        self.matched = np.zeros(len(sample), bool)
        for each in links.values():
            self.matched[each.units.rows] = each.sizes > 0
        self.left_out = population(sample, 1, estimand) & ~self.matched
        require_matched(self.matched.sum(), self.matched.sum() + self.left_out.sum())
        self.usage = np.sum([each.usage(len(sample)) for each in links.values()], axis=0)
        self.weights = self.matched + self.usage
        self.y = sample.y - sample.y.mean()
        self.models = {code: self._regression(code) for code in links if correct}

    def means(self) -> Means:
        """The two means, with influence values that take the regression's residuals for the noise."""
        return self._means([self._predict(code, self.weights > 0) for code in (0, 1)])[0]

    def abadie_imbens(self, matchers: dict[int, Matcher], score: Score | None) -> Means:
        """The two means, with the variance of a population's effect, which allows for the reuse of matches.

        ``score`` is the propensity score, if the matches were made on it.
        """
        t, count = self.sample.t, self.matched.sum()
        predictions = [self._predict(code, np.ones(len(t), bool)) for code in (0, 1)]
        means, from_models = self._means(predictions)
        sign, differences, noise, reuse = 2 * t - 1, np.zeros(len(t)), np.zeros(len(t)), np.zeros(len(t))
        for code, links in self.links.items():
            residuals, units = self.y - predictions[code][0], links.units.rows
            differences[units] = sign[units] * (residuals[units] - links.mean(residuals))
            reuse += self.usage * (t == code) * (self.usage + 2 * self.matched) - links.usage(len(t), 2)
            rows = np.flatnonzero((t == code) & ((self.weights > 0) if score else (reuse > 1e-9)))
            if len(rows):
                noise[rows] = _local_noise(matchers[code].nearest(rows, 1 + NEIGHBOURS_FOR_NOISE), residuals)
        spread = self.matched * (differences - (means[0].value - means[1].value)) / count
        variance = spread @ spread + reuse @ noise**2 / count**2
        variance += np.sum((means[0] - means[1]).influence ** 2 - ((means[0] - means[1]).influence - from_models) ** 2)
        if score is not None:
            # Fitting the score balances the covariates better than the true score would (Abadie and Imbens 2016).
            allowance = score.allowance(sign * self.weights * noise / count, 1, self.estimand)
            change = allowance @ (allowance + 2 * (spread + sign * self.usage * noise / count))
            variance = max(variance + change, variance / 10)
        return with_variance(means, max(variance, 0.0))

    def _means(self, predictions: list[Array]) -> tuple[Means, Array]:
        """The means, and the part of their difference's influence that comes from fitting the regressions."""
        means, shares = [], []
        for code, (predicted, leverage) in enumerate(predictions):
            own = self.sample.t == code
            mean = weighted_mean(predicted, self.matched * 1.0) + weighted_mean(self.y - predicted, self.weights * own)
            shares.append(self.usage * own * leverage * (self.y - predicted))
            means.append(Solution(mean.value + self.sample.y.mean(), mean.influence + shares[-1]))
        return (means[1], means[0]), shares[1] - shares[0]

    def _regression(self, code: int) -> Array:
        """Two rows of coefficients: of the outcome, and of each match's pull on the correction."""
        own = self.sample.t == code
        used, excess = self.usage * own, (self.matched * ~own - self.usage * own) / self.matched.sum()
        gram, sums = np.zeros(()), np.zeros(())
        for rows, table in term_blocks(self.sample, self.terms, np.flatnonzero(excess)):
            design = np.column_stack([np.ones(len(rows)), table])
            scaled = design[own[rows]] * np.sqrt(used[rows][own[rows], None])
            gram, sums = gram + scaled.T @ scaled, sums + np.array([used[rows] * self.y[rows], excess[rows]]) @ design
        # This ridge is negligible until the terms are nearly as many as the matches.
        ridge = (len(gram) / np.count_nonzero(used)) ** 3 * used.sum() + 1e-9 * used.sum()
        return np.linalg.solve(gram + ridge * np.diag(np.arange(len(gram)) > 0), sums.T).T

    def _predict(self, code: int, wanted: Array) -> Array:
        found = np.zeros((2, len(wanted)))
        if (model := self.models.get(code)) is not None:
            for rows, table in term_blocks(self.sample, self.terms, np.flatnonzero(wanted)):
                found[:, rows] = model[:, :1] + model[:, 1:] @ table.T
        return found


def _local_noise(links: Links, values: Array) -> Array:
    """Each unit's noise, from like rows of its own arm. The unit is among its own matches."""
    own, sizes = values[links.units.rows], links.sizes
    local = (own - links.mean(values)) * np.sqrt(sizes / np.maximum(sizes - 1, 1))
    return np.where(sizes > 1, local, own - values[links.donors.rows].mean())
