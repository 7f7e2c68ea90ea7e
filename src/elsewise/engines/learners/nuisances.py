"""The models that most estimators need on the way to an effect, each fitted once per sample and shared."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeVar

import numpy as np

from elsewise.core.arrays import Array
from elsewise.core.encoding import Column, Encoder
from elsewise.core.errors import require_count
from elsewise.core.estimator import Estimator, FitType
from elsewise.core.sample import Sample
from elsewise.core.storage import Stored
from elsewise.core.threads import progress
from elsewise.engines.learners.crossfit import Constant, Model, check_learner, cross_fit
from elsewise.engines.learners.folds import assign_folds

# An arm with more rows than this gains nothing from the other arms' rows; one with fewer than the second cannot do
# without them.
MOST_ROWS_POOLED = 5_000
FEWEST_ROWS_ALONE = 30
ModelType = TypeVar("ModelType")


@dataclass(frozen=True)
class Fitted(Generic[ModelType]):
    """A model for new rows, and the out-of-fold ``values`` of the sample's own."""

    model: ModelType
    values: Array


@dataclass(frozen=True)
class PropensityModel(Stored):
    """One model for two arms; otherwise one per arm against the rest."""

    models: tuple[Model, ...]

    def predict(self, x: Array, folds: Array | None = None) -> Array:
        return as_probabilities([model.predict(x, folds) for model in self.models])


@dataclass(frozen=True)
class OutcomeModel(Stored):
    """For each arm, a share ``pooling`` of a model of all arms and the rest from a model of that arm alone.

    ``offsets`` maps each wide category's position to what each fold's models leave unexplained of each level. They are
    added out of fold only: they make a prediction noisier, but unbiased for its level.
    """

    pooled: Model | None
    alone: tuple[Model | None, ...]
    pooling: tuple[float, ...]
    scale: tuple[float, float]
    offsets: dict[int, Array] = field(default_factory=dict)

    def predict(self, x: Array, folds: Array | None = None) -> Array:
        columns = np.zeros((len(x), len(self.alone)))
        for arm, (alone, share) in enumerate(zip(self.alone, self.pooling, strict=True)):
            if self.pooled is not None and share:
                columns[:, arm] += share * self.pooled.predict(_beside(x, arm), folds)
            if alone is not None:
                columns[:, arm] += (1 - share) * alone.predict(x, folds)
        outcomes = self.scale[0] + self.scale[1] * columns
        return outcomes if folds is None else outcomes + self.level_offsets(x, folds)

    def level_offsets(self, x: Array, folds: Array) -> Array:
        shifts = (table[folds, x[:, j].astype(int)] for j, table in self.offsets.items())
        return sum(shifts, np.zeros(len(x)))[:, None]


