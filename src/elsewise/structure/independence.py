"""Evidence of dependence in a table: tests of conditional independence, and the likelihoods behind scores."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtrc, erfc, xlogy

from elsewise.core.arrays import Array
from elsewise.core.errors import DataError, listing
from elsewise.core.reading import read_table
from elsewise.structure.variables import Variables, read_variables

LEAST_VARIANCE = 1e-10


class Gaussian:
    """Linear relations, judged from one correlation matrix. A variable with levels is a block of indicators."""

    def __init__(self, variables: Variables) -> None:
        pairs = zip(variables.x.T, variables.sizes, strict=True)
        blocks = [v[:, None] == np.unique(v)[1:] if size else v[:, None] for v, size in pairs]
        widths = [block.shape[1] for block in blocks]
        self.n, self.owner = len(variables.x), np.repeat(np.arange(len(widths)), widths)
        self.blocks = np.split(np.arange(sum(widths)), np.cumsum(widths)[:-1])
        self.scalar = set(widths) == {1}
        self.correlation = np.atleast_2d(np.corrcoef(np.hstack(blocks, dtype=float), rowvar=False))
        # Tests on this many columns take one pass over small matrices, so they are best asked for many at a time.
        self.batch = 512 if self.scalar else 1
        _refuse_exact_relations(self.correlation, np.array(variables.names)[self.owner], self.n)

    def p_values(self, node: int, others: Sequence[int], subsets: Sequence[Sequence[int]]) -> Array:
        """A row per subset and a column per other node: Fisher's z, or Bartlett's test between blocks."""
        if not self.scalar:
            return np.array([[self._block_test(node, other, subset) for other in others] for subset in subsets])
        given, ends = np.array(subsets, int), np.array([node, *others])
        across = self.correlation[given[:, :, None], ends]
        slopes = np.linalg.solve(self.correlation[given[:, :, None], given[:, None, :]], across)
        variances = np.maximum(1 - (across * slopes).sum(axis=1), LEAST_VARIANCE)
        covariances = self.correlation[node, ends] - (across[:, :, :1] * slopes).sum(axis=1)
        partial = (covariances / np.sqrt(variances * variances[:, :1]))[:, 1:].clip(-1 + 1e-12, 1 - 1e-12)
        return erfc(np.abs(np.arctanh(partial)) * np.sqrt(max(self.n - given.shape[1] - 3, 0) / 2))

    def likelihood(self, node: int, parents: Collection[int]) -> tuple[float, float]:
        """The log likelihood of a node given its parents, up to a constant, and the number of coefficients."""
        fit = self.n * (self._entropy(parents) - self._entropy([node, *parents]))
        return fit, len(self.blocks[node]) * sum(len(self.blocks[parent]) for parent in parents)

    def _entropy(self, nodes: Collection[int]) -> float:
        columns = np.concatenate([np.zeros(0, int), *(self.blocks[node] for node in nodes)])
        return np.linalg.slogdet(self.correlation[columns[:, None], columns])[1] / 2

    def _block_test(self, node: int, other: int, given: Sequence[int]) -> float:
        if other in given:
            return 0.0
        (less, few), (more, many) = self.likelihood(node, given), self.likelihood(node, [*given, other])
        width = len(self.blocks[node])
        usable = self.n - 1 - (few + (many - few + width**2 + width) / 2) / width
        return chdtrc(many - few, max(2 * (more - less) * usable / self.n, 0))


class Multinomial:
    """Any relation among variables that all have levels, judged from counts."""

    scalar, batch = False, 1

    def __init__(self, variables: Variables) -> None:
        self.codes, self.sizes, self.n = variables.x.T.astype(np.intp), variables.sizes, len(variables.x)

    def p_values(self, node: int, others: Sequence[int], subsets: Sequence[Sequence[int]]) -> Array:
        """The G-squared test. Levels that are absent from a stratum add no degrees of freedom."""
        found = np.zeros((len(subsets), len(others)))
        for row, given in enumerate(subsets):
            cells, count = self._cells(node, given)
            for column, other in ((k, other) for k, other in enumerate(others) if other not in given):
                size = self.sizes[other]
                table = np.bincount(cells * size + self.codes[other], minlength=count * size)
                table = table.reshape(-1, self.sizes[node], size)
                first, second = table.sum(axis=2), table.sum(axis=1)
                statistic = 2 * (
                    _count_log(table) + _count_log(first.sum(axis=1)) - _count_log(first) - _count_log(second)
                )
                freedom = np.maximum((first > 0).sum(axis=1) - 1, 0) @ ((second > 0).sum(axis=1) - 1)
                found[row, column] = chdtrc(freedom, max(statistic, 0)) if freedom else 1.0
        return found

    def likelihood(self, node: int, parents: Collection[int]) -> tuple[float, float]:
        cells, count = self._cells(node, parents)
        table = np.bincount(cells, minlength=count).reshape(-1, self.sizes[node])
        parameters = (self.sizes[node] - 1) * np.prod([float(self.sizes[parent]) for parent in parents])
        return _count_log(table) - _count_log(table.sum(axis=1)), float(parameters)

    def _cells(self, node: int, given: Collection[int]) -> tuple[Array, int]:
        """Each row's cell in the table of strata by the node's levels, and the size of that table."""
        strata, count = np.zeros(self.n, np.intp), 1
        for other in given:
            strata, count = strata * self.sizes[other] + self.codes[other], count * self.sizes[other]
            if count > self.n:
                strata, seen = pd.factorize(strata)
                count = len(seen)
        return strata * self.sizes[node] + self.codes[node], count * self.sizes[node]


Evidence = Gaussian | Multinomial


def evidence_of(variables: Variables) -> Evidence:
    if constant := [name for name, values in zip(variables.names, variables.x.T, strict=True) if not np.ptp(values)]:
        raise DataError(f"Column {listing(constant)} never varies, so it shows no dependence. Leave it out.")
    return Multinomial(variables) if all(variables.sizes) else Gaussian(variables)


def check_independences(claims: pd.DataFrame, table: Any, alpha: float, discrete: list[str]) -> pd.DataFrame:
    """Test each claim with the test that suits its own variables."""
    names = sorted({*claims["first"], *claims["second"]}.union(*claims["given"]))
    p_values = np.zeros(len(claims))
    if names:
        variables = read_variables(read_table(table, names), names, discrete)
        for row, (first, second, given) in enumerate(claims.itertuples(index=False)):
            evidence = evidence_of(variables.select([names.index(name) for name in (first, second, *given)]))
            p_values[row] = evidence.p_values(0, [1], [range(2, 2 + len(given))])[0, 0]
    order, adjusted = np.argsort(p_values), np.empty(len(claims))
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(claims), 0, -1)).clip(max=1)
    return claims.assign(p_value=p_values, adjusted=adjusted, violated=adjusted < alpha)


def _count_log(counts: Array) -> float:
    return float(xlogy(counts, counts).sum())


def _refuse_exact_relations(correlation: Array, names: Array, n_rows: int) -> None:
    """With fewer rows than columns some relation always holds, and only copies can be told from chance."""
    if n_rows > len(names):
        sizes, directions = np.linalg.eigh(correlation)
        tied = (np.abs(directions[:, 0]) > 1e-4) & (sizes[0] < LEAST_VARIANCE)
    else:
        tied = (np.abs(correlation) > 1 - LEAST_VARIANCE).sum(axis=0) > 1
    if tied.any():
        raise DataError(
            f"Columns {listing(dict.fromkeys(names[tied].tolist()))} determine each other exactly, so independence "
            "cannot be tested. Leave one of them out."
        )
