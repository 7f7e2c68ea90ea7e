"""Checks that an estimate should pass if the method suits the data."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr

from elsewise.core.arrays import Array, Label
from elsewise.core.catalogue import find_class
from elsewise.core.data import CausalData
from elsewise.core.encoding import Column, Encoder
from elsewise.core.errors import DataError, FitError, SettingError
from elsewise.core.estimator import Estimator, sample_of
from elsewise.core.results import Estimate
from elsewise.core.sample import Sample
from elsewise.core.threads import progress, thread_limit
from elsewise.engines.learners.folds import random_halves
from elsewise.engines.learners.nuisances import Nuisances
from elsewise.evaluation.terms import EffectTerms

# Several checks run together, so each is held to a stricter level than 5%.
LEVEL = 0.01
OTHER_METHODS = ("AIPW", "RegressionAdjustment", "IPW", "NearestNeighborMatching")
# What each check does, what it found if it passed or failed, and what a pass leaves open.
WORDS = {
    "placebo treatment": (
        "A fake treatment, as confounded by the covariates as the real one, has no true effect.",
        ("The method found none.", "The method found one, so it does not remove the measured confounding."),
        "This says nothing of confounders that were not measured.",
    ),
    "random covariate": (
        "Adding a column of pure noise should change nothing.",
        ("The estimate held.", "The estimate moved, so it is unstable."),
        "A stable estimate can still be biased.",
    ),
    "subsets": (
        "Two random halves of the rows should give the same answer.",
        ("They agreed.", "They disagreed: a few rows may drive the result, or the interval is too narrow."),
        "Both halves can share one bias.",
    ),
    "negative control": (
        "The treatment should show no effect on an outcome that it cannot affect.",
        ("It showed none.", "It showed one, which points to hidden confounding."),
        "This rules out only confounders that also affect that outcome.",
    ),
}


def refute(
    estimator: Estimator, data: CausalData, arm: Label | None = None, *, negative_control: Any = None
) -> pd.DataFrame:
    """Refit the estimator, with all its models, on altered data where the right answer is known.

    Returns a line per ``check``: whether it ``passed`` (p above 0.01; missing if it could not be run), its ``p_value``,
    the ``difference`` from what was expected, and its ``meaning``. ``negative_control`` is an outcome that treatment
    cannot affect: a covariate's name, such as last year's outcome, or a Series on the table's index. Without
    ``arm``, every arm is checked and the worst is reported.

    Examples
    --------
    >>> from elsewise.datasets import nie_wager
    >>> from elsewise.estimators import AIPW, DifferenceInMeans
    >>> data = nie_wager("C").data()
    >>> refute(AIPW(), data).passed.tolist(), refute(DifferenceInMeans(), data).passed.tolist()
    ([True, True, True], [False, True, True])
    """
    if not isinstance(estimator, Estimator):
        raise SettingError("refute takes an estimator, such as AIPW(), and then the data. It does its own fitting.")
    sample, seed = sample_of(data), estimator.random_state
    control = None if negative_control is None else _with_outcome(sample, negative_control)

    treatment = sample.schema.treatment
    arms = [treatment.arms[code] for code in treatment.compared] if arm is None and treatment.arms else [arm]

    def refit(altered: Sample) -> Array:
        """The estimates and their standard errors."""
        rows = CausalData.from_sample(altered)
        fit = estimator.fit(rows)
        found = [fit.estimate(each) for each in arms]
        errors = [
            _fallback_error(rows, each, seed) if one.se is None else one.se
            for each, one in zip(arms, found, strict=True)
        ]
        return np.array([[one.value for one in found], errors])

    def halves() -> tuple[Array, Array]:
        half = random_halves(sample, seed)
        first, second = refit(sample.take(half)), refit(sample.take(~half))
        return first[0] - second[0], np.hypot(first[1], second[1])

    values, errors = refit(sample)
    checks: dict[str, Callable[[], Any]] = {
        "placebo treatment": lambda: refit(_with_placebo(sample, seed)),
        "random covariate": lambda: (refit(_with_noise(sample, seed))[0] - values, errors),
        "subsets": halves,
    }
    if sample.extras:
        del checks["placebo treatment"]
    if control is not None:
        checks["negative control"] = lambda: refit(control)
    lines: list[dict[str, Any]] = []
    for check, run in progress(checks.items(), "Checking robustness", len(checks)):
        purpose, verdicts, limit = WORDS[check]
        try:
            with thread_limit(estimator.n_jobs):
                differences, scales = run()
        except (DataError, FitError, SettingError) as error:
            lines.append({"check": check, "meaning": f"{purpose} It could not be run on the altered data: {error}"})
            continue
        p_value, difference = min(zip(map(_p_value, differences, scales), differences, strict=True))
        p_value = min(p_value * len(arms), 1)
        meaning = f"{purpose} {verdicts[0]} {limit}" if p_value >= LEVEL else f"{purpose} {verdicts[1]}"
        lines.append(
            {
                "check": check,
                "passed": p_value >= LEVEL,
                "p_value": p_value,
                "difference": difference,
                "meaning": meaning,
            }
        )
    return pd.DataFrame(lines, columns=["check", "passed", "p_value", "difference", "meaning"]).astype(
        {"passed": "boolean"}
    )


def agreement(
    data: CausalData,
    arm: Label | None = None,
    *,
    estimand: str = "ate",
    random_state: int = 0,
    n_jobs: int | None = None,
) -> pd.DataFrame:
    """The same effect from methods that rest on different models: doubly robust, regression, weighting and matching.

    A method ``agrees`` if it is within sampling error of the first. Methods that cannot take these data are left out.

    Examples
    --------
    >>> from elsewise.datasets import nie_wager
    >>> bool(agreement(nie_wager("B").data()).agrees.all())
    True
    """
    found: dict[str, Estimate] = {}
    for name in OTHER_METHODS:
        try:
            estimator = find_class(name)(estimand=estimand, random_state=random_state, n_jobs=n_jobs)
            found[name] = estimator.fit(data).estimate(arm)
        except (DataError, FitError, SettingError):
            if not found:
                raise
    first = found[OTHER_METHODS[0]]
    # The estimates share their rows, so the larger error is a fair measure of how far apart chance could put them.
    lines = [
        each.as_row() | {"agrees": _p_value(each.value - first.value, max(each.se or 0, first.se or 0)) >= 0.05}
        for each in found.values()
    ]
    return pd.DataFrame(lines, pd.Index(list(found), name="method"))


def _p_value(difference: float, se: float | None) -> float:
    return float(2 * ndtr(-abs(difference) / se)) if se else float(difference == 0)


def _fallback_error(data: CausalData, arm: Label | None, seed: int) -> float:
    """A method without an interval is judged by the precision of the doubly robust estimate."""
    terms = EffectTerms.of(data, arm, seed, "This check")
    return getattr(terms.group(np.ones(len(terms.sample), bool)), "se", np.inf)


def _with_placebo(sample: Sample, seed: int) -> Sample:
    """A shuffled treatment would be unconfounded, and even the naive contrast would pass. This one is redrawn."""
    rng, nuisances = np.random.default_rng([seed, 1]), Nuisances(sample, seed)
    first_rows = np.unique(sample.cluster, return_index=True)[1][sample.cluster]
    # Where whole clusters were treated together, so is the placebo.
    rows = first_rows if (sample.t == sample.t[first_rows]).all() else np.arange(len(sample))
    if not sample.n_arms:
        mean = nuisances.mean_dose().values
        return replace(sample, t=(mean + rng.permutation(sample.t - mean))[rows])
    drawn = (nuisances.propensity().values.cumsum(axis=1)[:, :-1] < rng.random((len(sample), 1))).sum(axis=1)
    return replace(sample, t=drawn[rows])


def _with_noise(sample: Sample, seed: int) -> Sample:
    # Two values suit methods that match exactly on every covariate.
    noise = np.random.default_rng([seed, 2]).integers(2, size=len(sample))
    encoder = Encoder((*sample.schema.encoder.columns, Column("(noise)", (0, 1))))
    return sample.with_covariates(np.column_stack([sample.x, noise]), encoder)


def _with_outcome(sample: Sample, outcome: Any) -> Sample:
    if isinstance(outcome, str):
        encoder = sample.schema.encoder
        j = encoder.find(outcome)
        if len(encoder.columns[j].levels) > 2:
            raise DataError(f"The negative control {outcome!r} is a category. Choose a number or a yes-or-no column.")
        others = [k for k in range(len(encoder.columns)) if k != j]
        y, sample = sample.x[:, j].copy(), sample.with_covariates(sample.x[:, others], encoder.select(others))
    else:
        y = sample.align(outcome, "the negative control")
    if len(np.unique(y[~np.isnan(y)])) < 2:
        raise DataError("The negative control never varies. Choose another outcome.")
    binary = bool(np.isin(y[~np.isnan(y)], (0, 1)).all())
    return replace(sample, y=y, schema=replace(sample.schema, outcome="the negative control", binary=binary))
