"""Least squares with weights that are shares."""

import numpy as np
from scipy.optimize import nnls

from elsewise.core.arrays import Array


def simplex_weights(gram: Array) -> Array:
    """The non-negative weights that sum to 1 and minimise ``weights @ gram @ weights``."""
    sizes, directions = np.linalg.eigh(gram / (np.trace(gram) or 1))
    # A sum that is only asked to be near 1 finds the same weights, up to a factor.
    system = np.vstack([(directions * np.sqrt(sizes.clip(0) + 1e-12)).T, np.ones(len(gram))])
    weights = nnls(system, np.append(np.zeros(len(gram)), 1), maxiter=100 * len(gram))[0]
    return weights / weights.sum()
