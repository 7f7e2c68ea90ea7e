"""Every estimator's declaration, readable without importing the estimator.

Each module of this package, other than ``card``, lists one family's ``CARDS``.
"""

import importlib
import pkgutil
from functools import cache
from types import ModuleType
from typing import TYPE_CHECKING

from elsewise.core.catalogue.card import ASSUMPTIONS, Card
from elsewise.core.errors import SettingError, import_extra, suggestion

if TYPE_CHECKING:
    import pandas as pd

# Results that can be saved but are not the fit of an estimator.
OTHER_HOMES = {
    "CLEAR": "elsewise.trust.explain.graphs.clear",
    "GEAR": "elsewise.trust.fairness.gear.model",
    "GraphClassifier": "elsewise.trust.explain.graphs.whole",
    "NodeClassifier": "elsewise.trust.explain.graphs.nodes",
    "DebiasedFactorization": "elsewise.trust.recommend.factorization",
    "NetworkStudy": "elsewise.study.network",
    "Study": "elsewise.study.result",
    "PolicyTree": "elsewise.evaluation.policy",
}


@cache
def cards() -> dict[str, Card]:
    families = [module.name for module in pkgutil.iter_modules(__path__) if module.name != "card"]
    return {card.name: card for family in families for card in importlib.import_module(f"{__name__}.{family}").CARDS}


def find_card(name: str) -> Card:
    """The card of a method, however its name is cased or hyphenated."""
    plain = name.replace("-", "").replace("_", "").casefold()
    for card in cards().values():
        if card.name.casefold() == plain:
            return card
    raise SettingError(f"There is no method {name!r}. {suggestion(name, cards())}")


def import_home(name: str) -> ModuleType:
    if name in OTHER_HOMES:
        return importlib.import_module(OTHER_HOMES[name])
    card = find_card(name)
    module = f"elsewise.estimators.{card.module}"
    return import_extra(module, card.extra) if card.extra else importlib.import_module(module)


def find_class(name: str) -> type:
    return getattr(import_home(name), find_card(name).name)


def describe(card: Card) -> dict[str, str]:
    return {
        "name": card.name,
        "family": card.family,
        "summary": card.summary,
        "treatments": ", ".join(card.treatments),
        "estimands": ", ".join(card.estimands),
        "roles": ", ".join(card.roles),
        "gives": ", ".join(card.gives),
        "uncertainty": card.uncertainty or "none",
        "limit": f"{card.most_rows:,} rows" if card.most_rows else "",
        "assumptions": ASSUMPTIONS[card.assumes],
        "source": card.source,
    }


def methods() -> "pd.DataFrame":
    """One row per estimator: what it takes, what it gives and what it assumes.

    >>> import elsewise as ew
    >>> "AIPW" in set(ew.methods().name)
    True
    """
    import pandas as pd

    return pd.DataFrame(map(describe, cards().values()))
