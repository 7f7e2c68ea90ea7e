"""The ``--plot`` option."""

import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from elsewise.cli.output import say
from elsewise.core.errors import SettingError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Plot = Annotated[Path | None, Option("--plot", "--picture", help="Write a .png, .svg or .pdf picture here.")]


def check_picture_path(path: Path | None) -> None:
    if path and path.suffix.lower() not in {".png", ".svg", ".pdf"}:
        raise SettingError(f"Cannot write a picture to {str(path)!r}. End the name in .png, .svg or .pdf.")


def write_picture(figure: "Figure", path: Path) -> None:
    from matplotlib import rc_context

    from elsewise.core.storage import atomic_path

    vector = path.suffix.lower() == ".svg"
    with (
        atomic_path(path) as scratch,
        rc_context({"svg.fonttype": "none"}),
        warnings.catch_warnings(record=True) as raised,
    ):
        warnings.simplefilter("always")
        figure.savefig(scratch, dpi=150)
    if not vector and any("Glyph" in str(warning.message) for warning in raised):
        say("The font lacks some letters of the labels. An .svg picture shows them.", aside=True)
    say(f"Wrote {path}", aside=True)
