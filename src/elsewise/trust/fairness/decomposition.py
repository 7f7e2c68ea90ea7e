"""A disparity as direct, indirect and spurious parts (Zhang and Bareinboim 2018), from doubly robust scores."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from elsewise.core.arrays import Array
from elsewise.core.encoding import Encoder
from elsewise.core.errors import NotIdentifiedError, OverlapError, listing
from elsewise.core.ordering import row_ranks
from elsewise.engines.learners.crossfit import cross_fit
from elsewise.engines.learners.folds import default_fold_count
from elsewise.engines.scores.overlap import LEAST_PROPENSITY, MOST_UNSUPPORTED, RARE_ARM_FRACTION
from elsewise.engines.scores.solver import Solution, measure, weighted_mean
from elsewise.trust.inputs import even_folds

if TYPE_CHECKING:
    from elsewise.structure.graph.causal_graph import CausalGraph

FEWEST_PER_CELL = 20


def split(
    encoder: Encoder, x: Array, confounders: Sequence[int], member: Array, y: Array, random_state: int
) -> pd.DataFrame:
    """The members' mean minus the others', and three parts that add up to it. Other columns of ``x`` are mediators."""
    reference, members = weighted_mean(y, 1.0 - member), weighted_mean(y, member * 1.0)
    crossed = _as_members(encoder, x, member, y, random_state)
    switched = crossed
    if len(confounders) < x.shape[1]:
        switched = _as_members(encoder.select(confounders), x[:, confounders], member, y, random_state)
    parts = {
        "total": members - reference,
        "direct": crossed - reference,
        "indirect": switched - crossed,
        "spurious": members - switched,
    }
    lines = [{"part": name} | measure(part).as_row("value") for name, part in parts.items()]
    return pd.DataFrame(lines)


def graph_roles(graph: "CausalGraph", sensitive: set[str], decision: str) -> tuple[list[str], list[str]]:
    """The confounders and the mediators, if the graph shows that they identify the parts."""
    diagram = graph.diagram().hiding(graph.latent)
    causes = diagram.ancestors(diagram.district([decision]) | sensitive) - sensitive - {decision}
    mediators = (causes & diagram.descendants(sensitive)) - diagram.descendants([decision])
    if diagram.spouses[decision] or any(diagram.spouses[node] - mediators for node in mediators):
        raise NotIdentifiedError("a hidden common cause ties the decision or a mediator to something else")
    return sorted(causes - mediators), sorted(mediators)


def _as_members(encoder: Encoder, x: Array, member: Array, y: Array, random_state: int) -> Solution:
    """What the other rows would get on average, if each were treated as members with the same ``x`` are."""
    if not x.shape[1]:
        return weighted_mean(y, member * 1.0)
    cells = row_ranks(x.T, np.zeros(len(y), int))
    if (counts := np.bincount(cells, member)).min() >= FEWEST_PER_CELL:
        chance, expected = (counts / np.bincount(cells))[cells], (np.bincount(cells, y * member) / counts)[cells]
    else:
        folds, binary = even_folds(member, default_fold_count(len(y)), random_state), bool(np.isin(y, (0, 1)).all())
        chance = cross_fit(x, encoder, member * 1.0, np.ones(len(y)), folds, binary=True, random_state=random_state)[1]
        floor = min(LEAST_PROPENSITY, RARE_ARM_FRACTION * member.mean())
        if (unsupported := np.mean(chance[~member] < floor)) > MOST_UNSUPPORTED:
            raise OverlapError(
                f"{unsupported:.0%} of the reference group are unlike any of its members in {listing(encoder.names)}. "
                "Leave out a column that gives the group away"
            )
        chance = chance.clip(floor, 1 - 1e-9)
        expected = cross_fit(x, encoder, y, member * 1.0, folds, binary=binary, random_state=random_state)[1]
    return weighted_mean(expected, 1.0 - member) + weighted_mean(y - expected, member * (1 - chance) / chance)
