"""The evaluator alone against onnxruntime with all its optimisations, as a Markdown table.

    python tests/bench/evaluator.py [NAME ...] [--variants base float16 int8] [--profile]

Each time is the best of several inferences in one process, after the model is loaded. "First" is the first of
them, which also pays for touching the weights and the heap.
"""

import argparse
import os
import subprocess
import tempfile
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnxruntime
from onnx import numpy_helper

import models
from measure import BINARY

VARIANTS = ("base", "float16", "int8", "int4", "int4-int8")
NAMES = ("resnet18", *models.NAMES, models.DECODER)


@dataclass
class Timing:
    best: float
    first: float
    operators: Counter  # seconds by op type


def time_ours(model, inputs, threads, args):
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, f"{k}.pb") for k in range(len(inputs))]
        for file, value in zip(files, inputs.values(), strict=True):
            file.write_bytes(numpy_helper.from_array(value).SerializeToString())
        command = [BINARY.parent / "tests/evaluate", str(threads), str(args.runs), model, *files]
        output = subprocess.check_output(command, text=True, env=os.environ | {"OPENBLAS_NUM_THREADS": "1"})
    runs, operators = [], Counter()
    for kind, *fields in map(str.split, output.splitlines()):
        if kind == "run":
            runs.append(float(fields[1 if args.cpu_time else 0]))
        else:
            operators[fields[0]] += float(fields[1])
    return Timing(min(runs), runs[0], operators)


def time_onnxruntime(model, inputs, args):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    clock, runs = time.process_time if args.cpu_time else time.perf_counter, []
    for _ in range(args.runs):
        start = clock()
        session.run(None, inputs)
        runs.append(clock() - start)
    return min(runs)


def measure_model(name, args):
    inputs = dict(np.load(models.inputs_path(name)))
    base = None
    for variant in args.variants:
        if variant.startswith("int4") and name in models.IMAGE_MODELS:
            continue
        model = models.model_path(name, variant)
        # In turns, so that both meet the same changes of load.
        turns = [(time_ours(model, inputs, 1, args), time_onnxruntime(model, inputs, args)) for _ in range(args.turns)]
        ours, theirs = min((turn[0] for turn in turns), key=lambda timing: timing.best), min(turn[1] for turn in turns)
        base = ours.best if variant == "base" else base
        cells = [name, variant, *(f"{seconds * 1000:.1f}" for seconds in (ours.first, ours.best, theirs))]
        cells += [f"{ours.best / theirs:.2f}", f"{ours.best / base:.2f}" if base else ""]
        cells += ["" if args.cpu_time else f"{ours.best / time_ours(model, inputs, 2, args).best:.2f}"]
        print("|", " | ".join(cells), "|", flush=True)
        if args.profile:
            print("   ", ", ".join(f"{op} {seconds * 1000:.1f}" for op, seconds in ours.operators.most_common(9)))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=NAMES, metavar="NAME", help=", ".join(NAMES))
    parser.add_argument("--variants", nargs="+", default=VARIANTS, choices=models.BUILDERS)
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--profile", action="store_true", help="also list the slowest operators, in ms")
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine; leaves out the second thread")
    args = parser.parse_args()
    subprocess.run(["ninja", "--quiet", "-C", BINARY.parent, "tests/evaluate"], check=True)
    print("| Model | Variant | First, ms | Best, ms | onnxruntime, ms | Ratio | To float32 | Gain from 2 threads |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    for name in args.names:
        measure_model(name, args)


if __name__ == "__main__":
    main()
