"""Structured intervention networks: the generalised Robinson decomposition."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from elsewise.core.arrays import Array
from elsewise.core.cells import label_key, plain_label
from elsewise.core.errors import DataError, SettingError, listing, require_count
from elsewise.core.fit import Origin
from elsewise.core.sample import Sample
from elsewise.engines.nn.ensemble import EnsembleEstimator, Layout
from elsewise.engines.nn.feeds import Batch
from elsewise.engines.nn.graphs import MessagePassing
from elsewise.engines.nn.layers import MLP, SCALAR_PACE, Tensor
from elsewise.engines.nn.penalties import weighted_mean
from elsewise.engines.nn.trainer import Losses, Network, Player, Stage
from elsewise.estimators.treatments.structured_fit import StructuredFit
from elsewise.estimators.treatments.structures import Reader

GRAPH_WIDTH = 16


class RobinsonNetwork(Network):
    """The outcome is ``mean(x) + gain(x) . (embed(treatment) - expected(x))``, with risks on their own scale."""

    mean: MLP
    log_noise: Tensor
    gain: MLP
    expected: MLP
    messages: MessagePassing | None
    embedder: MLP
    orthogonal: bool = eqx.field(static=True)
    stages: ClassVar[tuple[Stage, ...]] = (
        Stage((Player(("mean", "log_noise"), "mean_losses"),), "held_out_mean"),
        Stage((Player(("gain", "expected", "messages", "embedder")),)),
    )

    def embed(self, items: Batch) -> Tensor:
        if self.messages is None:
            return self.embedder(items["features"])
        pooled = items["members"].send(self.messages(items["nodes"], items["edges"]), len(items["sizes"]))
        return self.embedder(jnp.hstack([pooled, items["sizes"]]))

    def parts(self, x: Tensor) -> Tensor:
        """Side by side: the mean outcome, the gains, and the expected embedding."""
        return jnp.hstack([self.orthogonal * self.mean(x), self._gains(x), self.orthogonal * self.expected(x)])

    def mean_losses(self, batch: Batch) -> Losses:
        error = self.held_out_mean(batch)
        noise = (SCALAR_PACE * self.log_noise - jax.lax.stop_gradient(error)) ** 2
        return {"mean outcome": error, "noise": noise, "sparsity": self.mean.input_norms().sum()}

    def held_out_mean(self, batch: Batch) -> Tensor:
        return _log_error(self.mean(batch["x"])[:, 0] - batch["y"], batch["w"])

    def losses(self, batch: Batch) -> Losses:
        x, fixed = batch["x"], jax.lax.stop_gradient
        embedded = self.embed(batch) if self.messages is None else self.embed(batch)[batch["item"]]
        mean, expected = self.mean(x)[:, 0], self.expected(x)
        # Each loss holds the other's part fixed. An embedding that sought to be predictable would become a constant.
        effect = jnp.sum(self._gains(x) * (embedded - self.orthogonal * fixed(expected)), axis=1)
        return {
            "factual": _log_error(self.orthogonal * mean + effect - batch["y"], batch["w"]),
            "expected embedding": weighted_mean(jnp.sum((fixed(embedded) - expected) ** 2, axis=1), batch["w"]),
            "sparsity": self.gain.input_norms().sum(),
        }

    def held_out_loss(self, batch: Batch) -> Tensor:
        return self.losses(batch)["factual"]

    def _gains(self, x: Tensor) -> Tensor:
        """On the scale of what the mean leaves, which may be a hundredth of the outcome's."""
        return self.gain(x) * jnp.exp(self.orthogonal * SCALAR_PACE * self.log_noise)


def _log_error(errors: Tensor, w: Tensor) -> Tensor:
    """On this scale a small effect is learned as readily beside a large baseline as without one."""
    return jnp.log(weighted_mean(errors**2, w) + 1e-6) / 2


