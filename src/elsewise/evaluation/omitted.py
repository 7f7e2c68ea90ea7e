"""How strong a hidden confounder would have to be to erase an effect."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import ndtri

from elsewise.core import plots
from elsewise.core.arrays import Array, Label
from elsewise.core.catalogue import find_card
from elsewise.core.encoding import Encoder
from elsewise.core.errors import SettingError, require_between
from elsewise.core.fit import Fit
from elsewise.core.results import Estimate, Measure
from elsewise.core.storage import Stored
from elsewise.core.threads import thread_limit
from elsewise.engines.learners.nuisances import Nuisances
from elsewise.engines.scores import overlap
from elsewise.engines.scores.doubly_robust import design_weights, effect_terms
from elsewise.engines.scores.losses import centred
from elsewise.engines.scores.solver import Solution, solve, weighted_mean
from elsewise.evaluation.projection import Projection

if TYPE_CHECKING:
    from matplotlib.figure import Figure

STRONGEST = 0.999999


@dataclass(frozen=True, repr=False, eq=False)
class Sensitivity(Stored):
    """A confounder's strength is two shares: of the unexplained outcome, and of the variance of the weights.

    The bias is at most ``scale * sqrt(outcome * treatment / (1 - treatment))``. ``covariance`` is that of the estimate
    and the scale. ``benchmarks`` has the same two shares for each measured covariate, and the ``bias`` they imply.
    ``e_value`` is the risk ratio with both treatment and outcome that would explain the estimate away, and
    ``e_value_interval`` the one that would move its interval to no effect.
    """

    value: float
    scale: float
    covariance: Array
    benchmarks: pd.DataFrame
    e_value: float | None
    e_value_interval: float | None

    @property
    def robustness_value(self) -> float:
        """The share that a hidden confounder must explain, of both, to bring the estimate to 0."""
        ratio = (self.value / self.scale) ** 2
        return float(2 * ratio / (np.sqrt(ratio**2 + 4 * ratio) + ratio)) if ratio else 0.0

    @property
    def robustness_value_interval(self) -> float:
        """The share that would make the effect no longer clear, in a one-sided test at 5%."""

        def margin(share: float) -> float:
            found = self.bounds(share, share)
            return found["low"] if self.value > 0 else -found["high"]

        return 0.0 if margin(0) <= 0 else 1.0 if margin(STRONGEST) > 0 else float(brentq(margin, 0, STRONGEST))

    def bounds(self, outcome: float, treatment: float) -> dict[str, float]:
        """Under such a confounder: the ``lowest`` and ``highest`` effect, and their 95% limits ``low`` and ``high``."""
        require_between("outcome", outcome, 0, 1)
        require_between("treatment", treatment, 0, STRONGEST)
        reach, found = _reach(outcome, treatment), {}
        for sign, bound, limit in [(-1, "lowest", "low"), (1, "highest", "high")]:
            loadings = np.array([1, sign * reach])
            found[bound] = float(self.value + sign * reach * self.scale)
            found[limit] = found[bound] + sign * float(ndtri(0.95) * np.sqrt(loadings @ self.covariance @ loadings))
        return found

    def plot(self) -> "Figure":
        """Contours of the effect that would remain, with the strongest measured covariates marked."""
        from matplotlib.ticker import MaxNLocator

        marked = self.benchmarks.head(3)
        limit = min(
            max(1.6 * self.robustness_value, 1.3 * marked[["outcome", "treatment"]].to_numpy().max(initial=0), 0.02),
            0.99,
        )
        treatment, outcome = np.meshgrid(*[np.linspace(0, 1, 60) ** 2 * limit] * 2)
        remaining = self.value - np.sign(self.value) * self.scale * _reach(outcome, treatment)
        figure, axes = plots.new_axes(3.8)
        levels = [
            level
            for level in MaxNLocator(6).tick_values(remaining.min(), remaining.max())
            if abs(level) > 1e-9 * self.scale
        ]
        lines = axes.contour(treatment, outcome, remaining, levels, colors="#b9c0c8", linestyles="solid")
        axes.clabel(lines, colors="#566170")
        if remaining.min() < 0 < remaining.max():
            axes.clabel(axes.contour(treatment, outcome, remaining, [0], colors=plots.ORANGE), fmt={0: "no effect"})
        dots = [
            axes.plot(row.treatment, row.outcome, mark, color=plots.BLUE, clip_on=False)[0]
            for row, mark in zip(marked.itertuples(), "os^", strict=False)
        ]
        if dots:
            figure.legend(
                dots,
                [plots.plain(name, 18) for name in marked.index],
                loc="outside upper right",
                ncols=3,
                frameon=False,
            )
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
        axes.set(xlabel="Confounder's share of who is treated", ylabel="Its share of the outcome")
        return figure

    def in_words(self) -> str:
        text = (
            f"To erase the estimate, a hidden confounder would have to explain {self.robustness_value:.1%} of what "
            "is unexplained in both the treatment and the outcome "
            f"({self.robustness_value_interval:.1%} to make it unclear)."
        )
        for name, row in self.benchmarks.head(1).iterrows():
            text += (
                f" The strongest measured covariate, {name}, explains {row.treatment:.1%} and {row.outcome:.1%}: "
                f"a hidden one like it {'could' if row.bias >= abs(self.value) else 'could not'} erase the estimate."
            )
        return text

    def __repr__(self) -> str:
        return self.in_words()


def sensitivity(fit: Any, arm: Label | None = None) -> Sensitivity:
    """Bound the bias from a confounder that was not measured, for a fit or a study that still has its rows.

    The bounds are those of the doubly robust estimate for the fit's population, placed around the fit's own value.

    Assumptions
    -----------
    They are worst cases, for any number of hidden confounders acting in any form. The benchmarks count a covariate's
    additive part only. The E-value of a continuous outcome rests on the rough rule RR = exp(0.91 d).

    References
    ----------
    Chernozhukov, Cinelli, Newey, Sharma and Syrgkanis (2022), on omitted variable bias. VanderWeele and Ding (2017).

    Examples
    --------
    >>> from elsewise.datasets import nie_wager
    >>> from elsewise.estimators import AIPW
    >>> round(sensitivity(AIPW().fit(nie_wager("C", 2000).data())).robustness_value, 1)
    0.3
    """
    fit = getattr(fit, "fit", fit) if not isinstance(fit, Fit) else fit
    if not isinstance(fit, Fit):
        raise SettingError("sensitivity takes a fit or a study, such as AIPW().fit(data).")
    sample, settings, card = fit.training_sample("sensitivity"), fit.origin.settings, find_card(fit.origin.method)
    if not card.adjusts:
        raise SettingError(
            f"{card.name} does not rest on adjusting for confounders, so these bounds do not apply to it."
        )
    code, estimate = sample.schema.treatment.code(arm), fit.estimate(arm)
    if card.assumes == "randomised":
        sample = sample.with_covariates(sample.x[:, :0], Encoder(()))
    with thread_limit(settings.get("n_jobs")):
        nuisances = Nuisances(
            sample,
            settings["random_state"],
            settings.get("folds"),
            settings.get("outcome_model"),
            settings.get("propensity_model"),
        )
        effect, noise, leverage = _parts(nuisances, code, estimate.estimand)
        benchmarks = Projection.of(nuisances, code).strengths()
    scale = float(np.sqrt(noise.value * leverage.value))
    influences = effect.influence, (noise.influence * leverage.value + leverage.influence * noise.value) / (2 * scale)
    totals = np.array([np.bincount(sample.cluster, influence) for influence in influences])
    benchmarks["bias"] = scale * _reach(benchmarks.outcome, benchmarks.treatment)
    ratio = fit.contrast(arm).risks.get("risk_ratio") or _as_ratio(estimate, float(np.nanstd(sample.y)))
    e_values = (
        _e_values(ratio) if sample.n_arms and (fit.contrast(arm).risks or not sample.schema.binary) else (None, None)
    )
    return Sensitivity(
        estimate.value, scale, totals @ totals.T, benchmarks.sort_values("bias", ascending=False), *e_values
    )


def _reach(outcome: Any, treatment: Any) -> Any:
    return np.sqrt(outcome * treatment / (1 - treatment))


def _parts(nuisances: Nuisances, arm: int, estimand: str) -> tuple[Solution, Solution, Solution]:
    """The effect, the outcome's unexplained variance, and the second moment of the weights."""
    sample = nuisances.sample
    if not sample.n_arms:
        dose, y = centred(nuisances)
        effect = solve(dose[:, 0] * y, dose[:, 0] ** 2, sample.w)
        return (
            effect,
            weighted_mean((y - effect.value * dose[:, 0]) ** 2, sample.w),
            solve(np.ones(len(y)), dose[:, 0] ** 2, sample.w),
        )
    numerator, members = effect_terms(nuisances, arm, estimand)
    residual = sample.y - nuisances.outcomes().values[np.arange(len(sample)), sample.t]
    noise = weighted_mean(residual**2, sample.w * sample.observed * np.isin(sample.t, [0, arm]))
    propensity, size = nuisances.propensity().values, np.average(members, weights=sample.w)
    weights = design_weights(nuisances, arm, estimand)[0] / sample.w / size
    chances = np.maximum(propensity, overlap.propensity_floors(sample))[:, [0, arm]] * nuisances.retention()[
        :, None
    ].clip(0.02)
    expected = members * overlap.population_weight(propensity, arm, estimand) * (1 / chances).sum(axis=1) / size**2
    # The debiased form, unless noisy weights drive it below what it could be.
    debiased, plain = weighted_mean(2 * expected - weights**2, sample.w), weighted_mean(expected, sample.w)
    return solve(numerator, members, sample.w), noise, debiased if debiased.value > plain.value / 2 else plain


def _as_ratio(estimate: Estimate, sd: float) -> Measure:
    value, low, high = np.exp(np.clip(0.91 * np.array([estimate.value, *(estimate.interval or (0, 0))]) / sd, -50, 50))
    return Measure(value, interval=(low, high) if estimate.interval else None)


def _e_values(ratio: Measure) -> tuple[float, float | None]:
    def e_value(risk_ratio: float) -> float:
        larger = max(risk_ratio, 1 / risk_ratio)
        return float(larger + np.sqrt(larger * (larger - 1)))

    return e_value(ratio.value), ratio.interval and e_value(float(np.clip(1, *ratio.interval)))
