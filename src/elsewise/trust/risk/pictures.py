"""The pictures of a risk model."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from elsewise.core import plots

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_LEVELS_DRAWN = 12


def response_curves(curves: Mapping[str, pd.DataFrame], best: pd.DataFrame) -> "Figure":
    from matplotlib.figure import Figure

    across, down = min(len(curves), 3), -(-len(curves) // 3)
    figure = Figure(figsize=(3.2 * across + 0.5, 2.8 * down + 0.3), layout="constrained")
    panels = figure.subplots(down, across, sharey=True, squeeze=False)
    for axes, (name, curve) in zip(panels.flat, curves.items(), strict=False):
        if curve.value.dtype.kind == "f":
            places = curve.value
            axes.plot(places, curve.risk, ".-", color=plots.BLUE)
            axes.locator_params("x", nbins=4)
        else:
            spaced = np.unique(np.linspace(0, len(curve) - 1, MOST_LEVELS_DRAWN).astype(int))
            curve = curve.sort_values("risk", kind="stable").iloc[spaced].reset_index(drop=True)
            places = curve.index
            axes.plot(places, curve.risk, "o", color=plots.BLUE)
            axes.set_xticks(places, [plots.plain(level, 14) for level in curve.value], rotation=45, ha="right")
            axes.set_xlim(-0.5, len(curve) - 0.5)
        chosen = (curve.value == best.value[name]).to_numpy()
        (mark,) = axes.plot(places[chosen], curve.risk[chosen], "*", color=plots.ORANGE, markersize=12)
        axes.set_xlabel(plots.plain(name, 30))
        axes.spines[["top", "right"]].set_visible(False)
    for axes in panels.flat[len(curves) :]:
        axes.set_visible(False)
    figure.supylabel("Average risk if everyone had this value", fontsize=10)
    figure.legend([mark], ["Best value"], loc="outside upper right", frameon=False)
    return figure


def importance(sizes: pd.Series) -> "Figure":
    shown = sizes.head(plots.MOST_TERMS_DRAWN)
    figure, axes = plots.new_axes(1.0 + 0.25 * len(shown))
    axes.barh(plots.label_rows(axes, shown.index), shown, color=plots.BLUE)
    axes.set_xlabel("Mean size of the attribution, in risk")
    return figure


def explanation(lines: pd.DataFrame) -> "Figure":
    figure, axes = plots.new_axes(1.4 + 0.35 * len(lines))
    values = [f"{value:.6g}" if isinstance(value, float) else value for value in lines.value]
    heights = plots.label_rows(axes, [f"{name} = {value}" for name, value in zip(lines.feature, values, strict=True)])
    axes.barh(heights, lines.attribution, 0.6, color=plots.BLUE, label="This row")
    axes.plot(lines.mean_positive, heights, "D", color=plots.ORANGE, label="Positive cases")
    axes.plot(lines.mean_negative, heights, "o", color=plots.GREY, markerfacecolor="white", label="Negative cases")
    axes.axvline(0, color=plots.GREY, linewidth=0.8)
    axes.locator_params("x", nbins=5)
    axes.set_xlabel("Risk added by the value, against the average")
    figure.legend(loc="outside upper right", ncols=3, frameon=False)
    return figure
