"""``elsewise discover``."""

from pathlib import Path
from typing import Annotated

from typer import Option

from elsewise.cli import options
from elsewise.cli.output import check_outputs, say, say_json
from elsewise.cli.pictures import Plot, check_picture_path, write_picture
from elsewise.core.errors import SettingError, suggestion

METHODS = {
    "pc": "PC",
    "fci": "FCI",
    "ges": "GES",
    "boss": "BOSS",
    "directlingam": "DirectLiNGAM",
    "lingam": "DirectLiNGAM",
}


def discover(
    table: options.Table,
    method: Annotated[str, Option(help="PC, FCI, GES, BOSS or DirectLiNGAM.")] = "PC",
    columns: Annotated[str | None, Option(help="The columns to use, as a,b,c. Default: all but identifiers.")] = None,
    discrete: Annotated[
        str | None, Option("--categorical", "--discrete", help="Columns whose numbers are codes for categories.")
    ] = None,
    alpha: Annotated[float | None, Option(help="PC and FCI: the level of each test. Default: 0.05.")] = None,
    max_depth: Annotated[int | None, Option(help="PC and FCI: the most variables to condition on.")] = None,
    penalty: Annotated[float | None, Option(help="The other methods: a multiple of the BIC penalty.")] = None,
    required: Annotated[str, Option(help="Edges that must be there, as 'a -> b; c -> d'.")] = "",
    forbidden: Annotated[str, Option(help="Edges that must not.")] = "",
    tiers: Annotated[str, Option(help="Columns in order of time, as 'a,b; c; d,e'.")] = "",
    n_bootstrap: Annotated[int, Option(help="Resamples on which to measure each edge's stability.")] = 0,
    output: Annotated[
        Path | None, Option("--output", "--out", "-o", help="Write the graph here: DOT if .dot, else dagitty text.")
    ] = None,
    plot: Plot = None,
    random_state: options.RandomState = 0,
    n_jobs: options.Jobs = None,
    as_json: options.AsJson = False,
) -> None:
    """Learn a causal graph from a table."""
    from elsewise import structure

    check_outputs([table], [output, plot])
    check_picture_path(plot)
    if (name := METHODS.get(method.replace("-", "").replace("_", "").lower())) is None:
        raise SettingError(f"There is no discovery method {method!r}. {suggestion(method, METHODS.values())}")
    kind = getattr(structure, name)
    chosen = {"alpha": alpha, "max_depth": max_depth, "penalty": penalty}
    chosen = {key: value for key, value in chosen.items() if value is not None}
    for key in (key for key in chosen if not hasattr(kind, key)):
        raise SettingError(f"{name} does not take --{key.replace('_', '-')}. Leave it out.")
    found = kind(
        required=required or (),
        forbidden=forbidden or (),
        tiers=list(map(options.names, tiers.split(";"))),
        discrete=options.names(discrete),
        n_bootstrap=n_bootstrap,
        random_state=random_state,
        n_jobs=n_jobs,
        **chosen,
    ).fit(table, options.names(columns))
    if as_json:
        from elsewise.study.export import records

        edges = records(found.summary())
        say_json({"method": name, "n": found.n, "nodes": found.graph.nodes, "edges": edges, "notes": found.notes})
    else:
        say(found)
    if output:
        found.graph.save(output)
        say(f"Wrote {output}", aside=True)
    if plot:
        write_picture(found.plot(), plot)
