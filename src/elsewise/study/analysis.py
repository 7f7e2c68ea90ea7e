"""The main job: from checked data to a study."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from elsewise.core.catalogue import find_card, find_class
from elsewise.core.data import CausalData
from elsewise.core.errors import SettingError, require_choice
from elsewise.core.estimator import Estimator, sample_of
from elsewise.core.fit import EffectFit, Fit
from elsewise.core.sample import Sample
from elsewise.core.storage import Deferred
from elsewise.core.threads import progress, thread_limit
from elsewise.engines.scores.overlap import WIDEST_FIRST
from elsewise.estimators.forests.causal_forest import CausalForest
from elsewise.estimators.weighting.difference import DifferenceInMeans
from elsewise.evaluation.policy import Policy, PolicyTree
from elsewise.evaluation.refutation import refute
from elsewise.study.findings import checking_rows, examine, if_possible
from elsewise.study.result import Study

TREES = 500


def analyze(
    data: CausalData,
    estimand: str | None = None,
    method: str | Estimator | None = None,
    graph: Any = None,
    better: str | None = None,
    cost: Any = None,
    budget: float | None = None,
    *,
    random_state: int = 0,
    n_jobs: int | None = None,
) -> Study:
    """Estimate the effect, test how far to trust it and whether it varies, and say whom to treat.

    Parameters
    ----------
    data : CausalData
    estimand : {"ate", "att", "atc", "ato"}, optional
        The population. By default the widest that the data support (all rows, else the treated, else the overlap
        population), named in the headline. One that you name is never swapped for another.
    method : str or estimator, optional
        A name from `elsewise.methods`, or an estimator, which keeps its own settings. Default: `AIPW`.
    graph : CausalGraph, its text or its file, optional
        Chooses the covariates to adjust for from among the data's, or else a front door or an instrument.
    better : {"higher", "lower"}, optional
        Which outcomes are better. Without it, nothing is called a benefit and no rule is shown.
    cost, budget
        For the rule: the cost of treating a row, in the outcome's units, and the largest share to treat.
        See `elsewise.evaluation.PolicyTree`.
    random_state, n_jobs
        The seed, and the number of threads (default: all cores).

    Examples
    --------
    >>> import numpy as np, pandas as pd, elsewise as ew
    >>> age, urge, noise = np.random.default_rng(0).normal(size=(3, 2000))
    >>> drug = age + 2 * urge > 0
    >>> frame = pd.DataFrame({"age": age, "drug": drug, "score": 2 * drug + 2 * age + noise})
    >>> study = ew.analyze(ew.CausalData(frame, treatment="drug", outcome="score", covariates=["age"]))
    >>> round(study.estimate().value), round(study.naive.estimate().value)
    (2, 3)
    """
    sample, shared = sample_of(data), {"random_state": random_state, "n_jobs": n_jobs}
    if graph is not None and isinstance(method, str) and find_card(method).name == "Mediation":
        # Routing serves the total effect. This method checks its own, stricter conditions against the graph.
        method = find_class(method)(graph=graph, **shared)
    elif graph is not None:
        from elsewise.study.routing import follow_graph

        data, route, note = follow_graph(data, graph)
        data, method = CausalData.from_sample(sample := data.sample.with_note(note)), method or route
    candidates, rule = _candidates(sample, estimand, method, shared), _rule(sample, better, cost, budget, shared)
    with thread_limit(n_jobs):
        estimator, fit, narrowed = _widest_supported(data, candidates)
        row_model = Deferred(partial(_effect_fit, data, fit, shared))
        naive = _naive(sample)
        trial = checking_rows(sample, random_state)
        findings = {
            code: examine(data, trial, code, fit, naive, row_model, shared)
            for code in progress(fit.all_contrasts(), "Examining the effect")
        }
        return Study(
            fit=fit,
            naive=naive,
            narrowed=narrowed,
            row_model=row_model,
            findings=findings,
            checks=if_possible(refute, estimator, trial),
            n_checked=len(trial) if len(trial) < len(sample) else None,
            better=better,
            policy=_policy(rule, data, any(found.varies for found in findings.values())) if rule else None,
        )


def _rule(sample: Sample, better: str | None, cost: Any, budget: float | None, shared: dict) -> PolicyTree | None:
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


def _policy(rule: PolicyTree, data: CausalData, effect_varies: bool) -> Policy:
    """A rule with splits only where there is a reason for them, and held-out rows do not speak against it."""
    cost_varies = isinstance(rule.cost, str) or np.ndim(rule.cost)
    if rule.budget is not None and rule.budget < 1:
        return rule.fit(data)
    if effect_varies or cost_varies:
        policy = rule.fit(data)
        if all(policy.gains[rival].value > 0 for rival in policy.rivals):
            return policy
    return replace(rule, depth=0).fit(data)


def _candidates(sample: Sample, estimand: str | None, method: str | Estimator | None, shared: dict) -> list[Estimator]:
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


def _widest_supported(data: CausalData, candidates: list[Estimator]) -> tuple[Estimator, Fit, str | None]:
    """The first estimator that answers for every arm, its fit, and why the widest did not."""
    narrowed = None
    for estimator in candidates:
        fit = estimator.fit(data)
        refusal = next((c.refusal for c in fit.all_contrasts().values() if c.refusal), None)
        if refusal is None:
            break
        narrowed = narrowed or refusal.partition(" Set estimand")[0]
    fit.estimates()  # Raises the last refusal, if no population is supported.
    return estimator, fit, narrowed


def _effect_fit(data: CausalData, fit: Fit, shared: dict) -> EffectFit | None:
    if isinstance(fit, EffectFit):
        return fit
    estimator = find_class("AutoEffect")(**shared) if data.sample.n_arms else CausalForest(n_trees=TREES, **shared)
    return if_possible(estimator.fit, data)


def _naive(sample: Sample) -> Fit | None:
    return if_possible(DifferenceInMeans().fit, CausalData.from_sample(sample.without_extras()))
