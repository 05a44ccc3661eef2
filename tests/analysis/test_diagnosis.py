"""Rounding or fault: the diagnosis of a trained model's conversions, and of the pairs in the corpus."""

import random
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import numpy_helper, parser
from onnxruntime.quantization import quantize_dynamic

import digits
import plant
import score
from support import BINARY, ROOT, lockstep, onnxruntime_outputs, refusal, report, save_arrays, save_model

CONVERSIONS = ["qdq", "qop", "int8", "fp16", "q4"]


def compare(family, baseline, candidate, *options, status=None):
    paths = [family / f"{model}.onnx" if isinstance(model, str) else model for model in (baseline, candidate)]
    return report("compare", *paths, "--inputs", family / "inputs.npz", *options, status=status)


def faults(run):
    return [culprit for culprit in run["culprits"] if culprit["nature"] == "logic"]


def edited(source, target, name, change):
    model = onnx.load(source)
    [tensor] = [tensor for tensor in model.graph.initializer if tensor.name == name]
    old = numpy_helper.to_array(tensor)
    tensor.CopyFrom(numpy_helper.from_array(np.asarray(change(old), old.dtype), name))
    return save_model(target, model)


def text_model(path, body, constants=(), inputs="float[n, 8] x"):
    model = parser.parse_model(f'<ir_version: 9, opset_import: ["": 17]> g ({inputs}) => (float[?, ?] y) {{ {body} }}')
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(v), k) for k, v in dict(constants).items())
    return save_model(path, model)


def assert_target_met(folder):
    total = score.score(folder, lambda case: score.lockstep_answer(BINARY, case), verbose=True)
    assert score.meets_target(total), score.summary(total)


@pytest.mark.parametrize("script", ["hard.py", "quantised.py", "verdicts.py"])
def test_the_corpus(tmp_path, script):
    subprocess.run([sys.executable, ROOT / "tests" / "corpus" / script, tmp_path], check=True)
    assert_target_met(tmp_path)


def test_faint_faults_in_a_trained_model(family, tmp_path):
    script = ROOT / "tests" / "corpus" / "trained" / "cases.py"
    subprocess.run([sys.executable, script, family.parent, tmp_path, "--seed", "3", "--faults", "3"], check=True)
    assert len(list(tmp_path.iterdir())) > 2 * len(CONVERSIONS)
    assert_target_met(tmp_path)


@pytest.mark.parametrize("conversion", CONVERSIONS)
def test_an_honest_conversion_is_rounding(family, conversion):
    run = compare(family, "base", conversion, "--require", "no-fault", "--rtol", 0, "--atol", 0, status=0)
    assert (run["diagnosis"], run["loss"], faults(run)) == ("rounding", "rounding", [])
    assert run["twin"] == {"sites": len(run["sites"]), "identical": True, "l2": 0, "unverified": 0}
    assert run["summary"].startswith("Rounding, not a fault")


def test_harm_is_the_error_with_that_site_alone(family, tmp_path):
    run = compare(family, "base", "fp16", "--harm-trials", 100)
    inputs = np.load(family / "inputs.npz")
    expected = onnxruntime_outputs(family / "base.onnx", inputs)["logits"]
    weights = [site for site in run["sites"] if site["kind"] == "weight" and site["counterpart"].startswith("w")]
    assert len(weights) == 4
    for site in weights:
        alone = edited(family / "base.onnx", tmp_path / "alone.onnx", site["counterpart"], np.float16)
        error = np.linalg.norm(onnxruntime_outputs(alone, inputs)["logits"] - expected) / np.linalg.norm(expected)
        assert site["measured"] and site["harm"] == pytest.approx(error, rel=0.02)


def test_harm_trials_bound_the_measurements_and_estimates_are_near(family):
    few, every = ({s["name"]: s for s in compare(family, "base", "qdq", "--harm-trials", n)["sites"]} for n in (1, 100))
    estimated = [name for name, site in few.items() if not site["measured"] and every[name]["harm"] > 1e-3]
    assert len(estimated) > 5
    assert all(0.2 < few[name]["harm"] / every[name]["harm"] < 5 for name in estimated)


