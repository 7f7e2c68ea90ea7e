"""What the methods over time share."""

from typing import Any, TypeVar

import numpy as np

from elsewise.core import plots
from elsewise.core.arrays import Array
from elsewise.core.errors import DataError
from elsewise.core.estimator import Method
from elsewise.core.fit import Origin
from elsewise.core.panel import PanelData
from elsewise.core.results import Contrast, Estimate, Measure
from elsewise.core.sample import Schema
from elsewise.core.times import show_time

Data = TypeVar("Data")


def require_kind(method: Method, data: Any, kind: type[Data]) -> Data:
    if not isinstance(data, kind):
        raise DataError(
            f"{method.card.name} takes {kind.__name__}, not a {type(data).__name__}. See ew.{kind.__name__}."
        )
    return data


def fit_fields(
    method: Method, schema: Schema, found: list[Measure], n: int, notes: tuple[str, ...] = ()
) -> dict[str, Any]:
    """The fields of a `Fit`, with a measure for each arm but the control."""
    arms, card = schema.treatment.arms, method.card
    labels: dict[str, Any] = {
        "estimand": card.estimands[0],
        "control": arms[0],
        "n": n,
        "uncertainty": card.uncertainty,
        "notes": notes,
    }
    contrasts = {
        code: Contrast(Estimate(**vars(each), treated=arms[code], **labels)) for code, each in enumerate(found, 1)
    }
    return {"origin": Origin(card.name, method.get_params(), schema), "contrasts": contrasts}


def adoption(panel: PanelData, method: str) -> Array:
    """Each unit's first treated period, or the number of periods if it has none. Treatment must then stay on."""
    if len(panel.treatments) != 1:
        raise DataError(f"{method} takes one treatment column, not {len(panel.treatments)}. Fit each in turn.")
    t, name = panel.t[:, :, 0], panel.treatments[0].name
    first = np.where((t == 1).any(axis=1), (t == 1).argmax(axis=1), t.shape[1])
    if len(stopped := np.argwhere((t == 0) & (np.arange(t.shape[1]) > first[:, None]))):
        raise DataError(
            f"{method} needs treatment to stay on once begun, but {name!r} stops for {panel.units[stopped[0, 0]]} at "
            f"{show_time(panel.times[stopped[0, 1]])}. Leave out the later periods, or use MarginalStructuralModel."
        )
    return first


def mark_start(axes: Any, start: Any, label: str) -> None:
    axes.axvline(start, color=plots.GREY, linestyle=":")
    axes.set_ylabel(plots.plain(label, 26))
