"""TARNet with a third head for the treatment, and targeted regularisation."""

from dataclasses import dataclass

import jax
import numpy as np

from elsewise.engines.nn.arms import ArmNetwork, Shape, TwoHeaded
from elsewise.engines.nn.feeds import Batch
from elsewise.engines.nn.layers import Dense, Tensor
from elsewise.engines.nn.penalties import cross_entropy, outcome_loss, own_column, weighted_mean
from elsewise.engines.nn.trainer import Losses
from elsewise.estimators.representation.tarnet import TARNet

# Keeps the targeted step, which divides by a chance, from throwing the few rows whose arm was all but certain.
CHANCE_MARGIN = 0.05


class ThreeHeaded(TwoHeaded):
    treatment: Dense
    epsilon: Tensor

    def outcomes(self, x: Tensor) -> Tensor:
        return self.targeted(self.represent(x))

    def targeted(self, representation: Tensor) -> Tensor:
        """The heads' outcomes, each moved by its arm's epsilon over its chance."""
        chances = jax.nn.softmax(self.treatment(representation))
        return self.heads(representation) + self.epsilon * CHANCE_MARGIN / (chances + CHANCE_MARGIN)

    def penalties(self, representation: Tensor, batch: Batch) -> Losses:
        errors = outcome_loss(own_column(self.targeted(representation), batch["arm"]), batch["y"], batch["binary"])
        return {
            "treatment": cross_entropy(self.treatment(representation), batch["arm"], batch["w"]),
            "targeting": weighted_mean(errors, batch["w"]),
        }


@dataclass(frozen=True, kw_only=True)
class Dragonnet(TARNet):
    """`TARNet`, with a representation that must also predict the treatment, and outcomes targeted at their mean.

    Parameters
    ----------
    treatment : float, default 1
        The strength of the cross-entropy of a linear head for the arm.
    targeting : float, default 1
        The strength of targeted regularisation, which drives the residuals' inverse-propensity mean to 0 in each arm.

    Assumptions
    -----------
    Those of `TARNet`, whose other settings it shares.

    References
    ----------
    Shi, Blei and Veitch (2019), NeurIPS.

    Examples
    --------
    >>> from elsewise.datasets import nie_wager
    >>> from elsewise.estimators import Dragonnet
    >>> simulated = nie_wager("B")
    >>> fit = Dragonnet(n_networks=2, width=16).fit(simulated.data())
    >>> bool(fit.effects().effect.corr(simulated.truth.effect) > 0.8)
    True
    """

    treatment: float = 1.0
    targeting: float = 1.0

    def network(self, shape: Shape, rng: np.random.Generator) -> ArmNetwork:
        treatment, epsilon = Dense(shape.width, shape.n_arms, rng), np.zeros(shape.n_arms, np.float32)
        return ThreeHeaded(shape.encoder(rng), shape.heads(rng), treatment, epsilon)
