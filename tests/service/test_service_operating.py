"""What an operator relies on: limits, retention, backups, stopping, logs and metrics."""

import json
import os
import resource
import shutil
import signal
import socket
import sqlite3
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pytest
from onnx import helper

from service import Server, endless, parts, problem, scaler, sha256, until
from support import lockstep, make_model, refusal
from trials import GONE, ask, connect

PAIR = {"baseline": scaler(), "candidate": scaler(3)}


def stored(server, content):
    return bool(list(server.data.glob(f"blobs/*/{sha256(content)}")))


def test_upload_and_queue_limits(tmp_path):
    with Server(tmp_path, "--max-upload", "100K", "--workers", 1, env={"LOCKSTEP_MAX_QUEUE": "1"}) as server:
        assert "102400" in problem(server.post(baseline=bytes(3 << 20), candidate=b""), 413)
        chunks = (bytes(4096) for _ in range(100))
        problem(server.request("PUT", f"/v1/blobs/{sha256(b'')}", data=chunks), 413)
        assert not list((server.data / "tmp").iterdir())
        running, key = server.start_endless(), {"Idempotency-Key": "k"}
        queued = server.submit(headers=key, **PAIR)
        full = server.post(**PAIR)
        assert "limit of 1" in problem(full, 429) and int(full.headers["Retry-After"]) > 0
        assert server.submit(headers=key, **PAIR) == queued
        server.request("POST", f"{running}/cancel")
        assert server.get(queued, wait=60).json()["state"] == "done"


def test_uploads_leave_the_reserve_free(tmp_path):
    with Server(tmp_path, "--min-free", 2 * shutil.disk_usage(tmp_path).total) as server:
        assert "too full" in problem(server.post(**PAIR), 507)
        assert server.get("/v1/runs").json()["runs"] == []


def test_a_connection_too_many_is_closed(tmp_path):
    with Server(tmp_path, "--max-connections", 1) as server:
        assert server.get("/healthz").ok
        with closing(connect(server)) as further, pytest.raises(GONE):
            ask(further, "GET", "/healthz")
        assert server.get("/healthz").ok


def test_only_so_many_downloads_wait_for_a_worker(tmp_path):
    with Server(tmp_path, "--workers", 1) as server, ExitStack() as clients:
        path = f"/v1/runs/{server.run(**PAIR)['id']}/rows/0/tensor"
        server.start_endless()
        waiting = [clients.enter_context(closing(connect(server))) for _ in range(65)]
        for connection in waiting:
            connection.request("GET", path)
        (refused,) = until(lambda: [event for event in server.events("request") if event["path"] == path])
        assert refused["status"] == 429 and "64 downloads" in refused["detail"]


def test_a_run_says_which_limit_it_met(tmp_path):
    nodes = [helper.make_node("ConstantOfShape", ["shape"], ["y"])]
    large = make_model(nodes, {}, ["y"], {"shape": np.array([1 << 15, 1 << 15])}).SerializeToString()
    with Server(tmp_path, "--memory-limit", "64M", "--time-limit", 0.3) as server:
        assert "memory limit of 64 MiB" in server.run(kind="trace", model=large, **{"memory-limit": 0})["summary"]
        assert "memory limit of 8 MiB" in server.run(kind="trace", model=large, **{"memory-limit": "8M"})["summary"]
        assert "time limit" in server.run(**endless())["summary"]


def test_the_limit_on_scratch_files(tmp_path):
    """The run's report fits, but not its tensor of 4 MiB, nor two files that each would."""
    nodes = [helper.make_node("ConstantOfShape", ["shape"], ["y"])]
    model = make_model(nodes, {}, ["y"], {"shape": np.array([1 << 20])}).SerializeToString()
    with Server(tmp_path, "--max-scratch", "1M") as server:
        run = server.run(kind="trace", model=model)
        tensor = server.get(f"/v1/runs/{run['id']}/rows/{run['row_count'] - 1}/tensor")
        assert "1048576 bytes of scratch" in problem(tensor, 422)
        until(lambda: not list((server.data / "jobs").iterdir()))

        path = server.start_endless()
        assert resource.prlimit(*server.workers(), resource.RLIMIT_FSIZE)[1] == (1 << 20) + 1
        (out,) = server.data.glob("jobs/*/out")
        (out / "within").mkdir()
        for name in ("one", "within/other"):
            (out / name).write_bytes(bytes(600_000))
        assert "--max-scratch" in server.get(path, wait=60).json()["summary"]
        until(lambda: not server.workers() and not list((server.data / "jobs").iterdir()))


