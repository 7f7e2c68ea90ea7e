"""A simulated treatment and outcome for any collection of texts."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from scipy.special import expit

from elsewise.core.errors import DataError, require_between, require_count
from elsewise.datasets.dataset import Dataset
from elsewise.datasets.simulators import generator, observe

OUTCOME_SCALE = 50


def news(texts: Iterable[str], *, n_topics: int = 50, confounding: float = 10.0, random_state: int = 0) -> Dataset:
    """After the News benchmark of Johansson, Shalit and Sontag (2016). The only covariate is the column ``text``.

    Each text gets its mixture of topics by latent Dirichlet allocation. Its likeness to the average text sets the
    untreated outcome. Its likeness to one text drawn at random sets the effect and, by ``confounding``, the treatment.

    >>> simulated = news(["sweet dark chocolate", "strong black coffee", "black tea, not sweet"] * 20, n_topics=3)
    >>> list(simulated.table), simulated.roles["text"]
    (['text', 'treatment', 'outcome'], ['text'])
    """
    from sklearn.decomposition import LatentDirichletAllocation
    from sklearn.feature_extraction.text import CountVectorizer

    require_count("n_topics", n_topics, 2)
    require_between("confounding", confounding, 0)
    if isinstance(texts, str | pd.DataFrame) or not isinstance(texts, Iterable):
        raise DataError("news takes a list or a column of texts, with one for each row.")
    corpus = pd.Series(list(texts), dtype="string").fillna("")
    try:
        counts = CountVectorizer(min_df=3, max_features=5000, stop_words="english").fit_transform(corpus)
    except ValueError as error:
        raise DataError("No word but the commonest of English is in 3 of the texts. Give more texts.") from error
    rng = generator(len(corpus), random_state)
    topics = LatentDirichletAllocation(n_topics, random_state=random_state).fit_transform(counts)
    to_average, to_one = topics @ topics.mean(axis=0), topics @ topics[rng.integers(len(topics))]
    propensity = expit(confounding * (to_one - to_average))
    simulated = observe(np.empty((0, len(corpus))), propensity, OUTCOME_SCALE * to_average, OUTCOME_SCALE * to_one, rng)
    table = pd.concat([corpus.rename("text"), simulated.table], axis=1)
    return Dataset(table, simulated.roles | {"covariates": ["text"], "text": ["text"]}, simulated.truth)
