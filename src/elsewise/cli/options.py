"""The options that give columns their roles, shared by every command that reads a study's table."""

import csv
import os
import re
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from elsewise.core.errors import SettingError, require_count

if TYPE_CHECKING:
    from elsewise.core.data import CausalData


def _checked_jobs(n_jobs: int | None) -> int | None:
    if n_jobs not in (None, -1):
        require_count("n_jobs", n_jobs)
    return n_jobs


def lower(choice: str | None) -> str | None:
    """A callback for an option whose words may come in any letter case."""
    return choice and choice.lower()


Table = Annotated[Path, Argument(help="A CSV, TSV, Parquet, Excel, Stata, SPSS or SAS file, or a folder of Parquet.")]
Treatment = Annotated[str, Option(help="The column whose effect you want.")]
Outcome = Annotated[str, Option(help="The column that it may affect.")]
Covariates = Annotated[str, Option(help="Columns known before treatment, as a,b,c; or 'all'; or 'none' if randomised.")]
Control = Annotated[str | None, Option(help="The arm to compare with, if its name does not make that plain.")]
TreatmentType = Annotated[str | None, Option(callback=lower, help="binary, arms or dose.")]
Modifiers = Annotated[str | None, Option(help="The covariates that effects may vary with. Default: all.")]
Cluster = Annotated[str | None, Option(help="A column whose equal values mark rows that are not independent.")]
Weights = Annotated[str | None, Option(help="A column of sampling weights.")]
Categorical = Annotated[str | None, Option(help="Covariates whose numbers are codes for categories.")]
Text = Annotated[str | None, Option(help="Covariates that hold free text.")]
RandomState = Annotated[int, Option(min=0, help="The seed.")]
Jobs = Annotated[int | None, Option(callback=_checked_jobs, help="Threads. Default: all cores.")]
Scheduler = Annotated[
    str | None, Option(help="For Parquet past this machine's memory: 'local', or a Dask scheduler's address.")
]
Workers = Annotated[int | None, Option(help="Processes of a local cluster. Default: one per core.")]
MemoryLimit = Annotated[str | None, Option(help="For each local worker, such as 2GB.")]
AsJson = Annotated[bool, Option("--json", help="Print only JSON.")]


def names(text: str | None) -> list[str] | None:
    """A comma list. A name that holds a comma goes in double quotes."""
    if text is None:
        return None
    cells = next(csv.reader([text.replace("\n", " ")], skipinitialspace=True), [])
    return [] if text.strip().lower() == "none" else [name.strip() for name in cells if name.strip()]


def graph_file(graph: str | None) -> Path | None:
    """The file that an option names, or None if it holds the graph itself. Text without an edge is a wrong path."""
    if graph is None:
        return None
    if os.path.isfile(os.path.expanduser(graph)):  # noqa: PTH111, PTH113  Path's methods raise on long text.
        return Path(graph)
    if not re.search(r"[<>{;\n→←↔]|--|[o@]-[o@]", graph):
        raise SettingError(f"There is no file at {graph!r}. Check the path, or write the graph as 'Z -> X; X -> Y'.")
    return None


def causal_data(options: dict[str, Any]) -> "CausalData":
    """Build the data from a command's parsed options."""
    from elsewise.core.data import CausalData

    return CausalData(options["table"], **roles(options))


def roles(options: dict[str, Any]) -> dict[str, Any]:
    """The keywords of `CausalData`."""
    covariates = options["covariates"].strip()
    if not covariates.strip(", "):
        raise SettingError("--covariates is empty. List the columns, or say 'none' if treatment was randomised.")
    found = {key: options[key] for key in ("treatment", "outcome", "control", "treatment_type", "cluster", "weights")}
    found |= {
        key: names(options.get(key))
        for key in ("covariates", "modifiers", "categorical", "text", "instruments", "mediators")
    }
    return found | ({"covariates": "all"} if covariates.lower() == "all" else {})


def cluster_client(options: dict[str, Any]) -> AbstractContextManager[Any]:
    """A Dask client, or None without ``--scheduler``."""
    if options["scheduler"] is None:
        refuse(options, ["workers", "memory_limit"], "needs --scheduler local")
        return nullcontext()
    if (table := Path(options["table"])).is_file() and table.suffix.lower() not in (".parquet", ".pq"):
        raise SettingError(f"--scheduler reads only Parquet. Convert {table.name!r}, or leave --scheduler out.")
    from elsewise.distributed import connect

    return connect(options["scheduler"], options["workers"], options["memory_limit"])


def refuse(options: dict[str, Any], keys: list[str], reason: str) -> None:
    for key in keys:
        if options[key] is not None:
            raise SettingError(f"--{key.replace('_', '-')} {reason}.")
