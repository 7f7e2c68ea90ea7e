"""Results: plain values that compute nothing."""

import math
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from elsewise.core.arrays import Array, Label
from elsewise.core.storage import Stored

POPULATIONS = {
    "ate": "all rows",
    "att": "the treated rows",
    "atc": "the control rows",
    "ato": "the overlap population (rows that could well have had either arm)",
    "target": "the target population",
    "late": "the compliers (rows whose treatment follows the instrument)",
}


@dataclass(frozen=True)
class Measure(Stored):
    """A number and its 95% interval. The last three fields are None where no valid interval exists."""

    value: float
    se: float | None = None
    interval: tuple[float, float] | None = None
    p_value: float | None = None

    @property
    def low(self) -> float | None:
        return self.interval[0] if self.interval else None

    @property
    def high(self) -> float | None:
        return self.interval[1] if self.interval else None

    def as_row(self, name: str = "effect") -> dict[str, float]:
        """For a table, with NaN where there is no interval."""
        parts = {name: self.value, "se": self.se, "low": self.low, "high": self.high}
        return {key: math.nan if part is None else part for key, part in parts.items()}

    def show(self, value: float) -> str:
        """A number on this measure's scale, with the digits that its precision earns."""
        size = self.se or abs(self.value) / 10 or 1
        decimals = 1 - math.floor(math.log10(size))
        return f"{value:.4g}" if abs(decimals) > 8 else f"{value:,.{max(decimals, 0)}f}"

    def in_words(self) -> str:
        if self.interval is None:
            return f"{self.show(self.value)} (no interval)"
        return f"{self.show(self.value)} (95% interval {' to '.join(map(self.show, self.interval))})"


@dataclass(frozen=True, kw_only=True, repr=False)
class Estimate(Measure):
    """One average effect: of ``treated`` against ``control``, or per unit of a dose, where both are None.

    ``estimand`` names the population, ``n`` counts the rows used, and ``uncertainty`` says how the interval was made.
    """

    estimand: str
    treated: Label | None
    control: Label | None
    n: int
    uncertainty: str
    notes: tuple[str, ...] = ()

    @property
    def contrast(self) -> str:
        return "per unit" if self.treated is None else f"{self.treated} vs {self.control}"

    def to_dict(self) -> dict[str, Any]:
        names = ["treated", "control", "estimand", "value", "se", "low", "high", "p_value", "n", "uncertainty"]
        return {name: getattr(self, name) for name in names}

    def __repr__(self) -> str:
        headline = f"{self.estimand.upper()}, {self.contrast}: {self.in_words()}, n = {self.n:,}"
        return "\n  ".join([headline, *self.notes])


@dataclass(frozen=True)
class Comparability(Stored):
    """How alike two arms are. ``effective_sizes`` and ``sizes`` are (treated, control)."""

    balance: pd.DataFrame
    sizes: tuple[int, int]
    effective_sizes: tuple[float, float]


@dataclass(frozen=True)
class Overlap(Stored):
    """The share of a population without support, and each arm's histogram (treated, control) of propensities."""

    unsupported: float
    histograms: Array


@dataclass(frozen=True)
class Contrast(Stored):
    """All that is known of one arm against the control. Where the data cannot tell, ``refusal`` says why.

    ``risks`` holds ``risk_treated``, ``risk_control``, ``risk_ratio`` and ``odds_ratio`` for a binary outcome.
    """

    estimate: Estimate | None = None
    risks: dict[str, Measure] = field(default_factory=dict)
    comparability: Comparability | None = None
    overlap: Overlap | None = None
    refusal: str | None = None


@dataclass(frozen=True)
class RowEffects(Stored):
    """Per-row effects and optional bounds. Column ``code - 1`` compares that arm with the control."""

    effect: Array
    low: Array | None = None
    high: Array | None = None
