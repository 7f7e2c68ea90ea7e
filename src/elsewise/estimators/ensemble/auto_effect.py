"""The default for who benefits: a cross-validated ensemble, weighed on observable losses."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from elsewise.core.arrays import Array, Label
from elsewise.core.errors import require_count
from elsewise.core.fit import BalancedFit, OutcomeFit
from elsewise.core.results import RowEffects
from elsewise.core.sample import Sample, Schema
from elsewise.engines.learners.nuisances import CrossFittedEstimator, Nuisances
from elsewise.engines.scores.doubly_robust import arm_scores, effect_fit_fields, outcomes_around
from elsewise.engines.scores.overlap import population_weight, support
from elsewise.estimators.ensemble.candidates import Candidate, Predictor, effect_candidates, outcome_candidates
from elsewise.estimators.ensemble.stacking import revise
from elsewise.estimators.forests.base import with_intervals
from elsewise.estimators.metalearners.plug_in import gaps

# The candidates with an honest variance for an effect that may vary with every covariate.
FREE = ("BCF", "linear")
# Where the held-out rows cannot tell the outcome models apart, these get the weight.
TRUSTED = ("robust BCF", "BCF")
# How much evidence `revise` asks for. The effects' loss has heavy tails, and so misleads more often.
OUTCOME_DOUBT, EFFECT_DOUBT = 12.0, 25.0


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class AutoEffectFit(OutcomeFit, BalancedFit):
    """A fitted ensemble. ``effect_weights`` and ``losses`` hold a value per contrast for each candidate effect.

    ``models`` lacks the candidates that ended without weight and play no part in the intervals.
    """

    models: dict[str, Predictor]
    outcome_weights: dict[str, float]
    effect_weights: dict[str, Array]
    losses: dict[str, Array]

    def candidates(self, arm: Label | None = None) -> pd.DataFrame:
        """Each candidate's ``weight`` in the effect, and its ``outcome_weight`` in the model of the outcome.

        ``loss`` is its held-out doubly robust loss less that of a constant effect: below 0 is better than a constant.
        """
        column = self.schema.treatment.code(arm) - 1
        table = {
            "weight": {name: weights[column] for name, weights in self.effect_weights.items()},
            "loss": {name: losses[column] - self.losses["constant"][column] for name, losses in self.losses.items()},
            "outcome_weight": self.outcome_weights,
        }
        frame = pd.DataFrame(table).fillna({"weight": 0.0, "outcome_weight": 0.0}).rename_axis("candidate")
        return frame.sort_values("weight", ascending=False, kind="stable")

    def predict_encoded(self, x: Array) -> RowEffects:
        used = {name: model for name, model in self.models.items() if name in self.effect_weights}
        predicted = {name: Candidate(model, *model.predict(x, levels=False)) for name, model in used.items()}
        return _mix(predicted, self.effect_weights, self.schema)

    def outcomes_encoded(self, x: Array) -> Array:
        parts = [weight * self.models[name].predict(x)[0] for name, weight in self.outcome_weights.items() if weight]
        means = np.sum(parts, axis=0)
        even = np.full(means.shape, 1 / means.shape[1])
        return outcomes_around(means.mean(axis=1), even, self.predict_encoded(x).effect, self.schema.binary)

    def __repr__(self) -> str:
        lines, treatment = [super().__repr__()], self.schema.treatment
        for arm in (treatment.arms[code] for code in treatment.compared):
            shares = (f"{name} {weight:.0%}" for name, weight in self.candidates(arm).weight.items() if weight >= 0.005)
            lines.append(f"Row effects of {arm}: {', '.join(shares)}")
        return "\n".join(lines)


@dataclass(frozen=True, kw_only=True)
class AutoEffect(CrossFittedEstimator[AutoEffectFit]):
    """An effect and a 95% interval for each row, from an ensemble with nothing to tune. Start here.

    Models of the outcome (BART, BCF, boosting and sparse regressions) are weighed on their held-out error. They are
    joined by models of the effect alone (a causal forest, a DR-learner, a constant, and no effect), and the weights are
    revised on the held-out doubly robust loss. ``candidates()`` shows the result. Boosting and the DR-learner
    join from 10,000 rows, and past 100,000 (fewer, with over five arms) boosting is the only model of the outcome. If
    only some covariates are modifiers, the effect comes from the four models of the effect alone.

    A training row's effect comes from models, and weights, that were fitted without its fold.

    Parameters
    ----------
    n_trees : int, default 100
        For BART and for BCF.
    n_burn : int, optional
        Sweeps before each chain's first draw; the rest of the chain grows with it. Default: 400 to 2,000.
    outcome_model : scikit-learn learner, optional
        Joins the candidates, in place of boosting.
    propensity_model, estimand, folds, random_state, n_jobs
        As for `AIPW`.

    Assumptions
    -----------
    Those of `AIPW`. A row's interval holds the candidates' own uncertainty and their disagreement. Its coverage is an
    average over rows, measured by simulation, and is lower for extreme effects and in very small tables. Rows without
    an outcome are left out of the fit.

    References
    ----------
    Van der Laan, Polley and Hubbard (2007), Statistical Applications in Genetics and Molecular Biology 6(1).

    Examples
    --------
    The drug adds 2 for the old and nothing for the young.

    >>> import numpy as np, pandas as pd, elsewise as ew
    >>> from elsewise.estimators import AutoEffect
    >>> age, urge, noise = np.random.default_rng(0).normal(size=(3, 600))
    >>> drug = age + 2 * urge > 0
    >>> frame = pd.DataFrame({"age": age, "drug": drug, "score": 2 * drug * (age > 0) + age + noise / 4})
    >>> fit = AutoEffect().fit(ew.CausalData(frame, treatment="drug", outcome="score", covariates=["age"]))
    >>> [round(effect) for effect in fit.effects(pd.DataFrame({"age": [-1, 1]})).effect]
    [0, 2]
    >>> round(float(fit.candidates().weight.sum()), 6)
    1.0
    """

    n_trees: int = 100
    n_burn: int | None = None
    estimand: str = "ate"

    def _check_settings(self) -> None:
        require_count("n_trees", self.n_trees)
        if self.n_burn is not None:
            require_count("n_burn", self.n_burn, 0)

    def _fit(self, sample: Sample) -> AutoEffectFit:
        nuisances = self.nuisances(sample)
        support(nuisances)  # Separated arms should fail before the costly part.
        folds, unrestricted = nuisances.folds, len(sample.schema.modifiers) == sample.x.shape[1]
        of_outcome = outcome_candidates(nuisances, self.n_trees, self.n_burn)
        first = _weigh_outcomes(nuisances, of_outcome)
        outcomes = np.sum([first[name][folds, None] * each.outcomes for name, each in of_outcome.items()], axis=0)
        scores = gaps(arm_scores(nuisances, outcomes))
        # Weighting by overlap tames the scores. It would change an effect that is averaged over other covariates.
        focus = _overlap(nuisances) if unrestricted else np.ones(scores.shape)
        of_effect = effect_candidates(nuisances, outcomes, scores, focus)
        eligible, prior = of_effect, _even_weights(of_effect, ["forest", "DR-learner"], folds)
        if unrestricted:
            # What predicts the outcome is the best first guess at what predicts the effect, and is less noisy to find.
            eligible, prior = of_outcome | of_effect, np.column_stack([*first.values(), 0 * prior])
        weights, losses = _weigh_effects(nuisances, eligible, prior, scores, focus)
        training = _mix(eligible, {name: lines[folds] for name, lines in weights.items()}, sample.schema)
        needed = {"forest", "constant", *FREE, *(name for by in (first, weights) for name in by if by[name][-1].any())}
        return AutoEffectFit(
            origin=self._origin(sample),
            models={name: each.model for name, each in (of_outcome | of_effect).items() if name in needed},
            outcome_weights={name: float(lines[-1]) for name, lines in first.items()},
            effect_weights={name: lines[-1] for name, lines in weights.items()},
            losses=losses,
            **effect_fit_fields(nuisances, training, self.estimand, outcomes),
        )


def _weigh_outcomes(nuisances: Nuisances, candidates: Mapping[str, Candidate]) -> dict[str, Array]:
    """Each candidate's weight without each fold, and then with all rows."""
    sample, folds, rows = nuisances.sample, nuisances.folds, np.arange(len(nuisances.sample))
    errors = np.column_stack([each.outcomes[rows, sample.t] - sample.y for each in candidates.values()])
    prior = _even_weights(candidates, [name for name in candidates if name in TRUSTED] or list(candidates), folds)
    return dict(zip(candidates, revise(prior, errors, sample.w, folds, sample.cluster, OUTCOME_DOUBT).T, strict=True))


