"""A substitute for hidden confounders, read from the history of several treatments."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from scipy.special import expit

from elsewise.core.arrays import Array
from elsewise.core.errors import DataError, require_between, require_count
from elsewise.core.panel import PanelData
from elsewise.core.threads import thread_limit
from elsewise.engines.nn.feeds import Batch, Feed, stratified
from elsewise.engines.nn.layers import MLP, Dense, Tensor
from elsewise.engines.nn.penalties import outcome_loss, weighted_mean
from elsewise.engines.nn.trainer import Losses, Network, Schedule, apply, train
from elsewise.estimators.time.marginal import MarginalFit, MarginalStructuralModel, covariate_terms, previous

DROPOUT = 0.1
N_PASSES = 20
N_REPLICATES = 50


class FactorModel(Network):
    """A gated recurrent network gives the substitute from the past alone. Each treatment has a head of its own."""

    gates: Dense
    proposal: Dense
    substitute: Dense
    heads: MLP

    def infer(self, past: Tensor, x: Tensor, kept: Tensor) -> tuple[Tensor, Tensor]:
        """The substitutes and the treatments' logits. ``kept`` is a dropout mask, fixed along each unit's history."""

        def step(state: tuple[Tensor, Tensor], seen: Tensor) -> tuple[tuple[Tensor, Tensor], Tensor]:
            memory, z = state
            update, reset = jnp.split(jax.nn.sigmoid(self.gates(jnp.hstack([seen, z, memory * kept]))), 2, axis=1)
            memory += update * (jnp.tanh(self.proposal(jnp.hstack([seen, z, reset * memory * kept]))) - memory)
            z = self.substitute(memory * kept)
            return (memory, z), z

        start = jnp.zeros(kept.shape), jnp.zeros((len(kept), self.substitute.bias.shape[-1]))
        z = jax.lax.scan(step, start, past.swapaxes(0, 1))[1].swapaxes(0, 1)
        logits = self.heads(jnp.concatenate([x, z], axis=2).reshape(x.shape[0] * x.shape[1], -1))
        return z, logits[:, :, 0].T.reshape(*x.shape[:2], -1)

    def losses(self, batch: Batch) -> Losses:
        shape = (len(batch["w"]), self.proposal.bias.shape[-1])
        return {"treatments": self._loss(batch, jax.random.bernoulli(batch["key"], 1 - DROPOUT, shape) / (1 - DROPOUT))}

    def held_out_loss(self, batch: Batch) -> Tensor:
        return self._loss(batch, jnp.ones((len(batch["w"]), self.proposal.bias.shape[-1])))

    def _loss(self, batch: Batch, kept: Tensor) -> Tensor:
        logits = self.infer(batch["past"], batch["x"], kept)[1]
        return weighted_mean(outcome_loss(logits, batch["t"], True).mean(axis=(1, 2)), batch["w"])


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class DeconfounderFit(MarginalFit):
    """``check`` has the predictive check's p-value for each period; values near 0.5 mean that the factor model fits."""

    check: pd.DataFrame


@dataclass(frozen=True, kw_only=True)
class TimeSeriesDeconfounder(MarginalStructuralModel):
    """A marginal structural model that also adjusts for a learned substitute for hidden confounders.

    Parameters
    ----------
    n_factors : int, default 1
        The substitute's dimensions.
    width, learning_rate, max_steps
        Of the factor model, which never sees the outcome.
    window : int, default 1
        As for `MarginalStructuralModel`.

    Assumptions
    -----------
    Every hidden confounder affects several treatments, and their past reveals it. **This argument is disputed**: the
    substitute is a function of the measured past, so it cannot hold what that past does not. Passing the predictive
    check does not show that confounding is gone. The interval ignores the error in the substitute.

    References
    ----------
    Bica, Alaa and van der Schaar (2020), ICML.

    Examples
    --------
    >>> from elsewise.datasets import shared_confounder_panel
    >>> from elsewise.estimators import TimeSeriesDeconfounder
    >>> fit = TimeSeriesDeconfounder(max_steps=200).fit(shared_confounder_panel())
    >>> bool(0.1 < fit.check.p_value.mean() < 0.9)
    True
    """

    n_factors: int = 1
    width: int = 16
    learning_rate: float = 0.01
    max_steps: int = 1500
    window: int = 1

    def _check_settings(self) -> None:
        for name in ("window", "n_factors", "width", "max_steps"):
            require_count(name, getattr(self, name))
        require_between("learning_rate", self.learning_rate, 0)

    def fit(self, data: PanelData) -> DeconfounderFit:
        panel = self._checked_panel(data)
        if len(panel.treatments) < 2 or len(panel.units) < 50:
            raise DataError(f"{self.card.name} needs two or more treatments and 50 units. Use MarginalStructuralModel.")
        with thread_limit(self.n_jobs):
            substitutes, p_values = self.substitutes(panel)
            fields = self._weigh_and_regress(panel, np.dstack([covariate_terms(panel), substitutes]))
        return DeconfounderFit(**fields, check=pd.DataFrame({"p_value": p_values}, panel.times))

    def substitutes(self, panel: PanelData) -> tuple[Array, Array]:
        """The substitute for each unit and period, and each period's predictive p-value on held-out units."""
        rng, x, n_units = np.random.default_rng(self.random_state), covariate_terms(panel), len(panel.units)
        numbers = {"past": previous(np.dstack([x, 2 * panel.t - 1])), "x": x, "t": panel.t, "w": np.ones(n_units)}
        columns = {name: values.astype(np.float32) for name, values in numbers.items()}
        held, rows = np.split(rng.permutation(n_units), [n_units // 5])
        n_inputs = columns["past"].shape[2] + self.n_factors + self.width
        network = FactorModel(
            Dense(n_inputs, 2 * self.width, rng),
            Dense(n_inputs, self.width, rng),
            Dense(self.width, self.n_factors, rng),
            MLP([x.shape[2] + self.n_factors, self.width, 1], rng, len(panel.treatments)),
        )
        feed = Feed.of_rows(columns, stratified(rows, np.zeros(len(rows)), 64), held, {})
        network = train(network, feed, Schedule(self.learning_rate, 0.01, self.max_steps, 200, {}), rng)[0]
        z, chances = np.zeros((*panel.y.shape, self.n_factors)), np.zeros(panel.t.shape)
        for _ in range(N_PASSES):
            kept = ((rng.random((n_units, self.width)) > DROPOUT) / (1 - DROPOUT)).astype(np.float32)
            drawn, logits = apply(network, "infer", columns["past"], columns["x"], kept)
            z, chances = z + drawn / N_PASSES, chances + expit(logits) / N_PASSES

        def likelihood(t: Array) -> Array:
            return np.log(np.where(t, chances[held], 1 - chances[held]).clip(1e-12)).mean(axis=(0, 2))

        replicates = [likelihood(rng.random(chances[held].shape) < chances[held]) for _ in range(N_REPLICATES)]
        return (z - z.mean(axis=(0, 1))) / z.std(axis=(0, 1)), np.mean(replicates < likelihood(panel.t[held]), axis=0)
