"""What a comparison costs. Each function is a section of tests/bench/run, and its docstring the heading."""

import contextlib
import hashlib
import json
import math
import os
import socket
import subprocess
import sys
import tempfile
import time
from http.client import HTTPConnection
from pathlib import Path

import numpy as np

import measure
import models
import variants
from measure import print_table

HERE = Path(__file__).resolve().parent


def pair(name):
    return models.model_path(name), models.model_path(name, "optimised")


def compare(name, *options, runs, candidate=None, batch=1, status=0):
    baseline, optimised = pair(name)
    inputs = variants.batch_inputs(name, batch) if batch > 1 else models.inputs_path(name)
    arguments = ["compare", baseline, candidate or optimised, "--inputs", inputs, *options]
    return measure.lockstep(*arguments, runs=runs, status=status)


def findings(cost):
    """The report without what depends on the clock."""
    return {key: value for key, value in cost.report.items() if key != "seconds"}


def shown(cost):
    return f"{cost.seconds:.3g} s, {cost.peak:.0f} MiB"


def polygraphy(name, runs):
    with tempfile.TemporaryDirectory() as folder:
        loader, saved = Path(folder, "loader.py"), Path(folder, "outputs.json")
        source = f"numpy.load({str(models.inputs_path(name))!r})"
        loader.write_text(f"import numpy\ndef load_data():\n    yield dict({source})\n")
        tool = [Path(sys.executable).with_name("polygraphy"), "run"]
        options = ["--onnxrt", "--onnx-outputs", "mark", "all", "--data-loader-script", loader]
        baseline, candidate = pair(name)
        cost = measure.peer(
            [*tool, baseline, *options, "--save-outputs", saved],
            [*tool, candidate, *options, "--load-outputs", saved, "--atol", 1e-3, "--rtol", 1e-3],
            runs=runs,
            statuses=(0, 1),  # results that share a name need not agree
        )
    if "Accuracy Summary" not in cost.output:
        raise RuntimeError(f"Polygraphy did not compare: {cost.output[-2000:]}")
    return cost


def onnx_array_api(name, runs):
    first, second = (variants.single_input(name, variant) for variant in ("base", "optimised"))
    command = [sys.executable, "-m", "onnx_array_api", "compare", "-m1", first, "-m2", second, "-d", 1]
    return measure.peer(command, runs=runs)


def peers(args):
    """A model against its optimised copy, beside the peers."""

    def column(name):
        lean = measure.peer(
            [sys.executable, HERE / "lean.py", *pair(name), models.inputs_path(name)], runs=args.peer_runs
        )
        others = {
            "Polygraphy": polygraphy(name, args.peer_runs),
            "onnx-array-api": onnx_array_api(name, args.peer_runs),
            "Lean script": lean,
        }
        ours = compare(name, runs=args.runs)
        return {
            **{f"{label}: time, peak memory": shown(cost) for label, cost in {**others, "Lockstep": ours}.items()},
            **{f"{label} / Lockstep, time": f"{cost.seconds / ours.seconds:.1f}" for label, cost in others.items()},
            "Lockstep's private memory": f"{ours.private:.0f} MiB",
            "That / the lean script's peak": f"{ours.private / lean.peak:.2f}",
        }

    print_table({name: column(name) for name in args.models})


def faults(args):
    """The cost of finding culprits."""

    def column(name):
        trace = measure.lockstep("trace", models.model_path(name), "--inputs", models.inputs_path(name), runs=args.runs)
        late = compare(name, candidate=variants.late_weight(name), runs=args.runs, status=1)
        clean = compare(name, runs=args.runs)
        three = compare(name, candidate=variants.three_faults(name), runs=args.runs, status=1)
        return {
            "One trace": f"{trace.seconds:.3g} s",
            "Itself with a late weight changed": f"{late.seconds:.3g} s",
            "Late weight / trace": f"{late.seconds / trace.seconds:.2f}",
            "The clean pair": f"{clean.seconds:.3g} s",
            "The pair with three faults": f"{three.seconds:.3g} s",
            "Three faults / clean": f"{three.seconds / clean.seconds:.2f}",
            "Culprits found, of 1 and 3": ", ".join(str(len(cost.report["culprits"])) for cost in (late, three)),
        }

    print_table({name: column(name) for name in args.models})


def threads(args):
    """A second thread."""

    def column(name):
        one, two = (compare(name, "--threads", count, runs=args.runs) for count in (1, 2))
        return {
            "One thread": f"{one.seconds:.3g} s",
            "Two threads": f"{two.seconds:.3g} s",
            "Speed-up": f"{one.seconds / two.seconds:.2f}",
            "The same report": "yes" if findings(one) == findings(two) else "NO",
        }

    print_table({name: column(name) for name in args.models})


