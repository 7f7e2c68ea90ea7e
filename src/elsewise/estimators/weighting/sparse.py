"""L1-penalised minimisation, and the lasso with a penalty set by theory."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize
from scipy.special import ndtri

from elsewise.core.arrays import Array
from elsewise.core.errors import FitError
from elsewise.core.sample import Sample
from elsewise.engines.learners.terms import require_few_terms, term_table

MOST_TERMS = 2_500


def minimise_l1(smooth: Callable[[Array], tuple[float, Array]], start: Array, penalties: Array) -> Array:
    """The minimiser of ``smooth``, which returns a value and a gradient, plus ``penalties @ abs(b)``."""

    def split(parts: Array) -> tuple[float, Array]:
        # With b as a difference of non-negative parts, the penalty is linear and zeros are exact.
        up, down = parts.reshape(2, -1)
        value, gradient = smooth(up - down)
        return value + penalties @ (up + down), np.append(penalties + gradient, penalties - gradient)

    parts = np.append(start, -start).clip(0)
    found = minimize(split, parts, jac=True, method="L-BFGS-B", bounds=[(0, None)] * len(parts), tol=1e-10)
    if found.status == 1:
        raise FitError("A sparse model did not converge. Look for covariates with extreme values, and transform them.")
    return np.subtract(*found.x.reshape(2, -1))


def standardised(values: Array, w: Array) -> Array:
    centred = values - w @ values / w.sum()
    return centred / np.sqrt(w @ centred**2 / w.sum()).clip(1e-300)


def standardised_terms(sample: Sample, terms: str | None) -> tuple[Array, list[str]]:
    """`term_table`, standardised under the sample's weights."""
    if terms is None:
        require_few_terms(sample.schema.encoder, MOST_TERMS)
    table, names = term_table(sample, terms)
    return standardised(table, sample.w), names


def noise_level(table: Array, residuals: Array, w: Array) -> Array:
    """For each column, the standard error of its weighted mean product with the residuals."""
    return np.sqrt((w * residuals) ** 2 @ table**2) / w.sum()


def least_squares(table: Array, y: Array, w: Array) -> Array:
    return np.linalg.lstsq(table.T @ (table * w[:, None]), (w * y) @ table, rcond=1e-11)[0]


def lasso(table: Array, y: Array, w: Array) -> Array:
    """Least squares on the columns that a lasso selects (Belloni et al. 2012). Both inputs must be standardised."""
    gram, pull = table.T @ (table * w[:, None]) / w.sum(), (w * y) @ table / w.sum()
    slopes = np.zeros(len(pull))
    for _ in range(3 if len(pull) else 0):
        penalties = -1.1 * ndtri(0.05 / np.log(len(y)) / len(pull)) * noise_level(table, y - table @ slopes, w)
        slopes = minimise_l1(lambda b: (b @ gram @ b / 2 - pull @ b, gram @ b - pull), slopes, penalties)
        slopes[slopes != 0] = least_squares(table[:, slopes != 0], y, w)
    return slopes
