"""The search for a few edges whose loss changes one node's class."""

from dataclasses import dataclass
from itertools import combinations
from math import comb
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from elsewise.core.arrays import Array
from elsewise.core.links import Matrix
from elsewise.engines.nn.graphs import Edges, padded_size
from elsewise.engines.nn.layers import Tensor

# A mask's logit stays within this, and starts at it, where the soft graph is all but the real one.
MASK_RANGE = 4.0
MASK_RATE = 2.0
LARGEST_SET_TRIED = 4
TRIALS_PER_CALL = 8


class Padded(NamedTuple):
    """A subgraph in a shape that many share. ``pair`` numbers each edge alike in both its directions."""

    x: Tensor
    edges: Edges
    pair: Tensor
    centre: Tensor

    def margin(self, model: Any, kept: Tensor, original: Tensor) -> Tensor:
        """How far the centre's ``original`` class leads the next, with each edge's weight scaled by ``kept``."""
        logits = model(self.x, self.edges._replace(weights=self.edges.weights * kept[self.pair]))[self.centre]
        return logits[original] - jnp.max(jnp.where(jnp.arange(len(logits)) == original, -jnp.inf, logits))


@dataclass(frozen=True)
class Surroundings:
    """All that a node's class can depend on. ``ends`` has the two nodes of each edge, as positions in the whole."""

    model: Any
    padded: Padded
    ends: Array
    own: Array
    original: Array

    @classmethod
    def of(cls, model: Any, x: Array, adjacency: Matrix, node: int, hops: int, original: int) -> "Surroundings":
        # One hop more than messages travel, since the degrees of the farthest senders scale their messages.
        near = np.array([node])
        for _ in range(hops):
            near = np.union1d(near, adjacency[near].indices)
        entries = adjacency[near].tocoo()
        keys = np.sort([near[entries.row], entries.col], axis=0).astype(np.int64)
        _, first = np.unique(keys[0] * len(x) + keys[1], return_index=True)
        ends, members = keys[:, first], np.union1d(near, entries.col)
        local, numbers = np.searchsorted(members, ends), np.arange(len(first))
        order = np.argsort(np.append(local[1], local[0]), kind="stable")
        size = min(4 ** max(int(np.ceil(np.log2(2 * len(first) + 1) / 2)), 4), padded_size(adjacency.nnz))

        def fill(forward: Array, backward: Array, spare: int, dtype: type) -> Array:
            return np.pad(np.append(forward, backward)[order], (0, size - len(order)), constant_values=spare).astype(
                dtype
            )

        n_nodes, weights = min(size // 2 + 1, len(x)), entries.data[first]
        padded = Padded(
            np.pad(x[members], ((0, n_nodes - len(members)), (0, 0))),
            Edges(
                fill(local[0], local[1], n_nodes - 1, np.int32),
                fill(local[1], local[0], n_nodes - 1, np.int32),
                fill(weights, weights, 0, np.float32),
            ),
            fill(numbers, numbers, 0, np.int32),
            np.array(np.searchsorted(members, node), np.int32),
        )
        return cls(model, jax.device_put(padded), ends.T, (ends == node).any(axis=0), np.array(original, np.int32))

    def margins(self, sets: list[Any]) -> Array:
        """The original class's lead once each of these sets of edges is deleted."""
        kept = np.ones((len(sets) + -len(sets) % TRIALS_PER_CALL, len(self.padded.pair) // 2), np.float32)
        for line, deleted in zip(kept, sets, strict=False):
            line[list(deleted)] = 0
        blocks = kept.reshape(-1, TRIALS_PER_CALL, kept.shape[1])
        return np.concatenate([_margins(self.model, self.padded, block, self.original) for block in blocks])[
            : len(sets)
        ]

    def search(self, n_steps: int, beta: float, n_trials: int) -> list[int]:
        """The edges to delete, or none if no way was found."""
        if not len(self.ends):
            return []
        learned = _learn_mask(self.model, self.padded, self.original, np.array(n_steps), np.array(beta, np.float32))
        flipping, promise = (np.asarray(values)[: len(self.ends)] for values in learned)
        deleted = self._pruned(np.flatnonzero(flipping).tolist())
        # A gradient misses what only a whole deletion does, so small sets of the likeliest edges are tried outright.
        ranked = np.lexsort([-promise, ~(flipping | self.own)]).tolist()
        for size in range(1, min(len(deleted) or len(ranked) + 1, LARGEST_SET_TRIED + 1) if n_trials else 0):
            pool = max(count for count in range(size, size + n_trials) if comb(count, size) <= n_trials)
            sets = list(combinations(ranked[:pool], size))
            if (margins := self.margins(sets)).min() < 0:
                return self._pruned(list(sets[margins.argmin()]))
        return deleted

    def _pruned(self, deleted: list[int]) -> list[int]:
        """Restore edges one by one for as long as the class stays changed."""
        while len(deleted) > 1:
            fewer = [deleted[:k] + deleted[k + 1 :] for k in range(len(deleted))]
            if (margins := self.margins(fewer)).min() >= 0:
                break
            deleted = fewer[margins.argmin()]
        return deleted


@eqx.filter_jit
def _margins(model: Any, graph: Padded, kept: Tensor, original: Tensor) -> Tensor:
    return jax.lax.map(lambda line: graph.margin(model, line, original), kept)


@eqx.filter_jit
def _learn_mask(model: Any, graph: Padded, original: Tensor, n_steps: Tensor, beta: Tensor) -> tuple[Tensor, Tensor]:
    """The smallest thresholded mask that changed the class, and how hard each edge was pushed on the way."""
    size = len(graph.pair) // 2

    def step(state: Any) -> Any:
        count, mask, best, least, promise = state
        flipped = graph.margin(model, (mask >= 0).astype(jnp.float32), original) < 0
        better = flipped & (jnp.sum(mask < 0) < least)
        best, least = jnp.where(better, mask < 0, best), jnp.where(better, jnp.sum(mask < 0), least)
        slopes = jax.grad(graph.margin, 1)(model, jax.nn.sigmoid(mask), original)
        # Against the steepest edge that is left, one rate and one beta suit a sure model and an unsure one alike.
        pushes = jnp.clip(slopes / jnp.max(jnp.where(mask > -MASK_RANGE, slopes, 0), initial=1e-12), -1, 1)
        mask = jnp.clip(mask - MASK_RATE * (~flipped * pushes - beta), -MASK_RANGE, MASK_RANGE)
        return count + 1, mask, best, least, promise + jnp.abs(pushes)

    start = (0, jnp.full(size, MASK_RANGE, jnp.float32), jnp.zeros(size, bool), size + 1, jnp.zeros(size))
    _, _, best, _, promise = jax.lax.while_loop(lambda state: (state[0] < n_steps) & (state[3] > 1), step, start)
    return best, promise
