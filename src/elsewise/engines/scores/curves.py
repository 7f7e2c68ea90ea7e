"""Dose-response curves from any model of the outcome at a dose: averaged, per row, and at their best."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
import pandas as pd

from elsewise.core import plots
from elsewise.core.arrays import Array
from elsewise.core.errors import DataError, SettingError, listing, require_choice
from elsewise.core.fit import EffectFit
from elsewise.core.results import Contrast, RowEffects
from elsewise.core.sample import Sample, Schema
from elsewise.core.storage import Stored
from elsewise.core.threads import thread_limit
from elsewise.engines.learners.folds import thin
from elsewise.engines.learners.modifiers import ModifierEffects, average_over_others
from elsewise.engines.learners.nuisances import Nuisances
from elsewise.engines.scores.dose_law import DoseLaw, Spread
from elsewise.engines.scores.doubly_robust import slope_contrasts
from elsewise.engines.scores.overlap import MOST_UNSUPPORTED, support

if TYPE_CHECKING:
    from matplotlib.figure import Figure

N_DOSES = 51
PAIRS_PER_BLOCK = 131_072
MOST_ROWS_AVERAGED = 2_000


class Surface(Protocol):
    def predict(self, x: Array, doses: Array, folds: Array | None = None) -> Array:
        """Each encoded row's outcome at its entry of ``doses``; out of fold, given ``folds``."""


def dose_grid(doses: Array) -> Array:
    """Even steps over the range, and further steps where the doses are dense."""
    shares = np.linspace(0, 1, N_DOSES)
    return np.union1d(np.linspace(doses.min(), doses.max(), N_DOSES), np.quantile(doses, shares, method="nearest"))


