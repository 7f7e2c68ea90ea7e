"""The ``--plot`` option."""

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
    from elsewise.core.storage import atomic_path

    with atomic_path(path) as scratch:
        figure.savefig(scratch, dpi=150)
    say(f"Wrote {path}", aside=True)
