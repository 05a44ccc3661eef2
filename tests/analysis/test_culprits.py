"""Finding and explaining culprits: planted faults with known answers, and small pairs that each show one thing."""

import json
import subprocess
import sys
import zipfile

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper, parser

import score
from support import BINARY, MODELS, ROOT, lockstep, onnxruntime_outputs, report, save_arrays, save_model

RNG = np.random.default_rng(0)
X = RNG.standard_normal((6, 32)).astype(np.float32)
W = (RNG.standard_normal((32, 32)) / 4).astype(np.float32)
V = (RNG.standard_normal((32, 32)) / 4).astype(np.float32)
ONES = np.ones(32, np.float32)


def build(body, constants, opset=17, functions=""):
    """`body`, in ONNX's text syntax, reads `x` and the constants and writes `y`. Nodes get their results' names."""
    head = f'<ir_version: 9, opset_import: ["": {opset}, "local": 1]>'
    model = parser.parse_model(f"{head} pair (float[a, b] x) => (float[c, d] y) {{ {body} }} {functions}")
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(v), k) for k, v in constants.items())
    for node in model.graph.node:
        node.name = node.output[0]
    return model


def compare(folder, baseline, candidate, *options, x=X, status=None):
    paths = [save_model(folder / f"{name}.onnx", model) for name, model in (("a", baseline), ("b", candidate))]
    return report("compare", *paths, "--inputs", save_arrays(folder / "x.npz", {"x": x}), *options, status=status)


def logic(run):
    return [culprit for culprit in run["culprits"] if culprit["nature"] == "logic"]


def names(side):
    return [node["name"] for node in side["nodes"]]


def write_cases(script, folder, *options):
    subprocess.run([sys.executable, ROOT / "tests" / "corpus" / script, folder, *map(str, options)], check=True)


def assert_target_met(folder):
    total = score.score(folder, lambda case: score.lockstep_answer(BINARY, case), verbose=True)
    assert score.meets_target(total), score.summary(total)


def test_faults_that_converters_have_shipped(tmp_path):
    write_cases("field.py", tmp_path)
    assert_target_met(tmp_path)


@pytest.mark.parametrize(("script", "faults"), [("plant.py", "0,3"), ("plant_more.py", "1")])
def test_planted_faults(tmp_path, script, faults):
    write_cases(script, tmp_path, "--seed", 5, "--faults", faults)
    assert_target_met(tmp_path)


CHAIN = "h = MatMul (x, w)  r = Tanh (h)  y = MatMul (r, v)"


@pytest.mark.parametrize(
    ("weight", "words"),
    [
        (W.T.copy(), "is the baseline's, transposed"),
        (W * 2, "is the baseline's, scaled by 2"),
        (W * np.where(np.arange(32) == 17, -1, 1).astype(np.float32), "has channel 17 of axis 1 negated"),
    ],
)
def test_a_weight_is_described(tmp_path, weight, words):
    run = compare(tmp_path, build(CHAIN, {"w": W, "v": V}), build(CHAIN, {"w": weight, "v": V}), status=1)
    [culprit] = run["culprits"]
    assert (culprit["cause"], culprit["reaches_output"], names(culprit["candidate"])) == ("weight", True, ["h"])
    assert culprit["message"] == f"MatMul 'h': its weight 'w' {words}."
    assert culprit["message"] in run["summary"]
    assert run["weights"]["different"] == [{"baseline": "w", "candidate": "w", "message": words}]
    assert run["weights"]["agreeing"] == 1


def test_rows_tell_local_from_cumulative_error(tmp_path):
    run = compare(tmp_path, build(CHAIN, {"w": W, "v": V}), build(CHAIN, {"w": W * 2, "v": V}))
    rows = {row["candidate"]["name"]: row for row in run["rows"] if row["candidate"]["kind"] == "RESULT"}
    assert rows["h"]["local_metrics"]["l2"] == pytest.approx(1)
    assert rows["r"]["local_metrics"]["abs"] == rows["y"]["local_metrics"]["abs"] == 0
    assert rows["r"]["metrics"]["abs"] == pytest.approx(np.abs(np.tanh(2 * X @ W) - np.tanh(X @ W)).max(), rel=1e-4)
    assert run["rows"][run["culprits"][0]["row"]] == rows["h"]
    assert run["coverage"]["candidate"] == {"results": 3, "matched": 3, "share": 1}


