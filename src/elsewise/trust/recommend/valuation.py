"""Several estimates of one quantity, from feedback that was selected."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import pandas as pd

from elsewise.core import plots
from elsewise.core.results import Measure
from elsewise.core.terminal import Printable

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Valuation(Printable):
    """``estimates`` of the ``quantity``, by method. ``mean_weight`` is near 1 when the propensities are right."""

    quantity: str
    estimates: dict[str, Measure]
    n: int
    effective_sample_size: float
    mean_weight: float
    largest_weight: float
    notes: tuple[str, ...]

    def estimate(self) -> Measure:
        """The one to go by: the doubly robust estimate."""
        return self.estimates["doubly_robust"]

    def summary(self) -> pd.DataFrame:
        rows = [found.as_row("value") for found in self.estimates.values()]
        return pd.DataFrame(rows, pd.Index(self.estimates, name="method"))

    def plot(self) -> "Figure":
        return plots.interval_plot(self.estimates, self.quantity)

    def __repr__(self) -> str:
        table = self.summary().to_string(float_format=self.estimate().show, na_rep="", index_names=False)
        weights = (
            f"{self.n:,} rows count as {self.effective_sample_size:,.0f}. The mean weight is {self.mean_weight:.3g}, "
            f"and the largest {self.largest_weight:,.3g}."
        )
        return "\n".join([f"{self.quantity}: {self.estimate().in_words()}", table, weights, *self.notes])


def weights_are_off(mean_weight: Measure) -> bool:
    """Whether their mean is further from 1 than chance or rounding explains."""
    return abs(mean_weight.value - 1) > max(4 * (mean_weight.se or 0), 0.01)


def without_ips(estimates: dict[str, Measure], notes: list[str]) -> None:
    del estimates["ips"]
    notes.append("IPS is left out: the mean weight should be 1, so the propensities are off, at least in scale.")
