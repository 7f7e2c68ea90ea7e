"""Small trees that people read: splits in the covariates' own units, as sentences and as a picture."""

import math
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from elsewise.core import plots
from elsewise.core.arrays import Array
from elsewise.core.encoding import Column, Encoder
from elsewise.core.storage import Stored
from elsewise.engines.trees.binning import BinnedColumn

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_LEVELS_NAMED = 12


@dataclass(frozen=True)
class Split(Stored):
    """A row goes left if covariate ``source`` is among ``levels``, or at most ``threshold``.

    If the covariate has just two values, they are ``pair``, and rules name them instead of the threshold.
    """

    source: int
    threshold: float = math.inf
    levels: tuple[int, ...] | None = None
    missing_left: bool = False
    pair: tuple[float, ...] = ()

    @classmethod
    def from_codes(cls, binned: BinnedColumn, goes_left: Array, x: Array, encoder: Encoder) -> "Split":
        """The split that sends left the codes marked in ``goes_left``, with the roundest threshold that fits ``x``."""
        column, values = encoder.columns[binned.source], x[:, binned.source]
        if column.levels:
            chosen = goes_left[binned.encode(np.arange(len(column.levels), dtype=float))]
            return cls(binned.source, levels=tuple(np.flatnonzero(chosen).tolist()))
        values = values[~np.isnan(values)]
        left = goes_left[binned.encode(values)]
        threshold = _roundest(values[left].max(initial=-np.inf), values[~left].min(initial=np.inf))
        pair = (float(values.min()), float(values.max())) if len(binned.edges) == 1 and not column.n_missing else ()
        return cls(binned.source, threshold, missing_left=bool(goes_left[binned.missing_code]), pair=pair)

    def goes_left(self, x: Array) -> Array:
        values = x[:, self.source]
        if self.levels is not None:
            return np.isin(values, self.levels)
        return np.where(np.isnan(values), self.missing_left, values <= self.threshold)


Path = tuple[tuple[Split, bool], ...]


@dataclass(frozen=True)
class RuleTree(Stored):
    """A leaf, or a split with a subtree on each side. Leaves are numbered from the left."""

    split: Split | None = None
    sides: tuple["RuleTree", ...] = ()

    def paths(self, above: Path = ()) -> Iterator[Path]:
        """For each leaf, its splits and whether it lies to their left."""
        if self.split is None:
            yield above
            return
        for side, left in zip(self.sides, (True, False), strict=True):
            yield from side.paths((*above, (self.split, left)))

    def leaves(self, x: Array) -> Array:
        numbers = np.zeros(len(x), dtype=int)
        for number, path in enumerate(self.paths()):
            numbers[rows_on(path, x)] = number
        return numbers

    def describe(self, encoder: Encoder) -> list[str]:
        return [describe_path(path, encoder) for path in self.paths()]

    def draw(self, encoder: Encoder, leaf_labels: Sequence[str]) -> "Figure":
        """The tree from left to right, with a label on each leaf."""
        depth = max(map(len, self.paths()))
        figure, axes = plots.new_axes(0.6 + 0.62 * len(leaf_labels), 2.8 + 1.9 * depth)
        axes.set(xlim=(-0.1, depth + 1.4), ylim=(len(leaf_labels) - 0.5, -0.7))
        axes.axis("off")
        leaves = enumerate(leaf_labels)

        def place(node: RuleTree, level: int) -> float:
            if node.split is None:
                height, label = next(leaves)
                axes.plot([level, depth], [height, height], color=plots.GREY)
                box = {"boxstyle": "round", "facecolor": "#eef4fb", "edgecolor": plots.BLUE}
                axes.text(depth + 0.05, height, "\n".join(map(plots.plain, label.split("\n"))), va="center", bbox=box)
                return height
            heights = [place(side, level + 1) for side in node.sides]
            axes.plot([level + 1, level, level, level + 1], np.repeat(heights, 2), color=plots.GREY)
            for end, left in zip(heights, (True, False), strict=True):
                lines = textwrap.wrap(describe_path(((node.split, left),), encoder), 26, max_lines=2, placeholder="…")
                axes.text(level + 0.04, end - 0.04, "\n".join(map(plots.plain, lines)), va="bottom", fontsize=9)
            return float(np.mean(heights))

        place(self, 0)
        return figure


def rows_on(path: Path, x: Array) -> Array:
    rows = np.ones(len(x), dtype=bool)
    for split, left in path:
        rows &= split.goes_left(x) == left
    return rows


def describe_path(path: Path, encoder: Encoder) -> str:
    """A leaf's conditions, merged into one per covariate."""
    sources = dict.fromkeys(split.source for split, _ in path)
    parts = [_condition(encoder.columns[j], [step for step in path if step[0].source == j]) for j in sources]
    return " and ".join(parts) or "all rows"


def _condition(column: Column, steps: list[tuple[Split, bool]]) -> str:
    name = column.name
    if column.levels:
        codes = range(len(column.levels))
        kept = [code for code in codes if all((code in (split.levels or ())) == left for split, left in steps)]
        others = [code for code in codes if code not in kept]
        verb, named = ("is", kept) if len(kept) <= max(len(others), 2) else ("is not", others)
        more = f" or {len(named) - MOST_LEVELS_NAMED} more" if len(named) > MOST_LEVELS_NAMED else ""
        return f"{name} {verb} {' or '.join(str(column.levels[code]) for code in named[:MOST_LEVELS_NAMED])}{more}"
    if steps[0][0].pair:
        return f"{name} is {steps[0][0].pair[not steps[0][1]]:.12g}"
    low = max((split.threshold for split, left in steps if not left), default=-math.inf)
    high = min((split.threshold for split, left in steps if left), default=math.inf)
    if low >= high:
        return f"{name} is missing"
    bounds = {
        (True, True): f"{low:.12g} < {name} <= {high:.12g}",
        (True, False): f"{name} > {low:.12g}",
        (False, True): f"{name} <= {high:.12g}",
        (False, False): f"{name} is known",
    }[math.isfinite(low), math.isfinite(high)]
    takes_missing = column.n_missing and all(split.missing_left == left for split, left in steps)
    return f"({bounds} or missing)" if takes_missing else bounds


def _roundest(low: float, high: float) -> float:
    """The number with the fewest digits that is at least ``low`` and below ``high``."""
    if not (math.isfinite(low) and math.isfinite(high)):
        return math.inf if math.isfinite(low) else -math.inf
    for digits in range(-math.ceil(math.log10(max(abs(low), abs(high)))), 300):
        for candidate in (round(float(low), digits), round(float(low + high) / 2, digits)):
            if low <= candidate < high:
                return candidate + 0.0
    return float(low)
