"""Matching on a distance: nearest neighbours, and the optimal assignment."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from scipy.sparse import issparse

from elsewise.core.arrays import Array
from elsewise.core.encoding import Encoder
from elsewise.core.errors import DataError, FitError, SettingError, require_choice, require_count
from elsewise.core.sample import Sample
from elsewise.engines.learners.crossfit import check_learner, seeded_copy
from elsewise.engines.learners.nuisances import Nuisances
from elsewise.engines.learners.terms import basis, require_few_terms, term_table, whitening
from elsewise.engines.neighbors.matcher import Links, Matcher
from elsewise.engines.scores.design import Score, ScoreEstimator
from elsewise.engines.scores.sandwich import fit_index, squared_loss
from elsewise.estimators.matching.constraints import check_constraints, exact_cells, limits
from elsewise.estimators.matching.imputation import DONOR_ARMS, MOST_TERMS, Imputation, MatchedFit

DISTANCES = ("propensity", "logit", "euclidean", "mahalanobis", "prognostic")
# Past this many dimensions the search scans nearly every pair. One core compares some five billion numbers a second.
MOST_DIMENSIONS_INDEXED = 10
MOST_NUMBERS_COMPARED = 2e12


@dataclass(frozen=True, kw_only=True)
class DistanceMatching(ScoreEstimator[MatchedFit]):
    """Places the rows in a space, has a subclass assign matches there, and estimates from them."""

    distance: str = "propensity"
    n_neighbors: int = 1
    caliper: float | Mapping[str | None, float] | None = None
    exact: str | Sequence[str] | None = None
    estimand: str = "att"
    bias_correction: bool = True
    transformer: Any = None
    outcome_model: Any = None

    def _check_settings(self) -> None:
        require_choice("distance", self.distance, DISTANCES)
        require_count("n_neighbors", self.n_neighbors)
        require_choice("bias_correction", self.bias_correction, [True, False])
        check_constraints(self.caliper, self.exact)
        check_learner("outcome_model", self.outcome_model)
        if self.outcome_model is not None and self.distance != "prognostic":
            raise SettingError("outcome_model makes the prognostic score. Set distance to 'prognostic' to use it.")
        if self.transformer is not None and (
            isinstance(self.transformer, type) or not hasattr(self.transformer, "fit_transform")
        ):
            raise SettingError(f"transformer must be a scikit-learn one, such as PCA(3), not {self.transformer!r}.")
        if self.transformer is not None and self.terms is not None:
            raise SettingError("terms and transformer both say what to match on. Give one of them.")

    @abstractmethod
    def _assign(self, matcher: Matcher, units: Array, score: Callable[[], Score]) -> Links:
        """``units`` and the matcher's donors come in a random order."""

    def _fit(self, sample: Sample) -> MatchedFit:
        on_columns = self.distance in ("euclidean", "mahalanobis")
        if self.terms is None and (self.bias_correction or (on_columns and self.transformer is None)):
            require_few_terms(sample.schema.encoder, MOST_TERMS)
        view = sample if self.transformer is None else self._transformed(sample)
        if on_columns:
            self._refuse_long_scan(sample, view)
        self._refuse_separation(sample)
        score = cache(lambda: self._score(view))
        # Identical rows are in order of outcome, which must not decide who gets the last free match.
        shuffled = np.random.default_rng(self.random_state).permutation(len(sample))
        arms = [shuffled[sample.t[shuffled] == code] for code in (0, 1)]
        matchers, links = {}, {}
        for code in DONOR_ARMS[self.estimand]:
            matchers[code] = self._matcher(sample, self._points(view, score, code), score, arms[code])
            links[code] = self._assign(matchers[code], arms[1 - code], score)
        imputed = Imputation(sample, self.estimand, links, self.bias_correction, self.terms)
        if sample.clustered:
            means, uncertainty = imputed.means(), "influence function of the matched residuals"
        elif self.distance in ("propensity", "logit"):
            means, uncertainty = imputed.abadie_imbens(matchers, score()), self._allowing("Abadie-Imbens")
        else:
            means, uncertainty = imputed.abadie_imbens(matchers, None), "Abadie-Imbens"
        notes = imputed.notes()
        if short := sum(np.sum((each.sizes > 0) & (each.sizes < self.n_neighbors)) for each in links.values()):
            notes += (f"{short:,} rows found fewer than {self.n_neighbors} matches.",)
        contrast = self._contrast(sample, 1, imputed.weights, means, uncertainty, notes, imputed.left_out)
        return MatchedFit(
            origin=self._origin(sample), contrasts={1: contrast}, row_weights=imputed.weights[:, None], links=links
        )

    def _refuse_long_scan(self, sample: Sample, view: Sample) -> None:
        # Categories make rows coincide, which the search turns to account.
        numbers = sum(not column.levels for column in view.schema.encoder.columns)
        width = numbers if self.terms is None else min(numbers, term_table(view, self.terms)[0].shape[1])
        if width <= MOST_DIMENSIONS_INDEXED:
            return
        cells = exact_cells(sample, self.exact)
        pairs, most = np.bincount(cells, sample.t) @ np.bincount(cells, 1 - sample.t), MOST_NUMBERS_COMPARED / width
        if pairs > most:
            raise DataError(
                f"A {self.distance} distance on {width:,} numbers must compare all {pairs:,.0f} possible pairs, and "
                f"the limit is {most:,.0f}. Split them with exact, set distance to 'propensity', or use RNNM."
            )

    def _matcher(self, sample: Sample, points: Array, score: Callable[[], Score], donors: Array) -> Matcher:
        on_score = self.distance in ("propensity", "prognostic")
        limited, widths = limits(sample, self.caliper, self.exact, lambda: points[:, 0] if on_score else score().logit)
        # Rounding lets rows that differ only in the last bits share a site.
        return Matcher(np.column_stack([points, limited]).round(13), donors, widths + 1e-12 * (widths > 0))

    def _points(self, view: Sample, score: Callable[[], Score], donor_arm: int) -> Array:
        if self.distance in ("propensity", "logit"):
            return (score().logit if self.distance == "logit" else score().chances[:, 1])[:, None]
        if self.distance == "prognostic":
            return self._prognosis(view, donor_arm)[:, None]
        if self.distance == "euclidean" and self.transformer is not None:
            # A transformer's own scaling of its columns is part of what it learned.
            return (view.x - view.x.mean(axis=0)) / (np.sqrt(view.x.var(axis=0).mean()) or 1)
        table = term_table(view, self.terms)[0]
        if self.distance == "euclidean":
            return table
        within = table - np.array([table[view.t == code].mean(axis=0) for code in (0, 1)])[view.t]
        return table @ whitening(within.T @ within / (len(table) - 2))

    def _prognosis(self, view: Sample, arm: int) -> Array:
        y, own = (view.y - view.y.mean()) / view.y.std(), view.t == arm
        if self.outcome_model is None:
            if self.terms is None:
                require_few_terms(view.schema.encoder)
            return fit_index(basis(term_table(view, self.terms)[0]), squared_loss(y), view.w * own).index[:, 0]
        binary = view.schema.binary
        return (
            Nuisances(view, self.random_state).regress(view.y if binary else y, own, binary, self.outcome_model).values
        )

    def _transformed(self, sample: Sample) -> Sample:
        transformer, name = seeded_copy(self.transformer, self.random_state), type(self.transformer).__name__
        try:
            found = transformer.fit_transform(sample.design(), sample.t)
        except ValueError as error:
            raise FitError(f"{name} failed on the covariates: {error}") from error
        # Cross decompositions return the target's scores too.
        found = found[0] if isinstance(found, tuple) else found
        x = np.array(found.toarray() if issparse(found) else found, float).reshape(len(sample), -1)
        if not (x.size and np.isfinite(x).all()):
            raise FitError(f"{name} gave no columns, or NaN or infinity. Change its settings.")
        return sample.with_covariates(x, Encoder.of_numbers(x))


