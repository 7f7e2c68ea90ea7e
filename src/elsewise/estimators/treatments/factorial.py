"""Main effects and interactions of simultaneous treatments."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations, permutations, product

import numpy as np

from elsewise.core.errors import require_count
from elsewise.core.results import Contrast
from elsewise.core.sample import Sample
from elsewise.core.treatment import Treatment
from elsewise.engines.learners.nuisances import CrossFittedEstimator
from elsewise.engines.scores.solver import Solution
from elsewise.estimators.treatments.combinations import CombinationFit, Combinations, name_key

# From each factor's position to the code of its level.
Term = dict[int, int]


@dataclass(frozen=True, kw_only=True)
class FactorialEffects(CrossFittedEstimator[CombinationFit]):
    """Main effects and interactions of several treatments given at once, doubly robust and with intervals.

    A main effect is a level against its factor's control. An interaction is how much one factor's effect changes with
    another: a difference of differences. Each is averaged equally over the other factors' settings, leaving out, with
    a note, those where a combination that it needs lacks support. Name one as ``"a"``, ``"a=high"`` or ``"a:b"``.

    Parameters
    ----------
    order : int, optional
        The most factors in an interaction. Default: all, up to 3.
    outcome_model, propensity_model, folds, random_state, n_jobs
        As for `AIPW`.

    Assumptions
    -----------
    Those of `AIPW`, with each combination as an arm. No factor is a result of another's effects.

    References
    ----------
    Dasgupta, Pillai and Rubin (2015), JRSS B 77(4).

    Examples
    --------
    >>> from elsewise.datasets import factorial
    >>> from elsewise.estimators import FactorialEffects
    >>> round(FactorialEffects().fit(factorial(1500).data()).estimate("a:b").value)
    1
    """

    order: int | None = None

    def _check_settings(self) -> None:
        if self.order is not None:
            require_count("order", self.order)

    def _fit(self, sample: Sample) -> CombinationFit:
        cells, treatment = Combinations(sample, self.nuisances), sample.schema.treatment
        means, terms = cells.means(cells.nuisances.outcomes().values), list(_terms(treatment, self.order or 3))
        fit = CombinationFit(
            origin=self._origin(sample),
            contrasts={key: _effect(cells, means, term) for key, term in enumerate(terms)},
            names={name: key for key, term in enumerate(terms) for name in _spellings(treatment, term)},
            means=cells.table(means),
        )
        fit.all_contrasts()  # Raises if no effect has support.
        return fit


def _terms(treatment: Treatment, order: int) -> Iterator[Term]:
    for size in range(1, order + 1):
        for factors in combinations(range(len(treatment.parts)), size):
            for codes in product(*(treatment.parts[j].compared for j in factors)):
                yield dict(zip(factors, codes, strict=True))


def _labels(treatment: Treatment, term: Term) -> list[str]:
    return [f"{treatment.parts[j].name}={treatment.parts[j].arms[code]}" for j, code in term.items()]


def _spellings(treatment: Treatment, term: Term) -> list[str]:
    """The factors in any order; one with two levels may go without its level."""
    parts = [treatment.parts[j] for j in term]
    short = [
        part.name if len(part.arms) == 2 else full for part, full in zip(parts, _labels(treatment, term), strict=True)
    ]
    orders = permutations if len(term) <= 3 else lambda names: [names]
    return [name_key(names) for spelling in (short, _labels(treatment, term)) for names in orders(spelling)]


def _effect(cells: Combinations, means: dict[int, Solution], term: Term) -> Contrast:
    treatment = cells.sample.schema.treatment
    # For each setting of the other factors, the sign with which each combination enters.
    settings: dict[tuple[int, ...], dict[int, int]] = {}
    for place, levels in enumerate(cells.levels):
        if all(levels[j] in (0, code) for j, code in term.items()):
            others = tuple(code for j, code in enumerate(levels) if j not in term)
            settings.setdefault(others, {})[place] = (-1) ** sum(levels[j] == 0 for j in term)
    usable = [signs for signs in settings.values() if signs.keys() <= means.keys()]
    name, lacking = (
        ":".join(_labels(treatment, term)),
        cells.note(place for signs in settings.values() for place in signs),
    )
    if not usable:
        return Contrast(
            refusal=f"The effect {name!r} cannot be estimated. {lacking} Merge levels, or collect more data."
        )
    shares = {place: sign / len(usable) for signs in usable for place, sign in signs.items()}
    solution = Solution(
        sum(share * means[place].value for place, share in shares.items()),
        np.asarray(sum(share * means[place].influence for place, share in shares.items())),
    )
    control = _labels(treatment, dict.fromkeys(term, 0))[0] if len(term) == 1 else "no interaction"
    note = lacking and f"{name} averages over {len(usable)} of the other factors' {len(settings)} settings. {lacking}"
    return cells.contrast(solution, name, control, note)
