"""Models and inputs that the comparison benchmark derives from those of models.py, cached beside them."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

import models


def edited(name, variant, file, edit):
    def build(_, target):
        model = onnx.load(models.model_path(name, variant))
        edit(model.graph)
        onnx.save(model, target)

    return models.cached(name, file, build)


def single_input(name, variant):
    """onnx-array-api fills every input with a ramp, which only the first can take, and picks its own sizes."""

    def edit(graph):
        sample = models.sample(name)
        first, *others = list(graph.input)
        for dim, size in zip(first.type.tensor_type.shape.dim, sample[first.name].shape, strict=True):
            dim.dim_value = size
        graph.initializer.extend(numpy_helper.from_array(sample[other.name], other.name) for other in others)
        del graph.input[1:]

    return edited(name, variant, f"{variant}-single-input.onnx", edit)


def scale_weight(graph, place):
    """Scales the matrix or kernel of the product at `place`, from 0 for the first to 1 for the last."""
    weights = {tensor.name: tensor for tensor in graph.initializer}
    products = [node for node in graph.node if node.op_type in ("Conv", "Gemm", "MatMul") and node.input[1] in weights]
    weight = weights[products[round(place * (len(products) - 1))].input[1]]
    weight.raw_data = (numpy_helper.to_array(weight) * np.float32(1.1)).tobytes()


def late_weight(name):
    return edited(name, "base", "late-weight.onnx", lambda graph: scale_weight(graph, 1))


def three_faults(name):
    """The optimised copy with a scaled weight, another activation, and a residual subtracted."""

    def edit(graph):
        scale_weight(graph, 0.25)
        activations = [node for node in graph.node if node.op_type in ("Relu", "Erf", "Clip")]
        activation = activations[len(activations) // 2]
        activation.op_type = "Tanh"
        del activation.input[1:]
        results = {name for node in graph.node for name in node.output}
        sums = [node for node in graph.node if node.op_type == "Add" and results.issuperset(node.input)]
        sums[-2].op_type = "Sub"

    return edited(name, "optimised", "three-faults.onnx", edit)


def batch_inputs(name, batch):
    def build(_, target):
        samples = [models.sample(name, seed) for seed in range(batch)]
        np.savez(target, **{key: np.concatenate([sample[key] for sample in samples]) for key in samples[0]})

    return models.cached(name, f"inputs-{batch}.npz", build)


def deep_model(layers, fused):
    """Small normalised layers, so that the cost is in the number of nodes. The fused copy has other names."""

    def build(_, target):
        rng = np.random.default_rng(0)
        nodes, weights, last = [], [numpy_helper.from_array(np.ones(32, np.float32), "gain")], "x"
        for k in range(layers):
            w, b, product, linear, bent, total, normal = (f"{part}{k}_{int(fused)}" for part in "wbplatn")
            for weight, shape in ((w, (32, 32)), (b, (32,))):
                weights.append(numpy_helper.from_array(0.01 * rng.standard_normal(shape, np.float32), weight))
            if fused:
                nodes.append(helper.make_node("Gemm", [last, w, b], [linear]))
            else:
                nodes.append(helper.make_node("MatMul", [last, w], [product]))
                nodes.append(helper.make_node("Add", [product, b], [linear]))
            nodes.append(helper.make_node("Tanh", [linear], [bent]))
            nodes.append(helper.make_node("Add", [last, bent], [total]))
            last = normal if k + 1 < layers else "y"
            nodes.append(helper.make_node("LayerNormalization", [total, "gain"], [last]))
        x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [16, 32]) for name in "xy")
        graph = helper.make_graph(nodes, "deep", [x], [y], weights)
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), target)

    return models.cached("deep", f"{layers}-{'fused' if fused else 'base'}.onnx", build)
