"""Posterior draws of how a series would have gone on, from its past and its controls."""

from dataclasses import dataclass
from itertools import product

import numpy as np

from elsewise.core.arrays import Array
from elsewise.engines.compiled import announce_compilation
from elsewise.estimators.time.state_space import gibbs, kalman_filter, step_states

# Each component's step, in units of the noise's standard deviation, takes one of these values. Half of the prior is on
# the first, which keeps the component fixed.
LEVEL_STEPS = (0.0, *np.geomspace(0.02, 20, 16))
SLOPE_STEPS = (0.0, 0.001, 0.004, 0.016, 0.06, 0.25)
SEASON_STEPS = (0.0, 0.05, 0.3)
EXPECTED_CONTROLS = 3


@dataclass(frozen=True)
class Forecast:
    """``paths`` has a line per draw. ``fitted`` and ``fitted_sd`` describe the one-step forecasts of the past."""

    paths: Array
    fitted: Array
    fitted_sd: Array
    slopes: Array


def forecast(y: Array, x: Array, trend: bool, seasons: int, n_draws: int, rng: np.random.Generator) -> Forecast:
    """``y`` holds only the past, and ``x`` the controls over the past and the future."""
    n, seen, size = len(y), ~np.isnan(y), trend + seasons
    centre, spread, scales = y[seen].mean(), y[seen].std(), np.where(x[:n].std(axis=0) > 0, x[:n].std(axis=0), 1)
    controls = (x - x[:n].mean(axis=0)) / scales
    series = np.ascontiguousarray(np.column_stack([controls[:n], (y - centre) / spread]))
    # The priors are in units of the noise, so they must widen where good controls leave little of it.
    precision = _rough_noise(series[seen])
    noises, log_priors = _variance_grid(trend, seasons)
    announce_compilation(gibbs)
    grams, ends, roots = [], [], []
    for line, noise in enumerate(noises):
        forecasts, variances, end, covariance = kalman_filter(series, noise, int(trend), 100 / precision)
        surprises = (series - forecasts)[seen] / np.sqrt(variances[seen, None])
        log_priors[line] -= 0.5 * np.log(variances[seen]).sum()
        sizes, directions = np.linalg.eigh(covariance)
        grams.append(surprises.T @ surprises)
        ends.append(end)
        roots.append(directions * np.sqrt(sizes.clip(0)))
    n_sweeps, n_controls, freedom = n_draws + max(n_draws // 10, 100), x.shape[1], float(seen.sum() - size)
    chance = min(EXPECTED_CONTROLS / max(n_controls, 1), 0.5)
    randomness = (
        -np.log(rng.standard_exponential((n_sweeps, 2 * n_controls + len(noises)))),
        rng.standard_normal((n_sweeps, n_controls)),
        rng.chisquare(freedom, n_sweeps),
    )
    drawn = gibbs(np.array(grams), log_priors, np.log(chance / (1 - chance)), precision, freedom, *randomness)
    choices, sds, slopes = (part[-n_draws:] for part in drawn)
    mix, states = np.column_stack([-slopes, np.ones(n_draws)]), np.empty((size, n_draws))
    for line in np.unique(choices):
        own = choices == line
        states[:, own] = ends[line] @ mix[own].T + sds[own] * (roots[line] @ rng.standard_normal((size, own.sum())))
    paths = slopes @ controls[n:].T + sds[:, None] * rng.standard_normal((n_draws, len(x) - n))
    moving = min(size, 2 + trend)
    steps = (sds * np.sqrt(noises[choices, :moving].T)).ravel()
    # Drawing the shocks is most of the work, and many draws' states stand still.
    shocked = np.flatnonzero(steps)
    for period in range(paths.shape[1]):
        paths[:, period] += states[0] + (states[1 + trend] if seasons > 1 else 0)
        step_states(states, int(trend))
        states.ravel()[shocked] += steps[shocked] * rng.standard_normal(len(shocked))
    usual = np.bincount(choices).argmax()
    forecasts, variances = kalman_filter(series, noises[usual], int(trend), 100 / precision)[:2]
    fitted = forecasts @ mix.mean(axis=0) + controls[:n] @ slopes.mean(axis=0)
    # Until the filter has seen a value for each state, its forecasts mean nothing.
    fitted[variances > 10 * np.median(variances)] = np.nan
    fitted_sd = spread * sds[choices == usual].mean() * np.sqrt(variances)
    return Forecast(centre + spread * paths, centre + spread * fitted, fitted_sd, slopes * spread / scales)


def _rough_noise(series: Array) -> float:
    residuals = series[:, -1] - series[:, :-1] @ np.linalg.lstsq(series[:, :-1], series[:, -1], rcond=1e-6)[0]
    return float(np.clip(residuals.var(), 1e-8 if 2 * series.shape[1] < len(series) else 1e-2, 1))


def _variance_grid(trend: bool, seasons: int) -> tuple[Array, Array]:
    """Each combination of the states' variances, and its log prior."""
    axes = [LEVEL_STEPS, *[SLOPE_STEPS] * trend, *[SEASON_STEPS] * (seasons > 1)]
    steps = np.array(list(product(*axes)))
    log_priors = np.where(steps > 0, -np.log([len(axis) - 1 for axis in axes]), 0).sum(axis=1)
    return np.pad(steps**2, ((0, 0), (0, max(seasons - 2, 0)))), log_priors
