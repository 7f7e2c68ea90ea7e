"""Read and write graphs as text: a plain list of edges, dagitty's language, or DOT."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

from elsewise.core.errors import DataError

Edge = tuple[str, str, str]
KINDS = ("->", "<->", "--", "o->", "o-o")
MOST_NESTING = 50
MOST_CHARACTERS = 2_000_000
MOST_EDGES = 200_000
_SPELLINGS = {"→": "->", "←": "<-", "↔": "<->", "@->": "o->", "<-@": "<-o", "@-@": "o-o"}
_BACKWARDS = {"<-": "->", "<-o": "o->"}
_DOT_STYLES = {
    "->": "",
    "<->": " [dir=both, style=dashed]",
    "--": " [dir=none]",
    "o->": " [dir=both, arrowtail=odot]",
    "o-o": " [dir=both, arrowtail=odot, arrowhead=odot]",
}
_LETTER = r"""[^\s"{}\[\];,=<>@→←↔\#/\-]"""
_TOKEN = re.compile(
    rf"""(?P<skip>[^\S\n]+|\ufeff|(?://|\#)[^\n]*|/\*.*?\*/)
    |(?P<arrow><->|<-@|<-o(?=[ \t]+[^\s;}}])|<-|->|--|@->|@-@|(?<=[^\s;{{>][ ])(?:o->|o-o)|[→←↔])
    |(?P<quoted>"(?:[^"\\]|\\.)*")
    |(?P<word>(?:-(?=[\d.]))?{_LETTER}+(?:[-/]{_LETTER}+)*)
    |(?P<mark>[{{}}\[\];,=\n])""",
    re.VERBOSE | re.DOTALL,
)
_HEADERS = {"strict", "digraph", "graph", "dag", "pdag", "mag", "pag"}


@dataclass
class Parts:
    """What any description of a graph comes down to."""

    nodes: set[str] = field(default_factory=set)
    edges: set[Edge] = field(default_factory=set)
    latent: set[str] = field(default_factory=set)

    def add_node(self, name: object, attributes: Mapping[str, Any]) -> None:
        self.nodes.add(str(name))
        hidden = any(_is_true(attributes.get(key, False)) for key in ("latent", "unobserved"))
        if hidden or not _is_true(attributes.get("observed", True)):
            self.latent.add(str(name))

    def add_edge(self, source: object, target: object, kind: str = "->") -> None:
        first, second, kind = str(source), str(target), _SPELLINGS.get(kind, kind)
        if kind in _BACKWARDS:
            first, second, kind = second, first, _BACKWARDS[kind]
        if kind not in KINDS:
            raise DataError(f"The edge from {first!r} to {second!r} is of kind {kind!r}. Use {', '.join(KINDS)}.")
        if first == second:
            raise DataError(f"The graph has a cycle: {first} {kind} {second}. Remove that edge.")
        if kind not in _BACKWARDS.values():
            first, second = sorted([first, second])
        self.nodes |= {first, second}
        self.edges.add((first, second, kind))


def _is_true(value: object) -> bool:
    return str(value).lower() not in {"false", "no", "0", "none"}


@dataclass(frozen=True)
class _Token:
    kind: str
    text: str
    start: int


class _Parser:
    """Under a header such as ``dag {``, spaces part names. Without one, only ``;`` and line ends part statements."""

    def __init__(self, text: str) -> None:
        self.text, self.parts, self.n_edges = text, Parts(), 0
        self.ahead = self._tokens()[::-1]
        opening = [token for token in self.ahead[::-1] if token.text != "\n"][:4]
        kinds = [token.kind for token in opening]
        self.headed = (
            opening[0].text.lower() in _HEADERS and "{" in kinds and not {"arrow", ";"} & {*kinds[: kinds.index("{")]}
        )
        if self.headed:
            self.ahead = [token for token in self.ahead if token.kind != "\n"]

    def parse(self) -> Parts:
        if self.headed:
            while not self._take("{"):
                self.ahead.pop()
            self._statements("}", 1)
            self._take(";")
            self._expect("end", "the end of the graph")
        else:
            self._statements("end", 0)
        return self.parts

    def _tokens(self) -> list[_Token]:
        tokens, place = [], 0
        while place < len(self.text):
            if not (found := _TOKEN.match(self.text, place)):
                raise self._slip(place, "an arrow (->, <-, <->) or a name; unusual names go in a pair of double quotes")
            if found.lastgroup != "skip":
                tokens.append(_Token(found[0] if found.lastgroup == "mark" else str(found.lastgroup), found[0], place))
            place = found.end()
        return [*tokens, _Token("end", "", len(self.text.rstrip()))]

    def _take(self, *kinds: str) -> _Token | None:
        return self.ahead.pop() if self.ahead[-1].kind in kinds else None

    def _expect(self, kind: str, wanted: str) -> _Token:
        if token := self._take(kind):
            return token
        raise self._slip(self.ahead[-1].start, wanted)

    def _slip(self, place: int, wanted: str) -> DataError:
        start, number = self.text.rfind("\n", 0, place) + 1, self.text.count("\n", 0, place) + 1
        left = max(start, place - 50)
        shown = self.text[left : place + 30].partition("\n")[0].expandtabs(1)
        return DataError(
            f"Cannot read the graph at line {number}, column {place - start + 1}: expected {wanted}.\n"
            f"  {shown}\n  {' ' * (place - left)}^"
        )

    def _statements(self, closing: str, depth: int, group: bool = False) -> list[str]:
        if depth > MOST_NESTING:
            raise self._slip(self.ahead[-1].start, f"braces nested at most {MOST_NESTING} deep")
        names: list[str] = []
        comma = None
        while not self._take(closing):
            if self._take(";", "\n"):
                comma = None
                continue
            if self.ahead[-1].kind == "end":
                self._expect(closing, "a closing brace")
            mentioned, is_edge = self._statement(depth)
            names += mentioned
            after = self._take(",")
            # "A, B -> C" could mean one edge or two.
            if (stray := comma or after) and not (is_edge or group):
                raise self._slip(stray.start, "a semicolon, or braces around a list of names: {A, B} -> C")
            if not (after or group or self.headed or self.ahead[-1].kind in (";", "\n", closing)):
                raise self._slip(self.ahead[-1].start, "an arrow or a semicolon")
            comma = after
        return names

    def _statement(self, depth: int) -> tuple[list[str], bool]:
        """The names that it mentions, and whether it draws an edge."""
        first, second = self.ahead[-1], self.ahead[-2]
        if self.headed and (second.kind == "=" or (second.kind == "[" and first.text in ("graph", "node", "edge"))):
            self.ahead.pop()
            self._attributes() if second.kind == "[" else self._value()
            return [], False
        operands, arrows = [self._operand(depth)], []
        while arrow := self._take("arrow"):
            arrows.append(arrow.text)
            operands.append(self._operand(depth))
        attributes = self._attributes()
        for arrow_text, sources, targets in zip(arrows, operands, operands[1:], strict=False):
            # Two lists in braces make an edge for every pair, so a short text can ask for millions.
            self.n_edges += len(sources) * len(targets)
            if self.n_edges > MOST_EDGES:
                raise self._slip(first.start, f"at most {MOST_EDGES:,} edges in all")
            for source, target in product(sources, targets):
                self.parts.add_edge(source, target, _styled(arrow_text, attributes))
        for name in [] if arrows else operands[0]:
            self.parts.add_node(name, attributes)
        return [name for operand in operands for name in operand], bool(arrows)

    def _operand(self, depth: int) -> list[str]:
        if self.headed and self.ahead[-1].text == "subgraph":
            self.ahead.pop()
            self._take("word", "quoted")
        if self._take("{"):
            return self._statements("}", depth + 1, group=True)
        return [self._name(spaced=not self.headed and not depth)]

    def _name(self, spaced: bool = False) -> str:
        if quoted := self._take("quoted"):
            return re.sub(r'\\(["\\])', r"\1", quoted.text[1:-1])
        words = [self._expect("word", "a name").text]
        while spaced and (word := self._take("word")):
            if word.text == words[-1]:
                raise self._slip(word.start, "a semicolon between two edges")
            words.append(word.text)
        return " ".join(words)

    def _value(self) -> str:
        return self._name() if self._take("=") else "true"

    def _attributes(self) -> dict[str, str]:
        attributes = {}
        while self._take("["):
            while not self._take("]"):
                if not self._take(",", ";", "\n"):
                    key = self._name()
                    attributes[key] = self._value()
        return attributes


def _styled(arrow: str, attributes: Mapping[str, str]) -> str:
    """DOT has one arrow, and tells its kinds apart by attributes."""
    if attributes.get("arrowtail") == "odot":
        return "o-o" if attributes.get("arrowhead") == "odot" else "o->"
    return {"both": "<->", "none": "--", "back": "<-"}.get(attributes.get("dir", ""), arrow)


def parse(text: str) -> Parts:
    if len(text) > MOST_CHARACTERS:
        raise DataError(
            f"The graph's text is over the limit of {MOST_CHARACTERS:,} characters. Check that it is a graph."
        )
    return _Parser(text).parse()


def parse_file(path: Path) -> Parts:
    with path.open(encoding="utf-8") as file:
        return parse(file.read(MOST_CHARACTERS + 1))


def _quoted(name: str) -> str:
    if re.fullmatch(r"[A-Za-z_][A-Za-z_0-9]*", name) and name.lower() not in {*_HEADERS, "node", "edge", "subgraph"}:
        return name
    return '"' + re.sub(r'(["\\])', r"\\\1", name) + '"'


def edge_text(edge: Edge) -> str:
    return f"{_quoted(edge[0])} {edge[2]} {_quoted(edge[1])}"


def write(nodes: Iterable[str], edges: Collection[Edge], latent: Collection[str], dot: bool) -> str:
    """DOT, or else dagitty's language."""
    hidden = " [latent=true, style=dashed]" if dot else " [latent]"
    lines = [_quoted(node) + hidden * (node in latent) for node in nodes]
    if dot:
        header = "digraph"
        lines += [edge_text((source, target, "->")) + _DOT_STYLES[kind] for source, target, kind in edges]
    else:
        kinds = {kind for _, _, kind in edges}
        header = "pag" if kinds & {"o->", "o-o"} else "pdag" if "--" in kinds else "dag"
        lines += [edge_text((source, target, kind.replace("o", "@"))) for source, target, kind in edges]
    return "\n".join([f"{header} {{", *(f"  {line}" for line in lines), "}\n"])
