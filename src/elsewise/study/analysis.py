"""The main job: from checked data to a study."""

from functools import partial
from typing import Any

from elsewise.core.catalogue import find_card, find_class
from elsewise.core.data import CausalData
from elsewise.core.estimator import Estimator, sample_of
from elsewise.core.fit import EffectFit, Fit
from elsewise.core.network import NetworkData
from elsewise.core.sample import Sample
from elsewise.core.storage import Deferred
from elsewise.core.threads import progress, thread_limit
from elsewise.estimators.forests.causal_forest import CausalForest
from elsewise.estimators.weighting.difference import DifferenceInMeans
from elsewise.evaluation.refutation import refute
from elsewise.study import planning
from elsewise.study.findings import Findings, checking_rows, examine, if_possible, variation
from elsewise.study.result import Study

TREES = 500


def analyze(
    data: CausalData | NetworkData,
    estimand: str | None = None,
    method: str | Estimator | None = None,
    graph: Any = None,
    better: str | None = None,
    cost: Any = None,
    budget: float | None = None,
    *,
    random_state: int = 0,
    n_jobs: int | None = None,
) -> Any:
    """Estimate the effect, test how far to trust it and whether it varies, and say whom to treat.

    Parameters
    ----------
    data : CausalData or NetworkData
        The first gives a `Study`. The second gives direct and spillover effects, by default from `ExposureMapping`.
    estimand : "ate", "att", "atc" or "ato", optional
        The population. By default the widest that the data support (all rows, else the treated, else the overlap
        population), named in the headline. One that you name is never swapped for another.
    method : str or estimator, optional
        A name from `elsewise.methods`, or an estimator, which keeps its own settings. Default: `AIPW`.
    graph : CausalGraph, its text or its file, optional
        Chooses the covariates to adjust for from among the data's, or else a front door or an instrument.
    better : "higher" or "lower", optional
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
    shared = {"random_state": random_state, "n_jobs": n_jobs}
    if isinstance(data, NetworkData):
        from elsewise.study.network import analyze_network

        return analyze_network(data, estimand, method, shared, graph=graph, better=better, cost=cost, budget=budget)
    sample = sample_of(data)
    if graph is not None and isinstance(method, str) and find_card(method).name == "Mediation":
        # Routing serves the total effect. This method checks its own, stricter conditions against the graph.
        method = find_class(method)(graph=graph, **shared)
    elif graph is not None:
        from elsewise.study.routing import follow_graph

        data, route, note = follow_graph(data, graph)
        data, method = CausalData.from_sample(sample := data.sample.with_note(note)), method or route
    estimators = planning.candidates(sample, estimand, method, shared)
    search = planning.rule_search(sample, better, cost, budget, shared)
    with thread_limit(n_jobs):
        estimator, fit, narrowed = planning.widest_supported((each, each.fit(data)) for each in estimators)
        row_model = Deferred(partial(_effect_fit, data, fit, shared))
        naive, trial = _naive(sample), checking_rows(sample, random_state)
        findings = {
            code: examine(variation(data, code, shared), data, trial, code, fit, naive, row_model, shared)
            if estimator.card.adjusts
            else Findings()
            for code in progress(fit.all_contrasts(), "Examining the effect")
        }
        searches = search and planning.searches_to_try(search, any(found.varies for found in findings.values()))
        return Study(
            fit=fit,
            naive=naive,
            narrowed=narrowed,
            row_model=row_model,
            findings=findings,
            checks=if_possible(refute, estimator, trial),
            n_checked=len(trial) if len(trial) < len(sample) else None,
            better=better,
            policy=planning.first_sound(each.fit(data) for each in searches) if searches else None,
        )


def _effect_fit(data: CausalData, fit: Fit, shared: dict) -> EffectFit | None:
    if isinstance(fit, EffectFit):
        return fit
    estimator = find_class("AutoEffect")(**shared) if data.sample.n_arms else CausalForest(n_trees=TREES, **shared)
    return if_possible(estimator.fit, data)


def _naive(sample: Sample) -> Fit | None:
    return if_possible(DifferenceInMeans().fit, CausalData.from_sample(sample.without_extras()))
