"""Differentiated confounder balancing."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.optimize import brentq

from elsewise.core.arrays import Array
from elsewise.core.errors import FitError, require_between
from elsewise.core.fit import WeightedFit
from elsewise.core.sample import Sample
from elsewise.engines.scores.design import DesignEstimator, population
from elsewise.engines.scores.solver import weighted_mean
from elsewise.estimators.weighting.sparse import least_squares, minimise_l1, standardised, standardised_terms

MOST_ROUNDS = 1000
TOLERANCE = 1e-4


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class DCBFit(WeightedFit):
    slopes: dict[str, float]

    def importance(self) -> pd.Series:
        """Each term's confounder weight: the outcome's slope in it, both in standard deviations."""
        return pd.Series(self.slopes, name="importance").sort_values(key=abs, ascending=False)


@dataclass(frozen=True, kw_only=True)
class DCB(DesignEstimator[DCBFit]):
    """Weights under which each term's imbalance counts in proportion to its effect on the outcome.

    It suits many covariates, where balancing them all is impossible or costly. The weights are tuned on the outcomes,
    so there is no valid interval, and terms that do not affect the outcome stay unbalanced.

    Parameters
    ----------
    estimand : {"att", "atc"}, default "att"
    balance : float, default 1
        The price of squared bias against the variance that uneven weights add. 1 minimises their sum.
    terms : str, optional
        As for `EntropyBalancing`.

    Assumptions
    -----------
    The covariates precede treatment and include every confounder, and the outcome is linear in the terms.

    References
    ----------
    Kuang, Cui, Li, Jiang and Yang (2017), KDD.

    Examples
    --------
    Age confounds a true effect of 2.

    >>> import numpy as np, pandas as pd, elsewise as ew
    >>> from elsewise.estimators import DCB
    >>> age, urge, noise = np.random.default_rng(0).normal(size=(3, 1000))
    >>> drug = age + 2 * urge > 1
    >>> frame = pd.DataFrame({"age": age, "drug": drug, "score": 2 * drug + 2 * age + noise})
    >>> data = ew.CausalData(frame, treatment="drug", outcome="score", covariates=["age"])
    >>> round(DCB().fit(data).estimate().value)
    2
    """

    estimand: str = "att"
    balance: float = 1.0

    def _check_settings(self) -> None:
        require_between("balance", self.balance, 1e-6, 1e6)

    def _fit(self, sample: Sample) -> DCBFit:
        (table, names), members = standardised_terms(sample, self.terms), population(sample, 1, self.estimand)
        self._refuse_separation(sample)
        table -= table[~members].mean(axis=0)
        y = standardised(sample.y[~members], sample.w[~members])
        shares, slopes = self._alternate(table[~members], y, table[members].mean(axis=0))
        weights = np.ones(len(sample))
        weights[~members] = shares * members.sum()
        treated, control = (weighted_mean(sample.y, weights * (sample.t == code)) for code in (1, 0))
        return DCBFit(
            origin=self._origin(sample),
            contrasts={1: self._contrast(sample, 1, weights, (treated, control), "")},
            row_weights=weights[:, None],
            slopes=dict(zip(names, slopes.tolist(), strict=True)),
        )

    def _alternate(self, x: Array, y: Array, target: Array) -> tuple[Array, Array]:
        """Minimise ``price (b @ gap)^2 + mean((1 + w) r^2) + spread |w|^2`` and an elastic net, in w and b by turns."""
        n, width = x.shape
        slopes = least_squares(x, y, np.ones(n))
        noise = max(np.sum((y - x @ slopes) ** 2) / (n - width - 1), 1e-4) if n > 2 * width else 1.0
        # Too little weight on w's terms favours rows with small residuals, and too much bends b to close the gap.
        price, spread = self.balance * np.sqrt(n), noise * np.sqrt(n)
        for _ in range(MOST_ROUNDS):
            shares = _best_shares(x @ slopes, float(target @ slopes), (y - x @ slopes) ** 2 / n, price, spread)
            gap, mass = target - shares @ x, (1 + shares) / n
            gram = x.T @ (x * mass[:, None]) + price * np.outer(gap, gap) + noise / n * np.eye(width)
            before, slopes = slopes, _elastic_net(gram, (mass * y) @ x, slopes, np.sqrt(noise) / n)
            if np.abs(slopes - before).max() < TOLERANCE:
                return shares, slopes
        raise FitError("DCB's weights did not settle. Lower balance, or use fewer terms.")


def _elastic_net(gram: Array, pull: Array, start: Array, penalty: float) -> Array:
    return minimise_l1(lambda b: (b @ (gram @ b - 2 * pull), 2 * (gram @ b - pull)), start, np.full(len(pull), penalty))


def _best_shares(predicted: Array, target: float, costs: Array, price: float, spread: float) -> Array:
    """The w on the simplex that minimises ``price (target - w @ predicted)^2 + w @ costs + spread |w|^2``."""

    def given(gap: float) -> Array:
        free = (2 * price * gap * predicted - costs) / (2 * spread)
        levels = (np.cumsum(np.sort(free)[::-1]) - 1) / np.arange(1, len(free) + 1)
        return (free - levels.max()).clip(0)

    reach = abs(target) + np.abs(predicted).max() + 1
    return given(brentq(lambda gap: target - given(gap) @ predicted - gap, -reach, reach, xtol=1e-15, maxiter=500))
