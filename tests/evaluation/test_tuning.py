import pytest

import elsewise as ew
from elsewise.estimators import TARNet
from elsewise.evaluation import tune
from tests.designs import as_data, confounded

DATA = as_data(confounded(600))
QUICK = TARNet(n_networks=2, width=16, max_steps=200)


def test_the_search_leaves_a_crippling_setting_and_tries_nothing_twice():
    found = tune(QUICK.clone(sparsity=1000.0), DATA, {"sparsity": [1.5, 1000.0]}, folds=2)
    assert list(found.losses.index) == ["sparsity=1.5", "as given"]
    assert found.best == QUICK


def test_a_neural_estimator_has_a_default_space(monkeypatch):
    monkeypatch.setattr("elsewise.evaluation.tuning.compare", lambda variants, data, **_: list(variants.values()))
    tried = tune("CFR", DATA, n_candidates=6)
    assert len(tried) == 7
    assert len({each.balance for each in tried}) > 1
    assert tried == tune("CFR", DATA, n_candidates=6)


@pytest.mark.parametrize(
    ("estimator", "space", "message"),
    [
        ("AIPW", None, "Give space"),
        (QUICK, {"widht": [8]}, "Did you mean 'width'"),
        (QUICK, {"width": 8}, "list of values"),
        (QUICK, {"width": [0]}, "width must be"),
        (TARNet, None, "takes an estimator"),
    ],
)
def test_mistakes_are_named(estimator, space, message):
    with pytest.raises(ew.SettingError, match=message):
        tune(estimator, DATA, space)
