"""Trials of the daemon, at any size. Each asserts that nothing is lost, and returns its figures."""

import http.client
import itertools
import json
import random
import re
import socket
import sqlite3
import subprocess
import sys
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from datetime import datetime
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from urllib3 import encode_multipart_formdata

from service import Server, chain, parts, scaler, sha256, until
from support import MODELS, lockstep

RESNET = {
    "baseline": MODELS / "resnet" / "base.onnx",
    "candidate": MODELS / "resnet" / "optimised.onnx",
    "inputs": MODELS / "resnet" / "inputs.npz",
}
GONE = (OSError, http.client.HTTPException)


def connect(server):
    return http.client.HTTPConnection("127.0.0.1", urlsplit(server.url).port, timeout=600)


def ask(connection, method, path, form=None, **headers):
    """The status and the JSON. Plain http.client, since the clients must cost less than the server."""
    body, media_type = form or (None, "text/plain")
    connection.request(method, path, body, {"Content-Type": media_type, **headers})
    response = connection.getresponse()
    return response.status, json.loads(response.read() or "null")


def form_of(**fields):
    return encode_multipart_formdata(parts(**fields))


def processes_within(folder):
    found = []
    for place in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            found += [place.parent.name] if f"{folder}/jobs/".encode() in place.read_bytes() else []
    return found


def assert_sound(data):
    """Of the folder of a daemon that has stopped."""
    with closing(sqlite3.connect(data / "lockstep.db")) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        assert database.execute("PRAGMA foreign_key_check").fetchall() == []
        counts = ["total(row_count) FROM runs", "count(*) FROM row_keys WHERE id >> 32 NOT IN discarded"]
        assert len({database.execute(f"SELECT {count}").fetchone() for count in counts}) == 1
        known = {digest for (digest,) in database.execute("SELECT sha256 FROM blobs")}
    lockstep("verify", "--data", data, status=0)
    files = list(data.glob("blobs/*/*"))
    assert {file.name for file in files} == known
    assert all(sha256(file.read_bytes()) == file.name for file in files)
    assert [*data.glob("tmp/*"), *data.glob("jobs/*")] == []
    assert processes_within(data) == []


def kill_trial(folder, kills, seed=0):
    with Server(folder, "--grace", 0) as server:
        return kill_repeatedly(server, kills, seed)


def kill_repeatedly(server, kills, seed):
    """SIGKILL at random moments, while clients upload, wait and delete, and unused blobs are swept."""
    expected = {"small": server.run(baseline=scaler(), candidate=scaler(3)), "large": server.run(**RESNET)}
    accepted, deleted, endings, over = {}, set(), Counter(), threading.Event()

    def insist(*request, **headers):
        def attempt():
            with suppress(*GONE), closing(connect(server)) as connection:
                return ask(connection, *request, **headers)

        return until(attempt)

    def client(number):
        chance = random.Random(seed * 100 + number)
        for turn in itertools.count():
            key, size = f"{number}-{turn}", chance.choice(["small", "small", "large"])
            pair = {"baseline": scaler(), "candidate": scaler(3, padding=chance.randrange(2_000_000))}
            form = form_of(commit=key, branch=size, project="trial", **(pair if size == "small" else RESNET))
            status, run = insist("POST", "/v1/runs", form, **{"Idempotency-Key": key})
            assert status == 202, run
            accepted[key] = run["id"]
            if chance.random() < 0.7:
                insist("GET", f"/v1/runs/{run['id']}?wait=60")
            if turn and chance.random() < 0.5:
                assert insist("DELETE", f"/v1/runs/{run['id']}")[0] in (204, 404)
                deleted.add(key)
            if over.is_set():
                return

    moments = random.Random(seed)
    with ThreadPoolExecutor() as pool:
        clients = [pool.submit(client, number) for number in range(3)]
        for _ in range(kills):
            time.sleep(moments.uniform(0, 0.4))
            server.kill()
            endings.update(event["run"] for event in server.events("run_ended"))
            server.start()
        over.set()
    for finished in clients:
        finished.result()

    runs = server.pages("/v1/runs", "runs", project="trial")
    assert sorted((run["commit"], run["id"]) for run in runs) == sorted(
        item for item in accepted.items() if item[0] not in deleted
    )
    states = Counter()
    for listed in runs:
        run = server.get(f"/v1/runs/{listed['id']}", wait=120, format="json").json()
        states[run["state"]] += 1
        if run["state"] == "done":
            assert run["rows"] == expected[run["branch"]]["rows"]
        else:
            assert "not tried again" in run["summary"] and run["rows"] == []
    server.stop()
    endings.update(event["run"] for event in server.events("run_ended"))
    assert max(endings.values()) == 1
    until(lambda: not processes_within(server.data), 5)
    assert_sound(server.data)
    return {"kills": kills, "accepted": len(accepted), "deleted": len(deleted), **states}


