"""CLEAR's network: a variational auto-encoder from a graph and a wanted class to a nearby graph of that class."""

from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from elsewise.engines.nn.design import INPUT_RANGE
from elsewise.engines.nn.feeds import Batch
from elsewise.engines.nn.layers import MLP, Tensor
from elsewise.engines.nn.penalties import cross_entropy, normal_divergence, normal_parameters
from elsewise.engines.nn.trainer import Losses, Network, Player, Stage
from elsewise.trust.explain.graphs.whole import Embedding, GraphNetwork

N_LATENTS = 16
PAIR_RANK = 4
STRUCTURE_WEIGHT = 10.0
FEATURE_WEIGHT = 2.5
WARM_UP_STEPS = 100
# At first, one pair in about fifty changes.
RELUCTANCE = 4.0
# In standard deviations. Smaller changes to a feature are dropped, so that most stay exactly as they were.
LEAST_CHANGE = 0.05


class Generator(Network):
    """``n_nodes`` is None for the decoder that edits its input, and the graphs' size for the one that draws anew."""

    classifier: GraphNetwork
    embedding: Embedding
    posterior: MLP
    prior: MLP
    decoder: MLP
    movable: Tensor
    n_nodes: int | None = eqx.field(static=True)
    stages: ClassVar = (Stage((Player(trains=("embedding", "posterior", "prior", "decoder")),)),)

    def __init__(
        self,
        classifier: GraphNetwork,
        movable: Tensor,
        n_auxiliary: int,
        width: int,
        n_nodes: int | None,
        rng: np.random.Generator,
    ) -> None:
        n_inputs, n_classes = len(movable), classifier.head.layers[-1].weight.shape[1]
        self.classifier, self.movable, self.n_nodes = classifier, movable, n_nodes
        self.embedding = Embedding(n_inputs, width, 2, rng)
        self.posterior = MLP([width + n_auxiliary + n_classes, width, 2 * N_LATENTS], rng)
        self.prior = MLP([n_auxiliary + n_classes, width, 2 * N_LATENTS], rng)
        if n_nodes is None:
            self.decoder = MLP([2 * width + N_LATENTS + n_classes + 1, width, 4 * PAIR_RANK + 2 + n_inputs], rng)
        else:
            self.decoder = MLP([N_LATENTS + n_classes, width, width, n_nodes * (n_nodes + n_inputs)], rng)

    def losses(self, batch: Batch) -> Losses:
        target_key, key = jax.random.split(batch["key"])
        x, links, w = batch["x"], batch["links"].astype(jnp.float32), batch["w"] / batch["w"].sum()
        n_classes = batch["logits"].shape[1]
        target = (batch["logits"].argmax(axis=1) + jax.random.randint(target_key, w.shape, 1, n_classes)) % n_classes
        new_x, new_links, logits, divergence = self._draw(x, links, batch["s"], batch["logits"], target, key)
        pairs = _pairs(x)
        surprise = jnp.sum(pairs * (jax.nn.softplus(logits) - links * logits), axis=(1, 2))
        # The classifier is heeded only once the decoder can give back the graph that it was handed.
        heed = batch["alpha"] * jnp.minimum(batch.get("step", WARM_UP_STEPS) / WARM_UP_STEPS, 1)
        return {
            "structure": STRUCTURE_WEIGHT * w @ (surprise / jnp.maximum(pairs.sum(axis=(1, 2)), 1)),
            "features": FEATURE_WEIGHT * w @ jnp.sqrt(jnp.sum((new_x - x) ** 2, axis=(1, 2)) + 1e-6),
            "divergence": w @ divergence,
            "class": heed * cross_entropy(self.classifier.logits(new_x, new_links), target, w),
        }

    def held_out_loss(self, batch: Batch) -> Tensor:
        return sum(self.losses(batch).values())

    def sample(self, x: Tensor, links: Tensor, s: Tensor, logits: Tensor, target: Tensor, keys: Tensor) -> Tensor:
        """One counterfactual per graph, each from its own key: its features, with its links beside them."""

        def one(x: Tensor, links: Tensor, s: Tensor, logits: Tensor, target: Tensor, key: Tensor) -> Tensor:
            new_x, new_links, _, _ = self._draw(x[None], links[None], s[None], logits[None], target[None], key)
            changed = jnp.abs(new_x[0] - x) >= LEAST_CHANGE
            return jnp.hstack(
                [jnp.where(changed, new_x[0].clip(-INPUT_RANGE, INPUT_RANGE), x), jnp.round(new_links[0])]
            )

        return jax.vmap(one)(x, links.astype(jnp.float32), s, logits, target, keys)

    def _draw(self, x: Tensor, links: Tensor, s: Tensor, logits: Tensor, target: Tensor, key: Tensor) -> Tensor:
        """The new features and links, the links' logits, and the divergence from the prior."""
        latent_key, link_key = jax.random.split(key)
        wanted = jax.nn.one_hot(target, logits.shape[1])
        states, summary = self.embedding(x, links, self.classifier.typical)
        mean, log_sd = normal_parameters(self.posterior(jnp.hstack([summary, s, wanted])))
        divergence = normal_divergence(mean, log_sd, *normal_parameters(self.prior(jnp.hstack([s, wanted]))))
        code = jnp.hstack([mean + jnp.exp(log_sd) * jax.random.normal(latent_key, mean.shape), wanted])
        if self.n_nodes is None:
            shortfall = jnp.arcsinh(-jnp.sum(wanted * jax.nn.log_softmax(logits), axis=1, keepdims=True))
            scores, moves = self._edits(states, jnp.hstack([code, summary, shortfall]), links)
        else:
            scores, drawn = jnp.split(self.decoder(code).reshape(len(x), self.n_nodes, -1), [self.n_nodes], axis=2)
            moves = drawn - x
        scores = scores + scores.mT
        noise = jnp.triu(jax.random.logistic(link_key, scores.shape), 1)
        soft = jax.nn.sigmoid(scores + noise + noise.mT)
        # The classifier sees a real graph, as it will when the answer is checked. Gradients pass through the soft one.
        new_links = _pairs(x) * (soft + jax.lax.stop_gradient(jnp.round(soft) - soft))
        return x + moves * self.movable * x[:, :, :1], new_links, scores, divergence

    def _edits(self, states: Tensor, context: Tensor, links: Tensor) -> tuple[Tensor, Tensor]:
        """Half of each pair's logit, and each feature's change. Nodes are treated alike, whatever their order."""
        context = jnp.broadcast_to(context[:, None], (*states.shape[:2], context.shape[1]))
        outputs = self.decoder(jnp.concatenate([states, context], axis=2))
        deleting, adding, moves = jnp.split(outputs, [2 * PAIR_RANK + 1, 4 * PAIR_RANK + 2], axis=2)

        def urge(part: Tensor) -> Tensor:
            return part[:, :, :1] + part[:, :, 1 : PAIR_RANK + 1] @ part[:, :, PAIR_RANK + 1 :].mT - RELUCTANCE / 2

        return jnp.where(links > 0, -urge(deleting), urge(adding)), 0.1 * moves


def _pairs(x: Tensor) -> Tensor:
    """1 for two different nodes that are not filling."""
    return x[:, :, :1] * x[:, :, :1].mT * (1 - jnp.eye(x.shape[1]))
