"""The base of the networks whose batches hold equally many rows from each arm."""

from dataclasses import dataclass

import numpy as np

from elsewise.core.arrays import Array
from elsewise.core.estimator import FitType
from elsewise.engines.learners.nuisances import Nuisances
from elsewise.engines.nn.estimator import NeuralEstimator, OutcomeScale


@dataclass(frozen=True, kw_only=True)
class EqualArmEstimator(NeuralEstimator[FitType]):
    def _columns(self, nuisances: Nuisances, scale: OutcomeScale) -> dict[str, Array]:
        # The batches already make the arms count equally, so weights must not do it again.
        w = nuisances.sample.w.astype(np.float32)
        return super()._columns(nuisances, scale) | {"w": w, "arm_weight": np.ones_like(w)}
