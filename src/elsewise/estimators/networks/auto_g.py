"""Effects that travel beyond direct neighbours, because outcomes influence one another."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from elsewise.core.arrays import Array
from elsewise.core.errors import DataError, SettingError, require_between, require_choice, require_count
from elsewise.core.fit import Origin
from elsewise.core.links import Matrix
from elsewise.core.network import Graph, NetworkData
from elsewise.core.results import Measure
from elsewise.core.sample import Sample
from elsewise.core.storage import Stored, per_row, require_rows
from elsewise.core.threads import parallel_map, progress, thread_limit
from elsewise.engines.learners.nuisances import Nuisances
from elsewise.engines.scores.overlap import support
from elsewise.engines.scores.solver import student_measure
from elsewise.estimators.networks.auto_model import Block, unlinked_subset
from elsewise.estimators.networks.base import InterferenceFit, NetworkMethod, on_nodes, read_assignment
from elsewise.estimators.networks.nodes import CONTEXT_COMPONENTS, Neighbours, NodeInputs

# The table's first columns: the treatment that is set, and the one that the node took of its own accord.
ASSIGNED, NATURAL = 0, 1
# Averages rest on about so many simulated outcomes. A bootstrap replicate needs fewer, as all share their draws.
OUTCOMES_SIMULATED, OUTCOMES_PER_REPLICATE = 200_000, 4_000
FEWEST_ROWS_PER_TERM = 5


@dataclass(frozen=True)
class ChainGraph(Stored):
    """Blocks in causal order. The last is the outcome, which ``scale`` (centre, spread) returns to its units."""

    blocks: tuple[Block, ...]
    scale: tuple[float, float]

    def simulate(self, table: Array, links: Matrix, seed: int, *, noisy: bool = False) -> Array:
        """Redraw every block in ``table``, in place, and return each node's expected outcome given the rest."""
        for number, block in enumerate(self.blocks, 1):
            start, last = np.zeros(len(table)), number == len(self.blocks)
            drawn = block.run(block.field(table, links), links, seed + number, start, noisy or not last)
            table[:, block.target], means = drawn
        return self.scale[0] + self.scale[1] * means

    def gains(self, table: Array, links: Matrix, coverage: float, n_draws: int, seed: int, label: str | None) -> Array:
        """Each node's summed gain over nobody being treated, and its count of draws: as a control, then as treated."""
        rng, table, found = np.random.default_rng(seed), table.copy(order="F"), np.zeros((2, 2, len(table)))
        # One normal block has an exact mean, so nobody being treated need not be simulated again.
        exact, untreated = len(self.blocks) == 1 and not self.blocks[0].binary, None
        for draw in progress(rng.integers(2**62, size=n_draws).tolist(), label):
            if untreated is None or not exact:
                table[:, ASSIGNED] = 0
                untreated = self.simulate(table, links, draw)
            table[:, ASSIGNED] = treated = rng.random(len(table)) < coverage
            found += np.array([self.simulate(table, links, draw) - untreated, np.ones(len(table))])[:, None] * [
                ~treated,
                treated,
            ]
        return found


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class AutoGFit(InterferenceFit):
    """``coupling`` says, for each modelled variable, how much one neighbour's value adds to a node's mean or logit.

    Each node's results are simulated on first use, with the others treated at random at the rate ``coverage``.
    """

    model: ChainGraph
    coupling: pd.DataFrame
    table: Array | None = per_row()
    supported: Array | None = per_row()

    def outcomes(self, assignment: Any) -> pd.Series:
        """Each node's expected outcome under an assignment: one arm for all, a Series by node, or a list."""
        graph, settings = require_rows(self.graph, "outcomes()"), self.origin.settings
        table, links = require_rows(self.table, "outcomes()").copy(order="F"), _links(graph)
        table[:, ASSIGNED] = read_assignment(assignment, graph, self.schema.treatment.arms)
        seeds = np.random.default_rng(settings["random_state"]).integers(2**62, size=settings["n_draws"]).tolist()
        total: Any = sum(self.model.simulate(table, links, seed) for seed in progress(seeds, "Simulating outcomes"))
        return graph.frame({self.schema.outcome: total / len(seeds)})[self.schema.outcome]

    @cached_property
    def _gains(self) -> Array:
        graph, settings = require_rows(self.graph, "Each node's effect"), self.origin.settings
        options = settings["coverage"], settings["n_draws"], settings["random_state"]
        sums, counts = self.model.gains(require_rows(self.table, ""), _links(graph), *options, "Simulating effects")
        return sums / np.where(counts, counts, np.nan)

    def _frame(self, name: str) -> pd.DataFrame:
        effect = self._gains[1] - self._gains[0] if name == "effects" else self._gains[0]
        return require_rows(self.graph, name).frame({"effect": effect, "supported": require_rows(self.supported, name)})


