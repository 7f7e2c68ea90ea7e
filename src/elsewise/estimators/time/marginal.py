"""Treatments that go on and off, with confounders that earlier treatment affects."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view

from elsewise.core import plots
from elsewise.core.arrays import Array
from elsewise.core.balance import effective_size
from elsewise.core.errors import DataError, OverlapError, require_count
from elsewise.core.estimator import Method
from elsewise.core.fit import Fit
from elsewise.core.panel import PanelData
from elsewise.core.results import Measure
from elsewise.core.threads import thread_limit
from elsewise.core.times import require_regular, time_schema
from elsewise.engines.learners.terms import basis, require_few_terms
from elsewise.engines.scores.overlap import LEAST_COMMON_GROUND
from elsewise.engines.scores.sandwich import chances_of, fit_index, logistic_loss
from elsewise.engines.scores.solver import Solution, measure
from elsewise.estimators.time.base import fit_fields, require_kind

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FEWEST_EFFECTIVE_UNITS = 20
# The history holds each term twice, in a model without a penalty.
MOST_TERMS = 450


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class MarginalFit(Fit):
    """``estimate()`` is the effect of treating in every period of the window against in none; ``by_lag`` splits it up.

    With several treatments, ``arm`` names one. ``effective_share`` is the weights' effective size over their number.
    """

    by_lag: pd.DataFrame
    effective_share: float

    def plot(self) -> "Figure":
        """The effect of one period's treatment on the outcome of that period and of later ones."""
        figure, axes = plots.new_axes()
        names, dots = self.by_lag.treatment.unique(), []
        for number, name in enumerate(names):
            own = self.by_lag[self.by_lag.treatment == name]
            dots.append(axes.errorbar(own.lag + 0.08 * number, own.effect, own.high - own.effect, fmt="o"))
        axes.axhline(0, color=plots.GREY, linewidth=0.8)
        axes.set(
            xlabel="Periods later",
            ylabel=f"Effect on {plots.plain(self.schema.outcome, 24)}",
            xticks=self.by_lag.lag.unique(),
        )
        figure.legend(dots, map(plots.plain, names), loc="outside upper right", ncols=3, frameon=False)
        return figure


