"""How one node follows from its inputs and its own noise, and how that noise is recovered from what was seen.

Inputs are a matrix with a column per input. Levels are codes.
"""

import inspect
import numbers
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.random import Generator

from elsewise.core.arrays import Array
from elsewise.core.errors import SettingError, listing
from elsewise.engines.learners.crossfit import Model

LEAST_CHANCE = 1e-12


class Mechanism(ABC):
    @property
    def invertible(self) -> bool:
        """Whether `abduct` always returns noise that gives the values back."""
        return True

    @abstractmethod
    def draw(self, n: int, rng: Generator) -> Array:
        """Fresh noise."""

    @abstractmethod
    def apply(self, inputs: Array, noise: Array) -> Array: ...

    @abstractmethod
    def abduct(self, inputs: Array, values: Array, rng: Generator) -> Array:
        """A draw of the noise, given the values."""

    @abstractmethod
    def log_density(self, inputs: Array, values: Array, noise: Array) -> Array:
        """How likely the values were, with ``noise`` from `abduct`."""


@dataclass(frozen=True)
class Residuals:
    """Noise that is drawn from what a fit left over, with the two methods of a SciPy distribution that are needed."""

    values: Array

    def rvs(self, size: int, random_state: Generator) -> Array:
        return self.values[random_state.integers(len(self.values), size=size)]

    def logpdf(self, noise: Array) -> Array:
        grid, density = self._smoothed
        return np.interp(noise, grid, density, left=-np.inf, right=-np.inf)

    @cached_property
    def _smoothed(self) -> tuple[Array, Array]:
        """A kernel density, about values drawn in so that smoothing adds no variance."""
        centre, spread, share = self.values.mean(), self.values.std() or 1e-9, len(self.values) ** -0.2
        points = centre + np.sqrt(1 - share**2) * (np.quantile(self.values, np.linspace(0, 1, 1001)[1:-1]) - centre)
        grid = np.linspace(self.values.min() - 4 * spread, self.values.max() + 4 * spread, 1024)
        return grid, np.logaddexp.reduce(-0.5 * ((grid[:, None] - points) / (share * spread)) ** 2, axis=1)


@dataclass(frozen=True)
class Normal:
    """Spares the import of SciPy's distributions. A spread of 0 allows only 0."""

    sd: float

    def rvs(self, size: int, random_state: Generator) -> Array:
        return self.sd * random_state.standard_normal(size)

    def logpdf(self, noise: Array) -> Array:
        return -0.5 * (noise / self.sd) ** 2 if self.sd else _log_match(noise, 0.0)


@dataclass(frozen=True)
class Additive(Mechanism):
    """value = mean(inputs) + noise."""

    mean: Callable[..., Array]
    noise: Any

    def draw(self, n: int, rng: Generator) -> Array:
        drawn = self.noise.rvs(size=n, random_state=rng) if hasattr(self.noise, "rvs") else self.noise(rng, n)
        return np.asarray(drawn, float)

    def apply(self, inputs: Array, noise: Array) -> Array:
        return self.mean(inputs) + noise

    def abduct(self, inputs: Array, values: Array, rng: Generator) -> Array:
        return values - self.mean(inputs)

    def log_density(self, inputs: Array, values: Array, noise: Array) -> Array:
        if hasattr(self.noise, "logpmf"):
            return self.noise.logpmf(noise.round(9))
        if hasattr(self.noise, "logpdf"):
            return self.noise.logpdf(noise)
        raise SettingError("Partial evidence needs each noise's density. Give a SciPy distribution, not a function.")


class Opaque(Additive):
    """value = f(inputs, noise), which cannot be inverted: noise is drawn afresh, and kept if it gives the value."""

    @property
    def invertible(self) -> bool:
        return False

    def apply(self, inputs: Array, noise: Array) -> Array:
        return self.mean(inputs, noise)

    def abduct(self, inputs: Array, values: Array, rng: Generator) -> Array:
        return self.draw(len(values), rng)

    def log_density(self, inputs: Array, values: Array, noise: Array) -> Array:
        return _log_match(self.apply(inputs, noise), values)


