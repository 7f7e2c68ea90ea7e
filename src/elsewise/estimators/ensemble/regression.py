"""A sparse Bayesian regression that all arms share, optionally through a learned link.

With ``z`` the centred arm indicators and ``index = terms @ shared``, the mean outcome is

    intercept + z @ shifts + terms @ departures @ z + (1 + z @ stretches) * bend(index, curvature + z @ bends)

where ``bend(u, k) = (exp(k u) - 1) / k``. Every part that depends on the arm has a prior of its own that can vanish. So
one model covers a constant effect, a linear one, and one that follows the baseline risk.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, exprel

from elsewise.core.arrays import Array
from elsewise.core.sample import Sample
from elsewise.core.storage import Stored
from elsewise.engines.learners.blend import strongest_terms
from elsewise.engines.learners.features import Features
from elsewise.engines.learners.folds import thin
from elsewise.engines.learners.linear import adaptive_posterior
from elsewise.engines.scores.posterior import in_blocks

MOST_COEFFICIENTS = 240
MOST_ROWS = 30_000
MOST_STEPS = 15


@dataclass(frozen=True)
class Regression(Stored):
    """It uses the ``kept`` terms of the covariates at ``columns``. ``loadings`` holds each arm's ``z``.

    The terms' departures start from a prior ``departures`` times as wide as their shared parts', and 0 leaves them out.
    The link goes on as a straight line where the index leaves ``limits``. A binary outcome has the logit instead.
    """

    columns: Array
    features: Features
    kept: Array
    loadings: Array
    linked: bool
    departures: float
    binary: bool
    scale: tuple[float, float]
    coefficients: Array
    covariance: Array
    limits: tuple[float, float] = (-np.inf, np.inf)

    def predict(self, x: Array, levels: bool = True) -> tuple[Array, Array]:
        """The outcome under each arm, and the variance of each effect."""
        outcomes, variances = zip(*in_blocks(lambda block: self._predict(x[block]), len(x), None), strict=True)
        return self.scale[0] + self.scale[1] * np.vstack(outcomes), self.scale[1] ** 2 * np.vstack(variances)

    def margins(self, terms: Array, arms: Array) -> tuple[Array, Array]:
        """The mean outcome before any logit, and its gradient in the coefficients."""
        z, theta = self.loadings[arms], self.coefficients
        crossed = np.hstack([terms[:, :1], self.departures * terms[:, 1:]]) if self.departures else terms[:, :1]
        gradient = np.hstack([terms, *(crossed * column[:, None] for column in z.T)])
        margin = gradient @ theta[: gradient.shape[1]]
        if not self.linked:
            return margin, gradient
        shared, (bends, stretches) = slice(1, terms.shape[1]), np.split(theta[gradient.shape[1] + 1 :], 2)
        index = terms[:, shared] @ theta[shared]
        inner, stretch = index.clip(*self.limits), 1 + z @ stretches
        power = np.clip((theta[gradient.shape[1]] + z @ bends) * inner, -20, 20)
        slope, ratio, tiny = np.exp(power), exprel(power), np.abs(power) < 1e-4
        bent = inner * ratio + slope * (index - inner)
        by_curvature = stretch * inner**2 * np.where(tiny, 0.5, (slope - ratio) / np.where(tiny, 1, power))
        gradient[:, shared] *= (stretch * slope)[:, None]
        gradient = np.column_stack([gradient, by_curvature, z * by_curvature[:, None], z * bent[:, None]])
        return margin - index + stretch * bent, gradient

    def _predict(self, x: Array) -> tuple[Array, Array]:
        terms = self.features.terms(self.features.table(x[:, self.columns]))[0][:, self.kept].astype(float)
        by_arm = [self.margins(terms, np.full(len(x), arm)) for arm in range(len(self.loadings))]
        means, gradients = (np.array(part) for part in zip(*by_arm, strict=True))
        if self.binary:
            means = expit(means)
            gradients *= (means * (1 - means))[:, :, None]
        gaps = gradients[1:] - gradients[:1]
        return means.T, np.sum(gaps @ self.covariance * gaps, axis=2).T


def fit_regression(
    sample: Sample, w: Array, folds: Array, columns: Array, curved: bool, departures: float
) -> Regression:
    """Fit to the rows of positive ``w``: with ``curved``, on smooth terms and products; else through the link."""
    binary, rows, n_arms = sample.schema.binary, thin(np.flatnonzero(w), MOST_ROWS), sample.n_arms
    scale = (0.0, 1.0) if binary else (float(sample.y[rows].mean()), float(sample.y[rows].std() or sample.y.std()))
    y = ((sample.y - scale[0]) / scale[1]).astype(np.float32).astype(float)
    features, table = Features.learn(sample.x[:, columns], sample.schema.encoder.select(columns), y, w, folds, binary)
    terms, groups = features.terms(table[rows])
    y, w, arms = y[rows], w[rows].astype(np.float32).astype(float), sample.t[rows]
    kept = np.flatnonzero(np.append(True, (groups == 0) | curved))
    kept = kept[strongest_terms(terms[:, kept], y, w, max(MOST_COEFFICIENTS // (n_arms if departures else 1), 4))]
    terms, groups, linked = terms[:, kept].astype(float), groups[kept[1:] - 1], not (curved or binary)
    # The arms' shifts, and each group's departures, get groups of their own, as do the link's three parts.
    first = groups.max(initial=0) + 1
    link = 2 * first + 1 + np.repeat([0, 1, 2], [1, n_arms - 1, n_arms - 1]) if linked else groups[:0]
    crossed = np.append(first, first + 1 + groups) if departures else [first]
    groups = np.concatenate([groups, np.tile(crossed, n_arms - 1), link])
    loadings = (np.eye(n_arms) - np.bincount(sample.t) / len(sample))[:, 1:]
    start, covariance = np.zeros(1 + len(groups)), np.zeros((1 + len(groups),) * 2)
    model = Regression(columns, features, kept, loadings, linked, departures, binary, scale, start, covariance)
    for _ in range(MOST_STEPS if linked else 1):
        model, gain = _gauss_newton_step(model, terms, arms, y, w, groups)
        if gain * w.sum() < 1:
            break
    index = terms[:, 1:] @ model.coefficients[1 : terms.shape[1]]
    return replace(model, limits=(float(index.min() - index.std()), float(index.max() + index.std())))


def _gauss_newton_step(
    model: Regression, terms: Array, arms: Array, y: Array, w: Array, groups: Array
) -> tuple[Regression, float]:
    """Refit the linearised model, stepping only as far as the real one gains. Returns the share of the loss saved."""
    margin, gradient = model.margins(terms, arms)
    working = y - margin + gradient @ model.coefficients
    mode, covariance, penalties = adaptive_posterior(gradient, working, w, model.binary, groups)
    if not model.linked:
        return replace(model, coefficients=mode, covariance=covariance), 0.0
    before = w @ (y - margin) ** 2 + penalties @ model.coefficients**2
    for halvings in range(10):
        moved = replace(model, coefficients=model.coefficients + (mode - model.coefficients) / 2**halvings)
        after = w @ (y - moved.margins(terms, arms)[0]) ** 2 + penalties @ moved.coefficients**2
        if after < before:
            return replace(moved, covariance=covariance), 1 - after / before
    return replace(model, covariance=covariance), 0.0