def test_a_worker_is_confined(server):
    path = server.start_endless(**{"memory-limit": "64M"})
    (worker,) = server.workers()
    status = Path(f"/proc/{worker}/status").read_text()
    held = [os.readlink(fd) for fd in Path(f"/proc/{worker}/fd").iterdir()]
    data_limit = resource.prlimit(worker, resource.RLIMIT_DATA)[1]
    sanitized = "san.so" in Path(f"/proc/{worker}/maps").read_text()
    server.request("POST", f"{path}/cancel")
    assert sanitized or data_limit == (80 + 256 + 160) << 20
    assert "NoNewPrivs:\t1" in status and "Seccomp:\t2" in status
    assert all(name == "/dev/null" or name.startswith("pipe:") or "/jobs/" in name for name in held), held


def test_a_worker_reads_and_writes_only_its_jobs_files(server, tmp_path):
    if not server.events("listening")[0]["landlock"]:
        pytest.skip("this kernel has no Landlock")
    job = tmp_path / "job"
    (job / "out").mkdir(parents=True)
    for folder in (job, tmp_path):
        (folder / "m.onnx").write_bytes(scaler())

    def summary(model, save):
        (job / "job.json").write_text(json.dumps({"kind": "trace", "options": [["model", model], ["save", save]]}))
        lockstep("worker", job, status=0)
        return json.loads((job / "out" / "head.json").read_text())["summary"]

    assert "denied" not in summary("m.onnx", "out/y.npz") and (job / "out" / "y.npz").exists()
    assert "Permission denied" in summary("../m.onnx", "out/y.npz")
    assert "Permission denied" in summary("m.onnx", "../y.npz")
    assert "Permission denied" in summary("m.onnx", "m.onnx")


def test_age_spares_baselines_and_runs_in_progress(tmp_path):
    with Server(tmp_path, "--max-age", 0.3, "--grace", 0.3) as server:
        server.request("PUT", "/v1/baselines/main", files=parts(baseline=scaler()))
        running, old = server.start_endless(), server.submit(**PAIR)
        until(lambda: server.get(old).status_code == 404 and not stored(server, scaler(3)))
        assert server.get(running).json()["state"] == "running" and stored(server, endless()["model"])
        assert server.run(candidate=scaler(), **{"baseline-name": "main"})["passed"]


def test_the_quota_removes_the_oldest_runs(tmp_path):
    models = [scaler(factor, padding=100_000) for factor in range(5)]
    with Server(tmp_path) as server:
        runs = [server.run(kind="trace", model=model)["id"] for model in models]
    with Server(tmp_path, "--quota", "250K", "--grace", 0) as server:
        until(lambda: server.events("swept"))
        assert [run["id"] for run in server.get("/v1/runs").json()["runs"]] == [runs[4], runs[3]]
        assert [stored(server, model) for model in models] == [False, False, False, True, True]

        server.request("PUT", "/v1/baselines/big", files=parts(baseline=bytes(300_000)))
        until(lambda: server.post(kind="nothing").status_code == 507)
        assert len(server.get("/v1/runs").json()["runs"]) == 2, "removing them could not have helped"
        server.request("DELETE", "/v1/baselines/big")
        until(lambda: server.post(**PAIR).status_code == 202)


