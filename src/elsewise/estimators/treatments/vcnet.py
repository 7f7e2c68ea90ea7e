"""The varying-coefficient network, with targeted regularisation."""

from dataclasses import dataclass
from itertools import pairwise

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from elsewise.core.arrays import Array
from elsewise.core.sample import Sample
from elsewise.engines.nn.ensemble import Ensemble, Layout, unit_dose
from elsewise.engines.nn.feeds import Batch
from elsewise.engines.nn.layers import MLP, SCALAR_PACE, Dense, Tensor
from elsewise.engines.nn.penalties import outcome_loss, weighted_mean
from elsewise.engines.nn.trainer import Losses, Network
from elsewise.estimators.treatments.neural_dose import DoseNetworkEstimator, NeuralDoseFit

N_SPLINES = 5
N_CORRECTION_SPLINES = 12
N_DENSITY_POINTS = 11
LEAST_DENSITY = 0.2
# The biases carry the dose's own effect. Were they slower than whole layers, covariates that foretell the dose would
# take the credit for it.
BIAS_PACE = 10.0


def splines(dose: Tensor, count: int) -> Tensor:
    """Quadratic B-splines with even knots on [0, 1]. They span the paper's truncated powers, and train faster."""
    gap = jnp.abs(dose[:, None] * (count - 2) + 0.5 - jnp.arange(count))
    return jnp.where(gap < 0.5, 0.75 - gap**2, jnp.maximum(1.5 - gap, 0) ** 2 / 2)


class VaryingDense(eqx.Module):
    """An affine map whose every weight is a spline of the dose. Decay pulls the splines flat, and not to 0."""

    steady: Dense
    varying: Dense

    def __init__(self, n_in: int, n_out: int, rng: np.random.Generator) -> None:
        self.steady = Dense(n_in, n_out, rng)
        self.varying = jax.tree.map(np.zeros_like, Dense(n_in, N_SPLINES * n_out, rng))

    def __call__(self, x: Tensor, basis: Tensor) -> Tensor:
        varying = x @ self.varying.weight + BIAS_PACE * self.varying.bias
        return self.steady(x) + jnp.sum(varying.reshape(len(x), N_SPLINES, -1) * basis[:, :, None], axis=1)


class VaryingNetwork(Network):
    encoder: MLP
    head: tuple[VaryingDense, ...]
    density_head: Dense
    nudge: Tensor

    def outcome(self, x: Tensor, dose: Tensor) -> Tensor:
        return self._outcome(self.encoder(x), dose)

    def correction(self, x: Tensor, dose: Tensor) -> Tensor:
        return self._correction(self._density(self.encoder(x), dose), dose)

    def losses(self, batch: Batch) -> Losses:
        z, dose, y, w = self.encoder(batch["x"]), batch["dose"], batch["y"], batch["w"]
        outcome, density = self._outcome(z, dose), self._density(z, dose)
        residual = y - jnp.where(batch["binary"], jax.nn.sigmoid(outcome), outcome)
        # Left free, the density would bend to explain the residuals, and the correction would lose its meaning.
        correction = self._correction(jax.lax.stop_gradient(density), dose)
        return {
            "factual": weighted_mean(outcome_loss(outcome, y, batch["binary"]), w),
            "density": -weighted_mean(jnp.log(density), w),
            "targeting": weighted_mean((residual - correction) ** 2, w),
            "sparsity": self.encoder.input_norms().sum(),
        }

    def held_out_loss(self, batch: Batch) -> Tensor:
        losses = self.losses(batch)
        return losses["factual"] + losses["targeting"]

    def _outcome(self, z: Tensor, dose: Tensor) -> Tensor:
        basis = splines(dose, N_SPLINES)
        for layer in self.head[:-1]:
            z = jax.nn.elu(layer(z, basis))
        return self.head[-1](z, basis)[:, 0]

    def _density(self, z: Tensor, dose: Tensor) -> Tensor:
        heights, steps = jax.nn.softmax(self.density_head(jax.nn.elu(z))), N_DENSITY_POINTS - 1
        area = (1 - (heights[:, 0] + heights[:, -1]) / 2) / steps
        nearness = jnp.maximum(1 - jnp.abs(dose[:, None] * steps - jnp.arange(N_DENSITY_POINTS)), 0)
        return jnp.sum(heights * nearness, axis=1) / area + 1e-6

    def _correction(self, density: Tensor, dose: Tensor) -> Tensor:
        return splines(dose, N_CORRECTION_SPLINES) @ (SCALAR_PACE * self.nudge) / jnp.maximum(density, LEAST_DENSITY)


@dataclass(frozen=True, kw_only=True)
class VCNet(DoseNetworkEstimator[NeuralDoseFit]):
    """Smooth dose-response curves, from a network whose weights are splines of the dose.

    A second head models the dose's density. Targeted regularisation learns a correction in inverse proportion to it,
    and the curve includes that correction, which makes it doubly robust.

    Parameters
    ----------
    density, targeting : float, default 0.1 and 1
        The multipliers of the density's log loss and of the targeted loss.
    sparsity, width, depth, learning_rate, weight_decay, batch_size, max_steps, patience, n_networks
        As for `TARNet`, with other defaults.
    estimand, outcome_model, propensity_model, folds, random_state, n_jobs
        As for `DoseResponse`. They serve ``estimate()``, the doubly robust average slope.

    Assumptions
    -----------
    Those of `DoseResponse`. The curves have no bands.

    References
    ----------
    Nie, Ye, Liu and Nicolae (2021), ICLR.

    Examples
    --------
    >>> from elsewise.datasets import dose_curve
    >>> from elsewise.estimators import VCNet
    >>> int(VCNet(n_networks=2).fit(dose_curve().data()).response([0.1, 0.5, 0.9]).value.idxmax())
    1
    """

    density: float = 0.1
    targeting: float = 1.0

    def network(self, shape: Layout, rng: np.random.Generator) -> Network:
        head = tuple(VaryingDense(*sizes, rng) for sizes in pairwise([*[shape.width] * max(shape.depth, 2), 1]))
        nudge = np.zeros(N_CORRECTION_SPLINES, np.float32)
        return VaryingNetwork(shape.encoder(rng), head, Dense(shape.width, N_DENSITY_POINTS, rng), nudge)

    def _fit(self, sample: Sample) -> NeuralDoseFit:
        return self._fit_dose(sample, lambda doses: self._train(sample, {"dose": doses}), correction=_Correction)


@dataclass(frozen=True)
class _Correction:
    ensemble: Ensemble
    limits: tuple[float, float]

    def predict(self, x: Array, doses: Array, folds: Array | None = None) -> Array:
        found = self.ensemble.each("correction", x, unit_dose(doses, self.limits))
        return self.ensemble.scale.spreads * found.mean(axis=0)
