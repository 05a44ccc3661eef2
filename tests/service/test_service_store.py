"""A store through its years: upgrades, a full quota or disk, and bytes that rot."""

import json
import shutil
import sqlite3
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from promises import FOLDER
from service import EXAMPLE, Server, chain, parts, problem, scaler, sha256, until
from support import lockstep, refusal

PAIR = {"baseline": scaler(), "candidate": scaler(3)}
RELEASE = FOLDER / "0.1.0"


def sql(data, statement, *values):
    with closing(sqlite3.connect(data / "lockstep.db")) as database, database:
        return database.execute(statement, values).fetchall()


def flip(file, place):
    content = bytearray(file.read_bytes())
    content[place] ^= 0x40
    file.chmod(0o644)
    file.write_bytes(content)


def blob_file(server, content):
    return server.data / "blobs" / sha256(content)[:2] / sha256(content)


def test_a_report_larger_than_the_quota_takes_no_older_run_with_it(tmp_path):
    with Server(tmp_path) as server:
        older = [server.run(**PAIR)["id"] for _ in range(3)]
        large = server.run(kind="trace", model=chain(1500))["id"]
    sql(server.data, "UPDATE runs SET finished_at = finished_at - 3600000 WHERE id != ?", large)
    with Server(tmp_path, "--quota", "100K") as server:
        until(lambda: server.post(kind="nothing").status_code == 507)
        assert len(server.get("/v1/runs").json()["runs"]) == 4
    with Server(tmp_path, "--quota", "100K", "--grace", 0) as server:
        until(lambda: server.events("swept"))
        assert [run["id"] for run in server.get("/v1/runs").json()["runs"]] == older[::-1]
        assert server.post(**PAIR).status_code == 202


def test_deleting_runs_gives_a_full_disk_back(tmp_path):
    (tmp_path / "data").mkdir()
    small_disk = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=8m tmpfs "$0" && exec "$@"', tmp_path / "data"]
    if subprocess.run([*small_disk, "true"], capture_output=True, check=False).returncode:
        pytest.skip("this user cannot mount a tmpfs in a namespace of its own")
    with Server(tmp_path, "--min-free", "2M", prefix=small_disk) as server:
        data = Path(f"/proc/{server.process.pid}/root") / server.data.relative_to("/")
        while (answer := server.post("?wait=60", kind="trace", model=chain(1500))).status_code == 201:
            pass
        problem(answer, 507)
        (data / "filler").write_bytes(bytes(shutil.disk_usage(data).free))
        for run in server.pages("/v1/runs", "runs"):
            assert server.request("DELETE", f"/v1/runs/{run['id']}").status_code == 204
        assert server.post("?wait=60", **PAIR).status_code == 201
        assert (data / "lockstep.db").stat().st_size < 500_000


@pytest.mark.parametrize("content", [None, b"", bytes(8192)], ids=["gone", "empty", "zeroed"])
def test_a_store_that_has_lost_its_database_does_not_start(tmp_path, content):
    with Server(tmp_path) as server:
        server.run(token=server.make_token("admin"), **PAIR)
    database = server.data / "lockstep.db"
    database.unlink() if content is None else database.write_bytes(content)
    for command in (["serve", "--listen", "127.0.0.1:0"], ["token", "create"]):
        assert "database" in refusal(*command, "--data", server.data)
    assert blob_file(server, scaler()).exists()


def test_health_fails_once_the_database_is_zeroed(tmp_path):
    with Server(tmp_path) as server:
        server.run(**PAIR)
        assert server.get("/healthz").ok
        database = server.data / "lockstep.db"
        database.write_bytes(bytes(database.stat().st_size))
        assert "restore a backup" in problem(server.get("/healthz"), 503)


@pytest.mark.parametrize("harm", [lambda file: flip(file, -60), Path.unlink], ids=["flipped", "gone"])
def test_a_damaged_blob_is_never_judged_and_an_upload_heals_it(tmp_path, harm):
    digest, named = sha256(scaler()), {"baseline-name": "main", "candidate": scaler(padding=1)}
    with Server(tmp_path) as server:
        server.request("PUT", "/v1/baselines/main", files=parts(baseline=scaler()))
        before = server.run(**named)
        assert "no damage" in lockstep("verify", "--data", server.data, status=0).stdout
        harm(blob_file(server, scaler()))

        run = server.run(**named)
        assert run["state"] == "failed" and "damaged" in run["summary"] and digest in run["summary"]
        assert "damaged" in problem(server.get(f"/v1/runs/{before['id']}/rows/0/tensor"), 422)
        assert server.request("HEAD", f"/v1/blobs/{digest}").status_code == 404
        for command in (["verify"], ["backup", tmp_path / "copy"]):
            said = lockstep(*command, "--data", server.data, status=1).stdout
            assert digest in said and "baselines: main" in said

        assert server.run(kind="trace", model=scaler())["state"] == "done"
        assert server.request("HEAD", f"/v1/blobs/{digest}").status_code == 200
        assert server.run(**named)["rows"] == before["rows"]
        lockstep("verify", "--data", server.data, status=0)


def test_a_damaged_report_is_not_served(tmp_path):
    with Server(tmp_path) as server:
        run = server.run(**PAIR)["id"]
    ((packed,),) = sql(server.data, "SELECT packed FROM row_blocks")
    flip(server.data / "lockstep.db", (server.data / "lockstep.db").read_bytes().index(packed[100:140]))
    assert run in lockstep("verify", "--data", server.data, status=1).stdout
    with Server(tmp_path) as server:
        for path in ("/rows", "?format=json", "?format=csv"):
            assert "lockstep verify" in problem(server.get(f"/v1/runs/{run}{path}"), 500)


