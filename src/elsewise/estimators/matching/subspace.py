"""Nearest neighbours in a subspace: the base of these methods, and random projections."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from elsewise.core.arrays import Array
from elsewise.core.data import CausalData
from elsewise.core.errors import require_choice, require_count
from elsewise.core.estimator import FitType
from elsewise.core.sample import Sample
from elsewise.core.threads import progress
from elsewise.engines.learners.terms import require_few_terms, term_blocks
from elsewise.engines.neighbors.matcher import Matcher
from elsewise.engines.scores.design import DesignEstimator
from elsewise.estimators.matching.imputation import DONOR_ARMS, MOST_TERMS, Imputation, MatchedFit

# An exact search slows several-fold with each further dimension, once there are many rows.
MOST_DIMENSIONS = 8


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class MedianMatchedFit(MatchedFit):
    """``runs`` holds the estimate from each subspace, whose spread is no standard error. The rest is the median's."""

    runs: Array


@dataclass(frozen=True, kw_only=True)
class SubspaceMatching(DesignEstimator[FitType]):
    """Matches with replacement in one or more learned spaces."""

    n_neighbors: int = 1
    bias_correction: bool = True
    estimand: str = "att"

    def _check_settings(self) -> None:
        require_count("n_neighbors", self.n_neighbors)
        require_choice("bias_correction", self.bias_correction, [True, False])

    def _checked(self, data: CausalData) -> Sample:
        sample = super()._checked(data)
        if self.terms is None:
            require_few_terms(sample.schema.encoder, MOST_TERMS)
        return sample

    def _projected(self, sample: Sample, matrix: Array, features: Callable[[Array], Array] = np.asarray) -> Array:
        """The ``features`` of every row's terms, times ``matrix``."""
        points = np.empty((len(sample), matrix.shape[1]))
        for rows, table in term_blocks(sample, self.terms, np.arange(len(sample))):
            points[rows] = (features(table) @ matrix).round(13)
        return points

    def _match(self, sample: Sample, spaces: dict[int, Array]) -> Imputation:
        """``spaces`` holds every row's point in the space where each arm's donors are sought."""
        arms = [np.flatnonzero(sample.t == code) for code in (0, 1)]
        links = {
            code: Matcher(spaces[code], arms[code]).nearest(arms[1 - code], self.n_neighbors)
            for code in DONOR_ARMS[self.estimand]
        }
        return Imputation(sample, self.estimand, links, self.bias_correction, self.terms)

    def _fields(self, imputed: Imputation) -> dict[str, Any]:
        sample, weights = imputed.sample, imputed.weights
        contrasts = {1: self._contrast(sample, 1, weights, imputed.means(), "", imputed.notes(), imputed.left_out)}
        origin = self._origin(sample)
        return {"origin": origin, "contrasts": contrasts, "row_weights": weights[:, None], "links": imputed.links}


@dataclass(frozen=True, kw_only=True)
class MedianMatching(SubspaceMatching[MedianMatchedFit]):
    """Matches in several spaces, and reports the one whose estimate is the median (the lower, of an even number)."""

    @abstractmethod
    def _spaces(self, sample: Sample) -> tuple[int, Iterator[dict[int, Array]]]:
        """How many runs there are, and the spaces of each."""

    def _fit(self, sample: Sample) -> MedianMatchedFit:
        self._refuse_separation(sample)
        values, links = [], []
        count, spaces = self._spaces(sample)
        for each in progress(spaces, "Matching in subspaces", count):
            imputed = self._match(sample, each)
            treated, control = imputed.means()
            values.append(treated.value - control.value)
            links.append({code: found.without_idle_donors() for code, found in imputed.links.items()})
        median = links[np.argsort(values, kind="stable")[(count - 1) // 2]]
        imputed = Imputation(sample, self.estimand, median, self.bias_correction, self.terms)
        return MedianMatchedFit(runs=np.array(values), **self._fields(imputed))


@dataclass(frozen=True, kw_only=True)
class RNNM(MedianMatching):
    """Randomised nearest-neighbour matching: the median estimate over random projections of many covariates.

    It makes matching feasible on tables too long and wide for an exact search. It has no valid interval.

    Parameters
    ----------
    n_projections : int, default 21
    n_components : int, optional
        The dimension of each. Default: the natural log of the rows, and at most 8.
    n_neighbors, bias_correction, estimand, terms
        As for `NearestNeighborMatching`.

    Assumptions
    -----------
    Those of `NearestNeighborMatching`. The covariates must vary mostly along a few directions, or a projection keeps
    little of the confounding and the answer rests on the correction.

    References
    ----------
    Li, Vlassis, Kawale and Fu (2016), IJCAI.

    Examples
    --------
    Age confounds a true effect of 2.

    >>> import numpy as np, pandas as pd, elsewise as ew
    >>> from elsewise.estimators import RNNM
    >>> age, urge, noise = np.random.default_rng(0).normal(size=(3, 1000))
    >>> drug = age + 2 * urge > 1
    >>> frame = pd.DataFrame({"age": age, "drug": drug, "score": 2 * drug + 2 * age + noise})
    >>> data = ew.CausalData(frame, treatment="drug", outcome="score", covariates=["age"])
    >>> round(RNNM().fit(data).estimate().value)
    2
    """

    n_projections: int = 21
    n_components: int | None = None

    def _check_settings(self) -> None:
        super()._check_settings()
        require_count("n_projections", self.n_projections)
        if self.n_components is not None:
            require_count("n_components", self.n_components)

    def _spaces(self, sample: Sample) -> tuple[int, Iterator[dict[int, Array]]]:
        k = self.n_components or min(round(np.log(len(sample))), MOST_DIMENSIONS)
        width = next(term_blocks(sample, self.terms, np.arange(1)))[1].shape[1]
        matrices = np.random.default_rng(self.random_state).normal(0, k**-0.5, (self.n_projections, width, k))
        return len(matrices), (dict.fromkeys((0, 1), self._projected(sample, matrix)) for matrix in matrices)
