"""The report and the JSON for a change in a time series."""

from typing import Any

from elsewise.core.catalogue import ASSUMPTIONS
from elsewise.core.storage import FilePath, atomic_path
from elsewise.estimators.time.structural import ImpactFit
from elsewise.study.export import records


def write_report(fit: ImpactFit, path: FilePath) -> None:
    from elsewise.study.report import picture, render_page

    controls = fit.controls.sort_values("inclusion", ascending=False).head(20).map("{:.3g}".format)
    content = {"fit": fit, "words": fit.in_words(), "plot": picture(fit.plot()), "assumption": ASSUMPTIONS["forecast"]}
    page = render_page(
        "impact.html", fit.origin.settings["random_state"], controls=controls.reset_index(names="control"), **content
    )
    with atomic_path(path) as scratch:
        scratch.write_text(page, encoding="utf-8")


def as_dict(fit: ImpactFit) -> dict[str, Any]:
    measures = {"cumulative": fit.cumulative, "relative": fit.relative, "placebo": fit.placebo}
    return {
        "summary": fit.in_words(),
        "estimates": records(fit.summary()),
        **{name: found and found.as_row("value") | {"p_value": found.p_value} for name, found in measures.items()},
        "controls": records(fit.controls.rename_axis("control")),
    }
