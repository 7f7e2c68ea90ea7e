"""Simulated treatments and outcomes on any graph, real or generated, with their true effects.

Each takes ``edges`` in any form that `NetworkData` does, over nodes numbered from 0, or else draws a graph of ``n``.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.linalg import eigsh
from scipy.special import expit

from elsewise.core.arrays import Array
from elsewise.core.data import CausalData
from elsewise.core.errors import require_between, require_choice
from elsewise.core.links import EdgeReader, Matrix, edge_table
from elsewise.core.network import NetworkData
from elsewise.core.panel import PanelData
from elsewise.core.reading import find_column, read_table


@dataclass(frozen=True, eq=False, repr=False)
class NetworkDataset:
    """``table`` in its ``roles``, with its links and ``features``. ``truth`` is for scoring only."""

    table: pd.DataFrame
    roles: dict[str, Any]
    truth: pd.DataFrame
    edges: Any = None
    hyperedges: Any = None
    features: Matrix | None = None

    def data(self, **changes: Any) -> NetworkData:
        """The network, with any ``changes`` to the table's roles."""
        kind = PanelData if "unit" in self.roles else CausalData
        return NetworkData(
            kind(self.table, **self.roles | changes), self.edges, self.hyperedges, features=self.features
        )

    def __repr__(self) -> str:
        return f"NetworkDataset({len(self.table):,} rows; {self.roles}; truth: {list(self.truth.columns)})"


def random_graph(n: int = 2000, mean_degree: float = 10, *, spread: float = 0.5, random_state: int = 0) -> Matrix:
    """An adjacency matrix whose nodes' expected degrees are log-normal, with this ``spread``."""
    rng = np.random.default_rng([random_state, 1])
    appeal = rng.lognormal(0, spread, n)
    ends = np.repeat(np.arange(n), rng.multinomial(2 * round(n * mean_degree / 2), appeal / appeal.sum()))
    source, target = rng.permutation(ends).reshape(2, -1)
    links = sparse.csr_array((1.0 * (source != target), (source, target)), shape=(n, n))
    return (links + links.T).sign()


def topic_shares(
    counts: Matrix, n_topics: int = 50, *, n_words: int = 100, random_state: int = 0
) -> tuple[Array, Matrix]:
    """Each node's topic shares by latent Dirichlet allocation, and its counts of the topics' ``n_words`` top words."""
    from sklearn.decomposition import LatentDirichletAllocation

    model = LatentDirichletAllocation(n_topics, random_state=random_state)
    shares = model.fit_transform(counts)
    return shares, sparse.csr_array(counts)[:, np.unique(np.argsort(model.components_)[:, -n_words:])]


def network_confounding(
    edges: Any = None,
    topics: Array | None = None,
    features: Matrix | None = None,
    *,
    n: int = 2000,
    kappa_1: float = 10,
    kappa_2: float = 2,
    random_state: int = 0,
) -> NetworkDataset:
    """A node's ``topics`` (by ``kappa_1``) and the sum of its neighbours' (by ``kappa_2``) drive treatment and effect.

    This is the design of Guo, Li and Liu (2020). Learners see ``features`` if given (see `topic_shares`), and else the
    topics, of which ten are drawn by default.
    """
    rng = np.random.default_rng(random_state)
    links = _links(edges, n if topics is None else len(topics), 20, random_state, topics is not None)
    n = links.shape[0]
    topics = rng.dirichlet(np.full(10, 0.3), n) if topics is None else topics
    likeness = topics @ np.array([topics.mean(axis=0), topics[rng.integers(n)]]).T
    usual, keen = (kappa_1 * likeness + kappa_2 * links @ likeness).T
    t = rng.random(n) < expit(keen - usual)
    y = 5 * (usual + t * keen) + rng.normal(size=n)
    return _dataset(
        topics[:, :0] if features is not None else topics, t, y, {"effect": 5 * keen}, edges=links, features=features
    )


