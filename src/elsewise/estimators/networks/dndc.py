"""Hidden confounders that build up over time, on a network that may change."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from elsewise.core import plots
from elsewise.core.arrays import Array
from elsewise.core.cells import read_labels
from elsewise.core.checks import require_enough
from elsewise.core.errors import DataError, require_choice, require_count
from elsewise.core.network import Graph, NetworkData
from elsewise.core.panel import PanelData
from elsewise.core.sample import LeftOut, Sample, Schema
from elsewise.core.threads import thread_limit
from elsewise.engines.learners.folds import assign_folds
from elsewise.engines.nn.feeds import Batch
from elsewise.engines.nn.graphs import FixedEdges, MessagePassing
from elsewise.engines.nn.layers import MLP, Dense, Heads, Tensor
from elsewise.engines.nn.penalties import cross_entropy
from elsewise.engines.nn.trainer import Losses
from elsewise.estimators.networks.neural import (
    GraphEnsemble,
    GraphEstimator,
    GraphNetwork,
    GraphNeuralFit,
    Trained,
    aggregator,
    bounded,
    earth_movers,
    padded,
    padded_links,
)
from elsewise.estimators.networks.nodes import Neighbours, NodeInputs

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Memory(eqx.Module):
    """A gated recurrent unit, read through attention over its last ``window`` states."""

    gates: Dense
    proposal: Dense
    reader: Dense
    window: int = eqx.field(static=True)

    def remember(self, states: list[Tensor], seen: Tensor, present: Tensor) -> list[Tensor]:
        """``states`` has the latest first. An absent node's stays as it is."""
        update, reset = jnp.split(jax.nn.sigmoid(self.gates(jnp.hstack([seen, states[0]]))), 2, axis=1)
        proposal = jnp.tanh(self.proposal(jnp.hstack([seen, reset * states[0]])))
        return [states[0] + present * update * (proposal - states[0]), *states[:-1]]

    def recall(self, states: list[Tensor]) -> Tensor:
        latest, *earlier = states
        if not earlier:
            return self.reader(latest)
        # A softmax of scaled dot products. Term by term, it runs several times faster than on one stacked array.
        scale = np.full((latest.shape[1], 1), latest.shape[1] ** -0.5, np.float32)
        odds = [jnp.exp((state * latest) @ scale) for state in earlier]
        attended = sum(each * state for each, state in zip(odds, earlier, strict=True)) / sum(odds)
        return self.reader(jnp.hstack([latest, attended]))


class DynamicNetwork(GraphNetwork):
    """``seasons`` has a learned shift for each period, which takes up shocks that all nodes share."""

    layer: MessagePassing
    shortcut: Tensor
    seasons: Tensor
    classifier: MLP
    memory: Memory | None

    def represent(self, graph: Batch, rows: Tensor) -> Tensor:
        def period(states: list[Tensor], now: Batch) -> tuple[list[Tensor], Tensor]:
            # The period's treatment goes into memory only after the representation is made.
            inputs = now["x"] if self.memory is None else jnp.hstack([now["x"], self.memory.recall(states)])
            t, present = jnp.split(now["t"], 2, axis=1)
            z = self.layer(inputs * present, (graph | now)["edges"]) + inputs @ self.shortcut + now["season"]
            if self.memory is not None:
                states = self.memory.remember(states, jnp.hstack([z, now["x"], t]), present)
            return states, z[rows]

        n_periods, n_nodes, _ = graph["x"].shape
        periods = {"x": graph["x"], "t": graph["t"], "season": self.seasons[:n_periods]}
        start = [jnp.zeros((n_nodes, self.seasons.shape[1]))] * (self.memory.window + 1 if self.memory else 0)
        z = jax.lax.scan(period, start, periods | graph["changing"])[1]
        return z.swapaxes(0, 1).reshape(-1, z.shape[2])

    def penalties(self, representation: Tensor, batch: Batch) -> Losses:
        # The same values go forward, and the gradient that comes back is multiplied by "pull".
        held = jax.lax.stop_gradient(representation)
        logits = self.classifier(held + batch["pull"] * (representation - held))
        now = batch["step"].astype(int) % batch["arm"].shape[1]
        z = representation.reshape(*batch["arm"].shape, -1)[:, now]
        return {
            "treatment": cross_entropy(logits, batch["arm"].ravel(), batch["known"].ravel()),
            "imbalance": earth_movers(z, batch["arm"][:, now], batch["known"][:, now]),
        }


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class DynamicFit(GraphNeuralFit):
    """``effects`` has a line per node and period.

    ``periods`` has each period's mean ``effect``, its ``treated`` and ``control`` nodes, and the share ``supported`` by
    overlap. The effect is NaN where an arm is nearly empty.
    """

    periods: pd.DataFrame

    def plot(self) -> "Figure":
        """The mean effect in each period."""
        figure, axes = plots.new_axes()
        axes.plot(self.periods.index, self.periods.effect, "o-", color=plots.BLUE)
        axes.axhline(0, color=plots.GREY, linewidth=0.8)
        axes.set(
            xlabel=plots.plain(self.periods.index.name), ylabel=f"Effect on {plots.plain(self.schema.outcome, 24)}"
        )
        figure.autofmt_xdate()
        return figure


