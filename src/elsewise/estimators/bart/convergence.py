"""Whether chains agree, and how many independent draws they are worth. Both take an array of chains by draws."""

import numpy as np

from elsewise.core.arrays import Array


def r_hat(chains: Array) -> float:
    """The split potential scale reduction: 1 when all half-chains share one distribution."""
    _, within, pooled = _variances(chains)
    return float(np.sqrt(pooled / within)) if within else 1.0


def effective_draws(chains: Array) -> float:
    """The effective sample size, by Geyer's (1992) initial monotone sequence over the half-chains."""
    centred, within, pooled = _variances(chains)
    if not within:
        return float(centred.size)
    length = centred.shape[1]
    covariances = np.fft.irfft(np.abs(np.fft.rfft(centred, 2 * length)) ** 2)[:, :length].mean(axis=0) / length
    correlations = 1 - (within - covariances) / pooled
    pairs = np.minimum.accumulate(correlations[: length // 2 * 2].reshape(-1, 2).sum(axis=1))
    return float(centred.size / max(2 * pairs[pairs > 0].sum() - 1, 1))


def _variances(chains: Array) -> tuple[Array, float, float]:
    length = chains.shape[1] // 2
    halves = np.concatenate([chains[:, :length], chains[:, -length:]])
    within, means = halves.var(axis=1, ddof=1).mean(), halves.mean(axis=1)
    return halves - means[:, None], within, within * (length - 1) / length + means.var(ddof=1)
