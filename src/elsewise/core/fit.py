"""The bases of every fit. A fit has only the methods that it can honestly answer."""

import html
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
import pandas as pd

from elsewise.core import plots
from elsewise.core.arrays import Array, Label
from elsewise.core.errors import OverlapError, SettingError
from elsewise.core.results import Comparability, Contrast, Estimate, RowEffects
from elsewise.core.sample import Sample, Schema
from elsewise.core.storage import Deferred, FilePath, Stored, per_row, require_rows, save
from elsewise.core.threads import thread_limit

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Contrasts = dict[int, Contrast]


@dataclass(frozen=True)
class Origin(Stored):
    """What a fit came from: the method, its settings (the seed among them) and the data."""

    method: str
    settings: dict[str, Any]
    schema: Schema
    sample: Sample | None = per_row()

    def catalogue_name(self) -> str:
        return self.method


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Fit(Stored):
    """Average effects. ``contrasts`` maps each arm's code (1 for a dose) to what is known of it."""

    origin: Origin
    contrasts: Contrasts | Deferred[Contrasts]

    @property
    def schema(self) -> Schema:
        return self.origin.schema

    def contrast(self, arm: Label | None = None) -> Contrast:
        """The estimate or refusal for one arm, with its diagnostics."""
        return self.all_contrasts()[self.schema.treatment.code(arm)]

    def all_contrasts(self) -> Contrasts:
        with thread_limit(self.origin.settings.get("n_jobs")):
            found = self.contrasts.get() if isinstance(self.contrasts, Deferred) else self.contrasts
        return {code: found[code] for code in self.schema.treatment.compared or [1]}

    def estimate(self, arm: Label | None = None) -> Estimate:
        """The average effect of ``arm`` against the control. Raises `OverlapError` for an unsupported population."""
        return self._estimate_of(self.contrast(arm))

    def estimates(self) -> list[Estimate]:
        """The average effect of each arm."""
        return [self._estimate_of(contrast) for contrast in self.all_contrasts().values()]

    def summary(self) -> pd.DataFrame:
        """One row per contrast; for a binary outcome, with each arm's risk, their ratio and the odds ratio."""
        rows = []
        for contrast in self.all_contrasts().values():
            row = self._estimate_of(contrast).to_dict()
            row["n_left_out"] = self.schema.n_given - row["n"]
            for name, risk in contrast.risks.items():
                row |= {name: risk.value, f"{name}_low": risk.low, f"{name}_high": risk.high}
            if contrast.comparability:
                row["effective_treated"], row["effective_control"] = contrast.comparability.effective_sizes
            rows.append(row)
        return pd.DataFrame(rows)

    def plot(self) -> "Figure":
        """Each average effect with its interval."""
        estimates = {estimate.contrast: estimate for estimate in self.estimates()}
        return plots.interval_plot(estimates, f"Effect on {self.schema.outcome}")

    def save(self, path: FilePath, *, rows: bool = False) -> None:
        """Write one file for `elsewise.load`. Only with ``rows=True`` does it hold the rows and their results."""
        save(self, path, rows=rows)

    def training_sample(self, what: str) -> Sample:
        return require_rows(self.origin.sample, what)

    def __repr__(self) -> str:
        title = f"{self.origin.method} fit: effect of {self.schema.treatment.name} on {self.schema.outcome}"
        if isinstance(self.contrasts, Deferred):
            return title
        lines = [c.refusal or repr(self._estimate_of(c)) for c in self.all_contrasts().values()]
        return "\n".join([title, *lines])

    def _repr_html_(self) -> str:
        refused = any(contrast.refusal for contrast in self.all_contrasts().values())
        table = (
            ""
            if refused
            else self.summary().drop(columns="uncertainty").to_html(index=False, float_format="{:.4g}".format)
        )
        return f'<pre style="white-space: pre-wrap">{html.escape(repr(self))}</pre>{table}'

    def _estimate_of(self, contrast: Contrast) -> Estimate:
        if contrast.estimate is None:
            raise OverlapError(contrast.refusal)
        return replace(contrast.estimate, notes=(*contrast.estimate.notes, *self.schema.notes))


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class BalancedFit(Fit):
    """A fit whose contrasts say how comparable the arms are."""

    def balance(self, arm: Label | None = None) -> pd.DataFrame:
        """Each covariate's means by arm, and their standardised difference ``before`` and ``after`` adjustment."""
        return self._comparability(arm).balance.copy()

    def effective_sample_size(self, arm: Label | None = None) -> dict[str, float]:
        return dict(zip(["treated", "control"], self._comparability(arm).effective_sizes, strict=True))

    def plot_balance(self, arm: Label | None = None) -> "Figure":
        """The love plot."""
        return plots.love_plot(self.balance(arm))

    def _comparability(self, arm: Label | None) -> Comparability:
        if (found := self.contrast(arm).comparability) is None:
            raise SettingError(f"Balance compares two arms, and {self.schema.treatment.name!r} is a dose.")
        return found


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class WeightedFit(BalancedFit):
    """A fit that weights rows. Column ``code - 1`` of ``row_weights`` serves that arm's contrast."""

    row_weights: Array | None = per_row()

    @property
    def weights(self) -> pd.Series | pd.DataFrame:
        """Each row's weight on the caller's index, 0 if it was not used; a column per arm if there are several."""
        sample, treatment = self.training_sample("weights"), self.schema.treatment
        placed = sample.on_index(require_rows(self.row_weights, "weights"), 0.0)
        if placed.shape[1] == 1:
            return pd.Series(placed[:, 0], sample.index, name="weight")
        return pd.DataFrame({treatment.arms[code]: placed[:, code - 1] for code in treatment.compared}, sample.index)

    def plot(self) -> "Figure":
        """The love plot, or the estimates where there are several arms or no covariates."""
        has_one_table = self.schema.treatment.kind == "binary" and self.schema.encoder.columns
        return self.plot_balance() if has_one_table else super().plot()


