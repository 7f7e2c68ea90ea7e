"""The one cross-fitter: each row is predicted by a model that saw neither it nor its cluster."""

import inspect
import warnings
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from elsewise.core.arrays import Array
from elsewise.core.encoding import Encoder
from elsewise.core.errors import FitError, SettingError
from elsewise.core.storage import Stored
from elsewise.engines.learners.blend import fit_blend, target_scale


class Model(Protocol):
    def predict(self, x: Array, folds: Array | None = None) -> Array:
        """Means or probabilities for encoded rows: averaged over the folds' models, or out of fold given ``folds``."""


@dataclass(frozen=True)
class Constant(Stored):
    value: float

    def predict(self, x: Array, folds: Array | None = None) -> Array:
        return np.full(len(x), self.value)


@dataclass(frozen=True)
class UserModels(Stored):
    """A user's scikit-learn learner, fitted once per fold. ``scale`` is the (centre, spread) of its target."""

    encoder: Encoder
    fitted: tuple[Any, ...]
    binary: bool
    scale: tuple[float, float]

    def predict(self, x: Array, folds: Array | None = None) -> Array:
        design = self.encoder.design(x)
        predictions = np.zeros(len(x))
        for k, model in enumerate(self.fitted):
            rows = np.ones(len(x), bool) if folds is None else folds == k
            if rows.any():
                predictions[rows] += self._predict_one(model, design[rows]) / (len(self.fitted) if folds is None else 1)
        if not np.isfinite(predictions).all():
            raise FitError(f"{type(self.fitted[0]).__name__} predicted NaN or infinity. Change its settings.")
        return predictions.clip(0, 1) if self.binary else self.scale[0] + self.scale[1] * predictions

    def _predict_one(self, model: Any, design: Array) -> Array:
        return model.predict_proba(design)[:, 1] if hasattr(model, "predict_proba") else np.ravel(model.predict(design))


def check_learner(name: str, learner: Any) -> None:
    if learner is not None and (
        isinstance(learner, type) or not (hasattr(learner, "fit") and hasattr(learner, "predict"))
    ):
        raise SettingError(f"{name} must be a scikit-learn learner, such as LogisticRegression(), not {learner!r}.")


def cross_fit(
    x: Array,
    encoder: Encoder,
    y: Array,
    w: Array,
    folds: Array,
    *,
    binary: bool = False,
    learner: Any = None,
    random_state: int = 0,
    cluster: Array | None = None,
) -> tuple[Model, Array]:
    """Regress ``y`` on ``x``, and return the model with its out-of-fold predictions.

    Rows of weight 0 are predicted but not learned from, and their ``y`` may be NaN. ``learner=None`` is the default
    blend. A user's learner gets standardised covariates and target, so that units change nothing.
    """
    y = np.where(w > 0, y, 0.0)
    if not encoder.columns or not np.ptp(y[w > 0]):
        constant = Constant(float(w @ y / w.sum()))
        return constant, constant.predict(x)
    if learner is None:
        return fit_blend(x, encoder, y, w, folds, binary, random_state, _design_effect(y, w, cluster))
    design = encoder.design(x)
    centre, spread = target_scale(y, w, binary)
    target = (y - centre) / spread
    trains = [(w > 0) & (folds != k) for k in range(folds.max() + 1)]
    fitted = tuple(fit_learner(learner, design[rows], target[rows], w[rows], binary, random_state) for rows in trains)
    model = UserModels(encoder, fitted, binary, (centre, spread))
    return model, model.predict(x, folds)


def _design_effect(y: Array, w: Array, cluster: Array | None) -> float:
    """How much clustering inflates the variance of the target's mean. Unheeded, models learn each cluster's noise."""
    if cluster is None:
        return 1.0
    departures = w * (y - w @ y / w.sum())
    return max(float(np.sum(np.bincount(cluster, departures) ** 2) / (departures @ departures)), 1.0)


def seeded_copy(learner: Any, random_state: int) -> Any:
    """An unfitted copy of a scikit-learn object, with a seed wherever its owner set none."""
    from sklearn.base import clone

    unseeded = [key for key, value in learner.get_params().items() if key.endswith("random_state") and value is None]
    return clone(learner).set_params(**dict.fromkeys(unseeded, random_state))


def fit_learner(learner: Any, design: Array, y: Array, w: Array, binary: bool, random_state: int) -> Any:
    """Fit a seeded copy of a user's learner. One that reports failing to converge is an error."""
    from sklearn.base import is_classifier
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.pipeline import Pipeline

    name, model = type(learner).__name__, seeded_copy(learner, random_state)
    if is_classifier(model) and not (binary and hasattr(model, "predict_proba")):
        raise SettingError(
            f"{name} does not suit this target. Give a {'learner with predict_proba' if binary else 'regressor'}."
        )
    prefix, last = (f"{model.steps[-1][0]}__", model.steps[-1][1]) if isinstance(model, Pipeline) else ("", model)
    weighting = {f"{prefix}sample_weight": w / w.mean()} if np.ptp(w) > 1e-12 * w.max() else {}
    if weighting and "sample_weight" not in inspect.signature(last.fit).parameters:
        raise SettingError(f"{name} takes no sample_weight, and these rows are weighted. Choose a learner that does.")
    with warnings.catch_warnings():
        warnings.simplefilter("error", ConvergenceWarning)
        try:
            return model.fit(design, y.astype(int) if is_classifier(model) else y, **weighting)
        except ConvergenceWarning as warning:
            raise FitError(f"{name} did not converge. Raise its max_iter, or regularise it more.") from warning
