"""Linear and logistic regression whose penalties are learned from the data."""

import numpy as np
from scipy.special import expit

from elsewise.core.arrays import Array
from elsewise.core.errors import FitError

INTERCEPT_VARIANCE = 100.0
LARGEST_VARIANCE = 100.0
# How many observations' worth a group's common variance counts for, against a term's own coefficient.
POOLING = 2.0


def mean_loss(margin: Array, y: Array, w: Array, binary: bool) -> float:
    """Log loss on the logit scale, or half the squared error."""
    losses = np.logaddexp(0, margin) - y * margin if binary else 0.5 * (y - margin) ** 2
    return float(w @ losses / w.sum())


def penalised_fit(
    design: Array,
    y: Array,
    w: Array,
    binary: bool,
    variances: Array,
    centre: Array,
    start: Array | None = None,
    known: tuple[Array, Array] | None = None,
) -> Array:
    """The posterior mode of the coefficients under independent normal priors (unit noise, if not binary).

    ``known`` is the `_quadratic` at ``start``, if the caller has it.
    """

    def objective(b: Array) -> float:
        return mean_loss(design @ b, y, w, binary) * w.sum() + 0.5 * float(np.sum((b - centre) ** 2 / variances))

    coefficients = centre if start is None else start
    current = objective(coefficients)
    for _ in range(200):
        curvature, slope = known or _quadratic(design, y, w, binary, coefficients)
        slope, known = slope - (coefficients - centre) / variances, None
        step = np.linalg.solve(curvature + np.diag(1 / variances), slope)
        if not binary or step @ slope < 1e-3:
            return coefficients + step
        while (reached := objective(coefficients + step)) > current:
            step /= 2
        coefficients, current = coefficients + step, reached
    raise FitError("A logistic model did not converge. Look for covariates with extreme values, and transform them.")


def adaptive_posterior(design: Array, y: Array, w: Array, binary: bool, groups: Array) -> tuple[Array, Array, Array]:
    """Coefficients, their covariance and their penalties, under a heavy-tailed prior with a learned scale per group.

    Column 0 is the intercept, group 0 holds the main effects, and ``y`` is 0 or 1, or standardised. A few strong terms
    escape shrinkage while a useless group vanishes, so one fit serves sparse and dense truths without a search.
    The updates are MacKay's (1992) fixed points for the evidence.
    """
    sizes = np.bincount(groups)[groups]
    # Weak confounders matter to an effect even when they barely help prediction, so main effects are never erased.
    floor = np.where(groups == 0, 0.25 / sizes**2, 1e-8)
    variances = np.append(INTERCEPT_VARIANCE, np.where(groups == 0, 1.0, 0.05) / sizes)
    coefficients = np.zeros(design.shape[1])
    share = (w @ y + 0.5) / (w.sum() + 1)
    coefficients[0] = np.log(share / (1 - share)) if binary else 0.0
    noise, total_squares, known = 1.0, w @ y**2, None
    for _ in range(3 if binary else 1):
        if binary:
            coefficients = penalised_fit(design, y, w, True, variances, np.zeros_like(variances), coefficients, known)
        curvature, slope = known = _quadratic(design, y, w, binary, coefficients)
        pull = slope + curvature @ coefficients
        for _ in range(4 if binary else 12):
            covariance = np.linalg.inv(curvature / noise + np.diag(1 / variances))
            mode = covariance @ pull / noise
            determined = np.clip(1 - np.diag(covariance) / variances, 0, 1)
            if not binary:
                squares = total_squares - 2 * mode @ pull + mode @ curvature @ mode
                noise = max(squares / max(w.sum() - determined.sum(), 1), 1e-6)
            common = sizes / np.bincount(groups, 1 / variances[1:])[groups]
            own = (mode[1:] ** 2 + POOLING * common) / (determined[1:] + POOLING)
            variances[1:] = np.clip(own, floor, LARGEST_VARIANCE)
    if binary:
        mode = penalised_fit(design, y, w, True, variances, np.zeros_like(variances), coefficients, known)
    return mode, covariance, noise / variances


def adaptive_fit(design: Array, y: Array, w: Array, binary: bool, groups: Array) -> Array:
    return adaptive_posterior(design, y, w, binary, groups)[0]


def _quadratic(design: Array, y: Array, w: Array, binary: bool, coefficients: Array) -> tuple[Array, Array]:
    """The curvature and the slope of the log likelihood."""
    mean = expit(design @ coefficients) if binary else design @ coefficients
    scaled = design * np.sqrt(w * mean * (1 - mean) if binary else w)[:, None]
    return scaled.T @ scaled, (w * (y - mean)) @ design
