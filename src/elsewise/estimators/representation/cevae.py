"""The causal effect variational autoencoder."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import ndtri
from scipy.stats import qmc

from elsewise.core.arrays import Array
from elsewise.core.errors import require_count
from elsewise.core.results import Contrast, Measure, RowEffects
from elsewise.core.sample import Sample
from elsewise.engines.learners.nuisances import Nuisances
from elsewise.engines.nn.arms import Shape
from elsewise.engines.nn.estimator import Members, NeuralEstimator, NeuralOutcomeFit
from elsewise.engines.nn.feeds import Batch
from elsewise.engines.nn.layers import MLP, SCALAR_PACE, Heads, Tensor
from elsewise.engines.nn.penalties import cross_entropy, normal_divergence, outcome_loss, own_column, weighted_mean
from elsewise.engines.nn.trainer import Losses, Network
from elsewise.engines.scores import overlap, solver

N_DRAWS = 32
# With no floor, the latent variable gains without limit by copying one column.
LEAST_VARIANCE = 0.01


def surprise(predicted: Tensor, values: Tensor, binary: Tensor, log_variance: Tensor) -> Tensor:
    """The negative log-likelihood of Bernoulli or Gaussian values."""
    errors, variance = outcome_loss(predicted, values, binary), _variance(log_variance)
    return jnp.where(binary, errors, (errors / variance + jnp.log(variance)) / 2)


def _variance(log_variance: Tensor) -> Tensor:
    return jnp.exp(SCALAR_PACE * log_variance) + LEAST_VARIANCE


class Autoencoder(Network):
    """``guide`` gives the arms' logits and outcomes from x, and ``decoder`` gives x and the arms' logits from z.

    ``encoder`` has a copy for each arm. The fields that end in noise are log variances.
    """

    guide: MLP
    encoder: MLP
    decoder: MLP
    heads: Heads
    x_noise: Tensor
    y_noise: Tensor
    guide_noise: Tensor

    def latent(self, x: Tensor, y: Tensor) -> list[Tensor]:
        """The mean and log SD of z under each arm, given x and that arm's column of ``y``."""
        seen = jnp.concatenate([jnp.stack([x, x]), y.T[:, :, None]], axis=-1)
        return jnp.split(self.encoder(seen), 2, axis=-1)

    def losses(self, batch: Batch) -> Losses:
        x, arm, y, w, binary = (batch[name] for name in ("x", "arm", "y", "w", "binary"))
        by_arm = self.latent(x, jnp.stack([y, y], axis=1))
        mean, log_sd = (jnp.where(arm[:, None], treated, control) for control, treated in by_arm)
        z = mean + jnp.exp(log_sd) * jax.random.normal(batch["key"], mean.shape)
        decoded, guessed = self.decoder(z), self.guide(x)
        targets = jnp.where(batch["two_valued"], x > batch["lowest"], x)
        proxies = surprise(decoded[:, 2:], targets, batch["two_valued"], self.x_noise) @ batch["varies"]

        def arm_and_outcome(logits: Tensor, outcomes: Tensor, noise: Tensor) -> Tensor:
            by_row = own_column(surprise(outcomes, y[:, None], binary, noise), arm)
            return cross_entropy(logits, arm, w) + weighted_mean(by_row, w)

        return {
            "proxies": weighted_mean(proxies, w),
            "arm and outcome": arm_and_outcome(decoded[:, :2], self.heads(z), self.y_noise),
            "divergence": weighted_mean(normal_divergence(mean, log_sd), w),
            "guide": arm_and_outcome(guessed[:, :2], guessed[:, 2:], self.guide_noise),
        }

    def held_out_loss(self, batch: Batch) -> Tensor:
        return sum(self.losses(batch).values())

    def represent(self, x: Tensor) -> Tensor:
        return self._expected(x, lambda z: z)

    def outcomes(self, x: Tensor) -> Tensor:
        return self._expected(x, self.heads)

    def _draw_outcomes(self, guessed: Tensor, normal: Tensor) -> Tensor:
        return guessed + normal * jnp.sqrt(_variance(self.guide_noise))

    def _expected(self, x: Tensor, function: Callable[[Tensor], Tensor]) -> Tensor:
        """The mean of a function of z given x alone. Arm and outcome come from the guide, never an intervention."""
        logits, guessed = jnp.split(self.guide(x), 2, axis=1)

        def draw(normal: Tensor) -> Tensor:
            mean, log_sd = self.latent(x, self._draw_outcomes(guessed, normal[0]))
            return jax.vmap(function)(mean + jnp.exp(log_sd) * normal[1:])

        # All rows get the same evenly spread draws, so that a row's answer does not depend on its company.
        size = self.decoder.layers[0].weight.shape[0]
        normals = ndtri(qmc.Sobol(1 + size, scramble=False).random(N_DRAWS) + 0.5 / N_DRAWS).astype(np.float32)
        return jnp.einsum("na,ank->nk", jax.nn.softmax(logits), jax.lax.map(draw, normals).mean(axis=0))


