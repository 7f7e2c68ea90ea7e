"""Rewrite the files that follow from the catalogue: the estimators' stub and the manual's table of methods."""

from pathlib import Path

from elsewise.core.catalogue import cards, describe

ROOT = Path(__file__).parents[1]
COLUMNS = ["name", "summary", "treatments", "estimands", "roles", "gives", "uncertainty", "source"]


def stub():
    ordered = sorted(cards().values(), key=lambda card: (card.module, card.name))
    lines = [f"from .{card.module} import {card.name} as {card.name}\n" for card in ordered]
    return "# Written by scripts/generate.py.\n" + "".join(lines)


def method_table():
    text = "# Methods\n\nEach is a class in `elsewise.estimators`, and a value of `--method`. "
    text += "`scripts/generate.py` writes this page from the catalogue.\n"
    for family in sorted({card.family for card in cards().values()}):
        rows = [[describe(card)[key] for key in COLUMNS] for card in cards().values() if card.family == family]
        lines = [[key.capitalize() for key in COLUMNS], ["---"] * len(COLUMNS), *rows]
        text += f"\n## {family.capitalize()}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)
    return text


def generated():
    return {ROOT / "src/elsewise/estimators/__init__.pyi": stub(), ROOT / "docs/methods.md": method_table()}


if __name__ == "__main__":
    for path, text in generated().items():
        path.write_text(text, encoding="utf-8")