def on_grid(surface: Surface, x: Array, doses: Array, folds: Array | None = None) -> Array:
    """Every row's outcome at every dose."""
    found = np.empty((len(x), len(doses)))
    for rows in np.array_split(np.arange(len(x)), 1 + found.size // PAIRS_PER_BLOCK):
        if len(pairs := np.repeat(rows, len(doses))):
            outcomes = surface.predict(x[pairs], np.tile(doses, len(rows)), None if folds is None else folds[pairs])
            found[rows] = outcomes.reshape(len(rows), -1)
    return found


def average_curve(surface: Surface, sample: Sample, doses: Array, folds: Array | None = None) -> Array:
    """The population's mean at each dose. A few rows give its shape, and all of them its level."""
    rows = thin(np.arange(len(sample)), MOST_ROWS_AVERAGED)
    curve = np.average(
        on_grid(surface, sample.x[rows], doses, None if folds is None else folds[rows]), 0, sample.w[rows]
    )
    if len(rows) == len(sample):
        return curve
    middle = on_grid(surface, sample.x, doses[[len(doses) // 2]], folds)[:, 0]
    return curve + np.average(middle, weights=sample.w) - curve[len(doses) // 2]


@dataclass(frozen=True)
class Curves(Stored):
    """``table`` has the population's curve on a grid: ``dose``, ``value`` and any bounds.

    ``correction`` is what the estimator added there to the surface's own average. Every row's curve gets it too.
    """

    surface: Surface
    table: pd.DataFrame
    correction: Array
    schema: Schema

    @classmethod
    def of(cls, surface: Surface, sample: Sample, doses: Array, correction: Surface | None = None) -> "Curves":
        """The plain average of ``surface`` over the range of ``doses``, plus that of any ``correction``."""
        grid = dose_grid(doses)
        added = average_curve(correction, sample, grid) if correction else np.zeros(len(grid))
        table = pd.DataFrame({"dose": grid, "value": average_curve(surface, sample, grid) + added})
        return cls(surface, possible(table, sample.schema.binary), added, sample.schema)

    def checked(self, doses: Any) -> Array:
        low, high = self.table.dose.iloc[[0, -1]]
        if doses is None:
            return np.unique(np.linspace(low, high, N_DOSES))
        try:
            doses = np.array(doses, dtype=float).ravel()
        except (TypeError, ValueError) as error:
            raise SettingError(f"doses must be numbers from {low:g} to {high:g}: {error}") from error
        slack = 1e-9 * (high - low)
        if (outside := ~((doses >= low - slack) & (doses <= high + slack))).any():
            name = self.schema.roles.get("dose", [self.schema.treatment.name])[0]
            raise DataError(
                f"The doses {listing(doses[outside].tolist(), 5)} are outside the observed range of {name!r}, {low:g} "
                f"to {high:g}, so the data say nothing of them. Ask for doses in that range."
            )
        return doses.clip(low, high)

    def of_rows(self, x: Array, doses: Array) -> Array:
        values = on_grid(self.surface, x, doses) + np.interp(doses, self.table.dose, self.correction)
        return values.clip(0, 1) if self.schema.binary else values

    def response(self, doses: Any, rows: Any, unseen: str) -> pd.DataFrame:
        doses = self.checked(doses)
        if rows is None:
            columns = {name: np.interp(doses, self.table.dose, values) for name, values in self.table.items()}
            return pd.DataFrame(columns | {"dose": doses})
        x = self.schema.encoder.encode(rows, unseen).x
        if not len(x):
            raise DataError("rows is empty, so there is nothing to average over. Leave it out for the training rows.")
        return pd.DataFrame({"dose": doses, "value": self.of_rows(x, doses).mean(axis=0)})

    def per_row(self, rows: Any, doses: Any, unseen: str) -> pd.DataFrame:
        doses, new = self.checked(doses), self.schema.encoder.encode(rows, unseen)
        return pd.DataFrame(self.of_rows(new.x, doses), new.index, pd.Index(doses, name="dose"))


def possible(curve: pd.DataFrame, binary: bool) -> pd.DataFrame:
    """The curve held between 0 and 1, if it is of a risk."""
    return curve.clip(0, 1).assign(dose=curve.dose) if binary else curve


def best_of(values: Array, better: str, allowed: Array | bool = True) -> tuple[Array, Array]:
    """Each row's best column and its value: among the ``allowed`` ones, if the row has any."""
    require_choice("better", better, ["higher", "lower"])
    allowed = np.broadcast_to(allowed, values.shape)
    merits = values if better == "higher" else -values
    best = np.where(allowed | ~allowed.any(axis=1, keepdims=True), merits, -np.inf).argmax(axis=1)
    return best, values[np.arange(len(values)), best]


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class DoseFit(EffectFit):
    """Curves of the outcome by dose. ``effects`` are slopes, each over the doses that like rows get.

    ``dose_support`` has the ``share`` of rows that had a real chance of each dose.
    """

    model: Curves
    law: DoseLaw
    dose_support: pd.DataFrame
    by_modifiers: ModifierEffects | None

    def response(self, doses: Any = None, rows: Any = None, *, unseen: str = "error") -> pd.DataFrame:
        """The mean outcome if all ``rows`` got each dose: ``dose``, ``value``, and ``low`` and ``high`` where valid.

        Without ``rows``, the training population. Without ``doses``, even steps over their range.
        """
        with thread_limit(self.origin.settings.get("n_jobs")):
            return self.model.response(doses, rows, unseen)

    def curves(self, rows: Any, doses: Any = None, *, unseen: str = "error") -> pd.DataFrame:
        """Each row's predicted outcome, in a column per dose."""
        with thread_limit(self.origin.settings.get("n_jobs")):
            return self.model.per_row(rows, doses, unseen)

    def best_dose(self, rows: Any, *, better: str, doses: Any = None, unseen: str = "error") -> pd.DataFrame:
        """Each row's best ``dose``, among those that like rows get, and its ``value``.

        ``better`` is "higher" or "lower" outcomes. A row is not ``supported`` if like rows get none of ``doses``.
        """
        doses, new = self.model.checked(doses), self.schema.encoder.encode(rows, unseen)
        if not len(new.x):
            return pd.DataFrame({"dose": [], "value": [], "supported": new.novel}, new.index)
        with thread_limit(self.origin.settings.get("n_jobs")):
            low, high = self.law.span(self.law.spread(new.x))
            allowed = (low[:, None] <= doses) & (doses <= high[:, None])
            best, value = best_of(self.model.of_rows(new.x, doses), better, allowed)
        return pd.DataFrame(
            {"dose": doses[best], "value": value, "supported": allowed.any(axis=1) & ~new.novel}, new.index
        )

    def plot(self, arm: Any = None) -> "Figure":
        """The average curve with its band, dashed where many rows had almost no chance of the dose."""
        self.schema.treatment.code(arm)
        table, firm = self.model.table, self.dose_support.share.to_numpy() >= 1 - MOST_UNSUPPORTED
        figure, axes = curve_axes(self.schema, self.schema.treatment.name)
        if "low" in table:
            axes.fill_between(table.dose, table.low, table.high, color=plots.BLUE, alpha=0.2, lw=0, label="95% band")
        axes.plot(table.dose, table.value.where(firm), color=plots.BLUE, label="Estimate")
        if not firm.all():
            axes.plot(table.dose, table.value, "--", color=plots.BLUE, lw=1, label="Poor overlap")
        figure.legend(loc="outside upper right", ncols=3, frameon=False)
        return figure

    def predict_encoded(self, x: Array) -> RowEffects:
        if self.by_modifiers:
            return RowEffects(self.by_modifiers.predict(x, self.schema))
        return RowEffects(_slopes(self.model.surface, x, self.law.typical_pair(self.law.spread(x))))


def curve_axes(schema: Schema, dose: str) -> tuple["Figure", Any]:
    figure, axes = plots.new_axes()
    axes.set(xlabel=plots.plain(dose), ylabel=f"Mean {plots.plain(schema.outcome, 20)} if all got the dose")
    return figure, axes


def dose_fit_fields(nuisances: Nuisances, model: Curves, folds: Array, law: DoseLaw, rows: Spread) -> dict[str, Any]:
    """The fields of a `DoseFit`, but for its origin and contrasts. ``folds`` are those of the model's surface."""
    sample, grid = nuisances.sample, model.table.dose.to_numpy()
    by_modifiers, slopes = average_over_others(
        nuisances, _slopes(model.surface, sample.x, law.typical_pair(rows), folds)
    )
    rule, supported = support(nuisances)
    return {
        "model": model,
        "law": law,
        "dose_support": pd.DataFrame({"share": law.shares(rows, grid, sample.w)}, pd.Index(grid, name="dose")),
        "by_modifiers": by_modifiers,
        "support": rule,
        "training": RowEffects(slopes),
        "training_supported": supported,
    }


def adjusted_dose_fields(
    nuisances: Nuisances, model: Curves, folds: Array, law: DoseLaw, rows: Spread, estimand: str
) -> dict[str, Any]:
    """`dose_fit_fields` with the doubly robust average slope, for methods that assume no hidden confounding."""
    fields = dose_fit_fields(nuisances, model, folds, law, rows)
    contrast = slope_contrasts(nuisances, fields["training"].effect[:, 0], estimand)[1]
    if contrast.estimate:
        notes = ("This is an average slope; response() gives the curve.", *_overlap_note(fields["dose_support"].share))
        contrast = Contrast(replace(contrast.estimate, notes=notes))
    return fields | {"contrasts": {1: contrast}}


def _overlap_note(shares: pd.Series) -> list[str]:
    firm = shares.index[shares >= 1 - MOST_UNSUPPORTED]
    if len(firm) == len(shares):
        return []
    where = f"Outside doses {firm[0]:.3g} to {firm[-1]:.3g}" if len(firm) else "At every dose"
    return [
        f"{where}, over {MOST_UNSUPPORTED:.0%} of rows had almost no chance of the dose, so the curve leans on the "
        "outcome model."
    ]


def _slopes(surface: Surface, x: Array, pair: tuple[Array, Array], folds: Array | None = None) -> Array:
    low, high = pair
    return ((surface.predict(x, high, folds) - surface.predict(x, low, folds)) / (high - low))[:, None]
