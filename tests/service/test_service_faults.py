"""Quick forms of the tests that try to break the daemon. tests/slow/test_service_trials.py has the long ones."""

import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from service import Server, problem, scaler, sha256, until
from trials import kill_trial, load_trial, processes_within

PAIR = {"baseline": scaler(), "candidate": scaler(3)}


def test_killing_the_daemon_loses_nothing(tmp_path):
    assert kill_trial(tmp_path, kills=4)["done"] > 0


def test_a_crowd_loses_nothing(tmp_path):
    assert load_trial(tmp_path, clients=20, seconds=2)["runs"] > 0


@pytest.mark.parametrize(
    ("fate", "words"),
    [(signal.SIGABRT, "crashed (Aborted)"), (signal.SIGKILL, "out of memory"), (signal.SIGSTOP, "time limit of 1 s")],
)
def test_a_worker_takes_only_its_own_run_with_it(server, fate, words):
    path = server.start_endless(**{"time-limit": 1 if fate == signal.SIGSTOP else 60})
    os.kill(*server.workers(), fate)
    assert server.run(**PAIR)["state"] == "done"
    run = server.get(path, wait=60).json()
    assert run["state"] == "failed" and words in run["summary"]
    until(lambda: not server.workers() and not list((server.data / "jobs").iterdir()))


def test_a_run_that_the_daemon_dies_with_leaves_no_worker_and_is_not_tried_for_ever(tmp_path):
    with Server(tmp_path) as server:
        path = server.start_endless()
        assert processes_within(server.data)
        for _ in range(10):
            until(lambda: server.get(path).json()["state"] == "running")
            server.kill()
            until(lambda: not processes_within(server.data), 20)  # its worker had minutes to go
            server.restart()
        assert "not tried again" in server.get(path).json()["summary"]


def test_a_full_disk_gives_507_and_recovers(tmp_path):
    (tmp_path / "data").mkdir()
    small_disk = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=8m tmpfs "$0" && exec "$@"', tmp_path / "data"]
    if subprocess.run([*small_disk, "true"], capture_output=True, check=False).returncode:
        pytest.skip("this user cannot mount a tmpfs in a namespace of its own")
    with Server(tmp_path, "--min-free", 0, prefix=small_disk) as server:
        data = Path(f"/proc/{server.process.pid}/root") / server.data.relative_to("/")
        before = server.run(**PAIR)
        problem(server.post(baseline=bytes(9 << 20), candidate=b""), 507)
        problem(server.request("PUT", f"/v1/blobs/{sha256(b'')}", data=(bytes(1 << 20) for _ in range(9))), 507)
        running = server.start_endless(**{"time-limit": 1})
        with suppress(OSError), (data / "filler").open("wb", buffering=0) as filler:
            while True:
                filler.write(bytes(4096))
        assert "disk" in problem(server.post(**PAIR), 507)
        assert server.get(f"/v1/runs/{before['id']}", format="json").json() == before
        until(lambda: server.events("run_not_stored") or server.get(running).json()["state"] == "failed")
        (data / "filler").unlink()
        assert server.get(running, wait=60).json()["state"] == "failed"
        assert server.run(**PAIR)["rows"] == before["rows"]
        assert not list((data / "tmp").iterdir())
