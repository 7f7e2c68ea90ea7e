"""Choose an estimator's settings on held-out losses that need no true effect."""

from collections.abc import Iterable, Mapping
from typing import Any

from elsewise.core.catalogue import find_class
from elsewise.core.data import CausalData
from elsewise.core.errors import SettingError, require_count
from elsewise.core.estimator import Estimator
from elsewise.evaluation.selection import Comparison, compare


def tune(
    estimator: Estimator | str,
    data: CausalData,
    space: Mapping[str, Iterable[Any]] | None = None,
    *,
    n_candidates: int = 10,
    folds: int = 3,
    random_state: int = 0,
    n_jobs: int | None = None,
) -> Comparison:
    """`compare` the estimator as given with up to ``n_candidates`` variants. The result's ``best`` is ready to fit.

    ``space`` maps settings to the values to try. Every combination is tried if there is room, and otherwise a random
    draw of them. Neural estimators have a default, their ``search_space()``. Each is fitted ``folds + 1`` times.

    Assumptions
    -----------
    Those of `compare`, so no hidden confounder. The winner's loss is optimistic, because it was chosen for being least.

    Examples
    --------
    >>> from elsewise.datasets import wager_athey
    >>> from elsewise.estimators import CausalForest
    >>> tune(CausalForest(n_trees=8), wager_athey("both").data(), {"n_trees": [100]}).best.n_trees
    100
    """
    from sklearn.model_selection import ParameterGrid, ParameterSampler

    require_count("n_candidates", n_candidates)
    require_count("random_state", random_state, 0)
    given = find_class(estimator)(random_state=random_state, n_jobs=n_jobs) if isinstance(estimator, str) else estimator
    if not isinstance(given, Estimator):
        raise SettingError(f"tune takes an estimator, such as CFR(), and then the data; not {estimator!r}.")
    values = _values(given, space)
    variants = {"as given": given}
    for drawn in ParameterSampler(values, min(n_candidates, len(ParameterGrid(values))), random_state=random_state):
        if (variant := given.clone(**drawn)) not in variants.values():
            label = ", ".join(f"{name}={_shown(drawn[name])}" for name in values)
            variants[f"{label} ({len(variants)})" if label in variants else label] = variant
    return compare(variants, data, folds=folds, random_state=random_state, n_jobs=n_jobs)


def _values(estimator: Estimator, space: Any) -> dict[str, list[Any]]:
    if space is None and hasattr(estimator, "search_space"):
        return estimator.search_space()
    if not (isinstance(space, Mapping) and space):
        raise SettingError(f"Give space, a dict from settings of {estimator.card.name} to lists of values to try.")
    values = {}
    for name, options in space.items():
        if isinstance(options, str) or not isinstance(options, Iterable) or not (options := list(options)):
            raise SettingError(f"space must give {name!r} a list of values to try, not {options!r}.")
        values[name] = options
    return values


def _shown(value: Any) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)
