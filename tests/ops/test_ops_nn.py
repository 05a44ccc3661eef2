"""Products, convolutions, pools, samplers, recurrent cells and attention, against onnxruntime and numpy."""

from dataclasses import replace

import numpy as np
import pytest

import nn_cases
from differential import (
    MICROSOFT,
    Case,
    Draw,
    Fixed,
    assert_refused,
    build,
    check_cases,
    ints,
    reference_outputs,
    run_case,
)
from nn_cases import codes, normal
from support import evaluate, lockstep, onnxruntime_outputs, save_arrays, save_model

# A requantised value may land one step away, where float32 rounding decides a tie.
WITHIN_A_STEP = ["qlinear_matmul", "qlinear_conv", "qlinear_pool"]
ALIGNED = {"coordinate_transformation_mode": "align_corners"}


def drawn(name, count):
    draw = Draw(1)
    return [nn_cases.GENERATORS[name](draw) for _ in range(count)]


@pytest.mark.parametrize("name", nn_cases.GENERATORS)
def test_agrees_with_onnxruntime(tmp_path, name):
    count = 120 if name in ("resize", "recurrent") else 40
    check_cases(tmp_path, drawn(name, count), atol=1 if name in WITHIN_A_STEP else 1e-4, rtol=1e-3)


def large_cases():
    """Big enough to be cut into blocks and tasks, at sizes that leave remainders. Weights lie in the file."""
    draw = Draw(2)

    def weights(*shape):
        return Fixed(normal(draw, *shape) / 8)

    image, deep, wide = normal(draw, 2, 24, 37, 41), normal(draw, 1, 96, 9, 9), normal(draw, 1, 4, 20011)
    return [
        Case("MatMul", [normal(draw, 67, 130), weights(130, 1601)]),
        Case("MatMul", [normal(draw, 1, 1100), weights(1100, 1003)]),
        Case("MatMul", [normal(draw, 3, 1, 300, 33), weights(2, 33, 70)]),
        Case("Gemm", [normal(draw, 90, 811), weights(50, 90), weights(50)], {"transA": 1, "transB": 1}),
        Case("Gemm", [normal(draw, 90, 50), weights(811, 90), weights(811)], {"transA": 1, "transB": 1}),
        Case("Conv", [image, weights(10, 24, 5, 5), weights(10)], {"pads": [2, 1, 0, 2]}),
        Case("Conv", [image, weights(10, 12, 3, 3)], {"strides": [2, 2], "pads": [1] * 4, "group": 2}),
        Case("Conv", [image, weights(24, 1, 3, 3), weights(24)], {"pads": [1] * 4, "group": 24}),
        Case("Conv", [image, weights(48, 1, 7, 7)], {"strides": [2, 2], "pads": [3] * 4, "group": 24}),
        Case("Conv", [normal(draw, 1, 300, 31, 33), weights(20, 300, 1, 1), weights(20)]),
        Case("Conv", [deep, weights(75, 96, 3, 3), weights(75)], {"pads": [1] * 4}),
        Case("Conv", [normal(draw, 3, 33, 23, 29), weights(35, 33, 3, 3)]),
        Case("Conv", [wide, weights(6, 4, 7)], {"dilations": [3], "pads": [9, 9]}),
        Case("ConvTranspose", [deep, weights(96, 30, 4, 4), weights(30)], {"strides": [2, 2], "pads": [1] * 4}),
        Case("MaxPool", [image], {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4}),
        Case("AveragePool", [image], {"kernel_shape": [3, 3], "pads": [1] * 4}),
        Case("ConvInteger", [codes(draw, np.uint8, 1, 40, 23, 23), codes(draw, np.uint8, 9, 40, 3, 3)]),
        Case(
            "MatMulInteger",
            [codes(draw, np.uint8, 261, 300), codes(draw, np.uint8, 300, 531), None, codes(draw, np.uint8, 531)],
        ),
        Case("MultiHeadAttention", [normal(draw, 1, 130, 256)] * 3, {"num_heads": 4}, domain=MICROSOFT),
    ]


