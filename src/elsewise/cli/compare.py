"""``elsewise compare``."""

from typing import Annotated

from typer import Context, Option

from elsewise.cli import options, pictures
from elsewise.cli.output import check_outputs, say, say_json
from elsewise.core.errors import SettingError

USUAL_METHODS = "AIPW,AutoEffect,CausalForest,DRLearner,TLearner"


def compare(
    context: Context,
    table: options.Table,
    treatment: options.Treatment,
    outcome: options.Outcome,
    covariates: options.Covariates,
    methods: Annotated[str, Option(help="Names from 'elsewise methods', as a,b,c.")] = USUAL_METHODS,
    control: options.Control = None,
    treatment_type: options.TreatmentType = None,
    modifiers: options.Modifiers = None,
    cluster: options.Cluster = None,
    weights: options.Weights = None,
    categorical: options.Categorical = None,
    text: options.Text = None,
    folds: Annotated[int, Option(help="Each method is refitted this many times.")] = 3,
    plot: pictures.Plot = None,
    random_state: options.RandomState = 0,
    n_jobs: options.Jobs = None,
    as_json: options.AsJson = False,
) -> None:
    """Rank methods on held-out losses, and show their average effects side by side."""
    from elsewise.evaluation import selection
    from elsewise.study.export import records

    check_outputs([table], [plot])
    pictures.check_picture_path(plot)
    if not (named := options.names(methods)):
        raise SettingError("--methods is empty. List names from 'elsewise methods', or leave it out.")
    data = options.causal_data(context.params)
    ranked = selection.compare(named, data, folds=folds, random_state=random_state, n_jobs=n_jobs)
    if as_json:
        say_json({"ranking": records(ranked.summary()), "refusals": ranked.refusals})
    else:
        say(ranked)
    if plot:
        pictures.write_picture(ranked.plot(), plot)
