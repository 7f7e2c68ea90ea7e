"""Losses for effect estimates that need no true effect. Each is its mean squared error plus a constant."""

import numpy as np

from elsewise.core.arrays import Array
from elsewise.engines.learners.nuisances import Nuisances
from elsewise.engines.scores.doubly_robust import arm_scores


def centred(nuisances: Nuisances) -> tuple[Array, Array]:
    """The treatments (a column per contrast) and the outcome, less what the covariates predict of them."""
    sample = nuisances.sample
    if not sample.n_arms:
        return (sample.t - nuisances.mean_dose().values)[:, None], sample.y - nuisances.mean_outcome().values
    propensity = nuisances.propensity().values
    treatments = (sample.t[:, None] == np.arange(1, sample.n_arms)) - propensity[:, 1:]
    return treatments, sample.y - np.sum(nuisances.outcomes().values * propensity, axis=1)


def effect_scores(nuisances: Nuisances) -> Array:
    """For each row and contrast, a noisy but doubly robust stand-in for the effect."""
    scores = arm_scores(nuisances)
    return scores[:, 1:] - scores[:, :1]


def r_loss(nuisances: Nuisances, effects: Array) -> Array:
    """Each row's R-loss (Nie and Wager 2021), which counts errors most where overlap is best."""
    treatments, y = centred(nuisances)
    return (y - np.sum(treatments * effects, axis=1)) ** 2


def doubly_robust_loss(nuisances: Nuisances, effects: Array) -> Array:
    """Each row's squared distance from its doubly robust scores, which counts all rows alike."""
    return np.mean((effect_scores(nuisances) - effects) ** 2, axis=1)
