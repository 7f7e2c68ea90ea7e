"""A study as plain values, ready for JSON."""

from typing import TYPE_CHECKING, Any

import pandas as pd

from elsewise.core.results import Contrast
from elsewise.study import judgement, narrative
from elsewise.study.findings import Findings

if TYPE_CHECKING:
    from elsewise.study.result import Study


def records(table: pd.DataFrame | None) -> list[dict[str, Any]] | None:
    """A table's lines, with None for whatever JSON has no number for."""
    if table is None:
        return None
    cells = table.reset_index(drop=table.index.name is None).astype(object)
    return cells.where(cells.notna() & ~cells.isin([float("inf"), float("-inf")]), None).to_dict("records")


def as_dict(study: "Study") -> dict[str, Any]:
    schema, policy = study.fit.schema, study.policy
    lines = zip(records(study.summary()) or [], study.fit.all_contrasts().items(), strict=True)
    verdict, reasons = judgement.verdict(study)
    return {
        "headline": [narrative.headline(estimate, schema) for estimate in study.fit.estimates()],
        "verdict": verdict,
        "reasons": reasons,
        "treatment": schema.treatment.name,
        "outcome": schema.outcome,
        "covariates": schema.encoder.names,
        "method": study.fit.origin.method,
        "random_state": study.fit.origin.settings["random_state"],
        "estimates": [line | _details(contrast, study.findings[code]) for line, (code, contrast) in lines],
        "checks": records(study.checks),
        "policy": policy
        and {
            "advice": judgement.advice(study),
            "rules": records(policy.rules()),
            "share_treated": policy.share_treated,
            "value": policy.value.as_row("value"),
            "gains": records(policy.summary()),
        },
        "notes": narrative.notes(study),
    }


def _details(contrast: Contrast, found: Findings) -> dict[str, Any]:
    test, hidden = found.heterogeneity, found.sensitivity
    return {
        "balance": contrast.comparability and records(contrast.comparability.balance),
        "unsupported_share": contrast.overlap and contrast.overlap.unsupported,
        "effect_percentiles": None
        if found.percentiles is None
        else {str(at): float(found.percentiles[at - 1]) for at in (10, 25, 50, 75, 90)},
        "heterogeneity": test and {"p_value": test.p_value, "groups": records(test.groups)},
        "subgroups": records(found.subgroups),
        "agreement": records(found.agreement),
        "reversal": records(found.reversal),
        "sensitivity": hidden
        and {
            "robustness_value": hidden.robustness_value,
            "robustness_value_interval": hidden.robustness_value_interval,
            "e_value": hidden.e_value,
            "benchmarks": records(hidden.benchmarks),
        },
    }
