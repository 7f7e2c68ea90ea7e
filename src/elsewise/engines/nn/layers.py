"""Layers that act on whole batches. NumPy draws their first weights, which spares a compilation for each shape."""

from collections.abc import Sequence
from functools import reduce
from itertools import pairwise
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

Tensor = Any
# Below 1, a network starts close to linear, and bends only as far as the data ask.
INITIAL_GAIN = 0.5
# Adam moves every number at one rate. A number that acts alone needs this factor to keep up with whole layers.
SCALAR_PACE = 3.0
# Past this, a link goes on in a straight line.
LARGEST_EXPONENT = 5.0


class Dense(eqx.Module):
    """One affine map, or ``copies`` of them side by side: those take and give a leading axis of copies."""

    weight: Tensor
    bias: Tensor

    def __init__(self, n_in: int, n_out: int, rng: np.random.Generator, copies: int | None = None) -> None:
        lead = () if copies is None else (copies,)
        self.weight = rng.normal(0, INITIAL_GAIN / np.sqrt(n_in), (*lead, n_in, n_out)).astype(np.float32)
        self.bias = np.zeros((*lead, 1, n_out), np.float32)

    def __call__(self, x: Tensor) -> Tensor:
        return jnp.matmul(x, self.weight) + self.bias


class MLP(eqx.Module):
    """Dense layers of the given ``sizes``, with ELU between them.

    A ``shortcut`` adds a linear path from input to output, so that the layers need to learn only what is curved.
    """

    layers: tuple[Dense, ...]
    shortcut: Tensor | None

    def __init__(
        self, sizes: Sequence[int], rng: np.random.Generator, copies: int | None = None, *, shortcut: bool = False
    ) -> None:
        self.layers = tuple(Dense(n_in, n_out, rng, copies) for n_in, n_out in pairwise(sizes))
        self.shortcut = Dense(sizes[0], sizes[-1], rng, copies).weight if shortcut else None

    def __call__(self, x: Tensor) -> Tensor:
        hidden = x
        for layer in self.layers[:-1]:
            hidden = jax.nn.elu(layer(hidden))
        return self.layers[-1](hidden) + (0 if self.shortcut is None else jnp.matmul(x, self.shortcut))

    def input_weights(self) -> list[Tensor]:
        """The matrices that read the inputs, each with a line per input."""
        return [self.layers[0].weight] + [self.shortcut] * (self.shortcut is not None)

    def input_norms(self) -> Tensor:
        """For each input, the length of all the weights that leave it."""
        return jnp.sqrt(sum(jnp.sum(weight**2, axis=-1) for weight in self.input_weights()) + 1e-12)

    def paths(self) -> Tensor:
        """The linear map that the network would be without its activations."""
        product = reduce(jnp.matmul, [layer.weight for layer in self.layers])
        return product if self.shortcut is None else product + self.shortcut


class Heads(eqx.Module):
    """A separate network for each arm. The output has a column per arm."""

    networks: MLP

    def __init__(self, sizes: Sequence[int], n_arms: int, rng: np.random.Generator, *, shortcut: bool = False) -> None:
        self.networks = MLP([*sizes, 1], rng, n_arms, shortcut=shortcut)

    def __call__(self, representation: Tensor) -> Tensor:
        return self.networks(representation)[:, :, 0].T


class LinkedHeads(Heads):
    """Heads that end in the link ``(exp(k s) - 1) / k``, with a learned ``k`` for each arm.

    It starts as the identity, at ``k = 0``. Causes that multiply, as they do for costs and counts, bend it.
    """

    bend: Tensor

    def __init__(self, sizes: Sequence[int], n_arms: int, rng: np.random.Generator) -> None:
        super().__init__(sizes, n_arms, rng, shortcut=True)
        self.bend = np.zeros(n_arms, np.float32)

    def __call__(self, representation: Tensor) -> Tensor:
        index = super().__call__(representation)
        power = jnp.minimum(SCALAR_PACE * self.bend * index, LARGEST_EXPONENT)
        flat = jnp.abs(power) < 0.01
        safe = jnp.where(flat, 1, power)
        return index * jnp.where(flat, 1 + power / 2, jnp.expm1(safe) / safe)


def unit_length(rows: Tensor) -> Tensor:
    return rows * jax.lax.rsqrt(jnp.sum(rows**2, axis=-1, keepdims=True) + 1e-8)
