"""Models that onnxruntime saves in its blocked layout, com.microsoft.nchwc."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper

from differential import Draw
from nn_cases import normal
from support import evaluate, make_model, onnxruntime_outputs

NCHWC = "com.microsoft.nchwc"


def network(draw, width):
    """Every kind of convolution, pool and upsampling that the layout has."""
    nodes, weights = [], {}

    def add(op, *inputs, **attrs):
        names = []
        for x in inputs:
            names.append(x if isinstance(x, str) else f"w{len(weights)}")
            weights.update({} if isinstance(x, str) else {names[-1]: x})
        nodes.append(helper.make_node(op, names, [f"y{len(nodes)}"], **attrs))
        return nodes[-1].output[0]

    def conv(x, filters, channels, size, **attrs):
        w = normal(draw, filters, channels, size, size) / np.float32(size * channels**0.5)
        return add("Conv", x, w, normal(draw, filters), pads=[size // 2] * 4, **attrs)

    def upsample(x, **attrs):
        return add("Resize", x, "", np.float32([1, 1, 2, 3]), **attrs)

    stem = add("Relu", conv("x", width, 3, 3, strides=[2, 1]))
    block = add("LeakyRelu", add("Add", conv(conv(stem, width, 1, 3, group=width), width, width, 1), stem), alpha=0.3)
    wide = add("HardSigmoid", conv(conv(block, 64, width, 3), 64, 32, 3, group=2, dilations=[1, 2]))
    last = add("Transpose", conv(add("Transpose", "nhwc", perm=[0, 3, 1, 2]), 21, 16, 1), perm=[0, 2, 3, 1])
    outputs = [
        last,
        add("MaxPool", wide, kernel_shape=[3, 2], strides=[2, 2], ceil_mode=1),
        add("AveragePool", wide, kernel_shape=[3, 3], pads=[1] * 4, count_include_pad=draw.int(0, 1)),
        add("GlobalAveragePool", wide),
        add("GlobalMaxPool", add("Concat", wide, wide, axis=1)),
        upsample(wide, coordinate_transformation_mode="asymmetric", nearest_mode="floor"),
        *(
            upsample(block, mode="linear", coordinate_transformation_mode=mode)
            for mode in ("asymmetric", "align_corners", "half_pixel")
        ),
    ]
    inputs = {"x": normal(draw, 2, 3, 11, 9), "nhwc": normal(draw, 1, 4, 5, 16)}
    return make_model(nodes, inputs, outputs, weights), inputs


@pytest.mark.parametrize("width", [16, 20, 24, 32])
def test_optimised_model_computes_the_same(tmp_path, width):
    model, inputs = network(Draw(width), width)
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "blocked.onnx")
    options.log_severity_level = 4
    onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    blocked = onnx.load(tmp_path / "blocked.onnx")
    used = {node.op_type for node in blocked.graph.node if node.domain == NCHWC}
    if not used:
        pytest.skip("onnxruntime has no blocked layout on this processor")
    assert len(used) == 8, used
    got = evaluate(tmp_path, blocked, inputs)
    for name, expected in onnxruntime_outputs(model, inputs).items():
        np.testing.assert_allclose(got[name], expected, atol=2e-5, err_msg=name)


@pytest.mark.parametrize("block", [8, 16])
def test_block_of_another_processor_is_found(tmp_path, block):
    """Both blocks fit these sizes. As after training, each filter has a scale of its own."""
    draw = Draw(1)
    inputs = {"x": normal(draw, 1, 32, 5, 5)}
    w = normal(draw, 32, 32, 3, 3) * draw.array((32, 1, 1, 1), low=0.05, high=0.15)
    plain = make_model([helper.make_node("Conv", ["x", "w"], ["y"])], inputs, ["y"], {"w": w})
    reordered = w.reshape(-1, block, 32 // block, block, 9).transpose(0, 2, 4, 3, 1).reshape(w.shape)
    nodes = [
        helper.make_node("ReorderInput", ["x"], ["a"], domain=NCHWC),
        helper.make_node("Conv", ["a", "w"], ["b"], domain=NCHWC),
        helper.make_node("ReorderOutput", ["b"], ["y"], domain=NCHWC, channels=32),
    ]
    got = evaluate(tmp_path, make_model(nodes, inputs, ["y"], {"w": reordered}, domains={NCHWC: 1}), inputs)
    np.testing.assert_allclose(got["y"], onnxruntime_outputs(plain, inputs)["y"], atol=2e-5)