class Support(Protocol):
    def supported(self, x: Array) -> Array:
        """Whether each row had a real chance of both arms, in a column per contrast."""


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class EffectFit(Fit, ABC):
    """A fit that gives each row an effect. ``training`` holds those of its own rows, out of fold or out of bag."""

    support: Support
    training: RowEffects | None = per_row()
    training_supported: Array | None = per_row()

    @abstractmethod
    def predict_encoded(self, x: Array) -> RowEffects:
        """Effects for rows that are already encoded, with every covariate."""

    def effects(self, rows: Any = None, arm: Label | None = None, *, unseen: str = "error") -> pd.DataFrame:
        """Each row's ``effect``, whether it is ``supported`` by overlap, and ``low`` and ``high`` where they exist.

        Without ``rows``, the rows of the training table. A category level that training never showed is an error,
        unless ``unseen="flag"``, which scores the row at the commonest level and marks it unsupported.
        """
        column = self.schema.treatment.code(arm) - 1
        if rows is not None:
            new = self.schema.encoder.encode(rows, unseen)
            return pd.DataFrame(self._score(new.x, new.novel, column), new.index)
        what = "effects() without rows"
        sample = self.training_sample(what)
        own = _columns(require_rows(self.training, what), require_rows(self.training_supported, what), column)
        placed = {name: sample.on_index(v, False if name == "supported" else np.nan) for name, v in own.items()}
        if len(sample.left_out.position):
            for name, values in self._score(sample.left_out.x, sample.left_out.novel, column).items():
                placed[name][sample.left_out.position] = values
        return pd.DataFrame(placed, sample.index)

    def plot(self, arm: Label | None = None) -> "Figure":
        """The training rows' effects in order of size, with their intervals."""
        return plots.effects_plot(self.effects(arm=arm), self.schema.outcome)

    def _score(self, x: Array, novel: Array, column: int) -> dict[str, Array]:
        if not len(x):
            typical = np.array([[each.typical for each in self.schema.encoder.columns]])
            return {name: values[:0] for name, values in self._score(typical, np.zeros(1, bool), column).items()}
        with thread_limit(self.origin.settings.get("n_jobs")):
            return _columns(self.predict_encoded(x), self.support.supported(x) & ~novel[:, None], column)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class OutcomeFit(EffectFit):
    """A fit that also predicts each potential outcome."""

    @abstractmethod
    def outcomes_encoded(self, x: Array) -> Array:
        """Potential outcomes for encoded rows, in a column per arm code."""

    def outcomes(self, rows: Any, *, unseen: str = "error") -> pd.DataFrame:
        """The outcome that each row is predicted to have under each arm."""
        treatment = self.schema.treatment
        if not treatment.arms:
            raise SettingError(f"{treatment.name!r} is a dose, so there are no arms to predict. Use effects().")
        new = self.schema.encoder.encode(rows, unseen)
        with thread_limit(self.origin.settings.get("n_jobs")):
            predicted = self.outcomes_encoded(new.x) if len(new.x) else np.empty((0, len(treatment.arms)))
        return pd.DataFrame({treatment.arms[code]: predicted[:, code] for code in [0, *treatment.compared]}, new.index)


def _columns(effects: RowEffects, supported: Array, column: int) -> dict[str, Array]:
    parts = {"effect": effects.effect, "low": effects.low, "high": effects.high, "supported": supported}
    return {name: values[:, column] for name, values in parts.items() if values is not None}
