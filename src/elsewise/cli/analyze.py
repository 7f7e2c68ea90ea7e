"""``elsewise analyze``."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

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
    text: options.Text = None,
    estimand: Annotated[
        str | None,
        Option(callback=options.lower, help="ate, att, atc or ato. Default: the widest that the data support."),
    ] = None,
    method: Annotated[str | None, Option(help="A name from 'elsewise methods'. Default: AIPW.")] = None,
    instruments: Annotated[str | None, Option(help="Columns that move the treatment and nothing else.")] = None,
    mediators: Annotated[str | None, Option(help="Columns through which the treatment acts.")] = None,
    graph: Annotated[str | None, Option(help="A causal graph, or its file, that chooses among the covariates.")] = None,
    edges: Annotated[
        Path | None, Option(help="A file of links between rows: source, target. Gives direct and spillover effects.")
    ] = None,
    node: Annotated[str | None, Option(help="The column that the edges name. Default: the table's identifier.")] = None,
    better: Annotated[
        str | None, Option(callback=options.lower, help="higher or lower: which outcomes are better. Adds a rule.")
    ] = None,
    cost: Annotated[
        str | None, Option(help="Of treating a row, in the outcome's units: 0.3, a covariate, or a=0.3,b=1.")
    ] = None,
    budget: Annotated[float | None, Option(help="The largest share of rows to treat, from 0 to 1.")] = None,
    weighted_table: Annotated[Path | None, Option(help="Write the table here with the method's weights added.")] = None,
    matches: Annotated[Path | None, Option(help="Write a matching method's pairs of rows here.")] = None,
    report: Annotated[Path | None, Option(help="Write an HTML report here.")] = None,
    save: Annotated[Path | None, Option(help="Save the study here, for 'elsewise predict'.")] = None,
    scheduler: options.Scheduler = None,
    workers: options.Workers = None,
    memory_limit: options.MemoryLimit = None,
    random_state: options.RandomState = 0,
    n_jobs: options.Jobs = None,
    as_json: options.AsJson = False,
) -> None:
    """Estimate a treatment's effect, check it, and write a report."""
    import elsewise as ew
    from elsewise.core.writing import check_table_path, write_table
    from elsewise.study.scoring import require_offer, with_weights

    check_outputs([table, edges, options.graph_file(graph)], [report, save, weighted_table, matches])
    for path, offer in [(weighted_table, "weights"), (matches, "matches")]:
        if path:
            check_table_path(path)
            require_offer(method or "AIPW", offer)
    settings: dict[str, Any] = {"estimand": estimand, "method": method, "better": better, "budget": budget}
    settings |= {"cost": _cost(cost), "random_state": random_state, "n_jobs": n_jobs}
    if scheduler:
        options.refuse(context.params, ["graph", "weighted_table", "matches"], "does not work with --scheduler")
    if edges:
        options.refuse(context.params, ["scheduler", "weighted_table", "matches"], "does not work with --edges")
    else:
        options.refuse(context.params, ["node"], "needs --edges")
    with options.cluster_client(context.params) as client:
        if edges:
            from elsewise.study.network_files import read_network

            study = ew.analyze(read_network(table, edges, node, options.roles(context.params)), graph=graph, **settings)
        elif client:
            study = ew.distributed.analyze(table, **options.roles(context.params), **settings, client=client)
        else:
            study = ew.analyze(options.causal_data(context.params), graph=graph, **settings)
    if as_json:
        say_json(study.to_dict())
    else:
        say(study)
    fit: Any = study.fit
    outputs: list[tuple[Path | None, Callable[[Path], None]]] = [
        (report, study.report),
        (save, study.save),
        (weighted_table, lambda path: write_table(with_weights(fit, table), path)),
        (matches, lambda path: write_table(fit.matches, path)),
    ]
    for path, write in outputs:
        if path:
            write(path)
            say(f"Wrote {path}", aside=True)


def _cost(text: str | None) -> float | str | dict[str, float | str] | None:
    def number(part: str) -> float | str:
        try:
            return float(part)
        except ValueError:
            return part

    if text is None or "=" not in text:
        return text and number(text)
    return {arm.strip(): number(cost) for arm, _, cost in (part.rpartition("=") for part in options.names(text) or [])}
