"""Published simulation designs for a binary treatment."""

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr

from elsewise.core.arrays import Array
from elsewise.core.errors import require_choice, require_count
from elsewise.datasets.dataset import Dataset


def kang_schafer(n: int = 1000, *, effect: float = 0.0, random_state: int = 0) -> Dataset:
    """Kang and Schafer (2007): linear in four latent columns, of which the analyst sees only distortions.

    >>> kang_schafer(500).data()
    CausalData(500 rows; treatment: 1 vs 0; outcome outcome; covariates x1, x2, x3, x4)
    """
    rng = generator(n, random_state)
    z = rng.normal(size=(4, n))
    x = [np.exp(z[0] / 2), z[1] / (1 + np.exp(z[0])) + 10, (z[0] * z[2] / 25 + 0.6) ** 3, (z[1] + z[3] + 20) ** 2]
    propensity, baseline = expit(np.array([-1, 0.5, -0.25, -0.1]) @ z), 210 + np.array([27.4, 13.7, 13.7, 13.7]) @ z
    return observe(np.array(x), propensity, baseline, np.full(n, effect), rng)


def wager_athey(design: str = "both", n: int = 2000, *, n_covariates: int = 10, random_state: int = 0) -> Dataset:
    """Wager and Athey (2018): "confounded" with no effect, "heterogeneous" and randomised, or "both"."""
    require_choice("design", design, ["confounded", "heterogeneous", "both"])
    require_count("n_covariates", n_covariates, 3 if design == "both" else 2)
    rng = generator(n, random_state)
    x = rng.random((n_covariates, n))
    effect = np.prod(1 + expit(20 * (x[:2] - 1 / 3)), axis=0) * (design != "confounded")
    if design == "heterogeneous":
        return observe(x, np.full(n, 0.5), -effect / 2, effect, rng)
    confounder = x[2 if design == "both" else 0]
    return observe(x, (1 + 20 * confounder * (1 - confounder) ** 3) / 4, 2 * confounder - 1 - effect / 2, effect, rng)


def nie_wager(
    design: str = "A", n: int = 1000, *, n_covariates: int = 6, noise: float = 1.0, random_state: int = 0
) -> Dataset:
    """Nie and Wager (2021): "A" hard nuisances, "B" a trial, "C" a constant effect, "D" unrelated arms."""
    require_choice("design", design, "ABCD")
    require_count("n_covariates", n_covariates, 5)
    rng = generator(n, random_state)
    x = rng.random((n_covariates, n)) if design == "A" else rng.normal(size=(n_covariates, n))
    if design == "A":
        wave = np.sin(np.pi * x[0] * x[1])
        propensity, mean, effect = (
            wave.clip(0.1, 0.9),
            wave + 2 * (x[2] - 0.5) ** 2 + x[3] + x[4] / 2,
            x[:2].mean(axis=0),
        )
    elif design == "B":
        mean = np.maximum(x[0] + x[1], x[2]).clip(0) + (x[3] + x[4]).clip(0)
        propensity, effect = np.full(n, 0.5), x[0] + np.logaddexp(0, x[1])
    elif design == "C":
        propensity, mean, effect = expit(-x[1] - x[2]), 2 * np.logaddexp(0, x[:3].sum(axis=0)), np.ones(n)
    else:
        treated, control = x[:3].sum(axis=0).clip(0), x[3:5].sum(axis=0).clip(0)
        propensity, mean, effect = 1 / (1 + np.exp(-x[0]) + np.exp(-x[1])), (treated + control) / 2, treated - control
    return observe(x, propensity, mean - effect / 2, effect, rng, noise)


def hahn(n: int = 250, *, nonlinear: bool = True, heterogeneous: bool = True, random_state: int = 0) -> Dataset:
    """After Hahn, Murray and Carvalho (2020): treatment goes to those expected to do well without it."""
    rng = generator(n, random_state)
    x = np.vstack([rng.normal(size=(3, n)), rng.integers(2, size=n), level := rng.integers(3, size=n)])
    baseline = np.array([2, -1, -4])[level] + (6 * np.abs(x[2] - 1) - 6 if nonlinear else 1 + x[0] * x[2])
    propensity = 0.8 * ndtr(3 * baseline / baseline.std() - x[0] / 2) + 0.05 + rng.random(n) / 10
    simulated = observe(x, propensity, baseline, 1 + 2 * x[1] * x[3] if heterogeneous else np.full(n, 3.0), rng)
    return Dataset(simulated.table, simulated.roles | {"categorical": ["x5"]}, simulated.truth)


def generator(n: int, random_state: int) -> np.random.Generator:
    require_count("n", n, 2)
    require_count("random_state", random_state, 0)
    return np.random.default_rng(random_state)


def observe(
    x: Array, propensity: Array, baseline: Array, effect: Array, rng: np.random.Generator, noise: float = 1.0
) -> Dataset:
    names = [f"x{j + 1}" for j in range(len(x))]
    t = (rng.random(len(effect)) < propensity).astype(int)
    table = pd.DataFrame(x.T, columns=names).assign(
        treatment=t, outcome=baseline + t * effect + noise * rng.normal(size=len(t))
    )
    truth = pd.DataFrame({"effect": effect, "mu0": baseline, "mu1": baseline + effect, "propensity": propensity})
    return Dataset(table, {"treatment": "treatment", "outcome": "outcome", "covariates": names}, truth)
