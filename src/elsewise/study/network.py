"""The main job for linked rows: direct and spillover effects, in words, as JSON and as a page."""

import textwrap
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from elsewise.core.arrays import Label
from elsewise.core.catalogue import ASSUMPTIONS, cards, find_card, find_class
from elsewise.core.errors import SettingError, listing, require_choice
from elsewise.core.network import NetworkData
from elsewise.core.results import POPULATIONS, Estimate
from elsewise.core.storage import FilePath, Stored, atomic_path, save
from elsewise.estimators.networks.base import InterferenceFit, NetworkMethod, NodeFit
from elsewise.study.export import records

HEADLINE = ("direct", "spillover", "total")


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class NetworkStudy(Stored):
    """``fit`` has the effects, ``naive`` is the plain difference in means, and ``network`` describes the links."""

    fit: NodeFit
    naive: float
    network: dict[str, float]

    def catalogue_name(self) -> str:
        return "NetworkStudy"

    def estimate(self, arm: Label | None = None, *, effect: str = "direct") -> Estimate:
        """One average effect: "direct", "spillover", "total", or another that `summary` lists."""
        if isinstance(self.fit, InterferenceFit):
            return self.fit.estimate(arm, effect=effect)
        require_choice(f"{self.fit.origin.method}'s effect", effect, ["direct"])
        return self.fit.estimate(arm)

    def summary(self) -> pd.DataFrame:
        """One row per effect."""
        if isinstance(self.fit, InterferenceFit):
            return self.fit.summary()
        return self.fit.summary().assign(effect="direct", meaning="being treated")

    def effects(self, rows: Any = None, arm: Label | None = None) -> pd.DataFrame:
        """The effect of each node's own treatment."""
        return self.fit.effects(rows, arm)

    def spillover(self) -> pd.DataFrame:
        """The effect on each node of the others' treatments."""
        if not isinstance(self.fit, InterferenceFit):
            raise SettingError(f"{self.fit.origin.method} assumes that there is no spillover. Use ExposureMapping.")
        return self.fit.spillover()

    def to_dict(self) -> dict[str, Any]:
        """The findings as plain values, ready for JSON. ``estimates`` has the direct, spillover and total effects."""
        schema, summary = self.fit.schema, self.summary()
        return {
            "headline": self._headline(),
            "treatment": schema.treatment.name,
            "outcome": schema.outcome,
            "covariates": schema.encoder.names,
            "method": self.fit.origin.method,
            "random_state": self.fit.origin.settings["random_state"],
            "estimates": records(summary[summary.effect.isin(HEADLINE)]),
            "further_estimates": records(summary[~summary.effect.isin(HEADLINE)]),
            "naive": self.naive,
            "network": self.network,
            "cells": records(getattr(self.fit, "cells", None)),
            "notes": self._notes(),
        }

    def report(self, path: FilePath) -> None:
        """Write one self-contained HTML page. It holds summaries only, and no node or edge."""
        from elsewise.study.report import picture, render_page

        cells = getattr(self.fit, "cells", None)
        page = render_page(
            "network.html",
            self.fit.origin.settings["random_state"],
            schema=self.fit.schema,
            headline=self._headline(),
            context=self._context(),
            plot=(isinstance(self.fit, InterferenceFit) or self.fit.graph) and picture(self.fit.plot()),
            table=self._table(),
            cells=None if cells is None else cells.round().astype({"effective_nodes": int}).rename(columns=_heading),
            notes=self._notes(),
        )
        with atomic_path(path) as scratch:
            scratch.write_text(page, encoding="utf-8")

    def save(self, path: FilePath, *, rows: bool = False) -> None:
        """Write one file for `elsewise.load`. Only with ``rows=True`` does it hold the network and its results."""
        save(self, path, rows=rows)

    def __repr__(self) -> str:
        bullets = [textwrap.fill(note, 100, initial_indent="- ", subsequent_indent="  ") for note in self._notes()]
        lead = "\n".join(textwrap.fill(line, 100) for line in [*self._headline(), self._context()])
        return "\n\n".join([lead, self._table().drop(columns="Of").to_string(index=False), "\n".join(bullets)])

    def _headline(self) -> list[str]:
        lines, meanings = [], self.summary().set_index("effect").meaning
        for name in meanings.index.intersection(HEADLINE, sort=False):
            found = self.estimate(effect=name)
            who = f"the {found.n:,} nodes that could have been on either side" if found.estimand == "supported" else ""
            lines.append(
                f"The {name} effect on {self.fit.schema.outcome} ({meanings[name]}) is {found.in_words()}, on average "
                f"over {who or POPULATIONS[found.estimand]}."
            )
        return lines

    def _context(self) -> str:
        treatment, size = self.fit.schema.treatment, self.network
        return (
            f"Treated means that {treatment.name} is {treatment.arms[1]} rather than {treatment.arms[0]}. The plain "
            f"difference in means, which ignores covariates and links, is {self.naive:.3g}. Of {size['nodes']:,} "
            f"nodes, the median has {size['median_links']:g} links, and {size['isolated']:,} have none."
        )

    def _table(self) -> pd.DataFrame:
        lines = []
        for row in self.summary().itertuples():
            found = self.estimate(effect=row.effect)
            interval = " to ".join(map(found.show, found.interval)) if found.interval else "none"
            lines.append((row.effect, row.meaning, found.show(found.value), interval, f"{found.n:,}"))
        return pd.DataFrame(lines, columns=["Effect", "Of", "Estimate", "95% interval", "Nodes"])

    def _notes(self) -> list[str]:
        card = find_card(self.fit.origin.method)
        parts = self.fit.parts if isinstance(self.fit, InterferenceFit) else {"direct": self.fit.contrast()}
        notes = [f"Method: {card.name}. Intervals: {card.uncertainty or 'none'}."]
        notes.append(f"Assumed, and beyond the data to confirm: {ASSUMPTIONS[card.assumes]}")
        for name, part in parts.items():
            if name in HEADLINE:
                notes += part.estimate.notes if part.estimate else [str(part.refusal)]
        return list(dict.fromkeys([*notes, *self.fit.schema.notes]))


