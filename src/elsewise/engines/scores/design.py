"""What the methods that weight, stratify or match share: the propensity score, and the way to a `Contrast`."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from elsewise.core.arrays import Array
from elsewise.core.balance import comparability
from elsewise.core.errors import FitError, SettingError, listing
from elsewise.core.estimator import Estimator, FitType
from elsewise.core.results import Contrast, Measure
from elsewise.core.sample import Sample
from elsewise.engines.learners.crossfit import check_learner
from elsewise.engines.learners.folds import thin
from elsewise.engines.learners.nuisances import Nuisances
from elsewise.engines.learners.terms import basis, check_terms, require_few_terms, term_table
from elsewise.engines.scores import overlap
from elsewise.engines.scores.sandwich import IndexFit, chances_of, fit_index, logistic_loss
from elsewise.engines.scores.solver import Solution, as_estimate, measure, risk_measures

# The overlap rule needs only a share of a population, and a draw from each arm of a large table gives that to 1%.
MOST_ROWS_JUDGED = 10_000
ROWS_DRAWN_PER_ARM = 2_000
# For each term, in the smallest arm.
FEWEST_ROWS_WARMED = 1_000
Means = tuple[Solution, Solution]


@dataclass(frozen=True)
class Score:
    """Each row's chance of each arm. ``model`` is None if they come from a user's learner."""

    t: Array
    chances: Array
    model: IndexFit | None = None

    @classmethod
    def logistic(cls, sample: Sample, table: Array) -> "Score":
        design, width, start = basis(table), sample.n_arms - 1, None
        if np.bincount(sample.t).min() > FEWEST_ROWS_WARMED * design.shape[1]:
            # Newton's first steps need no more than a sixteenth of the rows.
            rough = fit_index(design[::16].copy(), logistic_loss(sample.t[::16]), sample.w[::16], width)
            # Large coefficients mean that those rows were nearly separated, and would be a worse start than 0.
            start = rough.coefficients if rough.converged and np.abs(rough.coefficients).max() < 3 else None
        model = fit_index(design, logistic_loss(sample.t), sample.w, width, start)
        chances = chances_of(model.index)
        if not model.converged or chances[np.arange(len(sample)), sample.t].min() > 0.5:
            raise FitError(
                f"A logistic model of {sample.schema.treatment.name!r} tells the arms apart without fail, or does not "
                f"converge: {table.shape[1]:,} terms are too many for these rows. Use fewer covariates, or AIPW."
            )
        return cls(sample.t, chances, model)

    @property
    def logit(self) -> Array:
        return np.log(self.chances[:, 1] / self.chances[:, 0])

    def allowance(self, influence: Array, arm: int, estimand: str) -> Array:
        """What fitting the score adds to ``influence``, that of a mean whose weights are or mimic inverse chances."""
        if self.model is None:
            return np.zeros(len(influence))
        share = (self.chances[:, arm] / (self.chances[:, arm] + self.chances[:, 0]))[:, None]
        # The slope of a log weight is that of the log of its numerator, less that of its own arm's log chance.
        on_arm, on_control = {"ate": (0, 0), "att": (1, 0), "atc": (0, 1), "ato": (1 - share, share)}[estimand]
        codes, rest = np.arange(1, self.chances.shape[1]), self.chances[:, 1:]
        slopes = on_arm * ((codes == arm) - rest) - on_control * rest - ((self.t[:, None] == codes) - rest)
        return self.model.influence(influence[:, None] * slopes)

    def allow(self, mean: Solution, arm: int, estimand: str) -> Solution:
        return Solution(mean.value, mean.influence + self.allowance(mean.influence, arm, estimand))


@dataclass(frozen=True, kw_only=True)
class DesignEstimator(Estimator[FitType]):
    """An estimator that builds comparable groups from linear ``terms``, and answers under the one overlap rule."""

    terms: str | None = None
    estimand: str = "ate"

    def __post_init__(self) -> None:
        check_terms(self.terms)
        super().__post_init__()

    def _judged(self, sample: Sample) -> tuple[Array, Sample, Array]:
        """The positions of the rows that overlap is judged on, those rows, and their cross-fitted propensities."""
        rows, judged = sample.remember("judged rows", lambda: _draw(sample))
        nuisances = Nuisances(judged, self.random_state, 2) if judged else Nuisances(sample, self.random_state)
        return rows, nuisances.sample, nuisances.propensity().values

    def _refuse_separation(self, sample: Sample) -> None:
        overlap.refuse_separation(*self._judged(sample)[1:])

    def _contrast(
        self,
        sample: Sample,
        arm: int,
        weights: Array | None,
        means: Means,
        uncertainty: str,
        notes: tuple[str, ...] = (),
        left_out: Array | None = None,
    ) -> Contrast:
        """``means`` are (treated, control); an empty ``uncertainty`` says that they have no valid influence values.

        ``left_out`` marks the members of the population that the answer is not for.
        """
        rows, judged, propensity = self._judged(sample)
        if left_out is not None and left_out[rows].any():
            judged = _reweighted(judged, judged.w * np.where(left_out[rows], 1e-9, 1), judged)
        common, refusal = overlap.assess(judged, propensity, arm, self.estimand)
        alike = None if weights is None else comparability(sample, arm, weights)
        if refusal:
            if "ato" not in self.card.estimands:
                refusal += f" {self.card.name} offers only {listing(self.card.estimands)}; IPW and AIPW offer all."
            return Contrast(None, {}, alike, common, refusal)
        effect = means[0] - means[1]
        found = measure(effect, sample.cluster) if uncertainty else Measure(effect.value)
        n = 0 if left_out is None or weights is None else int(np.count_nonzero(weights))
        estimate = as_estimate(found, sample, arm, self.estimand, uncertainty or "none", notes, n)
        risks = risk_measures(*means, sample)
        if not uncertainty:
            risks = {name: Measure(risk.value) for name, risk in risks.items()}
        return Contrast(estimate, risks, alike, common)


@dataclass(frozen=True, kw_only=True)
class ScoreEstimator(DesignEstimator[FitType]):
    """A design estimator whose propensity score is logistic in the terms, or cross-fitted by a user's learner."""

    propensity_model: Any = None

    def __post_init__(self) -> None:
        check_learner("propensity_model", self.propensity_model)
        if self.propensity_model is not None and self.terms is not None:
            raise SettingError("terms shape the default logistic model. Give terms or propensity_model, not both.")
        super().__post_init__()

    def _score(self, sample: Sample) -> Score:
        if self.propensity_model is None:
            if self.terms is None:
                require_few_terms(sample.schema.encoder)
            return Score.logistic(sample, term_table(sample, self.terms)[0])
        learned = Nuisances(sample, self.random_state, propensity_model=self.propensity_model)
        return Score(sample.t, learned.propensity().values)

    def _allowing(self, uncertainty: str) -> str:
        known = self.propensity_model is not None
        return uncertainty + (
            ", with the learner's score taken as known" if known else ", allowing for the score's fit"
        )


