"""From a network on a graph to an estimator: the ensemble, out-of-fold results, overlap and saving."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from scipy import sparse

from elsewise.core import plots
from elsewise.core.arrays import Array, Label
from elsewise.core.catalogue import find_class
from elsewise.core.errors import require_count
from elsewise.core.fit import Origin
from elsewise.core.links import Matrix
from elsewise.core.network import Graph
from elsewise.core.results import Contrast, Measure
from elsewise.core.sample import Sample
from elsewise.core.storage import Stored, per_row
from elsewise.core.threads import thread_limit
from elsewise.engines.learners.folds import assign_folds
from elsewise.engines.learners.nuisances import Nuisances
from elsewise.engines.nn.design import INPUT_RANGE
from elsewise.engines.nn.estimator import OutcomeScale
from elsewise.engines.nn.feeds import Batch, Feed, stratified
from elsewise.engines.nn.graphs import padded_size
from elsewise.engines.nn.layers import Heads, Tensor
from elsewise.engines.nn.penalties import PENALISED_ROWS, imbalance, outcome_loss, own_column, weighted_mean
from elsewise.engines.nn.settings import NeuralSettings, training_plot
from elsewise.engines.nn.trainer import Losses, Network, weights_of, with_weights
from elsewise.engines.scores.overlap import ArmSupport, assess, membership, support
from elsewise.estimators.networks.base import NetworkMethod, NodeFit, on_nodes
from elsewise.estimators.networks.nodes import Neighbours, NodeInputs, describe

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Past this many nodes, networks that hold a state for every node are trained one at a time.
MOST_NODES_SIDE_BY_SIDE = 100_000


class GraphNetwork(Network):
    """A batch holds the whole graph, and for each sampled "row" its "y", "arm", "w" and whether "y" is "known"."""

    heads: Heads

    @abstractmethod
    def represent(self, graph: Batch, rows: Tensor) -> Tensor:
        """What the heads read, for the nodes ``rows``; with periods, a line for each node and period."""

    @abstractmethod
    def penalties(self, representation: Tensor, batch: Batch) -> Losses: ...

    def losses(self, batch: Batch) -> Losses:
        representation = self.represent(batch, batch["row"])
        return {"outcome": self._outcome_loss(representation, batch)} | self.penalties(representation, batch)

    def held_out_loss(self, batch: Batch) -> Tensor:
        return self._outcome_loss(self.represent(batch, batch["row"]), batch)

    def _outcome_loss(self, representation: Tensor, batch: Batch) -> Tensor:
        predicted = own_column(self.heads(representation), batch["arm"].ravel())
        w = (batch["known"].T * batch["w"]).T.ravel()
        return weighted_mean(outcome_loss(predicted, batch["y"].ravel(), batch["binary"]), w)


def earth_movers(rows: Tensor, arm: Tensor, w: Tensor) -> Tensor:
    """The Wasserstein distance between the arms, on the first rows of a batch."""
    masses = (jax.nn.one_hot(arm, 2).T * w)[:, :PENALISED_ROWS]
    return imbalance(rows[:PENALISED_ROWS], masses, "wasserstein")


@eqx.filter_jit
def _predict(network: GraphNetwork, graph: Batch) -> Tensor:
    return network.heads(network.represent(graph, jnp.arange(graph["x"].shape[-2])))


@dataclass(frozen=True)
class GraphEnsemble(Stored):
    """Trained networks, with all that is needed to read a graph for them.

    ``constants`` are a method's own scales, and ``shape`` the sizes of its inputs. ``summaries`` name what the model
    of overlap reads after the covariates.
    """

    origin: Origin
    inputs: NodeInputs
    scale: OutcomeScale
    constants: dict[str, Array]
    shape: tuple[int, ...] = ()
    parameters: tuple[dict[str, Array], ...] = ()
    history: pd.DataFrame | None = None
    support: ArmSupport | None = None
    summaries: tuple[str, ...] = ()
    folds: Array | None = per_row()

    @cached_property
    def method(self) -> Any:
        return find_class(self.origin.method)(**self.origin.settings)

    @cached_property
    def networks(self) -> list[Any]:
        skeleton = self.method.network(self.shape, np.random.default_rng(0))
        return [with_weights(skeleton, weights) for weights in self.parameters]

    def outcomes(self, tensors: Batch, shape: tuple[int, ...], folds: Array | None) -> Array:
        """Each node's outcome in each arm: from the network of its fold, or averaged if it has none (-1)."""
        total, tensors = np.zeros((*shape, 2)), jax.device_put(tensors)
        folds = np.full(shape[0], -1) if folds is None else folds
        for fold, network in enumerate(self.networks):
            found = np.asarray(_predict(network, tensors), float).reshape(-1, *shape[1:], 2)[: shape[0]]
            total += (self.scale.restore(found).T * np.where(folds < 0, 1 / len(self.networks), folds == fold)).T
        return total


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class GraphNeuralFit(NodeFit):
    """An ensemble of networks. Each training node's results come from the one that never learned from its outcome."""

    ensemble: GraphEnsemble

    def effects(self, rows: Any = None, arm: Label | None = None) -> pd.DataFrame:
        """The ``effect`` of each node's own treatment, and whether it is ``supported`` by overlap.

        ``rows`` is another `NetworkData` with the same columns. Default: the training network.
        """
        if rows is None:
            return super().effects(arm=arm)
        self.schema.treatment.code(arm)
        ensemble, method = self.ensemble, self.ensemble.method
        graph = method.new_graph(rows, ensemble)
        with thread_limit(method.n_jobs):
            outcomes = ensemble.outcomes(method.tensors(graph, ensemble), graph.t.shape, None)
            x, summaries = method.context(graph, ensemble.inputs)
            assert ensemble.support is not None
            supported = ensemble.support.supported(np.column_stack([x, *map(summaries.get, ensemble.summaries)]))
        return graph.frame(method.node_effects(graph, outcomes, supported.reshape(graph.t.shape)))

    def plot(self) -> "Figure":
        """The nodes' effects in order of size."""
        return plots.effects_plot(self.effects(), self.schema.outcome)

    def plot_training(self) -> "Figure":
        return training_plot(self.ensemble.history)