@dataclass(frozen=True, kw_only=True)
class NearestNeighborMatching(DistanceMatching):
    """Average effect from comparing each row with its nearest rows in the other arm; see ``fit.matches``.

    All the constraints hold together. Rows that find no match are left out, and the notes say who remains.

    Parameters
    ----------
    distance : {"propensity", "logit", "euclidean", "mahalanobis", "prognostic"}, default "propensity"
        The propensity score or its logit; standardised covariates; covariates whitened by their covariance within
        the arms; or the outcome that is predicted under the other arm.
    n_neighbors : int, default 1
        With replacement, rows that tie with the last are matches too, and share its weight.
    replace : bool, default True
        Without replacement, the rows hardest to match choose first, one match a round, and ties are drawn by lot.
    caliper : float or dict, optional
        The widest gap allowed: in standard deviations of the score (of the propensity's logit, if the distance is not
        a score), or ``{column: width}`` in the columns' own units. For both, give the score's under the key None.
    exact : str or list of str, optional
        Covariates on which a pair must agree.
    estimand : {"att", "atc", "ate"}, default "att"
        "ate" needs replacement.
    bias_correction : bool, default True
        Correct each pair by a linear model of the gap that remains between them.
    terms : str, optional
        A Formulaic formula for the score, the distance and the correction. Default: each covariate once.
    transformer : scikit-learn transformer, optional
        Measure the distance on its output, as in ``distance="euclidean", transformer=PCA(3)``. It is given the
        standardised covariates, and the treatment as its target.
    propensity_model, outcome_model : scikit-learn learner, optional
        Cross-fitted in place of the logistic propensity score, or of the linear prognostic score.

    Assumptions
    -----------
    The covariates precede treatment and include every confounder. The matches are close, or the correction's model is
    right; a score's model must be right for rows close in it to be alike.

    References
    ----------
    Abadie and Imbens (2006), Econometrica 74(1); (2011), JBES 29(1); (2016), Econometrica 84(2).

    Examples
    --------
    Age confounds a true effect of 2.

    >>> import numpy as np, pandas as pd, elsewise as ew
    >>> from elsewise.estimators import NearestNeighborMatching
    >>> age, urge, noise = np.random.default_rng(0).normal(size=(3, 1000))
    >>> drug = age + 2 * urge > 1
    >>> frame = pd.DataFrame({"age": age, "drug": drug, "score": 2 * drug + 2 * age + noise})
    >>> data = ew.CausalData(frame, treatment="drug", outcome="score", covariates=["age"])
    >>> round(NearestNeighborMatching().fit(data).estimate().value)
    2
    """

    replace: bool = True

    def _check_settings(self) -> None:
        super()._check_settings()
        require_choice("replace", self.replace, [True, False])
        if self.estimand == "ate" and not self.replace:
            raise SettingError("Without replacement, only one arm can be matched. Set estimand to 'att' or 'atc'.")

    def _assign(self, matcher: Matcher, units: Array, score: Callable[[], Score]) -> Links:
        k = min(self.n_neighbors, len(matcher.rows))
        if self.replace:
            return matcher.nearest(units, k)
        ease = score().chances[units, DONOR_ARMS[self.estimand][0]].round(12)
        return matcher.greedy(units[np.argsort(ease, kind="stable")], k)


