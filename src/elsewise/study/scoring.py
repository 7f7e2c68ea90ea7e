"""Put a saved model's effects beside the rows of a new table."""

from typing import Any

import pandas as pd

from elsewise.core.arrays import Label
from elsewise.core.errors import SettingError
from elsewise.core.fit import EffectFit
from elsewise.core.reading import read_table
from elsewise.study.result import Study


def score_table(model: Any, table: Any, arm: Label | None, unseen: str) -> pd.DataFrame:
    """The table with the effect columns added. With several arms, each arm's columns end in its label."""
    fit = model.effect_fit if isinstance(model, Study) else model
    if not isinstance(fit, EffectFit):
        raise SettingError("This model gives no per-row effects. Save a study that has covariates, or a CausalForest.")
    frame, treatment = read_table(table, fit.schema.encoder.names), fit.schema.treatment
    if arm is None and len(treatment.arms) > 2:
        labels = [treatment.arms[code] for code in treatment.compared]
        added = pd.concat([fit.effects(frame, each, unseen=unseen).add_suffix(f"_{each}") for each in labels], axis=1)
    else:
        added = fit.effects(frame, arm, unseen=unseen)
    while added.columns.isin(frame.columns).any():
        added = added.add_prefix("predicted_")
    return pd.concat([frame, added], axis=1)