def test_every_weight_may_differ(tmp_path):
    body = "a = MatMul (x, w)  b = MatMul (a, v)  y = MatMul (b, u)"
    run = compare(tmp_path, build(body, {"w": W, "v": V, "u": W + V}), build(body, {"w": -W, "v": V.T, "u": W - V}))
    assert [(c["cause"], names(c["candidate"])) for c in run["culprits"]] == [("weight", [name]) for name in "aby"]


def test_a_wrong_edge_names_both_sources(tmp_path):
    body = "one = MatMul (x, w)  two = MatMul (one, v)  three = Tanh (two)  y = Add (three, {})"
    run = compare(tmp_path, *(build(body.format(edge), {"w": W, "v": V}) for edge in ("two", "one")))
    [culprit] = run["culprits"]
    assert culprit["cause"] == "wiring"
    assert culprit["message"] == (
        "Add 'y' reads the result of MatMul 'one', but the baseline reads the result of MatMul 'two'."
    )


UNFUSED = """m = ReduceMean <axes = [-1]> (x)  d = Sub (x, m)  p = Mul (d, d)  v = ReduceMean <axes = [-1]> (p)
             e = Add (v, eps)  s = Sqrt (e)  y = Div (d, s)"""
FUSED = "y = LayerNormalization <epsilon = {}> (x, ones)"


@pytest.mark.parametrize("baseline", [FUSED.format("1e-5"), UNFUSED], ids=["fused", "unfused"])
def test_a_fault_within_tolerance_is_reported_and_can_fail_the_run(tmp_path, baseline):
    constants = {"ones": ONES, "eps": np.float32(1e-5)}
    pair = build(baseline, constants), build(FUSED.format("1e-12"), constants)
    run = compare(tmp_path, *pair, "--fail-on", "outputs", status=0)
    assert run["verdict"] == "close"
    assert [c["message"] for c in run["culprits"]] == ["LayerNormalization 'y' has epsilon 1e-12, the baseline 1e-05."]
    assert not compare(tmp_path, *pair, status=1)["passed"]


def test_a_difference_that_a_later_node_undoes_is_no_fault(tmp_path):
    body = "l = LeakyRelu <alpha = {}> (x)  r = Relu (l)  y = MatMul (r, w)"
    run = compare(tmp_path, *(build(body.format(alpha), {"w": W}) for alpha in (0.1, 0.3)), status=0)
    assert (run["diagnosis"], run["culprits"]) == ("equivalent", [])


def test_a_mask_does_not_hide_that_a_fault_reaches_the_output(tmp_path):
    body = "h = MatMul (x, w)  m = Add (h, mask)  y = Softmax (m)"
    mask = np.where(np.arange(32) < 20, 0, np.finfo(np.float32).min).astype(np.float32)
    run = compare(tmp_path, *(build(body, {"w": w, "mask": mask}) for w in (W, V)), status=1)
    assert [(names(c["candidate"]), c["reaches_output"]) for c in run["culprits"]] == [(["h"], True)]


def test_a_transposition_is_a_layout_inside_and_a_fault_at_the_output(tmp_path):
    baseline = build("h = MatMul (x, w)  y = Tanh (h)", {"w": W})
    inside = "t = Transpose (x)  h = MatMul (wt, t)  r = Tanh (h)"
    run = compare(tmp_path, baseline, build(f"{inside}  y = Transpose (r)", {"wt": W.T}), x=V, status=0)
    assert not run["culprits"]
    assert any(row["layout"] for row in run["rows"])
    run = compare(tmp_path, baseline, build(f"{inside}  y = Identity (r)", {"wt": W.T}), x=V, status=1)
    [culprit] = logic(run)
    assert "transposed" in culprit["message"]


def test_a_fault_in_a_constant_branch(tmp_path):
    body = "s = {} (w)  t = Mul (s, v)  y = MatMul (x, t)"
    run = compare(tmp_path, *(build(body.format(op), {"w": W, "v": V}) for op in ("Sin", "Cos")))
    assert [(c["cause"], names(c["candidate"])) for c in run["culprits"]] == [("operator", ["s"])]


def test_a_long_attribute_is_shown_where_it_differs(tmp_path):
    pair = [build("y = Identity (x)", {}) for _ in range(2)]
    for model, offset in zip(pair, (ONES, np.where(np.arange(32) == 20, 3, ONES)), strict=True):
        node = helper.make_node("Scaler", ["x"], ["y"], "y", domain="ai.onnx.ml", offset=offset.tolist(), scale=ONES)
        model.graph.node[0].CopyFrom(node)
        model.opset_import.append(helper.make_opsetid("ai.onnx.ml", 3))
    [culprit] = compare(tmp_path, *pair)["culprits"]
    assert culprit["message"] == "Scaler 'y' has offset[20] 3, the baseline 1 (1 of 32 differ)."


