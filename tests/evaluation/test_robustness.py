import io

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import wilcoxon

import elsewise as ew
from elsewise.estimators import AIPW, DifferenceInMeans, NearestNeighborMatching
from elsewise.evaluation import agreement, refute, rosenbaum_bounds, sensitivity
from tests.designs import as_data, confounded

FRAME = confounded(1500)
# Centred within each arm, so that the noise cannot fake an effect by chance.
FRAME["noise"] -= FRAME.groupby("t").noise.transform("mean")


def test_the_placebo_catches_a_method_that_leaves_confounding():
    sound, naive = (refute(method, as_data(FRAME)).set_index("check") for method in (AIPW(), DifferenceInMeans()))
    assert sound.passed.all() and abs(sound.difference["placebo treatment"]) < 0.2
    # A shuffled treatment would fail the naive contrast only by chance, and not by the size of the confounding.
    assert naive.difference["placebo treatment"] > 1
    assert not naive.passed["placebo treatment"] and "does not remove" in naive.meaning["placebo treatment"]


def test_a_negative_control_reveals_a_hidden_confounder():
    frame = FRAME.assign(last_year=FRAME.income + FRAME.noise)

    def passed(covariates, control):
        return refute(AIPW(), as_data(frame, covariates=covariates), negative_control=control).passed.iloc[-1]

    assert passed(["age", "income", "region", "last_year"], "last_year")
    assert not passed(["age", "region"], frame.last_year)


def test_a_check_that_cannot_run_says_so():
    table = refute(DifferenceInMeans(), as_data(FRAME.groupby("t").head(15), covariates=[])).set_index("check")
    assert pd.isna(table.passed["subsets"]) and "could not be run" in table.meaning["subsets"]


def test_methods_disagree_when_a_linear_model_is_wrong():
    assert agreement(as_data(FRAME)).agrees.all()
    t = np.random.default_rng(0).random(1500) < expit(FRAME.age**2 - 1).clip(0, 0.85)
    table = agreement(as_data(FRAME.assign(t=t, y=t + FRAME.age**2 + FRAME.noise), covariates=["age", "income"]))
    assert table.effect["AIPW"] == pytest.approx(1, abs=0.2) and not table.agrees["RegressionAdjustment"]


def test_planted_confounding_is_within_the_bounds_that_its_strength_implies():
    rng = np.random.default_rng(0)
    seen, hidden, noise = rng.normal(size=(3, 20_000))
    t = rng.random(20_000) < expit(0.5 * seen + 0.6 * hidden)
    frame = pd.DataFrame({"seen": seen, "hidden": hidden, "t": t, "y": t + seen + 0.7 * hidden + noise})
    strength = sensitivity(AIPW().fit(as_data(frame, covariates=["seen", "hidden"]))).benchmarks.loc["hidden"]
    # As a share of the variance that is unexplained without it, 0.45 / 1.45; a benchmark is relative to what is left.
    assert strength.outcome == pytest.approx(0.45, abs=0.04) and strength.treatment == pytest.approx(0.09, abs=0.02)
    short = sensitivity(AIPW().fit(as_data(frame, covariates=["seen"])))
    bounds = short.bounds(strength.outcome / (1 + strength.outcome), strength.treatment / (1 + strength.treatment))
    assert short.value > 1.3 and bounds["low"] < 1 and bounds["lowest"] > 0.88


def test_robustness_values_are_where_the_bounds_reach_zero():
    found = sensitivity(
        AIPW().fit(as_data(FRAME.assign(y=-FRAME.y + 3 * FRAME.noise), covariates=["age", "income", "region"]))
    )
    assert found.bounds(*[found.robustness_value] * 2)["highest"] == pytest.approx(0, abs=1e-9)
    assert found.bounds(*[found.robustness_value_interval] * 2)["high"] == pytest.approx(0, abs=1e-6)
    assert 0 < found.robustness_value_interval < found.robustness_value < 1
    assert found.benchmarks.index[0] == "age"
    found.plot().savefig(io.BytesIO())


def test_the_e_value_of_a_risk_ratio():
    frame = pd.DataFrame({"t": np.repeat([1, 0], 1000), "y": np.arange(2000) % 1000 < np.repeat([400, 100], 1000)})
    found = sensitivity(DifferenceInMeans().fit(as_data(frame, covariates=[])))
    assert found.e_value == pytest.approx(4 + np.sqrt(12)) and 5 < found.e_value_interval < found.e_value


def test_rosenbaum_bounds_start_at_wilcoxons_test():
    frame = FRAME.assign(y=0.2 * FRAME.t + FRAME.noise)
    data = as_data(frame, covariates=["age", "income"])
    fit = NearestNeighborMatching(replace=False).fit(data)
    differences = frame.y[fit.matches.unit].to_numpy() - frame.y[fit.matches.match].to_numpy()
    bounds = rosenbaum_bounds(fit)
    assert bounds.p_high[1] == pytest.approx(wilcoxon(differences, alternative="greater", method="approx").pvalue)
    assert bounds.p_high.is_monotonic_increasing and bounds.p_high[1] < 0.05 < bounds.p_high[2]
    for unpaired in (NearestNeighborMatching(), AIPW()):
        with pytest.raises(ew.SettingError, match="replace=False"):
            rosenbaum_bounds(unpaired.fit(data))
