"""Multi-task adversarial learning."""

from dataclasses import dataclass
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from elsewise.core.arrays import Array
from elsewise.core.sample import Sample
from elsewise.engines.nn.arms import ArmNetwork, Shape, factual_loss
from elsewise.engines.nn.estimator import NeuralFit
from elsewise.engines.nn.feeds import Batch, Sampler, stratified
from elsewise.engines.nn.layers import Dense, Tensor
from elsewise.engines.nn.penalties import outcome_loss, weighted_mean
from elsewise.engines.nn.trainer import Losses, Player, Stage
from elsewise.estimators.treatments.equal_arms import EqualArmEstimator


class Selective(eqx.Module):
    """A network per arm that starts with one weight per input. ``n_repeated`` further inputs join every layer."""

    selection: Tensor
    layers: tuple[Dense, ...]

    def __init__(self, shape: Shape, rng: np.random.Generator, n_repeated: int = 0) -> None:
        self.selection = np.ones((shape.n_arms, 1, shape.n_inputs), np.float32)
        sizes = [shape.n_inputs, *[shape.width] * shape.depth, 1]
        self.layers = tuple(
            Dense(sizes[k] + n_repeated, sizes[k + 1], rng, shape.n_arms) for k in range(len(sizes) - 1)
        )

    def hidden(self, x: Tensor, *repeated: Tensor) -> Tensor:
        state = self.selection * x
        for layer in self.layers[:-1]:
            state = jax.nn.elu(layer(jnp.concatenate([state, *repeated], axis=2)))
        return state

    def __call__(self, x: Tensor, *repeated: Tensor) -> Tensor:
        return self.layers[-1](jnp.concatenate([self.hidden(x, *repeated), *repeated], axis=2))[:, :, 0].T

    def elastic_net(self) -> Losses:
        # Were later layers free, they would undo any shrinking of the selection.
        weights = [self.selection, *(layer.weight for layer in self.layers[:-1])]
        return {
            "lasso": sum(jnp.abs(each).sum() for each in weights) / len(self.selection),
            "ridge": sum((each**2).sum() for each in weights) / len(self.selection),
        }


class Adversaries(ArmNetwork):
    generator: Selective
    discriminator: Selective
    stages: ClassVar[tuple[Stage, ...]] = (
        Stage((Player(("discriminator",), "discriminator_losses"), Player(("generator",), repeats=2))),
    )

    def represent(self, x: Tensor) -> Tensor:
        return self.generator.hidden(x).transpose(1, 0, 2).reshape(len(x), -1)

    def outcomes(self, x: Tensor) -> Tensor:
        return self.generator(x)

    def losses(self, batch: Batch) -> Losses:
        outcomes = self.outcomes(batch["x"])
        own = {"factual": factual_loss(outcomes, batch), "adversary": -self._detection(outcomes, batch)}
        return own | self.generator.elastic_net()

    def discriminator_losses(self, batch: Batch) -> Losses:
        return {"detection": self._detection(self.outcomes(batch["x"]), batch)} | self.discriminator.elastic_net()

    def _detection(self, outcomes: Tensor, batch: Batch) -> Tensor:
        """The loss in telling each arm's observed outcomes from the generated ones, which count equally in all."""
        n_arms = outcomes.shape[1]
        factual = jax.nn.one_hot(batch["arm"], n_arms)
        shown = jnp.where(factual, batch["y"][:, None], jnp.where(batch["binary"], jax.nn.sigmoid(outcomes), outcomes))
        losses = outcome_loss(self.discriminator(batch["x"], shown.T[:, :, None]), factual, True)
        return weighted_mean(jnp.sum(losses * jnp.where(factual, n_arms - 1, 1), axis=1) / n_arms, batch["w"])


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class MTALFit(NeuralFit):
    def selection(self) -> pd.DataFrame:
        """How much each arm's network draws on each covariate: its selection weight, times the weights that follow."""
        generators = [network.generator for network in self.networks]
        sizes = [np.abs(each.selection[:, 0]) * np.linalg.norm(each.layers[0].weight, axis=2) for each in generators]
        treatment, found = self.schema.treatment, self.design.by_covariate(np.mean(sizes, axis=0).T)
        return pd.DataFrame({treatment.arms[code]: found[code] for code in [0, *treatment.compared]})


@dataclass(frozen=True, kw_only=True)
class MTAL(EqualArmEstimator[MTALFit]):
    """A network per arm that selects its own covariates, and adversaries that tell its outcomes from observed ones.

    Parameters
    ----------
    lasso, ridge : float, default 0.06 and 0.01
        The elastic net on the selection and hidden layers, each divided by the root of the number of rows.
    adversary : float, default 0.01
        How much the networks gain by fooling the adversaries.
    **others
        As for `TARNet`.

    Assumptions
    -----------
    Those of `AIPW`. Per-row effects have no intervals.

    References
    ----------
    Chu, Rathbun and Li (2022), CHIL.

    Examples
    --------
    >>> from elsewise.datasets import many_arms
    >>> from elsewise.estimators import MTAL
    >>> fit = MTAL(n_networks=2, max_steps=600).fit(many_arms(1500, n_arms=3, n_covariates=30).data())
    >>> sorted(fit.selection()[1].nlargest(3).index)
    ['x4', 'x5', 'x6']
    """

    lasso: float = 0.06
    ridge: float = 0.01
    adversary: float = 0.01

    def network(self, shape: Shape, rng: np.random.Generator) -> ArmNetwork:
        return Adversaries(Selective(shape, rng), Selective(shape, rng, 1))

    def _sampler(self, rows: Array, columns: dict[str, Array], batch_size: int) -> Sampler:
        return stratified(rows, columns["arm"][rows], batch_size, equal=True)

    def _fit(self, sample: Sample) -> MTALFit:
        return MTALFit(**self._fields(sample))
