"""lockstep fix, judged by onnxruntime and ONNX's checker."""

import json
import subprocess
import sys
import zipfile

import numpy as np
import onnx
import pytest
from onnx import numpy_helper, parser

import digits
from support import ROOT, lockstep, onnxruntime_outputs, refusal, report, save_arrays, save_model


def error_of(baseline, candidate, inputs):
    with np.load(inputs) as arrays:
        expected, got = (next(iter(onnxruntime_outputs(model, arrays).values())) for model in (baseline, candidate))
    return np.linalg.norm(got - expected) / np.linalg.norm(expected)


def with_fault(family, conversion="base"):
    model = onnx.load(family / f"{conversion}.onnx")
    [node] = [node for node in model.graph.node if node.name == "make_h1"]
    node.op_type = "Sub"
    return model, node


def test_planted_faults_are_mended_and_the_rest_stays(tmp_path):
    script = ROOT / "tests" / "corpus" / "plant.py"
    subprocess.run([sys.executable, script, tmp_path, "--seed", "8", "--faults", "3"], check=True)
    cases = [case for case in sorted(tmp_path.iterdir()) if "int8" not in case.name and "fp16" not in case.name]
    assert len(cases) >= 8
    for case in cases:
        baseline, candidate, inputs, output = (
            case / name for name in ("baseline.onnx", "candidate.onnx", "inputs.npz", "out.onnx")
        )
        run = report("fix", baseline, candidate, "--inputs", inputs, "--output", output, status=0)
        assert (run["kind"], run["diagnosis"]) == ("fix", "equivalent")
        assert len(run["edits"]) == len(json.loads((case / "truth.json").read_text())["faults"])
        assert error_of(baseline, output, inputs) < 1e-4
        before, after = (
            {node.SerializeToString() for node in onnx.load(path).graph.node} for path in (candidate, output)
        )
        assert len(before - after) <= 2 * len(run["edits"])


@pytest.mark.parametrize(
    ("conversion", "bound"), [("qdq", 0.01), ("qop", 0.01), ("int8", 0.005), ("q4", 0.03), ("fp16", 3e-4)]
)
def test_precision_is_cured_as_far_as_is_asked(family, tmp_path, conversion, bound):
    baseline, candidate, output = family / "base.onnx", family / f"{conversion}.onnx", tmp_path / "out.onnx"
    options = "--inputs", family / "calibration.npz", "--require", f"l2={bound}"
    report("compare", baseline, candidate, *options, status=1)
    run = report("fix", baseline, candidate, *options, "--output", output, status=0)
    onnx.checker.check_model(output, full_check=True)
    assert error_of(baseline, output, family / "validation.npz") < bound
    assert run["held_out"] and run["outputs"][0]["pooled"]["samples"] == 4
    assert run["twin"]["sites"] > 0
    assert run["cost"]["bytes"] == {"before": candidate.stat().st_size, "after": output.stat().st_size}
    assert run["curve"][0]["l2"] > bound > run["curve"][-1]["l2"]


