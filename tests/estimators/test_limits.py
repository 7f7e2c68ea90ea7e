"""Every stated limit is refused with a way on, in a process with too little memory to have tried the work."""

import json
import os
import re
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import elsewise as ew
from elsewise import estimators as e
from elsewise.core.catalogue import cards, find_class
from elsewise.core.threads import thread_limit
from elsewise.evaluation import best_linear_projection, subgroups

# The indicators of the widest table alone would take 1.6 GB.
MOST_BYTES = 1_400_000_000
LIMITED_ROWS = [name for name, card in cards().items() if card.most_rows]
UNPENALISED = ["IPW", "CBPS", "EntropyBalancing", "RegressionAdjustment", "Stratification", "KernelMatching"]
PENALISED = ["D2VD", "DCB", "NearestNeighborMatching", "OptimalMatching", "RNNM", "HSICMatching", "BNRMatching"]
# What each refusal must say: its limit, and then the way on.
EXPECTED = {
    **{f"{name} rows": f"{cards()[name].most_rows:,} rows.*CausalForest" for name in LIMITED_ROWS},
    **{f"{name} terms": "'x_shop' makes.*1,000.*AIPW" for name in UNPENALISED},
    **{f"{name} terms": "'x_shop' makes.*2,500.*AIPW" for name in [*PENALISED, "lasso"]},
    "ExposureMapping terms": "1,000.*sparse features",
    "GaussianProcess terms": "1,000.*BART",
    "TrialCorrection terms": "1,000.*modifiers",
    "FACE terms": "100.*AIPW",
    "TwoStageLeastSquares terms": "1,000.*DoubleMLIV",
    "DifferenceInDifferences terms": "1,000.*SyntheticControl",
    "MarginalStructuralModel terms": "450.*DifferenceInDifferences",
    "projected terms": "200.*fewer columns",
    "subgroups": "200.*Merge",
    "BCF arms": "60,000 rows.*CausalForest",
    "IPW arms": "173,611 rows.*AIPW",
    "IPW terms by arm": "83.*AIPW",
    "GaussianProcess arms": "240 inducing.*CausalForest",
    "scanned pairs": "181,818,181,818.*RNNM",
    "optimal pairs": "25,000,000.*NearestNeighborMatching",
    "listed pairs": "50,000,000.*weights",
    "TwoStageLeastSquares instruments": "200.*strongest",
    "DoubleMLIV instruments": "200.*strongest",
    "controls": "500 controls.*SyntheticControl",
    "forecast periods": "20,000 periods.*n_draws",
    "donors": "1,000 untreated.*DifferenceInDifferences",
    "comparisons": "200,000.*longer periods",
}


def table(n, width=1, arms=2, **columns):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.random((n, width))).add_prefix("x")
    return frame.assign(**{"t": rng.integers(arms, size=n), "y": rng.random(n)} | columns)


def data(frame, **roles):
    covariates = list(frame.filter(like="x"))
    return ew.CausalData(frame, **{"treatment": "t", "outcome": "y", "covariates": covariates} | roles)


def panel(n_units, n_periods, start, **columns):
    unit, time = np.divmod(np.arange(n_units * n_periods), n_periods)
    frame = table(len(unit), unit=unit, time=time, t=time >= start(unit), **columns)
    return ew.PanelData(frame, unit="unit", time="time", treatment="t", outcome="y", covariates=list(columns))


def series(n, width):
    frame = table(n, width, day=np.arange(n)).drop(columns="t")
    return ew.SeriesData(frame, time="day", outcome="y", start=40, controls="all")


def attempts():
    """Each case's name and its work. Tables are made in turn, to fit under the cap."""
    long = data(table(860_000, 11))
    yield from ((f"{name} rows", partial(find_class(name)().fit, long)) for name in LIMITED_ROWS)
    yield "scanned pairs", partial(e.NearestNeighborMatching(distance="mahalanobis").fit, long)
    del long
    shops = np.char.add("shop ", (np.arange(40_000) % 5_000).astype(str))
    wide = data(frame := table(40_000, x_shop=shops))
    for name in [*UNPENALISED, *PENALISED, "GaussianProcess"]:
        yield f"{name} terms", partial(find_class(name)().fit, wide)
    yield "ExposureMapping terms", partial(e.ExposureMapping().fit, ew.NetworkData(wide, [(0, 1)]))
    yield "lasso terms", partial(e.DoubleML(selection="lasso").fit, wide)
    yield "TrialCorrection terms", partial(e.TrialCorrection().fit, wide, wide)
    yield "FACE terms", partial(e.FACE().invite, wide)
    yield "projected terms", partial(best_linear_projection, wide)
    yield "subgroups", partial(subgroups, wide, by="x_shop")
    encouraged = data(frame.assign(z=frame.t + frame.x0), instruments=["z"])
    yield "TwoStageLeastSquares terms", partial(e.TwoStageLeastSquares().fit, encouraged)
    staged = panel(10_000, 4, lambda unit: 2 + unit % 3, x_shop=shops)
    for method in (e.DifferenceInDifferences, e.MarginalStructuralModel):
        yield f"{method.__name__} terms", partial(method().fit, staged)
    arms = {"control": 0, "treatment_type": "arms"}
    many = data(table(180_000, arms=25), **arms)
    yield from ((f"{name} arms", partial(find_class(name)().fit, many)) for name in ("BCF", "IPW", "GaussianProcess"))
    yield "IPW terms by arm", partial(e.IPW().fit, data(table(1_000, 84, 25), **arms))
    tied = data(table(40_000, x0=np.arange(40_000) % 2))
    yield "optimal pairs", partial(e.OptimalMatching().fit, tied)
    yield "listed pairs", lambda: e.NearestNeighborMatching().fit(tied).matches
    instrumented = data(frame := table(500, 201), covariates=[], instruments=list(frame.filter(like="x")))
    for method in (e.TwoStageLeastSquares, e.DoubleMLIV):
        yield f"{method.__name__} instruments", partial(method().fit, instrumented)
    yield "controls", partial(e.StructuralTimeSeries().fit, series(60, 501))
    yield "forecast periods", partial(e.StructuralTimeSeries().fit, series(100_000, 1))
    yield "donors", partial(e.SyntheticControl().fit, panel(1_002, 6, lambda unit: np.where(unit, 6, 4)))
    yield "comparisons", partial(e.DifferenceInDifferences().fit, panel(450, 450, lambda unit: unit + 1))


def print_refusals():
    import resource

    resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
    found = {}
    for case, work in attempts():
        try:
            with thread_limit(1):
                work()
        except (ew.DataError, MemoryError) as error:
            found[case] = str(error)
    print(json.dumps(found))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux counts every allocation against the cap")
def test_each_limit_is_refused_before_the_work_starts():
    # Thread pools and Arrow's allocator reserve memory that they never use, which would count against the cap.
    frugal = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "ARROW_DEFAULT_MEMORY_POOL": "system"}
    command = [sys.executable, "-c", "from tests.estimators.test_limits import print_refusals; print_refusals()"]
    options = {"cwd": Path(__file__).parents[2], "env": os.environ | frugal, "timeout": 300}
    found = json.loads(subprocess.check_output(command, **options))
    assert found.keys() == EXPECTED.keys()
    assert not {case: found[case] for case, words in EXPECTED.items() if not re.search(words, found[case])}
