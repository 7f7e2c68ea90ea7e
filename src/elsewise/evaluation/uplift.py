"""How well a score ranks rows by their effect."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from elsewise.core import plots
from elsewise.core.arrays import Array, Label
from elsewise.core.data import CausalData
from elsewise.core.errors import DataError, require_choice
from elsewise.core.terminal import Printable
from elsewise.core.threads import thread_limit
from elsewise.engines.scores.solver import Solution, measure, solve
from elsewise.evaluation.terms import EffectTerms

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SHARES = np.arange(1, 51) / 50


@dataclass(frozen=True, repr=False, eq=False)
class Qini(Printable):
    """``curves`` has, for each model and top ``share`` treated, the ``gain`` per row of the whole population with its
    pointwise band, and the ``uplift``: the average effect in that top share.
    """

    table: pd.DataFrame
    curves: pd.DataFrame

    def summary(self) -> pd.DataFrame:
        """Per model, ``qini``: the area between its gain curve and that of a random order, in the outcome's units."""
        return self.table.copy()

    def plot(self, kind: str = "gain") -> "Figure":
        """The Qini curves (``kind="gain"``) or the uplift curves (``kind="uplift"``), with 95% bands."""
        require_choice("kind", kind, ["gain", "uplift"])
        figure, axes = plots.new_axes(3.6)
        lines = []
        for _, curve in self.curves.groupby("model", sort=False):
            per = curve.share if kind == "uplift" else 1
            lines += axes.plot(curve.share, curve.gain / per)
            axes.fill_between(curve.share, curve.low / per, curve.high / per, alpha=0.15, color=lines[-1].get_color())
        average = self.curves.gain.iloc[-1]
        lines += axes.plot([0, 1], [average * (kind == "uplift"), average], color=plots.GREY, linestyle="--")
        axes.legend(lines, [*map(plots.plain, self.table.index), "Random order"], frameon=False)
        axes.set_xlabel("Share treated, highest scores first")
        axes.set_ylabel("Gain per row of the population" if kind == "gain" else "Average effect among those treated")
        return figure

    def __repr__(self) -> str:
        return self.table.to_string(float_format="{:.4g}".format)


def qini(
    data: CausalData, scores: Any, arm: Label | None = None, *, random_state: int = 0, n_jobs: int | None = None
) -> Qini:
    """Qini and uplift curves, adjusted for confounding. Rows with tied scores are treated in equal part.

    ``scores`` has a column per model (or is one Series), on the table's index, with the highest score for the row to
    treat first. Only rows that have every score are used, so scores for a held-out part of the table will do.

    Assumptions
    -----------
    Those of `AIPW`. No row's score was learned from its own outcome. ``fit.effects()`` without rows is safe for
    `AutoEffect`, the forests and the meta-learners. `BART`, `BCF`, `GaussianProcess` and `CausalTree` have seen those
    outcomes: fit them on one part of the table, and score the other.

    Examples
    --------
    >>> from elsewise.datasets import wager_athey
    >>> simulated = wager_athey("both")
    >>> table = qini(simulated.data(), {"truth": simulated.truth.effect, "constant": [1] * 2000}).summary()
    >>> table.qini.round(1).abs().to_dict()
    {'truth': 0.3, 'constant': 0.0}
    """
    named = scores if isinstance(scores, pd.DataFrame | dict) else {getattr(scores, "name", None) or "score": scores}
    with thread_limit(n_jobs):
        terms = EffectTerms.of(data, arm, random_state, "A Qini curve")
    sample = terms.sample
    columns = {name: sample.align(values, f"the score {name!r}") for name, values in named.items()}
    used = np.isfinite(sum(columns.values(), np.zeros(len(sample)))) & bool(columns)
    if terms.group(used) is None:
        raise DataError(f"Only {used.sum():,} rows have every score, and each arm needs 10. Score more rows.")
    w, cluster = sample.w[used], pd.factorize(sample.cluster[used])[0]
    numerator, denominator = terms.numerator[used], terms.denominator[used]
    average = solve(numerator, denominator, w)
    mass = w * denominator / (w @ denominator)
    # Each row's departure from the average effect. These sum to 0, so a random order earns nothing.
    excess = average.influence
    lines, curves = [], []
    for name, values in columns.items():
        tie = np.unique(-values[used], return_inverse=True)[1]
        tie_mass, tie_excess = np.bincount(tie, mass), np.bincount(tie, excess)
        above, gained = np.cumsum(tie_mass) - tie_mass, np.cumsum(tie_excess) - tie_excess / 2
        height = (0.5 - above - tie_mass / 2)[tie]
        area = float(excess @ height)
        # A row also moves the others' ranks, which is the second term.
        found = measure(Solution(area, excess * height + mass * (gained[tie] - 2 * area)), cluster)
        lines.append(
            found.as_row("qini") | {"p_value": found.p_value, "estimand": terms.estimand, "n": int(used.sum())}
        )
        for share in SHARES:
            treated = np.clip((share - above) / np.maximum(tie_mass, 1e-300), 0, 1)[tie]
            point = measure(_gain(excess, mass, treated, share, average), cluster)
            curves.append({"model": name, "share": share, **point.as_row("gain"), "uplift": point.value / share})
    return Qini(pd.DataFrame(lines, pd.Index(list(columns), name="model")), pd.DataFrame(curves))


def _gain(excess: Array, mass: Array, treated: Array, share: float, average: Solution) -> Solution:
    beyond_random = float(excess @ treated)
    return Solution(beyond_random + share * average.value, excess * treated - mass * beyond_random)
