"""Matching in the subspaces that tell most about each arm's outcome."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.optimize import minimize

from elsewise.core.arrays import Array
from elsewise.core.errors import require_between, require_count
from elsewise.core.sample import Sample
from elsewise.engines.learners.folds import thin
from elsewise.engines.learners.terms import term_blocks, term_table
from elsewise.engines.neighbors.matcher import Matcher
from elsewise.estimators.matching.imputation import DONOR_ARMS, MatchedFit
from elsewise.estimators.matching.subspace import SubspaceMatching

MOST_ROWS_LEARNED = 4_000
N_FREQUENCIES = 32
DIMENSIONS_TRIED = (1, 2, 5)
NEIGHBOURS_IN_VALIDATION = 5


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class HSICFit(MatchedFit):
    term_names: list[str]
    projections: dict[int, Array]

    def directions(self) -> pd.DataFrame:
        """Each term's loading on the directions along which each arm's matches were sought, strongest first."""
        arms = self.schema.treatment.arms
        tables = {arms[code]: pd.DataFrame(matrix, self.term_names) for code, matrix in self.projections.items()}
        return pd.concat(tables, axis=1, names=["arm", "direction"])


@dataclass(frozen=True, kw_only=True)
class HSICMatching(SubspaceMatching[HSICFit]):
    """Nearest neighbours along the few directions on which an arm's outcome depends; see ``fit.directions()``.

    Each arm's projection maximises the Hilbert-Schmidt independence criterion with its outcome, through random Fourier
    features of at most 4,000 rows. The space is tuned on the outcomes, so there is no valid interval.

    Parameters
    ----------
    n_components : int, optional
        Default: 1, 2 or 5, whichever best predicts held-out outcomes from their neighbours.
    penalty : float, default 0.01
        On the squared size of the projection.
    n_neighbors, bias_correction, estimand, terms
        As for `NearestNeighborMatching`.

    Assumptions
    -----------
    The covariates precede treatment and include every confounder, and each arm's outcome depends on them through a
    few linear combinations. Other directions stay unbalanced.

    References
    ----------
    Chang and Dy (2017), AAAI.

    Examples
    --------
    Age confounds a true effect of 2.

    >>> import numpy as np, pandas as pd, elsewise as ew
    >>> from elsewise.estimators import HSICMatching
    >>> age, urge, noise = np.random.default_rng(0).normal(size=(3, 1000))
    >>> drug = age + 2 * urge > 1
    >>> frame = pd.DataFrame({"age": age, "drug": drug, "score": 2 * drug + 2 * age + noise})
    >>> data = ew.CausalData(frame, treatment="drug", outcome="score", covariates=["age"])
    >>> round(HSICMatching().fit(data).estimate().value)
    2
    """

    n_components: int | None = None
    penalty: float = 0.01

    def _check_settings(self) -> None:
        super()._check_settings()
        require_between("penalty", self.penalty, 0, 1)
        if self.n_components is not None:
            require_count("n_components", self.n_components)

    def _fit(self, sample: Sample) -> HSICFit:
        self._refuse_separation(sample)
        projections = {code: self._learn(sample, code) for code in DONOR_ARMS[self.estimand]}
        spaces = {code: self._projected(sample, matrix) for code, matrix in projections.items()}
        names = term_table(sample, self.terms)[1] if self.terms else sample.schema.encoder.term_names()
        return HSICFit(term_names=names, projections=projections, **self._fields(self._match(sample, spaces)))

    def _learn(self, sample: Sample, arm: int) -> Array:
        rng = np.random.default_rng(self.random_state)
        rows = rng.permutation(thin(np.flatnonzero(sample.t == arm), MOST_ROWS_LEARNED))
        x, y = np.vstack([table for _, table in term_blocks(sample, self.terms, rows)]), sample.y[rows]
        # Single precision makes the waves several times faster, and the search the same in any units.
        x, y = (x - x.mean(axis=0)).astype(np.float32), ((y - y.mean()) / (y.std() or 1)).astype(np.float32)
        sizes = sorted({min(k, x.shape[1]) for k in ([self.n_components] if self.n_components else DIMENSIONS_TRIED)})
        frequencies = rng.normal(size=(1 + sizes[-1], N_FREQUENCIES)).astype(np.float32)
        held, rest = np.split(np.arange(len(y)), [len(y) // 4])

        def held_out_error(matrix: Array) -> float:
            return np.mean((y[held] - Matcher(x @ matrix, rest).nearest(held, NEIGHBOURS_IN_VALIDATION).mean(y)) ** 2)

        starts = [start[:, :k] for start in _starts(x[rest], y[rest]) for k in sizes]
        best = min((self._ascend(x[rest], y[rest], frequencies, start) for start in starts), key=held_out_error)
        directions, strengths, _ = np.linalg.svd(self._ascend(x, y, frequencies, best), full_matrices=False)
        return directions * strengths / (strengths[0] or 1)

    def _ascend(self, x: Array, y: Array, frequencies: Array, start: Array) -> Array:
        outcome = _waves(y[:, None] * frequencies[0, : N_FREQUENCIES // 4])
        outcome -= outcome.mean(axis=0)
        # On this scale the criterion is at most 1, whatever the rows and the outcome.
        outcome /= np.sqrt(np.linalg.norm(outcome.T @ outcome) * len(y) * N_FREQUENCIES) or 1

        def objective(flat: Array) -> tuple[float, Array]:
            value, gradient = hsic(x, outcome, frequencies[1 : 1 + start.shape[1]], flat.reshape(start.shape))
            return float(self.penalty * flat @ flat - value), 2 * self.penalty * flat - gradient.ravel()

        found = minimize(objective, start.ravel(), jac=True, method="L-BFGS-B", tol=1e-5, options={"maxiter": 60})
        return found.x.reshape(start.shape)


def hsic(x: Array, outcome: Array, frequencies: Array, matrix: Array) -> tuple[float, Array]:
    """The criterion between ``x @ matrix`` and the centred features ``outcome``, and its gradient in ``matrix``."""
    waves = _waves(x @ matrix.astype(x.dtype) @ frequencies)
    cross = outcome.T @ waves
    (cosines, sines), (on_cosines, on_sines) = np.hsplit(waves, 2), np.hsplit(outcome @ cross, 2)
    return float(np.sum(cross**2)), 2 * x.T @ ((on_sines * cosines - on_cosines * sines) @ frequencies.T)


def _waves(angles: Array) -> Array:
    return np.hstack([np.cos(angles), np.sin(angles)])


def _starts(x: Array, y: Array) -> list[Array]:
    """The linear slope and the directions of most curvature, in both orders. Zero is a stationary point."""
    slope = np.linalg.solve(x.T @ x + np.eye(x.shape[1]), x.T @ y)
    sizes, bends = np.linalg.eigh(x.T @ (x * (y - x @ slope)[:, None]))
    bends = bends[:, np.argsort(-np.abs(sizes), kind="stable")]
    return [np.column_stack([slope / (np.linalg.norm(slope) or 1), bends]), bends]
