"""The daemon's figures. Usage: tests/bench/daemon.py pages|upload [FOLDER]

pages   filtered pages with 100,000 runs and 10 million rows stored (about 2 GB), kept in FOLDER if it is given
upload  the daemon's memory during a 2 GB upload, and the time that other requests take meanwhile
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

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "support"))

from service import Server
from support import MODELS
from trials import ask, connect

BERT = {"baseline": "base.onnx", "candidate": "fp16.onnx", "inputs": "inputs.npz"}
RUNS, LARGE, PIECE = 100_000, 100_032, 96

# Run 1 is real. Each further run gets its first culprit and its first piece of rows, which is two stored blocks.
# Run 2 gets all its whole pieces in turn, until it is large.
MULTIPLY = f"""
PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;
CREATE TEMP TABLE n AS WITH RECURSIVE n(i) AS (SELECT 2 UNION ALL SELECT i + 1 FROM n WHERE i < {RUNS}) SELECT i FROM n;
INSERT INTO runs SELECT i, printf('%024x', i), kind, state, iif(i % 50, 'close', 'different'), i % 50 > 0,
    'project-' || iif(i % 2, 0, i % 40), iif(i % 3, 'main', 'branch-' || (i % 999)), printf('%040x', i / 2),
    created_at + i, started_at, finished_at, 1, iif(i = 2, {LARGE}, {PIECE}), size,
    iif(i % 50, 'rounding', 'fault'), label_set FROM n, runs WHERE seq = 1;
INSERT INTO reports (run, summary, request) SELECT i, summary, request FROM n, reports WHERE run = 1;
CREATE TEMP VIEW tags AS SELECT i, 'target' AS key, 'cpu-' || (i % 4) AS value FROM n
    UNION ALL SELECT i, 'nightly', '' FROM n WHERE i % 50 UNION ALL SELECT 3, 'old', '';
INSERT INTO labels SELECT key, value, seq, passed, created_at, kind, state, verdict, project, branch, commit_id
    FROM tags JOIN runs ON seq = i;
INSERT INTO outputs (run, name, project, branch, status, metrics)
    SELECT seq, 'logits', runs.project, runs.branch, iif(passed, 'SUCCESS', 'RESULT_DIFFERS'),
    (SELECT metrics FROM outputs) FROM runs WHERE seq > 1;
INSERT INTO culprits SELECT seq << 32, runs.project, nature, cause, evidence, accepted, fingerprint, place, packed
    FROM runs, culprits WHERE seq > 1 AND culprits.id = 1 << 32;
INSERT INTO culprit_operators SELECT 'Add', i << 32 FROM n;
CREATE TEMP TABLE copies AS
    SELECT (2 << 32) + (i - 2) * {PIECE} AS target,
        (1 << 32) + i % (SELECT count(*) / {PIECE} FROM row_keys) * {PIECE} AS source
    FROM n WHERE i - 2 < {LARGE // PIECE} UNION ALL SELECT i << 32, 1 << 32 FROM n WHERE i > 2;
CREATE TEMP TABLE keys AS SELECT * FROM row_keys;
CREATE TEMP TABLE blocks AS SELECT * FROM row_blocks;
CREATE INDEX temp.k ON keys (id); CREATE INDEX temp.b ON blocks (id);
INSERT INTO row_keys SELECT target + id - source, error, local_error, mark, baseline_kind, candidate_kind,
    baseline_op, candidate_op, baseline_name, candidate_name
    FROM copies CROSS JOIN keys ON id >= source AND id < source + {PIECE};
INSERT INTO row_blocks SELECT target + id - source, packed
    FROM copies CROSS JOIN blocks ON id >= source AND id < source + {PIECE};
"""

# Among them are the worst: those that must read every entry, to find nothing.
OF_RUNS = f"""cursor=500 project=project-0&verdict=different project=project-0&branch=none branch=branch-3
    commit={77:040x} state=failed state=done&kind=einsum since=2999-01-01 since=2001-01-01 label=target=cpu-1
    label=target=cpu-1&verdict=identical label=nightly&since=2999-01-01 label=nightly&passed=false
    label=target=cpu-0&project=project-0 label=old label=nightly&commit=none
    diagnosis=fault&project=project-0 diagnosis=undecided&label=nightly""".split()
OF_ROWS = [
    "from=0",
    "op_type=Softmax",
    "name=nowhere",
    "min_error=0.001&mark=~",
    "sort=error",
    "sort=error&from=50",
    "sort=error&op_type=Softmax",
    "sort=local_error&kind=INPUT",
    "sort=error&name=nowhere&mark=~%2B-=",
]
OF_CULPRITS = ["op_type=Add", "cause=weight", "op_type=Add&project=project-0&branch=main", "op_type=Add&branch=none"]
OF_TRENDS = [
    "project=project-0",
    "project=project-0&branch=main",
    "project=project-0&branch=none",
    "project=project-0&label=target=cpu-0&metric=l2",
]


def timed(action):
    started = time.perf_counter()
    result = action()
    return (time.perf_counter() - started) * 1000, result


def fetch(connection, path):
    """The body as bytes: parsing it is the client's time, not the server's."""
    connection.request("GET", path)
    response = connection.getresponse()
    body = response.read()
    assert response.status == 200, body
    return body


def processor_ms(pid):
    ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return sum(map(int, ticks)) * 1000 / os.sysconf("SC_CLK_TCK")


def pages(folder):
    server = Server(folder)
    if not server.data.exists():
        with server:
            server.run(**{field: MODELS / "bert" / name for field, name in BERT.items()})
        with closing(sqlite3.connect(server.data / "lockstep.db")) as database:
            database.executescript(MULTIPLY)
            print("runs and rows:", database.execute("SELECT count(*), total(row_count) FROM runs").fetchone())
    paths = [f"/v1/runs?{query}" for query in OF_RUNS] + [f"/v1/trend?output=logits&{query}" for query in OF_TRENDS]
    paths += [f"/v1/runs/{run:024x}/rows?{query}" for run in (54321, 2) for query in OF_ROWS]
    paths += [f"/v1/culprits?{query}" for query in OF_CULPRITS]
    print("least median processor items  (times in ms)")
    with server, closing(connect(server)) as connection:
        for path in paths:
            before = processor_ms(server.process.pid)
            times = [timed(lambda path=path: fetch(connection, path))[0] for _ in range(21)]
            spent = (processor_ms(server.process.pid) - before) / len(times)
            items = len(next(iter(json.loads(fetch(connection, path)).values())))
            print(f"{min(times):5.1f} {statistics.median(times):6.1f} {spent:9.1f} {items:5}  {path}")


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


if __name__ == "__main__":
    benchmarks = {"pages": pages, "upload": upload}
    if len(sys.argv) not in (2, 3) or sys.argv[1] not in benchmarks:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        benchmarks[sys.argv[1]](Path(sys.argv[2] if len(sys.argv) == 3 else scratch))
