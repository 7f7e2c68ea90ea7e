"""`Study`: everything that `analyze` found."""

import textwrap
from dataclasses import dataclass
from typing import Any

import pandas as pd

from elsewise.core.arrays import Label
from elsewise.core.errors import SettingError
from elsewise.core.fit import BalancedFit, EffectFit, Fit
from elsewise.core.results import Estimate
from elsewise.core.storage import FilePath, Stored, atomic_path, save
from elsewise.study import narrative
from elsewise.study.variation import Spread


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Study(Stored):
    """``fit`` gives the headline, ``naive`` the unadjusted contrast, and ``effect_fit`` each row's effect.

    ``narrowed`` says why the headline is not for the widest population, if it is not.
    """

    fit: Fit
    naive: Fit | None
    narrowed: str | None
    effect_fit: EffectFit | None
    spreads: dict[int, Spread]

    def catalogue_name(self) -> str:
        return "Study"

    def estimate(self, arm: Label | None = None) -> Estimate:
        """The headline effect of ``arm`` against the control."""
        return self.fit.estimate(arm)

    def summary(self) -> pd.DataFrame:
        """One row per contrast, with the naive difference beside it."""
        summary = self.fit.summary()
        return summary.assign(naive=self.naive.summary().value) if self.naive else summary

    def balance(self, arm: Label | None = None) -> pd.DataFrame:
        """Standardised differences between the arms, before and after adjustment."""
        if not isinstance(self.fit, BalancedFit):
            raise SettingError(f"{self.fit.origin.method} neither weights nor matches, so it has no balance table.")
        return self.fit.balance(arm)

    def effects(self, rows: Any = None, arm: Label | None = None, *, unseen: str = "error") -> pd.DataFrame:
        """Each row's effect: see ``effects`` of a fit."""
        if self.effect_fit is None:
            raise SettingError("This study has no per-row effects: they need covariates to vary with.")
        return self.effect_fit.effects(rows, arm, unseen=unseen)

    def to_dict(self) -> dict[str, Any]:
        """The findings as plain values, ready for JSON."""
        schema, records = self.fit.schema, self.summary().astype(object)
        estimates = records.where(records.notna(), None).to_dict("records")
        for record, (code, contrast) in zip(estimates, self.fit.all_contrasts().items(), strict=True):
            if contrast.comparability:
                record["balance"] = contrast.comparability.balance.reset_index().to_dict("records")
            if contrast.overlap:
                record["unsupported_share"] = contrast.overlap.unsupported
            if code in self.spreads:
                record["effect_percentiles"] = {str(p): self.spreads[code].at(p) for p in (10, 25, 50, 75, 90)}
        return {
            "headline": [narrative.headline(estimate, schema) for estimate in self.fit.estimates()],
            "treatment": schema.treatment.name,
            "outcome": schema.outcome,
            "covariates": schema.encoder.names,
            "method": self.fit.origin.method,
            "random_state": self.fit.origin.settings["random_state"],
            "estimates": estimates,
            "notes": narrative.notes(self),
        }

    def report(self, path: FilePath) -> None:
        """Write one self-contained HTML page. It holds summaries only, and no row of the data."""
        from elsewise.study.report import render

        with atomic_path(path) as scratch:
            scratch.write_text(render(self), encoding="utf-8")

    def save(self, path: FilePath, *, rows: bool = False) -> None:
        """Write one file for `elsewise.load`. Only with ``rows=True`` does it hold the rows and their results."""
        save(self, path, rows=rows)

    def __repr__(self) -> str:
        blocks = []
        for estimate, (code, contrast) in zip(self.fit.estimates(), self.fit.all_contrasts().items(), strict=True):
            details = [*narrative.comparability(contrast), *narrative.spread(self, code)]
            lead = " ".join([narrative.headline(estimate, self.fit.schema), *narrative.context(self, code)])
            blocks.append("\n".join([textwrap.fill(lead, 100), *map(_bullet, details)]))
        blocks += [narrative.table(self).to_string(index=False), "\n".join(map(_bullet, narrative.notes(self)))]
        return "\n\n".join(blocks)


def _bullet(sentence: str) -> str:
    return textwrap.fill(sentence, 100, initial_indent="- ", subsequent_indent="  ")
