"""A Gaussian process for the outcome and another for each effect."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import cho_factor, cho_solve, solve_triangular
from scipy.linalg.lapack import dpotri
from scipy.optimize import minimize

from elsewise.core.arrays import Array
from elsewise.core.data import CausalData
from elsewise.core.encoding import Encoder
from elsewise.core.errors import DataError, require_between, require_count
from elsewise.core.estimator import Estimator
from elsewise.core.sample import Sample
from elsewise.core.storage import Stored
from elsewise.core.threads import progress
from elsewise.engines.learners.crossfit import check_learner
from elsewise.engines.learners.nuisances import Nuisances
from elsewise.engines.learners.terms import require_few_terms, whitening
from elsewise.engines.scores.overlap import support
from elsewise.engines.scores.posterior import PosteriorFit, posterior_fit_fields

# Each process adds a constant of this variance to its kernel.
CONSTANT_VARIANCE = 4.0
# The standard deviation of the normal prior on each log hyperparameter.
DOUBT = 1.5
MOST_INDUCING = 3_000
MOST_FEATURES = 6_000


@dataclass(frozen=True)
class Kernel(Stored):
    """A squared exponential with a length scale for each column, plus a constant."""

    variance: float
    lengths: Array

    def __call__(self, a: Array, b: Array) -> Array:
        a, b = a / self.lengths, b / self.lengths
        exponent = a @ b.T - np.sum(a * a, axis=1)[:, None] / 2 - np.sum(b * b, axis=1) / 2
        return self.variance * np.exp(exponent.clip(-50, 0)) + CONSTANT_VARIANCE


@dataclass(frozen=True)
class ProcessDraws(Stored):
    """``weights`` holds the inducing ``points``' coefficients by process (the outcome, then each effect) and draw.

    ``loadings`` multiply the processes in each arm. ``scale`` is the outcome's (centre, spread).
    """

    encoder: Encoder
    kernels: tuple[Kernel, Kernel]
    points: Array
    weights: Array
    loadings: Array
    binary: bool
    scale: tuple[float, float]

    def draw(self, x: Array, treatments: Sequence[Any], levels: bool = True) -> Array:
        outcome, effect = (kernel(self.points, _design(self.encoder, x)) for kernel in self.kernels)
        processes = np.concatenate([self.weights[:1] @ outcome, self.weights[1:] @ effect])
        drawn = self.scale[0] + self.scale[1] * np.tensordot(self.loadings[list(treatments)], processes, 1)
        return drawn.clip(0, 1) if self.binary else drawn


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class GaussianProcessFit(PosteriorFit):
    """A fitted Gaussian process."""

    def length_scales(self) -> pd.DataFrame:
        """Each term's length scale for the ``outcome`` and the ``effect``, in its SDs. Short ones matter."""
        surface = self.posterior.surface
        assert isinstance(surface, ProcessDraws)
        outcome, effect = (kernel.lengths for kernel in surface.kernels)
        return pd.DataFrame({"outcome": outcome, "effect": effect}, self.schema.encoder.term_names())