def test_a_waiting_download_learns_that_its_run_is_gone(tmp_path):
    with ThreadPoolExecutor() as pool, Server(tmp_path, "--workers", 1, "--grace", 0) as server:
        path = f"/v1/runs/{server.run(**PAIR)['id']}"
        busy = server.start_endless()
        waiting = pool.submit(server.get, f"{path}/rows/0/tensor")
        time.sleep(0.2)
        server.request("DELETE", path)
        until(lambda: not blob_file(server, scaler()).exists())
        server.request("POST", f"{busy}/cancel")
        assert "deleted" in problem(waiting.result(), 404)


def test_every_download_of_a_new_run_matches_its_report(server):
    run = server.run(baseline=EXAMPLE / "baseline.onnx", candidate=EXAMPLE / "candidate.onnx")
    sides = [(row["index"], side) for row in run["rows"] for side in ("baseline", "candidate") if row[side]]
    answers = [server.get(f"/v1/runs/{run['id']}/rows/{index}/tensor", side=side) for index, side in sides]
    assert answers and [answer.text for answer in answers if not answer.ok] == []


def test_a_download_that_no_longer_matches_its_report_is_refused(server):
    """Other options in the stored request stand for a later version's other defaults."""
    run = server.run(**PAIR)
    row = next(row["index"] for row in run["rows"] if (row["candidate"] or {}).get("name") == "scaled")
    tensor, reproducer = (f"/v1/runs/{run['id']}/{end}" for end in (f"rows/{row}/tensor", "culprits/0/reproducer"))
    assert server.get(tensor).ok and server.get(reproducer).ok

    def rewrite(fields):
        sql(
            server.data, "UPDATE reports SET request = ? WHERE run = (SELECT max(run) FROM reports)", json.dumps(fields)
        )

    rewrite([*run["request"], {"name": "seed", "value": "7"}])
    assert "no longer matches the stored row: its summary" in problem(server.get(tensor), 422)
    other = scaler().replace(b"Relu", b"Tanh")
    server.request("PUT", f"/v1/blobs/{sha256(other)}", data=other)
    rewrite([run["request"][0], {**run["request"][1], "sha256": sha256(other)}])
    assert "no longer matches the stored culprit" in problem(server.get(reproducer), 422)


def test_a_row_takes_under_400_bytes(tmp_path):
    with Server(tmp_path) as server:
        server.run(**PAIR)
    before = (server.data / "lockstep.db").stat().st_size
    with Server(tmp_path) as server:
        run = server.run(baseline=chain(1000), candidate=chain(1000, first="Neg"))
    assert (server.data / "lockstep.db").stat().st_size - before < 400 * run["row_count"]


def release_copy(folder, rows=0):
    """The release's store, with further rows in its first run, and each run's head and rows as it holds them."""
    data = Path(shutil.copytree(RELEASE / "data", folder / "data"))
    sql(
        data,
        "WITH RECURSIVE more (n) AS (SELECT 0 WHERE ?1 UNION ALL SELECT n + 1 FROM more WHERE n + 1 < ?1) "
        "INSERT INTO row_bodies SELECT (1 << 32) + row_count + n, json_set(body, '$.index', row_count + n) "
        "FROM more, runs, row_bodies WHERE seq = 1 AND row_bodies.id = 1 << 32",
        rows,
    )
    sql(data, "UPDATE runs SET row_count = row_count + ? WHERE seq = 1", rows)
    reports = {}
    for seq, name, head in sql(data, "SELECT seq, id, head FROM runs JOIN reports ON run = seq WHERE head NOT NULL"):
        bodies = sql(data, "SELECT body FROM row_bodies WHERE id >> 32 = ? ORDER BY id", seq)
        reports[name] = {**json.loads(head), "rows": [json.loads(body) for (body,) in bodies]}
    return reports


def assert_whole(server, reports):
    token = json.loads((RELEASE / "steps.json").read_text())["tokens"]["admin"]
    assert reports
    for name, report in reports.items():
        served = server.get(f"/v1/runs/{name}", token, format="json").json()
        assert {key: served[key] for key in report} == report
        assert server.pages(f"/v1/runs/{name}/rows", "rows", token=token, limit=5000) == report["rows"]
    lockstep("verify", "--data", server.data, status=0)


def test_only_the_server_migrates_and_every_report_stays_whole(tmp_path):
    reports, data = release_copy(tmp_path), tmp_path / "data"
    for command in (["token", "create"], ["token", "list"], ["backup", tmp_path / "copy"], ["verify"]):
        lockstep(*command, "--data", data, status=0)
    assert sql(data, "PRAGMA user_version") == sql(tmp_path / "copy", "PRAGMA user_version") == [(1,)]
    with Server(tmp_path) as server:
        assert_whole(server, reports)


def test_a_kill_during_a_migration_loses_nothing(tmp_path):
    reports, server = release_copy(tmp_path, rows=20_000), Server(tmp_path)
    log, versions = server.data / "lockstep.db-wal", []
    for moment in (lambda: True, lambda: log.exists() and log.stat().st_size):
        with subprocess.Popen(list(map(str, server.command)), stderr=subprocess.PIPE) as process:
            assert b"migrating" in process.stderr.readline()
            until(moment)
            process.kill()
        versions += sql(server.data, "PRAGMA user_version")
    assert versions[0] == (1,), "the kill came too late to test anything"
    with server:
        assert_whole(server, reports)
