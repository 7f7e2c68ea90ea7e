"""Simulation designs for many arms, doses, factors, sequences, structured treatments and instruments."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

from elsewise.core.arrays import Array
from elsewise.core.errors import require_between, require_count
from elsewise.datasets.dataset import Dataset
from elsewise.datasets.simulators import generator


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Simulation(Dataset):
    """``outcome_at(rows, treatment)`` is the true mean outcome of rows like the table's, under any treatment.

    ``treatments`` holds the graphs that a structured treatment's keys stand for.
    """

    outcome_at: Callable[..., Array]
    treatments: Mapping[Any, Any] = field(default_factory=dict)

    def response(self, doses: Any) -> Array:
        """The true curve, averaged over the table's rows."""
        return np.array([self.outcome_at(self.table, dose).mean() for dose in doses])


def dose_curve(n: int = 500, *, random_state: int = 0) -> Simulation:
    """Nie, Ye, Liu and Nicolae (2021): six uniform covariates all but fix a dose between 0 and 1."""
    rng = generator(n, random_state)
    x1, _, x3, x4, x5, _ = (x := rng.random((n, 6))).T
    score = (10 * np.sin(x[:, :3].max(axis=1)) + x[:, 2:5].max(axis=1) ** 3) / (1 + (x1 + x5) ** 2)
    score += np.sin(x3 / 2) * (1 + np.exp(x4 - x3 / 2)) + x3**2 + 2 * np.sin(x4) + 2 * x5 - 6.5

    def outcome_at(rows: pd.DataFrame, dose: Any) -> Array:
        size = 4 * np.maximum(rows.x1, rows.x6) ** 3 * np.sin(rows.x4) / (1 + 2 * rows.x3**2)
        return np.asarray(np.cos(2 * np.pi * (dose - 0.5)) * (dose**2 + size))

    return _simulate(_named(x), expit(score + rng.normal(0, 0.5, n)), outcome_at, rng.normal(0, 0.5, n))


def dose_waves(n: int = 3000, *, n_arms: int = 1, n_covariates: int = 10, random_state: int = 0) -> Simulation:
    """An outcome that waves with a confounded dose. Several arms each have a wave: ``outcome_at(rows, arm, dose)``."""
    require_count("n_arms", n_arms)
    require_count("n_covariates", n_covariates, 2)
    rng = generator(n, random_state)
    table = _named(rng.normal(size=(n, n_covariates)))
    dose, noise = expit(0.7 * table.x2 + 1.3 * rng.normal(size=n)), rng.normal(0, 0.3, n)

    def wave(rows: pd.DataFrame, arm: Any, dose: Any) -> Array:
        return np.asarray(np.sin(3 * np.pi * dose / (1 + arm)) * (1 + rows.x1 / 2) + rows.x2 + arm / 2)

    if n_arms == 1:
        return _simulate(table, dose, lambda rows, dose: wave(rows, 0, dose), noise)
    arm = _choose(np.outer(table.x2, np.linspace(-0.5, 0.5, n_arms)), rng)
    roles = _roles(table, treatment_type="arms", dose="dose")
    return Simulation(
        table.assign(treatment=arm, dose=dose, outcome=wave(table, arm, dose) + noise), roles, outcome_at=wave
    )


def many_arms(
    n: int = 2000, *, n_arms: int = 4, n_covariates: int = 12, confounding: float = 1.0, random_state: int = 0
) -> Simulation:
    """Arm k's outcome rests on covariates 3k + 1 to 3k + 3, the first of which also draws rows to it."""
    require_count("n_arms", n_arms, 2)
    require_count("n_covariates", n_covariates, 3 * n_arms)
    rng = generator(n, random_state)
    table = _named(x := rng.normal(size=(n, n_covariates)))

    def outcome_at(rows: pd.DataFrame, arm: Any) -> Array:
        blocks = rows[list(table)].to_numpy()[:, : 3 * n_arms].reshape(len(rows), n_arms, 3)
        first, second, third = blocks[np.arange(len(rows)), arm].T
        return 2 * np.sin(first) + second + np.abs(third) + arm

    arm = _choose(confounding * x[:, : 3 * n_arms : 3], rng)
    return _simulate(table, arm, outcome_at, rng.normal(0, 0.5, n), treatment_type="arms")


def factorial(n: int = 3000, *, random_state: int = 0) -> Simulation:
    """Three confounded factors. Alone, ``a`` adds 1, ``b`` 2 and ``c`` nothing; ``a`` with ``b`` adds 1 more."""
    rng = generator(n, random_state)
    table = _named(x := rng.normal(size=(n, 4)))
    given = pd.DataFrame(rng.random((n, 3)) < expit(0.4 * (x[:, :3] + x[:, 3:])), columns=list("abc")).astype(int)

    def outcome_at(rows: pd.DataFrame, levels: Any) -> Array:
        a, b, _ = np.asarray(levels).T
        return np.asarray(a * (1 + rows.x1 / 2) + 2 * b + a * b + rows.x2 + rows.x3 + 2 * rows.x4)

    return _simulate(table, given, outcome_at, rng.normal(size=n), treatment_type="factorial")


