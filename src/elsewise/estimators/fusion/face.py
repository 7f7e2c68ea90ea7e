"""Federated estimation: sites lend their evidence to a target site, and no row leaves any of them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.optimize import minimize

from elsewise.core import plots
from elsewise.core.arrays import Array
from elsewise.core.data import CausalData
from elsewise.core.errors import OverlapError, SettingError, require_between
from elsewise.core.estimator import Method
from elsewise.core.fit import Fit
from elsewise.core.results import Contrast
from elsewise.core.storage import FilePath
from elsewise.core.threads import thread_limit
from elsewise.engines.scores.sandwich import fit_index
from elsewise.engines.scores.solver import as_estimate, student_measure
from elsewise.estimators.fusion.messages import Message, invitation_of, read_invitation, read_summary, send
from elsewise.estimators.fusion.sources import encoded_as, require_same_arms, scores_for_all_rows

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class FederatedFit(Fit):
    """``sites`` has each site's estimate for the target population, and its ``weight``."""

    sites: pd.DataFrame

    def plot(self) -> "Figure":
        """Each site's estimate with its weight, and the combined one."""
        shown = {
            f"{row.Index} ({row.weight:.0%})": student_measure(row.effect, row.se) for row in self.sites.itertuples()
        }
        return plots.interval_plot(shown | {"Combined": self.estimate()}, f"Effect on {self.schema.outcome}")


@dataclass(frozen=True, kw_only=True)
class FACE(Method):
    """The effect at a target site, borrowing from other sites as far as they agree with it.

    The target sends out `invite`, each site answers with `summarize`, and the target calls `fit`. Each message is a
    small dict, or a JSON file if given a path. A site reweights its rows to the target's covariate means.

    Parameters
    ----------
    penalty : float, optional
        How hard disagreement with the target counts against a site. Default: the total number of rows to the power 0.4.

    Assumptions
    -----------
    The target is unconfounded. A site earns weight if it is too, and its effect is linear in the covariates or its
    population differs by an exponential tilt. Intervals are too short if a site's bias is about one standard error, too
    small to notice. Summaries are not a formal guarantee of privacy.

    References
    ----------
    Han, Hou, Cho, Duan and Cai (2025), JASA.

    Examples
    --------
    >>> from elsewise.datasets import nie_wager
    >>> from elsewise.estimators import FACE
    >>> target, site = nie_wager("C", 300).data(), nie_wager("C", 2000, random_state=1).data()
    >>> summary = FACE().summarize(site, FACE().invite(target))
    >>> bool(FACE().fit(target, {"north": summary}).sites.weight["north"] > 0.5)
    True
    """

    penalty: float | None = None

    def _check_settings(self) -> None:
        if self.penalty is not None:
            require_between("penalty", self.penalty, 0)

    def invite(self, target: CausalData, path: FilePath | None = None) -> Message:
        """The target's covariates: their names, levels, means and spreads."""
        return send(invitation_of(self._checked(target)), path)

    def summarize(self, site: CausalData, invitation: Message | FilePath, path: FilePath | None = None) -> Message:
        """A site's estimate for the target's population, its variance, and its slopes in the covariates."""
        sample, asked = self._checked(site), read_invitation(invitation)
        require_same_arms(asked.treatment, sample.schema.treatment)
        rows = encoded_as(asked.encoder, sample, "flag")
        design = np.column_stack([np.ones(len(sample)), asked.encoder.design(rows.x) - asked.means])
        with thread_limit(self.n_jobs):
            weights, scores = _tilt(design, ~rows.novel), scores_for_all_rows(sample, self.random_state)
        slopes = np.linalg.lstsq(design * np.sqrt(weights)[:, None], scores * np.sqrt(weights), rcond=1e-8)[0]
        variance = np.sum((weights * (scores - design @ slopes)) ** 2) * len(scores) / max(len(scores) - len(slopes), 1)
        numbers = {"effect": float(weights @ scores), "variance": float(variance), "slopes": slopes[1:].tolist()}
        return send({"invitation": asked.fingerprint, "n": len(sample), **numbers}, path)

    def fit(self, target: CausalData, summaries: Mapping[str, Message | FilePath]) -> FederatedFit:
        sample = self._checked(target)
        if not isinstance(summaries, Mapping):
            raise SettingError("summaries must be a dict from each site's name to its summary, or to that file's path.")
        invitation = invitation_of(sample)
        answers = {name: read_summary(each, invitation, name) for name, each in summaries.items()}
        with thread_limit(self.n_jobs):
            scores, design = scores_for_all_rows(sample, self.random_state), sample.design()
        # Every site's estimate leans on the target's covariate means, so their errors are correlated.
        shared = np.array([scores, *(design @ answer["slopes"] for answer in answers.values())])
        own = [0, *(answer["variance"] for answer in answers.values())]
        covariance = np.atleast_2d(np.cov(shared)) / len(sample) + np.diag(own)
        effects = np.array([scores.mean(), *(answer["effect"] for answer in answers.values())])
        n_total = len(sample) + sum(answer["n"] for answer in answers.values())
        penalty = n_total**0.4 if self.penalty is None else self.penalty
        weights = _site_weights(
            covariance / covariance[0, 0], penalty / n_total * (effects - effects[0]) ** 2 / covariance[0, 0]
        )
        found = student_measure(weights @ effects, np.sqrt(weights @ covariance @ weights), len(sample) - 1)
        sites = pd.DataFrame(
            {"effect": effects, "se": np.sqrt(np.diag(covariance)), "weight": weights}, ["(target)", *map(str, answers)]
        )
        note = f"Other sites, with {n_total - len(sample):,} rows, carry {1 - weights[0]:.0%} of the weight."
        estimate = as_estimate(found, sample, 1, "ate", self.card.uncertainty, (note,))
        return FederatedFit(origin=self._origin(sample), contrasts={1: Contrast(estimate)}, sites=sites)


def _tilt(design: Array, usable: Array) -> Array:
    """Weights that sum to 1, are exponential in the design, and give its columns after the first a mean of 0."""
    others = design[:, 1:]
    fit = fit_index(others, lambda index: (np.exp(index[:, 0]), np.exp(index), np.exp(index)[:, :, None]), 1.0 * usable)
    weights = usable * np.exp(fit.index[:, 0] - fit.index.max())
    weights /= weights.sum() or 1
    if not weights.any() or np.abs(weights @ others).max() > 1e-4 or 1 / (weights @ weights) < 2 * design.shape[1] + 10:
        raise OverlapError("This site's rows cannot be weighted to resemble the target's. Leave the site out.")
    return weights


def _site_weights(covariance: Array, tolls: Array) -> Array:
    size = len(tolls)
    found = minimize(
        lambda w: (w @ covariance @ w + tolls @ w, 2 * covariance @ w + tolls),
        np.eye(size)[0],
        jac=True,
        bounds=[(0, 1)] * size,
        constraints={"type": "eq", "fun": lambda w: w.sum() - 1},
        tol=1e-12,
    )
    return found.x.clip(0) / found.x.clip(0).sum()
