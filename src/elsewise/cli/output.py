"""Printing, and care for the files that commands write."""

import json
import re
import sys
from pathlib import Path
from typing import Any

from elsewise.core.errors import SettingError

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def say(text: object, *, aside: bool = False) -> None:
    """Print with no control character that a column name or label could use on the terminal."""
    stream = sys.stderr if aside else sys.stdout
    shown = _CONTROL_CHARACTERS.sub(lambda found: repr(found[0])[1:-1], str(text))
    encoding = stream.encoding or "utf-8"
    print(shown.encode(encoding, "backslashreplace").decode(encoding), file=stream)


def say_json(content: Any) -> None:
    print(json.dumps(content, indent=2, allow_nan=False))


def check_outputs(inputs: list[Path], outputs: list[Path | None]) -> None:
    """Fail before the work, not after it, and never write over an input or another output."""
    taken = {path.resolve() for path in inputs}
    for path in filter(None, outputs):
        if path.resolve() in taken:
            raise SettingError(
                f"Writing {str(path)!r} would replace a file that this command uses. Choose another name."
            )
        if any(path.resolve().is_relative_to(folder.resolve()) for folder in inputs):
            raise SettingError(f"{str(path)!r} is inside the table's folder, and would become part of it. Move it out.")
        if path.is_dir() or not path.resolve().parent.is_dir():
            raise SettingError(f"Cannot write {str(path)!r}. Name a file in a folder that exists.")
        taken.add(path.resolve())
