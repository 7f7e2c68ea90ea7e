"""From an `ArmNetwork` to an estimator: scaling, the ensemble, out-of-fold effects, saving and plots."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

import numpy as np
import pandas as pd
from scipy.special import expit

from elsewise.core import plots
from elsewise.core.arrays import Array
from elsewise.core.errors import FitError, SettingError
from elsewise.core.estimator import FitType
from elsewise.core.fit import BalancedFit, OutcomeFit
from elsewise.core.results import RowEffects
from elsewise.core.sample import Sample
from elsewise.core.storage import Stored
from elsewise.engines.learners.folds import assign_folds, thin
from elsewise.engines.learners.modifiers import ModifierEffects, average_over_others
from elsewise.engines.learners.nuisances import CrossFittedEstimator, Nuisances
from elsewise.engines.nn.arms import Shape
from elsewise.engines.nn.design import Design
from elsewise.engines.nn.feeds import Feed, Sampler, stratified, stratum_weights
from elsewise.engines.nn.settings import NeuralSettings, rebuilt, training_plot
from elsewise.engines.nn.trainer import Network, apply, weights_of
from elsewise.engines.scores.doubly_robust import effect_fit_fields
from elsewise.engines.scores.overlap import support

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Members:
    """The trained ``networks``, the fold of each row, and the ``design`` that they read. Network k never saw fold k."""

    networks: list[Any]
    folds: Array
    design: Design


class Readout(Protocol):
    """A model fitted to a trained network's representation, which predicts in place of its heads."""

    def predict(self, representation: Array) -> Array:
        """Each arm's scaled outcome, or its chance."""


@dataclass(frozen=True)
class OutcomeScale(Stored):
    """Each arm's centre and spread. Networks see outcomes standardised by them, and binary ones as they are."""

    centres: Array
    spreads: Array
    binary: bool

    @classmethod
    def of(cls, sample: Sample, per_arm: bool) -> "OutcomeScale":
        arms = [sample.y[sample.t == code] if per_arm else sample.y for code in range(sample.n_arms)]
        centres, spreads = np.array([[y.mean(), max(y.std(), 0.01 * sample.y.std())] for y in arms]).T
        return cls(
            centres * (not sample.schema.binary),
            np.ones(len(arms)) if sample.schema.binary else spreads,
            sample.schema.binary,
        )

    @classmethod
    def pooled(cls, sample: Sample) -> "OutcomeScale":
        """One centre and one spread, whatever the treatment."""
        centre, spread = (0.0, 1.0) if sample.schema.binary else (sample.y.mean(), sample.y.std())
        return cls(np.array([centre]), np.array([spread]), sample.schema.binary)

    def standardise(self, y: Array, arms: Array | int = 0) -> Array:
        return (y - self.centres[arms]) / self.spreads[arms]

    def restore(self, outputs: Array) -> Array:
        if not np.isfinite(outputs).all():
            raise FitError("The network's predictions are not finite. Lower learning_rate.")
        return expit(outputs) if self.binary else self.centres + self.spreads * outputs

    def predict(self, network: Network, readout: Readout | None, x: Array) -> Array:
        """Each arm's outcome in its own units."""
        if readout is None:
            return self.restore(apply(network, "outcomes", x))
        found = readout.predict(apply(network, "represent", x))
        return found.clip(0, 1) if self.binary else self.restore(found)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class NeuralOutcomeFit(OutcomeFit):
    """An ensemble of networks. ``history`` has each one's losses by step."""

    design: Design
    shape: Shape
    parameters: tuple[dict[str, Array], ...]
    readouts: tuple[Readout | None, ...]
    scale: OutcomeScale
    history: pd.DataFrame
    by_modifiers: ModifierEffects | None

    @cached_property
    def networks(self) -> list[Any]:
        return rebuilt(self.origin, self.shape, self.parameters)

    def representation(self, rows: Any, *, unseen: str = "error") -> pd.DataFrame:
        """What the first network makes of each row. Each network of the ensemble has a space of its own."""
        new = self.schema.encoder.encode(rows, unseen)
        return pd.DataFrame(self._represent(new.x), new.index).add_prefix("r")

    def plot_representation(self) -> "Figure":
        """The training rows by arm, in the representation's two main directions."""
        sample = self.training_sample("plot_representation")
        rows = thin(np.arange(len(sample)), 2000)
        points = self._represent(sample.x[rows])
        points = np.pad(points - points.mean(axis=0), ((0, 0), (0, 1)))
        points = points @ np.linalg.svd(points, full_matrices=False)[2][:2].T
        figure, axes = plots.new_axes(4.2)
        arms = self.schema.treatment.arms
        dots = [axes.scatter(*points[sample.t[rows] == code].T, s=8, alpha=0.5) for code in range(len(arms))]
        axes.set(xlabel="First principal component", ylabel="Second")
        figure.legend(dots, [f"Arm {plots.plain(arm, 20)}" for arm in arms], loc="outside right upper", frameon=False)
        return figure

    def plot_training(self) -> "Figure":
        return training_plot(self.history)

    def outcomes_encoded(self, x: Array) -> Array:
        given, members = self.design.inputs(x), zip(self.networks, self.readouts, strict=True)
        return np.mean([self.scale.predict(network, readout, given) for network, readout in members], axis=0)

    def predict_encoded(self, x: Array) -> RowEffects:
        if self.by_modifiers:
            return RowEffects(self.by_modifiers.predict(x, self.schema))
        outcomes = self.outcomes_encoded(x)
        return RowEffects(outcomes[:, 1:] - outcomes[:, :1])

    def _represent(self, x: Array) -> Array:
        return apply(self.networks[0], "represent", self.design.inputs(x))


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class NeuralFit(NeuralOutcomeFit, BalancedFit):
    """An ensemble whose averages come from doubly robust scores."""


