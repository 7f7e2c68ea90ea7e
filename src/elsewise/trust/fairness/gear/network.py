"""GEAR's classifier: one encoder for a node's subgraph and for its counterfactual versions."""

import jax
import jax.numpy as jnp
import numpy as np

from elsewise.engines.nn.feeds import Batch
from elsewise.engines.nn.graphs import MessagePassing
from elsewise.engines.nn.layers import Dense, Tensor, unit_length
from elsewise.engines.nn.penalties import cross_entropy
from elsewise.engines.nn.trainer import Losses, Network
from elsewise.trust.explain.graphs.stacks import StackedEdges


class FairNetwork(Network):
    layers: MessagePassing
    head: Dense

    def __init__(self, n_inputs: int, width: int, rng: np.random.Generator) -> None:
        self.layers, self.head = MessagePassing([n_inputs + 1, width, width], rng), Dense(width, 2, rng)

    def represent(self, x: Tensor, links: Tensor, s: Tensor) -> Tensor:
        """The centre's state, at unit length so that the cosine sees all that the classifier can."""
        links = links.astype(jnp.float32)
        edges = StackedEdges(links / jnp.maximum(links.sum(axis=2, keepdims=True), 1))
        return unit_length(self.layers(jnp.concatenate([x, s[:, :, None]], axis=2), edges)[:, 0])  # type: ignore[arg-type]

    def logits(self, states: Tensor) -> Tensor:
        return 4 * self.head(states)

    def losses(self, batch: Batch) -> Losses:
        members, links, w = batch["members"], batch["links"].astype(jnp.float32), batch["w"] / batch["w"].sum()
        x, s, centre = batch["x"][members], batch["s"][members], jnp.arange(members.shape[1]) == 0
        luck = jax.random.uniform(batch["key"], (len(s), s.shape[1] + 1, s.shape[1]))
        # Each subgraph draws its own rate, so that neighbourhoods that are all of one group come up too.
        drawn = luck[:, -1] < luck[:, -1, :1]

        def view(new: Tensor) -> Tensor:
            new_x, new_links = batch["mechanisms"].counterfactual(members, x, links, s, new, luck[:, :-1])
            return self.represent(new_x, new_links, new)

        states = jax.vmap(view)(jnp.stack([s, jnp.where(centre, 1 - s, s), jnp.where(centre, s, drawn)]))
        # A direction that all states share would make every cosine 1 while changing nothing, so it is taken out.
        directions = unit_length(states - w @ states[0])
        own, neighbours = batch["strengths"] * ((1 - jnp.sum(directions[0] * directions[1:], axis=2)) @ w)
        classification = cross_entropy(self.logits(states[0]), batch["y"], w * (batch["y"] >= 0))
        return {"classification": classification, "own value": own, "neighbours' values": neighbours}

    def held_out_loss(self, batch: Batch) -> Tensor:
        return sum(self.losses(batch).values())