@dataclass(frozen=True, kw_only=True)
class DNDC(GraphEstimator):
    """The effect of each period's treatment on that period's outcome, for each node, given its history.

    It is not the effect of a sequence of treatments. A period's effect depends on no treatment or outcome of that
    period, and on nothing later. It takes `NetworkData` around a `PanelData`.

    Parameters
    ----------
    form : {"dndc", "cider"}, default "dndc"
        A classifier predicts the treatment from the representation. In "dndc" its gradient is reversed, so that the
        representation hides the treatment. In "cider" it is not, and the representation helps it.
    adversarial : float, default 0.01
        How much of the classifier's gradient reaches the representation. Much more hides confounders too.
    imbalance : float, default 0.0001
        The weight of the Wasserstein distance between the arms within a period.
    memory : bool, default True
        Whether each node carries a recurrent state.
    attention : int, default 4
        How many earlier states the latest attends to.
    lagged_outcomes : bool, default True
        Whether the last period's outcome and treatment are inputs. Where treatment reacts to outcomes, they must be.
    aggregation : {"sum", "mean"}, default "sum"
    n_components, estimand, width, depth, learning_rate, weight_decay, batch_size, max_steps, patience, n_networks
        As for `NetworkDeconfounder`.

    Assumptions
    -----------
    The history of a node and of its neighbours reveals every confounder. No node's treatment affects another's outcome
    in the same period. Nodes are dependent, so there is no interval.

    References
    ----------
    Ma, Guo, Chen, Zhang and Li (2021), WSDM. Ma, Dong, Huang, Mietchen and Li (2022), WWW.

    Examples
    --------
    >>> from elsewise.datasets import evolving_network
    >>> from elsewise.estimators import DNDC
    >>> simulated = evolving_network(n=500, n_periods=8, n_topics=2)
    >>> fit = DNDC(n_networks=2, max_steps=100).fit(simulated.data())
    >>> bool(fit.effects().effect.corr(simulated.truth.effect) > 0.9)
    True
    """

    form: str = "dndc"
    adversarial: float = 0.01
    imbalance: float = 0.0001
    memory: bool = True
    attention: int = 4
    lagged_outcomes: bool = True
    aggregation: str = "sum"
    width: int = 16
    n_components: int = 16
    n_networks: int = 3
    max_steps: int = 1000
    patience: int = 50

    def _check_settings(self) -> None:
        super()._check_settings()
        require_choice("form", self.form, ["dndc", "cider"])
        require_choice("aggregation", self.aggregation, ["sum", "mean"])
        require_count("attention", self.attention, 0)

    def fit(self, data: NetworkData, *, clusters: Any = None) -> DynamicFit:
        """``clusters``, a Series or dict by unit, keeps units that were treated together in one fold."""
        graph = self._graph(data, PanelData)
        if len(data.data.treatments) != 1:
            raise DataError(
                f"{self.card.name} takes one treatment column, not {len(data.data.treatments)}. Fit each in turn."
            )
        cells = np.flatnonzero(~np.isnan(graph.t))
        sample, nodes = _stacked(data, cells, clusters), cells // graph.t.shape[1]
        require_enough(sample, self.card.fewest_per_arm)
        folds = np.full(len(graph), -1)
        folds[nodes] = assign_folds(sample, self.n_networks, self.random_state)
        with thread_limit(self.n_jobs):
            trained = self._train(graph, sample, cells, folds, np.ones(len(graph)), ~np.isnan(graph.t + graph.y))
        effects, thin = self.node_effects(graph, trained.outcomes, trained.supported), self._thin_periods(graph)
        if thin.all():
            raise DataError(f"No period has {self.card.fewest_per_arm} nodes in each arm. Use SyntheticControl.")
        note = f"{thin.sum()} periods have fewer than {self.card.fewest_per_arm} nodes in an arm, and were left out."
        effects["supported"] = effects["supported"] & ~thin
        compared = np.where(thin, np.nan, effects["effect"])
        return DynamicFit(
            origin=trained.ensemble.origin,
            contrasts={1: self._average(trained, compared, *[note] * bool(thin.any()))},
            ensemble=trained.ensemble,
            periods=self._periods(graph, trained, compared, effects["supported"]),
            graph=graph,
            per_node={"effects": effects},
        )

    def network(self, shape: tuple[int, ...], rng: np.random.Generator) -> DynamicNetwork:
        (n_periods, n_x), width = shape, self.width
        n_inputs, n_seen = n_x + width * self.memory, 2 * width + n_x + 1
        recalled = Dense(width * (2 if self.attention else 1), width, rng)
        return DynamicNetwork(
            Heads([width] * (self.depth + 1), 2, rng, shortcut=True),
            MessagePassing([n_inputs, width], rng),
            Dense(n_inputs, width, rng).weight,
            np.zeros((n_periods, width), np.float32),
            MLP([width, width, 2], rng),
            Memory(Dense(n_seen, 2 * width, rng), Dense(n_seen, width, rng), recalled, self.attention)
            if self.memory
            else None,
        )

    def tensors(self, graph: Graph, ensemble: GraphEnsemble) -> Batch:
        inputs, present = ensemble.inputs, ~np.isnan(graph.t)
        x, scores, ones = inputs.covariates(graph), inputs.scores(graph), np.ones((len(graph), 1))
        y = (graph.y - ensemble.scale.centres) / ensemble.scale.spreads
        past = (
            _previous(np.dstack([np.nan_to_num(y), ~np.isnan(y), np.nan_to_num(2 * graph.t - 1)]))
            * self.lagged_outcomes
        )
        periods = range(graph.t.shape[1])
        matrices = [
            padded_links(aggregator(each.links, self.aggregation, inputs))
            for each in self.neighbours(graph)[: len(graph.dated_edges) or 1]
        ]
        return {
            "x": np.stack([padded(bounded(inputs.own(x[:, s], scores)), past[:, s], ones) for s in periods]),
            "t": np.stack(
                [padded(np.column_stack([2 * (graph.t[:, s] == 1) - 1, present[:, s]]))[:, :2] for s in periods]
            ),
            "edges": None if graph.dated_edges else FixedEdges.of(matrices[0]),
            "changing": {"edges": FixedEdges.stacked(matrices)} if graph.dated_edges else {},
            "pull": np.float32(self.adversarial if self.form == "cider" else -self.adversarial),
        }

    def neighbours(self, graph: Graph) -> list[Neighbours]:
        return list(map(Neighbours, graph.snapshots))

    def context(self, graph: Graph, inputs: NodeInputs) -> tuple[Array, dict[str, Array]]:
        x, scores = inputs.covariates(graph), inputs.scores(graph)
        each = [inputs.context(x[:, s], scores, around) for s, around in enumerate(self.neighbours(graph))]
        summaries = {name: np.column_stack([period[name] for period in each]) for name in each[0]}
        summaries["the period"] = np.broadcast_to(np.arange(len(each)), graph.t.shape)
        summaries["the last treatment"] = _previous(np.nan_to_num(2 * graph.t - 1))
        summaries["the last outcome"] = _previous(graph.y, np.nan)
        return x.reshape(graph.t.size, x.shape[2]), {name: values.ravel() for name, values in summaries.items()}

    def new_graph(self, data: Any, ensemble: GraphEnsemble) -> Graph:
        graph, times = self._graph(data, PanelData), ensemble.constants["times"]
        if not np.array_equal(np.asarray(graph.times), times[: graph.t.shape[1]]):
            raise DataError(
                f"The panel must have the {len(times)} periods that the model was fitted to, or the first of them."
            )
        return graph

    def node_effects(self, graph: Graph, outcomes: Array, supported: Array) -> dict[str, Array]:
        present = ~np.isnan(graph.t)
        return super().node_effects(graph, np.where(present[:, :, None], outcomes, np.nan), supported & present)

    def _constants(self, graph: Graph, inputs: NodeInputs) -> dict[str, Array]:
        return {"times": np.asarray(graph.times)}

    def _thin_periods(self, graph: Graph) -> Array:
        sizes = [np.sum((graph.t == arm) & ~np.isnan(graph.y), axis=0) for arm in (0, 1)]
        return np.min(sizes, axis=0) < self.card.fewest_per_arm

    def _periods(self, graph: Graph, trained: Trained, effects: Array, supported: Array) -> pd.DataFrame:
        w = np.bincount(trained.nodes, self._population(trained), graph.t.size).reshape(graph.t.shape)
        w, (control, treated) = w * ~np.isnan(effects), (np.sum(graph.t == arm, axis=0) for arm in (0, 1))
        means = np.nansum(w * effects, axis=0) / np.where(w.any(axis=0), w.sum(axis=0), np.nan)
        shares = supported.sum(axis=0) / np.maximum(treated + control, 1)
        return pd.DataFrame({"effect": means, "treated": treated, "control": control, "supported": shares}, graph.times)


