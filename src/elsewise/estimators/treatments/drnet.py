"""The dose-response network: a head for each stretch of each arm's dose."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NoReturn

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from elsewise.core import plots
from elsewise.core.arrays import Array, Label
from elsewise.core.cells import label_key
from elsewise.core.errors import DataError, SettingError, require_count
from elsewise.core.fit import BalancedFit
from elsewise.core.sample import Sample
from elsewise.core.threads import thread_limit
from elsewise.engines.nn.ensemble import Ensemble, Layout, NetworkSurface, Trained, dose_limits, unit_dose
from elsewise.engines.nn.feeds import Batch
from elsewise.engines.nn.layers import MLP, Dense, Tensor
from elsewise.engines.nn.penalties import outcome_loss, own_column, weighted_mean
from elsewise.engines.nn.trainer import Losses, Network
from elsewise.engines.scores.curves import Curves, best_of, curve_axes
from elsewise.engines.scores.doubly_robust import doubly_robust_contrasts
from elsewise.engines.scores.overlap import ArmSupport, propensity_floors
from elsewise.estimators.treatments.neural_dose import DoseNetworkEstimator

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FEWEST_ROWS_PER_HEAD = 20


class IntervalNetwork(Network):
    """``owners[arm][interval]`` is the interval whose head serves that one."""

    encoder: MLP
    by_arm: Dense
    heads: tuple[Dense, ...]
    owners: tuple[tuple[int, ...], ...] = eqx.field(static=True)
    repeats_dose: bool = eqx.field(static=True)

    def outcome(self, x: Tensor, dose: Tensor, arm: Tensor = 0) -> Tensor:
        n_intervals = len(self.owners[0])
        owner = jnp.array(self.owners)[arm, jnp.minimum(dose * n_intervals, n_intervals - 1).astype(int)]
        # Measured within its interval, the dose varies about as much as any other input.
        amount = 3 * (dose * n_intervals - owner - 0.5)[:, None]
        # Only the heads that serve an interval are run. For an arm without amounts, that is one.
        used = np.unique(np.array(self.owners) + n_intervals * np.arange(len(self.owners))[:, None])
        state = self.by_arm(self.encoder(x))[used // n_intervals]
        for number, layer in enumerate(jax.tree.map(lambda weights: weights[used], self.heads)):
            given = jnp.broadcast_to(amount * (self.repeats_dose or not number), (*state.shape[:2], 1))
            state = layer(jnp.concatenate([jax.nn.elu(state), given], axis=2))
        return own_column(state[:, :, 0].T, jnp.sum(used < (arm * n_intervals + owner)[:, None], axis=1))

    def losses(self, batch: Batch) -> Losses:
        return {"factual": self.held_out_loss(batch), "sparsity": self.encoder.input_norms().sum()}

    def held_out_loss(self, batch: Batch) -> Tensor:
        outcome = self.outcome(batch["x"], batch["dose"], batch["arm"])
        return weighted_mean(outcome_loss(outcome, batch["y"], batch["binary"]), batch["w"])


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ArmDoseFit(BalancedFit, Trained):
    """A curve for each arm. ``estimate(arm)`` is that arm against the control, each as it is dosed in the data."""

    models: tuple[Curves, ...]
    support: ArmSupport

    def response(
        self, doses: Any = None, rows: Any = None, arm: Label | None = None, *, unseen: str = "error"
    ) -> pd.DataFrame:
        """The mean outcome if all ``rows`` (default: the training rows) got each dose of ``arm``."""
        with thread_limit(self.origin.settings.get("n_jobs")):
            return self._model(arm).response(doses, rows, unseen)

    def curves(self, rows: Any, doses: Any = None, arm: Label | None = None, *, unseen: str = "error") -> pd.DataFrame:
        """Each row's predicted outcome under ``arm``, in a column per dose."""
        with thread_limit(self.origin.settings.get("n_jobs")):
            return self._model(arm).per_row(rows, doses, unseen)

    def effects(self, rows: Any = None, arm: Label | None = None, *, unseen: str = "error") -> NoReturn:
        raise SettingError(
            "With arms, DRNet gives a curve per arm, and no effect per row. Use curves(rows, arm=...), or TARNet."
        )

    def best_dose(self, rows: Any, *, better: str, unseen: str = "error") -> pd.DataFrame:
        """Each row's best ``arm``, among those that like rows get, with its ``dose`` and ``value``."""
        new, grids = self.schema.encoder.encode(rows, unseen), [model.checked(None) for model in self.models]
        codes = np.repeat(np.arange(len(grids)), [len(grid) for grid in grids])
        with thread_limit(self.origin.settings.get("n_jobs")):
            values = np.hstack([model.of_rows(new.x, grid) for model, grid in zip(self.models, grids, strict=True)])
            allowed = (self.support.model.predict(new.x) >= self.support.floors)[:, codes] if len(new.x) else True
        best, value = best_of(values, better, allowed)
        arms = [self.schema.treatment.arms[code] for code in codes[best]]
        found = {"arm": arms, "dose": np.concatenate(grids)[best], "value": value, "supported": ~new.novel}
        return pd.DataFrame(found, new.index)

    def plot(self) -> "Figure":
        """Each arm's average curve. An arm with one dose is a dot."""
        figure, axes = curve_axes(self.schema, self.schema.roles.get("dose", ["Dose"])[0])
        tables = [model.table for model in self.models]
        lines = [axes.plot(table.dose, table.value, "-" if len(table) > 1 else "o")[0] for table in tables]
        labels = [f"Arm {plots.plain(arm, 20)}" for arm in self.schema.treatment.arms]
        figure.legend(lines, labels, loc="outside right upper", frameon=False)
        return figure

    def _model(self, arm: Label | None) -> Curves:
        treatment = self.schema.treatment
        is_control = arm is not None and label_key(arm) == label_key(treatment.arms[0])
        return self.models[0 if is_control else treatment.code(arm)]


