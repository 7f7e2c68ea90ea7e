"""Simulated panels, each with a known effect and a trap for the naive answer."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from elsewise.core.arrays import Array
from elsewise.core.panel import PanelData


def staggered_panel(
    n_units: int = 200,
    n_periods: int = 20,
    *,
    starts: Sequence[int] = (5, 10, 15),
    share_treated: float = 0.75,
    growth: float = 0.5,
    noise: float = 1.0,
    random_state: int = 0,
) -> PanelData:
    """Units with higher outcomes adopt. The effect is 2 at the start, and grows by ``growth`` each period."""
    rng, n_treated = np.random.default_rng(random_state), round(share_treated * n_units)
    first = np.append(np.resize(starts, n_treated), np.full(n_units - n_treated, n_periods))
    since = np.arange(n_periods) - first[:, None]
    levels = rng.normal(size=(n_units, 1)) + (first < n_periods)[:, None]
    # Each unit's errors wander, so that errors that ignore units are too small.
    errors = noise * (rng.normal(size=since.shape) + 0.3 * rng.normal(size=since.shape).cumsum(axis=1))
    y = levels + rng.normal(size=n_periods).cumsum() + (since >= 0) * (2 + growth * since) + errors
    return _panel({"treatment": since >= 0}, y, {})


def feedback_panel(n_units: int = 2000, n_periods: int = 6, *, random_state: int = 0) -> PanelData:
    """The sick are treated, which eases sickness. Treatment adds 1 to that period's outcome and 1 to the next."""
    rng = np.random.default_rng(random_state)
    sickness, t = np.zeros((2, n_units, n_periods))
    for period in range(n_periods):
        sickness[:, period] = rng.normal(size=n_units) - t[:, period - 1]
        t[:, period] = rng.random(n_units) < expit(0.8 * sickness[:, period] + 0.5 * t[:, period - 1])
    return _panel({"treatment": t}, t - sickness + rng.normal(size=t.shape), {"sickness": sickness})


def shared_confounder_panel(
    n_units: int = 1000, n_periods: int = 20, *, strength: float = 1.0, random_state: int = 0
) -> PanelData:
    """A hidden, slowly changing state drives three treatments and the outcome. Each treatment's effect is 1."""
    rng = np.random.default_rng(random_state)
    hidden = rng.normal(size=(n_units, 1)) + 0.1 * rng.normal(size=(n_units, n_periods)).cumsum(axis=1)
    x = rng.normal(size=hidden.shape)
    treatments = {name: rng.random(x.shape) < expit(0.7 * hidden + 0.3 * x) for name in "abc"}
    y = np.sum(list(treatments.values()), axis=0) + strength * hidden + x + rng.normal(size=x.shape)
    return _panel(treatments, y, {"x": x})


def _panel(treatments: dict[str, Array], y: Array, covariates: dict[str, Array]) -> PanelData:
    unit, time = np.indices(y.shape)
    columns: dict[str, Any] = {"unit": unit, "time": time, "outcome": y} | treatments | covariates
    table = pd.DataFrame({name: np.ravel(values) for name, values in columns.items()})
    return PanelData(
        table, unit="unit", time="time", treatment=list(treatments), outcome="outcome", covariates=list(covariates)
    )
