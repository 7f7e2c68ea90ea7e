"""Run several chains in step, so that there is progress to show and an interrupt is heard soon."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from elsewise.core.threads import parallel_map, progress
from elsewise.estimators.bart.chain import SWEEPS_PER_BLOCK, Chain, Snapshot

MOST_BLOCKS_PER_ROUND = 10
# Rows times trees times sweeps: about half a second's work for one chain.
WORK_PER_ROUND = 5e8


def burn_in(chains: Sequence[Chain], n_sweeps: int) -> None:
    """A column that loses its chance is rarely tried again, so the first third of the sweeps select none."""
    advance(chains, n_sweeps // 3, select=False)
    advance(chains, n_sweeps - n_sweeps // 3)


def advance(chains: Sequence[Chain], n_sweeps: int, *, select: bool = True) -> None:
    size = _sweeps_per_round(chains[0])
    for done in progress(range(0, n_sweeps, size), "Burning in"):
        parallel_map(partial(Chain.advance, n_sweeps=min(size, n_sweeps - done), select=select), chains)


def collect(chains: Sequence[Chain], n_draws: int, spacing: int) -> list[list[Snapshot]]:
    """Each chain's next ``n_draws`` draws, ``spacing`` sweeps apart."""
    size = max(_sweeps_per_round(chains[0]) // spacing, 1)
    rounds = [
        parallel_map(partial(Chain.collect, n_draws=min(size, n_draws - done), spacing=spacing), chains)
        for done in progress(range(0, n_draws, size), "Sampling")
    ]
    return [[snapshot for part in parts for snapshot in part] for parts in zip(*rounds, strict=True)]


def _sweeps_per_round(chain: Chain) -> int:
    """Whole blocks, so that the draws do not depend on where the rounds end."""
    blocks = WORK_PER_ROUND / (SWEEPS_PER_BLOCK * chain.trees.places.size)
    return SWEEPS_PER_BLOCK * int(np.clip(blocks, 1, MOST_BLOCKS_PER_ROUND))
