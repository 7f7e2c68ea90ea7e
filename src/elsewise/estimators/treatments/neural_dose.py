"""What the networks for a dose share: from a trained ensemble to curves and an average slope."""

from collections.abc import Callable
from dataclasses import dataclass

from elsewise.core.arrays import Array
from elsewise.core.estimator import FitType
from elsewise.core.sample import Sample
from elsewise.engines.learners.nuisances import CrossFittedEstimator
from elsewise.engines.nn.ensemble import Ensemble, EnsembleEstimator, NetworkSurface, Trained, dose_limits, unit_dose
from elsewise.engines.scores.curves import Curves, DoseFit, Surface, adjusted_dose_fields
from elsewise.engines.scores.dose_law import fit_dose_law
from elsewise.engines.scores.overlap import support


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class NeuralDoseFit(DoseFit, Trained):
    """A `DoseFit` from networks, whose curves have no bands."""


@dataclass(frozen=True, kw_only=True)
class DoseNetworkEstimator(EnsembleEstimator[FitType], CrossFittedEstimator[FitType]):
    estimand: str = "ate"
    sparsity: float = 0.3
    width: int = 32
    patience: int = 500

    def _fit_dose(
        self,
        sample: Sample,
        train: Callable[[Array], tuple[Ensemble, Array]],
        correction: Callable[[Ensemble, tuple[float, float]], Surface] | None = None,
    ) -> NeuralDoseFit:
        """``train`` takes the doses, scaled to run from 0 to 1."""
        nuisances, limits = self.nuisances(sample), dose_limits(sample.t)
        support(nuisances)  # A dose that the covariates fix should fail before the costly part.
        ensemble, folds = train(unit_dose(sample.t, limits))
        model = Curves.of(
            NetworkSurface(ensemble, limits), sample, sample.t, correction and correction(ensemble, limits)
        )
        law, rows, _ = fit_dose_law(nuisances)
        fields = adjusted_dose_fields(nuisances, model, folds, law, rows, self.estimand)
        return NeuralDoseFit(origin=ensemble.origin, ensemble=ensemble, **fields)
