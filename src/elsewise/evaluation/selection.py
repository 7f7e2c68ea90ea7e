"""Rank estimators on held-out losses that need no true effect."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from elsewise.core import plots
from elsewise.core.arrays import Array, Label
from elsewise.core.catalogue import find_class
from elsewise.core.data import CausalData
from elsewise.core.errors import DataError, FitError, SettingError, require_count
from elsewise.core.estimator import Estimator
from elsewise.core.fit import EffectFit
from elsewise.core.results import Estimate
from elsewise.core.sample import Sample
from elsewise.core.terminal import Printable
from elsewise.core.threads import progress, thread_limit
from elsewise.engines.learners.folds import assign_folds
from elsewise.engines.learners.nuisances import Nuisances
from elsewise.engines.scores.losses import doubly_robust_loss, r_loss
from elsewise.engines.scores.overlap import support
from elsewise.engines.scores.solver import measure, weighted_mean
from elsewise.evaluation.terms import unconfounded_nuisances

if TYPE_CHECKING:
    from matplotlib.figure import Figure

LOSSES = {"r_loss": r_loss, "dr_loss": doubly_robust_loss}
Candidates = Mapping[str, Estimator | str] | Iterable[Estimator | str]


@dataclass(frozen=True, repr=False, eq=False)
class Comparison(Printable):
    """``losses`` ranks the estimators, best first. ``refusals`` says why any of them gave no average or no loss."""

    losses: pd.DataFrame
    estimates: dict[str, list[Estimate]]
    refusals: dict[str, str]
    estimators: dict[str, Estimator]
    outcome: str

    @property
    def best(self) -> Estimator:
        return self.estimators[self.losses.index[0]]

    def summary(self) -> pd.DataFrame:
        """A line per estimator and contrast: its average effect, its losses, and each loss's ``gap`` to the best one's.

        A gap has a much smaller standard error than a loss, and is what says whether two estimators differ.
        """
        averages = [
            {"method": name, "contrast": estimate.contrast, "estimand": estimate.estimand, **estimate.as_row()}
            for name, estimates in self.estimates.items()
            for estimate in estimates
        ]
        return self.losses.join(pd.DataFrame(averages).set_index("method")) if averages else self.losses.copy()

    def plot(self) -> "Figure":
        """The forest plot of average effects."""
        shown = {
            name
            + (f": {estimate.treated}" if len(self.estimates[name]) > 1 else "")
            + f" ({estimate.estimand})": estimate
            for name in self.losses.index
            for estimate in self.estimates.get(name, [])
        }
        return plots.interval_plot(shown, f"Average effect on {self.outcome}")

    def __repr__(self) -> str:
        table = self.summary().drop(columns=["r_loss_se", "dr_loss", "dr_loss_se", "se"], errors="ignore")
        refusals = [f"{name}: {why}" for name, why in self.refusals.items()]
        return "\n".join([table.to_string(float_format="{:.4g}".format), *refusals])


def compare(
    estimators: Candidates, data: CausalData, *, folds: int = 3, random_state: int = 0, n_jobs: int | None = None
) -> Comparison:
    """Refit each estimator on each fold's complement, and rank them by the R-loss of their held-out effects.

    ``estimators`` is a list of estimators or names, or a dict from labels to them. One that gives only an average is
    scored as predicting it for every row.

    Assumptions
    -----------
    Those of `AIPW`. The losses rest on the default models, and favour methods that err as those do.

    Examples
    --------
    >>> from elsewise.datasets import wager_athey
    >>> from elsewise.estimators import CausalForest
    >>> list(compare(["AIPW", CausalForest(n_trees=100)], wager_athey("both").data()).summary().index)
    ['CausalForest', 'AIPW']
    """
    require_count("folds", folds, 2)
    named = _named(estimators, random_state, n_jobs)
    sample = unconfounded_nuisances(data, random_state, "compare").sample.complete()
    nuisances, fold_of = Nuisances(sample, random_state), assign_folds(sample, folds, random_state + 1)
    # One sample per fold, so that the estimators share its nuisance models.
    parts = [(CausalData.from_sample(sample.take(fold_of != k)), fold_of == k) for k in range(fold_of.max() + 1)]
    effects, estimates, refusals = {}, {}, {}
    with thread_limit(n_jobs):
        support(nuisances)
        for name, estimator in progress(named.items(), "Comparing", len(named)):
            try:
                effects[name] = _held_out_effects(estimator, sample, parts)
                estimates[name] = estimator.fit(data).estimates()
            except (DataError, FitError) as error:
                refusals[name] = str(error)
        if not effects:
            raise DataError(
                "No estimator could be fitted. " + " ".join(f"{name}: {why}" for name, why in refusals.items())
            )
        losses = {
            kind: {name: loss(nuisances, found) for name, found in effects.items()} for kind, loss in LOSSES.items()
        }
    ranked = sorted(effects, key=lambda name: sample.w @ losses["r_loss"][name])
    table = pd.DataFrame(index=pd.Index(ranked, name="method"))
    for kind, by_name in losses.items():
        for column, reference in [(kind, 0), (f"{kind}_gap", by_name[ranked[0]])]:
            found = [measure(weighted_mean(by_name[name] - reference, sample.w), sample.cluster) for name in ranked]
            table[column], table[f"{column}_se"] = [each.value for each in found], [each.se for each in found]
    return Comparison(table, estimates, refusals, named, sample.schema.outcome)


def _named(estimators: Candidates, random_state: int, n_jobs: int | None) -> dict[str, Estimator]:
    if isinstance(estimators, str) or not isinstance(estimators, Iterable) or not (given := list(estimators)):
        raise SettingError("compare takes a list of estimators or their names, and then the data.")
    labels: list[Label | None] = list(estimators) if isinstance(estimators, Mapping) else [None] * len(given)
    named: dict[str, Estimator] = {}
    for label, item in zip(labels, estimators.values() if isinstance(estimators, Mapping) else given, strict=True):
        estimator = find_class(item)(random_state=random_state, n_jobs=n_jobs) if isinstance(item, str) else item
        if not isinstance(estimator, Estimator):
            raise SettingError(f"compare takes estimators, such as CausalForest(), not {item!r}.")
        name = estimator.card.name if label is None else str(label)
        named[f"{name} {len(named) + 1}" if name in named else name] = estimator
    return named


def _held_out_effects(estimator: Estimator, sample: Sample, parts: list[tuple[CausalData, Array]]) -> Array:
    effects = np.empty((len(sample), max(sample.n_arms - 1, 1)))
    for training, held in parts:
        fit = estimator.fit(training)
        if isinstance(fit, EffectFit):
            effects[held] = fit.predict_encoded(sample.x[held]).effect
        else:
            for code, estimate in zip(fit.all_contrasts(), fit.estimates(), strict=True):
                effects[held, code - 1] = estimate.value
    return effects
