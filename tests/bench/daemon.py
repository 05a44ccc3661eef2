"""The daemon's figures. Usage: tests/bench/daemon.py pages|upload|overhead [ARGUMENT...]

pages     filtered pages with 100,000 runs and 10 million rows stored (about 12 GB); optionally a FOLDER to keep them in
upload    the daemon's memory during a 2 GB upload, and the time that other requests take meanwhile
overhead  what a run over HTTP with stored blobs adds to the command line; optionally BASELINE CANDIDATE [INPUTS]
"""

import json
import os
import re
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from service import Server, sha256
from support import BINARY, MODELS
from trials import ask, connect, form_of

BERT = [MODELS / "bert" / name for name in ("base.onnx", "fp16.onnx", "inputs.npz")]
FIELDS = ["baseline", "candidate", "inputs"]
RUNS, LARGE = 100_000, 100_000

# Run 1 is real. It is copied to runs of 99 rows, and to one of 100,000.
MULTIPLY = f"""
PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;
CREATE TEMP TABLE n AS WITH RECURSIVE n(i) AS (SELECT 2 UNION ALL SELECT i + 1 FROM n WHERE i < {RUNS}) SELECT i FROM n;
INSERT INTO runs SELECT i, printf('%024x', i), kind, state, iif(i % 50, 'close', 'different'), i % 50 > 0,
    'project-' || iif(i % 2, 0, i % 40), iif(i % 3, 'main', 'branch-' || (i % 999)), printf('%040x', i / 2),
    created_at + i, started_at, finished_at, 1, iif(i = 2, {LARGE}, 99), size FROM n, runs WHERE seq = 1;
INSERT INTO reports SELECT i, summary, request, '{{}}' FROM n, reports WHERE run = 1;
INSERT INTO labels SELECT i, 'target', 'cpu-' || (i % 4) FROM n;
INSERT INTO outputs SELECT seq, 'logits', runs.project, runs.branch, iif(passed, 'SUCCESS', 'RESULT_DIFFERS'),
    (SELECT metrics FROM outputs) FROM runs WHERE seq > 1;
CREATE TEMP TABLE keys AS SELECT * FROM row_keys;
CREATE TEMP TABLE bodies AS SELECT id & 0xFFFFFFFF AS position, body FROM row_bodies;
CREATE TEMP VIEW copies AS SELECT 2 AS copy, i - 1 AS place, i % (SELECT count(*) FROM keys) AS position FROM n
    UNION ALL SELECT i, position, position FROM n CROSS JOIN (SELECT position FROM keys LIMIT 99) WHERE i > 2;
CREATE INDEX temp.k ON keys (position); CREATE INDEX temp.b ON bodies (position);
INSERT INTO row_bodies SELECT (copy << 32) + place, body FROM copies CROSS JOIN bodies USING (position);
INSERT INTO row_keys SELECT copy, place, mark, error, local_error, baseline_kind, candidate_kind, baseline_op,
    candidate_op, names FROM copies CROSS JOIN keys USING (position);
"""


def timed(action):
    started = time.perf_counter()
    result = action()
    return (time.perf_counter() - started) * 1000, result


def fetch(connection, method, path, form=None):
    """The body as bytes: parsing it is the client's time, not the server's."""
    connection.request(method, path, form and form[0], {"Content-Type": form[1]} if form else {})
    response = connection.getresponse()
    body = response.read()
    assert response.status in (200, 201), body
    return body


