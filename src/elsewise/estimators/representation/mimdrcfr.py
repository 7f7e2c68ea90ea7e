"""Disentangled representations that are pushed towards independence."""

from dataclasses import dataclass, replace
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from elsewise.engines.nn.arms import ArmNetwork, Shape, factual_loss, treatment_loss
from elsewise.engines.nn.feeds import Batch
from elsewise.engines.nn.layers import MLP, Dense, Tensor
from elsewise.engines.nn.penalties import scale_free
from elsewise.engines.nn.trainer import Losses, Rival, Stage
from elsewise.estimators.representation.factors import Factored, FactorEstimator, factor_layers

_CRITICS = Rival(("critics",), "critic_losses", repeats=3)


def club(target: Tensor, mean: Tensor, log_variance: Tensor) -> Tensor:
    """An upper bound on mutual information per dimension: a Gaussian's fit to its own row, less its fit to all rows."""
    to_all = target.var(axis=-2, keepdims=True) + (target.mean(axis=-2, keepdims=True) - mean) ** 2
    return jnp.mean((to_all - (target - mean) ** 2) * jnp.exp(-log_variance), axis=(-2, -1)) / 2


class Independent(Factored):
    """The factors share a ``bottom``. Each of the ``critics`` predicts one factor from the next."""

    bottom: MLP
    treatment: Dense
    critics: MLP
    stages: ClassVar = (Stage((_CRITICS, Rival(("bottom", "encoder", "heads", "treatment")))),)

    def factors(self, x: Tensor) -> Tensor:
        return self.encoder(self.bottom(x))

    def paths(self) -> Tensor:
        return self.bottom.paths() @ self.encoder.paths()

    def input_norms(self) -> Tensor:
        return self.bottom.input_norms()

    def guesses(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The standardised factors, and the critics' mean and bounded log variance for them."""
        factors = self.factors(x)
        factors = jax.vmap(scale_free)(factors) * factors.shape[-1] ** 0.5
        mean, spread = jnp.split(self.critics(jnp.roll(factors, 1, axis=0)), 2, axis=-1)
        return factors, mean, jnp.tanh(spread)

    def critic_losses(self, batch: Batch) -> Losses:
        factors, mean, log_variance = self.guesses(batch["x"])
        return {"critics": jnp.mean((factors - mean) ** 2 * jnp.exp(-log_variance) + log_variance)}

    def losses(self, batch: Batch) -> Losses:
        x = batch["x"]
        return self.shared_losses(batch) | {
            "factual": factual_loss(self.outcomes(x), batch),
            "treatment": treatment_loss(self.treatment(jnp.concatenate(self.factors(x)[:2], axis=1)), batch),
            # A bound below 0 says only that its critic lags.
            "independence": jax.nn.relu(club(*self.guesses(x))).sum(),
            "orthogonality": self.orthogonality(x),
        }


@dataclass(frozen=True, kw_only=True)
class MIMDRCFR(FactorEstimator):
    """The three factors of `DRCFR` on a shared bottom, with their mutual information minimised.

    Parameters
    ----------
    treatment, balance : float, default 1
        As for `DRCFR`.
    independence : float, default 0.1
        The strength of the CLUB bound on the information between each two factors.
    orthogonality : float, default 0.1
        That of the penalty on a column that feeds two factors.

    Assumptions
    -----------
    Those of `TARNet`, whose other settings it shares.

    References
    ----------
    Cheng et al. (2022), SIGIR.

    Examples
    --------
    >>> from elsewise.datasets import role_blocks
    >>> from elsewise.estimators import MIMDRCFR
    >>> simulated = role_blocks(n_instruments=2, n_confounders=2, n_adjusters=2)
    >>> fit = MIMDRCFR(n_networks=2, width=16).fit(simulated.data())
    >>> fit.roles.loc["instrument1"].idxmax() != "adjuster"
    True
    """

    independence: float = 0.1
    orthogonality: float = 0.1

    def network(self, shape: Shape, rng: np.random.Generator) -> ArmNetwork:
        encoder, heads, size = factor_layers(replace(shape, n_inputs=shape.width, depth=1), rng)
        critics = MLP([size, size, 2 * size], rng, 3)
        return Independent(encoder, heads, shape.encoder(rng), Dense(2 * size, 2, rng), critics)
