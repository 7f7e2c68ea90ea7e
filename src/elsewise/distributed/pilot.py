"""The second pass: a bounded sample for the driver, which gets the usual checks and teaches the models."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from elsewise.core.arrays import Array
from elsewise.core.cells import label_key
from elsewise.core.checks import refuse_copied_rows
from elsewise.core.errors import DataError
from elsewise.core.folders import stack
from elsewise.core.preparation import Preparation
from elsewise.core.roles import Roles
from elsewise.core.sample import Sample
from elsewise.distributed import keys
from elsewise.distributed.cluster import Piece
from elsewise.distributed.survey import ARMS_ONLY, MOST_LEVELS, Rows, SurveyedTable
from elsewise.study.findings import MOST_ROWS_CHECKED

MOST_ROWS = 1_000_000
MOST_CELLS = 25_000_000
# The rarer arms together get at least this share of the sample, if they have the rows.
RARE_ARMS_SHARE = 0.25


@dataclass(frozen=True)
class Lots:
    """For each usable row of a piece: its hash, its place among its copies, a uniform draw, and its unit's key."""

    hashes: Array
    copy_numbers: Array
    draws: Array
    units: Array

    @classmethod
    def of(cls, found: Rows, earlier: keys.Hashed | None, seed: int) -> "Lots":
        hashes = keys.hash_rows(found.cell_hashes())
        numbers = keys.copy_numbers(hashes, earlier)
        own = units = keys.mixed(keys.mixed(hashes, numbers), seed)
        if found.roles.columns["cluster"]:
            codes, labels = found.preparation.clusters()
            units = keys.mixed(keys.hash_labels(labels), seed)[codes[found.rows]]
        return cls(hashes, numbers, own / 2.0**64, keys.mixed(units, 0).view(np.int64))


@dataclass(frozen=True)
class Draw:
    """Take a row at its arm's rate, or if it is a witness: the sample then knows every level in the table."""

    rates: dict[str, float]
    witnesses: Array
    seed: int


@dataclass(frozen=True)
class Pilot:
    """``sample`` is weighted to stand for the table. ``units`` are its rows' keys, equal within a cluster.

    ``trial`` is a few of its rows, drawn alike from every arm, for the costly checks. ``arm_sizes`` are the table's.
    """

    sample: Sample
    units: Array
    trial: Sample
    trial_units: Array
    arm_sizes: Array
    preparation: Preparation

    @classmethod
    def of(cls, table: SurveyedTable, most_rows: int | None, seed: int) -> "Pilot":
        sizes, n_rows = table.survey.arm_sizes, table.survey.n_rows
        most_rows = most_rows or min(MOST_ROWS, MOST_CELLS // len(table.roles.used))
        share, floor = min(most_rows / n_rows, 1), RARE_ARMS_SHARE * most_rows / len(sizes)
        rates = {arm: min(max(share, floor / max(size, 1)), 1) for arm, size in sizes.items()}
        witnesses = np.concatenate([each.by_value.to_numpy() for each in table.survey.witnesses.values()])
        frames, lots = zip(*table.map(_draw, Draw(rates, np.unique(witnesses), seed), "Drawing a sample"), strict=True)
        drawn = pd.concat(lots, ignore_index=True).sort_values("draw", kind="stable")
        frame = stack(list(frames)).take(drawn.index).reset_index(drop=True)
        del frames
        preparation = Preparation(frame, table.roles, share)
        sample = _checked_sample(preparation, table)
        drawn, w = drawn.iloc[sample.position], sample.w / drawn.rate.to_numpy()[sample.position]
        checking = drawn.draw.to_numpy() <= min(MOST_ROWS_CHECKED / n_rows, share)
        preparation.frame = frame.head(0)
        return cls(
            replace(sample, w=w / w.mean()),
            drawn.unit.to_numpy(),
            sample.take(checking),
            drawn.unit.to_numpy()[checking],
            np.array([sizes[label_key(arm)] for arm in sample.schema.treatment.arms]),
            preparation,
        )

    @property
    def is_whole(self) -> bool:
        return bool(len(self.sample) == self.arm_sizes.sum())


def _draw(piece: Piece, earlier: keys.Hashed | None, roles: Roles, draw: Draw) -> tuple[pd.DataFrame, pd.DataFrame]:
    found = Rows(piece, roles)
    lots, rates = Lots.of(found, earlier, draw.seed), np.array([draw.rates[arm] for arm in found.arms])[found.codes]
    taken = (lots.draws <= rates) | (pd.Index(lots.hashes).isin(draw.witnesses) & (lots.copy_numbers == 0))
    record = pd.DataFrame({"draw": lots.draws[taken], "unit": lots.units[taken], "rate": rates[taken]})
    return found.frame.iloc[found.rows[taken]], record


def _checked_sample(preparation: Preparation, table: SurveyedTable) -> Sample:
    try:
        sample = preparation.sample()
    except DataError as error:
        if preparation.share == 1:
            raise
        raise type(error)(f"In a sample of {len(preparation.frame):,} rows: {error}") from None
    if not sample.n_arms:
        raise DataError(f"Treatment {sample.schema.treatment.name!r} is not a set of arms. {ARMS_ONLY}")
    if not table.roles.columns["cluster"]:
        refuse_copied_rows(sample, table.copies)
    unlisted = {str(label) for label, each in table.survey.witnesses.items() if not each.complete}
    for column in sample.schema.encoder.columns:
        if column.levels and column.name in unlisted:
            raise DataError(f"Covariate {column.name!r} has more than {MOST_LEVELS:,} levels. Merge the rare ones.")
    return sample
