import dataclasses
import subprocess
import sys
import zipfile

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import elsewise as ew
from elsewise.estimators import AIPW, CausalForest
from tests.designs import as_data, confounded

FRAME = confounded(300)


@pytest.fixture
def model(tmp_path):
    CausalForest(n_trees=20).fit(as_data(FRAME)).save(tmp_path / "model.ew")
    return tmp_path / "model.ew"


def test_a_new_process_loads_and_refits_to_the_same_numbers(model):
    code = f"""
import elsewise as ew
loaded = ew.load({str(model)!r}).estimate().value
from tests.designs import *
print(loaded, ew.estimators.CausalForest(n_trees=20).fit(as_data(confounded(300))).estimate().value)"""
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert printed.stdout.split() == [repr(ew.load(model).estimate().value)] * 2
    assert not printed.stderr


def test_no_row_is_saved_by_default(tmp_path):
    AIPW().fit(as_data(FRAME.set_axis([f"person {i}" for i in FRAME.index]))).save(tmp_path / "fit.ew")
    with zipfile.ZipFile(tmp_path / "fit.ew") as archive:
        content = b"".join(map(archive.read, archive.namelist()))
    assert b"person" not in content and FRAME.y.to_numpy()[0].tobytes() not in content
    with pytest.raises(ew.StorageError, match="rows=True"):
        _ = ew.load(tmp_path / "fit.ew").weights


@pytest.mark.parametrize(
    "index",
    [
        pd.date_range("2020", periods=300),
        pd.MultiIndex.from_product([range(150), ["a", "b"]]),
        pd.Index([1, "a"] * 150),
    ],
)
def test_any_index_survives(index, tmp_path):
    AIPW().fit(as_data(FRAME.set_axis(index))).save(tmp_path / "fit.ew", rows=True)
    assert ew.load(tmp_path / "fit.ew").weights.index.equals(index)


def test_a_users_learner_is_refused_by_name_and_the_old_file_stays(model):
    before = model.read_bytes()
    with pytest.raises(ew.StorageError, match="LogisticRegression"):
        AIPW(propensity_model=LogisticRegression()).fit(as_data(FRAME)).save(model)
    assert model.read_bytes() == before and list(model.parent.iterdir()) == [model]


def test_a_field_that_could_not_be_loaded_is_not_saved(model):
    with pytest.raises(TypeError, match="forest"):
        dataclasses.replace(ew.load(model), forest="oak").save(model)
    assert ew.load(model).forest.seed


def test_trees_that_point_outside_themselves_are_refused(model):
    forest = ew.load(model).forest
    with pytest.raises(ew.StorageError, match="damaged"):
        dataclasses.replace(forest, nodes=np.where(forest.nodes > 0, 10**6, forest.nodes))
