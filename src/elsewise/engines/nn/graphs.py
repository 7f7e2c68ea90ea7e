"""Sparse message passing. A step costs time and memory in proportion to the edges."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

from elsewise.core.arrays import Array
from elsewise.core.links import Matrix
from elsewise.engines.nn.layers import Dense, Tensor

BUNDLE = 8


class Edges(NamedTuple):
    """A sparse matrix, sorted by receiver. Each receiver gets the weighted sum of what its senders hold.

    It is differentiable in ``weights``. Where they are constant, `FixedEdges` is many times faster and smaller.
    """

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

    @classmethod
    def of(cls, matrix: Matrix) -> "Edges":
        """From a CSR matrix with a line per receiver. The weights keep the order of ``matrix.data``."""
        return cls.weighted(matrix.indices, _lines(matrix), matrix.data)

    def degrees(self, n_nodes: int) -> Tensor:
        return jax.ops.segment_sum(self.weights, self.receivers, n_nodes, indices_are_sorted=True)

    def normalised(self, n_nodes: int) -> "NormalisedEdges":
        """A GCN's ``D^-1/2 (A + I) D^-1/2``. Gradients reach the weights through the degrees too."""
        return NormalisedEdges(self, jax.lax.rsqrt(1 + self.degrees(n_nodes))[:, None])

    def send(self, states: Tensor, n_receivers: int) -> Tensor:
        messages = states[self.senders] * self.weights[:, None]
        return jax.ops.segment_sum(messages, self.receivers, n_receivers, indices_are_sorted=True)


class NormalisedEdges(NamedTuple):
    edges: Edges
    scale: Tensor

    def send(self, states: Tensor, n_receivers: int) -> Tensor:
        states = self.scale * states
        return self.scale * (states + self.edges.send(states, n_receivers))


class Bundles(NamedTuple):
    """Each receiver's edges in bundles of `BUNDLE`, filled with weights of 0. A bundle is a column of ``senders``."""

    senders: Tensor
    weights: Tensor
    receivers: Tensor

    @classmethod
    def of(cls, matrix: Matrix, n_bundles: int | None = None) -> "Bundles":
        counts = _bundle_counts(matrix)
        size, firsts = n_bundles or padded_size(int(counts.sum())), np.cumsum(counts) - counts
        slots = np.arange(matrix.nnz) + np.repeat(BUNDLE * firsts - matrix.indptr[:-1], np.diff(matrix.indptr))
        senders, weights = np.zeros(BUNDLE * size, np.int32), np.zeros(BUNDLE * size, np.float32)
        senders[slots], weights[slots] = matrix.indices, matrix.data
        receivers = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
        receivers = np.pad(receivers, (0, size - len(receivers)), constant_values=len(counts) - 1)
        return cls(senders.reshape(-1, BUNDLE).T.copy(), weights.reshape(-1, BUNDLE).T.copy(), receivers)

    def send(self, states: Tensor, n_receivers: int) -> Tensor:
        # Written out term by term, a bundle compiles to one vectorised pass that never holds a message per edge.
        messages = sum(
            jnp.asarray(states).at[self.senders[k]].get(mode="promise_in_bounds") * self.weights[k][:, None]
            for k in range(BUNDLE)
        )
        return jax.ops.segment_sum(messages, self.receivers, n_receivers, indices_are_sorted=True)


class FixedEdges(NamedTuple):
    """A constant square matrix. Gradients reach the states through its transpose, and do not reach the weights."""

    forward: Bundles
    backward: Bundles

    @classmethod
    def of(cls, matrix: Matrix) -> "FixedEdges":
        return cls(Bundles.of(matrix), Bundles.of(matrix.T.tocsr()))

    @classmethod
    def stacked(cls, matrices: Sequence[Matrix]) -> "FixedEdges":
        """Several matrices along a leading axis, to be scanned over."""
        sides = [matrices, [matrix.T.tocsr() for matrix in matrices]]
        size = padded_size(max(int(_bundle_counts(matrix).sum()) for side in sides for matrix in side))
        bundled = ([Bundles.of(matrix, size) for matrix in side] for side in sides)
        return cls(*(Bundles(*map(np.stack, zip(*side, strict=True))) for side in bundled))

    def send(self, states: Tensor, n_receivers: int) -> Tensor:
        return _product(self, states)


@jax.custom_vjp
def _product(edges: FixedEdges, states: Tensor) -> Tensor:
    return edges.forward.send(states, len(states))


_product.defvjp(
    lambda edges, states: (_product(edges, states), edges.backward),
    lambda backward, slopes: (None, backward.send(slopes, len(slopes))),
)
AnyEdges = Edges | NormalisedEdges | FixedEdges


def gcn_matrix(adjacency: Matrix) -> Matrix:
    """`Edges.normalised`, for a constant CSR matrix."""
    scale = sparse.diags_array((1 + adjacency.sum(axis=1)) ** -0.5)
    return (scale @ (adjacency + sparse.eye_array(adjacency.shape[0])) @ scale).tocsr()


