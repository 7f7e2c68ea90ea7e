"""Direct and spillover effects, where the others' treatments matter through one summary of the neighbours'."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from elsewise.core.arrays import Array
from elsewise.core.balance import effective_size
from elsewise.core.encoding import Column, Encoder
from elsewise.core.errors import SettingError, require_between, require_choice, require_count
from elsewise.core.fit import Origin
from elsewise.core.network import Graph, NetworkData
from elsewise.core.results import Contrast
from elsewise.core.sample import Sample
from elsewise.core.threads import thread_limit
from elsewise.engines.learners.crossfit import check_learner
from elsewise.engines.learners.nuisances import Nuisances
from elsewise.engines.scores.overlap import LEAST_PROPENSITY, RARE_ARM_FRACTION, support
from elsewise.engines.scores.solver import Solution, weighted_mean
from elsewise.estimators.networks.base import InterferenceFit, NetworkMethod, on_nodes, read_assignment
from elsewise.estimators.networks.chances import (
    ANY,
    DRAWS_AT_ONCE,
    Exposure,
    calibrated,
    independent_chances,
    redrawn_chances,
)
from elsewise.estimators.networks.dependence import Dependence
from elsewise.estimators.networks.nodes import CONTEXT_COMPONENTS, Neighbours, NodeInputs, describe

USUAL_CUTS = {"count": (0, 1), "share": (0.5,)}
# An arm and a level of exposure. A level of None is the one that each node had.
Cell = tuple[int, int | None]


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ExposureFit(InterferenceFit):
    """``cells`` has, for each arm and level of ``exposure``, its ``nodes`` and what they are worth after weighting."""

    exposure: Exposure
    cells: pd.DataFrame


@dataclass(frozen=True)
class _Cells:
    """The sample's nodes, with their ``chances`` of each arm and level and their ``expected`` outcomes there."""

    sample: Sample
    levels: Array
    chances: Array
    expected: Array
    retention: Array

    def column(self, table: Array, arm: int | Array, level: int | None) -> Array:
        return table[np.arange(len(self.levels)), arm, self.levels if level is None else level]

    def chance(self, arm: int, level: int | None) -> Array:
        given = 1 if level is not None else self.column(self.chances, 0, None) + self.column(self.chances, 1, None)
        return self.column(self.chances, arm, level) / np.maximum(given, 1e-300)

    def members(self, arm: int, level: int | None) -> Array:
        return (self.sample.t == arm) & (level is None or self.levels == level)

    def possible(self, arm: int, level: int | None) -> Array:
        floor = min(LEAST_PROPENSITY, RARE_ARM_FRACTION * self.members(arm, level).mean())
        return (self.chance(arm, level) >= floor) & (floor > 0)

    def weights(self, cell: Cell, population: Array) -> Array:
        rows = population & self.members(*cell) & self.sample.observed
        return rows / np.where(rows, self.chance(*cell) * self.retention, 1)

    def mean(self, cell: Cell, population: Array) -> Solution:
        expected = self.column(self.expected, *cell)
        return weighted_mean(expected, 1.0 * population) + weighted_mean(
            self.sample.y - expected, self.weights(cell, population)
        )