@dataclass(frozen=True, kw_only=True)
class GaussianProcess(Estimator[GaussianProcessFit]):
    """Posterior effects from smooth Gaussian processes, with a length scale for each column.

    The outcome and the effects have their own length scales, so an effect can be simpler than the outcome.
    Time grows in proportion to the rows. The fit, and so a saved file, holds the inducing rows' covariates.

    Parameters
    ----------
    n_inducing : int, default 400
        This many rows choose the length scales and anchor the functions. All rows then inform the posterior.
    n_draws : int, default 1000
        Independent posterior draws.
    estimand : {"ate", "att", "atc", "ato"}, default "ate"
    propensity_model : scikit-learn learner, optional
        Used only to judge overlap.
    random_state, n_jobs
        As for `AIPW`.

    Assumptions
    -----------
    Those of `AIPW`, smooth surfaces, and independent rows with normal noise of one variance. A binary outcome is
    modelled as a number and clipped. Intervals take the length scales as known, and are too short far from the data.
    The training rows' effects are their posterior, not held out.

    References
    ----------
    Alaa and van der Schaar (2017), NeurIPS. Quiñonero-Candela and Rasmussen (2005), JMLR 6.

    Examples
    --------
    The drug adds 2 on average, and more for the old.

    >>> import numpy as np, pandas as pd, elsewise as ew
    >>> from elsewise.estimators import GaussianProcess
    >>> age, urge, noise = np.random.default_rng(0).normal(size=(3, 800))
    >>> drug = age + 2 * urge > 0
    >>> frame = pd.DataFrame({"age": age, "drug": drug, "score": drug * (2 + age) + age + noise / 2})
    >>> fit = GaussianProcess().fit(ew.CausalData(frame, treatment="drug", outcome="score", covariates=["age"]))
    >>> [round(effect) for effect in fit.effects(pd.DataFrame({"age": [-1, 1]})).effect]
    [1, 3]
    """

    n_inducing: int = 400
    n_draws: int = 1000
    estimand: str = "ate"
    propensity_model: Any = None

    def _check_settings(self) -> None:
        require_count("n_inducing", self.n_inducing, 20)
        require_between("n_inducing", self.n_inducing, 20, MOST_INDUCING)
        require_count("n_draws", self.n_draws, 4)
        check_learner("propensity_model", self.propensity_model)

    def _checked(self, data: CausalData) -> Sample:
        sample = super()._checked(data)
        require_few_terms(sample.schema.encoder, instead="BART or CausalForest")
        if min(self.n_inducing, len(sample)) * sample.n_arms > MOST_FEATURES:
            raise DataError(
                f"With {sample.n_arms} arms, GaussianProcess takes at most {MOST_FEATURES // sample.n_arms} inducing "
                "rows. Lower n_inducing, or use CausalForest."
            )
        return sample

    def _fit(self, sample: Sample) -> GaussianProcessFit:
        nuisances = Nuisances(sample, self.random_state, propensity_model=self.propensity_model)
        support(nuisances)  # Separated arms should fail before the costly part.
        scale = float(sample.y.mean()), float(sample.y.std())
        y = ((sample.y - scale[0]) / scale[1]).astype(np.float32).astype(float)
        loadings = np.eye(sample.n_arms) - np.bincount(sample.t) / len(sample)
        loadings[:, 0] = 1
        # Taking each arm's rows in turn gives a small arm its say.
        shuffled = np.random.default_rng(self.random_state).permutation(len(sample))
        turns = pd.Series(shuffled).groupby(sample.t[shuffled]).cumcount().to_numpy()
        rows = shuffled[np.argsort(turns, kind="stable")[: self.n_inducing]]
        encoder = sample.schema.encoder
        points = _design(encoder, sample.x[rows])
        kernels, noise = _learn_kernels(points, loadings[sample.t[rows], 1:], y[rows])
        weights = self._draw_weights(sample, y, loadings, points, kernels, noise)
        draws = ProcessDraws(encoder, kernels, points, weights, loadings, sample.schema.binary, scale)
        return GaussianProcessFit(origin=self._origin(sample), **posterior_fit_fields(nuisances, draws, self.estimand))

    def _draw_weights(
        self, sample: Sample, y: Array, loadings: Array, points: Array, kernels: tuple[Kernel, Kernel], noise: float
    ) -> Array:
        """A linear regression on features whose inner products match the kernels at the inducing points."""
        maps, which = [whitening(kernel(points, points)) for kernel in kernels], [0] + [1] * (sample.n_arms - 1)
        ends = np.cumsum([maps[k].shape[1] for k in which])
        precision, pull = np.eye(ends[-1]), np.zeros(ends[-1])
        for start in progress(range(0, len(sample), 2048), "Fitting"):
            block = slice(start, start + 2048)
            design, loaded = _design(sample.schema.encoder, sample.x[block]), loadings[sample.t[block]]
            parts = [kernel(design, points) @ mapping for kernel, mapping in zip(kernels, maps, strict=True)]
            features = np.hstack([parts[k] * loaded[:, [process]] for process, k in enumerate(which)])
            precision += features.T @ features / noise
            pull += y[block] @ features / noise
        factor = cho_factor(precision)
        shocks = np.random.default_rng(self.random_state).normal(size=(len(pull), -(-self.n_draws // 2)))
        # Draws in opposite pairs have exactly the posterior's mean.
        drawn = cho_solve(factor, pull)[:, None] + solve_triangular(factor[0], np.hstack([shocks, -shocks]))
        return np.array([(maps[k] @ part).T for k, part in zip(which, np.split(drawn, ends[:-1]), strict=True)])


def _design(encoder: Encoder, x: Array) -> Array:
    """Rounding makes it the same in any units."""
    return encoder.design(x).astype(np.float32).astype(float)


def _learn_kernels(x: Array, z: Array, y: Array) -> tuple[tuple[Kernel, Kernel], float]:
    """The kernels of the outcome and of the effects, and the noise variance, at their posterior mode."""
    log_length = np.full(x.shape[1], np.log(2 * np.sqrt(x.shape[1])))
    centre = np.concatenate([[0.0], log_length, [np.log(0.2)], log_length, [np.log(0.3)]])
    couplings = (1.0, z @ z.T)

    def unpack(logs: Array) -> tuple[tuple[Kernel, Kernel], float]:
        outcome, effect = (Kernel(float(part[0]), part[1:]) for part in np.split(np.exp(logs[:-1]), 2))
        return (outcome, effect), float(np.exp(logs[-1]))

    def objective(logs: Array) -> tuple[float, Array]:
        kernels, noise = unpack(logs)
        grams = [kernel(x, x) for kernel in kernels]
        lower = np.linalg.cholesky(grams[0] + couplings[1] * grams[1] + noise * np.eye(len(y)))
        inverse = np.tril(dpotri(lower, lower=True)[0])
        inverse += np.tril(inverse, -1).T
        solved = inverse @ y
        sensitivity, slopes = (inverse - np.outer(solved, solved)) / 2, []
        for kernel, gram, coupling in zip(kernels, grams, couplings, strict=True):
            part, scaled = sensitivity * coupling * (gram - CONSTANT_VARIANCE), x / kernel.lengths
            slopes += [[part.sum()], 2 * (part.sum(axis=1) @ scaled**2 - np.sum(scaled * (part @ scaled), axis=0))]
        away = (logs - centre) / DOUBT
        loss = y @ solved / 2 + np.log(np.diag(lower)).sum() + away @ away / 2
        return loss, np.concatenate([*slopes, [noise * np.trace(sensitivity)]]) + away / DOUBT

    bounds = np.column_stack([centre - 8, centre + 6])
    return unpack(minimize(objective, centre, jac=True, bounds=bounds, options={"maxiter": 100, "ftol": 1e-4}).x)
