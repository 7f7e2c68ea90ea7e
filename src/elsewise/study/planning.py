"""What a study tries, and in which order: methods, populations and rules."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from elsewise.core.catalogue import find_class
from elsewise.core.errors import SettingError, require_choice
from elsewise.core.estimator import Estimator
from elsewise.core.fit import Fit
from elsewise.core.sample import Sample
from elsewise.engines.scores.overlap import WIDEST_FIRST, cause_of
from elsewise.evaluation.policy import PolicyTree
from elsewise.evaluation.policy_result import Policy


def rule_search(sample: Sample, better: str | None, cost: Any, budget: float | None, shared: dict) -> PolicyTree | None:
    """The search for a rule, checked against the data before any model is fitted."""
    limited = cost is not None or budget is not None
    if better is None:
        if limited:
            raise SettingError(
                "A cost or a budget needs to know which outcomes are better. Set better to 'higher' or 'lower'."
            )
        return None
    rule = PolicyTree(better=better, cost=0.0 if cost is None else cost, budget=budget, **shared)
    if not limited and (sample.extras or not sample.n_arms):
        return None
    rule.costs(sample)
    return rule


def searches_to_try(search: PolicyTree, effect_varies: bool) -> list[PolicyTree]:
    """A rule gets splits only where there is a reason for them."""
    if search.budget is not None and search.budget < 1:
        return [search]
    cost_varies = isinstance(search.cost, str) or np.ndim(search.cost)
    return [search] * bool(effect_varies or cost_varies) + [replace(search, depth=0)]


def first_sound(policies: Iterable[Policy]) -> Policy:
    """The first that held-out rows do not speak against, or else the last."""
    for policy in policies:
        if all(policy.gains[rival].value > 0 for rival in policy.rivals):
            break
    return policy


def candidates(sample: Sample, estimand: str | None, method: str | Estimator | None, shared: dict) -> list[Estimator]:
    """The estimator, set for each population to try in turn."""
    method = _default_method(sample) if method is None else method
    estimator = find_class(method)(**shared) if isinstance(method, str) else method
    if not isinstance(estimator, Estimator):
        raise SettingError(f"method must be an estimator for one table, such as AIPW(), or its name; not {method!r}.")
    card, settings = estimator.card, estimator.get_params()
    if estimand is not None:
        require_choice(f"{card.name}'s estimand", estimand, card.estimands)
    if "estimand" not in settings or (estimand is None and estimator is method):
        return [estimator]
    possible = [name for name in WIDEST_FIRST if name in card.estimands and (sample.n_arms or name != "att")]
    # A method made for a narrower population, as matching is for the treated, starts there.
    start = possible.index(settings["estimand"]) if settings["estimand"] in possible else 0
    return [estimator.clone(estimand=name) for name in ([estimand] if estimand else possible[start:])]


def _default_method(sample: Sample) -> str:
    if "instruments" in sample.extras:
        flexible = sample.n_arms == 2 and sample.x.shape[1] and len(np.unique(sample.extras["instruments"])) == 2
        return "DoubleMLIV" if flexible and sample.extras["instruments"].shape[1] == 1 else "TwoStageLeastSquares"
    if "mediators" in sample.extras:
        return "Mediation"
    return "AIPW" if sample.n_arms else "DoseResponse"


def widest_supported(fits: Iterable[tuple[Estimator, Fit]]) -> tuple[Estimator, Fit, str | None]:
    """The first estimator that answers for every arm, its fit, and why the widest did not."""
    narrowed = None
    for found in fits:
        estimator, fit = found
        refusal = next((c.refusal for c in fit.all_contrasts().values() if c.refusal), None)
        if refusal is None:
            break
        narrowed = narrowed or cause_of(refusal)
    fit.estimates()  # Raises the last refusal, if no population is supported.
    return estimator, fit, narrowed