def pages(scratch, kept=None):
    server = Server(kept or scratch)
    if not server.data.exists():
        with server:
            server.run(**dict(zip(FIELDS, BERT, strict=True)))
        with closing(sqlite3.connect(server.data / "lockstep.db")) as database:
            database.executescript(MULTIPLY)
            print("runs and rows:", database.execute("SELECT count(*), total(row_count) FROM runs").fetchone())
    of_runs = ["", "project=project-0&verdict=different", "project=project-0&branch=none", "branch=branch-3"]
    of_runs += [f"commit={77:040x}", "state=failed", "since=2999-01-01", "label=target=cpu-1", "cursor=500"]
    of_runs += ["label=target=cpu-1&verdict=identical"]
    of_rows = ["", "op_type=Softmax", "name=nowhere", "min_error=0.001&mark=~", "sort=error", "sort=error&from=50"]
    of_rows += ["sort=error&op_type=Softmax", "sort=error&name=nowhere"]
    paths = [f"/v1/runs?{query}" for query in of_runs] + ["/v1/trend?project=project-0&output=logits&branch=main"]
    paths += [f"/v1/runs/{run:024x}/rows?{query}" for run in (54321, 2) for query in of_rows]
    with server, closing(connect(server)) as connection:
        for path in paths:
            before = processor_ms(server.process.pid)
            times = [timed(lambda path=path: fetch(connection, "GET", path))[0] for _ in range(21)]
            spent = (processor_ms(server.process.pid) - before) / len(times)
            items = len(next(iter(json.loads(fetch(connection, "GET", path)).values())))
            print(f"{statistics.median(times):6.1f} ms median {spent:6.1f} ms processor {items:4} items  {path}")


def upload(folder):
    with (folder / "large.onnx").open("wb") as file:
        file.truncate(2 << 30)
    with Server(folder) as server, closing(connect(server)) as connection:
        command = ["curl", "-fsS", "-o/dev/null", "-Fkind=trace", "-Fmodel=@large.onnx", f"{server.url}/v1/runs"]
        started, times = time.perf_counter(), []
        with subprocess.Popen(command, cwd=folder) as curl:
            while curl.poll() is None:
                times.append(timed(lambda: ask(connection, "GET", "/v1/runs"))[0])
                time.sleep(0.02)
        assert curl.returncode == 0
        peak = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[1]
    print(
        f"2 GiB in {time.perf_counter() - started:.1f} s; the daemon's peak resident memory: {int(peak) / 1000:.1f} MB"
    )
    print(f"{len(times)} reads meanwhile: median {statistics.median(times):.1f} ms, longest {max(times):.1f} ms")


def processor_ms(pid):
    """Of a process and the children that it has waited for."""
    ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:15]
    return sum(map(int, ticks)) * 1000 / os.sysconf("SC_CLK_TCK")


def overhead(folder, *given):
    files = dict(zip(FIELDS, map(Path, given or BERT), strict=False))
    command = [BINARY, "compare", "--threads=1", "--format=json", *(f"--{name}={file}" for name, file in files.items())]
    with Server(folder) as server, closing(connect(server)) as connection:
        rows = server.run(**files)["row_count"]
        form = form_of(**{name: f"sha256:{sha256(file.read_bytes())}" for name, file in files.items()})
        local, served, before = [], [], (os.times(), processor_ms(server.process.pid))
        for _ in range(21):
            local.append(timed(lambda: subprocess.run(command, stdout=subprocess.DEVNULL, check=False))[0])
            served.append(timed(lambda: fetch(connection, "POST", "/v1/runs?wait=600", form))[0])
        spent = (sum(os.times()[2:4]) - sum(before[0][2:4])) * 1000, processor_ms(server.process.pid) - before[1]
    print(f"{rows} rows, mean processor time: command line {spent[0] / 21:.1f} ms, HTTP {spent[1] / 21:.1f} ms")
    for name, pick in (("median", statistics.median), ("least", min)):
        print(f"{rows} rows, {name}: command line {pick(local):.1f} ms, HTTP {pick(served):.1f} ms")


if __name__ == "__main__":
    benchmarks = {"pages": pages, "upload": upload, "overhead": overhead}
    if len(sys.argv) < 2 or sys.argv[1] not in benchmarks:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        benchmarks[sys.argv[1]](Path(scratch), *sys.argv[2:])