def test_a_fault_in_an_integer_result(tmp_path):
    body = "i = {} <axis = 1, keepdims = 0> (x)  g = Gather (w, i)  y = MatMul (g, v)"
    run = compare(tmp_path, *(build(body.format(op), {"w": W, "v": V}) for op in ("ArgMax", "ArgMin")))
    assert [(c["cause"], names(c["candidate"])) for c in run["culprits"]] == [("operator", ["i"])]


def test_a_fault_that_stops_the_candidate_is_still_named(tmp_path):
    body = "s = Slice (x, zero, end, one)  y = MatMul (s, w)"
    constants = {"zero": [0], "one": [1], "w": W[:16]}
    run = compare(tmp_path, *(build(body, {**constants, "end": [end]}) for end in (16, 15)), status=2)
    assert "the candidate stopped: MatMul 'y'" in run["summary"].replace("The", "the")
    assert [c["message"] for c in run["culprits"]] == ["Slice 's': its constant 'end' is 15, the baseline's is 16."]
    assert [row["candidate"]["name"] for row in run["rows"] if row["candidate"]][-1] == "s"


def test_rounding_amplified_by_a_threshold_is_precision(tmp_path):
    tail = "g = Greater (q, x)  y = Cast <to = 1> (g)"
    constants = {"three": np.float32(3), "third": np.float32(1 / 3)}
    baseline = build(f"p = Mul (x, three)  q = Div (p, three)  {tail}", constants)
    run = compare(tmp_path, baseline, build(f"p = Mul (x, three)  q = Mul (p, third)  {tail}", constants), status=1)
    assert not logic(run)
    assert (run["culprits"][0]["cause"], names(run["culprits"][0]["candidate"])) == ("rounding", ["g"])


def test_random_results_are_marked_and_raise_no_alarm(tmp_path):
    body = "{0} = RandomNormalLike (x)  {1} = RandomNormalLike (x)  a = Add (x, {0})  b = Mul (a, {1})  y = Tanh (b)"
    run = compare(tmp_path, build(body.format("m", "n"), {}), build(body.format("p", "q"), {}), status=0)
    marked = [row["candidate"]["name"] for row in run["rows"] if "not comparable" in (row["note"] or "")]
    assert (run["culprits"], marked) == ([], ["p", "q"])
    assert any("not comparable" in warning for warning in run["warnings"])


@pytest.mark.parametrize("draw", ["Bernoulli (p)", "Multinomial <sample_size = 32> (p)"])
def test_a_random_draw_does_not_hide_a_fault_in_its_probabilities(tmp_path, draw):
    body = "p = {} (x)  {name} = {draw}  y = Cast <to = 1> ({name})"
    baseline = build(body.format("Sigmoid", name="d", draw=draw), {})
    assert not compare(tmp_path, baseline, build(body.format("Sigmoid", name="e", draw=draw), {}), status=0)["culprits"]
    run = compare(tmp_path, baseline, build(body.format("Cos", name="e", draw=draw), {}), status=1)
    assert [(c["cause"], names(c["candidate"])) for c in run["culprits"]] == [("operator", ["p"])]


def test_a_fused_normalisation_with_too_few_groups(tmp_path):
    """Its input, normalised as the baseline does, would also put it right."""
    constants = {"w": W, "ones": ONES, "zeros": 0 * ONES, "unit": ONES[:4], "none": 0 * ONES[:4], "flat": [6, 32]}
    unfused = "g = Reshape (h, split)  n = InstanceNormalization (g, unit, none)  y = Reshape (n, flat)"
    fused = "g = Reshape (h, split)  n = GroupNormalization <num_groups = 2> (g, ones, zeros)  y = Reshape (n, flat)"
    baseline = build(f"h = MatMul (x, w)  {unfused}", {**constants, "split": [6, 4, 8]}, opset=21)
    candidate = build(f"h = MatMul (x, w)  {fused}", {**constants, "split": [6, 32, 1]}, opset=21)
    [culprit] = compare(tmp_path, baseline, candidate, status=1)["culprits"]
    assert culprit["message"] == (
        "GroupNormalization 'n' has num_groups 2, and would agree with the baseline if that were 4."
    )


