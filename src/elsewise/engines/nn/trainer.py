"""The one training loop: stages of players that take turns, stopped early on held-out rows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
from jax.flatten_util import ravel_pytree

from elsewise.core.arrays import Array
from elsewise.core.errors import FitError
from elsewise.core.threads import progress
from elsewise.engines.nn.feeds import Batch, Feed, block_size
from elsewise.engines.nn.layers import Tensor

STEPS_PER_CHECK = 25
Losses = dict[str, Tensor]


@dataclass(frozen=True)
class Player:
    """Moves the network's fields ``trains`` (default: all) to lower the named losses of its method ``losses``.

    That method takes a batch, with its "step" and a fresh "key". ``proximal`` names a method that takes the batch and
    the step size, and returns the network after a step that gradients cannot make, such as setting weights to 0.
    """

    trains: tuple[str, ...] = ()
    losses: str = "losses"
    repeats: int = 1
    proximal: str | None = None
    decays: bool = True
    momentum: float = 0.9

    @property
    def adam(self) -> optax.GradientTransformation:
        return optax.chain(optax.clip_by_global_norm(5.0), optax.scale_by_adam(self.momentum))


@dataclass(frozen=True)
class Rival(Player):
    """A player in an adversarial game. With momentum, rivals circle round their equilibrium and never reach it."""

    momentum: float = 0.0


@dataclass(frozen=True)
class Stage:
    """Players that take turns until the network's method ``monitor`` stops falling on held-out rows.

    Without a monitor it runs for ``max_steps``, or the schedule's if they are fewer. What is checked and kept is a
    running average of the weights, which is steadier than any one step; ``averaged=False`` keeps exact zeros instead.
    """

    players: tuple[Player, ...] = (Player(),)
    monitor: str | None = "held_out_loss"
    averaged: bool = True
    max_steps: int | None = None


class Network(eqx.Module):
    """A method's layers, with its losses as methods and its training plan as ``stages``."""

    stages: ClassVar[tuple[Stage, ...]] = (Stage(),)


@dataclass(frozen=True)
class Schedule:
    """``strengths`` multiply the losses of those names, and others count once. None of these recompiles."""

    learning_rate: float
    weight_decay: float
    max_steps: int
    patience: int
    strengths: dict[str, float]


NetworkType = TypeVar("NetworkType", bound=Network)


def train(
    network: NetworkType, feed: Feed, schedule: Schedule, rng: np.random.Generator
) -> tuple[NetworkType, pd.DataFrame]:
    """The network at each stage's best check, and the training curves."""
    numbers = {"rate": schedule.learning_rate, "decay": schedule.weight_decay, "strengths": schedule.strengths}
    constants, held_out = jax.device_put((feed.constants, feed.held_out | {"key": np.zeros(2, np.uint32)}))
    numbers, curves = jax.tree.map(np.float32, numbers), []
    for number, stage in enumerate(network.stages):
        state, least, waited = (network, network, [_at_rest(network, player) for player in stage.players]), np.inf, 0
        most_steps = min(stage.max_steps or schedule.max_steps, schedule.max_steps)
        for start in progress(range(0, most_steps, STEPS_PER_CHECK), None):
            batches = feed.batches(rng, STEPS_PER_CHECK) | {
                "key": rng.integers(2**32, size=(STEPS_PER_CHECK, 2), dtype=np.uint32),
                "step": np.arange(start, step := start + STEPS_PER_CHECK, dtype=np.float32),
            }
            state, losses = _advance(stage.players, stage.averaged, state, batches, constants, numbers)
            if stage.monitor:
                # Compiled apart, so that the number of held-out rows never recompiles the training.
                losses["held out"] = _call(state[1], stage.monitor, constants | held_out)
            line = {name: float(value) for name, value in jax.device_get(losses).items()}
            if not np.isfinite(list(line.values())).all():
                broken = [name for name, value in line.items() if not np.isfinite(value)]
                raise FitError(
                    f"Training diverged by step {step}: {', '.join(broken)} is not finite. Lower learning_rate."
                )
            curves.append({"stage": number + 1, "step": step, **line})
            waited += STEPS_PER_CHECK
            if stage.monitor is None or line["held out"] < least - 1e-4 * abs(line["held out"]):
                network, least, waited = state[1], line.get("held out", least), 0
            elif waited >= schedule.patience:
                break
    return jax.device_get(network), pd.DataFrame(curves)


