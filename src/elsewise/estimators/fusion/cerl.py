"""Effects learned from batch after batch, with no earlier row kept."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from elsewise.core.arrays import Array, Label
from elsewise.core.cells import label_key
from elsewise.core.data import CausalData
from elsewise.core.errors import DataError, SettingError, require_between, require_count
from elsewise.core.estimator import Method
from elsewise.core.fit import Fit, Origin, OutcomeFit, Support
from elsewise.core.results import RowEffects
from elsewise.core.sample import Sample
from elsewise.core.storage import Stored
from elsewise.core.threads import thread_limit
from elsewise.engines.learners.folds import assign_folds
from elsewise.engines.learners.nuisances import Nuisances
from elsewise.engines.nn.design import Design
from elsewise.engines.nn.estimator import OutcomeScale
from elsewise.engines.nn.feeds import Batch, Feed, stratified, stratum_weights
from elsewise.engines.nn.layers import MLP, Heads, Tensor, unit_length
from elsewise.engines.nn.penalties import outcome_loss, own_column, wasserstein, weighted_mean
from elsewise.engines.nn.settings import rebuilt
from elsewise.engines.nn.trainer import Losses, Network, Schedule, apply, train, weights_of
from elsewise.engines.scores.doubly_robust import doubly_robust_contrasts
from elsewise.engines.scores.overlap import support
from elsewise.estimators.fusion.sources import encoded_as, require_same_arms

BATCH_SIZE = 128
# One of these is held out, to stop the training.
N_FOLDS = 5


class ContinualNetwork(Network):
    """Batches mix new rows with ``remembered`` ones. ``old`` is a row's representation under the previous encoder.

    A remembered row has no covariates. Its ``x`` is a made-up row like the earlier batches', and ``echo`` is what the
    previous encoder makes of each ``x``.
    """

    encoder: MLP
    directions: Tensor
    heads: Heads
    carry: MLP

    def represent(self, x: Tensor) -> Tensor:
        # The cosine layer bounds every feature, whatever the range of a batch's covariates.
        cosines = unit_length(jax.nn.elu(self.encoder(x))) @ unit_length(self.directions).T
        return unit_length(jax.nn.elu(4 * cosines))

    def carried(self, old: Tensor) -> Tensor:
        return unit_length(old + self.carry(old))

    def outcomes(self, x: Tensor) -> Tensor:
        return self._outcomes(self.represent(x))

    def losses(self, batch: Batch) -> Losses:
        new, carried = self.represent(batch["x"]), self.carried(batch["old"])
        joint, w = jnp.where(batch["remembered"][:, None], carried, new), batch["w"]
        errors = outcome_loss(own_column(self._outcomes(joint), batch["arm"]), batch["y"], batch["binary"])
        tied = w * batch["tied"]
        first = self.encoder.layers[0].weight
        return {
            "factual": weighted_mean(errors, w),
            "balance": wasserstein(joint, w * batch["arm"], w * (1 - batch["arm"])),
            "elastic net": jnp.abs(first).sum() + jnp.sum(first**2),
            "distillation": weighted_mean(1 - jnp.sum(batch["echo"] * new, axis=1), tied),
            "transformation": weighted_mean(1 - jnp.sum(self.carried(batch["echo"]) * new, axis=1), tied),
        }

    def held_out_loss(self, batch: Batch) -> Tensor:
        return self.losses(batch)["factual"]

    def _outcomes(self, representation: Tensor) -> Tensor:
        return self.heads(representation * np.sqrt(representation.shape[1]))


@dataclass(frozen=True)
class Memory(Stored):
    """Chosen rows' representations, arms and scaled outcomes, and how many rows they stand for.

    ``batches`` has the mean and covariance of each batch's covariates.
    """

    points: Array
    arms: Array
    y: Array
    n_seen: int
    batches: tuple[tuple[Array, Array], ...] = ()

    def made_up_rows(self, count: int, rng: np.random.Generator) -> Array:
        draws = [rng.multivariate_normal(*moments, count, check_valid="ignore") for moments in self.batches]
        return np.array(draws)[rng.integers(len(draws), size=count), np.arange(count)]


@dataclass(frozen=True)
class AnySupport(Stored):
    rules: tuple[Support, ...]

    def supported(self, x: Array) -> Array:
        return np.any([rule.supported(x) for rule in self.rules], axis=0)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ContinualFit(OutcomeFit):
    """``effects(rows)`` draws on every batch so far, and ``estimate()`` is the latest batch's doubly robust average."""

    support: AnySupport
    design: Design
    parameters: dict[str, Array]
    scale: OutcomeScale
    memory: Memory

    @cached_property
    def network(self) -> ContinualNetwork:
        return rebuilt(self.origin, self.design, (self.parameters,))[0]

    def update(self, new_data: CausalData) -> "ContinualFit":
        """A new fit that has also learned from ``new_data``."""
        return CERL(**self.origin.settings).learn(new_data, self)

    def effects(self, rows: Any = None, arm: Label | None = None, *, unseen: str = "error") -> Any:
        if rows is None:
            raise SettingError("CERL keeps no rows. Give effects() the rows to score.")
        return super().effects(rows, arm, unseen=unseen)

    def plot(self, arm: Label | None = None) -> Any:
        """The latest batch's average effect."""
        return Fit.plot(self)

    def outcomes_encoded(self, x: Array) -> Array:
        return self.scale.predict(self.network, None, self.design.terms(x))

    def predict_encoded(self, x: Array) -> RowEffects:
        return RowEffects(np.diff(self.outcomes_encoded(x)))


