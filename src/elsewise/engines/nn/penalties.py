"""Losses and distances between distributions. Arms are told apart by weights, so that shapes never change."""

import jax
import jax.numpy as jnp
import numpy as np

from elsewise.engines.nn.layers import Tensor, unit_length

SINKHORN_ROUNDS = 10
# A penalty over every pair of rows costs the square of the batch. ACE, CTAM and the graph networks stop at so many.
PENALISED_ROWS = 128


def outcome_loss(predicted: Tensor, y: Tensor, binary: Tensor) -> Tensor:
    """Each row's squared error, or its cross-entropy if ``predicted`` is a logit."""
    return jnp.where(binary, jax.nn.softplus(predicted) - y * predicted, (predicted - y) ** 2)


def weighted_mean(values: Tensor, w: Tensor) -> Tensor:
    """Over the first axis. It is 0 if the weights are."""
    return w @ values / jnp.maximum(w.sum(), 1e-8)


def own_column(table: Tensor, arm: Tensor) -> Tensor:
    """Each row's entry for the arm that it got."""
    return jnp.sum(table * jax.nn.one_hot(arm, table.shape[1]), axis=1)


def cross_entropy(logits: Tensor, arm: Tensor, w: Tensor) -> Tensor:
    return -weighted_mean(own_column(jax.nn.log_softmax(logits), arm), w)


def normal_parameters(outputs: Tensor) -> tuple[Tensor, Tensor]:
    """A diagonal normal's means, and its log standard deviations, held where they cannot overflow."""
    mean, log_sd = jnp.split(outputs, 2, axis=-1)
    return mean, 4 * jnp.tanh(log_sd / 4)


def normal_divergence(mean: Tensor, log_sd: Tensor, prior_mean: Tensor = 0.0, prior_log_sd: Tensor = 0.0) -> Tensor:
    """The Kullback-Leibler divergence of each row's diagonal normal from the prior."""
    squares = (jnp.exp(2 * log_sd) + (mean - prior_mean) ** 2) * jnp.exp(-2 * prior_log_sd)
    return jnp.sum(prior_log_sd - log_sd + (squares - 1) / 2, axis=-1)


def penalised(values: Tensor) -> Tensor:
    """At most `PENALISED_ROWS` lines, evenly spaced because a batch is in order of arm."""
    return values[:: -(-len(values) // PENALISED_ROWS)]


def squared_distances(a: Tensor, b: Tensor) -> Tensor:
    return jnp.maximum(jnp.sum(a**2, axis=1)[:, None] + jnp.sum(b**2, axis=1) - 2 * a @ b.T, 0)


def scale_free(representation: Tensor) -> Tensor:
    """The batch centred, and scaled to a mean squared length of 1. Otherwise shrinking it would erase any distance."""
    centred = representation - representation.mean(axis=0)
    return unit_length(centred.ravel()).reshape(centred.shape) * jnp.sqrt(len(centred))


def linear_mmd(rows: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """The squared distance between the means of the rows under two sets of weights."""
    return jnp.sum((weighted_mean(rows, first) - weighted_mean(rows, second)) ** 2) * _both_present(first, second)


def kernel_mmd(rows: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """The unbiased squared MMD, under a Gaussian kernel as wide as the rows' mean squared distance."""
    distances = squared_distances(rows, rows)
    kernel = jnp.exp(-distances / jax.lax.stop_gradient(distances.mean() + 1e-8))
    others = 1 - jnp.eye(len(rows))

    def mean(a: Tensor, b: Tensor) -> Tensor:
        return a @ (kernel * others) @ b / jnp.maximum(a @ others @ b, 1e-8)

    return (mean(first, first) + mean(second, second) - 2 * mean(first, second)) * _both_present(first, second)


def wasserstein(rows: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """The earth mover's distance, by Sinkhorn's scaling. The plan is optimal, so it needs no gradient of its own."""
    a, b = _shares(first), _shares(second)
    costs = jnp.sqrt(squared_distances(rows, rows) + 1e-6)
    kernel = _sinkhorn_kernel(costs, a, b)
    v = jax.lax.fori_loop(0, SINKHORN_ROUNDS, lambda _, v: b / (a / (kernel @ v + 1e-20) @ kernel + 1e-20), b)
    u = a / (kernel @ v + 1e-20)
    return u @ (kernel * costs) @ v * _both_present(first, second)


def wasserstein_barycentre(rows: Tensor, masses: Tensor) -> Tensor:
    """The weights on ``rows`` that cost least to move to the lines of ``masses``, in squares."""
    shares = _shares(masses)
    kernel = _sinkhorn_kernel(squared_distances(rows, rows), shares.mean(axis=0), shares.mean(axis=0))

    def project(_: int, state: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        arriving = shares / (state[0] @ kernel + 1e-20) @ kernel + 1e-20
        centre = jnp.exp(jnp.log(arriving).mean(axis=0))
        return centre / arriving, centre

    return jax.lax.fori_loop(0, SINKHORN_ROUNDS, project, (jnp.ones_like(shares), shares[0]))[1]


def imbalance(representation: Tensor, masses: Tensor, distance: str = "mmd", across: str = "pairs") -> Tensor:
    """The mean distance between all "pairs" of arms, or from each arm to their "barycentre", whatever the scale."""
    rows, measure = scale_free(representation), DISTANCES[distance]
    if across == "pairs":
        first, second = (masses[side] for side in np.triu_indices(len(masses), 1))
        return jax.vmap(measure, (None, 0, 0))(rows, first, second).mean()
    # Under either MMD, the barycentre is the even mixture.
    centre = wasserstein_barycentre(rows, masses) if distance == "wasserstein" else _shares(masses).mean(axis=0)
    return jax.vmap(measure, (None, 0, None))(rows, masses, centre).mean()


DISTANCES = {"mmd": linear_mmd, "kernel_mmd": kernel_mmd, "wasserstein": wasserstein}


def _shares(masses: Tensor) -> Tensor:
    return masses / jnp.maximum(masses.sum(axis=-1, keepdims=True), 1e-8)


def _sinkhorn_kernel(costs: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return jax.lax.stop_gradient(jnp.exp(-10 * costs / (a @ costs @ b + 1e-8)) + 1e-12)


def _both_present(first: Tensor, second: Tensor) -> Tensor:
    return (jnp.count_nonzero(first) > 1) & (jnp.count_nonzero(second) > 1)
