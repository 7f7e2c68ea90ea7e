"""The network that most neural estimators start from: a shared representation, and a head for each arm."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from elsewise.core.storage import Stored
from elsewise.engines.nn.feeds import Batch
from elsewise.engines.nn.layers import MLP, Heads, Tensor
from elsewise.engines.nn.penalties import outcome_loss, own_column, weighted_mean
from elsewise.engines.nn.trainer import Losses, Network


@dataclass(frozen=True)
class Shape(Stored):
    """The sizes that a network is built to. Its encoder has ``depth`` layers, and each head one fewer and an output."""

    n_inputs: int
    n_arms: int
    n_rows: int
    width: int
    depth: int

    def encoder(self, rng: np.random.Generator, n_outputs: int | None = None) -> MLP:
        return MLP([self.n_inputs, *[self.width] * (self.depth - 1), n_outputs or self.width], rng)

    def heads(self, rng: np.random.Generator, n_inputs: int | None = None) -> Heads:
        return Heads([n_inputs or self.width, *[self.width] * max(self.depth - 1, 1)], self.n_arms, rng)


class ArmNetwork(Network):
    """Predicts each arm's scaled outcome, or its logit.

    A batch has ``x``, ``arm``, ``y``, ``propensity`` and ``binary``; ``w``, which makes it stand for the population;
    and ``arm_weight``, a further factor that makes each arm count equally.
    """

    @abstractmethod
    def represent(self, x: Tensor) -> Tensor: ...

    @abstractmethod
    def outcomes(self, x: Tensor) -> Tensor: ...

    def held_out_loss(self, batch: Batch) -> Tensor:
        return factual_loss(self.outcomes(batch["x"]), batch)


class TwoHeaded(ArmNetwork):
    encoder: MLP
    heads: Heads

    def represent(self, x: Tensor) -> Tensor:
        return self.encoder(x)

    def outcomes(self, x: Tensor) -> Tensor:
        return self.heads(self.represent(x))

    def losses(self, batch: Batch) -> Losses:
        representation = self.represent(batch["x"])
        shared = {
            "factual": factual_loss(self.heads(representation), batch),
            "sparsity": self.encoder.input_norms().sum(),
        }
        return shared | self.penalties(representation, batch)

    def penalties(self, representation: Tensor, batch: Batch) -> Losses:
        """The named losses that set a method apart from TARNet."""
        return {}


def factual_loss(outcomes: Tensor, batch: Batch, w: Tensor = 1.0) -> Tensor:
    losses = outcome_loss(own_column(outcomes, batch["arm"]), batch["y"], batch["binary"])
    return weighted_mean(losses, batch["w"] * batch["arm_weight"] * w)
