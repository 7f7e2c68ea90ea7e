"""Difference-in-differences by cohort and period, which stays right when units start at different times."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from elsewise.core import plots
from elsewise.core.arrays import Array
from elsewise.core.errors import DataError, require_choice
from elsewise.core.estimator import Method
from elsewise.core.fit import Fit
from elsewise.core.panel import PanelData
from elsewise.core.results import Measure
from elsewise.core.threads import progress, thread_limit
from elsewise.core.times import time_schema
from elsewise.engines.learners.terms import require_few_terms
from elsewise.engines.scores.solver import spread, student_measure
from elsewise.estimators.time.base import adoption, fit_fields, require_kind

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_COMPARISONS = 200_000
FEWEST_UNITS = 5


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class DifferencesFit(Fit):
    """``group_time`` has each cohort's effect in each period, and ``event_study`` their mean by lag."""

    group_time: pd.DataFrame
    event_study: pd.DataFrame

    def plot(self) -> "Figure":
        """The event study. Effects before the start should be near 0."""
        figure, axes = plots.new_axes()
        table = self.event_study
        colours = np.where(table.index < 0, plots.GREY, plots.BLUE)
        axes.vlines(table.index, table.low, table.high, colors=colours)
        axes.scatter(table.index, table.effect, c=colours, s=18)
        axes.axhline(0, color=plots.GREY, linewidth=0.8)
        axes.set(xlabel="Periods since treatment started", ylabel=f"Effect on {plots.plain(self.schema.outcome, 24)}")
        return figure


@dataclass
class _Tally:
    """Sums over some comparisons, per unit: its own effects, how many, and its pull on others' as a control."""

    effects: Array
    counts: Array
    pulls: Array

    @classmethod
    def empty(cls, n_units: int) -> "_Tally":
        return cls(*np.zeros((3, n_units)))

    def add(self, other: "_Tally") -> None:
        self.effects += other.effects
        self.counts += other.counts
        self.pulls += other.pulls

    def measure(self) -> Measure:
        """The mean effect, with an error clustered by unit."""
        total, n_treated, n_controls = self.counts.sum(), np.count_nonzero(self.counts), np.count_nonzero(self.pulls)
        value, units = float(self.effects.sum() / total), np.arange(len(self.counts))
        if n_controls < FEWEST_UNITS:
            return Measure(value)
        if n_treated < FEWEST_UNITS:
            # So few treated units cannot show their own noise, and are taken to be as noisy as the controls.
            variance = self.pulls @ self.pulls / total**2 * n_controls / (n_controls - 1) * (1 + n_controls / n_treated)
            return student_measure(value, np.sqrt(variance), float(n_controls - 1))
        own = (self.effects - value * self.counts) * np.sqrt(n_treated / (n_treated - 1))
        return student_measure(value, *spread((own - self.pulls) / total, units))


