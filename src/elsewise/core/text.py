"""Free text as a few numbers per row: TF-IDF, then its leading singular directions."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from elsewise.core.arrays import Array
from elsewise.core.errors import DataError
from elsewise.core.storage import Stored

MOST_TOPICS = 32
MOST_WORDS = 20_000
MOST_TEXTS_LEARNED = 50_000
# Rarer words teach nothing, and could single a person out from a saved file.
FEWEST_TEXTS_PER_WORD = 3


@dataclass(frozen=True)
class TextModel(Stored):
    """``directions`` has a line per topic and a column per word."""

    name: str
    words: tuple[str, ...]
    rarity: Array
    directions: Array

    @classmethod
    def learn(cls, column: pd.Series) -> "TextModel":
        from sklearn.utils.extmath import randomized_svd

        # Sorted, so that the order of rows changes nothing.
        texts = np.sort(_texts(column))[:: -(-len(column) // MOST_TEXTS_LEARNED)]
        vectorizer = _vectorizer(min_df=FEWEST_TEXTS_PER_WORD, max_features=MOST_WORDS)
        try:
            weights = vectorizer.fit_transform(texts)
        except ValueError as error:
            raise DataError(
                f"Text column {column.name!r} has no word that is in {FEWEST_TEXTS_PER_WORD} rows. If it holds labels "
                "or numbers, make it an ordinary covariate."
            ) from error
        n_topics = max(min(MOST_TOPICS, len(texts) // 20, weights.shape[1]), 1)
        _, sizes, directions = randomized_svd(weights, n_topics, random_state=0)
        words = tuple(map(str, vectorizer.get_feature_names_out()))
        return cls(str(column.name), words, vectorizer.idf_, directions[sizes > 1e-6 * sizes[0]].astype(np.float32))

    @property
    def topic_names(self) -> list[str]:
        """Each topic's number, with the words that mark it most."""
        marks = [
            " ".join(self.words[j] for j in np.argsort(-np.abs(line), kind="stable")[:2]) for line in self.directions
        ]
        return [f"{self.name} topic {number} ({words})" for number, words in enumerate(marks, 1)]

    def topics(self, column: pd.Series) -> pd.DataFrame:
        vectorizer = _vectorizer(vocabulary=self.words)
        vectorizer.idf_ = self.rarity
        scores = vectorizer.transform(_texts(column)) @ self.directions.T if len(column) else []
        return pd.DataFrame(scores, column.index, self.topic_names, dtype=float)


def _texts(column: pd.Series) -> Array:
    return column.astype("string").fillna("").to_numpy(object)


def _vectorizer(**settings: Any) -> Any:
    from sklearn.feature_extraction.text import TfidfVectorizer

    return TfidfVectorizer(sublinear_tf=True, strip_accents="unicode", **settings)
