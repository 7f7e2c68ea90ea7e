"""The effect of one change on one series, by a Bayesian structural time series."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from elsewise.core import plots
from elsewise.core.arrays import Array
from elsewise.core.errors import DataError, require_between, require_choice, require_count
from elsewise.core.estimator import Method
from elsewise.core.fit import Fit
from elsewise.core.results import Measure
from elsewise.core.series import FEWEST_BEFORE, SeriesData
from elsewise.core.threads import thread_limit
from elsewise.core.times import require_regular, show_time, time_schema
from elsewise.estimators.time.base import fit_fields, mark_start, require_kind
from elsewise.estimators.time.forecast import forecast

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_SEASONS = 60
MOST_CONTROLS = 500
MOST_VALUES_DRAWN = 40_000_000
PLACEBO_DRAWS = 400


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ImpactFit(Fit):
    """``estimate()`` is the mean effect per period from the start, and ``relative`` its share of the forecast.

    ``series`` has each period's ``actual`` and ``predicted`` value and the ``effect`` and ``cumulative`` effect,
    with 95% bounds. ``controls`` has each one's chance of ``inclusion`` and mean ``slope``. ``placebo`` is the effect
    found in the last periods before the start, where there should be none. ``relative`` is None unless the forecast
    total is surely positive.
    """

    cumulative: Measure
    relative: Measure | None
    placebo: Measure | None
    series: pd.DataFrame
    controls: pd.DataFrame
    n_before: int

    def in_words(self) -> list[str]:
        average, outcome, start = self.estimate(), self.schema.outcome, show_time(self.series.index[self.n_before])
        verdict = ("rose" if average.value > 0 else "fell") if _is_clear(average) else "did not clearly change"
        share = (
            f", or {self.relative.value:+.1%} ({self.relative.low:+.1%} to {self.relative.high:+.1%})"
            if self.relative
            else ""
        )
        words = [
            f"From {start}, {outcome} {verdict}: the effect is {average.in_words()} per period.",
            f"The p-value is {average.p_value:.2g}. In total that is {self.cumulative.in_words()}{share}.",
        ]
        if self.placebo is None:
            return [*words, "There are too few earlier periods for a placebo check."]
        found = (
            "an effect, so the forecast should not be trusted" if _is_clear(self.placebo) else "no effect, as it should"
        )
        return [*words, f"A placebo start, before the real one, showed {found}: {self.placebo.in_words()}."]

    def plot(self) -> "Figure":
        """The series with its forecast, the gap between them, and that gap's running total."""
        figure, first = plots.new_axes(6.2, 7.5)
        first.remove()
        panels = figure.subplots(3, sharex=True)
        names = {"predicted": self.schema.outcome, "effect": "Effect", "cumulative": "Cumulative effect"}
        for axes, (column, label) in zip(panels, names.items(), strict=True):
            times, bounds = self.series.index, (self.series[f"{column}_{end}"] for end in ("low", "high"))
            axes.fill_between(times, *bounds, color=plots.BLUE, alpha=0.18, linewidth=0)
            axes.plot(times, self.series[column], color=plots.BLUE, linewidth=1, label="Forecast without the change")
            mark_start(axes, times[self.n_before], label)
        panels[0].plot(times, self.series.actual, color="black", linewidth=1, label="Actual")
        for axes in panels[1:]:
            axes.axhline(0, color=plots.GREY, linewidth=0.8)
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper right", ncols=2, frameon=False)
        return figure

    def __repr__(self) -> str:
        return "\n".join([*self.in_words(), *self.schema.notes])