def test_clipping_in_one_sample_is_not_claimed_for_the_set(tmp_path):
    body = "q = QuantizeLinear (x, s)  y = DequantizeLinear (q, s)"
    pair = (
        text_model(tmp_path / "a.onnx", "y = Identity (x)"),
        text_model(tmp_path / "b.onnx", body, {"s": np.float32(1)}),
    )
    rows = np.random.default_rng(0).uniform(100, 200, (64, 8)).astype(np.float32)
    rows[5, 0] = 257
    run = report("compare", *pair, "--inputs", save_arrays(tmp_path / "x.npz", {"x": rows}), "--batch", 1, status=1)
    assert "%. On x.npz[5:6] the error is mostly from clipping. The worst loss on x.npz[5:6]:" in run["summary"]


def test_a_narrow_range_is_clipping(family, tmp_path):
    digits.static(family / "base.onnx", tmp_path / "narrow.onnx", np.load(family / "inputs.npz")["x"] / 3)
    run = compare(family, "base", tmp_path / "narrow.onnx")
    assert (run["diagnosis"], run["loss"]) == ("rounding", "clipping")
    assert "mostly from clipping" in run["summary"]
    worst = run["sites"][0]
    assert worst["histogram"]["high"] > worst["range"][1] or worst["histogram"]["low"] < worst["range"][0]


def bias_shifted(family, target, sign):
    """The 4-bit model with each bias moved by the mean error of its product, against it for a sign of -1."""
    x = np.load(family / "calibration.npz")["x"]
    stored = {t.name: numpy_helper.to_array(t) for t in onnx.load(family / "base.onnx").graph.initializer}
    source = family / "q4.onnx"
    for k in range(3):
        weight = stored[f"w{k}"]
        scales = (abs(weight.reshape(2, 32, 64)).max(1) / 7).repeat(32, 0)
        shift = sign * x.mean(0) @ (np.rint(weight / scales) * scales - weight)
        source = edited(source, target, f"b{k}", lambda old, shift=shift: old + shift)
        x = np.maximum(x @ weight + stored[f"b{k}"], 0)
    return source


def test_bias_correction_is_rounding_and_the_same_shift_the_other_way_is_a_fault(family, tmp_path):
    corrected = bias_shifted(family, tmp_path / "corrected.onnx", -1)
    run = compare(family, "base", corrected, "--require", "no-fault", status=0)
    assert run["twin"]["unverified"] == 3 and "3 biases are shifted against" in run["summary"]
    assert len(faults(compare(family, "base", bias_shifted(family, tmp_path / "worse.onnx", 1)))) == 3
    [culprit] = faults(compare(family, "base", edited(corrected, tmp_path / "dropped.onnx", "b1", np.zeros_like)))
    assert "make_h1" in culprit["message"]


def test_a_cured_weight_loses_its_bias_correction(family, tmp_path):
    corrected, fixed = bias_shifted(family, tmp_path / "corrected.onnx", -1), tmp_path / "fixed.onnx"
    options = "--inputs", family / "inputs.npz", "--require", "l2=1e-5", "--output", fixed
    assert report("fix", family / "base.onnx", corrected, *options, status=0)["passed"]


def compensated(family):
    """GPTQ: each row's rounding error is spread over the rows after it, by the correlations of a layer's inputs."""
    x = np.load(family / "calibration.npz")["x"].astype(np.float64)
    stored = {t.name: numpy_helper.to_array(t) for t in onnx.load(family / "base.onnx").graph.initializer}
    layers = []
    for k in range(3):
        layers.append(x)
        x = np.maximum(x @ stored[f"w{k}"] + stored[f"b{k}"], 0)

    def refine(weight, scales):
        hessian = layers[0].T @ layers.pop(0)
        factor = np.linalg.cholesky(np.linalg.inv(hessian + 0.01 * hessian.diagonal().mean() * np.eye(64))).T
        weight, codes = weight.astype(np.float64), np.zeros(weight.shape)
        for row in range(64):
            codes[row] = np.clip(np.rint(weight[row] / scales[row]), -8, 7)
            weight[row:] -= np.outer(factor[row, row:] / factor[row, row], weight[row] - codes[row] * scales[row])
        return codes

    return refine


