"""Mixtures of experts, against onnxruntime. What its CPU provider lacks is held to numpy, or an equivalent."""

from dataclasses import replace

import numpy as np
import pytest

from differential import MICROSOFT, Case, Draw, Fixed, assert_refused, build, check_cases, run_case
from nn_cases import codes, maybe, normal, scales
from support import onnxruntime_outputs, report, save_model


def mixture_parts(draw, hidden):
    experts, tokens = draw.int(2, 5), draw.int(1, 6)
    attrs = {"k": draw.int(1, experts), "normalize_routing_weights": draw.int(0, 1)}
    attrs["activation_type"] = draw.choice("relu", "gelu", "silu", "identity", "swiglu", "swiglu")
    if attrs["activation_type"] == "swiglu":
        attrs |= {"swiglu_fusion": 1, "swiglu_limit": maybe(draw, 0.7)}
        attrs |= {"activation_alpha": maybe(draw, 1.7), "activation_beta": maybe(draw, 1.0)}
    x = normal(draw, *draw.choice((tokens,), (1, tokens)), hidden)
    return attrs, [x, normal(draw, tokens, experts)], experts, 2 if "swiglu_fusion" in attrs else 1


def moe(draw):
    hidden, inner = draw.choice(8, 24), draw.choice(4, 16)
    attrs, inputs, experts, fused = mixture_parts(draw, hidden)
    for n, k in ((fused * inner, hidden), (hidden, inner)):
        inputs += [Fixed(normal(draw, experts, n, k) / 4), maybe(draw, normal(draw, experts, n))]
    return Case("MoE", inputs, attrs, domain=MICROSOFT)