@dataclass(frozen=True, kw_only=True)
class OptimalMatching(DistanceMatching):
    """Matching without replacement that makes as many pairs as the constraints allow, at the least total distance.

    Each cell of ``exact`` is solved apart, and may hold up to 25 million possible pairs.

    Parameters
    ----------
    distance, n_neighbors, caliper, exact, bias_correction, terms, transformer, propensity_model, outcome_model
        As for `NearestNeighborMatching`.

    Assumptions
    -----------
    Those of `NearestNeighborMatching`. The effect is for the treated. Close matches need many more controls; with
    fewer, the answer is for the treated rows that were matched.

    References
    ----------
    Rosenbaum (1989), JASA 84(408). Abadie and Imbens (2012), JASA 107(498).

    Examples
    --------
    Age confounds a true effect of 2.

    >>> import numpy as np, pandas as pd, elsewise as ew
    >>> from elsewise.estimators import OptimalMatching
    >>> age, urge, noise = np.random.default_rng(0).normal(size=(3, 1000))
    >>> drug = age + 2 * urge > 1
    >>> frame = pd.DataFrame({"age": age, "drug": drug, "score": 2 * drug + 2 * age + noise})
    >>> data = ew.CausalData(frame, treatment="drug", outcome="score", covariates=["age"])
    >>> round(OptimalMatching().fit(data).estimate().value)
    2
    """

    def _assign(self, matcher: Matcher, units: Array, score: Callable[[], Score]) -> Links:
        return matcher.optimal(units, min(self.n_neighbors, len(matcher.rows)))
