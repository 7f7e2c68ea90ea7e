"""What the neural methods for interference share: treated nodes send messages, and two heads read them."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
import numpy as np
import pandas as pd

from elsewise.core.arrays import Array
from elsewise.core.errors import DataError
from elsewise.core.network import Graph, NetworkData
from elsewise.core.storage import require_rows
from elsewise.core.threads import thread_limit
from elsewise.engines.nn.feeds import Batch
from elsewise.engines.nn.layers import MLP, Heads, Tensor
from elsewise.engines.scores.overlap import LEAST_PROPENSITY, MOST_UNSUPPORTED
from elsewise.estimators.networks.base import InterferenceFit, on_nodes, read_assignment
from elsewise.estimators.networks.chances import calibrated
from elsewise.estimators.networks.neural import (
    GraphEnsemble,
    GraphEstimator,
    GraphNetwork,
    GraphNeuralFit,
    Trained,
    bounded,
    padded,
)
from elsewise.estimators.networks.nodes import Neighbours

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MEANINGS = {
    "direct": "being treated, with the others as they were",
    "spillover": "the others' treatments as they were, rather than none of them treated",
    "total": "being treated with the others as they were, rather than nobody being treated",
    "isolated": "being the only one treated",
}


class InterferenceNetwork(GraphNetwork):
    """The heads read a node's own code, a summary of the others' messages, and its share of treated neighbours."""

    encoder: MLP

    @abstractmethod
    def summarise(self, codes: Tensor, messages: Tensor, graph: Batch) -> Tensor: ...

    def represent(self, graph: Batch, rows: Tensor) -> Tensor:
        codes, (t, share) = self.encoder(graph["x"]), graph["assignment"].T
        # A constant in the message tells a treated node whose code is near 0 from an untreated one.
        summary = self.summarise(codes, t[:, None] * codes.at[:, 0].set(1), graph)
        return jnp.hstack([codes[rows], summary[rows], share[rows, None]])

    def split(self, representation: Tensor) -> list[Tensor]:
        """The codes and the summaries."""
        return jnp.split(representation[:, :-1], 2, axis=1)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class NeuralInterferenceFit(GraphNeuralFit, InterferenceFit):
    """``effects`` are direct, with the others treated as they were. ``spillover`` compares that with none treated."""

    def outcomes(self, assignment: Any) -> pd.Series:
        """Each node's expected outcome under an assignment: one arm for all, a Series by node, or a list."""
        graph, ensemble = require_rows(self.graph, "outcomes()"), self.ensemble
        t = read_assignment(assignment, graph, self.schema.treatment.arms)
        tensors = ensemble.method.tensors(graph, ensemble) | ensemble.method.assigned(graph, t)
        found = ensemble.outcomes(tensors, t.shape, ensemble.folds)[np.arange(len(t)), t.astype(int)]
        return graph.frame({self.schema.outcome: found})[self.schema.outcome]

    def isolated_effects(self) -> pd.DataFrame:
        """The ``effect`` on each node of being the only one treated, and whether it is ``supported`` by overlap."""
        return self._frame("isolated_effects")

    def plot(self) -> "Figure":
        """The average effects."""
        return InterferenceFit.plot(self)


@dataclass(frozen=True, kw_only=True)
class InterferenceEstimator(GraphEstimator):
    """A method supplies `network`, and the graph's links as that network reads them."""

    width: int = 16

    @abstractmethod
    def links(self, graph: Graph, ensemble: GraphEnsemble) -> Any: ...

    def fit(self, data: NetworkData) -> NeuralInterferenceFit:
        sample, graph = self._sample(data), data.graph
        (neighbours,) = self.neighbours(graph)
        known, sample = self._exposure_known(graph, sample, neighbours)
        with thread_limit(self.n_jobs):
            trained = self._train_on_table(graph, sample, known)
            nobody = trained.tensors | self.assigned(graph, np.zeros(len(graph)))
            alone = trained.ensemble.outcomes(nobody, graph.t.shape, trained.ensemble.folds)
        seen = np.where(on_nodes(known, len(graph), False)[:, None], trained.outcomes, np.nan)
        effects = {
            "direct": seen[:, 1] - seen[:, 0],
            "spillover": np.where(graph.t == 1, *(seen - alone).T[::-1]),
            "total": seen[:, 1] - alone[:, 0],
            "isolated": alone[:, 1] - alone[:, 0],
        }
        secluded = self._could_be_unexposed(graph, trained, neighbours)
        lacking = 1 - secluded[: len(sample)].mean()
        note = (
            f"{lacking:.0%} of nodes had almost no chance of having no treated neighbour, so every effect but the "
            "direct one rests on the model's extrapolation."
        )
        parts = {
            name: self._average(trained, values, *[note] * bool(name != "direct" and lacking > MOST_UNSUPPORTED))
            for name, values in effects.items()
        }
        usable = ~np.isnan(effects["direct"])
        return NeuralInterferenceFit(
            origin=trained.ensemble.origin,
            contrasts={1: parts["direct"]},
            parts=parts,
            meanings=MEANINGS,
            ensemble=trained.ensemble,
            graph=graph,
            per_node={
                "effects": {"effect": effects["direct"], "supported": trained.supported & usable},
                "spillover": {"effect": effects["spillover"], "supported": secluded & usable},
                "isolated_effects": {"effect": effects["isolated"], "supported": trained.supported & secluded},
            },
        )

    def tensors(self, graph: Graph, ensemble: GraphEnsemble) -> Batch:
        inputs, (neighbours,) = ensemble.inputs, self.neighbours(graph)
        own = bounded(inputs.own(inputs.covariates(graph), inputs.scores(graph)))
        # Neighbours' covariates and their number go with their treatments, and would otherwise pass for spillover.
        degree = np.log1p(neighbours.total(np.ones(len(graph))) / inputs.strength) - np.log(2)
        x = padded(own, neighbours.mean(own), 3 * degree[:, None])
        return {"x": x, "links": self.links(graph, ensemble)} | self.assigned(graph, 1.0 * (graph.t == 1))

    def assigned(self, graph: Graph, t: Array) -> Batch:
        return {"assignment": padded(np.column_stack([t, 2 * self.neighbours(graph)[0].mean(t)]))[:, :2]}

    def new_graph(self, data: Any, ensemble: GraphEnsemble) -> Graph:
        graph, fitted = self._graph(data), ensemble.origin.schema.treatment
        if data.data.sample.schema.treatment.arms != fitted.arms or np.isnan(graph.t).any():
            raise DataError(f"Every node needs a value of {fitted.name!r}, with {fitted.arms[0]!r} as the control.")
        return graph

    def _shared_layers(self, shape: tuple[int, ...], rng: np.random.Generator) -> tuple[Heads, MLP]:
        heads = Heads([2 * self.width + 1, *[self.width] * self.depth], 2, rng, shortcut=True)
        return heads, MLP([shape[0], self.width, self.width], rng, shortcut=True)

    def _could_be_unexposed(self, graph: Graph, trained: Trained, neighbours: Neighbours) -> Array:
        p, t = trained.nuisances.propensity().values[:, 1], trained.nuisances.sample.t
        typical = neighbours.mean(on_nodes(np.log1p(-p.clip(0, 1 - 1e-9)), len(graph), 0.0))
        none, exposed = np.exp(neighbours.count * typical)[: len(t)], neighbours.any(graph.t == 1)[: len(t)]
        chances = calibrated(np.column_stack([none, 1 - none]), exposed, t, p)
        return on_nodes(chances[np.arange(len(t)), t, 0] >= LEAST_PROPENSITY, len(graph), False)
