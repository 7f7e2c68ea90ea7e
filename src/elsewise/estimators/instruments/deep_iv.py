"""Instrumental variables with two networks."""

from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from elsewise.core.arrays import Array
from elsewise.core.errors import NotIdentifiedError, listing, require_count
from elsewise.core.fit import Contrasts, OutcomeFit
from elsewise.core.results import Contrast, Measure, RowEffects
from elsewise.core.sample import Sample
from elsewise.engines.learners.modifiers import ModifierEffects, average_over_others
from elsewise.engines.learners.nuisances import Nuisances
from elsewise.engines.nn.design import INPUT_RANGE
from elsewise.engines.nn.ensemble import Ensemble, EnsembleEstimator, Layout, NetworkSurface, Trained, unit_dose
from elsewise.engines.nn.feeds import Batch
from elsewise.engines.nn.layers import MLP, Tensor
from elsewise.engines.nn.penalties import cross_entropy, weighted_mean
from elsewise.engines.nn.trainer import Losses, Network, Player, Stage
from elsewise.engines.scores import solver
from elsewise.engines.scores.curves import Curves, DoseFit, dose_fit_fields
from elsewise.engines.scores.dose_law import fit_dose_law
from elsewise.engines.scores.overlap import support
from elsewise.estimators.instruments.inference import LEAST_STRONG_F, require_variation

MOST_DOSES_SUMMED = 20
LEAST_SCALE = 0.02
# In each of the two sets: when training, and when checking on held-out rows.
N_DRAWS, N_DRAWS_CHECKED = 2, 4
N_SHUFFLES = 8


