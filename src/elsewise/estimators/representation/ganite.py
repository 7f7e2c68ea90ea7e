"""Generative adversarial networks for individual effects."""

from dataclasses import dataclass, replace
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from elsewise.engines.nn.arms import ArmNetwork, Shape, TwoHeaded, treatment_loss
from elsewise.engines.nn.feeds import Batch
from elsewise.engines.nn.layers import MLP, Tensor
from elsewise.engines.nn.penalties import outcome_loss, own_column, weighted_mean
from elsewise.engines.nn.trainer import Losses, Rival, Stage
from elsewise.estimators.representation.tarnet import TARNet

# A generator that sees the outcome fits it at once, so no held-out loss can say when to stop it.
IMPUTATION_STEPS = 600
# Predictions average the inference generator over these values of its uniform noise.
NOISE_GRID = np.arange(-0.875, 1, 0.25, dtype=np.float32)
_IMPUTATION = (Rival(("slot_critic",), "slot_losses", repeats=2), Rival(("imputer",), "imputer_losses"))
_INFERENCE = (Rival(("vector_critic",), "vector_losses"), Rival(("encoder", "heads")))


def _sampled(outputs: Tensor, uniform: Tensor, binary: Tensor) -> Tensor:
    """Outcomes as data would show them, lest a critic tell a chance from a 0 or 1. Gradients pass straight through."""
    chances = jax.nn.sigmoid(outputs)
    return jnp.where(binary, chances + jax.lax.stop_gradient((uniform < chances) - chances), outputs)


class Adversarial(TwoHeaded):
    """The counterfactual block is ``imputer`` and ``slot_critic``. The inference block is the other three."""

    imputer: MLP
    slot_critic: MLP
    vector_critic: MLP
    stages: ClassVar = (Stage(_IMPUTATION, None, max_steps=IMPUTATION_STEPS), Stage(_INFERENCE))

    def draws(self, batch: Batch) -> Tensor:
        """Four uniform tables with a column per arm: for each generator, its noise and its binary outcomes."""
        return jax.random.uniform(batch["key"], (4, *batch["propensity"].shape))

    def completed(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The imputer's outputs, and every arm's outcome with the observed one in its slot."""
        noise, uniform = self.draws(batch)[:2]
        factual, y = jax.nn.one_hot(batch["arm"], noise.shape[1]), batch["y"][:, None]
        outputs = self.imputer(jnp.hstack([batch["x"], factual, y, 2 * noise - 1]))
        return outputs, jnp.where(factual, y, _sampled(outputs, uniform, batch["binary"]))

    def slot_logits(self, batch: Batch) -> Tensor:
        return self.slot_critic(jnp.hstack([batch["x"], self.completed(batch)[1]]))

    def slot_losses(self, batch: Batch) -> Losses:
        return {"slot critic": treatment_loss(self.slot_logits(batch), batch)}

    def imputer_losses(self, batch: Batch) -> Losses:
        errors = outcome_loss(own_column(self.completed(batch)[0], batch["arm"]), batch["y"], batch["binary"])
        # Turning the critic's logits over, unlike negating its loss, leaves a gradient when the critic is winning.
        deception = treatment_loss(-self.slot_logits(batch), batch)
        return {"factual": weighted_mean(errors, batch["w"]), "deception": deception}

    def generated(self, x: Tensor, noise: Tensor) -> Tensor:
        return self.heads(jnp.hstack([self.represent(x), jnp.broadcast_to(noise, (len(x), 1))]))

    def outcomes(self, x: Tensor) -> Tensor:
        return jax.vmap(self.generated, (None, 0))(x, NOISE_GRID).mean(axis=0)

    def contest(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """Generated outputs, completed outcomes, and the critic's logit that each of the two is the completed one."""
        (noise, uniform), completed = self.draws(batch)[2:], self.completed(batch)[1]
        outputs = self.generated(batch["x"], 2 * noise[:, :1] - 1)
        vectors = [jnp.hstack([batch["x"], each]) for each in (_sampled(outputs, uniform, batch["binary"]), completed)]
        return outputs, completed, self.vector_critic(jnp.stack(vectors))[:, :, 0]

    def vector_losses(self, batch: Batch) -> Losses:
        fake, real = self.contest(batch)[2]
        return {"vector critic": weighted_mean(jax.nn.softplus(fake) + jax.nn.softplus(-real), batch["w"])}

    def losses(self, batch: Batch) -> Losses:
        outputs, completed, (fake, _) = self.contest(batch)
        return {
            "supervised": weighted_mean(outcome_loss(outputs, completed, batch["binary"]).sum(axis=1), batch["w"]),
            "realism": weighted_mean(jax.nn.softplus(-fake), batch["w"]),
            "sparsity": self.encoder.input_norms().sum(),
        }


@dataclass(frozen=True, kw_only=True)
class GANITE(TARNet):
    """One adversarial game imputes each row's missing outcomes; a second learns to generate them from the covariates.

    Parameters
    ----------
    deception : float, default 1
        The strength with which the imputer hides which outcome is the observed one.
    realism : float, default 0.1
        That with which generated outcomes must pass for completed ones. With 0, the second block is a regression.

    Assumptions
    -----------
    Those of `TARNet`, whose other settings it shares. Adversarial training is erratic: compare it with `TARNet`.

    References
    ----------
    Yoon, Jordon and van der Schaar (2018), ICLR.

    Examples
    --------
    >>> from elsewise.datasets import nie_wager
    >>> from elsewise.estimators import GANITE
    >>> simulated = nie_wager("B")
    >>> fit = GANITE(n_networks=2, width=16).fit(simulated.data())
    >>> bool(fit.effects().effect.corr(simulated.truth.effect) > 0.8)
    True
    """

    deception: float = 1.0
    realism: float = 0.1

    def network(self, shape: Shape, rng: np.random.Generator) -> ArmNetwork:
        def reading(n_more: int, n_outputs: int) -> MLP:
            return replace(shape, n_inputs=shape.n_inputs + n_more).encoder(rng, n_outputs)

        arms = shape.n_arms
        inference = shape.encoder(rng), shape.heads(rng, shape.width + 1)
        return Adversarial(*inference, reading(2 * arms + 1, arms), reading(arms, arms), reading(arms, 1))