@dataclass(frozen=True)
class Discrete(Mechanism, ABC):
    """``stops[k]`` gives the chance of level k among the rows that have no earlier one."""

    stops: tuple[Model, ...]

    def chances(self, inputs: Array) -> Array:
        chances, left = np.empty((len(inputs), len(self.stops) + 1)), np.ones(len(inputs))
        for level, model in enumerate(self.stops):
            chances[:, level] = left * model.predict(inputs).clip(LEAST_CHANCE, 1 - LEAST_CHANCE)
            left = left - chances[:, level]
        chances[:, -1] = left
        return np.maximum(chances, LEAST_CHANCE)

    def log_density(self, inputs: Array, values: Array, noise: Array) -> Array:
        chance = _pick(self.chances(inputs), values)
        return np.where(chance > 2 * LEAST_CHANCE, np.log(chance), -np.inf)


class Ordered(Discrete):
    """The noise is a rank, which a row keeps whatever its inputs."""

    def draw(self, n: int, rng: Generator) -> Array:
        return rng.random(n)

    def apply(self, inputs: Array, noise: Array) -> Array:
        return (self.chances(inputs).cumsum(axis=1)[:, :-1] < noise[:, None]).sum(axis=1).astype(float)

    def abduct(self, inputs: Array, values: Array, rng: Generator) -> Array:
        chances = self.chances(inputs)
        return _pick(chances.cumsum(axis=1), values) - rng.random(len(values)) * _pick(chances, values)


class Unordered(Discrete):
    """The levels race at speeds equal to their chances, over distances that are the noise (the Gumbel-max coupling)."""

    def draw(self, n: int, rng: Generator) -> Array:
        return rng.exponential(size=(n, len(self.stops) + 1))

    def apply(self, inputs: Array, noise: Array) -> Array:
        return (noise / self.chances(inputs)).argmin(axis=1).astype(float)

    def abduct(self, inputs: Array, values: Array, rng: Generator) -> Array:
        # The race ends at an exponential time whoever wins, and each loser still has an exponential way to go.
        to_go = self.draw(len(values), rng) * (np.arange(len(self.stops) + 1) != values[:, None])
        return self.chances(inputs) * rng.exponential(size=(len(values), 1)) + to_go


@dataclass(frozen=True)
class _Equation:
    """A user's function, called with the parents that it names."""

    node: str
    function: Callable[..., Any]
    columns: dict[str, int]

    def __call__(self, inputs: Array, *noise: Array) -> Array:
        arguments = {name: inputs[:, j] for name, j in self.columns.items()} | dict(zip(["noise"], noise, strict=False))
        try:
            values = np.broadcast_to(np.asarray(self.function(**arguments), float), len(inputs))
        except (TypeError, ValueError, KeyError) as error:
            raise SettingError(
                f"The equation of {self.node!r} failed ({error}). It gets NumPy arrays, and must return a number for "
                "each row: use np.where in place of if."
            ) from error
        if not np.isfinite(values).all():
            raise SettingError(f"The equation of {self.node!r} returned NaN or infinity. Check it on its whole range.")
        return values


def named_parents(node: str, function: Any) -> list[str]:
    """The arguments that a function needs, other than ``noise``."""
    if not callable(function):
        raise SettingError(f"The equation of {node!r} must be a function of its parents, not {function!r}.")
    parameters = inspect.signature(function).parameters.values()
    return [p.name for p in parameters if p.default is p.empty and p.kind != p.VAR_KEYWORD and p.name != "noise"]


def written_mechanism(node: str, parents: Sequence[str], function: Callable[..., Any] | None, noise: Any) -> Mechanism:
    if function is None and parents:
        raise SettingError(f"{node!r} has the parents {listing(parents)}, but no equation. Give it one.")
    function = function or _zero
    if strangers := [name for name in named_parents(node, function) if name not in parents]:
        raise SettingError(f"The equation of {node!r} takes {listing(strangers)}, but the graph has no such edge.")
    if isinstance(noise, numbers.Real) and 0 <= float(noise) < np.inf:
        noise = Normal(float(noise))
    elif not (hasattr(noise, "rvs") or callable(noise)):
        raise SettingError(
            f"The noise of {node!r} must be a standard deviation, a SciPy distribution or a function of (rng, n), "
            f"not {noise!r}."
        )
    parameters = inspect.signature(function).parameters
    takes_all = any(p.kind == p.VAR_KEYWORD for p in parameters.values())
    equation = _Equation(node, function, {name: j for j, name in enumerate(parents) if takes_all or name in parameters})
    return (Opaque if "noise" in parameters and "noise" not in parents else Additive)(equation, noise)


def _zero() -> float:
    return 0.0


def _pick(table: Array, codes: Array) -> Array:
    return table[np.arange(len(table)), codes.astype(int)]


def _log_match(first: Array, second: Array | float) -> Array:
    return np.where(np.isclose(first, second), 0.0, -np.inf)
