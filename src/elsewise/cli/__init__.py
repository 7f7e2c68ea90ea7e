"""The command line. Commands import the library only when they run, which keeps ``--help`` quick."""

import atexit
import gc
import importlib
import pkgutil
import sys
from typing import Annotated

import typer

from elsewise.cli.output import say
from elsewise.core.errors import ElsewiseError

app = typer.Typer(
    help="Machine learning for causal inference: from a raw table to an effect and a report.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        say(f"elsewise {version('elsewise')}")
        raise typer.Exit


@app.callback()
def _before_commands(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    pass


# A command is a function that has the name of its module.
for module in pkgutil.iter_modules(__path__):
    if command := getattr(importlib.import_module(f"{__name__}.{module.name}"), module.name, None):
        app.command()(command)


def main(arguments: list[str] | None = None) -> None:
    if arguments is None:
        # Imports make objects that live to the end. Searching them for garbage took a tenth of a short run.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
    try:
        app(arguments, prog_name="elsewise")
    except ElsewiseError as error:
        say(f"Error: {error}", aside=True)
        sys.exit(2)
    except OSError as error:
        if error.filename is None:
            raise
        say(f"Error: Could not use {str(error.filename)!r}: {error.strerror}. Check the path.", aside=True)
        sys.exit(2)