@dataclass(frozen=True, kw_only=True)
class MarginalStructuralModel(Method):
    """The effect of a run of treatment, by weighting each unit's history with its inverse chance.

    Each period's treatment is modelled, logistically, on that period's covariates and the previous period's covariates,
    treatment and outcome. The weighted outcomes are regressed on each of the last ``window`` treatments.

    Parameters
    ----------
    window : int, default 3
        How many periods of treatment the effect covers (or all, in a shorter panel). Longer ones need wilder weights.

    Assumptions
    -----------
    That history includes every common cause of treatment and later outcomes, and the logistic model of it is right. The
    periods' effects add up. Outcomes are missing only by design, as when just the last period has one. The interval
    treats the weights as known, which makes it a little wide.

    References
    ----------
    Robins, Hernan and Brumback (2000), Epidemiology 11(5).

    Examples
    --------
    >>> from elsewise.datasets import feedback_panel
    >>> from elsewise.estimators import MarginalStructuralModel
    >>> round(MarginalStructuralModel(window=2).fit(feedback_panel()).estimate().value)
    2
    """

    window: int = 3

    def _check_settings(self) -> None:
        require_count("window", self.window)

    def fit(self, data: PanelData) -> MarginalFit:
        panel = self._checked_panel(data)
        with thread_limit(self.n_jobs):
            return MarginalFit(**self._weigh_and_regress(panel, covariate_terms(panel)))

    def _checked_panel(self, data: PanelData) -> PanelData:
        panel = require_kind(self, data, PanelData)
        require_few_terms(panel.encoder, MOST_TERMS, "DifferenceInDifferences, if treatment stays on")
        panel.require_complete(panel.t, "the treatment", self.card.name)
        if len(panel.times) > 1:
            require_regular(panel.times, self.card.name)
        return panel

    def _weigh_and_regress(self, panel: PanelData, covariates: Array) -> dict[str, Any]:
        (n_units, n_periods), window = panel.y.shape, min(self.window, len(panel.times))
        log_weights = sliding_window_view(_log_ratios(panel, covariates), window, axis=1).sum(axis=2)
        y = panel.y[:, window - 1 :]
        weights = np.exp(log_weights) * ~np.isnan(y)
        if effective_size(weights.sum(axis=1)) < FEWEST_EFFECTIVE_UNITS:
            raise OverlapError(
                f"The weights leave the evidence of {effective_size(weights.sum(axis=1)):.0f} units, and at least "
                f"{FEWEST_EFFECTIVE_UNITS} are needed. Shorten the window, or add units."
            )
        # Axes: unit, period, treatment, lag. Centring within each period stands in for a term per period.
        lags = sliding_window_view(panel.t, window, axis=1)[..., ::-1].reshape(*y.shape, -1)
        both = np.dstack([lags, np.nan_to_num(y)])
        both = both - np.einsum("up,upk->pk", weights, both) / np.maximum(weights.sum(axis=0), 1e-300)[:, None]
        gram = np.einsum("up,upj,upk->jk", weights, both, both, optimize=True)
        if np.linalg.matrix_rank(gram[:-1, :-1], rtol=1e-9) < len(gram) - 1:
            raise DataError(
                "Treatment changes too seldom to tell periods apart. Set window to 1, or use DifferenceInDifferences."
            )
        inverse = np.linalg.inv(gram[:-1, :-1])
        slopes = inverse @ gram[:-1, -1]
        influence = np.einsum("up,upk->uk", weights * (both @ np.append(-slopes, 1)), both[..., :-1]) @ inverse

        def combined(loadings: Array) -> Measure:
            return measure(Solution(float(loadings @ slopes), influence @ loadings), np.arange(n_units))

        names = [each.name for each in panel.treatments]
        terms = [{"treatment": name, "lag": lag} for name in names for lag in range(window)]
        arms = ("never", "always") if len(names) == 1 else ("none", *names)
        n_given, share = int(np.sum(~np.isnan(panel.y))), effective_size(weights.ravel()) / np.count_nonzero(weights)
        schema = time_schema(", ".join(names), arms, panel.outcome, n_given)
        totals = [combined(row) for row in np.repeat(np.eye(len(names)), window, axis=1)]
        note = (
            f"The effect is of {window} of {n_periods} periods in a row. Weighting keeps {share:.0%} of the evidence."
        )
        return fit_fields(self, schema, totals, int(np.count_nonzero(weights)), (note,)) | {
            "by_lag": pd.DataFrame(
                term | combined(row).as_row() for term, row in zip(terms, np.eye(len(terms)), strict=True)
            ),
            "effective_share": share,
        }


def covariate_terms(panel: PanelData) -> Array:
    return panel.encoder.design(panel.x.reshape(panel.y.size, -1)).reshape(*panel.y.shape, -1)


def previous(values: Array) -> Array:
    """Each period's values from the period before, with 0 in the first."""
    return np.concatenate([np.zeros_like(values[:, :1]), values[:, :-1]], axis=1)


def _log_ratios(panel: PanelData, covariates: Array) -> Array:
    """Per unit and period, the log of the treatments' overall chance over their chance given the history.

    The numerator ignores earlier treatment. Otherwise treatment before the window would stay tied to that within it.
    """
    periods = np.broadcast_to(np.arange(len(panel.times)) / len(panel.times), panel.y.shape)
    outcome = np.nan_to_num((panel.y - np.nanmean(panel.y)) / (np.nanstd(panel.y) or 1))
    history = np.dstack([covariates, previous(np.dstack([covariates, panel.t, outcome])), periods, periods == 0])
    total = np.zeros(panel.y.size)
    for k, treatment in enumerate(panel.treatments):
        t, terms = panel.t[:, :, k].astype(int), np.dstack([history, panel.t[:, :, :k]]).reshape(panel.y.size, -1)
        overall = np.broadcast_to(t.mean(axis=0), t.shape).ravel()
        # A period in which all units are alike says nothing of who gets treated.
        open_choice = (overall > 0) & (overall < 1)
        chance = chances_of(fit_index(basis(terms), logistic_loss(t.ravel()), 1.0 * open_choice).index)[:, 1]
        if (chance * (1 - chance)) @ open_choice <= LEAST_COMMON_GROUND * np.sum(overall * (1 - overall)):
            raise OverlapError(
                f"The history all but fixes {treatment.name!r}, so like units never differ in it. If it stays on once "
                "started, use DifferenceInDifferences."
            )
        own = np.where(t.ravel(), [overall, chance], [1 - overall, 1 - chance])
        total += np.where(open_choice, np.log(own[0] / own[1].clip(1e-12)), 0)
    return total.reshape(panel.y.shape)
