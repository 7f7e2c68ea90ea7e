"""A user's model, whatever its kind, as scores and labels for a frame."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from elsewise.core.arrays import Array
from elsewise.core.cells import label_key, plain_label
from elsewise.core.errors import ElsewiseError, SettingError, listing

# A tie is no win: which side it falls on can depend on the order of a sum.
LEAST_MARGIN = 1e-9


@dataclass(frozen=True)
class Goal:
    """To be given the class ``label``; or, if it is not ``wanted``, any other."""

    label: Any
    wanted: bool

    def met(self, labels: Array) -> Array:
        return np.asarray(labels == self.label) == self.wanted


def stated_inputs(model: Any) -> list[Hashable]:
    return list(getattr(model, "feature_names_in_", ()))


def input_names(model: Any, columns: pd.Index) -> list[Hashable]:
    """The columns that the model was fitted on if it says so, and otherwise all."""
    stated = stated_inputs(model)
    # LightGBM states names of its own making, for an array and in place of spaces.
    if stated in ([], [f"Column_{j}" for j in range(len(columns))]):
        return list(columns)
    spaced = {str(name).replace(" ", "_"): name for name in columns}
    return [name if name in columns else spaced.get(str(name), name) for name in stated]


class BlackBox:
    """Calls a scikit-learn model, or a function of a frame that returns labels or probabilities."""

    def __init__(self, model: Any, names: list[Hashable]) -> None:
        if isinstance(model, type) or not (callable(model) or {"predict", "predict_proba"} & set(dir(model))):
            raise SettingError(f"model must be a fitted model with predict, or a function of a frame, not {model!r}.")
        self.model, self.names = model, names
        self.classes = np.asarray(model.classes_) if hasattr(model, "classes_") else None
        self.method = next((m for m in ("predict_proba", "decision_function", "predict") if hasattr(model, m)), None)

    def output(self, frame: pd.DataFrame, method: str | None) -> Array:
        takes_arrays = hasattr(self.model, "n_features_in_") and not stated_inputs(self.model)
        rows = frame[self.names]
        try:
            found = (getattr(self.model, method) if method else self.model)(rows.to_numpy() if takes_arrays else rows)
        except ElsewiseError:
            raise
        except Exception as error:  # A user's code can raise anything.
            raise SettingError(
                f"The model failed on rows with the columns {listing(self.names)} ({type(error).__name__}: {error}). "
                "Give a fitted model, and a table of just the columns that it takes."
            ) from error
        found = np.asarray(found)
        if found.shape[:1] != (len(frame),) or found.ndim > 2 or pd.isna(found).any():
            raise SettingError("The model must return a label, or probabilities, for each row, and no NaN.")
        return found[:, 0] if found.shape[1:] == (1,) else found

    def assess(self, frame: pd.DataFrame) -> tuple[Array | None, Array]:
        """A score per class (a log probability where there is one), or None; and the label that scores highest."""
        found = self.output(frame, self.method)
        if found.ndim == 1 and (found.dtype.kind != "f" or (self.method == "predict" and self.classes is not None)):
            return None, found
        if self.method == "decision_function":
            scores = found if found.ndim > 1 else np.column_stack([np.zeros(len(found)), found])
        elif found.min() < 0 or found.max() > 1 + 1e-6:
            raise SettingError(
                f"The model returns numbers from {found.min():.3g} to {found.max():.3g}, which are not probabilities. "
                "For a regression, give a function such as lambda rows: model.predict(rows) > 100."
            )
        else:
            chances = np.column_stack([1 - found, found]) if found.ndim == 1 else found
            scores = np.log(chances.astype(float) + 1e-30)
        if self.classes is None:
            self.classes = np.arange(scores.shape[1])
        return scores, self.classes[scores.argmax(axis=1)]

    def labels(self, frame: pd.DataFrame) -> Array:
        """The model's own verdict, which a tuned threshold can set apart from the highest score."""
        own = hasattr(self.model, "predict") and hasattr(self.model, "classes_")
        return self.output(frame, "predict") if own else self.assess(frame)[1]

    def margins(self, scores: Array, goal: Goal) -> Array:
        """By how much the best class that meets the goal leads the best that does not."""
        assert self.classes is not None
        met = goal.met(self.classes)
        return scores[:, met].max(axis=1) - scores[:, ~met].max(axis=1)

    def find_class(self, target: Any, seen: Array) -> Any:
        known = pd.unique(seen) if self.classes is None else self.classes
        known = np.array([False, True]) if known.dtype.kind == "b" else known
        for label in known:
            if label_key(label) == label_key(target):
                return label
        if self.classes is None and len(known) == 1:
            return plain_label(target)
        raise SettingError(
            f"target must be 'opposite' or one of the classes {listing(known.tolist())}, not {target!r}."
        )
