"""Rewrite the files that follow from the code: the estimators' stub and the manual's reference pages."""

import importlib
import inspect
import re
from pathlib import Path

import typer

from elsewise.cli import app
from elsewise.core.catalogue import cards, describe

ROOT = Path(__file__).parents[1]
STUB = ROOT / "src/elsewise/estimators/__init__.pyi"
COLUMNS = ["name", "summary", "treatments", "estimands", "roles", "gives", "uncertainty", "limit", "source"]
NAMESPACES = ["", ".estimators", ".evaluation", ".structure", ".trust", ".distributed", ".datasets"]


def stub():
    ordered = sorted(cards().values(), key=lambda card: (card.module, card.name))
    lines = [f"from .{card.module} import {card.name} as {card.name}\n" for card in ordered]
    return "# Written by scripts/generate.py.\n" + "".join(lines)


def method_table():
    text = "# Methods\n\nEach is a class in `elsewise.estimators`. Those that take one table are values of `--method`. "
    text += "`scripts/generate.py` writes this page from the catalogue.\n\n"
    text += "Methods that estimate no treatment's effect, such as those for discovery and fairness, are in the "
    text += "[API reference](api.md), under `elsewise.structure` and `elsewise.trust`.\n"
    for family in sorted({card.family for card in cards().values()}):
        rows = [[describe(card)[key] for key in COLUMNS] for card in cards().values() if card.family == family]
        lines = [[key.capitalize() for key in COLUMNS], ["---"] * len(COLUMNS), *rows]
        text += f"\n## {family.capitalize()}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)
    return text


def api_reference():
    """Directives for mkdocstrings, which reads the docstrings when the manual is built."""
    text = "# API\n\n`scripts/generate.py` writes this page from the public namespaces.\n"
    for namespace in (f"elsewise{suffix}" for suffix in NAMESPACES):
        module = importlib.import_module(namespace)
        members = [getattr(module, name) for name in module.__all__]
        text += f"\n## {namespace}\n"
        text += "".join(f"\n::: {each.__module__}.{each.__name__}\n" for each in members if not inspect.ismodule(each))
    bases = ["Fit", "BalancedFit", "WeightedFit", "EffectFit", "OutcomeFit"]
    return text + "\n## What fits offer\n" + "".join(f"\n::: elsewise.core.fit.{name}\n" for name in bases)


def command_reference():
    text = "# Commands\n\n`scripts/generate.py` writes this page from the commands. A mistake exits with status 2.\n"
    for name, command in typer.main.get_command(app).commands.items():
        text += f"\n## elsewise {name}\n\n{inspect.cleandoc(command.help)}\n\n| Argument | Meaning |\n| --- | --- |\n"
        for each in command.params:
            spelled = ", ".join(f"`{form if form[0] == '-' else form.upper()}`" for form in each.opts)
            default = "" if each.default is None or each.default is False else f" Default: {each.default}."
            meaning = re.sub(r"([|<*])", r"\\\1", (each.help or "") + (" Required." if each.required else default))
            text += f"| {spelled} | {meaning} |\n"
    return text


def generated():
    pages = {"methods": method_table(), "api": api_reference(), "commands": command_reference()}
    return {STUB: stub()} | {ROOT / f"docs/{name}.md": text for name, text in pages.items()}


if __name__ == "__main__":
    # The API's page imports the estimators through their stub.
    STUB.write_text(stub(), encoding="utf-8")
    for path, text in generated().items():
        path.write_text(text, encoding="utf-8")