def growth(small, large):
    return {
        "Time, private memory": f"{small.seconds:.3g} s, {small.private:.0f} MiB",
        "At ten times the size": f"{large.seconds:.3g} s, {large.private:.0f} MiB",
        "Growth in time": f"{large.seconds / small.seconds:.1f}",
        "Growth in memory": f"{large.private / small.private:.1f}",
    }


def scaling(args):
    """Ten times the batch, and ten times the nodes."""
    runs = min(args.runs, 2)
    columns = {
        f"{name}, batch 1 to 10": growth(*(compare(name, runs=runs, batch=batch) for batch in (1, 10)))
        for name in args.models
    }
    deep = [[variants.deep_model(layers, fused) for fused in (False, True)] for layers in (1000, 10000)]
    columns["5,000 to 50,000 nodes"] = growth(*(measure.lockstep("compare", *paths, runs=runs) for paths in deep))
    print_table(columns)


def result_bytes(report):
    sides = [row[side] for row in report["rows"] for side in ("baseline", "candidate") if row[side]]
    return sum(math.prod(s["shape"]) * np.dtype(s["dtype"]).itemsize for s in sides if s["kind"] == "RESULT")


def memory(args):
    """10 GB of results under --memory-limit 2G."""
    roomy = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE") * 3 // 4

    def column(name):
        one, two = (result_bytes(compare(name, runs=0, batch=batch).report) for batch in (1, 2))
        batch = math.ceil(1e10 / (two - one))
        tight, free = (compare(name, "--memory-limit", limit, runs=0, batch=batch) for limit in ("2G", roomy))
        return {
            "Batch": batch,
            "Results of both models": f"{result_bytes(tight.report) / 1e9:.1f} GB",
            "Under 2G: time, private memory": f"{tight.seconds:.3g} s, {tight.private:.0f} MiB",
            f"Under {roomy / 2**30:.1f}G": f"{free.seconds:.3g} s, {free.private:.0f} MiB",
            "The same report": "yes" if findings(tight) == findings(free) else "NO",
        }

    print_table({name: column(name) for name in args.models})


def request(port, method, path, body=None, headers=None):
    with contextlib.closing(HTTPConnection("127.0.0.1", port, timeout=600)) as connection:
        connection.request(method, path, body, headers or {})
        response = connection.getresponse()
        content = response.read()
    if response.status >= 300:
        raise RuntimeError(f"{method} {path} gave {response.status}: {content[:500]}")
    return content


@contextlib.contextmanager
def daemon():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as data:
        command = [measure.BINARY, "serve", "--listen", f"127.0.0.1:{port}", "--data", data]
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        try:
            while True:
                time.sleep(0.1)
                if process.poll() is not None:
                    raise RuntimeError(f"the daemon ended with {process.returncode}")
                with contextlib.suppress(ConnectionError):
                    request(port, "GET", "/healthz")
                    break
            yield port
        finally:
            process.terminate()
            process.wait()


def store_blob(port, path):
    content = path.read_bytes()
    digest = hashlib.sha256(content).hexdigest()
    request(port, "PUT", f"/v1/blobs/{digest}", content)
    return f"sha256:{digest}"


def post_run(port, fields):
    parts = [
        f'--part\r\nContent-Disposition: form-data; name="{key}"\r\n\r\n{text}\r\n' for key, text in fields.items()
    ]
    headers = {"Content-Type": "multipart/form-data; boundary=part"}
    started = time.perf_counter()
    content = request(port, "POST", "/v1/runs?wait=300", "".join(parts) + "--part--\r\n", headers)
    seconds = time.perf_counter() - started
    if not json.loads(content)["passed"]:
        raise RuntimeError(f"the run did not pass: {content[:500]}")
    return seconds


def http(args):
    """Over HTTP, with the files already stored."""

    def column(port, name):
        files = zip(("baseline", "candidate", "inputs"), (*pair(name), models.inputs_path(name)), strict=True)
        fields = {key: store_blob(port, path) for key, path in files} | {"threads": measure.CORES}
        served = min(post_run(port, fields) for _ in range(args.runs + 1))
        local = compare(name, runs=args.runs).seconds
        return {
            "Command line": f"{local:.3f} s",
            "POST /v1/runs?wait": f"{served:.3f} s",
            "Added": f"{1000 * (served - local):.0f} ms",
        }

    with daemon() as port:
        print_table({name: column(port, name) for name in args.models})
