"""What a new policy would have earned, from the log of an old one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from elsewise.core import plots
from elsewise.core.arrays import Array
from elsewise.core.encoding import Column, Encoder
from elsewise.core.errors import DataError, OverlapError, SettingError, listing, require_between, require_count
from elsewise.core.results import Measure
from elsewise.core.threads import progress, thread_limit
from elsewise.engines.learners.crossfit import check_learner, cross_fit
from elsewise.engines.learners.folds import default_fold_count
from elsewise.engines.scores.overlap import LEAST_PROPENSITY, RARE_ARM_FRACTION
from elsewise.engines.scores.solver import Solution, measure, solve
from elsewise.trust.recommend.exposure import require_effective_size
from elsewise.trust.recommend.logs import Log, read_log
from elsewise.trust.recommend.valuation import Valuation, weights_are_off, without_ips

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FEWEST_EFFECTIVE_ROWS = 20
FEWEST_EVENTS = 5
MOST_ACTIONS_MODELLED = 100
# Estimated propensities are rough, so a little of the policy may fall where they are tiny.
MOST_UNSUPPORTED = 0.02
REMEDY = "Keep the policy closer to the old one, or log more traffic in which its actions are tried."


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class PolicyValuation(Valuation):
    """``logged`` is the old policy's mean reward, and ``gain`` what the new one adds to it."""

    logged: Measure
    gain: Measure
    switch_above: float

    def plot(self) -> "Figure":
        return plots.interval_plot(self.estimates | {"(the logged policy)": self.logged}, self.quantity)

    def __repr__(self) -> str:
        return f"{super().__repr__()}\nGain over the logged policy: {self.gain.in_words()}"


