"""Synthetic control, and its difference-in-differences form."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from elsewise.core import plots
from elsewise.core.arrays import Array
from elsewise.core.errors import DataError, OverlapError, listing, require_choice
from elsewise.core.estimator import Method
from elsewise.core.fit import Fit
from elsewise.core.panel import PanelData
from elsewise.core.threads import parallel_map, thread_limit
from elsewise.core.times import show_time, time_schema
from elsewise.engines.scores.solver import student_measure
from elsewise.estimators.time.base import adoption, fit_fields, mark_start, require_kind
from elsewise.estimators.time.mixing import mixing_weights

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_DONORS_OR_PERIODS = 1_000
FEWEST_SPARE_DONORS = 4
MOST_PLACEBOS = 200


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class SyntheticFit(Fit):
    """``series`` has the ``actual`` and ``synthetic`` paths. ``placebos`` has the effects found on untreated units."""

    series: pd.DataFrame
    unit_weights: pd.DataFrame
    time_weights: pd.DataFrame
    placebos: Array

    def plot(self) -> "Figure":
        figure, axes = plots.new_axes()
        axes.plot(self.series.actual, color="black", label="Treated")
        axes.plot(self.series.synthetic, color=plots.BLUE, linestyle="--", label="Synthetic control")
        mark_start(axes, self.series.index[len(self.time_weights)], self.schema.outcome)
        figure.legend(loc="outside upper right", ncols=2, frameon=False)
        return figure


class _Synthesis(NamedTuple):
    effect: float
    path: Array
    units: Array
    periods: Array


@dataclass(frozen=True, kw_only=True)
class SyntheticControl(Method):
    """The effect on one unit, or a few that start together, against a weighted mix of the units never treated.

    The standard error is the size of the effects found when untreated units stand in for the treated.

    Parameters
    ----------
    differences : bool, default True
        Synthetic difference-in-differences: the mix need only run parallel to the treated, its weights are spread by a
        penalty, and earlier periods are weighted to resemble the later ones. False is the classic form, which must
        match the treated units' level.

    Assumptions
    -----------
    The mix would have gone on tracking the treated, and was not itself affected. Treated and untreated units are about
    equally noisy. The panel is complete, and only past outcomes are matched.

    References
    ----------
    Abadie, Diamond and Hainmueller (2010), JASA 105(490). Arkhangelsky et al. (2021), AER 111(12).

    Examples
    --------
    >>> from elsewise.datasets import staggered_panel
    >>> from elsewise.estimators import SyntheticControl
    >>> data = staggered_panel(n_units=30, starts=[15], share_treated=0.1, growth=0, noise=0.2)
    >>> round(SyntheticControl().fit(data).estimate().value)
    2
    """

    differences: bool = True

    def _check_settings(self) -> None:
        require_choice("differences", self.differences, [True, False])

    def fit(self, data: PanelData) -> SyntheticFit:
        panel = require_kind(self, data, PanelData)
        treated, start = self._design(panel)
        donors, n_treated, rng = panel.y[~treated], int(treated.sum()), np.random.default_rng(self.random_state)
        actual = panel.y[treated].mean(axis=0)
        if not self.differences:
            _require_within(actual[:start], donors[:, :start])

        def placebo(chosen: Array) -> float:
            stand_in, others = donors[chosen].mean(axis=0), np.delete(donors, chosen, axis=0)
            return self._synthesise(stand_in, others, start, n_treated).effect

        stand_ins = list(rng.permutation(len(donors))[:MOST_PLACEBOS, None])
        if n_treated > 1:
            stand_ins = [rng.permutation(len(donors))[:n_treated] for _ in range(MOST_PLACEBOS)]
        with thread_limit(self.n_jobs):
            found = self._synthesise(actual, donors, start, n_treated)
            placebos = np.array(parallel_map(placebo, stand_ins, "Running placebos", parallel=False))
        effect = student_measure(found.effect, float(np.sqrt(np.mean(placebos**2))), len(donors) - 1)
        schema = time_schema(panel.treatments[0].name, panel.treatments[0].arms, panel.outcome, panel.y.size)
        rank = 1 + np.sum(np.abs(placebos) >= abs(found.effect))
        note = f"Among itself and {len(placebos)} placebos, the effect ranks {rank} in size."
        return SyntheticFit(
            **fit_fields(self, schema, [effect], panel.y.size, (note,)),
            series=pd.DataFrame({"actual": actual, "synthetic": found.path}, panel.times),
            unit_weights=pd.DataFrame({"weight": found.units}, panel.units[~treated].astype(str)).sort_values(
                "weight", ascending=False
            ),
            time_weights=pd.DataFrame({"weight": found.periods}, panel.times[:start]),
            placebos=placebos,
        )

    def _design(self, panel: PanelData) -> tuple[Array, int]:
        """Which units are treated, and from when."""
        name, first = self.card.name, adoption(panel, self.card.name)
        if panel.encoder.columns:
            raise DataError(
                f"{name} matches past outcomes, and cannot honour covariates. Leave out {listing(panel.encoder.names)}."
            )
        panel.require_complete(panel.y + panel.t[:, :, 0], "the outcome and the treatment", name)
        treated = first < len(panel.times)
        if len(starts := np.unique(first[treated])) > 1:
            shown = listing(map(show_time, panel.times[starts]), 4)
            raise DataError(f"{name} needs one start, and units start at {shown}. Use DifferenceInDifferences.")
        n_donors, fewest = int(np.sum(~treated)), int(treated.sum()) + FEWEST_SPARE_DONORS
        if starts[0] < 3 or n_donors < fewest or max(n_donors, starts[0]) > MOST_DONORS_OR_PERIODS:
            raise DataError(
                f"{name} needs {fewest} to {MOST_DONORS_OR_PERIODS:,} untreated units and 3 to "
                f"{MOST_DONORS_OR_PERIODS:,} earlier periods, and has {n_donors:,} and {starts[0]:,}. "
                "Use DifferenceInDifferences."
            )
        return treated, int(starts[0])

    def _synthesise(self, actual: Array, donors: Array, start: int, n_treated: int) -> _Synthesis:
        noise = np.diff(donors[:, :start]).var(ddof=1)
        penalty = np.sqrt(n_treated * (len(actual) - start)) * noise if self.differences else 1e-12 * noise
        units = self._weights(donors[:, :start] - actual[:start], penalty)
        periods = np.zeros(start)
        if self.differences:
            periods = self._weights(donors[:, :start].T - donors[:, start:].mean(axis=1), 1e-12 * noise)
        path = units @ donors + periods @ (actual - units @ donors)[:start]
        return _Synthesis(float(np.mean((actual - path)[start:])), path, units, periods)

    def _weights(self, gaps: Array, penalty: float) -> Array:
        gaps = gaps - gaps.mean(axis=1, keepdims=True) * self.differences
        return mixing_weights(gaps, penalty * gaps.shape[1])


def _require_within(actual: Array, donors: Array) -> None:
    if np.mean((actual > donors.max(axis=0)) | (actual < donors.min(axis=0))) > 0.5:
        raise OverlapError(
            "Before the start, the treated mostly lie outside the range of the untreated units, so no mix can match "
            "their level. Set differences to True."
        )