def analyze_network(
    data: NetworkData, estimand: str | None, method: Any, shared: dict, **unusable: Any
) -> NetworkStudy:
    """`elsewise.analyze` for linked rows. ``unusable`` are its options that assume rows which stand alone."""
    for name, value in unusable.items():
        if value is not None:
            raise SettingError(f"{name} takes each row to stand alone, so it does not work with edges. Leave it out.")
    graph = data.graph
    method = ("ExposureMapping" if graph.times is None else "DNDC") if method is None else method
    estimator = find_class(method)(**shared) if isinstance(method, str) else method
    if not isinstance(estimator, NetworkMethod):
        able = [card.name for card in cards().values() if card.family == "networks"]
        raise SettingError(f"With edges, method must be one of {listing(able)}; not {method!r}.")
    if estimand is not None:
        require_choice(f"{estimator.card.name}'s estimand", estimand, estimator.card.estimands)
        estimator = estimator.clone(estimand=estimand) if "estimand" in estimator.get_params() else estimator
    fit = estimator.fit(data)  # type: ignore[attr-defined]
    fit.estimate()  # Raises if even the direct effect is out of reach.
    for part in getattr(fit, "parts", {}).values():
        if estimand and part.estimate and part.estimate.estimand != estimand:
            raise SettingError(f"{part.estimate.notes[0]} So it is not the {estimand!r}. Leave estimand out to get it.")
    counts = np.diff((graph.adjacency if graph.edges else graph.incidence).indptr)
    size = {"nodes": len(graph), "isolated": int(np.sum(counts == 0)), "median_links": float(np.median(counts))}
    naive = np.nanmean(graph.y[graph.t == 1]) - np.nanmean(graph.y[graph.t == 0])
    return NetworkStudy(fit=fit, naive=float(naive), network=size)


def _heading(name: str) -> str:
    return name.replace("_", " ").capitalize()
