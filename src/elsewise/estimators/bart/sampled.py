"""What BART and BCF share: their settings, their chains and their fit."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from elsewise.core.arrays import Array
from elsewise.core.errors import require_choice, require_count
from elsewise.core.estimator import Estimator
from elsewise.core.sample import Sample
from elsewise.engines.learners.crossfit import check_learner
from elsewise.engines.learners.nuisances import Nuisances
from elsewise.engines.scores.overlap import support
from elsewise.engines.scores.posterior import PosteriorFit, posterior_fit_fields
from elsewise.estimators.bart.chain import Chain, TreeModel
from elsewise.estimators.bart.convergence import effective_draws, r_hat
from elsewise.estimators.bart.rounds import burn_in, collect

LARGEST_R_HAT = 1.1


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class BARTFit(PosteriorFit):
    """Fitted sums of trees. ``noise`` holds the noise's standard deviation by chain and draw (1 under a probit)."""

    noise: Array
    usage: Array

    def diagnostics(self) -> pd.DataFrame:
        """The ``mean``, ``sd``, split ``r_hat`` and effective draws ``ess`` of the average effects and the noise."""
        treatment, averages = self.schema.treatment, self.averages.reshape(-1, *self.noise.shape)
        traces = {f"effect of {treatment.arms[code]}": averages[code - 1] for code in treatment.compared}
        traces = (traces or {"slope": averages[0]}) | ({} if self.schema.binary else {"noise": self.noise})
        rows = [(trace.mean(), trace.std(), r_hat(trace), effective_draws(trace)) for trace in traces.values()]
        return pd.DataFrame(rows, list(traces), ["mean", "sd", "r_hat", "ess"])

    def importance(self) -> pd.Series:
        """Each covariate's share of the splits on covariates, whether they shape the outcome or the effect."""
        shares = pd.Series(self.usage / max(self.usage.sum(), 1), self.schema.encoder.names, name="importance")
        return shares.sort_values(ascending=False)


@dataclass(frozen=True, kw_only=True)
class SampledTrees(Estimator[BARTFit]):
    """An estimator that samples a `TreeModel`."""

    n_trees: int = 200
    n_burn: int = 1000
    n_draws: int = 250
    n_chains: int = 4
    thin: int = 4
    sparse: bool = False
    estimand: str = "ate"
    propensity_model: Any = None

    def _check_settings(self) -> None:
        for name, least in {"n_trees": 1, "n_burn": 0, "n_draws": 4, "n_chains": 1, "thin": 1}.items():
            require_count(name, getattr(self, name), least)
        require_choice("sparse", self.sparse, [False, True])
        check_learner("propensity_model", self.propensity_model)

    @abstractmethod
    def _model(self, nuisances: Nuisances) -> TreeModel: ...

    def _fit(self, sample: Sample) -> BARTFit:
        nuisances = Nuisances(sample, self.random_state, propensity_model=self.propensity_model)
        support(nuisances)  # Separated arms should fail before the costly part.
        model = self._model(nuisances)
        chains = [Chain(model, sample.w, [self.random_state, k]) for k in range(self.n_chains)]
        burn_in(chains, self.n_burn)
        snapshots = collect(chains, self.n_draws, self.thin)
        draws = model.draws([snapshot for kept in snapshots for snapshot in kept])
        fields = posterior_fit_fields(nuisances, draws, self.estimand)
        for arm, contrast in fields["contrasts"].items():
            found = r_hat(fields["averages"][arm - 1].reshape(self.n_chains, -1))
            if contrast.estimate and found > LARGEST_R_HAT:
                note = f"The chains disagree on this effect (R-hat {found:.2f}). Raise n_burn and thin."
                estimate = replace(contrast.estimate, notes=(*contrast.estimate.notes, note))
                fields["contrasts"][arm] = replace(contrast, estimate=estimate)
        noise = model.scale[1] * np.sqrt([[snapshot.noise for snapshot in kept] for kept in snapshots])
        return BARTFit(origin=self._origin(sample), noise=noise, usage=draws.usage()[: sample.x.shape[1]], **fields)
