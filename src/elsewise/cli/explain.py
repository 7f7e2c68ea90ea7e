"""``elsewise explain``."""

import os
import pkgutil
import sys
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Context, Option

from elsewise.cli import options
from elsewise.cli.output import check_outputs, say, say_json
from elsewise.cli.pictures import Plot, check_picture_path, write_picture
from elsewise.core.errors import DataError, SettingError

if TYPE_CHECKING:
    import pandas as pd

Pairs = list[str] | None


def explain(
    context: Context,
    table: options.Table,
    model: Annotated[str | None, Option(help="Your classifier or function, as module:attribute. It is run.")] = None,
    outcome: Annotated[str | None, Option(help="The column of classes. Without --model, one is fitted to it.")] = None,
    rows: Annotated[str, Option(help="The rows to explain: numbers from 0, as 0,5,9; or 'all'; or a file.")] = "0",
    target: Annotated[str, Option(help="The class to reach, or 'opposite'.")] = "opposite",
    n: Annotated[int, Option("--n", "-n", help="Answers for each row.")] = 4,
    features: Annotated[str | None, Option(help="The columns that a fitted model may use. Default: all.")] = None,
    immutable: Annotated[str | None, Option(help="Features that cannot change, as a,b.")] = None,
    increasing: Annotated[str | None, Option(help="Features that can only rise.")] = None,
    decreasing: Annotated[str | None, Option(help="Features that can only fall.")] = None,
    ranges: Annotated[Pairs, Option("--ranges", "--range", help="As hours=20:60 or job=a,b. Repeat it.")] = None,
    order: Annotated[Pairs, Option(help="A one-way category's levels, as school=low,high. Repeat it.")] = None,
    categorical: Annotated[str | None, Option(help="Features whose numbers are codes for categories.")] = None,
    graph: Annotated[str | None, Option("--graph", "--causal", help="A causal graph, or its file.")] = None,
    actionable: Annotated[str | None, Option(help="Features that can be changed apart from their causes.")] = None,
    effort: Annotated[int, Option(help="Search this many times as long.")] = 1,
    output: Annotated[Path | None, Option("--output", "--out", "-o", help="A .csv, .tsv or .parquet file.")] = None,
    plot: Plot = None,
    random_state: options.RandomState = 0,
    n_jobs: options.Jobs = None,
    as_json: options.AsJson = False,
) -> None:
    """Find the least changes to some rows that would change a classifier's verdict."""
    from elsewise.core.reading import find_column
    from elsewise.core.threads import thread_limit
    from elsewise.core.writing import check_table_path, write_table
    from elsewise.trust.explain.blackbox import input_names, stated_inputs
    from elsewise.trust.explain.tabular import CounterfactualExplainer
    from elsewise.trust.inputs import has_types, read_rows, with_types

    check_outputs([table, rows_file := _rows_file(rows), options.graph_file(graph)], [output, plot])
    check_picture_path(plot)
    if output:
        check_table_path(output)
    if (model is None and outcome is None) or (model and features):
        raise SettingError("Give --model, or else --outcome (and --features, if you like) to fit one from the table.")
    if options.names(features) == []:
        raise SettingError("--features is empty. List the columns that the model may use, or leave it out.")
    context.with_resource(thread_limit(n_jobs))
    classifier, codes = model and _import(model), options.names(categorical) or []
    frame = read_rows(table, [*filter(None, [outcome]), *stated_inputs(classifier)])
    if model is None:
        classifier = _fit(frame, str(outcome), options.names(features), codes, random_state)
    elif outcome:
        frame = frame.drop(columns=find_column(frame, outcome).name)
    if not has_types(table):
        frame = with_types(frame, input_names(classifier, frame.columns), codes)
    explainer = CounterfactualExplainer(
        classifier,
        frame,
        options.names(immutable),
        {name: _range(text) for name, text in _pairs("--ranges", ranges).items()},
        increasing=options.names(increasing),
        decreasing=options.names(decreasing),
        categorical=codes,
        order={name: options.names(text) or [] for name, text in _pairs("--order", order).items()},
        causal=graph,
        actionable=options.names(actionable),
        effort=effort,
        random_state=random_state,
    )
    asked = rows_file or _rows(rows, frame)
    # Rows without an answer are told of in their place.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "No counterfactual was found")
        found = explainer.explain(asked, target, n)
    (_print_json if as_json else _print)(explainer.predict(asked), found, explainer.changes(asked, found))
    if output:
        write_table(found.reset_index(names="explains row" if "row" in found else "row"), output)
        say(f"Wrote {len(found):,} rows to {output}", aside=True)
    if plot:
        write_picture(explainer.plot(asked, found), plot)


