"""What the graph models of this package have in common: their settings, their labels and their saved weights."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from elsewise.core.arrays import Array, Label
from elsewise.core.cells import read_labels
from elsewise.core.errors import DataError, listing, require_between, require_count
from elsewise.core.storage import FilePath, Stored, save
from elsewise.engines.nn.feeds import Feed
from elsewise.engines.nn.settings import training_plot
from elsewise.engines.nn.trainer import Network, Schedule, train, weights_of, with_weights

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FEWEST_LABELS = 20
MOST_CLASSES = 100
HELD_OUT_EVERY = 6


@dataclass(frozen=True, kw_only=True)
class Training:
    """Settings of a model that is one network. A sixth of the labelled cases stop its training."""

    width: int = 32
    learning_rate: float = 0.01
    weight_decay: float = 0.01
    max_steps: int = 2000
    patience: int = 300
    random_state: int = 0

    def __post_init__(self) -> None:
        for name in ("width", "max_steps", "patience"):
            require_count(name, getattr(self, name))
        require_count("random_state", self.random_state, 0)
        require_between("learning_rate", self.learning_rate, 0, 1)
        require_between("weight_decay", self.weight_decay, 0, 100)

    def _train(self, network: Network, feed: Feed, rng: np.random.Generator) -> dict[str, Any]:
        """The fields of a `Learned`."""
        schedule = Schedule(self.learning_rate, self.weight_decay, self.max_steps, self.patience, {})
        network, history = train(network, feed, schedule, rng)
        return {"parameters": weights_of(network), "history": history}


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Learned(Stored):
    """A trained network as it is saved, with its training curves."""

    parameters: dict[str, Array]
    history: pd.DataFrame

    @cached_property
    def network(self) -> Any:
        return with_weights(self._skeleton(np.random.default_rng(0)), self.parameters)

    def plot_training(self) -> "Figure":
        return training_plot(self.history.assign(network=1))

    def save(self, path: FilePath) -> None:
        save(self, path)

    @abstractmethod
    def _skeleton(self, rng: np.random.Generator) -> Network: ...


def read_classes(column: pd.Series) -> tuple[Array, tuple[Label, ...]]:
    """Codes (-1 where there is no label), and the classes."""
    codes, classes = read_labels(column)
    if not 2 <= len(classes) <= MOST_CLASSES or np.sum(codes >= 0) < FEWEST_LABELS:
        raise DataError(
            f"Column {column.name!r} has {np.sum(codes >= 0):,} labels of {len(classes):,} classes "
            f"({listing(classes, 4)}). Give at least {FEWEST_LABELS} labels, of 2 to {MOST_CLASSES} classes."
        )
    return codes, tuple(classes)


def hold_out(codes: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """The positions to train on and those to stop on, with each class spread over both."""
    shuffled = rng.permutation(np.flatnonzero(codes >= 0))
    ordered = shuffled[np.argsort(codes[shuffled], kind="stable")]
    held = np.arange(len(ordered)) % HELD_OUT_EVERY == HELD_OUT_EVERY - 1
    return ordered[~held], ordered[held]
