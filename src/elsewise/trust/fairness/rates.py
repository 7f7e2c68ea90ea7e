"""Each group's rates, and the gaps between them, with intervals."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import ndtri, stdtrit

from elsewise.core.arrays import Array

# The rates whose widest gap is each notion's measure.
NOTIONS = {
    "parity": ["rate"],
    "equal opportunity": ["true_positive_rate"],
    "equalised odds": ["true_positive_rate", "false_positive_rate"],
}


@dataclass(frozen=True)
class Means:
    """Each group's size, mean and variance. An empty group has NaN."""

    n: Array
    mean: Array
    variance: Array
    binary: bool

    @classmethod
    def of(cls, values: Array, group: Array, n_groups: int, binary: bool) -> "Means":
        found = pd.Series(values).groupby(group).agg(["size", "mean", "var"]).reindex(range(n_groups))
        return cls(found["size"].fillna(0).to_numpy(), found["mean"].to_numpy(), found["var"].to_numpy(), binary)

    def bounds(self, comparisons: int = 1) -> tuple[Array, Array]:
        """Wilson's interval for a share, and Student's for a mean, widened for so many ``comparisons``."""
        level, n = 1 - 0.025 / comparisons, np.where(self.n > 0, self.n, np.nan)
        if not self.binary:
            reach = np.where(n == 1, np.inf, stdtrit(n - 1, level) * np.sqrt(self.variance / n))
            return self.mean - reach, self.mean + reach
        pull = ndtri(level) ** 2 / n
        centre, reach = self.mean + pull / 2, np.sqrt(pull * self.mean * (1 - self.mean) + pull**2 / 4)
        return ((centre - reach) / (1 + pull)).clip(0, 1), ((centre + reach) / (1 + pull)).clip(0, 1)

    def differences(self, comparisons: int) -> Array:
        """Every group minus every other: the value, and Newcombe's lower and upper bound."""
        low, high = self.bounds(comparisons)
        down, up, gap = self.mean - low, high - self.mean, self.mean[:, None] - self.mean
        found = np.array([gap, gap - np.hypot(down[:, None], up), gap + np.hypot(up[:, None], down)])
        return np.where(np.eye(len(gap), dtype=bool), np.nan, found)


def group_means(decision: Array, outcome: Array | None, group: Array, n_groups: int, binary: bool) -> dict[str, Means]:
    found = {"rate": Means.of(decision, group, n_groups, binary)}
    if outcome is not None:
        for name, values, rows in [
            ("true_positive_rate", decision, outcome == 1),
            ("false_positive_rate", decision, outcome == 0),
            ("accuracy", (decision == outcome) * 1.0, ~np.isnan(outcome)),
        ]:
            found[name] = Means.of(values[rows], group[rows], n_groups, True)
    return found


def group_table(means: dict[str, Means], labels: pd.Index) -> pd.DataFrame:
    columns = {"n": means["rate"].n.astype(int)}
    for name, each in means.items():
        columns |= dict(zip([name, f"{name}_low", f"{name}_high"], [each.mean, *each.bounds()], strict=True))
    return pd.DataFrame(columns, labels)


def difference_table(means: dict[str, Means], labels: pd.Index, reference: int) -> pd.DataFrame:
    lines = {
        (label, name): each.differences(1)[:, code, reference]
        for code, label in enumerate(labels)
        for name, each in means.items()
        if code != reference
    }
    index = pd.MultiIndex.from_tuples(lines, names=["group", "measure"])
    return pd.DataFrame(list(lines.values()), index, ["value", "low", "high"])


def gap_table(means: dict[str, Means], labels: pd.Index) -> pd.DataFrame:
    """The widest gap for each notion. Its interval holds for all pairs at once, since the data pick the pair."""
    lines = {}
    for notion, names in NOTIONS.items():
        if names[0] not in means:
            continue
        counts = [int((means[name].n > 0).sum()) for name in names]
        if min(counts) < 2:
            lines[notion] = (np.nan, np.nan, np.nan, None, None)
            continue
        comparisons = sum(count * (count - 1) // 2 for count in counts)
        gap, low, high = np.stack([means[name].differences(comparisons) for name in names], axis=1)
        _, highest, lowest = np.unravel_index(np.nanargmax(gap), gap.shape)
        lines[notion] = (np.nanmax(gap), max(np.nanmax(low), 0.0), np.nanmax(high), labels[highest], labels[lowest])
    columns = ["gap", "low", "high", "highest", "lowest"]
    return pd.DataFrame.from_dict(lines, orient="index", columns=columns).rename_axis("notion")
