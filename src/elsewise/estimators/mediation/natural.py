"""Split an effect into the part that passes through mediators and the part that does not."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from elsewise.core import plots
from elsewise.core.arrays import Array
from elsewise.core.errors import OverlapError, SettingError, listing, require_between
from elsewise.core.fit import Fit
from elsewise.core.results import Measure
from elsewise.core.sample import Sample
from elsewise.engines.learners.nuisances import CrossFittedEstimator
from elsewise.engines.scores import overlap
from elsewise.engines.scores.doubly_robust import arm_means, arm_scores, doubly_robust_contrasts
from elsewise.engines.scores.solver import Solution, measure, weighted_mean
from elsewise.estimators.mediation.crossed import CrossedWorlds
from elsewise.estimators.mediation.graph_check import check_graph

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_LEVELS = 10
FEWEST_AT_LEVEL = 10


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class MediationFit(Fit):
    """``estimate()`` is the total effect, which is ``direct`` plus ``indirect``. ``parts`` names every piece."""

    parts: dict[str, Measure]

    @property
    def direct(self) -> Measure:
        """The natural direct effect: of the treatment, with the mediators as they would be without it."""
        return self.parts["natural_direct"]

    @property
    def indirect(self) -> Measure:
        """The natural indirect effect: of the treatment's change to the mediators, under treatment."""
        return self.parts["natural_indirect"]

    def decomposition(self) -> pd.DataFrame:
        """Each piece's ``value``, ``se``, ``low``, ``high`` and ``p_value``."""
        rows = {name: part.as_row("value") | {"p_value": part.p_value} for name, part in self.parts.items()}
        return pd.DataFrame.from_dict(rows, orient="index")

    def plot(self) -> "Figure":
        """Each piece with its interval."""
        parts = {name.replace("_", " ", 1): part for name, part in self.parts.items()}
        return plots.interval_plot(parts, f"Effect on {self.schema.outcome}")


@dataclass(frozen=True, kw_only=True)
class Mediation(CrossFittedEstimator[MediationFit]):
    """Natural and controlled direct and indirect effects, from multiply robust, cross-fitted scores.

    Treatment and mediators may interact. Several mediators are taken together, as one.

    Parameters
    ----------
    controlled_at : number, or dict by mediator, optional
        Where to hold the mediators for the controlled direct effect. Default: each supported level of a single
        mediator with up to ten. Its average over the rows' own mediators is always given.
    graph : CausalGraph or its text, optional
        If given, the fit is refused unless the graph shows that the assumptions hold.
    outcome_model, propensity_model, folds
        As for `AIPW`.

    Assumptions
    -----------
    The covariates precede treatment and hold every common cause of any two of treatment, mediators and outcome:
    randomising the treatment is not enough. Nothing that the treatment affects confounds the mediators and the
    outcome. At a chosen value of continuous mediators, the direct effect is taken to be linear in them.

    References
    ----------
    Pearl (2001). Tchetgen Tchetgen and Shpitser (2012).

    Examples
    --------
    >>> import numpy as np, pandas as pd, elsewise as ew
    >>> from elsewise.estimators import Mediation
    >>> coin, first, second = np.random.default_rng(0).normal(size=(3, 3000))
    >>> x = coin > 0
    >>> frame = pd.DataFrame({"x": x, "m": x + first, "y": x + (2 + x) * (x + first) + second})
    >>> fit = Mediation().fit(ew.CausalData(frame, treatment="x", outcome="y", covariates=[], mediators=["m"]))
    >>> round(fit.direct.value), round(fit.indirect.value)
    (1, 3)
    """

    controlled_at: float | Mapping[str, float] | None = None
    graph: Any = None

    def _fit(self, sample: Sample) -> MediationFit:
        origin = self._origin(sample)
        if self.graph is not None:
            origin = replace(origin, settings=origin.settings | {"graph": check_graph(self.graph, sample)})
        point = None if self.controlled_at is None else _point(self.controlled_at, sample)
        worlds = CrossedWorlds.of(nuisances := self.nuisances(sample))
        treated, control = arm_means(nuisances, nuisances.outcomes().values, 1, "ate")
        control_crossed, treated_crossed = (weighted_mean(np.add(*worlds.terms(arm)), sample.w) for arm in (0, 1))
        solutions = {
            "total": treated - control,
            "natural_direct": treated_crossed - control,
            "natural_indirect": treated - treated_crossed,
            "total_direct": treated - control_crossed,
            "pure_indirect": control_crossed - control,
        } | _controlled(worlds, point)
        parts = {name: measure(solution, sample.cluster) for name, solution in solutions.items()}
        total = doubly_robust_contrasts(nuisances, nuisances.outcomes().values, "ate")[1]
        assert total.estimate
        note = (
            f"Of this total, {parts['natural_indirect'].in_words()} passes through "
            f"{', '.join(sample.schema.roles['mediators'])}, and {parts['natural_direct'].in_words()} does not."
        )
        total = replace(total, estimate=replace(total.estimate, notes=(note, *total.estimate.notes)))
        return MediationFit(origin=origin, contrasts={1: total}, parts=parts)


