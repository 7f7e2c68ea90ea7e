"""The main job: from checked data to a study."""

from elsewise.core.catalogue import find_class
from elsewise.core.data import CausalData
from elsewise.core.errors import DataError, SettingError, require_choice
from elsewise.core.estimator import Estimator, sample_of
from elsewise.core.fit import EffectFit, Fit
from elsewise.core.sample import Sample
from elsewise.core.threads import thread_limit
from elsewise.estimators.forests.causal_forest import CausalForest
from elsewise.estimators.weighting.aipw import AIPW
from elsewise.estimators.weighting.difference import DifferenceInMeans
from elsewise.study.result import Study
from elsewise.study.variation import describe_spread

WIDEST_FIRST = ("ate", "att", "ato")
TREES = 500


def analyze(
    data: CausalData,
    estimand: str | None = None,
    method: str | Estimator | None = None,
    *,
    random_state: int = 0,
    n_jobs: int | None = None,
) -> Study:
    """Estimate the effect, check how comparable the arms are, and describe how the effect varies.

    Parameters
    ----------
    data : CausalData
    estimand : {"ate", "att", "atc", "ato"}, optional
        The population. By default the widest that the data support (all rows, else the treated, else the overlap
        population), named in the headline. One that you name is never swapped for another.
    method : str or estimator, optional
        A name from `elsewise.methods`, or an estimator, which keeps its own settings. Default: `AIPW`.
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
    sample = sample_of(data)
    shared = {"random_state": random_state, "n_jobs": n_jobs}
    candidates = _candidates(sample, estimand, method, shared)
    with thread_limit(n_jobs):
        fit, narrowed = _widest_supported(data, candidates)
        effect_fit = _effect_fit(data, fit, shared)
        return Study(
            fit=fit,
            naive=_naive(sample),
            narrowed=narrowed,
            effect_fit=effect_fit,
            spreads=describe_spread(effect_fit) if effect_fit else {},
        )


def _candidates(sample: Sample, estimand: str | None, method: str | Estimator | None, shared: dict) -> list[Estimator]:
    """The estimator, set for each population to try in turn."""
    estimator: Estimator
    if method is None:
        estimator = AIPW(**shared) if sample.n_arms else CausalForest(n_trees=TREES, **shared)
    elif isinstance(method, str | Estimator):
        estimator = find_class(method)(**shared) if isinstance(method, str) else method
    else:
        raise SettingError(f"method must be a method's name or an estimator, such as AIPW(), not {method!r}.")
    card, settings = estimator.card, estimator.get_params()
    if estimand is not None:
        require_choice(f"{card.name}'s estimand", estimand, card.estimands)
    if "estimand" not in settings or (estimand is None and estimator is method):
        return [estimator]
    possible = [name for name in WIDEST_FIRST if name in card.estimands and (sample.n_arms or name != "att")]
    # A method made for a narrower population, as matching is for the treated, starts there.
    start = possible.index(settings["estimand"]) if settings["estimand"] in possible else 0
    return [estimator.clone(estimand=name) for name in ([estimand] if estimand else possible[start:])]


def _widest_supported(data: CausalData, candidates: list[Estimator]) -> tuple[Fit, str | None]:
    """The first fit that answers for every arm, and why the widest did not."""
    narrowed = None
    for estimator in candidates:
        fit = estimator.fit(data)
        refusal = next((c.refusal for c in fit.all_contrasts().values() if c.refusal), None)
        if refusal is None:
            break
        narrowed = narrowed or refusal.partition(" Set estimand")[0]
    fit.estimates()  # Raises the last refusal, if no population is supported.
    return fit, narrowed


def _effect_fit(data: CausalData, fit: Fit, shared: dict) -> EffectFit | None:
    if isinstance(fit, EffectFit):
        return fit
    if not data.sample.schema.modifiers or data.sample.extras:
        return None
    try:
        return CausalForest(n_trees=TREES, **shared).fit(data)
    except DataError:
        # A method that copes with fewer rows than the forest still gets its study.
        return None


def _naive(sample: Sample) -> Fit | None:
    if not sample.n_arms or sample.extras:
        return None
    try:
        return DifferenceInMeans().fit(CausalData.from_sample(sample))
    except DataError:
        return None
