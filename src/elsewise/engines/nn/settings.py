"""The settings that every neural estimator has, and the ensemble of one network per fold that it trains."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from elsewise.core import plots
from elsewise.core.arrays import Array
from elsewise.core.catalogue import find_class
from elsewise.core.errors import require_between, require_count
from elsewise.core.fit import Origin
from elsewise.core.threads import parallel_map
from elsewise.engines.nn.feeds import Feed
from elsewise.engines.nn.trainer import NetworkType, Schedule, train, with_weights

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Penalties on the weights stand for a prior, and so weaken with the root of the number of rows.
WEIGHT_PENALTIES = ("sparsity", "lasso", "ridge")


@dataclass(frozen=True, kw_only=True)
class NeuralSettings:
    """A mixin for estimators. See `TARNet` for what each setting does."""

    width: int = 64
    depth: int = 2
    learning_rate: float = 3e-3
    weight_decay: float = 0.1
    batch_size: int | None = None
    max_steps: int = 5000
    patience: int = 200
    n_networks: int = 5

    def _check_settings(self) -> None:
        for name, least in {"width": 1, "depth": 1, "max_steps": 1, "patience": 1, "n_networks": 2}.items():
            require_count(name, getattr(self, name), least)
        if self.batch_size is not None:
            require_count("batch_size", self.batch_size, 8)
        for name, value in self._numbers().items():
            require_between(name, value, 0)

    def _numbers(self) -> dict[str, float]:
        return {field.name: getattr(self, field.name) for field in fields(self) if field.type is float}

    def _strengths(self, n_rows: int) -> dict[str, float]:
        """The multiplier of each named loss that does not count just once: the setting of the same name."""
        numbers = self._numbers()
        return numbers | {name: numbers[name] / n_rows**0.5 for name in WEIGHT_PENALTIES if name in numbers}

    def search_space(self) -> dict[str, list[Any]]:
        """The values that `elsewise.evaluation.tune` tries by default: each setting as it is, and on either side."""
        around = {name: [value / 3, value, value * 3] for name, value in self._numbers().items() if value}
        return around | {"width": [max(self.width // 2, 1), self.width, self.width * 2]}

    def _batch_size(self, n_rows: int) -> int:
        return self.batch_size or (128 if n_rows < 20_000 else 512)

    def _train_ensemble(
        self,
        folds: Array,
        prepare: Callable[[Array, Array, np.random.Generator], tuple[NetworkType, Feed]],
        random_state: int,
    ) -> tuple[list[NetworkType], pd.DataFrame]:
        """A network per fold, each from its own seed, and their curves. ``prepare`` takes training and held-out rows.

        The fold that a network never trains on both stops it and gets its out-of-fold predictions. One stopping time
        carries next to nothing of any row, and this way the ensemble is also the cross-fit.
        """
        schedule = Schedule(
            self.learning_rate, self.weight_decay, self.max_steps, self.patience, self._strengths(len(folds))
        )

        def member(fold: int) -> tuple[NetworkType, pd.DataFrame]:
            rng = np.random.default_rng([random_state, fold])
            network, curves = train(
                *prepare(np.flatnonzero(folds != fold), np.flatnonzero(folds == fold), rng), schedule, rng
            )
            return network, curves.assign(network=fold + 1)

        members = parallel_map(member, range(folds.max() + 1), "Training networks")
        return [network for network, _ in members], pd.concat([curves for _, curves in members], ignore_index=True)


def rebuilt(origin: Origin, shape: Any, parameters: tuple[dict[str, Array], ...]) -> list[Any]:
    """A fit's networks, from its saved weights and what its method's ``network`` is built to."""
    skeleton = find_class(origin.method)(**origin.settings).network(shape, np.random.default_rng(0))
    return [with_weights(skeleton, weights) for weights in parameters]


def training_plot(curves: pd.DataFrame) -> "Figure":
    """Each loss by step, with a line per network and the stages end to end."""
    names = curves.columns.drop(["network", "stage", "step"])
    figure, axes = plots.new_axes()
    lines: dict[str, Any] = {}
    for _, member in curves.groupby("network"):
        steps = np.arange(1, len(member) + 1) * member.step.iloc[0]
        for number, name in enumerate(names):
            lines[name] = axes.plot(steps, member[name].abs(), color=f"C{number}", linewidth=0.9)[0]
    axes.set(xlabel="Step", ylabel="Size of the loss, before its multiplier", yscale="log")
    figure.legend(lines.values(), lines, loc="outside right upper", frameon=False)
    return figure