@dataclass(frozen=True)
class Nuisances:
    """Cross-fitted models of one sample. Those from the default learner are remembered on the sample."""

    sample: Sample
    random_state: int = 0
    n_folds: int | None = None
    outcome_model: Any = None
    propensity_model: Any = None
    _own: dict[str, Any] = field(default_factory=dict, init=False, repr=False)

    @property
    def folds(self) -> Array:
        return self._once("folds", None, lambda: assign_folds(self.sample, self.n_folds, self.random_state))

    def use_folds(self, folds: Array) -> "Nuisances":
        """Fix the folds of every model of this sample and seed, before any is fitted."""
        self._once("folds", None, lambda: folds)
        return self

    def propensity(self) -> Fitted[PropensityModel]:
        """The chance of each arm, in a column per code."""
        return self._once("propensity", self.propensity_model, self._fit_propensity)

    def outcomes(self) -> Fitted[OutcomeModel]:
        """The expected outcome under each arm, in a column per code."""
        return self._once("outcomes", self.outcome_model, self._fit_outcomes)

    def mean_outcome(self) -> Fitted[Model]:
        """The expected outcome given the covariates alone."""
        sample = self.sample
        return self._once(
            "mean outcome",
            self.outcome_model,
            lambda: self.regress(sample.y, sample.observed, sample.schema.binary, self.outcome_model),
        )

    def mean_dose(self) -> Fitted[Model]:
        return self._once(
            "dose", self.propensity_model, lambda: self.regress(self.sample.t, learner=self.propensity_model)
        )

    def dose_variance(self) -> Fitted[Model]:
        """The variance of the dose given the covariates."""
        return self._once(
            "dose variance", self.propensity_model, lambda: self.regress((self.sample.t - self.mean_dose().values) ** 2)
        )

    def retention(self) -> Array:
        """Each row's chance of having an outcome, given its covariates and arm."""
        return self.retention_fit().values

    def retention_fit(self) -> Fitted[Model]:
        """Its model takes the arm as a last column."""
        seen = self.sample.observed
        if seen.all():
            return Fitted(Constant(1.0), np.ones(len(seen)))
        return self._once("retention", None, lambda: self.regress(seen, binary=True, with_arm=True))

    def regress(
        self, y: Array, rows: Array | bool = True, binary: bool = False, learner: Any = None, *, with_arm: bool = False
    ) -> Fitted[Model]:
        """Cross-fit any target on the covariates, learning from the masked ``rows`` and predicting all."""
        sample, encoder = self.sample, self.sample.schema.encoder
        if with_arm:
            encoder = Encoder((*encoder.columns, Column("arm", tuple(range(sample.n_arms)))))
        x = _beside(sample.x, sample.t) if with_arm else sample.x
        options = {
            "learner": learner,
            "random_state": self.random_state,
            "cluster": sample.cluster if sample.clustered else None,
        }
        return Fitted(*cross_fit(x, encoder, y, sample.w * rows, self.folds, binary=binary, **options))

    def _once(self, what: str, learner: Any, compute: Callable[[], Any]) -> Any:
        if learner is None:
            return self.sample.remember((what, self.n_folds, self.random_state), compute)
        # A user's learner can be changed in place, so its results must not outlive this object.
        return self._own[what] if what in self._own else self._own.setdefault(what, compute())

    def _fit_propensity(self) -> Fitted[PropensityModel]:
        arms = range(self.sample.n_arms == 2, self.sample.n_arms)
        fits = [
            self.regress(self.sample.t == arm, binary=True, learner=self.propensity_model)
            for arm in progress(arms, "Modelling treatment")
        ]
        return Fitted(PropensityModel(tuple(fit.model for fit in fits)), as_probabilities([fit.values for fit in fits]))

    def _fit_outcomes(self) -> Fitted[OutcomeModel]:
        sample, seen = self.sample, self.sample.observed
        low, span = float(np.nanmin(sample.y)), float(np.ptp(sample.y[seen]))
        y = (sample.y - low) / span
        binary = bool(np.isin(y[seen], (0, 1)).all())
        by_default = self.outcome_model is None and bool(sample.schema.encoder.columns)
        pool = by_default and np.bincount(sample.t[seen]).min() <= MOST_ROWS_POOLED
        pooled = self.regress(y, seen, binary, with_arm=True).model if pool else None
        values = np.empty((len(sample), sample.n_arms))
        models: list[Model | None] = []
        shares = []
        for arm in progress(range(sample.n_arms), "Modelling outcomes"):
            rows, share, model = seen & (sample.t == arm), float(pool), None
            if pooled is None or rows.sum() >= FEWEST_ROWS_ALONE:
                alone = self.regress(y, rows, binary, self.outcome_model)
                values[:, arm], model = alone.values, alone.model
            if pooled is not None:
                together = pooled.predict(_beside(sample.x, arm), self.folds)
                if model is not None:
                    share = _best_share(y[rows], together[rows], values[rows, arm], sample.w[rows])
                values[:, arm] = together if model is None else share * together + (1 - share) * values[:, arm]
            models.append(model)
            shares.append(share)
        shrunken = OutcomeModel(pooled, tuple(models), tuple(shares), (low, span))
        whole = replace(shrunken, offsets=self._level_offsets(shrunken))
        return Fitted(whole, low + span * values + whole.level_offsets(sample.x, self.folds))

    def _level_offsets(self, model: OutcomeModel) -> dict[int, Array]:
        """Models shrink a level with few rows. If both of them did, the rest of its confounding would stay."""
        sample, n_folds = self.sample, self.folds.max() + 1
        sizes = sample.schema.encoder.wide_categories
        offsets = {j: np.zeros((n_folds, size)) for j, size in sizes.items()}
        for fold in range(n_folds if offsets else 0):
            rows = np.flatnonzero(sample.observed & (self.folds != fold))
            if not len(rows):
                continue
            x, w = sample.x[rows], sample.w[rows]
            left = sample.y[rows] - model.predict(x, np.full(len(rows), fold))[np.arange(len(rows)), sample.t[rows]]
            for j, table in offsets.items():
                level = x[:, j].astype(int)
                table[fold] = np.bincount(level, w * left, sizes[j]) / np.bincount(level, w, sizes[j]).clip(1e-300)
                left -= table[fold, level]
        return offsets


@dataclass(frozen=True, kw_only=True)
class CrossFittedEstimator(Estimator[FitType]):
    """An estimator that rests on cross-fitted models of the treatment and the outcome."""

    outcome_model: Any = None
    propensity_model: Any = None
    folds: int | None = None

    def __post_init__(self) -> None:
        check_learner("outcome_model", self.outcome_model)
        check_learner("propensity_model", self.propensity_model)
        if self.folds is not None:
            require_count("folds", self.folds, 2)
        super().__post_init__()

    def nuisances(self, sample: Sample) -> Nuisances:
        return Nuisances(sample, self.random_state, self.folds, self.outcome_model, self.propensity_model)


def _beside(x: Array, arm: Array | int) -> Array:
    return np.column_stack([x, np.broadcast_to(arm, len(x))])


def as_probabilities(columns: list[Array]) -> Array:
    chances = np.column_stack([1 - columns[0], columns[0]] if len(columns) == 1 else columns).clip(1e-12, 1)
    return chances / chances.sum(axis=1, keepdims=True)


def _best_share(y: Array, first: Array, second: Array, w: Array) -> float:
    gap = first - second
    return float(np.clip((w * gap) @ (y - second) / (w @ gap**2 + 1e-12), 0, 1))
