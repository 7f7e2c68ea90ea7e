"""GEAR's model of what sensitive values do to features and edges: a variational graph auto-encoder with a rival."""

from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from elsewise.core.arrays import Array
from elsewise.core.links import Matrix
from elsewise.engines.nn.feeds import Batch, Feed
from elsewise.engines.nn.layers import MLP, Dense, Tensor
from elsewise.engines.nn.penalties import cross_entropy, normal_divergence, normal_parameters
from elsewise.engines.nn.trainer import Losses, Network, Player, Rival, Schedule, Stage, apply, train

N_LATENTS = 16
N_SHARE_BINS = 4
NODES_PER_STEP = 128
N_STEPS = 600


class Mechanisms(NamedTuple):
    """Per node: ``own`` is how its features would move if its sensitive value were the other one.

    ``peers`` is how they move with the share of neighbours whose value is 1, and ``degrees`` counts those neighbours. A
    pair's log odds of a link are the product of its ``places``, plus the entry of ``odds`` for its number of 1s.
    """

    own: Tensor
    peers: Tensor
    degrees: Tensor
    places: Tensor
    odds: Tensor

    def counterfactual(self, members: Tensor, x: Tensor, links: Tensor, s: Tensor, new: Tensor, luck: Tensor) -> Tensor:
        """The subgraphs' features and links had ``s`` been ``new``. Whatever the model leaves unexplained is kept.

        ``luck`` has a uniform draw for each pair.
        """
        shares = (links @ (new - s)[:, :, None]) / self.degrees[members][:, :, None]
        x = x + (new != s)[:, :, None] * self.own[members] + shares * self.peers
        affinity = self.places[members] @ self.places[members].mT
        was, now = (jax.nn.sigmoid(affinity + _by_ones(self.odds, v[:, :, None] + v[:, None, :])) for v in (s, new))
        # A link's own luck stays as it was, so only as many pairs change as the chances require.
        change = jnp.where(links > 0, (was - now) / (was + 1e-9), (now - was) / (1 - was + 1e-9))
        present = members >= 0
        flips = jnp.triu(luck < change, 1) & present[:, :, None] & present[:, None, :]
        return x, jnp.where(flips | flips.mT, 1 - links, links)