def test_overflow_is_followed_to_where_it_shows(tmp_path):
    body = "{}  p = Mul (h, h)  m = ReduceMean <axes = [1]> (p)  s = Sqrt (m)  q = Div (h, s)  y = Cast <to = 1> (q)"
    pair = [build(body.format(first), {}) for first in ("h = Identity (x)", "h = Cast <to = 10> (x)")]
    run = compare(tmp_path, *pair, x=np.float32([[800, -800, 3, -1]]), status=1)
    assert not logic(run)
    assert run["culprits"][0]["cause"] == "overflow"
    assert run["culprits"][0]["message"] == (
        "Mul 'p' overflows float16: its result reaches 640000, and the largest float16 is 65504; "
        "the result turns to zero 3 nodes later; that alone moves the outputs by 100%."
    )
    assert "p" in run["keep_float32"]


QUANTISED = "q = QuantizeLinear (x, step, zero)  d = DequantizeLinear (q, step, zero)  y = MatMul (d, w)"


def test_one_ruined_channel_shows(tmp_path):
    x = X * np.where(np.arange(32) == 5, 0.001, 1).astype(np.float32)
    candidate = build(QUANTISED, {"w": W, "step": np.float32(4 / 127), "zero": np.int8(0)})
    run = compare(tmp_path, build("y = MatMul (x, w)", {"w": W}), candidate, x=x)
    [culprit] = run["culprits"]
    assert culprit["local_error"] < 0.02
    assert culprit["channel"] == {"axis": 1, "index": 5, "error": 1}


@pytest.mark.parametrize("tail", ["Identity (d)", "MatMul (d, w)"])
def test_quantisation_does_not_hide_another_attribute(tmp_path, tail):
    constants = {"w": W, "step": np.float32(4 / 127), "zero": np.int8(0)}
    baseline = build(f"d = LeakyRelu <alpha = 0.1> (x)  y = {tail}", constants)
    body = "l = LeakyRelu <alpha = {}> (x)  q = QuantizeLinear (l, step, zero)  d = DequantizeLinear (q, step, zero)"
    same, other = (build(f"{body.format(alpha)}  y = {tail}", constants) for alpha in (0.1, 0.11))
    assert not logic(compare(tmp_path, baseline, same))
    [culprit] = logic(compare(tmp_path, baseline, other))
    assert culprit["message"] == "LeakyRelu 'l' has alpha 0.11, the baseline 0.1."


def test_clipping_is_saturation(tmp_path):
    candidate = build(QUANTISED, {"w": W, "step": np.float32(1 / 127), "zero": np.int8(0)})
    run = compare(tmp_path, build("y = MatMul (x, w)", {"w": W}), candidate)
    assert [(c["nature"], c["cause"]) for c in run["culprits"]] == [("precision", "saturation")]


@pytest.mark.parametrize("conversion", ["bert/fp16", "bert/int8", "resnet/int8"])
def test_a_conversion_is_ranked_by_harm(conversion):
    family = MODELS / conversion.split("/")[0]
    candidate = MODELS / f"{conversion}.onnx"
    run = report("compare", family / "base.onnx", candidate, "--inputs", family / "inputs.npz")
    harms = [culprit["harm"] for culprit in run["culprits"]]
    assert not logic(run)
    assert harms == sorted(harms, reverse=True) and harms[0] > 0
    assert run["keep_float32"]
    assert set(run["keep_float32"]) <= {node.name for node in onnx.load(candidate).graph.node}


def test_a_chain_of_quantised_operators_is_matched(tmp_path):
    body = """q = QuantizeLinear (x, step, zero)  a = QLinearMatMul (q, step, zero, w, fine, zero, wide, zero)
              b = QLinearMatMul (a, wide, zero, v, fine, zero, wide, zero)  y = DequantizeLinear (b, wide, zero)"""
    scales = {"step": np.float32(4 / 127), "fine": np.float32(1 / 127), "wide": np.float32(8 / 127), "zero": np.int8(0)}
    w, v = (np.rint(weight * 127).clip(-127, 127).astype(np.int8) for weight in (W, V))
    baseline = build("a = MatMul (x, w)  y = MatMul (a, v)", {"w": W, "v": V})
    assert not logic(compare(tmp_path, baseline, build(body, {**scales, "w": w, "v": v})))
    [culprit] = logic(compare(tmp_path, baseline, build(body, {**scales, "w": w.T, "v": v})))
    assert "a" in names(culprit["candidate"]) and "b" not in names(culprit["candidate"])


