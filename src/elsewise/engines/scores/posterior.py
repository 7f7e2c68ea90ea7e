"""Effects, intervals and averages from posterior draws of the outcome surface."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import numpy as np
import pandas as pd

from elsewise.core.arrays import Array
from elsewise.core.errors import SettingError
from elsewise.core.fit import Contrasts, OutcomeFit
from elsewise.core.results import Contrast, Measure, RowEffects
from elsewise.core.sample import Sample, Schema
from elsewise.core.storage import Stored
from elsewise.core.threads import parallel_map, progress, thread_limit
from elsewise.engines.learners.crossfit import Model
from elsewise.engines.learners.features import Features
from elsewise.engines.learners.nuisances import Nuisances
from elsewise.engines.scores import overlap
from elsewise.engines.scores.doubly_robust import outcomes_around
from elsewise.engines.scores.solver import as_estimate

UNCERTAINTY = "posterior, with a Bayesian bootstrap of the rows"
# Under more treatments than this, a block has fewer rows.
ROWS_PER_BLOCK, TREATMENTS_PER_BLOCK = 512, 4
BLOCKS_PER_ROUND = 32
Result = TypeVar("Result")


class Surface(Protocol):
    def draw(self, x: Array, treatments: Sequence[Array | int], levels: bool = True) -> Array:
        """Expected outcomes by treatment, draw and row. Without ``levels``, only their differences need be right."""


def in_blocks(
    work: Callable[[slice], Result], n_rows: int, label: str | None = "Predicting", n_treatments: int = 1
) -> list[Result]:
    """Draws for all rows at once would not fit in memory, least of all under many treatments."""
    size = _block_size(n_treatments)
    return parallel_map(lambda start: work(slice(start, start + size)), range(0, n_rows, size), label)


def _in_rounds(work: Callable[[slice], Result], n_rows: int, n_treatments: int) -> Iterator[Result]:
    """`in_blocks`, a few at a time, for results that are added up and would be too large to keep."""
    size = _block_size(n_treatments)
    blocks = [slice(start, start + size) for start in range(0, n_rows, size)]
    for first in progress(range(0, len(blocks), BLOCKS_PER_ROUND), "Predicting"):
        yield from parallel_map(work, blocks[first : first + BLOCKS_PER_ROUND])


def _block_size(n_treatments: int) -> int:
    return max(ROWS_PER_BLOCK * TREATMENTS_PER_BLOCK // max(n_treatments, TREATMENTS_PER_BLOCK), 1)


@dataclass(frozen=True)
class DoseWindow(Stored):
    """A row's slope is taken across its likely doses: ``reach`` either side of the expected one, within ``limits``."""

    mean: Model
    reach: float
    limits: tuple[float, float]

    def ends(self, x: Array) -> list[Array]:
        middle = self.mean.predict(x).clip(self.limits[0] + self.reach, self.limits[1] - self.reach)
        return [middle - self.reach, middle + self.reach]


@dataclass(frozen=True)
class Projection(Stored):
    """Each draw's effects regressed on smooth terms of the modifiers: ``coefficients`` by contrast, draw and term."""

    features: Features | None
    coefficients: Array

    def terms(self, modifiers: Array) -> Array:
        features = self.features
        return features.terms(features.table(modifiers))[0].astype(float) if features else np.ones((len(modifiers), 1))


