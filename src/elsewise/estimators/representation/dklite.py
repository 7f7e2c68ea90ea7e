"""Deep kernel learning that seeks overlap through counterfactual variance."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from elsewise.core.arrays import Array
from elsewise.core.sample import Sample
from elsewise.core.storage import Stored
from elsewise.engines.nn.arms import LEAST_NOISE, Shape, arm_masses
from elsewise.engines.nn.estimator import NeuralFit
from elsewise.engines.nn.feeds import Batch
from elsewise.engines.nn.layers import MLP, SCALAR_PACE, Tensor
from elsewise.engines.nn.penalties import weighted_mean
from elsewise.engines.nn.trainer import Losses, Network, apply
from elsewise.estimators.representation.tarnet import SparseEstimator


def posterior(z: Tensor, y: Tensor, masses: Tensor, noise: Tensor, prior: Tensor) -> tuple[Tensor, Tensor]:
    """Each arm's Bayesian regression of ``y`` on ``z``, as its mean and covariance, in NumPy or JAX as given."""
    xp = z.__array_namespace__()
    weighted = (masses / noise[:, None])[:, None] * z.T
    covariance = xp.linalg.inv(weighted @ z + xp.eye(z.shape[1]) / prior[:, None, None])
    return (covariance @ (weighted @ y)[:, :, None])[:, :, 0], covariance


def variances(z: Tensor, covariance: Tensor) -> Tensor:
    """Of the regression lines, by arm and row."""
    return ((z @ covariance) * z).sum(axis=-1)


class DeepKernel(Network):
    """``log_variances`` has a line for the arms' noise, and one for their priors."""

    encoder: MLP
    decoder: MLP
    log_variances: Tensor

    def represent(self, x: Tensor) -> Tensor:
        return jnp.pad(self.encoder(x), ((0, 0), (0, 1)), constant_values=1)

    def spreads(self) -> Tensor:
        return jnp.exp(SCALAR_PACE * self.log_variances - 1) + LEAST_NOISE

    def held_out_loss(self, batch: Batch) -> Tensor:
        return self.losses(batch)["evidence"]

    def losses(self, batch: Batch) -> Losses:
        z, masses, (noise, prior) = self.represent(batch["x"]), arm_masses(batch), self.spreads()
        mean, covariance = posterior(z, batch["y"], masses, noise, prior)
        misfit = jnp.sum(masses * ((batch["y"] - mean @ z.T) ** 2 / noise[:, None] + jnp.log(noise)[:, None]), axis=1)
        complexity = jnp.sum(mean**2, axis=1) / prior + z.shape[1] * jnp.log(prior) - jnp.linalg.slogdet(covariance)[1]
        return {
            "evidence": jnp.sum(misfit + complexity) / (2 * masses.sum()),
            "variance": jax.vmap(weighted_mean)(variances(z, covariance), masses[::-1]).sum(),
            "reconstruction": jnp.mean((self.decoder(z) - batch["x"]) ** 2),
            "sparsity": self.encoder.input_norms().sum(),
        }


@dataclass(frozen=True)
class LastLayer(Stored):
    mean: Array
    covariance: Array

    def predict(self, representation: Array) -> Array:
        return representation @ self.mean.T


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class DeepKernelFit(NeuralFit):
    readouts: tuple[LastLayer, ...]

    def uncertainty(self, rows: Any, *, unseen: str = "error") -> pd.Series:
        """The posterior standard deviation of each row's effect, given the representation and all covariates.

        It ranks rows by how little the data say of them. It leaves out the encoder's error, so it gives no interval.
        """
        new = self.schema.encoder.encode(rows, unseen)
        x = self.design.inputs(new.x)
        by_network = [
            self.scale.spreads**2 @ variances(apply(network, "represent", x), readout.covariance)
            for network, readout in zip(self.networks, self.readouts, strict=True)
        ]
        return pd.Series(np.sqrt(np.mean(by_network, axis=0)), new.index, name="uncertainty")


@dataclass(frozen=True, kw_only=True)
class DKLITE(SparseEstimator[DeepKernelFit]):
    """A Bayesian linear model for each arm, on a representation in which the arms overlap rather than coincide.

    It is trained and stopped on the marginal likelihood. The fit's ``uncertainty(rows)`` shows where data are thin.

    Parameters
    ----------
    variance : float, default 1
        The strength of each arm's posterior variance at the other arm's rows.
    reconstruction : float, default 0.1
        That of a decoder's error, which keeps the representation close to invertible.

    Assumptions
    -----------
    Those of `TARNet`, whose other settings it shares. A binary outcome is regressed as a number.

    References
    ----------
    Zhang, Bellot and van der Schaar (2020), AISTATS.

    Examples
    --------
    >>> from elsewise.datasets import nie_wager
    >>> from elsewise.estimators import DKLITE
    >>> simulated = nie_wager("B")
    >>> fit = DKLITE(n_networks=2, width=16).fit(simulated.data())
    >>> bool(fit.effects().effect.corr(simulated.truth.effect) > 0.8)
    True
    """

    variance: float = 1.0
    reconstruction: float = 0.1

    def network(self, shape: Shape, rng: np.random.Generator) -> Network:
        size = max(shape.width // 2, 1)
        decoder = MLP([size + 1, shape.width, shape.n_inputs], rng)
        return DeepKernel(shape.encoder(rng, size), decoder, np.zeros((2, 2), np.float32))

    def _fit(self, sample: Sample) -> DeepKernelFit:
        return DeepKernelFit(**self._fields(sample))

    def _readout(self, network: DeepKernel, columns: dict[str, Array], rows: Array) -> LastLayer:
        masses = (columns["arm"][rows] == np.arange(2)[:, None]) * columns["w"][rows]
        z, spreads = apply(network, "represent", columns["x"][rows]), np.asarray(network.spreads(), float)
        return LastLayer(*posterior(z, columns["y"][rows], masses, *spreads))
