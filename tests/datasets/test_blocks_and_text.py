import numpy as np
import pytest

import elsewise as ew
from elsewise.datasets import news, role_blocks


def test_each_block_plays_its_role():
    simulated = role_blocks(5000, n_instruments=1, n_confounders=1, n_adjusters=1, n_noise=1)
    x = simulated.table[simulated.roles["covariates"]]
    assert (x.corrwith(simulated.table.treatment).abs() > 0.1).tolist() == [True, True, False, False]
    assert (x.corrwith(simulated.truth.mu0).abs() > 0.1).tolist() == [False, True, True, False]
    assert role_blocks(200, binary=True).data().sample.schema.binary


def test_news_confounds_through_the_texts():
    rng, topics = np.random.default_rng(0), [["tea", "cup", "leaf"], ["dog", "bone", "bark"], ["ship", "sea", "sail"]]
    texts = [" ".join(rng.choice(topics[rng.integers(3)], 12)) for _ in range(200)]
    simulated = news([*texts, None], n_topics=3)
    assert simulated.truth.effect.corr(simulated.truth.propensity) > 0.8
    assert simulated.truth.effect.groupby(simulated.table.text.str.contains("tea|cup")).std().min() < 1
    assert simulated.data().sample.schema.encoder.texts[0].name == "text"
    assert news(texts, n_topics=3, confounding=0).truth.propensity.eq(0.5).all()


@pytest.mark.parametrize("texts", ["one long text", [], ["a", "b"], 3])
def test_news_refuses_what_is_no_corpus(texts):
    with pytest.raises(ew.DataError, match="texts"):
        news(texts)