@pytest.mark.parametrize(
    ("product", "shape", "axis", "sizes"),
    [("Conv", (16, 8, 3, 3), 0, (8, 6, 6)), ("MatMul", (72, 16), 1, (72,)), ("Gemm <transB = 1>", (16, 72), 0, (72,))],
)
@pytest.mark.parametrize("by_channel", [True, False])
def test_errors_that_add_up_are_made_to_cancel_on_the_same_grid(tmp_path, product, shape, axis, sizes, by_channel):
    rng = np.random.default_rng(0)
    others = tuple(k for k in range(len(shape)) if k != axis)
    weight = rng.uniform(-1, 1, shape).astype(np.float32)
    scale = abs(weight).max(others if by_channel else None, keepdims=True) / np.float32(63)
    codes = np.int8(np.rint(weight / scale))

    def saved(name, decoding, **constants):
        model = parser.parse_model(f"""<ir_version: 9, opset_import: ["": 17]>
            g (float[n, {str(sizes).strip("(,)")}] x) => (float[] y) {{ {decoding}  y = {product} (x, w) }}""")
        model.graph.initializer.extend(numpy_helper.from_array(value, key) for key, value in constants.items())
        return save_model(tmp_path / name, model)

    baseline, output = saved("a.onnx", "", w=weight), tmp_path / "out.onnx"
    candidate = saved("b.onnx", f"w = DequantizeLinear <axis = {axis}> (q, s)", q=codes, s=scale.squeeze())
    inputs = save_arrays(tmp_path / "x.npz", {"x": rng.normal(1, 0.1, (16, *sizes)).astype(np.float32)})
    bound = 0.5 * error_of(baseline, candidate, inputs)
    options = "--inputs", inputs, "--require", f"l2={bound}", "--require", "no-fault", "--output", output
    run = report("fix", baseline, candidate, *options, status=0)
    assert [edit["kind"] for edit in run["edits"]] == ["balance"]
    assert error_of(baseline, output, inputs) < bound
    fixed = onnx.load(output).graph
    assert fixed.node == onnx.load(candidate).graph.node
    balanced = numpy_helper.to_array(fixed.initializer[0])
    errors = balanced - weight / scale
    assert abs(errors).max() < 1 and abs(balanced).max() == 63
    assert abs(errors.sum(others)).max() <= 0.5 < abs((codes - weight / scale).sum(others)).max()


@pytest.mark.parametrize(("gain", "kind"), [(1, "float32"), (3, "edit")])
def test_a_float_weight_between_quantisers_stays_float_in_onnxruntime(tmp_path, gain, kind):
    rng = np.random.default_rng(0)
    weight = rng.normal(0, 0.1, (16, 16)).astype(np.float32)
    weight[0] = 30  # for an input that is always 0, so that any grid is too coarse for the rest
    x = np.float32(rng.integers(-100, 100, (64, 16)) * (np.arange(16) > 0) / 100)
    header = '<ir_version: 9, opset_import: ["": 17]> g (float[n, 16] x) => (float[n, 16] y)'
    baseline = parser.parse_model(header + "{ y = Gemm (x, w) }")
    baseline.graph.initializer.append(numpy_helper.from_array(weight, "w"))
    candidate = parser.parse_model(f"""{header} <float s = {{0.01}}, float t = {{{0.25 * gain}}}, int8 z = {{0}}> {{
        a = QuantizeLinear (x, s, z)  b = DequantizeLinear (a, s, z)  w = DequantizeLinear (q, t, z)
        c = Gemm (b, w)  d = QuantizeLinear (c, s, z)  y = DequantizeLinear (d, s, z) }}""")
    candidate.graph.initializer.append(numpy_helper.from_array(np.int8(np.rint(weight / 0.25)), "q"))
    pair = save_model(tmp_path / "a.onnx", baseline), save_model(tmp_path / "b.onnx", candidate)
    options = "--inputs", save_arrays(tmp_path / "x.npz", {"x": x}), "--output", tmp_path / "out.onnx"
    run = report("fix", *pair, *options, "--require", "l2=0.05", status=0)
    assert [edit["kind"] for edit in run["edits"]] == [kind]
    got = onnxruntime_outputs(tmp_path / "out.onnx", {"x": x}, optimised=True)["y"]
    assert np.linalg.norm(got - x @ weight) < 0.05 * np.linalg.norm(x @ weight)


@pytest.mark.parametrize("conversion", ["qdq", "fp16"])
def test_the_users_own_converter_takes_the_arguments(family, tmp_path, conversion):
    baseline, candidate, again = family / "base.onnx", family / f"{conversion}.onnx", tmp_path / "again.onnx"
    inputs = "--inputs", family / "calibration.npz"

    def error(model):
        return report("compare", baseline, model, *inputs)["outputs"][0]["pooled"]["l2"]

    def convert(**arguments):
        rows = np.load(family / "calibration.npz")["x"]
        digits.half(baseline, again, **arguments) if conversion == "fp16" else digits.static(
            baseline, again, rows, **arguments
        )
        return again

    bound = 0.6 * error(candidate)
    run = report(
        "fix", baseline, candidate, *inputs, "--require", f"l2={bound}", "--output", tmp_path / "out.onnx", status=0
    )
    [argument] = run["converter"]
    assert error(convert(**run["converter"])) < bound
    kept = report("compare", baseline, candidate, *inputs)["keep_float32_baseline"]
    assert error(convert(**{argument: kept})) < 0.85 * error(candidate)  # the converter still rounds the input


