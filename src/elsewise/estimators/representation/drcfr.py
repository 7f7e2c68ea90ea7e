"""Counterfactual regression on disentangled representations."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from elsewise.engines.nn.arms import ArmNetwork, Shape, factual_loss, treatment_loss
from elsewise.engines.nn.feeds import Batch
from elsewise.engines.nn.layers import Dense
from elsewise.engines.nn.penalties import own_column
from elsewise.engines.nn.trainer import Losses
from elsewise.estimators.representation.factors import Factored, FactorEstimator, factor_layers


class Disentangled(Factored):
    treatment: Dense
    weighting: Dense

    def losses(self, batch: Batch) -> Losses:
        factors = self.factors(batch["x"])
        logits = self.weighting(jax.lax.stop_gradient(factors[1]))
        # The model weights the arms equally, so one over its chance is one plus the ratio of the arms' densities.
        chance = jax.lax.stop_gradient(own_column(jax.nn.softmax(logits), batch["arm"]))
        return self.shared_losses(batch) | {
            "factual": factual_loss(self.outcomes(batch["x"]), batch, 1 / chance.clip(0.05, 0.95)),
            "treatment": treatment_loss(self.treatment(jnp.concatenate(factors[:2], axis=1)), batch),
            "weighting": treatment_loss(logits, batch),
        }


@dataclass(frozen=True, kw_only=True)
class DRCFR(FactorEstimator):
    """Three representations: instruments, confounders and adjusters. The fit's ``roles`` say what feeds each.

    Instruments and confounders predict the treatment; confounders and adjusters predict the outcome. Only the adjusters
    are balanced, and the confounders' imbalance is met by weighting the rows.

    Parameters
    ----------
    treatment, balance : float, default 1
        The strengths of the treatment's cross-entropy, and of the adjusters' linear MMD.

    Assumptions
    -----------
    Those of `TARNet`, whose other settings it shares. Nothing keeps instruments out of the confounders.

    References
    ----------
    Hassanpour and Greiner (2020), ICLR.

    Examples
    --------
    >>> from elsewise.datasets import role_blocks
    >>> from elsewise.estimators import DRCFR
    >>> simulated = role_blocks(n_instruments=2, n_confounders=2, n_adjusters=2)
    >>> fit = DRCFR(n_networks=2, width=16).fit(simulated.data())
    >>> fit.roles.loc["instrument1"].idxmax() != "adjuster"
    True
    """

    def network(self, shape: Shape, rng: np.random.Generator) -> ArmNetwork:
        encoder, heads, size = factor_layers(shape, rng)
        return Disentangled(encoder, heads, Dense(2 * size, 2, rng), Dense(size, 2, rng))
