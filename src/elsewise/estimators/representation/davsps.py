"""Deep adaptive variable selection for the propensity score."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from elsewise.core.arrays import Array
from elsewise.core.results import RowEffects
from elsewise.core.sample import Sample
from elsewise.engines.learners.nuisances import Fitted, Nuisances
from elsewise.engines.nn.arms import ArmNetwork, Shape, TwoHeaded, factual_loss
from elsewise.engines.nn.estimator import Members, NeuralEstimator, NeuralFit
from elsewise.engines.nn.feeds import Batch
from elsewise.engines.nn.layers import MLP, Tensor
from elsewise.engines.nn.penalties import cross_entropy
from elsewise.engines.nn.trainer import Losses, Player, Stage, apply
from elsewise.engines.scores.doubly_robust import doubly_robust_contrasts
from elsewise.engines.scores.overlap import inverse_weights

# A propensity network is trained under each of these penalties, and the one that balances best is used.
PENALTY_PATH = np.array([0.001, 0.01, 0.1], np.float32)
_OUTCOME = Stage((Player(("encoder", "heads"), proximal="thin_outcome"),))
# The held-out loss can be at its least before the first, random weights of useless columns have shrunk away.
_SETTLING = replace(_OUTCOME, monitor=None, max_steps=300)
_TREATMENT = Stage((Player(("scores",), "score_losses", proximal="thin_scores"),), "score_loss", averaged=False)


def shrink_inputs(network: MLP, amounts: Tensor) -> MLP:
    """The group lasso's proximal step, by ``amounts`` per weight. An input's weights reach exactly 0 together."""
    weights = network.input_weights()
    kept = jax.nn.relu(1 - amounts * sum(each.shape[-1] for each in weights) ** 0.5 / network.input_norms())
    return eqx.tree_at(MLP.input_weights, network, [each * kept[..., None] for each in weights])


class Selecting(TwoHeaded):
    scores: MLP
    stages: ClassVar = (_SETTLING, _OUTCOME, _TREATMENT)

    def losses(self, batch: Batch) -> Losses:
        return {"factual": factual_loss(self.outcomes(batch["x"]), batch)}

    def thin_outcome(self, batch: Batch, rate: Tensor) -> "Selecting":
        return replace(self, encoder=shrink_inputs(self.encoder, rate * batch["threshold"]))

    def score_loss(self, batch: Batch) -> Tensor:
        return jax.vmap(cross_entropy, (0, None, None))(self.scores(batch["x"]), batch["arm"], batch["w"]).mean()

    def score_losses(self, batch: Batch) -> Losses:
        return {"treatment": self.score_loss(batch)}

    def thin_scores(self, batch: Batch, rate: Tensor) -> "Selecting":
        strengths = self.encoder.input_norms()
        adaptive = (strengths.max() / strengths) ** batch["adaptivity"]
        return replace(self, scores=shrink_inputs(self.scores, rate * PENALTY_PATH[:, None] * adaptive))

    def chances(self, x: Tensor) -> Tensor:
        """By row, penalty and arm."""
        return jnp.swapaxes(jax.nn.softmax(self.scores(x)), 0, 1)


@dataclass(frozen=True)
class _Selected(Nuisances):
    chances: Any = None

    def propensity(self) -> Fitted[Any]:
        return Fitted(None, self.chances)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class SelectionFit(NeuralFit):
    """``selection`` has the length of each covariate's weights in the ``outcome`` and ``treatment`` networks.

    Each is the median over the ensemble. A covariate is ``kept`` if that of the treatment is not exactly 0.
    """

    selection: pd.DataFrame


@dataclass(frozen=True, kw_only=True)
class DAVSPS(NeuralEstimator[SelectionFit]):
    """A doubly robust estimate whose propensity score drops instruments and noise. The fit's ``selection`` shows which.

    An outcome network is trained under a group lasso. A propensity network follows, in which each column is penalised
    the more, the less the outcome network needed it. The size of that penalty is chosen by balance.

    Parameters
    ----------
    threshold : float, default 1.5
        The outcome network's penalty: how many standard errors a column's gradient must reach for it to stay.
    adaptivity : float, default 2
        The power of the adaptive penalty. With 0, all columns are penalised alike.

    Assumptions
    -----------
    Those of `TARNet`, whose settings it shares but for ``sparsity``. The interval takes the selection as given, so a
    confounder that hardly moves the outcome may be lost. Overlap is judged on all the covariates.

    References
    ----------
    Chu, Claridy, Cordero, Li and Rathbun (2023), SDM.

    Examples
    --------
    >>> from elsewise.datasets import role_blocks
    >>> from elsewise.estimators import DAVSPS
    >>> simulated = role_blocks(n_instruments=2, n_confounders=2, n_adjusters=2)
    >>> fit = DAVSPS(n_networks=2, width=16).fit(simulated.data())
    >>> fit.selection.kept[["confounder1", "instrument1"]].tolist()
    [True, False]
    """

    threshold: float = 1.5
    adaptivity: float = 2.0

    def network(self, shape: Shape, rng: np.random.Generator) -> ArmNetwork:
        return Selecting(shape.encoder(rng), shape.heads(rng), shape.encoder(rng, 2, len(PENALTY_PATH)))

    def _fit(self, sample: Sample) -> SelectionFit:
        return SelectionFit(**self._fields(sample))

    def _constants(self, sample: Sample, columns: dict[str, Array]) -> dict[str, Any]:
        # Adam divides by the gradient's spread in a batch. Its steps stay below 1, so a threshold of 1 would drop all.
        threshold = min(self.threshold * (self._batch_size(len(sample)) / len(sample)) ** 0.5, 0.6)
        penalties = {"threshold": np.float32(threshold), "adaptivity": np.float32(self.adaptivity)}
        return super()._constants(sample, columns) | penalties

    def _results(self, nuisances: Nuisances, training: RowEffects, outcomes: Array, members: Members) -> dict[str, Any]:
        sample, folds = nuisances.sample, members.folds
        x, chances = members.design.inputs(sample.x, folds), np.empty((len(sample), len(PENALTY_PATH), 2))
        for fold, network in enumerate(members.networks):
            chances[folds == fold] = apply(network, "chances", x[folds == fold]).clip(1e-12)
        outcome = _lengths([network.encoder for network in members.networks])

        def imbalance(step: int) -> float:
            masses = sample.w * inverse_weights(sample, chances[:, step], 1, self.estimand)[0]
            shares = masses / np.bincount(sample.t, masses)[sample.t]
            return float(np.abs(np.float32(shares * (2 * sample.t - 1)) @ x) @ outcome)

        best = min(range(len(PENALTY_PATH)), key=imbalance)
        treatment = _lengths([network.scores for network in members.networks])[best]
        selection = members.design.by_covariate(np.column_stack([outcome, treatment]))
        selection.columns = ["outcome", "treatment"]
        own = doubly_robust_contrasts(_Selected(sample, chances=chances[:, best]), outcomes, self.estimand)
        shared = super()._results(nuisances, training, outcomes, members)
        return shared | {
            "contrasts": shared["contrasts"] if shared["contrasts"][1].refusal else own,
            "selection": selection.assign(kept=selection.treatment > 0),
        }


def _lengths(networks: list[MLP]) -> Array:
    return np.median([np.linalg.norm(np.concatenate(each.input_weights(), -1), axis=-1) for each in networks], axis=0)
