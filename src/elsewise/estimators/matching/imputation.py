"""From matches to an effect: imputation, bias correction, and the Abadie-Imbens variance."""

from collections.abc import Iterator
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
from elsewise.engines.scores.design import Means, Score, exclusion_note, population, with_variance
from elsewise.engines.scores.sandwich import LARGEST_HAT
from elsewise.engines.scores.solver import Solution, weighted_mean

# The arms whose outcomes each population lacks.
DONOR_ARMS = {"att": (0,), "atc": (1,), "ate": (0, 1)}
NEIGHBOURS_FOR_NOISE = 2
FEWEST_MATCHED = 5
# The correction has a ridge, so it takes more terms than a model without a penalty.
MOST_TERMS = 2_500
# The allowance for a fitted score is a noisy subtraction, and may take no more of the variance than this leaves.
LEAST_VARIANCE_KEPT = 0.1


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

    def notes(self) -> tuple[str, ...]:
        """Who was left out, and who remains."""
        spare = np.sum((self.weights == 0) & ~self.left_out)
        unneeded = (f"{spare:,} rows of the other arm were not needed as matches.",) * bool(spare)
        return exclusion_note(self.sample, self.estimand, self.left_out, "found no match") + unneeded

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
        sign, (differences, noise, reuse) = 2 * t - 1, np.zeros((3, len(t)))
        for code, links in self.links.items():
            predicted, _, stretch = predictions[code]
            residuals, units = stretch * (self.y - predicted), links.units.rows
            differences[units] = sign[units] * (residuals[units] - links.mean(residuals))
            reuse += self.usage * (t == code) * (self.usage + 2 * self.matched) - links.usage(len(t), 2)
            rows = np.flatnonzero((t == code) & ((self.weights > 0) if score else (reuse > 1e-9)))
            if len(rows):
                noise[rows] = _local_noise(matchers[code].nearest(rows, 1 + NEIGHBOURS_FOR_NOISE), residuals)
        spread = self.matched * (differences - differences[self.matched].mean()) / count
        variance = spread @ spread + reuse @ noise**2 / count**2
        variance += from_models @ (2 * (means[0] - means[1]).influence - from_models)
        if score is not None:
            # Fitting the score balances the covariates better than the true score would (Abadie and Imbens 2016).
            allowance = score.allowance(sign * self.weights * noise / count, 1, self.estimand)
            change = allowance @ (allowance + 2 * (spread + sign * self.usage * noise / count))
            variance = max(variance + change, LEAST_VARIANCE_KEPT * variance)
        return with_variance(means, max(variance, 0.0))

    def _means(self, predictions: list[Array]) -> tuple[Means, Array]:
        """The means, and the part of their difference's influence that comes from fitting the regressions."""
        means, shares = [], []
        for code, (predicted, leverage, stretch) in enumerate(predictions):
            own, residuals = self.sample.t == code, self.y - predicted
            level, rest = weighted_mean(predicted, self.matched * 1.0), weighted_mean(residuals, self.weights * own)
            shares.append(self.usage * own * leverage * stretch * residuals)
            influence = level.influence + stretch * rest.influence + shares[-1]
            means.append(Solution(level.value + rest.value + self.sample.y.mean(), influence))
        return (means[1], means[0]), shares[1] - shares[0]

    def _regression(self, code: int) -> tuple[Array, Array]:
        """The inverse Gram matrix, and two columns of coefficients: of the outcome, and of a match's leverage."""
        own = self.sample.t == code
        used, excess = self.usage * own, (self.matched * ~own - self.usage * own) / self.matched.sum()
        gram, sums = np.zeros(()), np.zeros(())
        for rows, design in self._designs(excess != 0):
            scaled = design[own[rows]] * np.sqrt(used[rows][own[rows], None])
            gram, sums = gram + scaled.T @ scaled, sums + np.array([used[rows] * self.y[rows], excess[rows]]) @ design
        # This ridge is negligible until the terms are nearly as many as the matches.
        ridge = ((len(gram) / np.count_nonzero(used)) ** 3 + 1e-9) * used.sum()
        inverse = np.linalg.inv(gram + ridge * np.diag(np.arange(len(gram)) > 0))
        return inverse, inverse @ sums.T

    def _predict(self, code: int, wanted: Array) -> Array:
        """Three rows: the prediction, the leverage, and the factor that undoes a match's pull on its own residual."""
        found, used = np.repeat([[0.0], [0.0], [1.0]], len(wanted), axis=1), self.usage * (self.sample.t == code)
        if code in self.models:
            inverse, coefficients = self.models[code]
            for rows, design in self._designs(wanted):
                found[:2, rows] = (design @ coefficients).T
                matches, design = rows[used[rows] > 0], design[used[rows] > 0]
                hat = used[matches] * np.einsum("ij,ij->i", design @ inverse, design)
                found[2, matches] = (1 - hat.clip(max=LARGEST_HAT)) ** -0.5
        return found

    def _designs(self, wanted: Array) -> Iterator[tuple[Array, Array]]:
        for rows, table in term_blocks(self.sample, self.terms, np.flatnonzero(wanted)):
            yield rows, np.column_stack([np.ones(len(rows)), table])


def _local_noise(links: Links, values: Array) -> Array:
    """Each unit's noise, from like rows of its own arm. The unit is among its own matches."""
    own, sizes = values[links.units.rows], links.sizes
    local = (own - links.mean(values)) * np.sqrt(sizes / np.maximum(sizes - 1, 1))
    return np.where(sizes > 1, local, own - values[links.donors.rows].mean())
