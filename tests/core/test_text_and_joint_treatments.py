import numpy as np
import pandas as pd
import pytest

import elsewise as ew
from elsewise.estimators import AIPW, CausalForest
from tests.designs import as_data, confounded


def reviews(n=1200):
    rng = np.random.default_rng(0)
    angry = rng.random(n) < 0.5
    words = np.where(
        angry[:, None],
        rng.choice(["awful", "late", "broken", "the"], (n, 8)),
        rng.choice(["lovely", "fresh", "quick", "the"], (n, 8)),
    )
    t = rng.random(n) < 0.25 + 0.5 * angry
    return pd.DataFrame(
        {"review": map(" ".join, words), "t": t, "y": t * (1 + angry) + 3 * angry + rng.normal(size=n), "angry": angry}
    )


def test_text_removes_the_confounding_that_it_reveals(tmp_path):
    frame = reviews()
    data = as_data(frame, covariates=[], text=["review"])
    assert AIPW().fit(as_data(frame, covariates=[])).estimate().value > 2.8
    assert AIPW().fit(data).estimate().value == pytest.approx(1.5, abs=0.2)
    np.testing.assert_array_equal(as_data(frame[::-1], covariates=["review"], text="review").sample.x, data.sample.x)
    CausalForest(n_trees=100).fit(data).save(tmp_path / "fit.ew")
    new = pd.DataFrame({"review": ["Awful, LATE and broken", "lovely fresh quick", None]})
    assert list(ew.load(tmp_path / "fit.ew").effects(new).effect[:2]) == pytest.approx([2, 1], abs=0.5)


def test_text_without_shared_words_is_refused():
    with pytest.raises(ew.DataError, match="'review' has no word"):
        as_data(reviews().assign(review=np.arange(1200) + 10), covariates=[], text=["review"])


def test_several_columns_must_say_what_they_are():
    frame = confounded(200).assign(call=lambda rows: np.where(rows.noise > 0, "yes", "no"))
    roles = {"treatment": ["t", "call"], "covariates": ["age"]}
    with pytest.raises(ew.DataError, match="'factorial', 'sequence', 'vector'"):
        as_data(frame, **roles)
    sample = as_data(frame, treatment_type="factorial", **roles).sample
    labels = np.array(sample.schema.treatment.arms)[sample.t]
    assert list(labels) == [f"t={row.t}, call={row.call}" for row in frame.iloc[sample.position].itertuples()]
    assert sample.schema.treatment.arms[0] == "t=0, call=no"
    vector = as_data(frame, treatment=["noise", "income"], treatment_type="vector", covariates=["age"])
    np.testing.assert_array_equal(vector.sample.on_index(vector.sample.t), frame[["noise", "income"]])
    with pytest.raises(ew.DataError, match="AIPW cannot take"):
        AIPW().fit(vector)
