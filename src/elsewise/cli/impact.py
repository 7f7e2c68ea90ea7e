"""``elsewise impact``."""

from pathlib import Path
from typing import Annotated

from typer import Option

from elsewise.cli import options
from elsewise.cli.output import check_outputs, say, say_json


def impact(
    table: options.Table,
    time: Annotated[str, Option(help="The column of dates or period numbers.")],
    outcome: options.Outcome,
    start: Annotated[str, Option(help="The first period that the change could affect.")],
    controls: Annotated[str, Option(help="Series that the change left alone, as a,b,c; or 'all'.")] = "none",
    trend: Annotated[bool, Option(help="Give the level a slope.")] = False,
    seasons: Annotated[int, Option(help="Periods in a cycle: 7 for days of the week, 12 for months.")] = 1,
    report: Annotated[Path | None, Option(help="Write an HTML report here.")] = None,
    random_state: options.RandomState = 0,
    n_jobs: options.Jobs = None,
    as_json: options.AsJson = False,
) -> None:
    """Estimate the effect of a launch or a law on one time series."""
    from elsewise.core.series import SeriesData
    from elsewise.estimators.time.structural import StructuralTimeSeries
    from elsewise.study.impact import as_dict, write_report

    check_outputs([table], [report])
    named = "all" if controls.strip().lower() == "all" else options.names(controls) or []
    data = SeriesData(table, time=time, outcome=outcome, start=start, controls=named)
    fit = StructuralTimeSeries(trend=trend, seasons=seasons, random_state=random_state, n_jobs=n_jobs).fit(data)
    if as_json:
        say_json(as_dict(fit))
    else:
        say(fit)
    if report:
        write_report(fit, report)
        say(f"Wrote {report}", aside=True)
