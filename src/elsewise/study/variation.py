"""How far the estimated effects spread over the rows."""

from dataclasses import dataclass

import numpy as np

from elsewise.core.arrays import Array
from elsewise.core.fit import EffectFit
from elsewise.core.storage import Stored


@dataclass(frozen=True)
class Spread(Stored):
    """The 1st to 99th percentiles of the held-out effects of the supported rows."""

    percentiles: Array

    def at(self, percent: int) -> float:
        return float(self.percentiles[percent - 1])


def describe_spread(fit: EffectFit) -> dict[int, Spread]:
    """One spread per arm code."""
    assert fit.training is not None and fit.training_supported is not None
    w, spreads = fit.training_sample("The spread of effects").w, {}
    for column, (effects, supported) in enumerate(zip(fit.training.effect.T, fit.training_supported.T, strict=True)):
        if supported.any():
            found = np.percentile(effects[supported], np.arange(1, 100), weights=w[supported], method="inverted_cdf")
            spreads[column + 1] = Spread(found)
    return spreads
