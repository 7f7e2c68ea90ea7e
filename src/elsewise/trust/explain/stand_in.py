"""A classifier learned from the table itself, for those who have decisions but not the model that made them."""

import numpy as np
import pandas as pd

from elsewise.core.arrays import Array
from elsewise.core.cells import read_labels
from elsewise.core.checks import is_identifier
from elsewise.core.errors import DataError, listing
from elsewise.core.reading import find_column
from elsewise.core.threads import progress
from elsewise.engines.learners.crossfit import cross_fit
from elsewise.engines.learners.nuisances import as_probabilities
from elsewise.trust.inputs import content_order, even_folds, learn_encoder

MOST_CLASSES = 10
FEWEST_PER_CLASS = 5


class StandIn:
    """The default learner, for each class against the rest. ``accuracy`` is on rows that it did not learn from."""

    def __init__(
        self, frame: pd.DataFrame, outcome: str, features: list[str] | None, categorical: list[str], random_state: int
    ) -> None:
        column = find_column(frame, outcome)
        y, labels = read_labels(column)
        if not 2 <= len(labels) <= MOST_CLASSES or np.bincount(y[y >= 0]).min() < FEWEST_PER_CLASS:
            raise DataError(
                f"Outcome {column.name!r} must hold 2 to {MOST_CLASSES} classes, each in at least {FEWEST_PER_CLASS} "
                f"rows, but holds {listing(labels, 5) or 'none'}. Merge classes, or name another column."
            )
        asked = [find_column(frame, name).name for name in features or frame.columns]
        encoder, x = learn_encoder(frame, [name for name in asked if name != column.name], categorical)
        kept = [j for j, each in enumerate(encoder.columns) if features or not is_identifier(each, x[:, j])]
        if not kept:
            raise DataError(f"The table has no column to predict {column.name!r} from. Add some features.")
        order = content_order(*x[:, kept].T, y)
        order = order[y[order] >= 0]
        self.encoder, x, y = encoder.select(kept), x[order][:, kept], y[order]
        self.feature_names_in_ = [name for name in asked if str(name) in self.encoder.names]
        self.classes_, folds = np.array(labels, object), even_folds(y, 3, random_state)
        fits = [
            cross_fit(x, self.encoder, (y == k) * 1.0, np.ones(len(y)), folds, binary=True, random_state=random_state)
            for k in progress(range(len(labels) == 2, len(labels)), "Fitting a model")
        ]
        self.models = [model for model, _ in fits]
        self.accuracy = float(np.mean(as_probabilities([values for _, values in fits]).argmax(axis=1) == y))
        self.majority = float(np.bincount(y).max() / len(y))

    def predict_proba(self, rows: pd.DataFrame) -> Array:
        x = self.encoder.encode(rows).x
        return as_probabilities([model.predict(x) for model in self.models])