def network_spillover(
    edges: Any = None,
    *,
    n: int = 2000,
    threshold: float | None = None,
    shared_noise: float = 0.0,
    random_state: int = 0,
) -> NetworkDataset:
    """Treatment adds ``1 + x1``, and spills over by twice the neighbours' mean of what it added to theirs.

    With a ``threshold``, the spillover is instead 1 where the share of treated neighbours is above it. A node's ``x0``,
    its neighbours' and its degree drive both treatment and outcome. ``shared_noise`` scales shocks on the edges.
    """
    rng, links = np.random.default_rng(random_state), _links(edges, n, 6, random_state)
    n, degree = links.shape[0], links.sum(axis=1)
    x, mean = rng.normal(size=(n, 2)), sparse.diags_array(1 / np.where(degree > 0, degree, 1)) @ links
    standing = x[:, 0] + mean @ x[:, 0] + np.log1p(degree) - np.log1p(degree).mean()
    t, effect = rng.random(n) < expit(0.5 * standing), 1 + x[:, 1]
    spillover = 2 * mean @ (t * effect) if threshold is None else 1.0 * (mean @ t > threshold + 1e-6)
    shocks = sparse.triu(links).tocsr()
    shocks.data = rng.normal(size=shocks.nnz)
    shared = (shocks + shocks.T).sum(axis=1) / np.sqrt(np.maximum(np.diff(links.indptr), 1))
    y = standing + t * effect + spillover + shared_noise * shared + rng.normal(size=n)
    return _dataset(x, t, y, {"effect": effect, "spillover": spillover}, edges=links)


def hypergraph_spillover(
    hyperedges: Any = None,
    *,
    n: int = 2000,
    response: str = "linear",
    size: float = 1.0,
    n_covariates: int = 2,
    random_state: int = 0,
) -> NetworkDataset:
    """A node's spillover is ``size`` times the mean, over its groups, of what each group's other members do.

    "linear" is their mean of treatment times effect and "quadratic" a quadratic form in their mean of treatment times
    covariates, as in Ma et al. (2022). "together" is 3 if there are two or more others and all are treated. The default
    groups are triples, each either one group or three pairs, which look the same as edges.
    """
    require_choice("response", response, ["linear", "quadratic", "together"])
    rng = np.random.default_rng(random_state)
    if hyperedges is None:
        triples = np.arange(n - n % 3).reshape(-1, 3)
        whole = rng.random(len(triples)) < 0.5
        hyperedges = triples[whole].tolist() + triples[~whole][:, [0, 1, 1, 2, 0, 2]].reshape(-1, 2).tolist()
    else:
        listed = isinstance(hyperedges, list | tuple)
        n = 1 + int(
            max(map(max, hyperedges)) if listed else find_column(read_table(hyperedges), "node").astype(int).max()
        )
    incidence = EdgeReader(pd.RangeIndex(n), False).groups(hyperedges)
    (node, group), x = incidence.nonzero(), rng.normal(size=(n, n_covariates))
    choice, baseline, slopes = rng.normal(size=(3, n_covariates))
    t, form = rng.random(n) < expit(x @ choice / np.linalg.norm(choice)), rng.normal(size=(n_covariates, n_covariates))
    effect = np.sum(x @ form * x, axis=1) if response == "quadratic" else 1 + x @ slopes
    n_others = (incidence.sum(axis=0) - 1)[group, None]
    sent = t[:, None] * {"linear": effect[:, None], "quadratic": x, "together": np.ones((n, 1))}[response]
    others = ((incidence.T @ sent)[group] - sent[node]) / n_others
    if response == "together":
        others = 3.0 * (others == 1) * (n_others > 1)
    felt = np.sum(others @ form * others, axis=1) if response == "quadratic" else others[:, 0]
    spillover = size * np.bincount(node, felt, n) / np.maximum(np.bincount(node, minlength=n), 1)
    y = x @ baseline + t * effect + spillover + rng.normal(size=n)
    groups = pd.DataFrame({"hyperedge": group, "node": node})
    return _dataset(x, t, y, {"effect": effect, "spillover": spillover}, hyperedges=groups)


def network_contagion(
    edges: Any = None, *, n: int = 2000, feedback: float = 0.6, mediated: bool = False, random_state: int = 0
) -> NetworkDataset:
    """Neighbours' outcomes pull on one another, by ``feedback`` from 0 (not at all) to 0.9 (near a runaway).

    If ``mediated``, it is a mediator that they pull on. It carries the whole effect, and a hidden cause drives each
    node's treatment and outcome. The true effects are with half the others treated, each node's to about 1%.
    """
    require_between("feedback", feedback, 0, 0.9)
    rng, links = np.random.default_rng(random_state), _links(edges, n, 4, random_state)
    n = links.shape[0]
    pull = feedback / eigsh(links, 1, which="LA", v0=np.ones(n))[0][0] * links

    def settle(values: Array, power: float = 1) -> Array:
        """``(I - pull) ** -power``, by its binomial series."""
        total = term = values
        for k in range(1, int(np.log(1e-5) / np.log(feedback + 1e-9)) + 1):
            total = total + (term := (power + k - 1) / k * (pull @ term))
        return total

    x, hidden, noise, last = rng.normal(size=(4, n))
    t = rng.random(n) < expit(0.7 * x + 1.5 * mediated * hidden)
    reached = settle(2 * t + x) + settle(noise, 0.5)
    probes = rng.choice([-1.0, 1.0], (n, 64))
    direct = 2 + 2 * np.mean(probes * (pull @ (pull @ settle(probes))), axis=1)
    truth = {"effect": direct, "spillover": (2 * settle(np.ones(n)) - direct) / 2}
    found = _dataset(x[:, None], t, reached + mediated * (2 * hidden + last), truth, edges=links)
    if mediated:
        found.table["mediator"], found.roles["mediators"] = reached, ["mediator"]
    return found