def test_large_operands_agree_with_onnxruntime(tmp_path):
    check_cases(tmp_path, large_cases(), atol=1e-4)


def test_products_of_every_remainder(tmp_path):
    """The kernels take 6 rows, 16 or 8 columns and pairs of terms at a time, in tiles of 128 columns."""
    draw, cases = Draw(6), []
    for m in range(1, 14):
        n, k = draw.choice(0, 128) + draw.int(1, 33), draw.choice(0, 250, 510) + draw.int(1, 9)
        a, b, dtype = normal(draw, m, k), normal(draw, k, n) / 8, draw.choice(np.int8, np.uint8)
        cases += [Case("MatMul", [a, Fixed(b)]), Case("Gemm", [a, Fixed(b.T.copy())], {"transB": 1})]
        for width in (n, 144):
            weights, zeros = (codes(draw, dtype, *shape, weights=True) for shape in ((k, width), (width,)))
            cases.append(Case("MatMulInteger", [codes(draw, np.uint8, m, k), weights, codes(draw, np.uint8), zeros]))
    for dtype in (np.int8, np.uint8):
        weights, zeros = (codes(draw, dtype, *shape, weights=True) for shape in ((70, 24), (24,)))
        cases.append(Case("MatMulInteger", [codes(draw, np.uint8, 1, 70), weights, codes(draw, np.uint8), zeros]))
    cases.append(Case("MatMul", [normal(draw, 1, 70, dtype=np.float16), normal(draw, 70, 24, dtype=np.float16)]))
    check_cases(tmp_path, cases, atol=1e-4)


def deep_convolution(draw, few_tiles):
    """Large enough for Winograd's method, which divides its work otherwise if there are more filters than tiles."""
    channels, filters = draw.choice(32, 37, 41, 133), draw.int(70, 90) if few_tiles else draw.int(32, 41)
    sizes = (draw.int(9, 11), draw.int(9, 11)) if few_tiles else (draw.int(16, 21), draw.int(16, 40))
    x, w = (
        normal(draw, draw.int(1, 3), channels, *sizes),
        normal(draw, filters, channels, 3, 3),
    )
    inputs = [x, Fixed(w / 8), draw.choice(None, normal(draw, filters))]
    return Case("Conv", inputs, {"pads": nn_cases.numbers(draw, 0, 2, 4)})


def test_deep_convolutions_agree_with_onnxruntime(tmp_path):
    draw = Draw(7)
    cases = [deep_convolution(draw, k % 2) for k in range(16)]
    cases[0].inputs[0][0, 0, 5, 5] = np.inf
    check_cases(tmp_path, cases, atol=1e-4)


def test_large_float16_weights_agree_with_onnxruntime(tmp_path):
    draw = Draw(5)
    a, b = normal(draw, 2, 7, 300, dtype=np.float16), normal(draw, 2, 300, 530, dtype=np.float16)
    cases = [Case("MatMul", [a, Fixed(b)]), Case("Gemm", [a[0, :1], Fixed(b[0].T.copy())], {"transB": 1})]
    check_cases(tmp_path, cases)


def test_any_number_of_threads_gives_the_same_bits(tmp_path):
    model, inputs = build(list(enumerate(large_cases())))
    files = [save_model(tmp_path / "model.onnx", model), "--inputs", save_arrays(tmp_path / "inputs.npz", inputs)]
    results = []
    for threads in (1, 2, 5):
        lockstep("trace", *files, "--save", tmp_path / "saved.npz", "--threads", threads, status=0)
        with np.load(tmp_path / "saved.npz") as saved:
            results.append({name: saved[name].tobytes() for name in saved})
    assert len(results[0]) == len(model.graph.output)
    assert [name for other in results[1:] for name in other if other[name] != results[0][name]] == []


def test_integer_products_are_exact_at_the_ends_of_their_range(tmp_path):
    draw = Draw(3)
    a, b = draw.array((5, 9001), np.uint8, 253, 255), draw.array((9001, 19), np.int8, -128, -126)
    expected = a.astype(np.int64) @ (b.astype(np.int64) - 127)
    (product,) = run_case(tmp_path, Case("MatMulInteger", [a, b, None, np.int8(127)]))
    np.testing.assert_array_equal(product, expected)
    (image,) = run_case(tmp_path, Case("ConvInteger", [a[:, :, None], b.T[:, :, None].copy(), None, np.int8(127)]))
    np.testing.assert_array_equal(image[:, :, 0], expected)