def qmoe(draw):
    hidden, inner, bits, block = draw.choice(32, 64), 32, draw.choice(2, 4, 4, 8), draw.choice(None, 16, 32)
    attrs, inputs, experts, fused = mixture_parts(draw, hidden)
    attrs |= {"expert_weight_bits": bits, "block_size": block, "accuracy_level": maybe(draw, 4)}
    zeros, asymmetric = [], draw.int(0, 1)
    for n, k in ((fused * inner, hidden), (hidden, inner)):
        shape = (experts, n, k // block) if block else (experts, n)
        inputs += [Fixed(codes(draw, np.uint8, experts, n, k * bits // 8)), Fixed(scales(draw, *shape, size=0.5**bits))]
        inputs.append(maybe(draw, normal(draw, experts, n)))
        zeros.append(Fixed(codes(draw, np.uint8, *shape[:-1], -(-shape[-1] * bits // 8))) if asymmetric else None)
    inputs += [None] * 3 + zeros + [None, maybe(draw, abs(inputs[1]) + 1)]
    return Case("QMoE", inputs, attrs, domain=MICROSOFT)


@pytest.mark.parametrize("generator", [moe, qmoe])
def test_agrees_with_onnxruntime(tmp_path, generator):
    draw = Draw(1)
    check_cases(tmp_path, [generator(draw) for _ in range(80)], atol=2e-4, rtol=1e-3)


def gate_for_a_gpu(gate, up, attrs):
    if attrs["activation_type"] == "relu2":
        return np.maximum(gate, 0) ** 2
    if attrs["activation_type"] == "geglu":
        return gate * (1 + np.tanh(np.sqrt(2 / np.pi) * (gate + 0.044715 * gate**3))) / 2 * up
    limit, after = attrs["swiglu_limit"], attrs["swiglu_limit_after_activation"]
    gate = gate if after else np.minimum(gate, limit)
    gate = gate / (1 + np.exp(-attrs["activation_alpha"] * gate))
    return (np.minimum(gate, limit) if after else gate) * (np.clip(up, -limit, limit) + attrs["activation_beta"])


def mixture_for_a_gpu(x, logits, layers, attrs):
    """Each layer is its weights and its bias. Every expert takes every token."""

    def project(x, weights, bias):
        return x @ weights.mT + (0 if bias is None else bias[:, None])

    gate = project(x, *layers[0])
    up = project(x, *layers[2]) if len(layers) == 3 else None
    if attrs["swiglu_fusion"]:
        gate, up = np.split(gate, 2, -1) if attrs["swiglu_fusion"] == 2 else (gate[..., 0::2], gate[..., 1::2])
    shares = np.exp(logits) * (logits >= np.sort(logits)[:, [-attrs["k"]]])
    results = project(gate_for_a_gpu(gate, up, attrs), *layers[1])
    return np.float32(np.einsum("te,eth->th", shares / shares.sum(-1, keepdims=True), results))


def case_for_a_gpu(draw, op):
    """A case with the activations, layouts and widths that only the CUDA provider has, and its result."""
    activation, fusion = draw.choice(("relu2", 0), ("geglu", 1), ("geglu", 2), *(("swiglu", k) for k in range(3)))
    attrs = {"k": draw.int(1, 3), "normalize_routing_weights": 1, "activation_type": activation}
    attrs |= {"swiglu_fusion": fusion, "swiglu_limit": 0.7, "activation_alpha": 1.7, "activation_beta": 0.5}
    attrs["swiglu_limit_after_activation"] = draw.int(0, 1) if activation == "swiglu" else None
    shapes = [(3, 16 if fusion else 8, 12), (3, 12, 8)] + [(3, 8, 12)] * (activation == "swiglu" and not fusion)
    inputs, layers, zeros = [normal(draw, 5, 12), normal(draw, 5, 3)], [], []
    for number, shape in enumerate(shapes, 1):
        weights, bias = normal(draw, *shape) / 4, maybe(draw, normal(draw, *shape[:2]))
        if op == "QMoE":
            bits = attrs[f"fc{number}_expert_weight_bits"] = draw.choice(2, 4, 8)
            values, zero = (draw.array(each, np.uint8, 0, 2**bits - 1) for each in (shape, shape[:2]))
            steps = scales(draw, *shape[:2], size=0.5**bits)
            weights = (np.float32(values) - zero[..., None]) * steps[..., None]
            zeros.append(Fixed(pack(zero, bits)))
        inputs += [Fixed(pack(values, bits)), Fixed(steps), bias] if op == "QMoE" else [Fixed(weights), bias]
        layers.append((weights, bias))
    if op == "QMoE":
        inputs += [None] * (11 - len(inputs)) + zeros
    return Case(op, inputs, attrs, domain=MICROSOFT), mixture_for_a_gpu(*inputs[:2], layers, attrs)


def pack(values, bits):
    """Along the last axis, the first in the lowest bits."""
    return np.uint8(values.reshape(*values.shape[:-1], -1, 8 // bits) @ 2 ** np.arange(0, 8, bits))


@pytest.mark.parametrize("op", ["MoE", "QMoE"])
def test_options_for_a_gpu_agree_with_numpy(tmp_path, op):
    draw = Draw(6)
    cases, results = zip(*(case_for_a_gpu(draw, op) for _ in range(40)), strict=True)
    expected = {f"c{number}_y0": y for number, y in enumerate(results)}
    check_cases(tmp_path, cases, atol=2e-4, rtol=1e-3, oracle=lambda *_: expected)


def gated(first, third=None, **attrs):
    draw = Draw(2)
    inputs = [normal(draw, 5, 8), normal(draw, 5, 3), first, None, normal(draw, 3, 8, 4), None, third]
    return Case("MoE", inputs, {"k": 2, "activation_type": "swiglu", **attrs}, domain=MICROSOFT)


def test_every_layout_of_the_gate_is_one_function(tmp_path):
    weights = normal(Draw(3), 3, 8, 8)
    gate, up = weights[:, 0::2].copy(), weights[:, 1::2].copy()
    (expected,) = onnxruntime_outputs(*build([(0, gated(weights, swiglu_fusion=1))])).values()
    halves = np.concatenate([gate, up], axis=1)
    for case in (gated(halves, swiglu_fusion=2), gated(gate, up), gated(gate, up, activation_type="silu")):
        np.testing.assert_allclose(run_case(tmp_path, case)[0], expected, 1e-4, 1e-4)


def test_sparse_mixer(tmp_path):
    """Each expert here gives one column, so the result is the shares. Logits within 2% of the best share with it."""
    logits = np.float32([[1, 5, 3, 0], [5, 4.95, 1, 4.93]])
    inputs = [np.ones((2, 4), np.float32), logits, np.eye(4, dtype=np.float32)[:, None], None]
    inputs.append(np.eye(4, dtype=np.float32)[:, :, None])
    (y,) = run_case(tmp_path, Case("MoE", inputs, {"k": 2, "use_sparse_mixer": 1}, domain=MICROSOFT))
    best, second, third = np.exp([5, 4.95, 4.93])
    expected = [[0, 1, 1, 0], [best / (best + second + third), second / (second + third), 0, 0]]
    np.testing.assert_allclose(y, expected, 1e-5)


@pytest.mark.parametrize(
    ("name", "value"), [("quant_type", "fp4"), ("weights_prepacked", 1), ("expert_weight_bits", 3)]
)
def test_what_is_not_supported_is_named(tmp_path, name, value):
    case = qmoe(Draw(4))
    assert_refused(tmp_path, replace(case, attrs=case.attrs | {name: value}), name)


@pytest.mark.parametrize(
    ("attrs", "diagnosis"),
    [
        ({}, "rounding"),
        ({"normalize_routing_weights": 0}, "rounding"),
        ({"activation_type": "gelu"}, "fault"),
        ({"k": 1}, "fault"),
    ],
)
def test_quantised_experts_are_told_from_faulty_ones(tmp_path, attrs, diagnosis):
    draw = Draw(5)
    plain = [normal(draw, 6, 64), normal(draw, 6, 4)]
    packed = list(plain)
    for shape in ((4, 32, 64), (4, 64, 32)):
        weights = normal(draw, *shape) / 8
        steps = abs(weights).reshape(*shape[:2], -1, 32).max(-1) / 7
        nibbles = np.uint8(np.round(weights / steps.repeat(32, -1)) + 8)
        plain += [Fixed(weights), None]
        packed += [Fixed(nibbles[..., 0::2] | nibbles[..., 1::2] << 4), Fixed(steps), None]
    shared = {"k": 2, "normalize_routing_weights": 1}
    cases = [
        Case("MoE", plain, shared, domain=MICROSOFT),
        Case("QMoE", packed, shared | {"block_size": 32} | attrs, domain=MICROSOFT),
    ]
    pair = [save_model(tmp_path / f"{case.op}.onnx", build([(0, case)])[0]) for case in cases]
    result = report("compare", *pair)
    assert result["diagnosis"] == diagnosis, result["summary"]
