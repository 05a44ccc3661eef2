#!/usr/bin/env python3
"""Zeroes each weight of a trained model in turn, and compares the model with that copy, with no options.

Usage: zeroed.py [--element] FOLDER...
Each FOLDER has base.onnx and inputs.npz, as tests/corpus/trained/export.py writes them. With --element, only one
element of each weight is zeroed. It exits 1 if a copy does not fail although onnxruntime's outputs change.
"""

import argparse
import collections
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from conversions import BINARY, infer, session_of

# Attention's key bias cancels in the softmax, so zeroing it changes the outputs by float32's rounding alone.
ROUNDING = 1e-5


def weights(model):
    tensors = {node.output[0]: node.attribute[0].t for node in model.graph.node if node.op_type == "Constant"}
    for name, tensor in ({tensor.name: tensor for tensor in model.graph.initializer} | tensors).items():
        if tensor.data_type == onnx.TensorProto.FLOAT and numpy_helper.to_array(tensor).any():
            yield name, tensor


def zeroed_copies(model, path, one_element):
    """Writes each copy to `path` in turn, and yields the name of its weight."""
    rng = np.random.default_rng(0)
    for name, tensor in weights(model):
        original = numpy_helper.to_array(tensor)
        values = original.flatten()
        values[rng.choice(np.flatnonzero(values)) if one_element else slice(None)] = 0
        tensor.CopyFrom(numpy_helper.from_array(values.reshape(original.shape), tensor.name))
        onnx.save(model, path)
        yield name
        tensor.CopyFrom(numpy_helper.from_array(original, tensor.name))


def outcomes(folder, one_element):
    base, inputs = folder / "base.onnx", np.load(folder / "inputs.npz")
    expected = infer(session_of(base), inputs)
    with tempfile.NamedTemporaryFile(suffix=".onnx") as copy:
        for name in zeroed_copies(onnx.load(base), copy.name, one_element):
            command = [BINARY, "compare", base, copy.name, "--format", "json"]
            done = subprocess.run(command, capture_output=True, check=False)
            report = json.loads(done.stdout)
            if done.returncode == 1:
                yield f"failed as {report['diagnosis']}"
                continue
            change = np.linalg.norm(infer(session_of(copy.name), inputs) - expected) / np.linalg.norm(expected)
            print(f"  {name}: exit {done.returncode}; onnxruntime's output changes by {change:.1e}", flush=True)
            yield "changed nothing" if done.returncode == 0 and change < ROUNDING else "missed"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--element", action="store_true")
    parser.add_argument("folders", type=Path, nargs="+")
    options, missed = parser.parse_args(), 0
    for folder in options.folders:
        counts = collections.Counter(outcomes(folder, options.element))
        print(f"{folder.name}: " + ", ".join(f"{count} {words}" for words, count in counts.items()), flush=True)
        missed += counts["missed"]
    sys.exit(1 if missed else 0)


if __name__ == "__main__":
    main()
