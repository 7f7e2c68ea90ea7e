"""Printing, and care for the files that commands write."""

import json
import os
import sys
from pathlib import Path
from typing import Any

from elsewise.core.errors import SettingError
from elsewise.core.terminal import printable


def say(text: object, *, aside: bool = False) -> None:
    """Print with no control character that a column name or label could use on the terminal."""
    stream = sys.stderr if aside else sys.stdout
    encoding = stream.encoding or "utf-8"
    print(printable(text).encode(encoding, "backslashreplace").decode(encoding), file=stream)


def say_json(content: Any) -> None:
    print(json.dumps(content, indent=2, allow_nan=False))


def check_outputs(inputs: list[Path | None], outputs: list[Path | None]) -> None:
    """Fail before the work, not after it, and never write over an input or another output."""
    read, written = [_whole(path) for path in inputs if path], list[Path]()
    for path in filter(None, outputs):
        whole = _whole(path)
        if any(_same(whole, other) for other in read + written):
            raise SettingError(
                f"Writing {str(path)!r} would replace a file that this command uses. Choose another name."
            )
        if any(_same(parent, folder) for parent in whole.parents for folder in read):
            raise SettingError(f"{str(path)!r} is inside the table's folder, and would become part of it. Move it out.")
        if not whole.parent.is_dir() or (whole.exists() and not whole.is_file()):
            raise SettingError(f"Cannot write {str(path)!r}. Name a file in a folder that exists.")
        written.append(whole)


def _whole(path: Path) -> Path:
    """The file that the library will open, as it expands ``~``."""
    return Path(os.path.realpath(os.path.expanduser(path)))  # noqa: PTH111


def _same(one: Path, other: Path) -> bool:
    """On macOS and Windows, names that differ in letter case are one file."""
    return one == other or (one.exists() and other.exists() and one.samefile(other))
