"""A representation that preserves local similarity, learned from the hardest rows of each batch."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from elsewise.engines.nn.arms import ArmNetwork, Shape, TwoHeaded
from elsewise.engines.nn.feeds import Batch
from elsewise.engines.nn.layers import MLP, Dense, Tensor, unit_length
from elsewise.engines.nn.penalties import scale_free
from elsewise.engines.nn.trainer import Losses
from elsewise.estimators.representation.tarnet import TARNet

# Positions among the `hard_rows`: the pairs (k, l), (m, n), (k, m), (i, k) and (j, m).
FIRST, SECOND = np.array([[2, 4, 2, 0, 1], [3, 5, 4, 2, 4]])


def propensity_similarity(a: Tensor, b: Tensor) -> Tensor:
    """High for two propensities that are close, and highest if both are far from one half."""
    return 0.75 * jnp.abs((a + b) / 2 - 0.5) - 0.5 * jnp.abs(a - b) + 0.5


def hard_rows(propensity: Tensor, arm: Tensor) -> Tensor:
    """Rows i to n of the paper.

    They are the treated i and control j nearest to one half; the control k farthest from i, and its neighbour l; the
    treated m farthest from j, and its neighbour n.
    """

    def nearest(target: Tensor, among: Tensor, sign: int = 1) -> Tensor:
        return jnp.argmin(jnp.where(among, sign * jnp.abs(propensity - target), jnp.inf))

    def far_pair(middle: Tensor, among: Tensor) -> list[Tensor]:
        far = nearest(propensity[middle], among, -1)
        return [far, nearest(propensity[far], among & (jnp.arange(len(arm)) != far))]

    i, j = nearest(0.5, arm == 1), nearest(0.5, arm == 0)
    return jnp.stack([i, j, *far_pair(i, arm == 0), *far_pair(j, arm == 1)])


class SimilarityPreserving(TwoHeaded):
    pair_features: Dense
    judge: MLP

    def similarities(self, a: Tensor, b: Tensor) -> Tensor:
        features = unit_length(jax.nn.elu(self.pair_features(jnp.stack([jnp.abs(a - b), (a + b) / 2]))))
        return self.judge(jnp.concatenate(features, axis=1))[:, 0]

    def penalties(self, representation: Tensor, batch: Batch) -> Losses:
        picked = hard_rows(batch["propensity"][:, 1], batch["arm"])
        rows, propensity = scale_free(representation)[picked], batch["propensity"][picked, 1]
        errors = self.similarities(rows[FIRST], rows[SECOND]) - propensity_similarity(
            propensity[FIRST], propensity[SECOND]
        )
        midpoints_apart = (rows[0] + rows[4] - rows[1] - rows[2]) / 2
        return {"similarity": errors @ errors, "balance": midpoints_apart @ midpoints_apart}


@dataclass(frozen=True, kw_only=True)
class SITE(TARNet):
    """`TARNet`, with a representation that keeps rows of like propensity alike, and pulls the arms' edges together.

    Parameters
    ----------
    similarity : float, default 1
        The strength of the error of a learned similarity on five hard pairs of each batch (PDDM).
    balance : float, default 0.03
        The strength of the distance between the midpoints of a treated pair and a control pair (MPDM).

    Assumptions
    -----------
    Those of `TARNet`, whose other settings it shares.

    References
    ----------
    Yao et al. (2018), NeurIPS.

    Examples
    --------
    >>> from elsewise.datasets import nie_wager
    >>> from elsewise.estimators import SITE
    >>> simulated = nie_wager("B")
    >>> fit = SITE(n_networks=2, width=16).fit(simulated.data())
    >>> bool(fit.effects().effect.corr(simulated.truth.effect) > 0.8)
    True
    """

    similarity: float = 1.0
    balance: float = 0.03

    def network(self, shape: Shape, rng: np.random.Generator) -> ArmNetwork:
        width = shape.width
        return SimilarityPreserving(
            shape.encoder(rng), shape.heads(rng), Dense(width, width, rng, 2), MLP([2 * width, width, 1], rng)
        )
