"""The treatment-agnostic representation network."""

from dataclasses import dataclass

import numpy as np

from elsewise.core.estimator import FitType
from elsewise.engines.nn.arms import ArmNetwork, Shape, TwoHeaded
from elsewise.engines.nn.estimator import NeuralEstimator, NeuralFit


@dataclass(frozen=True, kw_only=True)
class SparseEstimator(NeuralEstimator[FitType]):
    """A neural estimator with a group lasso on its inputs, which weakens as the rows grow."""

    sparsity: float = 1.5


@dataclass(frozen=True, kw_only=True)
class TARNet(SparseEstimator[NeuralFit]):
    """A representation shared by all rows, and a head for each arm that only that arm's rows train.

    Encoder and heads each have a linear path beside their layers, and each head ends in a learned link.

    Parameters
    ----------
    width, depth : int, default 32 and 2
        Units per layer, and layers in the encoder.
    learning_rate, weight_decay : float, default 0.01 and 0.1
        For Adam, with the decay applied apart from the gradient.
    sparsity : float, default 1.5
        A group-lasso penalty on each input's weights, divided by the root of the number of rows.
    batch_size : int, optional
        Default: 128, or 512 from 20,000 rows.
    max_steps, patience : int, default 5000 and 200
        Training stops once the held-out loss has not fallen for ``patience`` steps, and the best weights are kept.
    n_networks : int, default 5
        Each is trained without one fold. New rows get their average, and training rows the one that never saw them.
    estimand, outcome_model, propensity_model, folds, random_state, n_jobs
        As for `AIPW`. ``estimate()`` comes from doubly robust scores on the out-of-fold outcomes.

    Assumptions
    -----------
    Those of `AIPW`. Per-row effects have no intervals.

    References
    ----------
    Shalit, Johansson and Sontag (2017), ICML.

    Examples
    --------
    >>> from elsewise.datasets import nie_wager
    >>> from elsewise.estimators import TARNet
    >>> simulated = nie_wager("B")
    >>> bool(TARNet(n_networks=2, width=16).fit(simulated.data()).effects().effect.corr(simulated.truth.effect) > 0.9)
    True
    """

    def network(self, shape: Shape, rng: np.random.Generator) -> ArmNetwork:
        return TwoHeaded(shape.encoder(rng), shape.heads(rng))
