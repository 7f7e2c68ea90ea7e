"""The report and the JSON for an audit."""

from typing import Any

import pandas as pd

from elsewise.core.storage import FilePath, atomic_path
from elsewise.study.export import records
from elsewise.trust.fairness.findings import RATES, Audit
from elsewise.trust.fairness.proxies import TOGETHER

TABLES = ("groups", "gaps", "differences", "proxies", "counterfactual", "decomposition")
MOST_PROXIES_SHOWN = 5


def audit_report(found: Audit, path: FilePath) -> None:
    """Write the result of `elsewise.trust.audit` as one HTML file, with its pictures inside it and no script."""
    from elsewise.study.report import picture, render_page

    page = render_page(
        "audit.html",
        found.random_state,
        found=found,
        words=found.in_words(),
        plot=picture(found.plot()),
        split_plot=found.decomposition is not None and picture(found.plot_decomposition()),
        groups=_groups(found),
        proxies=_proxies(found),
        switches=_switches(found),
        parts=_parts(found),
    )
    with atomic_path(path) as scratch:
        scratch.write_text(page, encoding="utf-8")


def as_dict(found: Audit) -> dict[str, Any]:
    tables = {name: getattr(found, name) for name in TABLES}
    roles = ("sensitive", "decision", "outcome", "reference", "confounders", "mediators", "notes", "random_state")
    return {
        "summary": [sentence for sentences in found.in_words().values() for sentence in sentences],
        **{name: None if table is None else records(table.reset_index()) for name, table in tables.items()},
        **{name: getattr(found, name) for name in roles},
    }


def _groups(found: Audit) -> pd.DataFrame:
    table, titles = found.groups, RATES | {"accuracy": "Accuracy"} if found.binary else {"rate": "Mean"}
    rates = {
        title: [found.amount(*line, unit="%") for line in table[[name, f"{name}_low", f"{name}_high"]].to_numpy()]
        for name, title in titles.items()
        if name in table
    }
    return pd.DataFrame({"Group": table.index, "Rows": table.n.map("{:,}".format), **rates})


def _proxies(found: Audit) -> pd.DataFrame | None:
    if found.proxies is None:
        return None
    lines = [
        (group, "All together" if name == TOGETHER else name, f"{auc:.2f} ({low:.2f} to {high:.2f})")
        for (group, name), auc, low, high in found.proxies.groupby(level=0).head(1 + MOST_PROXIES_SHOWN).itertuples()
    ]
    return pd.DataFrame(lines, columns=["Group", "Column", "AUC"])


def _switches(found: Audit) -> pd.DataFrame | None:
    if found.counterfactual is None:
        return None
    lines = [
        (*pair, f"{n:,}", found.amount(size, unit=" points"), found.amount(net, unit=" points"), f"{flipped:.1%}")
        for pair, n, net, size, flipped in found.counterfactual.itertuples()
    ]
    table = pd.DataFrame(lines, columns=["Group", "Had it been", "Rows", "Move per row", "Net move", "Flipped"])
    return table if found.binary else table.drop(columns="Flipped")


def _parts(found: Audit) -> pd.DataFrame | None:
    if found.decomposition is None:
        return None
    lines: dict[Any, dict[str, Any]] = {}
    for (group, part), value, _, low, high in found.decomposition.itertuples():
        lines.setdefault(group, {"Group": group})[part.capitalize()] = found.amount(value, low, high)
    return pd.DataFrame(lines.values())