@pytest.fixture(params=["recalibrated", "float16 and 4 bits", "4 bits and float16", "gptq"])
def rounded_pair(request, family, tmp_path):
    """The baseline, the candidate, and a scale of the latter's second product (or its weight, if it has none)."""
    other = tmp_path / "other.onnx"
    if request.param == "recalibrated":
        digits.static(family / "base.onnx", other, np.load(family / "validation.npz")["x"], per_channel=True)
        return "qdq", other, "w1_scale"
    if request.param == "gptq":
        digits.four_bits(family / "base.onnx", other, compensated(family))
        return "base", other, "w1_scales"
    if request.param == "float16 and 4 bits":
        return "fp16", family / "q4.onnx", "w1_scales"
    return "q4", family / "fp16.onnx", "w1"


def test_pairs_without_an_exact_original(family, tmp_path, rounded_pair):
    baseline, candidate, scale = rounded_pair
    clean = compare(family, baseline, candidate, "--require", "no-fault", status=0)
    assert (clean["diagnosis"], faults(clean)) == ("rounding", [])
    assert clean["summary"].startswith("Consistent with rounding" if clean["twin"]["unverified"] else "Rounding")
    faulty = edited(candidate, tmp_path / "faulty.onnx", scale, lambda old: old * 1.12)
    [culprit] = faults(compare(family, baseline, faulty, "--require", "no-fault", status=1))
    assert "make_p1" in culprit["message"] and culprit["cause"] == "weight"


def test_a_fingerprint_survives_renaming_and_can_be_accepted(family, tmp_path):
    def fingerprint(candidate):
        [culprit] = faults(compare(family, "base", candidate))
        return culprit["fingerprint"]

    source = family / "q4.onnx"
    faulty = edited(source, tmp_path / "faulty.onnx", "b1", lambda old: old + 0.1)
    model = onnx.load(faulty)
    plant.disguise(model, random.Random(0))
    own = fingerprint(faulty)
    assert fingerprint(save_model(tmp_path / "renamed.onnx", model)) == own
    assert fingerprint(edited(source, tmp_path / "value.onnx", "b1", lambda old: old + 0.2)) != own
    assert fingerprint(edited(source, tmp_path / "layer.onnx", "b2", lambda old: old + 0.1)) != own
    assert f"--accept {own}" in compare(family, "base", faulty, "--require", "no-fault", status=1)["summary"]
    run = compare(family, "base", faulty, "--require", "no-fault", "--accept", own, status=0)
    assert (run["diagnosis"], faults(run)[0]["accepted"]) == ("fault", True)


def test_a_fine_tuned_copy_is_one_sentence_and_one_group(family, tmp_path):
    model, rng = onnx.load(family / "base.onnx"), np.random.default_rng(0)
    for tensor in model.graph.initializer:
        old = numpy_helper.to_array(tensor)
        tensor.CopyFrom(numpy_helper.from_array(np.float32(old + 0.01 * rng.standard_normal(old.shape)), tensor.name))
    tuned = save_model(tmp_path / "tuned.onnx", model)
    run = compare(family, "base", tuned, status=1)
    assert run["summary"].startswith("Fault: 7 nodes have other weights")
    assert len({culprit["group"] for culprit in run["culprits"]}) == 3  # MatMul, Add and Gemm
    assert "The same kind of fault is in 2 more nodes" in lockstep("compare", family / "base.onnx", tuned).stdout


def test_an_edit_is_data_and_its_rule_can_be_left_out(tmp_path):
    body = "s = Slice (x, zero, end, one)  y = Softmax (s)"
    a = text_model(tmp_path / "a.onnx", "s, rest = Split <axis = 1> (x)  y = Softmax (s)")
    b = text_model(tmp_path / "b.onnx", body, {"zero": [0], "one": [1], "end": [5]})
    [culprit] = report("compare", a, b, status=1)["culprits"]
    assert (culprit["evidence"], culprit["edit"]["input"], culprit["edit"]["value"]["elements"]) == ("repaired", 2, [4])
    [culprit] = report("compare", a, b, "--skip-rule", culprit["edit"]["rule"], status=1)["culprits"]
    assert (culprit["evidence"], culprit["edit"]) == ("isolated", None)
    assert "the rules are" in refusal("compare", a, b, "--skip-rule", "guess")


