"""Whom to treat: a readable rule, and what it is worth on rows that had no say in it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from elsewise.core.arrays import Array
from elsewise.core.cells import label_key
from elsewise.core.data import CausalData
from elsewise.core.errors import DataError, SettingError, require_between, require_choice, require_count
from elsewise.core.results import Measure
from elsewise.core.sample import Sample, Schema
from elsewise.core.storage import FilePath, Stored, save
from elsewise.core.threads import thread_limit
from elsewise.engines.learners.folds import random_halves
from elsewise.engines.scores import overlap
from elsewise.engines.scores.doubly_robust import arm_scores
from elsewise.engines.scores.solver import measure, weighted_mean
from elsewise.engines.trees.binning import Binner
from elsewise.engines.trees.forest import rank_levels
from elsewise.engines.trees.rules import RuleTree, Split
from elsewise.evaluation.policy_search import N_BINS, Plan, PolicySearch
from elsewise.evaluation.terms import unconfounded_nuisances

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# A split must earn this many standard errors of the total gain, which keeps splits on noise out of the rule.
PRICE_OF_A_SPLIT = 0.5
FEWEST_ROWS_PER_LEAF = 20


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Policy(Stored):
    """A rule. ``arms`` holds each leaf's arm code.

    ``value`` is the mean outcome under the rule, net of costs. ``gains`` say how much better it is, per row, than each
    simple policy; ``rivals`` names those of them that the budget allows. All are measured on held-out rows.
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