@pytest.mark.parametrize("name", ["qlinear_conv", "qlinear_pool"])
def test_a_zero_point_of_one_element_adds_no_axes(tmp_path, name):
    for case in drawn(name, 3):
        place = 7 if name == "qlinear_conv" else 4
        inputs = [x.reshape([1] * 6) if k == place else x for k, x in enumerate(case.inputs)]
        (got,), (expected,) = run_case(tmp_path, replace(case, inputs=inputs)), run_case(tmp_path, case)
        np.testing.assert_array_equal(got, expected, strict=True)


def with_floats(case, dtype):
    def convert(x):
        return x.astype(dtype) if isinstance(x, np.ndarray) and x.dtype.kind == "f" else x

    return replace(case, inputs=[convert(x) for x in case.inputs])


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float16, 2e-3), (np.float64, 1e-4)])
def test_other_floats_give_the_float32_result(tmp_path, dtype, tolerance):
    names = "conv conv_transpose deform_conv average_pool lp_pool roi_align recurrent attention rotary_embedding"
    cases = [with_floats(case, dtype) for name in names.split() for case in drawn(name, 12) if case.opset >= 22]
    for opset in {case.opset for case in cases}:
        group = [case for case in cases if case.opset == opset]
        got = evaluate(tmp_path, *build(list(enumerate(group))))
        expected = onnxruntime_outputs(*build([(k, with_floats(case, np.float32)) for k, case in enumerate(group)]))
        for name, value in expected.items():
            assert got[name].dtype == dtype
            np.testing.assert_allclose(got[name], value, tolerance, tolerance, err_msg=name)


def test_batch_first_layout_is_a_transposition(tmp_path):
    for case in drawn("recurrent", 6):
        inputs = [x if x is None or k not in (0, 5, 6) else x.swapaxes(0, 1).copy() for k, x in enumerate(case.inputs)]
        y, *states = run_case(tmp_path, replace(case, inputs=inputs, attrs=case.attrs | {"layout": 1}, opset=14))
        got = [y.transpose(1, 2, 0, 3), *(state.swapaxes(0, 1) for state in states)]
        for ours, theirs in zip(got, onnxruntime_outputs(*build([(0, case)])).values(), strict=True):
            np.testing.assert_allclose(ours, theirs, 1e-3, 1e-4)


def test_cases_beyond_onnxruntime_agree_with_the_reference(tmp_path):
    draw = Draw(4)
    image, pixels = normal(draw, 1, 2, 7, 6), codes(draw, np.uint8, 1, 1, 4, 5)
    cases = [
        Case("Conv", [image, normal(draw, 3, 2, 3, 2)], {"auto_pad": "SAME_LOWER", "dilations": [2, 2]}),
        Case("Resize", [normal(draw, 3, 4, 5), None, None, ints(5, 2, 9)], {"mode": "cubic"}),
        Case("Resize", [pixels, None, None, ints(1, 1, 7, 9)], {"mode": "cubic"}),
        Case("GridSample", [normal(draw, 1, 2, 5), normal(draw, 1, 7, 1)], {"mode": "cubic"}, opset=20),
        *(nn_cases.col2im(draw, rank=3) for _ in range(4)),
    ]
    check_cases(tmp_path, cases, oracle=reference_outputs)


def test_an_attribute_that_restates_the_weights_is_no_difference(tmp_path):
    def model(name, attrs):
        built, _ = build([(0, Case("Conv", [zeros(1, 1, 5), Fixed(zeros(1, 1, 3))], attrs))])
        return save_model(tmp_path / name, built)

    plain = model("plain.onnx", {})
    lockstep("compare", plain, model("restated.onnx", {"kernel_shape": [3]}), "--mode", "nodes", status=0)
    lockstep("compare", plain, model("padded.onnx", {"pads": [1, 0]}), "--mode", "nodes", status=1)


