"""Boosted trees for all folds in step, stopped together where their pooled held-out loss is least."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import logit

from elsewise.core.arrays import Array
from elsewise.core.storage import Stored
from elsewise.core.threads import parallel_map, thread_count
from elsewise.engines.learners.linear import mean_loss
from elsewise.engines.learners.model_text import bare_model

ROUNDS_PER_CHECK = 10
MOST_ROUNDS = 600
# Below this many rows, handing work to other threads costs more than it saves.
FEWEST_ROWS_THREADED = 3_000


@dataclass(frozen=True)
class BoostedTrees(Stored):
    """A LightGBM model, kept as its text."""

    text: str

    def loaded(self) -> "BoostedTrees":
        return BoostedTrees(bare_model(self.text))

    @cached_property
    def _booster(self) -> Any:
        import lightgbm

        return lightgbm.Booster(model_str=self.text)

    def margin(self, table: Array) -> Array:
        threads = thread_count() if len(table) > FEWEST_ROWS_THREADED else 1
        return self._booster.predict(table, raw_score=True, num_threads=threads)


def boost_folds(
    table: Array,
    categories: list[int],
    y: Array,
    w: Array,
    binary: bool,
    splits: Sequence[tuple[Array, Array]],
    starts: Array,
    random_state: int,
) -> tuple[tuple[BoostedTrees, ...], Array]:
    """Boost on from the margins ``starts`` (a column per split of training and held-out rows).

    Returns a model per split, or none if trees do not help, and what they add to each held-out margin.
    """
    import lightgbm

    n_train = max(len(train) for train, _ in splits)
    threaded = n_train > FEWEST_ROWS_THREADED
    settings = {
        "objective": "binary" if binary else "l2",
        "learning_rate": 0.1 if n_train < 20_000 else 0.2,
        "num_leaves": int(np.clip(n_train**0.3 / 2, 4, 31)),
        "min_data_in_leaf": int(np.clip(np.sqrt(n_train) / 3, 5, 100)),
        "lambda_l2": 5.0,
        "max_bin": 63,
        "bin_construct_sample_cnt": 20_000,
        "min_data_per_group": 20,
        "feature_pre_filter": False,
        "metric": "None",
        "deterministic": True,
        "force_col_wise": True,
        "num_threads": max(thread_count() // len(splits), 1) if n_train > 10 * FEWEST_ROWS_THREADED else 1,
        "seed": random_state % 2**31,
        "verbosity": -1,
    }

    # Binning costs more than boosting on a wide table. It reads no target, so the splits can share it.
    binned = lightgbm.Dataset(table, y, weight=w, categorical_feature=categories, params=settings).construct()

    def begin(k: int) -> Any:
        train, held = (binned.subset(rows.tolist()).construct().set_init_score(starts[rows, k]) for rows in splits[k])
        return lightgbm.Booster(settings, train).add_valid(held, "held out")

    def advance(k: int) -> None:
        def record(predictions: Array, _: Any) -> tuple[str, float, bool]:
            margins[splits[k][1]] = logit(predictions.clip(1e-12, 1 - 1e-12)) if binary else predictions
            return "", 0.0, False

        if threaded:
            # LightGBM's log level belongs to the thread, and a new one would print to standard output.
            boosters[k].reset_parameter({"verbosity": -1})
        for _ in range(ROUNDS_PER_CHECK):
            boosters[k].update()
        # LightGBM keeps the held-out margins up to date, and hands them only to a metric.
        boosters[k].eval_valid(record)

    margins = np.empty(len(y))
    for k, (_, held) in enumerate(splits):
        margins[held] = starts[held, k]
    first = best = margins.copy()
    least, best_rounds = mean_loss(margins, y, w, binary), 0
    boosters = parallel_map(begin, range(len(splits)), parallel=threaded)
    for rounds in range(ROUNDS_PER_CHECK, MOST_ROUNDS + 1, ROUNDS_PER_CHECK):
        parallel_map(advance, range(len(splits)), parallel=threaded)
        loss = mean_loss(margins, y, w, binary)
        if loss < least * (1 - 2e-4):
            least, best_rounds, best = loss, rounds, margins.copy()
        elif rounds - best_rounds >= ROUNDS_PER_CHECK * (2 if best_rounds else 1):
            break
    if not best_rounds:
        return (), np.zeros(len(y))
    return tuple(BoostedTrees(booster.model_to_string(num_iteration=best_rounds)) for booster in boosters), best - first
