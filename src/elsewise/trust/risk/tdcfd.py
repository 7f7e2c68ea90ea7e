"""`TDCFD`: a risk classifier that learns from each feature's causal contribution instead of its raw value."""

import warnings
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import logit
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier
from sklearn.utils.validation import check_is_fitted

from elsewise.core.arrays import Array
from elsewise.core.checks import is_identifier
from elsewise.core.errors import DataError, listing, require_count
from elsewise.core.roles import Names, as_list
from elsewise.core.threads import parallel_map, thread_limit
from elsewise.engines.learners.crossfit import check_learner, cross_fit, seeded_copy
from elsewise.engines.learners.folds import thin
from elsewise.trust.inputs import content_order, even_folds, learn_encoder, read_features, read_target
from elsewise.trust.risk import curves, pictures
from elsewise.trust.risk.relations import Relations

if TYPE_CHECKING:
    from matplotlib.figure import Figure

N_FOLDS = 3
FEWEST_PER_CLASS = 10
MOST_ROWS = 200_000
MOST_FEATURES = 300
MOST_LEVELS = 100


class TDCFD(ClassifierMixin, BaseEstimator):
    """Task-driven causal feature distillation, for a yes-or-no risk. A reconstruction from the paper's outline.

    A group lasso finds the features that bear on the outcome. An adaptive one models each from the others, and gives
    weights that correct an outcome model into the feature's response curve. A row's attributions are its places on
    those curves, and a small network predicts from them.

    Parameters
    ----------
    categorical : list of str, optional
        Features whose numbers are codes.
    outcome_model, estimator : scikit-learn classifiers, optional
        In place of the model behind the curves, and of the final network.

    Attributes
    ----------
    importance_ : Series
        The mean size of each feature's attribution, largest first.
    best_values_ : DataFrame
        Each feature's ``value`` of least risk, and that ``risk``.
    relations_ : DataFrame
        How strongly each line's feature depends on each column's, among those that bear on the outcome.

    Assumptions
    -----------
    The features precede the outcome and include all common causes of it and each of them, and each can vary while the
    others stay. A curve holds the others fixed, so it is a direct effect. A feature that the outcome causes will look
    like a cause. The risk is that of the second of ``classes_``.

    References
    ----------
    Chu, Hu, Cui, Li and Li (2024), AAAI.

    Examples
    --------
    Debt raises the risk. Spending only goes with debt.

    >>> import numpy as np, pandas as pd
    >>> from elsewise.trust import TDCFD
    >>> debt, whim, luck = np.random.default_rng(0).normal(size=(3, 2000))
    >>> model = TDCFD().fit(pd.DataFrame({"debt": debt, "spending": debt + whim}), debt + luck > 1.5)
    >>> model.importance_.round(1).to_dict()
    {'debt': 0.1, 'spending': 0.0}
    """

    def __init__(
        self,
        *,
        categorical: Names = None,
        outcome_model: Any = None,
        estimator: Any = None,
        random_state: int = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.categorical, self.outcome_model, self.estimator = categorical, outcome_model, estimator
        self.random_state, self.n_jobs = random_state, n_jobs

    def fit(self, X: Any, y: Any) -> "TDCFD":
        require_count("random_state", self.random_state, 0)
        check_learner("outcome_model", self.outcome_model)
        check_learner("estimator", self.estimator)
        x, event = self._read_training(X, y)
        folds = even_folds(event, N_FOLDS, self.random_state)
        with thread_limit(self.n_jobs):
            self._curves = self._fit_curves(x, event, folds)
            # Each row is placed on curves that never saw its outcome, as new rows will be.
            inputs = np.empty(x.shape)
            for k in range(N_FOLDS):
                inputs[folds == k] = self._inputs(x[folds == k], k)
            self.estimator_ = self._fit_classifier(inputs, event.astype(int))
        shares, names = self._attributions(x), pd.Index(self._encoder.names, name="feature")
        self.importance_ = pd.Series(np.abs(shares).mean(axis=0), names).sort_values(ascending=False, kind="stable")
        self._class_means = np.array([shares[event == value].mean(axis=0) for value in (0, 1)])
        self.best_values_ = pd.DataFrame(map(self._best_value, self.importance_.index), self.importance_.index)
        return self

    def predict_proba(self, X: Any) -> Array:
        inputs = self._inputs(self._rows(X).x)
        return self.estimator_.predict_proba(inputs)

    def predict(self, X: Any) -> Array:
        chances = self.predict_proba(X)
        return self.classes_[chances.argmax(axis=1)]

    def attributions(self, X: Any) -> pd.DataFrame:
        """How far each row's value of each feature lies above the average of that feature's curve, in risk."""
        rows = self._rows(X)
        return pd.DataFrame(self._attributions(rows.x), rows.index, self._encoder.names)[self.feature_names_in_]

    def response_curve(self, feature: str) -> pd.DataFrame:
        """The average ``risk`` if every row had each ``value`` of the feature."""
        check_is_fitted(self, "estimator_")
        j = self._encoder.find(str(feature))
        return pd.DataFrame({"value": self._shown(j, self._curves[j].values), "risk": self._curves[j].risk})

    def explain(self, X: Any, k: int = 3) -> pd.DataFrame:
        """Each row's ``k`` largest attributions in size, beside their means among positive and negative cases."""
        require_count("k", k)
        rows = self._rows(X)
        shares = self._attributions(rows.x)
        top = np.argsort(-np.abs(shares), axis=1, kind="stable")[:, :k]
        line, j = np.arange(len(top)).repeat(top.shape[1]), top.ravel()
        cells = {
            "feature": np.array(self._encoder.names)[j],
            "value": self._encoder.decode(rows.x).astype(object).to_numpy()[line, j],
            "attribution": shares[line, j],
            "mean_positive": self._class_means[1, j],
            "mean_negative": self._class_means[0, j],
        }
        return pd.DataFrame(cells, rows.index[line])

    def plot(self, features: Names = None) -> "Figure":
        """Response curves with their best values. Default: those of the six most important features."""
        check_is_fitted(self, "estimator_")
        names = [self._encoder.names[self._encoder.find(str(name))] for name in as_list(features)]
        shown = {name: self.response_curve(name) for name in names or self.importance_.index[:6]}
        return pictures.response_curves(shown, self.best_values_)

    def plot_importance(self) -> "Figure":
        check_is_fitted(self, "estimator_")
        return pictures.importance(self.importance_)

    def plot_explanation(self, row: Any, k: int = 5) -> "Figure":
        if len(self._rows(row).x) != 1:
            raise DataError("plot_explanation draws one row. Pick it out, as in X.iloc[[0]].")
        return pictures.explanation(self.explain(row, k))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class, tags.input_tags.allow_nan, tags.input_tags.categorical = False, True, True
        return tags

    def _read_training(self, X: Any, y: Any) -> tuple[Array, Array]:
        frame = read_features(X)
        classes, event, counts = np.unique(read_target(y, X, len(frame)), return_inverse=True, return_counts=True)
        if len(classes) != 2 or counts.min() < FEWEST_PER_CLASS:
            raise DataError(
                f"y holds {listing(classes.tolist(), 5)}, the rarest in {counts.min():,} rows. It needs two classes, "
                f"each in at least {FEWEST_PER_CLASS}."
            )
        if frame.shape[1] > MOST_FEATURES:
            raise DataError(f"X has {frame.shape[1]:,} features, and the limit is {MOST_FEATURES}. Leave some out.")
        self._encoder, x = learn_encoder(frame, frame.columns, map(str, as_list(self.categorical)))
        for column, values in zip(self._encoder.columns, x.T, strict=True):
            if len(column.levels) > MOST_LEVELS or is_identifier(column, values):
                raise DataError(
                    f"Column {column.name!r} is an identifier, or has over {MOST_LEVELS} levels, so it has no response "
                    "curve. Leave it out, or merge levels."
                )
        self.classes_, self.feature_names_in_, self.n_features_in_ = classes, frame.columns.to_numpy(object), x.shape[1]
        rows = thin(content_order(*x.T, event), MOST_ROWS)
        return x[rows], event[rows] * 1.0

    def _fit_curves(self, x: Array, y: Array, folds: Array) -> list[curves.Curve]:
        encoder, seed = self._encoder, self.random_state
        relations = Relations.learn(encoder.columns, x, y)
        model, fitted = cross_fit(
            x, encoder, y, np.ones(len(y)), folds, binary=True, learner=self.outcome_model, random_state=seed
        )
        variances = np.maximum(fitted * (1 - fitted), 1e-3 * y.var())
        strengths = np.zeros((x.shape[1], x.shape[1]))

        def fit_curve(j: int) -> curves.Curve:
            points = curves.grid(encoder.columns[j], x[:, j])
            if not relations.relevance[j]:
                return curves.Curve(points, np.full((N_FOLDS, len(points)), y.mean()), y.mean())
            slopes, bins = relations.dependence(j), curves.nearest_points(points, x[:, j])
            strengths[j] = [np.linalg.norm(slopes[block]) for block in relations.blocks]
            weights = curves.stabilised_weights(bins, relations.terms @ slopes)
            risks = curves.modelled_risks(model, x, fitted, j, points, N_FOLDS)
            for k in range(N_FOLDS):
                risks[k] += curves.correction(bins, len(points), weights * (folds != k), y - fitted, variances)
            curve = curves.Curve(points, risks.clip(0.5 / len(y), 1 - 0.5 / len(y)))
            return replace(curve, baseline=float(curve.at(x[:, j]).mean()))

        found = parallel_map(fit_curve, range(x.shape[1]), "Fitting response curves")
        self.relations_ = pd.DataFrame(strengths, encoder.names, encoder.names)
        return found

    def _fit_classifier(self, inputs: Array, y: Array) -> Any:
        if self.estimator is not None:
            return seeded_copy(self.estimator, self.random_state).fit(inputs, y)
        network = MLPClassifier((16,), "tanh", solver="lbfgs", alpha=3.0, max_iter=100, random_state=self.random_state)
        # The limit on steps is deliberate: later ones fit noise.
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            return network.fit(inputs, y)

    def _rows(self, X: Any) -> Any:
        check_is_fitted(self, "estimator_")
        return self._encoder.encode(read_features(X, self.feature_names_in_))

    def _attributions(self, x: Array) -> Array:
        found = [curve.at(values) - curve.baseline for curve, values in zip(self._curves, x.T, strict=True)]
        return np.column_stack(found).round(12)

    def _inputs(self, x: Array, fold: int | None = None) -> Array:
        """Attributions as log odds, on which risks add up. A fold's are centred on its own curve."""
        columns = []
        for curve, values in zip(self._curves, x.T, strict=True):
            level = 0 if fold is None else np.mean(logit(curve.risks[fold]) - logit(curve.risk))
            columns.append(logit(curve.at(values, fold)) - level - logit(curve.baseline))
        return np.column_stack(columns)

    def _shown(self, j: int, values: Array) -> Any:
        levels = self._encoder.columns[j].levels
        return np.array(levels, object)[values.astype(int)] if levels else values

    def _best_value(self, name: str) -> dict[str, Any]:
        column, curve = self._encoder.columns[j := self._encoder.find(name)], self._curves[j]
        risk = curve.risk[: -1 if column.n_missing else None]
        if not len(risk) or not np.ptp(risk):
            return {"value": None, "risk": curve.baseline}
        return {"value": self._shown(j, curve.values)[risk.argmin()], "risk": risk.min()}
