"""Decomposed representations, with a learned weight for each training row."""

from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from elsewise.core.sample import Sample
from elsewise.engines.nn.arms import ArmNetwork, Shape, arm_masses, factual_loss, treatment_loss
from elsewise.engines.nn.feeds import Batch
from elsewise.engines.nn.layers import SCALAR_PACE, Dense, Heads, Tensor
from elsewise.engines.nn.penalties import imbalance, weighted_mean
from elsewise.engines.nn.trainer import Losses, Player, Stage
from elsewise.estimators.representation.factors import Factored, FactorEstimator, factor_layers

_LAYERS = Player(("encoder", "heads", "treatment", "adjuster_heads"))


class Decomposed(Factored):
    treatment: Dense
    adjuster_heads: Heads
    row_weights: Tensor
    stages: ClassVar = (Stage((_LAYERS, Player(("row_weights",), "weight_losses"))),)

    def weights(self, batch: Batch) -> Tensor:
        return jax.nn.softplus(SCALAR_PACE * self.row_weights[batch["row"]]) / np.log(2)

    def losses(self, batch: Batch) -> Losses:
        (instruments, _, adjusters), weights = self.factors(batch["x"]), self.weights(batch)
        # Outcomes are centred in each arm or binary, so 0 parts the high from the low.
        sides = jnp.stack([batch["y"] > 0, batch["y"] <= 0])
        return self.shared_losses(batch) | {
            "factual": factual_loss(self.outcomes(batch["x"]), batch, weights),
            "adjustment": factual_loss(self.adjuster_heads(adjusters), batch),
            "treatment": treatment_loss(self.treatment(instruments), batch),
            "exclusion": sum(imbalance(instruments, sides * mass * weights) for mass in arm_masses(batch)),
            "orthogonality": self.orthogonality(batch["x"]),
        }

    def weight_losses(self, batch: Batch) -> Losses:
        weights, masses = self.weights(batch), arm_masses(batch)
        drift = sum((weighted_mean(weights, mass) - 1) ** 2 for mass in masses)
        return {
            "factual": factual_loss(self.outcomes(batch["x"]), batch, weights),
            "weighting": imbalance(self.factors(batch["x"])[1], masses * weights) + drift,
        }


@dataclass(frozen=True, kw_only=True)
class DeRCFR(FactorEstimator):
    """Instruments, confounders and adjusters from separate columns, with row weights that balance the confounders.

    The networks and the weights are trained in turn. The fit's ``roles`` say which columns feed each factor.

    Parameters
    ----------
    treatment, exclusion : float, default 1
        The strengths with which instruments must predict the treatment, and say nothing of the outcome within an arm.
    adjustment, balance : float, default 0.1 and 3
        Those with which adjusters must predict the outcome, and say nothing of the treatment.
    orthogonality : float, default 0.1
        That of the penalty on a column that feeds two factors. Too much fills a factor with columns of noise.
    weighting : float, default 10
        That of the confounders' imbalance under the row weights.

    Assumptions
    -----------
    Those of `TARNet`, whose other settings it shares.

    References
    ----------
    Wu et al. (2020), arXiv 2006.07040.

    Examples
    --------
    >>> from elsewise.datasets import role_blocks
    >>> from elsewise.estimators import DeRCFR
    >>> simulated = role_blocks(n_instruments=2, n_confounders=2, n_adjusters=2)
    >>> fit = DeRCFR(n_networks=2, width=16).fit(simulated.data())
    >>> fit.roles.loc["instrument1"].idxmax() != "adjuster"
    True
    """

    exclusion: float = 1.0
    adjustment: float = 0.1
    balance: float = 3.0
    orthogonality: float = 0.1
    weighting: float = 10.0

    def network(self, shape: Shape, rng: np.random.Generator) -> ArmNetwork:
        encoder, heads, size = factor_layers(shape, rng)
        # Room for a power of two of rows, so that like tables share a compilation.
        row_weights = np.zeros(max(4096, 1 << (shape.n_rows - 1).bit_length()), np.float32)
        return Decomposed(encoder, heads, Dense(size, 2, rng), shape.heads(rng, size), row_weights)

    def _fields(self, sample: Sample) -> dict[str, Any]:
        fields = super()._fields(sample)
        # Predictions do not use the row weights, and a saved model must hold nothing per row.
        return fields | {"parameters": tuple(each | {".row_weights": np.zeros(0)} for each in fields["parameters"])}
