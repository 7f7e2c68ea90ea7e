"""DirectLiNGAM: directions from noise that is not Gaussian."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import chdtrc

from elsewise.core.arrays import Array
from elsewise.core.errors import DataError, listing
from elsewise.core.threads import parallel_map, progress
from elsewise.structure.discovery.knowledge import Knowledge
from elsewise.structure.discovery.pattern import Link, Pattern
from elsewise.structure.discovery.scoring import Score, ScoreMethod
from elsewise.structure.variables import Variables

NORMALITY_LEVEL = 0.001
FEWEST_CELLS_THREADED = 200_000


@dataclass(frozen=True, kw_only=True)
class DirectLiNGAM(ScoreMethod):
    """Learn every edge's direction in a linear model, from the shape of its noise.

    The next variable in the order is the one that is most independent of what is left of the others once it is
    regressed out. Edges are then pruned by BIC. Between two variables whose noise looks Gaussian the order is a coin
    toss, so their edge is directed only if the rest of the graph decides it.

    Parameters
    ----------
    penalty : float, default 2
        A multiple of the usual BIC penalty. Higher gives fewer edges.
    required, forbidden, tiers, n_bootstrap
        See `DiscoveryMethod`.

    Assumptions
    -----------
    No cycles and no hidden common causes; linear effects among numbers; independent noise that is not Gaussian.

    References
    ----------
    Shimizu et al. (2011). Hyvarinen and Smith (2013), for the pairwise measure.

    Examples
    --------
    >>> import numpy as np, pandas as pd
    >>> from elsewise.structure import DirectLiNGAM
    >>> cause, noise = np.random.default_rng(0).uniform(size=(2, 2000))
    >>> DirectLiNGAM().fit(pd.DataFrame({"a": cause + noise, "b": cause})).graph
    CausalGraph(2 nodes: b -> a)
    """

    penalty: float = 2.0

    undecided_note = "An edge shown as -- could point either way: the noise at both its ends looks Gaussian."

    def _search(self, variables: Variables, knowledge: Knowledge) -> list[Link]:
        if discrete := [name for name, size in zip(variables.names, variables.sizes, strict=True) if size]:
            raise DataError(f"DirectLiNGAM needs continuous columns, unlike {listing(discrete)}. Use PC, GES or BOSS.")
        if len(variables.x) < 2 * len(variables.names):
            raise DataError("DirectLiNGAM needs twice as many rows as columns. Name fewer columns, or use PC or BOSS.")
        score = Score(variables, knowledge, self.penalty)
        order, noise = _causal_order(variables.x.T, knowledge)
        allowed = [
            frozenset(v for v in order[: order.index(k)] if not knowledge.forbidden[v, k]) for k in sorted(order)
        ]
        dag = [score.shrunk(node, earlier)[1] for node, earlier in enumerate(allowed)]
        jarque_bera = noise.shape[1] * (np.mean(noise**3, axis=1) ** 2 / 6 + (np.mean(noise**4, axis=1) - 3) ** 2 / 24)
        telling = chdtrc(2, jarque_bera) < NORMALITY_LEVEL
        pattern = Pattern.of_dag(dag, knowledge)
        for node, parents in enumerate(dag):
            for parent in parents:
                if telling[node] or telling[parent]:
                    pattern.settle(parent, node)
        return pattern.completed().links()


def _causal_order(columns: Array, knowledge: Knowledge) -> tuple[list[int], Array]:
    """The order, and each variable's standardised noise."""
    noise, left, order = columns - columns.mean(axis=1, keepdims=True), list(range(len(columns))), []
    # A variable waits for those that may cause it and that it may not cause.
    waits = (knowledge.forbidden & ~knowledge.forbidden.T).astype(int) + len(left) * knowledge.required.T
    for _ in progress(range(len(columns)), "Ordering"):
        noise[left] = rest = noise[left] / noise[left].std(axis=1, keepdims=True)
        correlation, single = rest @ rest.T / rest.shape[1], rest.astype(np.float32)
        work = partial(_residual_entropies, single, correlation)
        joint = _entropy(single)[:, None] + parallel_map(
            work, range(len(left)), parallel=rest.size > FEWEST_CELLS_THREADED
        )
        objections = np.sum(np.maximum(joint - joint.T, 0) ** 2, axis=1)
        first = np.lexsort((objections, waits[np.ix_(left, left)].sum(axis=1)))[0]
        order.append(left.pop(first))
        noise[left] -= np.outer(np.delete(correlation[first], first), rest[first])
    return order, noise


def _residual_entropies(columns: Array, correlation: Array, cause: int) -> Array:
    slopes = correlation[cause, :, None]
    residuals = columns - slopes.astype(np.float32) * columns[cause]
    residuals /= np.sqrt(np.maximum(1 - slopes**2, 1e-10)).astype(np.float32)
    return _entropy(residuals)


def _entropy(u: Array) -> Array:
    """Hyvarinen's approximation for standardised rows, less the entropy of a Gaussian."""
    size = np.abs(u)
    log_cosh = (size + np.log(1 + np.exp(-2 * np.minimum(size, 20)))).mean(axis=1).astype(float) - np.log(2)
    skew = (u * np.exp(-0.5 * np.minimum(u * u, 80))).mean(axis=1).astype(float)
    return -79.047 * (log_cosh - 0.37457) ** 2 - 7.4129 * skew**2