def test_a_fault_and_precision_together(family, tmp_path):
    faulty = save_model(tmp_path / "faulty.onnx", with_fault(family, "q4")[0])
    options = "--inputs", family / "calibration.npz", "--output", tmp_path / "out.onnx"
    assert [edit["kind"] for edit in report("fix", family / "base.onnx", faulty, *options, status=0)["edits"]] == [
        "edit"
    ]
    run = report("fix", family / "base.onnx", faulty, *options, "--require", "l2=0.03", status=0)
    assert {edit["kind"] for edit in run["edits"]} == {"edit", "bits"}


def test_a_region_without_an_edit_is_grafted(tmp_path):
    def model(name, body):
        head = '<ir_version: 9, opset_import: ["": 17]> g (float[n, 8] x) => (float[n, 8] y)'
        return save_model(tmp_path / name, parser.parse_model(f"{head} {{ a = Exp (x)  {body}  y = Sin (c) }}"))

    baseline, candidate = (
        model("a.onnx", "b = Sqrt (a)  d = Cos (b)  c = Mul (d, a)"),
        model("b.onnx", "c = Softplus (a)"),
    )
    run = report("fix", baseline, candidate, "--output", tmp_path / "out.onnx", status=0)
    assert [edit["kind"] for edit in run["edits"]] == ["graft"]
    inputs = save_arrays(tmp_path / "x.npz", {"x": np.float32(np.linspace(-1, 1, 24).reshape(3, 8))})
    assert error_of(baseline, tmp_path / "out.onnx", inputs) < 1e-6


def test_what_we_do_not_know_stays_and_so_does_external_data(family, tmp_path):
    model, node = with_fault(family)
    model.doc_string, model.graph.doc_string, node.doc_string = "model", "graph", "node"
    model.metadata_props.add(key="licence", value="ours")
    model.graph.initializer[0].doc_string = "weight"
    model.MergeFromString(b"\xfa\x7f\x03new")  # field 2047, which no ONNX has
    (tmp_path / "in").mkdir()
    candidate, output = tmp_path / "in" / "model.onnx", tmp_path / "out.onnx"
    onnx.save(model, candidate, save_as_external_data=True, location="weights.bin")
    report("fix", family / "base.onnx", candidate, "--output", output, status=0)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in", "out.onnx", "out.onnx.data"]
    mended, wanted = onnx.load(output), onnx.load(candidate)
    [node for node in wanted.graph.node if node.name == "make_h1"][0].op_type = "Add"
    assert mended.SerializeToString() == wanted.SerializeToString()
    report("fix", family / "base.onnx", candidate, "--output", tmp_path / "out.zip", status=0)
    assert zipfile.ZipFile(tmp_path / "out.zip").namelist() == ["model.onnx", "model.onnx.data"]
    assert "one of the inputs" in refusal(
        "fix", family / "base.onnx", candidate, "--output", tmp_path / "in" / "weights.bin"
    )


def test_no_input_is_overwritten_and_a_refusal_leaves_nothing(family, tmp_path):
    pair, inputs = (family / "base.onnx", family / "qdq.onnx"), family / "inputs.npz"
    (tmp_path / "link.onnx").symlink_to(pair[1])
    for path in (*pair, inputs, tmp_path / "link.onnx"):
        assert "one of the inputs" in refusal("fix", *pair, "--inputs", inputs, "--output", path)
    assert "--require" in refusal("fix", *pair, "--inputs", inputs, "--output", tmp_path / "out.onnx")
    assert "'output' is missing" in refusal("fix", *pair)
    assert [path.name for path in tmp_path.iterdir()] == ["link.onnx"]


