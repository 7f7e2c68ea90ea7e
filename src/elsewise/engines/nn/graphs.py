"""Sparse message passing. A step costs time and memory in proportion to the edges."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import equinox as eqx
import jax
import numpy as np

from elsewise.core.arrays import Array
from elsewise.engines.nn.layers import Dense, Tensor


class Edges(NamedTuple):
    """A sparse matrix, sorted by receiver. Each receiver gets the weighted sum of what its senders hold."""

    senders: Tensor
    receivers: Tensor
    weights: Tensor

    @classmethod
    def averaging(cls, senders: Array, receivers: Array) -> "Edges":
        """Each receiver gets the mean of its senders: of neighbours, or of the nodes of a graph or a hyperedge."""
        return cls.weighted(senders, receivers, 1 / np.bincount(receivers)[receivers])

    @classmethod
    def weighted(cls, senders: Array, receivers: Array, weights: Array) -> "Edges":
        """Filled with edges of weight 0 up to a `padded_size`."""
        order, spare = np.argsort(receivers, kind="stable"), (0, padded_size(len(senders)) - len(senders))
        return cls(
            np.pad(senders[order], spare).astype(np.int32),
            np.pad(receivers[order], spare, constant_values=receivers.max(initial=0)).astype(np.int32),
            np.pad(weights[order], spare).astype(np.float32),
        )

    def send(self, states: Tensor, n_receivers: int) -> Tensor:
        messages = states[self.senders] * self.weights[:, None]
        return jax.ops.segment_sum(messages, self.receivers, n_receivers, indices_are_sorted=True)


class MessagePassing(eqx.Module):
    """Layers of the given ``sizes``. In each, a node mixes its own state with what its edges bring, then an ELU."""

    own: tuple[Dense, ...]
    received: tuple[Dense, ...]

    def __init__(self, sizes: Sequence[int], rng: np.random.Generator) -> None:
        self.own, self.received = (tuple(Dense(*pair, rng) for pair in pairwise(sizes)) for _ in range(2))

    def __call__(self, states: Tensor, edges: Edges) -> Tensor:
        for own, received in zip(self.own, self.received, strict=True):
            states = jax.nn.elu(own(states) + received(edges.send(states, len(states))))
        return states


def padded_size(count: int) -> int:
    """``count`` rounded up by at most a quarter, so that graphs of like size share one compilation."""
    step = max(1 << max(count.bit_length() - 3, 0), 64)
    return max(-(-count // step), 1) * step