def apply(network: Network, method: str, *columns: Array) -> Any:
    """Call a network's method on rows, in blocks of fixed size. It may return an array or a tuple of them."""
    n_rows, parts = len(columns[0]), []
    size = block_size(n_rows)
    for start in range(0, max(n_rows, 1), size):
        blocks = (np.resize(values[start : start + size], (size, *values.shape[1:])) for values in columns)
        parts.append(jax.device_get(_call(network, method, *blocks)))
    return jax.tree.map(lambda *blocks: np.concatenate(blocks)[:n_rows].astype(float), *parts)


def weights_of(network: Network) -> dict[str, Array]:
    """The network's arrays by their path, for saving."""
    return {jax.tree_util.keystr(path): np.asarray(leaf) for path, leaf in jax.tree.leaves_with_path(network)}


def with_weights(skeleton: NetworkType, weights: dict[str, Array]) -> NetworkType:
    return jax.tree.map_with_path(lambda path, _: weights[jax.tree_util.keystr(path)], skeleton)


@eqx.filter_jit
def _call(network: Network, method: str, *columns: Tensor) -> Any:
    return getattr(network, method)(*columns)


@eqx.filter_jit
def _advance(
    players: tuple[Player, ...], averaged: bool, state: Any, batches: Batch, constants: Batch, numbers: dict[str, Any]
) -> Any:
    def step(state: Any, batch: Batch) -> tuple[Any, Losses]:
        network, average, moments = state
        moments = list(moments)
        losses: Losses = {}
        for turn, player in enumerate(players):
            move = _move(player, constants | batch, numbers)
            (network, moments[turn]), found = jax.lax.scan(move, (network, moments[turn]), jnp.arange(player.repeats))
            losses |= jax.tree.map(jnp.mean, found)
        average = optax.incremental_update(network, average, 0.04) if averaged else network
        return (network, average, moments), losses

    state, losses = jax.lax.scan(step, state, batches)
    return state, jax.tree.map(jnp.mean, losses)


def _move(player: Player, batch: Batch, numbers: dict[str, Any]) -> Callable[[Any, Tensor], tuple[Any, Losses]]:
    def objective(moving: Any, fixed: Any, repeat: Tensor) -> tuple[Tensor, Losses]:
        key = jax.random.fold_in(batch["key"], repeat) if player.repeats > 1 else batch["key"]
        losses = getattr(eqx.combine(moving, fixed), player.losses)(batch | {"key": key})
        return sum(numbers["strengths"].get(name, 1) * value for name, value in losses.items()), losses

    def move(state: Any, repeat: Tensor) -> tuple[Any, Losses]:
        moving, fixed = _parts(state[0], player)
        gradients, losses = jax.grad(objective, has_aux=True)(moving, fixed, repeat)
        # On one flat vector, Adam compiles to a few kernels rather than a few per array.
        flat, unravel = ravel_pytree(gradients)
        directions, moments = player.adam.update(flat, state[1])
        rate, decay = numbers["rate"], numbers["decay"] * player.decays
        moved = jax.tree.map(lambda old, way: old - rate * (way + decay * old), moving, unravel(directions))
        network = eqx.combine(moved, fixed)
        return (getattr(network, player.proximal)(batch, rate) if player.proximal else network, moments), losses

    return move


def _at_rest(network: Network, player: Player) -> Any:
    """Adam's first state, made by NumPy to spare a compilation."""
    size = sum(leaf.size for leaf in jax.tree.leaves(_parts(network, player)[0]))
    shapes = jax.eval_shape(player.adam.init, np.zeros(size, np.float32))
    return jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)


def _parts(network: Network, player: Player) -> tuple[Any, Any]:
    """The network split into what the player moves and what it holds fixed."""
    return eqx.partition(
        network, jax.tree.map_with_path(lambda path, _: not player.trains or path[0].name in player.trains, network)
    )