@dataclass(frozen=True, kw_only=True)
class CERL(Method):
    """A balanced two-headed network that learns from each new batch, through ``fit.update(new_data)``.

    It remembers a few rows' representations, arms and outcomes, chosen by herding, and learns to carry them into each
    new encoder's space. No covariate row is kept, in memory or in a saved file.

    Parameters
    ----------
    memory : int, default 500
        Rows remembered, half from each arm.
    balance, distillation, transformation : float, default 0.01, 0.1 and 3
        The strength of the Wasserstein penalty, of keeping the new encoder near the old, and of fitting the map.
    rehearse : bool, default True
        Tie the two encoders together also on rows drawn from normals with the earlier batches' moments. The published
        method (False) ties them only on the new rows, and forgets wherever those are absent.
    width, learning_rate, max_steps
        As for `TARNet`.

    Assumptions
    -----------
    Those of `AIPW` in each batch, and that the same covariates mean the same outcomes in all of them. The first batch
    fixes the scales and the categories, and the scores of a category that has over 250 levels.

    References
    ----------
    Chu, Li, Rathbun and Li (2023), ICDE.

    Examples
    --------
    >>> from elsewise.datasets import nie_wager
    >>> from elsewise.estimators import CERL
    >>> first, second = nie_wager("B", 600), nie_wager("B", 600, random_state=1)
    >>> fit = CERL(max_steps=300).fit(first.data()).update(second.data())
    >>> bool(fit.effects(first.table).effect.corr(first.truth.effect) > 0.8)
    True
    """

    memory: int = 500
    balance: float = 0.01
    distillation: float = 0.1
    transformation: float = 3.0
    rehearse: bool = True
    width: int = 32
    learning_rate: float = 3e-3
    max_steps: int = 4000

    def _check_settings(self) -> None:
        for name, least in {"memory": 0, "width": 2, "max_steps": 1}.items():
            require_count(name, getattr(self, name), least)
        for name in ("balance", "distillation", "transformation", "learning_rate"):
            require_between(name, getattr(self, name), 0)

    def network(self, design: Design, rng: np.random.Generator) -> ContinualNetwork:
        size = self.width
        encoder, directions = MLP([len(design.encoder.term_sources()), size, size], rng), rng.normal(size=(size, size))
        return ContinualNetwork(
            encoder, directions.astype(np.float32), Heads([size, size], 2, rng), MLP([size] * 3, rng)
        )

    def fit(self, data: CausalData) -> ContinualFit:
        return self.learn(data, None)

    def learn(self, data: CausalData, before: ContinualFit | None) -> ContinualFit:
        sample = self._checked(data)
        if len(sample.schema.modifiers) < sample.x.shape[1]:
            raise DataError("CERL lets effects vary with every covariate, and cannot honour modifiers. Leave them out.")
        if before:
            require_same_arms(before.schema.treatment, sample.schema.treatment)
            _require_same_outcome(before, sample)
            sample = sample.with_covariates(encoded_as(before.schema.encoder, sample).x, before.schema.encoder)
        folds = assign_folds(sample, N_FOLDS, self.random_state)
        design, scale = (
            (before.design, before.scale) if before else (Design.learn(sample, folds), OutcomeScale.pooled(sample))
        )
        with thread_limit(self.n_jobs):
            nuisances = Nuisances(sample, self.random_state)
            rules = (*(before.support.rules if before else ()), support(nuisances)[0])
            network, memory = self._train(sample, design, scale, folds, before)
            contrasts = doubly_robust_contrasts(nuisances, nuisances.outcomes().values, "ate")
        return ContinualFit(
            origin=Origin(self.card.name, self.get_params(), sample.schema),
            contrasts=contrasts,
            support=AnySupport(rules),
            design=design,
            parameters=weights_of(network),
            scale=scale,
            memory=memory,
        )

    def _train(
        self, sample: Sample, design: Design, scale: OutcomeScale, folds: Array, before: ContinualFit | None
    ) -> tuple[ContinualNetwork, Memory]:
        rng, n = np.random.default_rng(self.random_state), len(sample)
        x, y = design.terms(sample.x, None if before else folds), scale.standardise(sample.y)
        network = self.network(design, rng)
        old = before.memory if before else Memory(np.zeros((0, self.width)), sample.t[:0], y[:0], 0)
        if before:
            network = replace(before.network, carry=network.carry)
        # The memory is repeated for the rows that it stands for, but the past never outweighs the present.
        rehearsed = np.resize(np.arange(len(old.y)), min(old.n_seen, n) if len(old.y) else 0)
        rows = np.vstack([x, old.made_up_rows(len(rehearsed), rng) if before else x[:0]]).astype(np.float32)
        arms, remembered = np.append(sample.t, old.arms[rehearsed]), np.arange(len(rows)) >= n
        strata, held = arms + 2 * remembered, np.append(folds == 0, rehearsed % N_FOLDS == 0)
        echo = apply(network, "represent", rows)
        numbers = {
            "echo": echo,
            "old": np.vstack([echo[:n], old.points[rehearsed]]),
            "y": np.append(y, old.y[rehearsed]),
            "w": stratum_weights(strata, BATCH_SIZE),
            "tied": (before is not None) & (self.rehearse | ~remembered),
        }
        columns = {name: values.astype(np.float32) for name, values in numbers.items()}
        columns |= {"x": rows, "arm": arms.astype(np.int32), "remembered": remembered}
        sampler = stratified(np.flatnonzero(~held), strata[~held], BATCH_SIZE)
        feed = Feed.of_rows(columns, sampler, np.flatnonzero(held), {"binary": np.bool_(scale.binary)})
        strengths = {name: getattr(self, name) for name in ("balance", "distillation", "transformation")}
        schedule = Schedule(self.learning_rate, 0.1, self.max_steps, 400, strengths | {"elastic net": 0.03 / n**0.5})
        network = train(network, feed, schedule, rng)[0]
        return network, self._remember(network, columns, n, old)

    def _remember(self, network: ContinualNetwork, columns: dict[str, Array], n: int, old: Memory) -> Memory:
        """Herd from the ``n`` new rows and the old memory, carried into the new space."""
        x = columns["x"][:n]
        carried = apply(network, "carried", old.points.astype(np.float32)) if len(old.y) else old.points
        points = np.vstack([apply(network, "represent", x), carried]).astype(np.float32)
        arms, y = np.append(columns["arm"][:n], old.arms), np.append(columns["y"][:n], old.y)
        shares = np.append(np.ones(n), np.full(len(old.y), old.n_seen / max(len(old.y), 1)))
        kept = np.concatenate([herd(points, shares * (arms == arm), self.memory // 2) for arm in (0, 1)])
        batches = (*old.batches, (x.mean(axis=0), np.atleast_2d(np.cov(x.T))))
        return Memory(points[kept], arms[kept], y[kept], old.n_seen + n, batches)


def _require_same_outcome(before: ContinualFit, sample: Sample) -> None:
    old, new = before.schema, sample.schema
    if before.scale.binary and not new.binary:
        raise DataError(
            f"{new.outcome!r} was yes or no in the earlier batches, and has other values in this one. Recode it, or "
            "start a new fit."
        )
    if old.event is not None and new.event is not None and label_key(old.event) != label_key(new.event):
        raise DataError(
            f"{new.outcome!r} counted {old.event!r} as the event in the earlier batches, and counts {new.event!r} in "
            "this one. Code it as 0 and 1 in every batch."
        )


def herd(points: Array, weights: Array, count: int) -> Array:
    """Positions chosen one by one, each bringing their mean nearest to the weighted mean of all."""
    free, goal, chosen = weights > 0, weights @ points / weights.sum(), []
    lengths, total = np.sum(points**2, axis=1), np.zeros(points.shape[1])
    for number in range(1, min(count, free.sum()) + 1):
        chosen.append(np.where(free, lengths - 2 * points @ (number * goal - total), np.inf).argmin())
        total, free[chosen[-1]] = total + points[chosen[-1]], False
    return np.array(chosen, dtype=int)