def footprint(server):
    """The daemon's own memory in MB, which leaves out mapped files, and its open descriptors."""
    process = Path(f"/proc/{server.process.pid}")
    memory = int(re.search(r"RssAnon:\s+(\d+)", (process / "status").read_text())[1])
    return round(memory / 1000, 1), len(list((process / "fd").iterdir()))


class Crowd:
    """Each public method is one turn of one kind of client."""

    def __init__(self, server):
        self.server, self.large = server, form_of(project="load", **RESNET)
        self.accepted, self.reads = [server.run(project="load", **RESNET)["id"]], []

    def _post(self, connection, form, query=""):
        status, run = ask(connection, "POST", f"/v1/runs{query}", form)
        assert status in (201, 202, 429), run
        if status != 429:
            self.accepted.append(run["id"])

    def _small(self, chance):
        return form_of(project="load", baseline=scaler(), candidate=scaler(3, padding=chance.randrange(200_000)))

    def upload(self, connection, chance):
        self._post(connection, self._small(chance))
        time.sleep(chance.uniform(0, 1))
        assert ask(connection, "GET", f"/v1/runs/{self.accepted[-1]}/gate")[0] in (200, 422)

    def wait(self, connection, _):
        self._post(connection, self.large, "?wait=300")

    def query(self, connection, chance):
        run = f"/v1/runs/{chance.choice(self.accepted)}"
        path = chance.choice(
            [run, f"{run}/rows?sort=error", "/v1/runs?verdict=close", "/v1/trend?project=load&output=y"]
        )
        started = time.perf_counter()
        connection.request("GET", path)
        response = connection.getresponse()
        response.read()
        self.reads.append(time.perf_counter() - started)
        assert response.status == 200
        time.sleep(chance.uniform(0, 1))

    def dawdle(self, connection, chance):
        def pieces(body):
            for start in range(0, len(body), 10_000):
                time.sleep(0.05)
                yield body[start : start + 10_000]

        body, media_type = self._small(chance)
        self._post(connection, (pieces(body), media_type))

    def vanish(self, connection, chance):
        body, media_type = self._small(chance)
        head = f"HTTP/1.1\r\nHost: localhost\r\nContent-Type: {media_type}\r\n"
        upload = f"POST /v1/runs {head}Content-Length: {len(body)}\r\n\r\n".encode() + body[: len(body) // 2]
        wait = f"GET /v1/runs/{self.accepted[-1]}/gate {head}\r\n".encode()
        with socket.create_connection((connection.host, connection.port)) as raw:
            raw.sendall(chance.choice([upload, wait, upload[:20]]))
            time.sleep(chance.uniform(0, 1))


def percentiles(seconds):
    return {f"p{p}": round(sorted(seconds)[len(seconds) * p // 100] * 1000, 1) for p in (50, 99)}


def load_trial(folder, clients, seconds):
    """Of ten clients, five query, two upload, one waits for a larger run, one is slow and one vanishes."""
    with Server(folder) as server:
        crowd = Crowd(server)
        habits = [crowd.query] * 5 + [crowd.upload] * 2 + [crowd.wait, crowd.dawdle, crowd.vanish]
        deadline, samples = time.monotonic() + seconds, []

        def client(number):
            chance = random.Random(number)
            time.sleep(chance.uniform(0, 1))
            with closing(connect(server)) as connection:
                while time.monotonic() < deadline:
                    habits[number % len(habits)](connection, chance)

        idle = footprint(server)
        with ThreadPoolExecutor(clients) as pool:
            turns = [pool.submit(client, number) for number in range(clients)]
            for _ in range(10):
                time.sleep(seconds / 10)
                samples.append(footprint(server))
        for finished in turns:
            finished.result()
        for state in ("queued", "running"):
            until(lambda state=state: not server.get("/v1/runs", state=state).json()["runs"], 600)
        runs = server.pages("/v1/runs", "runs", limit=1000)
        assert sorted(run["id"] for run in runs) == sorted(crowd.accepted)
        assert all(run["state"] == "done" and run["row_count"] for run in runs)
        # Each of the 16 readers opens the database's log at its first use.
        until(lambda: footprint(server)[1] <= idle[1] + 16)
        after = footprint(server)
    assert_sound(server.data)
    asked = [event for event in server.events("request") if event["method"] == "GET"]
    logged = [event["seconds"] for event in asked if not event["path"].endswith("/gate")]
    return {
        "runs": len(runs),
        "reads": len(crowd.reads),
        "read_ms_at_the_client": percentiles(crowd.reads),
        "read_ms_in_the_log": percentiles(logged),
        "megabytes_and_descriptors": {"idle": idle, "each_tenth": samples, "after": after},
    }


class Team:
    """Each public method is one turn of one client. The project "flood" always has a backlog."""

    def __init__(self, server, rows):
        self.server, self.reads, self.waits, self.made = server, [], defaultdict(list), Counter()
        self.forms = {
            "small": form_of(project="small", baseline=scaler(), candidate=scaler(3)),
            "medium": form_of(project="medium", **RESNET),
            "large": form_of(project="large", baseline=chain(rows), candidate=chain(rows, "Neg")),
            "einsum": form_of(project="einsum", kind="einsum", equation="ab,bc->ac", shape=16),
            "flood": form_of(project="flood", **RESNET),
        }
        with closing(connect(server)) as connection:
            self.medium, self.large = (self._finish(connection, self._post(connection, p)) for p in ("medium", "large"))

    def _post(self, connection, project):
        status, run = ask(connection, "POST", "/v1/runs", self.forms[project])
        assert status == 202, run
        return f"/v1/runs/{run['id']}"

    def _finish(self, connection, path):
        run = ask(connection, "GET", f"{path}?wait=600")[1]
        assert run["state"] == "done", run["summary"]
        created, started = (datetime.fromisoformat(run[key]) for key in ("created_at", "started_at"))
        self.waits[run["project"]].append((started - created).total_seconds())
        return path

    def _fetch(self, connection, path, kind):
        connection.request("GET", path)
        response = connection.getresponse()
        assert response.status == 200, response.read()
        while response.read(1 << 20):
            pass
        self.made[kind] += 1

    def submit(self, project, connection, chance):
        paths = [self._post(connection, project) for _ in range(50 if project == "flood" else 1)]
        for path in paths:
            assert ask(connection, "DELETE", self._finish(connection, path))[0] == 204
        time.sleep(chance.uniform(0, 2))

    def render(self, connection, chance):
        self._fetch(connection, f"{self.large}?format={chance.choice(['csv', 'json', 'html', 'markdown'])}", "renders")
        time.sleep(chance.uniform(0, 4))

    def download(self, connection, _):
        self._fetch(connection, f"{self.medium}/rows/9/tensor?side=baseline", "downloads")

    def read(self, connection, chance):
        of_runs = [self.medium, f"{self.large}/rows?sort=error", f"{self.large}/rows?from=99", f"{self.medium}/changes"]
        others = ["/healthz", "/v1/runs", "/v1/culprits", "/v1/trend?project=large&output=y"]
        started = time.perf_counter()
        self._fetch(connection, chance.choice(of_runs + others), "reads")
        self.reads.append(time.perf_counter() - started)
        time.sleep(chance.uniform(0, 0.4))


def team_trial(folder, seconds, rows):
    """Five projects submit and delete runs, four clients render a large one, two download and eight read."""
    with Server(folder, "--grace", 5) as server:
        team = Team(server, rows)
        habits = [partial(team.submit, project) for project in team.forms]
        habits += [team.render] * 4 + [team.download] * 2 + [team.read] * 8
        deadline, samples = time.monotonic() + seconds, []

        def client(number):
            chance = random.Random(number)
            with closing(connect(server)) as connection:
                while time.monotonic() < deadline:
                    habits[number](connection, chance)

        with ThreadPoolExecutor(len(habits)) as pool:
            turns = [pool.submit(client, number) for number in range(len(habits))]
            for _ in range(10):
                time.sleep(seconds / 10)
                samples.append(footprint(server)[0])
        for finished in turns:
            finished.result()
        peak = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[1]
    assert_sound(server.data)
    return {
        **team.made,
        "read_ms": percentiles(team.reads),
        "runs_and_longest_wait": {project: (len(waits), max(waits)) for project, waits in team.waits.items()},
        "megabytes": samples,
        "peak_megabytes": int(peak) // 1000,
    }


def schema_trial(server, folder, *options, aimed=True):
    """Runs schemathesis. If `aimed`, paths name what is stored, so that successes are checked too."""
    run = server.run(baseline=scaler(), candidate=scaler(3))
    server.request("PUT", "/v1/baselines/main", files=parts(baseline=scaler()))
    known = {"path.id": run["id"], "path.n": 0, "path.index": 1, "path.name": "main", "query.output": "y"}
    known |= {"query.cursor": "0", "query.since": "0", "query.mark": "~", "query.project": ""}
    settings = [f"{json.dumps(name)} = {json.dumps(value)}" for name, value in known.items() if aimed]
    (folder / "schemathesis.toml").write_text("\n".join(["[parameters]", *settings]))
    # A schema cannot say which forms make a whole run, so a refusal of one that fits it is no fault.
    checks = ["--checks", "all", "--exclude-checks", "positive_data_acceptance", "--suppress-health-check", "all"]
    command = [Path(sys.executable).parent / "schemathesis", "run", f"{server.url}/openapi.json", "--seed", "1"]
    done = subprocess.run([*command, *checks, *options], capture_output=True, text=True, cwd=folder, check=False)
    assert done.returncode == 0, done.stdout[-12000:] + done.stderr
    return re.search(r"\d+ generated.*", done.stdout)[0]
