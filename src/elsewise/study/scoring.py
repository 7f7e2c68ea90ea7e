"""Put a model's results beside the rows of a file."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from elsewise.core.arrays import Label
from elsewise.core.catalogue import cards, find_card
from elsewise.core.errors import SettingError, listing
from elsewise.core.fit import EffectFit, WeightedFit
from elsewise.core.reading import read_batches, read_table
from elsewise.core.storage import FilePath
from elsewise.core.threads import progress
from elsewise.evaluation.policy import Policy
from elsewise.study.result import Study

BATCH_ROWS = 100_000


def score_file(model: Any, path: FilePath, arm: Label | None, unseen: str) -> Iterator[pd.DataFrame]:
    """The file in batches, with effects and the ``recommended`` arm. With several arms, columns end in the label."""
    fit, policy = (model.effect_fit, model.policy) if isinstance(model, Study) else (model, model)
    if not isinstance(fit, EffectFit) and not isinstance(policy, Policy):
        raise SettingError("This model gives no per-row effects. Save a study that has covariates, or a CausalForest.")
    schema = (model.fit if isinstance(model, Study) else model).schema
    several = arm is None and len(schema.treatment.arms) > 2
    labels = [schema.treatment.arms[code] for code in schema.treatment.compared] if several else [arm]
    for frame in progress(read_batches(path, schema.encoder.input_names, BATCH_ROWS), "Scoring"):
        parts = []
        if isinstance(fit, EffectFit):
            parts += [fit.effects(frame, each, unseen=unseen).add_suffix(f"_{each}" * several) for each in labels]
        if isinstance(policy, Policy):
            parts.append(policy.assign(frame, unseen=unseen).rename("recommended"))
        yield _beside(frame, pd.concat(parts, axis=1), "predicted_")


def require_offer(method: str, offer: str) -> None:
    if offer not in (card := find_card(method)).gives:
        able = [other.name for other in cards().values() if offer in other.gives]
        raise SettingError(f"{card.name} has no {offer} to write. Set method to one of {listing(able, 6)}.")


def with_weights(fit: WeightedFit, path: FilePath) -> pd.DataFrame:
    """The file that was analysed, with each row's weight: 0 for a row that was left out or unmatched."""
    schema, weights = fit.schema, fit.weights
    frame = read_table(path, [schema.treatment.name, schema.outcome, *schema.encoder.input_names])
    return _beside(frame, weights.to_frame() if weights.ndim == 1 else weights.add_prefix("weight_"), "balancing_")


def _beside(frame: pd.DataFrame, added: pd.DataFrame, prefix: str) -> pd.DataFrame:
    while added.columns.isin(frame.columns).any():
        added = added.add_prefix(prefix)
    return pd.concat([frame, added], axis=1)
