"""The network that most neural estimators start from: a shared representation, and a head for each arm."""

from abc import abstractmethod
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from elsewise.core.storage import Stored
from elsewise.engines.nn.feeds import Batch
from elsewise.engines.nn.layers import MLP, Heads, LinkedHeads, Tensor
from elsewise.engines.nn.penalties import cross_entropy, outcome_loss, own_column, weighted_mean
from elsewise.engines.nn.trainer import Losses, Network

# Errors below a hundredth of the outcome's spread count as none.
LEAST_NOISE = 1e-4


@dataclass(frozen=True)
class Shape(Stored):
    """The sizes that a network is built to. Its encoder has ``depth`` layers, and each head one fewer and an output."""

    n_inputs: int
    n_arms: int
    n_rows: int
    width: int
    depth: int
    binary: bool = False

    def encoder(self, rng: np.random.Generator, n_outputs: int | None = None, copies: int | None = None) -> MLP:
        sizes = [self.n_inputs, *[self.width] * (self.depth - 1), n_outputs or self.width]
        return MLP(sizes, rng, copies, shortcut=self.depth > 1)

    def heads(self, rng: np.random.Generator, n_inputs: int | None = None) -> Heads:
        return LinkedHeads([n_inputs or self.width, *[self.width] * max(self.depth - 1, 1)], self.n_arms, rng)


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


def arm_masses(batch: Batch, n_arms: int = 2) -> Tensor:
    """A line per arm, with the weights of its rows and 0 for the others."""
    return jax.nn.one_hot(batch["arm"], n_arms, axis=0) * batch["w"]


def treatment_loss(logits: Tensor, batch: Batch) -> Tensor:
    """The cross-entropy of the arm, with the arms weighted equally."""
    return cross_entropy(logits, batch["arm"], batch["w"] * batch["arm_weight"])


def factual_loss(outcomes: Tensor, batch: Batch, w: Tensor = 1.0) -> Tensor:
    """The negative log-likelihood up to a constant: cross-entropy, or half the log of each arm's mean squared error.

    The log measures errors against each arm's own noise. A penalty therefore means the same however predictable the
    outcome is, and a noisy arm does not stop the training of a precise one.
    """
    losses = outcome_loss(own_column(outcomes, batch["arm"]), batch["y"], batch["binary"])
    masses = arm_masses(batch, outcomes.shape[1]) * batch["arm_weight"] * w
    means = masses @ losses / jnp.maximum(masses.sum(axis=1), 1e-8)
    by_arm = jnp.where(batch["binary"], means, jnp.log1p(means / LEAST_NOISE) / 2)
    return weighted_mean(by_arm, masses.sum(axis=1))
