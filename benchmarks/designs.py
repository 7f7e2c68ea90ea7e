"""Simulated tables that several suites share."""

import numpy as np
import pandas as pd
from scipy.special import expit

import elsewise as ew


def speed_design(n, seed=0):
    """Twenty uniform columns, with the true ``effect``, ``propensity`` and ``mean`` outcome."""
    rng = np.random.default_rng(seed)
    x = rng.random((n, 20))
    effect = (1 + expit(20 * (x[:, 0] - 1 / 3))) * (1 + expit(20 * (x[:, 1] - 1 / 3)))
    wave = np.sin(np.pi * x[:, 2] * x[:, 3])
    propensity = wave.clip(0.1, 0.9)
    t = (rng.random(n) < propensity).astype(int)
    baseline = wave + 2 * (x[:, 4] - 0.5) ** 2 + x[:, 5]
    y = baseline + (t - 0.5) * effect + rng.normal(size=n)
    frame = pd.DataFrame(x, columns=[f"x{j:02}" for j in range(20)], copy=False)
    return frame.assign(t=t, y=y, effect=effect, propensity=propensity, mean=baseline + (propensity - 0.5) * effect)


def as_data(frame, **roles):
    """Treatment ``t``, outcome ``y``, and the columns that start with x as covariates."""
    return ew.CausalData(frame, treatment="t", outcome="y", covariates=[c for c in frame if c.startswith("x")], **roles)


def rmse(estimate, truth):
    return float(np.sqrt(np.mean((np.asarray(estimate) - np.asarray(truth)) ** 2)))