def _controlled(worlds: CrossedWorlds, asked: Array | None) -> dict[str, Solution]:
    """The controlled direct effect on average, and at the ``asked`` point or else at each level that has overlap."""
    sample = worlds.before.sample
    names, mediators = sample.schema.roles["mediators"], sample.extras["mediators"]
    scores = np.diff(arm_scores(worlds.after))[:, 0]
    found = {"controlled_direct": weighted_mean(scores, sample.w)}
    discrete = all(len(pd.unique(values)) <= MOST_LEVELS for values in mediators.T)
    levels = list(np.unique(mediators)[:, None]) if discrete and len(names) == 1 else []
    for point in levels if asked is None else [asked]:
        where = ", ".join(f"{name} = {value:g}" for name, value in zip(names, point, strict=True))
        solution = _at_level(worlds, point) if discrete else _along_line(worlds, scores, point)
        if solution is not None:
            found[f"controlled_direct at {where}"] = solution
        elif asked is not None:
            raise OverlapError(f"Too few rows of both arms could have had {where}. Choose a commoner value.")
    return found


def _point(asked: Any, sample: Sample) -> Array:
    names, mediators = sample.schema.roles["mediators"], sample.extras["mediators"]
    values = asked if isinstance(asked, Mapping) else {names[0]: asked}
    if set(values) != set(names):
        raise SettingError(f"controlled_at must be a dict with a value for each of {listing(names)}.")
    for name, seen in zip(names, mediators.T, strict=True):
        require_between(f"controlled_at for {name!r}", values[name], seen.min(), seen.max())
    return np.array([values[name] for name in names], float)


def _at_level(worlds: CrossedWorlds, point: Array) -> Solution | None:
    """The doubly robust effect of the treatment and the mediators' level together, or None without overlap."""
    models, sample = worlds.before, worlds.before.sample
    means = []
    for arm in (0, 1):
        rows = (sample.extras["mediators"] == point).all(axis=1) & (sample.t == arm)
        if rows.sum() < FEWEST_AT_LEVEL:
            return None
        chance = models.regress(rows, binary=True, learner=models.propensity_model).values
        floor = min(overlap.LEAST_PROPENSITY, overlap.RARE_ARM_FRACTION * rows.mean())
        if np.average(chance < floor, weights=sample.w) > overlap.MOST_UNSUPPORTED:
            return None
        outcome = models.regress(sample.y, rows, sample.schema.binary, models.outcome_model).values
        residual = weighted_mean(sample.y - outcome, sample.w * rows / np.maximum(chance, floor))
        means.append(weighted_mean(outcome, sample.w) + residual)
    return means[1] - means[0]


def _along_line(worlds: CrossedWorlds, scores: Array, point: Array) -> Solution:
    """Move the average direct effect to ``point``, by its slopes in what the covariates leave of the mediators."""
    sample = worlds.before.sample
    spread = sample.extras["mediators"].std(axis=0)
    offsets = (sample.extras["mediators"] - point) / spread
    left = np.column_stack([values - worlds.before.regress(values).values for values in offsets.T])
    centred, w = scores - worlds.before.regress(scores).values, sample.w / len(sample)
    inverse = np.linalg.pinv(left.T * w @ left)
    slopes = inverse @ (w * centred @ left)
    moved = weighted_mean(scores - offsets @ slopes, sample.w)
    return moved - Solution(0.0, w * (centred - left @ slopes) * (left @ inverse @ (w @ offsets)))
