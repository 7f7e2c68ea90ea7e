"""The command line. Commands import the library only when they run, which keeps ``--help`` quick."""

import sys

import typer

from elsewise.cli import analyze, demo, methods, predict
from elsewise.cli.output import say
from elsewise.core.errors import ElsewiseError

app = typer.Typer(
    help="Machine learning for causal inference: from a raw table to an effect and a report.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for command in (analyze.analyze, predict.predict, methods.methods, demo.demo):
    app.command()(command)


def main(arguments: list[str] | None = None) -> None:
    try:
        app(arguments, prog_name="elsewise")
    except ElsewiseError as error:
        say(f"Error: {error}", aside=True)
        sys.exit(2)
