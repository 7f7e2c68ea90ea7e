"""Whom to treat: a readable rule, and what it is worth on rows that had no say in it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from elsewise.core.arrays import Array
from elsewise.core.cells import label_key
from elsewise.core.data import CausalData
from elsewise.core.errors import DataError, SettingError, require_between, require_choice, require_count
from elsewise.core.results import Measure
from elsewise.core.sample import Sample, Schema
from elsewise.core.sums import Sums
from elsewise.core.threads import thread_limit
from elsewise.engines.learners.folds import random_halves
from elsewise.engines.learners.nuisances import Nuisances
from elsewise.engines.scores import overlap
from elsewise.engines.scores.doubly_robust import arm_scores
from elsewise.engines.scores.solver import measure, ratio, weighted_mean
from elsewise.engines.trees.binning import Binner
from elsewise.engines.trees.forest import rank_levels
from elsewise.engines.trees.rules import RuleTree, Split
from elsewise.evaluation.policy_result import Policy
from elsewise.evaluation.policy_search import N_BINS, Plan, PolicySearch
from elsewise.evaluation.terms import unconfounded_nuisances

# A split must earn this many standard errors of the total gain, which keeps splits on noise out of the rule.
PRICE_OF_A_SPLIT = 0.5
FEWEST_ROWS_PER_LEAF = 20


@dataclass(frozen=True)
class Rule:
    """A tree that is chosen but not yet measured. If ``narrow``, rows without overlap count as having no effect."""

    tree: RuleTree
    arms: tuple[int, ...]
    narrow: bool


@dataclass(frozen=True)
class RuleSums(Sums):
    """``totals`` has, per cluster, the measuring rows' mass, their reward under the control, and what the rule and each
    arm add to it. ``support`` counts the rows without overlap, and those with it.
    """

    totals: Array
    leaf_masses: Array
    support: Array


@dataclass(frozen=True, kw_only=True)
class PolicyTree:
    """The small tree of rules that does most good, on doubly robust scores.

    Half of the rows choose the rule, and the other half measure it, so the value is that of the very rule shown.
    Each modifier is cut in up to 32 places. Depths 1 and 2 try every tree (on the 25 most promising columns, if there
    are more); depth 3 tries the six best roots.

    Parameters
    ----------
    better : "higher" or "lower"
        Which outcomes are better.
    depth : 0, 1, 2 or 3, default 2
        0 gives every row the same arm. All rows then choose and measure it, and the intervals allow for the choice.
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
        self.costs(nuisances.sample)
        choosing = random_halves(nuisances.sample, self.random_state)
        with thread_limit(self.n_jobs):
            rule = self.choose(nuisances, choosing)
            return self.conclude(nuisances.sample.schema, rule, self.tally(nuisances, rule, choosing))

    def choose(self, nuisances: Nuisances, choosing: Array) -> Rule:
        """The rule that the masked rows favour."""
        narrow = any(overlap.widest_estimand(nuisances, arm) != "ate" for arm in range(1, nuisances.sample.n_arms))
        tree, arms = self._search(nuisances.sample, self._rewards(nuisances, narrow)[1], choosing)
        return Rule(tree, tuple(arms), narrow)

    def tally(self, nuisances: Nuisances, rule: Rule, choosing: Array) -> RuleSums:
        sample = nuisances.sample
        untreated, gains, supported = self._rewards(nuisances, rule.narrow)
        leaves = rule.tree.leaves(sample.modifiers())
        earned = gains[np.arange(len(sample)), np.array(rule.arms)[leaves]]
        # A rule without splits has only chosen an arm, which `conclude` can allow for, so all rows measure it.
        measuring = sample.w * (~choosing if self.depth else 1)
        return RuleSums(
            sample.cluster_totals(measuring * np.vstack([np.ones(len(sample)), untreated, earned, gains.T])),
            np.bincount(leaves, sample.w, len(rule.arms)),
            np.bincount(supported.all(axis=1), minlength=2),
        )

    def conclude(self, schema: Schema, rule: Rule, sums: RuleSums) -> Policy:
        totals, shares = sums.totals[:, sums.totals[0] > 0], sums.leaf_masses / sums.leaf_masses.sum()
        (mass, untreated, earned), gains = totals[:3], totals[3:].T
        simple, rivals = self._simple_policies(schema, gains, np.bincount(rule.arms, shares, gains.shape[1]))
        lacking = f"{sums.support[0] / sums.support.sum():.0%} of rows lack overlap, and count as having no effect."
        n_tried = 1 if self.depth else gains.shape[1] - 1
        return Policy(
            schema=schema,
            tree=rule.tree,
            arms=rule.arms,
            shares=shares,
            value=_best_of(n_tried, measure(ratio(self._sign * (untreated + earned), mass))),
            gains={name: _best_of(n_tried, measure(ratio(earned - other, mass))) for name, other in simple.items()},
            rivals=rivals,
            random_state=self.random_state,
            notes=(lacking,) * rule.narrow,
        )

    @property
    def _sign(self) -> int:
        return 1 if self.better == "higher" else -1

    def _rewards(self, nuisances: Nuisances, narrow: bool) -> tuple[Array, Array, Array]:
        """Each row's reward under the control, what each arm adds to it, and where overlap supports that."""
        costs, floors = self.costs(nuisances.sample), overlap.propensity_floors(nuisances.sample)
        rewards = self._sign * arm_scores(nuisances) - costs
        gains, supported = rewards - rewards[:, :1], overlap.supported_rows(nuisances.propensity().values, floors)
        if narrow:
            gains[:, 1:] = np.where(supported, gains[:, 1:], -costs[:, 1:])
        return rewards[:, 0], gains, supported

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

    def _simple_policies(self, schema: Schema, gains: Array, mix: Array) -> tuple[dict[str, Array], tuple[str, ...]]:
        arms, simple = schema.treatment.arms, {"treating no one": gains[:, 0]}
        for code in schema.treatment.compared:
            simple["treating everyone" + (f" with {arms[code]}" if len(arms) > 2 else "")] = gains[:, code]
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

        search = PolicySearch(bins, tallies, self.budget, PRICE_OF_A_SPLIT * noise, least_share)
        return read(search.best(self.depth)), arms


def _best_of(n_tried: int, found: Measure) -> Measure:
    """Bonferroni's interval, which holds for the arm that looked best on the very rows that measure it."""
    if n_tried == 1 or found.interval is None or found.p_value is None:
        return found
    reach = (found.interval[1] - found.value) * float(ndtri(0.025 / n_tried) / ndtri(0.025))
    return Measure(found.value, found.se, (found.value - reach, found.value + reach), min(n_tried * found.p_value, 1))