def test_a_backup_made_during_writes_restores(tmp_path):
    (tmp_path / "restored").mkdir()
    with Server(tmp_path, "--grace", 0) as server, ThreadPoolExecutor() as pool:
        token, done = server.make_token("admin"), threading.Event()
        kept = server.run(token=token, **PAIR)

        def churn():
            for factor in range(10, 10**6):
                server.request("DELETE", server.submit(token=token, kind="trace", model=scaler(factor)), token)
                if done.is_set():
                    return

        churning = pool.submit(churn)
        lockstep("backup", tmp_path / "restored" / "data", "--data", server.data, status=0)
        done.set()
        churning.result()
        assert "not empty" in refusal("backup", tmp_path / "restored", "--data", server.data)
    shutil.rmtree(server.data)
    with Server(tmp_path / "restored") as restored:
        assert restored.get(f"/v1/runs/{kept['id']}", token, format="json").json() == kept
        assert restored.get(f"/v1/runs/{kept['id']}/culprits/0/reproducer", token).status_code == 200
        for run in restored.get("/v1/runs", token).json()["runs"]:
            assert restored.get(f"/v1/runs/{run['id']}", token, wait=60).json()["state"] in ("done", "cancelled")
        problem(restored.get("/v1/runs"), 401)


def test_a_backup_leaves_a_file_of_its_name_alone(server, tmp_path):
    file = tmp_path / "notes"
    file.touch(0o640)
    mode = file.stat().st_mode
    assert "Not a directory" in refusal("backup", file, "--data", server.data)
    assert file.stat().st_mode == mode


def test_a_newer_database_is_refused_untouched(tmp_path):
    with Server(tmp_path) as server:
        assert "another Lockstep" in refusal("serve", "--listen", "127.0.0.1:0", "--data", server.data)
    database = server.data / "lockstep.db"
    with closing(sqlite3.connect(database)) as connection:
        connection.execute("PRAGMA user_version = 999")
    (server.data / "tmp" / "theirs").touch()
    before = database.read_bytes()
    for command in (["serve", "--listen", "127.0.0.1:0"], ["token", "create"], ["backup", tmp_path / "copy"]):
        assert "newer" in refusal(*command, "--data", server.data)
    assert database.read_bytes() == before and (server.data / "tmp" / "theirs").exists()


def test_someones_own_folder_is_not_cleared_out(tmp_path):
    (tmp_path / "tmp").mkdir()
    assert "no database" in refusal("serve", "--listen", "127.0.0.1:0", "--data", tmp_path)


@pytest.mark.parametrize(
    "flag",
    [
        "--workers=0",
        "--quota=lots",
        "--grace=1y",
        "--listen=8080",
        "--colour",
        "--data",
        "--public-url=example.org",
        "--public-url=http://a/<b>",
    ],
)
def test_bad_settings_are_named(tmp_path, flag):
    assert flag.split("=")[0].lstrip("-") in refusal("serve", "--listen", "127.0.0.1:0", flag, cwd=tmp_path)


def test_sigterm_lets_a_run_end_and_keeps_the_queue(tmp_path):
    with ThreadPoolExecutor() as pool, Server(tmp_path, "--workers", 1) as server:
        running = server.start_endless()
        queued = server.submit(**PAIR)
        server.process.terminate()
        until(lambda: server.events("draining"))
        waiting = pool.submit(server.get, f"{queued}/gate")
        problem(server.post(**PAIR), 503)
        problem(server.get("/healthz"), 503)
        assert server.get(running, wait=0.3).json()["state"] == "running"
        server.request("POST", f"{running}/cancel")
        assert "stopping" in problem(waiting.result(), 503)
        assert server.process.wait(60) == 0
        server.restart()
        assert server.get(queued, wait=60).json()["state"] == "done"


def test_a_run_that_outlasts_the_drain_starts_again(tmp_path):
    with Server(tmp_path, "--drain-time", 0) as server:
        path = server.start_endless()
        server.process.terminate()
        server.restart()
        until(lambda: server.get(path).json()["state"] == "running")


