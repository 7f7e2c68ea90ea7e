"""Files that earlier versions saved must open, and give the numbers that they gave then."""

import json
from pathlib import Path

import pytest

import elsewise as ew
from elsewise.core.catalogue import OTHER_HOMES, cards
from elsewise.core.storage import FORMAT_VERSION
from tests.saved.answers import answers

SAVED = Path(__file__).parent / "saved"


@pytest.mark.parametrize("path", sorted(SAVED.glob("*/*.ew")), ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_saved_file_gives_its_numbers(path):
    recorded = json.loads(path.with_suffix(".json").read_text(encoding="utf-8"))
    result = ew.load(path)
    found = answers(result, recorded["asked"])
    assert repr(result) and all(recorded["answers"].values())
    for table, columns in recorded["answers"].items():
        for column, cells in columns.items():
            # Networks and trees add in single precision, in an order that depends on the processor.
            assert found[table][column] == pytest.approx(cells, rel=1e-4, abs=1e-5), (table, column)


def test_every_family_and_every_other_result_has_a_file_in_this_format():
    names = {path.stem for path in SAVED.glob(f"{FORMAT_VERSION}/*.ew")}
    families = {name: card.family for name, card in cards().items()}
    missing = (set(families.values()) - set(map(families.get, names))) | (OTHER_HOMES.keys() - names)
    assert not missing, "Add these to scripts/save_fixtures.py, and run it."
