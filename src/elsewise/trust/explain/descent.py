"""Gradient search, for a model that is a JAX function of a matrix."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from elsewise.core.arrays import Array

# One shape for every call, so that each function is compiled once.
BLOCK = 1024
STARTS = 8
STEPS = 300
FIRST_STRIDE, LAST_STRIDE = 1.0, 0.003


class JaxModel:
    """Calls the function on frames, and follows its gradient."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self.function, self._compiled, self._descend = function, jax.jit(lambda x: function(x)), jax.jit(self._path)

    def __call__(self, frame: pd.DataFrame) -> Array:
        x = frame.to_numpy(np.float32)
        blocks = np.resize(x, (-(-len(x) // BLOCK), BLOCK, x.shape[1]))
        return np.concatenate([np.asarray(self._compiled(block)) for block in blocks])[: len(x)]

    def descend(self, row: Array, low: Array, high: Array, scale: Array, wanted: Array, random_state: int) -> Array:
        """The nearest valid point on the path from each of several starts, or else where that path ended."""
        jitter = (
            np.random.default_rng(random_state).normal(size=(STARTS, len(row))) * np.linspace(0, 1, STARTS)[:, None]
        )
        shifts = np.asarray(self._descend(jitter, row, (low - row) / scale, (high - row) / scale, scale, wanted), float)
        return row + shifts * scale

    def _path(self, starts: Any, row: Any, low: Any, high: Any, scale: Any, wanted: Any) -> Any:
        def margins(shifts: Any) -> tuple[Any, Any]:
            chances = self.function(row + shifts * scale).reshape(STARTS, -1)
            chances = jnp.hstack([1 - chances, chances]) if chances.shape[1] == 1 else chances
            # On the scale of logits, where the slope does not fade with the probability.
            lead = jnp.log((chances * wanted).max(axis=1) + 1e-30) - jnp.log((chances * ~wanted).max(axis=1) + 1e-30)
            return lead.sum(), lead

        def step(state: tuple[Any, Any, Any], stride: Any) -> tuple[tuple[Any, Any, Any], None]:
            shifts, best, least = state
            slope, lead = jax.grad(margins, has_aux=True)(shifts)
            distance = jnp.where(lead > 0.01, jnp.abs(shifts).sum(axis=1), jnp.inf)
            best = jnp.where((distance <= least)[:, None], shifts, best)
            slope = jnp.nan_to_num(slope) * jnp.where(slope > 0, shifts < high, shifts > low)
            push = slope / (jnp.abs(slope).max(axis=1, keepdims=True) + 1e-30) * (lead <= 0.01)[:, None]
            moved = shifts + stride * push
            # Soft thresholding gives exact zeros. It is weaker until the goal is first met, so that a path gets there.
            pull = stride * jnp.where(jnp.isinf(least), 0.1, 0.5)[:, None]
            moved = jnp.clip(jnp.sign(moved) * jnp.maximum(jnp.abs(moved) - pull, 0), low, high)
            return (moved, best, jnp.minimum(distance, least)), None

        starts = jnp.clip(starts, low, high)
        strides = jnp.geomspace(FIRST_STRIDE, LAST_STRIDE, STEPS)
        return jax.lax.scan(step, (starts, starts, jnp.full(STARTS, jnp.inf)), strides)[0][1]
