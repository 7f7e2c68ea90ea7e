"""Sequences of choices, as a graph of all their paths."""

import math
from dataclasses import dataclass
from itertools import product
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from elsewise.core import plots
from elsewise.core.arrays import Array
from elsewise.core.encoding import Rows
from elsewise.core.results import Contrast
from elsewise.core.sample import Sample
from elsewise.core.threads import thread_limit
from elsewise.engines.learners.nuisances import CrossFittedEstimator, PropensityModel
from elsewise.engines.nn.ensemble import EnsembleEstimator, Layout, Trained
from elsewise.engines.nn.feeds import Batch
from elsewise.engines.nn.layers import MLP, Dense, Tensor
from elsewise.engines.nn.penalties import outcome_loss, own_column, weighted_mean
from elsewise.engines.nn.trainer import Losses, Network
from elsewise.engines.scores.curves import best_of
from elsewise.estimators.treatments.combinations import CombinationFit, Combinations, name_key

if TYPE_CHECKING:
    from matplotlib.figure import Figure

LEAVES_TRAINED_AT_ONCE = 256
LEAVES_PREDICTED_AT_ONCE = 8192


class Gate(eqx.Module):
    """A gated recurrent step. The state's share is worked out before it is broadcast against the messages."""

    from_state: Dense
    from_message: Dense

    def __init__(self, n_in: int, width: int, rng: np.random.Generator) -> None:
        self.from_state, self.from_message = Dense(width, 3 * width, rng), Dense(n_in, 3 * width, rng)

    def __call__(self, state: Tensor, message: Tensor) -> Tensor:
        own, given = jnp.split(self.from_state(state), 3, axis=-1), jnp.split(self.from_message(message), 3, axis=-1)
        reset, update = jax.nn.sigmoid(own[0] + given[0]), jax.nn.sigmoid(own[1] + given[1])
        return state + update * (jnp.tanh(given[2] + reset * own[2]) - state)


