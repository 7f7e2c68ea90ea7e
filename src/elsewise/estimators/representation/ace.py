"""A balanced representation that preserves the similarity of all pairs of rows."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from elsewise.core.errors import require_choice
from elsewise.engines.nn.arms import ArmNetwork, Shape
from elsewise.engines.nn.feeds import Batch
from elsewise.engines.nn.layers import Tensor
from elsewise.engines.nn.penalties import DISTANCES, penalised, squared_distances
from elsewise.engines.nn.trainer import Losses
from elsewise.estimators.representation.cfr import Balanced
from elsewise.estimators.representation.site import propensity_similarity
from elsewise.estimators.representation.tarnet import TARNet


def similarity_divergence(representation: Tensor, propensity: Tensor) -> Tensor:
    """KL(P, Q) over all pairs of different rows, with P from their propensities and Q from their distances."""
    itself = jnp.where(jnp.eye(len(propensity), dtype=bool), -1e9, 0)
    log_p = jax.nn.log_softmax(itself + propensity_similarity(propensity[:, None], propensity), axis=None)
    log_q = jax.nn.log_softmax(itself - squared_distances(representation, representation), axis=None)
    return jnp.sum(jnp.exp(log_p) * (log_p - log_q))


class AdaptivelySimilar(Balanced):
    def penalties(self, representation: Tensor, batch: Batch) -> Losses:
        divergence = similarity_divergence(penalised(representation), penalised(batch["propensity"][:, 1]))
        return super().penalties(representation, batch) | {"similarity": divergence}


@dataclass(frozen=True, kw_only=True)
class ACE(TARNet):
    """`CFR`, with distances in the representation that follow the similarity of the rows' propensities.

    Parameters
    ----------
    similarity : float, default 0.1
        The strength of the divergence between the two, over all pairs among 128 rows of each batch.
        With 0, this is `CFR`.
    balance, distance
        As for `CFR`, without mutual information.

    Assumptions
    -----------
    Those of `TARNet`, whose other settings it shares.

    References
    ----------
    Yao et al. (2019), ICDM.

    Examples
    --------
    >>> from elsewise.datasets import nie_wager
    >>> from elsewise.estimators import ACE
    >>> simulated = nie_wager("B")
    >>> fit = ACE(n_networks=2, width=16).fit(simulated.data())
    >>> bool(fit.effects().effect.corr(simulated.truth.effect) > 0.8)
    True
    """

    similarity: float = 0.1
    balance: float = 0.3
    distance: str = "mmd"

    def _check_settings(self) -> None:
        super()._check_settings()
        require_choice("distance", self.distance, DISTANCES)

    def network(self, shape: Shape, rng: np.random.Generator) -> ArmNetwork:
        return AdaptivelySimilar(shape.encoder(rng), shape.heads(rng), shape.n_arms, self.distance, "pairs")