@dataclass(frozen=True)
class Posterior(Stored):
    """Draws of each row's effects. They are projected where only some covariates are modifiers."""

    surface: Surface
    schema: Schema
    window: DoseWindow | None = None
    projection: Projection | None = None

    def effects(self, x: Array) -> Array:
        """By contrast, draw and row."""
        if self.projection:
            return self.projection.coefficients @ self.projection.terms(self.schema.modifier_columns(x)).T
        drawn = self.outcomes(x, levels=False)
        return drawn[1:] - drawn[:1]

    def outcomes(self, x: Array, levels: bool = True) -> Array:
        """By arm, draw and row. For a dose, the two ends of the window, scaled to differ by the slope."""
        if self.window:
            return self.surface.draw(x, self.window.ends(x), levels) / (2 * self.window.reach)
        return self.surface.draw(x, range(len(self.schema.treatment.arms)), levels)

    def row_effects(self, x: Array) -> RowEffects:
        return self.joined(self.by_block(lambda block: _summarise(self.effects(block)), x))

    def by_block(self, work: Callable[[Array], Array], x: Array) -> list[Array]:
        return in_blocks(lambda block: work(x[block]), len(x), n_treatments=len(self.schema.treatment.arms))

    def joined(self, summaries: Sequence[Array]) -> RowEffects:
        limit = self.schema.largest_effect
        return RowEffects(*np.concatenate(summaries, axis=1).clip(-limit, limit))


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class PosteriorFit(OutcomeFit):
    """A fitted Bayesian model of the outcome. ``averages`` holds each contrast's draws over the sample's own rows."""

    posterior: Posterior
    averages: Array

    def predict_encoded(self, x: Array) -> RowEffects:
        return self.posterior.row_effects(x)

    def outcomes_encoded(self, x: Array) -> Array:
        means = np.concatenate(self.posterior.by_block(lambda block: self.posterior.outcomes(block).mean(axis=1).T, x))
        if not self.posterior.projection:
            return means
        even = np.full(means.shape, 1 / means.shape[1])
        return outcomes_around(means.mean(axis=1), even, self.predict_encoded(x).effect, self.schema.binary)

    def response(self, doses: Any, rows: Any = None) -> pd.DataFrame:
        """The mean outcome of ``rows`` (default: the training rows) at each dose, with its 95% interval."""
        name, window = self.schema.treatment.name, self.posterior.window
        if window is None:
            raise SettingError(f"{name!r} has arms, so there is no curve of doses. Use outcomes().")
        low, high = window.limits
        grid = pd.to_numeric(np.ravel(doses), errors="coerce").astype(float)
        if not len(grid) or not ((low <= grid) & (grid <= high)).all():
            raise SettingError(f"doses must be numbers within those seen in {name!r}, {low:g} to {high:g}.")
        x = self.training_sample("response() without rows").x if rows is None else self.schema.encoder.encode(rows).x
        if not len(x):
            raise SettingError("rows is empty, so there is nothing to average over. Give some rows, or leave it out.")
        with thread_limit(self.origin.settings.get("n_jobs")):
            surface = self.posterior.surface
            sums = _in_rounds(lambda block: surface.draw(x[block], list(grid)).sum(axis=2), len(x), len(grid))
            totals = np.asarray(sum(sums))
        value, lows, highs = _summarise(totals[:, :, None] / len(x))[:, 0]
        return pd.DataFrame({"dose": grid, "value": value, "low": lows, "high": highs})


def posterior_fit_fields(nuisances: Nuisances, surface: Surface, estimand: str) -> dict[str, Any]:
    """The fields of a `PosteriorFit`, from one pass over the sample."""
    sample, (rule, supported) = nuisances.sample, overlap.support(nuisances)
    schema, populations = sample.schema, _populations(nuisances, estimand)
    posterior = Posterior(surface, schema, None if sample.n_arms else _dose_window(nuisances))
    basis = _basis(nuisances) if len(schema.modifiers) < sample.x.shape[1] else None

    def visit(block: slice) -> tuple[Array, ...]:
        drawn, members = posterior.outcomes(sample.x[block], levels=False), populations[:, None, block]
        effects = drawn[1:] - drawn[:1]
        # The rows are a sample too. Reweighting them afresh for each draw carries that into the interval.
        shaken = members * np.random.default_rng([nuisances.random_state, block.start]).exponential(
            size=drawn.shape[1:]
        )
        totals = [members * effects, shaken * drawn[1:], shaken * drawn[:1], shaken, members * drawn[:1]]
        moments = effects @ basis.terms(schema.modifier_columns(sample.x[block])) if basis else np.zeros(0)
        return _summarise(effects), np.sum(totals, axis=3), moments

    summaries, totals, moments = [], np.zeros(()), np.zeros(())
    for summary, total, moment in _in_rounds(visit, len(sample), sample.n_arms):
        summaries.append(summary)
        totals, moments = totals + total, moments + moment
    effects, treated, control, mass, untreated = totals
    training, size = posterior.joined(summaries), populations.sum(axis=1, keepdims=True)
    if basis:
        terms = basis.terms(sample.modifiers())
        coefficients = moments @ np.linalg.pinv(terms.T @ terms + np.diag(np.arange(terms.shape[1]) > 0))
        posterior = Posterior(surface, schema, posterior.window, Projection(basis.features, coefficients))
        training = posterior.row_effects(sample.x)
    means = np.stack([untreated + effects, untreated]).mean(axis=2) / size.T
    return {
        "contrasts": _contrasts(nuisances, estimand, supported, means, np.stack([treated, control]) / mass),
        "support": rule,
        "training": training,
        "training_supported": supported,
        "posterior": posterior,
        "averages": effects / size,
    }


