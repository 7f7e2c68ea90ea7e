"""Simulated tables with known effects, and the bands that statistical tests are held to."""

import numpy as np
import pandas as pd
from scipy.special import expit
from scipy.stats import binom

import elsewise as ew

COVARIATES = ["age", "income", "noise", "region"]


def confounded(n=1500, seed=0, treatment="binary", randomised=False):
    """``effect`` is ``2 + age``, and twice that for a third arm. The naive contrast is about 1.7 too high."""
    rng = np.random.default_rng(seed)
    age, income, noise = rng.normal(size=(3, n))
    region = rng.choice(["east", "north", "west"], n)
    score = (0.7 * age + 0.4 * income + 0.4 * (region == "north") - 0.5) * (not randomised)
    t = (rng.random(n) < expit(score)).astype(int)
    if treatment == "arms":
        t = (rng.random(n) < expit(score + 1)) * rng.integers(1, 3, n)
    elif treatment == "dose":
        t = score + rng.normal(size=n)
    y = t * (2 + age) + 1.5 * age + income + (region == "north") + 0.5 * rng.normal(size=n)
    columns = {"age": age, "income": income, "noise": noise, "region": region}
    return pd.DataFrame(columns | {"t": t, "y": y, "effect": 2 + age, "propensity": expit(score)})


def as_data(table, **roles):
    return ew.CausalData(table, **{"treatment": "t", "outcome": "y", "covariates": COVARIATES} | roles)


def true_average(frame, estimand):
    e = frame.propensity
    return np.average(
        frame.effect, weights={"ate": None, "att": frame.t == 1, "atc": frame.t == 0, "ato": e * (1 - e)}[estimand]
    )


def expect_rate(hits, draws, rate=0.95):
    """Fail if ``hits`` is outside the band that a binomial count leaves once in 500 runs, on either side."""
    low, high = binom.ppf([0.001, 0.999], draws, rate)
    assert low <= hits <= high, f"{hits} of {draws} is outside {low:.0f} to {high:.0f}"


def rmse(estimate, truth):
    return float(np.sqrt(np.mean((np.asarray(estimate) - np.asarray(truth)) ** 2)))
