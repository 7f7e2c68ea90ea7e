"""A saved file that is damaged, edited or too large gets a clear error, and runs no code."""

import io
import json
import pickle
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import elsewise as ew
from elsewise.core import archive
from elsewise.core.archive import MANIFEST, SEAL

SAVED = Path(__file__).parents[1] / "saved" / "1"
FOREST = SAVED / "CausalForest.ew"


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("damaged") / "model.ew"


def unpack(source=FOREST):
    with zipfile.ZipFile(source) as file:
        return {name: file.read(name) for name in file.namelist()}


def pack(path, members, sealed=True, compression=zipfile.ZIP_STORED):
    """By default with a new seal, so that the checks behind the seal are reached."""
    with zipfile.ZipFile(path, "w", compression) as file:
        for name in members.keys() - {SEAL}:
            file.writestr(name, members[name])
        file.writestr(SEAL, archive.seal(file) if sealed else members[SEAL])
    return path


def holding(content, member=b"", **keys):
    manifest = {"format": 1, "methods": ["CausalForest"], "content": content} | keys
    return {MANIFEST: json.dumps(manifest), "member": member}


def npy(shape, kind="<f8", cells=b""):
    np.lib.format.write_array_header_1_0(file := io.BytesIO(), {"descr": kind, "fortran_order": False, "shape": shape})
    return file.getvalue() + cells


def measure(**fields):
    return {"class": "Measure", "fields": {"value": 1} | fields}


def nested(depth):
    return json.loads("[" * depth + "]" * depth)


ARRAY = {"array": "member"}
REFUSED = {
    "a later format": (holding(measure(), format=99), "format version 99"),
    "a foreign module": (holding(measure(), methods=["os"]), "no method 'os'"),
    "a foreign class": (holding({"class": "Popen", "fields": {}}), "damaged"),
    "no result": (holding(3), "no result"),
    "text for a number": (holding(measure(value="1")), "Measure.value"),
    "a short pair": (holding(measure(interval={"tuple": [1]})), "Measure.interval"),
    "an unknown field": (holding(measure(__class__=1)), "no field"),
    "deep lists": (holding(nested(300)), "nests"),
    "deeper JSON": ({MANIFEST: "[" * 10**6}, "damaged"),
    "a pickle": (holding(ARRAY, npy((1,), "|O", pickle.dumps(print))), "plain array"),
    "a header that claims terabytes": (holding(ARRAY, npy((10**12,))), "plain array"),
    "endless empty rows": (holding(ARRAY, npy((10**12, 0))), "limit"),
    "not Parquet": (holding({"frame": "member"}, b"PAR1"), "damaged"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_what_elsewise_would_not_write_is_refused(case, path):
    members, message = REFUSED[case]
    with pytest.raises(ew.StorageError, match=message):
        ew.load(pack(path, members))


def test_sizes_are_refused_before_anything_is_unpacked(path, monkeypatch):
    with pytest.raises(ew.StorageError, match="deflate"):
        ew.load(pack(path, unpack(), compression=zipfile.ZIP_BZIP2))
    monkeypatch.setattr(archive, "MOST_UNPACKED_BYTES", 50_000)
    zeros = pd.DataFrame({"zero": np.zeros(100_000)}).to_parquet()
    assert len(zeros) < 5_000
    for oversized in (FOREST, pack(path, holding({"frame": "member"}, zeros))):
        with pytest.raises(ew.StorageError, match="limit"):
            ew.load(oversized)


def test_a_member_named_many_times_is_read_once(path):
    content = {"class": "RowEffects", "fields": {"effect": ARRAY, "low": ARRAY}}
    loaded = ew.load(pack(path, holding(content, npy((1,), cells=bytes(8)))))
    assert loaded.effect is loaded.low


@given(st.randoms(), st.booleans())
def test_a_cut_or_a_changed_byte_is_refused_or_harmless(path, rng, cut):
    content = bytearray(FOREST.read_bytes())
    at = rng.randrange(len(content))
    content[at:] = b"" if cut else bytes([content[at] ^ 0x55]) + content[at + 1 :]
    path.write_bytes(content)
    with suppress(ew.StorageError):
        assert ew.load(path).estimate() == ew.load(FOREST).estimate() and not cut


@given(st.randoms())
def test_an_edit_to_any_member_breaks_the_seal(path, rng):
    members = unpack()
    members[rng.choice(sorted(members))] += b" "
    with pytest.raises(ew.StorageError, match="changed after it was saved"):
        ew.load(pack(path, members, sealed=False))


def slots(node):
    for key, item in node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ():
        yield node, key
        yield from slots(item)


def alter(members, rng):
    """Change one entry of the manifest, or one array, without changing the types that kernels are compiled for."""
    if rng.random() < 0.5:
        manifest = json.loads(members[MANIFEST])
        node, key = rng.choice(list(slots(manifest)))
        node[key] = rng.choice([None, -1, 0, 10**9, "x", [], {"tuple": []}, {"array": "0.npy"}])
        return members | {MANIFEST: json.dumps(manifest)}
    names = sorted(name for name in members if name.endswith(".npy"))
    name = rng.choice([name for name in names if b"'<i" in members[name][:30]] * 8 + names)
    values = np.load(io.BytesIO(members[name]))
    if values.size and rng.random() < 0.7:
        values.flat[rng.randrange(values.size)] = np.array(rng.choice([-(2**30), -1, 0, 1, 2**30])).astype(values.dtype)
    else:
        values = values[: rng.choice([0, 1, -1])]
    np.save(file := io.BytesIO(), values)
    return members | {name: file.getvalue()}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", ["BCF", "CausalForest"])
@settings(max_examples=50)
@given(rng=st.randoms(use_true_random=True))
def test_no_edit_that_is_sealed_again_ends_the_process(name, path, rng):
    rows = pd.DataFrame(json.loads((SAVED / f"{name}.json").read_text())["asked"]["rows"])
    try:
        loaded = ew.load(pack(path, alter(unpack(SAVED / f"{name}.ew"), rng)))
    except ew.StorageError as error:
        assert path.name in str(error) or "damaged" in str(error)
        return
    effects = rows
    # Arrays that disagree with one another may raise, as long as compiled code does not follow them.
    with suppress(ew.ElsewiseError, LookupError, ValueError, TypeError, AttributeError):
        effects = loaded.effects(rows)
    assert len(effects) == len(rows)
