"""`Study`: everything that `analyze` found."""

import html
import textwrap
from dataclasses import dataclass
from typing import Any

import pandas as pd

from elsewise.core.arrays import Label
from elsewise.core.errors import SettingError
from elsewise.core.fit import BalancedFit, EffectFit, Fit
from elsewise.core.results import Estimate
from elsewise.core.storage import Deferred, FilePath, Stored, atomic_path, save
from elsewise.evaluation.policy_result import Policy
from elsewise.study import judgement, narrative
from elsewise.study.findings import Findings


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Study(Stored):
    """``fit`` gives the headline, ``naive`` the unadjusted contrast, and ``effect_fit`` each row's effect.

    ``narrowed`` says why the headline is not for the widest population, if it is not. ``findings`` has more on each
    arm, by code. ``checks`` is `refute`'s table, made on ``n_checked`` rows if not on all.
    """

    fit: Fit
    naive: Fit | None
    narrowed: str | None
    row_model: EffectFit | Deferred[EffectFit | None] | None
    findings: dict[int, Findings]
    checks: pd.DataFrame | None
    n_checked: int | None
    better: str | None
    policy: Policy | None

    def catalogue_name(self) -> str:
        return "Study"

    @property
    def effect_fit(self) -> EffectFit | None:
        """The model of each row's effect. Unless the effect was found to vary, it is fitted on first use."""
        return self.row_model.get() if isinstance(self.row_model, Deferred) else self.row_model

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

    def assign(self, rows: Any, *, unseen: str = "error") -> pd.Series:
        """The arm that the study's rule recommends for each row."""
        if self.policy is None:
            raise SettingError("This study has no rule. Set better to 'higher' or 'lower' when you analyse arms.")
        return self.policy.assign(rows, unseen=unseen)

    def to_dict(self) -> dict[str, Any]:
        """The findings as plain values, ready for JSON."""
        from elsewise.study.export import as_dict

        return as_dict(self)

    def report(self, path: FilePath) -> None:
        """Write one self-contained HTML page. It holds summaries only, and no row of the data."""
        from elsewise.study.report import render

        with atomic_path(path) as scratch:
            scratch.write_text(render(self), encoding="utf-8")

    def save(self, path: FilePath, *, rows: bool = False) -> None:
        """Write one file for `elsewise.load`. Only with ``rows=True`` does it hold the rows and their results."""
        save(self, path, rows=rows)

    def __repr__(self) -> str:
        blocks, schema = [], self.fit.schema
        for estimate, (code, contrast) in zip(self.fit.estimates(), self.fit.all_contrasts().items(), strict=True):
            details = [*narrative.comparability(contrast)[:2], *narrative.variation(self, code)]
            lead = " ".join([narrative.headline(estimate, schema), *narrative.context(self, code)])
            blocks.append("\n".join([textwrap.fill(lead, 100), *map(_bullet, details)]))
        verdict, reasons = judgement.verdict(self)
        blocks += [narrative.table(self).to_string(index=False), "\n".join([verdict, *map(_bullet, reasons)])]
        if self.policy:
            rules = narrative.rule_lines(self.policy) if len(self.policy.arms) > 1 else []
            blocks.append("\n".join([textwrap.fill(judgement.advice(self), 100), *map(_bullet, rules)]))
        return "\n\n".join([*blocks, "\n".join(map(_bullet, narrative.notes(self)))])

    def _repr_html_(self) -> str:
        from elsewise.study.report import render

        # A frame keeps the report's styles out of the notebook.
        page = html.escape(render(self))
        return f'<iframe sandbox srcdoc="{page}" style="width: 100%; height: 40rem; border: 0"></iframe>'


def _bullet(sentence: str) -> str:
    return textwrap.fill(sentence, 100, initial_indent="- ", subsequent_indent="  ")
