"""``elsewise audit``."""

from pathlib import Path
from typing import Annotated

from typer import Option

from elsewise.cli import options
from elsewise.cli.output import check_outputs, say, say_json


def audit(
    table: options.Table,
    sensitive: Annotated[str, Option(help="The column of groups. Several, as a,b, are crossed.")],
    decision: Annotated[str, Option(help="The column of decisions: yes or no, or a score.")],
    outcome: Annotated[str | None, Option(help="What really happened, yes or no. Gives error rates.")] = None,
    positive: Annotated[str | None, Option(help="The labels that mean yes, as a,b, if that is not plain.")] = None,
    threshold: Annotated[float | None, Option(help="The least score that counts as yes.")] = None,
    reference: Annotated[str | None, Option(help="The group to compare with. Default: the largest.")] = None,
    features: Annotated[str | None, Option(help="Columns to search for proxies, or 'none'. Default: all.")] = None,
    confounders: Annotated[str | None, Option(help="Columns that go with the group but do not follow from it.")] = None,
    mediators: Annotated[str | None, Option(help="Columns that follow from the group.")] = None,
    graph: Annotated[str | None, Option(help="A causal graph, or its file. Gives counterfactual unfairness.")] = None,
    categorical: Annotated[str | None, Option(help="Columns whose numbers are codes for categories.")] = None,
    report: Annotated[Path | None, Option(help="Write an HTML report here.")] = None,
    random_state: options.RandomState = 0,
    n_jobs: options.Jobs = None,
    as_json: options.AsJson = False,
) -> None:
    """Compare a file of decisions between groups, and trace where the gaps come from."""
    from elsewise import trust
    from elsewise.study.audit import as_dict, audit_report

    check_outputs([table, options.graph_file(graph)], [report])
    found = trust.audit(
        table,
        sensitive=options.names(sensitive),
        decision=decision,
        outcome=outcome,
        positive=options.names(positive) or positive,
        threshold=threshold,
        reference=reference,
        features=options.names(features),
        confounders=options.names(confounders),
        mediators=options.names(mediators),
        graph=graph,
        categorical=options.names(categorical),
        random_state=random_state,
        n_jobs=n_jobs,
    )
    if as_json:
        say_json(as_dict(found))
    else:
        say(found)
    if report:
        audit_report(found, report)
        say(f"Wrote {report}", aside=True)