def test_rows_that_no_input_reaches_are_untested(tmp_path):
    table = np.float32(np.random.default_rng(0).standard_normal((50, 8)))
    pair = [
        text_model(tmp_path / f"{k}.onnx", "y = Gather (table, x)", {"table": rows}, "int64[n] x")
        for k, rows in enumerate([table, table * np.float32(np.arange(50) != 40)[:, None]])
    ]
    inputs = save_arrays(tmp_path / "x.npz", {"x": np.arange(10)})
    run = report("compare", *pair, "--inputs", inputs, "--require", "no-fault", status=1)
    assert (run["diagnosis"], [entry["name"] for entry in run["untested"]]) == ("undecided", ["table"])
    assert "channel 40 of axis 0 set to zero" in run["summary"]


def test_a_changed_copy_of_a_tied_weight_is_untested(tmp_path):
    table = np.float32(np.random.default_rng(0).standard_normal((50, 8)))
    body = "h = Gather ({}, x)  y = Gemm <transB = 1> (h, table)"
    copy = table * np.float32(np.arange(50) != 40)[:, None]
    baseline = text_model(tmp_path / "a.onnx", body.format("table"), {"table": table}, "int64[n] x")
    candidate = text_model(tmp_path / "b.onnx", body.format("copy"), {"table": table, "copy": copy}, "int64[n] x")
    inputs = save_arrays(tmp_path / "x.npz", {"x": np.arange(10)})
    run = report("compare", baseline, candidate, "--inputs", inputs, "--require", "no-fault", status=1)
    assert [entry["name"] for entry in run["untested"]] == ["copy"]


def test_a_changed_channel_that_a_relu_cuts_off_is_untested(tmp_path):
    weight = np.float32(np.random.default_rng(0).standard_normal((8, 8)))
    dead = np.arange(8) == 3
    pair = [
        text_model(
            tmp_path / f"{k}.onnx",
            "h = MatMul (x, w)  a = Add (h, b)  y = Relu (a)",
            {"w": w, "b": dead * np.float32(-50)},
        )
        for k, w in enumerate([weight, np.where(dead, -weight, weight)])
    ]
    inputs = save_arrays(tmp_path / "x.npz", {"x": weight})
    run = report("compare", *pair, "--inputs", inputs, "--require", "no-fault", status=1)
    assert (run["diagnosis"], [entry["name"] for entry in run["untested"]]) == ("undecided", ["w"])


def test_onnxruntime_hides_an_overflow_and_the_report_says_so(tmp_path):
    body = "{}  p = Mul (h, h)  m = ReduceMean <axes = [1]> (p)  s = Sqrt (m)  q = Div (h, s)  y = Cast <to = 1> (q)"
    pair = [
        text_model(tmp_path / f"{k}.onnx", body.format(h))
        for k, h in enumerate(["h = Identity (x)", "h = Cast <to = 10> (x)"])
    ]
    inputs = save_arrays(tmp_path / "x.npz", {"x": np.float32([[800, -800, 3, -1, 0, 1, 2, 4]])})
    run = report("compare", *pair, "--inputs", inputs, "--against", "onnxruntime", "--require", "l2=0.01", status=1)
    assert (run["loss"], run["onnxruntime"]["agrees"], run["onnxruntime"]["passed"]) == ("overflow", False, True)
    assert "computes many float16 nodes in float32" in run["summary"]


@pytest.mark.parametrize(("masked", "cause"), [(2, "rounding"), (8, "overflow")])
def test_a_mask_is_blamed_only_if_its_overflow_does_the_harm(tmp_path, masked, cause):
    body = "m = Add (x, mask)  {}  y = Softmax (r)"
    mask = np.where(np.arange(8) < masked, -1e9, 0).astype(np.float32)
    pair = [
        text_model(tmp_path / f"{k}.onnx", body.format(r), {"mask": mask})
        for k, r in enumerate(["r = Identity (m)", "h = Cast <to = 10> (m)  r = Cast <to = 1> (h)"])
    ]
    scores = 1000 + np.random.default_rng(0).standard_normal((4, 8), np.float32)  # so rounding is amplified
    run = report("compare", *pair, "--inputs", save_arrays(tmp_path / "x.npz", {"x": scores}), status=1)
    assert run["culprits"][0]["cause"] == cause


