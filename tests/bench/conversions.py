#!/usr/bin/env python3
"""Benchmarks of the analysis on trained models and their conversions.

Usage: conversions.py MODELS [speed] [ranking] [scaling]
MODELS is the folder that tests/corpus/trained/export.py and export_more.py wrote.
Times are CPU seconds of a whole process on one thread, but for the gain from a second one, which is by the clock.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
from onnx import TensorProto, helper, numpy_helper

BINARY = os.environ.get("LOCKSTEP_BIN", Path(__file__).resolve().parents[2] / "build" / "lockstep")
PAIRS = [
    ("resnet18", "qdq", 4),
    ("resnet18", "fp16", 4),
    ("minilm", "published", 16),
    ("smollm", "q4", 4),
    ("smollm", "genai_int4", 4),
    ("dinov2", "int8", 4),
]
TURNS = 4
RANKED = [("mobilenetv3", "qdq"), ("resnet18", "qop"), ("minilm", "qdq")]


def run(*args):
    """The report, and the CPU time that it took."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    done = subprocess.run(
        [BINARY, *map(str, args), "--threads", "1", "--format", "json"], capture_output=True, check=False
    )
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    assert done.returncode in (0, 1), done.stderr
    return json.loads(done.stdout), after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def clock_times(*args):
    """With one thread, and with two."""
    seconds = []
    for threads in (1, 2):
        start = time.perf_counter()
        done = subprocess.run([BINARY, *map(str, args), "--threads", str(threads)], capture_output=True, check=False)
        seconds.append(time.perf_counter() - start)
        assert done.returncode in (0, 1), done.stderr
    return seconds


def session_of(path):
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return ort.InferenceSession(path, options)


def infer(session, arrays):
    return session.run(None, {value.name: arrays[value.name] for value in session.get_inputs()})[0]


def rows_of(family, count):
    return {name: array[:count] for name, array in np.load(family / "validation.npz").items()}


def inference_time(session, arrays):
    start = time.process_time()
    infer(session, arrays)
    return time.process_time() - start


def speed(models, folder):
    print("pair: --harm-trials 0, and whole, in warm float32 inferences of onnxruntime; a second thread's gain")
    for name, conversion, count in PAIRS:
        family, turns = models / name, []
        arrays = rows_of(family, count)
        np.savez(folder / "rows.npz", **arrays)
        session = session_of(family / "base.onnx")
        whole = "compare", family / "base.onnx", family / f"{conversion}.onnx", "--inputs", folder / "rows.npz"
        quick = *whole, "--harm-trials", 0
        for _ in range(TURNS):  # so that a busy spell of the machine does not fall on one figure alone
            unit = min(inference_time(session, arrays) for _ in range(3))
            turns.append([unit, run(*quick)[1], run(*whole)[1], *clock_times(*quick), *clock_times(*whole)])
        unit, quick_cpu, whole_cpu, quick_one, quick_two, whole_one, whole_two = np.min(turns, axis=0)
        print(
            f"{name} {conversion}: {quick_cpu / unit:.1f}, {whole_cpu / unit:.1f} ({unit:.3f} s each); "
            f"{quick_one / quick_two:.2f}, {whole_one / whole_two:.2f}",
            flush=True,
        )


def ranking(models, _):
    print("pair: the share of the true top ten's harm that the first ten hold")
    for name, conversion in RANKED:
        pair = (
            "compare",
            models / name / "base.onnx",
            models / name / f"{conversion}.onnx",
            "--inputs",
            models / name / "inputs.npz",
        )
        usual, every = run(*pair)[0]["sites"], run(*pair, "--harm-trials", 10000)[0]["sites"]
        assert all(site["measured"] for site in every)
        harms = {(site["name"], site["kind"]): site["harm"] for site in every}
        share = sum(harms[site["name"], site["kind"]] for site in usual[:10]) / sum(site["harm"] for site in every[:10])
        print(f"{name} {conversion}: {share:.1%} of {len(every)} sites", flush=True)


def branches(count, gain, joined):
    nodes, constants = [], []
    for k in range(count):
        weight = np.random.default_rng(k).standard_normal((16, 16), np.float32)
        constants.append(numpy_helper.from_array(weight * np.float32(gain), f"w{k}"))
        nodes += [helper.make_node("MatMul", ["x", f"w{k}"], [f"p{k}"]), helper.make_node("Tanh", [f"p{k}"], [f"y{k}"])]
    names = [f"y{k}" for k in range(count)]
    if joined:
        nodes, names = [*nodes, helper.make_node("Sum", names, ["y"])], ["y"]
    values = [helper.make_tensor_value_info(name, TensorProto.FLOAT, [8, 16]) for name in ["x", *names]]
    return helper.make_graph(nodes, "branches", values[:1], values[1:], constants)


def appending(count, gain):
    return onnx.parser.parse_graph(f"""g (float[8, 16] x) => (float[?, 16] y) {{
        n = Constant <value = int64 {{{count}}}> ()  gain = Constant <value = float {{{gain}}}> ()
        empty = SequenceEmpty ()
        all = Loop (n, "", empty) <body = step (int64 i, bool go, seq(float) some) => (bool on, seq(float) more) {{
            on = Identity (go)  item = Mul (x, gain)  more = SequenceInsert (some, item) }}>
        y = ConcatFromSequence <axis = 0> (all) }}""")


def scaling(_, folder):
    print("case: the cost of ten times the size")
    shapes = {
        "parallel branches that all differ": (lambda n, gain: branches(n, gain, True), 500),
        "differing outputs": (lambda n, gain: branches(n, gain, False), 800),
        "appends to a sequence": (appending, 20000),
    }
    for name, (graph, size) in shapes.items():
        times = []
        for count in (size // 10, size):
            for side, gain in (("a", 1.0), ("b", 1.25)):
                onnx.save(
                    helper.make_model(graph(count, gain), opset_imports=[helper.make_opsetid("", 17)]),
                    folder / f"{side}.onnx",
                )
            results = [run("compare", folder / "a.onnx", folder / "b.onnx") for _ in range(3)]
            times.append(min(seconds for _, seconds in results))
        culprits = len(results[0][0]["culprits"])
        print(f"{size} {name}: {times[1] / times[0]:.1f} times ({times[1]:.2f} s, {culprits} culprits)", flush=True)


if __name__ == "__main__":
    sections = {section.__name__: section for section in (speed, ranking, scaling)}
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as work:
        for wanted in sys.argv[2:] or sections:
            sections[wanted](Path(sys.argv[1]), Path(work))