def zeros(*shape, dtype=np.float32):
    return np.zeros(shape, dtype)


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        (Case("Conv", [zeros(0, 2, 5), zeros(3, 2, 2)]), zeros(0, 3, 4)),
        (Case("Conv", [zeros(1, 0, 2), zeros(2, 0, 1), np.float32([1, 2])]), [[[1, 1], [2, 2]]]),
        (Case("ConvTranspose", [zeros(0, 2, 5), zeros(2, 3, 2)]), zeros(0, 3, 6)),
        (Case("AveragePool", [zeros(0, 2, 5)], {"kernel_shape": [2]}), zeros(0, 2, 4)),
        (Case("MaxPool", [np.float32([[[np.nan, 1, 2]]])], {"kernel_shape": [2]}), [[[np.nan, 2]]]),
        (Case("MaxPool", [np.float32([[[-np.inf]]])], {"kernel_shape": [1]}), [[[-np.inf]]]),
        (Case("RoiAlign", [zeros(1, 2, 3, 3), zeros(0, 4), zeros(0, dtype=np.int64)]), zeros(0, 2, 1, 1)),
        (Case("GRU", [zeros(0, 2, 3), zeros(1, 6, 3), zeros(1, 6, 2)]), zeros(0, 1, 2, 2)),
        (
            Case("Resize", [np.float32([1, np.inf]), None, None, ints(3)], {"mode": "linear"} | ALIGNED),
            [1, np.inf, np.inf],
        ),
        (
            Case("Attention", [zeros(1, 1, 2, 1) + 1] * 3 + [np.array([[True] * 2, [False] * 2])], opset=23),
            [[[[1], [0]]]],
        ),
    ],
    ids=lambda value: getattr(value, "op", ""),
)
def test_empty_and_non_finite_inputs(tmp_path, case, expected):
    np.testing.assert_array_equal(run_case(tmp_path, case)[0], np.float32(expected), strict=True)


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        (Case("MatMul", [zeros(2, 3), zeros(4, 2)]), "inner dimensions differ"),
        (Case("Gemm", [zeros(2, 3), zeros(3, 2), zeros(3)]), "does not broadcast"),
        (Case("Conv", [zeros(1, 3, 5), zeros(2, 2, 3)]), "has 3 channels"),
        (Case("Conv", [zeros(1, 1, 2), zeros(1, 1, 7)]), "the kernel spans 7"),
        (Case("Conv", [zeros(1, 1, 5), zeros(1, 1, 3)], {"strides": [0]}), "strides must be from 1"),
        (Case("MaxPool", [zeros(1, 1, 5)], {"kernel_shape": [2], "pads": [2**62, 0]}), "pads must be from 0"),
        (Case("MaxUnpool", [zeros(1, 1, 1), np.array([[[2]]])], {"kernel_shape": [2]}), "index 2 is outside"),
        (Case("Resize", [zeros(2), None, np.float32([np.nan])]), "scales must be positive"),
        (Case("RoiAlign", [zeros(1, 1, 2, 2), zeros(1, 4), np.array([1])]), "the batch does not have"),
        (Case("RNN", [zeros(2, 1, 1), zeros(1, 1, 1), zeros(1, 1, 1), None, np.int32([3])]), "X has 2 steps"),
        (Case("Attention", [zeros(1, 3, 1, 2), zeros(1, 2, 1, 2), zeros(1, 2, 1, 2)], opset=23), "multiple of"),
        (
            Case("RotaryEmbedding", [zeros(1, 1, 1, 2), zeros(4, 1), zeros(4, 1), np.array([[4]])], opset=23),
            "position 4",
        ),
        (
            Case("Attention", [zeros(1, 1, 2), zeros(2, 6)], {"num_heads": 1, "do_rotary": 1}, domain=MICROSOFT),
            "do_rotary",
        ),
    ],
    ids=lambda value: getattr(value, "op", ""),
)
def test_bad_operands_are_named(tmp_path, case, reason):
    assert_refused(tmp_path, case, reason)
