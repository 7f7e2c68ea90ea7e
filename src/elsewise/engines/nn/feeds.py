"""What the trainer is fed. Batches are gathered on the host in fixed shapes, so the rows' number never recompiles."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from elsewise.core.arrays import Array

Batch = dict[str, Any]
# Given a generator and a number of steps: each step's rows.
Sampler = Callable[[np.random.Generator, int], Array]
BLOCK_SIZES = (256, 2048, 8192)


@dataclass(frozen=True)
class Feed:
    """Each step gets ``constants`` and the sampled rows of each of ``columns``, with their positions as "row".

    The check on held-out rows gets ``constants`` and ``held_out``. A graph that is trained on whole has no sampler: it
    goes in ``constants``, and ``held_out`` replaces the weights.
    """

    held_out: Batch
    columns: dict[str, Array] = field(default_factory=dict)
    sampler: Sampler | None = None
    constants: Batch = field(default_factory=dict)

    @classmethod
    def of_rows(cls, columns: dict[str, Array], sampler: Sampler, held: Array, constants: Batch) -> "Feed":
        """``columns`` has the weights as "w". Held-out rows are repeated, at a weight of 0, to fill a block."""
        size = block_size(len(held))
        rows = np.resize(np.random.default_rng(0).permutation(held), size)
        held_out = _gather(columns, rows)
        return cls(held_out | {"w": held_out["w"] * (np.arange(size) < len(held))}, columns, sampler, constants)

    def batches(self, rng: np.random.Generator, n_steps: int) -> Batch:
        return {} if self.sampler is None else _gather(self.columns, self.sampler(rng, n_steps))


def block_size(n_rows: int) -> int:
    return next((size for size in BLOCK_SIZES if n_rows <= size), BLOCK_SIZES[-1])


def stratified(rows: Array, strata: Array, batch_size: int, *, equal: bool = False) -> Sampler:
    """Batches with a fixed count from each stratum: in proportion (but at least 3, if they fit), or ``equal``.

    ``strata`` has a code for each of ``rows``. Rare strata are drawn too often, which `stratum_weights` undoes.
    """
    members = [rows[strata == code] for code in np.unique(strata)]
    counts = _stratum_counts(np.array([len(each) for each in members]), batch_size, equal)

    def sampler(rng: np.random.Generator, n_steps: int) -> Array:
        return np.hstack(
            [each[rng.integers(len(each), size=(n_steps, count))] for each, count in zip(members, counts, strict=True)]
        )

    return sampler


def stratum_weights(strata: Array, batch_size: int) -> Array:
    """Per-row weights under which `stratified` batches stand for all the rows."""
    _, codes, sizes = np.unique(strata, return_inverse=True, return_counts=True)
    return (sizes / sizes.sum() * batch_size / _stratum_counts(sizes, batch_size, False))[codes]


def _stratum_counts(sizes: Array, batch_size: int, equal: bool) -> Array:
    least = batch_size // len(sizes) if equal else min(max(3, batch_size // (8 * len(sizes))), batch_size // len(sizes))
    extra = np.diff(np.round(np.cumsum(np.append(0, sizes)) / sizes.sum() * (batch_size - least * len(sizes))))
    return least + extra.astype(int)


def _gather(columns: dict[str, Array], rows: Array) -> Batch:
    return {name: values[rows] for name, values in columns.items()} | {"row": rows.astype(np.int32)}
