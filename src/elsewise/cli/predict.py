"""``elsewise predict``."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from elsewise.cli import options
from elsewise.cli.output import check_outputs, say


def predict(
    model: Annotated[Path, Argument(help="A study or fit saved by elsewise.")],
    table: options.Table,
    output: Annotated[
        Path | None, Option("--output", "--out", "-o", help="A .csv, .tsv or .parquet file. Default: print CSV.")
    ] = None,
    arm: Annotated[str | None, Option(help="The one arm to compare with the control. Default: each.")] = None,
    unseen: Annotated[str, Option(help="For a category that the model never saw: error or flag.")] = "error",
) -> None:
    """Add each row's predicted effect to a table."""
    from elsewise.core.storage import load
    from elsewise.core.writing import check_table_path, inert, write_table
    from elsewise.study.scoring import score_table

    check_outputs([model, table], [output])
    if output:
        check_table_path(output)
    scored = score_table(load(model), table, arm, unseen)
    if output:
        write_table(scored, output)
        say(f"Wrote {len(scored):,} rows to {output}", aside=True)
    else:
        say(inert(scored).to_csv(index=False, lineterminator="\n").rstrip("\n"))