@dataclass(frozen=True, kw_only=True)
class SIN(EnsembleEstimator[StructuredFit]):
    """Effects of treatments that are vectors, texts or graphs, including ones that no row got.

    One network learns the mean outcome. What it leaves is fitted by a product: gains that depend on the covariates,
    times how the treatment's embedding departs from the one expected for such a row.

    Parameters
    ----------
    treatments : mapping, optional
        For a "structured" treatment: from each key to a text, a NetworkX graph, or a vector such as an image's
        embedding. Graphs are read with their nodes' attributes, and not their edges'. It may hold keys that no row has.
    n_factors : int, default 8
        The length of the embedding.
    orthogonal : bool, default True
        False drops the mean outcome and the expected embedding, leaving a plain regression on the product.
    sparsity, width, depth, learning_rate, weight_decay, batch_size, max_steps, patience, n_networks
        As for `TARNet`, with other defaults.

    Assumptions
    -----------
    The covariates precede treatment and include every confounder. Treatments that look alike act alike, which is all
    that speaks for an unseen one. There are no intervals.

    References
    ----------
    Kaddour, Zhu, Liu, Kusner and Silva (2021), NeurIPS.

    Examples
    --------
    >>> from elsewise.datasets import small_world
    >>> from elsewise.estimators import SIN
    >>> world = small_world(4000, n_graphs=60, most_nodes=30)
    >>> fit = SIN(treatments=world.treatments, n_networks=2, max_steps=100).fit(world.data())
    >>> list(fit.effects(world.table, arm=3, control=0))
    ['effect', 'supported']
    """

    treatments: Any = field(default=None, repr=False)
    n_factors: int = 8
    orthogonal: bool = True
    sparsity: float = 0.5
    width: int = 32
    learning_rate: float = 0.01

    def network(self, shape: Layout, rng: np.random.Generator) -> Network:
        n_features, messages = shape.details["n_features"], None
        if shape.details["kind"] == "graph":
            messages, n_features = MessagePassing([n_features, *[GRAPH_WIDTH] * shape.depth], rng), GRAPH_WIDTH + 1
        mean, gain, expected = (shape.encoder(rng, size) for size in (1, self.n_factors, self.n_factors))
        embedder = replace(shape, n_inputs=n_features).encoder(rng, self.n_factors)
        return RobinsonNetwork(
            mean, np.zeros((), np.float32), gain, expected, messages, embedder, bool(self.orthogonal)
        )

    def _check_settings(self) -> None:
        super()._check_settings()
        require_count("n_factors", self.n_factors)
        if not isinstance(self.treatments, Mapping | pd.Series | None):
            raise SettingError(f"treatments must be a dict from each key, not a {type(self.treatments).__name__}.")

    def _origin(self, sample: Sample) -> Origin:
        # The fit keeps the treatments' embeddings, and so can be saved without the graphs or the texts.
        return replace(super()._origin(sample), settings=self.get_params() | {"treatments": None})

    def _fit(self, sample: Sample) -> StructuredFit:
        if len(sample.schema.modifiers) < sample.x.shape[1]:
            raise DataError("SIN cannot honour modifiers: its effects vary with every covariate. Leave them out.")
        known, items, uses = self._items(sample)
        reader = Reader.learn([*items, *known.values()] if known else items, uses)
        read = reader.read(items)
        if reader.kind == "graph":
            sizes = np.array([len(graph) for graph in items])
            means = np.add.reduceat(read["nodes"][: sizes.sum()], np.cumsum(sizes) - sizes) / sizes[:, None]
            described, per_row, constants = np.column_stack([means, np.log(sizes)])[uses], {"item": uses}, read
            details = {"kind": "graph", "n_features": means.shape[1]}
        else:
            described = read["features"][uses]
            per_row, constants, details = {"features": described}, {}, {"kind": "row", "n_features": described.shape[1]}
        ensemble, folds = self._train(sample, per_row, constants, described, **details)
        return StructuredFit.of(ensemble, reader, sample, folds, known, items, uses)

    def _items(self, sample: Sample) -> tuple[dict[Any, Any], Any, Array]:
        """Every treatment that has a key; those that rows got; and which of those each row got."""
        treatment = sample.schema.treatment
        if (treatment.kind == "vector") != (self.treatments is None):
            raise SettingError(
                f"{treatment.name!r} is of type {treatment.kind!r}. Give treatments, a dict from each key to its text, "
                "graph or vector, for the type 'structured' and only for it."
            )
        if treatment.kind == "vector":
            return {}, sample.t, np.arange(len(sample))
        known = {plain_label(key): item for key, item in self.treatments.items()}
        loosely = {label_key(key): item for key, item in known.items()}
        # In order of first use, which owes nothing to the keys' names.
        uses, codes = pd.factorize(sample.t)
        keys = [treatment.keys[code] for code in codes]
        if absent := [key for key in keys if label_key(key) not in loosely]:
            raise DataError(f"{treatment.name!r} holds {listing(absent, 5)}, which treatments lacks. Add each of them.")
        return known, [known.get(key, loosely[label_key(key)]) for key in keys], uses