class PathNetwork(Network):
    """Every row has a node for each prefix of a path. No input says which path the row took."""

    encoder: MLP
    choices: tuple[Tensor, ...]
    forward: Gate
    backward: Gate
    head: MLP
    guesses: Dense
    decoder: Dense

    def outcome(self, x: Tensor) -> Tensor:
        def of_row(row: Tensor) -> Tensor:
            return self.head(self._nodes(self.encoder(row[None]))[-1])[0, :, 0]

        return jax.lax.map(of_row, x, batch_size=min(len(x), self._rows_that_fit(LEAVES_PREDICTED_AT_ONCE)))

    def losses(self, batch: Batch) -> Losses:
        roots = self.encoder(batch["x"])
        leaves, log_chance = self._follow(roots, batch["path"])
        # The other two tasks need a row's whole tree. A batch is in random order, so its first rows are a fair sample.
        few = slice(self._rows_that_fit(LEAVES_TRAINED_AT_ONCE))
        nodes, w = self._nodes(roots[few]), batch["w"][few]
        stage = sum(
            -jax.nn.log_softmax(self.guesses(states)[:, :, 1:])[:, :, number].mean(axis=1) / len(self.choices)
            for number, states in enumerate(nodes[1:])
        )
        # The way back starts from the leaves alone, so they must keep what the covariates held.
        back = nodes[-1]
        for options in reversed(self.choices):
            children = back.reshape(len(w), -1, *options.shape).mean(axis=2)
            back = self.backward(children, children)
        return {
            "factual": self._factual(leaves, batch),
            "stage": weighted_mean(stage, w),
            "path": -weighted_mean(log_chance, batch["w"]),
            "reconstruction": weighted_mean(jnp.mean((self.decoder(back[:, 0]) - batch["x"][few]) ** 2, axis=1), w),
        }

    def held_out_loss(self, batch: Batch) -> Tensor:
        return self._factual(self._follow(self.encoder(batch["x"]), batch["path"])[0], batch)

    def _rows_that_fit(self, n_leaves: int) -> int:
        return max(n_leaves // math.prod(map(len, self.choices)), 1)

    def _nodes(self, roots: Tensor) -> list[Tensor]:
        """The root's states and then each stage's, as (rows, prefixes, width)."""
        nodes = [roots[:, None]]
        for options in self.choices:
            nodes.append(self.forward(nodes[-1][:, :, None], options).reshape(len(roots), -1, roots.shape[1]))
        return nodes

    def _follow(self, states: Tensor, path: Tensor) -> tuple[Tensor, Tensor]:
        """The leaf of each row's own path, and the log of that path's chance."""
        log_chance = 0
        for options, taken in zip(self.choices, jnp.unravel_index(path, tuple(map(len, self.choices))), strict=True):
            siblings = self.forward(states[:, None], options)
            log_chance += own_column(jax.nn.log_softmax(self.guesses(siblings)[:, :, 0]), taken)
            states = jnp.sum(siblings * jax.nn.one_hot(taken, len(options))[:, :, None], axis=1)
        return states, log_chance

    def _factual(self, leaves: Tensor, batch: Batch) -> Tensor:
        return weighted_mean(outcome_loss(self.head(leaves)[:, 0], batch["y"], batch["binary"]), batch["w"])


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class PathFit(CombinationFit, Trained):
    """An outcome for every path. ``estimate(path)`` compares one, given as a tuple of choices, with that of controls.

    The first columns of ``propensity`` and ``floors`` are for the paths at the places ``filled``.
    """

    propensity: PropensityModel
    floors: Array
    filled: Array

    def outcomes(self, rows: Any, *, unseen: str = "error") -> pd.DataFrame:
        """Each row's predicted outcome, in a column per path. `supported` says which of them rest on data."""
        new = self.schema.encoder.encode(rows, unseen)
        return pd.DataFrame(self._outcomes(new), new.index, self.means.index)

    def supported(self, rows: Any, *, unseen: str = "error") -> pd.DataFrame:
        """Whether rows like each one took each path."""
        new = self.schema.encoder.encode(rows, unseen)
        return pd.DataFrame(self._supported(new), new.index, self.means.index)

    def best_path(self, rows: Any, *, better: str, unseen: str = "error") -> pd.DataFrame:
        """Each row's best ``path``, among those that like rows took, and its ``value``."""
        new = self.schema.encoder.encode(rows, unseen)
        best, value = best_of(self._outcomes(new), better, allowed := self._supported(new))
        return pd.DataFrame(
            {"path": self.means.index[best], "value": value, "supported": allowed.any(axis=1)}, new.index
        )

    def plot(self) -> "Figure":
        """The paths with the highest mean outcomes. A hollow dot is the network's guess for one that lacks support."""
        parts = self.schema.treatment.parts
        labels = [" > ".join(map(str, choices)) for choices in product(*(part.arms for part in parts))]
        shown = self.means.set_axis(labels).nlargest(plots.MOST_TERMS_DRAWN, "predicted")
        figure, axes = plots.new_axes(1.1 + 0.25 * len(shown))
        heights = plots.label_rows(axes, shown.index)
        axes.hlines(heights, shown.low, shown.high, color=plots.BLUE)
        axes.plot(shown.value, heights, "o", color=plots.BLUE)
        axes.plot(shown.predicted.mask(shown.supported), heights, "o", color=plots.ORANGE, markerfacecolor="white")
        axes.set_title(plots.plain(" > ".join(part.name for part in parts), 70), loc="left", fontsize="medium")
        axes.set_xlabel(f"Mean {plots.plain(self.schema.outcome, 24)} if all took the path")
        return figure

    def _outcomes(self, new: Rows) -> Array:
        return self.ensemble.outcomes(new.x) if len(new.x) else np.empty((0, len(self.means)))

    def _supported(self, new: Rows) -> Array:
        found = np.zeros((len(new.x), len(self.means)), bool)
        if len(new.x):
            with thread_limit(self.origin.settings.get("n_jobs")):
                found[:, self.filled] = (self.propensity.predict(new.x) >= self.floors)[:, : len(self.filled)]
        return found & ~new.novel[:, None]


@dataclass(frozen=True, kw_only=True)
class SequentialPaths(EnsembleEstimator[PathFit], CrossFittedEstimator[PathFit]):
    """An outcome for every path through a sequence of choices, and the best path for each row.

    A recurrent step carries a row's covariates down the tree of choices, so paths share what their beginnings share.
    Three self-supervised tasks train the nodes that the row never reached; the two that need its whole tree use a few
    rows of each batch. The source gives only an outline, and this is our reading of it.

    Parameters
    ----------
    stage, path, reconstruction : float, default 0.1
        The multipliers for telling each node's stage, telling the path taken, and rebuilding the covariates on a pass
        back from the leaves.
    width, depth, learning_rate, weight_decay, batch_size, max_steps, patience, n_networks
        As for `TARNet`, with a ``width`` of 32.
    propensity_model, folds, random_state, n_jobs
        As for `AIPW`. Average effects are doubly robust, on the networks' out-of-fold outcomes.

    Assumptions
    -----------
    The covariates precede the first choice, and with the earlier choices they explain every later one. If a choice
    responds to something that an earlier one changed, such as an interim result, the answers are biased.

    References
    ----------
    Chu and co-authors, in their AAAI 2023 tutorial on causal inference.

    Examples
    --------
    >>> from elsewise.datasets import treatment_paths
    >>> from elsewise.estimators import SequentialPaths
    >>> simulated = treatment_paths()
    >>> SequentialPaths(n_networks=2).fit(simulated.data()).outcomes(simulated.table).shape
    (2000, 12)
    """

    width: int = 32
    stage: float = 0.1
    path: float = 0.1
    reconstruction: float = 0.1

    def network(self, shape: Layout, rng: np.random.Generator) -> Network:
        width, sizes = shape.width, shape.details["sizes"]
        return PathNetwork(
            shape.encoder(rng),
            tuple(rng.normal(size=(size, width)).astype(np.float32) for size in sizes),
            Gate(width, width, rng),
            Gate(width, width, rng),
            MLP([width, width, 1], rng),
            Dense(width, 1 + len(sizes), rng),
            Dense(width, shape.n_inputs, rng),
        )

    def _fit(self, sample: Sample) -> PathFit:
        cells, parts = Combinations(sample, self.nuisances), sample.schema.treatment.parts
        ensemble, folds = self._train(sample, {"path": cells.position}, sizes=tuple(len(part.arms) for part in parts))
        outcomes = ensemble.outcomes(sample.x, folds=folds)
        means, contrasts = cells.means(outcomes[:, cells.filled]), {}
        names: dict[str, int] = {}
        for place, name in enumerate(cells.names[1:], 1):
            if lacking := cells.note([0, place]):
                contrasts[place] = Contrast(refusal=f"{name!r} cannot be compared with the controls' path. {lacking}")
            else:
                contrasts[place] = cells.contrast(means[place] - means[0], name, cells.names[0])
            choices = [part.arms[code] for part, code in zip(parts, cells.levels[place], strict=True)]
            names |= {name_key(name): place, name_key(choices): place}
        return PathFit(
            origin=ensemble.origin,
            contrasts=contrasts,
            names=names,
            means=cells.table(means).assign(predicted=np.average(outcomes, 0, sample.w)),
            ensemble=ensemble,
            propensity=cells.nuisances.propensity().model,
            floors=cells.floors,
            filled=np.array(cells.filled),
        )
