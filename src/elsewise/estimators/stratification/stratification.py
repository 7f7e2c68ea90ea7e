"""Comparison within strata: quantiles of the propensity score, exact cells or coarsened cells."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from elsewise.core.arrays import Array
from elsewise.core.errors import OverlapError, SettingError, listing, require_choice, require_count
from elsewise.core.fit import WeightedFit
from elsewise.core.ordering import row_ranks
from elsewise.core.sample import Sample
from elsewise.core.storage import per_row, require_rows
from elsewise.engines.scores.design import Score, ScoreEstimator, exclusion_note, population, with_variance
from elsewise.engines.scores.solver import Solution, weighted_mean

FEWEST_QUANTILES = 5
FEWEST_FOR_NOISE = 20


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class StratifiedFit(WeightedFit):
    row_strata: Array | None = per_row()

    @property
    def strata(self) -> pd.Series:
        """Each row's stratum on the caller's index, counting from 0; missing if the row was not used."""
        sample = self.training_sample("strata")
        placed = pd.Series(sample.on_index(require_rows(self.row_strata, "strata"), -1), sample.index, name="stratum")
        return placed.astype("Int64").mask(placed.to_numpy() < 0)


@dataclass(frozen=True, kw_only=True)
class Stratification(ScoreEstimator[StratifiedFit]):
    """The arms' difference within each stratum, averaged over the population.

    A stratum that lacks an arm is left out, and the notes say how many rows remain.

    Parameters
    ----------
    by : {"propensity", "exact", "coarsened"}, default "propensity"
        Quantiles of the score; rows that agree on every covariate; or rows that agree once each number is binned.
    n_strata : int, optional
        The number of quantiles. Default: twice the cube root of the rows, or as many fewer (down to 5) as gives each
        stratum both arms and 5 of the population. The traditional 5 strata leave part of the bias.
    bins : int, optional
        The number of bins of equal width for each number. Default: Sturges' rule.
    estimand : {"ate", "att", "atc"}, default "ate"
    terms, propensity_model
        As for `IPW`.

    Assumptions
    -----------
    The covariates precede treatment and include every confounder, the score's model is right if there is one, and the
    strata are fine enough to leave no confounding within them.

    References
    ----------
    Rosenbaum and Rubin (1984), JASA 79(387). Iacus, King and Porro (2012), Political Analysis 20(1).

    Examples
    --------
    Age confounds a true effect of 2.

    >>> import numpy as np, pandas as pd, elsewise as ew
    >>> from elsewise.estimators import Stratification
    >>> age, urge, noise = np.random.default_rng(0).normal(size=(3, 1000))
    >>> drug = age + 2 * urge > 1
    >>> frame = pd.DataFrame({"age": age, "drug": drug, "score": 2 * drug + 2 * age + noise})
    >>> data = ew.CausalData(frame, treatment="drug", outcome="score", covariates=["age"])
    >>> round(Stratification().fit(data).estimate().value)
    2
    """

    by: str = "propensity"
    n_strata: int | None = None
    bins: int | None = None

    def _check_settings(self) -> None:
        require_choice("by", self.by, ["propensity", "exact", "coarsened"])
        serves = dict.fromkeys(["n_strata", "terms", "propensity_model"], "propensity") | {"bins": "coarsened"}
        for name, kind in serves.items():
            if (value := getattr(self, name)) is not None and self.by != kind:
                raise SettingError(f"{name} has no part in {self.by} strata. Set by to {kind!r}, or leave it out.")
            if value is not None and name in ("n_strata", "bins"):
                require_count(name, value, 2)

    def _fit(self, sample: Sample) -> StratifiedFit:
        self._refuse_separation(sample)
        members = population(sample, 1, self.estimand)
        score = self._score(sample) if self.by == "propensity" else None
        strata = self._quantiles(sample, score, members) if score else self._cells(sample)
        usable = _has_both_arms(strata, sample.t)
        if (fewest := np.bincount(sample.t[usable], minlength=2).min()) < self.card.fewest_per_arm:
            raise OverlapError(
                f"Only {fewest} rows of one arm share a stratum with the other, and {self.card.fewest_per_arm} are "
                f"needed: {listing(sample.schema.encoder.names)} split the rows too finely. Use fewer bins or strata, "
                "or set by to 'propensity'."
            )
        mass, left_out = sample.w * members * usable, members & ~usable
        # Where an arm has one row a stratum, its noise shows only in how the strata's differences vary.
        arms = pd.Series(sample.y[usable]).groupby([sample.t[usable], strata[usable]]).mean()
        noise = np.var(arms[1] - arms[0]) / 2
        (treated, treated_weights, first), (control, control_weights, second) = (
            self._arm_mean(sample, strata, mass, sample.w * usable * (sample.t == code), score, noise)
            for code in (1, 0)
        )
        means = with_variance((treated, control), np.sum((treated - control).influence ** 2) + first + second)
        labels = np.full(len(sample), -1)
        labels[usable] = np.unique(strata[usable], return_inverse=True)[1]
        notes = (
            f"The rows were compared within {labels.max() + 1:,} strata.",
            *exclusion_note(sample, self.estimand, left_out, "are in strata that lack an arm"),
        )
        weights, uncertainty = treated_weights + control_weights, "influence function"
        uncertainty = self._allowing(uncertainty) if score else uncertainty
        return StratifiedFit(
            origin=self._origin(sample),
            contrasts={1: self._contrast(sample, 1, weights, means, uncertainty, notes, left_out)},
            row_weights=weights[:, None],
            row_strata=labels,
        )

    def _quantiles(self, sample: Sample, score: Score, members: Array) -> Array:
        values = score.logit.round(9)
        ranked, distinct = np.sort(values[members]), np.unique(values)
        count = self.n_strata or max(min(round(2 * len(sample) ** (1 / 3)), len(ranked) // 5), FEWEST_QUANTILES)
        if len(distinct) <= count:
            return np.searchsorted(distinct, values)
        while True:
            tops = ranked[(np.arange(1, count + 1) * len(ranked) - 1) // count]
            # Rows beyond the population's range of scores resemble none of it, and get a stratum without members.
            strata = np.searchsorted(tops, values) + (values >= ranked[0])
            if self.n_strata or count <= FEWEST_QUANTILES or _has_both_arms(strata, sample.t)[members].all():
                return strata
            count = count * 9 // 10

    def _cells(self, sample: Sample) -> Array:
        bins = self.bins or int(np.ceil(np.log2(len(sample)))) + 1

        def coarsen(values: Array) -> Array:
            if len(np.unique(values)) <= bins:
                return values
            low, span = np.nanmin(values), np.nanmax(values) - np.nanmin(values)
            return np.minimum(np.floor((bins * (values - low) / span).round(9)), bins - 1)

        columns = zip(sample.schema.encoder.columns, sample.x.T, strict=True)
        keys = (values if column.levels or self.by == "exact" else coarsen(values) for column, values in columns)
        return row_ranks(keys, np.zeros(len(sample), int))

    def _arm_mean(
        self, sample: Sample, strata: Array, mass: Array, own: Array, score: Score | None, fallback: float
    ) -> tuple[Solution, Array, float]:
        """One arm's mean over the population, its weights, and the variance that small strata hide from residuals."""

        def total(values: Array) -> Array:
            return np.bincount(strata, values)[strata]

        share = own / total(own).clip(1e-300)
        fitted, weights = total(share * sample.y), share * total(mass)
        residual = weighted_mean(sample.y - fitted, weights)
        noise = (sample.y - fitted) ** 2 / (1 - share).clip(1e-9)
        accompanied = (share > 0) & (share < 1)
        noise[share == 1] = noise[accompanied].mean() if accompanied.sum() >= FEWEST_FOR_NOISE else fallback
        hidden = noise @ (weights**2 * share - total(mass**2) * share**2) / mass.sum() ** 2
        mean = weighted_mean(fitted, mass) + (score.allow(residual, 1, self.estimand) if score else residual)
        return mean, weights, max(hidden, 0.0)


def _has_both_arms(strata: Array, t: Array) -> Array:
    treated = np.bincount(strata, t)
    return ((treated > 0) & (treated < np.bincount(strata)))[strata]
