"""A small trained model: a perceptron on scikit-learn's 8x8 digits, and its conversions by onnxruntime."""

import logging
import warnings

import numpy as np
import onnx
from onnx import numpy_helper, parser
from onnxruntime import quantization
from onnxruntime.transformers.float16 import convert_float_to_float16
from onnxruntime.transformers.onnx_model import OnnxModel
from sklearn.datasets import load_digits
from sklearn.neural_network import MLPClassifier

GRAPH = """<ir_version: 9, opset_import: ["": 17]> digits (float[n, 64] x) => (float[n, 10] logits) {
    p0 = MatMul (x, w0)  h0 = Add (p0, b0)  r0 = Relu (h0)
    p1 = MatMul (r0, w1)  h1 = Add (p1, b1)  r1 = Relu (h1)
    p2 = MatMul (r1, w2)  h2 = Add (p2, b2)  r2 = Relu (h2)
    logits = Gemm (r2, w3, b3) }"""


def train():
    images, labels = load_digits(return_X_y=True)
    images = np.float32(images / 16)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # it need not converge fully
        net = MLPClassifier((64, 64, 64), max_iter=30, random_state=0).fit(images[:1200], labels[:1200])
    assert net.score(images[1200:], labels[1200:]) > 0.85
    model = parser.parse_model(GRAPH)
    for k, (weight, bias) in enumerate(zip(net.coefs_, net.intercepts_, strict=True)):
        model.graph.initializer.extend(
            numpy_helper.from_array(np.float32(v), f"{n}{k}") for n, v in (("w", weight), ("b", bias))
        )
    for node in model.graph.node:
        node.name = f"make_{node.output[0]}"
    return model, images[1200:]


class Rows(quantization.CalibrationDataReader):
    def __init__(self, rows):
        self.rows = iter(rows)

    def get_next(self):
        return next(({"x": row[None]} for row in self.rows), None)


def static(source, target, rows, form="QDQ", **options):
    quantization.quantize_static(
        source,
        target,
        Rows(rows),
        quant_format=quantization.QuantFormat[form],
        activation_type=quantization.QuantType.QUInt8,
        **options,
    )


def half(source, target, **options):
    model = OnnxModel(convert_float_to_float16(onnx.load(source), keep_io_types=True, **options))
    model.remove_cascaded_cast_nodes()
    model.topological_sort()
    onnx.save(model.model, target)


def four_bits(source, target, refine=lambda weight, scale: np.rint(weight / scale)):
    """`refine` turns a [K, N] weight and its scales into codes from -8 to 7."""
    model = onnx.load(source)
    stored = {tensor.name: tensor for tensor in model.graph.initializer}
    for node in [node for node in model.graph.node if node.op_type == "MatMul"]:
        name = node.input[1]
        weight = numpy_helper.to_array(stored[name])
        depth, width = weight.shape
        scales = np.float32(abs(weight.T.reshape(width, -1, 32)).max(-1) / 7)
        codes = np.uint8(np.clip(refine(weight, scales.repeat(32, 1).T), -8, 7).T.reshape(width, -1, 32) + 8)
        stored[name].CopyFrom(numpy_helper.from_array(codes[..., ::2] | codes[..., 1::2] << 4, name))
        model.graph.initializer.append(numpy_helper.from_array(scales.ravel(), f"{name}_scales"))
        node.CopyFrom(
            onnx.helper.make_node(
                "MatMulNBits",
                [*node.input, f"{name}_scales"],
                node.output,
                node.name,
                domain="com.microsoft",
                K=depth,
                N=width,
                bits=4,
                block_size=32,
            )
        )
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    onnx.save(model, target)


def write_family(folder):
    """base.onnx, its conversions, and inputs.npz, calibration.npz and validation.npz."""
    logging.disable(logging.WARNING)
    model, images = train()
    folder.mkdir(parents=True, exist_ok=True)
    base = folder / "base.onnx"
    onnx.save(model, base)
    for name, rows in (("inputs", images[:32]), ("calibration", images[:256]), ("validation", images[256:])):
        np.savez(folder / f"{name}.npz", x=rows)
    static(base, folder / "qdq.onnx", images[:256])
    static(base, folder / "qop.onnx", images[:256], "QOperator")
    quantization.quantize_dynamic(base, folder / "int8.onnx", weight_type=quantization.QuantType.QUInt8)
    half(base, folder / "fp16.onnx")
    four_bits(base, folder / "q4.onnx")
    logging.disable(logging.NOTSET)
    return folder
