"""The HTML report: one file, with its pictures inside it and no script."""

import base64
import io
import warnings
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

import jinja2
import matplotlib
import numpy as np

from elsewise.core import plots
from elsewise.core.catalogue import ASSUMPTIONS, find_card
from elsewise.core.results import Estimate
from elsewise.study import narrative
from elsewise.study.variation import Spread

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from elsewise.study.result import Study


def render(study: "Study") -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("elsewise.study", "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    card = find_card(study.fit.origin.method)
    estimates = zip(study.fit.all_contrasts(), study.fit.estimates(), strict=True)
    return environment.get_template("study.html").render(
        schema=study.fit.schema,
        card=card,
        assumption=ASSUMPTIONS[card.assumes if study.fit.schema.encoder.columns else "randomised"],
        arms=[_arm_section(study, code, estimate) for code, estimate in estimates],
        table=narrative.table(study),
        narrowed=study.narrowed,
        notes=narrative.notes(study),
        effect_method=study.effect_fit and study.effect_fit.origin.method,
        seed=study.fit.origin.settings["random_state"],
        version=version("elsewise"),
    )


def picture(figure: "Figure") -> str:
    """A figure as an image source. Text stays text in the SVG, so the browser's fonts draw any script."""
    buffer = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "elsewise"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(buffer, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"]))
    return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()


def _arm_section(study: "Study", code: int, estimate: Estimate) -> dict[str, Any]:
    schema, contrast = study.fit.schema, study.fit.all_contrasts()[code]
    adjusted = bool(schema.encoder.columns)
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
        "spread": narrative.spread(study, code),
        "spread_plot": code in study.spreads and picture(_spread_plot(study.spreads[code], estimate, schema.outcome)),
    }


def _spread_plot(spread: Spread, estimate: Estimate, outcome: str) -> "Figure":
    figure, axes = plots.new_axes(2.8)
    axes.plot(np.arange(1, 100), spread.percentiles, color=plots.BLUE, label="Each row's estimate")
    axes.axhline(estimate.value, color=plots.ORANGE, linestyle="--", label="Average effect")
    axes.axhline(0, color=plots.GREY, linewidth=0.8)
    axes.set(xlabel="Rows, from the lowest estimate to the highest (%)", ylabel=f"Effect on {plots.plain(outcome, 24)}")
    figure.legend(loc="outside upper right", ncols=2, frameon=False)
    return figure