def test_another_mask_value_is_not_blamed_for_the_fault_after_it(tmp_path):
    def model(name, value, axis):
        mask = np.triu(np.full((8, 8), value, np.float32), 1)
        body = f"m = Add (x, mask)  s = Softmax <axis = {axis}> (m)  y = MatMul (s, x)"
        return text_model(tmp_path / name, body, {"mask": mask}, "float[8, 8] x")

    [fault] = faults(report("compare", model("a.onnx", -np.inf, 1), model("b.onnx", -3e38, 0), status=1))
    assert "has axis 0, the baseline 1" in fault["message"]


def test_a_dropped_node_that_is_read_twice_is_one_culprit(tmp_path):
    baseline = text_model(tmp_path / "a.onnx", "t = Tanh (x)  h = Add (t, x)  y = Softmax (h)")
    body = "t = Tanh (x)  h = Identity (t)  e = Exp (h)  f = Exp (h)  s = ReduceSum (f, last)  y = Div (e, s)"
    [fault] = faults(report("compare", baseline, text_model(tmp_path / "b.onnx", body, {"last": [1]}), status=1))
    assert fault["message"].endswith("only passes its input on, where the baseline has Add.")


def test_a_fault_that_several_branches_read_is_one_culprit(tmp_path):
    rotary = """low = Slice (h, zero, four, last)  high = Slice (h, four, eight, last)  minus = Neg (high)
        turned = Concat <axis = 1> (minus, low)  a = Mul (turned, sin)  b = Mul (h, cos)  y = Add (a, b)"""
    rng = np.random.default_rng(0)
    constants = {"zero": [0], "four": [4], "eight": [8], "last": [1]}
    constants |= {name: rng.standard_normal((8, 8), np.float32) for name in ("w", "sin", "cos")}
    pair = [
        text_model(tmp_path / f"{k}.onnx", f"t = Tanh (x)  h = {node}  {rotary}", constants, "float[8, 8] x")
        for k, node in enumerate(["MatMul (t, w)", "Identity (t)"])
    ]
    [fault] = faults(report("compare", *pair, status=1))
    assert fault["message"].endswith("where the baseline has MatMul.")


def test_a_fitted_bias_names_the_other_node_that_may_be_wrong(tmp_path):
    rng = np.random.default_rng(0)
    w, b, gain = (rng.uniform(0.5, 2, shape).astype(np.float32) for shape in ((8, 8), 8, 8))
    wrong = b * np.float32([1, 1, 1, -1, 1, 1, 1, 1])
    baseline = text_model(
        tmp_path / "a.onnx", "y = Gemm (x, w, b)", {"w": w * gain, "b": b * gain + b}, "float[32, 8] x"
    )
    body = "h = Gemm (x, w, wrong)  g = Mul (h, gain)  y = Add (g, b)"
    candidate = text_model(tmp_path / "b.onnx", body, {"w": w, "wrong": wrong, "gain": gain, "b": b}, "float[32, 8] x")
    [fault] = faults(report("compare", baseline, candidate, status=1))
    assert "h" in [node["outputs"][0] for node in fault["candidate"]["nodes"]]


def test_a_scale_that_calibration_left_infinite_is_named(tmp_path):
    constants = {"s": np.float32("inf"), "z": np.uint8(0)}
    baseline = text_model(tmp_path / "a.onnx", "y = Softmax (x)")
    body = "q = QuantizeLinear (x, s, z)  d = DequantizeLinear (q, s, z)  y = Softmax (d)"
    run = report("compare", baseline, text_model(tmp_path / "b.onnx", body, constants), status=1)
    assert "with a scale of inf, which leaves no finite value." in run["summary"]