@dataclass(frozen=True, kw_only=True)
class DifferenceInDifferences(Method):
    """Compare each cohort's change since before its start with that of the units that were not yet treated.

    ``estimate()`` averages over all treated unit-periods. Units that are already treated never serve as controls, so
    effects may grow with time or differ by cohort. Covariates, as in each unit's first period, are adjusted for by a
    linear model of the change. A unit counts in a comparison if it has the outcomes that it needs, and no
    level that all of its controls lack.

    Parameters
    ----------
    base : {"all", "last"}, default "all"
        Measure change from the mean of all periods before the start, or from the last one. "last" is noisier, and
        needs trends to be parallel only from then on.
    comparison : {"not yet treated", "never treated"}, default "not yet treated"

    Assumptions
    -----------
    Without treatment, treated and comparison units with like covariates would have changed alike. No one reacts before
    the start, and treatment stays on. Errors are clustered by unit. Fewer than five treated units
    borrow the controls' noise.

    References
    ----------
    Callaway and Sant'Anna (2021), Journal of Econometrics 225(2).

    Examples
    --------
    >>> from elsewise.datasets import staggered_panel
    >>> from elsewise.estimators import DifferenceInDifferences
    >>> DifferenceInDifferences().fit(staggered_panel(growth=1)).event_study.effect.loc[0:2].round().tolist()
    [2.0, 3.0, 4.0]
    """

    base: str = "all"
    comparison: str = "not yet treated"

    def _check_settings(self) -> None:
        require_choice("base", self.base, ["all", "last"])
        require_choice("comparison", self.comparison, ["not yet treated", "never treated"])

    def fit(self, data: PanelData) -> DifferencesFit:
        panel = require_kind(self, data, PanelData)
        require_few_terms(panel.encoder, instead="SyntheticControl, which needs none")
        first, (n_units, n_periods) = adoption(panel, self.card.name), panel.y.shape
        y = np.asfortranarray(np.where(np.isnan(panel.t[:, :, 0]), np.nan, panel.y))
        cohorts = np.unique(first[(first > 0) & (first < n_periods)])
        if len(cohorts) * n_periods > MOST_COMPARISONS:
            raise DataError(
                f"{len(cohorts):,} starts by {n_periods:,} periods is past the limit of {MOST_COMPARISONS:,}. "
                "Use longer periods."
            )
        earliest = panel.x[np.arange(n_units), np.isnan(panel.t[:, :, 0]).argmin(axis=1)]
        design = np.column_stack([np.ones(n_units), panel.encoder.design(earliest)])
        overall, lines = _Tally.empty(n_units), []
        by_lag: dict[int, _Tally] = {}
        with thread_limit(self.n_jobs):
            for start in progress(cohorts, "Comparing cohorts"):
                before, cohort = y[:, 0 if self.base == "all" else start - 1 : start].mean(axis=1), first == start
                for period in range(n_periods):
                    untreated = first > (n_periods - 1 if self.comparison == "never treated" else max(period, start))
                    is_base = period == start - 1 and (self.base == "last" or start == 1)
                    if is_base or (tally := _compare(y[:, period] - before, cohort, untreated, design)) is None:
                        continue
                    lines.append({"start": panel.times[start], "time": panel.times[period], **_row(tally)})
                    by_lag.setdefault(period - start, _Tally.empty(n_units)).add(tally)
                    if period >= start:
                        overall.add(tally)
        if not overall.counts.any():
            raise DataError(
                f"No treated unit has outcomes from before {panel.treatments[0].name!r} began and untreated units to "
                "compare with. Add earlier periods or untreated units, or set base to 'last' if the panel has gaps."
            )
        n_given, lost = int(np.sum(~np.isnan(panel.y))), int(np.sum(panel.t == 1) - overall.counts.sum())
        note = f"{lost:,} treated unit-periods lack an earlier outcome or a comparison, and were left out."
        schema = time_schema(panel.treatments[0].name, panel.treatments[0].arms, panel.outcome, n_given)
        return DifferencesFit(
            **fit_fields(self, schema, [overall.measure()], n_given - lost, (note,) * bool(lost)),
            group_time=pd.DataFrame(lines),
            event_study=pd.DataFrame(map(_row, by_lag.values()), pd.Index(by_lag, name="lag")).sort_index(),
        )


def _compare(change: Array, cohort: Array, untreated: Array, design: Array) -> _Tally | None:
    treated, controls = (np.flatnonzero(rows & ~np.isnan(change)) for rows in (cohort, untreated))
    if not len(treated) or len(controls) < design.shape[1] + (design.shape[1] > 1):
        return None
    known, tally = design[controls], _Tally.empty(len(change))
    inverse = np.linalg.pinv(gram := known.T @ known, rcond=1e-11, hermitian=True)
    # Outside the controls' span, as at a level that none of them has, a unit's change could only be guessed.
    treated = treated[np.abs(design[treated] @ (inverse @ gram) - design[treated]).max(axis=1) < 1e-4]
    if not len(treated):
        return None
    slopes = inverse @ (change[controls] @ known)
    tally.effects[treated], tally.counts[treated] = change[treated] - design[treated] @ slopes, 1
    # Each slope shrinks the residuals that it was fitted to. `_Tally.measure` allows only for the intercept.
    stretch = np.sqrt(max(len(controls) - 1, 1) / max(len(controls) - np.sum(inverse * gram), 1))
    residuals = stretch * (change[controls] - known @ slopes)
    tally.pulls[controls] = residuals * (known @ (inverse @ design[treated].sum(axis=0)))
    return tally


def _row(tally: _Tally) -> dict[str, float]:
    return tally.measure().as_row() | {"n": int(tally.counts.sum())}