class GraphConvolution(eqx.Module):
    """Kipf and Welling's layers, of the given ``sizes``, each with an ELU. Give them normalised edges.

    A node hears of itself only through the self-loop among its edges.
    """

    layers: tuple[Dense, ...]

    def __init__(self, sizes: Sequence[int], rng: np.random.Generator) -> None:
        self.layers = tuple(Dense(*pair, rng) for pair in pairwise(sizes))

    def __call__(self, states: Tensor, edges: AnyEdges) -> Tensor:
        for layer in self.layers:
            # Mixing first sends the layer's width along each edge, however many inputs there are.
            states = jax.nn.elu(edges.send(states @ layer.weight, len(states)) + layer.bias)
        return states


class MessagePassing(eqx.Module):
    """Layers of the given ``sizes``. In each, a node mixes its own state with what its edges bring, then an ELU."""

    own: tuple[Dense, ...]
    received: tuple[Dense, ...]

    def __init__(self, sizes: Sequence[int], rng: np.random.Generator) -> None:
        self.own, self.received = (tuple(Dense(*pair, rng) for pair in pairwise(sizes)) for _ in range(2))

    def __call__(self, states: Tensor, edges: AnyEdges, messages: Tensor | None = None) -> Tensor:
        """``messages`` are what nodes send in the first layer, if not their states."""
        messages = states if messages is None else messages
        for own, received in zip(self.own, self.received, strict=True):
            messages = states = jax.nn.elu(own(states) + received(edges.send(messages, len(states))))
        return states


class Memberships(NamedTuple):
    """A hypergraph, as a (node, group) pair for each member of each group. ``sizes`` has a number per group."""

    nodes: Tensor
    groups: Tensor
    present: Tensor
    sizes: Tensor

    @classmethod
    def of(cls, incidence: Matrix) -> "Memberships":
        groups, nodes, present = Edges.of(incidence)
        spare = (0, padded_size(incidence.shape[1]) - incidence.shape[1])
        return cls(nodes, groups, present, np.pad(incidence.sum(axis=0), spare, constant_values=2).astype(np.float32))

    def per_node(self, values: Tensor, n_nodes: int) -> Tensor:
        return jax.ops.segment_sum(values * self.present[:, None], self.nodes, n_nodes, indices_are_sorted=True)

    def per_group(self, values: Tensor) -> Tensor:
        """For each membership, the sum over that group's memberships."""
        return jax.ops.segment_sum(values * self.present[:, None], self.groups, len(self.sizes))[self.groups]


class HypergraphConvolution(eqx.Module):
    """Messages go from nodes to their groups and back. With ``attention``, each node learns which groups to heed.

    By default a node hears, from each group, a nonlinear function of the group's size and its *other* members' mean
    message. The ``published`` form (Bai, Zhang and Torr, 2021) is linear until the groups have been summed, and hands
    each node's own message back to it.
    """

    mix: Dense
    by_size: Tensor
    scores: Tensor | None
    published: bool = eqx.field(static=True)

    def __init__(self, n_in: int, n_out: int, rng: np.random.Generator, *, attention: bool, published: bool) -> None:
        self.mix, self.published = Dense(n_in, n_out, rng), published
        self.by_size = None if published else Dense(1, n_out, rng).weight
        self.scores = Dense(n_in, 2, rng).weight if attention else None

    def __call__(self, messages: Tensor, keys: Tensor, members: Memberships) -> Tensor:
        """``keys`` are the states that attention looks at."""
        n_nodes, sizes = len(messages), members.sizes[members.groups][:, None]
        heed, sent = self.attention(keys, members), (messages @ self.mix.weight)[members.nodes]
        if self.published:
            # Each node's weights sum to 1, which stands in for the division by its degree.
            heard = members.per_node(heed * members.per_group(heed * sent) / sizes, n_nodes)
            return jax.nn.leaky_relu(heard + self.mix.bias)
        others = (members.per_group(sent) - sent) / (sizes - 1)
        heard = jax.nn.leaky_relu(others + jnp.log(sizes - 1) * self.by_size + self.mix.bias)
        return members.per_node(heed * heard, n_nodes)

    def attention(self, keys: Tensor, members: Memberships) -> Tensor:
        """A column with each membership's share of its node's attention."""
        odds = jnp.ones((len(members.nodes), 1))
        if self.scores is not None:
            own, shared = jnp.split((keys @ self.scores)[members.nodes], 2, axis=1)
            group_mean = members.per_group(shared) / members.sizes[members.groups][:, None]
            odds = jnp.exp(jax.nn.leaky_relu(own + group_mean, 0.2).clip(-15, 15))
        return odds / jnp.maximum(members.per_node(odds, len(keys)), 1e-9)[members.nodes]


def _lines(matrix: Matrix) -> Array:
    return np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))


def _bundle_counts(matrix: Matrix) -> Array:
    return -(-np.diff(matrix.indptr).astype(np.int64) // BUNDLE)


def padded_size(count: int) -> int:
    """``count`` rounded up by at most a quarter, so that graphs of like size share one compilation."""
    step = max(1 << max(count.bit_length() - 3, 0), 64)
    return max(-(-count // step), 1) * step