def _import(name: str) -> Any:
    if ":" not in name:
        raise SettingError(f"--model takes module:attribute, such as scoring:model for scoring.py, not {name!r}.")
    sys.path.insert(0, str(Path.cwd()))
    try:
        return pkgutil.resolve_name(name.replace(".py:", ":"))
    except Exception as error:  # Importing runs a user's code, which can raise anything.
        raise SettingError(
            f"Could not load {name!r} ({type(error).__name__}: {error}). Name a module that is installed or in this "
            "folder, and a model in it."
        ) from error


def _fit(frame: "pd.DataFrame", outcome: str, features: list[str] | None, codes: list[str], seed: int) -> Any:
    from elsewise.trust.explain.stand_in import StandIn

    fitted = StandIn(frame, outcome, features, codes, seed)
    say(
        f"These answers explain a model of {outcome} fitted to {', '.join(fitted.encoder.names)}. It is right for "
        f"{fitted.accuracy:.1%} of held-out rows; the commonest class is {fitted.majority:.1%}.",
        aside=True,
    )
    return fitted


def _pairs(option: str, texts: Pairs) -> dict[str, str]:
    parts = [text.partition("=") for text in texts or []]
    if odd := [name for name, sign, _ in parts if not sign]:
        raise SettingError(f"{option} takes feature=values, such as hours=20:60 or job=a,b, not {odd[0]!r}.")
    return {name.strip(): values for name, _, values in parts}


def _range(text: str) -> Any:
    ends = text.split(":") if ":" in text else options.names(text) or [text]
    try:
        return [float(end) if end.strip() else None for end in ends]
    except ValueError:
        return options.names(text) or [text]


def _rows_file(text: str) -> Path | None:
    """The file of other rows that ``--rows`` names, if it does not pick rows of the table."""
    cells = options.names(text)
    if text.strip().lower() == "all" or (cells and all(cell.removeprefix("-").isdecimal() for cell in cells)):
        return None
    if not text or not os.path.exists(os.path.expanduser(text)):  # noqa: PTH110, PTH111  Path's methods can raise.
        raise SettingError(f"--rows takes numbers such as 0,5,9, or 'all', or a file. There is no file at {text!r}.")
    return Path(text)


def _rows(text: str, frame: "pd.DataFrame") -> "pd.DataFrame":
    """Rows of the table under their numbers."""
    frame = frame.reset_index(drop=True)
    if text.strip().lower() == "all":
        return frame
    numbers = list(dict.fromkeys(map(int, options.names(text) or [])))
    if beyond := [number for number in numbers if not 0 <= number < len(frame)]:
        raise DataError(f"The table has no row {beyond[0]}. Its rows count from 0 to {len(frame) - 1:,}.")
    return frame.iloc[numbers]


def _print(verdicts: "pd.Series", found: "pd.DataFrame", changes: "pd.DataFrame") -> None:
    from elsewise.trust.explain.showing import in_words

    told: dict[Any, dict[int, list[str]]] = {}
    for change in changes.itertuples():
        told.setdefault(change.Index, {}).setdefault(change.option, []).append(in_words(change))
    for row, verdict in verdicts.items():
        if row in told:
            say(f"Row {row} is predicted {verdict}. Each of these would change that:")
            say("\n".join(f"  {option}. {'; '.join(words)}" for option, words in told[row].items()))
        elif row in found.index:
            say(f"Row {row} is predicted {verdict} already.")
        else:
            say(f"Row {row} is predicted {verdict}. No counterfactual was found: free a feature, or widen a range.")


def _print_json(verdicts: "pd.Series", found: "pd.DataFrame", changes: "pd.DataFrame") -> None:
    import json

    def lines(table: "pd.DataFrame", row: Any) -> Any:
        return json.loads(table[table.index == row].to_json(orient="records", date_format="iso", double_precision=15))

    entries = [
        {"row": row, "prediction": verdict, "counterfactuals": lines(found, row), "changes": lines(changes, row)}
        for row, verdict in zip(verdicts.index.tolist(), verdicts.tolist(), strict=True)
    ]
    say_json({"rows": entries, "not_found": found.attrs["not_found"]})
