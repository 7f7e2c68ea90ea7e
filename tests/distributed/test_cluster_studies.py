"""Every test here runs on two real worker processes."""

import json
import os
import signal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.linear_model import LinearRegression

import elsewise as ew
from elsewise.cli import main
from elsewise.core.preparation import Preparation
from elsewise.distributed import cluster, driver, keys
from elsewise.estimators import AIPW, CausalForest
from tests.designs import COVARIATES, as_data, confounded, rmse

ROLES = {"treatment": "t", "outcome": "y", "covariates": COVARIATES}


@pytest.fixture(autouse=True)
def short_checks(monkeypatch):
    monkeypatch.setattr("elsewise.distributed.pilot.MOST_ROWS_CHECKED", 600)
    monkeypatch.setattr(driver, "TREES", 100)


def write(folder, frames, **options):
    folder.mkdir()
    for number, frame in enumerate(frames):
        frame.to_parquet(folder / f"part-{number}.parquet", index=False, **options)
    return folder


def cut(frame, count):
    return [frame.iloc[rows] for rows in np.array_split(np.arange(len(frame)), count)]


def numbers(study):
    estimate = study.estimate()
    return [estimate.value, estimate.se, estimate.n, study.naive.estimate().value, *study.balance().after]


@pytest.fixture(scope="module")
def messy():
    """Gaps, weights, households that share a shock, and a region that only three rows have."""
    frame, rng = confounded(30_000), np.random.default_rng(1)
    frame["home"], frame["w"] = rng.integers(300, size=len(frame)), rng.integers(0, 8, len(frame))
    frame["y"] += frame.t * rng.normal(size=300)[frame.home]
    frame.loc[::40, "y"], frame.loc[1::500, "t"], frame.loc[2::9, "noise"] = [np.nan] * 3
    frame.loc[[5, 6, 7], ["region", "w"]] = "island", 1
    return frame


def test_the_answer_is_that_of_one_machine_however_the_files_are_cut(client, messy, tmp_path, monkeypatch):
    roles = {"cluster": "home", "weights": "w"}
    settings = ROLES | roles | {"better": "higher", "cost": 2.0, "sample_rows": 6000, "client": client}
    study = ew.distributed.analyze(write(tmp_path / "plain", cut(messy, 2)), **settings)
    alone = AIPW().fit(as_data(messy, **roles))
    ours, theirs = study.estimate(), alone.estimate()
    assert abs(ours.value - theirs.value) < 0.5 * theirs.se
    assert ours.se == pytest.approx(theirs.se, rel=0.05)
    assert ours.se > 2 * AIPW().fit(as_data(messy, weights="w")).estimate().se
    assert ours.n == theirs.n and set(theirs.notes) - set(ours.notes) <= {n for n in theirs.notes if "floor" in n}
    # A missing number stands at the column's mean, which here is the sample's.
    assert (study.balance().before - alone.balance().before).drop("noise").abs().max() < 1e-9
    assert study.naive.estimate().value == pytest.approx(
        ew.estimators.DifferenceInMeans().fit(as_data(messy, **roles)).estimate().value
    )
    assert study.balance().after.drop("region = island").abs().max() < 0.05

    # Half of the rows gain more than the cost: by 0.4 per row overall.
    gain = study.policy.gains["treating no one"]
    assert gain.low < 0.4 < gain.high and gain.se < 0.08
    assert (study.assign(messy) == (messy.age > 0)).mean() > 0.85

    monkeypatch.setattr(cluster, "MOST_ROWS_PER_PART", 2500)
    monkeypatch.setattr(keys, "HASHES_PER_BUCKET", 12_000)
    by_arm = messy.sort_values(["region", "t", "y"]).iloc[:, ::-1]
    island, rest = by_arm[by_arm.region == "island"], by_arm[by_arm.region != "island"]
    files = [rest.head(0), island.astype({"region": "category", "home": "int32"}), *cut(rest, 3)]
    recut = ew.distributed.analyze(write(tmp_path / "sorted", files, row_group_size=4000), **settings)
    from_dask = ew.distributed.analyze(dd.from_pandas(messy.sample(frac=1), npartitions=3, sort=False), **settings)
    for other in (recut, from_dask):
        np.testing.assert_allclose(numbers(other), numbers(study), rtol=1e-9, atol=1e-9)
        pd.testing.assert_frame_equal(other.policy.summary(), study.policy.summary())
        pd.testing.assert_frame_equal(other.effects(messy.head(50)), study.effects(messy.head(50)), atol=1e-4)

    study.report(tmp_path / "report.html")
    assert "a sample of" in (tmp_path / "report.html").read_text(encoding="utf-8")
    study.save(tmp_path / "study.ew", rows=True)
    assert ew.load(tmp_path / "study.ew").to_dict() == study.to_dict()