@dataclass(frozen=True, kw_only=True)
class StructuralTimeSeries(Method):
    """Forecast what a series would have done, from a drifting level and the controls that earn their place.

    The model is CausalImpact's, with spike-and-slab slopes. Its priors are scaled to the noise, and its Gibbs sampler
    sums the states out, so that draws are nearly independent. Nothing after the start is used in fitting.

    Parameters
    ----------
    trend : bool, default False
        Give the level a slope, which may drift too.
    seasons : int, default 1
        Periods in a cycle, up to 60: 7 for days of the week, or 12 for months.
    n_draws : int, default 2000

    Assumptions
    -----------
    The change left the controls alone, and but for it their link with the outcome would have held. Nothing else changed
    at the same time. The periods are evenly spaced.

    References
    ----------
    Brodersen, Gallusser, Koehler, Remy and Scott (2015), Annals of Applied Statistics 9(1).

    Examples
    --------
    >>> import numpy as np, pandas as pd, elsewise as ew
    >>> from elsewise.estimators import StructuralTimeSeries
    >>> steps, noise = np.random.default_rng(0).normal(size=(2, 100))
    >>> frame = pd.DataFrame({"week": range(100), "rival": steps.cumsum()})
    >>> frame["sales"] = 1.2 * frame.rival + 10 * (frame.week >= 70) + noise / 2
    >>> data = ew.SeriesData(frame, time="week", outcome="sales", start=70, controls=["rival"])
    >>> round(StructuralTimeSeries().fit(data).estimate().value)
    10
    """

    trend: bool = False
    seasons: int = 1
    n_draws: int = 2000

    def _check_settings(self) -> None:
        require_choice("trend", self.trend, [True, False])
        require_count("seasons", self.seasons)
        require_between("seasons", self.seasons, 1, MOST_SEASONS)
        require_count("n_draws", self.n_draws, 100)

    def fit(self, data: SeriesData) -> ImpactFit:
        data = require_kind(self, data, SeriesData)
        require_regular(data.times, self.card.name)
        # Most of a fit is spent drawing normals, which this generator does fastest.
        y, n, rng = data.y, data.n_before, np.random.Generator(np.random.SFC64(self.random_state))
        self._require_size(data)
        early, placebo = n - min(len(y) - n, n // 3), None
        with thread_limit(self.n_jobs):
            found = forecast(y[:n], data.x, self.trend, self.seasons, self.n_draws, rng)
            if self._can_learn(y[:early]) and not np.isnan(y[early:n]).all():
                trial = forecast(y[:early], data.x[:n], self.trend, self.seasons, min(self.n_draws, PLACEBO_DRAWS), rng)
                placebo = _from_draws(np.nanmean(y[early:n] - trial.paths, axis=1))
        effects, seen = y[n:] - found.paths, ~np.isnan(y[n:])
        running, expected = np.nancumsum(effects, axis=1), found.paths[:, seen].sum(axis=1)
        past = found.fitted + np.outer([0, -1.96, 1.96], found.fitted_sd)
        predicted, cumulative = np.hstack([past, _bands(found.paths)]), np.hstack([np.zeros((3, n)), _bands(running)])
        bands = {"predicted": predicted, "effect": (y - predicted)[[0, 2, 1]], "cumulative": cumulative}
        columns = {
            name + end: line
            for name, lines in bands.items()
            for end, line in zip(("", "_low", "_high"), lines, strict=True)
        }
        schema = time_schema("the change", ("before", "after"), data.outcome, len(y), data.notes)
        return ImpactFit(
            **fit_fields(self, schema, [_from_draws(running[:, -1] / seen.sum())], int(np.sum(~np.isnan(y)))),
            cumulative=_from_draws(running[:, -1]),
            relative=_from_draws(running[:, -1] / expected) if expected.min() > 0 else None,
            placebo=placebo,
            series=pd.DataFrame({"actual": y} | columns, data.times),
            controls=pd.DataFrame(
                {"inclusion": np.mean(found.slopes != 0, axis=0), "slope": found.slopes.mean(axis=0)},
                list(data.controls),
            ),
            n_before=n,
        )

    def _require_size(self, data: SeriesData) -> None:
        name, n_later = self.card.name, len(data.y) - data.n_before
        if not self._can_learn(data.y[: data.n_before]):
            raise DataError(
                f"{name} needs {self._fewest_before} values of {data.outcome!r} before the start, not all alike. Give "
                "more history, or fewer seasons."
            )
        if len(data.controls) > MOST_CONTROLS:
            raise DataError(
                f"{name} takes at most {MOST_CONTROLS} controls, and has {len(data.controls):,}. Name fewer, or use "
                "SyntheticControl."
            )
        if n_later * self.n_draws > MOST_VALUES_DRAWN:
            raise DataError(
                f"With {self.n_draws:,} draws, {name} forecasts at most {MOST_VALUES_DRAWN // self.n_draws:,} periods, "
                f"and {n_later:,} follow the start. Lower n_draws, or add the rows up into longer periods."
            )

    @property
    def _fewest_before(self) -> int:
        return max(2 * self.seasons, FEWEST_BEFORE + self.seasons - 1)

    def _can_learn(self, past: Array) -> bool:
        seen = past[~np.isnan(past)]
        return len(seen) >= self._fewest_before and bool(np.ptp(seen))


def _from_draws(draws: Array) -> Measure:
    """The interval's ends are the very draws at which the p-value crosses 0.05, so that the two always agree."""
    value, low, high = _bands(draws[:, None])[:, 0].tolist()
    p_value = 2 * (1 + min(np.sum(draws <= 0), np.sum(draws >= 0))) / (len(draws) + 1)
    return Measure(value, float(draws.std()), (low, high), float(min(p_value, 1)))


def _bands(paths: Array) -> Array:
    ordered, rank = np.sort(paths.T), (len(paths) + 1) // 40
    return np.array([paths.mean(axis=0), ordered[:, rank - 1], ordered[:, -rank]])


def _is_clear(found: Measure) -> bool:
    return found.p_value is not None and found.p_value <= 0.05
