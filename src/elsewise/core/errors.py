"""The errors that users see, and the wording they share."""

import difflib
import importlib
import numbers
from collections.abc import Collection, Iterable
from types import ModuleType


class ElsewiseError(Exception):
    """Base of every error that elsewise raises on purpose."""


class DataError(ElsewiseError, ValueError):
    """The data cannot be analysed as given."""


class OverlapError(DataError):
    """The arms are too unlike each other for the effect that was asked for."""


class NotIdentifiedError(ElsewiseError):
    """No amount of data would reveal this effect under the stated assumptions."""


class SettingError(ElsewiseError, ValueError):
    """An argument is out of range, or the method does not offer what was asked."""


class FitError(ElsewiseError):
    """A model failed to converge, or its constraints cannot be met."""


class StorageError(ElsewiseError):
    """A result cannot be saved, or a file cannot be loaded."""


class MissingExtraError(ElsewiseError, ImportError):
    """An optional dependency is not installed."""


def listing(items: Iterable[object], limit: int = 12) -> str:
    """Quote items for a message, cutting a long list short."""
    shown = [repr(item) for item in items]
    more = f" and {len(shown) - limit:,} more" if len(shown) > limit else ""
    return ", ".join(shown[:limit]) + more


def suggestion(name: object, known: Iterable[object]) -> str:
    """A sentence that offers the nearest known name, or else all of them."""
    by_text = {str(item).casefold(): item for item in known}
    nearest = difflib.get_close_matches(str(name).casefold(), by_text, n=1)
    return f"Did you mean {by_text[nearest[0]]!r}?" if nearest else f"Choose from {listing(by_text.values(), 20)}."


def require_choice(name: str, value: object, choices: Collection[object]) -> None:
    if value not in list(choices):
        raise SettingError(f"{name} must be one of {listing(choices)}, not {value!r}.")


def require_count(name: str, value: object, minimum: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < minimum:
        raise SettingError(f"{name} must be a whole number of at least {minimum}, not {value!r}.")


def require_between(name: str, value: object, low: float, high: float = float("inf")) -> None:
    if not isinstance(value, numbers.Real) or not low <= float(value) <= high:
        span = f"of at least {low}" if high == float("inf") else f"from {low} to {high}"
        raise SettingError(f"{name} must be a number {span}, not {value!r}.")


def import_extra(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtraError(f'This needs {error.name}. Install it with: pip install "elsewise[{extra}]"') from error