def evaluate_policy(
    log: Any,
    policy: Any,
    *,
    action: str,
    reward: str,
    propensity: Any,
    context: Sequence[str] = (),
    cluster: str | None = None,
    reward_model: Any = None,
    switch_above: float | None = None,
    random_state: int = 0,
) -> PolicyValuation:
    """The mean reward that ``policy`` would have earned on the traffic in ``log``.

    The estimates are ``direct`` (a model of the reward), ``ips`` (rewards weighted by how much likelier the new policy
    makes their action), ``snips`` (the same, normalised), ``doubly_robust`` (the model, corrected by weighting) and
    ``switch`` (the same, without the correction where weights are large). The first and the last trade bias for less
    noise, so their intervals are stretched to hold the doubly robust one.

    Parameters
    ----------
    log : frame or path
        A row per decision, with the columns ``action`` and ``reward``.
    policy : str, Series, frame, dict, function or fitted PolicyTree
        Each row's new action: a column's name, or a Series. Or each action's probability: a frame with a column per
        action, or a dict from action to a number or a column's name. A function of the log may return either.
    propensity : str, frame, dict or None
        The column with the probability that the old policy gave to the action it took; or, like ``policy``, that of
        every action. None estimates them, and then ``context`` must hold all that the old policy looked at.
    context : list of str
        What was known before each action.
    cluster : str, optional
        The user, if users come back.
    reward_model : scikit-learn learner, optional
    switch_above : float, optional
        The largest weight that ``switch`` uses. Default: the one with the least estimated squared error.

    Assumptions
    -----------
    The old policy could have taken whatever the new one takes; where the log shows otherwise, `OverlapError` is
    raised. The new policy was not learned from these rows. An action affects only its own row.

    References
    ----------
    Dudik, Langford and Li (2011), ICML. Wang, Agarwal and Dudik (2017), ICML.

    Examples
    --------
    The fifth ad looks good only because it went to those who click on anything.

    >>> from elsewise.datasets import ad_log
    >>> log, rates = ad_log(10_000)
    >>> round(float(log.click[log.ad == "ad 5"].mean()), 1), round(float(rates["ad 5"].mean()), 2)
    (0.2, 0.14)
    >>> found = evaluate_policy(log, {"ad 5": 1}, action="ad", reward="click", propensity="propensity")
    >>> found.estimate().low < 0.14 < found.estimate().high < 0.17
    True
    """
    require_count("random_state", random_state, 0)
    check_learner("reward_model", reward_model)
    if switch_above is not None:
        require_between("switch_above", switch_above, 0)
    if propensity is None and not len(context):
        raise SettingError("To estimate the propensities, list in context all that the old policy looked at.")
    rows = read_log(log, policy, action, reward, propensity, context, cluster)
    n_clusters = rows.cluster.max() + 1
    folds = (np.random.default_rng(random_state).permutation(n_clusters) % default_fold_count(len(rows)))[rows.cluster]
    with thread_limit(None):
        weights = rows.at_logged(rows.policy) / _supported_chances(rows, folds, random_state)
        size = _check_weights(rows, weights)
        modelled, misses = _model_rewards(rows, folds, reward_model, random_state)

    def mean(values: Array, over: Array | float = 1.0) -> Solution:
        return solve(values, over, np.ones(len(rows)))

    def switched(limit: float) -> Solution:
        return mean(modelled) + mean(weights * (weights <= limit) * misses, weights)

    def squared_error(limit: float) -> float:
        found = measure(switched(limit), rows.cluster)
        return (found.value - robust.value) ** 2 + (found.se or 0) ** 2

    robust, logged = switched(np.inf), mean(rows.reward)
    if switch_above is None:
        switch_above = min(np.quantile(weights[weights > 0], [1, 0.999, 0.99, 0.97, 0.9, 0.75, 0.5]), key=squared_error)
    anchor, notes = measure(robust, rows.cluster), []
    estimates = {
        "direct": _stretched(measure(mean(modelled), rows.cluster), anchor),
        "ips": measure(mean(weights * rows.reward), rows.cluster),
        "snips": measure(mean(weights * rows.reward, weights), rows.cluster),
        "doubly_robust": anchor,
        "switch": _stretched(measure(switched(switch_above), rows.cluster), anchor),
    }
    if propensity is None:
        notes.append("The propensities are estimated, and only the doubly robust interval allows for that.")
    if weights_are_off(measure(mean(weights), rows.cluster)):
        without_ips(estimates, notes)
    return PolicyValuation(
        quantity=f"Mean {reward} under the policy",
        estimates=estimates,
        n=len(rows),
        effective_sample_size=size,
        mean_weight=float(weights.mean()),
        largest_weight=float(weights.max()),
        notes=tuple(notes),
        logged=measure(logged, rows.cluster),
        gain=measure(robust - logged, rows.cluster),
        switch_above=float(switch_above),
    )


def _supported_chances(log: Log, folds: Array, random_state: int) -> Array:
    """The logged action's propensity, once the policy is known to keep to what the old one could do."""
    if log.chance is None:
        table = _estimated_chances(log, folds, random_state)
        floors = np.minimum(LEAST_PROPENSITY, RARE_ARM_FRACTION * np.bincount(log.action) / len(log))
        _refuse_lost(log, log.policy * (table < floors), "next to no chance", MOST_UNSUPPORTED)
        # A tenth of the floor keeps one badly predicted row from outweighing the log.
        return np.maximum(table[np.arange(len(log)), log.action], floors[log.action] / 10)
    if log.logging is not None:
        _refuse_lost(log, log.policy - log.policy * (log.logging > 0), "no chance")
    else:
        certain = log.policy.tocoo()
        certain.data = certain.data * ((log.chance[certain.row] == 1) & (certain.col != log.action[certain.row]))
        _refuse_lost(log, certain, "no chance")
    return log.chance