@dataclass(frozen=True, kw_only=True)
class ExposureMapping(NetworkMethod):
    """Doubly robust direct, spillover and total effects, with intervals that allow for the network.

    It adjusts for the covariates, the neighbours' mean covariates and the number of neighbours. A node that had almost
    no chance of one side of a contrast, as an isolated node has of exposure, leaves both sides and is counted; the
    estimand is then "supported". Each node's own effect and spillover come from the outcome model, out of fold.

    Parameters
    ----------
    exposure : {"auto", "any", "count", "share"}, default "auto"
        How the neighbours' treatments are summed up. "auto" is "any" if most nodes could have had no treated
        neighbour, and otherwise a share above the network's own.
    cuts : list of float, optional
        A node's level is how many of these its count or share is above. Default: 0 and 1, or a half.
    design : float or function, optional
        For an experiment: the chance with which each node was treated independently, or a function that takes a NumPy
        generator and redraws the whole assignment. Default: treatment is modelled.
    adjust_outcome : bool, default True
        False leaves Hajek's weighted means.
    n_draws : int, default 1000
        Assignments redrawn to find the chances of exposure, where no formula gives them.
    outcome_model, propensity_model
        As for `AIPW`.

    Assumptions
    -----------
    Others' treatments reach a node only through its level of exposure. What is adjusted for includes every common
    cause of its outcome and its own or its neighbours' treatments. Nodes more than two steps apart, and in different
    clusters, are independent.

    References
    ----------
    Aronow and Samii (2017). Forastiere, Airoldi and Mealli (2021).

    Examples
    --------
    >>> import numpy as np, pandas as pd, elsewise as ew
    >>> from elsewise.estimators import ExposureMapping
    >>> coin, noise = np.random.default_rng(0).normal(size=(2, 2000))
    >>> t = coin > 0
    >>> frame = pd.DataFrame({"t": t, "y": 2 * t + (np.roll(t, 1) | np.roll(t, -1)) + noise})
    >>> ring = [(node, (node + 1) % 2000) for node in range(2000)]
    >>> data = ew.CausalData(frame, treatment="t", outcome="y", covariates=[])
    >>> fit = ExposureMapping().fit(ew.NetworkData(data, ring))
    >>> [round(fit.estimate(effect=name).value) for name in ("direct", "spillover", "total")]
    [2, 1, 3]
    """

    exposure: str = "auto"
    cuts: Sequence[float] | None = None
    design: float | Callable[[np.random.Generator], Any] | None = None
    adjust_outcome: bool = True
    n_draws: int = 1000
    outcome_model: Any = None
    propensity_model: Any = None

    def _check_settings(self) -> None:
        require_choice("exposure", self.exposure, ["auto", "any", *USUAL_CUTS])
        require_count("n_draws", self.n_draws, 100)
        for name in ("outcome_model", "propensity_model"):
            check_learner(name, getattr(self, name))
        if self.design is not None and not callable(self.design):
            require_between("design", self.design, 1e-6, 1 - 1e-6)
        if self.cuts is not None:
            if self.exposure not in USUAL_CUTS or np.ndim(self.cuts) != 1 or not len(self.cuts):
                raise SettingError("cuts is a list of numbers, and goes with an exposure of 'count' or 'share'.")
            for cut in self.cuts:
                require_between("Each cut", cut, 0, 1 if self.exposure == "share" else np.inf)

    def fit(self, data: NetworkData) -> ExposureFit:
        sample, graph = self._sample(data), data.graph
        neighbours = Neighbours(graph.adjacency)
        known, sample = self._exposure_known(graph, sample, neighbours)
        rows, exposure = np.flatnonzero(known), self._exposure(neighbours, sample)
        dependence = Dependence(graph.adjacency, np.append(sample.cluster, _own_clusters(sample, graph)))
        with thread_limit(self.n_jobs):
            cells = self._cells(graph, sample, rows, neighbours, exposure)
            compared = _comparisons(exposure)
            parts = self._parts(
                cells, {name: pair for name, (*pair, _) in compared.items()}, exposure, rows, dependence
            )

        def placed(effect: Array, supported: Array) -> dict[str, Array]:
            columns = {"effect": np.full(len(graph), np.nan), "supported": np.zeros(len(graph), bool)}
            columns["effect"][rows], columns["supported"][rows] = effect, supported
            return columns

        t, expected = cells.sample.t, cells.expected
        return ExposureFit(
            origin=Origin(self.card.name, self.get_params(), sample.schema),
            contrasts={1: parts["direct"]},
            parts=parts,
            meanings={name: meaning for name, (*_, meaning) in compared.items()},
            exposure=exposure,
            cells=_cell_table(cells, exposure),
            graph=graph,
            per_node={
                "effects": placed(
                    cells.column(expected, 1, None) - cells.column(expected, 0, None),
                    cells.possible(0, None) & cells.possible(1, None),
                ),
                "spillover": placed(
                    cells.column(expected, t, None) - cells.column(expected, t, 0),
                    np.where(t, cells.possible(1, 0), cells.possible(0, 0)),
                ),
            },
        )

    def _exposure(self, neighbours: Neighbours, sample: Sample) -> Exposure:
        if self.exposure in USUAL_CUTS:
            cuts = USUAL_CUTS[self.exposure] if self.cuts is None else self.cuts
            return Exposure(self.exposure, tuple(sorted(set(map(float, cuts)))))
        return ANY if self.exposure == "any" else Exposure.suited_to(neighbours, float(sample.t.mean()))

    def _cells(self, graph: Graph, sample: Sample, rows: Array, neighbours: Neighbours, exposure: Exposure) -> _Cells:
        inputs = NodeInputs.learn(graph, [neighbours], CONTEXT_COMPONENTS)
        x, encoder = describe(graph.encoder, graph.x, inputs.context(graph.x, inputs.scores(graph), neighbours))
        sample, levels = sample.with_covariates(x[: len(sample)], encoder), exposure.levels(neighbours, graph.t == 1)
        chances = self._chances(graph, sample, rows, neighbours, exposure, levels[rows])
        encoder = Encoder((*encoder.columns, Column("exposure", tuple(range(exposure.n_levels)))))
        sample = sample.take(rows).with_covariates(np.column_stack([x[rows], levels[rows]]), encoder)
        nuisances = Nuisances(sample, self.random_state)
        expected = np.zeros(chances.shape)
        if self.adjust_outcome:
            model = nuisances.regress(
                sample.y, sample.observed, sample.schema.binary, self.outcome_model, with_arm=True
            )
            for arm, level in np.ndindex(expected.shape[1:]):
                there = np.column_stack([x[rows], np.tile([level, arm], (len(rows), 1))])
                expected[:, arm, level] = model.model.predict(there, nuisances.folds)
        return _Cells(sample, levels[rows], chances, expected, nuisances.retention())

    def _chances(
        self, graph: Graph, sample: Sample, rows: Array, neighbours: Neighbours, exposure: Exposure, levels: Array
    ) -> Array:
        if callable(design := self.design):

            def draw(rng: np.random.Generator) -> Array:
                arms = sample.schema.treatment.arms
                return np.column_stack([read_assignment(design(rng), graph, arms) for _ in range(DRAWS_AT_ONCE)])

            return redrawn_chances(exposure, neighbours, draw, self.n_draws, self.random_state)[rows]
        if design is None:
            nuisances = Nuisances(sample, self.random_state, propensity_model=self.propensity_model)
            support(nuisances)  # Raises if the arms are separated.
            p = on_nodes(nuisances.propensity().values[:, 1], len(graph), 0.5)
        else:
            p = np.full(len(graph), design)
        exposed = independent_chances(exposure, neighbours, p, self.n_draws, self.random_state)[rows]
        given_arm = calibrated(exposed, levels, sample.t[rows], p[rows]) if design is None else exposed[:, None]
        return np.column_stack([1 - p, p])[rows, :, None] * given_arm

    def _parts(
        self, cells: _Cells, compared: dict[str, Any], exposure: Exposure, rows: Array, dependence: Dependence
    ) -> dict[str, Contrast]:
        parts, solved, schema, fewest = {}, {}, cells.sample.schema, self.card.fewest_per_arm
        for name, pair in compared.items():
            population = cells.possible(*pair[0]) & cells.possible(*pair[1])
            count, (arm, level) = min(
                ((np.count_nonzero(cells.weights(cell, population)), cell) for cell in pair), key=lambda each: each[0]
            )
            if count < fewest:
                where = "" if level is None else f" with {exposure.in_words(level)}"
                parts[name] = Contrast(
                    refusal=f"Of the nodes that could be on either side of the {name} effect, {count} are in arm "
                    f"{schema.treatment.arms[arm]!r}{where}, and it needs {fewest}. Choose another exposure."
                )
                continue
            solution = cells.mean(pair[0], population) - cells.mean(pair[1], population)
            solved[name] = (
                Solution(solution.value, np.bincount(rows, solution.influence, len(dependence.cluster))),
                population,
            )
        measures = dependence.measures([solution for solution, _ in solved.values()]) if solved else []
        for (name, (_, population)), found in zip(solved.items(), measures, strict=True):
            lacking = np.sum(~population)
            note = f"The {name} effect leaves out {lacking:,} nodes that had almost no chance of one of its two sides."
            estimand, notes = ("supported", [note]) if lacking else ("ate", [])
            parts[name] = self._contrast(found, schema, population.sum(), *notes, estimand=estimand)
        return {name: parts[name] for name in compared}


