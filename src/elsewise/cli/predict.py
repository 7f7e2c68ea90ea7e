"""``elsewise predict``."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from elsewise.cli import options
from elsewise.cli.output import check_outputs, say
from elsewise.core.errors import SettingError


def predict(
    context: Context,
    model: Annotated[Path, Argument(help="A study or fit saved by elsewise.")],
    table: options.Table,
    output: Annotated[
        Path | None,
        Option("--output", "--out", "-o", help="A .csv, .tsv or .parquet file; with --scheduler, a new folder."),
    ] = None,
    arm: Annotated[str | None, Option(help="The one arm to compare with the control. Default: each.")] = None,
    unseen: Annotated[
        str, Option(callback=options.lower, help="For a category that the model never saw: error or flag.")
    ] = "error",
    scheduler: options.Scheduler = None,
    workers: options.Workers = None,
    memory_limit: options.MemoryLimit = None,
    n_jobs: options.Jobs = None,
) -> None:
    """Add each row's predicted effect, and the arm that a study's rule recommends, to a table of any length.

    Without --output, it prints CSV.
    """
    from elsewise.core.storage import load
    from elsewise.core.threads import thread_limit
    from elsewise.core.writing import inert, write_batches
    from elsewise.study.scoring import score_file

    if scheduler and output is None:
        raise SettingError("--scheduler needs --output, the folder to write.")
    with options.cluster_client(context.params) as client:
        if client and output:
            from elsewise import distributed

            count = distributed.predict(model, table, output, arm=arm, unseen=unseen, client=client)
            say(f"Wrote {count:,} rows to {output}", aside=True)
            return
    check_outputs([model, table], [output])
    context.with_resource(thread_limit(n_jobs))
    batches = score_file(load(model), table, arm, unseen)
    if output:
        say(f"Wrote {write_batches(batches, output):,} rows to {output}", aside=True)
        return
    for number, batch in enumerate(batches):
        say(inert(batch).to_csv(header=not number, index=False, lineterminator="\n").rstrip("\n"))