class TwoStages(Network):
    """A batch has the instruments ``z``, and either a scaled ``dose``, or its ``level`` among the ``atoms``."""

    first: MLP
    second: MLP
    stages: ClassVar[tuple[Stage, ...]] = (
        Stage((Player(("first",), "first_losses"),), "first_loss"),
        Stage((Player(("second",)),)),
    )

    def outcome(self, x: Tensor, treatment: Tensor) -> Tensor:
        return self._outcomes(x, treatment.reshape(1, len(x), -1))[0]

    def chances(self, x: Tensor, z: Tensor) -> Tensor:
        return jax.nn.softmax(self.first(jnp.hstack([x, z])))

    def mean_dose(self, x: Tensor, z: Tensor) -> Tensor:
        log_shares, centres, _ = self._mixture(x, z)
        return jnp.sum(jnp.exp(log_shares) * centres, axis=1, keepdims=True)

    def first_losses(self, batch: Batch) -> Losses:
        return {"treatment": self.first_loss(batch)}

    def first_loss(self, batch: Batch) -> Tensor:
        if "atoms" in batch:
            return cross_entropy(self.first(jnp.hstack([batch["x"], batch["z"]])), batch["level"], batch["w"])
        log_shares, centres, scales = self._mixture(batch["x"], batch["z"])
        densities = log_shares + jax.scipy.stats.norm.logpdf(batch["dose"][:, None], centres, scales)
        return -weighted_mean(jax.nn.logsumexp(densities, axis=1), batch["w"])

    def losses(self, batch: Batch, n_draws: int = N_DRAWS) -> Losses:
        """The squared error of the outcome's mean over the first stage. The observed treatment plays no part."""
        x, y = batch["x"], batch["y"]

        def outcomes(treatments: Tensor) -> Tensor:
            found = self._outcomes(x, treatments)
            return jnp.where(batch["binary"], jax.nn.sigmoid(found), found)

        if "atoms" in batch:
            errors = y - jnp.sum(self.chances(x, batch["z"]).T * outcomes(batch["atoms"][:, None]), axis=0)
            return {"outcome": weighted_mean(errors**2, batch["w"])}
        # Squaring one set's error would add the variance of the draws to the loss, and so flatten the curve.
        first, second = y - outcomes(self._draw(batch, 2 * n_draws)).reshape(2, n_draws, -1).mean(axis=1)
        return {"outcome": weighted_mean(first * second, batch["w"])}

    def held_out_loss(self, batch: Batch) -> Tensor:
        return self.losses(batch, N_DRAWS_CHECKED)["outcome"]

    def _outcomes(self, x: Tensor, treatments: Tensor) -> Tensor:
        """For each of several treatments per row, as (treatments, rows)."""
        parts = [jnp.broadcast_to(part, (len(treatments), len(x), part.shape[-1])) for part in (x, treatments)]
        return self.second(jnp.concatenate(parts, axis=2))[:, :, 0]

    def _mixture(self, x: Tensor, z: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        logits, centres, scales = jnp.split(self.first(jnp.hstack([x, z])), 3, axis=1)
        return jax.nn.log_softmax(logits), centres, jax.nn.softplus(scales) + LEAST_SCALE

    def _draw(self, batch: Batch, count: int) -> Tensor:
        log_shares, centres, scales = self._mixture(batch["x"], batch["z"])
        choice, place = jax.random.uniform(batch["key"], (2, count, len(centres)), minval=1e-6, maxval=1 - 1e-6)
        part = jnp.sum(choice[:, :, None] > jnp.cumsum(jnp.exp(log_shares), axis=1)[:, :-1], axis=2)
        rows = jnp.arange(len(centres))
        return (centres[rows, part] + scales[rows, part] * jax.scipy.special.ndtri(place))[:, :, None]


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class DeepIVDoseFit(DoseFit, Trained):
    """Curves by dose. ``first_stage_f`` tests, on held-out rows, that the instruments move it."""

    first_stage_f: float


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class DeepIVArmFit(OutcomeFit, Trained):
    """Outcomes by arm. ``first_stage_f`` tests, on held-out rows, that the instruments move the choice of arm."""

    first_stage_f: float
    by_modifiers: ModifierEffects | None

    def outcomes_encoded(self, x: Array) -> Array:
        return _arm_outcomes(self.ensemble, x)

    def predict_encoded(self, x: Array) -> RowEffects:
        if self.by_modifiers:
            return RowEffects(self.by_modifiers.predict(x, self.schema))
        outcomes = self.outcomes_encoded(x)
        return RowEffects(outcomes[:, 1:] - outcomes[:, :1])


@dataclass(frozen=True, kw_only=True)
class DeepIV(EnsembleEstimator[Any]):
    """Curved and varying effects under hidden confounding, from instruments and two networks.

    The first models the treatment given the covariates and instruments, as a mixture of normals. The second learns the
    outcome whose mean over that model fits the data. Arms, and doses with at most 20 values, are summed over exactly.

    Parameters
    ----------
    n_components : int, default 5
        Of the mixture.
    width, depth, learning_rate, weight_decay, batch_size, max_steps, patience, n_networks
        As for `TARNet`, with other defaults.

    Assumptions
    -----------
    Given the covariates, the instruments are as good as random and reach the outcome only through the treatment. What
    is hidden adds to the outcome, and does not change the effect. The instruments are as rich as the answer sought: a
    yes-or-no one can show one slope, but no bend and no second arm. There are no intervals.

    References
    ----------
    Hartford, Lewis, Leyton-Brown and Taddy (2017), ICML.

    Examples
    --------
    >>> from elsewise.datasets import airline_demand
    >>> from elsewise.estimators import DeepIV
    >>> fit = DeepIV(n_networks=2, max_steps=100).fit(airline_demand(2000).data())
    >>> list(fit.response([-1, 0, 1]))
    ['dose', 'value']
    """

    n_components: int = 5
    width: int = 32
    patience: int = 1000
    learning_rate: float = 0.02
    weight_decay: float = 0.01

    def network(self, shape: Layout, rng: np.random.Generator) -> Network:
        hidden, n_outputs = [shape.width] * shape.depth, shape.details["n_levels"] or 3 * self.n_components
        return TwoStages(
            MLP([shape.n_inputs + shape.details["n_instruments"], *hidden, n_outputs], rng, shortcut=True),
            MLP([shape.n_inputs + (shape.n_arms or 1), *hidden, 1], rng, shortcut=True),
        )

    def _check_settings(self) -> None:
        super()._check_settings()
        require_count("n_components", self.n_components)

    def _fit(self, sample: Sample) -> Any:
        nuisances, z = Nuisances(sample, self.random_state), sample.extras["instruments"]
        z = ((z - z.mean(axis=0)) / require_variation(sample)).clip(-INPUT_RANGE, INPUT_RANGE)
        if (count := len(np.unique(z, axis=0))) < sample.n_arms:
            raise NotIdentifiedError(
                f"The instruments take {count} values, too few to tell {sample.n_arms} arms apart. Merge arms."
            )
        rule, supported = support(nuisances)
        limits = (float(sample.t.mean()), float(sample.t.mean() + sample.t.std()))
        values, level = np.unique(unit_dose(sample.t, limits), return_inverse=True)
        atoms = (
            np.eye(sample.n_arms) if sample.n_arms else values[:, None] if len(values) <= MOST_DOSES_SUMMED else None
        )
        ensemble, folds = self._train(
            sample,
            {"z": z} | ({"dose": values[level]} if atoms is None else {"level": level}),
            None if atoms is None else {"atoms": atoms.astype(np.float32)},
            n_instruments=z.shape[1],
            n_levels=0 if atoms is None else len(atoms),
        )
        strength = _require_strength(nuisances, ensemble, folds, z, atoms)
        notes = [f"Averaged over all rows, as if what is hidden changes no effect. First-stage F = {strength:,.1f}."]
        if count == 2 and not sample.n_arms and len(values) > 2:
            notes.append(
                "An instrument with two values shows one slope. Any bend in the curves is the network's guess."
            )
        shared: dict[str, Any] = {"origin": ensemble.origin, "ensemble": ensemble, "first_stage_f": strength}
        if not sample.n_arms:
            model = Curves.of(NetworkSurface(ensemble, limits), sample, sample.t)
            fields = dose_fit_fields(nuisances, model, folds, *fit_dose_law(nuisances)[:2])
            return DeepIVDoseFit(contrasts=_averages(sample, fields["training"].effect, notes), **shared, **fields)
        outcomes = _arm_outcomes(ensemble, sample.x, folds)
        by_modifiers, effects = average_over_others(nuisances, outcomes[:, 1:] - outcomes[:, :1])
        return DeepIVArmFit(
            contrasts=_averages(sample, effects, notes),
            by_modifiers=by_modifiers,
            support=rule,
            training=RowEffects(effects),
            training_supported=supported,
            **shared,
        )


def _arm_outcomes(ensemble: Ensemble, x: Array, folds: Array | None = None) -> Array:
    arms = np.eye(ensemble.layout.n_arms)
    return np.column_stack([ensemble.outcomes(x, np.tile(arm, (len(x), 1)), folds=folds) for arm in arms])


def _require_strength(nuisances: Nuisances, ensemble: Ensemble, folds: Array, z: Array, atoms: Array | None) -> float:
    """Whether what a row's own instruments add to the first stage foretells what the covariates leave of its treatment.

    With several arms, it is the F of the one that is moved least.
    """
    sample, rng = nuisances.sample, np.random.default_rng(nuisances.random_state)

    def expected(instruments: Array) -> Array:
        if atoms is None:
            return ensemble.held_out("mean_dose", folds, sample.x, instruments)
        return ensemble.held_out("chances", folds, sample.x, instruments) @ atoms

    added = expected(z) - np.mean([expected(rng.permutation(z)) for _ in range(N_SHUFFLES)], axis=0)
    if sample.n_arms:
        left = np.eye(sample.n_arms)[sample.t] - nuisances.propensity().values
    else:
        left = (sample.t - nuisances.mean_dose().values)[:, None]
    found = [solver.measure(solver.weighted_mean(each, sample.w), sample.cluster) for each in (added * left).T]
    strength = min((max(each.value, 0) / each.se) ** 2 if each.se else 0.0 for each in found)
    if strength < LEAST_STRONG_F:
        raise NotIdentifiedError(
            f"{listing(sample.schema.roles['instruments'])} moves {sample.schema.treatment.name!r} too little for "
            f"DeepIV: the first-stage F is {strength:.1f}, and it needs {LEAST_STRONG_F:g}. Use TwoStageLeastSquares, "
            "whose interval allows for weak instruments."
        )
    return strength


def _averages(sample: Sample, effects: Array, notes: list[str]) -> Contrasts:
    return {
        code: Contrast(solver.as_estimate(Measure(float(value)), sample, code, "late", "none", tuple(notes)))
        for code, value in enumerate(np.average(effects, 0, sample.w), 1)
    }