@dataclass(frozen=True)
class Trained:
    """What training leaves for a method to report. ``nodes`` are the places of the sample's rows in ``graph.t``."""

    ensemble: GraphEnsemble
    tensors: Batch
    outcomes: Array
    nuisances: Nuisances
    nodes: Array
    supported: Array


@dataclass(frozen=True, kw_only=True)
class GraphEstimator(NeuralSettings, NetworkMethod):
    """A method supplies `network` and `tensors`, and a setting named after each of its penalties."""

    width: int = 32
    depth: int = 1
    learning_rate: float = 0.01
    max_steps: int = 2000
    patience: int = 100
    n_components: int = 32
    estimand: str = "ate"
    # Whether a step works on every node, however few are in the batch.
    whole_graph: ClassVar[bool] = True

    def _check_settings(self) -> None:
        super()._check_settings()
        require_count("n_components", self.n_components)

    @abstractmethod
    def network(self, shape: tuple[int, ...], rng: np.random.Generator) -> GraphNetwork:
        """``shape`` is that of the tensor "x", without its axis of nodes."""

    @abstractmethod
    def tensors(self, graph: Graph, ensemble: GraphEnsemble) -> Batch:
        """The graph as the networks read it, `padded`."""

    def neighbours(self, graph: Graph) -> list[Neighbours]:
        """In each period."""
        return [Neighbours(graph.adjacency)]

    def context(self, graph: Graph, inputs: NodeInputs) -> tuple[Array, dict[str, Array]]:
        """What the model of overlap reads: the covariates and named summaries, for each entry of ``graph.t``."""
        x = inputs.covariates(graph)
        return x, inputs.context(x, inputs.scores(graph), self.neighbours(graph)[0])

    def new_graph(self, data: Any, ensemble: GraphEnsemble) -> Graph:
        """Another network, once it is known to suit the fitted model."""
        return self._graph(data)

    def node_effects(self, graph: Graph, outcomes: Array, supported: Array) -> dict[str, Array]:
        return {"effect": outcomes[..., 1] - outcomes[..., 0], "supported": supported}

    def _constants(self, graph: Graph, inputs: NodeInputs) -> dict[str, Array]:
        return {}

    def _batch_size(self, n_rows: int) -> int:
        return self.batch_size or (
            max(512, padded_size(n_rows) // 4) if self.whole_graph else 256 if n_rows < 20_000 else 1024
        )

    def _train_on_table(self, graph: Graph, sample: Sample, usable: Array | bool = True) -> Trained:
        folds = on_nodes(assign_folds(sample, self.n_networks, self.random_state), len(graph), -1)
        w, known = on_nodes(sample.w, len(graph), 0.0), on_nodes(sample.observed & usable, len(graph), False)
        return self._train(graph, sample, np.arange(len(sample)), folds, w, known)

    def _train(self, graph: Graph, sample: Sample, nodes: Array, folds: Array, w: Array, known: Array) -> Trained:
        """``folds`` and ``w`` are by node, and ``known`` marks the entries of ``graph.y`` to learn from."""
        inputs, binary = NodeInputs.learn(graph, self.neighbours(graph), self.n_components), sample.schema.binary
        x, summaries = self.context(graph, inputs)
        x, encoder = describe(inputs.encoder, x[nodes], {name: values[nodes] for name, values in summaries.items()})
        nuisances = Nuisances(sample.with_covariates(x, encoder), self.random_state)
        rule, verdicts = support(nuisances)
        assert isinstance(rule, ArmSupport)
        supported = np.zeros(graph.t.shape, bool)
        supported.ravel()[nodes] = verdicts[:, 0]
        del summaries
        centre, spread = (0.0, 1.0) if binary else (graph.y[known].mean(), graph.y[known].std())
        scale, origin = (
            OutcomeScale(np.array([centre]), np.array([spread]), binary),
            Origin(self.card.name, self.get_params(), sample.schema),
        )
        ensemble = GraphEnsemble(origin, inputs, scale, self._constants(graph, inputs))
        tensors = jax.device_put(self.tensors(graph, ensemble))
        shape = (*tensors["x"].shape[:-2], tensors["x"].shape[-1])
        numbers = {"y": np.where(known, (graph.y - centre) / spread, 0), "known": known, "w": w}
        columns = {name: values.astype(np.float32) for name, values in numbers.items()}
        columns["arm"], teaches = (graph.t == 1).astype(np.int32), known.reshape(len(graph), -1).sum(axis=1) > 0

        def prepare(rows: Array, held: Array, rng: np.random.Generator) -> tuple[GraphNetwork, Feed]:
            rows, held = rows[teaches[rows]], held[teaches[held]]
            sampler = stratified(rows, np.zeros(len(rows)), self._batch_size(len(graph)))
            return self.network(shape, rng), Feed.of_rows(
                columns, sampler, held, tensors | {"binary": np.bool_(binary)}
            )

        with thread_limit(1 if self.whole_graph and graph.t.size > MOST_NODES_SIDE_BY_SIDE else None):
            networks, history = self._train_ensemble(folds, prepare, self.random_state)
        ensemble = replace(
            ensemble,
            shape=shape,
            parameters=tuple(map(weights_of, networks)),
            history=history,
            support=rule,
            summaries=tuple(encoder.names[len(inputs.encoder.columns) :]),
            folds=folds,
        )
        return Trained(ensemble, tensors, ensemble.outcomes(tensors, graph.t.shape, folds), nuisances, nodes, supported)

    def _population(self, trained: Trained) -> Array:
        """How much each of the sample's rows counts in the estimand."""
        sample = trained.nuisances.sample
        return sample.w * membership(sample.t, trained.nuisances.propensity().values, 1, self.estimand)

    def _average(self, trained: Trained, effects: Array, *notes: str) -> Contrast:
        """The mean of the nodes' effects over the estimand's population, unless overlap is too poor there."""
        sample, values = trained.nuisances.sample, effects.ravel()[trained.nodes]
        overlap, refusal = assess(sample, trained.nuisances.propensity().values, 1, self.estimand)
        if refusal:
            return Contrast(overlap=overlap, refusal=refusal)
        used = ~np.isnan(values)
        found = Measure(float(np.average(values[used], weights=self._population(trained)[used])))
        return replace(
            self._contrast(found, sample.schema, used.sum(), *notes, estimand=self.estimand), overlap=overlap
        )


def bounded(own: Array) -> Array:
    return own.clip(-INPUT_RANGE, INPUT_RANGE)


def padded(*blocks: Array) -> Array:
    """Blocks side by side, with zeros for further nodes and columns so that like graphs share a compilation."""
    n_nodes, width = len(blocks[0]), sum(block.shape[1] for block in blocks)
    table = np.zeros((padded_size(n_nodes), width + -width % 8), np.float32)
    np.concatenate(blocks, axis=1, out=table[:n_nodes, :width], casting="unsafe")
    return table


def padded_links(links: Matrix, n_columns: int | None = None) -> Matrix:
    """The matrix with empty lines for the nodes that `padded` adds. It stays square unless given ``n_columns``."""
    size = padded_size(links.shape[0])
    starts = np.pad(links.indptr, (0, size - links.shape[0]), "edge")
    return sparse.csr_array((links.data, links.indices, starts), shape=(size, n_columns or size))


def aggregator(links: Matrix, aggregation: str, inputs: NodeInputs) -> Matrix:
    """The "sum" over neighbours, in units of the training network's mean degree, or their "mean"."""
    if aggregation == "sum":
        return links / inputs.strength
    strengths = links.sum(axis=1)
    return (sparse.diags_array(1 / np.where(strengths > 0, strengths, 1)) @ links).tocsr()