def _previous(values: Array, first: float = 0.0) -> Array:
    return np.concatenate([np.full_like(values[:, :1], first), values[:, :-1]], axis=1)


def _stacked(data: NetworkData, cells: Array, clusters: Any) -> Sample:
    """A row for each node and period with a treatment, clustered by node or by the given groups of nodes."""
    graph, panel, n = data.graph, data.data, len(cells)
    groups = np.arange(len(graph))
    if clusters is not None:
        groups = read_labels(pd.Series(clusters).reindex(graph.nodes), exact=True)[0]
        if groups.min() < 0:
            raise DataError(f"clusters has no value for the unit {graph.nodes[groups.argmin()]}. Give each unit one.")
    y, x = graph.y.ravel()[cells], np.empty((n, 0))
    binary = bool(np.isin(y[~np.isnan(y)], (0, 1)).all())
    schema = Schema(panel.treatments[0], panel.outcome, binary, None, graph.encoder, (), {}, n, data.notes)
    cluster, nobody = pd.factorize(groups[cells // graph.t.shape[1]])[0], LeftOut(cells[:0], x[:0], np.zeros(0, bool))
    return Sample(
        schema,
        x,
        graph.t.ravel()[cells].astype(int),
        y,
        np.ones(n),
        cluster,
        {},
        np.arange(n),
        pd.RangeIndex(n),
        nobody,
    )
