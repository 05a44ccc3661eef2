"""The least that one would write by hand: two onnxruntime sessions, every result, and numpy.

python lean.py BASELINE CANDIDATE INPUTS.npz
"""

import sys

import numpy as np
import onnx
import onnxruntime


def all_results(path, inputs):
    model = onnx.load(path)
    names = [name for node in model.graph.node for name in node.output if name]
    declared = {output.name for output in model.graph.output}
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names if name not in declared)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    return dict(zip(names, session.run(names, inputs), strict=True))


def main():
    inputs = dict(np.load(sys.argv[3]))
    baseline, candidate = (all_results(path, inputs) for path in sys.argv[1:3])
    for name, expected in baseline.items():
        got = candidate.get(name)
        if got is not None and got.shape == expected.shape and got.size and got.dtype.kind == "f":
            difference = np.abs(got - expected)
            print(name, difference.max(), (difference / (np.abs(expected) + 1e-3)).max())


if __name__ == "__main__":
    main()