def _comparisons(exposure: Exposure) -> dict[str, tuple[Cell, Cell, str]]:
    top, words = exposure.n_levels - 1, exposure.in_words
    compared: dict[str, tuple[Cell, Cell, str]] = {
        "direct": ((1, None), (0, None), "being treated, with the neighbours as they were"),
        "spillover": ((0, top), (0, 0), f"having {words(top)} rather than {words(0)}, if untreated"),
        "total": ((1, top), (0, 0), f"being treated with {words(top)}, rather than untreated with {words(0)}"),
        "spillover if treated": ((1, top), (1, 0), f"having {words(top)} rather than {words(0)}, if treated"),
    }
    for level in range(exposure.n_levels):
        compared[f"direct at level {level}"] = (1, level), (0, level), f"being treated, with {words(level)}"
    for level in range(1, top):
        meaning = f"having {words(level)} rather than {words(0)}, if untreated"
        compared[f"spillover at level {level}"] = (0, level), (0, 0), meaning
    return compared


def _cell_table(cells: _Cells, exposure: Exposure) -> pd.DataFrame:
    lines = []
    for arm, level in np.ndindex(2, exposure.n_levels):
        w = cells.weights((arm, level), cells.possible(arm, level))
        sizes = cells.members(arm, level).sum(), effective_size(w)
        lines.append((cells.sample.schema.treatment.arms[arm], level, exposure.in_words(level), *sizes))
    return pd.DataFrame(lines, columns=["arm", "level", "exposure", "nodes", "effective_nodes"]).astype({"arm": str})


def _own_clusters(sample: Sample, graph: Graph) -> Array:
    return sample.cluster.max() + 1 + np.arange(len(graph) - len(sample))
