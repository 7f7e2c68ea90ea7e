"""A random sum-product circuit of depth two, with its gradient and its sampler.

Each repetition splits the variables into two halves of two regions. A region has ``width`` leaves, each a product over
its variables. A half has ``width`` sums over all pairs of its regions' leaves, and the root sums over all pairs of the
halves' sums in every repetition. Parameters have a leading axis for regimes.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.random import Generator
from scipy.special import softmax

from elsewise.core.arrays import Array

LEAST_VARIANCE = 1e-3


@dataclass(frozen=True)
class Circuit:
    """``sizes`` counts each variable's levels (0 for a z-score); ``regions[r, j]`` is its region in repetition r."""

    sizes: tuple[int, ...]
    regions: Array
    width: int

    @cached_property
    def _slices(self) -> list[slice]:
        """Each variable's features: an indicator per level, or (1, z, z squared)."""
        ends = np.cumsum([size or 3 for size in self.sizes])
        return [slice(end - (size or 3), end) for size, end in zip(self.sizes, ends, strict=True)]

    @cached_property
    def _membership(self) -> Array:
        """By repetition, region and feature."""
        owners = np.repeat(self.regions, [size or 3 for size in self.sizes], axis=1)
        return (owners[:, None, :] == np.arange(4)[:, None])[:, :, None, :]

    @cached_property
    def _shapes(self) -> list[tuple[int, ...]]:
        repeats, k = len(self.regions), self.width
        return [(repeats, k, self._slices[-1].stop), (repeats, 2, k, k * k), (repeats, k, k)]

    @property
    def n_parameters(self) -> int:
        return int(sum(np.prod(shape) for shape in self._shapes))

    def features(self, x: Array) -> Array:
        """A missing value has no features, which sets its leaves to 1 and so sums it out."""
        blocks = [
            values[:, None] == np.arange(size)
            if size
            else np.nan_to_num(values[:, None] ** np.arange(3)) * ~np.isnan(values)[:, None]
            for size, values in zip(self.sizes, x.T, strict=True)
        ]
        return np.hstack(blocks, dtype=float)

    def log_density(self, parameters: Array, features: Array) -> Array:
        """By regime and row, for ``features`` by regime, feature and row."""
        return self._upward(parameters, features)[0]

    def gradient(self, parameters: Array, features: Array) -> Array:
        """Of each regime's mean log density. The share of the density that flows through a node drives its weights."""
        _, (raw, natural, inner, root), leaves, pairs, halves, top = self._upward(parameters, features)
        count, k = features.shape[-1], self.width
        left, right = halves[:, :, 0], halves[:, :, 1]
        root_flow = root * ((left * top) @ right.swapaxes(-1, -2))
        pull = np.stack([root @ right, root.swapaxes(-1, -2) @ left], axis=2) * top[:, :, None]
        inner_flow = inner * (pull @ pairs.swapaxes(-1, -2))
        pair_flow = (pairs * (inner.swapaxes(-1, -2) @ pull)).reshape(*pairs.shape[:3], k, k, count)
        leaf_flow = np.stack([pair_flow.sum(axis=4), pair_flow.sum(axis=3)], axis=3).reshape(leaves.shape)
        moments = ((leaf_flow @ features.swapaxes(-1, -2)[:, None, None]) * self._membership).sum(axis=2)
        for size, own in zip(self.sizes, self._slices, strict=True):
            if size:
                moments[..., own] -= np.exp(natural[..., own]) * moments[..., own].sum(axis=-1, keepdims=True)
            else:
                (mean, variance), (mass, first, second) = _normal(raw[..., own]), np.moveaxis(moments[..., own], -1, 0)
                squares = (second - 2 * mean * first + mean**2 * mass) / variance
                slopes = [
                    (first - mean * mass) / variance,
                    (squares - mass) * (1 - LEAST_VARIANCE / variance) / 2,
                    0 * mass,
                ]
                moments[..., own] = np.stack(slopes, axis=-1)
        parts = [moments, inner_flow - inner * inner_flow.sum(axis=-1, keepdims=True), root_flow - root * count]
        return np.hstack([part.reshape(len(parameters), -1) for part in parts]) / count

    def sample(self, parameters: Array, evidence: Array, n: int, rng: Generator) -> Array:
        """Rows from one regime, drawn from the root down. ``evidence`` is one row, with NaN for what is to be drawn."""
        _, (raw, natural, inner, root), _, pairs, halves, top = self._upward(
            parameters, self.features(evidence).T[None]
        )
        joint = root[0] * top[0] * halves[0, :, 0] * halves[0, :, 1].swapaxes(-1, -2)
        repeat, *sums = np.unravel_index(rng.choice(joint.size, n, p=joint.ravel() / joint.sum()), joint.shape)
        picks = [_choose(inner[0, repeat, h, sums[h]] * pairs[0, repeat, h, :, 0], rng) for h in range(2)]
        leaves = np.array([leaf for pick in picks for leaf in np.divmod(pick, self.width)])
        x = evidence.repeat(n, axis=0)
        for j in np.flatnonzero(np.isnan(evidence[0])):
            own = (0, repeat, leaves[self.regions[repeat, j], np.arange(n)], self._slices[j])
            if self.sizes[j]:
                x[:, j] = _choose(np.exp(natural[own]), rng)
            else:
                mean, variance = _normal(raw[own])
                x[:, j] = rng.normal(mean, np.sqrt(variance))
        return x

    def _upward(
        self, parameters: Array, features: Array
    ) -> tuple[Array, tuple[Array, ...], Array, Array, Array, Array]:
        """The log density, the weights, and each layer's values, scaled so that none underflows."""
        blocks = np.split(parameters, np.cumsum([np.prod(shape) for shape in self._shapes])[:-1], axis=1)
        raw, inner, root = (block.reshape(-1, *shape) for block, shape in zip(blocks, self._shapes, strict=True))
        natural, inner, root = np.empty_like(raw), softmax(inner, axis=-1), softmax(root, axis=(1, 2, 3))
        for size, own in zip(self.sizes, self._slices, strict=True):
            if size:
                natural[..., own] = raw[..., own] - np.logaddexp.reduce(raw[..., own], axis=-1, keepdims=True)
            else:
                mean, variance = _normal(raw[..., own])
                constant = -(mean**2 / variance + np.log(2 * np.pi * variance)) / 2
                natural[..., own] = np.stack([constant, mean / variance, -0.5 / variance], axis=-1)
        logs = (natural[:, :, None] * self._membership) @ features[:, None, None]
        peaks = logs.max(axis=3, keepdims=True)
        leaves = np.exp(np.maximum(logs - peaks, -100))
        pairs = (leaves[:, :, ::2, :, None] * leaves[:, :, 1::2, None]).reshape(*inner.shape[:3], self.width**2, -1)
        halves = inner @ pairs
        scales = peaks.sum(axis=2)
        scale = scales.max(axis=1, keepdims=True)
        top = np.exp(np.maximum(scales - scale, -100))
        density = np.sum(top * halves[:, :, 0] * (root @ halves[:, :, 1]), axis=(1, 2), keepdims=True)
        return (scale + np.log(density))[:, 0, 0], (raw, natural, inner, root), leaves, pairs, halves, top / density


def _normal(raw: Array) -> tuple[Array, Array]:
    return raw[..., 0], LEAST_VARIANCE + np.exp(raw[..., 1])


def _choose(weights: Array, rng: Generator) -> Array:
    totals = weights.cumsum(axis=1)
    return (totals[:, :-1] < rng.random((len(totals), 1)) * totals[:, -1:]).sum(axis=1)