def test_identical_rows_draw_their_own_lots_and_a_rare_arm_is_learned(client, tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    segment = rng.integers(3, size=60_000)
    t = np.where(rng.random(len(segment)) < 0.003 + 0.01 * segment, "call", rng.choice(["none", "mail"], len(segment)))
    chance = 0.1 + 0.25 * segment + 0.2 * (t == "call")
    log = pd.DataFrame({"segment": segment, "t": t, "y": np.where(rng.random(len(t)) < chance, "yes", "no")})
    assert len(log.drop_duplicates()) == 18
    log.to_parquet(tmp_path / "by_arm", partition_cols=["t"])
    seen, prepare = [], Preparation.sample
    monkeypatch.setattr(Preparation, "sample", lambda self: seen.append(self.frame) or prepare(self))
    settings = {"treatment": "t", "outcome": "y", "covariates": "all", "sample_rows": 4000, "client": client}
    first, second = (
        ew.distributed.analyze(folder, **settings)
        for folder in (tmp_path / "by_arm", write(tmp_path / "a", cut(log, 7)))
    )
    pd.testing.assert_frame_equal(first.summary(), second.summary())
    assert all(3500 < len(rows) < 5000 and (rows.t == "call").sum() > 250 for rows in seen)
    call = first.estimate("call")
    assert call.low < 0.2 < call.high < first.naive.estimate("call").low
    assert first.estimate("mail").low < 0 < first.estimate("mail").high
    assert call.se == pytest.approx(
        AIPW().fit(ew.CausalData(log, treatment="t", outcome="y", covariates="all")).estimate("call").se, rel=0.2
    )


def test_all_rows_fill_the_forest_and_remove_the_bias_that_the_sample_leaves(client, tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    age = rng.uniform(-1, 1, 150_000)
    t = rng.random(len(age)) < 0.5 + 0.35 * np.sin(14 * age)
    frame = pd.DataFrame({"age": age, "t": t, "y": t * (1 + age) + 3 * np.sin(14 * age) + rng.normal(size=len(age))})
    folder, new = write(tmp_path / "rows", cut(frame, 2)), pd.DataFrame({"age": np.linspace(-0.9, 0.9, 200)})
    settings = ROLES | {"covariates": ["age"], "sample_rows": 2000, "client": client}
    fit = ew.distributed.analyze(folder, method=CausalForest(n_trees=60), **settings).fit
    from_sample = CausalForest(n_trees=60).fit(as_data(frame.head(2000), covariates=["age"]))
    assert rmse(fit.effects(new).effect, 1 + new.age) < 0.5 * rmse(from_sample.effects(new).effect, 1 + new.age)
    assert (1 + new.age).between(fit.effects(new).low, fit.effects(new).high).mean() > 0.9

    # A straight line misses the outcome, and so small a sample leaves the propensity rough.
    settings["method"] = AIPW(outcome_model=LinearRegression())
    corrected = ew.distributed.analyze(folder, **settings).estimate()
    monkeypatch.setattr(driver.Cells, "learn", lambda *_: None)
    plain = ew.distributed.analyze(folder, **settings).estimate()
    assert abs(plain.value - 1) > 4 * plain.se
    assert abs(corrected.value - 1) < abs(plain.value - 1) / 2


def test_a_worker_killed_in_mid_run_changes_nothing(client, tmp_path, monkeypatch):
    frame = confounded(6000)
    folder = write(tmp_path / "rows", cut(pd.concat([frame, frame.head(500)]), 8))
    expected = ew.distributed.analyze(folder, **ROLES, sample_rows=2000, client=client)
    victims, submit = [], cluster.Table.submit

    def submit_and_kill(self, work, piece, *arguments):
        future = submit(self, work, piece, *arguments)
        if work is driver.tally and "part-5" in piece[0]:
            victims.append(min(client.run(os.getpid).values()))
            os.kill(victims[0], signal.SIGKILL)
        return future

    monkeypatch.setattr(cluster.Table, "submit", submit_and_kill)
    assert ew.distributed.analyze(folder, **ROLES, sample_rows=2000, client=client).to_dict() == expected.to_dict()
    client.wait_for_workers(2)
    assert victims and victims[0] not in client.run(os.getpid).values()


def test_a_local_cluster_listens_on_loopback_only(client):
    processes = map(psutil.Process, [os.getpid(), *client.run(os.getpid).values()])
    hosts = [each.laddr.ip for process in processes for each in process.net_connections() if each.status == "LISTEN"]
    assert len(hosts) >= 3 and set(hosts) == {"127.0.0.1"}


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda rows: rows.drop(columns="age"), "'part-1.parquet' has a different schema: column 'age' is absent"),
        (lambda rows: rows.astype({"age": str}), "'part-1.parquet' has a different schema: column 'age' holds text"),
        (lambda rows: rows.assign(age=np.inf), "In file 'part-1.parquet': Column 'age' is infinite"),
    ],
)
def test_an_odd_file_is_named(client, tmp_path, spoil, message):
    first, second, third = cut(confounded(300), 3)
    with pytest.raises(ew.DataError, match=message):
        ew.distributed.analyze(write(tmp_path / "rows", [first, spoil(second), third]), **ROLES, client=client)


