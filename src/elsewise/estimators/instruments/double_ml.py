"""Instruments with machine-learned adjustment for the covariates."""

from dataclasses import dataclass, replace

import numpy as np

from elsewise.core.arrays import Array
from elsewise.core.checks import require_enough
from elsewise.core.errors import OverlapError
from elsewise.core.sample import Sample
from elsewise.core.treatment import Treatment
from elsewise.engines.learners.nuisances import CrossFittedEstimator, Nuisances
from elsewise.engines.scores import overlap
from elsewise.engines.scores.doubly_robust import arm_means, design_weights
from elsewise.engines.scores.solver import weighted_mean
from elsewise.estimators.instruments import inference
from elsewise.estimators.instruments.inference import InstrumentFit, Stages


@dataclass(frozen=True, kw_only=True)
class DoubleMLIV(CrossFittedEstimator[InstrumentFit]):
    """The effect among compliers, with cross-fitted models of how the covariates matter.

    With a binary treatment and one binary instrument it is the ratio of two doubly robust effects, and effects may vary
    freely. Otherwise the model is partially linear. If the first-stage F is under 10, the interval is Anderson-Rubin's.

    Parameters
    ----------
    outcome_model, propensity_model, folds
        As for `AIPW`. ``propensity_model`` serves both the instruments and the treatment.

    Assumptions
    -----------
    Given the covariates, the instruments are as good as random, could have taken other values, and reach the outcome
    only through the treatment. They move nobody the opposite way.

    References
    ----------
    Chernozhukov et al. (2018), Econometrics Journal 21(1).

    Examples
    --------
    >>> import numpy as np, pandas as pd, elsewise as ew
    >>> from elsewise.estimators import DoubleMLIV
    >>> age, luck, keenness, noise = np.random.default_rng(0).normal(size=(4, 4000))
    >>> offered = age + 2 * luck > 0
    >>> joined = offered & (keenness > 0)
    >>> y = 2 * joined + age + keenness + noise
    >>> frame = pd.DataFrame({"age": age, "offered": offered, "joined": joined, "y": y})
    >>> data = ew.CausalData(frame, treatment="joined", outcome="y", covariates=["age"], instruments=["offered"])
    >>> round(DoubleMLIV().fit(data).estimate().value)
    2
    """

    def _fit(self, sample: Sample) -> InstrumentFit:
        z = sample.extras["instruments"]
        inference.require_variation(sample)
        if sample.n_arms and z.shape[1] == 1 and _two_valued(z):
            stages, notes = self._interactive(sample, z[:, 0])
        else:
            nuisances = self.nuisances(sample)
            left = np.column_stack([self._residual(nuisances, values) for values in (sample.t, *z.T)])
            _refuse_predictable(sample, left[:, 1:].var(axis=0) / z.var(axis=0))
            stages = inference.linear_stages(
                sample, sample.y - nuisances.mean_outcome().values, left[:, 0], left[:, 1:]
            )
            notes = ["The model is partially linear: rows count by how far the instruments move them."]
        return inference.instrument_fit(self._origin(sample), sample, stages, "influence function", notes)

    def _interactive(self, sample: Sample, z: Array) -> tuple[Stages, list[str]]:
        """Take the instrument as the treatment, and measure its effects on the outcome and on the uptake."""
        name, offered = sample.schema.roles["instruments"][0], (z == z.max()).astype(int)
        offer = Treatment(name, "binary", (float(z.min()), float(z.max())))
        trial = replace(sample, t=offered, schema=replace(sample.schema, treatment=offer))
        require_enough(trial, self.card.fewest_per_arm)
        nuisances = self.nuisances(trial)
        overlap.refuse_separation(trial, nuisances.propensity().values)
        if refusal := overlap.assess(trial, nuisances.propensity().values, 1, "ate")[1]:
            raise OverlapError(f"Instrument {name!r}: {overlap.cause_of(refusal)} Restrict the rows.")
        weights, repairs = design_weights(nuisances, 1, "ate")
        uptakes = []
        for rows in (offered == 1, offered == 0):
            chance = nuisances.regress(sample.t, rows, True, self.propensity_model).values
            uptakes.append(weighted_mean(chance, sample.w) + weighted_mean(sample.t - chance, weights * rows))
        high, low = arm_means(nuisances, nuisances.outcomes().values, 1, "ate")
        uptake = uptakes[0] - uptakes[1]
        share = f"Compliers are about {abs(uptake.value):.0%} of the rows."
        return inference.ratio_stages(sample, high - low, uptake), [share, *repairs.notes(trial, 1, "ate")]

    def _residual(self, nuisances: Nuisances, values: Array) -> Array:
        unit = (values - values.min()) / np.ptp(values)
        expected = nuisances.regress(unit, binary=_two_valued(values), learner=self.propensity_model).values
        return (unit - expected) * np.ptp(values)


def _two_valued(values: Array) -> bool:
    return bool(((values == values.min()) | (values == values.max())).all())


def _refuse_predictable(sample: Sample, shares_left: Array) -> None:
    for name, share in zip(sample.schema.roles["instruments"], shares_left, strict=True):
        if share < overlap.LEAST_DOSE_VARIANCE:
            raise OverlapError(f"The covariates all but fix the instrument {name!r}. Remove those that restate it.")
