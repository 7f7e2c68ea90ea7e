"""The kernels of the structural time series: a Kalman filter, and a Gibbs sampler that has the states summed out.

The state is the level, then the slope if there is a trend, then the last ``seasons - 1`` seasonal effects. Variances
are in units of the observation noise's.
"""

import numpy as np

from elsewise.core.arrays import Array
from elsewise.engines.compiled import kernel


@kernel()
def step_states(states: Array, trend: int) -> None:
    """Move each column, a state, on by one period without noise."""
    first = 1 + trend
    for j in range(states.shape[1]):
        states[0, j] += trend * states[trend, j]
        total = 0.0
        for i in range(len(states) - 1, first - 1, -1):
            total += states[i, j]
            states[i, j] = states[i - 1, j] if i > first else -total


@kernel()
def kalman_filter(series: Array, noise: Array, trend: int, vague: float) -> tuple[Array, Array, Array, Array]:
    """Filter every column alike, skipping the periods where the last is NaN.

    Returns their one-step forecasts, the variance of those forecasts' errors, and the next state with its covariance.
    The filter is linear, so any sum of the columns is filtered by the same sum of these results.
    """
    (n, width), size = series.shape, len(noise)
    season = 1 + trend
    states, covariance, turned = np.zeros((size, width)), np.zeros((size, size)), np.empty((size, size))
    forecasts, variances, gain = np.empty((n, width)), np.empty(n), np.empty(size)
    for i in range(size):
        covariance[i, i] = vague
    for t in range(n):
        for i in range(size):
            gain[i] = covariance[i, 0] + (covariance[i, season] if size > season else 0.0)
        variances[t] = 1 + gain[0] + (gain[season] if size > season else 0.0)
        seen = not np.isnan(series[t, width - 1])
        for j in range(width):
            forecasts[t, j] = states[0, j] + (states[season, j] if size > season else 0.0)
            for i in range(size if seen else 0):
                states[i, j] += gain[i] * (series[t, j] - forecasts[t, j]) / variances[t]
        for i in range(size if seen else 0):
            for j in range(size):
                covariance[i, j] -= gain[i] * gain[j] / variances[t]
        step_states(states, trend)
        step_states(covariance, trend)
        for i in range(size):
            for j in range(size):
                turned[j, i] = covariance[i, j]
        step_states(turned, trend)
        for i in range(size):
            for j in range(size):
                covariance[i, j] = (turned[i, j] + turned[j, i]) / 2 + (noise[i] if i == j else 0.0)
    return forecasts, variances, states, covariance


@kernel(error_model="numpy")
def _evidence(
    gram: Array, included: Array, precision: float, freedom: float, order: Array, root: Array
) -> tuple[float, int]:
    """The log evidence for the included controls, and their count. ``root`` gets the Cholesky factor, outcome last."""
    count = 0
    for j in range(len(included)):
        order[count] = j
        count += included[j]
    order[count] = len(included)
    total = 0.5 * count * np.log(precision)
    for i in range(count + 1):
        for j in range(i + 1):
            left = gram[order[i], order[j]] + (precision if i == j and i < count else 0.0)
            for k in range(j):
                left -= root[i, k] * root[j, k]
            root[i, j] = np.sqrt(max(left, 1e-300)) if i == j else left / root[j, j]
        total -= np.log(root[i, i]) * (freedom if i == count else 1.0)
    return total, count


@kernel(error_model="numpy")
def gibbs(
    grams: Array,
    log_priors: Array,
    log_odds: float,
    precision: float,
    freedom: float,
    gumbels: Array,
    normals: Array,
    chis: Array,
) -> tuple[Array, Array, Array]:
    """Draw in turn each control's inclusion, the state variances (a line of ``grams``), the noise and the slopes.

    Each line of ``gumbels``, ``normals`` and ``chis`` is one sweep's randomness.
    """
    n_sweeps, n_controls = normals.shape
    included, order, root = (
        np.zeros(n_controls, np.int64),
        np.empty(n_controls + 1, np.int64),
        np.empty(grams.shape[1:]),
    )
    choices, noises, slopes = np.empty(n_sweeps, np.int64), np.empty(n_sweeps), np.zeros((n_sweeps, n_controls))
    choice, merits, stale = 0, np.empty(len(grams)), True
    for sweep in range(n_sweeps):
        current = _evidence(grams[choice], included, precision, freedom, order, root)[0]
        for j in range(n_controls):
            included[j] = 1 - included[j]
            flipped = _evidence(grams[choice], included, precision, freedom, order, root)[0]
            if flipped + (2 * included[j] - 1) * log_odds + gumbels[sweep, 2 * j] > current + gumbels[sweep, 2 * j + 1]:
                current, stale = flipped, True
            else:
                included[j] = 1 - included[j]
        best = -np.inf
        for line in range(len(grams)):
            # Most sweeps change no inclusion, and leave these as they were.
            if stale:
                merits[line] = _evidence(grams[line], included, precision, freedom, order, root)[0] + log_priors[line]
            if merits[line] + gumbels[sweep, 2 * n_controls + line] > best:
                choice, best = line, merits[line] + gumbels[sweep, 2 * n_controls + line]
        stale = False
        count = _evidence(grams[choice], included, precision, freedom, order, root)[1]
        choices[sweep], noises[sweep] = choice, root[count, count] / np.sqrt(chis[sweep])
        for i in range(count - 1, -1, -1):
            pull = root[count, i] + noises[sweep] * normals[sweep, i]
            for k in range(i + 1, count):
                pull -= root[k, i] * slopes[sweep, order[k]]
            slopes[sweep, order[i]] = pull / root[i, i]
    return choices, noises, slopes
