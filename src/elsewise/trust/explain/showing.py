"""Counterfactuals as lists of changes, in a table, in words and in a picture."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from elsewise.core import plots
from elsewise.core.arrays import Array
from elsewise.trust.explain.space import Space

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def changes(space: Space, before: Array, after: Array, index: pd.Index) -> pd.DataFrame:
    line, feature = np.nonzero(gaps := space.gaps(before, after))
    owners = pd.factorize(index)[0]
    cells = {
        "option": pd.Series(owners).groupby(owners).cumcount().to_numpy()[line] + 1,
        "feature": [space.names[j] for j in feature],
        "before": space.decode(before).astype(object).to_numpy()[line, feature],
        "after": space.decode(after).astype(object).to_numpy()[line, feature],
        "size": gaps[line, feature],
    }
    return pd.DataFrame(cells, index[line])


def in_words(change: Any) -> str:
    before, after = ("missing" if pd.isna(v) else f"{v:.8g}" if isinstance(v, float) else v for v in change[3:5])
    return f"{change.feature} from {before} to {after}"


def plot(table: pd.DataFrame) -> "Figure":
    shown = table.head(plots.MOST_TERMS_DRAWN)
    options = pd.Series([f"Row {change.Index}, option {change.option}" for change in shown.itertuples()], dtype=object)
    first = options != options.shift()
    figure, axes = plots.new_axes(1.0 + 0.28 * len(shown), 7.5)
    heights = plots.label_rows(axes, options.where(first, ""))
    bars = axes.barh(heights, shown["size"], color=np.where(first.cumsum() % 2, plots.BLUE, plots.ORANGE))
    axes.bar_label(bars, [plots.plain(in_words(change), 60) for change in shown.itertuples()], padding=4, fontsize=9)
    axes.tick_params(left=False)
    axes.set_xlim(0, 2.6 * shown["size"].to_numpy().max(initial=0.1))
    axes.set_xlabel("Size of the change: median absolute deviations, or 1 for a category")
    return figure
