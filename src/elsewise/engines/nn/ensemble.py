"""One network per fold for treatments that are not plain arms: training, saving and predicting."""

from abc import abstractmethod
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from elsewise.core.arrays import Array
from elsewise.core.estimator import Estimator, FitType
from elsewise.core.fit import Origin
from elsewise.core.sample import Sample
from elsewise.core.storage import Stored
from elsewise.engines.learners.folds import assign_folds
from elsewise.engines.nn.arms import Shape
from elsewise.engines.nn.design import Design
from elsewise.engines.nn.estimator import OutcomeScale
from elsewise.engines.nn.feeds import Batch, Feed, stratified
from elsewise.engines.nn.settings import NeuralSettings, rebuilt, training_plot
from elsewise.engines.nn.trainer import Network, apply, weights_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Layout(Shape):
    """A `Shape`, and whatever else a method's network is built to."""

    details: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Ensemble(Stored):
    """Trained networks. Each has a method ``outcome``, of the covariates and of any columns that give a treatment."""

    origin: Origin
    design: Design
    layout: Layout
    parameters: tuple[dict[str, Array], ...]
    scale: OutcomeScale
    history: pd.DataFrame

    @cached_property
    def networks(self) -> list[Any]:
        return rebuilt(self.origin, self.layout, self.parameters)

    def each(self, method: str, x: Array, *columns: Array, folds: Array | None = None) -> Array:
        """What ``method`` gives for encoded rows, with a leading axis of networks. Training rows have ``folds``."""
        given = [self.design.inputs(x, folds), *_single(columns)]
        return np.array([apply(network, method, *given) for network in self.networks])

    def held_out(self, method: str, folds: Array, x: Array, *columns: Array) -> Array:
        """What ``method`` gives for each training row in the network that never saw it."""
        given = [self.design.inputs(x, folds), *_single(columns)]
        parts = [apply(self.networks[k], method, *(values[folds == k] for values in given)) for k in np.unique(folds)]
        return np.concatenate(parts)[np.argsort(np.argsort(folds, kind="stable"))]

    def outcomes(self, x: Array, *columns: Array, folds: Array | None = None) -> Array:
        """In the outcome's units: averaged over the networks, or out of fold given ``folds``."""
        if folds is None:
            return self.scale.restore(self.each("outcome", x, *columns)).mean(axis=0)
        return self.scale.restore(self.held_out("outcome", folds, x, *columns))


@dataclass(frozen=True)
class NetworkSurface(Stored):
    """The outcome at a dose, from networks that see ``limits`` as 0 and 1, and may also take an ``arm``."""

    ensemble: Ensemble
    limits: tuple[float, float]
    arm: int | None = None

    def predict(self, x: Array, doses: Array, folds: Array | None = None) -> Array:
        arms = [] if self.arm is None else [np.full(len(x), self.arm)]
        return self.ensemble.outcomes(x, unit_dose(doses, self.limits), *arms, folds=folds)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Trained:
    """A mixin for the fits that have an `Ensemble`."""

    ensemble: Ensemble

    def plot_training(self) -> "Figure":
        return training_plot(self.ensemble.history)


def dose_limits(doses: Array) -> tuple[float, float]:
    return float(doses.min()), float(doses.max())


def unit_dose(doses: Array, limits: tuple[float, float]) -> Array:
    return (doses - limits[0]) / (limits[1] - limits[0] or 1)


@dataclass(frozen=True, kw_only=True)
class EnsembleEstimator(NeuralSettings, Estimator[FitType]):
    """A method supplies `network`, and calls `_train` from its ``_fit``."""

    @abstractmethod
    def network(self, shape: Layout, rng: np.random.Generator) -> Network: ...

    def _train(
        self,
        sample: Sample,
        treatment: dict[str, Array],
        constants: Batch | None = None,
        described: Array | None = None,
        **details: Any,
    ) -> tuple[Ensemble, Array]:
        """The networks, and each row's fold.

        A batch has ``x``, the scaled ``y``, ``w``, ``binary``, the rows of ``treatment``, and ``constants``.
        A treatment that has only keys is ``described`` by some numbers for each row.
        """
        scale, folds = OutcomeScale.pooled(sample), assign_folds(sample, self.n_networks, self.random_state)
        design, binary = Design.learn(sample, folds, described), scale.binary
        columns = {"x": design.inputs(sample.x, folds), "y": scale.standardise(sample.y), "w": sample.w} | treatment
        columns = dict(zip(columns, _single(tuple(columns.values())), strict=True))
        layout = Layout(columns["x"].shape[1], sample.n_arms, len(sample), self.width, self.depth, binary, details)

        def prepare(rows: Array, held: Array, rng: np.random.Generator) -> tuple[Network, Feed]:
            sampler = stratified(rows, np.zeros(len(rows)), self._batch_size(len(sample)))
            shared = {"binary": np.bool_(binary)} | (constants or {})
            return self.network(layout, rng), Feed.of_rows(columns, sampler, held, shared)

        networks, history = self._train_ensemble(folds, prepare, self.random_state)
        return Ensemble(self._origin(sample), design, layout, tuple(map(weights_of, networks)), scale, history), folds


def _single(columns: tuple[Array, ...]) -> list[Array]:
    return [values.astype(np.float32 if values.dtype.kind == "f" else np.int32, copy=False) for values in columns]
