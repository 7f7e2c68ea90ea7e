"""Put a model's results beside the rows of a file."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import pandas as pd

from elsewise.core.arrays import Label
from elsewise.core.catalogue import cards, find_card
from elsewise.core.errors import SettingError, listing
from elsewise.core.fit import EffectFit, WeightedFit
from elsewise.core.reading import read_batches, read_table
from elsewise.core.sample import Schema
from elsewise.core.storage import FilePath
from elsewise.core.threads import progress
from elsewise.evaluation.policy_result import Policy
from elsewise.study.result import Study

BATCH_ROWS = 100_000


@dataclass(frozen=True)
class Scorer:
    """What a fit, a rule or a study says of new rows. With several arms, the columns of effects end in the label."""

    fit: EffectFit | None
    policy: Policy | None
    arm: Label | None
    unseen: str

    @classmethod
    def of(cls, model: Any, arm: Label | None, unseen: str) -> "Scorer":
        fit, policy = (model.effect_fit, model.policy) if isinstance(model, Study) else (model, model)
        if not isinstance(fit, EffectFit) and not isinstance(policy, Policy):
            raise SettingError(
                "This model gives no per-row effects. Save a study that has covariates, or a CausalForest."
            )
        return cls(
            fit if isinstance(fit, EffectFit) else None, policy if isinstance(policy, Policy) else None, arm, unseen
        )

    @property
    def schema(self) -> Schema:
        model = self.fit or self.policy
        assert model is not None
        return model.schema

    def columns(self, frame: pd.DataFrame, taken: Iterable[Hashable]) -> pd.DataFrame:
        """Effects and the ``recommended`` arm, under names that are not ``taken``."""
        treatment, parts = self.schema.treatment, []
        several = self.arm is None and len(treatment.arms) > 2
        if self.fit:
            for arm in [treatment.arms[code] for code in treatment.compared] if several else [self.arm]:
                parts.append(self.fit.effects(frame, arm, unseen=self.unseen).add_suffix(f"_{arm}" * several))
        if self.policy:
            parts.append(self.policy.assign(frame, unseen=self.unseen).rename("recommended"))
        return _renamed(pd.concat(parts, axis=1), taken, "predicted_")


def score_file(model: Any, path: FilePath, arm: Label | None, unseen: str) -> Iterator[pd.DataFrame]:
    """The file in batches, with the model's columns beside its own."""
    scorer = Scorer.of(model, arm, unseen)
    for frame in progress(read_batches(path, scorer.schema.encoder.input_names, BATCH_ROWS), "Scoring"):
        yield pd.concat([frame, scorer.columns(frame, frame.columns)], axis=1)


def require_offer(method: str, offer: str) -> None:
    if offer not in (card := find_card(method)).gives:
        able = [other.name for other in cards().values() if offer in other.gives]
        raise SettingError(f"{card.name} has no {offer} to write. Set method to one of {listing(able, 6)}.")


def with_weights(fit: WeightedFit, path: FilePath) -> pd.DataFrame:
    """The file that was analysed, with each row's weight: 0 for a row that was left out or unmatched."""
    schema, weights = fit.schema, fit.weights
    frame = read_table(path, [schema.treatment.name, schema.outcome, *schema.encoder.input_names])
    added = weights.to_frame() if weights.ndim == 1 else weights.add_prefix("weight_")
    return pd.concat([frame, _renamed(added, frame.columns, "balancing_")], axis=1)


def _renamed(added: pd.DataFrame, taken: Iterable[Hashable], prefix: str) -> pd.DataFrame:
    while added.columns.isin(list(taken)).any():
        added = added.add_prefix(prefix)
    return added
