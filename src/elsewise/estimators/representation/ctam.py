"""Conditional treatment-adversarial matching."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from elsewise.core.arrays import Array
from elsewise.core.errors import require_count
from elsewise.core.storage import Stored
from elsewise.engines.learners.folds import thin
from elsewise.engines.neighbors.matcher import Matcher
from elsewise.engines.nn.arms import ArmNetwork, Shape, TwoHeaded, treatment_loss
from elsewise.engines.nn.feeds import Batch
from elsewise.engines.nn.layers import MLP, Tensor, unit_length
from elsewise.engines.nn.penalties import penalised, weighted_mean
from elsewise.engines.nn.trainer import Losses, Rival, Stage, apply
from elsewise.estimators.representation.tarnet import TARNet

RAMP_STEPS = 50
MOST_DONORS_PER_ARM = 10_000


class TreatmentAdversarial(TwoHeaded):
    critic: MLP
    stages: ClassVar = (Stage((Rival(("critic",), "critic_losses", repeats=3), Rival(("encoder", "heads")))),)

    def represent(self, x: Tensor) -> Tensor:
        return unit_length(self.encoder(x))

    def guesses(self, x: Tensor) -> Tensor:
        """The critic's log chances of each arm given the predicted outcomes: with the representation, and without."""
        outcomes, representation = jax.lax.stop_gradient(self.outcomes(x)), self.represent(x)
        views = [jnp.hstack([shown * representation, outcomes]) for shown in (1, 0)]
        return jax.nn.log_softmax(self.critic(jnp.stack(views)))

    def critic_losses(self, batch: Batch) -> Losses:
        return {"critic": sum(treatment_loss(logs, batch) for logs in self.guesses(batch["x"]))}

    def penalties(self, representation: Tensor, batch: Batch) -> Losses:
        rows, y, arm, w = map(penalised, (representation, batch["y"], batch["arm"], batch["w"]))
        errors = (rows @ rows.T - jnp.exp(-((y[:, None] - y) ** 2))) ** 2
        # What the critic gains from the representation predicts the arm and not the outcome. An encoder that merely
        # raised the critic's loss would flip that information back and forth, and never drop it.
        informed, blind = self.guesses(batch["x"])
        gain = weighted_mean(jnp.sum(jnp.exp(informed) * (informed - blind), axis=1), batch["w"] * batch["arm_weight"])
        return {
            "similarity": weighted_mean(errors.ravel(), ((arm[:, None] == arm) * w[:, None] * w).ravel()),
            "deception": gain * jnp.minimum(batch["step"] / RAMP_STEPS, 1),
        }


@dataclass(frozen=True)
class EmbeddedDonors(Stored):
    """Training rows in the representation. A row's outcome under an arm is the mean of its nearest in that arm."""

    points: Array
    arm: Array
    y: Array
    w: Array
    n_neighbors: int

    @cached_property
    def _matchers(self) -> list[Matcher]:
        return [Matcher(self.points, np.flatnonzero(self.arm == code)) for code in (0, 1)]

    def predict(self, representation: Array) -> Array:
        links = [matcher.nearest_to(representation, self.n_neighbors) for matcher in self._matchers]
        return np.column_stack([each.mean(self.w * self.y) / each.mean(self.w) for each in links])


@dataclass(frozen=True, kw_only=True)
class CTAM(TARNet):
    """Matching in a representation that is rid of near-instruments, such as words that predict only the treatment.

    Made for ``text=`` columns and embeddings. Its fit, saved or not, holds the representation, arm and outcome of the
    training rows, because it predicts from them.

    Parameters
    ----------
    deception : float, default 3
        The strength with which the encoder defeats a critic that guesses the arm from it and the predicted outcomes.
    similarity : float, default 0.1
        That with which rows of one arm lie close if their outcomes are, and apart if not.
    n_neighbors : int, default 10
        Matches in each arm, for each network.

    Assumptions
    -----------
    Those of `TARNet`, whose other settings it shares.

    References
    ----------
    Yao et al. (2019), IJCAI.

    Examples
    --------
    >>> import numpy as np, pandas as pd, elsewise as ew
    >>> from elsewise.estimators import CTAM
    >>> pain, urge, noise = np.random.default_rng(0).integers(5, size=(3, 1000))
    >>> frame = pd.DataFrame({"note": ["seen today " + "in pain " * k for k in pain], "drug": pain + 2 * urge > 6})
    >>> frame["score"] = 2 * frame.drug - 3 * pain + noise
    >>> data = ew.CausalData(frame, treatment="drug", outcome="score", covariates=["note"], text=["note"])
    >>> round(CTAM(n_networks=2, width=16).fit(data).effects().effect.mean())
    2
    """

    deception: float = 3.0
    similarity: float = 0.1
    n_neighbors: int = 10

    def _check_settings(self) -> None:
        super()._check_settings()
        require_count("n_neighbors", self.n_neighbors)

    def network(self, shape: Shape, rng: np.random.Generator) -> ArmNetwork:
        size = max(shape.width // 2, 2)
        critic = MLP([size + 2, shape.width, 2], rng, shortcut=True)
        return TreatmentAdversarial(shape.encoder(rng, size), shape.heads(rng, size), critic)

    def _readout(self, network: TreatmentAdversarial, columns: dict[str, Array], rows: Array) -> EmbeddedDonors:
        rows = np.concatenate([thin(rows[columns["arm"][rows] == code], MOST_DONORS_PER_ARM) for code in (0, 1)])
        arm, y, w = (columns[name][rows] for name in ("arm", "y", "w"))
        return EmbeddedDonors(apply(network, "represent", columns["x"][rows]), arm, y, w, self.n_neighbors)
