"""Writes deploy/example: a small attention block, and a conversion of it whose Softmax has the wrong axis."""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

FOLDER = Path(__file__).resolve().parents[2] / "deploy" / "example"
TOKENS, WIDTH, CLASSES = 12, 16, 4


def block(softmax_axis):
    random = np.random.default_rng(0)
    nodes, weights = [], []

    def weight(name, value):
        weights.append(numpy_helper.from_array(np.asarray(value, np.float32), name))
        return name

    def node(op, name, *inputs, **attributes):
        nodes.append(helper.make_node(op, inputs, [name], f"{name}_{op}", **attributes))
        return name

    def project(name, x, rows=WIDTH, columns=WIDTH):
        return node("MatMul", name, x, weight(f"{name}.weight", random.normal(0, rows**-0.5, (rows, columns))))

    normed = node("LayerNormalization", "normed", "tokens", weight("gain", random.normal(1, 0.1, WIDTH)))
    query, key, value = (project(name, normed) for name in ("query", "key", "value"))
    scores = node("MatMul", "scores", query, node("Transpose", "key_t", key, perm=[0, 2, 1]))
    scaled = node("Mul", "scaled", scores, weight("scale", WIDTH**-0.5))
    mixed = node("MatMul", "mixed", node("Softmax", "attention", scaled, axis=softmax_axis), value)
    residual = node("Add", "residual", "tokens", project("projected", mixed))
    hidden = node("Relu", "hidden", project("widened", residual, columns=2 * WIDTH))
    project("logits", hidden, 2 * WIDTH, CLASSES)
    tokens = helper.make_tensor_value_info("tokens", TensorProto.FLOAT, ["batch", TOKENS, WIDTH])
    logits = helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["batch", TOKENS, CLASSES])
    graph = helper.make_graph(nodes, "attention", [tokens], [logits], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)


if __name__ == "__main__":
    onnx.save(block(-1), FOLDER / "baseline.onnx")
    onnx.save(block(1), FOLDER / "candidate.onnx")
    np.savez(FOLDER / "inputs.npz", tokens=np.random.default_rng(1).normal(size=(2, TOKENS, WIDTH)).astype(np.float32))