class BinaryAutoencoder(Autoencoder):
    def outcomes(self, x: Tensor) -> Tensor:
        chances = self._expected(x, lambda z: jax.nn.sigmoid(self.heads(z)))
        return jax.scipy.special.logit(chances.clip(1e-6, 1 - 1e-6))

    def _draw_outcomes(self, guessed: Tensor, normal: Tensor) -> Tensor:
        return 1.0 * (jax.scipy.special.ndtr(normal) < jax.nn.sigmoid(guessed))


@dataclass(frozen=True, kw_only=True)
class CEVAE(NeuralEstimator[NeuralOutcomeFit]):
    """Infers a hidden confounder from covariates that are noisy measures of it, and adjusts for that.

    ``estimate()`` is the mean of the out-of-fold effects, and has no interval. Doubly robust scores would adjust for
    the proxies themselves, and put the bias back.

    Parameters
    ----------
    n_latent : int, default 5
        Dimensions of the hidden confounder. The other settings are those of `TARNet`, without ``sparsity``.

    Assumptions
    -----------
    The covariates, the treatment and the outcome are linked only through the latent variables, and the model of that
    is right. Nothing in the data can confirm this. With true confounders among the covariates, use `TARNet`.

    References
    ----------
    Louizos, Shalit, Mooij, Sontag, Zemel and Welling (2017), NeurIPS.

    Examples
    --------
    The effect is 1, and adjusting for the five proxies would give about 1.9.

    >>> import numpy as np, pandas as pd, elsewise as ew
    >>> from elsewise.estimators import CEVAE
    >>> hidden, urge, noise, *errors = np.random.default_rng(0).normal(size=(8, 4000))
    >>> frame = pd.DataFrame(hidden[:, None] + 1.5 * np.transpose(errors), columns=list("abcde"))
    >>> frame["t"] = hidden + urge > 0
    >>> frame["y"] = frame.t + 2 * hidden + noise
    >>> data = ew.CausalData(frame, treatment="t", outcome="y", covariates=list("abcde"))
    >>> round(CEVAE(n_latent=1, n_networks=2, width=16).fit(data).estimate().value)
    1
    """

    n_latent: int = 5

    def _check_settings(self) -> None:
        super()._check_settings()
        require_count("n_latent", self.n_latent)

    def network(self, shape: Shape, rng: np.random.Generator) -> Network:
        hidden = [shape.width] * (shape.depth - 1)
        return (BinaryAutoencoder if shape.binary else Autoencoder)(
            shape.encoder(rng, 4),
            replace(shape, n_inputs=shape.n_inputs + 1).encoder(rng, 2 * self.n_latent, 2),
            MLP([self.n_latent, *hidden, 2 + shape.n_inputs], rng, shortcut=bool(hidden)),
            shape.heads(rng, self.n_latent),
            *(np.zeros(size, np.float32) for size in (shape.n_inputs, 2, 2)),
        )

    def _fit(self, sample: Sample) -> NeuralOutcomeFit:
        return NeuralOutcomeFit(**self._fields(sample))

    def _constants(self, sample: Sample, columns: dict[str, Array]) -> dict[str, Any]:
        x = columns["x"]
        lowest, highest = x.min(axis=0), x.max(axis=0)
        two_valued = ((x == lowest) | (x == highest)).all(axis=0)
        kinds = {"lowest": lowest, "two_valued": two_valued, "varies": np.float32(highest > lowest)}
        return super()._constants(sample, columns) | kinds

    def _results(self, nuisances: Nuisances, training: RowEffects, outcomes: Array, members: Members) -> dict[str, Any]:
        sample = nuisances.sample
        common, refusal = overlap.assess(sample, nuisances.propensity().values, 1, self.estimand)
        control, treated = (solver.weighted_mean(column, sample.w) for column in outcomes.T)
        estimate = solver.as_estimate(Measure(treated.value - control.value), sample, 1, self.estimand, "none")
        risks = {name: Measure(risk.value) for name, risk in solver.risk_measures(treated, control, sample).items()}
        if refusal:
            refusal = f"{overlap.cause_of(refusal)} CEVAE offers only 'ate', so restrict the rows."
        contrast = Contrast(None, {}, None, common, refusal) if refusal else Contrast(estimate, risks, None, common)
        rule, supported = overlap.support(nuisances)
        return {"contrasts": {1: contrast}, "support": rule, "training": training, "training_supported": supported}
