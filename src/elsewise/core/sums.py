"""Summaries that add up, so that a table can be summarised a part at a time."""

import dataclasses
from typing import Any, TypeVar

Total = TypeVar("Total", bound=Any)


class Sums:
    """Base of the dataclasses whose fields are all totals over rows. The sum of two is that of their rows together."""

    def __add__(self: Total, other: Total) -> Total:
        names = [field.name for field in dataclasses.fields(self)]
        return type(self)(**{name: _add(getattr(self, name), getattr(other, name)) for name in names})


def _add(first: Any, second: Any) -> Any:
    if first is None or second is None:
        return second if first is None else first
    if isinstance(first, dict):
        return {key: _add(first.get(key), second.get(key)) for key in first | second}
    return first + second
