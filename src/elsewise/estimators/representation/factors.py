"""What the methods share that split the covariates into instruments, confounders and adjusters."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
import numpy as np
import pandas as pd

from elsewise.core import plots
from elsewise.core.arrays import Array
from elsewise.core.results import RowEffects
from elsewise.core.sample import Sample
from elsewise.engines.learners.folds import thin
from elsewise.engines.learners.nuisances import Nuisances
from elsewise.engines.nn.arms import ArmNetwork, Shape, arm_masses
from elsewise.engines.nn.estimator import Members, NeuralFit
from elsewise.engines.nn.feeds import Batch
from elsewise.engines.nn.layers import MLP, Heads, Tensor, unit_length
from elsewise.engines.nn.penalties import imbalance
from elsewise.engines.nn.trainer import Losses, apply
from elsewise.estimators.representation.tarnet import SparseEstimator

if TYPE_CHECKING:
    from matplotlib.figure import Figure

ROLES = ["instrument", "confounder", "adjuster"]


class Factored(ArmNetwork):
    """``encoder`` has a copy for each of the `ROLES`. The heads never see the instruments."""

    encoder: MLP
    heads: Heads

    def factors(self, x: Tensor) -> Tensor:
        return self.encoder(x)

    def paths(self) -> Tensor:
        return self.encoder.paths()

    def represent(self, x: Tensor) -> Tensor:
        return jnp.concatenate(self.factors(x), axis=1)

    def outcomes(self, x: Tensor) -> Tensor:
        return self.heads(jnp.concatenate(self.factors(x)[1:], axis=1))

    def reach(self, x: Tensor) -> Tensor:
        """By row, input and role: how much the input moves that factor, through the product of the weights."""
        return jnp.abs(x)[:, :, None] * jnp.abs(self.paths()).mean(axis=-1).T

    def orthogonality(self, x: Tensor) -> Tensor:
        """The sum of the three cosines between the factors' reaches. It is 0 if no input feeds two factors."""
        reaches = unit_length(self.reach(x).mean(axis=0).T)
        return jnp.sum(reaches * jnp.roll(reaches, 1, axis=0))

    def shared_losses(self, batch: Batch) -> Losses:
        adjusters = self.factors(batch["x"])[2]
        return {"balance": imbalance(adjusters, arm_masses(batch)), "sparsity": self.input_norms().sum()}

    def input_norms(self) -> Tensor:
        return self.encoder.input_norms()


def factor_layers(shape: Shape, rng: np.random.Generator) -> tuple[MLP, Heads, int]:
    """The encoder and heads of a `Factored` network, and the width of one factor."""
    size = max(shape.width // 2, 1)
    return shape.encoder(rng, size, len(ROLES)), shape.heads(rng, 2 * size), size


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class FactorFit(NeuralFit):
    """``roles`` has each covariate's share of the instrument, confounder and adjuster factors; each column sums to 1.

    The representation is those three factors side by side.
    """

    roles: pd.DataFrame

    def plot_roles(self) -> "Figure":
        """The shares of the covariates that matter most."""
        shown = self.roles[self.roles.max(axis=1).rank(ascending=False, method="first") <= plots.MOST_TERMS_DRAWN]
        figure, axes = plots.new_axes(1.4 + 0.22 * len(shown))
        heights = plots.label_rows(axes, shown.index)
        for role, marker in zip(ROLES, "os^", strict=True):
            axes.plot(shown[role], heights, marker, alpha=0.8, label=f"{role.capitalize()}s")
        axes.set_xlabel("Share of the factor")
        figure.legend(loc="outside upper right", ncols=3, frameon=False)
        return figure


@dataclass(frozen=True, kw_only=True)
class FactorEstimator(SparseEstimator[FactorFit]):
    treatment: float = 1.0
    balance: float = 1.0

    def _fit(self, sample: Sample) -> FactorFit:
        return FactorFit(**self._fields(sample))

    def _results(self, nuisances: Nuisances, training: RowEffects, outcomes: Array, members: Members) -> dict[str, Any]:
        design, rows = members.design, thin(np.arange(len(members.folds)), 256)
        x = design.inputs(nuisances.sample.x[rows], members.folds[rows])
        reaches = [design.by_covariate(apply(network, "reach", x).mean(axis=0)) for network in members.networks]
        roles = pd.DataFrame(sum(reach / reach.sum() for reach in reaches) / len(reaches)).set_axis(ROLES, axis=1)
        return super()._results(nuisances, training, outcomes, members) | {"roles": roles}