def _contrasts(nuisances: Nuisances, estimand: str, supported: Array, means: Array, draws: Array) -> Contrasts:
    """``means`` and ``draws`` are indexed first by treated or control, and then by contrast."""
    sample, contrasts = nuisances.sample, {}
    for arm in range(1, means.shape[1] + 1):
        common, refusal = None, None
        if sample.n_arms:
            common, refusal = overlap.assess(sample, nuisances.propensity().values, arm, estimand)
        elif (share := 1 - supported.mean()) > overlap.MOST_UNSUPPORTED:
            refusal = f"The dose hardly varies among like rows for {share:.0%} of the rows. Restrict the table."
        # The mean goes first, so that one formula gives a value and its draws.
        treated, control = np.column_stack([means[:, arm - 1], draws[:, arm - 1]])
        estimate = as_estimate(_measure(treated - control, 0), sample, arm, estimand, UNCERTAINTY)
        risks = _risks(treated, control, sample) if sample.schema.binary and sample.n_arms else {}
        contrasts[arm] = (
            Contrast(None, {}, None, common, refusal) if refusal else Contrast(estimate, risks, None, common)
        )
    return contrasts


def _risks(treated: Array, control: Array, sample: Sample) -> dict[str, Measure]:
    treated, control = np.clip([treated, control], 0.5 / len(sample), 1 - 0.5 / len(sample))
    return {
        "risk_treated": _measure(treated),
        "risk_control": _measure(control),
        "risk_ratio": _measure(treated / control, 1),
        "odds_ratio": _measure(treated / control * (1 - control) / (1 - treated), 1),
    }


def _measure(values: Array, null: float | None = None) -> Measure:
    """A value followed by its draws. The p-value is twice the posterior chance of the less likely side of ``null``."""
    value, draws = float(values[0]), values[1:]
    low, high = np.quantile(draws, [0.025, 0.975]).tolist()
    rarer = None if null is None else min(np.sum(draws <= null), np.sum(draws >= null))
    p_value = None if rarer is None else float(min(2 * (rarer + 1) / (len(draws) + 1), 1))
    return Measure(value, float(draws.std(ddof=1)), (min(low, value), max(high, value)), p_value)


def _summarise(draws: Array) -> Array:
    """The mean and the 95% bounds, each by row and contrast."""
    mean, ordered = draws.mean(axis=1), np.sort(draws, axis=1)
    tail = max(round(0.025 * (draws.shape[1] + 1)) - 1, 0)
    return np.stack([mean.T, np.minimum(ordered[:, tail], mean).T, np.maximum(ordered[:, -1 - tail], mean).T])


def _populations(nuisances: Nuisances, estimand: str) -> Array:
    """How much each row counts in each contrast's average."""
    sample = nuisances.sample
    if not sample.n_arms:
        if estimand != "ate":
            raise SettingError(f"{sample.schema.treatment.name!r} is a dose, so no group is treated. Use 'ate'.")
        return np.ones((1, len(sample)))
    propensity = nuisances.propensity().values
    return np.array([overlap.membership(sample.t, propensity, arm, estimand) for arm in range(1, sample.n_arms)])


def _dose_window(nuisances: Nuisances) -> DoseWindow:
    doses, expected = nuisances.sample.t, nuisances.mean_dose()
    reach = min(np.std(doses - expected.values), np.ptp(doses) / 2)
    return DoseWindow(expected.model, float(reach), (float(doses.min()), float(doses.max())))


def _basis(nuisances: Nuisances) -> Projection:
    sample = nuisances.sample
    encoder = sample.schema.modifier_encoder
    learned = encoder.columns and Features.learn(
        sample.modifiers(), encoder, sample.y, sample.w, nuisances.folds, False
    )
    return Projection(learned[0] if learned else None, np.zeros(0))
