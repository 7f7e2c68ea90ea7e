"""Formulas in probabilities: built with light simplification, and printed as text or LaTeX."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from elsewise.core.terminal import Printable
from elsewise.structure.graph.diagram import NONE, Nodes

_LATEX_SPECIALS = {"\\": r"\backslash ", "^": r"\hat{}", "~": r"\sim ", " ": r"\ "} | {c: "\\" + c for c in "#$%&_{}"}


class Formula(Printable):
    """``str`` gives text and `latex` gives LaTeX. A summed variable that would be taken for another gets a prime."""

    free: Nodes

    def latex(self) -> str:
        return _show(self, dict.fromkeys(self.free, 0), latex=True)

    def _repr_latex_(self) -> str:
        return f"${self.latex()}$"

    def __repr__(self) -> str:
        return _show(self, dict.fromkeys(self.free, 0), latex=False)


@dataclass(frozen=True, repr=False)
class Probability(Formula):
    """P(of | do(do), given). A ``starred`` one belongs to the target population of a transport."""

    of: tuple[str, ...]
    given: tuple[str, ...] = ()
    do: tuple[str, ...] = ()
    starred: bool = False

    @cached_property
    def free(self) -> Nodes:  # type: ignore[override]
        return frozenset(self.of + self.given + self.do)


@dataclass(frozen=True, repr=False)
class Product(Formula):
    factors: tuple[Formula, ...]

    @cached_property
    def free(self) -> Nodes:  # type: ignore[override]
        return NONE.union(*(factor.free for factor in self.factors))


@dataclass(frozen=True, repr=False)
class Sum(Formula):
    over: tuple[str, ...]
    body: Formula

    @cached_property
    def free(self) -> Nodes:  # type: ignore[override]
        return self.body.free.difference(self.over)


@dataclass(frozen=True, repr=False)
class Ratio(Formula):
    top: Formula
    bottom: Formula

    @cached_property
    def free(self) -> Nodes:  # type: ignore[override]
        return self.top.free | self.bottom.free


def factors_of(formula: Formula) -> tuple[Formula, ...]:
    return formula.factors if isinstance(formula, Product) else (formula,)


def probabilities(formula: Formula) -> Iterator[Probability]:
    """Every probability that the formula mentions."""
    if isinstance(formula, Probability):
        yield formula
    elif isinstance(formula, Sum):
        yield from probabilities(formula.body)
    else:
        for part in (formula.top, formula.bottom) if isinstance(formula, Ratio) else factors_of(formula):
            yield from probabilities(part)


def product(formulas: Iterable[Formula]) -> Formula:
    """The probability of no variables is 1, and is left out."""
    factors = tuple(f for each in formulas for f in factors_of(each) if not isinstance(f, Probability) or f.of)
    return factors[0] if len(factors) == 1 else Product(factors)


def total(over: Iterable[str], formula: Formula) -> Formula:
    """The sum over some variables, without the factors that sum to 1 and with constant ones brought outside."""
    summed, kept = set(over), []
    mentions = Counter(name for factor in factors_of(formula) for name in factor.free)
    for factor in reversed(factors_of(formula)):
        if isinstance(factor, Probability) and all(name in summed and mentions[name] == 1 for name in factor.of):
            summed -= set(factor.of)
            mentions.subtract(factor.free)
        else:
            kept.append(factor)
    inside = [factor for factor in reversed(kept) if not summed.isdisjoint(factor.free)]
    outside = [factor for factor in reversed(kept) if summed.isdisjoint(factor.free)]
    return product([*outside, Sum(tuple(sorted(summed)), product(inside))] if summed else outside)


def ratio(top: Formula, bottom: Formula) -> Formula:
    above, below = Counter(factors_of(top)), Counter(factors_of(bottom))
    top, bottom = product((above - below).elements()), product((below - above).elements())
    return Ratio(top, bottom) if factors_of(bottom) else top


def _show(formula: Formula, primes: Mapping[str, int], latex: bool) -> str:
    def names(variables: Iterable[str]) -> str:
        return ", ".join((_latex_name(name) if latex else name) + "'" * primes[name] for name in variables)

    def bracketed(part: Formula, needed: bool) -> str:
        shown = _show(part, primes, latex)
        return shown if not needed else rf"\left[{shown}\right]" if latex else f"[{shown}]"

    match formula:
        case Probability(of, given, do, starred):
            action = (r"\mathrm{do}" if latex else "do") + f"({names(do)})" if do else ""
            condition = ", ".join(filter(None, [action, names(given)]))
            bar = (r" \mid " if latex else " | ") * bool(condition)
            return f"P{('^*' if latex else '*') * starred}({names(of)}{bar}{condition})"
        case Sum(over, body):
            primes = {**primes, **{name: primes.get(name, -1) + 1 for name in over}}
            return ("\\" * latex) + f"sum_{{{names(over)}}} {_show(body, primes, latex)}"
        case Ratio(top, bottom) if latex:
            return rf"\frac{{{bracketed(top, False)}}}{{{bracketed(bottom, False)}}}"
        case Ratio(top, bottom):
            return " / ".join(bracketed(part, not isinstance(part, Probability)) for part in (top, bottom))
    # A sum runs to the end of its product, so only the last can do without brackets.
    parts = sorted(factors_of(formula), key=lambda part: isinstance(part, Sum))
    loose = Sum if latex else Sum | Ratio
    closed = [isinstance(part, loose) and not (part is parts[-1] and isinstance(part, Sum)) for part in parts]
    return " ".join(map(bracketed, parts, closed)) or "1"


def _latex_name(name: str) -> str:
    escaped = "".join(_LATEX_SPECIALS.get(letter, letter) for letter in name)
    return name if re.fullmatch("[A-Za-z]", name) else rf"\mathit{{{escaped}}}"