def test_a_goal_out_of_reach_gives_the_best_model_and_exits_1(family, tmp_path):
    candidate, output = family / "q4.onnx", tmp_path / "out.onnx"
    done = lockstep(
        "fix",
        family / "base.onnx",
        candidate,
        "--inputs",
        family / "calibration.npz",
        "--require",
        "accuracy_drop=-0.5",
        "--labels",
        save_arrays(tmp_path / "l.npz", {"l": np.zeros(256, int)}),
        "--output",
        output,
        status=1,
    )
    assert "out of reach" in done.stdout
    assert error_of(family / "base.onnx", output, family / "validation.npz") < 0.01


LOOP = """<ir_version: 9, opset_import: ["": 17, "own": 1]> g (float[4, 8] x) => (float[4, 8] y) {{
    n = Constant <value = int64 {{3}}> ()  start = own.block (x, w)  again = own.block (start, v)
    y = Loop (n, "", again) <body = step (int64 i, bool go, float[4, 8] h) => (bool on, float[4, 8] next) {{
        on = Identity (go)  p = MatMul (h, u)  a = {0} (p)  gain = Constant <value = float {{{1}}}> ()
        next = Mul (a, gain) }}> }}
<domain: "own", opset_import: ["": 17]> block (a, b) => (c) {{ p = MatMul (a, b)  c = LeakyRelu <alpha = {2}> (p) }}"""


def nested(path, op="Tanh", gain=1.5, alpha=0.1, scaled=None):
    model, rng = parser.parse_model(LOOP.format(op, gain, alpha)), np.random.default_rng(0)
    for name in "wvu":
        weight = rng.standard_normal((8, 8), np.float32) * np.float32(0.6 if name == scaled else 0.4)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, name))
    return save_model(path, model)


@pytest.mark.parametrize(
    "faults",
    [{"op": "Softsign"}, {"gain": 1.25}, {"alpha": 0.3}, {"scaled": "v"}, {"scaled": "u"}, {"op": "Erf", "gain": 2.0}],
    ids=str,
)
def test_a_fault_in_a_loop_or_a_function_is_mended(tmp_path, faults):
    baseline, candidate, output = (
        nested(tmp_path / "a.onnx"),
        nested(tmp_path / "b.onnx", **faults),
        tmp_path / "c.onnx",
    )
    inputs = save_arrays(tmp_path / "x.npz", {"x": np.random.default_rng(1).standard_normal((4, 8), np.float32)})
    report("fix", baseline, candidate, "--inputs", inputs, "--output", output, status=0)
    onnx.checker.check_model(output, full_check=True)
    assert error_of(baseline, output, inputs) < 1e-6
    assert [node.op_type for node in onnx.load(output).graph.node] == ["Constant", "block", "block", "Loop"]


def test_a_bound_is_pursued_though_the_outputs_are_within_tolerance(family, tmp_path):
    pair, output = (family / "base.onnx", family / "qdq.onnx"), tmp_path / "out.onnx"
    options = "--inputs", family / "calibration.npz", "--atol", "100", "--require", "l2=0.01"
    assert report("compare", *pair, *options, status=1)["diagnosis"] == "equivalent"
    report("fix", *pair, *options, "--output", output, status=0)
    assert error_of(pair[0], output, family / "validation.npz") < 0.01


def test_a_graft_of_another_shape_leaves_no_stale_declaration(tmp_path):
    def grouped(groups):
        model = parser.parse_model(f"""<ir_version: 9, opset_import: ["": 17]>
            g (float[2, 8, 6] x) => (float[2, 8, 6] y) {{
            shape = Constant <value = int64[3] {{2, {groups}, -1}}> ()  back = Shape (x)  grouped = Reshape (x, shape)
            normal = InstanceNormalization (grouped, ones, zeros)  whole = Reshape (normal, back)
            y = Tanh (whole) }}""")
        for name, value in (("ones", 1), ("zeros", 0)):
            model.graph.initializer.append(onnx.numpy_helper.from_array(np.full(groups, value, np.float32), name))
        return save_model(tmp_path / f"{groups}.onnx", onnx.shape_inference.infer_shapes(model))

    report("fix", grouped(2), grouped(4), "--output", tmp_path / "out.onnx", status=0)
    onnx.checker.check_model(tmp_path / "out.onnx", full_check=True)
