"""Layers that act on whole batches. NumPy draws their first weights, which spares a compilation for each shape."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

Tensor = Any
# Below 1, a network starts close to linear, and bends only as far as the data ask.
INITIAL_GAIN = 0.5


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
    """Dense layers of the given ``sizes``, with ELU between them."""

    layers: tuple[Dense, ...]

    def __init__(self, sizes: Sequence[int], rng: np.random.Generator, copies: int | None = None) -> None:
        self.layers = tuple(Dense(n_in, n_out, rng, copies) for n_in, n_out in pairwise(sizes))

    def __call__(self, x: Tensor) -> Tensor:
        for layer in self.layers[:-1]:
            x = jax.nn.elu(layer(x))
        return self.layers[-1](x)

    def input_norms(self) -> Tensor:
        """For each input, the length of all the weights that leave it."""
        return jnp.sqrt(jnp.sum(self.layers[0].weight ** 2, axis=-1) + 1e-12)


class Heads(eqx.Module):
    """A separate network for each arm. The output has a column per arm."""

    networks: MLP

    def __init__(self, sizes: Sequence[int], n_arms: int, rng: np.random.Generator) -> None:
        self.networks = MLP([*sizes, 1], rng, n_arms)

    def __call__(self, representation: Tensor) -> Tensor:
        return self.networks(representation)[:, :, 0].T


def unit_length(rows: Tensor) -> Tensor:
    return rows * jax.lax.rsqrt(jnp.sum(rows**2, axis=-1, keepdims=True) + 1e-8)