def test_a_silent_client_is_dropped_but_a_waiting_one_is_not(tmp_path):
    with Server(tmp_path, "--idle-timeout", 1) as server:
        with socket.create_connection(("127.0.0.1", urlsplit(server.url).port), timeout=30) as silent:
            silent.sendall(
                f"PUT /v1/blobs/{'0' * 64} HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n1".encode()
            )
            path = server.start_endless()
            (worker,) = server.workers()
            os.kill(worker, signal.SIGSTOP)
            assert server.get(path, wait=2.2).json()["state"] == "running"
            assert silent.recv(1) == b""
        until(lambda: not list((server.data / "tmp").iterdir()))


def test_a_launcher_gets_the_job_and_its_limits(tmp_path):
    launcher = tmp_path / "launch"
    launcher.write_text(f'#!/bin/sh\necho "$1" >{tmp_path}/asked\nshift\n"$@"\n')
    launcher.chmod(0o755)
    flags = ["--memory-limit", "1G", "--worker-launcher", f"{launcher} $JOB_THREADS,$JOB_MEMORY_MB,$JOB_MINUTES"]
    with Server(tmp_path, *flags) as server:
        assert server.run(**PAIR)["verdict"] == "different"
        assert (tmp_path / "asked").read_text() == "1,1536,64\n"
        server.request("POST", f"{server.start_endless()}/cancel")
        until(lambda: not server.workers())
        launcher.write_text("#!/bin/sh\necho no such partition >&2\nexit 1\n")
        assert "no such partition" in server.run(**PAIR)["summary"]


def test_logs_and_metrics(tmp_path):
    with Server(tmp_path) as server:
        run = server.run(**PAIR)
        server.get('/odd"path%0A%FF%C2%9B%E2%80%AE')
        until(lambda: len(server.events("request")) == 2)
        metrics = server.get("/metrics").text
    assert all({"time", "level", "event"} <= set(json.loads(line)) for line in server.log_file.open())
    assert server.events("run_ended")[0]["run"] == run["id"]
    assert not {"\x9b", "\u202e"} & set(server.log_file.read_text())
    assert 'lockstep_runs_ended_total{state="done"} 1\n' in metrics
    assert 'lockstep_http_requests_total{operation="createRun",status="201"} 1\n' in metrics
    if not shutil.which("promtool"):
        pytest.skip("promtool, from Debian's prometheus, is not installed")
    subprocess.run(["promtool", "check", "metrics"], input=metrics, text=True, check=True)


def group_of(controller):
    """This process's cgroup for a controller of version 1, or for "" that of version 2."""
    memberships = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    return next((path for _, names, path in memberships if controller in names.split(",")), None)


@pytest.mark.parametrize(
    ("controllers", "files"),
    [
        ([""], {"cpu.max": "50000 100000", "memory.max": 1000 << 20}),
        (
            ["cpu", "memory"],
            {
                "cpu/cpu.cfs_quota_us": 50000,
                "cpu/cpu.cfs_period_us": 100000,
                "memory/memory.limit_in_bytes": 1000 << 20,
            },
        ),
    ],
    ids=["version 2", "version 1"],
)
def test_the_defaults_keep_to_the_limits_of_a_cgroup_above(tmp_path, controllers, files):
    """The limits are in a made-up tree, which only this server sees in place of /sys/fs/cgroup."""
    if None in map(group_of, controllers):
        pytest.skip("this kernel does not use that version of cgroups")
    tree = tmp_path / "groups"
    for controller in controllers:
        (tree / controller / group_of(controller).lstrip("/")).mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (tree / name).write_text(f"{content}\n")
    contained = ["unshare", "-rm", "sh", "-c", 'mount --bind "$0" /sys/fs/cgroup && exec "$@"', tree]
    if subprocess.run([*contained, "true"], capture_output=True, check=False).returncode:
        pytest.skip("this user cannot mount in a namespace of its own")
    with Server(tmp_path, prefix=contained, threads=None) as server:
        (started,) = server.events("listening")
    assert (started["threads"], started["memory_limit"]) == (1, 400 << 20)
