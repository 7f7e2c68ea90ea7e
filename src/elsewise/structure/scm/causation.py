"""Bounds on the probabilities of necessity and sufficiency (Tian and Pearl 2000)."""

from typing import Any

import numpy as np
import pandas as pd

from elsewise.core.arrays import Array, Label
from elsewise.core.data import CausalData
from elsewise.core.errors import DataError, SettingError, require_between

TOLERANCE = 1e-9


def probabilities_of_causation(
    experiment: Any, observation: Any = None, *, treatment: str = "", outcome: str = "", control: Label | None = None
) -> pd.DataFrame:
    """The tightest ``low`` and ``high`` bounds on whether a binary treatment causes a binary event in single cases.

    ``necessity``: a treated case with the event would have been spared without treatment. ``sufficiency``: an untreated
    case without the event would have had it with treatment. ``necessity_and_sufficiency``: a case has the event exactly
    when treated.

    Parameters
    ----------
    experiment : table, or a pair of numbers
        A randomised trial; or the event's chance when treated and when not, from any identified estimate.
    observation : table, or 2 x 2 counts, optional
        The same population choosing its own treatment. Counts are by ``[treated][event]``, with 0 for no and 1 for yes.
        Without it, the cases meant are the trial's own.
    treatment, outcome, control
        As in `CausalData`, for tables.

    Assumptions
    -----------
    Both sources describe one population. The bounds take the frequencies as exact, and are not confidence intervals.

    Examples
    --------
    >>> from elsewise.structure import probabilities_of_causation
    >>> probabilities_of_causation((0.016, 0.014), [[972, 28], [998, 2]]).round(4)
                                  low    high
    necessity                  1.0000  1.0000
    sufficiency                0.0021  0.0309
    necessity_and_sufficiency  0.0020  0.0160
    """

    def counts(source: Any) -> Array:
        if isinstance(source, list | tuple | np.ndarray):
            return np.asarray(source, float)
        if not (treatment and outcome):
            raise SettingError("Name the table's treatment and outcome.")
        sample = CausalData(
            source, treatment=treatment, outcome=outcome, covariates=[], control=control
        ).sample.complete()
        if sample.n_arms != 2 or not sample.schema.binary:
            raise DataError(f"{treatment!r} needs two arms, and {outcome!r} must be yes or no. Recode them.")
        return np.bincount(2 * sample.t + sample.y.astype(int), minlength=4).reshape(2, 2)

    trial = counts(experiment)
    risks = trial if trial.shape == (2,) else _shares(trial)[::-1, 1] / _shares(trial)[::-1].sum(axis=1)
    a, b = risks
    for risk in risks:
        require_between("The event's chance in each arm", risk, 0, 1)
    cells = _shares(np.array([[1 - b, b], [1 - a, a]]) if observation is None else counts(observation))
    (neither, event_only), (_, both) = cells
    for arm, risk, (spared, struck) in [("treated", a, cells[1]), ("untreated", b, cells[0])]:
        if not struck - TOLERANCE <= risk <= 1 - spared + TOLERANCE:
            raise DataError(
                f"The two sources conflict: observation puts the event's chance when {arm} between {struck:.4g} and "
                f"{1 - spared:.4g}, and the experiment at {risk:.4g}. Check that they describe one population."
            )
    # Cases with the event exactly when treated, among the treated who had it and the untreated who did not.
    necessary = np.array([event_only + both - b, 1 - b - neither]).clip(0, both)
    sufficient = np.array([a - event_only - both, a - both]).clip(0, neither)
    with np.errstate(invalid="ignore"):
        bounds = [necessary / both, sufficient / neither, necessary + sufficient]
    return pd.DataFrame(bounds, ["necessity", "sufficiency", "necessity_and_sufficiency"], ["low", "high"])


def _shares(counts: Array) -> Array:
    if counts.shape != (2, 2) or not (counts >= 0).all() or not counts.sum(axis=1).all():
        raise DataError(f"Counts must be 2 x 2, by [treated][event], with cases in both arms, not {counts.tolist()}.")
    return counts / counts.sum()
