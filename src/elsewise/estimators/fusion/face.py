"""Federated estimation: sites lend their evidence to a target site, and no row leaves any of them."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import minimize

from elsewise.core import plots
from elsewise.core.arrays import Array
from elsewise.core.data import CausalData
from elsewise.core.encoding import Column, Encoder
from elsewise.core.errors import DataError, OverlapError, require_between
from elsewise.core.estimator import Method
from elsewise.core.fit import Fit
from elsewise.core.results import Contrast
from elsewise.core.sample import Sample
from elsewise.core.storage import FilePath, atomic_path
from elsewise.core.threads import thread_limit
from elsewise.core.treatment import Treatment
from elsewise.engines.learners.nuisances import Nuisances
from elsewise.engines.scores import overlap
from elsewise.engines.scores.losses import effect_scores
from elsewise.engines.scores.sandwich import fit_index
from elsewise.engines.scores.solver import as_estimate, student_measure
from elsewise.estimators.fusion.sources import encoded_as, require_same_arms

Message = dict[str, Any]
MOST_MESSAGE_BYTES = 1_000_000
# A mean over fewer rows than this could give one of them away.
FEWEST_ROWS_PER_LEVEL = 5
MOST_TERMS = 100


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class FederatedFit(Fit):
    """``sites`` has each site's estimate for the target population, and its ``weight``."""

    sites: pd.DataFrame

    def plot(self) -> Any:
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
        return _send(_invitation(self._checked(target)), path)

    def summarize(self, site: CausalData, invitation: Message | FilePath, path: FilePath | None = None) -> Message:
        """A site's estimate for the target's population, its variance, and its slopes in the covariates."""
        sample, asked = self._checked(site), _receive(invitation, {"arms", "columns", "means"})
        require_same_arms(Treatment("", "binary", tuple(asked["arms"])), sample.schema.treatment)
        encoder = Encoder(tuple(Column(**column | {"levels": tuple(column["levels"])}) for column in asked["columns"]))
        rows = encoded_as(encoder, sample, "flag")
        design = np.column_stack([np.ones(len(sample)), encoder.design(rows.x) - asked["means"]])
        with thread_limit(self.n_jobs):
            weights, scores = _tilt(design, ~rows.novel), self._scores(sample)
        slopes = np.linalg.lstsq(design * np.sqrt(weights)[:, None], scores * np.sqrt(weights), rcond=1e-8)[0]
        variance = np.sum((weights * (scores - design @ slopes)) ** 2) * len(scores) / max(len(scores) - len(slopes), 1)
        numbers = {"effect": float(weights @ scores), "variance": float(variance), "slopes": slopes[1:].tolist()}
        return _send({"invitation": _fingerprint(asked), "n": len(sample), **numbers}, path)

    def fit(self, target: CausalData, summaries: Mapping[str, Message | FilePath]) -> FederatedFit:
        sample = self._checked(target)
        answers = {
            name: _receive(each, {"invitation", "n", "effect", "variance", "slopes"})
            for name, each in summaries.items()
        }
        expected = _fingerprint(_invitation(sample))
        for name in (name for name, answer in answers.items() if answer["invitation"] != expected):
            raise DataError(f"Site {name!r} answered another invitation than this target's. Send it the current one.")
        with thread_limit(self.n_jobs):
            scores, design = self._scores(sample), sample.design()
        # Every site's estimate leans on the target's covariate means, so their errors are correlated.
        shared = np.array([scores, *(design @ answer["slopes"] for answer in answers.values())])
        covariance = np.atleast_2d(np.cov(shared)) / len(sample) + np.diag(
            [0, *(a["variance"] for a in answers.values())]
        )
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

    def _scores(self, sample: Sample) -> Array:
        nuisances = Nuisances(sample, self.random_state)
        if refusal := overlap.assess(sample, nuisances.propensity().values, 1, "ate")[1]:
            raise OverlapError(refusal.partition(" Set estimand")[0] + " Restrict the rows.")
        return effect_scores(nuisances)[:, 0]


def _invitation(sample: Sample) -> Message:
    encoder = sample.schema.encoder
    if len(encoder.term_sources()) > MOST_TERMS:
        raise DataError(f"The covariates make over {MOST_TERMS} terms, too many to match between sites. Use fewer.")
    for column, values in zip(encoder.columns, sample.x.T, strict=True):
        if column.levels and (fewest := np.bincount(values.astype(int)).min()) < FEWEST_ROWS_PER_LEVEL:
            raise DataError(
                f"A level of {column.name!r} has {fewest} rows, and sending it could identify them. Merge rare levels."
            )
    columns = [
        asdict(column) | {key: float(f"{getattr(column, key):.9g}") for key in ("typical", "mean", "sd")}
        for column in encoder.columns
    ]
    return {
        "arms": list(sample.schema.treatment.arms),
        "columns": columns,
        "means": (sample.design().mean(axis=0).round(9) + 0.0).tolist(),
    }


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


def _fingerprint(message: Message) -> str:
    return hashlib.sha256(json.dumps(message, sort_keys=True).encode()).hexdigest()


def _send(message: Message, path: FilePath | None) -> Message:
    if path is not None:
        with atomic_path(path) as scratch:
            scratch.write_text(json.dumps(message, indent=1), encoding="utf-8")
    return message


def _receive(message: Message | FilePath, keys: set[str]) -> Message:
    found: Any = message
    if not isinstance(message, dict):
        try:
            if Path(message).stat().st_size > MOST_MESSAGE_BYTES:
                raise ValueError(f"it is past the limit of {MOST_MESSAGE_BYTES:,} bytes")
            found = json.loads(Path(message).read_bytes())
        except (OSError, ValueError, RecursionError) as error:
            raise DataError(f"Could not read the message {str(message)!r}: {error}. Have it sent again.") from error
    if not isinstance(found, dict) or found.keys() != keys:
        raise DataError(
            f"Expected a FACE message with {sorted(keys)}. Check that invitations and summaries are not swapped."
        )
    return found
