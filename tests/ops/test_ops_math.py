"""Elementwise, reducing, normalising, quantising and signal operators against independent oracles."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from differential import (
    MICROSOFT,
    Case,
    Draw,
    Fixed,
    assert_refused,
    build,
    check_cases,
    inferred_results,
    ints,
    reference_outputs,
    run_case,
)
from support import evaluate, lockstep, make_model, report, save_model

F16, F32, F64 = np.float16, np.float32, np.float64
I8, U8, I32, I64, U64 = np.int8, np.uint8, np.int32, np.int64, np.uint64
SPECIALS = np.array([np.nan, np.inf, -np.inf, 0, -0.0, 1, -1, 1e-40, 1e4, -1e4, -100, 3e38, -3e38], F32)


def fixed(value, dtype=F32):
    return Fixed(np.array(value, dtype))


def test_unary(tmp_path):
    draw = Draw(1)
    domains = {
        (-3, 3): "Abs Neg Sign Ceil Floor Round Sin Cos Atan Sinh Cosh Asinh Exp Erf Relu Tanh Sigmoid Softsign "
        "Softplus HardSwish Mish IsNaN",
        (-0.9, 0.9): "Tan Asin Acos Atanh",
        (1.1, 9): "Reciprocal Sqrt Log Acosh",
    }
    cases = [
        Case(op, [draw.array(draw.shape(), dtype, *domain)])
        for domain, ops in domains.items()
        for op in ops.split()
        for dtype in (F32, F32, F16)
    ]
    cases += [Case(op, [draw.array((9,), dtype, -99, 99)]) for op in ("Abs", "Neg", "Sign") for dtype in (I8, I64)]
    check_cases(tmp_path, cases)


def test_activations_with_attributes(tmp_path):
    draw = Draw(2)
    attributes = {
        "LeakyRelu": ["alpha"],
        "ThresholdedRelu": ["alpha"],
        "Elu": ["alpha"],
        "Celu": ["alpha"],
        "Selu": ["alpha", "gamma"],
        "HardSigmoid": ["alpha", "beta"],
        "Shrink": ["bias", "lambd"],
    }
    cases = []
    for _ in range(4):
        x = draw.array(draw.shape(1))
        bias = draw.array(x.shape[-1:])
        cases += [
            Case(op, [x], {name: draw.choice(None, 0.3, 1.7) for name in names}) for op, names in attributes.items()
        ]
        cases += [
            Case("Clip", [x], {"min": draw.choice(None, -1.0), "max": draw.choice(None, 0.5)}, opset=7),
            Case("Clip", [x, draw.choice(None, F32(-1), F32(2)), draw.choice(None, F32(0.5))]),
            Case("Clip", [draw.array((8,), I64, 2**60, 2**60 + 9), I64(2**60 + 3), I64(2**60 + 5)]),
            Case("PRelu", [x, draw.array(draw.narrower(x.shape))], opset=draw.choice(7, 18)),
            Case("Gelu", [x], {"approximate": draw.choice("none", "tanh")}, opset=20),
            Case("Gelu", [x], domain=MICROSOFT),
            Case("QuickGelu", [x], {"alpha": draw.choice(None, 1.0)}, domain=MICROSOFT),
        ]
        if x.size:
            cases += [Case(op, [x, bias], domain=MICROSOFT) for op in ("BiasGelu", "FastGelu")]
    check_cases(tmp_path, cases)


@pytest.mark.parametrize(
    ("op", "function"),
    [
        ("Exp", np.exp),
        ("Log", np.log),
        ("Tanh", np.tanh),
        ("Sqrt", np.sqrt),
        ("Sigmoid", lambda x: 1 / (1 + np.exp(-x))),
        ("Softplus", lambda x: np.logaddexp(0, x)),
        ("Relu", lambda x: np.maximum(x, 0)),
    ],
)
def test_special_values_give_the_same_bits_anywhere_in_a_tensor(tmp_path, op, function):
    (got,) = run_case(tmp_path, Case(op, [np.tile(SPECIALS, (47, 1))]))
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(got[0], function(SPECIALS.astype(F64)).astype(F32), rtol=1e-6, atol=3e-45)
    np.testing.assert_array_equal(got, np.tile(got[0], (47, 1)))


def test_binary(tmp_path):
    draw = Draw(3)

    def operands(dtype, low=-9, high=9, count=2):
        shape = draw.shape()
        return [draw.array(draw.narrower(shape), dtype, low, high) for _ in range(count)]

    cases = []
    for _ in range(3):
        for dtype in (F32, F64, F16, I32, I64):
            cases += [Case(op, operands(dtype)) for op in ("Add", "Sub", "Mul", "Equal", "Less", "GreaterOrEqual")]
            cases += [Case(op, operands(dtype, count=draw.int(1, 4))) for op in ("Min", "Max")]
            dividend, divisor = operands(dtype)
            divisor = np.where(divisor == 0, dtype(-2), divisor)
            cases.append(Case("Div", [dividend, divisor]))
            cases.append(Case("Mod", [dividend, divisor], {"fmod": draw.int(int(dtype not in (I32, I64)), 1)}))
            condition, *branches = operands(dtype, count=3)
            cases.append(Case("Where", [condition > 0, *branches]))
        cases += [Case(op, operands(F32), opset=7) for op in ("Add", "Div", "Greater")]
        cases += [Case(op, operands(F32, count=draw.int(1, 4))) for op in ("Sum", "Mean")]
        cases += [Case(op, operands(bool), opset=7) for op in ("And", "Or", "Xor", "Equal")]
        cases += [Case("Bitwise" + op, operands(draw.choice(I8, I64, U64))) for op in ("And", "Or", "Xor")]
        cases += [Case("BitShift", operands(U8, 0, 7), {"direction": way}) for way in ("LEFT", "RIGHT")]
        cases += [Case("Pow", operands(dtype, 1, 4)) for dtype in (F32, F64, I32, I64)]
        cases += [Case("Pow", [draw.array(draw.shape()), power]) for power in (F32(2), I64(3), F32([2]))]
    check_cases(tmp_path, cases)


def test_integers_wrap_and_never_trap(tmp_path):
    a, b = I64([-(2**63), 2**63 - 1, 7]), I64([-1, 2, 0])
    assert run_case(tmp_path, Case("Div", [a, b]))[0].tolist() == [-(2**63), 2**62 - 1, 0]
    assert run_case(tmp_path, Case("Mod", [a, b]))[0].tolist() == [0, 1, 0]
    assert run_case(tmp_path, Case("Mul", [a, b]))[0].tolist() == (a * b).tolist()
    assert run_case(tmp_path, Case("Add", [I8([127]), I8([3])]))[0].tolist() == [-126]


def test_casts(tmp_path):
    draw = Draw(4)
    dtypes = [bool, I8, U8, np.int16, np.uint16, I32, np.uint32, I64, U64, F16, F32, F64]
    codes = [helper.np_dtype_to_tensor_dtype(np.dtype(dtype)) for dtype in dtypes]
    cases = [Case("Cast", [draw.array(draw.shape(), dtype, 0, 100)], {"to": to}) for dtype in dtypes for to in codes]
    texts = np.array(["1.5", "-2e3", "NaN", "INF", "-inf", "7"], object)
    cases += [
        Case("Cast", [SPECIALS], {"to": TensorProto.STRING}),
        Case("Cast", [SPECIALS], {"to": TensorProto.FLOAT16}),
        Case("Cast", [I64([-(2**63), 5])], {"to": TensorProto.STRING}),
        Case("Cast", [texts], {"to": TensorProto.FLOAT}),
        Case("Cast", [np.array(["-9007199254740993"], object)], {"to": TensorProto.INT64}),
        Case("Where", [np.array([[True], [False]]), texts, texts[:1]]),
        Case("Equal", [texts, texts[1:2]], opset=19),
    ]
    check_cases(tmp_path, cases)


def test_reductions(tmp_path):
    draw = Draw(5)
    cases = []
    for name in ["Sum", "Mean", "Prod", "Min", "Max", "L1", "L2", "SumSquare", "LogSum", "LogSumExp"]:
        for opset in (7, 11, 13, 18) * 3:
            shape = draw.shape(empty=name in ("Sum", "Prod", "Max", "L1"))
            dtype = F32 if "Log" in name or 0 in shape else draw.choice(F32, F32, I32)
            x = draw.array(shape, dtype, 1, 2) if name in ("LogSum", "Prod") else draw.array(shape, dtype)
            x = x.astype(F32) if name == "Prod" else x
            axes = [int(k) for k in draw.rng.permutation(x.ndim)[: draw.int(0, x.ndim)]]
            if opset > 7 and x.size:
                axes = [k - draw.choice(0, x.ndim) for k in axes]
            attrs = {"keepdims": draw.int(0, 1)}
            if opset >= (13 if name == "Sum" else 18):
                attrs["noop_with_empty_axes"] = draw.int(0, 1)
                cases.append(Case("Reduce" + name, [x, ints(*axes)], attrs, opset))
            else:
                cases.append(Case("Reduce" + name, [x], {**attrs, "axes": axes or None}, opset))
    long = draw.array((3, 1100, 7))
    cases += [Case("ReduceMean", [x, ints(axis)]) for x in (long, long.reshape(3, 7, 1100)) for axis in range(3)]
    check_cases(tmp_path, cases)


def test_along_an_axis(tmp_path):
    draw = Draw(6)
    cases = []
    for opset in (7, 11, 13) * 5:
        x = draw.array(draw.shape(2), draw.choice(F32, F16))
        ties = draw.array(draw.shape(1, empty=False), I32)
        for op in ("Softmax", "LogSoftmax", "Hardmax"):
            cases.append(Case(op, [x], {"axis": draw.choice(None, draw.axis(x.ndim, opset > 7))}, opset))
        for op in ("ArgMin", "ArgMax"):
            attrs = {"axis": draw.axis(ties.ndim, opset > 7), "keepdims": draw.int(0, 1)}
            attrs["select_last_index"] = draw.int(0, 1) if opset > 11 else None
            cases.append(Case(op, [ties.astype(draw.choice(F32, I32))], attrs, opset))
        attrs = {"exclusive": draw.int(0, 1), "reverse": draw.int(0, 1)}
        cases.append(Case("CumSum", [ties.astype(draw.choice(F32, I64)), I32(draw.axis(ties.ndim))], attrs, 13))
    masked = np.where(draw.array((5, 37), bool), draw.array((5, 37)), draw.rng.choice(F32([-1e4, -np.inf]), (5, 37)))
    check_cases(tmp_path, [*cases, Case("Softmax", [masked], opset=13)])


def test_normalisations(tmp_path):
    draw = Draw(7)
    cases = []
    for _ in range(5):
        shape = (draw.int(1, 3), 6, *draw.shape(1, 3, empty=False), 3)
        x = draw.array(shape)
        epsilon = {"epsilon": draw.choice(None, 0.1)}
        channel = [draw.array((6,), F32, 0.5, 2) for _ in range(4)]
        axis = draw.axis(x.ndim)
        scale, bias = draw.array(shape[axis:]), draw.array(shape[axis:])
        image = draw.array((2, 6, 3, 2))
        cases += [
            Case("BatchNormalization", [x, *channel], epsilon, draw.choice(7, 9, 15)),
            Case("BatchNormalization", [x, *[draw.array(shape[1:], F32, 1, 2)] * 4], {"spatial": 0}, 7),
            Case("BatchNormalization", [x, *channel], {"training_mode": 1, "momentum": 0.7}, 15, outputs=3),
            Case("InstanceNormalization", [x, *channel[:2]], epsilon, 7),
            Case("GroupNormalization", [x, *channel[:2]], {"num_groups": draw.choice(1, 2, 6), **epsilon}, 21),
            Case("LayerNormalization", [x, scale, draw.choice(None, bias)], {"axis": axis, **epsilon}, outputs=3),
            Case("LayerNormalization", [x.astype(F16), draw.array((3,), F16)]),
            Case("SimplifiedLayerNormalization", [x, scale], {"axis": axis, **epsilon}),
            Case("RMSNormalization", [x, scale], {"axis": axis, **epsilon}, 23),
            Case("LpNormalization", [x], {"axis": axis, "p": draw.int(1, 2)}, 7),
            Case("MeanVarianceNormalization", [image], {"axes": draw.choice(None, [1, 2])}, 9),
            Case("LRN", [image], {"size": draw.choice(1, 3, 5), "alpha": 0.3, "beta": 0.6, "bias": 1.5}, 7),
        ]
    check_cases(tmp_path, cases, atol=5e-5)


def test_group_normalisation_once_scaled_by_group(tmp_path):
    draw = Draw(8)
    x, scale, bias = draw.array((2, 6, 5)), draw.array((3,)), draw.array((3,))
    (old,) = run_case(tmp_path, Case("GroupNormalization", [x, scale, bias], {"num_groups": 3}, 18))
    (new,) = run_case(tmp_path, Case("GroupNormalization", [x, scale.repeat(2), bias.repeat(2)], {"num_groups": 3}, 21))
    np.testing.assert_array_equal(old, new)


def test_fused_layer_norms(tmp_path):
    draw = Draw(9)
    cases = []
    for _ in range(5):
        batch, length, width = draw.int(1, 3), draw.int(1, 6), draw.choice(4, 19)
        x = draw.array((batch, length, width))
        skip = draw.array(draw.choice(x.shape, x.shape[1:]))
        gamma, beta, bias = (draw.array((width,)) for _ in range(3))
        ids, segments, positions = (draw.array((batch, length), I32, 0, 6) for _ in range(3))
        mask = (np.arange(length) < draw.array((batch, 1), I32, 1, length)).astype(I32)
        tables = [draw.array((7, width)) for _ in range(3)]
        codes = [draw.array(part.shape, U8, 0, 255) for part in (*tables, gamma, beta)]
        for op, inputs, outputs in [
            ("SkipLayerNormalization", [x, skip, gamma, draw.choice(None, beta), draw.choice(None, bias)], 1),
            ("SkipSimplifiedLayerNormalization", [x, skip, gamma, draw.choice(None, bias)], 1),
            ("EmbedLayerNormalization", [ids, segments, *tables, gamma, beta, mask, draw.choice(None, positions)], 3),
            ("EmbedLayerNormalization", [ids, None, *tables[:2], None, gamma, beta], 2),
            ("QEmbedLayerNormalization", [ids, segments, *codes, mask, *[F32(0.02)] * 5, *[U8(120)] * 5], 2),
        ]:
            cases.append(Case(op, inputs, {"epsilon": 1e-5}, outputs=outputs, domain=MICROSOFT))
    check_cases(tmp_path, cases)


def test_quantisation(tmp_path):
    draw = Draw(10)
    cases = []
    for dtype in (U8, I8, np.int16, np.uint16) * 3:
        x = draw.array(draw.shape(1, empty=False), F32, -40, 40)
        codes = draw.array(x.shape, dtype, -200, 200)
        axis, block = draw.axis(x.ndim), draw.int(2, 3)
        blocked = list(x.shape)
        blocked[axis] = -(-blocked[axis] // block)
        for shape, attrs in [
            ((), {}),
            ((x.shape[axis],), {"axis": axis}),
            (blocked, {"axis": axis, "block_size": block}),
        ]:
            parameters = [draw.array(shape, F32, 0.1, 1), draw.array(shape, dtype, -9, 9)]
            if attrs and np.prod(shape) == 1:
                continue
            opset = 21 if "block_size" in attrs or dtype not in (U8, I8) else 13 if attrs else 10
            cases.append(Case("QuantizeLinear", [x, *parameters], attrs, opset))
            cases.append(Case("DequantizeLinear", [codes, *parameters], attrs, opset))
            if "block_size" not in attrs:
                cases.append(Case("QuantizeLinear", [x, *parameters], attrs, domain=MICROSOFT))
                cases.append(Case("DequantizeLinear", [codes, *parameters], attrs, domain=MICROSOFT))
        cases.append(Case("DynamicQuantizeLinear", [x], outputs=3))
    cases += [
        Case("QuantizeLinear", [F32([0.5, 1.5, 2.5, -0.5, 1e9, -np.inf, np.inf]), F32(1), U8(3)]),
        Case("DequantizeLinear", [I32([2**30 + 1, -7]), F32(0.25)]),
        Case("DynamicQuantizeLinear", [np.zeros(3, F32)], outputs=3),
    ]
    check_cases(tmp_path, cases)


def test_long_runs_are_quantised_as_in_onnxruntime(tmp_path):
    draw = Draw(12)
    cases = []
    for dtype in (U8, I8):
        x, codes = draw.array((3, 5, 77), F32, -400, 400), draw.array((3, 5, 77), dtype, -128, 255)
        x[0, 0, :8] = x[0, 0, -8:] = [0.25, 0.75, -0.25, -0.75, 1e20, -1e20, np.inf, -np.inf]
        by_channel = [draw.array((5,), F32, 0.1, 2), draw.array((5,), dtype, -9, 9)]
        for parameters in ([F32(0.5), dtype(3)], by_channel):
            cases += [Case("QuantizeLinear", [x, *parameters]), Case("DequantizeLinear", [codes, *parameters])]
    cases.append(Case("DynamicQuantizeLinear", [np.linspace(-3, 9, 9001, dtype=F32) ** 3], outputs=3))
    check_cases(tmp_path, cases)


def test_qlinear_operators_agree_within_one_step(tmp_path):
    draw = Draw(11)
    cases = []
    for dtype in (U8, I8) * 3:
        shape = draw.shape(2, empty=False)

        def parameters(dtype=dtype):
            return [Fixed(draw.array((), F32, 0.02, 0.05)), Fixed(draw.array((), dtype, -20, 20))]

        a, b = ([draw.array(shape, dtype, -128, 255), *parameters()] for _ in range(2))
        probability = [fixed(1 / 256), fixed(np.iinfo(dtype).min, dtype)]
        axis = draw.axis(len(shape))
        for op, inputs, attrs in [
            ("Add", [*a, *b, *parameters()], {}),
            ("Mul", [*a, *b, *parameters()], {}),
            ("Sigmoid", [*a, *probability], {}),
            ("LeakyRelu", [*a, *parameters()], {"alpha": 0.2}),
            ("Softmax", [*a, *probability], {"axis": axis, "opset": draw.choice(11, 13)}),
            ("Where", [draw.array(shape, bool), *a, *b, *parameters()], {}),
            ("Concat", [*parameters(), *a, *b], {"axis": axis}),
        ]:
            cases.append(Case("QLinear" + op, inputs, attrs, domain=MICROSOFT))
    check_cases(tmp_path, cases, atol=1)


def test_qlinear_reduce_mean(tmp_path):
    """onnxruntime declares it, but has no kernel for it."""
    draw, cases, expected = Draw(13), [], {}
    for number in range(40):
        dtype, keep = draw.choice(U8, I8), draw.int(0, 1)
        x = draw.array(draw.shape(1, empty=False), dtype, -128, 255)
        axes = [int(axis) - draw.choice(0, x.ndim) for axis in draw.rng.permutation(x.ndim)[: draw.int(1, x.ndim)]]
        scale, reduced_scale = draw.array((2,), low=0.05, high=0.2)
        zero, reduced_zero = (draw.choice(None, draw.array((), dtype, -50, 100)) for _ in range(2))
        mean = np.mean((F64(x) - (zero or 0)) * scale, tuple(axes), keepdims=bool(keep))
        rounded = np.round(mean / reduced_scale) + (reduced_zero or 0)
        expected[f"c{number}_y0"] = np.clip(rounded, np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)
        inputs = [x, scale, zero, reduced_scale, reduced_zero]
        cases.append(Case("QLinearReduceMean", inputs, {"axes": axes, "keepdims": keep}, domain=MICROSOFT))
    check_cases(tmp_path, cases, oracle=lambda *_: expected)


def test_signals_determinants_and_losses(tmp_path):
    draw = Draw(12)
    cases = []
    for length in (1, 2, 7, 16, 30):
        real, both = draw.array((2, 12, 3, 1)), draw.array((2, 12, 3, 2))
        scores = draw.array((3, 4, *draw.shape(0, 2, empty=False)))
        labels = draw.array(scores[:, 0].shape, I64, 0, 3)
        loss = {"reduction": draw.choice("none", "sum", "mean"), "ignore_index": draw.choice(None, 2)}
        frame = draw.choice(None, draw.array((length,)))
        cases += [
            Case("DFT", [real, fixed(length, I64)], {"axis": draw.int(1, 2), "onesided": draw.int(0, 1)}, 17),
            Case("DFT", [both, fixed(length, I64), fixed(1, I64)], {"inverse": draw.int(0, 1)}, 20),
            Case("STFT", [draw.array((1, 40, 1)), fixed(3, I64), frame, fixed(length, I64)], {"onesided": 1}, 17),
            Case("Det", [draw.array((2, *[length % 6 + 1] * 2))], opset=17),
            Case("NegativeLogLikelihoodLoss", [scores, labels, draw.array((4,), F32, 1, 2)], loss, 17),
            Case("SoftmaxCrossEntropyLoss", [scores, labels], loss, 17, outputs=2),
            Case("MelWeightMatrix", [*(fixed(n, I64) for n in (length, 400, 16000)), fixed(20), fixed(7600)], {}, 17),
        ]
        cases += [
            Case(window + "Window", [fixed(length + 1, I64)], {"periodic": draw.int(0, 1)}, 17)
            for window in ("Hann", "Hamming", "Blackman")
        ]
    check_cases(tmp_path, cases, atol=2e-5, oracle=reference_outputs)


def test_random_operators_follow_their_distributions(tmp_path):
    count = 20000
    (normal,) = run_case(tmp_path, Case("RandomNormal", [], {"shape": [count], "mean": 2.0, "scale": 3.0}))
    assert (normal.mean(), normal.std()) == pytest.approx((2, 3), abs=0.1)
    (uniform,) = run_case(tmp_path, Case("RandomUniformLike", [normal], {"low": 1.0, "high": 3.0}))
    assert (uniform.min(), uniform.mean(), uniform.max()) == pytest.approx((1, 2, 3), abs=0.02)
    (coins,) = run_case(tmp_path, Case("Bernoulli", [np.full(count, 0.2, F32)]))
    assert coins.mean() == pytest.approx(0.2, abs=0.02)
    (classes,) = run_case(tmp_path, Case("Multinomial", [np.log(F32([[1, 3, 6]]))], {"sample_size": count}))
    assert np.bincount(classes[0]) / count == pytest.approx([0.1, 0.3, 0.6], abs=0.02)
    dropout = Case("Dropout", [uniform, F32(0.75), np.True_], {"seed": 1}, outputs=2)
    kept, mask = run_case(tmp_path, dropout)
    assert mask.mean() == pytest.approx(0.25, abs=0.02)
    np.testing.assert_array_equal(kept, uniform * mask * 4)
    np.testing.assert_array_equal(run_case(tmp_path, dropout)[1], mask)


@pytest.mark.parametrize("op", ["Relu", "Abs"])
def test_dropout_in_training_mode_raises_no_alarm_and_hides_no_fault(tmp_path, op):
    def model(name, first):
        nodes = [
            helper.make_node(first, ["x"], [name + "_in"], "first"),
            helper.make_node("Dropout", [name + "_in", "", "training"], [name + "_out"]),
            helper.make_node("Tanh", [name + "_out"], ["y"]),
        ]
        built = make_model(nodes, {"x": (F32, [8, 16])}, ["y"], {"training": np.True_})
        return save_model(tmp_path / f"{name}.onnx", built)

    found = report("compare", model("baseline", "Relu"), model("candidate", op), status=int(op == "Abs"))
    assert ("Abs 'first'" in found["summary"]) == (op == "Abs")


def test_threads_do_not_change_the_bits(tmp_path):
    x = Draw(13).array((150, 1001))
    cases = [
        Case("Gelu", [x], opset=20),
        Case("Add", [x, x[0]], opset=20),
        Case("Softmax", [x], opset=20),
        Case("LayerNormalization", [x, x[0]], opset=20),
        Case("ReduceSum", [x, ints(0)], opset=20),
    ]
    model, inputs = build(list(enumerate(cases)))
    alone = evaluate(tmp_path, model, inputs)
    saved = tmp_path / "threads.npz"
    lockstep("trace", tmp_path / "model.onnx", "--inputs", tmp_path / "inputs.npz", "--save", saved, "--threads", 3)
    with np.load(saved) as together:
        assert {name: y.tobytes() for name, y in together.items()} == {name: y.tobytes() for name, y in alone.items()}
    np.testing.assert_array_equal(alone["c1_y0"], x + x[0])


def test_symbols_survive_the_idiom_that_exporters_write_for_expand(tmp_path):
    nodes = [
        helper.make_node("Shape", ["x"], ["shape"]),
        helper.make_node("Mul", ["shape", "ones"], ["same"]),
        helper.make_node("Equal", ["same", "unset"], ["is_unset"]),
        helper.make_node("Where", ["is_unset", "ones", "same"], ["target"]),
        helper.make_node("Expand", ["one", "target"], ["y"]),
        helper.make_node("Add", ["shape", "ones"], ["larger"]),
        helper.make_node("Expand", ["one", "larger"], ["z"]),
    ]
    constants = {"ones": I64([1, 1]), "unset": I64([-1, -1]), "one": F32(1)}
    inferred = inferred_results(tmp_path, make_model(nodes, {"x": (F32, ["batch", 3])}, ["y", "z"], constants))
    assert inferred["y"]["shape"] == ["batch", 3]
    assert inferred["z"]["shape"] == [None, 4]


ONES = np.ones((2, 3), F32)


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (Case("Add", [ONES, ONES.T]), "[2,3]"),
        (Case("Cast", [ONES], {"to": 99}), "no known dtype"),
        (Case("Cast", [np.array(["12abc"])], {"to": TensorProto.FLOAT}), "'12abc' is not a number"),
        (Case("ReduceSum", [ONES, ints(2)]), "axis 2"),
        (Case("ArgMax", [ONES[:0]]), "is empty"),
        (Case("BatchNormalization", [ONES, *[ONES[:, 0]] * 4]), "the scale must have shape [3]"),
        (Case("GroupNormalization", [ONES, ONES[0], ONES[0]], {"num_groups": 2}, 21), "3 channels cannot be split"),
        (Case("QuantizeLinear", [ONES, ONES[:, 0]]), "has 3 elements"),
        (Case("NegativeLogLikelihoodLoss", [ONES, I64([0, 3])]), "label 3"),
        (Case("Det", [ONES]), "square"),
    ],
    ids=lambda value: getattr(value, "op", ""),
)
def test_invalid_nodes_are_named(tmp_path, case, message):
    assert_refused(tmp_path, case, message)


@pytest.mark.parametrize("length", [16, 20])
def test_the_outer_bins_of_a_real_signal_are_exactly_real(tmp_path, length):
    inputs = {"x": np.random.default_rng(0).normal(size=(5, length, 1)).astype(F32)}
    model = make_model([helper.make_node("DFT", ["x"], ["y"], onesided=1)], inputs, ["y"])
    assert not evaluate(tmp_path, model, inputs)["y"][:, [0, -1], 1].any()
