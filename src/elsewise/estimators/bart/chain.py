"""A model made of sums of trees, and the Markov chains that sample it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri, gammaln, ndtri

from elsewise.core.arrays import Array
from elsewise.core.sample import Sample
from elsewise.engines.compiled import announce_compilation
from elsewise.engines.learners.folds import thin
from elsewise.estimators.bart import kernels
from elsewise.estimators.bart.draws import Splits, TreeDraws
from elsewise.estimators.bart.kernels import ABSENT, DEEPEST, LEAF, N_NODES

# The sparsity prior and a robust chain's row precisions are redrawn this often.
SWEEPS_PER_BLOCK = 10
ROBUST_FREEDOM = 4


@dataclass(frozen=True)
class Term:
    """One sum of trees, over the ``columns`` that are true, whose prior standard deviation is ``scale``.

    A node at depth d splits with chance ``base / (1 + d) ** power``. With ``adaptive``, ``scale`` is the median of a
    half-Cauchy. A term with an ``arm`` is multiplied by one loading in that arm and by another outside it; they differ
    by 1, or are sampled if it is ``recoded``.
    """

    n_trees: int
    columns: Array
    scale: float
    base: float = 0.95
    power: float = 2.0
    adaptive: bool = False
    sparse: bool = False
    arm: int | None = None
    recoded: bool = False


class Snapshot(NamedTuple):
    """One draw. ``keys`` are ``N_NODES * tree + node`` for the nodes that exist, in order."""

    keys: Array
    rules: Array
    values: Array
    loadings: Array
    noise: float


class TreeModel:
    """What the chains of one model share. They fit ``target = offset + trees + noise``.

    The noise is normal or, if ``robust``, Student's t.
    """

    def __init__(
        self, sample: Sample, splits: Splits, codes: Array, terms: Sequence[Term], robust: bool = False
    ) -> None:
        announce_compilation(kernels.sweep)
        self.robust = robust
        self.sample, self.splits, self.terms, self.codes = sample, splits, terms, np.ascontiguousarray(codes.T)
        self.starts = np.cumsum([0, *(term.n_trees for term in terms)])
        if sample.schema.binary:
            self.offset = float(ndtri(sample.y.mean()))
            self.scale, self.target, self.noise_guess = (self.offset, 1.0), np.zeros(len(sample)), 1.0
        else:
            self.offset, self.scale = 0.0, (float(sample.y.mean()), float(sample.y.std()))
            # Rounding makes the chains the same in any units.
            self.target = ((sample.y - self.scale[0]) / self.scale[1]).astype(np.float32).astype(float)
            self.noise_guess = _noise_guess(sample, self.target)

    def draws(self, snapshots: Sequence[Snapshot]) -> TreeDraws:
        """Turn heaps into the forests' layout. Both list a tree level by level, so only the links are new."""
        keys = np.concatenate([s.keys + draw * self.starts[-1] * N_NODES for draw, s in enumerate(snapshots)])
        rules, (tree, node) = np.concatenate([s.rules for s in snapshots]), np.divmod(keys, N_NODES)
        node_starts, leaf = np.append(np.flatnonzero(node == 1), len(keys)), rules == LEAF
        first = node_starts[tree]
        links = np.where(leaf, (first + tree) // 2 - np.cumsum(leaf), np.searchsorted(keys, keys + node) - first)
        groups = np.array([np.arange(self.sample.n_arms or 1) == term.arm for term in self.terms], dtype=int)
        return TreeDraws(
            splits=self.splits,
            nodes=np.column_stack([np.maximum(rules, 0), links]).astype(np.int32),
            node_starts=node_starts,
            values=np.concatenate([s.values for s in snapshots])[leaf],
            starts=self.starts,
            loadings=np.take_along_axis(np.array([s.loadings for s in snapshots]), groups[None], axis=2),
            probit=self.sample.schema.binary,
            scale=self.scale,
        )


class Chain:
    """One Markov chain, started from stumps. Each row's likelihood is raised to the power of its weight."""

    def __init__(self, model: TreeModel, w: Array, seed: Sequence[int]) -> None:
        sample, terms, n_trees = model.sample, model.terms, model.starts[-1]
        self.model, self.rng, self.noise = model, np.random.default_rng(seed), 1.0
        self.trees = kernels.Trees(
            rules=np.tile(np.where(np.arange(N_NODES) == 1, LEAF, ABSENT).astype(np.int32), (n_trees, 1)),
            values=np.zeros((n_trees, N_NODES), np.float32),
            leaves=np.ones((n_trees, N_NODES // 2), np.int64),
            sizes=np.ones(n_trees, np.int64),
            places=np.ones((n_trees, len(sample)), np.uint8),
        )
        # A covariate's columns share its chance, so that many levels or missing values do not make it likelier.
        sources = model.splits.sources
        chances = np.array([term.columns / np.bincount(sources)[sources] for term in terms])
        self.chances = chances / chances.sum(axis=1, keepdims=True)
        groups = np.array([sample.t == term.arm for term in terms], np.uint8)
        scales = np.array([term.scale / np.sqrt(term.n_trees) for term in terms], np.float32).astype(float)
        depths = np.arange(DEEPEST + 1.0)
        self.terms = kernels.Terms(
            starts=model.starts,
            columns=self.chances.cumsum(axis=1),
            splits=np.array([term.base / (1 + depths) ** term.power * (depths < DEEPEST) for term in terms]),
            variances=scales**2,
            medians=scales * [term.adaptive for term in terms],
            groups=groups,
            loadings=np.array([(-share, 1 - share) if share else (1.0, 1.0) for share in groups.mean(axis=1)]),
            recoded=np.array([term.recoded for term in terms]),
            fits=np.zeros(groups.shape),
        )
        self.rows = kernels.Rows(
            codes=model.codes,
            n_cuts=model.codes.max(axis=1).astype(np.int64),
            w=np.empty(len(sample)),
            signs=2.0 * sample.y - 1 if sample.schema.binary else np.empty(0),
            target=model.target.copy(),
            residual=np.empty(len(sample)),
        )
        self.reweight(w)

    def reweight(self, w: Array) -> None:
        """Carry on under other weights. Sweeps keep no account of rows of weight 0, so the sums are made afresh."""
        terms, trees, rows = self.terms, self.trees, self.rows
        for fit, start, stop in zip(terms.fits, terms.starts, terms.starts[1:], strict=False):
            fit[:] = sum(trees.values[tree].take(trees.places[tree]) for tree in range(start, stop))
        self.w = rows.w[:] = w.astype(np.float32)
        fitted = np.sum(np.take_along_axis(terms.loadings, terms.groups, axis=1) * terms.fits, axis=0)
        rows.residual[:] = rows.target - fitted - self.model.offset

    def advance(self, n_sweeps: int, *, select: bool = True) -> None:
        """Sweep, now and then redrawing the sparse terms' chances of each column if ``select``."""
        for done in range(0, n_sweeps, SWEEPS_PER_BLOCK):
            count = min(SWEEPS_PER_BLOCK, n_sweeps - done)
            state = (self.trees, self.terms, self.rows, self.noise, self.model.noise_guess, self.rng)
            self.noise = kernels.sweep(count, *state)
            if self.model.robust:
                surprise = ROBUST_FREEDOM + self.rows.residual**2 / self.noise
                self.rows.w[:] = self.w * self.rng.chisquare(ROBUST_FREEDOM + 1, len(surprise)) / surprise
            for k, term in enumerate(self.model.terms):
                if select and term.sparse:
                    self._select_columns(k)

    def collect(self, n_draws: int, spacing: int) -> list[Snapshot]:
        snapshots = []
        for _ in range(n_draws):
            self.advance(spacing)
            keys = np.flatnonzero(self.trees.rules != ABSENT)
            rules, values = self.trees.rules.take(keys), self.trees.values.take(keys)
            snapshots.append(Snapshot(keys, rules, values, self.terms.loadings.copy(), self.noise))
        return snapshots

    def _select_columns(self, term: int) -> None:
        """Linero's (2018) Dirichlet prior on the chances of the columns, with its concentration drawn on a grid."""
        rules, allowed = self.trees.rules[slice(*self.terms.starts[term : term + 2])], self.chances[term] > 0
        counts = np.bincount(rules[rules >= 0] >> 8, minlength=len(allowed))[allowed]
        even, used = self.chances[term, allowed], counts > 0
        # Quantiles of concentration / (concentration + columns) ~ Beta(1/2, 1).
        share = np.linspace(0.025, 0.975, 20) ** 2
        grid = share / (1 - share) * len(even)
        shapes = grid[:, None] * even[used]
        fit = gammaln(grid) - gammaln(grid + counts.sum()) + (gammaln(shapes + counts[used]) - gammaln(shapes)).sum(1)
        drawn = np.zeros(len(allowed))
        drawn[allowed] = self.rng.dirichlet(grid[np.argmax(fit + self.rng.gumbel(size=len(fit)))] * even + counts)
        self.terms.columns[term] = drawn.cumsum()


def _noise_guess(sample: Sample, target: Array) -> float:
    """The scale that puts 90% of the noise's prior below what a linear model leaves of the standardised outcome."""
    rows, left = thin(np.arange(len(sample)), 3000), 1.0
    if len(sample.schema.encoder.term_sources()) < min(len(rows) / 2, 300):
        t = sample.t[rows, None] == np.arange(1, sample.n_arms) if sample.n_arms else sample.t[rows] / sample.t.std()
        design = np.column_stack([np.ones(len(rows)), t, sample.schema.encoder.design(sample.x[rows])])
        y = target[rows]
        coefficients, _, rank, _ = np.linalg.lstsq(design, y)
        left = max(np.sum((y - design @ coefficients) ** 2) / (len(y) - rank), 1e-4)
    return float(np.float32(left * chdtri(kernels.NOISE_FREEDOM, 0.9) / kernels.NOISE_FREEDOM))
