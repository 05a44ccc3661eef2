"""Every intermediate result of whole models, against onnxruntime's."""

import numpy as np
import onnx
import pytest

from support import MODELS, declare, evaluate, onnxruntime_outputs

# Relative to the largest finite magnitude in a result. Quantised codes may be one step apart at a tie.
ROUNDING = {"float32": 1e-5, "float16": 2e-3}
STEPS = {"int8": 1, "uint8": 1}


def oracle_on_our_inputs(model, values):
    """onnxruntime's result for each node, given our values as its inputs, so that no error accumulates."""
    graph = model.graph
    results = {name for node in graph.node for name in node.output if name}
    fed = sorted({name for node in graph.node for name in node.input} & results)
    for node in graph.node:
        node.output[:] = [name and f"oracle/{name}" for name in node.output]
    graph.input.extend(declare(name, values[name]) for name in fed)
    del graph.output[:], graph.value_info[:]
    graph.output.extend(declare(f"oracle/{name}", None) for name in sorted(results))
    theirs = onnxruntime_outputs(model, {value.name: values[value.name] for value in graph.input})
    return {name: theirs[f"oracle/{name}"] for name in results}


@pytest.mark.parametrize("path", sorted(MODELS.glob("*/*.onnx")), ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_each_node_agrees(tmp_path, path):
    model = onnx.load(path)
    with np.load(path.parent / "inputs.npz") as saved:
        inputs = {value.name: saved[value.name] for value in model.graph.input}
    ours = evaluate(tmp_path, model, inputs, "--all")
    for name, expected in oracle_on_our_inputs(model, {**ours, **inputs}).items():
        assert (ours[name].dtype, ours[name].shape) == (expected.dtype, expected.shape), name
        dtype, expected = expected.dtype.name, expected.astype(np.float64)
        magnitude = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        tolerance = ROUNDING.get(dtype, 0) * magnitude + STEPS.get(dtype, 0)
        np.testing.assert_allclose(ours[name].astype(np.float64), expected, 0, tolerance, err_msg=name)
