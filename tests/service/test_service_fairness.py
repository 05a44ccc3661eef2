"""No client, project or report crowds out the rest."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from service import Server, chain, problem, scaler, server_whose_workers_report, until
from support import lockstep

PAIR = {"baseline": scaler(), "candidate": scaler(3)}


def test_projects_take_turns(tmp_path):
    with Server(tmp_path, "--workers", 1) as server:
        busy = server.start_endless(project="a")
        paths = [server.submit(project=project, **PAIR) for project in "aaabbc"]
        server.request("POST", f"{busy}/cancel")
        for path in paths:
            server.get(path, wait=60)
        until(lambda: len(server.events("run_ended")) == 7)
        ended = [paths.index(f"/v1/runs/{event['run']}") for event in server.events("run_ended")[1:]]
    assert ended == [3, 5, 0, 4, 1, 2]


def test_a_full_queue_still_takes_one_run_of_another_project(tmp_path):
    with Server(tmp_path, "--workers", 1, "--max-queue", 2) as server:
        server.start_endless()
        answers = [server.post(project=project, **PAIR).status_code for project in "aaabbcd"]
    assert answers == [202, 202, 429, 202, 429, 202, 429]


def test_downloads_do_not_starve_runs(tmp_path):
    with Server(tmp_path, "--workers", 1) as server, ThreadPoolExecutor(4) as pool:
        path, over = f"/v1/runs/{server.run(**PAIR)['id']}/rows/0/tensor", threading.Event()

        def download():
            while not over.is_set():
                assert server.get(path).ok

        clients = [pool.submit(download) for _ in range(4)]
        until(lambda: len(server.events("request")) > 5)
        state = server.post("?wait=30", **PAIR).json()["state"]
        over.set()
        assert state == "done" and [client.result() for client in clients]


def test_a_large_report_is_rendered_apart_as_the_command_line_does(server, tmp_path):
    for name, first in (("baseline", "Abs"), ("candidate", "Neg")):
        (tmp_path / f"{name}.onnx").write_bytes(chain(1000, first))
    pair = {name: tmp_path / f"{name}.onnx" for name in PAIR}
    path = f"/v1/runs/{server.run(**pair)['id']}"
    busy = [server.start_endless() for _ in range(2)]
    for name in ("csv", "rows"):
        printed = lockstep("compare", *pair.values(), "--format", name).stdout
        assert server.get(path, format=name).text.splitlines() == printed.splitlines()
    for run in busy:
        server.request("POST", f"{run}/cancel")
    until(lambda: not list((server.data / "jobs").iterdir()))


def test_a_huge_head_does_not_swell_the_daemon(tmp_path):
    """As a tree, this head would take 700 MB."""
    head = b'{"state":"done","summary":"s","outputs":[],"culprits":[],"bulk":[%s{}]}' % (b"{}," * 3_000_000)
    with server_whose_workers_report(tmp_path, head) as server:
        path = server.submit(**PAIR)
        assert server.get(path, wait=60).content.count(b"{},") >= 3_000_000
        assert server.get(path, format="markdown").text.startswith("## Lockstep")
        status = Path(f"/proc/{server.process.pid}/status").read_text()
        if "san.so" not in Path(f"/proc/{server.process.pid}/maps").read_text():
            assert int(re.search(r"VmHWM:\s+(\d+)", status)[1]) < 100_000


@pytest.mark.parametrize(
    ("head", "rows"),
    [
        (b"[]", b""),
        (b'{"state":"queued"}', b""),
        (b'{"state":"done","a":[%s}' % (b"1," * 200_000), b""),
        (b'{"state":"done","outputs":[1]}', b""),
        (b'{"state":"done"}', b"{\n"),
        (b'{"state":"done"}', b"{}"),
    ],
    ids=["no object", "no end", "unclosed", "odd output", "broken row", "cut row"],
)
def test_a_broken_report_fails_its_run(tmp_path, head, rows):
    with server_whose_workers_report(tmp_path, head, rows) as server:
        run = server.run(**PAIR)
        assert (run["state"], run["passed"], run["rows"]) == ("failed", False, [])
        problem(server.get(f"/v1/runs/{run['id']}/gate"), 422)