@dataclass(frozen=True, kw_only=True)
class NeuralEstimator(NeuralSettings, CrossFittedEstimator[FitType]):
    """A method supplies `network`, and a setting named after each of its penalties."""

    width: int = 32
    learning_rate: float = 0.01
    estimand: str = "ate"
    # One arm's outcomes may spread far more than another's. A network that compares arms' outputs must turn this off.
    scales_each_arm: ClassVar[bool] = True

    @abstractmethod
    def network(self, shape: Shape, rng: np.random.Generator) -> Network:
        """One with the methods of an `ArmNetwork`. It needs no ``outcomes`` if the method has a `_readout`."""

    def _fit(self, sample: Sample) -> Any:
        return NeuralFit(**self._fields(sample))

    def _sampler(self, rows: Array, columns: dict[str, Array], batch_size: int) -> Sampler:
        return stratified(rows, columns["arm"][rows], batch_size)

    def _columns(self, nuisances: Nuisances, scale: OutcomeScale) -> dict[str, Array]:
        """What a batch holds of each row, besides its inputs ``x``."""
        sample = nuisances.sample
        numbers = {
            "y": scale.standardise(sample.y, sample.t),
            "w": sample.w * stratum_weights(sample.t, self._batch_size(len(sample))),
            "arm_weight": (sample.w.sum() / sample.n_arms / np.bincount(sample.t, sample.w))[sample.t],
            "propensity": nuisances.propensity().values,
        }
        floats = {name: values.astype(np.float32) for name, values in numbers.items()}
        return floats | {"arm": sample.t.astype(np.int32)}

    def _constants(self, sample: Sample, columns: dict[str, Array]) -> dict[str, Any]:
        """What every batch holds besides its rows."""
        return {"binary": np.bool_(sample.schema.binary)}

    def _readout(self, network: Any, columns: dict[str, Array], rows: Array) -> Readout | None:
        """What predicts in place of the network's heads, if anything, learned from its training ``rows``."""
        return None

    def _results(self, nuisances: Nuisances, training: RowEffects, outcomes: Array, members: Members) -> dict[str, Any]:
        """The fields of an `EffectFit`, and any of the method's own."""
        return effect_fit_fields(nuisances, training, self.estimand, outcomes)

    def _fields(self, sample: Sample) -> dict[str, Any]:
        if self._batch_size(len(sample)) < 2 * sample.n_arms:
            raise SettingError(f"A batch needs two rows of each arm. Raise batch_size to {2 * sample.n_arms} or more.")
        nuisances, scale = self.nuisances(sample), OutcomeScale.of(sample, self.scales_each_arm)
        support(nuisances)  # Separated arms should fail before the costly part.
        design = Design.learn(sample, folds := assign_folds(sample, self.n_networks, self.random_state))
        columns = self._columns(nuisances, scale) | {"x": design.inputs(sample.x, folds)}
        shape = Shape(columns["x"].shape[1], sample.n_arms, len(sample), self.width, self.depth, scale.binary)
        constants = self._constants(sample, columns)

        def prepare(rows: Array, held: Array, rng: np.random.Generator) -> tuple[Network, Feed]:
            sampler = self._sampler(rows, columns, self._batch_size(len(sample)))
            return self.network(shape, rng), Feed.of_rows(columns, sampler, held, constants)

        networks, history = self._train_ensemble(folds, prepare, self.random_state)
        outcomes, readouts = np.empty((len(sample), sample.n_arms)), []
        for fold, network in enumerate(networks):
            readouts.append(self._readout(network, columns, np.flatnonzero(folds != fold)))
            outcomes[folds == fold] = scale.predict(network, readouts[-1], columns["x"][folds == fold])
        by_modifiers, effects = average_over_others(nuisances, outcomes[:, 1:] - outcomes[:, :1])
        return {
            "origin": self._origin(sample),
            "design": design,
            "shape": shape,
            "parameters": tuple(map(weights_of, networks)),
            "readouts": tuple(readouts),
            "scale": scale,
            "history": history,
            "by_modifiers": by_modifiers,
            **self._results(nuisances, RowEffects(effects), outcomes, Members(networks, folds, design)),
        }