@dataclass(frozen=True, kw_only=True)
class PolicyTree:
    """The small tree of rules that does most good, on doubly robust scores.

    Half of the rows choose the rule, and the other half measure it, so the value is that of the very rule shown.
    Each modifier is cut in up to 32 places. Depths 1 and 2 try every tree (on the 25 most promising columns, if there
    are more); depth 3 tries the six best roots.

    Parameters
    ----------
    better : {"higher", "lower"}
        Which outcomes are better.
    depth : {0, 1, 2, 3}, default 2
        0 gives every row the same arm.
    cost : float, dict, str or Series, default 0
        In the outcome's units: one cost for any treatment, a cost per arm, or a cost per row (a covariate's name, or a
        Series on the table's index).
    budget : float, optional
        The largest share of the table's rows to treat.

    Assumptions
    -----------
    Those of `AIPW`, and that future rows are like these.

    References
    ----------
    Athey and Wager (2021), Econometrica 89(1).

    Examples
    --------
    >>> import numpy as np, pandas as pd, elsewise as ew
    >>> rng = np.random.default_rng(0)
    >>> age, drug = rng.integers(20, 40, 2000), rng.random(2000) < 0.5
    >>> frame = pd.DataFrame({"age": age, "drug": drug, "score": 3 * drug * (age > 30) + rng.normal(size=2000)})
    >>> data = ew.CausalData(frame, treatment="drug", outcome="score", covariates=["age"])
    >>> PolicyTree(better="higher", cost=1.0).fit(data).rules()[["rule", "arm"]].values.tolist()
    [['age <= 30', False], ['age > 30', True]]
    """

    better: str
    depth: int = 2
    cost: Any = 0.0
    budget: float | None = None
    random_state: int = 0
    n_jobs: int | None = None

    def __post_init__(self) -> None:
        require_choice("better", self.better, ["higher", "lower"])
        require_count("depth", self.depth, 0)
        require_between("depth", self.depth, 0, 3)
        require_count("random_state", self.random_state, 0)
        if self.budget is not None:
            require_between("budget, the largest share of rows to treat,", self.budget, 0, 1)
        if not isinstance(self.cost, str | pd.Series | np.ndarray | list):
            for cost in self.cost.values() if isinstance(self.cost, Mapping) else [self.cost]:
                require_between("cost", cost, 0)

    def fit(self, data: CausalData) -> Policy:
        nuisances = unconfounded_nuisances(data, self.random_state, "PolicyTree")
        sample, sign = nuisances.sample, 1 if self.better == "higher" else -1
        costs = self.costs(sample)
        with thread_limit(self.n_jobs):
            supported = overlap.support(nuisances)[1]
            rewards = sign * arm_scores(nuisances) - costs
            gains, notes = rewards - rewards[:, :1], []
            if any(overlap.widest_estimand(nuisances, arm) != "ate" for arm in range(1, sample.n_arms)):
                gains[:, 1:] = np.where(supported, gains[:, 1:], -costs[:, 1:])
                notes.append(
                    f"{np.mean(~supported.all(axis=1)):.0%} of rows lack overlap, and count as having no effect."
                )
            choosing = random_halves(sample, self.random_state)
            tree, arms = self._search(sample, gains, choosing)
        leaves = tree.leaves(sample.modifiers())
        assigned, shares = np.array(arms)[leaves], np.bincount(leaves, sample.w, len(arms)) / sample.w.sum()
        earned = gains[np.arange(len(sample)), assigned]

        def held_out(values: Array) -> Measure:
            # A rule without splits has chosen next to nothing, and all rows can measure it.
            return measure(weighted_mean(values, sample.w * (~choosing if self.depth else 1)), sample.cluster)

        simple, rivals = self._simple_policies(sample, gains, np.bincount(arms, shares, sample.n_arms))
        return Policy(
            schema=sample.schema,
            tree=tree,
            arms=tuple(arms),
            shares=shares,
            value=held_out(sign * (rewards[:, 0] + earned)),
            gains={name: held_out(earned - other) for name, other in simple.items()},
            rivals=rivals,
            random_state=self.random_state,
            notes=tuple(notes),
        )

    def costs(self, sample: Sample) -> Array:
        """Each row's cost under each arm. Raises if the cost does not fit the data."""
        treatment = sample.schema.treatment
        if not treatment.arms:
            raise DataError(f"A rule chooses among arms, and {treatment.name!r} is a dose. Cut it into arms first.")
        costs = np.zeros((len(sample), sample.n_arms))
        if isinstance(self.cost, Mapping):
            for arm, cost in self.cost.items():
                if cost or label_key(arm) != label_key(treatment.arms[0]):
                    costs[:, treatment.code(arm)] = cost
        elif isinstance(self.cost, str):
            j = sample.schema.encoder.find(self.cost)
            costs[:, 1:] = np.nan if sample.schema.encoder.columns[j].levels else sample.x[:, [j]]
        else:
            costs[:, 1:] = sample.align(self.cost, "cost")[:, None] if np.ndim(self.cost) else self.cost
        if not (np.isfinite(costs) & (costs >= 0)).all():
            raise SettingError(
                "cost must be a number of at least 0 in every row. Correct those that are negative or missing."
            )
        return costs

    def _simple_policies(self, sample: Sample, gains: Array, mix: Array) -> tuple[dict[str, Array], tuple[str, ...]]:
        treatment = sample.schema.treatment
        simple = {"treating no one": gains[:, 0]}
        for code in treatment.compared:
            simple["treating everyone" + (f" with {treatment.arms[code]}" if sample.n_arms > 2 else "")] = gains[
                :, code
            ]
        if self.budget is None or self.budget == 1:
            return simple, tuple(simple)
        simple["treating as many at random"] = gains @ mix
        return simple, ("treating no one", "treating as many at random")

    def _search(self, sample: Sample, gains: Array, choosing: Array) -> tuple[RuleTree, list[int]]:
        x, encoder = sample.modifiers(), sample.schema.modifier_encoder
        binner, weights = Binner.learn(x, encoder), sample.w * (choosing if self.depth else 1)
        codes, ranks = binner.encode(x), np.tile(np.arange(256, dtype=np.uint8), (len(binner.columns), 1))
        guide = np.column_stack([np.ones(len(x)), gains[:, 1:].mean(axis=1)])[choosing]
        for column in binner.unordered:
            ranks[column] = rank_levels(codes[choosing, column], guide, sample.w[choosing], every=1)
        bin_of = ranks // (256 // N_BINS)
        # All rows count towards the budget, so that it holds on the whole table. Only the choosing half's gains count.
        tallies = np.vstack([sample.w / sample.w.sum(), gains[:, 1:].T * weights / weights.sum()])
        noise = measure(weighted_mean(gains[:, 1:].mean(axis=1), weights), sample.cluster).se or 0.0
        least_share = min(max(FEWEST_ROWS_PER_LEAF / len(x), 0.02), (self.budget or 1) / 2)
        bins = np.take_along_axis(bin_of, codes.T, axis=1)
        arms: list[int] = []

        def read(plan: Plan) -> RuleTree:
            if isinstance(plan, int):
                arms.append(plan)
                return RuleTree()
            column, last, *sides = plan
            return RuleTree(
                Split.from_codes(binner.columns[column], bin_of[column] <= last, x, encoder), tuple(map(read, sides))
            )

        return read(
            PolicySearch(bins, tallies, self.budget, PRICE_OF_A_SPLIT * noise, least_share).best(self.depth)
        ), arms
