"""`Audit`: what an audit found, in tables, words and pictures."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from elsewise.core import plots
from elsewise.core.arrays import Label
from elsewise.core.results import Measure
from elsewise.core.terminal import Printable
from elsewise.trust.fairness.proxies import TOGETHER

if TYPE_CHECKING:
    from matplotlib.figure import Figure

RATES = {
    "rate": "Rate of yes",
    "true_positive_rate": "True-positive rate",
    "false_positive_rate": "False-positive rate",
}
MEANINGS = {
    "parity": "the rate of yes",
    "equal opportunity": "the rate of yes where the outcome was yes",
    "equalised odds": "either error rate",
}
# A column is named as a proxy when its AUC is surely above this. A coin has 0.5.
LEAST_PROXY = 0.55
MOST_GROUPS_TOLD = 3


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Audit(Printable):
    """The result of `audit`. A table is None if what it needs was not given, and ``notes`` say what was left out.

    ``groups`` has each group's rates, and ``gaps`` the widest gap for each notion. ``differences``, ``proxies`` and
    ``decomposition`` compare each group with the ``reference``. ``counterfactual`` moves each group to it, and back.
    """

    sensitive: str
    decision: str
    outcome: str | None
    reference: Label
    binary: bool
    groups: pd.DataFrame
    gaps: pd.DataFrame
    differences: pd.DataFrame
    proxies: pd.DataFrame | None
    counterfactual: pd.DataFrame | None
    decomposition: pd.DataFrame | None
    confounders: tuple[str, ...]
    mediators: tuple[str, ...]
    notes: tuple[str, ...]
    random_state: int

    def amount(self, value: float, low: float | None = None, high: float | None = None, *, unit: str = "") -> str:
        """A rate or a gap as people read it: in percent if decisions are yes or no."""
        if np.isnan(value):
            return "undefined"
        shown = [f"{100 * v:.1f}" if self.binary else f"{v:,.4g}" for v in (value, low, high) if v is not None]
        return shown[0] + unit * self.binary + (f" ({shown[1]} to {shown[2]})" if shown[1:] else "")

    def in_words(self) -> dict[str, list[str]]:
        """Sentences, under the name of the table that they tell of."""
        return {
            "gaps": [self._gap(line) for line in self.gaps.itertuples()],
            "differences": [
                self._difference(*each) for each in self._largest(self.differences) if len(self.groups) > 2
            ],
            "proxies": [self._proxy(*each) for each in self._largest(self.proxies)],
            "counterfactual": [self._switch(line) for line in self._switches()],
            "decomposition": [self._split(*each) for each in self._largest(self.decomposition)],
        }

    def plot(self) -> "Figure":
        """Each group's rates, with their intervals."""
        names = [name for name in RATES if name in self.groups]
        figure, axes = plots.new_axes(1.4 + 0.18 * len(self.groups) * (1 + len(names) / 2))
        heights = plots.label_rows(axes, self.groups.index)
        for number, (name, colour) in enumerate(zip(names, (plots.BLUE, plots.ORANGE, plots.GREY), strict=False)):
            level = heights + 0.22 * ((len(names) - 1) / 2 - number)
            axes.hlines(level, self.groups[f"{name}_low"], self.groups[f"{name}_high"], color=colour)
            axes.plot(self.groups[name], level, "osD"[number], color=colour, label=RATES[name])
        axes.set_xlabel(f"{'Share with a yes for' if self.binary else 'Mean of'} {plots.plain(self.decision)}")
        if self.binary:
            axes.xaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
        if len(names) > 1:
            figure.legend(loc="outside upper right", ncols=3, frameon=False)
        return figure

    def plot_decomposition(self) -> "Figure":
        """The parts of the largest groups' disparities."""
        parts = {
            f"{plots.plain(group, 20)}: {line.Index}": Measure(line.value, line.se, (line.low, line.high))
            for group, table in self._largest(self.decomposition)
            for line in table.itertuples()
        }
        return plots.interval_plot(parts, f"Gap in {self.decision}, against {self.reference}")

    def __repr__(self) -> str:
        shown = [name for name in ("n", *RATES, "accuracy") if name in self.groups]
        table = self.groups[shown].to_string(float_format="{:.3f}".format, na_rep="undefined", index_names=False)
        paragraphs = ["\n".join(sentences) for sentences in (*self.in_words().values(), self.notes) if sentences]
        heading = f"Audit of {self.decision} by {self.sensitive}, in {self.groups.n.sum():,} rows (95% intervals)"
        return "\n\n".join([heading, table, *paragraphs])

    def _largest(self, table: pd.DataFrame | None) -> list[tuple[Label, pd.DataFrame]]:
        if table is None:
            return []
        sizes = self.groups.n[self.groups.index.isin(table.index.get_level_values(0))]
        return [(group, table.xs(group)) for group in sizes.nlargest(MOST_GROUPS_TOLD).index]

    def _switches(self) -> list[Any]:
        others = [group for group, _ in self._largest(self.differences)]
        pairs = [(group, self.reference) for group in others] + [(self.reference, others[0])] * (len(others) == 1)
        return [] if self.counterfactual is None else list(self.counterfactual.loc[pairs].itertuples())

    def _difference(self, group: Label, table: pd.DataFrame) -> str:
        told = [
            f"{self.amount(*table.loc[name], unit=' points')} in the {title.lower() if self.binary else 'mean'}"
            for name, title in RATES.items()
            if name in table.index
        ]
        return f"{group} minus {self.reference}: {'; '.join(told)}."

    def _gap(self, line: Any) -> str:
        notion, what = line.Index.capitalize(), MEANINGS[line.Index] if self.binary else f"the mean of {self.decision}"
        if np.isnan(line.gap):
            return f"{notion}: undefined, because fewer than two groups have the rows that it needs."
        verdict = "That is more than chance." if line.low > 0 else "Chance could explain that."
        size = self.amount(line.gap, line.low, line.high, unit=" points")
        return f"{notion}: the widest gap in {what} is {size}, {line.highest} above {line.lowest}. {verdict}"

    def _proxy(self, group: Label, table: pd.DataFrame) -> str:
        together, alone = table.loc[TOGETHER], table.drop(TOGETHER)
        found = f"{group} from {self.reference}: AUC {together.auc:.2f} ({together.low:.2f} to {together.high:.2f})"
        if table.low.max() <= LEAST_PROXY:
            return f"The other columns show no clear power to tell {found}."
        named = ", ".join(f"{name} ({auc:.2f})" for name, auc in alone.auc[alone.low > LEAST_PROXY].head(3).items())
        warning = f"Leaving {self.sensitive} out would not hide it. The other columns tell {found}."
        return warning + f" Strongest alone: {named}." * bool(named)

    def _switch(self, line: Any) -> str:
        flips = "" if np.isnan(line.flipped) else f", and {line.flipped:.1%} of decisions would flip"
        return (
            f"Under the graph, had the rows of {line.Index[0]} been {line.Index[1]}, their result would move by "
            f"{self.amount(line.unfairness, unit=' points')} a row (net {self.amount(line.mean_change)}){flips}."
        )

    def _split(self, group: Label, table: pd.DataFrame) -> str:
        parts = {
            line.Index: self.amount(line.value, line.low, line.high, unit=" points") for line in table.itertuples()
        }
        routes = {"indirect": self.mediators, "spurious": self.confounders}
        told = [f"{parts[part]} {part}, through {', '.join(names)}" for part, names in routes.items() if names]
        return (
            f"{group} minus {self.reference} is {parts['total']}: "
            + "; ".join([f"{parts['direct']} direct", *told])
            + "."
        )