def test_the_checks_of_one_machine_apply_to_the_whole_table(client, tmp_path):
    frame = confounded(20_000).assign(serial=np.arange(20_000), echo=lambda rows: 2 * rows.y)
    folder, doubled = write(tmp_path / "rows", [frame]), write(tmp_path / "twice", [frame, frame])
    (write(tmp_path / "cut", [frame]) / "part-1.parquet").write_bytes(b"PAR1")
    for table, changes, message in [
        (folder, {"covariates": ["age", "serial"]}, "identifier"),
        (folder, {"covariates": ["age", "echo"]}, "leaks"),
        (folder, {"covariates": ["agee"]}, "Did you mean 'age'"),
        (folder, {"treatment": "serial"}, "two or more arms"),
        (folder, {"method": "BART"}, "AIPW or CausalForest"),
        (doubled, {}, "40,000 rows are copies of only 20,000"),
        (tmp_path / "cut", {}, "Could not read 'part-1.parquet'"),
        (tmp_path / "absent", {}, "no file or folder"),
        (frame, {}, "needs no cluster"),
    ]:
        with pytest.raises(ew.ElsewiseError, match=message):
            ew.distributed.analyze(table, **ROLES | changes, sample_rows=1000, client=client)


def test_scores_are_written_whole_or_not_at_all(client, tmp_path):
    frame = confounded(900).assign(day=pd.Timestamp("2024-01-31").date(), effect="mine")
    CausalForest(n_trees=20).fit(as_data(frame)).save(model := tmp_path / "model.ew")
    folder = write(tmp_path / "rows", [*cut(frame, 3), frame.head(0)])
    assert ew.distributed.predict(model, folder, tmp_path / "scored", client=client) == 900
    scored = pq.read_table(tmp_path / "scored")
    np.testing.assert_array_equal(scored["predicted_effect"], ew.load(model).effects(frame).effect)
    assert scored["day"].type == pa.date32() and set(scored["effect"].to_pylist()) == {"mine"}
    with pytest.raises(ew.SettingError, match="exists already"):
        ew.distributed.predict(model, folder, tmp_path / "scored", client=client)

    frame.assign(region="mars").to_parquet(folder / "part-9.parquet")
    before = set(tmp_path.iterdir())
    with pytest.raises(ew.DataError, match=r"part-9\.parquet.*'mars'"):
        ew.distributed.predict(model, folder, tmp_path / "failed", client=client)
    assert set(tmp_path.iterdir()) == before


def test_the_commands_take_a_scheduler(client, tmp_path, capsys):
    frame, address = confounded(3000), ["--scheduler", client.scheduler.address]
    folder, model = str(write(tmp_path / "rows", cut(frame, 2))), str(tmp_path / "study.ew")
    command = ["analyze", folder, "--treatment", "t", "--outcome", "y", "--covariates", ",".join(COVARIATES)]
    for arguments, status in [
        ([*command, *address, "--json", "--save", model], 0),
        (["predict", model, folder, "-o", str(tmp_path / "scored"), *address], 0),
        ([*command, *address, "--workers", "2"], 2),
        ([*command, "--workers", "2"], 2),
        ([*command, "--scheduler", "local", "--memory-limit", "lots"], 2),
    ]:
        with pytest.raises(SystemExit) as ended:
            main(arguments)
        assert ended.value.code == status
    estimate = json.loads(capsys.readouterr().out)["estimates"][0]
    assert estimate["low"] < 2 < estimate["high"] and estimate["n"] == 3000
    assert rmse(pd.read_parquet(tmp_path / "scored").predicted_effect, frame.effect) < 0.4
