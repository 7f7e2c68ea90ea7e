"""``elsewise methods``."""

from typing import Annotated

from typer import Argument

from elsewise.cli import options
from elsewise.cli.output import say, say_json


def methods(
    name: Annotated[str | None, Argument(help="Show one method in full.")] = None, as_json: options.AsJson = False
) -> None:
    """List the estimators."""
    from elsewise.core.catalogue import cards, describe, find_card

    rows = [describe(card) for card in ([find_card(name)] if name else cards().values())]
    if as_json:
        say_json(rows)
    elif name:
        say("\n".join(f"{key:13}{value}" for key, value in rows[0].items()))
    else:
        width = max(len(row["name"]) for row in rows) + 2
        say("\n".join(f"{row['name']:{width}}{row['treatments']:21}{row['summary']}" for row in rows))
