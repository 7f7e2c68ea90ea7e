"""Weights that are fitted to balance the arms: entropy balancing, and the covariate balancing propensity score."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import least_squares
from scipy.special import chdtrc

from elsewise.core.arrays import Array
from elsewise.core.errors import FitError, OverlapError, listing, require_choice
from elsewise.core.fit import WeightedFit
from elsewise.core.results import POPULATIONS
from elsewise.core.sample import Sample
from elsewise.engines.learners.terms import basis, require_few_terms, term_table, whitening
from elsewise.engines.scores.design import DesignEstimator, Score, population
from elsewise.engines.scores.sandwich import IndexFit, Loss, block_gram, chances_of, fit_index, logistic_loss
from elsewise.engines.scores.solver import Solution, weighted_mean

UNCERTAINTY = "sandwich, allowing for the weights' fit"
# Beyond this, a weight is as good as 0 or infinite.
LARGEST_INDEX = 200.0
LARGEST_WEIGHT = 1e5


@dataclass(frozen=True, kw_only=True)
class EntropyBalancing(DesignEstimator[WeightedFit]):
    """Average effect under the most even weights that give each arm exactly the population's mean of every term.

    Parameters
    ----------
    estimand : {"att", "ate", "atc"}, default "att"
    terms : str, optional
        A Formulaic formula of what to balance. ``"age + I(age**2)"`` balances the spread of age too. Default: each
        covariate once.

    Assumptions
    -----------
    The covariates precede treatment and include every confounder, and the outcome is linear in the terms. For the
    treated or the controls, log odds of treatment that are linear in them will do instead. If no positive weights
    give balance, ``fit`` raises `OverlapError` and names the terms.

    References
    ----------
    Hainmueller (2012), Political Analysis 20(1). Zhao and Percival (2017), Journal of Causal Inference 5(1).

    Examples
    --------
    Age confounds a true effect of 2.

    >>> import numpy as np, pandas as pd, elsewise as ew
    >>> from elsewise.estimators import EntropyBalancing
    >>> age, urge, noise = np.random.default_rng(0).normal(size=(3, 1000))
    >>> drug = age + 2 * urge > 1
    >>> frame = pd.DataFrame({"age": age, "drug": drug, "score": 2 * drug + 2 * age + noise})
    >>> data = ew.CausalData(frame, treatment="drug", outcome="score", covariates=["age"])
    >>> round(EntropyBalancing().fit(data).estimate().value)
    2
    """

    estimand: str = "att"

    def _fit(self, sample: Sample) -> WeightedFit:
        if self.terms is None:
            require_few_terms(sample.schema.encoder)
        self._refuse_separation(sample)
        table, names = term_table(sample, self.terms)
        design, contrasts, columns = basis(table), {}, []

        def tilt(code: int, members: Array) -> tuple[Array, Solution]:
            own = sample.t == code
            if (own == members).all():
                return sample.w * own, weighted_mean(sample.y, sample.w * own)
            model = fit_index(design, _tilting_loss(own, 0, members), sample.w)
            _require_balance(model, table, names, self.estimand)
            weights = sample.w * own * np.exp(model.index[:, 0].clip(max=LARGEST_INDEX))
            mean = weighted_mean(sample.y, weights)
            influence = mean.influence + model.influence(mean.influence[:, None])
            return weights, Solution(mean.value, model.unshrunk(influence))

        for arm in range(1, sample.n_arms):
            members = population(sample, arm, self.estimand)
            (treated_weights, treated), (control_weights, control) = tilt(arm, members), tilt(0, members)
            columns.append(treated_weights + control_weights)
            contrasts[arm] = self._contrast(sample, arm, columns[-1], (treated, control), UNCERTAINTY)
        return WeightedFit(origin=self._origin(sample), contrasts=contrasts, row_weights=np.column_stack(columns))


@dataclass(frozen=True, kw_only=True)
class CBPS(DesignEstimator[WeightedFit]):
    """Inverse weighting with a logistic score that is fitted to balance the terms, which protects against a wrong form.

    Parameters
    ----------
    estimand : {"att", "ate", "atc"}, default "att"
    method : {"exact", "over"}, default "exact"
        "exact" balances every term exactly. "over" also asks the score to predict treatment, weighs the two demands
        by two-step GMM, and notes a test of whether they agree.
    terms : str, optional
        As for `IPW`.

    Assumptions
    -----------
    Those of `IPW`. With "exact", an outcome that is linear in the terms will do instead of a right score, if the
    effect is constant or the estimand is not "ate". Weights are never bounded, since that would undo the balance.

    References
    ----------
    Imai and Ratkovic (2014), JRSS B 76(1).

    Examples
    --------
    Age confounds a true effect of 2.

    >>> import numpy as np, pandas as pd, elsewise as ew
    >>> from elsewise.estimators import CBPS
    >>> age, urge, noise = np.random.default_rng(0).normal(size=(3, 1000))
    >>> drug = age + 2 * urge > 1
    >>> frame = pd.DataFrame({"age": age, "drug": drug, "score": 2 * drug + 2 * age + noise})
    >>> data = ew.CausalData(frame, treatment="drug", outcome="score", covariates=["age"])
    >>> round(CBPS().fit(data).estimate().value)
    2
    """

    estimand: str = "att"
    method: str = "exact"

    def _check_settings(self) -> None:
        require_choice("method", self.method, ["exact", "over"])

    def _fit(self, sample: Sample) -> WeightedFit:
        if self.terms is None:
            require_few_terms(sample.schema.encoder)
        self._refuse_separation(sample)
        table, names = term_table(sample, self.terms)
        notes: tuple[str, ...] = ()
        if self.method == "exact":
            model = fit_index(basis(table), self._balance_loss(sample.t), sample.w)
            _require_balance(model, table, names, self.estimand)
        else:
            model, notes = self._overidentified(sample, table)
        score, weights = Score(sample.t, chances_of(model.index), model), sample.w * np.abs(model.scores[:, -1])
        treated, control = (
            score.allow(weighted_mean(sample.y, weights * (sample.t == code)), 1, self.estimand) for code in (1, 0)
        )
        if self.method == "exact":
            treated, control = (Solution(mean.value, model.unshrunk(mean.influence)) for mean in (treated, control))
        contrast = self._contrast(sample, 1, weights, (treated, control), UNCERTAINTY, notes)
        return WeightedFit(origin=self._origin(sample), contrasts={1: contrast}, row_weights=weights[:, None])

    def _balance_loss(self, t: Array) -> Loss:
        """Its slope is each control's weight, and minus each treated row's."""
        rising, falling = (1 - t) * (self.estimand != "atc"), t * (self.estimand != "att")
        return _tilting_loss(rising, falling, t * (self.estimand != "atc") - (1 - t) * (self.estimand != "att"))

    def _overidentified(self, sample: Sample, table: Array) -> tuple[IndexFit, tuple[str, ...]]:
        start, w = Score.logistic(sample, table), sample.w
        assert start.model is not None
        design = start.model.design

        def moments(t: Array, coefficients: Array) -> tuple[Array, Array]:
            found = [loss(design @ coefficients[:, None]) for loss in (logistic_loss(t), self._balance_loss(t))]
            return np.hstack([each[1] for each in found]), np.hstack([each[2] for each in found])

        first = start.model.coefficients[:, 0]
        # Averaging over the arms that a row could have had is steadier than using the one that it had.
        possible = np.array([moments(np.full(len(w), code), first)[0] for code in (0, 1)])
        if np.abs(possible).max() > LARGEST_WEIGHT:
            raise FitError(
                "Some rows have no chance of the other arm, as when a level occurs in one arm only, so the "
                "over-identified score has no solution. Merge rare levels, or use IPW."
            )
        root = whitening(block_gram(design, np.einsum("i,ia,aik,ail->ikl", w**2, start.chances, possible, possible))).T
        found = least_squares(
            lambda b: root @ (w * moments(sample.t, b)[0].T @ design).ravel(),
            first,
            lambda b: root @ block_gram(design, w[:, None, None] * moments(sample.t, b)[1]),
        )
        if not found.success:
            raise FitError("The over-identified score did not converge. Set method to 'exact', or use fewer terms.")
        model = replace(
            start.model,
            coefficients=found.x[:, None],
            index=design @ found.x[:, None],
            scores=moments(sample.t, found.x)[0],
            bread=np.linalg.pinv(found.jac) @ root,
        )
        if sample.clustered or (freedom := len(root) - len(first)) < 1:
            return model, ()
        return model, (
            f"Test that the logistic form is right: J = {2 * found.cost:.1f} on {freedom} degrees of freedom, "
            f"p = {chdtrc(freedom, 2 * found.cost):.2g}.",
        )


def _tilting_loss(rising: Array, falling: Array | int, pull: Array) -> Loss:
    """``rising * exp(index) + falling * exp(-index) - pull * index``: the dual of a balancing problem."""

    def loss(index: Array) -> tuple[Array, Array, Array]:
        odds = np.exp(index[:, 0].clip(-LARGEST_INDEX, LARGEST_INDEX))
        up, down = rising * odds, falling / odds
        return up + down - pull * index[:, 0], (up - down - pull)[:, None], (up + down)[:, None, None]

    return loss


def _require_balance(model: IndexFit, table: Array, names: list[str], estimand: str) -> None:
    if not model.converged:
        gaps = np.abs((model.w * model.scores[:, 0]) @ (table - table.mean(axis=0))) / table.std(axis=0).clip(1e-9)
        worst = [names[j] for j in np.argsort(-gaps)[:4] if gaps[j] >= gaps.max() / 2]
        raise OverlapError(
            f"No positive weights balance the arms for {POPULATIONS[estimand]}: one arm cannot reach the mean of "
            f"{listing(worst)}. Merge rare levels, balance fewer terms, or use IPW with estimand 'ato'."
        )
