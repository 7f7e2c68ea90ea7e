"""The base of every estimator: settings only, validated against the method's card."""

import dataclasses
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Generic, Self, TypeVar

from elsewise.core.catalogue import cards
from elsewise.core.catalogue.card import Card
from elsewise.core.checks import require_enough
from elsewise.core.data import CausalData
from elsewise.core.errors import DataError, SettingError, listing, require_choice, require_count, suggestion
from elsewise.core.fit import Fit, Origin
from elsewise.core.sample import Sample
from elsewise.core.threads import thread_limit

FitType = TypeVar("FitType", bound=Fit, covariant=True)


@dataclass(frozen=True, kw_only=True)
class Method:
    """Holds settings. A subclass is a frozen, keyword-only dataclass with a card."""

    random_state: int = 0
    n_jobs: int | None = None

    def __post_init__(self) -> None:
        require_count("random_state", self.random_state, 0)
        if self.n_jobs not in (None, -1):
            require_count("n_jobs", self.n_jobs)
        if "estimand" in (settings := self.get_params()):
            require_choice(f"{self.card.name}'s estimand", settings["estimand"], self.card.estimands)
        self._check_settings()

    @property
    def card(self) -> Card:
        return next(cards()[base.__name__] for base in type(self).__mro__ if base.__name__ in cards())

    def get_params(self, deep: bool = False) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def clone(self, **changes: Any) -> Self:
        """A copy, with some settings changed."""
        for name in changes.keys() - self.get_params().keys():
            raise SettingError(f"{self.card.name} has no setting {name!r}. {suggestion(name, self.get_params())}")
        return dataclasses.replace(self, **changes)

    def check(self, data: CausalData) -> None:
        """Raise what `fit` would about data that this method cannot take, without fitting."""
        self._checked(data)

    def _origin(self, sample: Sample) -> Origin:
        return Origin(self.card.name, self.get_params(), sample.schema, sample)

    def _check_settings(self) -> None:
        """Raise a `SettingError` for a setting that is out of range."""

    def _checked(self, data: CausalData) -> Sample:
        """The rows to fit on, once they are known to suit the card."""
        sample, card = sample_of(data), self.card
        _check_roles(card, sample)
        if card.most_rows and len(sample) > card.most_rows:
            raise DataError(
                f"{card.name} takes at most {card.most_rows:,} rows, and the table has {len(sample):,}. "
                "Use AIPW or CausalForest, which have no such limit."
            )
        require_enough(sample, card.fewest_per_arm)
        return sample if card.dropout else sample.complete()


@dataclass(frozen=True, kw_only=True)
class Estimator(Method, ABC, Generic[FitType]):
    """A method that takes one `CausalData`, and implements `_fit`."""

    def fit(self, data: CausalData) -> FitType:
        """Fit to ``data`` and return a separate, immutable result."""
        sample = self._checked(data)
        with thread_limit(self.n_jobs):
            return self._fit(sample)

    @abstractmethod
    def _fit(self, sample: Sample) -> FitType: ...


def sample_of(data: CausalData) -> Sample:
    if not isinstance(data, CausalData):
        raise DataError(
            f"Expected CausalData, not a {type(data).__name__}. Give the columns their roles first: "
            "ew.CausalData(table, treatment=..., outcome=..., covariates=[...])."
        )
    return data.sample


def _check_roles(card: Card, sample: Sample) -> None:
    schema = sample.schema

    def instead(suits: Any) -> str:
        able = [other.name for other in cards().values() if suits(other)]
        return f" Methods that can: {listing(able, 5)}." if able else ""

    kind = schema.treatment.kind
    if kind not in card.treatments:
        raise DataError(
            f"{card.name} cannot take {schema.treatment.name!r}, whose type is {kind!r}; it takes "
            f"{listing(card.treatments)}.{instead(lambda other: kind in other.treatments)}"
        )
    for role in schema.roles.keys() - {*card.roles, *card.needs}:
        raise DataError(
            f"{card.name} cannot honour {role} ({listing(schema.roles[role])}), and ignoring that would mislead."
            + instead(lambda other, role=role: role in other.roles + other.needs)
        )
    for role in card.needs:
        covariates = schema.modifiers if "effects" in card.gives else schema.encoder.columns
        if not (covariates if role == "covariates" else role in schema.roles):
            raise DataError(f"{card.name} needs {role}, and the data name none that vary. Add them to CausalData.")