FUNCTION = """<domain: "local", opset_import: ["": 17]> Block (p, q) => (out) { m = MatMul (p, q)  out = %s (m) }"""


def test_a_function_aligns_with_its_inlined_body(tmp_path):
    inlined = build("h = MatMul (x, w)  r = Tanh (h)  y = MatMul (r, v)", {"w": W, "v": V})
    called = "r = local.Block (x, w)  y = MatMul (r, v)"
    run = compare(tmp_path, inlined, build(called, {"w": W, "v": V}, functions=FUNCTION % "Tanh"), status=0)
    assert (run["coverage"]["baseline"]["share"], run["culprits"]) == (1, [])
    run = compare(tmp_path, inlined, build(called, {"w": W, "v": V}, functions=FUNCTION % "Erf"), status=1)
    assert [c["message"] for c in run["culprits"]] == ["Erf 'out' in r stands where the baseline has Tanh."]


LOOP = """y = Loop (count, "", x) <body = step (int64 i, bool go, float[a, b] state) => (bool on, float[a, b] next) {
              on = Identity (go)  rate = Constant <value = float {%s}> ()
              mixed = MatMul (state, w)  bent = Tanh (mixed)  scaled = Mul (bent, rate)  next = Add (scaled, x) }>"""


@pytest.mark.parametrize("count", [3, 5000])
def test_a_constant_changed_inside_a_loop(tmp_path, count):
    run = compare(tmp_path, *(build(LOOP % rate, {"w": W, "count": count}) for rate in (0.5, 0.75)), status=1)
    [culprit] = run["culprits"]
    assert culprit["cause"] == "weight"
    assert culprit["message"] == "Mul 'scaled' in y/body[0]: its constant 'rate' is 0.75, the baseline's is 0.5."
    assert len(run["rows"]) < 60
    assert [weight["candidate"] for weight in run["weights"]["different"]] == ["rate"]


def assert_reproduces(folder):
    outputs = []
    with np.load(folder / "inputs.npz") as inputs:
        for name in ("baseline.onnx", "candidate.onnx"):
            onnx.checker.check_model(folder / name, full_check=True)
            assert len(onnx.load(folder / name).graph.node) < 60
            outputs.append(onnxruntime_outputs(folder / name, inputs)["output"])
    assert outputs[0].shape != outputs[1].shape or not np.allclose(*outputs, rtol=1e-4, atol=1e-6)


def test_reproducers_show_the_difference_in_onnxruntime(tmp_path):
    write_cases("plant.py", tmp_path / "cases", "--seed", 6, "--faults", 1)
    for case in sorted((tmp_path / "cases").iterdir()):
        files = case / "baseline.onnx", case / "candidate.onnx", "--inputs", case / "inputs.npz"
        lockstep("compare", *files, "--threads", 1, "--harm-trials", 0, "--reproducer", case / "small")
        assert json.loads((case / "truth.json").read_text())["faults"]
        assert_reproduces(case / "small")


def test_a_reproducer_as_a_zip(tmp_path):
    pair = build(CHAIN, {"w": W, "v": V}), build(CHAIN, {"w": -W, "v": V.T})
    compare(tmp_path, *pair, "--reproducer", tmp_path / "second.zip", "--culprit", 1)
    zipfile.ZipFile(tmp_path / "second.zip").extractall(tmp_path / "second")
    assert_reproduces(tmp_path / "second")
    with np.load(tmp_path / "second" / "inputs.npz") as inputs:
        np.testing.assert_allclose(inputs["input_0"], np.tanh(X @ W), atol=1e-5)


def test_a_small_memory_limit_gives_the_same_report(tmp_path):
    def chain(faulty):
        nodes = [
            helper.make_node("Cos" if k == faulty else "Sin", [f"t{k}" if k else "x"], [f"t{k + 1}"]) for k in range(60)
        ]
        model = build("y = Identity (t60)", {})
        model.graph.node[0].input[0] = "t60"
        for node in reversed(nodes):
            model.graph.node.insert(0, node)
        return model

    x = np.random.default_rng(1).standard_normal((512, 512)).astype(np.float32)
    runs = [
        compare(tmp_path, chain(None), chain(30), *limit, x=x, status=1) for limit in ([], ["--memory-limit", "32M"])
    ]
    assert [c["cause"] for c in runs[0]["culprits"]] == ["operator"]
    for key in ("rows", "culprits", "outputs"):
        assert runs[0][key] == runs[1][key]
