"""Unpenalised models of a linear index, and what their having been estimated adds to an effect's error."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from elsewise.core.arrays import Array

# From indices (rows, K) to each row's loss (rows), its slope (rows, K) and its curvature (rows, K, K).
Loss = Callable[[Array], tuple[Array, Array, Array]]
TOLERANCE = 1e-9
MOST_STEPS = 100
LARGEST_HAT = 0.8


@dataclass(frozen=True)
class IndexFit:
    """``index`` is ``design`` times coefficients that set the weighted sums of ``design`` times ``scores`` to 0.

    ``bread`` maps an error in those sums to minus the error in the coefficients.
    """

    design: Array
    w: Array
    coefficients: Array
    index: Array
    scores: Array
    curvature: Array
    bread: Array
    converged: bool

    def leverage(self, gradient: Array, design: Array | None = None) -> Array:
        """How far each row's scores move a statistic whose slope in the indices of ``design`` is ``gradient``."""
        pull = (gradient.T @ (self.design if design is None else design)).ravel() @ self.bread
        return self.w[:, None] * (self.design @ pull.reshape(self.scores.shape[1], -1).T)

    def influence(self, gradient: Array, design: Array | None = None) -> Array:
        """Each row's share of that statistic's error, through the coefficients."""
        return -np.sum(self.scores * self.leverage(gradient, design), axis=1)

    def unshrunk(self, influence: Array) -> Array:
        """Undo the pull of each row on its own residual (HC3), which matters in a small arm. For one index only."""
        hat = self.w * self.curvature[:, 0, 0] * np.einsum("ij,ij->i", self.design @ self.bread, self.design)
        return influence / (1 - hat.clip(max=LARGEST_HAT))


def fit_index(design: Array, loss: Loss, w: Array, width: int = 1, start: Array | None = None) -> IndexFit:
    """Minimise a convex loss by damped Newton steps. Directions that the rows say nothing about stay at 0."""
    coefficients = np.zeros((design.shape[1], width)) if start is None else start
    losses, slope, curvature = loss(index := design @ coefficients)
    for _ in range(MOST_STEPS):
        gradient = (w * slope.T @ design).ravel()
        bread = np.linalg.pinv(block_gram(design, w[:, None, None] * curvature), rcond=1e-12, hermitian=True)
        if converged := bool(np.abs(gradient).max() < TOLERANCE * w.sum()):
            break
        step = (bread @ gradient).reshape(width, -1).T
        move, ceiling = design @ step, w @ losses + 1e-12 * w.sum()
        with np.errstate(over="ignore", invalid="ignore"):
            while not w @ (trial := loss(index - move))[0] <= ceiling:
                step, move = step / 2, move / 2
        coefficients, index, (losses, slope, curvature) = coefficients - step, index - move, trial
    return IndexFit(design, w, coefficients, index, slope, curvature, bread, converged)


def block_gram(design: Array, factors: Array) -> Array:
    """The matrix whose block (k, l) is the sum over rows of ``factors[:, k, l]`` times the row's outer product."""
    blocks = [slice(start, start + 4096) for start in range(0, len(design), 4096)]
    return np.block(
        [
            [sum(design[rows].T @ (design[rows] * factor[rows, None]) for rows in blocks) for factor in line]
            for line in factors.transpose(1, 2, 0)
        ]
    )


def chances_of(index: Array) -> Array:
    """The chance of each class, from its log odds against class 0."""
    odds = np.exp(np.vstack([np.zeros(len(index)), index.T]) - index.max(axis=1, initial=0)).clip(1e-300)
    return (odds / odds.sum(axis=0)).T


def logistic_loss(classes: Array) -> Loss:
    """The multinomial log loss, with an index for each class but 0."""
    rows = np.arange(len(classes))

    def loss(index: Array) -> tuple[Array, Array, Array]:
        chances, width = chances_of(index), index.shape[1]
        rest = chances[:, 1:]
        curvature = rest[:, :, None] * (np.eye(width) - rest[:, None, :])
        return -np.log(chances[rows, classes]), rest - (classes[:, None] == np.arange(1, width + 1)), curvature

    return loss


def squared_loss(y: Array) -> Loss:
    """Least squares, for a standardised target."""
    return lambda index: ((index[:, 0] - y) ** 2 / 2, index - y[:, None], np.ones((len(y), 1, 1)))