def evolving_network(
    edges: Any = None,
    *,
    n: int = 1000,
    n_periods: int = 10,
    n_topics: int = 4,
    history: float = 1.0,
    network: float = 1.0,
    strength: float = 1.0,
    churn: float = 0.001,
    random_state: int = 0,
) -> NetworkDataset:
    """Hidden confounders that mix a node's past three periods, its neighbours' covariates and its own.

    The weights are ``history`` (at most 2.4, past which they grow without bound), ``network`` and 1, after Ma et al.
    (2021). Covariates are drawn afresh each period, when a share ``churn`` of the edges is away. The confounders drive
    the effect, and by ``strength`` the treatment.
    """
    require_between("history", history, 0, 1.2 * (network + 1))
    rng, links = np.random.default_rng(random_state), _links(edges, n, 10, random_state)
    n, pairs = links.shape[0], sparse.triu(links).tocoo()
    fading = np.abs(rng.normal(np.array([[2], [1], [0]]) / 3, 1 / 3, (3, n_topics)))
    fading, imprint = 1.8 * fading / fading.sum(axis=0), rng.normal(0, 0.5, n_topics)
    choice, loading = rng.random((2, n_topics))
    x, noise = rng.normal(size=(n_periods, n, n_topics)), rng.normal(size=(n_periods, n))
    past, t, level, dated = np.zeros((3, n, n_topics)), np.zeros((n_periods, n)), np.zeros((n_periods, n)), []
    for period in range(n_periods):
        kept = rng.random(pairs.nnz) >= churn
        dated.append(pd.DataFrame({"source": pairs.row[kept], "target": pairs.col[kept], "time": period}))
        now = sparse.csr_array((np.ones(kept.sum()), (pairs.row[kept], pairs.col[kept])), shape=(n, n))
        heard = (now + now.T) @ x[period] / np.sqrt(links.nnz / n)
        remembered = np.sum(fading[:, None] * past, axis=0) + (period > 0) * np.outer(2 * t[period - 1] - 1, imprint)
        z = (history * remembered + network * heard + x[period]) / (history + network + 1)
        past, level[period] = np.concatenate([z[None], past[:-1]]), 2 * z @ loading / np.linalg.norm(loading)
        t[period] = rng.random(n) < expit(strength * z @ choice / np.std(z @ choice))
    time, unit = np.indices(t.shape).reshape(2, -1)
    y = level + t * (1 + level) + noise
    found = _dataset(x.reshape(-1, n_topics), t.ravel(), y.ravel(), {"effect": 1 + level.ravel()})
    truth = found.truth.set_axis(pd.MultiIndex.from_arrays([unit, time], names=["unit", "time"])).sort_index()
    roles = found.roles | {"unit": "unit", "time": "time"}
    return NetworkDataset(found.table.assign(unit=unit, time=time), roles, truth, pd.concat(dated) if churn else links)


def _links(edges: Any, n: int, mean_degree: float, random_state: int, sized: bool = False) -> Matrix:
    """The adjacency matrix. Unless it is ``sized`` by ``n``, its last node is the highest that the edges name."""
    if edges is None:
        return random_graph(n, mean_degree, random_state=random_state)
    if sparse.issparse(edges) or hasattr(edges, "is_directed"):
        n, sized = edges.shape[0] if sparse.issparse(edges) else len(edges), True
    table = edge_table(edges, pd.RangeIndex(n))
    n = n if sized else 1 + int(table[["source", "target"]].astype(int).max().max())
    return EdgeReader(pd.RangeIndex(n), False).links(table)[0]


def _dataset(x: Array, t: Array, y: Array, truth: dict[str, Array], **links: Any) -> NetworkDataset:
    covariates = pd.DataFrame(x).add_prefix("x")
    roles = {"treatment": "treatment", "outcome": "outcome", "covariates": list(covariates.columns)}
    return NetworkDataset(covariates.assign(treatment=t.astype(int), outcome=y), roles, pd.DataFrame(truth), **links)
