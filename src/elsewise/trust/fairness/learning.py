"""`FairLearning`: predict only from what a person would have kept had they belonged to another group."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, is_classifier
from sklearn.decomposition import FactorAnalysis
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import ClassifierTags, RegressorTags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from elsewise.core.arrays import Array
from elsewise.core.cells import fold
from elsewise.core.errors import DataError, SettingError, listing, require_choice, require_count
from elsewise.core.reading import find_column
from elsewise.core.roles import Names, as_list
from elsewise.engines.learners.crossfit import check_learner, seeded_copy
from elsewise.structure.graph.causal_graph import CausalGraph
from elsewise.structure.variables import learn_column
from elsewise.trust.inputs import graph_of, learn_encoder, pick, read_features, read_target, structural_model


def _gives_chances(fair: "FairLearning") -> bool:
    learner = getattr(fair, "estimator_", fair.estimator)
    return learner is None or hasattr(learner, "predict_proba")


class FairLearning(BaseEstimator):
    """A counterfactually fair regressor or classifier, for scikit-learn.

    Parameters
    ----------
    sensitive : str, or list of str
        Columns of X. They are needed to predict too: their effect is taken out of each new row.
    level : 1, 2 or 3
        1 uses only the features that the sensitive ones do not affect. 2 adds one hidden trait behind the others, such
        as ability. 3 adds each of the others' own noise: what is left when its causes are taken out.
    unaffected : list of str, optional
        Features that the sensitive ones do not affect. Every other feature is taken to be affected.
    graph : CausalGraph, its text, or StructuralModel, optional
        Says that instead, and at level 3 gives each feature's causes.
    mechanisms : "linear", "auto" or "boosted"
        As for `StructuralModel`.
    estimator : scikit-learn learner, optional
        Fitted to the fair features. Default: logistic regression for labels or two values, otherwise least squares.

    Attributes
    ----------
    model_ : StructuralModel
        The model under which predictions are fair, at levels 2 and 3.
    left_out_ : list of str
        Affected features that are not used. A category never is: it does not reveal its own noise.

    Assumptions
    -----------
    The graph is right. Levels 2 and 3 take noise to be added to each affected feature, and level 2 takes the trait and
    that noise to be normal. The target helps to fit the trait's loadings, but never to infer a row's trait.

    References
    ----------
    Kusner, Loftus, Russell and Silva (2017), Counterfactual fairness.

    Examples
    --------
    >>> import numpy as np, pandas as pd
    >>> from elsewise.trust import FairLearning
    >>> coin, talent = np.random.default_rng(0).normal(size=(2, 2000))
    >>> rows = pd.DataFrame({"group": coin > 0, "score": talent + 2 * (coin > 0)})
    >>> fair = FairLearning(sensitive="group").fit(rows, rows.score)
    >>> fair.predict(pd.DataFrame({"group": [False, True], "score": [1.0, 3.0]})).round()
    array([2., 2.])
    """

    def __init__(
        self,
        sensitive: Names = None,
        level: int = 3,
        *,
        unaffected: Names = None,
        graph: Any = None,
        mechanisms: str = "linear",
        estimator: Any = None,
        random_state: int = 0,
    ) -> None:
        self.sensitive, self.level, self.unaffected, self.graph = sensitive, level, unaffected, graph
        self.mechanisms, self.estimator, self.random_state = mechanisms, estimator, random_state

    def fit(self, X: Any, y: Any) -> "FairLearning":
        require_choice("level", self.level, (1, 2, 3))
        require_count("random_state", self.random_state, 0)
        check_learner("estimator", self.estimator)
        frame = read_features(X)
        target = read_target(y, X, len(frame))
        self.feature_names_in_, self.n_features_in_ = frame.columns.to_numpy(object), frame.shape[1]
        sensitive, unaffected, affected = self._roles(frame)
        self._encoder = learn_encoder(frame, unaffected)[0]
        learned = dict(zip((encoder := learn_encoder(frame, affected)[0]).names, encoder.columns, strict=True))
        candidates = [name for name in affected if self.level > 1 and not learned[name].levels]
        numbers = [name for name in candidates if not learn_column(frame[name], False)[0].levels]
        self.left_out_ = [name for name in affected if name not in numbers]
        self.model_ = self._fit_model(frame, sensitive + unaffected, numbers) if numbers else None
        nodes = {fold(node): node for node in self.model_.inputs} if self.model_ else {}
        self._nodes = [nodes[fold(name)] for name in numbers]
        noise = self._noise(frame)
        self._centre, self._spread = noise.mean(axis=0), noise.std(axis=0)
        # A feature that its causes fix has no noise, and rounding errors must not pass for some.
        self._spread[self._spread <= 1e-5 * np.array([learned[name].sd for name in numbers])] = np.inf
        self._loadings = np.eye(len(numbers))
        if self.level == 2 and numbers:
            self._loadings = self._fit_trait(frame, sensitive + unaffected, noise, target)
        features = self._fair(frame)
        self.estimator_ = self._learner(target, features.shape[1]).fit(features, target)
        if is_classifier(self.estimator_):
            self.classes_ = self.estimator_.classes_
        return self

    def fair_features(self, X: Any) -> pd.DataFrame:
        """What the predictions are made from, in standard deviations."""
        frame = self._read(X)
        inferred = ["trait"] if self.level == 2 and self._nodes else [f"{node} noise" for node in self._nodes]
        return pd.DataFrame(self._fair(frame), frame.index, [*self._encoder.term_names(), *inferred])

    def predict(self, X: Any) -> Array:
        features = self._fair(self._read(X))
        return self.estimator_.predict(features)

    @available_if(_gives_chances)
    def predict_proba(self, X: Any) -> Array:
        features = self._fair(self._read(X))
        return self.estimator_.predict_proba(features)

    def score(self, X: Any, y: Any) -> float:
        """Accuracy for a classifier, and R squared for a regressor."""
        return float((accuracy_score if is_classifier(self) else r2_score)(y, self.predict(X)))

    def __sklearn_tags__(self) -> Any:
        tags, learner = super().__sklearn_tags__(), getattr(self, "estimator_", self.estimator)
        tags.target_tags.required = True
        if learner is not None and is_classifier(learner):
            tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags()
        else:
            tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags()
        return tags

    def _roles(self, frame: pd.DataFrame) -> tuple[list[str], list[str], list[str]]:
        """The sensitive, the unaffected and the affected columns."""
        sensitive, unaffected = (
            {find_column(frame, str(name)).name for name in as_list(names)}
            for names in (self.sensitive, self.unaffected)
        )
        if not sensitive or sensitive & unaffected or (unaffected and self.graph is not None):
            raise SettingError("Name the sensitive columns, and give either other columns as unaffected, or a graph.")
        if self.graph is not None:
            graph = graph_of(self.graph)
            nodes = {fold(node): node for node in graph.nodes}
            if absent := [name for name in frame if fold(name) not in nodes]:
                raise DataError(f"The graph has no node for {listing(absent)}. Add it, or drop the column from X.")
            after = graph.descendants([nodes[fold(name)] for name in sensitive])
            unaffected = {name for name in frame if nodes[fold(name)] not in after} - sensitive
        return sorted(sensitive), sorted(unaffected), sorted(set(frame) - sensitive - unaffected)

    def _fit_model(self, frame: pd.DataFrame, causes: list[str], numbers: list[str]) -> Any:
        options: dict[str, Any] = {"mechanisms": self.mechanisms, "random_state": self.random_state}
        if self.graph is None or self.level == 2:
            return structural_model(CausalGraph([(a, b) for a in causes for b in numbers]), frame, **options)
        present = set(map(fold, frame.columns))
        hidden = [node for node in graph_of(self.graph).nodes if fold(node) not in present]
        return structural_model(self.graph, frame, hidden, **options)

    def _noise(self, frame: pd.DataFrame) -> Array:
        if self.model_ is None:
            return np.empty((len(frame), 0))
        seen, noise = self.model_.evidence(frame), []
        for node in self._nodes:
            mechanism, causes = self.model_.mechanisms[node], self.model_.inputs[node]
            if gaps := [name for name in (node, *causes) if np.isnan(seen[name]).any()]:
                raise DataError(f"Column {listing(gaps)} is absent or has gaps, so noise cannot be found. Fill it in.")
            if not mechanism.invertible or self.model_.columns[node].levels:
                raise SettingError(f"In the given model, {node!r} does not reveal its noise. Give it additive noise.")
            inputs = np.column_stack([seen[cause] for cause in causes])
            noise.append(mechanism.abduct(inputs, seen[node], np.random.default_rng(0)))
        return np.column_stack(noise)

    def _fit_trait(self, frame: pd.DataFrame, causes: list[str], noise: Array, target: Array) -> Array:
        """The weights that give the trait's posterior mean from the features' noise alone."""
        signs = (noise - self._centre) / self._spread
        if target.dtype.kind in "biuf" or len(pd.unique(target)) == 2:
            # Two signs of a trait cannot say which is the more reliable. A third can.
            encoder, x = learn_encoder(frame, causes)
            values = target.astype(float) if target.dtype.kind in "biuf" else (target == target[0]) * 1.0
            left = values - LinearRegression().fit(design := encoder.design(x), values).predict(design)
            signs = np.column_stack([signs, left / (left.std() or 1)])
        factor = FactorAnalysis(1, tol=1e-4 * len(signs), svd_method="lapack").fit(signs)
        loadings, variances = (each[: noise.shape[1]] for each in (factor.components_[0], factor.noise_variance_))
        weights = loadings / variances / (1 + np.sum(loadings**2 / variances))
        return np.copysign(1, weights.sum()) * weights[:, None]

    def _fair(self, frame: pd.DataFrame) -> Array:
        inferred = (self._noise(frame) - self._centre) / self._spread @ self._loadings
        return np.hstack([self._encoder.design(self._encoder.encode(frame).x), inferred])

    def _learner(self, target: Array, width: int) -> Any:
        labels = target.dtype.kind not in "iuf" or len(pd.unique(target)) == 2
        learner = self.estimator
        if learner is None:
            learner = LogisticRegression(max_iter=1000) if labels else LinearRegression()
        if not width:
            return DummyClassifier() if is_classifier(learner) else DummyRegressor()
        return seeded_copy(learner, self.random_state)

    def _read(self, x: Any) -> pd.DataFrame:
        check_is_fitted(self, "estimator_")
        return pick(read_features(x, self.feature_names_in_), self.feature_names_in_)