def _refuse_lost(log: Log, lost: Any, chance: str, allowed: float = 1e-9) -> None:
    if (shares := lost.sum(axis=0) / len(log)).sum() > allowed:
        worst = [log.actions[k] for k in np.argsort(-shares, kind="stable") if shares[k] > 0]
        raise OverlapError(
            f"In {100 * shares.sum():.3g}% of its decisions, the policy takes an action ({listing(worst, 5)} in column "
            f"{log.names[0]!r}) to which the old policy gave {chance} on that row, so the log cannot say what it "
            f"would earn. {REMEDY}"
        )


def _check_weights(log: Log, weights: Array) -> float:
    """The effective sample size. The mean weight is the share of the policy that the log could have seen."""
    seen = measure(solve(weights, 1.0, np.ones(len(log))), log.cluster)
    if seen.value < 1 and weights_are_off(seen):
        raise OverlapError(
            f"The mean weight is {seen.in_words()} and should be 1. So about {1 - seen.value:.0%} of the policy's "
            f"decisions are values of {log.names[0]!r} that the old policy never took on such rows, or else the "
            f"propensities are too high. Check them. {REMEDY}"
        )
    size = require_effective_size(weights, FEWEST_EFFECTIVE_ROWS, "rows", REMEDY)
    values, counts = np.unique(log.reward[weights > 0], return_counts=True)
    if (n_events := counts.sum() - counts.max()) < FEWEST_EVENTS:
        raise DataError(
            f"Where the log agrees with the policy, column {log.names[1]!r} differs from {values[counts.argmax()]:g} "
            f"in {n_events} rows, and an interval needs {FEWEST_EVENTS}. Use a longer log."
        )
    return size


def _estimated_chances(log: Log, folds: Array, random_state: int) -> Array:
    if len(log.actions) > MOST_ACTIONS_MODELLED:
        raise DataError(
            f"Column {log.names[0]!r} holds {len(log.actions):,} actions, and propensities are estimated for at most "
            f"{MOST_ACTIONS_MODELLED}. Give the logged propensities, or group the actions."
        )
    table, w = np.empty((len(log), len(log.actions))), np.ones(len(log))
    for k in progress(range(len(log.actions)), "Estimating propensities"):
        taken = (log.action == k).astype(float)
        table[:, k] = cross_fit(
            log.x, log.encoder, taken, w, folds, binary=True, random_state=random_state, cluster=log.cluster
        )[1]
    return table / table.sum(axis=1, keepdims=True)


def _model_rewards(log: Log, folds: Array, learner: Any, random_state: int) -> tuple[Array, Array]:
    """Each row's expected reward under the policy, and its own reward less the expected one, both out of fold."""
    counts = np.bincount(log.action)
    encoder = Encoder((*log.encoder.columns, Column(log.names[0], tuple(log.actions), typical=float(counts.argmax()))))
    x, binary = np.column_stack([log.x, log.action]), bool(np.isin(log.reward, [0, 1]).all())
    settings = {"binary": binary, "learner": learner, "random_state": random_state, "cluster": log.cluster}
    model, fitted = cross_fit(x, encoder, log.reward, np.ones(len(log)), folds, **settings)
    modelled, cells = log.at_logged(log.policy) * fitted, log.policy.tocoo()
    others = np.flatnonzero((cells.col != log.action[cells.row]) & (cells.data > 0))
    for start in progress(range(0, len(others), 250_000), "Predicting rewards"):
        block = others[start : start + 250_000]
        rows = cells.row[block]
        expected = model.predict(np.column_stack([log.x[rows], cells.col[block]]), folds[rows])
        modelled += np.bincount(rows, cells.data[block] * expected, len(log))
    return modelled, log.reward - fitted


def _stretched(biased: Measure, unbiased: Measure) -> Measure:
    """A biased estimate's own noise says nothing of its error, so it borrows an interval that does."""
    if np.isclose(biased.value, unbiased.value, rtol=1e-12, atol=0) and biased.se == unbiased.se:
        return unbiased
    ends = [*(biased.interval or ()), *(unbiased.interval or ())]
    return replace(biased, se=None, interval=(min(ends), max(ends)), p_value=None)
