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
    """Add each row's predicted effect, and the arm that a study's rule recommends, to a table of any length."""
    from elsewise.core.storage import load
    from elsewise.core.writing import inert, write_batches
    from elsewise.study.scoring import score_file

    check_outputs([model, table], [output])
    batches = score_file(load(model), table, arm, unseen)
    if output:
        say(f"Wrote {write_batches(batches, output):,} rows to {output}", aside=True)
        return
    for number, batch in enumerate(batches):
        say(inert(batch).to_csv(header=not number, index=False, lineterminator="\n").rstrip("\n"))