def treatment_paths(n: int = 2000, *, random_state: int = 0) -> Simulation:
    """Three stages with 2, 2 and 3 options. Each choice follows the covariates and the choice before it."""
    rng = generator(n, random_state)
    table = _named(x := rng.normal(size=(n, 10)))
    given, before = {}, np.zeros(n)
    for stage, count in enumerate((2, 2, 3)):
        pull = 0.5 * x[:, stage] + 0.5 * before - 0.8
        given[f"stage{stage + 1}"] = before = _choose(np.outer(pull, np.arange(count)), rng)

    def outcome_at(rows: pd.DataFrame, path: Any) -> Array:
        first, second, third = np.asarray(path).T
        gains = first * (1 + rows.x4) + second * (rows.x5 - 0.5) + third * np.tanh(rows.x6) + first * (third == 2)
        return np.asarray(rows.x1 + np.sin(rows.x2) + rows.x3 / 2 + gains)

    return _simulate(table, pd.DataFrame(given), outcome_at, rng.normal(0, 0.5, n), treatment_type="sequence")


def small_world(
    n: int = 1000, *, n_graphs: int = 200, most_nodes: int = 119, confounding: float = 20.0, random_state: int = 0
) -> Simulation:
    """After Kaddour et al. (2021): a graph's mean path length and connectivity act beside a far larger baseline.

    ``truth`` has each row's chance of each graph, under its key.
    """
    import networkx as nx

    require_count("n_graphs", n_graphs, 2)
    require_count("most_nodes", most_nodes, 10)
    rng = generator(n, random_state)
    sizes = zip(rng.integers(10, most_nodes + 1, n_graphs).tolist(), rng.integers(3, 8, n_graphs).tolist(), strict=True)
    graphs = [nx.connected_watts_strogatz_graph(*size, rng.uniform(0.1, 1), seed=rng) for size in sizes]
    lengths = np.array([nx.average_shortest_path_length(graph) for graph in graphs])
    connectivity = np.array([nx.node_connectivity(graph) for graph in graphs])
    directions = rng.random((20, 3))
    directions /= np.linalg.norm(directions, axis=0)
    table = _named(x := rng.uniform(-1, 1, (n, 20)))

    def outcome_at(rows: pd.DataFrame, key: Any) -> Array:
        base, first, second = (rows[list(table)].to_numpy() @ directions).T
        return 100 * base + 0.2 * lengths[key] ** 2 * first + connectivity[key] * second

    logits = confounding * x**2 @ rng.random((20, n_graphs))
    found = _simulate(table, _choose(logits, rng), outcome_at, rng.normal(size=n), treatment_type="structured")
    return replace(found, truth=pd.DataFrame(softmax(logits, axis=1)), treatments=dict(enumerate(graphs)))


def airline_demand(n: int = 5000, *, rho: float = 0.9, random_state: int = 0) -> Simulation:
    """Hartford et al. (2017), scaled as in their code. Demand shocks move the price, and so does the cost of fuel."""
    require_between("rho", rho, -1, 1)
    rng = generator(n, random_state)
    table = pd.DataFrame({"time": rng.uniform(0, 10, n), "customer": rng.integers(1, 8, n)})
    cost, shock, noise = rng.normal(size=(3, n))

    def season(rows: pd.DataFrame) -> Array:
        time = rows.time.to_numpy()
        return 2 * ((time - 5) ** 4 / 600 + np.exp(-4 * (time - 5) ** 2) + time / 10 - 2)

    def outcome_at(rows: pd.DataFrame, price: Any) -> Array:
        price = 17.779 + 3.7 * np.asarray(price)
        return ((10 + price) * rows.customer.to_numpy() * season(rows) - 2 * price + 292.1) / 158

    price = (25 + (cost + 3) * season(table) + shock - 17.779) / 3.7
    return _simulate(table, price, outcome_at, rho * shock + np.sqrt(1 - rho**2) * noise, instrument=cost)


def schooling(n: int = 3000, *, effect: float = 0.1, strength: float = 1.0, random_state: int = 0) -> Simulation:
    """In the style of Card (1995): unseen ability raises schooling and log wages, and a nearby college only the first.

    Colleges are commoner in cities, which pay more, so the instrument is valid only given the covariates.
    """
    rng = generator(n, random_state)
    table = pd.DataFrame({"city": rng.integers(2, size=n), "age": rng.integers(24, 35, n)})
    near, ability = (rng.random(n) < 0.4 + 0.4 * table.city).astype(int), rng.normal(size=n)
    years = np.round(12 + strength * near + table.city / 2 + 1.5 * ability + rng.normal(size=n))

    def outcome_at(rows: pd.DataFrame, years: Any) -> Array:
        return np.asarray(4 + effect * years + 0.2 * rows.city + 0.03 * rows.age)

    return _simulate(table, years, outcome_at, 0.3 * ability + rng.normal(0, 0.2, n), near, treatment_type="dose")


def _named(x: Array) -> pd.DataFrame:
    return pd.DataFrame(x, columns=[f"x{j + 1}" for j in range(x.shape[1])])


def _choose(logits: Array, rng: np.random.Generator) -> Array:
    return (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)


def _roles(covariates: pd.DataFrame, **roles: Any) -> dict[str, Any]:
    return {"treatment": "treatment", "outcome": "outcome", "covariates": list(covariates)} | roles


def _simulate(
    covariates: pd.DataFrame,
    given: Any,
    outcome_at: Callable[..., Array],
    noise: Array,
    instrument: Any = None,
    **roles: Any,
) -> Simulation:
    """``given`` is the treatment: one column, or a frame of them."""
    if isinstance(given, pd.DataFrame):
        table, roles = covariates.join(given), roles | {"treatment": list(given)}
    else:
        table = covariates.assign(treatment=given)
    if instrument is not None:
        table, roles = table.assign(instrument=instrument), roles | {"instruments": ["instrument"]}
    mean = outcome_at(covariates, given)
    truth = pd.DataFrame({"mean": mean})
    return Simulation(table.assign(outcome=mean + noise), _roles(covariates, **roles), truth, outcome_at=outcome_at)
