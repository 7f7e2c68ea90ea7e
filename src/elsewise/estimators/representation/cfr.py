"""Counterfactual regression: TARNet with a penalty on how far apart the arms lie."""

from dataclasses import dataclass
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from elsewise.core.errors import require_choice
from elsewise.engines.nn.arms import ArmNetwork, Shape, TwoHeaded, arm_masses, treatment_loss
from elsewise.engines.nn.feeds import Batch
from elsewise.engines.nn.layers import MLP, Tensor
from elsewise.engines.nn.penalties import DISTANCES, imbalance, scale_free, weighted_mean
from elsewise.engines.nn.trainer import Losses, Rival, Stage
from elsewise.estimators.representation.tarnet import TARNet


class Balanced(TwoHeaded):
    n_arms: int = eqx.field(static=True)
    distance: str = eqx.field(static=True)
    across: str = eqx.field(static=True)

    def penalties(self, representation: Tensor, batch: Batch) -> Losses:
        return {"balance": imbalance(representation, arm_masses(batch, self.n_arms), self.distance, self.across)}


class Uninformative(TwoHeaded):
    """``critic`` learns the chance of each arm, with the arms weighted equally.

    Where it is right, its mean divergence from equal chances is the mutual information of representation and arm.
    """

    critic: MLP
    stages: ClassVar = (Stage((Rival(("critic",), "critic_losses", repeats=3), Rival(("encoder", "heads")))),)

    def critic_losses(self, batch: Batch) -> Losses:
        return {"critic": treatment_loss(self.critic(scale_free(self.represent(batch["x"]))), batch)}

    def penalties(self, representation: Tensor, batch: Batch) -> Losses:
        logs = jax.nn.log_softmax(self.critic(scale_free(representation)))
        divergence = jnp.sum(jnp.exp(logs) * logs, axis=1) + np.log(logs.shape[1])
        return {"balance": weighted_mean(divergence, batch["w"] * batch["arm_weight"])}


@dataclass(frozen=True, kw_only=True)
class CFR(TARNet):
    """`TARNet`, with a representation in which the arms look alike.

    Parameters
    ----------
    balance : float, default 0.3
        The penalty's strength. Too much erases confounders, and brings their bias into the per-row effects.
    distance : {"mmd", "kernel_mmd", "wasserstein", "mutual_information"}, default "mmd"
        Between the arms' means; under a Gaussian kernel; by optimal transport; or what a critic can tell of the arm.
    across : {"pairs", "barycentre"}, default "pairs"
        Compare every two arms, or each arm with the centre of all. Mutual information takes all arms at once.

    Assumptions
    -----------
    Those of `TARNet`, whose other settings it shares.

    References
    ----------
    Shalit, Johansson and Sontag (2017), ICML.

    Examples
    --------
    >>> from elsewise.datasets import nie_wager
    >>> from elsewise.estimators import CFR
    >>> simulated = nie_wager("B")
    >>> fit = CFR(n_networks=2, width=16).fit(simulated.data())
    >>> bool(fit.effects().effect.corr(simulated.truth.effect) > 0.8)
    True
    """

    balance: float = 0.3
    distance: str = "mmd"
    across: str = "pairs"

    def _check_settings(self) -> None:
        super()._check_settings()
        require_choice("distance", self.distance, [*DISTANCES, "mutual_information"])
        require_choice("across", self.across, ["pairs", "barycentre"])

    def network(self, shape: Shape, rng: np.random.Generator) -> ArmNetwork:
        parts = shape.encoder(rng), shape.heads(rng)
        if self.distance in DISTANCES:
            return Balanced(*parts, shape.n_arms, self.distance, self.across)
        return Uninformative(*parts, MLP([shape.width, shape.width, shape.n_arms], rng))