def _weigh_effects(
    nuisances: Nuisances, candidates: Mapping[str, Candidate], prior: Array, scores: Array, focus: Array
) -> tuple[dict[str, Array], dict[str, Array]]:
    """Weights as for the outcomes but in a column per contrast, and each candidate's loss in each contrast."""
    sample, weights, losses = nuisances.sample, [], []
    for column, w in enumerate(sample.w * focus.T):
        errors = np.column_stack([each.effects[:, column] - scores[:, column] for each in candidates.values()])
        weights.append(revise(prior, errors, w, nuisances.folds, sample.cluster, EFFECT_DOUBT))
        losses.append(np.average(errors**2, axis=0, weights=w))
    by_name = [dict(zip(candidates, np.transpose(part), strict=True)) for part in (weights, losses)]
    return by_name[0], by_name[1]


def _even_weights(names: Iterable[str], chosen: Sequence[str], folds: Array) -> Array:
    return np.tile([(name in chosen) / len(chosen) for name in names], (folds.max() + 2, 1))


def _overlap(nuisances: Nuisances) -> Array:
    propensity = nuisances.propensity().values
    return np.column_stack([population_weight(propensity, arm, "ato") for arm in range(1, propensity.shape[1])])


def _mix(candidates: Mapping[str, Candidate], weights: Mapping[str, Array], schema: Schema) -> RowEffects:
    """The mean of the weighted mixture of the candidates, with a normal interval of the mixture's variance.

    A candidate without a variance borrows the forest's. One that assumes a simple effect is too sure of itself, so no
    variance may be below that of the surest candidate that lets the effect vary freely, or that of the constant.
    """
    effect = sum(weights[name] * each.effects for name, each in candidates.items())
    forest, variance = candidates["forest"].variances, np.zeros(np.shape(effect))
    free = [candidates[name].variances for name in FREE if name in candidates]
    floor = np.maximum(np.min(free or [forest], axis=0), candidates["constant"].variances)
    for name, each in candidates.items():
        own = np.where(np.isnan(each.variances), forest, each.variances)
        variance += weights[name] * (np.maximum(own, floor) + (each.effects - effect) ** 2)
    return with_intervals(np.asarray(effect), variance, schema)
