"""Several columns as one treatment: the doubly robust mean outcome of each combination of their levels."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from elsewise.core.arrays import Array
from elsewise.core.cells import label_key
from elsewise.core.checks import FEWEST_CLUSTERS, FEWEST_EVENTS
from elsewise.core.errors import DataError, OverlapError, SettingError, listing, suggestion
from elsewise.core.fit import Contrasts, Fit
from elsewise.core.results import Contrast, Estimate, Measure
from elsewise.core.sample import Sample
from elsewise.core.treatment import Treatment
from elsewise.engines.learners.nuisances import Nuisances
from elsewise.engines.scores.doubly_robust import UNCERTAINTY, arm_means
from elsewise.engines.scores.overlap import MOST_UNSUPPORTED, propensity_floors
from elsewise.engines.scores.solver import Solution, as_estimate, measure

MOST_COMBINATIONS = 512
FEWEST_ROWS = 10
Levels = tuple[int, ...]


def all_combinations(treatment: Treatment) -> list[Levels]:
    """The parts' codes in every combination, with the last part changing fastest. That of all controls is first."""
    sizes = [len(part.arms) for part in treatment.parts]
    if math.prod(sizes) > MOST_COMBINATIONS:
        raise DataError(
            f"The levels of {treatment.name} make {math.prod(sizes):,} combinations, and the limit is "
            f"{MOST_COMBINATIONS}. Merge levels, or use fewer columns."
        )
    return list(product(*map(range, sizes)))


def combination_name(treatment: Treatment, levels: Levels) -> str:
    return ", ".join(f"{part.name}={part.arms[code]}" for part, code in zip(treatment.parts, levels, strict=True))


def name_key(name: Any) -> str:
    """What the spellings of a name, or of a tuple of names, have in common."""
    return ":".join(map(label_key, name if isinstance(name, tuple | list) else [name]))


class Combinations:
    """``position`` is each row's place in ``levels``. ``lacking`` says why a place has no mean.

    The places in ``filled`` have rows enough to be arms of ``nuisances``. Other rows share one last arm, so that they
    stay in the population.
    """

    def __init__(self, sample: Sample, nuisances_of: Callable[[Sample], Nuisances]) -> None:
        self.sample, treatment = sample, sample.schema.treatment
        self.levels = all_combinations(treatment)
        self.names = [combination_name(treatment, levels) for levels in self.levels]
        self.position = np.array([self.levels.index(levels) for levels in treatment.combinations])[sample.t]
        self.counts = np.bincount(self.position, minlength=len(self.levels))
        self.lacking = {place: why for place in range(len(self.levels)) if (why := self._shortage(place))}
        self.filled = [place for place in range(len(self.levels)) if place not in self.lacking]
        if len(self.filled) < 2:
            raise DataError(
                f"Fewer than two combinations of {treatment.name} have data enough to compare. {self.note()} "
                "Merge levels, or collect more data."
            )
        arm_of = np.full(len(self.levels), len(self.filled))
        arm_of[self.filled] = np.arange(len(self.filled))
        arms = arm_of[self.position]
        schema = replace(sample.schema, treatment=Treatment(treatment.name, "arms", tuple(range(arms.max() + 1))))
        self.nuisances = nuisances_of(replace(sample, t=arms, schema=schema))
        self.floors = propensity_floors(self.nuisances.sample)
        shares = np.average(self.nuisances.propensity().values < self.floors, 0, sample.w)
        for place, share in zip(self.filled, shares, strict=False):
            if share > MOST_UNSUPPORTED:
                self.lacking[place] = f"{share:.0%} of rows had almost no chance of it"

    def means(self, outcomes: Array) -> dict[int, Solution]:
        """By place, from out-of-fold ``outcomes`` that have a column for each of ``filled``."""
        return {
            place: arm_means(self.nuisances, outcomes, arm, "ate")[0]
            for arm, place in enumerate(self.filled)
            if place not in self.lacking
        }

    def table(self, means: dict[int, Solution]) -> pd.DataFrame:
        found = [
            measure(means[place], self.sample.cluster) if place in means else Measure(np.nan)
            for place in range(len(self.levels))
        ]
        table = pd.DataFrame([each.as_row("value") for each in found], pd.Index(self.names, name="combination"))
        table = table.clip(0, 1) if self.sample.schema.binary else table
        reasons = [self.lacking.get(place, "") for place in range(len(self.levels))]
        return table.assign(n=self.counts, supported=table.value.notna(), reason=reasons)

    def contrast(self, solution: Solution, treated: str, control: str, *notes: str) -> Contrast:
        found = measure(solution, self.sample.cluster)
        estimate = as_estimate(
            found, self.sample, 1, "ate", UNCERTAINTY, tuple(filter(None, [*notes, *self._bounds()]))
        )
        return Contrast(replace(estimate, treated=treated, control=control))

    def note(self, places: Any = None) -> str:
        """Which combinations, of all or of ``places``, lack support, and why."""
        shown = sorted(self.lacking.keys() if places is None else self.lacking.keys() & set(places))
        return f"Lacking support: {listing(f'{self.names[k]} ({self.lacking[k]})' for k in shown)}." if shown else ""

    def _bounds(self) -> list[str]:
        chances, arms = self.nuisances.propensity().values, self.nuisances.sample.t
        count = np.sum((chances[np.arange(len(arms)), arms] < self.floors[arms]) & (arms < len(self.filled)))
        return [f"{count:,} rows had a propensity under the floor, and were raised to it."] * bool(count)

    def _shortage(self, place: int) -> str:
        sample, rows = self.sample, self.position == place
        if self.counts[place] < FEWEST_ROWS:
            return f"{self.counts[place]} rows"
        if (count := len(np.unique(sample.cluster[rows]))) < FEWEST_CLUSTERS:
            return f"{count} clusters"
        if (
            sample.schema.binary
            and (count := int(min(sample.y[rows].sum(), (1 - sample.y[rows]).sum()))) < FEWEST_EVENTS
        ):
            return f"{count} rows with its rarer outcome"
        return ""


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class CombinationFit(Fit):
    """``names`` maps each spelling of a contrast's name to its key. Summaries hold the contrasts that have support."""

    contrasts: Contrasts
    names: dict[str, int]
    means: pd.DataFrame

    def combinations(self) -> pd.DataFrame:
        """The mean outcome if all rows got each combination, its rows, and the ``reason`` if it lacks support."""
        return self.means.copy()

    def contrast(self, arm: Any = None) -> Contrast:
        if arm is None and len(self.contrasts) == 1:
            return next(iter(self.contrasts.values()))
        if name_key(arm) not in self.names:
            usual = {key: name for name, key in reversed(self.names.items())}
            raise SettingError(f"arm must name one effect, not {arm!r}. {suggestion(arm, reversed(usual.values()))}")
        return self.contrasts[self.names[name_key(arm)]]

    def all_contrasts(self) -> Contrasts:
        if not (found := {key: contrast for key, contrast in self.contrasts.items() if contrast.estimate}):
            raise OverlapError(next(iter(self.contrasts.values())).refusal)
        return found

    def __repr__(self) -> str:
        estimates: list[Estimate] = [each.estimate for each in self.contrasts.values() if each.estimate]
        notes = dict.fromkeys([*(note for each in estimates for note in each.notes), *self.schema.notes])
        refusals = [each.refusal for each in self.contrasts.values() if each.refusal]
        title = f"{self.origin.method} fit: effect of {self.schema.treatment.name} on {self.schema.outcome}"
        return "\n".join([title, *(f"{each.contrast}: {each.in_words()}" for each in estimates), *refusals[:5], *notes])
