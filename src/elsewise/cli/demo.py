"""``elsewise demo``."""

import shlex
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from typer import Argument, Context

from elsewise.cli.output import say
from elsewise.core.errors import StorageError, import_extra

COVARIATES = "sex,race,age,education,smokeintensity,smokeyrs,exercise,active,wt71"


def demo(
    context: Context,
    folder: Annotated[Path, Argument(help="Where to write the table and the report.")] = Path("elsewise-demo"),
) -> None:
    """Analyse a real study: does quitting smoking add weight?"""
    import pandas as pd

    from elsewise.core.writing import write_table

    # Reading the package's file directly spares the import of statsmodels that its loader makes.
    package = find_spec("causaldata") or import_extra("causaldata", "examples").__spec__
    assert package and package.origin
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise StorageError(f"Could not make the folder {str(folder)!r}: {error.strerror}. Name another.") from error
    table = folder / "nhefs.csv"
    write_table(pd.read_stata(Path(package.origin).parent / "nhefs" / "nhefs.dta", convert_categoricals=False), table)
    arguments = ["analyze", str(table), "--treatment", "qsmk", "--outcome", "wt82_71", "--covariates", COVARIATES]
    arguments += ["--report", str(folder / "report.html")]
    say(f"Wrote the NHEFS study (Hernan and Robins, Causal Inference: What If) to {table}. Running:\n")
    say(f"  elsewise {shlex.join(arguments)}\n")
    context.find_root().command.main(arguments, standalone_mode=False)
