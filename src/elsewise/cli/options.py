"""The options that give columns their roles, shared by every command that reads a study's table."""

import csv
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

if TYPE_CHECKING:
    from elsewise.core.data import CausalData

Table = Annotated[Path, Argument(help="A CSV, TSV, Parquet, Excel, Stata, SPSS or SAS file.")]
Treatment = Annotated[str, Option(help="The column whose effect you want.")]
Outcome = Annotated[str, Option(help="The column that it may affect.")]
Covariates = Annotated[str, Option(help="Columns known before treatment, as a,b,c; or 'all'; or 'none' if randomised.")]
Control = Annotated[str | None, Option(help="The arm to compare with, if its name does not make that plain.")]
TreatmentType = Annotated[str | None, Option(help="binary, arms or dose.")]
Modifiers = Annotated[str | None, Option(help="The covariates that effects may vary with. Default: all.")]
Cluster = Annotated[str | None, Option(help="A column whose equal values mark rows that are not independent.")]
Weights = Annotated[str | None, Option(help="A column of sampling weights.")]
Categorical = Annotated[str | None, Option(help="Covariates whose numbers are codes for categories.")]
Text = Annotated[str | None, Option(help="Covariates that hold free text.")]
RandomState = Annotated[int, Option(help="The seed.")]
Jobs = Annotated[int | None, Option(help="Threads. Default: all cores.")]
AsJson = Annotated[bool, Option("--json", help="Print only JSON.")]


def names(text: str | None) -> list[str] | None:
    """A comma list. A name that holds a comma goes in double quotes."""
    if text is None:
        return None
    cells = next(csv.reader([text.replace("\n", " ")], skipinitialspace=True), [])
    return [] if text.strip().lower() == "none" else [name.strip() for name in cells if name.strip()]


def causal_data(options: dict[str, Any]) -> "CausalData":
    """Build the data from a command's parsed options."""
    from elsewise.core.data import CausalData
    from elsewise.core.errors import SettingError

    covariates = options["covariates"].strip()
    if not covariates.strip(", "):
        raise SettingError("--covariates is empty. List the columns, or say 'none' if treatment was randomised.")
    roles = {key: options[key] for key in ("treatment", "outcome", "control", "treatment_type", "cluster", "weights")}
    roles |= {
        key: names(options.get(key))
        for key in ("covariates", "modifiers", "categorical", "text", "instruments", "mediators")
    }
    return CausalData(options["table"], **roles | ({"covariates": "all"} if covariates.lower() == "all" else {}))