@dataclass(frozen=True, kw_only=True)
class AutoGComputation(NetworkMethod):
    """Direct and spillover effects where linked nodes' outcomes influence one another, by Gibbs sampling.

    Data with ``mediators`` are read as a segregated graph: a hidden cause may drive each node's treatment and outcome,
    a node's treatment reaches its own outcome only through mediators, and it is the mediators that influence one
    another. Other segregated graphs are not covered.

    Parameters
    ----------
    coverage : float, default 0.5
        The share of the other nodes that is treated, at random, in the effects reported.
    estimator : {"pseudo-likelihood", "coding"}, default "pseudo-likelihood"
        Fit to every node, or only to nodes that are not linked to one another.
    resample_covariates : bool, default False
        Model the covariates as blocks too, and average over them. By default effects are for the covariates as seen.
    n_draws : int, default 400
        Simulations behind each node's results.
    n_bootstrap : int, default 100
        Networks simulated from the fitted model and refitted, for the intervals. 0 gives none.

    Assumptions
    -----------
    Links are undirected. Given all other nodes, a yes-or-no variable is logistic, and any other normal and linear, in
    the node's own values and its neighbours' sums. Outcomes have reached their equilibrium. Without mediators, the
    covariates include every common cause.

    References
    ----------
    Tchetgen Tchetgen, Fulcher and Shpitser (2021), JASA. Sherman and Shpitser (2018), NeurIPS.

    Examples
    --------
    >>> from elsewise.datasets import network_contagion
    >>> from elsewise.estimators import AutoGComputation
    >>> simulated = network_contagion()
    >>> found = AutoGComputation(n_bootstrap=0).fit(simulated.data()).estimate(effect="spillover")
    >>> bool(abs(found.value / simulated.truth.spillover.mean() - 1) < 0.25)
    True
    """

    coverage: float = 0.5
    estimator: str = "pseudo-likelihood"
    resample_covariates: bool = False
    n_draws: int = 400
    n_bootstrap: int = 100

    def _check_settings(self) -> None:
        require_between("coverage", self.coverage, 0.05, 0.95)
        require_choice("estimator", self.estimator, ["pseudo-likelihood", "coding"])
        require_count("n_draws", self.n_draws)
        require_count("n_bootstrap", self.n_bootstrap, 10 if self.n_bootstrap else 0)

    def fit(self, data: NetworkData) -> AutoGFit:
        sample, graph = self._sample(data), data.graph
        if graph.directed:
            raise DataError(f"{self.card.name} needs undirected edges. Set directed=False, or use ExposureMapping.")
        sample, links = self._exposure_known(graph, sample, Neighbours(graph.adjacency))[1], _links(graph)
        with thread_limit(self.n_jobs):
            table, unfitted = self._table(graph, sample)
            rows = [self._rows(block, table, links) for block in unfitted.blocks]
            table, supported = np.nan_to_num(table), support(Nuisances(sample, self.random_state))[1][:, 0]
            blocks = (block.fitted(table, links, each) for block, each in zip(unfitted.blocks, rows, strict=True))
            model = replace(unfitted, blocks=tuple(block.settled(table, links) for block in blocks))
            found = self._measures(model, table, links, rows, len(sample))
        share, notes = f"{self.coverage:.0%}", []
        if "mediators" in sample.extras:
            notes.append("A node's treatment is taken to reach its own outcome only through the mediators.")
        if not supported.all():
            notes.append(
                f"{np.sum(~supported):,} nodes had almost no chance of one arm. The model extrapolates to them."
            )
        meanings = {
            "direct": f"being treated, with {share} of the others treated at random",
            "spillover": f"having {share} of the others treated rather than none, if untreated",
            "total": f"being treated along with {share} of the others, rather than nobody being treated",
        }
        parts = {
            name: self._contrast(
                each, sample.schema, len(sample), *notes, **{} if each.interval else {"uncertainty": "none"}
            )
            for name, each in zip(meanings, found, strict=False)
        }
        return AutoGFit(
            origin=Origin(self.card.name, self.get_params(), sample.schema),
            contrasts={1: parts["direct"]},
            parts=parts,
            meanings=meanings,
            model=model,
            coupling=pd.DataFrame([each.as_row("value") for each in found[3:]], [block.name for block in model.blocks]),
            graph=graph,
            table=table,
            supported=on_nodes(supported, len(graph), False),
        )

    def _table(self, graph: Graph, sample: Sample) -> tuple[Array, ChainGraph]:
        """A standardised column for each variable, NaN where it is missing, and the blocks that read them."""
        inputs = NodeInputs.learn(graph, [Neighbours(graph.adjacency)], CONTEXT_COMPONENTS)
        covariates = inputs.own(graph.x, inputs.scores(graph))
        mediators = on_nodes(sample.extras.get("mediators", np.empty((len(sample), 0))), len(graph))
        names = graph.encoder.term_names() + [f"feature component {k}" for k in range(covariates.shape[1])]
        names = [*names[: covariates.shape[1]], *sample.schema.roles.get("mediators", ()), sample.schema.outcome]
        columns = [_standardised(values) for values in [*covariates.T, *mediators.T, graph.y]]
        first, hidden = NATURAL + 1, bool(mediators.shape[1])
        if self.resample_covariates and (hidden or any(len(each.levels) > 2 for each in graph.encoder.columns)):
            raise SettingError(
                "resample_covariates takes no mediators, and no category of over two levels. Leave it off."
            )
        blocks = []
        for number, (name, (_, binary, _)) in enumerate(zip(names, columns, strict=True)):
            earlier = tuple(range(first, first + number))
            if number >= covariates.shape[1]:
                blocks.append(Block(name, first + number, (ASSIGNED, *earlier), (ASSIGNED, *earlier), binary))
            elif self.resample_covariates:
                blocks.append(Block(name, first + number, earlier, earlier, binary))
        if hidden:
            # The front door: in the outcome's model a node's own treatment only stands in for the hidden cause, so it
            # keeps its natural value. A node with a hidden cause can have no undirected edge.
            blocks[-1] = replace(blocks[-1], own=(NATURAL, *blocks[-1].own[1:]), coupled=False)
        table = np.column_stack([graph.t, graph.t, *(values for values, _, _ in columns)])
        return np.asfortranarray(table), ChainGraph(tuple(blocks), columns[-1][2])

    def _rows(self, block: Block, table: Array, links: Matrix) -> Array:
        """The nodes for which every term of the block is known."""
        lacks_own = np.isnan(table[:, [block.target, *block.own]]).any(axis=1)
        lacks_sent: Any = np.isnan(table[:, [*block.heard, *[block.target] * block.coupled]]).any(axis=1)
        rows = ~lacks_own & ~Neighbours(links).any(lacks_sent)
        rows = unlinked_subset(links, rows, self.random_state) if self.estimator == "coding" and block.coupled else rows
        if rows.sum() < (needed := FEWEST_ROWS_PER_TERM * (3 + len(block.own) + len(block.heard))):
            raise DataError(
                f"The model of {block.name!r} needs {needed} nodes whose own and neighbours' values are all known, and "
                f"has {rows.sum()}. Fill in missing values, use fewer covariates, or use ExposureMapping."
            )
        return rows

    def _measures(self, model: ChainGraph, table: Array, links: Matrix, rows: list[Array], n: int) -> list[Measure]:
        """The direct, spillover and total effects on the first ``n`` nodes, and each block's coupling."""

        def numbers(model: ChainGraph, n_outcomes: int) -> list[float]:
            gains = model.gains(table, links, self.coverage, -(-n_outcomes // n), self.random_state, None)
            spillover, total = np.divide(*gains[:, :, :n].sum(axis=2))
            return [total - spillover, spillover, total, *(block.coupling for block in model.blocks)]

        def replicate(seed: int) -> list[float]:
            model.simulate(drawn := table.copy(order="F"), links, seed, noisy=True)
            blocks = (block.fitted(drawn, links, each) for block, each in zip(model.blocks, rows, strict=True))
            return numbers(replace(model, blocks=tuple(blocks)), OUTCOMES_PER_REPLICATE)

        values = numbers(model, OUTCOMES_SIMULATED)
        if not self.n_bootstrap:
            return [Measure(float(value)) for value in values]
        seeds = np.random.default_rng([self.random_state, 1]).integers(2**62, size=self.n_bootstrap).tolist()
        errors = np.std(parallel_map(replicate, seeds, "Bootstrapping"), axis=0, ddof=1)
        return [student_measure(value, se, self.n_bootstrap - 1) for value, se in zip(values, errors, strict=True)]


def _links(graph: Graph) -> Matrix:
    """Weights with a mean of 1, and indices of one type, so that the sampler is compiled once."""
    links = graph.adjacency
    parts = links.data / links.data.mean(), links.indices.astype(np.int64), links.indptr.astype(np.int64)
    return sparse.csr_array(parts, shape=links.shape)


def _standardised(values: Array) -> tuple[Array, bool, tuple[float, float]]:
    """As 0 and 1 if it has two values, and else as z-scores; whether it has; and the centre and spread."""
    seen = values[~np.isnan(values)]
    binary = len(np.unique(seen)) == 2
    centre, spread = (seen.min(), np.ptp(seen)) if binary else (seen.mean(), seen.std() or 1)
    return (values - centre) / spread, binary, (float(centre), float(spread))
