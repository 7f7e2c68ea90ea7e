"""``elsewise analyze``."""

from pathlib import Path
from typing import Annotated

from typer import Context, Option

from elsewise.cli import options
from elsewise.cli.output import check_outputs, say, say_json


def analyze(
    context: Context,
    table: options.Table,
    treatment: options.Treatment,
    outcome: options.Outcome,
    covariates: options.Covariates,
    control: options.Control = None,
    treatment_type: options.TreatmentType = None,
    modifiers: options.Modifiers = None,
    cluster: options.Cluster = None,
    weights: options.Weights = None,
    categorical: options.Categorical = None,
    estimand: Annotated[
        str | None, Option(help="ate, att, atc or ato. Default: the widest that the data support.")
    ] = None,
    method: Annotated[str | None, Option(help="A name from 'elsewise methods'. Default: AIPW.")] = None,
    report: Annotated[Path | None, Option(help="Write an HTML report here.")] = None,
    save: Annotated[Path | None, Option(help="Save the study here, for 'elsewise predict'.")] = None,
    random_state: options.RandomState = 0,
    n_jobs: options.Jobs = None,
    as_json: options.AsJson = False,
) -> None:
    """Estimate a treatment's effect, check it, and write a report."""
    import elsewise as ew

    check_outputs([table], [report, save])
    study = ew.analyze(options.causal_data(context.params), estimand, method, random_state=random_state, n_jobs=n_jobs)
    if as_json:
        say_json(study.to_dict())
    else:
        say(study)
    for path, write in [(report, study.report), (save, study.save)]:
        if path:
            write(path)
            say(f"Wrote {path}", aside=True)
