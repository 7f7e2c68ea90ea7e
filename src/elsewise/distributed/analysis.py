"""`analyze`, for a table that stays on a cluster."""

from collections.abc import Sequence
from typing import Any

from distributed import Client

from elsewise.core.errors import DataError, require_count
from elsewise.core.estimator import Estimator
from elsewise.core.roles import Request
from elsewise.core.threads import thread_limit
from elsewise.distributed.cluster import Table, using
from elsewise.distributed.driver import Driver, check_method
from elsewise.distributed.pilot import Pilot
from elsewise.distributed.survey import ARMS_ONLY, SurveyedTable
from elsewise.evaluation.policy import PolicyTree
from elsewise.study import planning
from elsewise.study.result import Study

FEWEST_SAMPLE_ROWS = 1_000


def analyze(
    table: Any,
    *,
    treatment: str,
    outcome: str,
    covariates: Sequence[str] | str,
    estimand: str | None = None,
    method: str | Estimator | None = None,
    better: str | None = None,
    cost: float | str | dict[Any, float] | None = None,
    budget: float | None = None,
    sample_rows: int | None = None,
    random_state: int = 0,
    n_jobs: int | None = None,
    client: Client | None = None,
    **roles: Any,
) -> Study:
    """`elsewise.analyze` for a folder of Parquet files or a Dask frame. How the table is cut changes no answer.

    Models learn from a bounded sample, here. Workers score every row with the models of the other folds, and return
    only sums: for the effect, balance, overlap, the value of the rule, and the leaves of a `CausalForest`.

    Parameters
    ----------
    table : path or Dask frame
        Every worker must see the path. The table is read three times.
    treatment, outcome, covariates, **roles
        As for `CausalData`, with ``control``, ``treatment_type``, ``modifiers``, ``cluster``, ``weights``,
        ``categorical`` and ``text``. The treatment is two or more arms.
    estimand, better, cost, budget, random_state
        As for `elsewise.analyze`. A cost per row is a covariate's name.
    method : AIPW or CausalForest, or its name, optional
    sample_rows : int, optional
        The size of the sample. Default: a million rows, or 25 million cells.
    n_jobs : int, optional
        Threads for the work done here.
    client : distributed.Client, optional
        Default: Dask's current client, or else a local cluster (see `connect`).

    Assumptions
    -----------
    Those of `AIPW`. With very many rows the interval is so short that small errors of the models matter. Most of that
    bias is measured and removed, but none that comes from a hidden confounder.

    Examples
    --------
    >>> import dask.dataframe as dd, elsewise as ew
    >>> frame = dd.from_pandas(ew.datasets.nie_wager("C", 2000).table, npartitions=3)
    >>> with ew.distributed.connect(workers=1) as client:
    ...     study = analyze(frame, treatment="treatment", outcome="outcome", covariates="all", client=client)
    >>> round(study.estimate().value), study.estimate().n
    (1, 2000)
    """
    request, shared = Request(treatment, outcome, covariates, **roles), {"random_state": random_state, "n_jobs": n_jobs}
    check_method(method, shared)
    if sample_rows is not None:
        require_count("sample_rows", sample_rows, FEWEST_SAMPLE_ROWS)
    if request.instruments or request.mediators or request.dose:
        raise DataError("On a cluster there are no instruments, mediators or amounts. Use elsewise.analyze.")
    if isinstance(treatment, list | tuple) or request.treatment_type not in (None, "binary", "arms"):
        raise DataError(ARMS_ONLY)
    if not isinstance(cost, int | float | str | dict | None):
        raise DataError("On a cluster, a cost per row must be a covariate. Give its name.")
    if better is not None:
        PolicyTree(better=better, budget=budget)
    with using(client) as cluster, thread_limit(n_jobs):
        rows = Table(table, cluster)
        surveyed = SurveyedTable.of(rows, request.resolve(rows.header))
        pilot = Pilot.of(surveyed, sample_rows, random_state)
        estimators = planning.candidates(pilot.sample, estimand, method, shared)
        search = planning.rule_search(pilot.sample, better, cost, budget, shared)
        return Driver(surveyed, pilot, estimators, shared).study(search)
