"""Matching on balanced nonlinear representations."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.linalg import eigh
from scipy.spatial.distance import cdist, pdist

from elsewise.core.arrays import Array
from elsewise.core.errors import SettingError, require_between, require_count
from elsewise.core.sample import Sample
from elsewise.engines.learners.terms import term_blocks
from elsewise.estimators.matching.imputation import DONOR_ARMS
from elsewise.estimators.matching.subspace import MedianMatching

MOST_ROWS_LEARNED = 5_000


@dataclass(frozen=True, kw_only=True)
class BNRMatching(MedianMatching):
    """Nearest neighbours in a kernel projection that separates classes of the outcome and draws the arms together.

    It matches once for each number of classes and each weight on balance, and reports the median. The classes are cut
    from the matches' arm alone, since pooled outcomes hold the effect. There is no valid interval.

    Parameters
    ----------
    n_classes : tuple of int, default (2, 4, 8)
    balance : tuple of float, default (0.001, 0.1, 1, 10, 1000)
        The weights on the arms' maximum mean discrepancy.
    n_landmarks : int, default 150
        Each row is described by its Gaussian kernel with this many rows, drawn at random.
    n_neighbors, bias_correction, estimand, terms
        As for `NearestNeighborMatching`.

    Assumptions
    -----------
    The covariates precede treatment and include every confounder, and the projection keeps what the outcome depends
    on. Weight on balance hides differences between the arms without removing them, so keep the correction on.

    References
    ----------
    Li and Fu (2017), NeurIPS.

    Examples
    --------
    Age confounds a true effect of 2.

    >>> import numpy as np, pandas as pd, elsewise as ew
    >>> from elsewise.estimators import BNRMatching
    >>> age, urge, noise = np.random.default_rng(0).normal(size=(3, 1000))
    >>> drug = age + 2 * urge > 1
    >>> frame = pd.DataFrame({"age": age, "drug": drug, "score": 2 * drug + 2 * age + noise})
    >>> data = ew.CausalData(frame, treatment="drug", outcome="score", covariates=["age"])
    >>> round(BNRMatching().fit(data).estimate().value)
    2
    """

    n_classes: tuple[int, ...] = (2, 4, 8)
    balance: tuple[float, ...] = (1e-3, 0.1, 1.0, 10.0, 1e3)
    n_landmarks: int = 150

    def _check_settings(self) -> None:
        super()._check_settings()
        require_count("n_landmarks", self.n_landmarks, 2)
        for name, values in {"n_classes": self.n_classes, "balance": self.balance}.items():
            if not (isinstance(values, tuple | list) and values):
                raise SettingError(f"{name} must be a tuple of the values to try, such as (2, 4), not {values!r}.")
        for count in self.n_classes:
            require_count("n_classes", count, 2)
        for weight in self.balance:
            require_between("balance", weight, 0, 1e9)

    def _spaces(self, sample: Sample) -> tuple[int, Iterator[dict[int, Array]]]:
        shuffled = np.random.default_rng(self.random_state).permutation(len(sample))
        rows = np.concatenate([shuffled[sample.t[shuffled] == code][:MOST_ROWS_LEARNED] for code in (0, 1)])
        x, landmarks = (
            np.vstack([table for _, table in term_blocks(sample, self.terms, each)])
            for each in (rows, shuffled[: self.n_landmarks])
        )
        squares = pdist(landmarks, "sqeuclidean")
        width = np.median(squares[squares > 0]) if squares.any() else 1.0

        def kernel(table: Array) -> Array:
            return np.exp(-cdist(table, landmarks, "sqeuclidean") / (2 * width))

        features, t, y = kernel(x), sample.t[rows], sample.y[rows]
        gap = features[t == 1].mean(axis=0) - features[t == 0].mean(axis=0)

        def represent(code: int, count: int) -> list[Array]:
            matrices = projections(features[t == code], y[t == code], gap, count, self.balance)
            return np.hsplit(self._projected(sample, np.hstack(matrices), kernel), len(matrices))

        def spaces() -> Iterator[dict[int, Array]]:
            for count in self.n_classes:
                for points in zip(*(represent(code, count) for code in DONOR_ARMS[self.estimand]), strict=True):
                    yield dict(zip(DONOR_ARMS[self.estimand], points, strict=True))

        return len(self.n_classes) * len(self.balance), spaces()


def projections(features: Array, y: Array, gap: Array, n_classes: int, balance: tuple[float, ...]) -> list[Array]:
    """For each weight on balance, the directions that most raise the scatter between classes over that within."""
    cuts = np.quantile(y, np.arange(1, n_classes) / n_classes, method="lower")
    # A value that fills a whole quantile, such as either of a binary outcome's, is a class of its own.
    cuts = np.minimum(cuts, y[y < y.max()].max(initial=y.min()))
    classes = np.unique(np.searchsorted(cuts, y), return_inverse=True)[1]
    means = np.array([features[classes == each].mean(axis=0) for each in range(classes.max() + 1)])
    lower, upper = np.triu_indices(len(means), 1)
    order = np.exp(upper - lower - len(means))
    between, within = means[upper] - means[lower], features - means[classes]
    contrast = between.T @ (between * (order / order.sum())[:, None]) - within.T @ within / len(y)
    # The matrix is indefinite, and at most this many of its eigenvalues are positive.
    top = [max(len(gap) - max(len(means) - 1, 1), 0), len(gap) - 1]
    found = [eigh(contrast - weight * np.outer(gap, gap), subset_by_index=top) for weight in balance]
    return [vectors * ((values > 1e-9) | (values == values[-1])) for values, vectors in found]