@dataclass(frozen=True, kw_only=True)
class DRNet(DoseNetworkEstimator[Any]):
    """Dose-response curves from layers shared by all, a layer per arm, and a head per interval of the dose.

    The treatment is a dose, or arms whose amounts are the column ``dose=`` of `CausalData`. An arm that has no
    amount, such as the control, takes a constant there. Curves may jump where intervals meet; `VCNet`'s do not.

    Parameters
    ----------
    n_intervals : int, default 5
        Of equal width, over each arm's observed doses. One with under 20 rows joins its nearest neighbour.
    repeat_dose : bool, default True
        Whether the dose enters every layer of a head, or only the first.
    sparsity, width, depth, learning_rate, weight_decay, batch_size, max_steps, patience, n_networks
        As for `TARNet`, with other defaults.
    estimand, outcome_model, propensity_model, folds, random_state, n_jobs
        They serve ``estimate()``: the average slope as in `DoseResponse`, or an arm's effect as in `AIPW`.

    Assumptions
    -----------
    The covariates precede treatment and include every confounder of the arm and of the dose, and any row could have
    had any of them. The curves rest on the network alone, and have no bands.

    References
    ----------
    Schwab, Linhardt, Bauer, Buhmann and Karlen (2020), AAAI.

    Examples
    --------
    >>> from elsewise.datasets import dose_curve
    >>> from elsewise.estimators import DRNet
    >>> int(DRNet(n_networks=2).fit(dose_curve().data()).response([0.1, 0.5, 0.9]).value.idxmax())
    1
    """

    n_intervals: int = 5
    repeat_dose: bool = True

    def network(self, shape: Layout, rng: np.random.Generator) -> Network:
        owners, width = shape.details["owners"], shape.width
        sizes = [*[width] * max(shape.depth - 1, 1), 1]
        # Heads that start alike differ only as far as their rows ask.
        heads = [Dense(width + 1, size, rng, 1) for size in sizes]
        heads = jax.tree.map(lambda weights: np.repeat(weights, np.size(owners), axis=0), heads)
        by_arm = Dense(width, width, rng, len(owners))
        return IntervalNetwork(shape.encoder(rng), by_arm, tuple(heads), owners, bool(self.repeat_dose))

    def _check_settings(self) -> None:
        super()._check_settings()
        require_count("n_intervals", self.n_intervals)

    def _fit(self, sample: Sample) -> Any:
        if sample.n_arms:
            return self._fit_arms(sample)
        if "dose" in sample.extras:
            raise DataError(
                f"{sample.schema.treatment.name!r} is itself a dose, and dose= is for the amount of an arm. "
                "Leave dose out, or set treatment_type to 'arms'."
            )
        return self._fit_dose(sample, lambda doses: self._train_heads(sample, np.zeros(len(sample), int), doses))

    def _fit_arms(self, sample: Sample) -> ArmDoseFit:
        nuisances = self.nuisances(sample)
        contrasts = doubly_robust_contrasts(nuisances, nuisances.outcomes().values, self.estimand)
        amounts = sample.extras.get("dose", np.zeros((len(sample), 1)))[:, 0]
        by_arm, doses = [amounts[sample.t == code] for code in range(sample.n_arms)], np.empty(len(sample))
        for code, own in enumerate(by_arm):
            doses[sample.t == code] = unit_dose(own, dose_limits(own))
        ensemble, _ = self._train_heads(sample, sample.t, doses)
        models = [Curves.of(NetworkSurface(ensemble, dose_limits(own), k), sample, own) for k, own in enumerate(by_arm)]
        return ArmDoseFit(
            origin=ensemble.origin,
            contrasts=contrasts,
            ensemble=ensemble,
            models=tuple(models),
            support=ArmSupport(nuisances.propensity().model, propensity_floors(sample)),
        )

    def _train_heads(self, sample: Sample, arms: Array, doses: Array) -> tuple[Ensemble, Array]:
        owners = tuple(_owners(doses[arms == code], self.n_intervals) for code in range(arms.max() + 1))
        return self._train(sample, {"dose": doses, "arm": arms}, owners=owners)


def _owners(doses: Array, n_intervals: int) -> tuple[int, ...]:
    """For each interval, the nearest one that has the rows to train a head."""
    counts = np.histogram(doses, n_intervals, (0, 1))[0]
    able = np.flatnonzero(counts >= min(FEWEST_ROWS_PER_HEAD, counts.max()))
    return tuple(int(able[np.abs(able - interval).argmin()]) for interval in range(n_intervals))
