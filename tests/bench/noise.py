#!/usr/bin/env python3
"""How far Lockstep is from onnxruntime on generated inputs, beside how far onnxruntime is from itself.

Usage: noise.py MODEL...
It exits 1 if some node, given the same inputs in both, differs by more than rounding.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx

from conversions import infer, run, session_of

SEEDS = range(3)


def nudged(values, rng):
    """Each float moved to a neighbour."""
    if values.dtype.kind != "f":
        return values
    return np.nextafter(values, rng.choice([-np.inf, np.inf], values.shape).astype(values.dtype))


def distance(expected, got):
    return np.linalg.norm(got.astype(np.float64) - expected) / np.linalg.norm(expected.astype(np.float64))


def distances(path, folder):
    """For each seed, that of our first output and that of onnxruntime's on nudged inputs."""
    session, model = session_of(path), onnx.load(path)
    names = [value.name for value in session.get_inputs()]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    onnx.save(model, folder / "shown.onnx")
    for seed in SEEDS:
        run("trace", folder / "shown.onnx", "--seed", seed, "--save", folder / "ours.npz")
        ours, rng = np.load(folder / "ours.npz"), np.random.default_rng(seed)
        expected = infer(session, ours)
        again = infer(session, {name: nudged(ours[name], rng) for name in names})
        yield distance(expected, ours[model.graph.output[0].name]), distance(expected, again)


def faults(path):
    reports = [run("check", path, "--against", "onnxruntime", "--seed", seed)[0] for seed in SEEDS]
    return sum(culprit["nature"] == "logic" for report in reports for culprit in report["culprits"])


def main():
    print("| Model | Lockstep against onnxruntime | onnxruntime against itself | Nodes beyond rounding |")
    print("|---|---|---|---|")
    total = 0
    for path in map(Path, sys.argv[1:]):
        with tempfile.TemporaryDirectory() as folder:
            columns = list(zip(*distances(path, Path(folder)), strict=True))
        count = faults(path)
        total += count
        print(f"| {path.stem} |", *(f"{min(each):.2g} to {max(each):.2g} |" for each in columns), count, "|")
    sys.exit(1 if total else 0)


if __name__ == "__main__":
    main()