@pytest.mark.parametrize("name", [f"{kind}{layer}" for kind in "wb" for layer in range(4)])
def test_a_zeroed_weight_fails_with_no_options(family, tmp_path, name):
    zeroed = edited(family / "base.onnx", tmp_path / "zeroed.onnx", name, np.zeros_like)
    assert report("compare", family / "base.onnx", zeroed, status=1)["diagnosis"] == "fault"


@pytest.mark.parametrize("blocks", [1, 2, 16])
def test_scales_of_zero_are_not_clipping(family, tmp_path, blocks):
    name = next(t.name for t in onnx.load(family / "q4.onnx").graph.initializer if t.name.endswith("_scales"))
    wiped = edited(family / "q4.onnx", tmp_path / "wiped.onnx", name, lambda old: old * (np.arange(old.size) >= blocks))
    [fault] = faults(compare(family, "base", wiped, status=1))
    assert fault["cause"] == "weight" and name.removesuffix("_scales") in fault["message"]


def test_a_dropped_zero_point_is_not_wiring(tmp_path):
    weight = np.random.default_rng(0).standard_normal((8, 8), np.float32)
    baseline, candidate = (
        text_model(
            tmp_path / "a.onnx",
            "p = MatMul (x, w)  h = Sin (p)  q = MatMul (h, w)  r = Add (q, p)  y = Tanh (r)",
            {"w": weight},
        ),
        tmp_path / "b.onnx",
    )
    quantize_dynamic(baseline, candidate)
    model = onnx.load(candidate)
    [node for node in model.graph.node if node.op_type == "MatMulInteger"][-1].input[2] = ""
    [fault] = faults(report("compare", baseline, save_model(candidate, model), status=1))
    assert "another scale or zero point" in fault["message"]


def test_one_wrong_number_in_every_layer_is_not_a_fine_tuned_copy(tmp_path):
    layers = " ".join(f"s{k} = Sin (h{k})  h{k + 1} = Add (s{k}, eps)" for k in range(5))
    pair = [
        text_model(tmp_path / f"{eps}.onnx", f"h0 = Neg (x) {layers} y = Neg (h5)", {"eps": np.float32(eps)})
        for eps in (0.01, 0.1)
    ]
    assert "'eps' is 0.1, the baseline's is 0.01" in report("compare", *pair, status=1)["summary"]


def test_a_zeroed_bias_is_blamed_though_its_result_is_then_moved(tmp_path):
    rng = np.random.default_rng(0)
    weight, bias = rng.standard_normal((8, 8), np.float32), rng.standard_normal(8, np.float32)
    body = "p = MatMul (x, w)  a = Add (p, b)  r = Reshape (a, heads)  t = Transpose <perm = [1, 0, 2]> (r)"
    body += "  s = MatMul (t, v)  y = Flatten (s)"
    constants = {"w": weight, "v": weight[:4], "heads": np.int64([-1, 2, 4])}
    pair = [text_model(tmp_path / f"{k}.onnx", body, constants | {"b": k * bias}) for k in (1, 0)]
    [fault] = faults(report("compare", *pair, status=1))
    assert "its weight 'b' is the baseline's, set to zero" in fault["message"]


@pytest.mark.parametrize("conversion", ["qdq", "qop", "int8", "fp16", "q4"])
def test_rounding_that_both_models_have_is_no_culprit(family, conversion):
    run = compare(family, conversion, conversion, status=0)
    assert (run["culprits"], run["loss"]) == ([], None)


def test_of_two_quantised_models_only_the_changed_range_is_blamed(family, tmp_path):
    run = compare(family, "qdq", edited(family / "qdq.onnx", tmp_path / "b.onnx", "x_scale", lambda old: old * 3))
    assert not faults(run) and run["culprits"]
    assert all("'x'" in culprit["message"] for culprit in run["culprits"])


def test_omitted_operands_beyond_the_signature_change_nothing(tmp_path):
    baseline = text_model(tmp_path / "a.onnx", "c = Constant <value = float {2}> ()  y = Mul (x, c)")
    model = onnx.load(baseline)
    for node in model.graph.node:
        node.input.append("")
        node.output.append("")
    assert report("compare", baseline, save_model(tmp_path / "b.onnx", model), status=0)["verdict"] == "identical"
