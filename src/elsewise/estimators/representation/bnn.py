"""The balancing neural network."""

from dataclasses import dataclass
from typing import ClassVar

import jax.numpy as jnp
import numpy as np

from elsewise.core.errors import require_count
from elsewise.engines.nn.arms import ArmNetwork, Shape, TwoHeaded, arm_masses
from elsewise.engines.nn.feeds import Batch
from elsewise.engines.nn.layers import MLP, Heads, Tensor
from elsewise.engines.nn.penalties import scale_free
from elsewise.engines.nn.trainer import Losses
from elsewise.estimators.representation.tarnet import TARNet


class SharedHead(Heads):
    """One network for both arms, which reads the arm beside the representation."""

    def __init__(self, sizes: list[int], rng: np.random.Generator) -> None:
        self.networks = MLP([*sizes, 1], rng)

    def __call__(self, representation: Tensor) -> Tensor:
        both = [jnp.pad(representation, ((0, 0), (0, 1)), constant_values=arm) for arm in (-1, 1)]
        return super().__call__(jnp.stack(both))


class BalancingNetwork(TwoHeaded):
    def penalties(self, representation: Tensor, batch: Batch) -> Losses:
        control, treated = arm_masses(batch) / batch["w"].sum()
        half_gap, shift = treated.sum() - 0.5, (treated - control) @ scale_free(representation)
        return {"balance": jnp.abs(half_gap) + jnp.sqrt(half_gap**2 + shift @ shift + 1e-8)}


@dataclass(frozen=True, kw_only=True)
class BNN(TARNet):
    """A balanced representation, and one outcome network that reads the treatment beside it.

    Parameters
    ----------
    balance : float, default 0.1
        The strength of the penalty on the linear discrepancy between the arms.
    head_depth : int, default 2
        Hidden layers after the treatment joins. With 0, all rows get the same effect (on the logit, if binary).

    Assumptions
    -----------
    Those of `TARNet`, whose other settings it shares.

    References
    ----------
    Johansson, Shalit and Sontag (2016), ICML.

    Examples
    --------
    >>> from elsewise.datasets import nie_wager
    >>> from elsewise.estimators import BNN
    >>> simulated = nie_wager("B")
    >>> fit = BNN(n_networks=2, width=16).fit(simulated.data())
    >>> bool(fit.effects().effect.corr(simulated.truth.effect) > 0.8)
    True
    """

    balance: float = 0.1
    head_depth: int = 2
    scales_each_arm: ClassVar[bool] = False

    def _check_settings(self) -> None:
        super()._check_settings()
        require_count("head_depth", self.head_depth, 0)

    def network(self, shape: Shape, rng: np.random.Generator) -> ArmNetwork:
        return BalancingNetwork(
            shape.encoder(rng), SharedHead([shape.width + 1, *[shape.width] * self.head_depth], rng)
        )
