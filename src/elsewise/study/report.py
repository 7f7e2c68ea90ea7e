"""The HTML report: one file, with its pictures inside it and no script."""

import base64
import io
import warnings
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

import jinja2
import matplotlib

from elsewise.core import plots
from elsewise.core.catalogue import ASSUMPTIONS, find_card
from elsewise.core.results import Estimate
from elsewise.study import judgement, narrative

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from elsewise.study.result import Study


def render(study: "Study") -> str:
    schema, card, policy = study.fit.schema, find_card(study.fit.origin.method), study.policy
    estimates = zip(study.fit.all_contrasts(), study.fit.estimates(), strict=True)
    verdict, reasons = judgement.verdict(study)
    return render_page(
        "study.html",
        study.fit.origin.settings["random_state"],
        study=study,
        schema=schema,
        card=card,
        assumption=ASSUMPTIONS["randomised" if card.adjusts and not schema.encoder.columns else card.assumes],
        arms=[_arm_section(study, code, estimate) for code, estimate in estimates],
        table=narrative.table(study),
        verdict=verdict,
        reasons=reasons,
        cautious=bool(judgement.concerns(study)),
        advice=policy and judgement.advice(study),
        rule_plot=policy and len(policy.arms) > 1 and picture(policy.plot()),
        curve_plot="response" in card.gives and picture(study.fit.plot()),
        rule_lines=policy and narrative.rule_lines(policy),
        notes=narrative.notes(study),
        amount=lambda measure: narrative.amount(measure, schema),
        row_amount=lambda row: narrative.amount(narrative.row_measure(row), schema),
        checks=[] if study.checks is None else study.checks.astype(object).fillna("").to_dict("records"),
    )


def render_page(template: str, seed: int, /, **content: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("elsewise.study", "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template(template).render(content, seed=seed, version=version("elsewise"))


def picture(figure: "Figure") -> str:
    """A figure as an image source. Text stays text in the SVG, so the browser's fonts draw any script."""
    buffer = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "elsewise"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(buffer, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"]))
    return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()


def _arm_section(study: "Study", code: int, estimate: Estimate) -> dict[str, Any]:
    schema, contrast = study.fit.schema, study.fit.all_contrasts()[code]
    found, adjusted = study.findings[code], bool(schema.encoder.columns)
    balance = contrast.comparability.balance if contrast.comparability and adjusted else None
    overlap = contrast.overlap if adjusted else None
    return {
        "estimate": estimate,
        "headline": narrative.headline(estimate, schema),
        "context": narrative.context(study, code),
        "risks": contrast.risks,
        "comparability": narrative.comparability(contrast),
        "balance": balance,
        "love_plot": balance is not None and picture(plots.love_plot(balance)),
        "overlap_plot": overlap and picture(plots.overlap_plot(overlap, estimate.treated, estimate.control)),
        "found": found,
        "variation": narrative.variation(study, code)[: None if found.subgroups is None else -2],
        "calibration_plot": found.heterogeneity and found.varies and picture(found.heterogeneity.plot()),
        "sensitivity_plot": found.sensitivity and adjusted and picture(found.sensitivity.plot()),
    }