def population(sample: Sample, arm: int, estimand: str) -> Array:
    """Which rows an "ate", "att" or "atc" is about."""
    return overlap.membership(sample.t, np.empty(0), arm, estimand) > 0


def exclusion_note(sample: Sample, estimand: str, left_out: Array, reason: str) -> tuple[str, ...]:
    """Who was left out of the population, and who remains."""
    if not left_out.any():
        return ()
    members = population(sample, 1, estimand).sum()
    who = {"ate": "rows", "att": "treated rows", "atc": "control rows"}[estimand]
    return (
        f"{left_out.sum():,} of the {members:,} {who} {reason} and were left out: the answer is for the other "
        f"{members - left_out.sum():,}.",
    )


def with_variance(means: Means, variance: float) -> Means:
    """The means, with their influence values scaled so that their difference has this variance."""
    own = np.sum((means[0] - means[1]).influence ** 2)
    scale = np.sqrt(variance / own) if own else 1.0
    return Solution(means[0].value, scale * means[0].influence), Solution(means[1].value, scale * means[1].influence)


def _draw(sample: Sample) -> tuple[Array, Sample | None]:
    if len(sample) <= MOST_ROWS_JUDGED:
        return np.arange(len(sample)), None
    arms = [thin(np.flatnonzero(sample.t == code), ROWS_DRAWN_PER_ARM) for code in range(sample.n_arms)]
    rows = np.sort(np.concatenate(arms))
    drawn = sample.take(rows)
    return rows, _reweighted(drawn, drawn.w, sample)


def _reweighted(part: Sample, w: Array, whole: Sample) -> Sample:
    """``part`` under the weights ``w``, scaled to give each arm its share in ``whole``, which sets the floors."""
    w = w * (np.bincount(whole.t, whole.w) / np.bincount(part.t, w))[part.t]
    return replace(part, w=w / w.mean())
