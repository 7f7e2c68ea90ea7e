"""`Policy`: a rule, and what it is worth."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from elsewise.core.arrays import Array
from elsewise.core.results import Measure
from elsewise.core.sample import Schema
from elsewise.core.storage import FilePath, Stored, save
from elsewise.engines.trees.rules import RuleTree

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Policy(Stored):
    """A rule. ``arms`` holds each leaf's arm code.

    ``value`` is the mean outcome under the rule, net of costs. ``gains`` say how much better it is, per row, than each
    simple policy; ``rivals`` names those of them that the budget allows. Splits are measured on held-out rows.
    """

    schema: Schema
    tree: RuleTree
    arms: tuple[int, ...]
    shares: Array
    value: Measure
    gains: dict[str, Measure]
    rivals: tuple[str, ...]
    random_state: int
    notes: tuple[str, ...]

    def catalogue_name(self) -> str:
        return "PolicyTree"

    @property
    def share_treated(self) -> float:
        return float(self.shares @ np.sign(self.arms))

    @property
    def beats_simple_policies(self) -> bool:
        """Whether the rule is clearly better than every affordable policy that ignores the covariates."""
        return len(self.arms) > 1 and all((self.gains[name].low or 0) > 0 for name in self.rivals)

    def assign(self, rows: Any, *, unseen: str = "error") -> pd.Series:
        """The arm for each row, on the rows' index."""
        new = self.schema.modifier_encoder.encode(rows, unseen)
        labels = pd.Series([self.schema.treatment.arms[arm] for arm in self.arms], name=self.schema.treatment.name)
        return labels.iloc[self.tree.leaves(new.x)].set_axis(new.index)

    def rules(self) -> pd.DataFrame:
        labels = [self.schema.treatment.arms[arm] for arm in self.arms]
        return pd.DataFrame(
            {"rule": self.tree.describe(self.schema.modifier_encoder), "arm": labels, "share": self.shares}
        )

    def summary(self) -> pd.DataFrame:
        """The rule's gain per row against each simple policy. Positive is better, whichever way ``better`` points."""
        return pd.DataFrame([gain.as_row("gain") for gain in self.gains.values()], pd.Index(self.gains, name="against"))

    def plot(self) -> "Figure":
        labels = [
            f"{self.schema.treatment.name} = {leaf.arm}\n{leaf.share:.0%} of rows" for leaf in self.rules().itertuples()
        ]
        return self.tree.draw(self.schema.modifier_encoder, labels)

    def save(self, path: FilePath) -> None:
        save(self, path)

    def __repr__(self) -> str:
        name = self.schema.treatment.name
        rules = [f"{leaf.rule}: {name} = {leaf.arm} ({leaf.share:.0%} of rows)" for leaf in self.rules().itertuples()]
        gains = [f"Gain per row against {rival}: {gain.in_words()}" for rival, gain in self.gains.items()]
        return "\n".join([*rules, *gains, *self.notes])
