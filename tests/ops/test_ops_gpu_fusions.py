"""What onnxruntime's optimisers write for GPUs. It has no CPU kernels for these, so numpy is the oracle."""

import math

import numpy as np
import pytest

import nn_cases
from differential import MICROSOFT, Case, Draw, Fixed, assert_refused, build, check_cases, output_names
from support import onnxruntime_outputs


def fused(op, *inputs, outputs=1, **attrs):
    return Case(op, list(inputs), attrs, outputs=outputs, domain=MICROSOFT)


def check(folder, pairs):
    """Each pair is a case and its expected outputs, which may be in any precision."""
    expected = {
        name: value.astype(case.inputs[0].dtype)
        for number, (case, values) in enumerate(pairs)
        for name, value in zip(output_names(number, case), values, strict=True)
    }
    check_cases(folder, [case for case, _ in pairs], atol=1e-4, oracle=lambda *_: expected)


def bias_add(draw, dtype):
    shape = draw.shape(3, 3)
    x, bias, skip = (draw.array(part, dtype) for part in (shape, shape[2:], shape))
    return fused("BiasAdd", x, bias, skip), [x.astype(float) + bias + skip]


def bias_split_gelu(draw, dtype):
    batch, length, half = draw.shape(3, 3)
    x, bias = draw.array((batch, length, 2 * half), dtype), draw.array((2 * half,), dtype)
    left, right = np.split(x.astype(float) + bias, 2, axis=2)
    erf = np.vectorize(math.erf, [float])
    return fused("BiasSplitGelu", x, bias), [left * right * (1 + erf(right / math.sqrt(2))) / 2]


def bias_softmax(draw, dtype):
    shape, inner = draw.shape(1), draw.int(0, 1)
    axis = draw.int(0, len(shape) - 1)
    cut = draw.int(0, axis)
    leading = shape[:cut] + (1,) * (axis - cut) if inner else shape[cut:axis]
    x, bias = draw.array(shape, dtype), draw.array(leading + shape[axis:], dtype)
    weights = np.exp(x.astype(float) + bias)
    case = fused("BiasSoftmax", x, bias, axis=axis - draw.choice(0, x.ndim), is_inner_broadcast=inner)
    return case, [weights / weights.sum(tuple(range(axis, x.ndim)), keepdims=True)]


def group_norm(draw, dtype):
    batch, height, width, groups, each = nn_cases.numbers(draw, 1, 3, 5)
    last, silu, channels = draw.int(0, 1), draw.int(0, 1), groups * each
    shape = (batch, height, width, channels)
    x, skip = draw.array(shape, dtype), draw.array(draw.choice(shape, (batch, 1, 1, channels)), dtype)
    gamma, beta, bias = draw.array((channels,)), draw.array((channels,)), draw.array((channels,), dtype)
    attrs = {"groups": groups, "activation": silu, "channels_last": None if last else 0, "epsilon": 0.01}

    def placed(image):
        return image if last else image.transpose(0, 3, 1, 2).copy()

    def normalised(image):
        parts, axes = image.astype(float).reshape(batch, -1, groups, each), (1, 3)
        parts = (parts - parts.mean(axes, keepdims=True)) / np.sqrt(parts.var(axes, keepdims=True) + 0.01)
        y = parts.reshape(shape) * gamma + beta
        return placed(y / (1 + np.exp(-y)) if silu else y)

    if draw.int(0, 2) == 0:
        return fused("GroupNorm", placed(x), gamma, beta, **attrs), [normalised(x)]
    bias = draw.choice(None, bias)
    total = x.astype(float) + skip + (0 if bias is None else bias)
    skip = skip[:, 0, 0] if skip.shape[1:3] == (1, 1) and draw.int(0, 1) else placed(skip)
    case = fused("SkipGroupNorm", placed(x), gamma, beta, skip, bias, outputs=2, **attrs)
    return case, [normalised(total), placed(total)]


@pytest.mark.parametrize("generate", [bias_add, bias_split_gelu, bias_softmax, group_norm])
def test_agrees_with_numpy(tmp_path, generate):
    draw = Draw(1)
    check(tmp_path, [generate(draw, dtype) for dtype in (np.float32, np.float16) * 25])


def test_nhwc_conv_is_conv_with_the_channels_last(tmp_path):
    draw = Draw(2)
    plain = [nn_cases.conv(draw) for _ in range(20)]
    results = onnxruntime_outputs(*build(list(enumerate(plain)))).values()
    pairs = []
    for case, y in zip(plain, results, strict=True):
        x, w, y = (np.moveaxis(array, 1, -1).copy() for array in (*case.inputs[:2], y))
        pairs.append((fused("NhwcConv", x, Fixed(w), case.inputs[2], **case.attrs), [y]))
    check(tmp_path, pairs)


def ones(*shape):
    return np.ones(shape, np.float32)


IMAGE = [ones(1, 2, 2, 4), ones(4), ones(4)]
WRONG = {
    "skip must have shape [1,2,3]": fused("BiasAdd", ones(1, 2, 3), ones(3), ones(1, 1, 3)),
    "3 channels cannot be split into 2": fused("BiasSplitGelu", ones(1, 2, 3), ones(3)),
    "[3,4] cannot be repeated": fused("BiasSoftmax", ones(2, 4), ones(3, 4), is_inner_broadcast=0),
    "[0] cannot be repeated": fused("BiasSoftmax", ones(2, 4), ones(0), is_inner_broadcast=1),
    "4 channels cannot be split into 3": fused("GroupNorm", *IMAGE, groups=3, activation=0),
    "activation cannot be 2": fused("GroupNorm", *IMAGE, groups=2, activation=2),
    "skip must have shape [1,4]": fused("SkipGroupNorm", *IMAGE, ones(2, 4), groups=2, activation=0),
    "the weights must have the input's rank": fused("NhwcConv", ones(1, 2, 2, 4), ones(4)),
}


@pytest.mark.parametrize("reason", WRONG)
def test_a_wrong_node_is_named_with_the_reason(tmp_path, reason):
    assert_refused(tmp_path, WRONG[reason], reason)
