"""Users' text that is printed must stay text: a control character in a label could otherwise drive the terminal."""

import re
from functools import wraps

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ufffe\uffff]")


def printable(text: object) -> str:
    """With each control character but the tab and the line feed spelled out. XML forbids the same ones."""
    return _CONTROL_CHARACTERS.sub(lambda found: repr(found[0])[1:-1], str(text))


class Printable:
    """Base of results that print in words: whatever ``__repr__`` a subclass writes is made `printable`."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if written := vars(cls).get("__repr__"):
            cls.__repr__ = wraps(written)(lambda self: printable(written(self)))  # type: ignore[method-assign]
