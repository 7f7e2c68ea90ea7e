import hashlib
import http.server
import threading
from functools import partial

import numpy as np
import pytest

import elsewise as ew
from elsewise import datasets
from elsewise.datasets import downloads

SIMULATORS = [
    partial(datasets.kang_schafer, effect=5.0),
    datasets.hahn,
    *(partial(datasets.wager_athey, design) for design in ("confounded", "heterogeneous", "both")),
    *(partial(datasets.nie_wager, design) for design in "ABCD"),
]


@pytest.mark.parametrize("simulate", SIMULATORS)
def test_simulators_agree_with_their_own_truth(simulate):
    drawn = simulate(n=5000)
    table, truth = drawn.table, drawn.truth
    noise = table.outcome - np.where(table.treatment, truth.mu1, truth.mu0)
    assert (noise.mean(), noise.std()) == pytest.approx((0, 1), abs=0.05)
    high = truth.propensity >= truth.propensity.median()
    assert table.treatment[high].mean() == pytest.approx(truth.propensity[high].mean(), abs=0.03)
    assert drawn.data(covariates="all").covariates == sorted(drawn.roles["covariates"])
    assert table.equals(simulate(n=5000).table) and not table.equals(simulate(n=5000, random_state=1).table)


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """A local server that stands in for the publisher, with one made-up IHDP file."""
    content = "\n".join(
        ",".join(map(str, [row % 2, *np.random.default_rng(row).random(29)])) for row in range(60)
    ).encode()
    (served := tmp_path / "served/owner/commit").mkdir(parents=True)
    (served / "ihdp.csv").write_bytes(content)
    source = {
        "repository": "owner",
        "commit": "commit",
        "path": "ihdp.csv",
        "sha256": hashlib.sha256(content).hexdigest(),
    }
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "served")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(downloads, "HOST", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr(downloads, "sources", lambda _: [source])
        yield served / "ihdp.csv"
        server.shutdown()


def test_a_download_is_cached_and_its_truth_kept_apart(mirror, tmp_path):
    datasets.load_ihdp(cache=tmp_path / "cache")
    mirror.unlink()
    ihdp = datasets.load_ihdp(cache=tmp_path / "cache")
    assert len(ihdp.data(covariates="all").covariates) == 25
    assert ihdp.truth.effect.equals(ihdp.truth.mu1 - ihdp.truth.mu0)


def test_a_failed_download_says_where_to_put_the_file(mirror, tmp_path):
    mirror.write_text("tampered")
    with pytest.raises(ew.DataError, match=r"yourself and save it as .*ihdp\.csv"):
        datasets.load_ihdp(cache=tmp_path / "cache")
    (own := tmp_path / "cache/ihdp/ihdp.csv").write_text("mine")
    with pytest.raises(ew.DataError, match="checksum"):
        datasets.load_ihdp(cache=tmp_path / "cache")
    assert own.read_text() == "mine"


def test_every_replication_has_a_source():
    assert [source["path"].split("_")[-1] for source in downloads.sources("ihdp")] == [f"{i}.csv" for i in range(1, 51)]
    with pytest.raises(ew.SettingError, match="replication"):
        datasets.load_ihdp(51)
