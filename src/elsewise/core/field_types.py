"""Whether the fields of a dataclass hold the kinds of thing that they declare."""

import dataclasses
from functools import cache
from types import UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

import numpy as np

_NUMBERS = (int, float, np.number, np.bool_)


def require_declared_types(kind: type, fields: dict[str, Any]) -> None:
    for name, value in fields.items():
        if name not in _declared(kind):
            raise TypeError(f"{kind.__name__} has no field {name!r}")
        if not _suits(value, _declared(kind)[name]):
            raise TypeError(f"{kind.__name__}.{name} cannot be this {type(value).__name__}")


_declared = cache(get_type_hints)


def _suits(value: Any, hint: Any) -> bool:
    """Numbers stand in for one another, and so do lists and tuples. A name may be a number, as a column's can."""
    kind, parts = get_origin(hint) or hint, get_args(hint)
    if kind in (Union, UnionType):
        return any(_suits(value, part) for part in parts)
    if kind in (bool, int, float):
        return isinstance(value, _NUMBERS)
    if kind is str:
        return isinstance(value, (str, *_NUMBERS))
    if kind is dict:
        return isinstance(value, dict) and all(_suits(pair, tuple[parts]) for pair in value.items())  # type: ignore[valid-type]
    if kind in (list, tuple):
        if not isinstance(value, list | tuple):
            return False
        parts = parts[:1] * len(value) if kind is list or ... in parts else parts
        return len(parts) == len(value) and all(map(_suits, value, parts))
    if getattr(kind, "_is_protocol", False):
        return dataclasses.is_dataclass(value)
    return kind is Any or not isinstance(kind, type) or isinstance(value, kind)