class Augmenter(Network):
    """A node's code comes from its own and its neighbours' features. The rival reads sensitive values off it."""

    encoder: MLP
    base: MLP
    effect: MLP
    place: Dense
    direct: Tensor
    odds: Tensor
    rival: MLP
    stages: ClassVar = (
        Stage(
            (
                Player(("encoder", "base", "effect", "place", "direct", "odds")),
                Rival(("rival",), "guessing", repeats=2),
            ),
            monitor=None,
        ),
    )

    def __init__(self, direct: Array, width: int, rng: np.random.Generator) -> None:
        n_inputs = direct.shape[1]
        self.encoder = MLP([2 * n_inputs + 2, width, 2 * N_LATENTS], rng, shortcut=True)
        self.base = MLP([N_LATENTS, width, n_inputs], rng, shortcut=True)
        self.effect, self.place = MLP([N_LATENTS, n_inputs], rng), Dense(N_LATENTS, N_LATENTS, rng)
        self.effect.layers[0].weight[:] = 0
        self.direct, self.odds = direct.astype(np.float32), np.zeros(3, np.float32)
        self.rival = MLP([N_LATENTS, width, 2 + N_SHARE_BINS], rng)

    def losses(self, batch: Batch) -> Losses:
        """A batch is in three parts: the two ends of some edges, and nodes at random."""
        x, s, share, (codes, divergence) = batch["x"], batch["s"], batch["share"], self._draw(batch)
        decoded = self.base(codes) + s[:, None] * self._effect(codes) + share[:, None] * self.direct[1]
        (first, second, other), (s_first, s_second, s_other) = jnp.split(self.place(codes), 3), jnp.split(s, 3)
        linked = jnp.sum(first * second, axis=1) + _by_ones(self.odds, s_first + s_second)
        apart = jnp.sum(other * jnp.roll(other, 1, 0), axis=1) + _by_ones(self.odds, s_other + jnp.roll(s_other, 1))
        guesses = self._guesses(codes)
        return {
            "features": jnp.mean(jnp.sum((decoded - x) ** 2, axis=1)),
            "edges": jnp.mean(jax.nn.softplus(-linked) + jax.nn.softplus(apart)),
            "divergence": divergence,
            "leak": sum(map(_disagreement, guesses)),
        }

    def guessing(self, batch: Batch) -> Losses:
        own, others = self._guesses(self._draw(batch)[0])
        bins, w = jnp.minimum((batch["share"] * N_SHARE_BINS).astype(int), N_SHARE_BINS - 1), jnp.ones(len(own))
        return {"rival": cross_entropy(own, batch["s"].astype(int), w) + cross_entropy(others, bins, w)}

    def describe(self, x: Tensor, around: Tensor, s: Tensor, share: Tensor) -> tuple[Tensor, Tensor]:
        codes = self._encode(x, around, s, share)[0]
        return (1 - 2 * s[:, None]) * self._effect(codes), self.place(codes)

    def _draw(self, batch: Batch) -> tuple[Tensor, Tensor]:
        mean, log_sd = self._encode(*(batch[name] for name in ("x", "around", "s", "share")))
        codes = mean + jnp.exp(log_sd) * jax.random.normal(batch["key"], mean.shape)
        return codes, jnp.mean(normal_divergence(mean, log_sd))

    def _encode(self, x: Tensor, around: Tensor, s: Tensor, share: Tensor) -> tuple[Tensor, Tensor]:
        return normal_parameters(self.encoder(jnp.column_stack([x, around, s, share])))

    def _effect(self, codes: Tensor) -> Tensor:
        return self.direct[0] + self.effect(codes)

    def _guesses(self, codes: Tensor) -> list[Tensor]:
        return jnp.split(self.rival(codes), [2], axis=1)


def learn_mechanisms(
    x: Array, s: Array, adjacency: Matrix, width: int, adversary: float, rng: np.random.Generator
) -> tuple[Mechanisms, pd.DataFrame]:
    """The mechanisms, and their training curves."""
    links = adjacency.sign()
    counts = np.diff(links.indptr)
    degrees = np.maximum(counts, 1).astype(np.float32)
    share = np.where(counts > 0, links @ s / degrees, s.mean())
    columns = {"x": x, "around": links @ x / degrees[:, None], "s": s, "share": share}
    columns = {name: values.astype(np.float32) for name, values in columns.items()}
    ends = links.tocoo()

    def sampler(rng: np.random.Generator, n_steps: int) -> Array:
        edges, nodes = (rng.integers(count, size=(n_steps, NODES_PER_STEP)) for count in (links.nnz, len(x)))
        return np.hstack([ends.row[edges], ends.col[edges], nodes])

    # Least squares starts the effects where they belong if they are the same for everyone.
    direct = np.linalg.lstsq(np.column_stack([s, share, np.ones(len(s))]), x)[0][:2]
    schedule = Schedule(0.005, 0.01, N_STEPS, N_STEPS, {"leak": adversary})
    network, history = train(Augmenter(direct, width, rng), Feed({}, columns, sampler), schedule, rng)
    own, places = (values.astype(np.float32) for values in apply(network, "describe", *columns.values()))
    # It was taught on as many links as random pairs, and real links are far rarer.
    odds = network.odds + np.float32(np.log(links.nnz / len(x) ** 2))
    return Mechanisms(own, network.direct[1], degrees, places, odds), history


def _disagreement(logits: Tensor) -> Tensor:
    """0 when the rival guesses alike for all. Its own loss, negated, would reward misleading it instead."""
    usual = jax.nn.softmax(logits).mean(axis=0)
    return usual @ (jnp.log(usual + 1e-9) - jax.nn.log_softmax(logits).mean(axis=0))


def _by_ones(odds: Tensor, n_ones: Tensor) -> Tensor:
    return jnp.where(n_ones == 0, odds[0], jnp.where(n_ones == 1, odds[1], odds[2]))
