"""The pictures that fits and reports share. Figures are made without pyplot, so they need no display."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from elsewise.core.results import Measure, Overlap
from elsewise.core.terminal import printable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

BLUE, ORANGE, GREY = "#1f5fa8", "#d1701c", "#7a828c"
MOST_TERMS_DRAWN = 25


def plain(text: object, width: int = 40) -> str:
    """Users' text as a label: shortened, and never read as mathematics."""
    text = printable(" ".join(str(text).split()))
    # A legend leaves out a label that starts with an underscore, unless a space of no width comes first.
    text = "\u200b" * text.startswith("_") + text
    return (text if len(text) <= width else text[: width - 1] + "…").replace("$", r"\$")


def new_axes(height: float = 3.2, width: float = 6.2) -> tuple["Figure", Any]:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(width, height), layout="constrained")
    axes = figure.subplots()
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def label_rows(axes: Any, labels: Any) -> Any:
    """Name the rows of a dot plot from the top down, and return their heights."""
    heights = np.arange(len(labels))[::-1]
    axes.set_yticks(heights, [plain(label, 34) for label in labels])
    axes.set_ylim(-0.7, len(labels) - 0.3)
    return heights


def interval_plot(measures: Mapping[str, Measure], label: str) -> "Figure":
    figure, axes = new_axes(1.1 + 0.35 * len(measures))
    for height, measure in zip(label_rows(axes, list(measures)), measures.values(), strict=True):
        if measure.interval and np.isfinite(measure.interval).all():
            axes.plot(measure.interval, [height, height], color=BLUE)
        axes.plot(measure.value, height, "o", color=BLUE)
    axes.axvline(0, color=GREY, linewidth=0.8)
    axes.set_xlabel(plain(label, 70))
    return figure


def love_plot(balance: pd.DataFrame) -> "Figure":
    gaps = balance[["before", "after"]].abs()
    shown = gaps.loc[gaps.max(axis=1).nlargest(MOST_TERMS_DRAWN).index].sort_values("before", ascending=False)
    figure, axes = new_axes(1.4 + 0.22 * len(shown))
    heights = label_rows(axes, shown.index)
    axes.hlines(heights, shown.before, shown.after, color="#d5d9de", zorder=0)
    axes.plot(shown.before, heights, "o", color=ORANGE, markerfacecolor="white", label="Before adjustment")
    axes.plot(shown.after, heights, "o", color=BLUE, label="After")
    axes.axvline(0.1, color=GREY, linestyle="--", linewidth=0.8)
    cut = f"\n(the {len(shown)} largest of {len(gaps):,})" if len(shown) < len(gaps) else ""
    axes.set_xlabel(f"Gap between the arms, in standard deviations{cut}")
    axes.set_xlim(left=0)
    figure.legend(loc="outside upper right", ncols=2, frameon=False)
    return figure


def overlap_plot(overlap: Overlap, treated: object, control: object) -> "Figure":
    figure, axes = new_axes(2.8)
    edges = np.linspace(0, 1, overlap.histograms.shape[1] + 1)
    shares = overlap.histograms / overlap.histograms.sum(axis=1, keepdims=True)
    bars = [
        axes.stairs(shares[0], edges, fill=True, color=BLUE),
        axes.stairs(-shares[1], edges, fill=True, color=ORANGE),
    ]
    axes.yaxis.set_major_formatter(lambda share, _: f"{abs(share):.0%}")
    axes.set(xlabel=f"Estimated chance of {plain(treated, 24)} rather than {plain(control, 24)}", xlim=(0, 1))
    axes.set_ylabel("Share of the arm")
    figure.legend(
        bars, [f"Arm {plain(arm, 24)}" for arm in (treated, control)], loc="outside upper right", ncols=2, frameon=False
    )
    return figure


def effects_plot(effects: pd.DataFrame, outcome: str) -> "Figure":
    ranked = effects.dropna().sort_values("effect")
    shown = ranked.iloc[np.linspace(0, len(ranked) - 1, min(len(ranked), 300)).astype(int)]
    figure, axes = new_axes()
    percentiles = np.linspace(0, 100, len(shown))
    if "low" in shown:
        axes.vlines(percentiles, shown.low, shown.high, color=BLUE, alpha=0.2, label="95% interval")
    axes.plot(percentiles, shown.effect, color=BLUE, label="Estimated effect")
    axes.axhline(0, color=GREY, linewidth=0.8)
    axes.set(xlabel="Rows, from the lowest estimate to the highest (%)", ylabel=f"Effect on {plain(outcome, 24)}")
    figure.legend(loc="outside upper right", ncols=2, frameon=False)
    return figure
